"""Observations as a user gives them to a loaded policy, and their values."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxagents.algos.batch import Batch, Outcomes
from jaxagents.algos.learning import LearnerState
from jaxagents.errors import JaxAgentsError
from jaxagents.nets.group_critic import Mates
from jaxagents.specs import ActionTuple, BehaviorSpec, sensor_names


class Rows(NamedTuple):
    """All arrays begin with the same axes, of which there may be any number."""

    obs: tuple[jax.Array, ...]
    action_mask: jax.Array
    first: jax.Array | None

    @classmethod
    def of(cls, spec: BehaviorSpec, obs: Any, action_mask: Any, first: Any) -> Self:
        shapes = [sensor.shape for sensor in spec.observation_specs]
        if isinstance(obs, Mapping):
            if obs.keys() != set(names := sensor_names(spec)):
                raise JaxAgentsError(f"The policy's sensors are named {names}, but the keys are {list(obs)}.")
            obs = [jnp.asarray(obs[name]) for name in names]
        is_listed = isinstance(obs, list | tuple) and all(hasattr(each, "shape") for each in obs)
        arrays = tuple(map(jnp.asarray, obs if is_listed else [obs]))
        leading = arrays[0].shape[: -len(shapes[0])] if arrays else ()
        if (given := [each.shape for each in arrays]) != [(*leading, *shape) for shape in shapes]:
            raise JaxAgentsError(
                f"The policy takes an array for each of its sensors, whose shapes end in {shapes}, but got {given}."
            )
        needed = (*leading, sum(spec.action_spec.discrete_branches))
        action_mask = jnp.zeros(needed, bool) if action_mask is None else jnp.asarray(action_mask, bool)
        if action_mask.shape != needed:
            raise JaxAgentsError(
                f"action_mask has the shape {action_mask.shape}, but these observations need {needed}."
            )
        if first is not None and (len(leading) != 2 or jnp.shape(first) != leading):
            raise JaxAgentsError(f"first has the shape {jnp.shape(first)}, but must be the observations' [T, B].")
        return cls(arrays, action_mask, None if first is None else jnp.asarray(first, bool))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.action_mask.shape[:-1]


def values_of(algorithm: Any, state: LearnerState, rows: Rows) -> jax.Array:
    """Returns [..., K] in the units of the rewards. It scores steps of agents that are alone and lead nowhere."""
    leading = rows.shape
    if rows.first is None:
        rows = jax.tree.map(lambda x: x.reshape(1, math.prod(leading), *x.shape[len(leading) :]), rows)
    actions = algorithm.actor.spec.action_spec
    zeros = jnp.zeros(rows.shape)
    action = ActionTuple(
        jnp.zeros((*rows.shape, actions.continuous_size)), jnp.zeros((*rows.shape, actions.discrete_size), int)
    )
    outcomes = Outcomes(rows.obs, zeros, zeros, zeros > 0, zeros > 0, next_action_mask=rows.action_mask)
    log_prob = jnp.zeros((*rows.shape, actions.continuous_size + actions.discrete_size))
    batch = Batch(rows.obs, rows.action_mask, action, log_prob, zeros == 0, outcomes, first=rows.first)
    if size := algorithm.actor.architecture.memory_size:
        batch = batch.replace(memory=jnp.zeros((rows.shape[1], size)))
    if size := algorithm.critic_memory_size:
        batch = batch.replace(critic_memory=jnp.zeros((rows.shape[1], size)))
    if algorithm.batch_needs.mates:
        absent = jax.tree.map(lambda x: x[:, :, None], Mates(rows.obs, zeros > 0, action))
        batch = batch.replace(mates=absent, outcomes=outcomes.replace(next_mates=absent._replace(action=None)))
    scores, _ = algorithm.score(state, batch, algorithm.Coefficients())
    scale = 1 if state.reward_scale is None else state.reward_scale.size
    return scale * scores.value.reshape(*leading, len(algorithm.streams))
