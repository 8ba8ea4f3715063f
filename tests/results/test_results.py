"""Run folders: what a run writes, and starting from what an earlier one wrote."""

import json
import os
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
import yaml

import jaxagents
from jaxagents import ConfigError, JaxAgentsError
from jaxagents.__main__ import main
from jaxagents.algos import NSAC
from jaxagents.env import BuiltinEnvironment, UnityCommunicatorStoppedException
from jaxagents.export.model import to_onnx
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import file_name
from jaxagents.runtime.atomic import write_atomically
from tests.support import ROOT, events, mean_return, scalars

LATEST = Path("Basic", "checkpoint.safetensors")


def config(max_steps=1000, learning_rate=1e-3, network=(), **entry):
    hyperparameters = {"batch_size": 50, "buffer_size": 100, "learning_rate": learning_rate}
    network = {"hidden_units": 4, "num_layers": 1, "normalize": True, **dict(network)}
    entry = {"summary_freq": 250, "checkpoint_interval": 300, "max_steps": max_steps, **entry}
    return {"behaviors": {"Basic": {"hyperparameters": hyperparameters, "network_settings": network, **entry}}}


def train(*args, flags=(), **entry):
    return jaxagents.learn(config(*args, **entry), "builtin:Basic", **dict(flags))


def weights(folder):
    return {name: x.tolist() for name, x in Checkpoint.read(folder / LATEST).arrays.items() if "/params/" in name}


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_leaves_ml_agents_layout(capsys):
    run = train(keep_checkpoints=3)
    assert (run.steps, run.models) == ({"Basic": 1100}, {"Basic": Path("results/ppo/Basic.onnx")})
    numbered = {f"Basic/Basic-{step}.{kind}" for step in (600, 900, 1100) for kind in ("onnx", "safetensors")}
    others = {
        "Basic.onnx",
        LATEST.as_posix(),
        "Basic/metrics.jsonl",
        "configuration.yaml",
        *(f"run_logs/{name}.json" for name in ("timers", "training_status", "findings", "scene")),
        "run_logs/trainer.log",
    }
    written = {name for name in files(run.folder) if "tfevents" not in name and "/ladder/" not in name}
    assert written - {"run_logs/.lock"} == numbered | others

    output = capsys.readouterr().out
    line = r"^\[INFO\] Basic\. Step: (\d+)\. Time Elapsed: [\d.]+ s\. "
    line += r"Mean Reward: -?\d\.\d{3}\. Std of Reward: \d\.\d{3}\. "
    assert re.findall(line + r"Training\.$", output, re.M) == ["250", "500", "750", "1000"]
    seed = yaml.safe_load((run.folder / "configuration.yaml").read_text())["env_settings"]["seed"]
    assert seed >= 0 and re.search(rf"Running on \w+:0.*, with seed {seed}\.", output)

    status = json.loads((run.folder / "run_logs/training_status.json").read_text())
    assert [record["steps"] for record in status["Basic"]["checkpoints"]] == [600, 900, 1100]
    assert status["Basic"]["final_checkpoint"]["file_path"] == str(run.models["Basic"])
    assert (status["Basic"]["gradient_steps"], status["metadata"]["stats_format_version"]) == (10 * 3 * 2, "0.3.0")
    timers = json.loads((run.folder / "run_logs/timers.json").read_text())
    assert timers["gauges"]["Basic.Environment.CumulativeReward.mean"]["count"] == 4
    assert timers["total"] == pytest.approx(timers["self"] + sum(part["total"] for part in timers["children"].values()))

    tags = events(run.folder / "Basic").Tags()
    policy = ["Entropy", "Extrinsic Reward", "Extrinsic Value Estimate", "Learning Rate", "Epsilon", "Beta"]
    policy += ["KL", "Clip Fraction", "Extrinsic Explained Variance"]
    expected = [
        "Losses/Gradient Norm",
        "Environment/Cumulative Reward",
        "Environment/Episode Length",
        "Losses/Policy Loss",
        "Losses/Value Loss",
    ]
    assert set(tags["scalars"]) == {*expected, *(f"Policy/{name}" for name in policy)}
    assert tags["histograms"] == ["Environment/Cumulative Reward_hist"]
    assert tags["tensors"] == ["Hyperparameters/text_summary"]
    assert scalars(run.folder / "Basic", "Policy/Entropy")[250] == pytest.approx(np.log(3), abs=0.01)
    assert scalars(run.folder / "Basic", "Policy/Learning Rate")[250] == pytest.approx(8e-4)


