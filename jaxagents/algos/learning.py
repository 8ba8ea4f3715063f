"""What every algorithm shares: its state, its schedules, and gradient steps."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import flax.struct
import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.batch import Batch
from jaxagents.errors import ConfigError
from jaxagents.nets.actor import Policy

Metrics: TypeAlias = dict[str, jax.Array]  # By TensorBoard tag.
Tree = TypeVar("Tree")
ADAM = optax.scale_by_adam(b1=0.9, b2=0.999, eps=1e-8)  # Holds no learning rate, so that the rate can be traced.
SKIPPED = "Losses/Skipped Steps"  # A count, where the other metrics are means.
_MOST_PACKED = 1 << 16  # With more pieces, too few bits would be left to tell them apart at random.


class LearnerState(flax.struct.PyTreeNode):
    """Everything that a learner needs to resume."""

    policy: Policy
    critic: optax.Params
    opt_state: optax.OptState
    key: jax.Array
    target: optax.Params = None  # A slow copy of a critic, if the algorithm has one.
    largest_group: Any = None  # The most members ever seen together, if the algorithm sees mates.
    signals: dict[str, Any] = flax.struct.field(default_factory=dict)  # Of the reward signals that learn, by name.
    cloning: optax.OptState = None


class Schedule(NamedTuple, Generic[Tree]):
    """Coefficients that move in a straight line over a run. A constant one starts where it ends."""

    start: Tree
    end: Tree

    def at(self, progress: float | jax.Array) -> Tree:
        """The coefficients at `progress`, from 0 to 1."""
        return jax.tree.map(lambda start, end: end + (start - end) * (1 - progress), self.start, self.end)


def descend(
    optimizer: optax.GradientTransformation,
    loss: Callable[[Any], tuple[jax.Array, Metrics]],
    params: Any,
    opt_state: optax.OptState,
    rate: Any,
    max_grad_norm: Any = None,
) -> tuple[Any, optax.OptState, Metrics]:
    """One step down `loss(params)`, unless its gradient is not finite."""

    def step(params: Any, opt_state: optax.OptState) -> tuple[Any, optax.OptState]:
        limit = max_grad_norm
        clipped = grads if limit is None else optax.tree.scale(limit / jnp.maximum(norm, limit), grads)
        direction, opt_state = optimizer.update(clipped, opt_state, params)
        return optax.tree.add_scale(params, -rate, direction), opt_state

    grads, metrics = jax.grad(loss, has_aux=True)(params)
    for tag in [tag for tag, value in metrics.items() if jnp.ndim(value)]:
        raise ConfigError(f"The metric {tag!r} has shape {metrics[tag].shape}, but must be one number. Take its mean.")
    finite = jnp.isfinite(norm := optax.tree.norm(grads))
    params, opt_state = jax.lax.cond(finite, step, lambda *unchanged: unchanged, params, opt_state)
    return params, opt_state, metrics | {SKIPPED: 1.0 - finite}


def gradient_step(
    optimizer: optax.GradientTransformation,
    loss: Callable[[Any], tuple[jax.Array, Metrics]],
    state: LearnerState,
    coefficients: Any,
) -> tuple[LearnerState, Metrics]:
    """Descends `loss({"actor": ..., "critic": ...})`."""
    params, rate = {"actor": state.policy.params, "critic": state.critic}, coefficients.learning_rate
    params, opt_state, metrics = descend(optimizer, loss, params, state.opt_state, rate, coefficients.max_grad_norm)
    if coefficients.actor_share is not None:
        params["actor"] = optax.incremental_update(params["actor"], state.policy.params, coefficients.actor_share)
    policy = state.policy.replace(params=params["actor"])
    return state.replace(policy=policy, critic=params["critic"], opt_state=opt_state), metrics


def joined(first: Metrics, second: Metrics) -> Metrics:
    """The metrics of two steps on different networks."""
    return first | second | {SKIPPED: jnp.add(first.get(SKIPPED, 0.0), second.get(SKIPPED, 0.0))}


def averaged(sums: Metrics, steps: int | jax.Array) -> Metrics:
    return {tag: total if tag == SKIPPED else total / steps for tag, total in sums.items()}


def shuffled_minibatches(key: jax.Array, epochs: int, pieces: int, minibatches: int, size: int) -> jax.Array:
    """[epochs · minibatches, size] numbers of pieces. Each epoch has an order of its own, and skips what remains."""
    if pieces > _MOST_PACKED:
        order = jax.vmap(lambda key: jax.random.permutation(key, pieces))(jax.random.split(key, epochs))
    else:  # Random bits above each number: on the CPU, one array sorts many times faster than a key with its value.
        low = (1 << pieces.bit_length()) - 1
        packed = jax.random.bits(key, (epochs, pieces), jnp.uint32).view(jnp.int32) & ~low | jnp.arange(pieces)
        order = jax.lax.sort(packed, is_stable=False) & low
    return order[:, : minibatches * size].reshape(-1, size)


def repeat_update(
    update: Callable[[LearnerState, Batch], tuple[LearnerState, Metrics]],
    state: LearnerState,
    minibatch: Callable[[Any], Batch],
    count: int | jax.Array,
) -> tuple[LearnerState, Metrics]:
    """Updates on `minibatch(0)` to `minibatch(count - 1)` and sums the metrics. `count` may be traced."""

    def step(index: jax.Array, carry: tuple[LearnerState, Metrics]) -> tuple[LearnerState, Metrics]:
        state, metrics = update(carry[0], minibatch(index))
        return state, optax.tree.add(carry[1], metrics)

    update = jax.jit(update)  # The loop then reuses the trace that finds the metrics' shapes.
    zeros = optax.tree.zeros_like(jax.eval_shape(update, state, minibatch(0))[1])
    return jax.lax.fori_loop(0, count, step, (state, zeros))
