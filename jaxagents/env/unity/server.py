"""The gRPC server that one player calls. It moves bytes and knows nothing of what they mean."""

import collections
import contextlib
import errno
import functools
import os
import selectors
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from jaxagents.env.unity import protocol
from jaxagents.env.unity.http2 import Calls
from jaxagents.env.unity.inbox import Inbox
from jaxagents.errors import UnityEnvironmentException, UnityWorkerInUseException
from jaxagents.log import logger

MAX_REQUEST_BYTES = 512 << 20
_TAKEN = errno.EADDRINUSE, errno.EACCES if os.name == "nt" else errno.EADDRINUSE  # Windows reserves ranges of ports.
# These systems let us bind loopback while another program, such as `mlagents-learn`, holds the port on all addresses.
_PORTS_CAN_BE_SHARED = sys.platform != "linux"
_SMALL_REPLY_BYTES = 32 << 10  # The sockets of every system hold this much, even if the player has frozen.


class Server:
    """Listens on loopback, hands each of its player's requests to `deliver`, and holds the call open until `answer`.

    The player is the first caller whose request `fits`. Another can take its place only once it has hung up.
    Each caller has a thread, so that one that stalls holds up nobody. The `inbox` reads the player's
    socket instead, for as long as the replies are too small for a write to stall.
    """

    def __init__(
        self,
        port: int,
        worker_id: int,
        deliver: Callable[[bytes], None],
        fits: Callable[[bytes], bool],
        inbox: Inbox[Any],
    ) -> None:
        self.port, self._deliver, self._fits, self._closed = port, deliver, fits, False
        self._inbox = inbox
        self._inbox_may_read = True
        self._listeners = _listen_on_loopback(port, worker_id)
        self._callers: set[socket.socket] = set()
        self._player: socket.socket | None = None
        self._player_calls: Calls | None = None
        self._admitting, self._warned = threading.Lock(), False
        self._waiting: collections.deque[tuple[Calls, int]] = collections.deque()
        self._alarm, alarmed = socket.socketpair()
        self._acceptor = _start(self._accept, alarmed)

    @property
    def connected(self) -> bool:
        """Whether the player's socket is open, as it is throughout a pause."""
        return self._player in self._callers

    @property
    def refused_a_request(self) -> bool:
        """Whether the player has sent one of more than `MAX_REQUEST_BYTES`."""
        return bool(self._player_calls and self._player_calls.refused_a_request)

    def answer(self, reply: bytes) -> None:
        """Returns at once. A small reply is written from this thread, since waking another takes longer."""
        if len(reply) <= _SMALL_REPLY_BYTES:
            _answer(*self._waiting.popleft(), reply)
        else:
            self._leave_the_inbox()
            _start(_answer, *self._waiting.popleft(), reply)

    def close(self) -> None:
        """Tells a waiting player to quit and frees the port. A busy player quits when its next call fails."""
        if self._closed:
            return
        self._inbox.catch_up()
        self._leave_the_inbox()
        self._closed = True
        while self._waiting:
            self.answer(protocol.CLOSE)
        with self._alarm:
            self._alarm.send(b".")  # Closing would not do: a forked child may hold the socket too.
        self._acceptor.join()
        for caller in self._callers.copy():
            with contextlib.suppress(OSError):
                caller.shutdown(socket.SHUT_RDWR)

    def _accept(self, alarmed: socket.socket) -> None:
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as sockets:
            for each in (alarmed, *self._listeners):
                selector.register(sockets.enter_context(each), selectors.EVENT_READ, each)
                each.setblocking(False)
            while (ready := selector.select()[0][0].data) is not alarmed:
                with contextlib.suppress(OSError):  # The caller may have left already.
                    self._callers.add(caller := ready.accept()[0])
                    _start(self._serve, caller)

    def _serve(self, caller: socket.socket) -> None:
        calls = Calls(caller, MAX_REQUEST_BYTES)
        with contextlib.suppress(OSError):  # The first read will find that it has gone.
            caller.setblocking(True)
            calls.greet()
        self._read_on(caller, calls)

    def _read_on(self, caller: socket.socket, calls: Calls) -> None:
        """Reads until the caller has gone, or the inbox takes over."""
        while self._read(caller, calls):
            with self._admitting:
                if caller is self._player and self._inbox_may_read:
                    return self._inbox.adopt(caller, functools.partial(self._read_for_inbox, caller, calls))
        self._dismiss(caller)

    def _read_for_inbox(self, caller: socket.socket, calls: Calls) -> None:
        if not self._read(caller, calls):
            self._inbox.disown(caller)
            self._dismiss(caller)

    def _read(self, caller: socket.socket, calls: Calls) -> bool:
        """Returns whether the caller is still there."""
        try:
            for stream, request in calls.read():
                if self._closed or not (caller is self._player or self._admit(caller, request)):
                    calls.answer(stream, protocol.CLOSE)
                else:
                    self._player_calls = calls
                    self._waiting.append((calls, stream))
                    self._deliver(request)
        except OSError:
            return False
        return True

    def _dismiss(self, caller: socket.socket) -> None:
        self._callers.discard(caller)
        caller.close()

    def _leave_the_inbox(self) -> None:
        """Gives the player's socket back to a thread, for good."""
        with self._admitting:
            self._inbox_may_read = False
            if self._player and self._inbox.disown(self._player):
                _start(self._read_on, self._player, self._player_calls)

    def _admit(self, caller: socket.socket, request: bytes) -> bool:
        fits = self._fits(request)
        if fits and self.connected:  # The player may have hung up while the inbox's thread was busy.
            self._inbox.catch_up()
        with self._admitting:
            if fits and not self.connected:
                self._player = caller
            elif not self._warned:
                self._warned = True
                logger.warning(
                    f"Refused a stray call on port {self.port}. Look for a second Editor, a player left from another "
                    "run, or another program that uses this port."
                )
            return self._player is caller


def _answer(calls: Calls, stream: int, reply: bytes) -> None:
    with contextlib.suppress(OSError):  # A player that has gone is noticed by its silence.
        calls.answer(stream, reply)


def _start(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    """A thread that does not keep Python from exiting while a player is connected."""
    thread = threading.Thread(target=work, args=arguments, name="jaxagents-exchange", daemon=True)
    thread.start()
    return thread


def _listen_on_loopback(port: int, worker_id: int) -> list[socket.socket]:
    """Unity dials `localhost`, which may mean either address."""
    with contextlib.ExitStack() as opened:
        listeners = []
        for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            try:
                if _PORTS_CAN_BE_SHARED:
                    _require_free_on_all_addresses(family, port)
                listeners.append(opened.enter_context(socket.create_server((host, port), family=family)))
            except (OSError, OverflowError) as error:
                if isinstance(error, OSError) and error.errno in _TAKEN:
                    raise UnityWorkerInUseException(worker_id, port) from None
                if family == socket.AF_INET:  # Otherwise the machine has no IPv6.
                    raise UnityEnvironmentException(f"Cannot listen on port {port}: {error}. Try another.") from None
        opened.pop_all()
    return listeners


def _require_free_on_all_addresses(family: socket.AddressFamily, port: int) -> None:
    """Raises `OSError` if it is not. The socket never listens, so no call can arrive and no firewall asks."""
    with socket.socket(family) as probe:
        if os.name != "nt":  # Or the closed connections of the last run would count. On Windows it would take the port.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("", port))