def test_the_recorded_configuration_repeats_the_run():
    first = train(flags={"force": True})
    with pytest.raises(ConfigError, match="already holds a run"):
        jaxagents.learn(first.folder / "configuration.yaml")
    again = jaxagents.learn(first.folder / "configuration.yaml", run_id="again")
    np.testing.assert_allclose(
        *(np.hstack([np.ravel(x) for x in weights(run.folder).values()]) for run in (first, again)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("entry", "steps"),
    [
        ({"even_checkpoints": True, "keep_checkpoints": 5}, [400, 600, 800, 1000, 1100]),
        ({"keep_checkpoints": 0}, [300, 600, 900, 1100]),
    ],
)
def test_which_checkpoints_are_kept(entry, steps):
    folder = train(**entry).folder
    assert sorted(int(path.stem.partition("-")[2]) for path in folder.glob("Basic/*-*.safetensors")) == steps


def test_resuming_restores_everything_and_beats_init_path():
    folder = train().folder
    before = Checkpoint.read(folder / LATEST)
    train(flags={"resume": True}, init_path="nowhere")  # Already past max_steps, so it only loads and saves.
    after = Checkpoint.read(folder / LATEST)
    np.testing.assert_equal(after.arrays, before.arrays)
    assert after[:4] == before[:4]

    assert train(1500, flags={"resume": True}).steps == {"Basic": 1600}
    arrays = Checkpoint.read(folder / LATEST).arrays
    assert (arrays["opt_state/count"], arrays["policy/normalizer/sensors/0/count"]) == (14 * 6, 1401)
    assert list(scalars(folder / "Basic", "Policy/Entropy")) == [250, 500, 750, 1000, 1250, 1500]


@pytest.mark.parametrize(
    ("network", "words"),
    [
        ({"hidden_units": 5}, r"hidden_units.* was \[4\] and is \[5\]"),
        ({"normalize": False}, "normalize was True and is False"),
        ({"activation": "relu"}, "activation was swish"),
    ],
)
def test_a_changed_network_cannot_resume(network, words):
    folder = train().folder
    before = files(folder)
    with pytest.raises(ConfigError, match=words):
        train(network=network, flags={"resume": True})
    assert files(folder) == before


def test_a_used_folder_needs_resume_or_force_and_force_spares_the_users_files(port):
    folder = train().folder
    (folder / "keep").mkdir()
    for name in ("notes.txt", "best.onnx", "keep/best.onnx", "Basic/favourite.onnx"):
        (folder / name).write_text("mine")
    before = files(folder)
    with pytest.raises(ConfigError, match=r"--run-id.*--force.*--resume"):
        train()
    with pytest.raises(JaxAgentsError, match="no Unity build"):
        jaxagents.learn(config(), "Missing", force=True, base_port=port)
    with pytest.raises(ConfigError, match="from itself"):
        train(flags={"force": True, "initialize_from": "ppo"})
    with pytest.raises(ConfigError, match="--force would delete"):
        train(flags={"force": True}, init_path="results/ppo/Basic/Basic-600.safetensors")
    with pytest.raises(ConfigError, match="Watch it with --resume"):
        train(flags={"force": True, "inference": True})
    assert files(folder) == before

    train(100, flags={"force": True})
    assert {path.name for path in folder.glob("Basic/*.onnx")} == {"Basic-200.onnx", "favourite.onnx"}
    assert len(list(folder.glob("Basic/events*"))) == 1 and {"notes.txt", "best.onnx", "keep/best.onnx"} <= set(
        files(folder)
    )


@pytest.mark.parametrize(
    ("flags", "init_path"),
    [
        ({"initialize_from": "ppo"}, None),
        ({"initialize_from": "ppo"}, "Basic-1100.safetensors"),
        ({}, "results/ppo/Basic/checkpoint.safetensors"),
        ({}, r"results\ppo\Basic\checkpoint.pt"),
    ],
)
def test_initialising_takes_the_weights_but_not_the_step(flags, init_path):
    first, settings = train(), config(100, learning_rate=0, init_path=init_path)
    settings["behaviors"]["Basic"]["hyperparameters"]["learning_rate_schedule"] = "constant"
    second = jaxagents.learn({"default_settings": settings["behaviors"]["Basic"]}, "builtin:Basic", run_id="b", **flags)
    assert second.steps == {"Basic": 200} and weights(second.folder) == weights(first.folder)


def test_initialising_names_what_does_not_fit(capsys):
    train()
    run = train(100, network={"num_layers": 2}, flags={"initialize_from": "ppo", "run_id": "b"})
    assert (
        "has lost its skill, and starts nearly from nothing. The setting num_layers was 1 and is 2"
        in capsys.readouterr().err
    )
    assert Checkpoint.read(run.folder / LATEST).arrays["opt_state/count"] == 6


@pytest.mark.parametrize("flags", [{"resume": True}, {"initialize_from": "absent"}])
def test_starting_from_nothing_is_an_error(flags):
    with pytest.raises(ConfigError, match="holds no checkpoint"):
        train(flags=flags)


class Brief(BuiltinEnvironment):
    """Stops after 600 steps, as the Editor does when Play ends."""

    steps = 0

    def step(self):
        self.steps += 1
        if self.steps > 600:
            raise UnityCommunicatorStoppedException("Stopped.")
        super().step()


def test_inference_ignores_max_steps_and_changes_no_file(capsys):
    folder = train().folder
    before, _ = files(folder), capsys.readouterr()
    run = jaxagents.learn(config(100), Brief("Basic"), inference=True, resume=True)
    output = capsys.readouterr()
    assert output.out.count("Not Training.") == 2 and not output.err
    assert run.models == {} and before.items() < files(folder).items()
    assert all(name.startswith("Basic/inference/") for name in set(files(folder)) - set(before))


def test_export_writes_the_same_model_from_any_checkpoint():
    folder = train().folder
    main(["export", str(folder / "Basic" / "Basic-600.safetensors"), "-o", "out/a.onnx"])
    main(["export", str(folder), "-o", "b.onnx"])
    assert Path("out/a.onnx").read_bytes() == (folder / "Basic" / "Basic-600.onnx").read_bytes()
    assert Path("b.onnx").read_bytes() == (folder / "Basic.onnx").read_bytes() != Path("out/a.onnx").read_bytes()


def test_a_checkpoint_of_format_1_still_resumes_and_plays():
    Path("results/ppo/Basic").mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "files" / "format_1.safetensors", "results/ppo" / LATEST)
    run = train(20_200, flags={"resume": True})
    assert run.steps == {"Basic": 20_300}
    assert Checkpoint.read(run.folder / LATEST).reward > 0.9


