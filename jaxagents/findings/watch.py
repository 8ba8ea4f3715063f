"""When one behavior's steps are watched, and when the rules read what has been seen."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.findings.case import FEWEST_STEPS, Case
from jaxagents.findings.dependence import CONCLUSIVE_STEPS, dependence_on_actions
from jaxagents.findings.episodes import episode_findings
from jaxagents.findings.evidence import Evidence
from jaxagents.findings.finding import Finding, warnings_among
from jaxagents.findings.learning import learning_findings
from jaxagents.findings.observations import STEPS_FOR_CONSTANT, observation_findings
from jaxagents.findings.rewards import reward_findings
from jaxagents.findings.settings import setting_findings
from jaxagents.findings.transitions import Transitions, joined
from jaxagents.metrics.statistics import Episodes
from jaxagents.specs import BehaviorSpec

FIRST_STRETCH = 4096
_LATER_STRETCH = 1024
_DECISIONS_IN_A_STRETCH = 8  # Of each agent, if that is more.
LONGEST_STRETCH = 16_384
_SHORTEST_GAP = 3000  # Between two stretches. Later it is a share of the steps so far, so the cost soon vanishes.
_GAP_SHARE = 0.125
_FEWEST_RANDOM_STEPS = 512
_STEPS_WITHOUT_GAP = 8192
_FEW_UPDATES = 2  # After no more than these, actions are still nearly random.


class Watch:
    """A driver gives it a stretch of `wanted_steps` whenever that is not 0, and all episodes and updates."""

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        *,
        agents: int,
        training: bool,
        untrained: bool,
        has_parameters: bool,
        competes: bool = False,
        first_step: int = 0,
    ) -> None:
        self.evidence = Evidence(spec, first_step)
        self._case = Case(
            behavior,
            settings,
            self.evidence,
            first_step=first_step,
            steps=0,
            agents=agents,
            dependence=None,
            training=training,
            untrained=untrained,
            has_parameters=has_parameters,
            competes=competes or bool(settings.self_play),
        )
        self._first_step = first_step
        self._undecided: list[Transitions] | None = [] if untrained else None  # While no effect of actions has shown.
        self._next_stretch = first_step
        self._lessons: Mapping[str, Any] | None = None

    def wanted_steps(self, step: int) -> int:
        """Returns the length of the stretch that is due at this step, or 0 if none is."""
        if step < self._next_stretch:
            return 0
        usual = _LATER_STRETCH
        if not self.evidence.first_stretch:  # It ends with the first update, so that its actions are still random.
            usual = _FEWEST_RANDOM_STEPS if self.evidence.updates else FIRST_STRETCH
        return min(max(usual, _DECISIONS_IN_A_STRETCH * self._case.agents), LONGEST_STRETCH)

    @property
    def stays_improved(self) -> bool:
        return self._case.stays_improved

    def add_steps(self, step: int, steps: Transitions, agents: int = 0) -> None:
        """Takes a stretch that ends at `step`, and the number of agents that played then, if that is known."""
        evidence = self.evidence
        if not evidence.returns.count:  # Once episodes end, one agent may have many ids.
            self._case = self._case._replace(agents=max(agents, self._case.agents))
        self._look_for_effects(steps)
        evidence.add_steps(steps)
        could_miss_first_reward = not evidence.rewards.peak and not evidence.returns.count
        if evidence.rewards.count >= _STEPS_WITHOUT_GAP and not could_miss_first_reward:
            self._next_stretch = step + max(_SHORTEST_GAP, int(_GAP_SHARE * (step - self._first_step)))

    def add_episodes(self, step: int, episodes: Episodes, lessons: Mapping[str, Any]) -> None:
        if self._lessons is not None and lessons != self._lessons:
            self.evidence.start_lesson(step)
            self._case = self._case._replace(untrained=False)
        self._lessons = lessons
        self.evidence.add_episodes(step, episodes)

    def findings(self, step: int, deviations: Sequence[Any] = (), *, over: bool = False) -> list[Finding]:
        """Applies every rule. `deviations` are what the normaliser divides each sensor by, or None."""
        for sensor, deviation in zip(self.evidence.sensors, deviations, strict=False):
            sensor.normalizer_deviation = None if deviation is None else np.asarray(deviation)
        case = self._case._replace(steps=step - self._first_step, over=over)
        found = [
            *setting_findings(case.behavior, case.settings),
            *observation_findings(case),
            *reward_findings(case),
            *episode_findings(case),
            *_short_look(case),
        ]
        causes = [finding for finding in warnings_among(found) if finding.kind != "observation-constant"]
        return [*found, *learning_findings(case, explained=bool(causes))]

    def _look_for_effects(self, steps: Transitions) -> None:
        """A short first stretch can show that actions have an effect, but it takes more to say that they have none."""
        if self._undecided is None:
            return
        self._undecided.append(steps)
        has_enough = sum(each.size for each in self._undecided) >= CONCLUSIVE_STEPS
        if has_enough or len(self._undecided) == 1:
            dependence = dependence_on_actions(self.evidence.spec, joined(self._undecided))
            found = bool(dependence and dependence.found)
            # A policy that has learnt to react can make idle actions seem to matter, so then the first result stands.
            if not (found and self._case.dependence and self.evidence.updates > _FEW_UPDATES):
                self._case = self._case._replace(dependence=dependence)
            if has_enough or found:
                self._undecided = None


def _short_look(case: Case) -> Iterator[Finding]:
    steps = case.evidence.rewards.count
    if not case.training and steps < max(STEPS_FOR_CONSTANT, CONCLUSIVE_STEPS):
        unjudged = "its scene" if steps < FEWEST_STEPS else "whether its values change and its actions have an effect"
        message = f"Only {steps:,} steps were seen, which is too few to judge {unjudged}. Ask for more with --steps."
        yield case.finding("short-look", "note", message, evidence={"steps": steps})
