"""The package's logger: progress on standard output, warnings on standard error."""

import logging
import sys


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The stream is looked up each time, because a progress bar or a notebook replaces it.
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        print(f"[{record.levelname}] {record.getMessage()}", file=stream, flush=True)


logger = logging.getLogger("jaxagents")
logger.addHandler(_Console())
logger.setLevel(logging.INFO)
logger.propagate = False
