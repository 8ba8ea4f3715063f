"""Recurrent memory."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.errors import ConfigError
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.layers import matrix_product
from jaxagents.nets.own import call_own, require_features
from jaxagents.specs import Array

GATES = ("input", "forget", "cell", "output")


def _glorot_by_gate(key: jax.Array, shape: tuple[int, int]) -> jax.Array:
    block = (shape[0], shape[1] // len(GATES))
    return jnp.hstack([nn.initializers.glorot_uniform()(each, block) for each in jax.random.split(key, len(GATES))])


class LSTM(nn.Module):
    """One layer (Hochreiter and Schmidhuber 1997). A memory is [h, c], and so twice as wide as `units`."""

    units: int

    @nn.compact
    def __call__(self, features: jax.Array, memory: Array, first: Array | None) -> tuple[jax.Array, jax.Array]:
        """The outputs, and the memory after each row.

        With `first` [T, B], which clears the memory where an episode begins, `features` is a sequence [T, B, inputs]
        that starts from `memory` [B, M]. Given [T, B, M], a sequence begins anew from its row's memory instead of
        from zero. Without `first`, each row takes one step from a memory of its own.
        """
        width = len(GATES) * self.units
        kernel = self.param("kernel", _glorot_by_gate, (features.shape[-1], width))
        recurrent_kernel = self.param("recurrent_kernel", _glorot_by_gate, (self.units, width))
        bias = self.param("bias", lambda _: jnp.repeat(jnp.array([0.0, 2.0, 0.0, 0.0]), self.units))

        def step(memory: Array, driven: jax.Array) -> jax.Array:
            hidden, cell = jnp.split(memory, 2, axis=-1)
            write, keep, news, show = jnp.split(driven + matrix_product(hidden, recurrent_kernel), len(GATES), axis=-1)
            cell = nn.sigmoid(keep) * cell + nn.sigmoid(write) * nn.tanh(news)
            return jnp.concatenate([nn.sigmoid(show) * nn.tanh(cell), cell], axis=-1)

        def scanned(memory: Array, row: Any) -> tuple[jax.Array, jax.Array]:
            memory = step(_restarted(memory, *row[1:]), row[0])
            return memory, memory

        driven = matrix_product(features, kernel) + bias
        if first is None:
            memories = step(memory, driven)
        else:
            start, restarts = _start_and_restarts(memory)
            memories = jax.lax.scan(scanned, start, (driven, first, restarts))[1]
        return memories[..., : self.units], memories


class CellMemory(nn.Module):
    """Any cell of Flax's form, `carry, output = cell(carry, input)`. Its carry is kept flat, and begins as zeros."""

    make_cell: Callable[[int], Any]
    size: int

    def setup(self) -> None:
        self.cell = self.make_cell(self.size)

    def __call__(self, features: jax.Array, memory: Array, first: Array | None) -> tuple[jax.Array, jax.Array]:
        """Takes and gives what `LSTM` does."""
        if first is None:
            leading = features.shape[:-1]
            rows = math.prod(leading)
            memory = jnp.broadcast_to(memory, (*leading, self.size)).reshape(rows, self.size)
            outputs, memories = self.step(features.reshape(rows, features.shape[-1]), memory)
            return outputs.reshape(*leading, outputs.shape[-1]), memories.reshape(*leading, self.size)

        def scanned(module: CellMemory, memory: Array, row: Any) -> tuple[jax.Array, Any]:
            output, memory = module.step(row[0], _restarted(memory, *row[1:]))
            return memory, (output, memory)

        start, restarts = _start_and_restarts(memory)
        scan = nn.scan(scanned, variable_broadcast="params", split_rngs={"params": False})
        return scan(self, start, (features, first, restarts))[1]

    def step(self, features: jax.Array, memory: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Takes [B, inputs] and [B, M] to the output and the next memory."""
        rows = len(features)
        parts, structure = jax.tree.flatten(self._carry_shapes(features))
        sizes = [math.prod(part.shape[1:]) for part in parts]
        if sum(sizes) != self.size:
            raise ConfigError(
                f"{type(self.cell).__name__} carries {sum(sizes)} numbers, but memory_size is {self.size}. "
                "Build the cell from the size that it is given."
            )
        columns = jnp.split(memory, np.cumsum(sizes)[:-1], axis=-1)
        carry = jax.tree.unflatten(
            structure, [each.reshape(part.shape) for each, part in zip(columns, parts, strict=True)]
        )
        carry, output = call_own(self.cell, carry, features)
        flat = [each.reshape(rows, size) for each, size in zip(jax.tree.leaves(carry), sizes, strict=True)]
        return require_features(output, rows, self.cell), jnp.concatenate(flat, axis=-1)

    @nn.nowrap
    def _carry_shapes(self, features: jax.Array) -> Any:
        if not hasattr(self.cell, "initialize_carry"):
            return jax.ShapeDtypeStruct((len(features), self.size), features.dtype)
        return jax.eval_shape(lambda: self.cell.initialize_carry(jax.random.key(0), features.shape))


def memory_layer(architecture: Architecture) -> LSTM | CellMemory:
    if architecture.own_cell:
        return CellMemory(architecture.own_cell, architecture.memory_size)
    if architecture.memory_cell == "gru":
        return CellMemory(nn.GRUCell, architecture.memory_size)
    return LSTM(architecture.memory_size // 2)


def _start_and_restarts(memory: Array) -> tuple[Array, Array | None]:
    return (memory[0], memory) if memory.ndim == 3 else (memory, None)


def _restarted(memory: Array, first: Array, restart: Array | None) -> jax.Array:
    return jnp.where(first[:, None], 0 if restart is None else restart, memory)
