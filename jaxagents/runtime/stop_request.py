"""Ctrl-C and its kin, as a request to stop at the next good moment."""

import _thread
import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, Literal, Self, TypeAlias

from jaxagents.log import pipe_closed
from jaxagents.runtime import windows_console

StopReason: TypeAlias = Literal[
    "max_steps", "target_return", "missing_behavior", "callback", "interrupt", "closed_pipe", "environment_stopped"
]
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
# Of the five seconds that Windows allows, an update in progress may take the first. The rest are for saving.
_UPDATE_SECONDS = 1.0
_CLOSING_SECONDS = 30.0
_listening: list["StopRequest"] = []


@contextlib.contextmanager
def ctrl_c_kills() -> Iterator[None]:
    """Lets Ctrl-C end the process in native code that would not pass it on, while there is nothing to save.

    JAX's import is such code: it swallows the interrupt, or fails as if it were broken.
    """
    with contextlib.ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            restoring.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_DFL))
        yield


@contextlib.contextmanager
def ctrl_c_waits() -> Iterator[None]:
    """Holds a `KeyboardInterrupt` back until the end, for the same code in a process that must live on."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupts = []
    signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupts:
        raise KeyboardInterrupt


class StopRequest(contextlib.ExitStack):
    """While it is entered, a signal only sets `made`. A second Ctrl-C interrupts, unless it has been made `patient`."""

    patient = _signalled = False
    terminated = False  # Whether the whole process was asked to end, and not only what it is doing.

    @property
    def made(self) -> bool:
        """A closed pipe counts too, as it does for other commands."""
        return self._signalled or pipe_closed.is_set()

    @property
    def reason(self) -> StopReason:
        """Why the request was made, if it was."""
        return "interrupt" if self._signalled else "closed_pipe"

    def __enter__(self) -> Self:
        self.callback(pipe_closed.clear)
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves SIGHUP.
                    self.callback(signal.signal, number, signal.signal(number, self._receive))
            windows_console.on_closing(_hold_the_console_open)
            _listening.append(self)
            self.callback(_listening.remove, self)
        return self

    def terminate(self) -> None:
        """Makes the request, and asks whoever receives it to end the process once the work is saved."""
        self.terminated = True
        self._signalled = True

    def _receive(self, number: int, _: Any) -> None:
        if number != signal.SIGINT:
            self.terminate()
        elif self._signalled and not self.patient:
            raise KeyboardInterrupt
        self._signalled = True


def _hold_the_console_open() -> None:
    """Gives the main thread the time to save and to exit, if it has anything to save."""
    requests = list(_listening)
    if not requests:
        return
    for request in requests:
        request.terminate()
    time.sleep(_UPDATE_SECONDS)
    if any(not request.patient for request in list(_listening)):
        _thread.interrupt_main()  # As a second Ctrl-C does, this gives up on an update in progress.
    time.sleep(_CLOSING_SECONDS)
