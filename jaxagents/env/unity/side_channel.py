"""Side channels: messages that travel beside observations and actions, and how they are framed."""

import abc
import struct
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from jaxagents.errors import UnityEnvironmentException, UnitySideChannelException
from jaxagents.log import logger

_RECORD_HEAD = struct.Struct("<16si")  # The channel's id in .NET's byte order, and the payload's length.


class OutgoingMessage:
    """A payload to be read in the order in which it is written."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_bool(self, b: bool) -> None:
        self.buffer += struct.pack("<?", b)

    def write_int32(self, i: int) -> None:
        self.buffer += struct.pack("<i", i)

    def write_float32(self, f: float) -> None:
        self.buffer += struct.pack("<f", f)

    def write_float32_list(self, float_list: Sequence[float]) -> None:
        self.buffer += struct.pack(f"<i{len(float_list)}f", len(float_list), *float_list)

    def write_string(self, s: str) -> None:
        if not s.isascii():
            raise UnitySideChannelException(f"Unity reads side-channel text as ASCII, which {s!r} is not.")
        self.buffer += struct.pack(f"<i{len(s)}s", len(s), s.encode())

    def set_raw_bytes(self, buffer: bytes | bytearray) -> None:
        """Replaces whatever was written."""
        self.buffer = bytearray(buffer)


class IncomingMessage:
    """A payload from Unity. At its end, each read gives its `default_value`."""

    def __init__(self, buffer: bytes | bytearray, offset: int = 0) -> None:
        self.buffer, self.offset = buffer, offset

    def read_bool(self, default_value: bool = False) -> bool:
        return default_value if self._at_end() else self._read("?")[0]

    def read_int32(self, default_value: int = 0) -> int:
        return default_value if self._at_end() else self._read("i")[0]

    def read_float32(self, default_value: float = 0.0) -> float:
        return default_value if self._at_end() else self._read("f")[0]

    def read_float32_list(self, default_value: list[float] | None = None) -> list[float]:
        return (default_value or []) if self._at_end() else list(self._read(f"{self.read_int32()}f"))

    def read_string(self, default_value: str = "") -> str:
        return default_value if self._at_end() else self._read(f"{self.read_int32()}s")[0].decode(errors="replace")

    def get_raw_bytes(self) -> bytearray:
        """The whole payload, whatever has been read of it."""
        return bytearray(self.buffer)

    def _at_end(self) -> bool:
        return self.offset >= len(self.buffer)

    def _read(self, layout: str) -> tuple[Any, ...]:
        try:
            values = struct.unpack_from(f"<{layout}", self.buffer, self.offset)
        except struct.error:
            raise UnitySideChannelException(
                f"A side-channel message ends inside the value at byte {self.offset}. "
                "Read the same types, in the same order, as Unity writes."
            ) from None
        self.offset += struct.calcsize(f"<{layout}")
        return values


class SideChannel(abc.ABC):
    """The base of every channel, a user's own included. Its twin in Unity has the same `channel_id`."""

    def __init__(self, channel_id: uuid.UUID) -> None:
        if not isinstance(channel_id, uuid.UUID):
            raise UnitySideChannelException(f"A channel's id must be a uuid.UUID, not {channel_id!r}.")
        self._channel_id = channel_id
        self.message_queue: list[bytes] = []

    @property
    def channel_id(self) -> uuid.UUID:
        return self._channel_id

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        """Sends `msg` with the next step or reset."""
        self.message_queue.append(bytes(msg.buffer))

    @abc.abstractmethod
    def on_message_received(self, msg: IncomingMessage) -> None:
        """Called during a step or reset, once for each message from Unity."""


class SideChannels:
    """The channels of one player, to and from the bytes on the wire."""

    def __init__(self, channels: Iterable[SideChannel], *, warn_of_others: bool = True) -> None:
        self._warn_of_others = warn_of_others
        self._channels: dict[bytes, SideChannel] = {}
        self._unknown: set[bytes] = set()
        for channel in channels:
            if channel.channel_id.bytes_le in self._channels:
                raise UnityEnvironmentException(f"Two side channels have the id {channel.channel_id}.")
            self._channels[channel.channel_id.bytes_le] = channel

    def pack(self) -> bytes:
        """Takes every queued message."""
        records = []
        for key, channel in self._channels.items():
            records += [_RECORD_HEAD.pack(key, len(payload)) + payload for payload in channel.message_queue]
            channel.message_queue.clear()
        return b"".join(records)

    def unpack(self, data: bytes) -> None:
        """Hands each message to its channel."""
        start = 0
        while start < len(data):
            body = start + _RECORD_HEAD.size
            key, size = _RECORD_HEAD.unpack_from(data, start) if body <= len(data) else (b"", -1)
            if not 0 <= size <= len(data) - body:
                raise UnitySideChannelException(f"Unity's side-channel data is cut off at byte {start}.")
            start = body + size
            if key in self._channels:
                self._channels[key].on_message_received(IncomingMessage(data[body:start]))
            elif self._warn_of_others and key not in self._unknown:
                self._unknown.add(key)
                logger.warning(f"Nothing listens on side channel {uuid.UUID(bytes_le=key)}; its messages are skipped.")