def test_a_checkpoint_of_format_2_still_loads_whole_and_plays():
    path = ROOT / "tests" / "files" / "format_2.safetensors"
    checkpoint = Checkpoint.read(path)
    shapes = jax.eval_shape(NSAC(checkpoint.actor).init, jax.random.PRNGKey(0))
    assert checkpoint.actor.architecture.rms_norm and not checkpoint.restore(shapes)[1]
    assert mean_return("Basic", to_onnx(checkpoint.actor, checkpoint.policy()).SerializeToString()) > 0.85


def test_files_that_are_not_our_checkpoints():
    good = (ROOT / "tests" / "files" / "format_1.safetensors").read_bytes()
    for data, words in (
        (good[:-10], "damaged"),
        (b"", "damaged"),
        (safetensors.numpy.save({"x": np.zeros(1)}), "not a jaxagents checkpoint"),
        (good.replace(b'format_version\\": 1', b'format_version\\": 9'), "newer jaxagents"),
    ):
        Path("c.safetensors").write_bytes(data)
        with pytest.raises(JaxAgentsError, match=words):
            Checkpoint.read(Path("c.safetensors"))


def test_resuming_passes_over_damaged_checkpoints(capsys):
    folder = train().folder
    for path in (folder / LATEST, folder / "Basic" / "Basic-1100.safetensors"):
        path.write_bytes(path.read_bytes()[:100])
    assert train(flags={"resume": True}).steps == {"Basic": 1100}
    output = capsys.readouterr()
    assert output.err.count("is damaged") == 2 and "from step 900" in output.out


def test_a_run_too_short_to_update_says_so(capsys):
    train(50)
    assert "before its first update" in capsys.readouterr().err


def test_a_file_that_is_held_for_a_moment_is_retried(monkeypatch):
    replace, refusals = Path.replace, [PermissionError(13, "Access is denied")]

    def held(*paths):
        if refusals:
            raise refusals.pop()
        return replace(*paths)

    monkeypatch.setattr(Path, "replace", held)
    write_atomically(Path("file"), b"new")
    assert files(Path()) == {"file": b"new"}


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write_atomically(Path("file"), b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(JaxAgentsError, match="Cannot write file: No space"):
        write_atomically(Path("file"), b"new")
    assert files(Path()) == {"file": b"old"}


def test_behavior_names_become_single_file_names():
    names = {
        "My Héros": "My Héros",
        "..": ".%2E",
        "a/b\\c": "a%2Fb%5Cc",
        "C:x": "C%3Ax",
        "Aux": "%41ux",
        "Auxin": "Auxin",
    }
    assert {name: file_name(name) for name in names} == names
