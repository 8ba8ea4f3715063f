"""Training one run on a JAX task. The device does the work, and the host only keeps the books."""

import collections
import functools
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.drivers.device.fit import remark_on_rollouts, scene_populations, scene_specs
from jaxagents.drivers.device.learning import DeviceLearning, Kept, ReplayLearning
from jaxagents.drivers.device.loop import Changes, run_rollouts
from jaxagents.drivers.device.opponents import DeviceLeague
from jaxagents.drivers.device.program import DeviceProgram, Iteration, RolloutState, RoundInputs, learning_for
from jaxagents.drivers.device.replay_file import empty_replay, replay_to_ring, ring_to_replay
from jaxagents.drivers.device.rollout import Trace
from jaxagents.drivers.device.statistics import episodes_in, record_steps
from jaxagents.drivers.rounds import load_replay
from jaxagents.env.task import Scene
from jaxagents.errors import UnityObservationException
from jaxagents.findings.transitions import Transitions, joined
from jaxagents.results.best import LearnerAtStep
from jaxagents.runtime.compiled import call
from jaxagents.training.behavior import Behavior
from jaxagents.training.session import Session


def drive_on_device(session: Session, scene: Scene) -> None:
    behaviors = session.admit(scene_specs(scene), scene_populations(scene), on_device=True)
    run = _SingleRun(session, scene)
    program = run.program
    remark_on_rollouts(program)
    rollout = call(program.start, behaviors[0].key("play"), scene.samplers(session.curriculum.describe()))
    for learning, behavior in zip(program.behaviors, behaviors, strict=True):
        if isinstance(learning, ReplayLearning) and behavior.training and behavior.step:
            rollout.kept[behavior.name] = _resumed(learning, rollout.kept[behavior.name], behavior, session)
    run_rollouts(run, rollout, session.timers)


def _resumed(learning: ReplayLearning, kept: Kept, behavior: Behavior, session: Session) -> Kept:
    replay = kept.replay
    saved = empty_replay(behavior.algorithm, replay.ring.capacity)
    if load_replay(behavior, saved, session.folder):
        replay = learning.holding(replay, replay_to_ring(saved, replay.ring), behavior.step)
    return kept._replace(replay=replay._replace(step=np.float32(behavior.step)))


class _SingleRun:
    """The `Runs` of a session."""

    def __init__(self, session: Session, scene: Scene) -> None:
        self._session = session
        self._behaviors = session.behaviors
        self.specs = {name: behavior.spec for name, behavior in self._behaviors.items()}
        self.demonstrations: Mapping[str, Demonstrations] = {
            name: behavior.learner.demonstrations for name, behavior in self._behaviors.items()
        }
        self._scene = scene
        self._program = DeviceProgram(scene, tuple(map(self._learning, self._behaviors.values())))
        self._league = DeviceLeague(
            self._program,
            {name: behavior.pool for name, behavior in self._behaviors.items() if behavior.pool},
            session.contestants(),
            session.saved_notes,
            session.settings.env_settings.seed,
            inference=session.settings.checkpoint_settings.inference,
        )
        self._kept: Mapping[str, Kept] = {}
        self._watched: dict[str, list[Transitions]] = collections.defaultdict(list)
        for behavior in self._behaviors.values():
            if behavior.learner.update_schedule.save_replay_buffer and behavior.training:
                behavior.saver.include_replay(functools.partial(self._copy_replay, behavior))

    @property
    def program(self) -> DeviceProgram:
        idle = frozenset(name for name, behavior in self._behaviors.items() if not behavior.training)
        return self._program.with_lineup(self._league.learning_team, idle)

    def steps_left(self, name: str) -> np.ndarray:
        return np.array([self._behaviors[name].settings.max_steps - self._behaviors[name].step])

    def running(self, rollout: RolloutState) -> np.ndarray:
        self._kept = rollout.kept
        self._session.save_if_due()
        return np.array([self._session.running()])

    def inputs(self) -> RoundInputs:
        replicate = self._session.data_parallel.replicate
        behaviors = self._behaviors.items()
        rows = self._program.rows
        return RoundInputs(
            states={name: replicate(each.learner.state) for name, each in behaviors},
            coefficients={name: each.learner.coefficients(each.step + rows[name]) for name, each in behaviors},
            progress={name: np.float32(each.steps.progress) for name, each in behaviors},
            opponents=replicate(self._league.draw(self._session.contestants())),
        )

    def record(self, iteration: Iteration, sound: np.ndarray, keep_update: Mapping[str, np.ndarray]) -> None:
        for name, trace in iteration.traces.items():
            behavior = self._behaviors[name]
            played_by = behavior.learner_now()
            if name in keep_update and keep_update[name].all():
                state = self._session.data_parallel.local(iteration.states[name])
                behavior.record_update(state, iteration.metrics[name], int(trace.gradient_steps))
            if sound.all():
                self._record_rollout(behavior, trace, played_by)
                self._watch(behavior, trace)

    def give_up(self, run: int, message: str) -> None:
        raise UnityObservationException(message)

    def advance(self, iteration: Iteration) -> Changes:
        curriculum = self._session.curriculum
        change = curriculum.advance()
        team_changed = self._league.advance(iteration.opponents, self._session.contestants())
        samplers = self._scene.samplers(curriculum.describe()) if change else None
        return Changes(samplers, team_changed or bool(change and change.reset))

    def _learning(self, behavior: Behavior) -> DeviceLearning:
        return learning_for(
            self._scene,
            behavior.name,
            behavior.algorithm,
            behavior.learner.update_schedule,
            behavior.settings.max_steps,
            self_play=bool(behavior.pool),
            data_parallel=self._session.data_parallel,
        )

    def _watch(self, behavior: Behavior, trace: Trace) -> None:
        if wanted := behavior.steps_to_watch:
            watched = self._watched[behavior.name]
            watched.append(trace.glimpse.transitions())
            if sum(steps.size for steps in watched) >= wanted:
                behavior.record_stretch(joined(self._watched.pop(behavior.name)))

    def _copy_replay(self, behavior: Behavior, path: Path) -> Callable[[], None]:
        """An error in mid-rollout has used up the replay, and then the earlier file stays."""
        kept = self._kept.get(behavior.name)
        if kept is None or kept.replay.ring.filled.is_deleted():
            return lambda: None
        return ring_to_replay(kept.replay.ring, behavior.algorithm).saving(path)

    def _record_rollout(self, behavior: Behavior, trace: Trace, played_by: LearnerAtStep) -> None:
        """Counts a rollout in parts that end where a summary is due, so that each shows its own episodes."""
        every = behavior.settings.summary_freq
        steps = behavior.step + np.cumsum(trace.valid.sum(axis=1), dtype=np.int64)
        summary_is_due = np.diff(steps // every, prepend=behavior.step // every)
        bounds = sorted({0, *(np.flatnonzero(summary_is_due) + 1).tolist(), len(steps)})
        for rows in itertools.starmap(slice, itertools.pairwise(bounds)):
            elos = self._league.rate(behavior.name, trace, rows)
            behavior.record_episodes(*episodes_in(trace, rows), played_by=played_by)
            record_steps(behavior.metrics, trace, rows, elos, grouped=self._scene.task.grouped)
            behavior.advance(int(steps[rows.stop - 1]) - behavior.step)
