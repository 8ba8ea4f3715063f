"""What a driver can ask of any algorithm."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.batch import Batch, Decision
from jaxagents.algos.cloning import Cloning
from jaxagents.algos.learning import ADAM, LearnerState, Metrics, joined
from jaxagents.algos.returns import Scores
from jaxagents.algos.rewards.signal import Extrinsic, LearnedSignal, Signal
from jaxagents.errors import ConfigError
from jaxagents.nets.actor import Actor, ActorOutput, Policy
from jaxagents.specs import ActionTuple, Array, ObservationSpec

CLONING = "cloning"
# By whom they teach: a signal's name, or `CLONING`. Their actions are in the environment's units.
Demonstrations: TypeAlias = Mapping[str, Batch]


@dataclass(frozen=True)
class Algorithm(abc.ABC):
    """The static half of an algorithm. Its methods are pure, and it hashes, so it can be a static argument."""

    on_policy: ClassVar[bool]  # Otherwise it learns from replay.
    sees_mates: ClassVar = False  # Whether its batches need `mates`, and an agent's return goes on with its group.
    actor: Actor
    signals: tuple[Signal, ...] = (Extrinsic(),)
    cloning: Cloning | None = None
    deterministic: bool = False
    optimizer: optax.GradientTransformation = ADAM

    @staticmethod
    def encoder(sensor: ObservationSpec, features: int) -> nn.Module | None:
        """Override it to give a vector or an image a module of your own, in the actor and the critics of a run."""
        return None

    @property
    def reads_outcomes(self) -> bool:
        """Whether `update` needs a batch's outcomes."""
        return not self.on_policy or bool(self.learned_signals)

    @property
    def streams(self) -> tuple[str, ...]:
        return tuple(signal.name for signal in self.signals)

    @property
    def learned_signals(self) -> list[LearnedSignal]:
        return [signal for signal in self.signals if isinstance(signal, LearnedSignal)]

    @property
    def critic_memory_size(self) -> int:
        return self.actor.architecture.memory_size

    @abc.abstractmethod
    def init_networks(self, key: jax.Array) -> LearnerState:
        """The actor, the critics and their optimizer."""

    @abc.abstractmethod
    def score(self, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[Scores, jax.Array | None]:
        """Rewards and values for each stream, and the critic's memory after each row."""

    @abc.abstractmethod
    def update(
        self, state: LearnerState, batch: Batch, coefficients: Any, demonstrations: Demonstrations | None = None
    ) -> tuple[LearnerState, Metrics]:
        """One gradient step, and whatever follows each."""

    def init(self, key: jax.Array) -> LearnerState:
        state = self.init_networks(key)
        keys = jax.random.split(state.key, 2 + len(self.learned_signals))[2:]  # Training begins with the first two.
        signals = {signal.name: signal.init(key) for signal, key in zip(self.learned_signals, keys, strict=True)}
        return state.replace(signals=signals, cloning=ADAM.init(state.policy.params) if self.cloning else None)

    def update_signals(
        self, state: LearnerState, batch: Batch, coefficients: Any, demonstrations: Demonstrations | None = None
    ) -> tuple[LearnerState, Metrics]:
        """One gradient step of each reward signal that learns."""
        metrics: Metrics = {}
        for signal in self.learned_signals:
            name, (key, signal_key) = signal.name, jax.random.split(state.key)
            rate = (coefficients.signal_rates or {}).get(name, coefficients.learning_rate)
            inputs = batch, rate, signal_key, (demonstrations or {}).get(name)
            updated, its_metrics = signal.update(state.signals[name], *inputs)
            state, metrics = (
                state.replace(signals=state.signals | {name: updated}, key=key),
                joined(metrics, its_metrics),
            )
        return state, metrics

    def clone(self, state: LearnerState, coefficients: Any, demonstrations: Any) -> tuple[LearnerState, Metrics]:
        """One update of behavioral cloning, if there is any."""
        if not self.cloning:
            return state, {}
        return self.cloning.update(state, demonstrations[CLONING], coefficients.cloning_rate)

    def act(
        self, policy: Policy, obs: Sequence[Array], action_mask: Array, key: jax.Array, memory: Array | None = None
    ) -> Decision:
        """Chooses for B agents; `obs`, `action_mask` and `memory` are [B, ...]."""
        distribution, _, memory = self.actor.run(policy, obs, action_mask, memory)
        action = distribution.mode() if self.deterministic else distribution.sample(key)
        # A huge observation can overflow the network, and a NaN must not reach the scene's physics.
        env_action = self.actor.to_environment(ActionTuple(jnp.nan_to_num(action.continuous), action.discrete))
        return Decision(action, env_action, distribution.log_prob(action), distribution.entropy(), memory)

    def absorb(self, policy: Policy, batch: Batch) -> Policy:
        """Adds a batch to the normaliser."""
        return policy.replace(normalizer=policy.normalizer.absorb(batch.obs, batch.valid))

    def acting(self, state: LearnerState, params: Any, batch: Batch) -> ActorOutput:
        """The actor on a batch, with the weights that a loss is given."""
        policy = state.policy.replace(params=params["actor"])
        return self.actor.run(policy, batch.obs, batch.action_mask, batch.memory, batch.first)

    def scores(
        self, state: LearnerState, batch: Batch, value: jax.Array, next_value: jax.Array, strength: Array
    ) -> Scores:
        """From values [T, B, K] of each observation and of the next."""
        outcomes, strengths = batch.outcomes, jnp.broadcast_to(strength, len(self.signals))
        rewards = [
            each.reward(state.signals.get(each.name), batch, strengths[k]) for k, each in enumerate(self.signals)
        ]
        for stream, shape in zip(self.streams, map(jnp.shape, rewards), strict=True):
            if shape != batch.valid.shape:
                raise ConfigError(
                    f"The signal {stream!r} gave rewards of shape {shape}, not [T, B]: {batch.valid.shape}."
                )
        episodic = jnp.array([not signal.outlives_episode for signal in self.signals])
        return Scores(
            reward=jnp.stack(rewards, axis=-1),
            value=value,
            next_value=jnp.where(outcomes.terminated[..., None] & episodic, 0, next_value),
            continues=batch.valid & ~outcomes.terminated & ~outcomes.truncated,
            valid=batch.valid,
        )
