"""What a rule is given: the evidence, and the circumstances under which it was gathered."""

from typing import Any, NamedTuple

from jaxagents.config.auto import AutoSettings
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.findings.dependence import Dependence
from jaxagents.findings.evidence import Evidence
from jaxagents.findings.finding import Finding, Level

PERIODS = 10  # A run's returns are compared in so many parts.

# The advice for a paid event that the agent has not come upon.
UNFOUND_REWARD = (
    "The event that pays may be unreachable: try to reach it yourself, with Behavior Type 'Heuristic Only', and check "
    "that AddReward is called. Or it may only never have been found: then an easier first lesson, the reward signal "
    "'curiosity', or a recording helps."
)


class Case(NamedTuple):
    """One behavior at one moment."""

    behavior: str
    settings: BehaviorSettings
    evidence: Evidence
    steps: int  # Since this run or this resume began.
    agents: int
    dependence: Dependence | None
    training: bool  # False while `check` plays at random.
    untrained: bool  # Whether it began from random weights.
    has_parameters: bool  # Whether the config sets environment parameters.
    over: bool = False  # Whether the run has ended, so that no more evidence will come.

    def finding(self, kind: str, level: Level, message: str, **details: Any) -> Finding:
        return Finding(kind, level, self.behavior, message, **details)

    @property
    def normalizes(self) -> bool:
        """Whether vectors are standardised. Auto does that unless it is told not to."""
        network = self.settings.network_settings
        left_to_auto = isinstance(self.settings, AutoSettings) and "normalize" not in network.model_fields_set
        return left_to_auto or bool(network.normalize)

    @property
    def has_other_teachers(self) -> bool:
        """Whether something besides the scene's rewards leads the agent."""
        return bool(self.settings.behavioral_cloning) or set(self.settings.reward_signals) != {"extrinsic"}

    @property
    def has_improved(self) -> bool:
        """Whether the returns have ever been clearly better than at the start."""
        start = self.evidence.start
        return bool(start and any(period.beats(start) for period in self.evidence.history.periods(PERIODS)))
