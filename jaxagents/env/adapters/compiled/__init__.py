"""The environments of gymnax, Brax and JaxMARL as tasks, which compile together with their updates."""

import difflib
import functools
import importlib
import sys
from typing import Any

from jaxagents.env.adapters.roster import Roster
from jaxagents.env.task import Task
from jaxagents.errors import ConfigError, JaxAgentsError

LIBRARIES = "gymnax", "brax", "jaxmarl"


@functools.cache
def make_task(library: str, name: str) -> Task:
    """Returns the same task each time, so that later runs reuse what was compiled for it."""
    try:
        adapter: Any = importlib.import_module(f"{__name__}.from_{library}")
    except ModuleNotFoundError as error:
        raise JaxAgentsError(f"{library}:{name} needs the package {error.name}: pip install {library}") from None
    if name not in (known := adapter.names()):
        close = difflib.get_close_matches(name, known, 3, 0.5) or sorted(known)[:5]
        raise ConfigError(f"{library} has no environment {name!r}. It has, for example: {', '.join(close)}.")
    try:
        return adapter.make(name)
    except (ImportError, NameError, TypeError, ValueError) as error:
        raise ConfigError(f"{library} cannot make {name!r} by its name alone ({error}). Make it in Python.") from None


def as_task(env: Any, roster: Roster | None) -> Task | None:
    """Returns None for anything that is not of these libraries. One that has not been imported cannot have made it."""
    for library in LIBRARIES:
        if library in sys.modules:
            adapter: Any = importlib.import_module(f"{__name__}.from_{library}")
            if task := adapter.adapt(env, roster):
                return task
    return None
