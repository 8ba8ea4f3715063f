"""What a notebook does with a run."""

import dataclasses
import os
import signal
import socket
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from PIL import Image
from scipy import stats

import jaxagents
from jaxagents import ConfigError, JaxAgentsError, RunSettings
from jaxagents.__main__ import main
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.builtin import TASKS, pictures
from jaxagents.env.builtin.basic import Basic
from jaxagents.results.checkpoint import Checkpoint, to_arrays
from tests.drivers.test_parity import Scripted
from tests.driving import TINY
from tests.support import posix_only, scalars
from tests.test_commands import failure

REWARD = "Environment/Cumulative Reward"


def config(name="Basic", **entry):
    return {"behaviors": {name: {**TINY, "max_steps": 300, **entry}}}


def test_a_run_gives_its_metrics_plots_exports_evaluates_and_trains_on():
    seen = []
    first = jaxagents.learn(RunSettings(**config()), Basic(), seed=1, callbacks=[seen.append])
    run = first.resume(200)
    assert (first.steps, run.steps) == ({"Basic": 320}, {"Basic": 576})
    table, logged = run.metrics(), scalars(run.folder / "Basic", REWARD)
    assert table["step"].tolist() == [summary.step for summary in seen] == [100, 200, 300, 400, 500]
    assert table[REWARD].tolist() == [s.values[REWARD] for s in seen] == pytest.approx(list(logged.values()))
    assert run.plot().axes[0].lines[0].get_ydata().tolist() == table[REWARD].tolist()
    with pytest.raises(JaxAgentsError, match="Did you mean 'Policy/Entropy'"):
        run.plot("Policy/entropy")
    assert run.export("out/a.onnx").read_bytes() == run.models["Basic"].read_bytes()
    assert len(run.evaluate(7).returns) == 7


@pytest.mark.slow
def test_a_run_is_evaluated_with_its_parameters_and_a_sitting_without_an_update_says_so(capsys):
    settings = config("3DBall", max_steps=100) | {"environment_parameters": {"gravity": 0}}
    run = jaxagents.learn(settings, "builtin:3DBall", seed=0)
    assert run.evaluate(2).mean > 99 > run.evaluate(2, environment_parameters={}).mean
    assert "learnt nothing" not in capsys.readouterr().err
    run.resume(5)
    assert "learnt nothing" in capsys.readouterr().err


def test_metrics_hide_what_a_resumed_run_went_back_on():
    run = jaxagents.learn(config(checkpoint_interval=100), "builtin:Basic", seed=0)
    for path in run.folder.glob("Basic/*.safetensors"):
        path.unlink() if path.name not in ("Basic-128.safetensors", "checkpoint.safetensors") else None
    (run.folder / "Basic" / "checkpoint.safetensors").write_bytes(
        (run.folder / "Basic" / "Basic-128.safetensors").read_bytes()
    )
    assert run.resume(0).metrics()["step"].tolist() == [100]


def test_only_true_from_a_callback_stops_a_run_and_a_gymnasium_env_is_left_open():
    env, callbacks = gymnasium.make("CartPole-v1"), [lambda summary: 17, lambda summary: summary.step >= 200]
    run = jaxagents.learn(config("CartPole-v1", max_steps=10**6), env, callbacks=callbacks)
    assert 200 <= run.steps["CartPole-v1"] < 210 and run.models["CartPole-v1"].exists() and env.reset()


@posix_only
@pytest.mark.parametrize("presses", [1, 2])
def test_an_interrupted_cell_leaves_no_process_or_port_and_has_saved(presses, port):
    def press(summary):
        for _ in range(presses):
            os.kill(os.getpid(), signal.SIGINT)

    before = psutil.Process().children(recursive=True)
    try:
        jaxagents.learn(config(max_steps=10**6), "player:Basic", base_port=port, callbacks=[press])
    except KeyboardInterrupt:
        presses -= 1
    assert (
        presses == 1 and psutil.Process().children(recursive=True) == before and Path("results/ppo/Basic.onnx").exists()
    )
    socket.create_server(("127.0.0.1", port)).close()


def test_evaluate_reports_students_interval_and_films_an_episode(corpus, capsys):
    model = corpus / "onnx" / "discrete.onnx"
    main(["evaluate", str(model), "--env", "builtin:Basic", "--episodes", "5", "--deterministic", "--gif", "a.gif"])
    assert "Basic. Episodes: 5. Mean return: 0.930 (95% interval: 0.930 to 0.930)." in capsys.readouterr().out
    assert Image.open("a.gif").n_frames == 7
    assert "Only a built-in task" in failure(capsys, "evaluate", str(model), "--gif", "a.gif")
    returns = np.array([1.0, 4.0, 2.5])
    interval = stats.t.interval(0.95, 2, returns.mean(), stats.sem(returns))
    np.testing.assert_allclose(jaxagents.Evaluation("A", returns).interval, interval)


def test_a_loaded_policy_plays_a_base_env(corpus):
    policy, env = (
        jaxagents.load_policy(corpus / "onnx" / "discrete.onnx", deterministic=True),
        BuiltinEnvironment("Basic"),
    )
    env.reset()
    decisions, _ = env.get_steps("Basic?team=0")
    assert policy.act(decisions).discrete.tolist() == [[2]]
    assert policy.act(decisions.empty(env.behavior_specs["Basic?team=0"])).discrete.shape == (0, 1)


