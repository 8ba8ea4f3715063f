"""The two ways to learn from rollouts on the device: from each once, or from a replay."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics, averaged, joined, repeat_update, shuffled_minibatches
from jaxagents.env.builtin.task import Samplers, Scene
from jaxagents.run.assemble import Pace
from jaxagents.run.device_rollout import DeviceProgram, Play, Trace
from jaxagents.run.spread import Spread

_USUAL_BURST_ROWS = 512  # Enough to hide a call's overhead, and few enough that acting keeps up with learning.


def program_for(
    scene: Scene, algorithm: Any, pace: Pace, max_steps: int, spread: Spread | None = None
) -> DeviceProgram:
    spread = spread or Spread()
    if algorithm.on_policy:
        return OnPolicyProgram(scene, algorithm, pace, spread)
    return ReplayProgram(scene, algorithm, pace._replace(buffer_size=min(pace.buffer_size, max(max_steps, 1))), spread)


@dataclass(frozen=True)
class OnPolicyProgram(DeviceProgram):
    @property
    def wanted_rows(self) -> int:
        return self.pace.buffer_size

    def iterate(
        self, state: LearnerState, play: Play, coefficients: Any, demonstrations: Demonstrations | None = None
    ) -> tuple[LearnerState, Play, Trace, Metrics]:
        state, play, batch, scores, trace = self.collect(state, play, coefficients)
        targets, metrics = self.algorithm.targets(scores, coefficients)
        pieces = self.cut(batch.replace(targets=targets))  # The compiler drops the outcomes if nothing reads them.
        (key, order_key), count = jax.random.split(state.key), len(pieces.valid)
        layout = self.pace.minibatches(count), min(self.pace.pieces, count)
        order = shuffled_minibatches(order_key, self.pace.num_epoch, count, *layout)
        update = functools.partial(self.algorithm.update, coefficients=coefficients, demonstrations=demonstrations)

        def minibatch(index: jax.Array) -> Batch:
            return self.spread.divided(_minibatch(pieces, order[index]))

        state, sums = repeat_update(update, state.replace(key=key), minibatch, len(order))
        state, cloning = self.algorithm.clone(state, coefficients, demonstrations)
        metrics |= joined(averaged(sums, len(order)), cloning)
        return *self.spread.whole((state, play)), trace._replace(gradient_steps=len(order)), metrics


class Ring(NamedTuple):
    """A replay in which new pieces replace the oldest. Unlike the host's, it holds each next observation again."""

    pieces: Batch  # [capacity, L]
    position: jax.Array
    filled: jax.Array
    unpaid: dict[str, jax.Array]  # For each of the algorithm's methods, the steps that it has not yet answered.


@dataclass(frozen=True)
class ReplayProgram(DeviceProgram):
    """A metric is NaN if no gradient step was due."""

    @property
    def wanted_rows(self) -> int:
        return min(_USUAL_BURST_ROWS, self.pace.time_horizon * self.agents, self.pace.buffer_size)

    def start(self, key: jax.Array, samplers: Samplers | None = None) -> Play:
        play, paces = self.reset(key, samplers), self.pace.paces(self.algorithm)
        pieces = jax.eval_shape(lambda: self._new_pieces(self.algorithm.init(key), play))
        capacity = max(self.pace.buffer_size, self.rows) // self.pace.sequence_length
        empty = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), pieces)
        unpaid = dict.fromkeys(paces, jnp.float32(-self.pace.buffer_init_steps))
        return play._replace(replay=Ring(empty, jnp.int32(0), jnp.int32(0), unpaid))

    def iterate(
        self, state: LearnerState, play: Play, coefficients: Any, demonstrations: Demonstrations | None = None
    ) -> tuple[LearnerState, Play, Trace, Metrics]:
        state, play, batch, _, trace = self.collect(state, play, coefficients)
        batch = jax.tree.map(lambda x: jnp.where(trace.finite.all(), x, jnp.zeros_like(x)), batch)  # Or it is padding.
        ring, counts, metrics = _insert(play.replay, self.cut(batch)), {}, Metrics()
        ready = ring.filled >= min(self.pace.pieces, len(ring.pieces.valid))
        for method, steps_per_update in self.pace.paces(self.algorithm).items():
            unpaid, (key, sample_key) = ring.unpaid[method] + jnp.sum(batch.valid), jax.random.split(state.key)
            counts[method] = count = ready * jnp.maximum(jnp.int32(jnp.ceil(unpaid / steps_per_update)) - 1, 0)
            ring = ring._replace(unpaid=ring.unpaid | {method: unpaid - count * steps_per_update})
            given = {"coefficients": coefficients, "demonstrations": demonstrations}
            update = functools.partial(getattr(self.algorithm, method), **given)
            sample = functools.partial(self._sample, ring, sample_key)
            state, sums = repeat_update(update, state.replace(key=key), sample, count)
            metrics = joined(metrics, averaged(sums, count))
        state, play = self.spread.whole((state, play._replace(replay=ring)))
        return state, play, trace._replace(gradient_steps=counts["update"]), metrics

    def _new_pieces(self, state: LearnerState, play: Play) -> Batch:
        batch = self.rollout(state.policy, play)[1][0]
        return self.cut(batch.replace(critic_memory=batch.memory))

    def _sample(self, ring: Ring, key: jax.Array, index: jax.Array) -> Batch:
        chosen = jax.random.randint(jax.random.fold_in(key, index), (self.pace.pieces,), 0, ring.filled)
        return self.spread.divided(_minibatch(ring.pieces, chosen))


def _insert(ring: Ring, new: Batch) -> Ring:
    capacity, count = len(ring.pieces.valid), len(new.valid)
    places = (ring.position + jnp.arange(count)) % capacity
    pieces = jax.tree.map(lambda kept, added: kept.at[places].set(added, unique_indices=True), ring.pieces, new)
    return Ring(pieces, (ring.position + count) % capacity, jnp.minimum(ring.filled + count, capacity), ring.unpaid)


def _minibatch(pieces: Batch, chosen: jax.Array) -> Batch:
    batch = jax.tree.map(lambda x: x[chosen].swapaxes(0, 1), pieces)
    memory, critic_memory = jax.tree.map(lambda x: x[0], (batch.memory, batch.critic_memory))
    return batch.replace(memory=memory, critic_memory=critic_memory)
