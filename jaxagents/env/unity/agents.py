"""Behaviors and observations as Unity would send them, for our player and for recordings."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxagents.env.unity import protocol
from jaxagents.env.unity.images import encode_png
from jaxagents.specs import BehaviorSpec

PACKAGE_VERSION = "4.1.0"  # Its uncompressed images are in the order that their shape says.


def behavior_message(name: str, spec: BehaviorSpec, *, training: bool = False) -> Any:
    sizes = {
        size: getattr(spec.action_spec, size) for size in ("continuous_size", "discrete_size", "discrete_branches")
    }
    return protocol.message_class("Behavior")(name=name, is_training=training, action_spec=sizes)


class ObservationEncoder:
    def __init__(self, spec: BehaviorSpec) -> None:
        self._messages = [
            protocol.message_class("Observation")(
                shape=sensor.shape,
                dimension_properties=list(map(int, sensor.dimension_property)),
                observation_type=sensor.observation_type.value,
                name=sensor.name,
                is_png=sensor.compressed,
            )
            for sensor in spec.observation_specs
        ]

    def __call__(self, agent: Any, obs: Iterable[np.ndarray]) -> None:
        """Adds one agent's observations, in their `stored_dtype`, to its `Agent` message."""
        for message, values in zip(self._messages, obs, strict=True):
            if message.is_png:
                message.png, message.channel_mapping[:] = encode_png(values)
            else:
                message.floats.data = np.asarray(values, "<f4").tobytes()
            agent.observations.append(message)
