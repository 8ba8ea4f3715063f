"""Calling pure methods compiled, on few enough shapes: each new one costs a compilation."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters import partial_eval

_FASTEST = "philox4x32"
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # Where the processor has them. XLA stops at 256 bits.
# A run traces about six programs. A large one takes 1,500 memory mappings, and Linux allows a process 65,530.
MOST_KEPT_PROGRAMS = 48
_programs_traced = 0


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles like `jax.jit`, but plain keys draw from Philox, and by default products have full precision.

    On the CPU, JAX's usual Threefry is a loop that takes longer to run than a small network, and long to compile.
    A TPU would round products to bfloat16, and a recent GPU to TF32. Actions that a CPU chose would then have other
    probabilities in the update, and the exported model would differ from the one that was trained.
    """

    @functools.wraps(function)
    def with_our_defaults(*args: Any) -> Any:
        global _programs_traced
        _programs_traced += 1
        precision = jax.default_matmul_precision.value or "highest"
        with jax.default_prng_impl(_FASTEST), jax.default_matmul_precision(precision):
            return function(*args)

    options.setdefault("compiler_options", _WIDE_VECTORS)
    return jax.jit(with_our_defaults, **options)


def free_old_programs() -> None:
    """Empties JAX's caches once they hold many of our programs. A run that repeats an earlier one adds none."""
    global _programs_traced
    if _programs_traced > MOST_KEPT_PROGRAMS:
        _programs_traced = 0
        jax.clear_caches()


def divisible_randomness() -> Any:
    """Returns a context for what may be divided among devices, where JAX 0.10 fails to compile Philox."""
    return jax.default_prng_impl("threefry2x32")


def _run(function: Callable[..., Any], owner: Any, *args: Any) -> Any:
    with divisible_randomness() if getattr(owner, "on_several_devices", False) else contextlib.nullcontext():
        return function(owner, *args)


def _zeros_like_result(result: Any, sharding: jax.sharding.Sharding) -> Any:
    zeros = np.zeros(result.shape, result.dtype)
    return jax.device_put(zeros, sharding) if sharding.num_devices > 1 else zeros


class MethodCompiler:
    """Calls a bound method compiled. The method's owner is static, so it must hash.

    Bound methods compare their owners by identity. Taking one apart lets equal owners share their compilations.
    """

    def __init__(self, **options: Any) -> None:
        self._compiled = jit(_run, static_argnums=(0, 1), **options)

    def __call__(self, method: Any, *args: Any) -> Any:
        return self._compiled(method.__func__, method.__self__, *args)

    def trace(self, method: Any, *args: Any) -> Any:
        return self._compiled.trace(method.__func__, method.__self__, *args)

    def rehearse(self, method: Any, *args: Any) -> Any:
        """Compiles the call without running it, and returns zeros in place of its result."""
        lowered = self.trace(method, *args).lower()
        return jax.tree.map(_zeros_like_result, lowered.out_info, lowered.compile().output_shardings)

    def result_shapes(self, method: Any, *args: Any) -> Any:
        """Traces the call without running it. The real call then reuses the trace."""
        return self._compiled.eval_shape(method.__func__, method.__self__, *args)


call = MethodCompiler()
call_donating = MethodCompiler(donate_argnums=3)  # The method's second argument is used up.


def call_once(method: Any, *args: Any) -> Any:
    """Runs what the result needs of a traced method, one operation at a time.

    This is for drawing weights. As one program, each array would get code of its own, and here equal shapes share it.
    """
    traced = call.trace(method, *args)
    closed = traced.jaxpr
    needed, _ = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
    results = jaxpr_as_fun(ClosedJaxpr(needed, closed.consts))(*jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), map(jnp.asarray, results))


def power_of_two(count: int) -> int:
    """Returns the smallest power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def pad(values: np.ndarray, length: int) -> np.ndarray:
    """Adds rows of zeros until there are `length`."""
    if len(values) == length:
        return values
    padded = np.zeros((length, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded
