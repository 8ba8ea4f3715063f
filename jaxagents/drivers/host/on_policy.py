"""Learning from each buffer once, on the host."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.data.collector import Collector
from jaxagents.data.store import Sequences, Store
from jaxagents.drivers.host.blocks import Blocks
from jaxagents.drivers.host.learning import HostLearning
from jaxagents.drivers.host.peers import Peers, in_places
from jaxagents.drivers.host.rehearsal import blank_minibatch
from jaxagents.drivers.rounds import AlgorithmMethod, Round, on_policy_round
from jaxagents.runtime.compiled import call, pad, power_of_two
from jaxagents.training.behavior import Behavior

_MOST_HEADROOM = 1 << 18  # In rows.


class PaddedSizes:
    """The shapes that on-policy rounds are compiled for. They only grow, and in leaps, so that they are few."""

    def __init__(self, sequence_length: int) -> None:
        self._length = -(-sequence_length // 4)
        self._rows = 0

    def length_for(self, longest: int) -> int:
        """Returns the length of sequences. It is below `sequence_length` for as long as all episodes are short."""
        while self._length < longest:
            self._length *= 2
        return self._length

    def rows_for(self, rows: int, headroom: int) -> int:
        """Returns the length of a whole buffer. It leaves room for the largest overshoot, so that it is the last."""
        if rows > self._rows:
            self._rows = power_of_two(rows + min(headroom, _MOST_HEADROOM))
        return self._rows


class HostBuffer(Blocks):
    """The `OnPolicyBuffer` of the host."""

    def __init__(
        self,
        behavior: Behavior,
        store: Store,
        new: Sequences,
        peers: Peers,
        abandoned: threading.Event,
        sizes: PaddedSizes,
        headroom: int,
    ) -> None:
        schedule = behavior.learner.update_schedule
        (longest,) = peers.largest([int(new.valid.sum(axis=1).max(initial=0))])
        length = sizes.length_for(longest)
        shortened = Sequences(*(part[:, :length] for part in new))
        super().__init__(behavior, store, shortened, peers, schedule.minibatches(schedule.buffer_sequences), abandoned)
        self._sizes = sizes
        self._headroom = headroom
        self._generator = behavior.generator("shuffle", per_host=True)
        # With `threaded`, an older policy may have chosen the actions, and the update must stay near this one.
        self._start_state = behavior.learner.state if behavior.threaded else None

    def over_trajectories(
        self, method: AlgorithmMethod, state: LearnerState, scores: Any
    ) -> tuple[LearnerState, Any, Metrics]:
        """Returns [S, L] targets. The trajectories of all hosts, end to end with their padding, form one column."""
        pooled, own = self._peers.pool_scores(scores)
        shape = pooled.valid.shape
        rows = pooled.valid.size
        padded_rows = self._sizes.rows_for(rows, self._headroom)
        column = jax.tree.map(lambda x: pad(x.reshape(rows, 1, *x.shape[2:]), padded_rows), pooled)
        state, *results = self._call(method, state, column, self._coefficients)
        targets, metrics = jax.device_get(results)
        return state, jax.tree.map(lambda x: x[:rows].reshape(*shape, *x.shape[2:])[own], targets), metrics

    def train(
        self, method: AlgorithmMethod, state: LearnerState, targets: Any, epochs: int
    ) -> tuple[LearnerState, Metrics, int]:
        """A buffer that holds less than a minibatch is used as it is, and not repeated."""
        schedule = self._schedule
        counts = self._peers.counts(self.new.size)
        filled = min(schedule.minibatch_sequences, sum(counts))
        places = self._places(counts, schedule.minibatches(sum(counts)), filled)
        order = np.concatenate([in_places(places, self._generator.permutation(self.new.size)) for _ in range(epochs)])
        start_log_prob = self._start_log_prob if self._start_state else None
        state, metrics = self._update(method, state, self.new, order, targets=targets, start_log_prob=start_log_prob)
        return state, metrics, len(order)

    def repeat(self, learn: Callable[[LearnerState], Round], state: LearnerState, count: int) -> Round:
        results = []
        for _ in range(count):
            state, *result = learn(state)
            results.append(result)
        return Round(state, *jax.tree.map(lambda *each: np.stack(each), *results))

    def once(self, method: AlgorithmMethod, state: LearnerState) -> tuple[LearnerState, Metrics]:
        return self._call(method, state, self._coefficients, self._demonstrations)

    @functools.cached_property
    def _start_log_prob(self) -> np.ndarray:
        """The log-probabilities [S, L, A] of the new rows' actions, under the policy that the round starts from."""
        batches = (self._gather(chosen, outcomes=False) for chosen in self._split(np.arange(self.new.size)))
        parts = [np.asarray(self._call(self._algorithm.log_prob, self._start_state, batch)) for batch in batches]
        return np.concatenate(parts, axis=1).swapaxes(0, 1)[: self.new.size]


class _RehearsedBuffer(HostBuffer):
    """A round on it compiles what the real one will need, and runs none of it."""

    _call = staticmethod(call.rehearse)


class OnPolicyLearning(HostLearning):
    """A round is due once more than `buffer_size` rows have closed."""

    def __init__(self, behavior: Behavior, collector: Collector, peers: Peers) -> None:
        super().__init__(behavior, collector, peers)
        self._sizes = PaddedSizes(self._schedule.sequence_length)
        self._fills_a_buffer = behavior.settings.max_steps - behavior.step > self._schedule.buffer_size

    def due(self, closed_rows: int) -> bool:
        return closed_rows > self._schedule.buffer_size

    def _ready_to_rehearse(self) -> bool:
        """After an eighth of a buffer, the scene has shown how many agents it has, and how large their groups are."""
        return self._fills_a_buffer and self._collector.decisions > self._schedule.buffer_size // 8

    def _rehearsal_job(self) -> Callable[[], object]:
        behavior = self._behavior
        schedule = self._schedule
        longest = self._collector.closed.length.max(initial=0) or schedule.time_horizon
        store, blank = blank_minibatch(behavior.algorithm, schedule, self._collector.store.most_mates, longest)
        headroom = self._collector.most_closed_at_once
        sizes = PaddedSizes(schedule.sequence_length)  # A wrong guess must not change the real round's.
        sizes.rows_for(schedule.buffer_size + 1, headroom)
        buffer = _RehearsedBuffer(behavior, store, blank, self._peers, self.rehearsal.ended, sizes, headroom)
        return functools.partial(on_policy_round, behavior.algorithm, schedule, behavior.learner.state, buffer)

    def _would_update(self, closed_rows: int) -> bool:
        return self.due(closed_rows)

    def _overdue(self, closed_rows: int) -> bool:
        return self.due(closed_rows)

    def _free_rows(self) -> None:
        self._collector.sweep()

    def _job(self, store: Store, new: Sequences) -> Callable[[], Round]:
        behavior = self._behavior
        headroom = self._collector.most_closed_at_once
        buffer = HostBuffer(behavior, store, new, self._peers, self._abandoned, self._sizes, headroom)
        return functools.partial(on_policy_round, behavior.algorithm, self._schedule, behavior.learner.state, buffer)
