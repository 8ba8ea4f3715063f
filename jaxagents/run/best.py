"""The best policy so far, by the mean return of its latest episodes."""

import collections
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxagents.algos.learning import LearnerState
from jaxagents.log import logger
from jaxagents.run.checkpoint import LESSONS, SCORE, Checkpoint


class Moment(NamedTuple):
    """A learner at one step. States are never changed, so keeping one copies nothing."""

    state: LearnerState
    step: int
    gradient_steps: int


def earlier_best(path: Path) -> Checkpoint | None:
    """If its score is lost, the next window would replace it, so its model is set aside."""
    if not (saved := Checkpoint.if_whole(path)) and (model := path.with_suffix(".onnx")).exists():
        kept = model.replace(model.with_stem("best-previous"))
        logger.warning(f"{path} is damaged or missing, so the best is sought anew. Its model is kept as {kept.name}.")
    return saved


class Best:
    """Returns from other lessons do not compare, so each change of lesson begins anew. `saved` is an earlier best."""

    def __init__(self, window: int, saved: Checkpoint | None) -> None:
        self._returns: collections.deque[float] = collections.deque(maxlen=window)
        self._lessons: Mapping[str, Any] | None = saved.notes.get(LESSONS) if saved else None
        self.score: float = saved.notes.get(SCORE, -math.inf) if saved else -math.inf
        self.unsaved: tuple[Moment, float, dict[str, Any]] | None = None  # With its mean return and its notes.

    def see(self, returns: list[float], acting: Moment, lessons: Mapping[str, Any], elo: float | None) -> float | None:
        """The mean, once the window is full. In self-play that depends on the opponents, so the `elo` decides."""
        if lessons != self._lessons:
            self._lessons, self.score = lessons, -math.inf
            self._returns.clear()
        self._returns.extend(returns)
        if len(self._returns) != self._returns.maxlen:
            return None
        mean = math.fsum(self._returns) / len(self._returns)
        if (score := mean if elo is None else elo) >= self.score:
            self.score, self.unsaved = score, (acting, mean, {LESSONS: lessons, SCORE: score})
        return mean
