"""Learning from a replay, on the host."""

import threading
from collections.abc import Callable

import numpy as np

from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.data.collector import Collector
from jaxagents.data.replay import Replay
from jaxagents.data.store import Sequences, Store
from jaxagents.drivers.host.blocks import Blocks
from jaxagents.drivers.host.learning import HostLearning
from jaxagents.drivers.host.peers import Peers, in_places
from jaxagents.drivers.host.rehearsal import blank_minibatch
from jaxagents.drivers.rounds import (
    AlgorithmMethod,
    Round,
    UpdateCount,
    load_replay,
    replay_intervals,
    replay_round,
)
from jaxagents.results.folder import RunFolder
from jaxagents.runtime.compiled import call
from jaxagents.training.behavior import Behavior

# These count gradient steps. Beginning a burst of them costs about as much as ten.
_SHORTEST_BURST = 16
_USUAL_BURST = 32
_MOST_OWED = 128
_MOST_HELD_BACK = 512  # So many rows may wait for the shortest burst.


class HostReplay(Blocks):
    """The `ReplayBuffer` of the host. The stepping thread has already added the new rows to `replay`."""

    def __init__(
        self,
        behavior: Behavior,
        store: Store,
        new: Sequences,
        peers: Peers,
        abandoned: threading.Event,
        replay: Replay,
        generator: np.random.Generator,
    ) -> None:
        super().__init__(behavior, store, new, peers, _USUAL_BURST, abandoned)
        self._replay = replay
        self._generator = generator

    def keep_new_rows(self) -> int:
        return sum(self._peers.counts(self._replay.added))

    def train(self, method: AlgorithmMethod, state: LearnerState, count: int) -> tuple[LearnerState, Metrics]:
        if not count:
            return state, {}
        sequences = self._replay.sequences
        places = self._places(self._peers.counts(sequences.size), count, self._schedule.minibatch_sequences)
        return self._update(method, state, sequences, in_places(places, self._draw(sequences.size, places.sum())))

    def _draw(self, held: int, count: int) -> np.ndarray:
        if not self._schedule.recency:
            return self._generator.integers(max(1, held), size=count)
        places = self._schedule.place_in_replay(self._generator.random(count))
        return np.minimum(places * held, max(0, held - 1)).astype(np.int64)


class _RehearsedReplay(HostReplay):
    """Training on it compiles what the real one will need, and runs none of it."""

    _call = staticmethod(call.rehearse)


class ReplayLearning(HostLearning):
    """Takes the gradient steps that are due in bursts, as trajectories close.

    An algorithm with a pace learns in the background, and the players wait when the next round is due. With `threaded`
    they never wait for it. One without a pace holds them up, or with `threaded` lets them run a fixed way ahead.
    """

    def __init__(self, behavior: Behavior, collector: Collector, peers: Peers, folder: RunFolder) -> None:
        super().__init__(behavior, collector, peers)
        schedule = self._schedule
        self._replay = Replay(collector.store, schedule.buffer_size // peers.size, schedule.sequence_length)
        self._evicted = False
        self._rows_in_round = 0  # The new rows of the latest round.
        self._generator = behavior.generator("sample", per_host=True)
        self._counts = [UpdateCount(0) for _ in replay_intervals(behavior.algorithm, schedule)]
        warm_up_end = behavior.step + schedule.buffer_init_steps
        resumes = behavior.step and behavior.training and behavior.saver.writes
        if resumes and load_replay(behavior, self._replay, folder):
            warm_up_end = max(behavior.step, schedule.buffer_init_steps)
        self._warm_up_end = peers.counts(warm_up_end)[0]
        self._counted_until = self._warm_up_end  # Steps before this one earn no further update.
        if schedule.save_replay_buffer and behavior.training:
            behavior.saver.include_replay(self._replay.saving)

    def due(self, closed_rows: int) -> bool:
        """A few rows wait for more, but never over a hundredth of the run, since it may end at any time."""
        if not self._behavior.training:
            return closed_rows > self._schedule.buffer_size // 10
        if self._uses_spare_time and self._owes_a_burst:
            return True
        shortest_burst = _SHORTEST_BURST * self._schedule.steps_per_update / self._pace
        return closed_rows > min(shortest_burst, _MOST_HELD_BACK, self._behavior.step / 100)

    @property
    def _paced(self) -> bool:
        return self._schedule.full_pace_steps is not None

    @property
    def _uses_spare_time(self) -> bool:
        """Whether it takes as many of the full pace's updates as it can, and never holds up the players."""
        return self._paced and self._behavior.threaded

    @property
    def _in_background(self) -> bool:
        return self._behavior.threaded or (self._paced and self._peers.size == 1)

    @property
    def _pace(self) -> float:
        return 1 if self._uses_spare_time else self._schedule.pace_at(self._behavior.step)

    @property
    def _owes_a_burst(self) -> bool:
        has_learnt = self._counts[0].updates > 0
        return has_learnt and self._counts[0].owed(self._schedule.steps_per_update) >= _SHORTEST_BURST

    def _ready_to_rehearse(self) -> bool:
        return self._behavior.settings.max_steps > self._warm_up_end and self._collector.decisions > 0

    def _rehearsal_job(self) -> Callable[[], object]:
        behavior = self._behavior
        length = self._schedule.sequence_length
        store, blank = blank_minibatch(behavior.algorithm, self._schedule, self._collector.store.most_mates, length)
        held = Replay(store, blank.rows.size, length)
        held.add(blank)
        generator = behavior.generator("rehearse")
        replay = _RehearsedReplay(behavior, store, blank, self._peers, self.rehearsal.ended, held, generator)
        state = behavior.learner.state

        def job() -> None:
            for method in replay_intervals(behavior.algorithm, self._schedule):
                replay.train(method, state, 1)

        return job

    def _would_update(self, closed_rows: int) -> bool:
        return self._behavior.step > self._warm_up_end

    def _overdue(self, closed_rows: int) -> bool:
        if self._uses_spare_time:
            return False
        if self._behavior.threaded:
            return closed_rows > _MOST_OWED * self._schedule.steps_per_update
        # A large round gets more time. Asking for all of its rows would carry each overshoot on, and rounds would grow.
        return self.due(closed_rows) and closed_rows >= self._rows_in_round / 2

    def _free_rows(self) -> None:
        if self._evicted or not self._behavior.training:
            self._collector.sweep(self._replay.rows_in_use())

    def _job(self, store: Store, new: Sequences) -> Callable[[], Round]:
        behavior = self._behavior
        self._evicted = self._replay.add(new)
        replay = HostReplay(behavior, store, new, self._peers, self._abandoned, self._replay, self._generator)
        state = behavior.learner.state
        self._rows_in_round = new.size
        counts = self._count_new_steps()
        most = _USUAL_BURST if self._uses_spare_time else None

        def job() -> Round:
            result, self._counts = replay_round(behavior.algorithm, self._schedule, state, replay, counts, most)
            return result

        return job

    def _count_new_steps(self) -> list[UpdateCount]:
        """Returns the counts with the steps since the last call, each of which counts as much as the pace says."""
        new_steps = max(0, self._behavior.step - self._counted_until)
        self._counted_until += new_steps
        return [count._replace(steps=count.steps + new_steps * self._pace) for count in self._counts]
