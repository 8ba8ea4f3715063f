"""Compiled calls on a store's rows. Their number varies, so they pass through blocks of a fixed shape."""

import functools
import math
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Batch, pieces_of
from jaxagents.algos.learning import LearnerState, Metrics, averaged, repeat_update
from jaxagents.algos.returns import Scores
from jaxagents.nets.normalizer import Normalizer
from jaxagents.run.checkpoint import checksum, to_arrays
from jaxagents.run.compiled import call, divisible_randomness, jit, pad
from jaxagents.run.groups import NOBODY
from jaxagents.run.learner import Learner
from jaxagents.run.spread import Spread
from jaxagents.run.store import Pieces, Store

BLOCK_BYTES = 8 << 20
_MOST_SCORED_ROWS, _MOST_SCORED_SEQUENCES = 512, 16
_WIDTHS = 8  # How many a host's part of a minibatch can have, each with its own compilation.


@functools.partial(jit, static_argnums=(0, 1, 2, 3))
def _update_block(
    algorithm: Algorithm,
    method: str,
    spread: Spread,
    columns: int | None,
    state: LearnerState,
    block: Batch,
    count: jax.Array,
    *given: Any,
) -> tuple[LearnerState, Metrics]:
    """Padding past the `columns` is cut off, so that any number of devices draws the same random numbers."""

    def update(state: LearnerState, batch: Batch) -> tuple[LearnerState, Metrics]:
        return getattr(algorithm, method)(state, spread.divided(pieces_of(batch, slice(columns))), *given)

    with divisible_randomness():
        return spread.whole(repeat_update(update, state, lambda index: jax.tree.map(lambda x: x[index], block), count))


_merge = jax.jit(Normalizer.merge)


