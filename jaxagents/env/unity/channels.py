"""The side channels that Unity's package provides."""

import enum
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from jaxagents.env.parameters import Distribution, Parameters
from jaxagents.env.unity.side_channel import IncomingMessage, OutgoingMessage, SideChannel, SideChannels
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


_PARAMETERS_ID = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
_CONSTANT, _SAMPLER = range(2)
_SAMPLER_KINDS = ("uniform", "gaussian", "multirangeuniform")


class EnvironmentParametersChannel(_ToUnity):
    """Sets the values that a scene reads from `Academy.Instance.EnvironmentParameters`. Unity draws the samples."""

    def __init__(self) -> None:
        super().__init__(_PARAMETERS_ID)

    def set_float_parameter(self, key: str, value: float) -> None:
        self._set(key, Distribution("constant", (value,)))

    def set_uniform_sampler_parameters(self, key: str, min_value: float, max_value: float, seed: int) -> None:
        self._set(key, Distribution("uniform", (min_value, max_value), seed))

    def set_gaussian_sampler_parameters(self, key: str, mean: float, st_dev: float, seed: int) -> None:
        self._set(key, Distribution("gaussian", (mean, st_dev), seed))

    def set_multirangeuniform_sampler_parameters(
        self, key: str, intervals: Sequence[tuple[float, float]], seed: int
    ) -> None:
        self._set(key, Distribution("multirangeuniform", tuple(end for pair in intervals for end in pair), seed))

    def _set(self, key: str, distribution: Distribution) -> None:
        kind, numbers = distribution.kind, list(map(float, distribution.numbers))
        head = (_CONSTANT,) if kind == "constant" else (_SAMPLER, int(distribution.seed), _SAMPLER_KINDS.index(kind))
        self.queue_message_to_send(_message(key, *head, *([numbers] if kind == "multirangeuniform" else numbers)))


def encode_parameters(parameters: Parameters) -> bytes:
    channel = EnvironmentParametersChannel()
    for key, distribution in parameters.items():
        channel._set(key, distribution)
    return SideChannels([channel]).pack()


class ParametersListener(SideChannel):
    """A player's end of `EnvironmentParametersChannel`."""

    def __init__(self, receive: Callable[[Parameters], None]) -> None:
        super().__init__(_PARAMETERS_ID)
        self._receive = receive

    def on_message_received(self, msg: IncomingMessage) -> None:
        key = msg.read_string()
        if msg.read_int32() == _CONSTANT:
            return self._receive({key: Distribution("constant", (msg.read_float32(),))})
        seed, kind = msg.read_int32(), _SAMPLER_KINDS[msg.read_int32()]
        numbers = msg.read_float32_list() if kind == "multirangeuniform" else [msg.read_float32(), msg.read_float32()]
        self._receive({key: Distribution(kind, tuple(numbers), seed)})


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
