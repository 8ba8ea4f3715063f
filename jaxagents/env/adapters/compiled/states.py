"""Keeping the types of another library's state fixed, as a compiled loop needs."""

from typing import TypeVar

import jax
import jax.numpy as jnp

State = TypeVar("State")


def with_strong_types(state: State) -> State:
    """Turns Python's numbers into arrays. Otherwise the first step would change their types, and cost a compilation."""
    return like(state, state)


def like(old: State, new: State) -> State:
    """Returns the new state with the old one's types."""
    return jax.tree.map(lambda old, new: jnp.asarray(new).astype(jnp.asarray(old).dtype), old, new)
