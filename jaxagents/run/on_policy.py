"""Learning from each buffer once, on the host."""

from typing import Any

import jax
import numpy as np

from jaxagents.algos.learning import LearnerState, Metrics, joined
from jaxagents.algos.returns import Scores
from jaxagents.run.collector import Collector
from jaxagents.run.compiled import call, pad, power_of_two
from jaxagents.run.host_blocks import Blocks, in_places
from jaxagents.run.learner import Learner
from jaxagents.run.store import Pieces

_MOST_HEADROOM = 1 << 18


class OnPolicyLearning:
    def __init__(self, learner: Learner, collector: Collector) -> None:
        self._learner, self._collector, pace = learner, collector, learner.pace
        self._blocks = Blocks(learner, collector.store, pace.minibatches(pace.buffer_size // pace.sequence_length))
        self._capacity = 0

    def due(self, closed_rows: int) -> bool:
        return closed_rows > self._learner.pace.buffer_size

    def learn(self) -> None:
        """Updates on every closed trajectory, and then frees them."""
        trajectories, pieces, scores = self._collector.closed, self._collector.take_closed(), None
        if self._learner.training:
            state = self._blocks.absorb(self._learner.state, pieces)
            if len(pieces.rows):  # Other hosts may have collected them all.
                scores = self._blocks.score(state, pieces)
                self._blocks.record_rewards(trajectories, pieces, scores)
            self._update(state, pieces, *self._targets(scores))
        self._collector.sweep()

    def _update(self, state: LearnerState, pieces: Pieces, targets: Any, metrics: Metrics) -> None:
        learner, pace, counts = self._learner, self._learner.pace, self._learner.cluster.gather(len(pieces.rows))
        places = self._blocks.places(counts, pace.minibatches(sum(counts)))
        generator = learner.generator(learner.own("shuffle"))
        epochs = [in_places(places, generator.permutation(len(pieces.rows))) for _ in range(pace.num_epoch)]
        state, losses = self._blocks.update(state, pieces, order := np.concatenate(epochs), targets)
        if learner.algorithm.cloning:
            state, cloning = call(learner.algorithm, "clone", state, learner.coefficients(), learner.demonstrations)
            losses = joined(losses, cloning)
        learner.record_update(self._blocks.agreed(state), metrics | losses, len(order))

    def _targets(self, own: Scores | None) -> tuple[Any, Metrics]:
        """[P, L] targets. The trajectories of all hosts, end to end with their padding, form one [T, 1] sequence."""
        learner, parts = self._learner, self._learner.cluster.gather(own)
        counts = [len(Scores(*part).valid) if part else 0 for part in parts]
        scores = jax.tree.map(lambda *columns: np.concatenate(columns), *(Scores(*part) for part in parts if part))
        rows, shape, first = scores.valid.size, scores.valid.shape, sum(counts[: learner.cluster.index])
        if rows > self._capacity:  # Leave room for the largest overshoot, so that this shape is the last.
            self._capacity = power_of_two(rows + min(self._collector.most_closed_at_once, _MOST_HEADROOM))
        scores = jax.tree.map(lambda x: pad(x.reshape(rows, 1, *x.shape[2:]), self._capacity), scores)
        targets, metrics = jax.device_get(call(learner.algorithm, "targets", scores, learner.coefficients()))
        ours = slice(first, first + counts[learner.cluster.index])
        return jax.tree.map(lambda x: x[:rows].reshape(*shape, *x.shape[2:])[ours], targets), metrics
