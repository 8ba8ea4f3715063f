"""What passes between a driver and an algorithm."""

from typing import Any, NamedTuple

import flax.struct

from jaxagents.specs import ActionTuple, Array


class Decision(NamedTuple):
    """What a policy chose for B agents."""

    action: ActionTuple  # Raw: this is stored and scored.
    env_action: ActionTuple  # In the environment's units: this is sent.
    log_prob: Array  # [B, A]
    entropy: Array  # [B]


class Outcomes(flax.struct.PyTreeNode):
    """What followed each action. All are [T, B, ...]."""

    next_obs: tuple[Array, ...]  # At an episode's end, its true last observation.
    reward: Array
    group_reward: Array
    terminated: Array  # Nothing follows.
    truncated: Array  # More would follow, but a step limit or `time_horizon` cuts the trajectory here.


class Batch(flax.struct.PyTreeNode):
    """Transitions, all [T, B, ...]. `score` reads the `outcomes`, and `update` the `targets`."""

    obs: tuple[Array, ...]  # Raw, so that each use sees the newest normaliser.
    action_mask: Array  # True forbids.
    action: ActionTuple
    log_prob: Array  # Under the policy that acted.
    valid: Array  # False on padding, which must be finite and changes nothing.
    outcomes: Outcomes | None = None
    targets: Any = None
