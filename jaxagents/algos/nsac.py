"""A soft actor-critic (Haarnoja et al. 2018) that needs few steps: n-step returns in a running scale, and twin Qs.

In the losses, H counts the temperatures: one for all continuous actions, and then one for each of the D branches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Batch, BatchNeeds, select_columns
from jaxagents.algos.coefficients import coefficients_with
from jaxagents.algos.learning import LearnerState, Metrics, gradient_step
from jaxagents.algos.returns import Scores, masked_mean
from jaxagents.algos.reward_scale import RewardScale
from jaxagents.algos.rewards.signal import Extrinsic
from jaxagents.algos.soft import continuous_log_density, temperature_metrics, twin_loss
from jaxagents.errors import ConfigError
from jaxagents.nets.actor import Actor, blank_inputs, init_policy
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.branches import pad_branches
from jaxagents.nets.critic import Critic
from jaxagents.specs import ActionTuple, Array, BehaviorSpec

# `tau` is how far the target critics move in one step. The entropies are those that the temperatures steer toward:
# in nats for each continuous action, and for each branch as a share of the most that its allowed choices can have.
# `advantage_learning` is the share of a choice's regret that is taken off its target.
Coefficients = coefficients_with(
    learning_rate=1e-3, tau=0.05, continuous_entropy=-1.5, discrete_entropy=0.2, advantage_learning=0.9
)

_ACTOR_SHARE = 0.5  # The actor's rate is this share of the critics'.
_ACTIONS_FOR_FULL_CAUTION = 6
_LARGEST_REGRET = 1.0  # In units of the reward scale. A larger one needs no widening.
_LEAST_CONTINUOUS_TEMPERATURE = 1e-5
_LEAST_DISCRETE_TEMPERATURE = 1e-3  # Below this, a branch would follow the critic's noise.


class ActionValues(NamedTuple):
    """Q for one continuous action and all choices: a value, plus the advantage of each branch's choice.

    So its size grows with the sum of the branches, and not with their product. The first axis is the twins'.
    """

    value: jax.Array  # [2, T, B, K]
    advantages: jax.Array  # [2, T, B, K, D, C], with a mean of 0 in each branch.

    def expected(self, probabilities: Array) -> jax.Array:
        """Returns Q [2, T, B, K] when each branch chooses with `probabilities` [T, B, D, C]."""
        return self.value + jnp.sum(self.advantages * probabilities[..., None, :, :], axis=(-2, -1))

    def best_choices(self, action_mask: Array, branches: Sequence[int]) -> jax.Array:
        """Returns one-hot [T, B, D, C]: the allowed choice that the twins and the streams together value most."""
        worth = jnp.sum(self.advantages, axis=(0, -3))
        forbidden = pad_branches(action_mask, branches, True)
        return jax.nn.one_hot(jnp.argmax(jnp.where(forbidden, -jnp.inf, worth), axis=-1), worth.shape[-1])


def continuous_loss(q: Array, log_density: Array, temperature: Array, valid: Array) -> jax.Array:
    """Moves a drawn continuous action toward a higher `q` [T, B] and a lower `log_density` [T, B]."""
    return masked_mean(temperature * log_density - q, valid)


def discrete_loss(logits: Array, wanted_logits: Array, temperatures: Array, valid: Array) -> jax.Array:
    """The cross-entropy of each branch's `logits` [T, B, D, C] against the softmax of `wanted_logits`.

    Unlike the gradient of the expected Q, it does not vanish for a choice that the policy has nearly ruled out.
    Multiplying by the `temperatures` [D] gives it the units of Q.
    """
    cross_entropy = -jnp.sum(nn.softmax(wanted_logits) * nn.log_softmax(logits), axis=-1)
    return masked_mean(jnp.sum(temperatures * cross_entropy, axis=-1), valid)


def temperature_loss(log_temperatures: Array, entropy: Array, wanted: Array, valid: Array) -> jax.Array:
    """Raises each of the `log_temperatures` [H] while its `entropy` [T, B, H] is below what is `wanted`."""
    return masked_mean(jnp.sum(log_temperatures * stop_gradient(entropy - wanted), axis=-1), valid)


def _refuse_memory(architecture: Architecture) -> None:
    if architecture.memory_size:
        raise ConfigError("nsac cannot train a network with memory. Remove 'memory', or use ppo or sac.")


@dataclass(frozen=True)
class NSAC(Algorithm):
    """Its critics hold returns divided by the state's `reward_scale`, and its temperatures have the same units."""

    Coefficients: ClassVar = Coefficients
    init_entcoef: float = 0.05
    max_discrete_entcoef: float = 0.01
    n_step: int = 2

    def __post_init__(self) -> None:
        _refuse_memory(self.actor.architecture)
        if self.actor.spec.action_spec.continuous_size and not self.actor.squashed:
            raise ConfigError(
                "NSAC needs Actor(..., squashed=True), since it measures entropy within the actions' range."
            )

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, architecture: Architecture) -> Actor:
        _refuse_memory(architecture)
        return Actor(spec, architecture, squashed=True)

    @property
    def batch_needs(self) -> BatchNeeds:
        pays_by_observation = any(type(signal) is not Extrinsic for signal in self.signals)
        return BatchNeeds(n_step=self.n_step, next_action_mask=True, inner_obs=pays_by_observation)

    @property
    def q_network(self) -> Critic:
        spec = self.actor.spec
        outputs = 1 + sum(spec.action_spec.discrete_branches)
        return Critic(self.streams, spec.observation_specs, self.actor.architecture, outputs)

    def init_networks(self, key: jax.Array) -> LearnerState:
        key, actor_key, *q_keys = jax.random.split(key, 4)
        policy = init_policy(self.actor, actor_key)
        twins = [self._init_q(each) for each in q_keys]
        log_temperatures = self._log_temperatures(self.init_entcoef, self.max_discrete_entcoef)
        critic = {"q": twins, "log_temperatures": log_temperatures}
        opt_state = self.optimizer.init({"actor": policy.params, "critic": critic})
        return LearnerState(policy, critic, opt_state, key, target=twins, reward_scale=RewardScale.create())

    def action_values(self, twins: Sequence[Any], obs: Sequence[Array], action: ActionTuple) -> ActionValues:
        """Runs both Q networks on normalised observations and the continuous part of a raw action."""
        continuous = self.actor.to_environment(action).continuous
        outputs = jnp.stack([self.q_network.apply({"params": twin}, obs, action=continuous)[0] for twin in twins])
        branches = self.actor.spec.action_spec.discrete_branches
        advantages = pad_branches(outputs[..., 1:], branches, 0)
        means = jnp.sum(advantages, axis=-1, keepdims=True) / jnp.array(branches)[:, None]
        return ActionValues(outputs[..., 0], advantages - means)

    def score(self, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[Scores, None]:
        """Values an observation by Q of the policy's likeliest continuous action and its mean over the choices."""

        def value(obs: Sequence[Array], action_mask: Array) -> jax.Array:
            policy = self.actor.run(state.policy, obs, action_mask).distribution
            values = self.action_values(state.critic["q"], state.policy.normalizer(obs), policy.mode())
            return self._of_twins(values.expected(nn.softmax(policy.padded_logits)))

        next_value = value(batch.outcomes.next_obs, batch.outcomes.next_action_mask)
        return self.make_scores(state, batch, value(batch.obs, batch.action_mask), next_value, coefficients), None

    def q_target(self, state: LearnerState, batch: Batch, coefficients: Any, key: jax.Array) -> jax.Array:
        """Returns the scaled n-step return [T, B, K] of each row, with the target critics' value of what follows."""
        reward, discount, last = self.n_step_return(state, batch, coefficients)
        policy = self.actor.run(state.policy, last.next_obs, last.next_action_mask).distribution
        action = policy.sample(key)
        values = self.action_values(state.target, state.policy.normalizer(last.next_obs), action)
        next_value = self._of_twins(values.expected(nn.softmax(policy.padded_logits)))
        return reward / state.reward_scale.size + discount * next_value

    def regret(self, state: LearnerState, batch: Batch) -> jax.Array:
        """Returns [T, B, K]: how far the target critics put the choices taken below the best ones.

        Taking a share of it off the targets is advantage learning (Bellemare et al. 2016). It leaves the best choice
        its value, and widens the gap to the others until the critics' errors no longer swap their order.
        """
        branches = self.actor.spec.action_spec.discrete_branches
        values = self.action_values(state.target, state.policy.normalizer(batch.obs), batch.action)
        chosen = jax.nn.one_hot(batch.action.discrete, max(branches))
        gap = values.expected(values.best_choices(batch.action_mask, branches)) - values.expected(chosen)
        gap = jnp.mean(gap, axis=0)
        # All streams shrink alike. Bounding each alone could change the sign of their sum.
        return gap / jnp.maximum(1, jnp.sum(gap, axis=-1, keepdims=True) / _LARGEST_REGRET)

    def loss(
        self, params: Any, state: LearnerState, batch: Batch, coefficients: Any, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns the sum of all losses, each of which reaches only its own weights."""
        target_key, actor_key = jax.random.split(key)
        values = self.action_values(params["critic"]["q"], state.policy.normalizer(batch.obs), batch.action)
        chosen = jax.nn.one_hot(batch.action.discrete, values.advantages.shape[-1])
        q = best_q = values.expected(chosen)
        target = self.q_target(state, batch, coefficients, target_key)
        if branches := self.actor.spec.action_spec.discrete_branches:
            target -= coefficients.advantage_learning * self.regret(state, batch)
            best_q = values.expected(values.best_choices(batch.action_mask, branches))
        q_term, metrics = twin_loss(q, target, batch.valid)
        for index, stream in enumerate(self.streams):
            mean_q = masked_mean(jnp.mean(best_q[..., index], axis=0), batch.valid)
            metrics[f"Policy/{stream.capitalize()} Value"] = mean_q * state.reward_scale.size
        # Half the rows are enough for the actor. Taking every second one leaves some on each device.
        half = select_columns(batch.replace(outcomes=None, successors=()), slice(None, None, 2))
        taken = jax.tree.map(lambda x: stop_gradient(x[:, :, ::2]), values)
        actor_term, actor_metrics = self._actor_loss(params, state, half, taken, coefficients, actor_key)
        return q_term + actor_term, metrics | actor_metrics

    def update(self, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[LearnerState, Metrics]:
        """Takes one gradient step of the actor, the critics and the temperatures, and moves the target critics."""
        key, loss_key = jax.random.split(state.key)
        rewards = self.stream_rewards(state, batch, coefficients)
        state = state.replace(key=key, reward_scale=state.reward_scale.absorb(rewards, batch.valid, coefficients.gamma))
        share = _ACTOR_SHARE * (1 if coefficients.actor_share is None else coefficients.actor_share)
        coefficients = coefficients._replace(actor_share=share)
        state, metrics = gradient_step(
            self.optimizer, lambda params: self.loss(params, state, batch, coefficients, loss_key), state, coefficients
        )
        least = self._log_temperatures(_LEAST_CONTINUOUS_TEMPERATURE, _LEAST_DISCRETE_TEMPERATURE)
        # Without this bound, a branch would keep its entropy by making choices that are plainly wrong.
        most = self._log_temperatures(jnp.inf, self.max_discrete_entcoef)
        critic = state.critic | {"log_temperatures": jnp.clip(state.critic["log_temperatures"], least, most)}
        target = optax.incremental_update(critic["q"], state.target, coefficients.tau)
        metrics["Policy/Learning Rate"] = jnp.asarray(coefficients.learning_rate)
        metrics["Policy/Reward Scale"] = state.reward_scale.size
        return state.replace(critic=critic, target=target), metrics

    def _log_temperatures(self, continuous: float, discrete: float) -> jax.Array:
        """Returns [H], with the same temperature for every branch."""
        return jnp.log(jnp.array([continuous] + [discrete] * self.actor.spec.action_spec.discrete_size, jnp.float32))

    def _init_q(self, key: jax.Array) -> Any:
        """Its outputs start at 0, so that until a first reward the policy has nothing to prefer, and explores."""
        obs, _, _ = blank_inputs(self.actor)
        action = jnp.zeros((1, self.actor.spec.action_spec.continuous_size))
        params = self.q_network.init(key, obs, action=action)["params"]
        return params | {stream: optax.tree.zeros_like(params[stream]) for stream in self.streams}

    def _of_twins(self, q: jax.Array) -> jax.Array:
        """Returns a value between the twins' mean and the lower one.

        The more continuous actions there are, the more room the actor has to seek out the errors of a critic.
        """
        caution = min(1, self.actor.spec.action_spec.continuous_size / _ACTIONS_FOR_FULL_CAUTION)
        return caution * jnp.min(q, axis=0) + (1 - caution) * jnp.mean(q, axis=0)

    def _actor_loss(
        self, params: Any, state: LearnerState, batch: Batch, taken: ActionValues, coefficients: Any, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Returns the losses of the policy and the temperatures. `taken` values the batch's own continuous actions."""
        actions = self.actor.spec.action_spec
        log_temperatures = params["critic"]["log_temperatures"]
        temperatures = stop_gradient(jnp.exp(log_temperatures))
        policy = self.acting(state, params, batch).distribution
        action = policy.sample(key)
        log_density = continuous_log_density(policy, action)
        values = taken
        loss = jnp.zeros(())
        if actions.continuous_size:
            values = self.action_values(state.critic["q"], state.policy.normalizer(batch.obs), action)
            q = self._of_twins(values.expected(stop_gradient(nn.softmax(policy.padded_logits))))
            loss += continuous_loss(jnp.sum(q, axis=-1), log_density, temperatures[0], batch.valid)

        allowed = policy.uniform()
        advantages = stop_gradient(jnp.sum(jnp.mean(values.advantages, axis=0), axis=-3))
        wanted = allowed.replace(padded_logits=allowed.padded_logits + advantages / temperatures[1:, None])
        if actions.discrete_size:
            loss += discrete_loss(policy.padded_logits, wanted.padded_logits, temperatures[1:], batch.valid)
        metrics = {"Losses/Policy Loss": loss} | temperature_metrics(temperatures, actions)

        entropy = jnp.concatenate([-log_density[..., None], wanted.branch_entropies()], axis=-1)
        continuous_goal = jnp.full_like(log_density, coefficients.continuous_entropy * actions.continuous_size)
        branch_goals = coefficients.discrete_entropy * allowed.branch_entropies()
        goals = jnp.concatenate([continuous_goal[..., None], branch_goals], axis=-1)
        return loss + temperature_loss(log_temperatures, entropy, goals, batch.valid), metrics
