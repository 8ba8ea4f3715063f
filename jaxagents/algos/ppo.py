"""Proximal policy optimisation (Schulman et al. 2017) with ML-Agents' maths, so that a config keeps its meaning."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.algos.proximal import Coefficients, ProximalAlgorithm
from jaxagents.algos.returns import Scores, masked_mean
from jaxagents.nets.actions import ActionDistribution
from jaxagents.nets.actor import blank_inputs, init_policy
from jaxagents.nets.critic import Critic


@dataclass(frozen=True)
class PPO(ProximalAlgorithm):
    shared_critic: bool = False

    @property
    def critic(self) -> Critic:
        architecture = None if self.shared_critic else self.actor.architecture
        return Critic(self.streams, self.actor.spec.observation_specs, architecture)

    def init_networks(self, key: jax.Array) -> LearnerState:
        key, actor_key, critic_key = jax.random.split(key, 3)
        policy, (obs, action_mask, memory) = init_policy(self.actor, actor_key), blank_inputs(self.actor)
        features = self.actor.run(policy, obs, action_mask, memory).features
        critic = self.critic.init(critic_key, obs, memory, actor_features=features)["params"]
        return LearnerState(policy, critic, self.optimizer.init({"actor": policy.params, "critic": critic}), key)

    def score(self, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[Scores, jax.Array | None]:
        """Each next observation is valued from the memory after its row, even where a new episode follows that row."""
        params = {"actor": state.policy.params, "critic": state.critic}
        _, value, memories = self._evaluate(params, state, batch)
        onward = batch.replace(obs=batch.outcomes.next_obs, memory=memories, critic_memory=memories, first=None)
        _, next_value, _ = self._evaluate(params, state, onward)
        return self.scores(state, batch, value, next_value, coefficients.strength), memories

    def loss(self, params: Any, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[Any, Metrics]:
        """Values are not clipped: ML-Agents' clipping never takes effect, so its configs were tuned without."""
        distribution, value, _ = self._evaluate(params, state, batch)
        actor_loss, metrics = self.actor_loss(distribution, batch, coefficients)
        value_loss = masked_mean(jnp.square(batch.targets.returns - value), batch.valid)
        return actor_loss + 0.5 * value_loss, metrics | {"Losses/Value Loss": value_loss}

    def _evaluate(self, params: Any, state: LearnerState, batch: Batch) -> tuple[ActionDistribution, jax.Array, Any]:
        """The policy, the values and the critic's memories. The compiler drops whichever the caller ignores."""
        acted = self.acting(state, params, batch)
        inputs = state.policy.normalizer(batch.obs), batch.critic_memory, batch.first
        value, memories = self.critic.apply({"params": params["critic"]}, *inputs, actor_features=acted.features)
        return acted.distribution, value[..., 0], acted.memories if self.shared_critic else memories
