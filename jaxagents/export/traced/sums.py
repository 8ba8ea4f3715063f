"""The primitives that combine many numbers into one: products of matrices, convolutions, pooling and reductions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxagents.export.traced.layout import pad
from jaxagents.export.traced.values import (
    MIXES_AGENTS,
    Builder,
    Shape,
    UnsupportedUse,
    Value,
    constant,
    holds_agents,
    tensor,
)


def _reduction(operator: str) -> Callable[..., Value]:
    def rule(build: Builder, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
        if any(holds_agents(x.shape[axis]) for axis in axes):
            raise UnsupportedUse(MIXES_AGENTS)
        if not axes:
            return x
        name = build.graph.node(operator, build.whole(x), axes=list(axes), keepdims=0)
        return tensor(name, [size for axis, size in enumerate(x.shape) if axis not in axes])

    return rule


def _product(build: Builder, x: Value, y: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    """Each side becomes a stack of matrices: [*batch, rows, summed] times [*batch, summed, columns]."""
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free = [axis for axis in range(len(x.shape)) if axis not in (*x_summed, *x_batch)]
    y_free = [axis for axis in range(len(y.shape)) if axis not in (*y_summed, *y_batch)]
    batch = [x.shape[axis] for axis in x_batch]
    rows = [x.shape[axis] for axis in x_free]
    columns = [y.shape[axis] for axis in y_free]
    summed = math.prod(x.shape[axis] for axis in x_summed)
    if holds_agents(summed):
        raise UnsupportedUse(MIXES_AGENTS)
    left = build.reshape(build.transpose(x, [*x_batch, *x_free, *x_summed]), [*batch, math.prod(rows), summed])
    right = build.reshape(build.transpose(y, [*y_batch, *y_summed, *y_free]), [*batch, summed, math.prod(columns)])
    name = build.graph.node("MatMul", build.whole(left), build.whole(right))
    return build.reshape(tensor(name, [*batch, math.prod(rows), math.prod(columns)]), [*batch, *rows, *columns])


def _windows(sides: Shape, sizes: Sequence[int], strides: Sequence[int], padding: Any) -> list[int]:
    """Returns how many windows fit along each side."""
    axes = zip(sides, sizes, strides, padding, strict=True)
    return [(side + sum(pads) - size) // stride + 1 for side, size, stride, pads in axes]


def _pads(padding: Any) -> list[int]:
    """ONNX lists all beginnings, and then all ends."""
    return [int(pads[end]) for end in (0, 1) for pads in padding]


def _convolution(build: Builder, x: Value, kernel: Value, *, dimension_numbers: Any, **window: Any) -> Value:
    if any(each != 1 for each in window["lhs_dilation"]) or window["batch_group_count"] != 1:
        raise UnsupportedUse("for a transposed convolution")
    if kernel.constant is None:
        raise UnsupportedUse("with a kernel that is computed")
    x = build.transpose(x, dimension_numbers.lhs_spec)
    kernel = build.transpose(kernel, dimension_numbers.rhs_spec)
    strides, padding, dilations = window["window_strides"], window["padding"], window["rhs_dilation"]
    name = build.graph.node(
        "Conv",
        build.whole(x),
        build.whole(kernel),
        build.graph.unnamed_weight(np.zeros(kernel.shape[0])),
        kernel_shape=list(kernel.shape[2:]),
        strides=list(strides),
        pads=_pads(padding),
        dilations=list(dilations),
        group=window["feature_group_count"],
    )
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(kernel.shape[2:], dilations, strict=True)]
    result = tensor(name, [x.shape[0], kernel.shape[0], *_windows(x.shape[2:], reach, strides, padding)])
    return build.transpose(result, np.argsort(dimension_numbers.out_spec).tolist())


def _pool(build: Builder, x: Value, operator: str, sizes: Shape, strides: Shape, padding: Any) -> Value:
    """Two axes that the window does not move along become ONNX's batch and channels."""
    still = [axis for axis in range(len(sizes)) if (sizes[axis], strides[axis], *padding[axis]) == (1, 1, 0, 0)]
    if len(still) < 2 or any(holds_agents(size) and axis != still[0] for axis, size in enumerate(x.shape)):
        raise UnsupportedUse("over the batch or the channels")
    sides = [axis for axis in range(len(sizes)) if axis not in (still[0], still[-1])]
    order = [still[0], still[-1], *sides]
    x = build.transpose(x, order)
    size, stride, pads = ([each[axis] for axis in sides] for each in (sizes, strides, padding))
    name = build.graph.node(operator, build.whole(x), kernel_shape=size, strides=stride, pads=_pads(pads))
    result = tensor(name, [*x.shape[:2], *_windows(x.shape[2:], size, stride, pads)])
    return build.transpose(result, np.argsort(order).tolist())


def _require_no_dilation(window: dict[str, Any]) -> None:
    if any(each != 1 for each in (*window["base_dilation"], *window["window_dilation"])):
        raise UnsupportedUse("with dilation")


def _window_max(build: Builder, x: Value, **window: Any) -> Value:
    _require_no_dilation(window)
    return _pool(build, x, "MaxPool", window["window_dimensions"], window["window_strides"], window["padding"])


def _window_sum(build: Builder, x: Value, **window: Any) -> Value:
    """It pads first, since Unity ignores the attribute that makes an average count the padding."""
    _require_no_dilation(window)
    sizes = window["window_dimensions"]
    padded = pad(
        build, x, constant(np.zeros(())), padding_config=[(before, after, 0) for before, after in window["padding"]]
    )
    mean = _pool(build, padded, "AveragePool", sizes, window["window_strides"], [(0, 0)] * len(sizes))
    return tensor(build.graph.node("Mul", build.whole(mean), build.graph.scalar(math.prod(sizes))), mean.shape)


RULES: dict[str, Callable[..., Value]] = {
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "reduce_window_max": _window_max,
    "reduce_window_sum": _window_sum,
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_or": _reduction("ReduceMax"),
    "reduce_and": _reduction("ReduceMin"),
}
