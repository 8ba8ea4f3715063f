"""From observations to features."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.errors import ConfigError
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.attention import ENTITY_WIDTH, EntityEncoder
from jaxagents.nets.images import ImageEncoder, as_floats
from jaxagents.nets.layers import ACTIVATIONS, MLP, HyperLayer, ResidualBlocks
from jaxagents.nets.memory import memory_layer
from jaxagents.nets.own import call_own, require_features
from jaxagents.specs import Array, ObservationSpec, ObservationType


class Body(nn.Module):
    """Encodes each sensor, joins them in order with the entities' summary last, then an MLP and perhaps a memory.

    A body of the user's replaces all of that but the memory.
    """

    sensors: Sequence[ObservationSpec]
    architecture: Architecture
    action_size: int = 0  # The width of a further input, for a critic of actions.
    of_critic: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.of_critic and self.architecture.critic_widths) or self.architecture.widths

    @property
    def make_own(self) -> Any:
        """The user's function for a body in this role, or None."""
        return self.architecture.critic_body if self.of_critic else self.architecture.actor_body

    @property
    def read_sensors(self) -> list[int]:
        hidden = () if self.of_critic else self.architecture.critic_only_sensors
        return [index for index in range(len(self.sensors)) if index not in hidden]

    @property
    def entity_sensors(self) -> list[int]:
        return [index for index in self.read_sensors if len(self.sensors[index].shape) == 2]

    @property
    def fixed_sensors(self) -> list[int]:
        return [index for index in self.read_sensors if len(self.sensors[index].shape) != 2]

    @property
    def goal_sensors(self) -> list[int]:
        """Those that steer the hypernetwork."""
        goals = [i for i in self.fixed_sensors if self.sensors[i].observation_type is ObservationType.GOAL_SIGNAL]
        return goals if self.architecture.goal_hypernetwork else []

    def setup(self) -> None:
        if self.make_own:
            sensors = [self.sensors[index] for index in self.read_sensors]
            self.own = self.make_own(sensors, dataclasses.replace(self.architecture, widths=self.widths))
            if not isinstance(self.own, nn.Module):
                raise ConfigError(
                    f"make_{'critic' if self.of_critic else 'actor'}_body must return a Flax module, such as "
                    f"nn.Dense(64), but gave {self.own!r}."
                )
        else:
            self._set_up_our_layers()
        if self.architecture.memory_size:
            self.lstm = memory_layer(self.architecture)  # Checkpoints know any memory by this name.

    def __call__(
        self, obs: Sequence[Array], memory: Any = None, first: Array | None = None, action: Array | None = None
    ) -> tuple[jax.Array, jax.Array | None]:
        """Features of normalised observations, and the memories after them. `LSTM` explains `memory` and `first`."""
        features = self.own_features(obs, action) if self.make_own else self._our_features(obs, action)
        return self.lstm(features, memory, first) if self.architecture.memory_size else (features, None)

    def encode(self, obs: Sequence[Array]) -> dict[int, Array]:
        """Each fixed sensor's encoding by its index, and then the entities' summary under the first of theirs."""
        encoded = {i: self.images[str(i)](obs[i]) if str(i) in self.images else obs[i] for i in self.fixed_sensors}
        for index, module in self.encoders.items():
            values = obs[int(index)]
            shape = self.sensors[int(index)].shape
            features = call_own(module, as_floats(values).reshape(-1, *shape))
            encoded[int(index)] = features.reshape(*values.shape[: -len(shape)], -1)
        if self.entity_sensors:
            context = jnp.concatenate(list(encoded.values()), axis=-1) if self.entities.has_context else None
            encoded[self.entity_sensors[0]] = self.entities([obs[index] for index in self.entity_sensors], context)
        return encoded

    def own_features(self, obs: Sequence[Array], action: Array | None = None) -> jax.Array:
        """Gives the user's module all vectors as one, with any action last, and then each other sensor."""
        leading = obs[0].shape[: -len(self.sensors[0].shape)]
        rows = math.prod(leading)
        inputs = [as_floats(obs[index]).reshape(rows, *self.sensors[index].shape) for index in self.read_sensors]
        vectors = [jnp.zeros((rows, 0)), *(each for each in inputs if each.ndim == 2)]
        if action is not None:
            vectors.append(action.reshape(rows, self.action_size))
        features = call_own(self.own, jnp.concatenate(vectors, axis=-1), *(each for each in inputs if each.ndim > 2))
        return require_features(features, rows, self.own).reshape(*leading, features.shape[-1])

    @nn.nowrap
    def _set_up_our_layers(self) -> None:
        architecture = self.architecture
        widths = self.widths
        own = {
            str(i): architecture.encoder(self.sensors[i], widths[0]) for i in self.fixed_sensors if architecture.encoder
        }
        self.encoders = {index: module for index, module in own.items() if module is not None}
        self.images = {
            str(index): ImageEncoder(architecture.image_encoder, self.sensors[index].shape[0], widths[0])
            for index in self.fixed_sensors
            if len(self.sensors[index].shape) == 3 and str(index) not in self.encoders
        }
        encoded = {*self.images, *self.encoders}
        width = sum(widths[0] if str(i) in encoded else self.sensors[i].shape[0] for i in self.fixed_sensors)
        if self.entity_sensors:
            self.entities = EntityEncoder(len(self.entity_sensors), has_context=width > 0)
            width += ENTITY_WIDTH
        self.mlp = hidden_layers(architecture, widths[:-1] if self.goal_sensors else widths)
        if self.goal_sensors:
            self.hyper = HyperLayer((width + self.action_size, *widths)[-2], widths[-1])
        if architecture.residual_blocks:
            self.blocks = ResidualBlocks(architecture.residual_blocks, architecture.activation)

    def _our_features(self, obs: Sequence[Array], action: Array | None) -> jax.Array:
        encoded = self.encode(obs)
        parts = list(encoded.values())
        features = self.mlp(jnp.concatenate(parts if action is None else [*parts, action], axis=-1))
        if self.goal_sensors:
            goal = jnp.concatenate([encoded[index] for index in self.goal_sensors], axis=-1)
            features = ACTIVATIONS[self.architecture.activation](self.hyper(features, goal))
        return self.blocks(features) if self.architecture.residual_blocks else features


def hidden_layers(architecture: Architecture, widths: tuple[int, ...], gain: float = 1.0) -> MLP:
    """A LayerNorm takes the place of `rms_norm`, if there are both."""
    layer_norm = architecture.layer_norm
    normalized = architecture.rms_norm and not layer_norm
    return MLP(widths, architecture.activation, gain, normalized=normalized, layer_norm=layer_norm)
