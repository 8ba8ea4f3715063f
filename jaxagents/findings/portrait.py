"""What a behavior saw, did and was paid, in a few numbers: for `check`, and as `scene.json` for reports."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from jaxagents.findings.evidence import Evidence, Range, SensorEvidence
from jaxagents.findings.transitions import FINGERPRINT, PEAK, has_values
from jaxagents.results.versioned import read_versioned
from jaxagents.wording import counted, number

FORMAT_VERSION = 1
ACTION_BINS = 10  # From -1 to 1.
_MOST_LINES = 16  # Of one sensor's values, of the actions, and of one branch's choices.


@dataclass(frozen=True)
class Spread:
    lowest: float
    mean: float
    highest: float

    @classmethod
    def of(cls, values: Range) -> Self | None:
        return cls(values.lowest, values.mean, values.highest) if values.count else None

    def __str__(self) -> str:
        if self.lowest == self.highest:
            return f"always {number(self.lowest)}"
        return f"{number(self.lowest)} to {number(self.highest)}, {number(self.mean)} on average"


@dataclass(frozen=True)
class SensorPortrait:
    """`lowest` and `highest` have an entry for each value of a vector, and are empty for other sensors."""

    name: str
    shape: list[int]
    changes: bool
    peak: float  # The largest magnitude.
    lowest: list[float]
    highest: list[float]

    @classmethod
    def of(cls, sensor: SensorEvidence) -> Self:
        shape = list(sensor.spec.shape)
        if not has_values(sensor.spec):
            return cls(sensor.name, shape, not sensor.constant[FINGERPRINT], float(sensor.highest[PEAK]), [], [])
        peak = float(np.maximum(-sensor.lowest, sensor.highest).max(initial=0))
        return cls(sensor.name, shape, not sensor.constant.all(), peak, sensor.lowest.tolist(), sensor.highest.tolist())

    @property
    def summary(self) -> str:
        if not self.lowest or not self.highest:
            return f"within ±{number(self.peak)}, and {'changing' if self.changes else 'never changing'}"
        constant = sum(low == high for low, high in zip(self.lowest, self.highest, strict=False))
        return _span(min(self.lowest), max(self.highest)) + (f", {constant} never changing" if constant else "")

    @property
    def spans(self) -> list[str]:
        """The range of each value."""
        return list(map(_span, self.lowest, self.highest))


@dataclass(frozen=True)
class Portrait:
    """The ranges are of all steps that were watched. The shares of the actions are of the latest stretch."""

    watched_steps: int
    episodes: int
    sensors: list[SensorPortrait]
    continuous: list[list[float]]  # For each action, the share of the steps in each of the `ACTION_BINS`.
    discrete: list[list[float]]  # For each branch, the share of each choice.
    rewards: Spread | None
    returns: Spread | None
    lengths: Spread | None

    @classmethod
    def of(cls, evidence: Evidence) -> Self | None:
        if not (steps := evidence.latest_steps):
            return None
        actions = np.nan_to_num(steps.action.continuous).clip(-1, 1)
        bins = [np.histogram(each, ACTION_BINS, (-1, 1))[0] for each in actions.T]
        branches = zip(steps.action.discrete.T, evidence.spec.action_spec.discrete_branches, strict=True)
        choices = [np.bincount(each, minlength=size) for each, size in branches]
        return cls(
            watched_steps=evidence.rewards.count,
            episodes=evidence.returns.count,
            sensors=list(map(SensorPortrait.of, evidence.sensors)),
            continuous=[(counts / steps.size).round(4).tolist() for counts in bins],
            discrete=[(counts / steps.size).round(4).tolist() for counts in choices],
            rewards=Spread.of(evidence.rewards),
            returns=Spread.of(evidence.returns),
            lengths=Spread.of(evidence.lengths),
        )

    def lines(self) -> Iterator[str]:
        """Describes it for the console."""
        for sensor in self.sensors:
            yield f"Sensor {sensor.name!r}, of {' x '.join(map(str, sensor.shape))} values: {sensor.summary}"
            if len(sensor.spans) <= _MOST_LINES:
                yield from (f"    {index}: {span}" for index, span in enumerate(sensor.spans))
        sizes = ", ".join(str(len(branch)) for branch in self.discrete[:_MOST_LINES])
        sizes += " and more" if len(self.discrete) > _MOST_LINES else ""
        branches = f"discrete branches of {sizes} choices" if self.discrete else "no discrete branch"
        yield f"Actions: {len(self.continuous)} continuous, and {branches}"
        yield f"Reward for a step: {self.rewards}"
        if self.episodes:
            yield f"Return of {counted(self.episodes, 'episode')}: {self.returns}"
            yield f"Decisions in an episode: {self.lengths}"
        else:
            yield "No episode has ended"


def as_document(portraits: Mapping[str, Portrait]) -> dict[str, object]:
    behaviors = {name: dataclasses.asdict(portrait) for name, portrait in portraits.items()}
    return {"format_version": FORMAT_VERSION, "behaviors": behaviors}


def to_bytes(portraits: Mapping[str, Portrait]) -> bytes:
    return json.dumps(as_document(portraits)).encode()


def read_portraits(path: Path) -> dict[str, Portrait]:
    @dataclass
    class Document:
        behaviors: dict[str, Portrait]

    document = read_versioned(path, Document, FORMAT_VERSION)
    return document.behaviors if document else {}


def _span(lowest: float, highest: float) -> str:
    return f"always {number(lowest)}" if lowest == highest else f"{number(lowest)} to {number(highest)}"
