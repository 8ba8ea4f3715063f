"""The reward signals that learn, and cloning, against float64 formulas on the same weights."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxagents import ActionTuple
from jaxagents.algos.batch import Batch, Outcomes
from jaxagents.algos.cloning import LOSS, Cloning, cloning_loss
from jaxagents.algos.learning import SKIPPED
from jaxagents.algos.ppo import PPO
from jaxagents.algos.rewards.curiosity import Curiosity
from jaxagents.algos.rewards.gail import GAIL
from jaxagents.algos.rewards.rnd import RND
from jaxagents.algos.rewards.signal import Extrinsic
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from jaxagents.runtime.compiled import call, call_once
from tests.support import EVERY_SENSOR, random_recording, vector_spec

SPEC, SMALL, KEY = vector_spec([2, 3], 2, (3, 2)), Architecture((8,), image_encoder="match3"), jax.random.PRNGKey(0)
ACTOR = Actor(SPEC, SMALL)


def batch_of(spec=SPEC, seed=0, rows=12):
    """[1, rows], of which the last three are padding."""
    recording = random_recording(spec, [rows], seed)
    now, then = (jax.tree.map(lambda x, at=at: x[None, at], recording[2:7]) for at in (slice(-1), slice(1, None)))
    terminated = (np.arange(rows) % 3 == 0)[None]
    outcomes = Outcomes(then[0], *then[3:], terminated, np.zeros_like(terminated))
    return Batch(*now[:3], None, (np.arange(rows) < rows - 3)[None], outcomes)


def linear(layer, inputs):
    return inputs @ np.float64(layer["kernel"]) + np.float64(layer["bias"])


def mlp(params, *inputs):
    hidden = linear(params["layers_0"], np.concatenate(inputs, axis=-1))
    return hidden * special.expit(hidden)


def features(action):
    return np.concatenate(
        [action.continuous, np.eye(3)[action.discrete[..., 0]], np.eye(2)[action.discrete[..., 1]]], -1
    )


def cross_entropies(logits, action):
    chosen = features(action)[..., 2:]
    return [-(special.log_softmax(logits[..., at], -1) * chosen[..., at]).sum(-1) for at in (slice(3), slice(3, 5))]


def test_rnd_pays_the_squared_error_on_the_current_observation_and_its_target_stays():
    signal, batch = RND(ACTOR, SMALL), batch_of()
    state = call_once(signal.init, KEY)
    error = np.square(mlp(state.params["mlp"], *batch.obs) - mlp(state.held["mlp"], *batch.obs)).sum(-1)
    np.testing.assert_allclose(signal.reward(state, batch, 30.0), 30 * error, rtol=1e-4)
    after, metrics = call(signal.update, state, batch, 1e-2, KEY, None)
    assert metrics["Losses/RND Loss"] == pytest.approx(error[batch.valid].mean(), rel=1e-4)
    assert signal.reward(after, batch, 1.0).mean() < error.mean()
    np.testing.assert_equal(*jax.device_get([after.held, state.held]))


def test_curiosity_pays_its_forward_error_up_to_1_once_it_has_been_updated():
    signal, batch = Curiosity(ACTOR, SMALL), batch_of()
    state = call_once(signal.init, KEY)
    params = state.params
    now, then = (mlp(params["body"]["mlp"], *obs) for obs in (batch.obs, batch.outcomes.next_obs))
    predicted = linear(params["forward_output"], mlp(params["forward"], now, features(batch.action)))
    guess = linear(params["inverse_output"], mlp(params["inverse"], now, then))
    forward = 0.5 * np.square(then - predicted).sum(-1)
    inverse = np.square(guess[..., :2] - batch.action.continuous).sum(-1) + sum(
        cross_entropies(guess[..., 2:], batch.action)
    )

    assert not signal.reward(state, batch, 1.0).any()
    state, metrics = call(signal.update, state, batch, 0.0, KEY, None)
    assert metrics["Losses/Curiosity Forward Loss"] == pytest.approx(forward[batch.valid].mean(), rel=1e-4)
    assert metrics["Losses/Curiosity Inverse Loss"] == pytest.approx(inverse[batch.valid].mean(), rel=1e-4)
    for strength in (0, 1 / np.median(forward)):
        np.testing.assert_allclose(signal.reward(state, batch, strength), np.minimum(strength * forward, 1), rtol=1e-4)


def verdict(params, inputs):
    return special.expit(linear(params["verdict"], mlp(params["body"]["mlp"], inputs)))[..., 0]


@pytest.mark.parametrize(("squashed", "raw"), [(False, lambda action: 3 * action), (True, np.arctanh)])
def test_gail_compares_in_the_environments_units_and_penalises_the_slope_in_every_input(squashed, raw):
    """The policy does just what was recorded, so every mix of the two is that too."""
    signal, expert = GAIL(Actor(SPEC, SMALL, squashed), SMALL, use_actions=True), batch_of()
    played = expert.replace(action=ActionTuple(raw(expert.action.continuous), expert.action.discrete))
    state = call_once(signal.init, KEY)
    state = state.replace(params=jax.tree.map(lambda x: 3 * x, state.params))
    inputs = np.concatenate([*expert.obs, features(expert.action), expert.outcomes.terminated[..., None]], -1)
    chance = verdict(state.params, inputs)
    slope = np.linalg.norm([(verdict(state.params, inputs + h) - chance) / 1e-6 for h in 1e-6 * np.eye(13)], axis=0)

    np.testing.assert_allclose(signal.reward(state, played, 0.5), -0.5 * np.log(1 - chance), rtol=1e-4)
    loss, metrics = call(signal.loss, state, played, expert, KEY)
    cross_entropy, penalty = -np.log(chance * (1 - chance))[expert.valid], 10 * np.square(slope - 1)[expert.valid]
    assert metrics["Policy/GAIL Grad Mag Loss"] == pytest.approx(penalty.mean(), rel=1e-3)
    assert loss == pytest.approx(np.mean(cross_entropy + penalty), rel=1e-3)


def test_vail_raises_beta_by_the_excess_of_information_and_only_recordings_move_the_normaliser():
    signal, played = GAIL(ACTOR, dataclasses.replace(SMALL, normalize=True), use_vail=True), batch_of()
    expert = jax.tree.map(lambda x: x[:, :1], batch_of(seed=1))
    state = call_once(signal.init, KEY)
    state = state.replace(params=state.params | {"deviation": jnp.full(128, 0.5)})
    state, metrics = call(signal.update, state, played, 0.0, KEY, expert)
    np.testing.assert_allclose(state.normalizer.sensors[0].mean, 0.9 * expert.obs[0][0, 0], rtol=1e-5)
    codes = [
        linear(state.params["code"], mlp(state.params["body"]["mlp"], *state.normalizer(b.obs)))
        for b in (played, expert)
    ]
    divergence = (0.25 + 0.5 * codes[0] ** 2 + 0.5 * codes[1] ** 2 - 1 - np.log(0.25)).sum(-1)[played.valid].mean()
    assert metrics["Losses/GAIL KL Loss"] == pytest.approx(divergence, rel=1e-4)
    assert state.held == pytest.approx(5e-4 * (divergence - 0.5), rel=1e-4)


@pytest.mark.parametrize("kind", [Curiosity, RND, lambda *given: GAIL(*given, use_actions=True, use_vail=True)])
@pytest.mark.slow
def test_every_sensor_is_learnt_from_and_padding_changes_nothing(kind):
    architecture = dataclasses.replace(SMALL, normalize=True, goal_hypernetwork=True)
    signal, batch = kind(Actor(EVERY_SENSOR, architecture), architecture), batch_of(EVERY_SENSOR)
    other = jax.tree.map(lambda a, b: np.concatenate([a[:, :-3], b[:, -3:]], 1), batch, batch_of(EVERY_SENSOR, 1))
    state = call_once(signal.init, KEY)
    first, second = (
        call_once(signal.update, state, each, 1e-3, KEY, batch_of(EVERY_SENSOR, 2)) for each in (batch, other)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), first, second)
    still = [path for path, moment in jax.tree.leaves_with_path(first[0].opt_state.nu) if not moment.any()]
    assert not first[1][SKIPPED] and all("key" in jax.tree_util.keystr(path) for path in still)


def test_only_the_exploring_signals_look_past_a_true_end():
    algorithm = PPO(ACTOR, (RND(ACTOR, SMALL), Extrinsic(), GAIL(ACTOR, SMALL), Curiosity(ACTOR, SMALL)))
    batch, values = batch_of(), np.ones((1, 12, 4))
    scores = call(
        algorithm.make_scores,
        call_once(algorithm.init, KEY),
        batch,
        values,
        values,
        PPO.Coefficients(strength=np.arange(4.0)),
    )
    assert scores.next_value[0, :2].tolist() == [[1, 0, 0, 1], [1, 1, 1, 1]] and not scores.reward[..., 0].any()
    np.testing.assert_allclose(scores.reward[..., 1], batch.outcomes.reward + batch.outcomes.group_reward, rtol=1e-6)


def test_cloning_measures_in_the_environments_units_and_ignores_masks():
    policy, batch = call_once(PPO(ACTOR).init, KEY).policy, batch_of()
    head = policy.params["head"] = policy.params["head"] | {"log_std": jnp.full(2, -30.0)}
    hidden = mlp(policy.params["body"]["mlp"], *batch.obs)
    logits = np.concatenate([linear(head[f"branches_{b}"], hidden) for b in range(2)], -1)
    rows = np.square(linear(head["mean"], hidden) / 3 - batch.action.continuous).mean(-1)
    rows += np.mean(cross_entropies(logits, batch.action), axis=0)
    assert cloning_loss(ACTOR, policy, batch, KEY)[0] == pytest.approx(rows[batch.valid].mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("batch_size", "epoch_size", "layout"),
    [(4, 0, (3, 4)), (4, 9, (2, 4)), (4, 3, (3, 4)), (4, 99, (3, 4)), (99, 0, (1, 14))],
)
def test_an_epoch_takes_whole_batches_up_to_its_cap_and_at_least_one(batch_size, epoch_size, layout):
    assert Cloning(ACTOR, batch_size, epoch_size=epoch_size).layout(14) == layout


def test_cloning_moves_only_the_actor_and_stops_at_a_rate_of_0():
    cloning = Cloning(ACTOR, 4, num_epoch=2)
    state = call_once(PPO(ACTOR, cloning=cloning).init, KEY)
    (taught, _), (left, metrics) = (call(cloning.update, state, batch_of(), rate) for rate in (0.01, 0.0))
    assert (taught.cloning.count, taught.opt_state.count, left.cloning.count, metrics[LOSS]) == (6, 0, 0, 0)
    assert not any(map(np.array_equal, *(jax.tree.leaves(each.policy.params) for each in (taught, state))))
    np.testing.assert_equal(*jax.device_get([(taught.critic, left.policy.params), (state.critic, state.policy.params)]))
