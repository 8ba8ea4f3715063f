"""Compiled calls on a store's rows. Their number varies, so they pass through blocks of a fixed shape."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics, averaged, repeat_update
from jaxagents.algos.returns import Scores
from jaxagents.run.collector import Trajectories
from jaxagents.run.compiled import call, pad
from jaxagents.run.learner import Learner
from jaxagents.run.store import Pieces, Store

BLOCK_BYTES = 8 << 20
_MOST_SCORED_ROWS, _MOST_SCORED_SEQUENCES = 512, 16


@functools.partial(jax.jit, static_argnums=(0, 1))
def _update_block(
    algorithm: Algorithm, method: str, state: LearnerState, block: Batch, count: jax.Array, *given: Any
) -> tuple[LearnerState, Metrics]:
    def update(state: LearnerState, batch: Batch) -> tuple[LearnerState, Metrics]:
        return getattr(algorithm, method)(state, batch, *given)

    return repeat_update(update, state, lambda index: jax.tree.map(lambda x: x[index], block), count)


class Blocks:
    """`minibatches` is how many an update usually takes; a block holds that many, if they fit in `BLOCK_BYTES`."""

    def __init__(self, learner: Learner, store: Store, minibatches: int) -> None:
        self._learner, self._algorithm, self._store = learner, learner.algorithm, store
        self._usual_minibatches = minibatches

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
        if self._store.holds_mates:
            state = state.replace(
                largest_group=jnp.maximum(state.largest_group, self._store.largest_group(pieces.rows))
            )
        if self._algorithm.actor.architecture.normalize:
            for chosen in self._split(np.arange(len(pieces.rows))):
                batch = self._gather(pieces, chosen, outcomes=False)
                state = state.replace(policy=call(self._algorithm, "absorb", state.policy, batch))
                jax.block_until_ready(state.policy.normalizer)
        return state

    def score(self, state: LearnerState, pieces: Pieces) -> Scores:
        """[P, L] scores. The critic's memory is handed from each piece to the row that follows it.

        So with memory, a piece has to wait for the one before it in its episode.
        """
        table, coefficients, order, parts = self._store.rows, self._learner.coefficients(), [], []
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

    def record_rewards(self, trajectories: Trajectories, pieces: Pieces, scores: Scores) -> None:
        """Hands the learner what each of the trajectories, from which the pieces were cut, was paid."""
        starts = np.cumsum(trajectories.length) - trajectories.length
        paid = np.add.reduceat(scores.reward[pieces.valid], starts, dtype=np.float64)
        self._learner.record_rewards(trajectories.agent, paid, trajectories.begins, trajectories.ends)

    def update(
        self, state: LearnerState, order: np.ndarray, gather: Callable[[np.ndarray], Batch], method: str = "update"
    ) -> tuple[LearnerState, Metrics]:
        """One gradient step for each row of `order` [steps, B], whose pieces `gather` fetches."""
        given, size, sums = (self._learner.coefficients(), self._learner.demonstrations), self._minibatches, []
        for start in range(0, len(order), size):
            real = order[start : start + size]
            block = jax.tree.map(lambda x: pad(x, size), gather(real))
            state, block_sums = _update_block(self._algorithm, method, state, block, np.int32(len(real)), *given)
            sums.append(jax.device_get(block_sums))  # Waiting here keeps one block in memory at a time.
        return state, averaged(jax.tree.map(lambda *parts: sum(parts), *sums), len(order))

    def _split(self, chosen: np.ndarray) -> list[np.ndarray]:
        return np.split(chosen, range(self._width, len(chosen), self._width))

    def _gather(self, pieces: Pieces, chosen: np.ndarray, *, outcomes: bool) -> Batch:
        real = np.arange(self._width) < len(chosen)
        return self._store.gather(pieces, np.resize(chosen, self._width), real, outcomes=outcomes)
