"""Learning from replay, on the host."""

import functools
import math

from jaxagents.log import logger
from jaxagents.run.collector import Collector
from jaxagents.run.host_blocks import Blocks, in_places
from jaxagents.run.learner import Learner
from jaxagents.run.replay import Replay
from jaxagents.run.store import Pieces

_USUAL_BURST = 32


def warn_of_lost_replay(behavior: str) -> None:
    logger.warning(
        f"The replay of {behavior} was not kept, so it fills again from empty, after another buffer_init_steps. "
        "'save_replay_buffer: true' keeps it."
    )


class ReplayLearning:
    """Takes one gradient step for every `steps_per_update` steps after the warm-up, in bursts as trajectories close.

    The reward signals that learn do the same at their own pace, on samples of their own.
    """

    def __init__(self, learner: Learner, collector: Collector) -> None:
        self._learner, self._collector, pace = learner, collector, learner.pace
        self._blocks = Blocks(learner, collector.store, _USUAL_BURST)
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
            learner.also_save = functools.partial(self.replay.save, path)

    def due(self, closed_rows: int) -> bool:
        return closed_rows > (0 if self._learner.training else self._learner.pace.buffer_size // 10)

    def learn(self) -> None:
        learner, trajectories, new = self._learner, self._collector.closed, self._collector.take_closed()
        if learner.training:
            learner.state = self._blocks.absorb(learner.state, new)
            # Only for the memories that scoring leaves in the store, and for statistics.
            if len(new.rows) and (self._collector.store.memory_size or learner.scored_streams):
                self._blocks.record_rewards(trajectories, new, self._blocks.score(learner.state, new))
        if not learner.training or self.replay.add(new):
            self._collector.sweep(self.replay.rows_in_use())
        if learner.training:
            self._catch_up(self.replay.pieces)

    def _catch_up(self, pieces: Pieces) -> None:
        learner, pace, steps = self._learner, self._learner.pace, self._learner.step - self._origin
        counts = learner.cluster.gather(len(pieces.rows))
        if not (self._taken["update"] or sum(counts) >= pace.pieces or steps >= pace.batch_size):
            return
        for method, steps_per_update in self._paces.items():
            if (owed := math.ceil(steps / steps_per_update) - 1 - self._taken[method]) > 0:
                self._taken[method] += owed
                places = self._blocks.places(counts, owed)
                order = in_places(places, self._generator.integers(max(1, len(pieces.rows)), size=places.sum()))
                state, metrics = self._blocks.update(learner.state, pieces, order, method=method)
                learner.record_update(self._blocks.agreed(state), metrics, owed if method == "update" else 0)
