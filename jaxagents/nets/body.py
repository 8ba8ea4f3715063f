"""From observations to features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.specs import Array


@dataclass(frozen=True)
class Architecture:
    """Everything but the specs that decides a network's shape."""

    widths: tuple[int, ...] = (128, 128)
    normalize: bool = False


def dense(features: int, gain: float = 1.0) -> nn.Dense:
    """A layer with ML-Agents' start: weights from an untruncated N(0, gain² / fan_in), and zero biases."""
    start = nn.initializers.variance_scaling(gain**2, "fan_in", "normal")
    return nn.Dense(features, kernel_init=start, dot_general=_matrix_product)


def _matrix_product(inputs: jax.Array, kernel: jax.Array, _: Any, precision: Any = None) -> jax.Array:
    """Joins the leading axes first. With two of them, XLA transposes copies for the gradient: a third of its time."""
    *leading, width = inputs.shape
    product = jnp.dot(inputs.reshape(math.prod(leading), width), kernel, precision=precision)
    return product.reshape(*leading, kernel.shape[1])


class MLP(nn.Module):
    """Dense layers with swish after each, the last included."""

    widths: tuple[int, ...]

    def setup(self) -> None:
        self.layers = [dense(width) for width in self.widths]

    def __call__(self, features: jax.Array) -> jax.Array:
        for layer in self.layers:
            features = nn.swish(layer(features))
        return features


class Body(nn.Module):
    """Joins the normalised observations in sensor order and passes them through an MLP."""

    architecture: Architecture

    def setup(self) -> None:
        self.mlp = MLP(self.architecture.widths)

    def __call__(self, obs: Sequence[Array]) -> jax.Array:
        return self.mlp(jnp.concatenate(obs, axis=-1))
