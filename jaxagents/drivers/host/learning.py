"""When a behavior learns on the host: between two steps, or in the background while the players step on."""

import abc
import functools
import threading
from collections.abc import Callable

import numpy as np

from jaxagents.data.collector import Collector, Trajectories
from jaxagents.data.store import Sequences, Store
from jaxagents.drivers.host.peers import Peers
from jaxagents.drivers.host.rehearsal import Rehearsal
from jaxagents.drivers.rounds import Round
from jaxagents.log import logger
from jaxagents.metrics import statistics
from jaxagents.runtime.background import Background
from jaxagents.training.behavior import Behavior


class HostLearning(abc.ABC):
    """Takes the closed trajectories, runs a round on them as a job, and takes in the result.

    The job changes nothing that stepping reads, and no row is freed meanwhile, so it needs no lock. Only one runs at a
    time, which bounds the policy's lag. The first update is compiled while its steps gather.
    """

    def __init__(self, behavior: Behavior, collector: Collector, peers: Peers) -> None:
        self._behavior = behavior
        self._schedule = behavior.learner.update_schedule
        self._collector = collector
        self._peers = peers
        self._background = Background("learning")
        self._abandoned = threading.Event()
        self.rehearsal = Rehearsal()
        self._may_rehearse = behavior.training and peers.size == 1
        self._compiled_mates = 0

    @abc.abstractmethod
    def due(self, closed_rows: int) -> bool:
        """Returns whether so many rows call for a round."""

    @abc.abstractmethod
    def _ready_to_rehearse(self) -> bool:
        """Returns whether the run will come to an update, and the scene has shown the shapes that this will have."""

    @abc.abstractmethod
    def _rehearsal_job(self) -> Callable[[], object]:
        """Prepares a round on blank rows, which compiles what the first update will need."""

    @abc.abstractmethod
    def _would_update(self, closed_rows: int) -> bool:
        """Returns whether a round now could take gradient steps."""

    @abc.abstractmethod
    def _overdue(self, closed_rows: int) -> bool:
        """Returns whether they are so many that stepping must wait for the round in progress."""

    @abc.abstractmethod
    def _job(self, store: Store, new: Sequences) -> Callable[[], Round]:
        """Prepares a round, whose rewards are [S, L, K]. Whatever stepping could change must be read here."""

    @abc.abstractmethod
    def _free_rows(self) -> None:
        """Lets the store reuse the rows that no round will read again."""

    @property
    def _in_background(self) -> bool:
        """Whether the players step on during a round."""
        return self._behavior.threaded

    @property
    def _rehearsal_is_due(self) -> bool:
        return self._may_rehearse and self._ready_to_rehearse()

    def needs_attention(self, closed_rows: int) -> bool:
        return self._rehearsal_is_due or self._round_needs_attention(closed_rows)

    def attend(self, closed_rows: int) -> None:
        """Finishes the round in progress, and begins the next if it is due. Until the first, it may rehearse."""
        if self._would_update(closed_rows):
            self._may_rehearse = False
            self.rehearsal.end()
        elif self._rehearsal_is_due:
            self._may_rehearse = False
            self.rehearsal.start(self._rehearsal_job())
            if not self._round_needs_attention(closed_rows):
                return
        self._background.finish()
        if not self.due(closed_rows):
            return
        trajectories = self._collector.closed
        new = self._collector.take_closed()
        if not self._behavior.training:
            self._free_rows()
            return
        self._notice_larger_groups()
        store = self._collector.store.view()
        job = self._job(store, new)
        take_in = functools.partial(self._take_in, store, trajectories, new, self._collector.decisions)
        if self._in_background:
            self._background.start(job, take_in)
        else:
            take_in(job())

    def finish(self) -> None:
        """Waits for the round in progress, if there is one, and takes it in."""
        self._background.finish()

    def abandon(self) -> None:
        """Ends any job at its next block."""
        self.rehearsal.ended.set()
        self._abandoned.set()

    def _round_needs_attention(self, closed_rows: int) -> bool:
        if not self._background.busy:
            return self.due(closed_rows)
        # Without `threaded`, a seed must repeat, so how soon the job is done may change nothing.
        early = self._behavior.threaded and self._background.done
        return early or self._overdue(closed_rows) or not self._behavior.training

    def _notice_larger_groups(self) -> None:
        store = self._collector.store
        if store.groups_double and store.most_mates > self._compiled_mates:
            logger.info(
                f"A group of {self._behavior.name} has grown past {self._compiled_mates + 1}, so its update is "
                f"compiled again, with room for {store.most_mates + 1} members."
            )
        store.groups_double = True
        self._compiled_mates = store.most_mates

    def _take_in(
        self, store: Store, trajectories: Trajectories, new: Sequences, decisions_before: int, result: Round
    ) -> None:
        behavior = self._behavior
        self._collector.store.adopt_memories(store, new)
        if result.rewards is not None:
            starts = np.cumsum(trajectories.length) - trajectories.length
            rewards = np.add.reduceat(result.rewards[new.valid[:, : result.rewards.shape[1]]], starts, dtype=np.float64)
            behavior.metrics.record_stream_rewards(trajectories.agent, rewards, trajectories.begins, trajectories.ends)
        if behavior.threaded:
            behavior.metrics.statistics.add(statistics.LAG, self._collector.decisions - decisions_before)
        if not behavior.steps.on_target:  # Or the policy that got there would give way to one that has never played.
            behavior.record_update(self._peers.agree(result.state), result.metrics, int(result.gradient_steps))
        self._free_rows()
