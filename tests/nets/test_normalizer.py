import jax
import numpy as np
import pytest

from jaxagents import ObservationSpec
from jaxagents.nets.normalizer import ImageMoments, Moments, Normalizer


@pytest.mark.parametrize("seed", range(3))
def test_moments_follow_ml_agents_recurrence_and_ignore_padding(seed):
    rng, moments = np.random.default_rng(seed), Moments.create(4)
    count, mean, squares = 1, np.zeros(4), np.ones(4)
    for share in (0.7, 0.0, 1.0, 0.1):
        values = rng.normal([0, 1800, -3, 2], [1, 0.01, 10, 0], (5, 20, 4)).astype(np.float32)
        valid = rng.random((5, 20)) < share
        moments = jax.jit(Moments.absorb)(moments, np.where(valid[..., None], values, 1e30), valid)
        rows = values[valid].astype(float)
        count += len(rows)
        new_mean = mean + (rows - mean).sum(0) / count
        mean, squares = new_mean, squares + ((rows - new_mean) * (rows - mean)).sum(0)
    assert moments.count == count
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(moments.variance, squares / count, rtol=1e-4)
    probe = np.array([100, 1800, -2, -100], np.float32)
    np.testing.assert_allclose(moments(probe), np.clip((probe - mean) / np.sqrt(squares / count), -5, 5), atol=1e-4)


@pytest.mark.parametrize(("enabled", "expected"), [(True, [5, 9]), (False, [9, 9])])
def test_only_vector_sensors_are_normalised_and_only_on_request(enabled, expected):
    normalizer = Normalizer.create([ObservationSpec((1,)), ObservationSpec((1, 1))], enabled=enabled)
    assert [x.item() for x in normalizer([np.full((1, 1), 9.0), np.full((1, 1, 1), 9.0)])] == expected


@pytest.mark.parametrize("huge", [1e20, np.finfo(np.float32).max])
def test_a_huge_observation_leaves_its_moments_usable(huge):
    values = np.float32([[huge, 1], [huge, 1], [0, 1]])
    moments = Moments.create(2).absorb(values, np.ones(3, bool))
    assert (moments.mean.tolist(), moments.variance[0], moments(values)[0, 0]) == ([0, 0.75], 1, 5)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_an_image_is_standardised_channel_by_channel(dtype):
    rng = np.random.default_rng(0)
    images = rng.integers(np.reshape([256, 20], (2, 1, 1)), size=(2, 3, 4, 2, 5, 6)).astype(dtype)
    valid = rng.random((2, 3, 4)) < 0.7
    normalizer = Normalizer.create([ObservationSpec((2, 5, 6))], enabled=True, images=True).emptied()
    for part, counted in zip(images, valid, strict=True):
        normalizer = jax.jit(Normalizer.absorb)(normalizer, [part], counted)
    seen = images[valid].astype(float)
    expected = (seen - seen.mean((0, 2, 3), keepdims=True)) / seen.std((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(normalizer([images[valid]])[0], expected, atol=1e-4)


def test_a_few_lit_pixels_keep_their_differences_whatever_else_is_absorbed():
    images = np.zeros((4, 1, 30, 30), np.float32)
    images[:, 0, 0, 0] = 0.25, 0.5, 1, np.finfo(np.float32).max
    empty = ImageMoments.create(1).replace(count=np.float32(0))
    lit = empty.absorb(images[:3], np.ones(3, bool)).absorb(images[3:], np.ones(1, bool))
    merged = empty.absorb(0 * images[:3], np.ones(3, bool)).merge(lit)
    np.testing.assert_allclose(merged(images[:3])[:, 0, 0, 0], [1.25, 2.5, 5], atol=0.01)
