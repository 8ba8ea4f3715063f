"""Compiling a behavior's first update in a thread, while its players gather the steps for it."""

import contextlib
import threading
from collections.abc import Callable

import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.data.store import Sequences, Store
from jaxagents.runtime.background import Background
from jaxagents.training.update_schedule import UpdateSchedule


class Rehearsal:
    """Runs a round whose calls only compile. It changes nothing that is learnt."""

    def __init__(self) -> None:
        self.ended = threading.Event()  # Once it is set, the round stops before its next program.
        self._background = Background("compiling")

    def start(self, blank_round: Callable[[], object]) -> None:
        def job() -> None:
            # A fault in the user's code will come up again in the real round, which reports it.
            with contextlib.suppress(Exception, KeyboardInterrupt):
                blank_round()

        self._background.start(job, lambda _: None)

    def wait(self) -> None:
        self._background.finish()

    def end(self) -> None:
        """Waits only for the program that is being compiled, which cannot be interrupted."""
        self.ended.set()
        self.wait()


def blank_minibatch(algorithm: Algorithm, schedule: UpdateSchedule, mates: int, length: int) -> tuple[Store, Sequences]:
    """Returns a store of one transition, and sequences that repeat it for `length` valid rows each."""
    store = Store.serving(algorithm)
    store.widen_mates(mates)
    row, next_row = both = store.rows.allocate(2)
    store.rows["next"][both] = next_row
    shape = schedule.minibatch_sequences, schedule.sequence_length
    return store, Sequences(np.full(shape, row), np.broadcast_to(np.arange(shape[1]) < length, shape))