def minibatch_places(counts: list[int], host: int, size: int, filled: int, offsets: np.ndarray) -> np.ndarray:
    """[steps, columns]: where one host's pieces go, so that all hosts together fill `filled` of each minibatch.

    Each gives in proportion to its count. The `offsets`, from 0 to 1 for each step, decide which way that is rounded.
    """
    bounds = np.cumsum([0, *counts]) * filled / max(sum(counts), 1)
    columns, grain = np.diff(np.floor(bounds + offsets[:, None])), -(-size // _WIDTHS)
    width = min(size, math.ceil(np.diff(bounds).max() / grain) * grain) if len(counts) > 1 else size
    return np.arange(max(width, int(columns.max()), 1)) < columns[:, host, None]


def in_places(places: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """An order for `Blocks.update`, with -1 as padding. The `pieces` repeat if they run out."""
    order = np.full(places.shape, -1)
    order[places] = np.resize(pieces, places.sum())
    return order


class Blocks:
    """For one round of learning, with the coefficients of the step at which it is made.

    `minibatches` is how many an update usually takes; a block holds that many, if they fit in `BLOCK_BYTES`.
    """

    def __init__(self, learner: Learner, store: Store, minibatches: int, abandoned: threading.Event) -> None:
        self._learner, self._algorithm, self._store = learner, learner.algorithm, store
        self._usual_minibatches, self._cluster = minibatches, learner.cluster
        self._abandoned = abandoned
        self.coefficients, self._offsets = learner.coefficients(), learner.generator("places")

    @property
    def _width(self) -> int:
        """The pieces to score at once. Scoring unpacks them to many times their size: floats for bytes, two passes."""
        pace, rows = self._learner.pace, BLOCK_BYTES // self._store.gathered_bytes
        width = min(rows // 32, _MOST_SCORED_ROWS, pace.buffer_size // 2) // pace.sequence_length
        return max(1, min(width, _MOST_SCORED_SEQUENCES) if self._store.memory_size else width)

    @property
    def _minibatches(self) -> int:
        fitting = BLOCK_BYTES // self._store.gathered_bytes // self._learner.pace.batch_size
        return max(1, min(fitting, self._usual_minibatches))

    def absorb(self, state: LearnerState, pieces: Pieces) -> LearnerState:
        """The new pieces of all hosts."""
        if (store := self._store).holds_mates:
            group, mates = np.max(self._cluster.gather([store.largest_group(pieces.rows), store.most_mates]), axis=0)
            state = state.replace(largest_group=jnp.maximum(state.largest_group, group))
            if mates > store.most_mates:
                store.rows.widen("mates", mates, NOBODY)
        if not self._algorithm.actor.architecture.normalize:
            return state
        common, apart = state.policy.normalizer, self._cluster.size > 1
        policy = state.policy.replace(normalizer=common.emptied()) if apart else state.policy
        for chosen in self._split(np.arange(len(pieces.rows))):
            policy = call(self._algorithm, "absorb", policy, self._gather(pieces, chosen, outcomes=False))
            jax.block_until_ready(policy.normalizer)
        if apart:
            leaves, structure = jax.tree.flatten(policy.normalizer)
            parts = [jax.tree.unflatten(structure, each) for each in self._cluster.gather(leaves)]
            policy = policy.replace(normalizer=functools.reduce(_merge, parts, common))
        return state.replace(policy=policy)

    def score(self, state: LearnerState, pieces: Pieces) -> Scores:
        """[P, L] scores. The critic's memory is handed from each piece to the row that follows it.

        So with memory, a piece has to wait for the one before it in its episode.
        """
        table, coefficients, order, parts = self._store.rows, self.coefficients, [], []
        heads, following = pieces.rows[:, 0], table["next"][pieces.rows[:, -1]]
        pending = np.arange(len(heads))
        while len(pending):
            waits = np.isin(heads[pending], following[pending] if self._store.memory_size else [])
            for chosen in self._split(pending[~waits]):
                batch = self._gather(pieces, chosen, outcomes=True)
                scores, memories = jax.device_get(call(self._algorithm, "score", state, batch, coefficients))
                if memories is not None:
                    last = pieces.valid[chosen].sum(axis=1) - 1
                    table["critic_memory"][following[chosen]] = memories[last, np.arange(len(chosen))]
                order.append(pad(chosen + 1, self._width))  # Padding sorts first.
                parts.append(scores)
            pending = pending[waits]
        places = np.argsort(np.concatenate(order))[-len(heads) :]
        return jax.tree.map(lambda *column: np.concatenate(column, axis=1).swapaxes(0, 1)[places], *parts)

    def log_prob(self, state: LearnerState, pieces: Pieces) -> np.ndarray:
        """[P, L, A]"""
        batches = (self._gather(pieces, chosen, outcomes=False) for chosen in self._split(np.arange(len(pieces.rows))))
        parts = [np.asarray(call(self._algorithm, "log_prob", state, batch)) for batch in batches]
        return np.concatenate(parts, axis=1).swapaxes(0, 1)[: len(pieces.rows)]

    def places(self, counts: list[int], steps: int) -> np.ndarray:
        """See `minibatch_places`. A buffer that is less than a minibatch is not repeated, unless it is a replay."""
        size, offsets = self._learner.pace.pieces, self._offsets.random(steps, np.float32)
        filled = min(size, sum(counts)) if self._algorithm.on_policy else size
        return minibatch_places(counts, self._cluster.index, size, filled, offsets)

    def update(
        self, state: LearnerState, pieces: Pieces, order: np.ndarray, method: str = "update", **fields: Any
    ) -> tuple[LearnerState, Metrics]:
        """One gradient step for each row of `order` [steps, columns]. The batches gain the `fields`, [P, L]."""
        learner, spread, size, sums = self._learner, self._learner.spread, self._minibatches, []
        columns = order.shape[1]
        order = np.pad(order, [(0, 0), (0, spread.padded(columns) - columns)], constant_values=-1)
        pieces, fields = jax.tree.map(lambda x: pad(x, max(1, len(x))), (pieces, fields))  # Padding reads the last.
        static = self._algorithm, method, spread, columns if self._cluster.size == 1 else None
        with self._cluster.collective():
            state, *given = spread.replicate((state, self.coefficients, learner.demonstrations))
            for chosen in np.split(order, range(size, len(order), size)):
                self._stop_if_abandoned()
                block = self._store.gather(
                    pieces, chosen, chosen[:, None] >= 0, outcomes=self._algorithm.reads_outcomes
                )
                block = block.replace(**jax.tree.map(lambda x, at=chosen: x[at].swapaxes(1, 2), fields))
                block = spread.scatter(jax.tree.map(lambda x: pad(x, size), block))
                state, block_sums = _update_block(*static, state, block, np.int32(len(chosen)), *given)
                sums.append(jax.device_get(block_sums))  # Waiting here keeps one block in memory at a time.
        return spread.local(state), averaged(jax.tree.map(lambda *parts: sum(parts), *sums), len(order))

    def agreed(self, state: LearnerState) -> LearnerState:
        """The leader's, if they differ. Hosts share only gradients, and unlike processors may round the rest apart."""
        if self._cluster.size == 1 or len(set(self._cluster.gather(checksum(to_arrays(state))))) == 1:
            return state
        leaves, structure = jax.tree.flatten(state)
        return jax.device_put(jax.tree.unflatten(structure, self._cluster.from_leader(lambda: leaves)))

    def _stop_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise KeyboardInterrupt

    def _split(self, chosen: np.ndarray) -> list[np.ndarray]:
        return [chosen[start : start + self._width] for start in range(0, len(chosen), self._width)]

    def _gather(self, pieces: Pieces, chosen: np.ndarray, *, outcomes: bool) -> Batch:
        self._stop_if_abandoned()
        real = np.arange(self._width) < len(chosen)
        return self._store.gather(pieces, np.resize(chosen, self._width), real, outcomes=outcomes)
