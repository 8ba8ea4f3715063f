import chex
import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxagents.algos.batch import Batch, Outcomes
from jaxagents.algos.sac import SAC, Coefficients
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from tests.support import vector_spec

COEFFICIENTS = Coefficients(1e-2, 0.25, np.array([0.9]), np.array([2.0]))
KEY = jax.random.key(5)


def setup(continuous, branches, shape=(1, 6), memory_size=0):
    rng, spec = np.random.default_rng(0), vector_spec([3], continuous, branches)
    algorithm = SAC(Actor(spec, Architecture((8,), memory_size=memory_size), squashed=True))
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(algorithm.init, jax.random.PRNGKey(0)))
    drawn = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.4, x.shape)), (state.policy, state.critic, state.target))
    state = state.replace(policy=drawn[0], critic=drawn[1], target=drawn[2])
    action = spec.action_spec.random_action(np.prod(shape), KEY)
    action_mask = np.zeros((*shape, sum(branches)), bool)
    action_mask[:, ::2, :1] = True
    flags = rng.random(shape) < 0.4
    outcomes = Outcomes((rng.normal(size=(*shape, 3)),), *rng.normal(size=(2, *shape)), flags, ~flags)
    action = jax.tree.map(lambda x: np.array(x).reshape(*shape, x.shape[1]), action)
    return (
        algorithm,
        state,
        Batch((rng.normal(size=(*shape, 3)),), action_mask, action, None, np.ones(shape, bool), outcomes),
    )


def losses_by_hand(actions, state, batch, noise):
    """Row by row, in float64: the policy's, V's, both Qs', and the gradient of the log-temperatures."""

    def linear(layer, x):
        return x @ np.float64(layer["kernel"]) + layer["bias"]

    def body(network, *x):
        hidden = linear(network["body"]["mlp"]["layers_0"], np.concatenate(x))
        return hidden * special.expit(hidden)

    def critic(network, *x):
        return linear(network["extrinsic"], body(network, *x))

    rows, head, after, size = [], state.policy.params["head"], batch.outcomes, actions.continuous_size
    alpha, *alphas = np.exp(state.critic["log_temperatures"])
    for row, obs in enumerate(batch.obs[0][0]):
        features, fresh, density = body(state.policy.params, obs), np.zeros(0), 0.0
        if size:
            mean, std = linear(head["mean"], features), np.exp(linear(head["spread"], features))
            fresh = np.tanh(raw := mean + std * noise[0, row])
            density = np.sum(stats.norm(mean, std).logpdf(raw) + 2 * np.log(np.cosh(raw)))
        chances = [
            special.softmax(np.where(batch.action_mask[0, row, part], -np.inf, linear(head[f"branches_{b}"], features)))
            for b, part in enumerate(actions.branch_slices)
        ]
        entropies = np.array([stats.entropy(each) for each in chances])
        q_target = 2 * (after.reward + after.group_reward)[0, row]
        q_target += 0.9 * (not after.terminated[0, row]) * critic(state.target, after.next_obs[0][0, row])[0]
        q_errors, expected = [], []
        for network in state.critic["q"]:
            taken, new = critic(network, obs, np.tanh(batch.action.continuous[0, row])), critic(network, obs, fresh)
            parts = list(zip(actions.branch_slices, batch.action.discrete[0, row], chances, strict=True))
            q_errors.append(np.mean([taken[part][choice] for part, choice, _ in parts] or taken) - q_target)
            expected.append([new[part] @ each for part, _, each in parts] or new)
        bonus = np.mean(alphas * entropies) if chances else 0
        value_error = critic(state.critic["value"], obs)[0] - (min(map(np.mean, expected)) + bonus - alpha * density)
        policy_loss = (
            alpha * density - np.sum(alphas * entropies) - (2 if size and chances else 1) * np.sum(expected[0])
        )
        surplus = [size - density, *(entropies - 0.2 * np.log(actions.discrete_branches)) / max(len(chances), 1)]
        rows.append([policy_loss, *0.5 * np.square([value_error, *q_errors]), *surplus])
    return np.mean(rows, axis=0)


@pytest.mark.parametrize(("continuous", "branches"), [(2, ()), (0, (3, 4)), (2, (3, 4))])
def test_the_losses_match_a_float64_loop(continuous, branches):
    algorithm, state, batch = setup(continuous, branches)
    params = {"actor": state.policy.params, "critic": state.critic}
    grads, metrics = jax.jit(jax.grad(algorithm.loss, has_aux=True))(params, state, batch, COEFFICIENTS, KEY)
    noise = np.float64(jax.random.normal(jax.random.split(KEY, 1 + len(branches))[0], (1, 6, continuous)))
    found = [metrics[f"Losses/{name} Loss"] for name in ("Policy", "Value", "Q1", "Q2")]
    expected = losses_by_hand(algorithm.actor.spec.action_spec, state, batch, noise)
    np.testing.assert_allclose([*found, *grads["critic"]["log_temperatures"]], expected, rtol=1e-3, atol=1e-5)


def test_each_loss_moves_only_its_own_network():
    algorithm, state, batch = setup(1, (2,))

    def parts(params):
        metrics = algorithm.loss(params, state, batch, COEFFICIENTS, KEY)[1]
        return [metrics[f"Losses/{name} Loss"] for name in ("Policy", "Value", "Q1", "Q2")]

    for index, grads in enumerate(jax.jit(jax.jacrev(parts))({"actor": state.policy.params, "critic": state.critic})):
        networks = [
            grads["actor"],
            grads["critic"]["value"],
            *grads["critic"]["q"],
            grads["critic"]["log_temperatures"],
        ]
        moved = [any(map(np.any, jax.device_get(jax.tree.leaves(network)))) for network in networks]
        assert moved == [each == index for each in range(5)]


def test_padded_sequences_change_nothing_and_the_target_follows_by_tau():
    algorithm, state, batch = setup(1, (2,), shape=(4, 3), memory_size=4)
    memory, valid = np.ones((3, 4)), np.arange(4)[:, None] < [4, 1, 2]
    batch = batch.replace(valid=valid, first=np.zeros_like(valid), memory=memory, critic_memory=memory)
    other = batch.replace(outcomes=batch.outcomes.replace(reward=batch.outcomes.reward + 99 * ~valid))
    other = other.replace(obs=(batch.obs[0] + 7 * ~valid[..., None],))
    update = jax.jit(algorithm.update)
    new, _ = result = update(state, batch, COEFFICIENTS)
    chex.assert_trees_all_close(result, update(state, other, COEFFICIENTS), atol=1e-6)
    followed = jax.tree.map(lambda value, old: 0.25 * value + 0.75 * old, new.critic["value"], state.target)
    chex.assert_trees_all_close(new.target, followed, atol=1e-6)
