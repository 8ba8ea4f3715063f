"""The network that acts, and the arrays that it needs to."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from jaxagents.nets.actions import ActionDistribution, ActionHead, to_units
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.body import Body
from jaxagents.nets.normalizer import Normalizer
from jaxagents.specs import ActionTuple, Array, BehaviorSpec


class Policy(flax.struct.PyTreeNode):
    """An actor's weights and its normaliser: all that acting or exporting needs."""

    params: Any
    normalizer: Normalizer


class ActorOutput(NamedTuple):
    distribution: ActionDistribution
    features: jax.Array  # The body's, which a shared critic reads.
    memories: jax.Array | None  # After each row.


class Actor(nn.Module):
    """A body and an action head. `ActionHead` explains `squashed` and `layer_per_branch`.

    The model of a `greedy` actor always takes its likeliest action, as suits logits that are Q-values.
    """

    spec: BehaviorSpec
    architecture: Architecture = Architecture()
    squashed: bool = False
    greedy: bool = False
    layer_per_branch: bool = False

    def setup(self) -> None:
        self.body = Body(self.spec.observation_specs, self.architecture)
        self.head = ActionHead(self.spec.action_spec, self.squashed, self.layer_per_branch)

    def __call__(
        self, obs: Sequence[Array], action_mask: Array, memory: Array | None = None, first: Array | None = None
    ) -> ActorOutput:
        """Runs on normalised observations. `LSTM` explains `memory` and `first`."""
        features, memories = self.body(obs, memory, first)
        return ActorOutput(self.head(features, action_mask), features, memories)

    @nn.nowrap
    def run(self, policy: Policy, obs: Sequence[Array], *inputs: Any) -> ActorOutput:
        """Runs a policy on raw observations."""
        output: Any = self.apply({"params": policy.params}, policy.normalizer(obs), *inputs)
        return output

    @nn.nowrap
    def to_environment(self, action: ActionTuple) -> ActionTuple:
        """Turns a raw action into the one that is sent."""
        return ActionTuple(jnp.clip(to_units(action.continuous, self.squashed), -1, 1), action.discrete)


def blank_memory(actor: Actor, agents: int) -> jax.Array | None:
    """Returns the memory with which episodes begin, or None for an actor that has none."""
    return jnp.zeros((agents, actor.architecture.memory_size)) if actor.architecture.memory_size else None


def blank_inputs(actor: Actor) -> tuple[tuple[jax.Array, ...], jax.Array, jax.Array | None]:
    """Returns observations, an action mask and a memory for one agent, from which Flax infers shapes."""
    obs = tuple(jnp.zeros((1, *sensor.shape)) for sensor in actor.spec.observation_specs)
    return obs, jnp.zeros((1, sum(actor.spec.action_spec.discrete_branches)), bool), blank_memory(actor, 1)


def init_policy(actor: Actor, key: jax.Array) -> Policy:
    """Makes random weights for an actor, and a normaliser that has seen nothing."""
    normalizer = actor.architecture.new_normalizer(actor.spec.observation_specs)
    return Policy(actor.init(key, *blank_inputs(actor))["params"], normalizer)
