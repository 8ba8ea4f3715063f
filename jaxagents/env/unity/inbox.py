"""Waiting for the requests of all players at once."""

import collections
import contextlib
import selectors
import socket
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Request = TypeVar("Request")


class Inbox(Generic[Request]):
    """The thread that waits also reads the players' sockets, since waking it from another costs a tenth of a step."""

    def __init__(self) -> None:
        self._requests: collections.deque[Request] = collections.deque()
        self._selector = selectors.DefaultSelector()
        self._adopted: collections.deque[tuple[socket.socket, Callable[[], object]]] = collections.deque()
        self._alarm, self._alarmed = socket.socketpair()
        self._alarm.setblocking(False)
        self._selector.register(self._alarmed, selectors.EVENT_READ, self._answer_alarm)
        self._reader: int | None = None

    def put(self, request: Request) -> None:
        """Any thread may call it."""
        self._requests.append(request)
        if threading.get_ident() != self._reader:
            self._wake()

    def adopt(self, caller: socket.socket, read: Callable[[], object]) -> None:
        """From now on `take` calls `read` whenever the socket has data. Any thread may call it."""
        self._adopted.append((caller, read))
        self._wake()

    def disown(self, caller: socket.socket) -> bool:
        """Stops reading a socket, and returns whether it did read it. It must not run beside `take`."""
        self._register_adopted()
        if caller.fileno() < 0 or caller not in self._selector.get_map():
            return False
        self._selector.unregister(caller)
        return True

    def take(self, timeout: float) -> list[Request]:
        """Returns all that is waiting, after at most `timeout` seconds."""
        deadline = time.monotonic() + timeout
        self.read(0 if self._requests else timeout)
        while not self._requests and (left := deadline - time.monotonic()) > 0:
            self.read(left)
        return [self._requests.popleft() for _ in range(len(self._requests))]

    def read(self, timeout: float) -> None:
        """Reads once from each socket that has data."""
        self._reader = threading.get_ident()
        for key, _ in self._selector.select(timeout):
            key.data()

    def close(self) -> None:
        self._selector.close()
        self._alarm.close()
        self._alarmed.close()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):  # It is already ringing, or closed.
            self._alarm.send(b".")

    def _answer_alarm(self) -> None:
        self._alarmed.recv(4096)
        self._register_adopted()

    def _register_adopted(self) -> None:
        while self._adopted:
            caller, read = self._adopted.popleft()
            self._selector.register(caller, selectors.EVENT_READ, read)
