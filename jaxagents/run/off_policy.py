"""Learning from replay, on the host."""

import functools
import math

from jaxagents.log import logger
from jaxagents.run.collector import Collector
from jaxagents.run.host_blocks import Blocks
from jaxagents.run.learner import Learner
from jaxagents.run.replay import Replay

_USUAL_BURST = 32


class ReplayLearning:
    """Takes one gradient step for every `steps_per_update` steps after the warm-up, in bursts as trajectories close."""

    def __init__(self, learner: Learner, collector: Collector) -> None:
        self._learner, self._collector, pace = learner, collector, learner.pace
        self._blocks, self._generator = Blocks(learner, collector.store, _USUAL_BURST), learner.generator("sample")
        self.replay = Replay(collector.store, pace.buffer_size, pace.sequence_length)
        self._origin, self._taken = learner.step + pace.buffer_init_steps, 0  # The step from which updates are owed.
        path = learner.folder.replay(learner.name)
        if learner.step and learner.training:
            if pace.save_replay_buffer and path.exists():
                self.replay.load(path)
                self._origin = max(learner.step, pace.buffer_init_steps)
                logger.info(f"Loaded {self.replay.pieces.valid.sum()} steps of replay from {path}.")
            else:
                logger.warning(
                    f"The replay of {learner.name} was not kept, so it fills again from empty, after another "
                    "buffer_init_steps. 'save_replay_buffer: true' keeps it."
                )
        if pace.save_replay_buffer and learner.training:
            learner.also_save = functools.partial(self.replay.save, path)

    @property
    def due(self) -> bool:
        return self._collector.closed_rows > (0 if self._learner.training else self._learner.pace.buffer_size // 10)

    def learn(self) -> None:
        learner, pace, new = self._learner, self._learner.pace, self._collector.take_closed()
        if learner.training:
            learner.state = self._blocks.absorb(learner.state, new)
            if self._collector.store.memory_size:
                self._blocks.score(learner.state, new)  # Only for the memories that it leaves in the store.
        if not learner.training or self.replay.add(new):
            self._collector.sweep(self.replay.rows_in_use())
        pieces = self.replay.pieces
        owed = math.ceil((learner.step - self._origin) / pace.steps_per_update) - 1 - self._taken
        filled = self._taken or len(pieces.rows) >= pace.pieces or learner.step - self._origin >= pace.batch_size
        if learner.training and owed > 0 and filled:
            self._taken += owed
            order = self._generator.integers(len(pieces.rows), size=(owed, pace.pieces))
            gather = functools.partial(self._collector.store.gather, pieces, outcomes=True)
            self._blocks.update(learner.state, order, gather, {})
