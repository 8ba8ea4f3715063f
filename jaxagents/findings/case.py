"""What a rule is given: the evidence, and the circumstances under which it was gathered."""

from typing import Any, NamedTuple

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.findings.dependence import Dependence
from jaxagents.findings.evidence import Evidence
from jaxagents.findings.finding import Finding, Level

FEWEST_STEPS = 1000  # With fewer watched, the rules about observations and rewards are silent.
PATIENT_STEPS = 12_000  # Training waits so long before it says that something has not happened.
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
    first_step: int
    steps: int  # Since this run or this resume began.
    agents: int
    dependence: Dependence | None
    training: bool  # False while `check` plays at random.
    untrained: bool  # Whether it began from random weights.
    has_parameters: bool  # Whether the config sets environment parameters.
    competes: bool  # Whether it has opponents, on whom its return depends as much as on its skill.
    over: bool = False  # Whether the run has had all its steps, so that no more evidence will come.

    def finding(self, kind: str, level: Level, message: str, **details: Any) -> Finding:
        return Finding(kind, level, self.behavior, message, **details)

    @property
    def normalizes(self) -> bool:
        """Whether vectors are standardised."""
        return bool(self.settings.network_settings.normalize)

    @property
    def step(self) -> int:
        return self.first_step + self.steps

    @property
    def has_other_teachers(self) -> bool:
        """Whether something besides the scene's rewards leads the agent."""
        return bool(self.settings.behavioral_cloning) or set(self.settings.reward_signals) != {"extrinsic"}

    @property
    def has_improved(self) -> bool:
        """Whether the returns have ever been clearly better than at the start."""
        start = self.evidence.start
        return bool(start and any(period.beats(start) for period in self.evidence.history.periods(PERIODS)))

    @property
    def stays_improved(self) -> bool:
        """Whether the latest returns are clearly better than at the start, and have been for a while."""
        start = self.evidence.start
        periods = self.evidence.history.periods(PERIODS)[-3:]
        return bool(start and periods and all(period.beats(start) for period in periods))
