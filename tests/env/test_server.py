"""Our HTTP/2 against two independent clients: grpcio's, and h2, which checks every frame and window."""

import contextlib
import queue
import random
import socket
import threading
import time

import grpc
import h2.connection
import h2.events
import pytest
from h2.settings import SettingCodes

from jaxagents.env.unity import http2, server
from jaxagents.env.unity.inbox import Inbox
from tests.failures.support import eventually
from tests.support import in_background

PATH = "/communicator_objects.UnityToExternalProto/Exchange"
HEADERS = [(":method", "POST"), (":scheme", "http"), (":path", PATH), (":authority", "localhost")]


@contextlib.contextmanager
def serving(port, deliver):
    """A thread reads the inbox, as the stepping thread would."""

    def read():
        while not over.is_set():
            inbox.take(0.05)

    inbox, over = Inbox(), threading.Event()
    reader = in_background(read)
    try:
        it = server.Server(port, 0, deliver, lambda _: True, inbox)
        with contextlib.closing(inbox), contextlib.closing(it):
            yield it
    finally:
        over.set()
        reader.result(30)


@pytest.fixture
def mirror(port):
    """Answers each request with its bytes in reverse."""
    with serving(port, lambda request: it.answer(request[::-1])) as it:
        yield it


@contextlib.contextmanager
def dialed(port, **options):
    options |= {"enable_http_proxy": 0, "use_local_subchannel_pool": 1, "max_receive_message_length": -1}
    with grpc.insecure_channel(f"localhost:{port}", [(f"grpc.{k}", v) for k, v in options.items()]) as channel:
        yield channel.unary_unary(PATH)


class Strict:
    def __init__(self, port, settings):
        self.socket, self.state = socket.create_connection(("127.0.0.1", port), 30), h2.connection.H2Connection()
        self.state.initiate_connection()
        self.state.update_settings(settings)
        self.state.ping(b"12345678")
        self.until(h2.events.PingAckReceived)

    def until(self, kind):
        events = []
        while not any(isinstance(event, kind) for event in events):
            self.socket.sendall(self.state.data_to_send())
            data = self.socket.recv(1 << 16)
            assert data
            for event in (new := self.state.receive_data(data)):
                if isinstance(event, h2.events.DataReceived):
                    self.state.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            events += new
        return events

    def send(self, message, generator):
        stream, body = self.state.get_next_available_stream_id(), b"\0" + len(message).to_bytes(4) + message
        self.state.send_headers(stream, [*HEADERS, ("note", "x" * generator.choice([1, 40_000]))])
        while body:
            size = generator.choice([1, 3, 700, 16_000])
            self.state.send_data(stream, body[:size], pad_length=generator.choice([None, 0, 9]))
            body = body[size:]
        self.state.end_stream(stream)
        return stream


@pytest.mark.parametrize("window", [7, 1000, 65_535, 1 << 20])
def test_any_framing_and_window_carries_the_same_bytes(window, mirror):
    settings = {SettingCodes.INITIAL_WINDOW_SIZE: window, SettingCodes.HEADER_TABLE_SIZE: 100}
    client, generator = Strict(mirror.port, settings), random.Random(window)
    with client.socket:
        for size in (0, 1, 500, min(20 * window, 200_000), 3):
            client.send(message := generator.randbytes(size), generator)
            events = client.until(h2.events.StreamEnded)
            body = b"".join(event.data for event in events if isinstance(event, h2.events.DataReceived))
            assert body == b"\0" + size.to_bytes(4) + message[::-1]
            assert [header for event in events for header in getattr(event, "headers", ())] == [
                (b":status", b"200"),
                (b"content-type", b"application/grpc"),
                (b"grpc-status", b"0"),
            ]


def test_a_call_that_is_cancelled_during_its_reply_spoils_no_other(mirror):
    client, generator = Strict(mirror.port, {SettingCodes.INITIAL_WINDOW_SIZE: 10}), random.Random(0)
    with client.socket:
        stream = client.send(bytes(100), generator)
        client.until(h2.events.ResponseReceived)
        client.state.reset_stream(stream)
        client.send(b"ab", generator)
        events = client.until(h2.events.StreamEnded)
        assert [event.data for event in events if isinstance(event, h2.events.DataReceived)] == [b"\0\0\0\0\2ba"]


def test_grpcio_gets_messages_of_any_size_and_windows_are_renewed(mirror, monkeypatch):
    monkeypatch.setattr(http2, "_OUR_WINDOW", 8 << 20)
    generator = random.Random(0)
    with dialed(mirror.port) as call:
        for size in [0, 16_379, 16_380, 65_530, 65_531, *[6 << 20] * 4, *generator.choices(range(3000), k=300)]:
            assert call(message := generator.randbytes(size), timeout=30) == message[::-1]


def test_a_request_over_the_limit_is_refused_as_grpc_would(mirror, monkeypatch):
    monkeypatch.setattr(server, "MAX_REQUEST_BYTES", 100_000)
    with dialed(mirror.port) as call:
        with pytest.raises(grpc.RpcError) as refusal:
            call(bytes(100_001), timeout=30)
        assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert call(bytes(100_000), timeout=30) == bytes(100_000)


def test_a_player_can_dial_again_once_it_has_hung_up(mirror):
    for _ in range(2):
        with dialed(mirror.port) as call:
            assert call(b"ab", timeout=30) == b"ba" and mirror.connected
        eventually(lambda: not mirror.connected)


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_noise_ends_only_its_own_connection(mirror):
    generator = random.Random(0)
    for _ in range(200):
        frames = [
            http2._frame(*(generator.randrange(n) for n in (10, 16, 3)), generator.randbytes(generator.randrange(9)))
            for _ in range(20)
        ]
        opening = generator.choice([http2._PREFACE, http2._PREFACE, b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"])
        with socket.create_connection(("127.0.0.1", mirror.port), 30) as stray, contextlib.suppress(OSError):
            stray.sendall(opening + b"".join(frames))
            stray.shutdown(socket.SHUT_WR)
            while stray.recv(1 << 16):
                pass
    with dialed(mirror.port) as call:
        assert call(b"ab", timeout=30) == b"ba"


@pytest.mark.parametrize("size", [32 << 10, 64 << 20])
def test_answering_does_not_wait_for_a_frozen_player(size, port):
    requests = queue.SimpleQueue()
    with serving(port, requests.put) as trainer:
        client = Strict(port, {SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
        with client.socket:
            client.state.increment_flow_control_window(1 << 30)
            client.send(b"ab", random.Random(0))
            client.socket.sendall(client.state.data_to_send())
            assert requests.get(timeout=30) == b"ab"
            in_background(trainer.answer, bytes(size)).result(30)
            in_background(trainer.close).result(30)


def test_closing_does_not_wait_for_a_forked_childs_copy_of_the_sockets(mirror):
    with mirror._alarm.dup():
        in_background(mirror.close).result(30)
    socket.create_server(("127.0.0.1", mirror.port)).close()


def test_a_player_dials_again_while_nobody_reads_the_inbox(port):
    inbox = Inbox()
    it = server.Server(port, 0, lambda request: it.answer(request[::-1]), lambda _: True, inbox)
    with contextlib.closing(inbox), contextlib.closing(it):
        for _ in range(3):
            with dialed(port) as call:
                assert call(b"ab", timeout=30) == b"ba"
            time.sleep(0.1)  # The channel closes its socket in a thread.
