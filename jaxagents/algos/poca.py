"""MA-POCA (Cohen et al. 2022): PPO's actor, judged against what the group would get whatever this member did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.algos.proximal import Coefficients, ProximalAlgorithm
from jaxagents.algos.returns import Scores, masked_mean
from jaxagents.nets.actor import blank_inputs, init_policy
from jaxagents.nets.group_critic import GroupCritic, Mates
from jaxagents.specs import Array


@dataclass(frozen=True)
class POCA(ProximalAlgorithm):
    """A row is `terminated` only when its whole group is. So a member that ends early is valued with its mates.

    The caller raises the state's `largest_group` before it scores a buffer.
    """

    sees_mates: ClassVar = True

    @property
    def critic(self) -> GroupCritic:
        return GroupCritic(self.streams, self.actor.spec, self.actor.architecture)

    @property
    def critic_memory_size(self) -> int:
        """The value's memory, then the baseline's."""
        return 2 * self.actor.architecture.memory_size

    def init_networks(self, key: jax.Array) -> LearnerState:
        key, actor_key, critic_key = jax.random.split(key, 3)
        policy, obs = init_policy(self.actor, actor_key), blank_inputs(self.actor)[0]
        mate = Mates(obs, jnp.ones(1, bool), self.actor.spec.action_spec.empty_action(1))
        inputs = [x[None] for x in obs], jax.tree.map(lambda x: x[None, None], mate), jnp.int32(1)
        critic = self.critic.init(critic_key, *inputs, jnp.zeros((1, self.critic_memory_size)))["params"]
        opt_state = self.optimizer.init({"actor": policy.params, "critic": critic})
        return LearnerState(policy, critic, opt_state, key, largest_group=jnp.int32(1))

    def score(self, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[Scores, jax.Array | None]:
        after = batch.outcomes
        estimates, memories = self._estimate(state, batch.obs, batch.mates, batch.critic_memory, batch.first)
        onward = None if memories is None else jnp.split(memories, 2, axis=-1)[0]
        next_value, _ = self._estimate(state, after.next_obs, after.next_mates, onward, None)
        scores = self.scores(state, batch, estimates[:, :, 0], next_value[:, :, 0], coefficients.strength)
        return scores._replace(baseline=estimates[:, :, 1]), memories

    def loss(self, params: Any, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[Any, Metrics]:
        """Value and baseline both regress on the return. As in ML-Agents, only the baseline is clipped."""
        (_, returns, scored), epsilon = batch.targets, coefficients.epsilon
        policy = self.acting(state, params, batch).distribution
        actor_loss, metrics = self.actor_loss(policy, batch, coefficients)
        state = state.replace(critic=params["critic"])
        estimates, _ = self._estimate(state, batch.obs, batch.mates, batch.critic_memory, batch.first)
        value, baseline = estimates[:, :, 0], estimates[:, :, 1]
        clipped = scored + jnp.clip(baseline - scored, -epsilon, epsilon)
        value_loss = masked_mean(jnp.square(returns - value), batch.valid)
        errors = jnp.maximum(jnp.square(returns - baseline), jnp.square(returns - clipped))
        baseline_loss = masked_mean(errors, batch.valid)
        metrics |= {"Losses/Value Loss": value_loss, "Losses/Baseline Loss": baseline_loss}
        return actor_loss + 0.5 * (value_loss + 0.5 * baseline_loss), metrics

    def _estimate(self, state: LearnerState, obs: Sequence[Array], mates: Any, memory: Any, first: Any) -> Any:
        normalize = state.policy.normalizer
        inputs = normalize(obs), mates._replace(obs=normalize(mates.obs)), state.largest_group, memory, first
        return self.critic.apply({"params": state.critic}, *inputs)
