"""The course of a behavior's returns, in constant memory, and whether two parts of it differ."""

import math
from typing import NamedTuple

import numpy as np

_BINS = 128
_FIRST_WIDTH = 256  # In steps. It doubles whenever the bins run out.
_FEWEST_EPISODES = 20
_SURE = 4.0  # In standard errors. Episodes under one policy are not independent, so the usual 2 would be too few.


class Period(NamedTuple):
    """The episodes that ended in a range of steps."""

    episodes: int
    mean: float  # Of their returns.
    variance: float
    length: float  # Their mean length.
    step: int  # Where the range ends.

    def beats(self, other: "Period", errors: float = _SURE) -> bool:
        """Whether its returns are higher by more than chance, or rounding, would explain."""
        error = math.sqrt(self.variance / self.episodes + other.variance / other.episodes)
        return self.mean - other.mean > max(errors * error, 1e-4 * abs(other.mean))


class ReturnHistory:
    """Sums of returns, in bins of equal numbers of steps from `first_step` on."""

    def __init__(self, first_step: int) -> None:
        self.first_step = first_step
        self._width = _FIRST_WIDTH
        self._sums = np.zeros((_BINS, 4))  # The episodes, their returns, the squares of those, and their lengths.
        self._used = 0

    def add(self, step: int, returns: np.ndarray, lengths: np.ndarray) -> None:
        while step - self.first_step >= _BINS * self._width:
            halved = self._sums.reshape(-1, 2, 4).sum(axis=1)
            self._sums = np.vstack([halved, np.zeros_like(halved)])
            self._width *= 2
        index = (step - self.first_step) // self._width
        self._sums[index] += len(returns), returns.sum(), returns @ returns, lengths.sum()
        self._used = index + 1

    def periods(self, count: int) -> list[Period]:
        """Divides the steps so far into at most `count` periods of about equal length, each with enough episodes."""
        edges = [0]
        totals = np.vstack([np.zeros(4), np.cumsum(self._sums, axis=0)])
        for edge in np.linspace(0, self._used, count + 1).astype(int)[1:].tolist():
            if totals[edge, 0] - totals[edges[-1], 0] >= _FEWEST_EPISODES:
                edges.append(edge)
        if len(edges) > 1:
            edges[-1] = self._used
        return [self._period(sums, edge) for sums, edge in zip(np.diff(totals[edges], axis=0), edges[1:], strict=True)]

    def whole(self) -> Period:
        return self._period(self._sums.sum(axis=0), self._used)

    def _period(self, sums: np.ndarray, edge: int) -> Period:
        mean, square, length = (sums[1:] / max(sums[0], 1)).tolist()
        return Period(int(sums[0]), mean, max(square - mean**2, 0), length, self.first_step + edge * self._width)
