"""The package's logger: progress on standard output, warnings on standard error."""

import logging
import os
import sys
from pathlib import Path


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The stream is looked up each time, because a progress bar or a notebook replaces it.
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        try:
            print(f"[{record.levelname}] {record.getMessage()}", file=stream, flush=True)
        except OSError:  # The terminal or the pipe has closed, which must stop neither training nor saving.
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


logger = logging.getLogger("jaxagents")
logger.addHandler(_Console())
logger.setLevel(logging.INFO)
logger.propagate = False
