"""One on-policy update from a store. The buffer's size varies, so it passes through blocks of a fixed shape."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics, repeat_update
from jaxagents.algos.ppo import PPO, Coefficients
from jaxagents.run.collector import Collector
from jaxagents.run.host_acting import power_of_two
from jaxagents.run.learner import Learner

BLOCK_BYTES = 16 << 20
_MOST_SCORED_ROWS, _MOST_HEADROOM = 512, 1 << 18


@functools.partial(jax.jit, static_argnums=(0, 1))
def _call(algorithm: PPO, method: str, *args: Any) -> Any:
    return getattr(algorithm, method)(*args)


@functools.partial(jax.jit, static_argnums=0)
def _update_block(
    algorithm: PPO, state: LearnerState, block: Batch, count: jax.Array, coefficients: Coefficients
) -> tuple[LearnerState, Metrics]:
    update = functools.partial(algorithm.update, coefficients=coefficients)
    return repeat_update(update, state, lambda index: jax.tree.map(lambda x: x[index], block), count)


def _pad(values: np.ndarray, length: int) -> np.ndarray:
    return np.pad(values, [(0, length - len(values))] + [(0, 0)] * (values.ndim - 1))


class HostLearning:
    def __init__(self, learner: Learner, collector: Collector) -> None:
        self._learner, self._collector, self._store = learner, collector, collector.store
        pace, rows = learner.pace, max(1, BLOCK_BYTES // collector.store.rows.row_bytes)
        self._scored_rows = min(max(1, rows // 2), _MOST_SCORED_ROWS, power_of_two(pace.buffer_size))
        self._minibatches = min(max(1, rows // pace.batch_size), pace.minibatches(pace.buffer_size))
        self._capacity = 0

    def update(self) -> None:
        """Learns from every closed trajectory."""
        learner, rows = self._learner, self._collector.closed_rows()
        state, coefficients = learner.state, learner.coefficients()
        if learner.algorithm.actor.architecture.normalize:
            for batch in self._in_order(rows, outcomes=False):
                state = jax.block_until_ready(_call(learner.algorithm, "absorb", state, batch))
        targets, metrics = self._targets(state, rows, coefficients)
        sums, steps = [], 0
        for block, count in self._shuffled(rows, targets):
            state, block_sums = _update_block(learner.algorithm, state, block, np.int32(count), coefficients)
            sums.append(jax.device_get(block_sums))  # Waiting here keeps one block in memory at a time.
            steps += count
        learner.record_update(state, metrics | jax.tree.map(lambda *parts: sum(parts) / steps, *sums), steps)

    def _in_order(self, rows: np.ndarray, *, outcomes: bool) -> Iterator[Batch]:
        """[1, B] batches. Padding repeats real rows, so it is finite."""
        size = self._scored_rows
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            valid = np.arange(size) < len(chunk)
            yield self._store.gather(np.resize(chunk, (1, size)), valid[None], outcomes=outcomes)

    def _targets(self, state: LearnerState, rows: np.ndarray, coefficients: Coefficients) -> tuple[Any, Metrics]:
        """The targets of each row. The trajectories, end to end, form one [T, 1] sequence."""
        algorithm = self._learner.algorithm
        blocks = [
            jax.device_get(_call(algorithm, "score", state, batch, coefficients))
            for batch in self._in_order(rows, outcomes=True)
        ]
        if len(rows) > self._capacity:  # Leave room for the largest overshoot, so that this shape is the last.
            headroom = min(self._collector.most_closed_at_once, _MOST_HEADROOM)
            self._capacity = power_of_two(len(rows) + headroom)

        def sequence(*parts: np.ndarray) -> np.ndarray:
            return _pad(np.concatenate(parts, axis=1)[0, : len(rows), None], self._capacity)

        targets, metrics = jax.device_get(_call(algorithm, "targets", jax.tree.map(sequence, *blocks), coefficients))
        return jax.tree.map(lambda x: x[:, 0], targets), metrics

    def _shuffled(self, rows: np.ndarray, targets: Any) -> Iterator[tuple[Batch, int]]:
        """Blocks of [minibatch, 1, B] for all epochs, each with the number of its minibatches that are real."""
        pace, generator = self._learner.pace, self._learner.generator("shuffle")
        shape = (pace.minibatches(len(rows)), 1, pace.batch_size)
        order = np.concatenate([np.resize(generator.permutation(len(rows)), shape) for _ in range(pace.num_epoch)])
        valid = np.tile(np.arange(pace.batch_size) < len(rows), (self._minibatches, 1, 1))
        for start in range(0, len(order), self._minibatches):
            real = order[start : start + self._minibatches]
            places = _pad(real, self._minibatches)
            block_targets = jax.tree.map(functools.partial(np.take, indices=places, axis=0), targets)
            yield self._store.gather(rows[places], valid).replace(targets=block_targets), len(real)
