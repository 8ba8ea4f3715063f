"""Soft actor-critic in its first form (Haarnoja et al. 2018), as in ML-Agents: two Q networks, V, and a target of V."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from jaxagents.algos.algorithm import Algorithm, Demonstrations
from jaxagents.algos.batch import Batch
from jaxagents.algos.coefficients import coefficients_with
from jaxagents.algos.learning import LearnerState, Metrics, gradient_step
from jaxagents.algos.returns import Scores, masked_mean
from jaxagents.algos.soft import continuous_log_density, temperature_metrics, twin_loss
from jaxagents.errors import ConfigError
from jaxagents.nets.actions import ActionDistribution
from jaxagents.nets.actor import Actor, blank_inputs, blank_memory, init_policy
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.branches import one_hot_choices, pad_branches
from jaxagents.nets.critic import Critic
from jaxagents.specs import ActionSpec, ActionTuple, Array, BehaviorSpec

Coefficients = coefficients_with(tau=0.005)  # `tau` is how far the target moves toward V in one step.

# In the losses, H counts the temperatures: one for all continuous actions, and then one for each branch.


def q_loss(q_values: Sequence[Array], scores: Scores, gamma: Any) -> tuple[jax.Array, Metrics]:
    """The soft Bellman residual (eq. 7 and 8) of each Q network's values [T, B, K] of the actions taken."""
    return twin_loss(q_values, scores.reward + gamma * scores.next_value, scores.valid)


def soft_value_loss(
    value: Array, expected_q: Sequence[Array], log_pi: Array, temperatures: Array, valid: Array
) -> tuple[jax.Array, Metrics]:
    """The squared error of V against the smaller Q plus the bonus for entropy (eq. 5).

    The bonus has the same sign for both kinds of action. ML-Agents flips it for hybrid ones.

    Args:
        value: [T, B, K].
        expected_q: [T, B, K, branches or 1] for each Q network, under the current policy.
        log_pi: [T, B, H].
        temperatures: [H].
        valid: [T, B] bool, False on padding.
    """
    bonus = -jnp.sum(_branch_weights(temperatures) * temperatures * log_pi, axis=-1, keepdims=True)
    smaller_q = jnp.minimum(*(jnp.mean(q, axis=-1) for q in expected_q))
    loss = 0.5 * masked_mean(jnp.square(value - stop_gradient(smaller_q + bonus)), valid)
    return loss, {"Losses/Value Loss": loss}


def soft_policy_loss(q: Array, log_pi: Array, temperatures: Array, valid: Array) -> tuple[jax.Array, Metrics]:
    """The policy's divergence from the softmax of Q (eq. 12), for `q` [T, B], `log_pi` [T, B, H] and [H]."""
    loss = masked_mean(jnp.sum(temperatures * log_pi, axis=-1) - q, valid)
    return loss, {"Losses/Policy Loss": loss}


def temperature_loss(
    log_temperatures: Array, log_pi: Array, actions: ActionSpec, valid: Array
) -> tuple[jax.Array, Metrics]:
    """Raises each of the `log_temperatures` [H] while the entropy of its part of `log_pi` [T, B, H] is too low.

    This is eq. 18 of "Soft Actor-Critic Algorithms and Applications", with ML-Agents' targets.
    """
    branch_targets = [0.2 * math.log(choices) for choices in actions.discrete_branches]
    shortfall = stop_gradient(log_pi + jnp.array([-actions.continuous_size, *branch_targets]))
    loss = -masked_mean(jnp.sum(_branch_weights(log_temperatures) * log_temperatures * shortfall, axis=-1), valid)
    return loss, temperature_metrics(jnp.exp(log_temperatures), actions)


def _branch_weights(temperatures: Array) -> jax.Array:
    """Returns [H] weights, with which a sum is the continuous part plus the mean over the branches."""
    branches = len(temperatures) - 1
    return jnp.array([1.0] + [1 / max(branches, 1)] * branches)


