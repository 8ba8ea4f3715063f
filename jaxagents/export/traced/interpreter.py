"""Walks a function's jaxpr. What does not depend on the inputs is computed now, and the rest becomes nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxagents.errors import ExportError
from jaxagents.export.graph import Graph
from jaxagents.export.traced import arithmetic, layout, sums
from jaxagents.export.traced.values import (
    AGENTS,
    Builder,
    Shape,
    UnsupportedUse,
    Value,
    constant,
    holds_agents,
    tensor,
)

# These only wrap a function, which they hold under one of the keys.
_CALLS = {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "pjit", "remat2"}
_FUNCTION_KEYS = "jaxpr", "call_jaxpr", "fun_jaxpr"
_EXACT_FOR_COUNTS = {"add", "sub", "mul", "neg", "abs", "max", "min", "select_n"}  # Floats give the same results.
_RULES = layout.RULES | sums.RULES


def translate(graph: Graph, function: Callable[..., Any], inputs: Sequence[tuple[str, Shape]], owner: str) -> list[str]:
    """Adds nodes that compute `function`, and returns the names of its results.

    Args:
        graph: Gets the nodes.
        function: Takes and returns float arrays [agents, ...].
        inputs: Each tensor's name, and its shape for one agent.
        owner: What to call the function in a refusal.
    """
    values = [tensor(name, (AGENTS, *shape)) for name, shape in inputs]
    traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(value.shape, jnp.float32) for value in values))
    build = Builder(graph, next(value for value in values if all(value.shape)))
    graph.has_translated_part = True
    try:
        return [build.whole(value) for value in _run(build, traced, values)]
    except UnsupportedUse as error:
        raise ExportError(f"{owner} cannot be exported to ONNX: it uses {error}.") from None


def _run(build: Builder, function: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(function, "jaxpr", function)
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, values in zip(jaxpr.constvars, getattr(function, "consts", ()), strict=True):
        known[variable] = constant(_in_numpy(values))

    def read(variable: Any) -> Value:
        if not isinstance(variable, Literal):
            return known[variable]
        kind: Any = variable.aval
        return constant(np.asarray(variable.val, kind.dtype))

    for equation in _needed(jaxpr):
        operands = list(map(read, equation.invars))
        name = equation.primitive.name
        if name in _CALLS:
            inner = next(equation.params[key] for key in _FUNCTION_KEYS if key in equation.params)
            results = _run(build, inner, operands)
        else:
            try:
                results = _apply(build, equation, operands)
            except UnsupportedUse as error:
                raise UnsupportedUse(f"the primitive {name!r} {error}") from None
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _needed(jaxpr: Any) -> list[Any]:
    """Returns the equations on which the results depend."""
    wanted = set(map(id, jaxpr.outvars))
    needed = []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]


def _apply(build: Builder, equation: Any, operands: list[Value]) -> list[Value]:
    name = equation.primitive.name
    results = [variable.aval for variable in equation.outvars]
    if not any(all(result.shape) for result in results):
        return [constant(np.zeros(result.shape, result.dtype)) for result in results]
    if any(_is_random_key(variable.aval) for variable in equation.invars):
        raise UnsupportedUse("for random numbers")
    if name in arithmetic.RULES:
        return [_elementwise(build, equation, operands)]
    sizes = [size for each in (*operands, *results) for size in each.shape]
    if all(each.constant is not None for each in operands) and not any(map(holds_agents, sizes)):
        arrays = [np.broadcast_to(each.source, each.shape) for each in operands]
        return [
            constant(_in_numpy(each)) for each in jax.tree.leaves(equation.primitive.bind(*arrays, **equation.params))
        ]
    if name not in _RULES:
        raise UnsupportedUse("on what the agent observes, and no operator of Unity's stands for that")
    translated = _RULES[name](build, *operands, **equation.params)
    return [translated] if isinstance(translated, Value) else translated


def _elementwise(build: Builder, equation: Any, operands: list[Value]) -> Value:
    name = equation.primitive.name
    result = equation.outvars[0].aval
    if name == "select_n" and operands[0].number is not None:
        return operands[1 + int(operands[0].number)]
    held = np.broadcast_shapes((1,) * len(result.shape), *(each.held for each in operands))
    if all(each.constant is not None for each in operands):
        arrays = [np.broadcast_to(each.source, held if each.shape else ()) for each in operands]
        return Value(np.asarray(equation.primitive.bind(*arrays, **equation.params)), result.shape, held)
    given = equation.invars[-1].aval.dtype
    converts = name == "convert_element_type"
    if converts and result.dtype == np.bool_ and given != np.bool_:
        return Value(arithmetic.RULES["ne"](build, operands[0], constant(np.zeros(()))), result.shape, held)
    stays_whole = name in _EXACT_FOR_COUNTS or (converts and not jnp.issubdtype(given, jnp.floating))
    if result.dtype not in (np.float32, bool) and not (jnp.issubdtype(result.dtype, jnp.signedinteger) and stays_whole):
        raise UnsupportedUse(f"for {result.dtype.name} values")
    return Value(arithmetic.RULES[name](build, *operands, **equation.params), result.shape, held)


def _is_random_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _in_numpy(array: Any) -> np.ndarray:
    """A key has no NumPy form. Zeros stand in for it, since any use of it is refused."""
    return np.zeros(array.shape) if _is_random_key(array) else np.asarray(array)
