"""Unity ML-Agents' trainers as pure JAX functions. `docs/api.md` lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxagents.errors import ConfigError, JaxAgentsError
from jaxagents.version import __version__

if TYPE_CHECKING:
    from jaxagents.api import Run, learn
    from jaxagents.specs import (
        ActionSpec,
        ActionTuple,
        BehaviorSpec,
        DimensionProperty,
        ObservationSpec,
        ObservationType,
    )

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
    # JAX and the trainer load on first use, so that a command starts at once and a player does not load the trainer.
    if name in __all__:
        return getattr(
            importlib.import_module("jaxagents.api" if name in ("Run", "learn") else "jaxagents.specs"), name
        )
    raise AttributeError(f"module 'jaxagents' has no attribute {name!r}")
