"""A few of a run's policies, spaced by skill, from which easy, medium and hard are chosen."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxagents.results.best import Best, LearnerAtStep, NewBest, has_elo
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.notes import LESSONS, SCORE, SKILL

MOST_RUNGS = 6
_LONGEST_WINDOW = 20  # A mean over more episodes would lag behind a policy that learns fast.


class Rung(NamedTuple):
    step: int
    gradient_steps: int
    notes: Mapping[str, Any]
    unsaved: NewBest | None


class Ladder:
    """Each new high of the score is a rung. When there are too many, the one that leaves the smallest gap goes."""

    def __init__(self, window: int, saved: list[Checkpoint], *, self_play: bool) -> None:
        """`saved` are the rungs from before this resume, oldest first."""
        self.rungs = [Rung(each.step, each.gradient_steps, each.notes, None) for each in saved]
        self._top_is_comparable = bool(saved) and has_elo(saved[-1]) == self_play
        self._highs = Best(min(window, _LONGEST_WINDOW), saved[-1] if self._top_is_comparable else None)

    def add_returns(
        self, returns: list[float], played_by: LearnerAtStep, lessons: Mapping[str, Any], elo: float | None
    ) -> None:
        self._highs.add_returns(returns, played_by, lessons, elo)
        if high := self._highs.unsaved:
            self._highs.unsaved = None
            self._add(high)

    def note_saved(self, written: list[Rung]) -> None:
        """Lets go of the states that are on disk."""
        self.rungs = [
            rung._replace(unsaved=None) if any(rung is each for each in written) else rung for rung in self.rungs
        ]

    def _add(self, high: NewBest) -> None:
        """Scores from different lessons do not compare, so a new lesson's first goes on from the skill so far."""
        skill = 0.0
        if self.rungs:
            top = self.rungs[-1]
            is_comparable = self._top_is_comparable and top.notes[LESSONS] == high.notes[LESSONS]
            skill = top.notes[SKILL] + (high.notes[SCORE] - top.notes[SCORE] if is_comparable else 0)
            if top.step == high.learner.step or top.gradient_steps == high.learner.gradient_steps:
                self.rungs.pop()
        self._top_is_comparable = True
        self.rungs.append(Rung(high.learner.step, high.learner.gradient_steps, high.notes | {SKILL: skill}, high))
        while len(self.rungs) > MOST_RUNGS:
            skills = [rung.notes[SKILL] for rung in self.rungs]
            del self.rungs[min(range(1, len(skills) - 1), key=lambda index: skills[index + 1] - skills[index - 1])]
