"""Calls in threads of their own, and the cores that there are for them."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_unfinished: set[Future[Any]] = set()


def in_thread(purpose: str, function: Callable[..., Result], *arguments: Any, daemon: bool = False) -> Future[Result]:
    """An executor would refuse the call once the main thread has ended, though a user's own thread may train on."""
    future: Future[Result] = Future()
    _unfinished.add(future)
    future.add_done_callback(_unfinished.discard)

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name=f"jaxagents-{purpose}", daemon=daemon).start()
    return future


def any_at_work() -> bool:
    """Returns whether any call of `in_thread` has yet to end."""
    return bool(_unfinished)
