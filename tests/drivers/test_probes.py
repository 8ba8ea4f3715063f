"""Tasks whose values or best policy are known in closed form, under both drivers."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents.algos import NSAC
from jaxagents.algos.batch import Batch, Outcomes
from jaxagents.algos.proximal import Coefficients
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.builtin import TASKS
from jaxagents.env.task import Outcome, Task, View
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.training.assemble import assemble
from tests.drivers.solo import Solo
from tests.support import onnx_session, vector_spec

NAME, GAMMA, STRENGTH = "Probe?team=0", 0.8, 0.5
# For each state: the next one, the reward, and whether the episode terminates or is interrupted.
NEXT, REWARD, TERMINATED, TRUNCATED = map(
    np.array,
    zip(
        (1, 0.0, False, True),  # Worth something only if the true last observation is bootstrapped from.
        (5, 2.0, True, False),  # Worth its reward alone, whatever its last observation would be.
        (3, 0.5, False, False),  # This chain is longer than time_horizon.
        (4, -1.0, False, False),
        (0, 3.0, True, False),
        (5, 0.4, False, True),  # An endless stream of rewards, seen one at a time.
        strict=True,
    ),
)
VALUES = STRENGTH * np.linalg.solve(np.eye(6) - GAMMA * np.eye(6)[NEXT] * ~TERMINATED[:, None], REWARD)


@dataclasses.dataclass(frozen=True)
class Chain(Task):
    arenas: ClassVar = 64
    behaviors: ClassVar = {NAME: vector_spec([6], 1)}

    def reset(self, key, parameters):
        return jax.random.randint(key, (1,), 0, 6)

    def observe(self, state):
        return {NAME: View((jax.nn.one_hot(state, 6),), jnp.zeros((1, 0), bool))}

    def step(self, state, actions):
        state, *outcome = (jnp.asarray(column)[state] for column in (NEXT, REWARD, TERMINATED, TRUNCATED))
        return state, {NAME: Outcome(*outcome)}


@dataclasses.dataclass(frozen=True)
class ChainWithoutChoice(Chain):
    """With nothing to choose there is no entropy, so soft values are plain ones."""

    behaviors: ClassVar = {NAME: vector_spec([6], 0, (1,))}

    def observe(self, state):
        return {NAME: super().observe(state)[NAME]._replace(action_mask=jnp.zeros((1, 1), bool))}


@dataclasses.dataclass(frozen=True)
class Bandit(Task):
    """Aim at ±0.5 as the sign says. Higher choices pay more, but the highest is forbidden when the sign is plus."""

    arenas: ClassVar = 64
    behaviors: ClassVar = {NAME: vector_spec([1], 1, (3,))}

    def reset(self, key, parameters):
        return jax.random.rademacher(key, (1,), jnp.float32)

    def observe(self, sign):
        return {NAME: View((sign[None],), (sign[None] > 0) & (jnp.arange(3) == 2))}

    def step(self, sign, actions):
        aim, choice = actions[NAME].continuous[0], actions[NAME].discrete[0]
        reward = 0.2 * choice - jnp.square(aim - 0.5 * sign) + 1e3 * ((sign > 0) & (choice == 2))
        return sign, {NAME: Outcome(reward, jnp.ones(1, bool), jnp.zeros(1, bool))}


def settings(normalize=False, **hyperparameters):
    return {
        "hyperparameters": {"batch_size": 128, "buffer_size": 512, "learning_rate": 0.01, **hyperparameters},
        "network_settings": {"hidden_units": 16, "num_layers": 1, "normalize": normalize},
        "reward_signals": {"extrinsic": {"gamma": GAMMA, "strength": STRENGTH}},
        "time_horizon": 2,
        "max_steps": 40_000,
    }


def train(task, driver, entry, monkeypatch):
    monkeypatch.setitem(TASKS, "Probe", task)
    env = "builtin:Probe" if driver == "device" else BuiltinEnvironment(task)
    return jaxagents.learn({"behaviors": {"Probe": entry}}, env, seed=1)


def values(algorithm, state):
    if isinstance(algorithm, NSAC):
        choices = sum(algorithm.actor.spec.action_spec.discrete_branches)
        action = algorithm.actor.run(state.policy, [jnp.eye(6)], jnp.zeros((6, choices), bool)).distribution.mode()
        obs = state.policy.normalizer([jnp.eye(6)])
        return algorithm.action_values(state.critic["q"], obs, action).value[0, :, 0] * state.reward_scale.size
    obs, flags = (jnp.eye(6)[None],), jnp.ones((1, 6), bool)
    batch = Batch(obs, jnp.zeros((1, 6, 0), bool), None, None, flags, Outcomes(obs, 0.0, 0.0 * flags, flags, flags))
    scale = state.reward_scale.size if state.reward_scale else 1
    return algorithm.score(state, batch, Coefficients(*[1.0] * 6))[0].value[0, :, 0] * scale


SAC = {"trainer_type": "sac", **settings(steps_per_update=16, tau=0.1, learning_rate_schedule="linear")}
N_STEP = {"trainer_type": "nsac", **settings("exact", steps_per_update=16, n_step=2, learning_rate_schedule="linear")}
REFINED = settings(scale_returns=True, target_kl=0.02, refresh_advantages=True)
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("task", "driver", "entry"),
    [
        (Chain(), "device", settings()),
        (Chain(), "host", settings()),
        (Chain(), "host", settings(True, shared_critic=True)),
        (ChainWithoutChoice(), "device", SAC),
        (ChainWithoutChoice(), "host", SAC),
        (Chain(), "host", N_STEP),
        pytest.param(Chain(), "device", N_STEP, marks=slow),
        pytest.param(ChainWithoutChoice(), "host", N_STEP, marks=slow),
        pytest.param(Chain(), "device", REFINED, marks=slow),
        pytest.param(Chain(), "host", REFINED, marks=slow),
    ],
)
def test_values_match_the_closed_form(task, driver, entry, monkeypatch):
    run = train(task, driver, entry, monkeypatch)
    algorithm = assemble("Probe", task.behaviors[NAME], BehaviorSettings(**entry)).algorithm
    checkpoint = Checkpoint.read(run.folder / "Probe" / "checkpoint.safetensors")
    state, misfits = checkpoint.restore(jax.eval_shape(algorithm.init, jax.random.PRNGKey(0)))
    assert not misfits
    np.testing.assert_allclose(values(algorithm, state), VALUES, atol=0.02)


@pytest.mark.parametrize("driver", ["device", "host"])
def test_a_hybrid_policy_finds_the_best_allowed_action(driver, monkeypatch):
    run = train(Bandit(), driver, settings(normalize=True, learning_rate=0.003), monkeypatch)  # More makes it jitter.
    feed = {"obs_0": np.float32([[-1], [1]]), "action_masks": np.float32([[1, 1, 1], [1, 1, 0]])}
    outputs = ["deterministic_continuous_actions", "deterministic_discrete_actions"]
    aims, choices = onnx_session(run.models["Probe"]).run(outputs, feed)
    np.testing.assert_allclose(aims, [[-0.5], [0.5]], atol=0.05)
    assert choices.tolist() == [[2], [1]]
    checkpoint = Checkpoint.read(run.folder / "Probe" / "checkpoint.safetensors")
    assert checkpoint.reward == pytest.approx(0.3, abs=0.06)  # One forbidden choice would add 10.


@slow
@pytest.mark.parametrize("driver", ["device", "host"])
def test_auto_finds_the_best_allowed_hybrid_action(driver, monkeypatch):
    run = train(Bandit(), driver, {"trainer_type": "auto", "max_steps": 6000, "summary_freq": 500}, monkeypatch)
    feed = {"obs_0": np.float32([[-1], [1]]), "action_masks": np.float32([[1, 1, 1], [1, 1, 0]])}
    outputs = ["deterministic_continuous_actions", "deterministic_discrete_actions"]
    aims, choices = onnx_session(run.models["Probe"]).run(outputs, feed)
    np.testing.assert_allclose(aims, [[-0.5], [0.5]], atol=0.05)
    assert choices.tolist() == [[2], [1]]
    assert np.nanmax(run.metrics()["Environment/Cumulative Reward"]) < 0.4  # One forbidden choice would add 2.


def test_two_learning_rates_train_under_one_vmap():
    algorithm, schedule, pace = assemble("Probe", Chain.behaviors[NAME], BehaviorSettings(**settings()))
    program = Solo.of(Chain(), algorithm, pace)

    def error_after_training(learning_rate):
        def iterate(carry, progress):
            coefficients = schedule.start._replace(learning_rate=learning_rate * (1 - progress))
            return program.iterate(*carry, coefficients)[:2], None

        start = algorithm.init(jax.random.PRNGKey(0)), program.start(jax.random.PRNGKey(1))
        (state, _), _ = jax.lax.scan(iterate, start, jnp.linspace(0, 1, 80))
        return jnp.abs(values(algorithm, state) - VALUES).max()

    fast, medium, frozen = jax.jit(jax.vmap(error_after_training))(jnp.array([1e-2, 1e-3, 0.0]))
    assert fast < 0.02 and fast < medium < frozen / 2
