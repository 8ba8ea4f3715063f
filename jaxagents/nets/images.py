"""Encoders of cameras and grids."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.nets.layers import ACTIVATIONS, dense, matrix_product, scaled_normal, swish, symmetric_uniform
from jaxagents.specs import Array

SMALLEST_SIDE = {"nature_cnn": 36, "simple": 20, "resnet": 15, "match3": 5, "fully_connected": 1}
POOL_SIZE = 3
POOL_STRIDE = 2
_CONVOLUTIONS = {  # Channels, kernel and stride.
    "simple": ((16, 8, 4), (32, 4, 2)),
    "nature_cnn": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "match3": ((35, 3, 1), (144, 3, 1)),
    "fully_connected": (),
}
_RESNET_CHANNELS = (16, 32, 32)


def as_floats(obs: Array) -> Any:
    """A PNG observation is uint8 until it gets here."""
    return obs / 255 if obs.dtype == jnp.uint8 else obs


class Convolution(nn.Module):
    """Over [B, H, W, C]. `size` must be a multiple of `stride`."""

    inputs: int
    features: int
    size: int = 3
    stride: int = 1
    padding: int = 0

    def setup(self) -> None:
        start = symmetric_uniform((self.size**2 * self.inputs) ** -0.5)
        self.kernel = self.param("kernel", start, (self.size, self.size, self.inputs, self.features))
        self.bias = self.param("bias", start, (self.features,))

    def __call__(self, images: jax.Array) -> jax.Array:
        images = jnp.pad(images, [(0, 0), (self.padding,) * 2, (self.padding,) * 2, (0, 0)])
        # Inside a loop, XLA's CPU convolution is about ten times slower than a matrix product.
        return jax.lax.platform_dependent(images, self.kernel, cpu=self.by_products, default=self.native) + self.bias

    @nn.nowrap
    def native(self, images: jax.Array, kernel: jax.Array) -> jax.Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(images, kernel, (self.stride,) * 2, "VALID", dimension_numbers=layout)

    @nn.nowrap
    def by_products(self, images: jax.Array, kernel: jax.Array) -> jax.Array:
        """Folds each square of `stride` pixels into one cell, so that a patch is a few shifted views of the cells."""
        stride = self.stride
        reach = self.size // self.stride
        channels = self.inputs
        rows, columns = (side // stride for side in images.shape[1:3])
        cells = images[:, : rows * stride, : columns * stride].reshape(-1, rows, stride, columns, stride * channels)
        cells = cells.swapaxes(2, 3).reshape(-1, rows, columns, stride * stride * channels)
        weights = kernel.reshape(reach, stride, reach, -1).swapaxes(1, 2).reshape(reach * reach, -1, self.features)
        windows = [
            (slice(None), slice(down, down + rows - reach + 1), slice(right, right + columns - reach + 1))
            for down in range(reach)
            for right in range(reach)
        ]
        if cells.shape[-1] <= self.features:
            patches = jnp.concatenate([cells[window] for window in windows], axis=-1)
            return matrix_product(patches, weights.reshape(-1, self.features))
        # Shifting the products instead moves less memory when they are narrower than the cells.
        products = jnp.split(matrix_product(cells, jnp.hstack(weights)), len(windows), axis=-1)
        return functools.reduce(jnp.add, [part[window] for part, window in zip(products, windows, strict=True)])


class ResidualStage(nn.Module):
    """A convolution, max-pooling and two residual blocks, as in IMPALA (Espeholt et al. 2018)."""

    inputs: int
    features: int

    def setup(self) -> None:
        self.entry = Convolution(self.inputs, self.features, padding=1)
        self.blocks = [[Convolution(self.features, self.features, padding=1) for _ in range(2)] for _ in range(2)]

    def __call__(self, images: jax.Array) -> jax.Array:
        images = nn.max_pool(self.entry(images), (POOL_SIZE,) * 2, (POOL_STRIDE,) * 2)
        for first, second in self.blocks:
            images += second(swish(first(swish(images))))
        return images


class ImageEncoder(nn.Module):
    """From [..., C, H, W], as floats or as uint8, to [..., features]."""

    kind: str
    channels: int
    features: int

    @property
    def activations(self) -> tuple[str | None, str | None, str]:
        """After each stage, after all of them, and after the dense layer."""
        return (None, "swish", "relu") if self.kind == "resnet" else ("leaky_relu", None, "leaky_relu")

    def setup(self) -> None:
        stages: list[nn.Module] = []
        channels = self.channels
        if self.kind == "resnet":
            for features in _RESNET_CHANNELS:
                stages.append(ResidualStage(channels, channels := features))
        else:
            for features, size, stride in _CONVOLUTIONS[self.kind]:
                stages.append(Convolution(channels, channels := features, size, stride))
        self.stages = stages
        self.output = dense(self.features, scaled_normal(1.41))

    def __call__(self, obs: Array) -> jax.Array:
        leading = obs.shape[:-3]
        each, after_all, last = self.activations
        images = as_floats(jnp.moveaxis(obs.reshape(math.prod(leading), *obs.shape[-3:]), 1, -1))
        for stage in self.stages:
            images = ACTIVATIONS[each](stage(images)) if each else stage(images)
            images = jax.lax.optimization_barrier(images)  # Fused with the next stage's copy, this is not vectorised.
        images = ACTIVATIONS[after_all](images) if after_all else images
        return ACTIVATIONS[last](self.output(jnp.moveaxis(images, -1, 1).reshape(*leading, -1)))
