"""From observations to features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.nets.attention import ENTITY_WIDTH, EntityEncoder
from jaxagents.nets.images import ImageEncoder, as_floats
from jaxagents.nets.layers import ACTIVATIONS, MLP, HyperLayer
from jaxagents.nets.memory import LSTM
from jaxagents.nets.normalizer import Normalizer
from jaxagents.specs import Array, ObservationSpec, ObservationType


@dataclass(frozen=True)
class Architecture:
    """Everything but the specs that decides a network's shape."""

    widths: tuple[int, ...] = (128, 128)  # The first is also the size of each image's encoding.
    normalize: bool = False
    activation: str = "swish"
    image_encoder: str = "simple"
    goal_hypernetwork: bool = False
    memory_size: int = 0
    # Gives some vectors and images a module of the user's, from [B, *shape] floats to [B, the first width].
    encoder: Callable[[ObservationSpec, int], nn.Module | None] | None = None
    rms_norm: bool = False  # Whether the hidden layers are normalised.
    exact_moments: bool = False  # Whether a new normaliser starts empty, and covers images. See `Moments`.

    def new_normalizer(self, sensors: Sequence[ObservationSpec]) -> Normalizer:
        """Makes a normaliser that has seen nothing."""
        normalizer = Normalizer.create(sensors, enabled=self.normalize, images=self.exact_moments)
        return normalizer.emptied() if self.exact_moments else normalizer


class Body(nn.Module):
    """Encodes each sensor, joins them in order with the entities' summary last, then an MLP and perhaps an LSTM."""

    sensors: Sequence[ObservationSpec]
    architecture: Architecture
    action_size: int = 0  # The width of a further input, for a critic of actions.

    @property
    def entity_sensors(self) -> list[int]:
        return [index for index, sensor in enumerate(self.sensors) if len(sensor.shape) == 2]

    @property
    def fixed_sensors(self) -> list[int]:
        return [index for index, sensor in enumerate(self.sensors) if len(sensor.shape) != 2]

    @property
    def goal_sensors(self) -> list[int]:
        """Those that steer the hypernetwork."""
        goals = [i for i in self.fixed_sensors if self.sensors[i].observation_type is ObservationType.GOAL_SIGNAL]
        return goals if self.architecture.goal_hypernetwork else []

    def setup(self) -> None:
        architecture = self.architecture
        widths = self.architecture.widths
        own = {
            str(i): architecture.encoder(self.sensors[i], widths[0]) for i in self.fixed_sensors if architecture.encoder
        }
        self.encoders = {index: module for index, module in own.items() if module is not None}
        self.images = {
            str(index): ImageEncoder(architecture.image_encoder, sensor.shape[0], widths[0])
            for index, sensor in enumerate(self.sensors)
            if len(sensor.shape) == 3 and str(index) not in self.encoders
        }
        encoded = {*self.images, *self.encoders}
        width = sum(widths[0] if str(i) in encoded else self.sensors[i].shape[0] for i in self.fixed_sensors)
        if self.entity_sensors:
            self.entities = EntityEncoder(len(self.entity_sensors), has_context=width > 0)
            width += ENTITY_WIDTH
        plain_widths = widths[:-1] if self.goal_sensors else widths
        self.mlp = MLP(plain_widths, architecture.activation, normalized=architecture.rms_norm)
        if self.goal_sensors:
            self.hyper = HyperLayer((width + self.action_size, *widths)[-2], widths[-1])
        if architecture.memory_size:
            self.lstm = LSTM(widths[-1], architecture.memory_size // 2)

    def __call__(
        self, obs: Sequence[Array], memory: Any = None, first: Array | None = None, action: Array | None = None
    ) -> tuple[jax.Array, jax.Array | None]:
        """Features of normalised observations, and the memories after them. `LSTM` explains `memory` and `first`."""
        encoded = self.encode(obs)
        parts = list(encoded.values())
        features = self.mlp(jnp.concatenate(parts if action is None else [*parts, action], axis=-1))
        if self.goal_sensors:
            goal = jnp.concatenate([encoded[index] for index in self.goal_sensors], axis=-1)
            features = ACTIVATIONS[self.architecture.activation](self.hyper(features, goal))
        return self.lstm(features, memory, first) if self.architecture.memory_size else (features, None)

    def encode(self, obs: Sequence[Array]) -> dict[int, Array]:
        """Each fixed sensor's encoding by its index, and then the entities' summary under the first of theirs."""
        encoded = {i: self.images[str(i)](obs[i]) if str(i) in self.images else obs[i] for i in self.fixed_sensors}
        for index, module in self.encoders.items():
            values = obs[int(index)]
            shape = self.sensors[int(index)].shape
            features = module(as_floats(values).reshape(-1, *shape))
            encoded[int(index)] = features.reshape(*values.shape[: -len(shape)], -1)
        if self.entity_sensors:
            context = jnp.concatenate(list(encoded.values()), axis=-1) if self.entities.has_context else None
            encoded[self.entity_sensors[0]] = self.entities([obs[index] for index in self.entity_sensors], context)
        return encoded
