"""Calling pure methods compiled, on few enough shapes: each new one costs a compilation."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_FASTEST = "philox4x32"
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # Where the processor has them. XLA stops at 256 bits.


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, in which plain keys draw from Philox.

    On the CPU, JAX's usual Threefry is a loop that takes longer to run than a small network, and long to compile.
    """

    @functools.wraps(function)
    def with_philox(*args: Any) -> Any:
        with jax.default_prng_impl(_FASTEST):
            return function(*args)

    options.setdefault("compiler_options", _WIDE_VECTORS)
    return jax.jit(with_philox, **options)


def divisible_randomness() -> Any:
    """A context for what may be spread over devices, where JAX 0.10 fails to compile Philox."""
    return jax.default_prng_impl("threefry2x32")


def _call(owner: Any, method: str, *args: Any) -> Any:
    with divisible_randomness() if getattr(owner, "on_several_devices", False) else contextlib.nullcontext():
        return getattr(owner, method)(*args)


call = jit(_call, static_argnums=(0, 1))  # Equal owners share their compilations.
call_donating = jit(_call, static_argnums=(0, 1), donate_argnums=3)  # The method's second argument is used up.
# Optimising a function that runs only once would take longer than it saves.
call_once = jit(_call, static_argnums=(0, 1), compiler_options={"xla_backend_optimization_level": 0})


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
