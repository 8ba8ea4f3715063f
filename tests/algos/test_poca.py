import jax
import numpy as np
import pytest
from scipy import special

from jaxagents import ActionSpec, ActionTuple, BehaviorSpec, ObservationSpec
from jaxagents.algos.batch import Batch, Outcomes
from jaxagents.algos.poca import POCA
from jaxagents.algos.proximal import Coefficients, Targets
from jaxagents.algos.returns import Scores
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.group_critic import Mates
from tests.support import vector_spec

COEFFICIENTS = Coefficients(1e-2, 0.0, 0.2, 0.7, np.array([0.9]), np.array([0.5]))
EVERY_SENSOR = BehaviorSpec(
    [
        ObservationSpec((3,), observation_type=1),
        ObservationSpec((2, 3), (4, 1)),
        ObservationSpec((1, 5, 5), compressed=True),
    ],
    ActionSpec(2, (3,)),
)


def random_state(algorithm):
    """With large weights, since the critic starts almost blind."""
    rng, shapes = np.random.default_rng(0), jax.eval_shape(algorithm.init, jax.random.PRNGKey(0))
    state = jax.tree.map(lambda x: (rng.normal(size=x.shape) * (x.shape or [1])[0] ** -0.5).astype(x.dtype), shapes)
    return state.replace(largest_group=np.int32(5))


def random_batch(algorithm, steps, agents, seed=0):
    rng, spec, rows = np.random.default_rng(seed), algorithm.actor.spec, (steps, agents)

    def normal(*shape):
        return np.float32(rng.normal(size=rows + shape))

    def obs(*members):
        sensors = spec.observation_specs
        return tuple((normal(*members, *s.shape) * (99 if s.compressed else 1)).astype(s.stored_dtype) for s in sensors)

    def action(*members):
        return ActionTuple(normal(*members, 2), rng.integers(3, size=(*rows, *members, 1)))

    never, mates = np.zeros(rows, bool), Mates(obs(3), normal(3) < 0.5, action(3))
    outcomes = Outcomes(obs(), normal(), normal(), never, never, normal(), Mates(obs(3), normal(3) < 0.5))
    targets = Targets(0 * normal(), normal(1), normal(1))
    batch = Batch(obs(), normal(3) > 9, action(), normal(3), ~never, outcomes, targets, mates=mates)
    if size := algorithm.actor.architecture.memory_size:
        return batch.replace(first=never, memory=normal(size)[0], critic_memory=normal(2 * size)[0])
    return batch


@pytest.fixture(scope="module")
def rich():
    """The scores of a batch, under a critic with every kind of sensor and memory."""
    algorithm = POCA(Actor(EVERY_SENSOR, Architecture((8,), False, "swish", "match3", True, 4)))
    state, score = random_state(algorithm), jax.jit(algorithm.score)
    return random_batch(algorithm, 2, 6), lambda batch: jax.device_get(score(state, batch, COEFFICIENTS))


def test_the_critic_ignores_the_order_of_mates_and_whatever_absent_ones_hold(rich):
    batch, score = rich

    def disguised(mates):
        blanked = jax.tree.map(lambda x: (x.T * mates.present.T).T, mates)
        return jax.tree.map(lambda x: x[:, :, [2, 0, 1]], blanked)

    outcomes = batch.outcomes.replace(next_mates=disguised(batch.outcomes.next_mates))
    changed = score(batch.replace(mates=disguised(batch.mates), outcomes=outcomes))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), changed, score(batch))


def test_the_baseline_sees_the_mates_actions_but_not_the_agents_own_and_the_value_sees_neither(rich):
    batch, score = rich

    def other(action):
        return ActionTuple(action.continuous + 1, (action.discrete + 1) % 3)

    plain, _ = score(batch)
    own, _ = score(batch.replace(action=other(batch.action)))
    theirs, _ = score(batch.replace(mates=batch.mates._replace(action=other(batch.mates.action))))
    np.testing.assert_equal((own.baseline, own.value, theirs.value), (plain.baseline, plain.value, plain.value))
    assert ((theirs.baseline != plain.baseline)[0, :, 0] == batch.mates.present[0].any(-1)).all()


