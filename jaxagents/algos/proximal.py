"""What PPO and POCA share: the clipped actor loss (Schulman et al. 2017) with ML-Agents' maths, and its targets."""

import abc
import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.batch import Batch
from jaxagents.algos.coefficients import coefficients_with
from jaxagents.algos.learning import LearnerState, Metrics, gradient_step, merge_metrics
from jaxagents.algos.on_policy import OnPolicyAlgorithm
from jaxagents.algos.overrides import call_update
from jaxagents.algos.returns import Scores, explained_variance, lambda_returns, masked_mean, standardize
from jaxagents.algos.reward_scale import RewardScale
from jaxagents.nets.actions import ActionDistribution
from jaxagents.specs import Array

KL = "Policy/KL"
CLIP_FRACTION = "Policy/Clip Fraction"

_HEAVIEST_LATE_ROW = 100  # The most weight for an action that has become likelier since it was taken.

# With a `target_kl`, each minibatch can change the actor's rate by this factor, within these multiples of its setting.
_RATE_CHANGE = 1.5
_RATE_FACTORS = (0.01, 3.0)


# `beta` is the weight of entropy, and `epsilon` is half the width of the clipping interval.
Coefficients = coefficients_with(beta=5e-3, epsilon=0.2, lambd=0.95)


class Refinements(NamedTuple):
    """Departures from ML-Agents' maths, which the settings of the same names ask for."""

    scale_returns: bool = False
    target_kl: float | None = None


class Targets(NamedTuple):
    """What PPO's and POCA's updates aim at."""

    advantage: Array  # [T, B], standardised over the whole buffer.
    returns: Array  # [T, B, K]
    baseline: Any = None  # [T, B, K], as it was scored, if the algorithm has one.


def clipped_policy_loss(
    log_prob: Array, old_log_prob: Array, advantage: Array, valid: Array, epsilon: Any, start_log_prob: Any = None
) -> jax.Array:
    """The surrogate of eq. 7, with one ratio for each action component rather than one for the joint action.

    Args:
        log_prob: [T, B, A] under the current policy.
        old_log_prob: [T, B, A] under the policy that acted.
        advantage: [T, B].
        valid: [T, B] bool, False on padding.
        epsilon: Half the width of the clipping interval.
        start_log_prob: [T, B, A] under the policy to stay near, if that is newer than the one that acted. This is the
            decoupled objective of Hilton, Cobbe and Schulman (2022). Otherwise two updates go as far as one.
    """
    chex.assert_equal_shape([log_prob, old_log_prob])
    chex.assert_shape([advantage, valid], log_prob.shape[:2])
    if start_log_prob is not None:
        old_log_prob = jnp.maximum(old_log_prob, start_log_prob - math.log(_HEAVIEST_LATE_ROW))
    valid_components = valid[..., None]
    # Select before exp: an overflow on a padded row would turn the gradient into NaN.
    ratio = jnp.exp(jnp.where(valid_components, log_prob - old_log_prob, 0.0))
    center = 1 if start_log_prob is None else jnp.exp(jnp.where(valid_components, start_log_prob - old_log_prob, 0.0))
    clipped_ratio = jnp.clip(ratio, center * (1 - epsilon), center * (1 + epsilon))
    advantage = advantage[..., None]
    return -masked_mean(jnp.minimum(ratio * advantage, clipped_ratio * advantage), valid)


def value_loss(value: Array, returns: Array, valid: Array) -> tuple[jax.Array, Metrics]:
    """The squared error of `value` [T, B, K] against `returns` [T, B, K], as in eq. 9.

    Values are not clipped: ML-Agents' clipping never takes effect, so its configs were tuned without.
    """
    chex.assert_equal_shape([value, returns])
    loss = masked_mean(jnp.square(returns - value), valid)
    return loss, {"Losses/Value Loss": loss}


def approximate_kl(log_prob: Array, start_log_prob: Array, valid: Array) -> jax.Array:
    """Estimates how far the policy has moved: the KL divergence, as a mean over the action's components [T, B, A].

    The estimate r - 1 - log r is never negative, and has little variance (Schulman 2020).
    """
    log_ratio = jnp.where(valid[..., None], log_prob - start_log_prob, 0.0)
    return masked_mean(jnp.expm1(log_ratio) - log_ratio, valid)


def clip_fraction(log_prob: Array, start_log_prob: Array, valid: Array, epsilon: Any) -> jax.Array:
    """Returns the share of the action components [T, B, A] whose ratio lies outside the clipping interval."""
    log_ratio = jnp.where(valid[..., None], log_prob - start_log_prob, 0.0)
    return masked_mean(jnp.float32(jnp.abs(jnp.expm1(log_ratio)) > epsilon), valid)


def explained_variance_tag(stream: str) -> str:
    return f"Policy/{stream.capitalize()} Explained Variance"


def adapted_rate_factor(factor: Array, kl: Array, target_kl: float) -> jax.Array:
    """Lowers the factor while `kl` is over twice its target, and raises it while that is under half."""
    change = jnp.select([kl > 2 * target_kl, kl < target_kl / 2], [1 / _RATE_CHANGE, _RATE_CHANGE], 1.0)
    return jnp.clip(factor * change, *_RATE_FACTORS)


