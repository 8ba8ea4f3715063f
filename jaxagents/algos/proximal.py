"""What PPO and POCA share: the clipped actor loss (Schulman et al. 2017) with ML-Agents' maths, and its targets."""

import abc
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Algorithm, Demonstrations
from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics, gradient_step, joined
from jaxagents.algos.returns import Scores, lambda_returns, masked_mean, standardize
from jaxagents.nets.actions import ActionDistribution
from jaxagents.specs import Array

_HEAVIEST_LATE_ROW = 100  # The most weight for an action that has become likelier since it was taken.


class Coefficients(NamedTuple):
    """The numbers that a schedule can move and `vmap` can sweep."""

    learning_rate: Any = 3e-4
    beta: Any = 5e-3  # The weight of entropy.
    epsilon: Any = 0.2  # Half the width of the clipping interval.
    lambd: Any = 0.95
    gamma: Any = 0.99  # One number, or [K].
    strength: Any = 1.0  # The same.
    max_grad_norm: Any = None
    signal_rates: Any = None  # By name, for the signals that learn.
    cloning_rate: Any = None
    actor_share: Any = None  # How much of each step the actor takes, if not all.


class Targets(NamedTuple):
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
    # Select before exp: an overflow on a padded row would turn the gradient into NaN.
    ratio = jnp.exp(jnp.where(valid[..., None], log_prob - old_log_prob, 0.0))
    center = 1 if start_log_prob is None else jnp.exp(jnp.where(valid[..., None], start_log_prob - old_log_prob, 0.0))
    clipped, advantage = jnp.clip(ratio, center * (1 - epsilon), center * (1 + epsilon)), advantage[..., None]
    return -masked_mean(jnp.minimum(ratio * advantage, clipped * advantage), valid)


@dataclass(frozen=True)
class ProximalAlgorithm(Algorithm):
    """A round of learning is `absorb`, `score` and `targets` over a buffer, `update` on each minibatch, and `clone`."""

    on_policy: ClassVar = True

    @abc.abstractmethod
    def loss(self, params: Any, state: LearnerState, batch: Batch, coefficients: Coefficients) -> tuple[Any, Metrics]:
        """`actor_loss` plus the critic's."""

    def targets(self, scores: Scores, coefficients: Coefficients) -> tuple[Targets, Metrics]:
        """What `update` aims at, from the scores of a whole buffer in time order."""
        returns = lambda_returns(scores, coefficients.gamma, coefficients.lambd)
        expected = scores.value if scores.baseline is None else scores.baseline
        advantage = standardize(jnp.mean(returns - expected, axis=-1), scores.valid)
        metrics = {
            f"Policy/{stream.capitalize()} {kind} Estimate": masked_mean(estimates[..., k], scores.valid)
            for kind, estimates in (("Value", scores.value), ("Baseline", scores.baseline))
            if estimates is not None
            for k, stream in enumerate(self.streams)
        }
        metrics |= {
            "Policy/Learning Rate": coefficients.learning_rate,
            "Policy/Epsilon": coefficients.epsilon,
            "Policy/Beta": coefficients.beta,
        }
        return Targets(advantage, returns, scores.baseline), metrics

    def log_prob(self, state: LearnerState, batch: Batch) -> jax.Array:
        """[T, B, A]: of the batch's actions, under the state's policy."""
        return self.acting(state, {"actor": state.policy.params}, batch).distribution.log_prob(batch.action)

    def actor_loss(self, policy: ActionDistribution, batch: Batch, coefficients: Coefficients) -> tuple[Any, Metrics]:
        log_prob, advantage = policy.log_prob(batch.action), batch.targets.advantage
        # Many small steps would still reach the clipping bound, so the actor's share narrows that too.
        epsilon = coefficients.epsilon * (1 if coefficients.actor_share is None else coefficients.actor_share)
        policy_loss = clipped_policy_loss(
            log_prob, batch.log_prob, advantage, batch.valid, epsilon, batch.start_log_prob
        )
        loss = policy_loss - coefficients.beta * masked_mean(policy.entropy(), batch.valid)
        return loss, {"Losses/Policy Loss": jnp.abs(policy_loss)}

    def update(
        self,
        state: LearnerState,
        batch: Batch,
        coefficients: Coefficients,
        demonstrations: Demonstrations | None = None,
    ) -> tuple[LearnerState, Metrics]:
        state, metrics = gradient_step(
            self.optimizer, lambda params: self.loss(params, state, batch, coefficients), state, coefficients
        )
        state, signal_metrics = self.update_signals(state, batch, coefficients, demonstrations)
        return state, joined(metrics, signal_metrics)
