"""Settings of the whole process that suit training. None of them imports JAX."""

import ctypes
import os
import platform
from typing import Any

import wrapt

_M_ARENA_MAX = -8  # From glibc's malloc.h.
_COMPILED = "/jax/core/compile/backend_compile_duration"
_LONG_COMPILATION_SECONDS = 0.2


def dispatch_inline() -> None:
    """Has JAX run each call on the CPU in the thread that makes it. It must precede JAX's first array.

    Every result is needed at once, so handing a call to another thread only adds to each step's latency.
    """
    wrapt.register_post_import_hook(lambda jax: jax.config.update("jax_cpu_enable_async_dispatch", False), "jax")


def give_back_compiler_memory() -> None:
    """Stops glibc from keeping what the compiler's threads have freed, which can be a fifth of a run's memory."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    if "MALLOC_ARENA_MAX" not in os.environ:
        libc.mallopt(_M_ARENA_MAX, 4)

    def trim(event: str, seconds: float, **_: Any) -> None:
        if event == _COMPILED and seconds > _LONG_COMPILATION_SECONDS:
            libc.malloc_trim(0)

    wrapt.register_post_import_hook(lambda jax: jax.monitoring.register_event_duration_secs_listener(trim), "jax")
