"""Unity ML-Agents' trainers as pure JAX functions. `docs/api.md` lists what is public."""

import os
from typing import TYPE_CHECKING

from jaxagents.errors import ConfigError, JaxAgentsError
from jaxagents.lazy import lazy_names
from jaxagents.version import __version__

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Unity, and other runs, need the same card.

if TYPE_CHECKING:
    from jaxagents.api.evaluation import Evaluation, evaluate, load_policy, policy_from_state
    from jaxagents.api.loading import load_run
    from jaxagents.api.matches import Match, compare
    from jaxagents.api.ranking import Ranking, rank
    from jaxagents.api.results import Run
    from jaxagents.api.sweep_results import Sweep
    from jaxagents.api.sweeps import sweep
    from jaxagents.api.tiers import Tiers, export_tiers
    from jaxagents.api.training import learn
    from jaxagents.config.settings import RunSettings
    from jaxagents.findings.finding import Finding
    from jaxagents.inference.trained_policy import TrainedPolicy
    from jaxagents.metrics.statistics import Summary
    from jaxagents.results.study import Study
    from jaxagents.specs import (
        ActionSpec,
        ActionTuple,
        BehaviorSpec,
        DimensionProperty,
        ObservationSpec,
        ObservationType,
    )
    from jaxagents.training.registry import register
    from jaxagents.tuning.tune import tune

__all__ = [
    "ActionSpec",
    "ActionTuple",
    "BehaviorSpec",
    "ConfigError",
    "DimensionProperty",
    "Evaluation",
    "Finding",
    "JaxAgentsError",
    "Match",
    "ObservationSpec",
    "ObservationType",
    "Ranking",
    "Run",
    "RunSettings",
    "Study",
    "Summary",
    "Sweep",
    "Tiers",
    "TrainedPolicy",
    "__version__",
    "compare",
    "evaluate",
    "export_tiers",
    "learn",
    "load_policy",
    "load_run",
    "policy_from_state",
    "rank",
    "register",
    "sweep",
    "tune",
]
__getattr__ = lazy_names(
    __name__,
    {
        "api.training": "learn",
        "api.results": "Run",
        "api.loading": "load_run",
        "findings.finding": "Finding",
        "api.evaluation": "Evaluation evaluate load_policy policy_from_state",
        "api.matches": "Match compare",
        "api.ranking": "Ranking rank",
        "api.tiers": "Tiers export_tiers",
        "results.study": "Study",
        "tuning.tune": "tune",
        "api.sweeps": "sweep",
        "api.sweep_results": "Sweep",
        "config.settings": "RunSettings",
        "inference.trained_policy": "TrainedPolicy",
        "training.registry": "register",
        "metrics.statistics": "Summary",
        "specs": "ActionSpec ActionTuple BehaviorSpec DimensionProperty ObservationSpec ObservationType",
    },
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
