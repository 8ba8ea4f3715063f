"""Learning from each buffer once, on the host."""

from typing import Any

import jax
import numpy as np

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics, joined
from jaxagents.algos.returns import Scores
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
        trajectories, pieces = self._collector.closed, self._collector.take_closed()
        if self._learner.training:
            state = self._blocks.absorb(self._learner.state, pieces)
            scores = self._blocks.score(state, pieces)
            self._blocks.record_rewards(trajectories, pieces, scores)
            self._update(state, pieces, *self._targets(scores))
        self._collector.sweep()

    def _update(self, state: LearnerState, pieces: Pieces, targets: Any, metrics: Metrics) -> None:
        learner, pace, algorithm, count = self._learner, self._learner.pace, self._learner.algorithm, len(pieces.rows)

        def gather(chosen: np.ndarray) -> Batch:
            real, outcomes = np.arange(pace.pieces) < count, algorithm.reads_outcomes
            batch = self._collector.store.gather(pieces, chosen, real, outcomes=outcomes)
            return batch.replace(targets=jax.tree.map(lambda x: x[chosen].swapaxes(1, 2), targets))

        shape, generator = (pace.minibatches(count), pace.pieces), learner.generator("shuffle")
        order = np.concatenate([np.resize(generator.permutation(count), shape) for _ in range(pace.num_epoch)])
        state, losses = self._blocks.update(state, order, gather)
        if algorithm.cloning:
            state, cloning = call(algorithm, "clone", state, learner.coefficients(), learner.demonstrations)
            losses = joined(losses, cloning)
        learner.record_update(state, metrics | losses, len(order))

    def _targets(self, scores: Scores) -> tuple[Any, Metrics]:
        """[P, L] targets. The trajectories, end to end with their padding, form one [T, 1] sequence."""
        rows, shape = scores.valid.size, scores.valid.shape
        if rows > self._capacity:  # Leave room for the largest overshoot, so that this shape is the last.
            self._capacity = power_of_two(rows + min(self._collector.most_closed_at_once, _MOST_HEADROOM))
        scores = jax.tree.map(lambda x: pad(x.reshape(rows, 1, *x.shape[2:]), self._capacity), scores)
        targets, metrics = jax.device_get(
            call(self._learner.algorithm, "targets", scores, self._learner.coefficients())
        )
        return jax.tree.map(lambda x: x[:rows].reshape(*shape, *x.shape[2:]), targets), metrics
