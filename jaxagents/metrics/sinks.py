"""Where a behavior's summaries go. A new destination is a class with a `write` method."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from jaxagents.log import logger
from jaxagents.metrics.statistics import ELO, GROUP_REWARD, REWARD, Callback, Statistic, Summary
from jaxagents.metrics.time_shares import Shares
from jaxagents.metrics.timers import Timers


class FullSummary(NamedTuple):
    """All that is known of one behavior since its last summary."""

    behavior: str
    step: int
    training: bool
    elapsed_seconds: float
    time_shares: Shares | None
    statistics: Mapping[str, Statistic]

    @property
    def scalars(self) -> dict[str, float]:
        """One number for each tag."""
        return {tag: statistic.scalar for tag, statistic in self.statistics.items()}


class Sink(Protocol):
    def write(self, summary: FullSummary) -> None: ...


class ConsoleSink:
    """Logs one line in ML-Agents' format, which users' scripts parse."""

    def write(self, summary: FullSummary) -> None:
        values = summary.scalars
        fields = [summary.behavior, f"Step: {summary.step}", f"Time Elapsed: {summary.elapsed_seconds:.3f} s"]
        if REWARD not in values:
            fields.append("No episode was completed since last summary")
        else:
            fields.append(f"Mean Reward: {values[REWARD]:.3f}")
            if GROUP_REWARD in values:
                fields.append(f"Mean Group Reward: {values[GROUP_REWARD]:.3f}")
            else:
                fields.append(f"Std of Reward: {summary.statistics[REWARD].values.std():.3f}")
        fields.append("Training" if summary.training else "Not Training")
        if ELO in values:
            fields.append(f"ELO: {values[ELO]:.3f}")
        if summary.time_shares:
            fields.append(f"Time: {summary.time_shares}")
        logger.info(". ".join(fields) + ".")


class GaugeSink:
    """Keeps the last, smallest and largest value of each statistic for `timers.json`."""

    def __init__(self, timers: Timers) -> None:
        self._timers = timers

    def write(self, summary: FullSummary) -> None:
        series = {tag: statistic.values for tag, statistic in summary.statistics.items()}
        series |= {"Step": np.array(summary.step), "Is Training": np.array(summary.training)}
        for tag, values in series.items():
            if np.isfinite(values).all():
                self._timers.gauge(f"{summary.behavior}.{tag}.mean", float(values.mean()))
                self._timers.gauge(f"{summary.behavior}.{tag}.sum", float(values.sum()))


class CallbackSink:
    """Calls the user's functions. `asks_to_stop` becomes True once one of them has returned True."""

    def __init__(self, callbacks: list[Callback]) -> None:
        self._callbacks = callbacks
        self.asks_to_stop = False

    def write(self, summary: FullSummary) -> None:
        told = Summary(summary.behavior, summary.step, summary.scalars)
        for callback in self._callbacks:
            if asks_to_stop(callback(told)):
                self.asks_to_stop = True


def asks_to_stop(answer: object) -> bool:
    """Only True does, so that a callback can end in any other expression."""
    return isinstance(answer, bool | np.bool_) and bool(answer)
