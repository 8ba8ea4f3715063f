"""What the two soft actor-critics, SAC and NSAC, share.

H counts the temperatures: one for all continuous actions, and then one for each branch.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxagents.algos.learning import Metrics
from jaxagents.algos.returns import masked_mean
from jaxagents.nets.actions import ActionDistribution
from jaxagents.specs import ActionSpec, ActionTuple, Array


def twin_loss(q: Sequence[Array] | Array, target: Array, valid: Array) -> tuple[jax.Array, Metrics]:
    """The squared errors of both twins' values `q` [2, T, B, K] of the actions taken, against `target` [T, B, K]."""
    first, second = (0.5 * masked_mean(jnp.square(twin - target), valid) for twin in q)
    return first + second, {"Losses/Q1 Loss": first, "Losses/Q2 Loss": second}


def continuous_log_density(policy: ActionDistribution, action: ActionTuple) -> jax.Array:
    """Returns [T, B], for all of an action's continuous values together."""
    return jnp.sum(policy.log_prob(action)[..., : policy.mean.shape[-1]], axis=-1)


def temperature_metrics(temperatures: jax.Array, actions: ActionSpec) -> Metrics:
    """Reports the `temperatures` [H] of the kinds of action that there are."""
    metrics = {}
    if actions.continuous_size:
        metrics["Policy/Continuous Entropy Coeff"] = temperatures[0]
    if actions.discrete_size:
        metrics["Policy/Discrete Entropy Coeff"] = jnp.mean(temperatures[1:])
    return metrics
