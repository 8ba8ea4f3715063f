"""A checkpoint holds only the names of the user's functions. They are looked up among those that this process has met.

Nothing is ever imported for a checkpoint, since that would let a downloaded file choose code to run.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from jaxagents.errors import ExportError

_KNOWN: dict[tuple[str, str, str], Any] = {}  # By the trainer's name, the field of the architecture, and its name.


class MissingPlugin(ExportError):
    """A checkpoint needs code that has not been loaded."""

    def __init__(self, what: str, plugin: str | None) -> None:
        give = f"Give --plugin {plugin}" if plugin else "Give its file as --plugin"
        super().__init__(
            f"The checkpoint needs {what}, which is not loaded. {give}. In Python, register the trainer first, or give "
            "load_policy the algorithm."
        )


@dataclass(frozen=True)
class _Absent:
    """Stands in for a function, so that a checkpoint's header can be read without it."""

    name: str
    plugin: str | None

    def __call__(self, *_: Any) -> NoReturn:
        raise MissingPlugin(f"your own {self.name}", self.plugin)


def remember(trainer: str, parts: Mapping[str, Any]) -> None:
    for part, function in parts.items():
        if not isinstance(function, _Absent):
            _KNOWN[trainer, part, name_of(function)] = function


def find(trainer: str, part: str, name: str, plugin: str | None) -> Any:
    """Returns the function, or else one that raises `MissingPlugin`."""
    return _KNOWN.get((trainer, part, name), _Absent(name, plugin))


def name_of(function: Any) -> str:
    return (
        function.name if isinstance(function, _Absent) else getattr(function, "__qualname__", type(function).__name__)
    )


def plugin_of(*code: Any) -> str | None:
    """Returns the file name of the first class or function that is the user's. A notebook's cell has none."""
    for module in (getattr(each, "__module__", "jaxagents") for each in code):
        if module == "__main__":
            script = getattr(sys.modules[module], "__file__", None)
            return Path(script).name if script else None
        if module.partition(".")[0] != "jaxagents":
            return module if module in sys.modules else f"{module}.py"  # A file that --plugin ran is not kept there.
    return None
