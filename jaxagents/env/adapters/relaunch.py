"""Unity takes a seed only as it starts, so a seeded reset needs a new player."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

from jaxagents.env.base_env import BaseEnv
from jaxagents.log import logger

EnvOrMaker: TypeAlias = BaseEnv | Callable[[int], BaseEnv]


class Relaunchable:
    """Holds an environment, which it can replace if it was given a function from a seed to one."""

    def __init__(self, given: EnvOrMaker, seed: int = 0) -> None:
        self._make = None if isinstance(given, BaseEnv) else given
        self.env = given if isinstance(given, BaseEnv) else given(seed)
        self.seedable, self._open, self._warned = self._make is not None, True, False

    def seed(self, seed: int | None) -> None:
        if seed is not None and self._make:
            self.close()
            self.env, self._open = self._make(seed % (1 << 31)), True
        elif seed is not None and not self._warned:
            self._warned = True
            logger.warning("Unity takes a seed only as it starts. For reset(seed=...), give a function from a seed.")

    @contextlib.contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        """Around an adapter's construction, after which nobody could close the player."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._open:
            self._open = False
            self.env.close()
