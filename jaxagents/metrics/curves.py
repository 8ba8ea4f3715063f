"""A run's statistics as a table and as a picture."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxagents.metrics.intervals import margin_of_mean

STEP = "step"


def as_table(summaries: Mapping[int, Mapping[str, float]]) -> dict[str, np.ndarray]:
    """Returns one column for the step and one for each tag, with NaN where a summary lacks it."""
    steps = sorted(summaries)
    tags = sorted({tag for values in summaries.values() for tag in values})
    columns = {tag: np.array([summaries[step].get(tag, np.nan) for step in steps]) for tag in tags if tag != STEP}
    return {STEP: np.array(steps, np.int64), **columns}


def plot(panels: Mapping[str, Iterable[tuple[str, np.ndarray, np.ndarray]]]) -> Any:
    """Draws a Matplotlib figure with a panel for each title. A curve is a label, steps, and values [runs, steps]."""
    from matplotlib import pyplot  # It is slow to import.

    figure, axes = pyplot.subplots(1, len(panels), figsize=(5 * len(panels), 3.5), squeeze=False, layout="constrained")
    for axis, (title, curves) in zip(axes[0], panels.items(), strict=True):
        for label, steps, values in curves:
            known = np.isfinite(values).any(axis=0)
            steps = steps[known]
            values = values[:, known]
            mean = np.nanmean(values, axis=0)
            (line,) = axis.plot(steps, mean, label=label.replace("$", r"\$"))
            if len(values) > 1:
                margins = np.array([_margin(column) for column in values.T])
                axis.fill_between(steps, mean - margins, mean + margins, color=line.get_color(), alpha=0.2)
        axis.set(title=title.replace("$", r"\$"), xlabel="Step")
        axis.legend()
    pyplot.close(figure)  # A notebook then shows it once, as the cell's value.
    return figure


def _margin(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return margin_of_mean(known) if len(known) > 1 else np.nan
