"""When one behavior's checkpoints, models and best are written."""

import collections
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.errors import JaxAgentsError
from jaxagents.log import logger
from jaxagents.nets.branches import split_shared_layer
from jaxagents.results import saving
from jaxagents.results.best import Best, LearnerAtStep, NewBest, describe, earlier_best
from jaxagents.results.checkpoint import Checkpoint, to_arrays
from jaxagents.results.folder import RunFolder
from jaxagents.results.ladder import Ladder
from jaxagents.results.notes import POOL, SKILL, UNITY_PACKAGE
from jaxagents.runtime.atomic import write_atomically
from jaxagents.runtime.background import Background
from jaxagents.selfplay.pool import Pool
from jaxagents.training.learner import Learner
from jaxagents.training.steps import StepCounter
from jaxagents.unity_package import transposes_entities


class Saver:
    """Writes in the background, so that stepping does not wait.

    Every host has one, since the returns that decide the best also decide when training ends. Only one `writes`.
    """

    def __init__(
        self,
        name: str,
        settings: BehaviorSettings,
        folder: RunFolder,
        learner: Learner,
        steps: StepCounter,
        pool: Pool | None,
        notes: Callable[[], dict[str, Any]],
        *,
        earlier_reward: float | None,
        writes: bool,
    ) -> None:
        self.writes = writes
        self._name = name
        self._settings = settings
        self._folder = folder
        self._learner = learner
        self._steps = steps
        self._pool = pool
        self._notes = notes
        self._earlier_reward = earlier_reward
        self._latest_returns: collections.deque[float] = collections.deque(maxlen=settings.return_window)
        self._best = Best(settings.return_window, None)
        self._ladder = Ladder(settings.return_window, [], self_play=bool(pool))
        self._last_save_step = steps.step
        self._trained_at_last_save = steps.training
        self._on_disk: tuple[int, int, dict[str, Any]] | None = None  # The step, the gradient steps and the notes.
        self._copy_replay: Callable[[Path], Callable[[], None]] | None = None
        self._background = Background("saving")

    def open(self, *, resumed: bool) -> None:
        """Reads the earlier best, and writes a first checkpoint so that the run can be resumed from any moment."""
        if not self.writes:
            return
        if resumed:
            earlier = earlier_best(self._folder.best(self._name), self_play=bool(self._pool))
            self._best = Best(self._settings.return_window, earlier)
            self.mention_earlier_best()
            headers = map(Checkpoint.if_whole, self._folder.ladder_checkpoints(self._name))
            rungs = [each for each in headers if each and SKILL in each.notes]
            self._ladder = Ladder(self._settings.return_window, rungs, self_play=bool(self._pool))
        path = self._folder.latest(self._name)
        if not path.exists():
            write_atomically(path, self._checkpoint(self._trusted(), None, self._notes()).to_bytes())

    def include_replay(self, copy: Callable[[Path], Callable[[], None]]) -> None:
        """From now on each save calls `copy(path)`, and then in the background the function that it returns."""
        self._copy_replay = copy

    def add_returns(self, returns: list[float], played_by: LearnerAtStep, lessons: Mapping[str, Any]) -> float | None:
        """Notes the returns of episodes. Once a whole window of them was played in training, it returns their mean."""
        self._latest_returns.extend(returns)
        if not returns or not self._steps.training or self._learner.diverging:
            return None
        elo = self._pool.rating.elo if self._pool else None
        self._ladder.add_returns(returns, played_by, lessons, elo)
        return self._best.add_returns(returns, played_by, lessons, elo)

    def mention_earlier_best(self) -> None:
        """Says so if the best is from before this resume, since rewards that have changed would keep it for ever."""
        has_trained_or_will = self._steps.training or self._steps.step > self._steps.first_step
        if self._best.unbeaten and has_trained_or_will:
            logger.info(
                f"The best of {self._name} is from before this resume: {describe(self._best.unbeaten)}. If the rewards "
                f"have changed since, delete {self._folder.best(self._name)} before you resume, and it is sought anew."
            )

    @property
    def is_due(self) -> bool:
        """A save is due at each interval, and on finishing, since other behaviors may train on for long."""
        every = self._settings.steps_between_checkpoints
        passed_interval = self._steps.step // every > self._last_save_step // every
        return self._trained_at_last_save and (passed_interval or not self._steps.training)

    @property
    def needs_attention(self) -> bool:
        return self.is_due or self._background.done

    def attend(self) -> None:
        """Finishes the save in progress, raising its error if it had one, and begins the next if that is due."""
        self._background.finish()
        if self.is_due:
            self._begin()

    def save(self) -> None:
        """Writes a checkpoint, a model and any new best, and waits until they are there."""
        self._finish_forgivingly()
        self._begin()
        self._background.finish()

    @property
    def files_are_gone(self) -> bool:
        return self.writes and not self._folder.latest(self._name).exists()

    def write_again(self, folder: RunFolder) -> None:
        """Writes a checkpoint and the best into `folder`, after the old one was deleted."""
        self._finish_forgivingly()
        self._folder = folder
        self._begin(again=True)
        self._background.finish()

    def _finish_forgivingly(self) -> None:
        try:
            self._background.finish()
        except (OSError, JaxAgentsError) as error:
            logger.warning(f"{error} Trying again.")

    def _begin(self, *, again: bool = False) -> None:
        """Copies all that is to be written, in the stepping thread, and then starts to write it."""
        self._last_save_step = self._steps.step
        self._trained_at_last_save = self._steps.training
        notes = self._notes()
        version = self._steps.step, self._learner.gradient_steps, notes
        if not self.writes or (self._on_disk == version and not again):
            return
        reward = float(np.mean(self._latest_returns)) if self._latest_returns else self._earlier_reward
        latest = self._checkpoint(self._trusted(), reward, notes)
        new_best = self._best.unsaved
        best = self._best_to_write(notes, again=again)
        rungs = list(self._ladder.rungs)
        new_rungs = [self._checkpoint_of(rung.unsaved, notes | {**rung.notes}) for rung in rungs if rung.unsaved]
        ladder = saving.LadderUpdate(new_rungs, [rung.step for rung in rungs])
        write_replay = self._copy_replay(self._folder.replay(self._name)) if self._copy_replay else None

        def write() -> None:
            saving.save(self._folder, latest, best, self._settings.keep_checkpoints, ladder)
            if write_replay:
                write_replay()

        def note_success(_: None) -> None:
            self._on_disk = version
            self._ladder.note_saved(rungs)
            self._best.saved = best or self._best.saved
            if self._best.unsaved is new_best:
                self._best.unsaved = None

        self._background.start(write, note_success)

    def _best_to_write(self, notes: dict[str, Any], *, again: bool) -> Checkpoint | None:
        """Returns a new best, or the old one if its files are gone or its model is for another package of Unity's."""
        if new := self._best.unsaved:
            return self._checkpoint_of(new, notes)
        if not (saved := self._best.saved):
            return None
        package = notes.get(UNITY_PACKAGE)
        if transposes_entities(saved.notes.get(UNITY_PACKAGE)) != transposes_entities(package):
            saved = saved._replace(notes={**saved.notes, UNITY_PACKAGE: package})
        elif not again:
            return None
        return saved._replace(actor=self._learner.algorithm.actor)

    def _checkpoint_of(self, high: NewBest, notes: dict[str, Any]) -> Checkpoint:
        without_pool = {key: note for key, note in notes.items() if key != POOL}
        return self._checkpoint(high.learner, high.mean_return, without_pool | high.notes)

    def _trusted(self) -> LearnerAtStep:
        return LearnerAtStep(self._learner.trusted_state(), self._steps.step, self._learner.gradient_steps)

    def _checkpoint(self, learner: LearnerAtStep, reward: float | None, notes: dict[str, Any]) -> Checkpoint:
        arrays = to_arrays(learner.state)
        if self._pool and POOL in notes:
            arrays |= self._pool.arrays()
        actor = self._learner.algorithm.actor
        arrays = split_shared_layer(arrays, actor.spec.action_spec)
        return Checkpoint(self._name, learner.step, learner.gradient_steps, reward, actor, arrays, notes)
