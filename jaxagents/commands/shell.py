"""What every command does around its work."""

import argparse
import contextlib
import functools
import gc
import importlib
import importlib.util
import io
import math
import os
import runpy
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import platformdirs
import wrapt

from jaxagents.errors import JaxAgentsError, explain_exhausted_memory
from jaxagents.log import logger
from jaxagents.runtime.process import dispatch_inline, give_back_compiler_memory
from jaxagents.runtime.stop_request import ctrl_c_kills

_INTERRUPTED = 130


def ranged(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    """A type for argparse: a number from `low` to before `high`."""

    def number(text: str) -> Any:
        if not low <= (value := kind(text)) < high:
            raise argparse.ArgumentTypeError(
                f"must be at least {low}" + (f" and less than {high}" if high < math.inf else "")
            )
        return value

    return number


def keep_compilations() -> None:
    """Must come before JAX's import, which reads the variables."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("jaxagents", appauthor=False))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")  # Most of ours take under JAX's 1 s.
    warnings.showwarning = functools.partial(_show_warning, warnings.showwarning)


@contextlib.contextmanager
def trainer_process() -> Iterator[None]:
    """Sets up a process that is for training alone. The trainer is imported inside, once the players are launched."""
    give_back_compiler_memory()
    dispatch_inline()
    with contextlib.ExitStack() as importing:
        importing.enter_context(ctrl_c_kills())
        importing.enter_context(_sparing_the_collector())
        wrapt.register_post_import_hook(lambda _: importing.close(), "jaxagents.training.session")
        yield


@contextlib.contextmanager
def _sparing_the_collector() -> Iterator[None]:
    """What imports make lives on, so searching it for garbage, now or later, only takes time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_jax() -> None:
    """Lets Ctrl-C end the process outright meanwhile."""
    with ctrl_c_kills():
        importlib.import_module("jax")


def _show_warning(as_usual: Callable[..., None], message: Warning | str, *details: Any) -> None:
    """JAX warns of each program that it cannot fetch from its cache or add to it, and never mends an entry."""
    _mention_faulty_cache() if "persistent compilation cache" in str(message) else as_usual(message, *details)


@functools.cache
def _mention_faulty_cache() -> None:
    logger.warning(
        f"The compilation cache {os.environ['JAX_COMPILATION_CACHE_DIR']} is damaged or cannot be written, so runs "
        "start slowly. Delete it, or name another folder in JAX_COMPILATION_CACHE_DIR."
    )


def load_plugins(plugins: Iterable[str] | None) -> None:
    """Only the command line names these, so that a config from elsewhere cannot bring code. Their faults are theirs."""
    for plugin in plugins or ():
        if Path(plugin).is_file():
            sys.path.insert(0, str(Path(plugin).absolute().parent))
            runpy.run_path(plugin, run_name=Path(plugin).stem)
        elif (
            plugin.replace(".", "_").isidentifier()
            and not plugin.endswith(".py")
            and importlib.util.find_spec(plugin.partition(".")[0])
        ):
            importlib.import_module(plugin)
        else:
            raise JaxAgentsError(f"--plugin is {plugin}, which is neither a file nor a module. Check the path.")


@contextlib.contextmanager
def command(*, debug: bool = False) -> Iterator[None]:
    """Turns a failure that the user can mend into one message and a non-zero exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe cannot encode every behavior's name.
    try:
        with explain_exhausted_memory():
            yield
    except (JaxAgentsError, OSError) as error:
        if debug:
            traceback.print_exc()
        logger.error(error)
        sys.exit(1)
    except MemoryError:
        logger.error("Memory has run out. Lower buffer_size or --num-envs, or use smaller sensors.")
        sys.exit(1)
    except KeyboardInterrupt as interruption:
        if _passed_through_jax(interruption):
            _exit_at_once(_INTERRUPTED)
        sys.exit(_INTERRUPTED)


def _passed_through_jax(error: BaseException) -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.startswith("jax.") for module in modules)


def _exit_at_once(status: int) -> None:
    """An interrupted compilation goes on in a thread of JAX's. An orderly exit would wait for it, and then crash."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):  # It may have been closed.
            stream.flush()
    os._exit(status)
