"""From features to a distribution over hybrid actions."""

import math

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from jaxagents.nets.layers import dense, scaled_normal
from jaxagents.specs import ActionSpec, ActionTuple, Array

ACTION_RANGE = 3.0  # Unless they are squashed, raw continuous actions within ± this map to the environment's ±1.
LOG_STD_RANGE = (-20.0, 2.0)
FORBIDDEN_LOGIT = -1e8
_TINY = 1e-7  # ML-Agents adds this to a probability before taking its logarithm.


def one_hot_branches(spec: ActionSpec, action: ActionTuple) -> list[jax.Array]:
    return [nn.one_hot(action.discrete[..., b], choices) for b, choices in enumerate(spec.discrete_branches)]


def action_features(spec: ActionSpec, action: ActionTuple) -> jax.Array:
    """An action as a network's input: its continuous values, then each branch one-hot."""
    return jnp.concatenate([action.continuous, *one_hot_branches(spec, action)], axis=-1)


def to_units(raw: Array, squashed: bool) -> Array:
    """A raw continuous action in the environment's units, before any clipping."""
    return jnp.tanh(raw) if squashed else raw / ACTION_RANGE


class ActionDistribution(flax.struct.PyTreeNode):
    """Independent Gaussians and one softmax for each branch. Its A components are the former, then the latter."""

    mean: jax.Array  # [..., continuous size]
    log_std: jax.Array  # The same.
    logits: tuple[jax.Array, ...]  # [..., choices] for each branch, already masked.
    squashed: bool = flax.struct.field(pytree_node=False, default=False)

    def sample(self, key: jax.Array) -> ActionTuple:
        """A raw action, differentiable in its continuous part. Gumbel noise makes an arg-max a draw from a softmax."""
        keys = jax.random.split(key, 1 + len(self.logits))
        noise = jax.random.normal(keys[0], self.mean.shape)
        logits = tuple(x + jax.random.gumbel(k, x.shape) for k, x in zip(keys[1:], self.logits, strict=True))
        return self.replace(mean=self.mean + jnp.exp(self.log_std) * noise, logits=logits).mode()

    def mode(self) -> ActionTuple:
        """The likeliest raw action."""
        choices = [jnp.argmax(logits, axis=-1) for logits in self.logits]
        return ActionTuple(self.mean, jnp.stack(choices, axis=-1) if choices else None)

    def log_prob(self, action: ActionTuple) -> jax.Array:
        """[..., A], one for each component of a raw action. If it is squashed, the density is that after tanh."""
        raw = action.continuous
        density = (
            -0.5 * jnp.square((raw - self.mean) * jnp.exp(-self.log_std)) - self.log_std - math.log(2 * math.pi) / 2
        )
        if self.squashed:  # log(1 - tanh²), in a form that stays finite.
            density -= 2 * (math.log(2) - raw - nn.softplus(-2 * raw))
        parts = [density]
        for branch, logits in enumerate(self.logits):
            chosen = action.discrete[..., branch, None] == jnp.arange(logits.shape[-1])
            parts.append(jnp.log(jnp.sum(nn.softmax(logits), axis=-1, where=chosen, keepdims=True) + _TINY))
        return jnp.concatenate(parts, axis=-1)

    def branch_entropies(self) -> list[jax.Array]:
        """Without `_TINY`, by which a branch of one choice would lack entropy, and SAC would heat it for ever."""
        return [-jnp.sum(jnp.exp(logs) * logs, axis=-1) for logs in map(nn.log_softmax, self.logits)]

    def entropy(self) -> jax.Array:
        """[...]. As in ML-Agents, the mean over the Gaussians, before any squashing, plus the sum over branches."""
        size = max(self.mean.shape[-1], 1)
        gaussian = jnp.sum(self.log_std + 0.5 * math.log(2 * math.pi * math.e), axis=-1) / size
        return sum(self.branch_entropies(), gaussian)


class ActionHead(nn.Module):
    """A linear mean, and linear logits for each branch.

    If `squashed`, as for SAC, the deviation is linear too and actions pass through tanh. Otherwise the deviation is
    free, and actions are clipped.
    """

    spec: ActionSpec
    squashed: bool = False

    def setup(self) -> None:
        if size := self.spec.continuous_size:
            self.mean = dense(size, scaled_normal(0.2))
            if self.squashed:
                self.spread = dense(size, scaled_normal(0.2))
            else:
                self.log_std = self.param("log_std", nn.initializers.zeros, (size,))
        self.branches = [dense(choices, scaled_normal(0.1)) for choices in self.spec.discrete_branches]

    def __call__(self, features: jax.Array, action_mask: Array) -> ActionDistribution:
        """`action_mask` is [..., all choices]; True forbids."""
        mean = log_std = jnp.zeros((*features.shape[:-1], 0))
        if self.spec.continuous_size:
            mean = self.mean(features)
            log_std = jnp.clip(self.spread(features), *LOG_STD_RANGE) if self.squashed else self.log_std
        logits = tuple(
            jnp.where(action_mask[..., choices], FORBIDDEN_LOGIT, layer(features))
            for layer, choices in zip(self.branches, self.spec.branch_slices, strict=True)
        )
        return ActionDistribution(mean, jnp.broadcast_to(log_std, mean.shape), logits, self.squashed)
