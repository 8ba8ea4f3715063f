"""All that is remembered of one behavior for the rules. Its size does not grow with the run."""

import collections
import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxagents.findings.progress import Period, ReturnHistory
from jaxagents.findings.transitions import Transitions, has_values
from jaxagents.metrics.statistics import Episodes
from jaxagents.specs import BehaviorSpec, ObservationSpec, sensor_names

INSTANT = 3  # An episode of at most so many decisions has ended at once.
RECENT_UPDATES = 8
_LARGEST_REWARDS = 3
_MOST_QUANTILE_ROWS = 1024
_FIRST_EPISODES = 30
_ENDED_SHARE = 0.75
OUTLIER_RATIO = 1e4  # Between one value and the usual ones.


class Range:
    """The count, the extremes and the mean of some numbers."""

    def __init__(self) -> None:
        self.count = 0
        self.lowest = math.inf
        self.highest = -math.inf
        self._total = 0.0

    def add(self, values: np.ndarray) -> None:
        if numbers := values.tolist():  # There are mostly only a few, for which NumPy is slower.
            self.count += len(numbers)
            self.lowest = min(self.lowest, *numbers)
            self.highest = max(self.highest, *numbers)
            self._total += sum(numbers)

    @property
    def mean(self) -> float:
        return self._total / self.count

    @property
    def peak(self) -> float:
        """The largest magnitude, or 0 if there are no numbers."""
        return max(-self.lowest, self.highest, 0)

    @property
    def is_flat(self) -> bool:
        """Whether all are equal, but for the rounding of a long sum."""
        return bool(self.count) and self.highest - self.lowest <= 1e-4 * self.peak


class SensorEvidence:
    """The statistics [V] of each column of a sensor's digest."""

    def __init__(self, name: str, spec: ObservationSpec) -> None:
        self.name = name
        self.spec = spec
        width = spec.shape[0] if has_values(spec) else 2
        self.lowest = np.full(width, np.inf)
        self.highest = np.full(width, -np.inf)
        # Of the latest steps: the range that holds 98% of them, and whether over half have one and the same value.
        self.usual_low = np.zeros(width)
        self.usual_high = np.zeros(width)
        self.rests = np.ones(width, bool)
        self.normalizer_deviation: np.ndarray | None = None

    def add(self, obs: np.ndarray, next_obs: np.ndarray) -> None:
        self.lowest = np.minimum.reduce([self.lowest, obs.min(axis=0), next_obs.min(axis=0)])
        self.highest = np.maximum.reduce([self.highest, obs.max(axis=0), next_obs.max(axis=0)])
        sample = obs[:: math.ceil(len(obs) / _MOST_QUANTILE_ROWS)].astype(np.float64)
        ordered = np.sort(_without_stand_ins(sample), axis=0)
        count = len(ordered)
        self.usual_low = ordered[count // 100]
        self.usual_high = ordered[-1 - count // 100]
        self.rests = (ordered == ordered[count // 2]).mean(axis=0) >= 0.5

    @property
    def constant(self) -> np.ndarray:
        return self.lowest == self.highest


def _without_stand_ins(values: np.ndarray) -> np.ndarray:
    """Replaces a huge value that stands for "nothing", however often it comes, with its column's smallest."""
    sizes = np.abs(values)
    largest = sizes.max(axis=0)
    others = np.where(sizes < largest, sizes, 0).max(axis=0)
    stands_in = (sizes == largest) & (largest > OUTLIER_RATIO * np.maximum(others, 1))
    return np.where(stands_in, np.take_along_axis(values, sizes.argmin(axis=0)[None], axis=0), values)


class Stretch(NamedTuple):
    """How some consecutive steps went."""

    entropy: float
    step_reward: float  # The mean reward of the steps that did not end an episode.
    endings: int  # Those by EndEpisode, and not by Max Step.
    ending_reward: float  # Their mean.
    paid_endings: int  # Those with a positive reward.

    @classmethod
    def of(cls, steps: Transitions) -> "Stretch":
        last_rewards = steps.reward[steps.terminated]
        return cls(
            entropy=float(steps.entropy.mean()),
            step_reward=_mean_or_zero(steps.reward[~steps.terminated]),
            endings=len(last_rewards),
            ending_reward=_mean_or_zero(last_rewards),
            paid_endings=int((last_rewards > 0).sum()),
        )


class Evidence:
    """It is told of every episode and every update, but of only some stretches of steps."""

    def __init__(self, spec: BehaviorSpec, first_step: int = 0) -> None:
        self.spec = spec
        self.sensors = list(map(SensorEvidence, sensor_names(spec), spec.observation_specs))
        self.rewards = Range()  # Its count is that of the steps that were watched.
        self.largest_rewards = np.zeros(_LARGEST_REWARDS)  # Their magnitudes, in rising order.
        self.first_stretch: Stretch | None = None
        self.latest_stretch: Stretch | None = None
        self.latest_steps: Transitions | None = None

        self.returns = Range()
        self.lengths = Range()
        self.instant_returns = Range()
        self.history = ReturnHistory(first_step)
        self.start: Period | None = None  # The first episodes, once there are enough of them.

        self.updates = 0
        self._recent_updates: collections.deque[Mapping[str, float]] = collections.deque(maxlen=RECENT_UPDATES)

    def add_steps(self, steps: Transitions) -> None:
        for sensor, obs, next_obs in zip(self.sensors, steps.obs, steps.next_obs, strict=True):
            sensor.add(obs, next_obs)
        self.rewards.add(steps.reward)
        self.largest_rewards = np.sort(np.append(self.largest_rewards, np.abs(steps.reward)))[-_LARGEST_REWARDS:]
        self.latest_steps = steps
        self.latest_stretch = Stretch.of(steps)
        self.first_stretch = self.first_stretch or self.latest_stretch

    @property
    def sees_nothing(self) -> bool:
        """Whether no observation has ever changed."""
        return all(sensor.constant.all() for sensor in self.sensors)

    def add_episodes(self, step: int, episodes: Episodes) -> None:
        lengths = np.asarray(episodes.length)
        returns = np.add(episodes.reward, episodes.group_reward, dtype=np.float64)
        if not len(returns):
            return
        self.returns.add(returns)
        self.lengths.add(lengths)
        self.instant_returns.add(returns[lengths <= INSTANT])
        self.history.add(step, returns, lengths)
        if not self.start and self.episodes_are_typical(step):
            self.start = self.history.whole()._replace(step=step)

    def episodes_are_typical(self, step: int) -> bool:
        """Whether enough of the lesson's episodes have ended. With many agents, the first are only the quick ones."""
        whole = self.history.whole()
        steps = step - self.history.first_step
        return whole.episodes >= _FIRST_EPISODES and whole.episodes * whole.length >= _ENDED_SHARE * steps

    def add_update(self, metrics: Mapping[str, float]) -> None:
        self.updates += 1
        self._recent_updates.append(metrics)

    def start_lesson(self, step: int) -> None:
        """Returns from other lessons do not compare."""
        self.history = ReturnHistory(step)
        self.start = None

    def recent(self, tag: str) -> float | None:
        """Returns a metric's median over the latest updates, or None if too few of them have it."""
        values = [metrics[tag] for metrics in self._recent_updates if math.isfinite(metrics.get(tag, math.nan))]
        return statistics.median(values) if len(values) >= RECENT_UPDATES // 2 else None


def _mean_or_zero(values: np.ndarray) -> float:
    return float(values.mean(dtype=np.float64)) if len(values) else 0.0
