"""The network that acts, and the arrays that it needs to."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from jaxagents.nets.actions import ActionDistribution, ActionHead
from jaxagents.nets.body import Architecture, Body
from jaxagents.nets.normalizer import Normalizer
from jaxagents.specs import Array, BehaviorSpec


class Policy(flax.struct.PyTreeNode):
    """An actor's weights and its normaliser: all that acting or exporting needs."""

    params: Any
    normalizer: Normalizer


class Actor(nn.Module):
    """A body and an action head."""

    spec: BehaviorSpec
    architecture: Architecture = Architecture()

    def setup(self) -> None:
        self.body = Body(self.architecture)
        self.head = ActionHead(self.spec.action_spec)

    def __call__(self, obs: Sequence[Array], action_mask: Array) -> tuple[ActionDistribution, jax.Array]:
        """The distribution for normalised observations, and the body's features, which a shared critic reads."""
        features = self.body(obs)
        return self.head(features, action_mask), features


def blank_inputs(spec: BehaviorSpec) -> tuple[tuple[jax.Array, ...], jax.Array]:
    """Observations and an action mask for one agent, from which Flax infers shapes."""
    obs = tuple(jnp.zeros((1, *sensor.shape)) for sensor in spec.observation_specs)
    return obs, jnp.zeros((1, sum(spec.action_spec.discrete_branches)), bool)


def init_policy(actor: Actor, key: jax.Array) -> Policy:
    normalizer = Normalizer.create(actor.spec.observation_specs, enabled=actor.architecture.normalize)
    return Policy(actor.init(key, *blank_inputs(actor.spec))["params"], normalizer)
