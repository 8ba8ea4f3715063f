"""`python -m jaxagents.train`, the counterpart of `mlagents-learn`."""

import ctypes
import os
import platform

from jaxagents.command import command, import_safely

_M_ARENA_MAX = -8  # From glibc's malloc.h.


def main(argv: list[str] | None = None) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Unity renders on the same card.
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)  # Otherwise each of the compiler's threads keeps what it has freed.
    import_safely("jaxagents.api")
    import jax

    from jaxagents.api import learn
    from jaxagents.config.flags import parse_flags

    flags = parse_flags(argv, "python -m jaxagents.train")
    # Every result is needed at once, so handing a call to another thread only adds to each step's latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    with command(debug=flags.get("debug", False)):
        learn(**flags)


if __name__ == "__main__":
    main()
