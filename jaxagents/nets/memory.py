"""Recurrent memory."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.nets.layers import matrix_product
from jaxagents.specs import Array

GATES = ("input", "forget", "cell", "output")


def _glorot_by_gate(key: jax.Array, shape: tuple[int, int]) -> jax.Array:
    block = (shape[0], shape[1] // len(GATES))
    return jnp.hstack([nn.initializers.glorot_uniform()(each, block) for each in jax.random.split(key, len(GATES))])


class LSTM(nn.Module):
    """One layer (Hochreiter and Schmidhuber 1997). A memory is [h, c], and so twice as wide as `units`."""

    inputs: int
    units: int

    def setup(self) -> None:
        width = len(GATES) * self.units
        self.kernel = self.param("kernel", _glorot_by_gate, (self.inputs, width))
        self.recurrent_kernel = self.param("recurrent_kernel", _glorot_by_gate, (self.units, width))
        self.bias = self.param("bias", lambda _: jnp.repeat(jnp.array([0.0, 2.0, 0.0, 0.0]), self.units))

    def __call__(self, features: jax.Array, memory: Array, first: Array | None) -> tuple[jax.Array, jax.Array]:
        """The outputs, and the memory after each row.

        With `first` [T, B], which clears the memory where an episode begins, `features` is a sequence [T, B, inputs]
        that starts from `memory` [B, M]. Given [T, B, M], a sequence begins anew from its row's memory instead of
        from zero. Without `first`, each row takes one step from a memory of its own.
        """
        recurrent_kernel = self.recurrent_kernel

        def step(memory: Array, driven: jax.Array) -> jax.Array:
            hidden, cell = jnp.split(memory, 2, axis=-1)
            write, keep, news, show = jnp.split(driven + matrix_product(hidden, recurrent_kernel), len(GATES), axis=-1)
            cell = nn.sigmoid(keep) * cell + nn.sigmoid(write) * nn.tanh(news)
            return jnp.concatenate([nn.sigmoid(show) * nn.tanh(cell), cell], axis=-1)

        def scanned(memory: Array, row: Any) -> tuple[jax.Array, jax.Array]:
            memory = step(jnp.where(row[1][:, None], 0 if row[2] is None else row[2], memory), row[0])
            return memory, memory

        driven = matrix_product(features, self.kernel) + self.bias
        if first is None:
            memories = step(memory, driven)
        else:
            start, restarts = (memory[0], memory) if memory.ndim == 3 else (memory, None)
            memories = jax.lax.scan(scanned, start, (driven, first, restarts))[1]
        return memories[..., : self.units], memories
