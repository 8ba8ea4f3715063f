"""Compiled calls on a store's rows. Their number varies, so they pass through blocks of a fixed shape."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Batch, select_columns
from jaxagents.algos.learning import LearnerState, Metrics, mean_metrics, repeat_update
from jaxagents.data.store import Sequences, Store
from jaxagents.drivers.host.peers import Peers, minibatch_places
from jaxagents.drivers.rounds import AlgorithmMethod
from jaxagents.nets.actor import Policy
from jaxagents.runtime.compiled import call, divisible_randomness, pad
from jaxagents.runtime.data_parallel import DataParallel
from jaxagents.training.behavior import Behavior

BLOCK_BYTES = 32 << 20  # Each call gets its working memory afresh from the system, so calls should be few.
_MOST_EVALUATED_BYTES = 256 << 10
_MOST_EVALUATED_ROWS = 512
_MOST_EVALUATED_SEQUENCES = 16  # This limit is for networks with memory.


@dataclass(frozen=True)
class _BlockUpdate:
    """The static part of the updates on one block."""

    algorithm: Algorithm
    function: Callable[..., tuple[LearnerState, Metrics]]  # A method of the algorithm, unbound.
    data_parallel: DataParallel
    columns: int | None  # Padding past these is cut off, so that any number of devices draws the same random numbers.

    def run(self, state: LearnerState, block: Batch, count: jax.Array, *given: Any) -> tuple[LearnerState, Metrics]:
        """Updates on the first `count` minibatches of `block` [minibatches, T, B, ...], and sums the metrics."""

        def update(state: LearnerState, batch: Batch) -> tuple[LearnerState, Metrics]:
            batch = self.data_parallel.divided(select_columns(batch, slice(self.columns)))
            return self.function(self.algorithm, state, batch, *given)

        def minibatch(index: jax.Array) -> Batch:
            return jax.tree.map(lambda x: x[index], block)

        with divisible_randomness():
            return self.data_parallel.whole(repeat_update(update, state, minibatch, count))


class Blocks:
    """The host's `Experience` for one round, with the coefficients of the step at which it is made.

    It is made in the stepping thread, and reads nothing later that stepping could change.
    """

    _call: Callable[..., Any] = call

    def __init__(
        self,
        behavior: Behavior,
        store: Store,
        new: Sequences,
        peers: Peers,
        usual_minibatches: int,
        abandoned: threading.Event,
    ) -> None:
        """A block holds the `usual_minibatches` of an update, if they fit in `BLOCK_BYTES`."""
        learner = behavior.learner
        self.new = new
        self._algorithm = learner.algorithm
        self._schedule = learner.update_schedule
        self._coefficients = learner.coefficients(behavior.step)
        self._demonstrations = learner.demonstrations
        self._store = store
        self._peers = peers
        self._usual_minibatches = usual_minibatches
        self._abandoned = abandoned
        self._offsets = behavior.generator("places")

    def absorb(self, state: LearnerState) -> LearnerState:
        """Shows the normaliser the new rows of all hosts, and raises the state's `largest_group` to theirs."""
        if self._store.holds_mates:
            group, mates = self._peers.largest([self._store.largest_group(self.new.rows), self._store.most_mates])
            self._store.widen_mates(mates)
            if state.largest_group is not None:
                state = state.replace(largest_group=jnp.maximum(state.largest_group, np.int32(group)))
        if not self._algorithm.actor.architecture.normalize:
            return state
        return state.replace(policy=self._peers.absorb(state.policy, self._absorb_own))

    def evaluate(self, method: AlgorithmMethod, state: LearnerState) -> Any:
        """Returns arrays [S, L, ...]. The critic's memory is handed from each sequence to the row that follows it.

        So with memory, a sequence has to wait for the one before it in its episode.
        """
        if not self.new.size:
            return None
        table = self._store.rows
        heads = self.new.rows[:, 0]
        following = table["next"][self.new.rows[:, -1]]
        pending = np.arange(self.new.size)
        numbers = []
        parts = []
        while len(pending):
            waits = np.isin(heads[pending], following[pending] if self._store.critic_memory_size else [])
            for chosen in self._split(pending[~waits]):
                batch = self._gather(chosen, outcomes=True)
                values, memories = jax.device_get(self._call(method, state, batch, self._coefficients))
                if memories is not None:
                    last = self.new.valid[chosen].sum(axis=1) - 1
                    table["critic_memory"][following[chosen]] = memories[last, np.arange(len(chosen))]
                numbers.append(pad(chosen + 1, self._width))  # Padding gets the number 0, and so it sorts first.
                parts.append(values)
            pending = pending[waits]
        places = np.argsort(np.concatenate(numbers))[-self.new.size :]
        return jax.tree.map(lambda *column: np.concatenate(column, axis=1).swapaxes(0, 1)[places], *parts)

    def _absorb_own(self, policy: Policy) -> Policy:
        for chosen in self._split(np.arange(self.new.size)):
            policy = self._call(self._algorithm.absorb, policy, self._gather(chosen, outcomes=False))
            jax.block_until_ready(policy.normalizer)
        return policy

    def _places(self, counts: list[int], steps: int, filled: int) -> np.ndarray:
        """Returns this host's `minibatch_places` for so many steps, given each host's count of sequences."""
        offsets = self._offsets.random(steps, np.float32)
        return minibatch_places(counts, self._peers.index, self._schedule.minibatch_sequences, filled, offsets)

    def _update(
        self, method: Any, state: LearnerState, sequences: Sequences, order: np.ndarray, **fields: Any
    ) -> tuple[LearnerState, Metrics]:
        """Runs `method` once for each row of `order` [steps, columns], in which -1 is padding.

        The batches gain the `fields`, which are arrays [S, L, ...].
        """
        devices = self._peers.data_parallel
        columns = order.shape[1]
        update = _BlockUpdate(self._algorithm, method.__func__, devices, columns if self._peers.size == 1 else None)
        order = np.pad(order, [(0, 0), (0, devices.padded(columns) - columns)], constant_values=-1)
        # Padding reads the last sequence, so a host that has none needs one.
        sequences, fields = jax.tree.map(lambda x: pad(x, max(1, len(x))), (sequences, fields))
        size = self._minibatches_in_block
        sums = []
        with self._peers.sharing_gradients():
            state, *given = devices.replicate((state, self._coefficients, self._demonstrations))
            for chosen in np.split(order, range(size, len(order), size)):
                self._stop_if_abandoned()
                real = chosen[:, None] >= 0
                block = self._store.gather(sequences, chosen, real, outcomes=self._algorithm.reads_outcomes)
                block = block.replace(**jax.tree.map(lambda x, at=chosen: x[at].swapaxes(1, 2), fields))
                block = devices.scatter(jax.tree.map(lambda x: pad(x, size), block))
                state, block_sums = self._call(update.run, state, block, np.int32(len(chosen)), *given)
                sums.append(jax.device_get(block_sums))  # Waiting here keeps one block in memory at a time.
        return devices.local(state), mean_metrics(jax.tree.map(lambda *parts: sum(parts), *sums), len(order))

    @property
    def _width(self) -> int:
        """The sequences to evaluate at once. That unpacks them to many times their size, such as floats for bytes."""
        fitting_rows = _MOST_EVALUATED_BYTES // self._store.gathered_bytes
        rows = min(fitting_rows, _MOST_EVALUATED_ROWS, self._schedule.buffer_size // 2)
        width = rows // self._schedule.sequence_length
        return max(1, min(width, _MOST_EVALUATED_SEQUENCES) if self._store.memory_size else width)

    @property
    def _minibatches_in_block(self) -> int:
        fitting = BLOCK_BYTES // self._store.gathered_bytes // self._schedule.batch_size
        return max(1, min(fitting, self._usual_minibatches))

    def _stop_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise KeyboardInterrupt

    def _split(self, chosen: np.ndarray) -> list[np.ndarray]:
        return [chosen[start : start + self._width] for start in range(0, len(chosen), self._width)]

    def _gather(self, chosen: np.ndarray, *, outcomes: bool) -> Batch:
        """Returns the `chosen` new sequences as a batch of the full width."""
        self._stop_if_abandoned()
        real = np.arange(self._width) < len(chosen)
        return self._store.gather(self.new, np.resize(chosen, self._width), real, outcomes=outcomes)
