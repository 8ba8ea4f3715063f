"""Unity ML-Agents' trainers as pure JAX functions. `docs/api.md` lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxagents.errors import ConfigError, JaxAgentsError
from jaxagents.specs import ActionSpec, ActionTuple, BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType
from jaxagents.version import __version__

if TYPE_CHECKING:
    from jaxagents.api import Run, learn

__all__ = [
    "ActionSpec",
    "ActionTuple",
    "BehaviorSpec",
    "ConfigError",
    "DimensionProperty",
    "JaxAgentsError",
    "ObservationSpec",
    "ObservationType",
    "Run",
    "__version__",
    "learn",
]


def __getattr__(name: str) -> Any:
    # The trainer loads on first use, so that a player or a script that only steps Unity does not wait for it.
    if name in ("Run", "learn"):
        return getattr(importlib.import_module("jaxagents.api"), name)
    raise AttributeError(f"module 'jaxagents' has no attribute {name!r}")
