"""The hosts of one run, and what they tell each other. A run on one machine is a cluster of one.

That needs no JAX, which is imported only where hosts meet.
"""

import atexit
import contextlib
import enum
import functools
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgpack
import numpy as np

from jaxagents.config.settings import ScaleSettings
from jaxagents.errors import ConfigError, HostLost, JaxAgentsError
from jaxagents.log import logger
from jaxagents.runtime.stop_request import ctrl_c_kills

Message = TypeVar("Message")
_PATIENCE_SECONDS = 30  # After so long without a heartbeat, JAX itself ends every process.
_FAREWELL_SECONDS = 3600  # How long one waits at its exit, while a script on another goes on with the results.
_USUAL_BYTES = 16 << 10
_LENGTH_BYTES = 8


class Cluster:
    """Every host must make the same calls in the same order."""

    def __init__(self, index: int = 0, processors: Sequence[Any] = (None,)) -> None:
        """Messages go through one CPU device of each host, whatever else it has."""
        self.index = index
        self.size = len(processors)
        self.leads = index == 0
        if self.size > 1:
            from jaxagents.runtime.data_parallel import DataParallel

            self._processors = DataParallel.over(processors)
        self._in_step = True  # Whether the next thing that the others do together is to `gather`.
        self._all_know = False  # Of a failure.

    def number(self, own: int) -> int:
        """Returns the number, among the players of all hosts, of the one that this host counts as `own`."""
        return own * self.size + self.index

    def gather(self, message: Message) -> list[Message]:
        """Returns every host's message, in order. It may nest arrays, numbers and text. Tuples arrive as lists."""
        if self.size == 1:
            return [message]
        messages, failures = zip(*self._exchange([message, None]), strict=True)
        for host, failure in enumerate(failures):
            if failure:
                self._all_know = True
                raise JaxAgentsError(f"Process {host} has failed, so all stop. {failure}")
        return list(messages)

    def from_leader(self, make: Callable[[], Message]) -> Message:
        """Gives every host the result of `make`. Only process 0 calls that, so only it needs the run's files."""
        return self.gather(make() if self.leads else None)[0]  # type: ignore[return-value]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Wraps a whole run. A host that fails tells the others why, and none leaves before all have saved."""
        try:
            yield
            self.gather(None)
        except BaseException as error:
            if self.size > 1 and self._in_step and not self._all_know:
                with contextlib.suppress(HostLost):
                    self._exchange([None, str(error) or type(error).__name__])
            if self.size > 1 and not self._in_step:
                atexit.register(_exit_at_once)
            raise

    @contextlib.contextmanager
    def collective(self) -> Iterator[None]:
        """Wraps a computation in which the other hosts take part."""
        import jax

        self._in_step = False
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if self.size == 1 or not any(word in str(error).lower() for word in ("gloo", "nccl")):
                raise
            raise HostLost(
                "Another process of this run has gone, or cannot be reached. Mend that, and then use --resume. "
                f"JAX says: {str(error).splitlines()[0]}"
            ) from None
        self._in_step = True

    def _exchange(self, message: Any) -> list[Any]:
        """Takes one round if all messages are short. Their padded sizes are few, so each is soon compiled."""
        from jaxagents.runtime.compiled import power_of_two

        data = msgpack.packb(message, default=_pack)
        data = len(data).to_bytes(_LENGTH_BYTES) + data
        size = _USUAL_BYTES
        while True:
            with self.collective():
                rows = self._processors.stacked(np.frombuffer(data[:size].ljust(size), np.uint8))
            ends = [_LENGTH_BYTES + int.from_bytes(row[:_LENGTH_BYTES].tobytes()) for row in rows]
            if max(ends) <= size:
                return [_unpack(row[_LENGTH_BYTES:end].tobytes()) for row, end in zip(rows, ends, strict=True)]
            size = power_of_two(max(ends))


def join(settings: ScaleSettings) -> Cluster:
    """Waits for the other hosts, if the settings name any. This must come before JAX's first computation."""
    if not (settings.coordinator or settings.distributed):
        return Cluster()
    import jax

    require_supported_system(settings)
    if not jax.distributed.is_initialized():
        with ctrl_c_kills():
            _initialize(settings)
    firsts = {device.process_index: device for device in reversed(jax.devices("cpu"))}
    if settings.num_processes not in (None, len(firsts)):
        logger.warning(f"--num-processes is {settings.num_processes}, but process 0 has settled on {len(firsts)}.")
    return Cluster(jax.process_index("cpu"), [firsts[host] for host in sorted(firsts)])


def require_supported_system(settings: ScaleSettings) -> None:
    """Raises if the settings ask for several processes on Windows, where JAX is built without a way between them."""
    if sys.platform == "win32" and (settings.coordinator or settings.distributed):
        flag = "--coordinator" if settings.coordinator else "--distributed"
        raise ConfigError(
            f"{flag} does not work on Windows, where JAX cannot train across processes. Use Linux or WSL2, or one "
            "process with a larger --num-envs."
        )


def _initialize(settings: ScaleSettings) -> None:
    import jax

    place = f" at {settings.coordinator}" if settings.coordinator else ""
    logger.info(f"Waiting up to five minutes for the other processes{place}. One that fails to start says so itself.")
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM for itself.
    own_address = settings.coordinator and _address_towards(settings.coordinator, listens=settings.process_id == 0)
    try:
        jax.distributed.initialize(
            settings.coordinator,
            settings.num_processes,
            settings.process_id,
            coordinator_bind_address=settings.coordinator,
            heartbeat_timeout_seconds=_PATIENCE_SECONDS,
            shutdown_timeout_seconds=_FAREWELL_SECONDS,
        )
    except ValueError as error:
        raise ConfigError(
            f"JAX finds no cluster here ({error}) Give --coordinator HOST:PORT, --num-processes and --process-id."
        ) from None
    except RuntimeError as error:
        raise ConfigError(
            f"Cannot join the other processes. Call learn before JAX computes anything. ({error})"
        ) from None
    with _cpu_collectives_at(own_address) if own_address else contextlib.nullcontext():
        jax.devices()


def _exit_at_once() -> None:
    """Replaces JAX's orderly exit, which would wait for hosts that are lost, or are waiting for this one."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(1)


def _address_towards(coordinator: str, *, listens: bool) -> str:
    """Returns this machine's address on the way to the coordinator. Connecting a UDP socket sends nothing."""
    host, _, port = coordinator.rpartition(":")
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_DGRAM)[0]
        if listens:  # JAX would crash.
            socket.create_server(address, family=family).close()
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])
    except OSError as error:
        raise ConfigError(
            f"Cannot use --coordinator {coordinator}: {error.strerror}. Give a free port at process 0's own address."
        ) from None


@contextlib.contextmanager
def _cpu_collectives_at(address: str) -> Iterator[None]:
    """Makes Gloo listen at `address`, and not wherever the machine's name leads. JAX has no setting for this."""
    from jaxlib import _jax

    make = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(make, hostname=address)
    try:
        yield
    finally:
        _jax.make_gloo_tcp_collectives = make


def _pack(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    array = np.asarray(value)
    return msgpack.ExtType(0, msgpack.packb([array.dtype.str, array.shape, array.tobytes()]))


def _unpack(data: bytes) -> Any:
    def array(_: int, packed: bytes) -> np.ndarray:
        dtype, shape, values = msgpack.unpackb(packed)
        return np.frombuffer(values, dtype).reshape(shape)

    return msgpack.unpackb(data, ext_hook=array, strict_map_key=False)
