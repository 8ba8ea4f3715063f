"""Learning from each buffer once, on the host."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxagents.algos.learning import LearnerState, Metrics, joined
from jaxagents.algos.returns import Scores
from jaxagents.run.collector import Collector
from jaxagents.run.compiled import call, pad, power_of_two
from jaxagents.run.host_blocks import Blocks, in_places
from jaxagents.run.host_learning import HostLearning, Learnt, Update
from jaxagents.run.learner import Learner
from jaxagents.run.store import Pieces

_MOST_HEADROOM = 1 << 18


class OnPolicyLearning(HostLearning):
    def __init__(self, learner: Learner, collector: Collector) -> None:
        pace = learner.pace
        super().__init__(learner, collector, pace.minibatches(pace.buffer_size // pace.sequence_length))
        self._capacity, self._length = 0, -(-pace.sequence_length // 4)

    def due(self, closed_rows: int) -> bool:
        return closed_rows > self._learner.pace.buffer_size

    def _overdue(self, closed_rows: int) -> bool:
        return self.due(closed_rows)

    def _free_rows(self) -> None:
        self._collector.sweep()

    def _job(self, blocks: Blocks, new: Pieces) -> Callable[[], Learnt]:
        learner, headroom = self._learner, min(self._collector.most_closed_at_once, _MOST_HEADROOM)
        return functools.partial(
            self._learn, blocks, learner.state, new, learner.generator(learner.own("shuffle")), headroom
        )

    def _learn(
        self, blocks: Blocks, before: LearnerState, pieces: Pieces, generator: np.random.Generator, headroom: int
    ) -> Learnt:
        learner, pace, pieces = self._learner, self._learner.pace, self._shortened(pieces)
        state = blocks.absorb(before, pieces)
        scores = blocks.score(state, pieces) if len(pieces.rows) else None  # Other hosts may have collected them all.
        targets, metrics = self._targets(scores, blocks.coefficients, headroom)
        counts = learner.cluster.gather(len(pieces.rows))
        places = blocks.places(counts, pace.minibatches(sum(counts)))
        epochs = [in_places(places, generator.permutation(len(pieces.rows))) for _ in range(pace.num_epoch)]
        order, start = np.concatenate(epochs), blocks.log_prob(before, pieces) if learner.threaded else None
        state, losses = blocks.update(state, pieces, order, targets=targets, start_log_prob=start)
        if learner.algorithm.cloning:
            state, cloning = call(learner.algorithm, "clone", state, blocks.coefficients, learner.demonstrations)
            losses = joined(losses, cloning)
        paid = scores.reward[pieces.valid] if scores else None
        return Learnt(before, paid, [Update(blocks.agreed(state), metrics | losses, len(order))])

    def _shortened(self, pieces: Pieces) -> Pieces:
        """Without the padding that all have, as when episodes are short. Each length is compiled, so it doubles."""
        longest = max(self._learner.cluster.gather(int(pieces.valid.sum(axis=1).max(initial=0))))
        while self._length < longest:
            self._length *= 2
        return Pieces(*(part[:, : self._length] for part in pieces))

    def _targets(self, own: Scores | None, coefficients: Any, headroom: int) -> tuple[Any, Metrics]:
        """[P, L] targets. The trajectories of all hosts, end to end with their padding, form one [T, 1] sequence."""
        learner, parts = self._learner, self._learner.cluster.gather(own)
        counts = [len(Scores(*part).valid) if part else 0 for part in parts]
        scores = jax.tree.map(lambda *columns: np.concatenate(columns), *(Scores(*part) for part in parts if part))
        rows, shape, first = scores.valid.size, scores.valid.shape, sum(counts[: learner.cluster.index])
        if rows > self._capacity:  # Leave room for the largest overshoot, so that this shape is the last.
            self._capacity = power_of_two(rows + headroom)
        scores = jax.tree.map(lambda x: pad(x.reshape(rows, 1, *x.shape[2:]), self._capacity), scores)
        targets, metrics = jax.device_get(call(learner.algorithm, "targets", scores, coefficients))
        ours = slice(first, first + counts[learner.cluster.index])
        return jax.tree.map(lambda x: x[:rows].reshape(*shape, *x.shape[2:])[ours], targets), metrics
