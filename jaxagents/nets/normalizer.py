"""Running standardisation of observations."""

import math
from collections.abc import Sequence
from typing import Self

import flax.struct
import jax
import jax.numpy as jnp

from jaxagents.nets.images import as_floats
from jaxagents.specs import Array, ObservationSpec

LIMIT = 5.0
# A value that never changes keeps this deviation, or this share of its size, so that rounding errors stay small.
_LEAST_DEVIATION = 1e-6


class Moments(flax.struct.PyTreeNode):
    """The mean and variance of one sensor. As in ML-Agents, they start from one imagined row: mean 0, variance 1.

    That row hides for long the changes of a value that is far from 0, or small. With a count of 0 there is none.
    An image's moments are [C, 1, 1]: the pixels of a channel share them, and each counts as a row.
    """

    count: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def create(cls, *shape: int) -> Self:
        """Takes the shape of a vector or an image."""
        kept = (shape[0], 1, 1) if len(shape) == 3 else shape
        return cls(jnp.ones(()), jnp.zeros(kept), jnp.ones(kept))

    def absorb(self, values: Array, valid: Array) -> Self:
        """Merges the `valid` [...] rows of `values` [..., *shape] (Chan, Golub and LeVeque 1979)."""
        rows = tuple(range(valid.ndim))
        pixels = tuple(range(valid.ndim + 1, values.ndim))
        added = jnp.sum(valid, dtype=jnp.float32) * math.prod(values.shape[axis] for axis in pixels)
        valid = jnp.expand_dims(valid, range(valid.ndim, values.ndim))

        def total(terms: jax.Array) -> jax.Array:
            return jnp.sum(jnp.sum(terms, pixels, keepdims=True), rows, where=valid)

        offsets = as_floats(values) - self.mean
        shift = total(offsets) / jnp.maximum(added, 1)
        return self._joined(added, shift, total(jnp.square(offsets - shift)))

    def merge(self, other: Self) -> Self:
        return self._joined(other.count, other.mean - self.mean, other.count * other.variance)

    def _joined(self, added: jax.Array, shift: jax.Array, spread: jax.Array) -> Self:
        """With rows whose mean lies `shift` from ours, and whose squared deviations sum to `spread`."""
        count = self.count + added
        old = self.count / count
        new = added / count
        variance = old * (self.variance + new * jnp.square(shift)) + spread / count
        mean = self.mean + new * shift
        variance = jnp.maximum(variance, jnp.square(_LEAST_DEVIATION * jnp.maximum(jnp.abs(mean), 1)))
        # A scene's stand-in for "no value", such as the largest float, must not overflow the moments for good.
        usable = jnp.isfinite(variance)
        return self.replace(
            count=count, mean=jnp.where(usable, mean, self.mean), variance=jnp.where(usable, variance, self.variance)
        )

    def __call__(self, values: Array) -> jax.Array:
        return jnp.clip((as_floats(values) - self.mean) / jnp.sqrt(self.variance), -LIMIT, LIMIT)


class Normalizer(flax.struct.PyTreeNode):
    """One `Moments` for each sensor that is standardised, None for the others. Actor and critic share it."""

    sensors: tuple[Moments | None, ...]

    @classmethod
    def create(cls, specs: Sequence[ObservationSpec], *, enabled: bool, images: bool = False) -> Self:
        """If it is `enabled`, it standardises vectors, and perhaps `images` too."""
        ranks = (1, 3) if images else (1,)
        return cls(
            tuple(Moments.create(*spec.shape) if enabled and len(spec.shape) in ranks else None for spec in specs)
        )

    def absorb(self, obs: Sequence[Array], valid: Array) -> Self:
        pairs = zip(self.sensors, obs, strict=True)
        return self.replace(sensors=tuple(moments and moments.absorb(values, valid) for moments, values in pairs))

    def emptied(self) -> Self:
        """Returns it with a count of 0, so that the rows it absorbs next are all that it knows."""
        return self.replace(sensors=tuple(each and each.replace(count=0 * each.count) for each in self.sensors))

    def merge(self, other: Self) -> Self:
        pairs = zip(self.sensors, other.sensors, strict=True)
        return self.replace(sensors=tuple(ours and theirs and ours.merge(theirs) for ours, theirs in pairs))

    def __call__(self, obs: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(moments(values) if moments else values for moments, values in zip(self.sensors, obs, strict=True))
