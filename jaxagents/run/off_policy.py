"""Learning from replay, on the host."""

import functools
import math
from collections.abc import Callable

from jaxagents.algos.learning import LearnerState
from jaxagents.log import logger
from jaxagents.run.collector import Collector
from jaxagents.run.host_blocks import Blocks, in_places
from jaxagents.run.host_learning import HostLearning, Learnt, Update
from jaxagents.run.learner import Learner
from jaxagents.run.replay import Replay
from jaxagents.run.store import Pieces

_SHORTEST_BURST, _USUAL_BURST, _MOST_OWED = 16, 32, 128  # In gradient steps. Beginning a burst costs about ten.
_MOST_HELD_BACK = 512  # Steps that may wait for the shortest burst.


def warn_of_lost_replay(behavior: str) -> None:
    logger.warning(
        f"The replay of {behavior} was not kept, so it fills again from empty, after another buffer_init_steps. "
        "'save_replay_buffer: true' keeps it."
    )


class ReplayLearning(HostLearning):
    """Takes one gradient step for every `steps_per_update` steps after the warm-up, in bursts as trajectories close.

    The reward signals that learn do the same at their own pace, on samples of their own.
    """

    def __init__(self, learner: Learner, collector: Collector) -> None:
        super().__init__(learner, collector, _USUAL_BURST)
        pace, self._evicted = learner.pace, False
        self._generator = learner.generator(learner.own("sample"))
        self.replay = Replay(collector.store, pace.buffer_size // learner.cluster.size, pace.sequence_length)
        self._origin = learner.step + pace.buffer_init_steps  # The step from which updates are owed.
        self._paces = pace.paces(learner.algorithm)
        self._taken = dict.fromkeys(self._paces, 0)
        path = learner.folder.replay(learner.name)
        if learner.step and learner.training and learner.cluster.leads:
            if pace.save_replay_buffer and path.exists():
                self.replay.load(path)
                self._origin = max(learner.step, pace.buffer_init_steps)
                logger.info(f"Loaded {self.replay.pieces.valid.sum()} steps of replay from {path}.")
            else:
                warn_of_lost_replay(learner.name)
        self._origin = learner.cluster.gather(self._origin)[0]
        if pace.save_replay_buffer and learner.training:
            learner.also_save = functools.partial(self.replay.saving, path)

    def due(self, closed_rows: int) -> bool:
        """A few rows wait for more, but never over a hundredth of the run, since it may end at any time."""
        learner, pace = self._learner, self._learner.pace
        held_back = min(_SHORTEST_BURST * pace.steps_per_update, _MOST_HELD_BACK, learner.step / 100)
        return closed_rows > (held_back if learner.training else pace.buffer_size // 10)

    def _overdue(self, closed_rows: int) -> bool:
        return closed_rows > _MOST_OWED * self._learner.pace.steps_per_update

    def _free_rows(self) -> None:
        if self._evicted or not self._learner.training:
            self._collector.sweep(self.replay.rows_in_use())

    def _job(self, blocks: Blocks, new: Pieces) -> Callable[[], Learnt]:
        self._evicted = self.replay.add(new)
        return functools.partial(self._learn, blocks, self._learner.state, new, self._learner.step - self._origin)

    def _learn(self, blocks: Blocks, state: LearnerState, new: Pieces, steps: int) -> Learnt:
        learner, pace, pieces, paid = self._learner, self._learner.pace, self.replay.pieces, None
        state = blocks.absorb(state, new)
        # Only for the memories that scoring leaves in the store, and for statistics.
        if len(new.rows) and (self._collector.store.memory_size or learner.scored_streams):
            paid = blocks.score(state, new).reward[new.valid]
        learnt, counts = Learnt(state, paid, []), learner.cluster.gather(len(pieces.rows))
        if not (self._taken["update"] or sum(counts) >= pace.pieces or steps >= pace.batch_size):
            return learnt
        for method, steps_per_update in self._paces.items():
            if (owed := math.ceil(steps / steps_per_update) - 1 - self._taken[method]) > 0:
                self._taken[method] += owed
                places = blocks.places(counts, owed)
                order = in_places(places, self._generator.integers(max(1, len(pieces.rows)), size=places.sum()))
                state, metrics = blocks.update(state, pieces, order, method=method)
                learnt.updates.append(Update(state := blocks.agreed(state), metrics, owed if method == "update" else 0))
        return learnt
