"""Ctrl-C and its kin, as a request to stop at the next good moment."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self

from jaxagents.log import pipe_closed

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextlib.contextmanager
def ctrl_c_kills() -> Iterator[None]:
    """Around native code that would not pass it on, while there is nothing to save."""
    with contextlib.ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            restoring.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_DFL))
        yield


class StopRequest(contextlib.ExitStack):
    """While it is entered, a signal only sets `made`. A second Ctrl-C interrupts, unless it has been made `patient`."""

    patient = _signalled = False

    @property
    def made(self) -> bool:
        """A closed pipe counts too, as it does for other commands."""
        return self._signalled or pipe_closed.is_set()

    def __enter__(self) -> Self:
        self.callback(pipe_closed.clear)
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves SIGHUP.
                    self.callback(signal.signal, number, signal.signal(number, self._receive))
        return self

    def _receive(self, number: int, _: Any) -> None:
        if number == signal.SIGINT and self._signalled and not self.patient:
            raise KeyboardInterrupt
        self._signalled = True
