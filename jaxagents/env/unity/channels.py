"""The side channels that Unity's package provides."""

import enum
import uuid
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

from jaxagents.env.unity.side_channel import IncomingMessage, OutgoingMessage, SideChannel
from jaxagents.errors import UnityCommunicationException, UnitySideChannelException


def _message(*values: int | float | str | list[float]) -> OutgoingMessage:
    """A payload whose wire types follow the Python types of `values`."""
    message = OutgoingMessage()
    for value in values:
        match value:
            case int():
                message.write_int32(value)
            case float():
                message.write_float32(value)
            case str():
                message.write_string(value)
            case _:
                message.write_float32_list(value)
    return message


class _ToUnity(SideChannel):
    def on_message_received(self, msg: IncomingMessage) -> None:
        raise UnityCommunicationException(f"Unity sent a message on {type(self).__name__}, which only sends.")


class EngineConfig(NamedTuple):
    """The engine's settings; None leaves one as it is."""

    width: int | None
    height: int | None
    quality_level: int | None
    time_scale: float | None
    target_frame_rate: int | None
    capture_frame_rate: int | None

    @classmethod
    def default_config(cls) -> Self:
        return cls(80, 80, 1, 20.0, -1, 60)


class EngineConfigurationChannel(_ToUnity):
    """Sets the window's size, the quality preset and the speed of time."""

    def __init__(self) -> None:
        super().__init__(uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7"))

    def set_configuration_parameters(
        self,
        width: int | None = None,
        height: int | None = None,
        quality_level: int | None = None,
        time_scale: float | None = None,
        target_frame_rate: int | None = None,
        capture_frame_rate: int | None = None,
    ) -> None:
        if width is not None and height is not None:
            self.queue_message_to_send(_message(0, int(width), int(height)))
        elif width is not None or height is not None:
            raise UnitySideChannelException("Set width and height together.")
        others = ((quality_level, int), (time_scale, float), (target_frame_rate, int), (capture_frame_rate, int))
        for kind, (value, wire_type) in enumerate(others, start=1):
            if value is not None:
                self.queue_message_to_send(_message(kind, wire_type(value)))

    def set_configuration(self, config: EngineConfig) -> None:
        self.set_configuration_parameters(*config)


class EnvironmentParametersChannel(_ToUnity):
    """Sets the values that a scene reads from `Academy.Instance.EnvironmentParameters`. Unity draws the samples."""

    _CONSTANT, _SAMPLER = range(2)
    _UNIFORM, _GAUSSIAN, _MULTIRANGE = range(3)

    def __init__(self) -> None:
        super().__init__(uuid.UUID("534c891e-810f-11ea-a9d0-822485860400"))

    def set_float_parameter(self, key: str, value: float) -> None:
        self.queue_message_to_send(_message(key, self._CONSTANT, float(value)))

    def set_uniform_sampler_parameters(self, key: str, min_value: float, max_value: float, seed: int) -> None:
        self._set_sampler(key, seed, self._UNIFORM, float(min_value), float(max_value))

    def set_gaussian_sampler_parameters(self, key: str, mean: float, st_dev: float, seed: int) -> None:
        self._set_sampler(key, seed, self._GAUSSIAN, float(mean), float(st_dev))

    def set_multirangeuniform_sampler_parameters(
        self, key: str, intervals: Sequence[tuple[float, float]], seed: int
    ) -> None:
        self._set_sampler(key, seed, self._MULTIRANGE, [edge for interval in intervals for edge in interval])

    def _set_sampler(self, key: str, seed: int, kind: int, *numbers: float | list[float]) -> None:
        self.queue_message_to_send(_message(key, self._SAMPLER, int(seed), kind, *numbers))


class StatsAggregationMethod(enum.Enum):
    """How the values of a statistic combine within one summary."""

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


class StatsSideChannel(SideChannel):
    """Receives what a scene gives to `Academy.Instance.StatsRecorder`."""

    def __init__(self) -> None:
        super().__init__(uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520"))
        self.stats: dict[str, list[tuple[float, StatsAggregationMethod]]] = defaultdict(list)

    def on_message_received(self, msg: IncomingMessage) -> None:
        key, value, method = msg.read_string(), msg.read_float32(), msg.read_int32()
        if method not in range(len(StatsAggregationMethod)):
            raise UnitySideChannelException(f"Statistic {key!r} has the unknown aggregation method {method}.")
        self.stats[key].append((value, StatsAggregationMethod(method)))

    def get_and_reset_stats(self) -> dict[str, list[tuple[float, StatsAggregationMethod]]]:
        stats, self.stats = self.stats, defaultdict(list)
        return stats


class FloatPropertiesChannel(SideChannel):
    """Named floats that either side can set."""

    def __init__(self, channel_id: uuid.UUID | None = None) -> None:
        super().__init__(channel_id or uuid.UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7"))
        self._properties: dict[str, float] = {}

    def on_message_received(self, msg: IncomingMessage) -> None:
        key = msg.read_string()
        self._properties[key] = msg.read_float32()

    def set_property(self, key: str, value: float) -> None:
        self.queue_message_to_send(_message(key, float(value)))
        self._properties[key] = value

    def get_property(self, key: str) -> float | None:
        return self._properties.get(key)

    def list_properties(self) -> list[str]:
        return list(self._properties)

    def get_property_dict_copy(self) -> dict[str, float]:
        return dict(self._properties)


class RawBytesChannel(SideChannel):
    """Opaque bytes in both directions."""

    def __init__(self, channel_id: uuid.UUID) -> None:
        super().__init__(channel_id)
        self._received: list[bytearray] = []

    def on_message_received(self, msg: IncomingMessage) -> None:
        self._received.append(msg.get_raw_bytes())

    def get_and_clear_received_messages(self) -> list[bytearray]:
        received, self._received = self._received, []
        return received

    def send_raw_data(self, data: bytes | bytearray) -> None:
        message = OutgoingMessage()
        message.set_raw_bytes(data)
        self.queue_message_to_send(message)
