"""The gRPC server that one player calls. It moves bytes and knows nothing of what they mean."""

import errno
import queue
import socket
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

import grpc

from jaxagents.env.unity import protocol
from jaxagents.errors import UnityEnvironmentException, UnityWorkerInUseException

MAX_REQUEST_BYTES = 512 << 20


class _DaemonWorker(futures.ThreadPoolExecutor):
    """One worker thread that, unlike a pool's, does not keep Python from exiting while a call waits for its reply."""

    def __init__(self) -> None:
        super().__init__(max_workers=1)
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="jaxagents-exchange", daemon=True).start()

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()
        self._jobs.put(lambda: future.set_result(function(*args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            job()


class Server:
    """Listens on loopback, hands each request to `deliver`, and holds the call open until `answer`."""

    def __init__(self, port: int, worker_id: int, deliver: Callable[[bytes], None]) -> None:
        addresses = _loopback_addresses(port, worker_id)
        self._deliver, self._closed = deliver, False
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._worker = _DaemonWorker()
        methods: dict[str, Any] = {protocol.METHOD: grpc.unary_unary_rpc_method_handler(self._exchange)}
        self._server = grpc.server(
            self._worker,
            [grpc.method_handlers_generic_handler(protocol.SERVICE, methods)],
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)],
        )
        try:
            for address in addresses:
                self._server.add_insecure_port(address)
        except RuntimeError:
            self._worker.shutdown()
            raise UnityWorkerInUseException(worker_id, port) from None
        self._server.start()

    def _exchange(self, request: bytes, _: grpc.ServicerContext) -> bytes:
        if self._closed:
            return protocol.CLOSE
        self._deliver(request)
        return self._answers.get()

    def answer(self, reply: bytes) -> None:
        self._answers.put(reply)

    def close(self) -> None:
        """Tells a waiting player to quit and frees the port. A busy player quits when its next call fails."""
        if not self._closed:
            self._closed = True
            self.answer(protocol.CLOSE)
            self._server.stop(grace=1).wait()
            self._worker.shutdown()


def _loopback_addresses(port: int, worker_id: int) -> list[str]:
    """Unity dials `localhost`, which may mean either address. Trying them first gives a clearer error than gRPC's."""
    addresses = []
    for family, host, address in ((socket.AF_INET, "127.0.0.1", "127.0.0.1"), (socket.AF_INET6, "::1", "[::1]")):
        try:
            socket.create_server((host, port), family=family).close()
        except (OSError, OverflowError) as error:
            if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
                raise UnityWorkerInUseException(worker_id, port) from None
            if family == socket.AF_INET:  # Otherwise the machine has no IPv6.
                raise UnityEnvironmentException(f"Cannot listen on port {port}: {error}. Try another.") from None
        else:
            addresses.append(f"{address}:{port}")
    return addresses
