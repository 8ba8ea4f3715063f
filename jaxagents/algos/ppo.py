"""Proximal policy optimisation (Schulman et al. 2017) with ML-Agents' maths, so that a config keeps its meaning."""

from dataclasses import dataclass
from typing import Any

import jax

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.algos.proximal import ProximalAlgorithm, value_loss
from jaxagents.algos.returns import Scores
from jaxagents.errors import ConfigError
from jaxagents.nets.actions import ActionDistribution
from jaxagents.nets.actor import blank_inputs, init_policy
from jaxagents.nets.critic import Critic


@dataclass(frozen=True)
class PPO(ProximalAlgorithm):
    """The critic has a body of its own, or with `shared_critic` reads the actor's features."""

    shared_critic: bool = False

    def __post_init__(self) -> None:
        if self.shared_critic and self.actor.architecture.has_own_critic:
            raise ConfigError(
                "With shared_critic the critic reads the actor's features, so it cannot have a size, sensors or a body "
                "of its own. Turn shared_critic off."
            )

    @property
    def critic(self) -> Critic:
        architecture = None if self.shared_critic else self.actor.architecture
        return Critic(self.streams, self.actor.spec.observation_specs, architecture)

    @property
    def critic_memory_size(self) -> int:
        return self.actor.architecture.memory_size

    def init_networks(self, key: jax.Array) -> LearnerState:
        key, actor_key, critic_key = jax.random.split(key, 3)
        policy = init_policy(self.actor, actor_key)
        obs, action_mask, memory = blank_inputs(self.actor)
        features = self.actor.run(policy, obs, action_mask, memory).features
        critic = self.critic.init(critic_key, obs, memory, actor_features=features)["params"]
        opt_state = self.optimizer.init({"actor": policy.params, "critic": critic})
        return LearnerState(policy, critic, opt_state, key)

    def score(self, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[Scores, jax.Array | None]:
        """Each next observation is valued from the memory after its row, even where a new episode follows that row."""
        params = {"actor": state.policy.params, "critic": state.critic}
        _, value, memories = self._evaluate(params, state, batch)
        next_batch = batch.replace(obs=batch.outcomes.next_obs, memory=memories, critic_memory=memories, first=None)
        _, next_value, _ = self._evaluate(params, state, next_batch)
        return self.make_scores(state, batch, value, next_value, coefficients), memories

    def loss(self, params: Any, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[Any, Metrics]:
        """Returns the objective of eq. 9, as a loss."""
        distribution, value, _ = self._evaluate(params, state, batch)
        actor_loss, actor_metrics = self.actor_loss(distribution, batch, coefficients)
        critic_loss, critic_metrics = value_loss(value, batch.targets.returns, batch.valid)
        return actor_loss + 0.5 * critic_loss, actor_metrics | critic_metrics

    def _evaluate(self, params: Any, state: LearnerState, batch: Batch) -> tuple[ActionDistribution, jax.Array, Any]:
        """Returns the policy, the values [T, B, K] and the critic's memories. The compiler drops what is not used."""
        acted = self.acting(state, params, batch)
        obs = state.policy.normalizer(batch.obs)
        value, memories = self.critic.apply(
            {"params": params["critic"]}, obs, batch.critic_memory, batch.first, actor_features=acted.features
        )
        return acted.distribution, value[..., 0], acted.memories if self.shared_critic else memories
