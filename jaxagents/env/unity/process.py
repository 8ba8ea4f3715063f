"""A player's process: starting it, reading what it leaves behind, and ending it."""

import collections
import contextlib
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from jaxagents.env.unity.launcher import Launch, why_it_cannot_start
from jaxagents.env.unity.proxy import environment_without_loopback_proxy
from jaxagents.errors import UnityEnvironmentException
from jaxagents.log import logger

LARGE_LOG_BYTES = 256 << 20
_TAIL_BYTES, _TAIL_LINES = 2000, 12
# So that Ctrl-C reaches only the trainer. Windows ignores the first, and the others have no creation flags.
APART: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
# Windows ends every process that shares a console when it closes.
_OWN_CONSOLE: dict[str, Any] = {"creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0)}


class PlayerProcess:
    def __init__(self, launch: Launch) -> None:
        command, self._log, self._large_log = launch.command_line(), launch.log_file, LARGE_LOG_BYTES
        if self._log:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # Unity would overwrite the account of a crash.
                self._log.replace(self._log.with_stem(f"{self._log.stem}-previous"))
        output: Any = {} if launch.show_output else {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        environment = environment_without_loopback_proxy()
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, **output, **APART)
        except OSError as error:
            cause = why_it_cannot_start(Path(command[0]), error)
            raise UnityEnvironmentException(f"Cannot start {command[0]}: {error.strerror}. {cause}") from None
        guard = [sys.executable, "-I", "-S", str(Path(__file__).with_name("guard.py")), str(self._process.pid)]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, **APART | _OWN_CONSOLE)
        self._output: collections.deque[bytes] = collections.deque(maxlen=_TAIL_LINES)
        self._reader = threading.Thread(target=self._read_output, name="jaxagents-output", daemon=True)
        self._reader.start()

    @property
    def exit(self) -> str | None:
        """How it has ended, if it has."""
        if (status := self._process.poll()) is None:
            return None
        if status > 255:  # Windows gives the code of an exception.
            return f"exited with status {status:#x}"
        if -status not in set(signal.Signals):
            return f"exited with status {status}"
        name = signal.Signals(-status).name
        return f"was ended by {name}" + (" (as when memory runs out)" if name == "SIGKILL" else "")

    def last_words(self) -> str:
        """Sentences with the end of its log or else, since it may fail before it opens one, of its output."""
        if log := self._log_tail():
            return f" Its log, {self._log}, ends:\n{log}"
        self._reader.join(0.2)
        return f" Its output ends:\n{output}" if (output := _tail(b"".join(self._output.copy()))) else ""

    def watch_log(self) -> None:
        """Warns when it has grown large, and again each time it has doubled."""
        if self._log and self._log.exists() and (size := self._log.stat().st_size) >= self._large_log:
            self._large_log, free = 2 * size, shutil.disk_usage(self._log.parent).free
            logger.warning(
                f"A player's log has grown to {size / 2**20:,.0f} MiB, and its disk has {free / 2**20:,.0f} MiB left. "
                f"Look for an exception or a Debug.Log that comes with every step.{self.last_words()}"
            )

    def end(self, patience: float) -> None:
        """Gives it `patience` seconds to exit, and then kills whatever remains."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(patience)
        finally:
            if self._guard.returncode is None:
                self._guard.communicate(b".")  # Closing would not do: a forked child may hold the pipe too.
            self._process.kill()
            self._process.wait()

    def _read_output(self) -> None:
        if output := self._process.stdout:
            with output:
                while line := output.readline(_TAIL_BYTES):
                    self._output.append(line)

    def _log_tail(self) -> str:
        if not (self._log and self._log.is_file()):
            return ""
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - _TAIL_BYTES))
            return _tail(file.read(_TAIL_BYTES))


def _tail(data: bytes) -> str:
    lines = ["".join(filter(str.isprintable, line)) for line in data.decode(errors="replace").splitlines()]
    return "\n".join([f"    | {line}" for line in lines if line.strip()][-_TAIL_LINES:])
