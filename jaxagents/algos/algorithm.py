"""What a driver can ask of any algorithm."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.batch import Batch, Decision, Outcomes
from jaxagents.algos.learning import ADAM, LearnerState, Metrics
from jaxagents.algos.returns import Scores
from jaxagents.nets.actor import Actor, ActorOutput, Policy
from jaxagents.specs import Array


@dataclass(frozen=True)
class Algorithm(abc.ABC):
    """The static half of an algorithm. Its methods are pure, and it hashes, so it can be a static argument."""

    on_policy: ClassVar[bool]  # Otherwise it learns from replay.
    sees_mates: ClassVar = False  # Whether its batches need `mates`, and an agent's return goes on with its group.
    actor: Actor
    streams: tuple[str, ...] = ("extrinsic",)
    deterministic: bool = False
    optimizer: optax.GradientTransformation = ADAM

    @property
    def critic_memory_size(self) -> int:
        return self.actor.architecture.memory_size

    @abc.abstractmethod
    def init(self, key: jax.Array) -> LearnerState: ...

    @abc.abstractmethod
    def score(self, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[Scores, jax.Array | None]:
        """Rewards and values for each stream, and the critic's memory after each row."""

    @abc.abstractmethod
    def update(self, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[LearnerState, Metrics]:
        """One gradient step."""

    def act(
        self, policy: Policy, obs: Sequence[Array], action_mask: Array, key: jax.Array, memory: Array | None = None
    ) -> Decision:
        """Chooses for B agents; `obs`, `action_mask` and `memory` are [B, ...]."""
        distribution, _, memory = self.run_actor(policy.params, policy.normalizer(obs), action_mask, memory)
        action = distribution.mode() if self.deterministic else distribution.sample(key)
        env_action = distribution.to_environment(action)
        return Decision(action, env_action, distribution.log_prob(action), distribution.entropy(), memory)

    def absorb(self, policy: Policy, batch: Batch) -> Policy:
        """Adds a batch to the normaliser."""
        return policy.replace(normalizer=policy.normalizer.absorb(batch.obs, batch.valid))

    def run_actor(self, params: Any, *inputs: Any) -> ActorOutput:
        output: Any = self.actor.apply({"params": params}, *inputs)
        return output

    def scores(self, batch: Batch, value: jax.Array, next_value: jax.Array, strength: Array) -> Scores:
        """From values [T, B, K] of each observation and of the next."""
        outcomes: Outcomes = batch.outcomes
        mate_reward = outcomes.mate_reward if self.sees_mates else 0
        signals = {"extrinsic": outcomes.reward + outcomes.group_reward + mate_reward}
        return Scores(
            reward=strength * jnp.stack([signals[stream] for stream in self.streams], axis=-1),
            value=value,
            next_value=jnp.where(outcomes.terminated[..., None], 0, next_value),
            continues=batch.valid & ~outcomes.terminated & ~outcomes.truncated,
            valid=batch.valid,
        )
