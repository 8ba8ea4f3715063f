"""The network that estimates returns."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.nets.architecture import Architecture
from jaxagents.nets.body import Body
from jaxagents.nets.layers import dense
from jaxagents.specs import Array, ObservationSpec


class Critic(nn.Module):
    """One linear head for each reward stream, on a body of its own or, without an `architecture`, on the actor's."""

    streams: tuple[str, ...]
    sensors: Sequence[ObservationSpec]
    architecture: Architecture | None
    outputs: int = 1  # For each stream.

    @nn.compact
    def __call__(
        self,
        obs: Sequence[Array],
        memory: Any = None,
        first: Array | None = None,
        *,
        action: Array | None = None,
        actor_features: Any = None,
    ) -> tuple[jax.Array, jax.Array | None]:
        """Values [..., streams, outputs] of normalised observations, and the memories after them."""
        features = actor_features
        memories = None
        if self.architecture:
            action_size = 0 if action is None else action.shape[-1]
            body = Body(self.sensors, self.architecture, action_size, of_critic=True, name="body")
            features, memories = body(obs, memory, first, action)
        return value_heads(features, self.streams, self.outputs), memories


def value_heads(features: jax.Array, streams: Sequence[str], outputs: int = 1) -> jax.Array:
    """[..., streams, outputs], from layers of the calling module that are named after the streams."""
    heads = [dense(outputs, nn.initializers.glorot_uniform(), name=stream) for stream in streams]
    return jnp.stack([head(features) for head in heads], axis=-2)
