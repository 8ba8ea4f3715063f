"""What every command does around its work."""

import contextlib
import importlib
import io
import signal
import sys
import traceback
from collections.abc import Iterator

from jaxagents.errors import JaxAgentsError
from jaxagents.log import logger


def import_safely(module: str) -> None:
    """Lets Ctrl-C end the process outright meanwhile: JAX's import swallows it, or fails as if it were broken."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        importlib.import_module(module)
    finally:
        signal.signal(signal.SIGINT, handler)


@contextlib.contextmanager
def command(*, debug: bool = False) -> Iterator[None]:
    """Turns a failure that the user can mend into one message and a non-zero exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe cannot encode every behavior's name.
    try:
        yield
    except (JaxAgentsError, OSError) as error:
        if debug:
            traceback.print_exc()
        logger.error(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
