import dataclasses

import chex
import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxagents import ActionTuple
from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import SKIPPED
from jaxagents.algos.ppo import PPO
from jaxagents.algos.proximal import Coefficients, Targets
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from jaxagents.training.assemble import assemble
from tests.support import vector_spec

SPEC = vector_spec([3], 2, (3, 2))
ALGORITHM = PPO(Actor(SPEC, Architecture((8,))))
COEFFICIENTS = Coefficients(1e-2, 0.1, 0.2, 0.95, np.array([0.9]), np.array([1.0]))
update = jax.jit(ALGORITHM.update)


@pytest.fixture(scope="module")
def state():
    return jax.jit(ALGORITHM.init)(jax.random.key(0))


def random_batch(rows=12):
    rng = np.random.default_rng(0)
    action_mask = np.zeros((1, rows, 5), bool)
    action_mask[0, ::2, 2] = True
    return Batch(
        obs=(rng.normal(size=(1, rows, 3)),),
        action_mask=action_mask,
        action=ActionTuple(rng.normal(size=(1, rows, 2)), rng.integers(2, size=(1, rows, 2))),
        log_prob=rng.normal(-1.0, 0.4, (1, rows, 4)),
        valid=np.ones((1, rows), bool),
        targets=Targets(rng.normal(size=(1, rows)), rng.normal(size=(1, rows, 1))),
    )


def loss_by_hand(params, batch):
    """Row by row and component by component, in float64."""

    def linear(layer, x):
        return x @ np.asarray(layer["kernel"], float) + np.asarray(layer["bias"], float)

    def body(network, x):
        hidden = linear(network["body"]["mlp"]["layers_0"], x)
        return hidden * special.expit(hidden)

    gains, errors, entropies, head = [], [], [], params["actor"]["head"]
    for row, obs in enumerate(batch.obs[0][0]):
        features, advantage = body(params["actor"], obs), batch.targets.advantage[0, row]
        normal = stats.norm(linear(head["mean"], features), np.exp(np.asarray(head["log_std"], float)))
        log_probs, entropy = list(normal.logpdf(batch.action.continuous[0, row])), normal.entropy().mean()
        for branch, forbidden in enumerate(np.split(batch.action_mask[0, row], [3])):
            chances = special.softmax(np.where(forbidden, -np.inf, linear(head[f"branches_{branch}"], features)))
            log_probs.append(np.log(chances[batch.action.discrete[0, row, branch]]))
            entropy += stats.entropy(chances)
        ratios = np.exp(log_probs - batch.log_prob[0, row])
        gains += [advantage * (min(ratio, 1.2) if advantage > 0 else max(ratio, 0.8)) for ratio in ratios]
        critic_features = body(params["critic"], obs) if "body" in params["critic"] else features
        errors.append(batch.targets.returns[0, row] - linear(params["critic"]["extrinsic"], critic_features))
        entropies.append(entropy)
    return -np.mean(gains) + 0.5 * np.mean(np.square(errors)) - 0.1 * np.mean(entropies)


@pytest.mark.parametrize("shared_critic", [False, True])
def test_the_loss_matches_a_float64_loop(shared_critic):
    algorithm, batch = dataclasses.replace(ALGORITHM, shared_critic=shared_critic), random_batch()
    state = jax.jit(algorithm.init)(jax.random.key(1))
    params = {"actor": state.policy.params, "critic": state.critic}
    loss, _ = jax.jit(algorithm.loss)(params, state, batch, COEFFICIENTS)
    assert ("body" in state.critic) != shared_critic
    np.testing.assert_allclose(loss, loss_by_hand(params, batch), rtol=1e-5)


def test_adams_first_step_moves_each_weight_downhill_by_the_learning_rate(state):
    batch, params = random_batch(), {"actor": state.policy.params, "critic": state.critic}
    new, _ = update(state, batch, COEFFICIENTS)
    new_params = {"actor": new.policy.params, "critic": new.critic}
    for before, after in zip(jax.tree.leaves(params), jax.tree.leaves(new_params), strict=True):
        np.testing.assert_allclose(np.abs(after - before), 1e-2, rtol=1e-2)
    assert loss_by_hand(new_params, batch) < loss_by_hand(params, batch)


def test_padding_changes_nothing(state):
    batch = random_batch()
    padded = jax.tree.map(lambda x: np.concatenate([x, np.zeros_like(x[:, :3])], axis=1), batch)
    padded.log_prob[0, -3:], padded.targets.advantage[0, -3:], padded.targets.returns[0, -3:] = -1e4, 50, 50
    (new, metrics), (new_padded, metrics_padded) = (update(state, each, COEFFICIENTS) for each in (batch, padded))
    chex.assert_trees_all_close((new.opt_state, metrics), (new_padded.opt_state, metrics_padded), atol=1e-6)


def test_a_step_that_is_not_finite_is_skipped(state):
    batch = random_batch()
    batch.targets.returns[0, 0] = np.inf
    new, metrics = update(state, batch, COEFFICIENTS)
    assert metrics[SKIPPED] == 1
    chex.assert_trees_all_equal((new.policy, new.critic, new.opt_state), (state.policy, state.critic, state.opt_state))


@pytest.mark.parametrize("deterministic", [False, True])
def test_deterministic_acting_ignores_the_key(state, deterministic):
    act, batch = jax.jit(dataclasses.replace(ALGORITHM, deterministic=deterministic).act), random_batch()
    first, second = (act(state.policy, [batch.obs[0][0]], batch.action_mask[0], jax.random.key(k)) for k in (0, 1))
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, first.action, second.action))) == deterministic


def test_linear_schedules_end_at_ml_agents_floors():
    def scheduled(progress, **hyperparameters):
        return assemble("A", SPEC, BehaviorSettings(hyperparameters=hyperparameters)).coefficient_schedule.at(progress)[
            :3
        ]

    np.testing.assert_allclose(scheduled(0.0), [3e-4, 5e-3, 0.2], rtol=1e-6)
    np.testing.assert_allclose(scheduled(1.0), [1e-10, 1e-5, 0.1], rtol=1e-6)
    np.testing.assert_allclose(scheduled(0.5, epsilon=0.05, beta_schedule="constant"), [1.5e-4, 5e-3, 0.075], rtol=1e-5)
    np.testing.assert_allclose(scheduled(1.0, learning_rate_schedule="constant"), [3e-4, 5e-3, 0.2], rtol=1e-6)


def test_max_grad_norm_shortens_only_longer_gradients(state):
    def norm_seen_by_adam(limit):
        new, _ = update(state, random_batch(), COEFFICIENTS._replace(max_grad_norm=limit))
        return 10 * np.sqrt(sum(np.square(x).sum() for x in jax.tree.leaves(new.opt_state.mu)))

    assert norm_seen_by_adam(0.01) == pytest.approx(0.01, rel=1e-4)
    assert norm_seen_by_adam(1e6) == pytest.approx(norm_seen_by_adam(None)) and norm_seen_by_adam(None) > 0.1


def test_settings_beyond_ml_agents_reach_the_algorithm():
    network = {"hidden_units": ["1e1", 5, 7], "activation": "relu"}
    recipe = assemble("A", SPEC, BehaviorSettings(network_settings=network, hyperparameters={"max_grad_norm": 0.5}))
    architecture = recipe.algorithm.actor.architecture
    assert (architecture.widths, architecture.activation) == ((10, 5, 7), "relu")
    assert recipe.coefficient_schedule.at(0.5).max_grad_norm == 0.5
