"""What a search for settings has found. It is kept as `study.json`, so that a report needs no Optuna."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pydantic

from jaxagents.metrics.intervals import is_clearly_higher, margin_of_difference
from jaxagents.results.versioned import read_versioned
from jaxagents.runtime.atomic import write_atomically
from jaxagents.wording import counted, number

FILE_NAME = "study.json"
FORMAT_VERSION = 1

State: TypeAlias = Literal["finished", "stopped early", "crashed", "interrupted", "running"]


@dataclass(frozen=True)
class Trial:
    number: int
    state: State
    settings: dict[str, Any]  # What it changes in the config, by dotted key. The start changes nothing.
    score: float | None
    curve: list[tuple[int, float]]  # The steps, and the scores on the way.
    error: str | None = None


@dataclass(frozen=True)
class Finalist:
    """A trial's settings, and their scores on fresh seeds."""

    trial: int
    settings: dict[str, Any]
    scores: list[float]

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def name(self) -> str:
        return f"Trial {self.trial}" if self.settings else "The config as it stood"


@dataclass(frozen=True)
class Study:
    """There are `finalists` once the search is over. The best of them comes first."""

    behavior: str
    measure: str
    trials: list[Trial]
    finalists: list[Finalist]
    format_version: int = FORMAT_VERSION

    @property
    def best(self) -> Finalist | None:
        return self.finalists[0] if self.finalists else None

    @property
    def start(self) -> Finalist | None:
        return next((each for each in self.finalists if not each.settings), None)

    @property
    def beats_start(self) -> bool:
        """Whether the best is better than the config as it stood, by Welch's 95% interval over the fresh seeds."""
        best, start = self.best, self.start
        return (
            best is not None and start is not None and is_clearly_higher(np.array(best.scores), np.array(start.scores))
        )

    @property
    def verdict(self) -> str:
        best, start = self.best, self.start
        if not best:
            return "The search is not over, so no settings are named yet."
        if best is start:
            return f"No trial beat the config as it stood, which scores {number(best.mean)} on fresh seeds. Keep it."
        scores = f"Trial {best.trial} scores {number(best.mean)} on {counted(len(best.scores), 'fresh seed')}"
        if not start or min(len(best.scores), len(start.scores)) < 2:
            return f"{scores}. Too few reruns finished to say whether that beats the config as it stood."
        gain = best.mean - start.mean
        margin = margin_of_difference(np.array(best.scores), np.array(start.scores))
        outcome = (
            "So it really is better." if self.beats_start else "So that may be luck, which more --reruns would tell."
        )
        return (
            f"{scores}, and the config as it stood {number(start.mean)}. The gain's 95% interval is "
            f"{number(gain - margin)} to {number(gain + margin)}. {outcome}"
        )

    def __repr__(self) -> str:
        changes = [f"    {key}: {value}" for key, value in (self.best.settings if self.best else {}).items()]
        return "\n".join([self.verdict, *changes])


def write_study(folder: Path, study: Study) -> None:
    write_atomically(folder / FILE_NAME, pydantic.TypeAdapter(Study).dump_json(study, indent=1))


def read_study(folder: Path) -> Study | None:
    return read_versioned(folder / FILE_NAME, Study, FORMAT_VERSION)