def test_a_next_value_is_the_value_of_the_next_row_and_memories_carry_a_sequence_on(rich):
    batch, score = rich
    rolled = jax.tree.map(lambda x: np.roll(x, -1, 0), batch.replace(memory=None, critic_memory=None))
    following = batch.outcomes.replace(next_obs=rolled.obs, next_mates=rolled.mates._replace(action=None))
    whole, memories = score(batch.replace(outcomes=following))
    rest, _ = score(rolled.replace(memory=batch.memory, critic_memory=memories[0]))
    np.testing.assert_allclose([whole.next_value[0], rest.value[0]], [whole.value[1]] * 2, atol=1e-5)
    np.testing.assert_allclose(rest.baseline[0], whole.baseline[1], atol=1e-5)
    outcomes = batch.outcomes
    np.testing.assert_allclose(
        whole.reward[..., 0], (outcomes.reward + outcomes.group_reward + outcomes.mate_reward) / 2
    )


def estimate_by_hand(params, members, fullness):
    """From embedded members, in float64."""

    def swish(x):
        return x * special.expit(x)

    def norm(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    x, block = norm(swish(np.array(members))), params["attention"]
    heads = zip(*(np.split(linear(block[name], x), 4, axis=1) for name in ("query", "key", "value")), strict=True)
    attended = np.hstack([special.softmax(q @ k.T / np.sqrt(8), axis=1) @ v for q, k, v in heads])
    features = swish(linear(params["mlp"]["layers_0"], norm(linear(block["output"], attended) + x).mean(0)))
    return linear(params["extrinsic"], np.append(features, fullness)).item()


def linear(layer, x):
    return x @ np.float64(layer["kernel"]) + layer["bias"]


def test_the_critics_loss_matches_a_float64_loop():
    algorithm = POCA(Actor(vector_spec([3], 2, (3,)), Architecture((8,))))
    state, batch, errors = random_state(algorithm), random_batch(algorithm, 1, 16), []
    params, mates = state.critic, jax.tree.map(lambda x: x[0], batch.mates)
    for row in range(15):
        present, own = np.flatnonzero(mates.present[row]), linear(params["observing"], batch.obs[0][0, row])
        obs, choices = mates.obs[0][row, present], np.eye(3)[mates.action.discrete[row, present, 0]]
        acting = linear(params["acting"], np.hstack([obs, mates.action.continuous[row, present], choices]))
        value, baseline = (
            estimate_by_hand(params, [own, *others], 2 * (1 + len(present)) / 5 - 1)
            for others in (linear(params["observing"], obs), acting)
        )
        target, old = batch.targets.returns[0, row, 0], batch.targets.baseline[0, row, 0]
        clipped = np.clip(baseline, old - 0.2, old + 0.2)
        errors.append([(target - value) ** 2, max((target - baseline) ** 2, (target - clipped) ** 2)])
    batch = batch.replace(valid=np.arange(16)[None] < 15)
    loss, metrics = jax.jit(algorithm.loss)(
        {"actor": state.policy.params, "critic": params}, state, batch, COEFFICIENTS
    )
    value_loss, baseline_loss = np.mean(errors, axis=0)
    found = loss, metrics["Losses/Value Loss"], metrics["Losses/Baseline Loss"]
    np.testing.assert_allclose(found, [value_loss / 2 + baseline_loss / 4, value_loss, baseline_loss], rtol=1e-4)


def test_advantages_are_lambda_returns_less_the_baseline():
    reward, value, baseline = np.random.default_rng(0).normal(size=(3, 6))
    returns = [reward[4] + 0.9 * value[5]]
    for t in reversed(range(4)):
        returns.insert(0, reward[t] + 0.9 * (0.3 * value[t + 1] + 0.7 * returns[0]))
    columns = [x[:, None, None] for x in (reward[:5], value[:5], value[1:], baseline[:5])]
    scores = Scores(*columns[:3], np.arange(5)[:, None] < 4, np.ones((5, 1), bool), columns[3])
    targets, _ = jax.jit(POCA(Actor(EVERY_SENSOR)).targets)(scores, COEFFICIENTS)
    advantage = returns - baseline[:5]
    np.testing.assert_allclose(targets.returns.ravel(), returns, atol=1e-5)
    np.testing.assert_allclose(targets.advantage.ravel(), (advantage - advantage.mean()) / advantage.std(), atol=1e-5)
