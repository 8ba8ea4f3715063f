"""The gRPC server that one player calls. It moves bytes and knows nothing of what they mean."""

import errno
import queue
import socket
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

import grpc
import psutil

from jaxagents.env.unity import protocol
from jaxagents.errors import UnityEnvironmentException, UnityWorkerInUseException
from jaxagents.log import logger

MAX_REQUEST_BYTES = 512 << 20
_TAKEN = errno.EADDRINUSE, getattr(errno, "WSAEACCES", errno.EADDRINUSE)  # Windows reserves ranges of ports.


class _DaemonWorkers(futures.ThreadPoolExecutor):
    """Threads that, unlike a pool's, do not keep Python from exiting while a call waits for its reply.

    There is one for each call in progress, so that a stray client that stalls holds up nobody.
    """

    def __init__(self) -> None:
        super().__init__(max_workers=1)
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()
        self._jobs.put(lambda: future.set_result(function(*args, **kwargs)))
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="jaxagents-exchange", daemon=True).start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            job()
            self._idle.release()
        self.shutdown()  # For the next thread.


class Server:
    """Listens on loopback, hands each of its player's requests to `deliver`, and holds the call open until `answer`.

    The player is the first caller whose request `fits`. Another can take its place only once it has hung up.
    """

    def __init__(
        self, port: int, worker_id: int, deliver: Callable[[bytes], None], fits: Callable[[bytes], bool]
    ) -> None:
        addresses = _loopback_addresses(port, worker_id)
        self.port, self._deliver, self._fits, self._closed = port, deliver, fits, False
        self._player, self._admitting, self._warned = "", threading.Lock(), False
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._workers = _DaemonWorkers()
        methods: dict[str, Any] = {protocol.METHOD: grpc.unary_unary_rpc_method_handler(self._exchange)}
        self._server = grpc.server(
            self._workers,
            [grpc.method_handlers_generic_handler(protocol.SERVICE, methods)],
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)],
        )
        try:
            for address in addresses:
                self._server.add_insecure_port(address)
        except RuntimeError:
            self._server.start()  # Only a server that has started frees the address that it did get.
            self.close()
            raise UnityWorkerInUseException(worker_id, port) from None
        self._server.start()

    @property
    def connected(self) -> bool:
        """Whether the player's socket is open, as it is throughout a pause. gRPC tells that only during a call."""
        ports = self.port, int(self._player.rpartition(":")[2] or 0)
        sockets = (each for each in psutil.Process().net_connections("tcp") if each.status == psutil.CONN_ESTABLISHED)
        return any(each.laddr and each.raddr and (each.laddr.port, each.raddr.port) == ports for each in sockets)

    def answer(self, reply: bytes) -> None:
        self._answers.put(reply)

    def close(self) -> None:
        """Tells a waiting player to quit and frees the port. A busy player quits when its next call fails."""
        if not self._closed:
            self._closed = True
            self.answer(protocol.CLOSE)
            self._server.stop(grace=1).wait()
            self._workers.shutdown()

    def _exchange(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        if self._closed or not (context.peer() == self._player or self._admit(context.peer(), request)):
            return protocol.CLOSE
        self._deliver(request)
        return self._answers.get()

    def _admit(self, caller: str, request: bytes) -> bool:
        with self._admitting:
            if self._fits(request) and not (self._player and self.connected):
                self._player = caller
            elif not self._warned:
                self._warned = True
                logger.warning(
                    f"Refused a stray call on port {self.port}. Look for a second Editor, a player left from another "
                    "run, or another program that uses this port."
                )
            return self._player == caller


def _loopback_addresses(port: int, worker_id: int) -> list[str]:
    """Unity dials `localhost`, which may mean either address. Trying them first gives a clearer error than gRPC's."""
    addresses = []
    for family, host, address in ((socket.AF_INET, "127.0.0.1", "127.0.0.1"), (socket.AF_INET6, "::1", "[::1]")):
        try:
            socket.create_server((host, port), family=family).close()
        except (OSError, OverflowError) as error:
            if isinstance(error, OSError) and error.errno in _TAKEN:
                raise UnityWorkerInUseException(worker_id, port) from None
            if family == socket.AF_INET:  # Otherwise the machine has no IPv6.
                raise UnityEnvironmentException(f"Cannot listen on port {port}: {error}. Try another.") from None
        else:
            addresses.append(f"{address}:{port}")
    return addresses
