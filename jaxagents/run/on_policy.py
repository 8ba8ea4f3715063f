"""Learning from each buffer once, on the host."""

from typing import Any

import jax
import numpy as np

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.run.collector import Collector
from jaxagents.run.compiled import call, pad, power_of_two
from jaxagents.run.host_blocks import Blocks
from jaxagents.run.learner import Learner
from jaxagents.run.store import Pieces

_MOST_HEADROOM = 1 << 18


class OnPolicyLearning:
    def __init__(self, learner: Learner, collector: Collector) -> None:
        self._learner, self._collector, pace = learner, collector, learner.pace
        self._blocks = Blocks(learner, collector.store, pace.minibatches(pace.buffer_size // pace.sequence_length))
        self._capacity = 0

    @property
    def due(self) -> bool:
        return self._collector.closed_rows > self._learner.pace.buffer_size

    def learn(self) -> None:
        """Updates on every closed trajectory, and then frees them."""
        pieces = self._collector.take_closed()
        if self._learner.training:
            self._update(pieces)
        self._collector.sweep()

    def _update(self, pieces: Pieces) -> None:
        pace, generator, count = self._learner.pace, self._learner.generator("shuffle"), len(pieces.rows)
        state = self._blocks.absorb(self._learner.state, pieces)
        targets, metrics = self._targets(state, pieces)

        def gather(chosen: np.ndarray) -> Batch:
            batch = self._collector.store.gather(pieces, chosen, np.arange(pace.pieces) < count, outcomes=False)
            return batch.replace(targets=jax.tree.map(lambda x: x[chosen].swapaxes(1, 2), targets))

        shape = pace.minibatches(count), pace.pieces
        order = np.concatenate([np.resize(generator.permutation(count), shape) for _ in range(pace.num_epoch)])
        self._blocks.update(state, order, gather, metrics)

    def _targets(self, state: LearnerState, pieces: Pieces) -> tuple[Any, Metrics]:
        """[P, L] targets. The trajectories, end to end with their padding, form one [T, 1] sequence."""
        rows = pieces.rows.size
        if rows > self._capacity:  # Leave room for the largest overshoot, so that this shape is the last.
            self._capacity = power_of_two(rows + min(self._collector.most_closed_at_once, _MOST_HEADROOM))
        scores = self._blocks.score(state, pieces)
        scores = jax.tree.map(lambda x: pad(x.reshape(rows, 1, *x.shape[2:]), self._capacity), scores)
        targets, metrics = jax.device_get(
            call(self._learner.algorithm, "targets", scores, self._learner.coefficients())
        )
        return jax.tree.map(lambda x: x[:rows].reshape(*pieces.rows.shape, *x.shape[2:]), targets), metrics