@pytest.mark.parametrize("name", TASKS)
def test_every_built_in_task_has_a_picture_that_shows_its_agent(name):
    task = TASKS[name]
    image = pictures.picture(task, jax.device_get(jax.jit(task.reset)(jax.random.key(0), dict(task.parameters))))
    assert (np.asarray(image) == (0x2B, 0x6C, 0xDE)).all(axis=-1).sum() > 50


def test_a_task_that_contradicts_its_spec_is_refused_with_both_shapes():
    class Wrong(Basic):
        def observe(self, cell):
            return {name: view._replace(obs=(view.obs[0][0],)) for name, view in super().observe(cell).items()}

    with pytest.raises(JaxAgentsError, match=r"Wrong.observe gives 'Basic\?team=0' the arrays \[\(20, 'float32'\)"):
        jaxagents.learn(config(), Wrong())


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
@pytest.mark.slow
def test_after_one_update_a_vmapped_seed_is_the_same_seed_alone(trainer):
    hyperparameters = {"batch_size": 32, "buffer_size": 96, "learning_rate_schedule": "constant"}
    hyperparameters |= {"steps_per_update": 8} if trainer == "sac" else {}
    settings = config("3DBall", trainer_type=trainer, hyperparameters=hyperparameters, max_steps=96, time_horizon=8)
    grid = {
        "learning_rate": [0, 3e-3],
        "init_entcoef" if trainer == "sac" else "reward_signals.extrinsic.gamma": [1, 0.5],
    }
    result = jaxagents.sweep(settings, "builtin:3DBall", grid, seeds=[4, 5])
    assert result.settings["seed"].tolist() == [4, 5] * 4 and result.returns.shape == (8, 1)

    hyperparameters |= {"learning_rate": 3e-3} | ({"init_entcoef": 0.5} if trainer == "sac" else {})
    settings["behaviors"]["3DBall"]["reward_signals"] = {"extrinsic": {"gamma": 0.99 if trainer == "sac" else 0.5}}
    alone = Checkpoint.read(
        jaxagents.learn(settings, "builtin:3DBall", seed=5).folder / "3DBall/checkpoint.safetensors"
    )
    assert alone.gradient_steps > 5
    for name, swept in to_arrays(result.states).items():
        np.testing.assert_allclose(swept[-1], alone.arrays[name], atol=1e-4, err_msg=name)
    assert np.ptp(result.states.policy.params["head"]["mean"]["bias"][1::2], axis=0).min() > 1e-3


@pytest.mark.parametrize(
    ("env", "grid", "words"),
    [
        ("builtin:Basic", {"batch_size": [8, 16]}, "changes the program itself"),
        ("builtin:Basic", {"learning_rat": [1]}, "Did you mean 'learning_rate'"),
        ("builtin:Basic", {"reward_signals.rnd.gamma": [1]}, "have no reward_signals.rnd"),
        ("builtin:Basic", {"beta": []}, "beta has no values"),
        ("builtin:Basic", {"seed": [1, 2]}, "as seeds="),
        ("builtin:Basic", {"buffer_size": [10**12]}, "Full buffers would take"),
        ("player:Basic", {}, "must be 'builtin:TASK', a Task"),
    ],
)
def test_what_cannot_be_swept_is_refused(env, grid, words):
    with pytest.raises(ConfigError, match=words):
        jaxagents.sweep(config(), env, grid)


@dataclasses.dataclass(frozen=True)
class Fragile(Scripted):
    """Its agents end at different times, and its rewards are NaN in every run whose `poison` is above 0.5."""

    parameters = {"poison": 0.0}  # noqa: RUF012

    def reset(self, key, parameters):
        return super().reset(key, parameters), parameters["poison"]

    def observe(self, state):
        return super().observe(state[0])

    def step(self, state, actions):
        time, outcomes = super().step(state[0], actions)
        reward = jnp.where(state[1] > 0.5, jnp.nan, outcomes["A"].reward)
        return (time, state[1]), {"A": outcomes["A"]._replace(reward=reward)}


@pytest.mark.slow
def test_a_sweep_counts_steps_as_learn_does_when_agents_are_absent():
    config = {"default_settings": TINY | {"max_steps": 200}}
    result, run = jaxagents.sweep(config, Fragile(), seeds=[3]), jaxagents.learn(config, Fragile(), seed=3)
    arrays = Checkpoint.read(run.folder / "A" / "checkpoint.safetensors").arrays
    assert result.steps.tolist() == [128, 192]
    for name, values in to_arrays(result.states).items():
        np.testing.assert_allclose(values[0], arrays[name], atol=1e-5, err_msg=name)


def test_a_sweep_drops_the_rollouts_that_hold_nan_and_gives_up_on_a_run_that_has_no_others(capsys):
    config = {"default_settings": TINY | {"max_steps": 200}, "environment_parameters": {"poison": 1}}
    with pytest.raises(ConfigError, match="every rollout held NaN"):
        jaxagents.sweep(config, Fragile(), seeds=[3])
    assert "The run with {'seed': 3}: Behavior 'A', agent 0: the reward holds NaN" in capsys.readouterr().err
    config["environment_parameters"]["poison"] = {
        "sampler_type": "uniform",
        "sampler_parameters": {"min_value": 0, "max_value": 0.8},
    }
    result = jaxagents.sweep(config, Fragile(), seeds=[3])
    assert result.steps[-1] == 192 and result.states.opt_state.count == 6 * 3 * 4 and np.isfinite(result.returns).all()
    assert "The rollout is dropped" in capsys.readouterr().err
