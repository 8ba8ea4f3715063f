"""What passes between a driver and an algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp

from jaxagents.nets.group_critic import Mates
from jaxagents.specs import ActionTuple, Array


class Decision(NamedTuple):
    """What a policy chose for B agents."""

    action: ActionTuple  # Raw: this is stored and scored.
    env_action: ActionTuple  # In the environment's units: this is sent.
    log_prob: Array  # [B, A]
    entropy: Array  # [B]
    memory: Any = None  # [B, M], for the agents' next decision.


class Outcomes(flax.struct.PyTreeNode):
    """What followed each action. All are [T, B, ...]."""

    next_obs: tuple[Array, ...]  # At an episode's end, its true last observation.
    reward: Array
    group_reward: Array
    terminated: Array  # Nothing follows.
    truncated: Array  # More would follow, but a step limit or `time_horizon` cuts the trajectory here.
    mate_reward: Any = None  # With mates: the sum of their own rewards.
    next_mates: Mates | None = None  # Without actions.


class Batch(flax.struct.PyTreeNode):
    """Transitions, [T, B, ...]. With memory each column is a sequence; otherwise an update's T is 1."""

    obs: tuple[Array, ...]  # Raw, so that each use sees the newest normaliser.
    action_mask: Array  # True forbids.
    action: ActionTuple
    log_prob: Array  # Under the policy that acted.
    valid: Array  # False on padding, which must be finite and changes nothing.
    outcomes: Any = None  # `Outcomes`, for scoring, replay and the signals that learn.
    targets: Any = None  # For an on-policy update.
    first: Any = None  # With memory: True where an episode begins, which clears it.
    memory: Any = None  # [B, M]: the actor's, before the first row.
    critic_memory: Any = None  # [B, the algorithm's `critic_memory_size`]
    mates: Mates | None = None  # If the algorithm `sees_mates`.
    start_log_prob: Any = None  # If an older policy may have acted: under the one that an on-policy update starts from.


def map_columns(function: Callable[[Any, int], Any], batch: Batch) -> Batch:
    """Maps `function(array, axis of B)` over a batch, which may have more axes before T."""
    axis, memories = batch.valid.ndim - 1, {"memory": batch.memory, "critic_memory": batch.critic_memory}
    rows = jax.tree.map(lambda x: function(x, axis), batch.replace(memory=None, critic_memory=None))
    return rows.replace(**jax.tree.map(lambda x: function(x, axis - 1), memories))


def pieces_of(batch: Batch, chosen: Array | slice) -> Batch:
    """The `chosen` columns."""
    return map_columns(lambda x, axis: jnp.asarray(x)[(slice(None),) * axis + (chosen,)], batch)
