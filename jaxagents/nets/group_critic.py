"""The network that estimates a group's return."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.nets.actions import action_features
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.attention import SetAttention, attention_layer, small_deviation
from jaxagents.nets.body import Body, hidden_layers
from jaxagents.nets.critic import value_heads
from jaxagents.nets.layers import ResidualBlocks, swish
from jaxagents.nets.memory import memory_layer
from jaxagents.specs import Array, BehaviorSpec


class Mates(NamedTuple):
    """The other members of each agent's group, [T, B, N, ...], in any order. Absent ones are finite padding."""

    obs: tuple[Array, ...]
    present: Array
    action: Any = None  # Raw, and in force while the agent chose its own.

    @property
    def group_size(self) -> jax.Array:
        return 1 + jnp.sum(self.present, axis=-1)


class GroupCritic(nn.Module):
    """One network for two sets: all members' observations give the value; with the mates' actions, the baseline."""

    streams: tuple[str, ...]
    spec: BehaviorSpec
    architecture: Architecture

    def setup(self) -> None:
        architecture = self.architecture
        self.body = Body(self.spec.observation_specs, architecture, of_critic=True)  # It only encodes each member.
        widths = self.body.widths
        width = widths[0]
        self.observing = attention_layer(width)
        self.acting = attention_layer(width)
        self.attention = SetAttention(width)
        self.mlp = hidden_layers(architecture, widths, small_deviation(width))
        if architecture.residual_blocks:
            self.blocks = ResidualBlocks(architecture.residual_blocks, architecture.activation)
        if architecture.memory_size:
            self.lstm = memory_layer(architecture)

    @nn.compact
    def __call__(
        self, obs: Sequence[Array], mates: Mates, largest_group: Array, memory: Any = None, first: Array | None = None
    ) -> tuple[jax.Array, jax.Array | None]:
        """Estimates [T, B, S, streams] from normalised observations, and the memories [T, B, S · M] after them.

        S counts the sets: the value's, then the baseline's if `mates` has actions. Each has its own part of `memory`,
        which `LSTM` explains with `first`.
        """
        members = [jnp.concatenate([own[:, :, None], theirs], 2) for own, theirs in zip(obs, mates.obs, strict=True)]
        if self.architecture.critic_body:
            encoded = self.body.own_features(members)
        else:
            encoded = jnp.concatenate(list(self.body.encode(members).values()), axis=-1)
        own = encoded[:, :, 0]
        others = encoded[:, :, 1:]
        sets = [self.observing(others)]
        if mates.action is not None:
            actions = action_features(self.spec.action_spec, mates.action)
            sets.append(self.acting(jnp.concatenate([others, actions], axis=-1)))
        present = jnp.pad(mates.present, [(0, 0), (0, 0), (1, 0)], constant_values=True)
        pooled = self.attention.with_shared_member(swish(self.observing(own)), list(map(swish, sets)), present)
        features = self.mlp(pooled)
        if self.architecture.residual_blocks:
            features = self.blocks(features)
        memories = None
        shape = features.shape[:-1]
        if size := self.architecture.memory_size:  # Each set is a sequence of its own.
            features, memories = self.lstm(
                features.reshape(len(features), math.prod(shape[1:]), -1),
                memory.reshape(*memory.shape[:-2], -1, size),
                None if first is None else jnp.repeat(first, len(sets), axis=1),
            )
            features = features.reshape(*shape, -1)
            memories = memories.reshape(*shape[:2], -1)
        fullness = jnp.broadcast_to((2 * mates.group_size / largest_group - 1)[..., None, None], (*shape, 1))
        return value_heads(jnp.concatenate([features, fullness], axis=-1), self.streams)[..., 0], memories
