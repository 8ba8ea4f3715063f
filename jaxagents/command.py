"""What every command does around its work."""

import contextlib
import io
import sys
import traceback
from collections.abc import Iterator

from jaxagents.errors import JaxAgentsError
from jaxagents.log import logger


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
