"""The primitives that move numbers without changing them. A rule takes the builder and values, and returns values."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxagents.export.traced.values import (
    MIXES_AGENTS,
    Builder,
    Shape,
    UnsupportedUse,
    Value,
    holds_agents,
    tensor,
)


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _broadcast(build: Builder, x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], **_: Any) -> Value:
    held = [1] * len(shape)
    for axis, size in zip(broadcast_dimensions, x.held, strict=True):
        held[axis] = size
    source = build.reshape(x._replace(shape=x.held), held).source
    return Value(source, tuple(shape), tuple(held))


def _reshape(build: Builder, x: Value, *, new_sizes: Shape, dimensions: Any = None, **_: Any) -> Value:
    return build.reshape(build.transpose(x, dimensions or ()), new_sizes)


def _squeeze(build: Builder, x: Value, *, dimensions: Sequence[int]) -> Value:
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dimensions])


def _cut(build: Builder, x: Value, axis: int, start: int, stop: int) -> Value:
    if (start, stop) == (0, x.shape[axis]):
        return x
    if holds_agents(x.shape[axis]):
        raise UnsupportedUse(MIXES_AGENTS)
    name = build.graph.node("Slice", build.whole(x), axes=[axis], starts=[int(start)], ends=[int(stop)])
    return tensor(name, _with_size(x.shape, axis, stop - start))


def _slice(build: Builder, x: Value, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> Value:
    if any(stride != 1 for stride in strides or ()):
        raise UnsupportedUse("with a step other than 1")
    for axis, (start, stop) in enumerate(zip(start_indices, limit_indices, strict=True)):
        x = _cut(build, x, axis, start, stop)
    return x


def _dynamic_slice(build: Builder, x: Value, *starts: Value, slice_sizes: Shape) -> Value:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if start.number is None:
            raise UnsupportedUse("with an index that is computed")
        first = int(np.clip(start.number, 0, x.shape[axis] - size))
        x = _cut(build, x, axis, first, first + size)
    return x


def _split(build: Builder, x: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    return [_cut(build, x, axis, start, stop) for start, stop in itertools.pairwise(np.cumsum([0, *sizes]).tolist())]


def _unstack(build: Builder, x: Value, *, axis: int) -> list[Value]:
    return [_squeeze(build, part, dimensions=[axis]) for part in _split(build, x, sizes=[1] * x.shape[axis], axis=axis)]


def _concatenate(build: Builder, *values: Value, dimension: int) -> Value:
    parts = [value for value in values if value.shape[dimension]]
    if len(parts) == 1:
        return parts[0]
    if any(holds_agents(part.shape[dimension]) for part in parts):
        raise UnsupportedUse(MIXES_AGENTS)
    name = build.graph.node("Concat", *map(build.whole, parts), axis=dimension)
    return tensor(name, _with_size(parts[0].shape, dimension, sum(part.shape[dimension] for part in parts)))


def _stack(build: Builder, *values: Value, axis: int) -> Value:
    parts = [build.reshape(value, (*value.shape[:axis], 1, *value.shape[axis:])) for value in values]
    return _concatenate(build, *parts, dimension=axis)


def _tile(build: Builder, x: Value, *, reps: Sequence[int]) -> Value:
    for axis, count in enumerate(reps):
        x = _concatenate(build, *[x] * count, dimension=axis)
    return x


def pad(build: Builder, x: Value, fill: Value, *, padding_config: Sequence[tuple[int, int, int]]) -> Value:
    for axis, (before, after, between) in enumerate(padding_config):
        if between or min(before, after) < 0:
            raise UnsupportedUse("to pad between values, or by a negative amount")
        first, last = (
            _broadcast(build, fill, shape=_with_size(x.shape, axis, size), broadcast_dimensions=())
            for size in (before, after)
        )
        x = _concatenate(build, first, x, last, dimension=axis)
    return x


def _unchanged(_build: Builder, *values: Value, **_: Any) -> list[Value]:
    return list(values)


RULES: dict[str, Callable[..., Value | list[Value]]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "transpose": lambda build, x, *, permutation: build.transpose(x, permutation),
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "split": _split,
    "unstack": _unstack,
    "concatenate": _concatenate,
    "stack": _stack,
    "tile": _tile,
    "pad": pad,
    **dict.fromkeys(("copy", "name", "optimization_barrier", "stop_gradient"), _unchanged),
}
