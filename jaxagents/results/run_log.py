"""`trainer.log`: all that a run prints, with the time of each line."""

import collections
import contextlib
import logging
import os
from pathlib import Path
from typing import Self

from jaxagents.errors import JaxAgentsError
from jaxagents.log import logger

_MOST_WAITING = 1000  # So many lines are held while there is nowhere to write them.


class RunLog(logging.Handler):
    """Listens while it is entered. Nothing is written until it has a path, since a refused run must leave no file."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s [%(levelname)s] %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._path: Path | None = None
        self._file: os.stat_result | None = None
        self._waiting: collections.deque[str] = collections.deque(maxlen=_MOST_WAITING)

    def __enter__(self) -> Self:
        logger.addHandler(self)
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        logger.removeHandler(self)
        if isinstance(failure, Exception):  # The command prints it only after this.
            text = str(failure) if isinstance(failure, JaxAgentsError) else repr(failure)
            self.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": text}))
        self.close()

    def write_to(self, path: Path) -> None:
        """Goes on in this file. If it is deleted, lines wait for the next call, as another run may take its place."""
        self._path = path.absolute()
        with contextlib.suppress(OSError), self._path.open("ab") as file:
            self._file = os.fstat(file.fileno())
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append(f"{self.format(record)}\n")
        self.flush()

    def flush(self) -> None:
        """The file is opened each time, so that it can be deleted. A full disk is reported by what matters more."""
        with contextlib.suppress(OSError), self.lock or contextlib.nullcontext():
            if self._waiting and self._path and self._file and os.path.samestat(self._file, self._path.stat()):
                with self._path.open("a", encoding="utf-8", errors="replace") as file:
                    file.writelines(self._waiting)
                self._waiting.clear()
