"""The intrinsic curiosity module (Pathak et al. 2017): a step pays as much as its result was mispredicted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import Metrics
from jaxagents.algos.returns import masked_mean
from jaxagents.algos.rewards.signal import LearnedSignal, SignalState
from jaxagents.nets.actions import PADDING_LOGIT, action_features
from jaxagents.nets.actor import blank_inputs
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.body import Body
from jaxagents.nets.branches import of_chosen, pad_branches
from jaxagents.nets.layers import MLP, dense
from jaxagents.specs import ActionTuple, Array, BehaviorSpec

_MODEL_WIDTH = 256
_LOSS_SCALE = 10.0
_FORWARD_SHARE = 0.2


class Dynamics(nn.Module):
    """A forward model of the next observation's features, and an inverse model of the action, on one body."""

    spec: BehaviorSpec
    architecture: Architecture

    @nn.compact
    def __call__(self, obs: Sequence[Array], action: ActionTuple, next_obs: Sequence[Array]) -> tuple[Array, Array]:
        """Each row's forward error and inverse error. Gradients reach the body through both observations."""

        def model(name: str, outputs: int, *inputs: Array) -> jax.Array:
            hidden = MLP((_MODEL_WIDTH,), name=name)(jnp.concatenate(inputs, axis=-1))
            return dense(outputs, nn.initializers.glorot_uniform(), name=f"{name}_output")(hidden)

        actions = self.spec.action_spec
        body = Body(self.spec.observation_specs, self.architecture, name="body")
        features, _ = body(obs)
        next_features, _ = body(next_obs)
        taken = action_features(actions, action)
        predicted = model("forward", next_features.shape[-1], features, taken)
        forward = 0.5 * jnp.sum(jnp.square(next_features - predicted), axis=-1)
        inferred = model("inverse", taken.shape[-1], features, next_features)
        continuous, logits = jnp.split(inferred, [actions.continuous_size], axis=-1)
        log_probs = nn.log_softmax(pad_branches(logits, actions.discrete_branches, PADDING_LOGIT))
        inverse = jnp.sum(jnp.square(continuous - action.continuous), axis=-1)
        inverse -= jnp.sum(of_chosen(log_probs, action.discrete), axis=-1)
        return forward, inverse


@dataclass(frozen=True)
class Curiosity(LearnedSignal):
    name: ClassVar = "curiosity"
    outlives_episode: ClassVar = True

    @property
    def dynamics(self) -> Dynamics:
        return Dynamics(self.actor.spec, self.architecture)

    def init(self, key: jax.Array) -> SignalState:
        obs = blank_inputs(self.actor)[0]
        action = self.actor.spec.action_spec.empty_action(1)
        return self.start(self.dynamics.init(key, obs, action, obs)["params"])

    def reward(self, state: SignalState, batch: Batch, strength: Array) -> Array:
        """At most 1, and nothing before the first update."""
        return jnp.where(state.opt_state.count > 0, jnp.minimum(strength * self._errors(state, batch)[0], 1), 0)

    def update(
        self, state: SignalState, batch: Batch, rate: Array, key: jax.Array, demonstrations: Any
    ) -> tuple[SignalState, Metrics]:
        def loss(state: SignalState) -> tuple[jax.Array, Metrics]:
            forward, inverse = (masked_mean(error, batch.valid) for error in self._errors(state, batch))
            metrics = {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}
            return _LOSS_SCALE * (_FORWARD_SHARE * forward + (1 - _FORWARD_SHARE) * inverse), metrics

        return self.step(state, loss, batch, rate)

    def _errors(self, state: SignalState, batch: Batch) -> Any:
        """As in ML-Agents, actions are taken after any squashing, but before any clipping."""
        action = self.actor.to_environment(batch.action) if self.actor.squashed else batch.action
        inputs = state.normalizer(batch.obs), action, state.normalizer(batch.outcomes.next_obs)
        return self.dynamics.apply({"params": state.params}, *inputs)
