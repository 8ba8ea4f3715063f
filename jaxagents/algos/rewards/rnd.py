"""Random network distillation (Burda et al. 2018): observations pay until a random network's output is learnt."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import Metrics
from jaxagents.algos.returns import masked_mean
from jaxagents.algos.rewards.signal import LearnedSignal, SignalState
from jaxagents.nets.actor import blank_inputs
from jaxagents.nets.body import Body
from jaxagents.specs import Array


@dataclass(frozen=True)
class RND(LearnedSignal):
    """The state's `params` predict, and what it has `held` is the target. As in ML-Agents, rewards are not rescaled."""

    name: ClassVar = "rnd"
    outlives_episode: ClassVar = True

    @property
    def body(self) -> Body:
        return Body(self.sensors, self.architecture)

    def init(self, key: jax.Array) -> SignalState:
        obs = blank_inputs(self.actor)[0]
        return self.start(*(self.body.init(each, obs)["params"] for each in jax.random.split(key)))

    def reward(self, state: SignalState, batch: Batch, strength: Array) -> Array:
        return strength * self._error(state, batch)

    def update(
        self, state: SignalState, batch: Batch, rate: Array, key: jax.Array, demonstrations: Any
    ) -> tuple[SignalState, Metrics]:
        def loss(state: SignalState) -> tuple[jax.Array, Metrics]:
            error = masked_mean(self._error(state, batch), batch.valid)
            return error, {"Losses/RND Loss": error}

        return self.step(state, loss, batch, rate)

    def _error(self, state: SignalState, batch: Batch) -> jax.Array:
        obs = state.normalizer(batch.obs)
        predicted, target = (self.body.apply({"params": params}, obs)[0] for params in (state.params, state.held))
        return jnp.sum(jnp.square(predicted - target), axis=-1)
