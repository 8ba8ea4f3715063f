"""What an algorithm declares, and what a driver can ask of it."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.batch import Batch, BatchNeeds, Decision, Outcomes
from jaxagents.algos.cloning import Cloning
from jaxagents.algos.coefficients import coefficients_with
from jaxagents.algos.learning import ADAM, LearnerState, Metrics, merge_metrics
from jaxagents.algos.overrides import call_update
from jaxagents.algos.result_checks import require_action
from jaxagents.algos.returns import NStepReturn, Scores, discounted_sum
from jaxagents.algos.rewards.signal import Extrinsic, LearnedSignal, Signal
from jaxagents.errors import ConfigError
from jaxagents.nets.actions import ActionDistribution
from jaxagents.nets.actor import Actor, ActorOutput, Policy
from jaxagents.nets.architecture import OWN_PARTS, Architecture
from jaxagents.specs import ActionTuple, Array, BehaviorSpec, ObservationSpec

CLONING = "cloning"
# By whom they teach: a signal's name, or `CLONING`. Their actions are in the environment's units.
Demonstrations: TypeAlias = Mapping[str, Batch]


@dataclass(frozen=True)
class Algorithm(abc.ABC):
    """An algorithm that learns from a replay. A subclass needs only `init_networks` and `update`.

    An instance is the static half of a learner, and `LearnerState` is the other. Its methods are pure, and it hashes,
    so it can be a static argument. The fields that a subclass adds become its settings, as its `Coefficients` do.
    """

    on_policy: ClassVar[bool] = False
    Coefficients: ClassVar[Any] = coefficients_with()
    # The coefficients that can follow a linear schedule, with their values at `max_steps`.
    schedule_ends: ClassVar[Mapping[str, float]] = {}

    actor: Actor
    signals: tuple[Signal, ...] = (Extrinsic(),)
    cloning: Cloning | None = None
    deterministic: bool = False
    optimizer: optax.GradientTransformation = ADAM

    # What an algorithm declares.

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, architecture: Architecture) -> Actor:
        """Builds the actor of a run. It can raise `ConfigError` for a behavior that the algorithm cannot train."""
        return Actor(spec, architecture)

    @staticmethod
    def encoder(sensor: ObservationSpec, features: int) -> nn.Module | None:
        """Override it to give a vector or an image a module of your own, in the actor and the critics of a run."""
        return None

    # Static methods that make a module of the user's. `docs/networks.md` says what each is given.
    make_actor_body: ClassVar[Any] = None
    make_critic_body: ClassVar[Any] = None
    make_memory_cell: ClassVar[Any] = None

    @classmethod
    def own_parts(cls) -> dict[str, Any]:
        """Returns the functions that the class gives a run's `Architecture`, by field."""
        functions = {part: getattr(cls, method) for part, method in OWN_PARTS.items()}
        return {part: each for part, each in functions.items() if each not in (None, Algorithm.encoder)}

    @property
    def batch_needs(self) -> BatchNeeds:
        """What its batches must hold."""
        return BatchNeeds()

    @property
    def reads_outcomes(self) -> bool:
        """Whether `update` needs a batch's outcomes."""
        return True

    @property
    def critic_memory_size(self) -> int:
        """The width of `Batch.critic_memory`. If it is not 0, `critic_memories` must compute them."""
        return 0

    @abc.abstractmethod
    def init_networks(self, key: jax.Array) -> LearnerState:
        """Makes the policy, any critics, the state of the optimizers, and whatever else the algorithm keeps."""

    @abc.abstractmethod
    def update(self, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[LearnerState, Metrics]:
        """Takes one gradient step on a minibatch."""

    def exploring_action(self, distribution: ActionDistribution, key: jax.Array, progress: Any) -> ActionTuple:
        """Chooses raw actions during a run. Unlike `act`, it can be overridden without losing the exported model."""
        return distribution.mode() if self.actor.greedy else distribution.sample(key)

    def critic_memories(self, state: LearnerState, batch: Batch, coefficients: Any) -> jax.Array | None:
        """Returns the critic's memory after each row, [T, B, `critic_memory_size`], or None if it has none."""
        return None

    # What an algorithm can use.

    @property
    def streams(self) -> tuple[str, ...]:
        """The names of its K reward streams."""
        return tuple(signal.name for signal in self.signals)

    @property
    def learned_signals(self) -> list[LearnedSignal]:
        return [signal for signal in self.signals if isinstance(signal, LearnedSignal)]

    def acting(self, state: LearnerState, params: Any, batch: Batch) -> ActorOutput:
        """Runs the actor on a batch, with the weights that a loss is given."""
        policy = state.policy.replace(params=params["actor"])
        return self.actor.run(policy, batch.obs, batch.action_mask, batch.memory, batch.first)

    def stream_rewards(self, state: LearnerState, batch: Batch, coefficients: Any) -> jax.Array:
        """Returns what each stream pays for each row, [T, B, K], after its `strength`."""
        strengths = jnp.broadcast_to(coefficients.strength, len(self.signals))
        rewards = []
        for index, signal in enumerate(self.signals):
            reward = signal.reward(state.signals.get(signal.name), batch, strengths[index])
            if jnp.shape(reward) != batch.valid.shape:
                raise ConfigError(
                    f"The signal {signal.name!r} gave rewards of shape {jnp.shape(reward)}, not [T, B]: "
                    f"{batch.valid.shape}."
                )
            rewards.append(reward)
        return jnp.stack(rewards, axis=-1)

    def return_ends(self, outcomes: Outcomes) -> jax.Array:
        """Returns where each stream's return takes no value from the next observation, as booleans [T, B, K]."""
        episodic = jnp.array([not signal.outlives_episode for signal in self.signals])
        return jnp.logical_and(outcomes.terminated[..., None], episodic)

    def n_step_return(self, state: LearnerState, batch: Batch, coefficients: Any) -> NStepReturn:
        """Sums the rewards of each row and of its successors."""
        steps = (batch, *batch.successors)
        rewards = jnp.stack([self.stream_rewards(state, step, coefficients) for step in steps])
        valid = jnp.stack([step.valid for step in steps])
        reward, discount = discounted_sum(rewards, valid, coefficients.gamma)
        last = steps[-1].outcomes
        return NStepReturn(reward, jnp.where(self.return_ends(last), 0, discount), last)

    def make_scores(
        self, state: LearnerState, batch: Batch, value: jax.Array, next_value: jax.Array, coefficients: Any
    ) -> Scores:
        """Joins a batch's rewards and endings with the values [T, B, K] of each observation and of the next."""
        needed = (*batch.valid.shape, len(self.signals))
        if jnp.ndim(value) != len(needed) or jnp.ndim(next_value) != len(needed):
            raise ConfigError(f"make_scores needs values of shape [T, B, K], {needed}, but got {jnp.shape(value)}.")
        return Scores(
            reward=self.stream_rewards(state, batch, coefficients),
            value=value,
            next_value=jnp.where(self.return_ends(batch.outcomes), 0, next_value),
            continues=batch.continues,
            valid=batch.valid,
        )

    # What the drivers call.

    def init(self, key: jax.Array) -> LearnerState:
        """Makes the whole state: that of `init_networks`, the reward signals' and cloning's."""
        state = self.init_networks(key)
        if not isinstance(state, LearnerState):
            raise ConfigError(f"{type(self).__name__}.init_networks must return a LearnerState.")
        keys = jax.random.split(state.key, 2 + len(self.learned_signals))[2:]  # Training begins with the first two.
        signals = {signal.name: signal.init(key) for signal, key in zip(self.learned_signals, keys, strict=True)}
        cloning = ADAM.init(state.policy.params) if self.cloning else None
        return state.replace(signals=signals, cloning=cloning)

    def act(
        self,
        policy: Policy,
        obs: Sequence[Array],
        action_mask: Array,
        key: jax.Array,
        memory: Array | None = None,
        progress: Any = 1.0,
    ) -> Decision:
        """Chooses for B agents. `obs`, `action_mask` and `memory` are [B, ...].

        `progress` runs from 0 to 1 at `max_steps`. It is 1 for a behavior that is not training.
        """
        distribution, _, memory = self.actor.run(policy, obs, action_mask, memory)
        action = distribution.mode() if self.deterministic else self.exploring_action(distribution, key, progress)
        agents = distribution.mean.shape[:-1]
        require_action(action, self.actor.spec.action_spec, agents, f"{type(self).__name__}.exploring_action")
        # A huge observation can overflow the network, and a NaN must not reach the scene's physics.
        env_action = self.actor.to_environment(ActionTuple(jnp.nan_to_num(action.continuous), action.discrete))
        return Decision(action, env_action, distribution.log_prob(action), distribution.entropy(), memory)

    def absorb(self, policy: Policy, batch: Batch) -> Policy:
        """Adds a batch's observations to the normaliser."""
        return policy.replace(normalizer=policy.normalizer.absorb(batch.obs, batch.valid))

    def rewards_and_memories(
        self, state: LearnerState, batch: Batch, coefficients: Any
    ) -> tuple[jax.Array, jax.Array | None]:
        """Returns what a driver needs to know of new rows before it puts them in a replay."""
        return self.stream_rewards(state, batch, coefficients), self.critic_memories(state, batch, coefficients)

    def learn_from_minibatch(
        self, state: LearnerState, batch: Batch, coefficients: Any, demonstrations: Demonstrations | None
    ) -> tuple[LearnerState, Metrics]:
        """Does all that one minibatch is used for. With a replay, cloning follows every `update`, as in ML-Agents."""
        state, metrics = call_update(self.update, state, batch, coefficients, demonstrations)
        state, cloning_metrics = self.clone(state, coefficients, demonstrations)
        return state, merge_metrics(metrics, cloning_metrics)

    def update_signals(
        self, state: LearnerState, batch: Batch, coefficients: Any, demonstrations: Demonstrations | None = None
    ) -> tuple[LearnerState, Metrics]:
        """Takes one gradient step of each reward signal that learns."""
        rates = coefficients.signal_rates or {}
        recordings = demonstrations or coefficients.demonstrations or {}
        metrics: Metrics = {}
        for signal in self.learned_signals:
            key, signal_key = jax.random.split(state.key)
            rate = rates.get(signal.name, coefficients.learning_rate)
            signal_state, signal_metrics = signal.update(
                state.signals[signal.name], batch, rate, signal_key, recordings.get(signal.name)
            )
            state = state.replace(signals=state.signals | {signal.name: signal_state}, key=key)
            metrics = merge_metrics(metrics, signal_metrics)
        return state, metrics

    def clone(self, state: LearnerState, coefficients: Any, demonstrations: Any) -> tuple[LearnerState, Metrics]:
        """Does one update of behavioral cloning, if the algorithm has any."""
        if not self.cloning:
            return state, {}
        return self.cloning.update(state, demonstrations[CLONING], coefficients.cloning_rate)
