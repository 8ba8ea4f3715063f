"""What every algorithm shares: its state, its schedules, and gradient steps."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import flax.struct
import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.batch import Batch
from jaxagents.nets.actor import Policy

Metrics: TypeAlias = dict[str, jax.Array]  # By TensorBoard tag.
Tree = TypeVar("Tree")
ADAM = optax.scale_by_adam(b1=0.9, b2=0.999, eps=1e-8)  # Holds no learning rate, so that the rate can be traced.
SKIPPED = "Losses/Skipped Steps"


class LearnerState(flax.struct.PyTreeNode):
    """Everything that a learner needs to resume."""

    policy: Policy
    critic: optax.Params
    opt_state: optax.OptState
    key: jax.Array


class Schedule(NamedTuple, Generic[Tree]):
    """Coefficients that move in a straight line over a run. A constant one starts where it ends."""

    start: Tree
    end: Tree

    def at(self, progress: float | jax.Array) -> Tree:
        """The coefficients at `progress`, from 0 to 1."""
        return jax.tree.map(lambda start, end: end + (start - end) * (1 - progress), self.start, self.end)


def gradient_step(
    optimizer: optax.GradientTransformation, params: Tree, opt_state: optax.OptState, grads: Tree, learning_rate: Any
) -> tuple[Tree, optax.OptState, jax.Array]:
    """New parameters and optimizer state, and whether the step was skipped because a gradient is not finite."""

    def step(params: Tree, opt_state: optax.OptState) -> tuple[Tree, optax.OptState]:
        direction, opt_state = optimizer.update(grads, opt_state, params)
        return optax.tree.add_scale(params, -learning_rate, direction), opt_state

    finite = jnp.isfinite(optax.tree.norm(grads, squared=True))
    params, opt_state = jax.lax.cond(finite, step, lambda *unchanged: unchanged, params, opt_state)
    return params, opt_state, ~finite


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
