"""How a behavior's training went, in a sentence or two."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxagents.findings.finding import warnings_among
from jaxagents.metrics.curves import STEP
from jaxagents.metrics.statistics import ELO
from jaxagents.report.stored_run import RETURN, StoredRun
from jaxagents.wording import counted, number

_PARTS = 10
_FEWEST_SUMMARIES = 4


class Verdict(NamedTuple):
    mood: str  # `good`, `bad` or `open`.
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"


def final_value(table: Mapping[str, np.ndarray], tag: str = RETURN) -> float | None:
    """Returns the mean of the summaries in the last tenth of the steps."""
    steps, values = known_values(table, tag)
    return float(values[steps >= 0.9 * steps[-1]].mean()) if len(values) else None


def known_values(table: Mapping[str, np.ndarray], tag: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the steps and the values of the summaries that have this tag."""
    values = table.get(tag, np.full(len(table[STEP]), np.nan))
    known = np.isfinite(values) & (table[STEP] >= 0)
    return table[STEP][known], values[known]


def verdict_on(run: StoredRun, behavior: str) -> Verdict:
    course = _course(run.curves[behavior])
    if warnings := warnings_among(run.findings_of(behavior)):
        return Verdict("bad", f"{counted(len(warnings), 'warning')} to look into.", course.detail)
    return course


def _course(table: Mapping[str, np.ndarray]) -> Verdict:
    """Judges by the summaries alone, so that it also serves runs that recorded no findings."""
    tag, measure = (ELO, "Elo") if ELO in table else (RETURN, "mean return")
    _, values = known_values(table, tag)
    last = final_value(table, tag)
    if last is None:
        return Verdict("open", "No return to show yet.", "No summary holds an episode that has ended.")
    if len(values) < _FEWEST_SUMMARIES:
        detail = f"The {measure} is {number(last)}. More episodes, or a lower summary_freq, would show its course."
        return Verdict("open", "Too few summaries to tell.", detail)
    first = float(values[0])
    parts = [float(part.mean()) for part in np.array_split(values, min(_PARTS, len(values)))]
    best = max(parts)
    # Neighbouring summaries differ mostly by chance. A steady rise is taken out, and the median ignores a leap.
    changes = np.diff(values)
    noise = 3 * float(np.median(np.abs(changes - np.median(changes)))) + 1e-3 * abs(first)
    went = f"The {measure} went from {number(first)} in the first summary to {number(last)}"
    if _changes_lessons(table):
        return Verdict("open", "It has moved through its lessons.", f"{went}, but those of different lessons differ.")
    if best - first > noise and best - last > max(noise, 0.5 * (best - first)):
        return Verdict("bad", "It learnt, and then got worse.", f"{went}, by way of {number(best)}.")
    if last - first <= noise:
        return Verdict("open", "No progress since the first summary.", f"{went}.")
    if last - parts[len(parts) * 7 // 10 - 1] > max(noise / 2, 0.05 * (last - first)):
        return Verdict("good", "It is learning, and more steps should help.", f"{went}, and was still rising.")
    return Verdict("good", "It has learnt, and has levelled off.", f"{went}.")


def _changes_lessons(table: Mapping[str, np.ndarray]) -> bool:
    lessons = [known_values(table, tag)[1] for tag in table if tag.startswith("Environment/Lesson Number/")]
    return any(len(np.unique(numbers)) > 1 for numbers in lessons)
