"""Curves as SVG that can stand inside a page. It holds no text of the user's, and reads well on light and dark."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxagents.metrics.intervals import margin_of_mean
from jaxagents.report.verdict import known_values

COLOURS = "#2f7ed8", "#e8710a", "#1a9e77", "#d6457d", "#9467dd", "#b8960c", "#18a5b8", "#a0714f"
OTHERS_COLOUR = "#999999"
_GREY = "#808590"
_MOST_POINTS = 200
_LARGEST = 1e30  # Beyond this, the arithmetic of the axes could overflow.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxagents",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "axes.grid": True,
    "grid.color": _GREY,
    "grid.alpha": 0.2,
    "axes.formatter.useoffset": False,
}


class Curve(NamedTuple):
    steps: np.ndarray
    mean: np.ndarray
    margin: np.ndarray | None  # Half the width of the 95% interval, if it is the mean of several runs.


def colour_of(rank: int) -> str:
    return COLOURS[rank] if rank < len(COLOURS) else OTHERS_COLOUR


def curve_of(tables: Sequence[Mapping[str, np.ndarray]], tag: str) -> Curve | None:
    """Several runs are averaged at each step over those that have got so far, and the interval ends with the first."""
    runs = [_thinned(*known_values(table, tag)) for table in tables]
    runs = [(steps, values) for steps, values in runs if len(steps)]
    if len(runs) < 2:
        return Curve(*runs[0], None) if runs else None
    grid, _ = _thinned(*[np.unique(np.concatenate([steps for steps, _ in runs]))] * 2)
    values = np.array([np.interp(grid, steps, values, left=np.nan, right=np.nan) for steps, values in runs])
    covered = np.isfinite(values).any(axis=0)
    return Curve(grid[covered], np.nanmean(values[:, covered], axis=0), margin_of_mean(values[:, covered]))


def draw(curves: Sequence[Curve | None], *, wide: bool = False) -> Markup:
    """The curves come in the order of their rank, which gives them their colours."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure((10.5, 3.1) if wide else (3.5, 2.0))
        left = 0.06 if wide else 0.17
        axes = figure.add_axes((left, 0.13, 0.97 - left, 0.8))
        ranked = [(rank, curve) for rank, curve in reversed(list(enumerate(curves))) if curve]
        for rank, curve in ranked:
            marker = "o" if len(curve.steps) < 3 else None
            axes.plot(curve.steps, curve.mean, color=colour_of(rank), linewidth=1.8 if wide else 1.3, marker=marker)
        low, high = axes.get_ylim()
        for rank, (steps, mean, margin) in ranked:
            if margin is not None:
                axes.fill_between(steps, mean - margin, mean + margin, color=colour_of(rank), alpha=0.18, linewidth=0)
        # The interval of two seeds can be so wide that it would flatten the curves.
        wide_low, wide_high = axes.get_ylim()
        axes.set_ylim(max(wide_low, low - (high - low) / 4), min(wide_high, high + (high - low) / 4))
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator(8 if wide else 4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5 if wide else 4))
        text = io.StringIO()
        figure.savefig(
            text, format="svg", transparent=True, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return Markup("<svg" + text.getvalue().partition("<svg")[2])


def _thinned(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Averages neighbouring points until few enough are left."""
    values = values.clip(-_LARGEST, _LARGEST)
    if len(steps) <= _MOST_POINTS:
        return steps, values
    starts = np.linspace(0, len(steps), _MOST_POINTS, endpoint=False).astype(int)
    counts = np.diff(starts, append=len(steps))
    return np.add.reduceat(steps, starts) / counts, np.add.reduceat(values, starts) / counts
