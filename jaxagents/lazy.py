"""Public names that load on first use, so that a command starts at once and a player does not load the trainer."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for the `package`. `homes` gives, for modules of jaxagents, the names that each holds."""

    def find(name: str) -> Any:
        for module, names in homes.items():
            if name in names.split():
                return getattr(importlib.import_module(f"jaxagents.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
