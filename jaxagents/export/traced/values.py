"""The arrays of a traced function, as constants or as tensors of a graph."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx

from jaxagents.export.graph import Graph

# A function is traced for so many agents. It is a prime, so an axis whose size it divides is one that holds them.
AGENTS = 10_007
Shape: TypeAlias = tuple[int, ...]
_LARGEST = np.finfo(np.float32).max
MIXES_AGENTS = "across the batch, so that one agent's action would depend on the others"


class UnsupportedUse(Exception):
    """A primitive that has a rule is used in a way that the rule lacks. The text is a clause that says how."""


class Value(NamedTuple):
    """Every tensor is float32, and holds 0 or 1 for a boolean. Broadcasting is put off until an operator needs it."""

    source: str | np.ndarray  # A tensor's name, or a constant.
    shape: Shape  # As JAX has it.
    held: Shape  # That of the source, with 1 for each axis that is yet to be broadcast.

    @property
    def constant(self) -> np.ndarray | None:
        return self.source if isinstance(self.source, np.ndarray) else None

    @property
    def number(self) -> float | None:
        """The one number that fills it, if there is such a one."""
        constant = self.constant
        return float(constant.flat[0]) if constant is not None and constant.size == 1 else None


def holds_agents(size: int) -> bool:
    return size > 0 and size % AGENTS == 0


def tensor(name: str, shape: Sequence[int]) -> Value:
    return Value(name, tuple(shape), tuple(shape))


def constant(values: np.ndarray) -> Value:
    """Keeps one row of a constant that is the same for all agents."""
    row = values[tuple(slice(1) if holds_agents(size) else slice(None) for size in values.shape)]
    if row.shape != values.shape and (row != values).any():
        raise UnsupportedUse("with a constant that differs between the agents of a batch")
    return Value(np.asarray(row), values.shape, row.shape)


class Builder:
    """Adds nodes for values. `example` is any tensor [agents, ...], from which the number of agents is known."""

    def __init__(self, graph: Graph, example: Value) -> None:
        self.graph = graph
        self._example = example
        self._zero_column: str | None = None

    def name(self, value: Value) -> str:
        """Returns a tensor that broadcasts to the value's shape."""
        if isinstance(value.source, str):
            return value.source
        finite = np.clip(value.source.astype(np.float32), -_LARGEST, _LARGEST)  # A mask may hold minus infinity.
        return self.graph.scalar(finite.item()) if finite.size == 1 else self.graph.unnamed_weight(finite)

    def whole(self, value: Value) -> str:
        """Returns a tensor of just the value's shape."""
        one_agent = tuple(1 if holds_agents(size) else size for size in value.shape)
        if isinstance(value.source, str):
            name = value.source
            if any(held < size for held, size in zip(value.held, one_agent, strict=True)):
                name = self.graph.node("Add", name, self.graph.unnamed_weight(np.zeros(one_agent)))
        else:
            finite = np.clip(value.source.astype(np.float32), -_LARGEST, _LARGEST)
            name = self.graph.unnamed_weight(np.broadcast_to(finite, one_agent))
        for axis, size in enumerate(value.shape):
            if holds_agents(size) and value.held[axis] == 1:
                zeros = tensor(self._zeros(size // AGENTS), (AGENTS, size // AGENTS))
                along = [size if each == axis else 1 for each in range(len(value.shape))]
                name = self.graph.node("Add", name, self.whole(self.reshape(zeros, along)))
        return name

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        shape = tuple(shape)
        if shape == value.shape:
            return value
        if value.constant is not None and not any(map(holds_agents, shape)):
            return constant(np.broadcast_to(value.constant, value.shape).reshape(shape))
        if sum(map(holds_agents, shape)) > 1:
            raise UnsupportedUse(MIXES_AGENTS)
        target = [-1 if holds_agents(size) else size for size in shape]
        return tensor(self.graph.reshape_to(self.whole(value), target), shape)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        order = list(order)
        if order == sorted(order):
            return value
        if order == [0, 2, 3, 1]:  # Old engines are said to fail on this one.
            return self.transpose(self.transpose(value, [0, 2, 1, 3]), [0, 1, 3, 2])
        shape, held = (tuple(sizes[axis] for axis in order) for sizes in (value.shape, value.held))
        if isinstance(value.source, str):
            return Value(self.graph.node("Transpose", value.source, perm=order), shape, held)
        return Value(value.source.transpose(order), shape, held)

    def _zeros(self, columns: int) -> str:
        """Returns [agents, columns]. A product with 0 would not do, since an observation may be infinite."""
        if self._zero_column is None:
            rows = self.whole(self.reshape(self._example, (AGENTS, math.prod(self._example.shape[1:]))))
            first = self.graph.node("Slice", rows, axes=[1], starts=[0], ends=[1])
            self._zero_column = self.graph.node(
                "Cast", self.graph.node("Less", first, first), to=onnx.TensorProto.FLOAT
            )
        return self.whole(Value(self._zero_column, (AGENTS, columns), (AGENTS, 1)))
