"""`record`, `clone`, and `check` on recordings."""

import re
from pathlib import Path

import numpy as np
import pytest

import jaxagents
from jaxagents.__main__ import main
from jaxagents.env.unity.demo_reader import read_demo
from jaxagents.inference.onnx_policy import OnnxPolicy
from jaxagents.results.checkpoint import Checkpoint
from tests.support import deciding, mean_return, random_recording, save_demo, vector_spec
from tests.test_commands import failure, write


def test_check_describes_a_real_recording(corpus, capsys):
    main(["check", str(corpus / "demos" / "continuous_deprecated_test.demo")])
    output = capsys.readouterr().out
    for words in ("(8,)", "Continuous: 2", "Steps: 2122. Episodes: 21 finished, 1 not", "Returns: mean 10.0"):
        assert words in output
    assert "2019 or earlier" in failure(capsys, "check", str(corpus / "demos"), "--float-image-order", "hwc")
    for size in (1, 2):
        save_demo(random_recording(vector_spec([size], 1), [3]), f"mixed/{size}.demo")
    for name in ("check", "clone"):
        assert "Move one of them away" in failure(capsys, name, "mixed")


@pytest.mark.slow
def test_a_policy_cloned_from_unitys_own_recording_balances_the_ball_and_starts_a_run(corpus, capsys):
    demo = corpus / "demos" / "continuous_deprecated_test.demo"
    main(["clone", str(demo), "--behavior", "3DBall", "--run-id", "cloned", "--seed", "1"])
    errors = re.findall(r"On 3 held out: continuous error ([\d.]+)\.", capsys.readouterr().out)
    assert len(errors) == 10 and float(errors[-1]) < 1 / 3  # The recorded policy's own noise is about that.
    assert mean_return("3DBall", "results/cloned/3DBall.onnx") >= 90
    run = jaxagents.learn({"default_settings": {"max_steps": 0}}, "builtin:3DBall", initialize_from="cloned")
    assert run.models["3DBall"].read_bytes() == Path("results/cloned/3DBall.onnx").read_bytes()
    assert "Not everything" not in capsys.readouterr().err
    assert "already holds a run" in failure(capsys, "clone", str(demo), "--run-id", "cloned")


@pytest.mark.slow
def test_cloning_with_memory_learns_what_only_the_first_step_shows(capsys):
    spec = vector_spec([1], 0, (2,))
    recording, signs = random_recording(spec, [3] * 40, finished=True), np.arange(40) % 2
    obs = ((2 * signs[:, None] - 1) * np.float32([1, 0, 0, 0])).reshape(-1, 1)
    recording.action.discrete[:, 0], recording.action_mask[:] = signs.repeat(4), False
    save_demo(recording._replace(obs=(obs,)))
    network = {"hidden_units": 8, "memory": {"sequence_length": 4, "memory_size": 8}}
    config = write({"behaviors": {"B": {"trainer_type": "sac", "network_settings": network}}})
    Path(config).write_text(Path(config).read_text() + "checkpoint_settings: {initialize_from: ppo, force: true}")
    assert "Choose one with --behavior: B" in failure(capsys, "clone", "a.demo", config)
    main(["clone", "a.demo", config, "--behavior", "B", "--epochs", "100", "--learning-rate", "0.02", "--seed", "0"])
    assert "On 4 held out: 0.0% of choices wrong.\n[INFO] Exported" in capsys.readouterr().out
    checkpoint = Checkpoint.read(Path("results/ppo/B/checkpoint.safetensors"))
    assert (checkpoint.step, checkpoint.gradient_steps, checkpoint.actor.squashed) == (0, 200, True)
    assert "already holds a run" in failure(capsys, "clone", "a.demo", config, "--behavior", "B")


@pytest.mark.parametrize("env", ["builtin:Basic", "player:Basic"])
def test_unitys_own_model_is_recorded_step_by_step(corpus, env, port, capsys):
    model = str(corpus / "onnx" / "discrete.onnx")
    main(
        ["record", model, "--env", env, "-o", "a.demo", "--episodes", "3", "--deterministic", "--base-port", str(port)]
    )
    recording = read_demo(Path("a.demo"))
    assert recording.obs[0].argmax(1).tolist() == [*range(10, 18)] * 3
    assert recording.action.discrete[:, 0].tolist() == [0, *[2] * 7] * 3
    assert "Returns: mean 0.930" in capsys.readouterr().out
    assert "exists" in failure(capsys, "record", model, "-o", "a.demo")
    assert "Its sensors: [(20,)]" in failure(capsys, "record", model, "--env", "builtin:3DBall", "-o", "b.demo")
    assert not Path("b.demo").exists()


def test_a_run_and_its_checkpoint_record_the_first_episodes_that_begin(capsys):
    config = {"default_settings": {"max_steps": 0, "network_settings": {"hidden_units": 4}}}
    jaxagents.learn(config, "builtin:3DBall", seed=0)
    for name, policy in (("a", "results/ppo"), ("b", "results/ppo/3DBall/checkpoint.safetensors")):
        main(["record", policy, "--env", "builtin:3DBall", "-o", f"{name}.demo", "--episodes", "12", "--seed", "3"])
    recording = read_demo(Path("a.demo"))
    assert Path("a.demo").read_bytes() == Path("b.demo").read_bytes()
    assert len(recording.returns) == 12 and np.ptp(recording.episodes[1]) > 5
    np.testing.assert_allclose(recording.returns, 0.1 * (recording.episodes[1] - 1) - 1, atol=1e-5)
    typo = "record", "results/ppo", "--env", "builtin:3DBall", "-o", "c.demo", "--behavior", "3dball"
    assert "Did you mean '3DBall'?" in failure(capsys, *typo)
    assert "no model results" in failure(capsys, "record", "results/ppo", "--env", "builtin:Basic", "-o", "c.demo")


@pytest.mark.parametrize(("model", "size"), [("lstm_discrete", 2), ("lstm_hybrid_2021", 8)])
def test_each_agent_has_its_own_memory_until_it_is_forgotten(corpus, model, size):
    together, alone = (OnnxPolicy(corpus / "onnx" / f"{model}.onnx") for _ in range(2))
    obs = np.random.default_rng(0).random((3, 2, size))
    together.act(deciding([0, 1], obs[0]), "ab")
    together.forget("a")
    together.act(deciding([0, 1], obs[1]), "ba")
    for key, seen in (("b", obs[0, 1]), ("b", obs[1, 0]), ("a", obs[1, 1])):
        alone.act(deciding([0], seen[None]), key)
    for key in "ab":
        np.testing.assert_allclose(together._memories[key], alone._memories[key], atol=1e-5)
