"""Values that gather between two summaries, and the console's line for a summary."""

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxagents.env.unity.channels import StatsAggregationMethod as Method

REWARD, LENGTH, ENTROPY = "Environment/Cumulative Reward", "Environment/Episode Length", "Policy/Entropy"
GROUP_REWARD, ELO = "Environment/Group Cumulative Reward", "Self-play/ELO"
LAG = "Performance/Policy Lag"  # How many steps were played while an update was being computed.


class Summary(NamedTuple):
    """What a callback is told, every `summary_freq` steps."""

    behavior: str
    step: int
    values: dict[str, float]  # By TensorBoard tag.


Callback: TypeAlias = Callable[[Summary], object]  # True stops the run.


class Statistic(NamedTuple):
    values: np.ndarray
    method: Method

    @property
    def scalar(self) -> float:
        return float(self.values.sum() if self.method is Method.SUM else self.values.mean())


class Window:
    """The latest finite values of one tag, whichever summaries they fall in."""

    def __init__(self, size: int) -> None:
        self.values: collections.deque[float] = collections.deque(maxlen=size)
        self.seen = 0

    def add(self, values: Any) -> None:
        finite = np.extract(np.isfinite(values), values).tolist()
        self.values.extend(finite)
        self.seen += len(finite)


class Statistics:
    def __init__(self, windows: Mapping[str, Window]) -> None:
        self._windows = windows
        self._values: dict[str, list[Any]] = {}
        self._methods: dict[str, Method] = {}
        self._unshared: list[tuple[str, Any, Method, bool]] = []

    def observe(self, tag: str, values: Any, method: Method = Method.AVERAGE, *, stale: bool = False) -> None:
        """What only this host has seen. It counts once `unshared` has given it to every host's `hear`."""
        self._unshared.append((tag, values, method, stale))

    def unshared(self) -> list[tuple[str, Any, Method, bool]]:
        observed, self._unshared = self._unshared, []
        return observed

    def hear(self, observed: Iterable[tuple[str, Any, Method, bool]]) -> None:
        for tag, values, method, stale in observed:
            self.add(tag, values, Method(method), stale=stale)

    def add(self, tag: str, values: Any, method: Method = Method.AVERAGE, *, stale: bool = False) -> None:
        """Adds a number, or an array of them. Those from before the current lessons are `stale`, and end none."""
        if method is Method.MOST_RECENT:
            self._values.pop(tag, None)
        self._values.setdefault(tag, []).append(values)
        self._methods[tag] = method
        if tag in self._windows and not stale:
            self._windows[tag].add(values)

    def take(self) -> dict[str, Statistic]:
        """Every tag that has values, which are then forgotten."""
        joined = {tag: np.concatenate(parts, axis=None, dtype=np.float64) for tag, parts in self._values.items()}
        self._values = {}
        return {tag: Statistic(values, self._methods[tag]) for tag, values in joined.items() if len(values)}


def summary_line(name: str, step: int, elapsed: float, summary: Mapping[str, Statistic], training: bool) -> str:
    """In ML-Agents' format, which users' scripts parse."""
    fields = [name, f"Step: {step}", f"Time Elapsed: {elapsed:.3f} s"]
    if REWARD not in summary:
        fields.append("No episode was completed since last summary")
    else:
        fields.append(f"Mean Reward: {summary[REWARD].scalar:.3f}")
        if GROUP_REWARD in summary:
            fields.append(f"Mean Group Reward: {summary[GROUP_REWARD].scalar:.3f}")
        else:
            fields.append(f"Std of Reward: {summary[REWARD].values.std():.3f}")
    fields.append("Training" if training else "Not Training")
    if ELO in summary:
        fields.append(f"ELO: {summary[ELO].scalar:.3f}")
    return ". ".join(fields) + "."
