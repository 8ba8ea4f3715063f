import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxagents import ActionSpec, ActionTuple, BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType
from jaxagents.env import UnityActionException

HYBRID = ActionSpec.create_hybrid(2, [3, 5])


def behavior():
    return BehaviorSpec([ObservationSpec([4], [1], ObservationType.GOAL_SIGNAL, "goal")], HYBRID)


def test_specs_have_no_leaves_and_equal_ones_share_a_trace():
    traces = []

    @jax.jit
    def blank(spec):
        traces.append(spec)
        return spec, jnp.zeros(spec.observation_specs[0].shape)

    assert jax.tree.leaves(behavior()) == []
    assert hash(behavior()) == hash(behavior())
    for _ in range(2):
        spec, zeros = blank(behavior())
    assert (spec, zeros.shape, len(traces)) == (behavior(), (4,), 1)
    assert spec.observation_specs[0].dimension_property == (DimensionProperty.NONE,)


def test_specs_and_actions_pass_through_vmap():
    draw = jax.jit(jax.vmap(lambda spec, key: spec.action_spec.random_action(6, key)))
    action = draw(behavior(), jax.random.split(jax.random.key(0), 3))
    assert (action.continuous.shape, action.discrete.shape) == ((3, 6, 2), (3, 6, 2))
    assert jax.vmap(lambda one: ActionTuple(discrete=one.discrete))(action).continuous.shape == (3, 6, 0)


@pytest.mark.parametrize("key", [None, jax.random.key(1)], ids=["numpy", "jax"])
def test_random_actions_fill_their_ranges(key):
    action = HYBRID.random_action(2000, key)
    assert (action.continuous.dtype, action.discrete.dtype) == (np.float32, np.int32)
    assert -1 <= action.continuous.min() < -0.98 and 0.98 < action.continuous.max() <= 1
    assert [set(column.tolist()) for column in action.discrete.T] == [{0, 1, 2}, {0, 1, 2, 3, 4}]
    assert ActionSpec.create_continuous(1).random_action(3, key).discrete.shape == (3, 0)


def test_the_absent_kind_of_action_has_width_zero():
    assert ActionTuple(continuous=np.ones((5, 2))).discrete.shape == (5, 0)
    action = ActionTuple()
    action.add_discrete(np.ones((4, 1)))
    assert action.continuous.shape == (4, 0)
    action.add_continuous(np.ones((4, 3)))
    assert (action.continuous.shape, action.discrete.shape) == ((4, 3), (4, 1))
    assert not any(part.any() for part in jax.tree.leaves(HYBRID.empty_action(2)))


def test_kinds_of_action_spec():
    specs = ActionSpec.create_continuous(2), ActionSpec.create_discrete((3,)), HYBRID
    assert [(spec.is_continuous(), spec.is_discrete(), spec.discrete_size) for spec in specs] == [
        (True, False, 0),
        (False, True, 1),
        (False, False, 2),
    ]


def test_validation():
    with pytest.raises(UnityActionException, match=r"'Walker' needs discrete actions of shape \(3, 2\).*\(3, 0\)"):
        HYBRID.validate_action(ActionTuple(np.zeros((3, 2))), 3, "Walker")
    for build in (lambda: ActionSpec(-1, ()), lambda: ActionSpec(0, (0,)), lambda: ObservationSpec((2, 2), (1,))):
        with pytest.raises(ValueError):
            build()
