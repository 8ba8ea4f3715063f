"""Calling pure methods compiled, on few enough shapes: each new one costs a compilation."""

import functools
from typing import Any

import jax
import numpy as np


@functools.partial(jax.jit, static_argnums=(0, 1))
def call(owner: Any, method: str, *args: Any) -> Any:
    """Equal owners share their compilations, so a second run in one process starts at once."""
    return getattr(owner, method)(*args)


def power_of_two(count: int) -> int:
    """The smallest that is at least `count`."""
    return 1 << (count - 1).bit_length()


def pad(values: np.ndarray, length: int) -> np.ndarray:
    """With rows of zeros."""
    if len(values) == length:
        return values
    padded = np.zeros((length, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded
