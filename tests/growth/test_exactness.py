"""Random growth of every stock network, against what the earlier network computes on the earlier observations."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from jaxagents import ActionSpec, ActionTuple, BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType
from jaxagents.algos import NSAC, POCA, PPO, SAC
from jaxagents.growth.change import Change
from jaxagents.growth.sensors import ValueEdits, match_sensors
from jaxagents.growth.state import grow
from jaxagents.nets import Architecture
from jaxagents.nets.branches import split_shared_layer
from jaxagents.nets.group_critic import Mates
from jaxagents.results.checkpoint import from_arrays, to_arrays

T, B = 3, 2
SIDES = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5, "fully_connected": 3}


class Sensor:
    """Its values are [frames, values] for a vector, with a picture behind them for an image, or entities before."""

    def __init__(self, name, values, frames=1, side=0, entities=0, goal=False):
        vars(self).update(locals())

    def spec(self):
        name = self.name if self.side or self.entities else f"{self.name}_size{self.values}"
        name = f"StackingSensor_size{self.frames}_{name}" if self.frames > 1 else name
        if self.entities:
            return ObservationSpec((self.entities, self.values), (DimensionProperty.VARIABLE_SIZE, 1), name=name)
        shape = (self.frames * self.values, *[self.side] * (2 if self.side else 0))
        return ObservationSpec(shape, observation_type=ObservationType(int(self.goal)), name=name)

    def draw(self, random):
        return random.uniform(0.2, 1, (T, B, *self.spec().shape)).astype(np.float32)

    def earlier_part(self, obs, earlier, inserted):
        kept = [index for index in range(self.values) if index not in inserted][: earlier.values]
        if self.entities:
            return obs[..., kept]
        by_frame = obs.reshape(T, B, self.frames, self.values, -1)[:, :, -earlier.frames :, kept]
        return by_frame.reshape(T, B, *earlier.spec().shape)


def random_case(seed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    kind = (PPO, SAC, NSAC, POCA)[seed % 4]
    encoder = list(SIDES)[seed % 5]
    old = [Sensor("Vector", pick(1, 3), pick(1, 2)), Sensor("Rays", 4)]
    old += pick([], [Sensor("Camera", 2, pick(1, 2), side=SIDES[encoder])])
    old += pick([], [Sensor("Things", 3, entities=2)]) + pick([], [Sensor("Goal", 2, goal=True)])
    new, inserted = [], {}
    for each in old:
        added = pick(0, 1, 2)
        frames = each.frames + (0 if each.entities else pick(0, 0, 2))
        new.append(Sensor(each.name, each.values + added, frames, each.side, each.entities, each.goal))
        if added and pick(True, False):
            inserted[each.name] = random.choice(each.values + added, added, replace=False).tolist()
    gained = [Sensor("Another", 4, 2), Sensor("Mirror", 3, side=SIDES[encoder] + 4)]
    gained += [] if any(each.entities for each in old) else [Sensor("Crowd", 2, entities=3)]
    gained += [Sensor("Order", 1, goal=True)] if any(each.goal for each in old) else []
    new += [each for each in gained if random.random() < 0.3]
    old, new = (sorted(sensors, key=lambda each: each.spec().name) for sensors in (old, new))  # As Unity does.

    before = ActionSpec(*pick((2, ()), (0, (3,)), (1, (2, 3)), (1, (2,) * 8)))
    branches = [choices + pick(0, 1) for choices in before.discrete_branches] + pick([], [3])
    now = ActionSpec(before.continuous_size + pick(0, 2), branches)

    network = pick({}, {}, {"rms_norm": True}, {"layer_norm": True}, {"residual_blocks": 1})
    memory = 0 if kind is NSAC else pick(0, 4)
    narrow = Architecture(
        pick((4,), (8, 4)),
        normalize=pick(True, False),
        exact_moments=pick(True, False),
        activation=pick("swish", "tanh"),
        image_encoder=encoder,
        goal_hypernetwork=True,
        memory_size=memory,
        memory_cell=pick("lstm", "gru"),
        **network,
    )
    is_normalised = network or any(each.goal for each in old)
    widths = tuple(width * pick(1, 2, 3) if is_normalised else width + pick(0, 4, 12) for width in narrow.widths)
    wide = pick(narrow, dataclasses.replace(narrow, widths=widths, memory_size=memory and memory + pick(0, 2, 8)))
    earlier, present = (
        kind(kind.make_actor(BehaviorSpec([each.spec() for each in sensors], actions), architecture))
        for sensors, actions, architecture in ((old, before, narrow), (new, now, wide))
    )
    obs = {each.name: each.draw(random) for each in new}
    by_name = {each.name: each for each in new}
    old_obs = [by_name[each.name].earlier_part(obs[each.name], each, inserted.get(each.name, ())) for each in old]
    return earlier, present, ValueEdits(inserted), old_obs, list(obs.values())


def random_state(algorithm, seed):
    """No weight is 0, so that none can hide a mistake. Variances and moments are positive."""
    random = np.random.default_rng(seed)

    def draw(path, leaf):
        if any(word in jax.tree_util.keystr(path) for word in ("normalizer", "opt_state", "largest", "reward_scale")):
            return random.uniform(1, 2, leaf.shape).astype(leaf.dtype)
        return random.normal(0, np.prod(leaf.shape[:-1] or 9) ** -0.5, leaf.shape).astype(leaf.dtype)

    return jax.tree.map_with_path(draw, jax.eval_shape(algorithm.init, jax.random.PRNGKey(0)))


def grown_state(earlier, state, present, edits=ValueEdits()):  # noqa: B008
    change = Change(earlier.actor, present.actor, match_sensors(earlier.actor.spec, present.actor.spec, edits))
    fresh = random_state(present, 1)
    saved, blank = (
        split_shared_layer(to_arrays(each), algorithm.actor.spec.action_spec)
        for each, algorithm in ((state, earlier), (fresh, present))
    )
    grown = grow(change, saved, blank, ["extrinsic"])
    return change, grown, from_arrays(grown.arrays, fresh, present.actor.spec.action_spec)


@functools.partial(jax.jit, static_argnums=(0, 1))
def outputs(algorithm, old_actions, state, obs):
    """Returns the policy, and the critics' estimates for an action whose old part is always the same."""
    actions, size = algorithm.actor.spec.action_spec, algorithm.actor.architecture.memory_size
    memory, first = (np.zeros((B, size), np.float32), np.zeros((T, B), bool)) if size else (None, None)
    forbidden = np.zeros((T, B, sum(actions.discrete_branches)), bool)
    policy = algorithm.actor.run(state.policy, obs, forbidden, memory, first).distribution
    obs = state.policy.normalizer(obs)
    action = ActionTuple(np.full((T, B, actions.continuous_size), 0.4), np.ones((T, B, actions.discrete_size)))
    if isinstance(algorithm, PPO):
        return policy, algorithm.critic.apply({"params": state.critic}, obs, memory, first)[0]
    if isinstance(algorithm, POCA):
        mates = Mates(
            tuple(x[:, ::-1, None] for x in obs),
            np.ones((T, B, 1), bool),
            jax.tree.map(lambda x: x[:, :, None], action),
        )
        memory = np.zeros((B, 2 * size), np.float32)
        return policy, algorithm.critic.apply({"params": state.critic}, obs, mates, 2, memory, first)[0]
    if isinstance(algorithm, NSAC):
        values = algorithm.action_values(state.target, obs, action)
        old = [values.advantages[..., i, :choices] for i, choices in enumerate(old_actions.discrete_branches)]
        return policy, (values.value, old)
    q = algorithm.q_network.apply({"params": state.critic["q"][1]}, obs, memory, first, action=action.continuous)[0]
    old = [q[..., at][..., :had] for at, had in zip(actions.branch_slices, old_actions.discrete_branches, strict=False)]
    return policy, (old or q[..., 0], algorithm.value_network.apply({"params": state.target}, obs, memory, first)[0])


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 120))])
def test_growth_keeps_the_old_means_logits_and_values(seed):
    earlier, present, edits, old_obs, obs = random_case(seed)
    state = random_state(earlier, 0)
    change, grown, new_state = grown_state(earlier, state, present, edits)
    assert not grown.losses and not list(change.doubts())

    had = earlier.actor.spec.action_spec
    (before, old_values), (now, values) = outputs(earlier, had, state, old_obs), outputs(present, had, new_state, obs)
    close = functools.partial(np.testing.assert_allclose, atol=1e-5, rtol=0)
    for field in ("mean", "log_std"):
        close(getattr(now, field)[..., : had.continuous_size], getattr(before, field))
        close(getattr(now, field)[..., had.continuous_size :], 0)
    for old, new in zip(before.logits, now.logits, strict=False):
        close(new[..., : old.shape[-1]], old)
        close(new[..., old.shape[-1] :] - old.mean(axis=-1, keepdims=True), 0)
    for new in now.logits[had.discrete_size :]:
        close(new, 0)

    is_wider = earlier.actor.architecture != present.actor.architecture
    assert grown.kept_critics == (not (is_wider and isinstance(present, POCA)))
    if grown.kept_critics:
        jax.tree.map(close, values, old_values)
        assert grown.arrays["opt_state/count"] == state.opt_state.count
        old, new = (
            np.hstack([np.ravel(x) for x in jax.tree.leaves(s.opt_state.mu["actor"])]) for s in (state, new_state)
        )
        assert np.isin(old, new).all()
