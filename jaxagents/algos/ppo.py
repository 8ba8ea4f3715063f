"""Proximal policy optimisation (Schulman et al. 2017) with ML-Agents' maths, so that a config keeps its meaning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics, gradient_step
from jaxagents.algos.returns import Scores, lambda_returns, masked_mean, standardize
from jaxagents.nets.actions import ActionDistribution
from jaxagents.nets.actor import blank_inputs, init_policy
from jaxagents.nets.critic import Critic
from jaxagents.specs import Array


class Coefficients(NamedTuple):
    """The numbers that a schedule can move and `vmap` can sweep."""

    learning_rate: Any
    beta: Any  # The weight of entropy.
    epsilon: Any  # Half the width of the clipping interval.
    lambd: Any
    gamma: Any  # [K]
    strength: Any  # [K]
    max_grad_norm: Any = None


class Targets(NamedTuple):
    advantage: Array  # [T, B], standardised over the whole buffer.
    returns: Array  # [T, B, K]


def clipped_policy_loss(
    log_prob: Array, old_log_prob: Array, advantage: Array, valid: Array, epsilon: Any
) -> jax.Array:
    """The surrogate of eq. 7, with one ratio for each action component rather than one for the joint action.

    Args:
        log_prob: [T, B, A] under the current policy.
        old_log_prob: [T, B, A] under the policy that acted.
        advantage: [T, B].
        valid: [T, B] bool, False on padding.
        epsilon: Half the width of the clipping interval.
    """
    chex.assert_equal_shape([log_prob, old_log_prob])
    chex.assert_shape([advantage, valid], log_prob.shape[:2])
    # Select before exp: an overflow on a padded row would turn the gradient into NaN.
    ratio = jnp.exp(jnp.where(valid[..., None], log_prob - old_log_prob, 0.0))
    advantage = advantage[..., None]
    return -masked_mean(jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - epsilon, 1 + epsilon) * advantage), valid)


@dataclass(frozen=True)
class PPO(Algorithm):
    """A round of learning is `absorb`, `score` and `targets` over a buffer, then `update` on each minibatch."""

    on_policy: ClassVar = True
    shared_critic: bool = False

    @property
    def critic(self) -> Critic:
        architecture = None if self.shared_critic else self.actor.architecture
        return Critic(self.streams, self.actor.spec.observation_specs, architecture)

    def init(self, key: jax.Array) -> LearnerState:
        key, actor_key, critic_key = jax.random.split(key, 3)
        policy, (obs, action_mask, memory) = init_policy(self.actor, actor_key), blank_inputs(self.actor)
        features = self.run_actor(policy.params, obs, action_mask, memory).features
        critic = self.critic.init(critic_key, obs, memory, actor_features=features)["params"]
        return LearnerState(policy, critic, self.optimizer.init({"actor": policy.params, "critic": critic}), key)

    def score(self, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[Scores, jax.Array | None]:
        """Each next observation is valued from the memory after its row, even where a new episode follows that row."""
        params, normalize = {"actor": state.policy.params, "critic": state.critic}, state.policy.normalizer
        _, value, memories = self._evaluate(params, normalize(batch.obs), batch)
        onward = batch.replace(memory=memories, critic_memory=memories, first=None)
        _, next_value, _ = self._evaluate(params, normalize(batch.outcomes.next_obs), onward)
        return self.scores(batch, value, next_value, coefficients.strength), memories

    def targets(self, scores: Scores, coefficients: Coefficients) -> tuple[Targets, Metrics]:
        """What `update` aims at, from the scores of a whole buffer in time order."""
        returns = lambda_returns(scores, coefficients.gamma, coefficients.lambd)
        advantage = standardize(jnp.mean(returns - scores.value, axis=-1), scores.valid)
        metrics = {
            f"Policy/{stream.capitalize()} Value Estimate": masked_mean(scores.value[..., k], scores.valid)
            for k, stream in enumerate(self.streams)
        }
        scheduled = {
            "Learning Rate": coefficients.learning_rate,
            "Epsilon": coefficients.epsilon,
            "Beta": coefficients.beta,
        }
        return Targets(advantage, returns), metrics | {f"Policy/{name}": value for name, value in scheduled.items()}

    def loss(self, params: Any, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[Any, Metrics]:
        """Values are not clipped: ML-Agents' clipping never takes effect, so its configs were tuned without."""
        distribution, value, _ = self._evaluate(params, state.policy.normalizer(batch.obs), batch)
        log_prob, (advantage, returns) = distribution.log_prob(batch.action), batch.targets
        policy_loss = clipped_policy_loss(log_prob, batch.log_prob, advantage, batch.valid, coefficients.epsilon)
        value_loss = masked_mean(jnp.square(returns - value), batch.valid)
        loss = policy_loss + 0.5 * value_loss - coefficients.beta * masked_mean(distribution.entropy(), batch.valid)
        return loss, {"Losses/Policy Loss": jnp.abs(policy_loss), "Losses/Value Loss": value_loss}

    def update(self, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[LearnerState, Metrics]:
        return gradient_step(
            self.optimizer, lambda params: self.loss(params, state, batch, coefficients), state, coefficients
        )

    def _evaluate(self, params: Any, obs: Sequence[Array], batch: Batch) -> tuple[ActionDistribution, jax.Array, Any]:
        """The policy, the values and the critic's memories. The compiler drops whichever the caller ignores."""
        acted = self.run_actor(params["actor"], obs, batch.action_mask, batch.memory, batch.first)
        inputs = obs, batch.critic_memory, batch.first
        value, memories = self.critic.apply({"params": params["critic"]}, *inputs, actor_features=acted.features)
        return acted.distribution, value[..., 0], acted.memories if self.shared_critic else memories
