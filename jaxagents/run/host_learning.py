"""When a behavior learns on the host: between two steps, or with `threaded` while the players step on."""

import abc
import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.run import statistics
from jaxagents.run.background import Background
from jaxagents.run.collector import Collector, Trajectories
from jaxagents.run.host_blocks import Blocks
from jaxagents.run.learner import Learner
from jaxagents.run.store import Pieces, Store
from jaxagents.specs import Array


class Update(NamedTuple):
    state: LearnerState
    metrics: Metrics
    gradient_steps: int


class Learnt(NamedTuple):
    kept: LearnerState  # What the updates start from, and what remains if there are none.
    paid: Array | None  # [rows, K], if the new trajectories were scored.
    updates: list[Update]


class HostLearning(abc.ABC):
    """A round takes the closed trajectories, does a job that changes nothing that stepping reads, and takes it in.

    No row is freed during a round, so the job needs no lock. Only one runs at a time, which bounds the policy's lag.
    """

    def __init__(self, learner: Learner, collector: Collector, usual_minibatches: int) -> None:
        self._learner, self._collector, self._usual_minibatches = learner, collector, usual_minibatches
        self._background, self._decisions_before = Background("learning"), 0
        self._abandoned = threading.Event()

    @abc.abstractmethod
    def due(self, closed_rows: int) -> bool:
        """Whether so many rows call for a round."""

    @abc.abstractmethod
    def _overdue(self, closed_rows: int) -> bool:
        """Whether they are so many that stepping must wait for the round in progress."""

    @abc.abstractmethod
    def _job(self, blocks: Blocks, new: Pieces) -> Callable[[], Learnt]:
        """Whatever stepping could change must be read here, and not in the job."""

    @abc.abstractmethod
    def _free_rows(self) -> None: ...

    def needs_attention(self, closed_rows: int) -> bool:
        if not self._background.busy:
            return self.due(closed_rows)
        return self._background.done or self._overdue(closed_rows) or not self._learner.training

    def attend(self, closed_rows: int) -> None:
        """Finishes the round in progress, and begins the next if it is due."""
        self.finish()
        if not self.due(closed_rows):
            return
        trajectories, new = self._collector.closed, self._collector.take_closed()
        if not self._learner.training:
            return self._free_rows()
        store, self._decisions_before = self._collector.store.view(), self._collector.decisions
        job = self._job(Blocks(self._learner, store, self._usual_minibatches, self._abandoned), new)
        take_in = functools.partial(self._take_in, store, trajectories, new)
        self._background.start(job, take_in) if self._learner.threaded else take_in(job())

    def finish(self) -> None:
        self._background.finish()

    def abandon(self) -> None:
        """Ends any job at its next block."""
        self._abandoned.set()

    def _take_in(self, store: Store, trajectories: Trajectories, new: Pieces, learnt: Learnt) -> None:
        learner = self._learner
        self._collector.store.adopt_memories(store, new)
        if learnt.paid is not None:
            paid = np.add.reduceat(learnt.paid, np.cumsum(trajectories.length) - trajectories.length, dtype=np.float64)
            learner.record_rewards(trajectories.agent, paid, trajectories.begins, trajectories.ends)
        if learner.threaded:
            learner.statistics.add(statistics.LAG, self._collector.decisions - self._decisions_before)
        if not learner.on_target:  # Or the policy that got there would give way to one that has never played.
            learner.state = learnt.kept
            for update in learnt.updates:
                learner.record_update(*update)
        self._free_rows()
