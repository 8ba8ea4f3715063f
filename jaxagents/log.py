"""The package's logger: progress on standard output, warnings on standard error."""

import contextlib
import errno
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

pipe_closed = threading.Event()  # Whoever read standard output has gone.


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The stream is looked up each time, because a progress bar or a notebook replaces it.
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        try:
            print(f"[{record.levelname}] {record.getMessage()}", file=stream, flush=True)
        except OSError as error:  # The terminal or the pipe has closed, which must not stop the saving.
            if stream is sys.stdout and error.errno in (errno.EPIPE, errno.EINVAL):  # Windows gives the latter.
                pipe_closed.set()
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


@contextlib.contextmanager
def filtered(keeps: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """Meanwhile, only the records that it `keeps` are logged."""
    logger.addFilter(keeps)
    try:
        yield
    finally:
        logger.removeFilter(keeps)


def silenced() -> contextlib.AbstractContextManager[None]:
    """Drops what this thread logs meanwhile."""
    thread = threading.get_ident()
    return filtered(lambda record: record.thread != thread)


def worth_repeating(count: int) -> bool:
    """For a warning that could come with every step: the first three times, then the 10th, the 100th and so on."""
    return count <= 3 or str(count).rstrip("0") == "1"


logger = logging.getLogger("jaxagents")
logger.addHandler(_Console())
logger.setLevel(logging.INFO)
logger.propagate = False
