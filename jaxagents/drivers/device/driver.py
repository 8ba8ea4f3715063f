"""Training one run on a JAX task. The device does the work, and the host only keeps the books."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxagents.algos.poca import POCA
from jaxagents.config.settings import RunSettings
from jaxagents.drivers.device.buffers import ReplayState
from jaxagents.drivers.device.loop import RoundInputs, run_rollouts
from jaxagents.drivers.device.programs import ReplayProgram, program_for
from jaxagents.drivers.device.replay_file import empty_replay, replay_to_ring, ring_to_replay
from jaxagents.drivers.device.rollout import DeviceProgram, Iteration, RolloutState, Trace
from jaxagents.drivers.rounds import load_replay
from jaxagents.env.source import split_team
from jaxagents.env.task import Samplers, Scene
from jaxagents.errors import UnityObservationException
from jaxagents.findings.transitions import Transitions, joined
from jaxagents.log import logger, silenced
from jaxagents.metrics import statistics
from jaxagents.metrics.statistics import Episodes
from jaxagents.results.best import LearnerAtStep
from jaxagents.runtime.compiled import call
from jaxagents.specs import BehaviorSpec
from jaxagents.training.assemble import assemble
from jaxagents.training.auto.choice import choose
from jaxagents.training.auto.rules import Population
from jaxagents.training.behavior import Behavior
from jaxagents.training.session import Session

_FEWEST_USUAL_STEPS = 8  # With fewer steps of each agent in a buffer, the user is warned.


def obstacle_to_device(scene: Scene, settings: RunSettings) -> str | None:
    """Returns what this driver cannot do, if the run needs any of it."""
    if len(scene.task.behaviors) > 1 or scene.task.grouped:
        return "teams or groups"
    name, spec = only_behavior(scene)
    if not (entry := settings.behaviors.get(name, settings.default_settings)):
        return None  # Admitting the behavior will say what is wrong.
    if settings.scale_settings.coordinator or settings.scale_settings.distributed:
        return "several processes"
    with silenced():  # Admitting the behavior will say what is odd.
        entry = choose(name, entry, spec, scene_population(scene), settings).settings
    algorithm, _, schedule = assemble(name, spec, entry)
    if algorithm.batch_needs.mates:
        return "POCA" if isinstance(algorithm, POCA) else "an algorithm that needs mates"
    if entry.self_play:
        return "self_play"
    holds_sequences = schedule.sequence_length > 1 or entry.network_settings.memory
    return "save_replay_buffer and memory or sequences" if schedule.save_replay_buffer and holds_sequences else None


def only_behavior(scene: Scene) -> tuple[str, BehaviorSpec]:
    """Returns the name, without its team, and the spec of a task's one behavior."""
    ((team, spec),) = scene.task.behaviors.items()
    return split_team(team)[0], spec


def scene_population(scene: Scene) -> Population:
    return Population(scene.agents(next(iter(scene.task.behaviors))))


def drive_on_device(session: Session, scene: Scene) -> None:
    name, spec = only_behavior(scene)
    (behavior,) = session.admit({name: spec}, {name: scene_population(scene)}, on_device=True)
    schedule = behavior.learner.update_schedule
    program = program_for(scene, behavior.algorithm, schedule, behavior.settings.max_steps, session.data_parallel)
    if behavior.training:
        warn_of_short_rollouts(name, program)
    samplers = scene.samplers(session.curriculum.describe())
    rollout = call(program.start if behavior.training else program.reset, behavior.key("play"), samplers)
    if isinstance(program, ReplayProgram) and behavior.training and behavior.step:
        replay = empty_replay(behavior.algorithm, rollout.replay.ring.capacity)
        if load_replay(behavior, replay, session.folder):
            rollout = program.holding(rollout, replay_to_ring(replay, rollout.replay.ring), behavior.step)
        rollout = rollout._replace(replay=rollout.replay._replace(step=np.float32(behavior.step)))
    run_rollouts(program, _SingleRun(session, behavior, scene), rollout, session.timers)


def warn_of_short_rollouts(name: str, program: DeviceProgram) -> None:
    length, agents = program.shape
    if program.algorithm.on_policy and length < min(_FEWEST_USUAL_STEPS, program.schedule.time_horizon):
        logger.warning(
            f"With {agents} agents, a buffer of {name} holds only {length} steps of each, so rewards reach "
            f"earlier actions slowly. Raise buffer_size to {4 * _FEWEST_USUAL_STEPS * agents}, or use fewer areas."
        )