@dataclass(frozen=True)
class SAC(Algorithm):
    """Q takes the continuous action as an input, and has one output for each discrete choice."""

    Coefficients: ClassVar = Coefficients
    init_entcoef: float = 1.0

    def __post_init__(self) -> None:
        if self.actor.spec.action_spec.continuous_size and not self.actor.squashed:
            raise ConfigError(
                "SAC needs Actor(..., squashed=True). Without tanh, its reward for entropy would widen the continuous "
                "actions without limit."
            )

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, architecture: Architecture) -> Actor:
        return Actor(spec, architecture, squashed=True)

    @property
    def critic_memory_size(self) -> int:
        return self.actor.architecture.memory_size

    @property
    def value_network(self) -> Critic:
        return Critic(self.streams, self.actor.spec.observation_specs, self.actor.architecture)

    @property
    def q_network(self) -> Critic:
        choices = max(1, sum(self.actor.spec.action_spec.discrete_branches))
        return Critic(self.streams, self.actor.spec.observation_specs, self.actor.architecture, choices)

    def init_networks(self, key: jax.Array) -> LearnerState:
        key, actor_key, value_key, *q_keys = jax.random.split(key, 5)
        policy = init_policy(self.actor, actor_key)
        obs, _, memory = blank_inputs(self.actor)
        actions = self.actor.spec.action_spec
        action = jnp.zeros((1, actions.continuous_size))
        critic = {
            "value": self.value_network.init(value_key, obs, memory)["params"],
            "q": [self.q_network.init(each, obs, memory, action=action)["params"] for each in q_keys],
            "log_temperatures": jnp.full(1 + actions.discrete_size, jnp.log(self.init_entcoef), jnp.float32),
        }
        opt_state = self.optimizer.init({"actor": policy.params, "critic": critic})
        return LearnerState(policy, critic, opt_state, key, target=critic["value"])

    def score(self, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[Scores, jax.Array | None]:
        """Returns the rewards with V of each observation and the target's value of the next, and V's memories."""
        normalize = state.policy.normalizer
        apply: Any = self.value_network.apply
        obs = normalize(batch.obs)
        value, memories = apply({"params": state.critic["value"]}, obs, batch.critic_memory, batch.first)
        # The target reads an episode's next observations as a sequence of its own, from V's memory after the first row.
        next_value, _ = apply({"params": state.target}, normalize(batch.outcomes.next_obs), memories, batch.first)
        return self.make_scores(state, batch, value[..., 0], stop_gradient(next_value[..., 0]), coefficients), memories

    def critic_memories(self, state: LearnerState, batch: Batch, coefficients: Any) -> jax.Array | None:
        return self.score(state, batch, coefficients)[1]

    def loss(
        self, params: Any, state: LearnerState, batch: Batch, coefficients: Any, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns the sum of all losses. Each reaches only its own weights, so one Adam acts as ML-Agents' three do."""
        actions = self.actor.spec.action_spec
        critic = params["critic"]
        obs = state.policy.normalizer(batch.obs)
        scores, _ = self.score(state.replace(critic=critic), batch, coefficients)
        policy = self.acting(state, params, batch).distribution
        fresh_action = policy.sample(key)

        taken_q = [self._q_values(each, obs, batch, batch.action) for each in critic["q"]]
        if actions.continuous_size:
            fresh_q = [self._q_values(each, obs, batch, fresh_action) for each in stop_gradient(critic["q"])]
        else:
            fresh_q = stop_gradient(taken_q)
        q_term, q_metrics = q_loss([self._chosen(q, batch.action) for q in taken_q], scores, coefficients.gamma)

        log_pi = self._log_pi(policy, fresh_action)
        temperatures = stop_gradient(jnp.exp(critic["log_temperatures"]))
        expected_q = [self._expected(q, policy) for q in fresh_q]
        value_term, value_metrics = soft_value_loss(scores.value, expected_q, log_pi, temperatures, batch.valid)

        # As in ML-Agents, the actor follows the first Q alone, summed over branches, and twice for hybrid actions.
        is_hybrid = actions.continuous_size and actions.discrete_size
        actor_q = jnp.mean(jnp.sum(expected_q[0], axis=-1), axis=-1) * (2 if is_hybrid else 1)
        policy_term, policy_metrics = soft_policy_loss(actor_q, log_pi, temperatures, batch.valid)
        entropy_term, entropy_metrics = temperature_loss(critic["log_temperatures"], log_pi, actions, batch.valid)

        metrics = q_metrics | value_metrics | policy_metrics | entropy_metrics
        metrics["Policy/Learning Rate"] = jnp.asarray(coefficients.learning_rate)
        for index, stream in enumerate(self.streams):
            metrics[f"Policy/{stream.capitalize()} Value"] = masked_mean(scores.value[..., index], batch.valid)
        return policy_term + value_term + q_term + entropy_term, metrics

    def update(
        self, state: LearnerState, batch: Batch, coefficients: Any, demonstrations: Demonstrations | None = None
    ) -> tuple[LearnerState, Metrics]:
        """Takes one gradient step and moves the target. An override may pass `demonstrations` on, which are unread."""
        key, loss_key = jax.random.split(state.key)
        state, metrics = gradient_step(
            self.optimizer, lambda params: self.loss(params, state, batch, coefficients, loss_key), state, coefficients
        )
        target = optax.incremental_update(state.critic["value"], state.target, coefficients.tau)
        return state.replace(target=target, key=key), metrics

    def _q_values(self, params: Any, obs: Sequence[Array], batch: Batch, action: ActionTuple) -> jax.Array:
        """Returns [T, B, K, all choices or 1]. Q begins each sequence with a blank memory."""
        memory = blank_memory(self.actor, batch.valid.shape[1])
        continuous = self.actor.to_environment(action).continuous
        return self.q_network.apply({"params": params}, obs, memory, batch.first, action=continuous)[0]

    def _log_pi(self, policy: ActionDistribution, action: ActionTuple) -> jax.Array:
        """Returns [T, B, H]: the log-density of the continuous action, and then each branch's exact mean log π."""
        density = continuous_log_density(policy, action)
        return jnp.concatenate([density[..., None], -policy.branch_entropies()], axis=-1)

    def _chosen(self, q: jax.Array, action: ActionTuple) -> jax.Array:
        """Returns [T, B, K]: the mean over branches of the chosen outputs of `q` [T, B, K, all choices]."""
        if not (branches := self.actor.spec.action_spec.discrete_branches):
            return q[..., 0]
        return jnp.sum(q * one_hot_choices(branches, action.discrete)[..., None, :], axis=-1) / len(branches)

    def _expected(self, q: jax.Array, policy: ActionDistribution) -> jax.Array:
        """Returns [T, B, K, branches or 1]: the mean of `q` under each branch's probabilities."""
        if not policy.branches:
            return q
        probabilities = nn.softmax(policy.padded_logits)[..., None, :, :]
        return jnp.sum(pad_branches(q, policy.branches, 0) * probabilities, axis=-1)
