"""Where a run's time went, from our timers or from ML-Agents' tree of them."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np
import pydantic

from jaxagents.metrics.time_shares import Shares

_WAITING = "Waiting for the scene"
_ACTING = "Choosing actions"
_LEARNING = "Learning"
_SAVING = "Saving"
_OTHER = "Starting up, and the rest"
_ACTIVITIES = {
    "environment": _WAITING,
    "decode": _ACTING,
    "act": _ACTING,
    "collect": _ACTING,
    "learn": _LEARNING,
    "device": "Playing and learning in one program",
    "meet": "Waiting for other hosts",
    "checkpoint": _SAVING,
    # These are ML-Agents'. A timer's time goes to the nearest of its ancestors that is listed.
    "env_step": _WAITING,
    "SubprocessEnvManager._take_step": _ACTING,
    "trainer_advance": _LEARNING,
    "RLTrainer._checkpoint": _SAVING,
}


class _Metadata(pydantic.BaseModel):
    stop_reason: str | None = None


class TimerNode(pydantic.BaseModel):
    """`timers.json`, or one of its parts."""

    total: pydantic.FiniteFloat = 0
    is_parallel: bool = False
    children: dict[str, "TimerNode"] = {}
    metadata: _Metadata = _Metadata()


def time_spent(timers: TimerNode | None, tables: Iterable[Mapping[str, np.ndarray]]) -> dict[str, float]:
    """Returns shares that sum to 1, largest first. Until a run has written its timers, its summaries stand in."""
    seconds: dict[str, float] = collections.defaultdict(float)
    if timers:
        _add_up(timers, _OTHER, seconds)
    else:
        for table in tables:
            for tag, activity in zip(Shares(0, 0, 0).by_tag, (_WAITING, _ACTING, _LEARNING), strict=True):
                seconds[activity] += float(np.nansum(table.get(tag, 0)))
    spent = {activity: amount for activity, amount in seconds.items() if amount > 0}
    return {activity: spent[activity] / sum(spent.values()) for activity in sorted(spent, key=lambda key: -spent[key])}


def _add_up(node: TimerNode, activity: str, seconds: dict[str, float]) -> None:
    """Timers of other processes ran beside these, and so take nothing from them."""
    serial = {name: child for name, child in node.children.items() if not child.is_parallel}
    seconds[activity] += node.total - sum(child.total for child in serial.values())
    for name, child in serial.items():
        _add_up(child, _ACTIVITIES.get(name, activity), seconds)
