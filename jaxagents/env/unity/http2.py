"""Unary gRPC calls on one socket: as much of HTTP/2 (RFC 9113) as a server with one method needs.

grpcio's server passes each call through several threads, which takes longer than all else in a small scene's step.
With one method and no metadata, no request header needs decoding.
"""

import socket
import struct
import threading

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8  # Other frames need no response.
_END_STREAM, _ACK, _END_HEADERS, _PADDED = 1, 1, 4, 8
_INITIAL_WINDOW_SIZE, _MAX_FRAME_SIZE = 4, 5
_USUAL_WINDOW, _USUAL_FRAME = 65_535, 16_384
_OUR_WINDOW, _OUR_FRAME = 1 << 30, 1 << 22  # No request is longer than this window, so only the socket's is renewed.
_FRAME_HEAD, _SETTING, _MESSAGE_HEAD = struct.Struct(">IBI"), struct.Struct(">HI"), struct.Struct(">?I")
_READ_BYTES = 256 << 10
_NUMBER = (1 << 31) - 1  # The bit above is reserved.


def _frame(kind: int, flags: int, stream: int, payload: bytes | bytearray | memoryview = b"") -> bytes:
    return _FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def _header(name: bytes, value: bytes) -> bytes:
    """A literal that enters no table (RFC 7541, 6.2.2)."""
    return bytes([0, len(name)]) + name + bytes([len(value)]) + value


# A table of size 0, which suits whatever limit the client sets, and ":status: 200" from the static one.
_RESPONSE = b"\x20\x88" + _header(b"content-type", b"application/grpc")
_OK = _header(b"grpc-status", b"0")
_TOO_LARGE = _header(b"grpc-status", b"8") + _header(b"grpc-message", b"The request is larger than the trainer takes")


class Calls:
    """One thread at a time reads, and any may answer. A client that has gone or broken the rules is an `OSError`."""

    def __init__(self, client: socket.socket, most_bytes: int) -> None:
        self._client, self._most_bytes, self._lock = client, most_bytes, threading.Lock()
        self._requests: dict[int, bytearray | None] = {}  # Of the streams that are open; None once it is whole.
        self._unsent: dict[int, memoryview] = {}
        self._credit = {0: _USUAL_WINDOW}  # What may still be sent: in all, and on each stream beyond `_stream_window`.
        self._stream_window, self._received = _USUAL_WINDOW, 0
        self.refused_a_request = False  # For its size.
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._unread = bytearray()
        self._has_preface = False

    def greet(self) -> None:
        """Sends what a server must send first."""
        self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        settings = _SETTING.pack(_INITIAL_WINDOW_SIZE, _OUR_WINDOW) + _SETTING.pack(_MAX_FRAME_SIZE, _OUR_FRAME)
        self._send(_frame(_SETTINGS, 0, 0, settings), _frame(_WINDOW_UPDATE, 0, 0, _OUR_WINDOW.to_bytes(4)))

    def read(self) -> list[tuple[int, bytes]]:
        """Receives once, and returns the stream and the message of each call that this completes."""
        received = self._client.recv_into(self._buffer)
        _require(received > 0)
        unread = self._unread
        unread += self._buffer[:received]
        if not self._has_preface:
            _require(_PREFACE.startswith(unread[: len(_PREFACE)]))
            if len(unread) < len(_PREFACE):
                return []
            del unread[: len(_PREFACE)]
            self._has_preface = True
        calls = []
        with self._lock:
            while len(unread) >= _FRAME_HEAD.size:
                size_and_kind, flags, stream = _FRAME_HEAD.unpack_from(unread)
                size, kind = divmod(size_and_kind, 256)
                stream &= _NUMBER
                _require(size <= _OUR_FRAME)
                end = _FRAME_HEAD.size + size
                if len(unread) < end:
                    break
                self._receive(kind, flags, stream, unread[_FRAME_HEAD.size : end])
                del unread[:end]
                if kind in (_DATA, _HEADERS) and flags & _END_STREAM and self._requests.get(stream) is not None:
                    calls.append((stream, self._take(stream)))
        return calls

    def answer(self, stream: int, message: bytes) -> None:
        """In one write, as far as the client's windows allow. The rest follows as they open."""
        with self._lock:
            if stream in self._requests:  # Or it was cancelled.
                self._unsent[stream] = memoryview(_MESSAGE_HEAD.pack(False, len(message)) + message)
                self._flush(_frame(_HEADERS, _END_HEADERS, stream, _RESPONSE))

    def _take(self, stream: int) -> bytes:
        request, self._requests[stream] = self._requests[stream] or bytearray(), None
        _require(request.startswith(_MESSAGE_HEAD.pack(False, max(0, len(request) - _MESSAGE_HEAD.size))))
        return bytes(memoryview(request)[_MESSAGE_HEAD.size :])

    def _receive(self, kind: int, flags: int, stream: int, payload: bytearray) -> None:
        if kind == _DATA:
            self._receive_data(stream, flags, payload)
        elif kind == _HEADERS and stream not in self._credit:
            self._requests[stream], self._credit[stream] = bytearray(), 0
        elif kind == _WINDOW_UPDATE and stream in self._credit:
            self._credit[stream] += int.from_bytes(payload) & _NUMBER
            if self._unsent:
                self._flush()
        elif kind == _RESET and stream in self._requests:
            self._close(stream)
        elif kind == _PING and not flags & _ACK:
            self._send(_frame(_PING, _ACK, 0, payload))
        elif kind == _SETTINGS and not flags & _ACK:
            _require(len(payload) % _SETTING.size == 0)
            self._stream_window = dict(_SETTING.iter_unpack(payload)).get(_INITIAL_WINDOW_SIZE, self._stream_window)
            self._flush(_frame(_SETTINGS, _ACK, 0))

    def _receive_data(self, stream: int, flags: int, payload: bytearray) -> None:
        self._received += len(payload)
        if self._received > _OUR_WINDOW // 4:
            self._send(_frame(_WINDOW_UPDATE, 0, 0, self._received.to_bytes(4)))
            self._received = 0
        if (request := self._requests.get(stream)) is None:
            return
        request += payload[1 : len(payload) - sum(payload[:1])] if flags & _PADDED else payload
        if max(int.from_bytes(request[1 : _MESSAGE_HEAD.size]), len(request) - _MESSAGE_HEAD.size) > self._most_bytes:
            self.refused_a_request = True
            refusal = _frame(_HEADERS, _END_HEADERS | _END_STREAM, stream, _RESPONSE + _TOO_LARGE)
            self._send(refusal, _frame(_RESET, 0, stream, bytes(4)))
            self._close(stream)

    def _flush(self, *first: bytes) -> None:
        frames, credit = list(first), self._credit
        for stream, body in list(self._unsent.items()):
            while (size := min(len(body), _USUAL_FRAME, credit[0], self._stream_window + credit[stream])) > 0:
                frames.append(_frame(_DATA, 0, stream, body[:size]))
                self._unsent[stream] = body = body[size:]
                credit[0], credit[stream] = credit[0] - size, credit[stream] - size
            if not body:
                frames.append(_frame(_HEADERS, _END_HEADERS | _END_STREAM, stream, _OK))
                self._close(stream)
        self._send(*frames)

    def _send(self, *frames: bytes) -> None:
        if frames:
            self._client.sendall(b"".join(frames))

    def _close(self, stream: int) -> None:
        del self._requests[stream], self._credit[stream]
        self._unsent.pop(stream, None)


def _require(holds: bool) -> None:
    if not holds:
        raise ConnectionError
