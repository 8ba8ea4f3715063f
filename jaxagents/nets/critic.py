"""The network that estimates returns."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.nets.body import Architecture, Body
from jaxagents.specs import Array


class Critic(nn.Module):
    """One linear head for each reward stream, on a body of its own or, without an `architecture`, on the actor's."""

    streams: tuple[str, ...]
    architecture: Architecture | None

    @nn.compact
    def __call__(self, obs: Sequence[Array], actor_features: jax.Array) -> jax.Array:
        """[..., streams], for normalised observations."""
        features = Body(self.architecture, name="body")(obs) if self.architecture else actor_features
        heads = [nn.Dense(1, kernel_init=nn.initializers.glorot_uniform(), name=stream) for stream in self.streams]
        return jnp.concatenate([head(features) for head in heads], axis=-1)
