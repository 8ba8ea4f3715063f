"""What users have from a release must keep working: its docs' examples, and the run folders that it wrote."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from jaxagents.__main__ import main
from jaxagents.results.checkpoint import Checkpoint
from tests.support import ROOT, scalars

pytestmark = pytest.mark.slow
NETWORK = {"hidden_units": 8, "num_layers": 1, "normalize": True}
ENTRY = {"hyperparameters": {"batch_size": 32, "buffer_size": 256}, "network_settings": NETWORK, "time_horizon": 16}
ENTRY |= {"max_steps": 1000, "summary_freq": 250}
RUNS = {
    "Hallway": {
        "network_settings": NETWORK | {"memory": {"sequence_length": 4, "memory_size": 8}},
        "reward_signals": {"extrinsic": {}, "curiosity": {"network_settings": NETWORK}},
    },
    "FoodCollector": {
        "trainer_type": "sac",
        "hyperparameters": {"batch_size": 32, "steps_per_update": 20, "save_replay_buffer": True},
    },
    "SoccerTwos": {"trainer_type": "poca", "self_play": {"save_steps": 200, "team_change": 600, "swap_steps": 100}},
    "GridWorld": {},  # A camera.
    "Sorter": {},  # Attention.
    "Keys": {},  # Many branches.
}
TRAIN = """
import json, sys
import jax.numpy as jnp
import jaxagents
from jaxagents.env import ActionSpec, BehaviorSpec, ObservationSpec, Outcome, Task, View

class Keys(Task):
    behaviors = {"Keys": BehaviorSpec([ObservationSpec((1,))], ActionSpec(0, (2, 3) * 5))}

    def reset(self, key, parameters):
        return jnp.ones((1, 1))

    def observe(self, state):
        return {"Keys": View((state,), jnp.zeros((1, 25), bool))}

    def step(self, state, actions):
        return state, {"Keys": Outcome.alone(actions["Keys"].discrete[0, -1], True, False)}

def train(name, entry, **flags):
    env = Keys() if name == "Keys" else f"builtin:{name}"
    return jaxagents.learn({"behaviors": {name: entry}}, env, run_id="old", seed=1, **flags)

if __name__ == "__main__":
    train(sys.argv[1], json.loads(sys.argv[2]))
    print(jaxagents.__file__)
"""
# Prints what each abbreviation of each command's flags means, if it means one thing.
ABBREVIATIONS = """
import argparse, contextlib, json
from jaxagents.__main__ import main

def note(parser, *_):
    choices = [action.choices for action in parser._actions if isinstance(action.choices, dict)]
    flags = (choices[0][command] if choices else parser)._option_string_actions
    for prefix in {flag[:end] for flag in flags for end in range(3, len(flag) + 1)}:
        matches = [prefix] if prefix in flags else [flag for flag in flags if flag.startswith(prefix)]
        if len(matches) == 1:
            meanings[f"{command} {prefix}"] = flags[matches[0]].dest
    raise SystemExit

argparse.ArgumentParser.parse_known_args, meanings = note, {}
for command in "train check clone evaluate export load-from-hf push-to-hf player record".split():
    with contextlib.suppress(SystemExit):
        main([command])
print(json.dumps(meanings))
"""


def git(*arguments):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=True, encoding="utf-8").stdout


@pytest.fixture(scope="module", params=["de8bb0e"])
def release(request):
    try:
        return git("rev-parse", f"{request.param}^{{commit}}").strip()
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this copy of the repository lacks the release's commit")


@pytest.fixture(scope="module")
def installed(release, tmp_path_factory):
    """A folder with the released package alone, which runs on this environment's dependencies."""
    folder = tmp_path_factory.mktemp("release")
    source = f"git+{ROOT.as_uri()}@{release}"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, source], check=True)
    return folder


def graph(path):
    return onnx.load(path).graph


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_exports_the_same_model_and_resumes(name, installed, monkeypatch, capsys):
    entry = ENTRY | RUNS[name]
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(installed))
        output = subprocess.check_output([sys.executable, "-c", TRAIN, name, json.dumps(entry)], text=True)
    assert Path(output.splitlines()[-1]).is_relative_to(installed)
    folder = Path("results/old")
    latest = folder / name / "checkpoint.safetensors"
    old, old_model = Checkpoint.read(latest), graph(folder / f"{name}.onnx")
    old_curve = scalars(folder / name, "Policy/Entropy")
    assert old.gradient_steps and old_curve

    main(["export", str(folder), "-o", "again.onnx"])
    assert graph("again.onnx") == old_model

    exec(TRAIN, program := {"__name__": "program"})
    program["train"](name, entry, resume=True)  # It is past max_steps, so this only loads and saves.
    np.testing.assert_equal(Checkpoint.read(latest).arrays, old.arrays)
    assert graph(folder / f"{name}.onnx") == old_model

    capsys.readouterr()
    run = program["train"](name, entry | {"max_steps": old.step + 1500}, resume=True)
    new, printed, metrics = Checkpoint.read(latest), capsys.readouterr(), run.metrics()
    assert new.gradient_steps > old.gradient_steps and set(old.arrays) <= set(new.arrays)
    assert ("steps of replay from" in printed.out) == (name == "FoodCollector")
    curve = dict(zip(metrics["step"].tolist(), metrics["Policy/Entropy"].tolist(), strict=True))
    assert old_curve.items() < curve.items()


@pytest.mark.usefixtures("forget_registrations")
@pytest.mark.parametrize("page", ["api", "ecosystem", "research"])
def test_the_released_docs_examples_run_unchanged(release, page, capsys):
    examples = re.findall(r"```python\n(.*?)```", git("show", f"{release}:docs/{page}.md"), re.S)
    for example in examples:
        exec(example, {"__name__": "__main__"})
    assert examples and "[WARNING]" not in capsys.readouterr().err


def test_abbreviated_flags_keep_their_meanings(installed, monkeypatch):
    now = json.loads(subprocess.check_output([sys.executable, "-c", ABBREVIATIONS]))
    monkeypatch.setenv("PYTHONPATH", str(installed))
    released = json.loads(subprocess.check_output([sys.executable, "-c", ABBREVIATIONS]))
    assert released["train --se"] == "seed" and "train --set" not in released
    assert released.items() <= now.items()
