"""A call in a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


def in_thread(purpose: str, function: Callable[..., Result], *arguments: Any, daemon: bool = False) -> Future[Result]:
    """An executor would refuse the call once the main thread has ended, though a user's own thread may train on."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name=f"jaxagents-{purpose}", daemon=daemon).start()
    return future
