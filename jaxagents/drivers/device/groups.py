"""Groups in a JAX task, where each is a run of neighbouring agents. The host's collector gives the same mates."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.batch import Batch
from jaxagents.data.groups import mates_of
from jaxagents.nets.group_critic import Mates
from jaxagents.specs import Array


def plays_on(going: Array, group_size: int) -> jax.Array:
    """Returns for each of B agents whether any member of its group is `going`."""
    return jnp.repeat(going.reshape(-1, group_size).any(axis=1), group_size)


def mates_total(values: Array, group_size: int) -> jax.Array:
    """Returns for each of B agents the sum of the `values` of the others in its group."""
    return jnp.sum(jnp.asarray(values)[_mates(len(values), group_size)], axis=1)


def with_mates(batch: Batch, ended: Array, group_size: int) -> Batch:
    """Adds the mates [T, B, N] to a rollout. An agent that has `ended` is valued with all who acted beside it."""
    others = _mates(batch.valid.shape[1], group_size)
    present = batch.valid[:, others]
    next_present = present & (ended[..., None] | ~ended[:, others])
    obs, next_obs, action = jax.tree.map(lambda x: x[:, others], (batch.obs, batch.outcomes.next_obs, batch.action))
    outcomes = batch.outcomes.replace(next_mates=Mates(next_obs, next_present))
    return batch.replace(mates=Mates(obs, present, action), outcomes=outcomes)


def _mates(agents: int, group_size: int) -> np.ndarray:
    return mates_of(np.arange(agents), 1 + np.arange(agents) // group_size)
