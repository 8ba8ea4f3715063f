"""Soft actor-critic in its first form (Haarnoja et al. 2018), as in ML-Agents: two Q networks, V, and a target of V."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from jaxagents.algos.algorithm import Algorithm, Demonstrations
from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics, gradient_step, joined
from jaxagents.algos.returns import Scores, masked_mean
from jaxagents.nets.actions import ActionDistribution, one_hot_branches
from jaxagents.nets.actor import blank_inputs, blank_memory, init_policy
from jaxagents.nets.critic import Critic
from jaxagents.specs import ActionTuple


class Coefficients(NamedTuple):
    """The numbers that a schedule can move and `vmap` can sweep."""

    learning_rate: Any = 3e-4
    tau: Any = 0.005  # How far the target moves toward V in one step.
    gamma: Any = 0.99  # One number, or [K].
    strength: Any = 1.0  # The same.
    max_grad_norm: Any = None
    signal_rates: Any = None  # By name, for the signals that learn.
    cloning_rate: Any = None
    actor_share: Any = None  # How much of each step the actor takes, if not all.


@dataclass(frozen=True)
class SAC(Algorithm):
    """Needs a squashed actor. Q takes the continuous action as an input, and has one output for each discrete choice.

    There is one temperature for all continuous actions, and one for each branch.
    """

    on_policy: ClassVar = False
    init_entcoef: float = 1.0

    @property
    def value_network(self) -> Critic:
        return Critic(self.streams, self.actor.spec.observation_specs, self.actor.architecture)

    @property
    def q_network(self) -> Critic:
        choices = max(1, sum(self.actor.spec.action_spec.discrete_branches))
        return Critic(self.streams, self.actor.spec.observation_specs, self.actor.architecture, choices)

    def init_networks(self, key: jax.Array) -> LearnerState:
        key, actor_key, value_key, *q_keys = jax.random.split(key, 5)
        policy, (obs, _, memory) = init_policy(self.actor, actor_key), blank_inputs(self.actor)
        actions = self.actor.spec.action_spec
        action = jnp.zeros((1, actions.continuous_size))
        critic = {
            "value": self.value_network.init(value_key, obs, memory)["params"],
            "q": [self.q_network.init(each, obs, memory, action=action)["params"] for each in q_keys],
            "log_temperatures": jnp.full(1 + actions.discrete_size, jnp.log(self.init_entcoef), jnp.float32),
        }
        opt_state = self.optimizer.init({"actor": policy.params, "critic": critic})
        return LearnerState(policy, critic, opt_state, key, target=critic["value"])

    def score(self, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[Scores, jax.Array | None]:
        """V of each observation, and the target's value of the next."""
        normalize = state.policy.normalizer
        apply: Any = self.value_network.apply
        value, memories = apply(
            {"params": state.critic["value"]}, normalize(batch.obs), batch.critic_memory, batch.first
        )
        # The target reads an episode's next observations as a sequence of its own, from V's memory after the first row.
        next_value, _ = apply({"params": state.target}, normalize(batch.outcomes.next_obs), memories, batch.first)
        return self.scores(
            state, batch, value[..., 0], stop_gradient(next_value[..., 0]), coefficients.strength
        ), memories

    def loss(
        self, params: Any, state: LearnerState, batch: Batch, coefficients: Coefficients, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The sum of all losses. Each reaches only its own parameters, so one Adam acts as ML-Agents' three do."""
        actions, critic, valid = self.actor.spec.action_spec, params["critic"], batch.valid
        obs, size = state.policy.normalizer(batch.obs), actions.continuous_size
        scores, _ = self.score(state.replace(critic=critic), batch, coefficients)
        policy = self.acting(state, params, batch).distribution

        def q_values(q_params: Any, action: ActionTuple) -> jax.Array:
            memory, continuous = blank_memory(self.actor, valid.shape[1]), self.actor.to_environment(action).continuous
            return self.q_network.apply({"params": q_params}, obs, memory, batch.first, action=continuous)[0]

        fresh = policy.sample(key)
        taken_q = [q_values(each, batch.action) for each in critic["q"]]
        fresh_q = [q_values(each, fresh) for each in stop_gradient(critic["q"])] if size else stop_gradient(taken_q)
        q_target = scores.reward + coefficients.gamma * scores.next_value
        q_losses = [0.5 * masked_mean(jnp.square(self._chosen(q, batch.action) - q_target), valid) for q in taken_q]

        # [T, B, 1 + branches]: the sampled log-density of the continuous action, and each branch's exact mean log π.
        density = jnp.sum(policy.log_prob(fresh)[..., :size], axis=-1)
        log_pi = jnp.stack([density, *(-entropy for entropy in policy.branch_entropies())], axis=-1)
        temperatures = stop_gradient(jnp.exp(critic["log_temperatures"]))
        branch_mean = jnp.array([1.0] + [1 / max(actions.discrete_size, 1)] * actions.discrete_size)
        expected_q = [self._expected(q, policy) for q in fresh_q]

        # The entropy bonus has the same sign for both kinds of action; ML-Agents flips it for hybrid ones.
        bonus = -jnp.sum(branch_mean * temperatures * log_pi, axis=-1, keepdims=True)
        value_target = stop_gradient(jnp.minimum(*(jnp.mean(q, axis=-1) for q in expected_q)) + bonus)
        value_loss = 0.5 * masked_mean(jnp.square(scores.value - value_target), valid)

        # As in ML-Agents, the actor follows the first Q alone, summed over branches, and twice for hybrid actions.
        gain = jnp.mean(jnp.sum(expected_q[0], axis=-1), axis=-1) * (2 if size and actions.discrete_size else 1)
        policy_loss = masked_mean(jnp.sum(temperatures * log_pi, axis=-1) - gain, valid)

        target_entropy = jnp.array([-size, *(0.2 * math.log(choices) for choices in actions.discrete_branches)])
        shortfall = stop_gradient(log_pi + target_entropy)
        temperature_loss = -masked_mean(jnp.sum(branch_mean * critic["log_temperatures"] * shortfall, axis=-1), valid)

        metrics = {
            "Losses/Policy Loss": policy_loss,
            "Losses/Value Loss": value_loss,
            "Losses/Q1 Loss": q_losses[0],
            "Losses/Q2 Loss": q_losses[1],
            "Policy/Learning Rate": jnp.asarray(coefficients.learning_rate),
            **({"Policy/Continuous Entropy Coeff": temperatures[0]} if size else {}),
            **({"Policy/Discrete Entropy Coeff": jnp.mean(temperatures[1:])} if actions.discrete_size else {}),
        }
        for k, stream in enumerate(self.streams):
            metrics[f"Policy/{stream.capitalize()} Value"] = masked_mean(scores.value[..., k], valid)
        return policy_loss + value_loss + q_losses[0] + q_losses[1] + temperature_loss, metrics

    def update(
        self,
        state: LearnerState,
        batch: Batch,
        coefficients: Coefficients,
        demonstrations: Demonstrations | None = None,
    ) -> tuple[LearnerState, Metrics]:
        """Cloning follows every step, as in ML-Agents. `update_signals` keeps a pace of its own."""
        key, loss_key = jax.random.split(state.key)
        state, metrics = gradient_step(
            self.optimizer, lambda params: self.loss(params, state, batch, coefficients, loss_key), state, coefficients
        )
        target = optax.incremental_update(state.critic["value"], state.target, coefficients.tau)
        state, cloning_metrics = self.clone(state.replace(target=target, key=key), coefficients, demonstrations)
        return state, joined(metrics, cloning_metrics)

    def _chosen(self, q: jax.Array, action: ActionTuple) -> jax.Array:
        """[T, B, K]: the mean over branches of the chosen outputs of `q` [T, B, K, choices]."""
        if not (branches := one_hot_branches(self.actor.spec.action_spec, action)):
            return q[..., 0]
        return jnp.sum(q * jnp.concatenate(branches, axis=-1)[..., None, :], axis=-1) / len(branches)

    def _expected(self, q: jax.Array, policy: ActionDistribution) -> jax.Array:
        """[T, B, K, branches or 1]: the mean of `q` under each branch's probabilities."""
        pairs = zip(self.actor.spec.action_spec.branch_slices, policy.logits, strict=True)
        means = [jnp.sum(q[..., choices] * nn.softmax(logits)[..., None, :], axis=-1) for choices, logits in pairs]
        return jnp.stack(means, axis=-1) if means else q
