"""The best policy so far, by the mean return of its latest episodes."""

import collections
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxagents.algos.learning import LearnerState
from jaxagents.log import logger
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import PREVIOUS_BEST
from jaxagents.results.notes import LESSONS, SCORE


class LearnerAtStep(NamedTuple):
    """A state with its counters. States are never changed, so keeping one copies nothing."""

    state: LearnerState
    step: int
    gradient_steps: int


class NewBest(NamedTuple):
    """A best that has not been written yet."""

    learner: LearnerAtStep
    mean_return: float
    notes: dict[str, Any]


def earlier_best(path: Path, *, self_play: bool) -> Checkpoint | None:
    """Reads the best of the run so far. One that cannot be compared is set aside, or the next would replace it."""
    saved = Checkpoint.if_whole(path, arrays=True)
    if saved and has_elo(saved) == self_play:
        return saved
    files = [path.with_suffix(".onnx"), *([path] if saved else [])]
    if kept := [file.replace(file.with_stem(PREVIOUS_BEST)).name for file in files if file.exists()]:
        cause = f"was judged {'without' if self_play else 'with'} self_play" if saved else "is damaged or missing"
        logger.warning(f"{path} {cause}, so the best is sought anew. The old one is kept as {' and '.join(kept)}.")
    return None


def describe(best: Checkpoint) -> str:
    """Returns its step and its score, as words that follow "The best is from"."""
    elo = f"an Elo of {best.notes[SCORE]:.1f} and " if has_elo(best) else ""
    return f"step {best.step}, with {elo}a mean return of {best.reward:.3f}"


def has_elo(best: Checkpoint) -> bool:
    """Without self-play, the score is the very number that is saved as the reward."""
    return best.notes.get(SCORE, best.reward) != best.reward


class Best:
    """Follows the mean return. Returns from other lessons do not compare, so each change of lesson begins anew."""

    def __init__(self, window: int, saved: Checkpoint | None) -> None:
        """`saved` is the best of the run before this resume."""
        self._returns: collections.deque[float] = collections.deque(maxlen=window)
        self._lessons: Mapping[str, Any] | None = saved.notes.get(LESSONS) if saved else None
        self.score: float = saved.notes.get(SCORE, -math.inf) if saved else -math.inf
        self.saved = saved  # It is kept, so that it can be written again.
        self.unbeaten = saved  # This becomes None once there is a new best.
        self.unsaved: NewBest | None = None

    def add_returns(
        self, returns: list[float], played_by: LearnerAtStep, lessons: Mapping[str, Any], elo: float | None
    ) -> float | None:
        """Returns the mean, once the window is full. In self-play that depends on the opponents, so `elo` decides."""
        if lessons != self._lessons:
            self._lessons = lessons
            self.score = -math.inf
            self._returns.clear()
        self._returns.extend(returns)
        if len(self._returns) != self._returns.maxlen:
            return None
        mean = math.fsum(self._returns) / len(self._returns)
        score = mean if elo is None else elo
        if score >= self.score:
            self.score = score
            self.unsaved = NewBest(played_by, mean, {LESSONS: lessons, SCORE: score})
            self.unbeaten = None
        return mean
