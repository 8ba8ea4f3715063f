"""λ-returns, n-step returns and advantages. Nothing here knows of networks."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxagents.specs import Array


class Scores(NamedTuple):
    """Rewards and values in time order. A row of zeros is padding."""

    reward: Array  # [T, B, K], after each stream's strength.
    value: Array  # [T, B, K]
    next_value: Array  # [T, B, K], zero where the episode terminated.
    continues: Array  # [T, B] bool: the next row belongs to the same trajectory.
    valid: Array  # [T, B] bool
    baseline: Any = None  # [T, B, K]: what advantages are measured from, if not from the value.


class NStepReturn(NamedTuple):
    """The target of a row is `reward + discount * value`, where `value` is that of `last.next_obs`."""

    reward: Array  # [T, B, K], the discounted sum over the row and its valid successors.
    discount: Array  # [T, B, K], zero where the episode terminated.
    last: Any  # The `Outcomes` of the last of those transitions.


def discounted_sum(rewards: Array, valid: Array, gamma: Any) -> tuple[jax.Array, jax.Array]:
    """Returns the discounted rewards of the valid steps, and `gamma` to the power of their number: [T, B, K] each.

    Args:
        rewards: [n, T, B, K].
        valid: [n, T, B] bool. No valid step follows one that is not.
        gamma: One number, or [K].
    """
    chex.assert_shape(valid, rewards.shape[:-1])
    total = jnp.zeros(rewards.shape[1:])
    discount = jnp.ones(rewards.shape[1:])
    for reward, counts in zip(rewards, valid[..., None], strict=True):
        total += jnp.where(counts, discount * reward, 0)
        discount *= jnp.where(counts, gamma, 1)
    return total, discount


def lambda_returns(scores: Scores, gamma: Array, lambd: Array | float) -> jax.Array:
    """Returns value targets [T, B, K]: the value plus its generalised advantage (Schulman et al. 2016, eq. 16).

    The recurrence A_t = δ_t + γλ·A_(t+1) is solved by doubling: after round i, each row holds its first 2^i terms. That
    takes log T parallel rounds where a scan takes T serial ones, and the host driver's T is a whole buffer.
    """
    chex.assert_equal_shape([scores.reward, scores.value, scores.next_value])
    chex.assert_shape(scores.continues, scores.reward.shape[:2])
    errors = scores.reward + gamma * scores.next_value - scores.value
    continues = jnp.asarray(scores.continues).at[-1].set(False)  # So nothing rolls around from the start.

    def double(i: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total, weight = carry
        return total + weight * jnp.roll(total, -(1 << i), 0), weight * jnp.roll(weight, -(1 << i), 0)

    rounds = (len(errors) - 1).bit_length()
    advantage, _ = jax.lax.fori_loop(0, rounds, double, (errors, continues[..., None] * gamma * lambd))
    return advantage + scores.value


def masked_mean(values: Array, valid: Array) -> jax.Array:
    """Returns the mean of `values` [T, B, ...] over the `valid` [T, B] rows, or 0 if there are none."""
    valid = jnp.broadcast_to(jnp.expand_dims(valid, range(valid.ndim, values.ndim)), values.shape)
    return jnp.sum(values, where=valid) / jnp.maximum(jnp.sum(valid), 1)


def explained_variance(estimates: Array, targets: Array, valid: Array) -> jax.Array:
    """Returns the share of the variance of `targets` [T, B] that `estimates` explain, or NaN if there is none."""

    def variance(values: Array) -> jax.Array:
        return masked_mean(jnp.square(values - masked_mean(values, valid)), valid)

    total = variance(targets)
    return jnp.where(total > 0, 1 - variance(targets - estimates) / total, jnp.nan)


def standardize(values: Array, valid: Array) -> jax.Array:
    """Returns `values` [T, B] with mean 0 and population deviation 1 over the `valid` rows, and 0 elsewhere."""
    centered = jnp.where(valid, values - masked_mean(values, valid), 0)
    return centered / (jnp.sqrt(masked_mean(jnp.square(centered), valid)) + 1e-10)
