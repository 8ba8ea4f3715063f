"""Where one behavior's summaries go: TensorBoard, the console, callbacks and the gauges of `timers.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxagents.log import logger
from jaxagents.run.statistics import Callback, Statistic, Statistics, Summary, summary_line
from jaxagents.run.time_shares import shares_between
from jaxagents.run.timers import Timers

if TYPE_CHECKING:
    from jaxagents.run.tensorboard import EventFile


class Reporter:
    def __init__(self, behavior: str, timers: Timers) -> None:
        self._behavior, self._timers, self._timed = behavior, timers, timers.seconds
        self._events: EventFile | None = None
        self._callback: Callback = lambda summary: None

    def open(self, folder: Path, step: int, settings: str, callback: Callback) -> None:
        """On the leader."""
        from jaxagents.run.tensorboard import EventFile  # It is slow to import, so that waits until the players start.

        self._events, self._callback = EventFile(folder, step), callback
        self._events.write_text(step, "Hyperparameters", settings)

    def close(self) -> None:
        if self._events:
            self._events.close()

    def write(self, step: int, statistics: Statistics, training: bool) -> Mapping[str, Statistic]:
        """Takes their summary, with the shares of the time since the last."""
        earlier, self._timed = self._timed, self._timers.seconds
        shares = shares_between(earlier, self._timed)
        for tag, share in shares.by_tag.items() if shares else ():
            statistics.add(tag, share)
        summary = statistics.take()
        if self._events:
            self._events.write_summary(step, summary)
        line = summary_line(self._behavior, step, self._timers.elapsed, summary, training)
        logger.info(f"{line} Time: {shares}." if shares else line)
        series = {tag: statistic.values for tag, statistic in summary.items()}
        for tag, values in (series | {"Step": np.array(step), "Is Training": np.array(training)}).items():
            if np.isfinite(values).all():
                self._timers.gauge(f"{self._behavior}.{tag}.mean", float(values.mean()))
                self._timers.gauge(f"{self._behavior}.{tag}.sum", float(values.sum()))
        self._callback(Summary(self._behavior, step, {tag: each.scalar for tag, each in summary.items()}))
        return summary
