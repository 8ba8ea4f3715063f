import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import pytest
import yaml

import jaxagents
from jaxagents.__main__ import main
from jaxagents.runtime.devices import find_device
from tests.support import mean_return, scalars


def failure(capsys, *argv):
    with pytest.raises(SystemExit) as stop:
        main(list(argv))
    error = capsys.readouterr().err
    assert stop.value.code == 1 and error.count("[ERROR]") == 1 and "Traceback" not in error
    return error


def write(config):
    Path("c.yaml").write_text(yaml.safe_dump(config))
    return "c.yaml"


@pytest.mark.parametrize(("task", "enough"), [pytest.param("3DBall", 95, marks=pytest.mark.slow), ("Basic", 0.92)])
def test_a_built_in_task_learns_with_no_config_and_its_model_scores_the_same(task, enough, capsys):
    main(["train", "--env", f"builtin:{task}", "--seed", "1", "--time-scale", "5"])
    *_, last = scalars(f"results/ppo/{task}", "Environment/Cumulative Reward").values()
    assert last >= enough and mean_return(task, f"results/ppo/{task}.onnx") >= enough
    main(["check", f"results/ppo/{task}.onnx"])
    output = capsys.readouterr()
    assert "meets Unity's rules" in output.out and "No effect on a built-in task: --time-scale" in output.err


def test_check_only_warns_about_what_this_machine_lacks(capsys):
    entry = {"init_path": "old.safetensors", "reward_signals": {"gail": {"demo_path": "d.demo"}}}
    config = {"behaviors": {"A": entry}, "env_settings": {"env_path": "Game"}, "torch_settings": {"device": "cuda:99"}}
    config["scale_settings"] = {"acting_device": "cpu:9"}
    main(["check", write({**config, "checkpoint_settings": {"resume": True}}), "--resolved"])
    output = capsys.readouterr()
    assert yaml.safe_load(output.out)["behaviors"]["A"]["max_steps"] == 500_000
    for words in ("no checkpoint at old", "no demonstration", "no Unity build", "'cuda:99' is not", "Cannot resume"):
        assert words in output.err
    assert "acting_device: The device 'cpu:9' is not available" in output.err


def test_bad_input_gets_one_message(capsys):
    Path("m.onnx").write_text("hello")
    assert "not an ONNX model" in failure(capsys, "check", "m.onnx")
    assert "absent.onnx" in failure(capsys, "check", "absent.onnx")
    assert "c.yaml:1: nonsense" in failure(capsys, "check", write({"nonsense": 1}))
    assert "not a jaxagents checkpoint" in failure(capsys, "export", "checkpoint.pt")
    assert "use builtin:3DBall" in failure(capsys, "train", "--env", "3DBall")
    assert "Choose from: 3DBall" in failure(capsys, "train", "--env", "builtin:../x")
    assert "m.onnx" in failure(capsys, "train", "--env", "builtin:Basic", "--results-dir", "m.onnx")


def test_an_unavailable_device_is_an_error_as_a_flag_and_a_warning_in_yaml(capsys):
    assert "'cuda:99' is not available" in failure(
        capsys, "train", "--env", "builtin:Basic", "--torch-device", "cuda:99"
    )
    config = {"default_settings": {"max_steps": 0}, "torch_settings": {"device": "cuda:99"}}
    jaxagents.learn(config, jaxagents.env.BuiltinEnvironment("Basic"))
    output = capsys.readouterr()
    assert "Using the CPU" in output.err and "Running on cpu:0" in output.out
    assert find_device("CPU:0").platform == "cpu"


def test_importing_starts_no_backend():
    code = "import jaxagents.api, jaxagents.train, jax._src.xla_bridge as b; assert not b.backends_are_initialized()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_memory_that_runs_out_in_jax_is_named(capsys, forget_registrations):
    jaxagents.register("hungry")(lambda _: jnp.ones(1 << 48, jnp.uint8).block_until_ready())
    config = write({"default_settings": {"summary_freq": 1, "hyperparameters": {"batch_size": 8, "buffer_size": 8}}})
    assert "Memory has run out on the device" in failure(capsys, "train", config, "--env", "builtin:Basic")
