"""Carrying over the layers that give actions, or values of actions. What is new starts neutral."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from jaxagents.growth.axes import appended, take
from jaxagents.nets.actions import ACTION_RANGE
from jaxagents.specs import ActionSpec

_TANH_SLOPE = 1.35  # With this factor, tanh stays within 0.13 of clipping to ±1.


def action_head(path: str, shape: tuple[int, ...], saved: Mapping[str, np.ndarray]) -> np.ndarray:
    """Returns an array of an `ActionHead` that has a layer for each branch. Paths are those below `head/`."""
    old = saved.get(path)
    if old is None:
        return np.zeros(shape, np.float32)
    if re.match(r"branches_\d+/", path):
        return _with_rows(old @ _choices(old.shape[-1], shape[-1]), shape)
    return _with_rows(take(old, appended(old.shape[-1], shape[-1]), -1), shape)


def with_other_squashing(head: Mapping[str, np.ndarray], *, squashed: bool) -> dict[str, np.ndarray]:
    """Turns the arrays of a head that clips into those of one that squashes, or back.

    A deviation that depended on the observation cannot be kept, and starts anew.
    """
    factor = _TANH_SLOPE / ACTION_RANGE if squashed else ACTION_RANGE / _TANH_SLOPE
    converted = {path: factor * values if path.startswith("mean/") else values for path, values in head.items()}
    if squashed and "log_std" in head:
        converted["spread/bias"] = head["log_std"] + math.log(factor)
    return converted


def value_head(old: np.ndarray, shape: tuple[int, ...], before: ActionSpec, now: ActionSpec) -> np.ndarray | None:
    """Returns an array of one reward stream's layer. Its outputs tell which kind of critic it belongs to."""
    had, has = before.discrete_branches, now.discrete_branches
    outputs = old.shape[-1], shape[-1]
    if outputs == (1, 1) and 1 not in (sum(had), sum(has)):
        return _with_rows(old, shape)
    if outputs == (1 + sum(had), 1 + sum(has)):  # A value, and then advantages, which are 0 in a new branch.
        return _with_rows(np.concatenate([old[..., :1], old[..., 1:] @ _branches(had, has)], axis=-1), shape)
    if outputs == (max(1, sum(had)), max(1, sum(has))):  # Q itself, which in a new branch is the first one's mean.
        had, has = had or (1,), has or (1,)
        mixture = _branches(had, has)
        mixture[: had[0], sum(has[: len(had)]) :] = 1 / had[0]
        return _with_rows(old @ mixture, shape)
    return old if old.shape == shape else None


def _choices(before: int, now: int) -> np.ndarray:
    """Returns the matrix [before, now] that keeps the old choices, and makes each new one their mean."""
    mixture = np.eye(before, now, dtype=np.float32)
    mixture[:, before:] = 1 / before
    return mixture


def _branches(before: Sequence[int], now: Sequence[int]) -> np.ndarray:
    """Returns the same for all branches end to end, with zeros for a new one."""
    mixture = np.zeros((sum(before), sum(now)), np.float32)
    for branch, (had, has) in enumerate(zip(before, now, strict=False)):
        row, column = sum(before[:branch]), sum(now[:branch])
        mixture[row : row + had, column : column + has] = _choices(had, has)
    return mixture


def _with_rows(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A kernel ignores the features of new units."""
    return take(values, appended(len(values), shape[0]), 0) if values.ndim == 2 else values
