"""The maths of NSAC, against enumerations and float64 loops."""

import itertools
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxagents import ActionTuple, ConfigError
from jaxagents.algos import NSAC, Batch, NSACCoefficients, Outcomes
from jaxagents.algos.nsac import ActionValues, discrete_loss
from jaxagents.algos.reward_scale import RewardScale
from jaxagents.nets import Actor, Architecture
from tests.support import vector_spec

BRANCHES = 2, 3
ARCHITECTURE = Architecture((8,), normalize=True, rms_norm=True, exact_moments=True)
ALGORITHM = NSAC(NSAC.make_actor(vector_spec([3], 2, BRANCHES), ARCHITECTURE), n_step=1)
init, absorb, update = map(jax.jit, (ALGORITHM.init, ALGORITHM.absorb, ALGORITHM.update))


def random_batch(seed=0, rows=16, shift=0.0, reward_scale=1.0):
    rng = np.random.default_rng(seed)
    obs, next_obs = np.float32(rng.normal(size=(2, 1, rows, 3)) + shift)
    allowed, never = np.zeros((1, rows, 5), bool), np.zeros((1, rows), bool)
    action = ActionTuple(np.float32(rng.normal(size=(1, rows, 2))), np.int32(rng.integers(BRANCHES, size=(1, rows, 2))))
    reward = np.float32(reward_scale * rng.normal(size=(1, rows)))
    outcomes = Outcomes((next_obs,), reward, 0 * reward, rng.random((1, rows)) < 0.3, never, next_action_mask=allowed)
    return Batch((obs,), allowed, action, np.zeros((1, rows, 4), np.float32), ~never, outcomes)


def trained(batch, steps=20):
    state = init(jax.random.PRNGKey(0))
    state = state.replace(policy=absorb(state.policy, batch))
    for _ in range(steps):
        state, metrics = update(state, batch, NSACCoefficients(learning_rate=0.01))
    return state, metrics


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def test_the_expected_q_is_the_mean_over_every_joint_choice():
    batch = random_batch()
    state, _ = trained(batch)
    values = jax.jit(ALGORITHM.action_values)(state.critic["q"], batch.obs, batch.action)
    value, advantages = map(np.float64, values)
    probabilities = np.array([[0.3, 0.7, 0], [0.5, 0.1, 0.4]])
    joint = {
        (a, b): value + advantages[..., 0, a] + advantages[..., 1, b]
        for a, b in itertools.product(*map(range, BRANCHES))
    }
    expected = sum(probabilities[0, a] * probabilities[1, b] * q for (a, b), q in joint.items())
    assert np.abs(advantages).max() > 0.01
    np.testing.assert_allclose(values.expected(np.broadcast_to(probabilities, (1, 16, 2, 3))), expected, atol=1e-5)
    np.testing.assert_allclose(np.mean(list(joint.values()), axis=0), value, atol=1e-5)


def test_a_choice_that_the_policy_has_ruled_out_still_gets_a_full_gradient():
    logits, wanted = np.float32([[[[0, -30, -1e8]]]]), np.float32([[[[0, np.log(3), -1e8]]]])
    gradient = jax.grad(discrete_loss)(logits, wanted, np.float32([2]), np.ones((1, 1), bool))
    np.testing.assert_allclose(gradient[0, 0, 0], 2 * (np.array([1, 0, 0]) - [0.25, 0.75, 0]), atol=1e-6)


@pytest.mark.parametrize(("shift", "reward_scale"), [(0, 100), (0, 0.01), (1000, 1)])
def test_the_scale_of_rewards_and_the_offset_of_observations_change_no_weight(shift, reward_scale):
    plain, plain_metrics = trained(random_batch(), steps=5)
    state, metrics = trained(random_batch(shift=shift, reward_scale=reward_scale), steps=5)
    moved = flat((plain.policy.params, plain.critic)) - flat((state.policy.params, state.critic))
    assert np.abs(moved).mean() < 1e-4  # Five steps move a weight by up to 0.05.
    tag = "Policy/Extrinsic Value"
    assert float(metrics[tag]) == pytest.approx(reward_scale * float(plain_metrics[tag]), rel=0.01)


def test_padding_changes_nothing():
    batch, other = random_batch(), random_batch(seed=1, reward_scale=1000)
    valid = np.arange(16)[None] < 10
    mixed = jax.tree.map(lambda ours, theirs: np.concatenate([ours[:, :10], theirs[:, 10:]], axis=1), batch, other)
    np.testing.assert_allclose(*(flat(trained(each.replace(valid=valid), 3)[0]) for each in (batch, mixed)), atol=1e-6)


