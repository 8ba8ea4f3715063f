"""Values that gather between two summaries, and the console's line for a summary."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxagents.env.unity.channels import StatsAggregationMethod as Method

REWARD, LENGTH, ENTROPY = "Environment/Cumulative Reward", "Environment/Episode Length", "Policy/Entropy"


class Statistic(NamedTuple):
    values: np.ndarray
    method: Method

    @property
    def scalar(self) -> float:
        return float(self.values.sum() if self.method is Method.SUM else self.values.mean())


class Statistics:
    def __init__(self) -> None:
        self._values: dict[str, list[Any]] = {}
        self._methods: dict[str, Method] = {}

    def add(self, tag: str, values: Any, method: Method = Method.AVERAGE) -> None:
        """Adds a number, or an array of them."""
        if method is Method.MOST_RECENT:
            self._values.pop(tag, None)
        self._values.setdefault(tag, []).append(values)
        self._methods[tag] = method

    def take(self) -> dict[str, Statistic]:
        """Every tag that has values, which are then forgotten."""
        joined = {tag: np.concatenate(parts, axis=None, dtype=np.float64) for tag, parts in self._values.items()}
        self._values = {}
        return {tag: Statistic(values, self._methods[tag]) for tag, values in joined.items() if len(values)}


def summary_line(name: str, step: int, elapsed: float, summary: Mapping[str, Statistic], training: bool) -> str:
    """In ML-Agents' format, which users' scripts parse."""
    fields = [name, f"Step: {step}", f"Time Elapsed: {elapsed:.3f} s"]
    if REWARD in summary:
        fields += [f"Mean Reward: {summary[REWARD].scalar:.3f}", f"Std of Reward: {summary[REWARD].values.std():.3f}"]
    else:
        fields.append("No episode was completed since last summary")
    return ". ".join([*fields, "Training." if training else "Not Training."])
