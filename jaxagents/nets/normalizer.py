"""Running standardisation of observations."""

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
_IMAGES_AT_ONCE = 32  # Each is unpacked from bytes to floats.


class Moments(flax.struct.PyTreeNode):
    """The mean and variance of one sensor. As in ML-Agents, they start from one imagined row: mean 0, variance 1.

    That row hides for long the changes of a value that is far from 0, or small. With a count of 0 there is none.
    """

    count: jax.Array  # One number, or one for each value if the sensor has grown since it was first seen.
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def create(cls, size: int) -> Self:
        return cls(jnp.ones(()), jnp.zeros(size), jnp.ones(size))

    def absorb(self, values: Array, valid: Array) -> Self:
        """Merges the `valid` [...] rows of `values` [..., size] (Chan, Golub and LeVeque 1979)."""
        rows = tuple(range(valid.ndim))
        valid = valid[..., None]
        added = jnp.sum(valid)
        offsets = values - self.mean
        shift = jnp.sum(offsets, rows, where=valid) / jnp.maximum(added, 1)
        return self._joined(added, shift, jnp.sum(jnp.square(offsets - shift), rows, where=valid))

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

    @property
    def deviation(self) -> jax.Array:
        """What centred values are divided by."""
        return jnp.sqrt(self.variance)

    def __call__(self, values: Array) -> jax.Array:
        return jnp.clip((values - self.mean) / self.deviation, -LIMIT, LIMIT)


class ImageMoments(Moments):
    """The moments [C, 1, 1] of a camera or a grid. All pixels of a channel share them."""

    peak: jax.Array  # The furthest that a pixel has been from the mean.

    @classmethod
    def create(cls, size: int) -> Self:
        shape = size, 1, 1
        return cls(jnp.ones(()), jnp.zeros(shape), jnp.ones(shape), jnp.zeros(shape))

    def absorb(self, values: Array, valid: Array) -> Self:
        """Merges the `valid` [...] images of `values` [..., C, H, W]."""
        images = values.reshape(valid.size, *values.shape[-3:])
        means, variances, lowest, highest = jax.lax.map(_channel_statistics, images, batch_size=_IMAGES_AT_ONCE)
        valid = valid.reshape(-1, 1, 1, 1)
        added = jnp.sum(valid)
        offsets = means - self.mean
        shift = jnp.sum(offsets, 0, where=valid) / jnp.maximum(added, 1)
        joined = self._joined(added, shift, jnp.sum(variances + jnp.square(offsets - shift), 0, where=valid))
        reach = jnp.maximum(highest - joined.mean, joined.mean - lowest)
        peak = jnp.max(reach, 0, where=valid & jnp.isfinite(variances), initial=0)
        return joined.replace(peak=jnp.maximum(self.peak, peak))

    def merge(self, other: Self) -> Self:
        return super().merge(other).replace(peak=jnp.maximum(self.peak, other.peak))

    @property
    def deviation(self) -> jax.Array:
        """A few lit pixels have a tiny variance. Dividing by that would clip them all to one value."""
        return jnp.maximum(jnp.sqrt(self.variance), self.peak / LIMIT)

    def __call__(self, values: Array) -> jax.Array:
        return super().__call__(as_floats(values))


def _channel_statistics(image: jax.Array) -> tuple[jax.Array, ...]:
    pixels = as_floats(image)
    return tuple(each(pixels, axis=(1, 2), keepdims=True) for each in (jnp.mean, jnp.var, jnp.min, jnp.max))


class Normalizer(flax.struct.PyTreeNode):
    """One `Moments` for each sensor that is standardised, None for the others. Actor and critic share it."""

    sensors: tuple[Moments | None, ...]

    @classmethod
    def create(cls, specs: Sequence[ObservationSpec], *, enabled: bool, images: bool = False) -> Self:
        """If it is `enabled`, it standardises vectors, and perhaps `images` too."""

        def moments_for(shape: Sequence[int]) -> Moments | None:
            if enabled and len(shape) == 1:
                return Moments.create(shape[0])
            return ImageMoments.create(shape[0]) if enabled and images and len(shape) == 3 else None

        return cls(tuple(moments_for(spec.shape) for spec in specs))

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
