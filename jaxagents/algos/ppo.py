"""Proximal policy optimisation (Schulman et al. 2017) with ML-Agents' maths, so that a config keeps its meaning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.batch import Batch, Decision
from jaxagents.algos.learning import ADAM, SKIPPED, LearnerState, Metrics, gradient_step
from jaxagents.algos.returns import Scores, lambda_returns, masked_mean, standardize
from jaxagents.nets.actions import ActionDistribution, to_environment
from jaxagents.nets.actor import Actor, Policy, blank_inputs, init_policy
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
class PPO:
    """The static half of the algorithm. Its methods are pure, and it hashes, so it can be a static argument.

    A round of learning is `absorb`, `score` and `targets` over a buffer, then `update` on each minibatch.
    """

    actor: Actor
    streams: tuple[str, ...] = ("extrinsic",)
    shared_critic: bool = False
    deterministic: bool = False
    optimizer: optax.GradientTransformation = ADAM

    @property
    def critic(self) -> Critic:
        return Critic(self.streams, None if self.shared_critic else self.actor.architecture)

    def init(self, key: jax.Array) -> LearnerState:
        key, actor_key, critic_key = jax.random.split(key, 3)
        policy, (obs, action_mask) = init_policy(self.actor, actor_key), blank_inputs(self.actor.spec)
        _, features = self.actor.apply({"params": policy.params}, obs, action_mask)
        critic = self.critic.init(critic_key, obs, features)["params"]
        return LearnerState(policy, critic, self.optimizer.init({"actor": policy.params, "critic": critic}), key)

    def act(self, policy: Policy, obs: Sequence[Array], action_mask: Array, key: jax.Array) -> Decision:
        """Chooses for B agents; `obs` and `action_mask` are [B, ...]."""
        distribution: Any
        distribution, _ = self.actor.apply({"params": policy.params}, policy.normalizer(obs), action_mask)
        action = distribution.mode() if self.deterministic else distribution.sample(key)
        return Decision(action, to_environment(action), distribution.log_prob(action), distribution.entropy())

    def absorb(self, state: LearnerState, batch: Batch) -> LearnerState:
        """Adds a batch to the normaliser."""
        normalizer = state.policy.normalizer.absorb(batch.obs, batch.valid)
        return state.replace(policy=state.policy.replace(normalizer=normalizer))

    def score(self, state: LearnerState, batch: Batch, coefficients: Coefficients) -> Scores:
        """Rewards and values for each stream. Rows are independent, so a buffer can be scored in any pieces."""
        outcomes = batch.outcomes
        assert outcomes is not None
        _, value = self._evaluate(state.policy, state.critic, batch.obs, batch.action_mask)
        _, next_value = self._evaluate(state.policy, state.critic, outcomes.next_obs, batch.action_mask)
        signals = {"extrinsic": outcomes.reward + outcomes.group_reward}
        return Scores(
            reward=coefficients.strength * jnp.stack([signals[stream] for stream in self.streams], axis=-1),
            value=value,
            next_value=jnp.where(outcomes.terminated[..., None], 0, next_value),
            continues=batch.valid & ~outcomes.terminated & ~outcomes.truncated,
            valid=batch.valid,
        )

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
        policy = state.policy.replace(params=params["actor"])
        distribution, value = self._evaluate(policy, params["critic"], batch.obs, batch.action_mask)
        log_prob, (advantage, returns) = distribution.log_prob(batch.action), batch.targets
        policy_loss = clipped_policy_loss(log_prob, batch.log_prob, advantage, batch.valid, coefficients.epsilon)
        value_loss = masked_mean(jnp.square(returns - value), batch.valid)
        loss = policy_loss + 0.5 * value_loss - coefficients.beta * masked_mean(distribution.entropy(), batch.valid)
        return loss, {"Losses/Policy Loss": jnp.abs(policy_loss), "Losses/Value Loss": value_loss}

    def update(self, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[LearnerState, Metrics]:
        """One gradient step on actor and critic together."""
        params = {"actor": state.policy.params, "critic": state.critic}
        grads, metrics = jax.grad(self.loss, has_aux=True)(params, state, batch, coefficients)
        params, opt_state, skipped = gradient_step(
            self.optimizer, params, state.opt_state, grads, coefficients.learning_rate
        )
        policy = state.policy.replace(params=params["actor"])
        state = state.replace(policy=policy, critic=params["critic"], opt_state=opt_state)
        return state, metrics | {SKIPPED: skipped.astype(jnp.float32)}

    def _evaluate(
        self, policy: Policy, critic: optax.Params, obs: Sequence[Array], action_mask: Array
    ) -> tuple[ActionDistribution, jax.Array]:
        """Both networks' outputs. The compiler drops whichever the caller ignores."""
        obs = policy.normalizer(obs)
        outputs: Any = self.actor.apply({"params": policy.params}, obs, action_mask)
        value: Any = self.critic.apply({"params": critic}, obs, outputs[1])
        return outputs[0], value
