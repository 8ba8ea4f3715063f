"""Encoders of sets whose size varies."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.nets.layers import as_rows, dense, layer_norm, swish
from jaxagents.specs import Array

ENTITY_WIDTH = 128
HEADS = 4
PADDING_BELOW = 0.01  # Unity sends no count: an entity whose squared norm is smaller than this is padding.
PADDING_SCORE = -1e6
COUNT_EPSILON = 1e-7
_FEW_MEMBERS = 4


def small_deviation(width: int) -> float:
    """Of the starting weights in and around attention."""
    return math.sqrt(0.125 / width)


def attention_layer(width: int) -> nn.Dense:
    return dense(width, nn.initializers.normal(small_deviation(width)))


class _Projected(NamedTuple):
    """Members [..., width], and what each head of attention makes of them, [..., heads, width / heads]."""

    normalized: jax.Array
    query: jax.Array
    key: jax.Array
    value: jax.Array


class SetAttention(nn.Module):
    """One residual block of self-attention (Vaswani et al. 2017), then the mean over the members that are present."""

    width: int

    def setup(self) -> None:
        self.query, self.key, self.value, self.output = (attention_layer(self.width) for _ in range(4))

    def __call__(self, members: jax.Array, present: jax.Array) -> jax.Array:
        """From [..., E, width] and [..., E] bool to [..., width], which is zero for an empty set."""
        *sets, size, _ = members.shape
        present = jnp.broadcast_to(present, (*sets, size))
        if size <= _FEW_MEMBERS:
            return self._pool_by_member(self._project_each(members), present)
        members, query, key, value = self._project(members.reshape(-1, size, self.width))
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) / self._scale
        weights = nn.softmax(jnp.where(present.reshape(-1, 1, 1, size), scores, PADDING_SCORE))
        members = self._add_attended(members, jnp.einsum("bhqk,bkhd->bqhd", weights, value))
        total = jnp.sum(members.reshape(*sets, size, self.width), axis=-2, where=present[..., None])
        return total / _count(present)

    def with_shared_member(self, first: jax.Array, others: Sequence[jax.Array], present: jax.Array) -> jax.Array:
        """Returns [..., S, width] for S sets, each of `first` [..., width] and one of `others` [..., E - 1, width]."""
        if present.shape[-1] > _FEW_MEMBERS:
            sets = [jnp.concatenate([first[..., None, :], each], axis=-2) for each in others]
            return self(jnp.stack(sets, axis=-3), present[..., None, :])
        shared = self._project(as_rows(first))
        projected = [[shared, *self._project_each(each)] for each in others]
        return jnp.stack([self._pool_by_member(members, present) for members in projected], axis=-2)

    @property
    def _scale(self) -> float:
        """ML-Agents takes it from the whole width, not from a head's."""
        return math.sqrt(self.width)

    def _project(self, members: jax.Array) -> _Projected:
        members = layer_norm(members)
        by_head = (*members.shape[:-1], HEADS, self.width // HEADS)
        return _Projected(members, *(layer(members).reshape(by_head) for layer in (self.query, self.key, self.value)))

    def _project_each(self, members: jax.Array) -> list[_Projected]:
        return [self._project(as_rows(member)) for member in jnp.unstack(members, axis=-2)]

    def _add_attended(self, members: jax.Array, attended: jax.Array) -> jax.Array:
        return layer_norm(self.output(attended.reshape(members.shape)) + members)

    def _pool_by_member(self, members: Sequence[_Projected], present: jax.Array) -> jax.Array:
        """The same as for a large set, with an array for each member. On the CPU, tiny products and copies are slow."""
        is_present = as_rows(present).T[..., None]
        values = [member.value for member in members]
        results = []
        for member, counts in zip(members, is_present, strict=True):
            scores = jnp.stack([jnp.sum(member.query * other.key, axis=-1) for other in members])
            weights = nn.softmax(jnp.where(is_present, scores / self._scale, PADDING_SCORE), axis=0)
            attended = functools.reduce(jnp.add, map(jnp.multiply, weights[..., None], values))
            results.append(jnp.where(counts, self._add_attended(member.normalized, attended), 0))
        return functools.reduce(jnp.add, results).reshape(*present.shape[:-1], self.width) / _count(present)


def _count(present: jax.Array) -> jax.Array:
    return jnp.sum(present, axis=-1, keepdims=True) + COUNT_EPSILON


class EntityEncoder(nn.Module):
    """Pools the entities of all variable-length sensors, each embedded beside what the other sensors say."""

    sensors: int
    has_context: bool

    def setup(self) -> None:
        if self.has_context:
            self.context = attention_layer(ENTITY_WIDTH)
            # Together with `embeddings`, one layer over [context, entity], without repeating the context.
            self.context_embeddings = [attention_layer(ENTITY_WIDTH).clone(use_bias=False) for _ in range(self.sensors)]
        self.embeddings = [attention_layer(ENTITY_WIDTH) for _ in range(self.sensors)]
        self.attention = SetAttention(ENTITY_WIDTH)

    def __call__(self, entities: Sequence[Array], context: jax.Array | None) -> jax.Array:
        """From [..., E, features] for each sensor, and the others' encodings, to [..., ENTITY_WIDTH]."""
        embedded = [layer(values) for layer, values in zip(self.embeddings, entities, strict=True)]
        if self.has_context:
            context = swish(self.context(context))
            pairs = zip(embedded, self.context_embeddings, strict=True)
            embedded = [values + layer(context)[..., None, :] for values, layer in pairs]
        present = [jnp.sum(jnp.square(values), axis=-1) >= PADDING_BELOW for values in entities]
        return self.attention(swish(jnp.concatenate(embedded, axis=-2)), jnp.concatenate(present, axis=-1))
