"""Observations and actions of the JAX libraries, whose spaces are alike in all but their classes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.errors import ConfigError
from jaxagents.specs import ActionSpec, Array, ObservationSpec

_NO_BOUND = 1e30


def sensors_of(observation: Any, space: Any = None) -> list[ObservationSpec]:
    """Each array of one agent's observation is a flat sensor, named by its key. Only their shapes are read."""
    paths = [
        jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in jax.tree.leaves_with_path(observation)
    ]
    vectors = jax.eval_shape(lambda observation: sensed(observation, space), observation)
    return [ObservationSpec(vector.shape, name=path) for path, vector in zip(paths, vectors, strict=True)]


def sensed(observation: Any, space: Any = None) -> tuple[jax.Array, ...]:
    if _kind(space) == "Discrete" and jnp.size(observation) == 1:
        return (jax.nn.one_hot(observation, space.n).ravel(),)
    return tuple(jnp.float32(leaf).ravel() for leaf in jax.tree.leaves(observation))


def action_spec_of(space: Any) -> ActionSpec:
    parts = list(_parts(space))
    size = sum(math.prod(part.shape) for part in parts if _kind(part) == "Box")
    return ActionSpec(size, tuple(choices for part in parts for choices in _branches(part)))


def action_in(space: Any, continuous: Array, discrete: Array) -> Any:
    """Returns one agent's action in its own space. A bounded `Box` is scaled from ±1."""
    unread = {"continuous": continuous, "discrete": discrete}

    def build(space: Any) -> Any:
        if _kind(space) == "Dict":
            return {key: build(part) for key, part in space.spaces.items()}
        if _kind(space) == "Tuple":
            return tuple(map(build, space.spaces))
        kind = "continuous" if _kind(space) == "Box" else "discrete"
        values, unread[kind] = jnp.split(unread[kind], [math.prod(space.shape)])
        values = values.reshape(space.shape)
        if kind == "discrete":
            return values
        bounded = (jnp.asarray(space.low) > -_NO_BOUND) & (jnp.asarray(space.high) < _NO_BOUND)
        low = jnp.where(bounded, space.low, -1.0)
        high = jnp.where(bounded, space.high, 1.0)
        return low + (values + 1) / 2 * (high - low)

    return build(space)


def _kind(space: Any) -> str:
    return type(space).__name__


def _parts(space: Any) -> Iterator[Any]:
    if _kind(space) in ("Dict", "Tuple"):
        for part in space.spaces.values() if isinstance(space.spaces, Mapping) else space.spaces:
            yield from _parts(part)
    elif _kind(space) in ("Box", "Discrete", "MultiDiscrete"):
        yield space
    else:
        raise ConfigError(f"Actions in a {_kind(space)} space cannot be trained. Wrap it as a Box or a Discrete one.")


def _branches(space: Any) -> list[int]:
    if _kind(space) == "Box":
        return []
    return np.ravel(space.n if _kind(space) == "Discrete" else space.num_categories).tolist()
