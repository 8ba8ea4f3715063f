"""From features to a distribution over hybrid actions."""

import math

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from jaxagents.nets.body import dense
from jaxagents.specs import ActionSpec, ActionTuple, Array

ACTION_RANGE = 3.0  # Raw continuous actions within ± this map to the environment's ±1.
FORBIDDEN_LOGIT = -1e8
_TINY = 1e-7  # ML-Agents adds this to a probability before taking its logarithm.


class ActionDistribution(flax.struct.PyTreeNode):
    """Independent Gaussians and one softmax for each branch. Its A components are the former, then the latter."""

    mean: jax.Array  # [..., continuous size]
    log_std: jax.Array  # The same.
    logits: tuple[jax.Array, ...]  # [..., choices] for each branch, already masked.

    def sample(self, key: jax.Array) -> ActionTuple:
        """A raw action. The arg-max of logits plus Gumbel noise is a draw from their softmax."""
        keys = jax.random.split(key, 1 + len(self.logits))
        noise = jax.random.normal(keys[0], self.mean.shape)
        logits = tuple(x + jax.random.gumbel(k, x.shape) for k, x in zip(keys[1:], self.logits, strict=True))
        return self.replace(mean=self.mean + jnp.exp(self.log_std) * noise, logits=logits).mode()

    def mode(self) -> ActionTuple:
        """The likeliest raw action."""
        choices = [jnp.argmax(logits, axis=-1) for logits in self.logits]
        return ActionTuple(self.mean, jnp.stack(choices, axis=-1) if choices else None)

    def log_prob(self, action: ActionTuple) -> jax.Array:
        """[..., A], one for each component."""
        deviations = (action.continuous - self.mean) * jnp.exp(-self.log_std)
        parts = [-0.5 * jnp.square(deviations) - self.log_std - 0.5 * math.log(2 * math.pi)]
        for branch, logits in enumerate(self.logits):
            chosen = action.discrete[..., branch, None] == jnp.arange(logits.shape[-1])
            parts.append(jnp.log(jnp.sum(nn.softmax(logits), axis=-1, where=chosen, keepdims=True) + _TINY))
        return jnp.concatenate(parts, axis=-1)

    def entropy(self) -> jax.Array:
        """[...]. As in ML-Agents, the mean over continuous components plus the sum over branches."""
        size = max(self.mean.shape[-1], 1)
        entropy = jnp.sum(self.log_std + 0.5 * math.log(2 * math.pi * math.e), axis=-1) / size
        for probabilities in map(nn.softmax, self.logits):
            entropy -= jnp.sum(probabilities * jnp.log(probabilities + _TINY), axis=-1)
        return entropy


def to_environment(action: ActionTuple) -> ActionTuple:
    """A raw action in the environment's units."""
    return ActionTuple(jnp.clip(action.continuous / ACTION_RANGE, -1, 1), action.discrete)


class ActionHead(nn.Module):
    """A linear mean with a free deviation, and linear logits for each branch."""

    spec: ActionSpec

    def setup(self) -> None:
        if self.spec.continuous_size:
            self.mean = dense(self.spec.continuous_size, gain=0.2)
            self.log_std = self.param("log_std", nn.initializers.zeros, (self.spec.continuous_size,))
        self.branches = [dense(choices, gain=0.1) for choices in self.spec.discrete_branches]

    def __call__(self, features: jax.Array, action_mask: Array) -> ActionDistribution:
        """`action_mask` is [..., all choices]; True forbids."""
        mean = log_std = jnp.zeros((*features.shape[:-1], 0))
        if self.spec.continuous_size:
            mean = self.mean(features)
            log_std = jnp.broadcast_to(self.log_std, mean.shape)
        logits = tuple(
            jnp.where(action_mask[..., choices], FORBIDDEN_LOGIT, layer(features))
            for layer, choices in zip(self.branches, self.spec.branch_slices, strict=True)
        )
        return ActionDistribution(mean, log_std, logits)
