"""What every algorithm shares: its state, and gradient steps."""

from collections.abc import Callable
from typing import Any, TypeAlias

import flax.struct
import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.batch import Batch
from jaxagents.algos.result_checks import require_metrics, require_pair
from jaxagents.errors import ConfigError
from jaxagents.nets.actor import Policy

Metrics: TypeAlias = dict[str, jax.Array]  # By TensorBoard tag.
ADAM = optax.scale_by_adam(b1=0.9, b2=0.999, eps=1e-8)  # It holds no learning rate, so that the rate can be traced.
SKIPPED = "Losses/Skipped Steps"  # This is a count, where the other metrics are means.
GRADIENT_NORM = "Losses/Gradient Norm"
_MOST_PACKED = 1 << 16  # With more sequences, too few bits would be left to tell them apart at random.


class LearnerState(flax.struct.PyTreeNode):
    """Everything that a learner needs to resume."""

    policy: Policy
    critic: optax.Params
    opt_state: optax.OptState
    key: jax.Array
    target: optax.Params = None  # A slow copy of a network, if the algorithm has one.
    largest_group: Any = None  # The most members ever seen together. Drivers raise it unless it is None.
    signals: dict[str, Any] = flax.struct.field(default_factory=dict)  # Of the reward signals that learn, by name.
    cloning: optax.OptState = None
    own: Any = None  # Any other arrays that the algorithm keeps.
    reward_scale: Any = None  # A `RewardScale`, if the critic learns scaled returns.
    rate_factor: Any = None  # With a `target_kl`, the actor's steps are this many times those of the learning rate.


def descend(
    optimizer: optax.GradientTransformation,
    loss: Callable[[Any], tuple[jax.Array, Metrics]],
    params: Any,
    opt_state: optax.OptState,
    rate: Any,
    max_grad_norm: Any = None,
) -> tuple[Any, optax.OptState, Metrics]:
    """Takes one step down `loss(params)`, unless its gradient is not finite."""
    params, opt_state, metrics, _ = _descend(optimizer, loss, params, opt_state, rate, max_grad_norm)
    return params, opt_state, metrics


def _descend(
    optimizer: optax.GradientTransformation,
    loss: Callable[[Any], tuple[jax.Array, Metrics]],
    params: Any,
    opt_state: optax.OptState,
    rate: Any,
    max_grad_norm: Any,
) -> tuple[Any, optax.OptState, Metrics, jax.Array]:
    """Also returns the gradient's norm before any clipping."""

    def checked_loss(params: Any) -> tuple[jax.Array, Metrics]:
        return require_pair(loss(params), "A loss", "(loss, metrics)")

    grads, metrics = jax.grad(checked_loss, has_aux=True)(params)
    require_metrics(metrics, "a loss")
    norm = optax.tree.norm(grads)

    def step(params: Any, opt_state: optax.OptState) -> tuple[Any, optax.OptState]:
        clipped = grads
        if max_grad_norm is not None:
            clipped = optax.tree.scale(max_grad_norm / jnp.maximum(norm, max_grad_norm), grads)
        direction, opt_state = optimizer.update(clipped, opt_state, params)
        return optax.tree.add_scale(params, -rate, direction), opt_state

    finite = jnp.isfinite(norm)
    params, opt_state = jax.lax.cond(finite, step, lambda *unchanged: unchanged, params, opt_state)
    return params, opt_state, metrics | {SKIPPED: 1.0 - finite}, norm


def gradient_step(
    optimizer: optax.GradientTransformation,
    loss: Callable[[Any], tuple[jax.Array, Metrics]],
    state: LearnerState,
    coefficients: Any,
) -> tuple[LearnerState, Metrics]:
    """Takes one step down `loss({"actor": ..., "critic": ...})`, with the state's weights and `opt_state`."""
    params = {"actor": state.policy.params, "critic": state.critic}
    needed: object = jax.tree.structure(jax.eval_shape(optimizer.init, params))
    if needed != jax.tree.structure(state.opt_state):
        raise ConfigError('gradient_step needs opt_state = optimizer.init({"actor": policy.params, "critic": critic}).')
    params, opt_state, metrics, norm = _descend(
        optimizer, loss, params, state.opt_state, coefficients.learning_rate, coefficients.max_grad_norm
    )
    if coefficients.actor_share is not None:
        params["actor"] = optax.incremental_update(params["actor"], state.policy.params, coefficients.actor_share)
    policy = state.policy.replace(params=params["actor"])
    return state.replace(policy=policy, critic=params["critic"], opt_state=opt_state), metrics | {GRADIENT_NORM: norm}


def merge_metrics(first: Metrics, second: Metrics) -> Metrics:
    """Joins the metrics of two steps on different networks, and adds up their skipped steps."""
    skipped: Any = first.get(SKIPPED, 0.0) + second.get(SKIPPED, 0.0)
    return first | second | {SKIPPED: skipped}


def mean_metrics(sums: Metrics, steps: int | jax.Array) -> Metrics:
    """Turns sums over so many steps into means. The skipped steps stay a count."""
    return {tag: total if tag == SKIPPED else total / steps for tag, total in sums.items()}


def shuffled_minibatches(key: jax.Array, epochs: int, sequences: int, minibatches: int, size: int) -> jax.Array:
    """Returns numbers of sequences, [epochs · minibatches, size]. Each epoch has its own order, and skips the rest."""
    if sequences > _MOST_PACKED:
        order = jax.vmap(lambda key: jax.random.permutation(key, sequences))(jax.random.split(key, epochs))
    else:
        # Random bits go above each number. On the CPU, one array sorts many times faster than a key with its value.
        low_bits = (1 << sequences.bit_length()) - 1
        noise = jax.random.bits(key, (epochs, sequences), jnp.uint32).view(jnp.int32)
        packed = noise & ~low_bits | jnp.arange(sequences)
        order = jax.lax.sort(packed, is_stable=False) & low_bits
    return order[:, : minibatches * size].reshape(-1, size)


def repeat_update(
    update: Callable[[LearnerState, Batch], tuple[LearnerState, Metrics]],
    state: LearnerState,
    minibatch: Callable[[Any], Batch],
    count: int | jax.Array,
) -> tuple[LearnerState, Metrics]:
    """Updates on `minibatch(0)` to `minibatch(count - 1)` and sums the metrics. `count` may be traced."""
    update = jax.jit(update)  # The loop then reuses the trace that finds the metrics' shapes.

    def step(index: jax.Array, carry: tuple[LearnerState, Metrics]) -> tuple[LearnerState, Metrics]:
        state, sums = carry
        state, metrics = update(state, minibatch(index))
        return state, optax.tree.add(sums, metrics)

    _, shapes = jax.eval_shape(update, state, minibatch(0))
    return jax.lax.fori_loop(0, count, step, (state, optax.tree.zeros_like(shapes)))
