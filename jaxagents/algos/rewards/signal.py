"""What an algorithm asks of a reward signal, and what the signals that learn have in common."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import flax.struct
import jax
import optax

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import ADAM, Metrics, descend
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.normalizer import Normalizer
from jaxagents.specs import Array, ObservationSpec


class SignalState(flax.struct.PyTreeNode):
    params: optax.Params
    opt_state: Any
    normalizer: Normalizer
    held: Any = None  # What no gradient moves.


@dataclass(frozen=True)
class Signal(abc.ABC):
    name: ClassVar[str]
    outlives_episode: ClassVar = False  # Whether its return goes on past an episode's true end.

    @abc.abstractmethod
    def reward(self, state: Any, batch: Batch, strength: Array) -> Array:
        """[T, B], after `strength`."""


@dataclass(frozen=True)
class Extrinsic(Signal):
    """What the scene pays: the agent's reward, its group's and, if the batch holds them, its mates'."""

    name: ClassVar = "extrinsic"

    def reward(self, state: None, batch: Batch, strength: Array) -> Array:
        outcomes = batch.outcomes
        mate_reward = 0 if outcomes.mate_reward is None else outcomes.mate_reward
        return strength * (outcomes.reward + outcomes.group_reward + mate_reward)


@dataclass(frozen=True)
class LearnedSignal(Signal):
    """Has a network of its own, without memory. `actor` gives it the specs, and the units of a batch's actions."""

    actor: Actor
    architecture: Architecture

    @abc.abstractmethod
    def init(self, key: jax.Array) -> SignalState: ...

    @abc.abstractmethod
    def update(
        self, state: SignalState, batch: Batch, rate: Array, key: jax.Array, demonstrations: Any
    ) -> tuple[SignalState, Metrics]:
        """One gradient step, on a batch with its outcomes."""

    @property
    def sensors(self) -> Sequence[ObservationSpec]:
        return self.actor.spec.observation_specs

    def start(self, params: optax.Params, held: Any = None) -> SignalState:
        normalizer = self.architecture.new_normalizer(self.sensors)
        return SignalState(params, ADAM.init(params), normalizer, held)

    def step(self, state: SignalState, loss: Any, seen: Batch, rate: Array) -> tuple[SignalState, Metrics]:
        """Adds `seen` to the normaliser, and descends `loss(state)` in the state's parameters."""
        state = state.replace(normalizer=state.normalizer.absorb(seen.obs, seen.valid))
        params, opt_state, metrics = descend(
            ADAM, lambda params: loss(state.replace(params=params)), state.params, state.opt_state, rate
        )
        return state.replace(params=params, opt_state=opt_state), metrics
