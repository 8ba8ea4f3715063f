"""Long runs: real configs over gRPC, ML-Agents itself on our player, and installed copies of the package."""

import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import yaml

import jaxagents
from tests.support import ROOT, events, mean_return, posix_only, scalars, script

pytestmark = pytest.mark.slow
REWARD = "Environment/Cumulative Reward"


def test_ml_agents_own_config_trains_our_player_to_100(corpus, port):
    config = corpus / "configs" / "official" / "ppo" / "3DBall.yaml"
    run = jaxagents.learn(config, "player:3DBall", seed=1, base_port=port)
    *_, last = scalars(run.folder / "3DBall", REWARD).values()
    assert last == pytest.approx(100, abs=0.01)
    print("The exported model scores", exported := mean_return("3DBall", run.models["3DBall"]))
    assert exported > 99  # One dropped ball among its 192 episodes would cost 0.5.


@posix_only
def test_ml_agents_trains_on_our_player_and_logs_the_same_tags(peer, port):
    build = script("Game.x86_64", f'exec {shlex.quote(sys.executable)} -m jaxagents player Basic "$@"')
    config = yaml.safe_load((ROOT / "configs" / "Basic.yaml").read_text())
    config["behaviors"]["Basic"]["max_steps"] = 25_000
    Path("c.yaml").write_text(yaml.safe_dump(config))
    flags = ["--env", build, "--base-port", str(port), "--num-areas", "16", "--seed", "1", "--no-graphics"]
    subprocess.run([peer / "mlagents-learn", "c.yaml", *flags, "--run-id", "theirs"], check=True)
    subprocess.run([sys.executable, "-m", "jaxagents.train", "c.yaml", *flags, "--run-id", "ours"], check=True)
    for run_id in ("theirs", "ours"):
        assert mean_return("Basic", f"results/{run_id}/Basic.onnx") > 0.9
    theirs, ours = (events(f"results/{run_id}/Basic").Tags() for run_id in ("theirs", "ours"))
    for kind in ("scalars", "histograms", "tensors"):
        assert set(theirs[kind]) == {tag for tag in ours[kind] if not tag.startswith("Performance/")}


@posix_only
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_with_no_config(source):
    venv.create("env", with_pip=True)
    python = Path("env/bin/python").absolute()
    if source == "wheel":
        subprocess.run([python, "-m", "pip", "wheel", "-q", "--no-deps", ROOT], check=True)
    target = next(Path().glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([python, "-m", "pip", "install", "-q", target], check=True)
    subprocess.run([python, "-m", "jaxagents.train", "--env", "builtin:3DBall", "--seed", "1"], check=True)
    subprocess.run(["env/bin/jaxagents", "check", "results/ppo/3DBall.onnx"], check=True)
    subprocess.run(["env/bin/jaxagents-learn", "--env", "builtin:3DBall", "--resume"], check=True)
    assert mean_return("3DBall", "results/ppo/3DBall.onnx") >= 95
