"""One behavior's statistics: what is recorded of its episodes and updates, and the summaries that go to its sinks."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxagents.algos.learning import SKIPPED
from jaxagents.env.unity.channels import StatsAggregationMethod
from jaxagents.metrics.episode_sums import EpisodeSums
from jaxagents.metrics.jsonl import JsonLinesSink
from jaxagents.metrics.progress import Trend
from jaxagents.metrics.sinks import ConsoleSink, FullSummary, GaugeSink, Sink
from jaxagents.metrics.statistics import LENGTH, REWARD, Episodes, Statistic, Statistics
from jaxagents.metrics.time_shares import shares_between
from jaxagents.metrics.timers import Timers
from jaxagents.runtime.append_only import AppendOnlyFile


class BehaviorMetrics:
    """Every host keeps the same statistics and prints them. Only process 0 also calls `open`."""

    def __init__(
        self,
        behavior: str,
        statistics: Statistics,
        timers: Timers,
        streams: Sequence[str],
        extrinsic_strength: float | None,
    ) -> None:
        self.statistics = statistics
        self.trend = Trend()
        self._behavior = behavior
        self._timers = timers
        self._seconds_at_last_summary = timers.seconds
        self._streams = streams
        self._extrinsic_strength = extrinsic_strength
        self._stream_sums = EpisodeSums(len(streams))
        self._sinks: list[Sink] = [ConsoleSink(), GaugeSink(timers)]
        self._files: list[AppendOnlyFile] = []

    def open(self, folder: Path, step: int, settings: str, callbacks: Sink) -> None:
        """Adds the sinks that write files, and the user's callbacks."""
        from jaxagents.metrics.tensorboard import TensorBoardSink  # It is slow to import.

        lines = JsonLinesSink(folder, step)
        self._files.append(lines.file)
        events = TensorBoardSink(folder, step, settings)
        self._files.append(events.file)
        self._sinks = [events, lines, *self._sinks, callbacks]

    def close(self) -> None:
        for file in self._files:
            file.close()

    @property
    def files_are_gone(self) -> bool:
        return any(file.is_gone for file in self._files)

    def write_again(self, folder: Path) -> None:
        """Restores its files after they were deleted."""
        for file in self._files:
            file.write_again(folder)

    def record_episodes(self, episodes: Episodes, mate_reward: np.ndarray | int = 0) -> None:
        self.statistics.add(REWARD, episodes.reward, StatsAggregationMethod.HISTOGRAM)
        self.statistics.add(LENGTH, episodes.length)
        self.trend.add((episodes.reward + episodes.group_reward).tolist())
        if self._extrinsic_strength is not None:
            total = episodes.reward + episodes.group_reward + mate_reward
            self.statistics.add("Policy/Extrinsic Reward", self._extrinsic_strength * total)

    def record_stream_rewards(
        self, agents: np.ndarray, rewards: np.ndarray, begins: np.ndarray, ends: np.ndarray
    ) -> None:
        """Adds up the `rewards` [N, K] of each reward signal over episodes. `EpisodeSums` explains the arguments."""
        totals = self._stream_sums.add(agents, rewards, begins, ends)
        for index, stream in enumerate(self._streams):
            if stream != "extrinsic":
                self.statistics.add_local(f"Policy/{stream.capitalize()} Reward", totals[:, index])

    def record_gammas(self, gammas: Sequence[float], follow_episodes: Sequence[bool]) -> None:
        """Takes each stream's discount, and keeps those that change."""
        for stream, gamma, follows in zip(self._streams, gammas, follow_episodes, strict=True):
            if follows:
                self.statistics.add(f"Policy/{stream.capitalize()} Gamma", gamma)

    def record_update(self, metrics: Mapping[str, float]) -> None:
        """Adds the finite metrics of one round of learning."""
        for tag, value in metrics.items():
            if tag != SKIPPED and math.isfinite(value):
                self.statistics.add(tag, value)
        if skipped := metrics.get(SKIPPED):
            self.statistics.add(SKIPPED, round(skipped), StatsAggregationMethod.SUM)

    def summarize(self, step: int, *, training: bool) -> Mapping[str, Statistic]:
        """Gives every sink the statistics since the last summary, and returns them."""
        seconds = self._timers.seconds
        shares = shares_between(self._seconds_at_last_summary, seconds)
        self._seconds_at_last_summary = seconds
        if shares:
            for tag, share in shares.by_tag.items():
                self.statistics.add(tag, share)
        summary = FullSummary(self._behavior, step, training, self._timers.elapsed, shares, self.statistics.take())
        for sink in self._sinks:
            sink.write(summary)
        return summary.statistics