class _SingleRun:
    """The `Runs` of a session."""

    def __init__(self, session: Session, behavior: Behavior, scene: Scene) -> None:
        self.name = behavior.name
        self.spec = behavior.spec
        self.learning = behavior.training
        self._session = session
        self._behavior = behavior
        self._scene = scene
        self._replay: ReplayState | None = None
        self._watched: list[Transitions] = []
        if behavior.learner.update_schedule.save_replay_buffer and behavior.training:
            behavior.saver.include_replay(self._copy_replay)

    @property
    def steps_left(self) -> np.ndarray:
        return np.array([self._behavior.settings.max_steps - self._behavior.step])

    def running(self, rollout: RolloutState) -> np.ndarray:
        self._replay = rollout.replay
        self._session.save_if_due()
        return np.array([self._session.running()])

    def inputs(self, rows: int) -> RoundInputs:
        behavior = self._behavior
        learner = behavior.learner
        state = self._session.data_parallel.replicate(learner.state)
        coefficients = learner.coefficients(behavior.step + rows)
        return RoundInputs(state, coefficients, learner.demonstrations, np.float32(behavior.steps.progress))

    def record(self, iteration: Iteration, sound: np.ndarray, keep_update: np.ndarray) -> None:
        played_by = self._behavior.learner_now()
        if keep_update.all():
            state = self._session.data_parallel.local(iteration.state)
            self._behavior.record_update(state, iteration.metrics, int(iteration.trace.gradient_steps))
        if sound.all():
            self._record_rollout(iteration.trace, played_by)
            self._watch(iteration.trace)

    def give_up(self, run: int, message: str) -> None:
        raise UnityObservationException(message)

    def change_of_lesson(self) -> tuple[Samplers, bool] | None:
        curriculum = self._session.curriculum
        change = curriculum.advance()
        return (self._scene.samplers(curriculum.describe()), change.reset) if change else None

    def _watch(self, trace: Trace) -> None:
        if wanted := self._behavior.steps_to_watch:
            self._watched.append(trace.glimpse.transitions())
            if sum(steps.size for steps in self._watched) >= wanted:
                self._behavior.record_stretch(joined(self._watched))
                self._watched = []

    def _copy_replay(self, path: Path) -> Callable[[], None]:
        """An error in mid-rollout has used up the replay, and then the earlier file stays."""
        if self._replay is None or self._replay.ring.filled.is_deleted():
            return lambda: None
        return ring_to_replay(self._replay.ring, self._behavior.algorithm).saving(path)

    def _record_rollout(self, trace: Trace, played_by: LearnerAtStep) -> None:
        """Counts a rollout in parts that end where a summary is due, so that each shows its own episodes."""
        behavior = self._behavior
        every = behavior.settings.summary_freq
        steps = behavior.step + np.cumsum(trace.valid.sum(axis=1), dtype=np.int64)
        summary_is_due = np.diff(steps // every, prepend=behavior.step // every)
        bounds = sorted({0, *(np.flatnonzero(summary_is_due) + 1).tolist(), len(steps)})
        for start, end in itertools.pairwise(bounds):
            self._record_rows(trace, slice(start, end), played_by)
            behavior.advance(int(steps[end - 1]) - behavior.step)

    def _record_rows(self, trace: Trace, rows: slice, played_by: LearnerAtStep) -> None:
        metrics = self._behavior.metrics
        valid = np.asarray(trace.valid[rows])
        ended = np.asarray(trace.ended[rows])
        episodes = Episodes(*(total[rows][ended] for total in trace.totals))
        self._behavior.record_episodes(episodes, played_by=played_by)
        metrics.statistics.add(statistics.ENTROPY, trace.entropy[rows][valid])
        if trace.rewards is not None and valid.any():
            _, agents = np.nonzero(valid)
            begins = np.asarray(trace.totals.length[rows] == 1)
            metrics.record_stream_rewards(agents, trace.rewards[rows][valid], begins[valid], ended[valid])
            metrics.statistics.merge(metrics.statistics.take_local())