def test_until_a_first_reward_the_critics_stay_at_zero():
    state, metrics = trained(random_batch(reward_scale=0))
    assert metrics["Policy/Extrinsic Value"] == 0 and metrics["Policy/Reward Scale"] == 1
    assert not flat([twin["extrinsic"] for twin in state.target]).any()


@pytest.mark.parametrize("seed", range(3))
def test_the_reward_scale_is_a_returns_deviation_or_a_fifth_of_a_rare_reward(seed):
    rng, gamma = np.random.default_rng(seed), np.array([0.9, 0.5])
    rewards, valid = rng.normal(1, 3, (4, 5, 50, 2)), rng.random((4, 5, 50)) < 0.7
    if sparse := seed == 2:
        rewards = np.zeros_like(rewards)
        rewards[-1, 0, valid[-1, 0].argmax(), 0] = -7
    scale = RewardScale.create()
    for part in [*zip(rewards, valid, strict=True), (np.full_like(rewards[0], 1e30), valid[0])]:
        scale = jax.jit(RewardScale.absorb)(scale, *part, gamma)
    deviation = np.sqrt(np.sum(np.mean(rewards[valid] ** 2, axis=0) / (1 - gamma**2)))
    assert scale.size == pytest.approx(7 / 5 if sparse else deviation, rel=1e-5)


def test_memory_and_an_unsquashed_actor_are_refused():
    with pytest.raises(ConfigError, match="memory"):
        NSAC.make_actor(vector_spec([3], 1), Architecture(memory_size=2))
    with pytest.raises(ConfigError, match="squashed=True"):
        NSAC(Actor(vector_spec([3], 1)))


@pytest.mark.parametrize("share", [0.0, 0.75])
def test_advantage_learning_widens_the_gaps_and_leaves_the_best_allowed_choice_its_reward(share):
    algorithm = NSAC(NSAC.make_actor(vector_spec([1], 0, (4,)), Architecture((4,))), n_step=1)
    obs, ended = (np.ones((1, 4, 1), np.float32),), np.ones((1, 4), bool)
    reward = np.float32([[1.0, 0.9, 0.8, 2.0]])
    forbidden = np.arange(4) == np.array([[[3], [3], [3], [-1]]])  # The last choice is allowed only where it is taken.
    outcomes = Outcomes(obs, reward, 0 * reward, ended, ~ended, next_action_mask=forbidden)
    action = ActionTuple(np.zeros((1, 4, 0), np.float32), np.arange(4, dtype=np.int32)[None, :, None])
    batch = Batch(obs, forbidden, action, np.zeros((1, 4, 1), np.float32), ended, outcomes)

    def step(state, rate):
        coefficients = NSACCoefficients(learning_rate=rate, gamma=0.0, tau=0.5, advantage_learning=share)
        return algorithm.update(state, batch, coefficients)[0], None

    state, _ = jax.jit(lambda key: jax.lax.scan(step, algorithm.init(key), np.linspace(0.03, 0, 1000)))(
        jax.random.PRNGKey(0)
    )
    q = algorithm.action_values(state.critic["q"], obs, action).expected(np.eye(4)[None, :, None])
    expected = [1, 1 - 0.1 / (1 - share), 1 - 0.2 / (1 - share), 2]
    np.testing.assert_allclose(q[0, 0, :, 0] * state.reward_scale.size, expected, atol=0.01)


def test_bounding_the_regret_keeps_the_streams_proportions(monkeypatch):
    advantages = np.float32([[9, 0], [0, 3], [0, 3]])  # For each of three streams. The first choice is better by 3.
    values = ActionValues(np.zeros((2, 1, 1, 3)), np.broadcast_to(advantages[:, None], (2, 1, 1, 3, 1, 2)))
    monkeypatch.setattr(NSAC, "action_values", lambda *_: values)
    algorithm = NSAC(NSAC.make_actor(vector_spec([], 0, (2,)), Architecture((4,))))
    state = SimpleNamespace(target=None, policy=SimpleNamespace(normalizer=tuple))
    batch = Batch((), np.zeros((1, 1, 2), bool), ActionTuple(None, np.ones((1, 1, 1), np.int32)), None, None, None)
    np.testing.assert_allclose(algorithm.regret(state, batch)[0, 0], [3, -1, -1], rtol=1e-6)
