"""Waiting for the requests of all players at once."""

import collections
import contextlib
import selectors
import socket
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from jaxagents import threads

Request = TypeVar("Request")
_BUSY_SECONDS = 0.002  # A request that is expected within so long is waited for without sleeping.
_MOST_SECONDS_TO_CATCH_UP = 1.0


class Inbox(Generic[Request]):
    """The thread that waits also reads the players' sockets, since waking it from another adds to every step.

    One thread at a time calls `take`. Any thread may call the other methods.
    """

    def __init__(self) -> None:
        self._requests: collections.deque[Request] = collections.deque()
        self._selector = selectors.DefaultSelector()
        self._adopted: collections.deque[tuple[socket.socket, Callable[[], object]]] = collections.deque()
        self._alarm, self._alarmed = socket.socketpair()
        self._alarm.setblocking(False)
        self._selector.register(self._alarmed, selectors.EVENT_READ, self._answer_alarm)
        self._reader: int | None = None
        self._reading = threading.RLock()
        self._reads = 0
        self._latest_wait = 0.0
        self._closed = False

    def put(self, request: Request) -> None:
        self._requests.append(request)
        if threading.get_ident() != self._reader:
            self._wake()

    def adopt(self, caller: socket.socket, read: Callable[[], object]) -> None:
        """From now on `take` calls `read` whenever the socket has data."""
        self._adopted.append((caller, read))
        self._wake()

    def disown(self, caller: socket.socket) -> bool:
        """Stops reading a socket, and returns whether it did read it."""
        with self._reading:
            self._register_adopted()
            if self._closed or caller.fileno() < 0 or caller not in self._selector.get_map():
                return False
            self._selector.unregister(caller)
            return True

    def take(self, timeout: float) -> list[Request]:
        """Returns all that is waiting, after at most `timeout` seconds."""
        started = time.perf_counter()  # On Windows, `monotonic` may tick only every 16 ms.
        busy_seconds = _BUSY_SECONDS if self._should_stay_awake() else 0
        self._reader = threading.get_ident()
        self._read(0 if self._requests or busy_seconds else timeout)
        while not self._requests and (waited := time.perf_counter() - started) < timeout:
            self._read(0 if waited < busy_seconds else timeout - waited)
        self._latest_wait = time.perf_counter() - started
        return [self._requests.popleft() for _ in range(len(self._requests))]

    def catch_up(self) -> None:
        """Reads all that has arrived."""
        deadline = time.monotonic() + _MOST_SECONDS_TO_CATCH_UP
        while self._read(0) and time.monotonic() < deadline:
            pass

    def close(self) -> None:
        with self._reading:
            self._closed = True
            self._selector.close()
            self._alarm.close()
            self._alarmed.close()

    def _should_stay_awake(self) -> bool:
        """A core that has slept is slow for a while. Staying awake pays if the wait is short and nobody needs it."""
        if self._latest_wait > _BUSY_SECONDS or threads.any_at_work():
            return False
        players = len(self._selector.get_map() or ()) - 1  # One socket is the alarm.
        return 0 < players < threads.CORES

    def _read(self, timeout: float) -> bool:
        """Reads once from each socket that has data, and returns whether any had."""
        reads_before = self._reads
        try:
            ready = self._selector.select(timeout)
        except (OSError, ValueError):  # Another thread has closed it, or one of its sockets.
            time.sleep(timeout)
            return False
        with self._reading:
            if self._closed or self._reads != reads_before:  # Another thread has read, so a socket may now block.
                return not self._closed
            for key, _ in ready:
                if self._selector.get_map().get(key.fd) is key:
                    key.data()
            self._reads += bool(ready)
        return bool(ready)

    def _wake(self) -> None:
        with contextlib.suppress(OSError):  # It is already ringing, or closed.
            self._alarm.send(b".")

    def _answer_alarm(self) -> None:
        self._alarmed.recv(4096)
        self._register_adopted()

    def _register_adopted(self) -> None:
        while self._adopted and not self._closed:
            caller, read = self._adopted.popleft()
            self._selector.register(caller, selectors.EVENT_READ, read)