@dataclass(frozen=True)
class ProximalAlgorithm(OnPolicyAlgorithm):
    """A clipped policy loss on λ-returns. A subclass adds the critic."""

    Coefficients: ClassVar = Coefficients
    schedule_ends: ClassVar = {"epsilon": 0.1, "beta": 1e-5}  # These are ML-Agents' values.

    refinements: Refinements = field(default=Refinements(), kw_only=True)

    @abc.abstractmethod
    def loss(self, params: Any, state: LearnerState, batch: Batch, coefficients: Any) -> tuple[Any, Metrics]:
        """Returns the sum of `actor_loss` and the critic's loss."""

    def init(self, key: jax.Array) -> LearnerState:
        state = super().init(key)
        if self.refinements.scale_returns:
            state = state.replace(reward_scale=RewardScale.create())
        if self.refinements.target_kl:
            state = state.replace(rate_factor=jnp.ones(()))
        return state

    def prepare_targets(
        self, state: LearnerState, scores: Scores, coefficients: Any
    ) -> tuple[LearnerState, Any, Metrics]:
        """With `scale_returns`, the critic's values are in the running scale, and here the rewards join them."""
        if not self.refinements.scale_returns:
            return super().prepare_targets(state, scores, coefficients)
        scale = state.reward_scale.absorb(scores.reward, scores.valid, coefficients.gamma)
        scores = scores._replace(reward=scores.reward / scale.size)
        state, targets, metrics = super().prepare_targets(state.replace(reward_scale=scale), scores, coefficients)
        estimates = {tag: value * scale.size for tag, value in metrics.items() if tag.endswith(" Estimate")}
        return state, targets, metrics | estimates | {"Policy/Reward Scale": scale.size}

    def targets(self, scores: Scores, coefficients: Any) -> tuple[Targets, Metrics]:
        """Returns what `update` aims at, from the scores of a whole buffer in time order."""
        returns = lambda_returns(scores, coefficients.gamma, coefficients.lambd)
        expected = scores.value if scores.baseline is None else scores.baseline
        advantage = standardize(jnp.mean(returns - expected, axis=-1), scores.valid)
        metrics = {
            "Policy/Learning Rate": coefficients.learning_rate,
            "Policy/Epsilon": coefficients.epsilon,
            "Policy/Beta": coefficients.beta,
        }
        for index, stream in enumerate(self.streams):
            tag = f"Policy/{stream.capitalize()}"
            metrics[f"{tag} Value Estimate"] = masked_mean(scores.value[..., index], scores.valid)
            metrics[explained_variance_tag(stream)] = explained_variance(
                scores.value[..., index], returns[..., index], scores.valid
            )
            if scores.baseline is not None:
                metrics[f"{tag} Baseline Estimate"] = masked_mean(scores.baseline[..., index], scores.valid)
        return Targets(advantage, returns, scores.baseline), metrics

    def actor_loss(self, policy: ActionDistribution, batch: Batch, coefficients: Any) -> tuple[Any, Metrics]:
        """Returns the clipped policy loss, less the bonus for entropy."""
        log_prob = policy.log_prob(batch.action)
        # Many small steps would still reach the clipping bound, so the actor's share narrows that too.
        epsilon = coefficients.epsilon * (1 if coefficients.actor_share is None else coefficients.actor_share)
        policy_loss = clipped_policy_loss(
            log_prob, batch.log_prob, batch.targets.advantage, batch.valid, epsilon, batch.start_log_prob
        )
        loss = policy_loss - coefficients.beta * masked_mean(policy.entropy(), batch.valid)
        return loss, {
            "Losses/Policy Loss": jnp.abs(policy_loss),
            KL: approximate_kl(log_prob, _start_log_prob(batch), batch.valid),
            CLIP_FRACTION: clip_fraction(log_prob, _start_log_prob(batch), batch.valid, epsilon),
        }

    def update(
        self, state: LearnerState, batch: Batch, coefficients: Any, demonstrations: Demonstrations | None = None
    ) -> tuple[LearnerState, Metrics]:
        """Takes one gradient step of the actor and the critic, and one of each reward signal that learns."""
        state, metrics = gradient_step(
            self.optimizer, lambda params: self.loss(params, state, batch, coefficients), state, coefficients
        )
        state, signal_metrics = self.update_signals(state, batch, coefficients, demonstrations)
        return state, merge_metrics(metrics, signal_metrics)

    def learn_from_minibatch(
        self, state: LearnerState, batch: Batch, coefficients: Any, demonstrations: Demonstrations | None
    ) -> tuple[LearnerState, Metrics]:
        """Calls `update`, which here includes the reward signals. A `target_kl` then rescales the actor's step."""
        updated, metrics = call_update(self.update, state, batch, coefficients, demonstrations)
        if not self.refinements.target_kl:
            return updated, metrics
        kl = approximate_kl(self.log_prob(state, batch), _start_log_prob(batch), batch.valid)
        factor = adapted_rate_factor(state.rate_factor, kl, self.refinements.target_kl)
        params = optax.incremental_update(updated.policy.params, state.policy.params, factor)
        metrics = metrics | {KL: kl, "Policy/Actor Learning Rate": factor * coefficients.learning_rate}
        return updated.replace(policy=updated.policy.replace(params=params), rate_factor=factor), metrics


def _start_log_prob(batch: Batch) -> Array:
    """Returns the log-probabilities under the policy that the update starts from."""
    return batch.log_prob if batch.start_log_prob is None else batch.start_log_prob
