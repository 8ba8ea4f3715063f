"""Resizing one axis of an array. A `source` gives for each new position the old one that it takes, or `NEW`."""

from collections.abc import Hashable, Mapping

import numpy as np

NEW = -1


def appended(before: int, now: int) -> np.ndarray:
    """Returns the source of an axis that has gained or lost positions at its end."""
    positions = np.arange(now)
    return np.where(positions < before, positions, NEW)


def repeated(before: int, now: int) -> np.ndarray:
    """Returns the source in which new units copy the old ones in turn.

    A layer that has doubled in this way has the same mean and variance, so a LayerNorm gives what it did.
    """
    return np.arange(now) % before


def nested(outer: np.ndarray, inner: np.ndarray, inner_before: int) -> np.ndarray:
    """Returns the source of two axes that are flattened into one."""
    is_new = (outer == NEW)[:, None] | (inner == NEW)
    return np.where(is_new, NEW, outer[:, None] * inner_before + inner).ravel()


def joined(sizes_before: Mapping[Hashable, int], parts: list[tuple[Hashable, np.ndarray]]) -> np.ndarray:
    """Returns the source of a concatenation. Each of its `parts` names the old part that its own source counts in."""
    starts = dict(zip(sizes_before, np.cumsum([0, *sizes_before.values()]), strict=False))
    sources = [
        np.where(source == NEW, NEW, source + starts[key]) if key in starts else np.full(len(source), NEW)
        for key, source in parts
    ]
    return np.concatenate([np.zeros(0, int), *sources])


def take(values: np.ndarray, source: np.ndarray, axis: int) -> np.ndarray:
    """Applies a source. New positions get zeros."""
    padding = [(0, 0)] * values.ndim
    padding[axis] = 0, 1
    return np.take(np.pad(values, padding), source, axis)


def told_apart(kernel: np.ndarray, before: int) -> np.ndarray:
    """Adds noise to a kernel's rows from `before` on, which read `repeated` units. It cancels among a unit's copies.

    Several copies that were read alike would get equal gradients, and so would stay equal for ever.
    """
    noise = np.random.default_rng(0).normal(0, 0.3 * kernel[:before].std(), kernel[before:].shape)
    for unit in range(min(before, len(noise))):
        noise[unit::before] -= noise[unit::before].mean(axis=0)
    return np.concatenate([kernel[:before], kernel[before:] + noise])
