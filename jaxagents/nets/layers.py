"""Plain layers, with the starting weights that ML-Agents gives them."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

LEAK = 0.01
NORM_EPSILON = 1e-5
_NARROW = 16


def swish(values: jax.Array) -> jax.Array:
    """x · sigmoid(x), by way of tanh, which XLA computes faster on the CPU."""
    half = values / 2
    return half * (1 + jnp.tanh(half))


ACTIVATIONS: dict[str, Any] = {
    "swish": swish,
    "relu": nn.relu,
    "leaky_relu": lambda x: nn.leaky_relu(x, LEAK),
    "tanh": nn.tanh,
    "gelu": nn.gelu,
    "elu": nn.elu,
}


def scaled_normal(gain: float) -> nn.initializers.Initializer:
    """An untruncated N(0, gain² / fan_in)."""
    return nn.initializers.variance_scaling(gain**2, "fan_in", "normal")


def symmetric_uniform(limit: float) -> nn.initializers.Initializer:
    return lambda key, shape, dtype=jnp.float32, out_sharding=None: jax.random.uniform(key, shape, dtype, -limit, limit)


def dense(features: int, start: nn.initializers.Initializer | None = None, **options: Any) -> nn.Dense:
    """Biases start at zero, and weights by default from `scaled_normal(1)`."""
    return nn.Dense(features, kernel_init=start or scaled_normal(1), dot_general=matrix_product, **options)


def as_rows(values: jax.Array) -> jax.Array:
    """Joins the leading axes. On the CPU, one of length 1, such as time, makes a sum of products ten times slower."""
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])


def matrix_product(inputs: jax.Array, kernel: jax.Array, _: Any = None, precision: Any = None) -> jax.Array:
    """Joins the leading axes first. With several, XLA's CPU gradient makes transposed copies and is slower."""
    rows = as_rows(inputs)
    if 1 < kernel.shape[1] < _NARROW:  # Its gradient is ten times faster in this layout, which XLA would undo.
        product = jnp.inner(rows, jax.lax.optimization_barrier(kernel.T), precision=precision)
    else:
        product = jnp.dot(rows, kernel, precision=precision)
    return product.reshape(*inputs.shape[:-1], kernel.shape[1])


def layer_norm(features: jax.Array) -> jax.Array:
    """Over the last axis, without parameters."""
    rows = as_rows(features)
    return rms_norm(rows - jnp.mean(rows, axis=-1, keepdims=True)).reshape(features.shape)


def rms_norm(features: jax.Array) -> jax.Array:
    """Scales the last axis to a root mean square of 1, without parameters (Zhang and Sennrich 2019)."""
    rows = as_rows(features)
    mean_square = jnp.mean(jnp.square(rows), axis=-1, keepdims=True)
    return (rows * jax.lax.rsqrt(mean_square + NORM_EPSILON)).reshape(features.shape)


class MLP(nn.Module):
    """Dense layers with an activation after each, the last included.

    Before the activation comes a LayerNorm with `layer_norm`, or `rms_norm` if it is `normalized`.
    """

    widths: tuple[int, ...]
    activation: str = "swish"
    gain: float = 1.0
    normalized: bool = dataclasses.field(default=False, kw_only=True)
    layer_norm: bool = dataclasses.field(default=False, kw_only=True)

    def setup(self) -> None:
        self.layers = [dense(width, scaled_normal(self.gain)) for width in self.widths]
        self.norms = [_learnt_norm() for _ in self.widths] if self.layer_norm else []

    def __call__(self, features: jax.Array) -> jax.Array:
        for index, layer in enumerate(self.layers):
            features = layer(features)
            if self.layer_norm:
                features = _by_rows(self.norms[index], features)
            features = ACTIVATIONS[self.activation](rms_norm(features) if self.normalized else features)
        return features


class ResidualBlocks(nn.Module):
    """Each block adds to its input two dense layers of that input's LayerNorm, as in SimBa (Lee et al. 2025)."""

    count: int
    activation: str = "swish"

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        width = features.shape[-1]
        for _ in range(self.count):
            hidden = ACTIVATIONS[self.activation](dense(width)(_by_rows(_learnt_norm(), features)))
            features = features + dense(width)(hidden)
        return _by_rows(_learnt_norm(), features)


def _by_rows(norm: nn.LayerNorm, features: jax.Array) -> jax.Array:
    return norm(as_rows(features)).reshape(features.shape)


def _learnt_norm() -> nn.LayerNorm:
    """Flax's faster variance loses digits where the mean is large."""
    return nn.LayerNorm(epsilon=NORM_EPSILON, use_fast_variance=False)


class HyperLayer(nn.Module):
    """A linear layer whose matrix is generated from the goal (Ha, Dai and Le 2016)."""

    inputs: int
    features: int

    def setup(self) -> None:
        self.mlp = MLP((self.features, self.features))
        self.generator = dense(self.inputs * self.features, symmetric_uniform((self.inputs * self.features) ** -0.5))
        self.bias = self.param("bias", nn.initializers.zeros, (self.features,))

    def __call__(self, features: jax.Array, goal: jax.Array) -> jax.Array:
        """Both have the same leading axes."""
        matrix = self.generator(layer_norm(self.mlp(goal))).reshape(-1, self.inputs, self.features)
        product = jnp.einsum("bi,bio->bo", as_rows(features), matrix)
        return product.reshape(*features.shape[:-1], self.features) + self.bias
