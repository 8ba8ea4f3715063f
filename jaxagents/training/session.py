"""One run, from its first behavior to its last file, whichever driver steps it."""

import contextlib
import functools
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from jaxagents.config.settings import RunSettings
from jaxagents.errors import JaxAgentsError, WriteError
from jaxagents.findings.finding import warnings_among
from jaxagents.log import logger, silenced
from jaxagents.metrics.progress import FIRST_AGENTS, NOTICEABLE_SECONDS, PLAYER, LiveConsole, ProgressRow
from jaxagents.metrics.sinks import CallbackSink
from jaxagents.metrics.statistics import Callback
from jaxagents.metrics.time_shares import advice, shares_between
from jaxagents.metrics.timers import Timers
from jaxagents.results import earlier_run, saving
from jaxagents.results.checkpoint import checksum, to_arrays
from jaxagents.results.folder import RunFolder
from jaxagents.results.newest import SavedBehaviors
from jaxagents.results.notes import LESSONS
from jaxagents.results.run_log import RunLog
from jaxagents.runtime.atomic import write_atomically
from jaxagents.runtime.cluster import Cluster
from jaxagents.runtime.compiled import free_old_programs
from jaxagents.runtime.data_parallel import DataParallel
from jaxagents.runtime.stop_request import StopReason, StopRequest
from jaxagents.selfplay.league import Contestant, Contestants
from jaxagents.specs import BehaviorSpec
from jaxagents.training import registry
from jaxagents.training.auto.choice import Choice, choose, kept_choices
from jaxagents.training.auto.rules import Population
from jaxagents.training.awaited import AwaitedBehaviors
from jaxagents.training.behavior import Behavior, RunContext
from jaxagents.training.budget import BufferDemand, require_room
from jaxagents.training.curriculum import Curriculum
from jaxagents.training.diagnosis import Diagnosis
from jaxagents.training.entries import entry_for, quoted
from jaxagents.training.held_folder import HeldFolder

_FOLDER_CHECK_SECONDS = 1.0
_SLOW_PARTS = {  # What the console says while one of the timers runs for long.
    "environment": PLAYER,
    "setup": "Setting up the networks",
    "learn": "Learning from the latest steps",
    "meet": "Waiting for the other processes",
    "checkpoint": "Saving",
}


class Session:
    """Holds the behaviors. As a context manager it turns Ctrl-C into a request to stop, and saves on any exit."""

    def __init__(
        self,
        settings: RunSettings,
        callbacks: Iterable[Callback] = (),
        cluster: Cluster | None = None,
        data_parallel: DataParallel | None = None,
        acting_devices: Sequence[Any] = (),
        *,
        seed_was_drawn: bool = False,
        log: RunLog | None = None,
        held: HeldFolder | None = None,
        timers: Timers | None = None,
    ) -> None:
        """Whoever has already launched the players gives the folder and the timers that those use."""
        self.settings = settings
        self.cluster = cluster or Cluster()
        self.data_parallel = data_parallel or DataParallel()
        self.acting_devices = list(acting_devices)
        self.behaviors: dict[str, Behavior] = {}
        self.timers = timers or Timers()
        self.stop = StopRequest()
        self.stop_reason: StopReason | None = None
        self.diagnosis = Diagnosis()
        self.last_report_time = time.monotonic()
        self._callbacks = CallbackSink([*registry.CALLBACKS.values(), *callbacks])
        self._seed_was_drawn = seed_was_drawn
        self._held = held or HeldFolder(settings)
        self._next_folder_check = 0.0
        self._demands: list[BufferDemand] = []
        self._writes_timers = False
        self._log = log
        self._console = LiveConsole(self._progress_rows, self._awaited_now)
        self._cleanup = contextlib.ExitStack()

        resumes = settings.checkpoint_settings.resume
        self._saved = SavedBehaviors(self.folder) if resumes and self.cluster.leads else None
        progress = self.cluster.from_leader(lambda: self._saved.progress() if self._saved else []) if resumes else []
        if self._saved:
            with silenced():  # They are reviewed when their behaviors appear.
                self._held.note_choices(kept_choices(settings))
        self.saved_notes = [notes for _, _, notes in progress]
        self._awaited = AwaitedBehaviors(settings, progress)
        self.curriculum = Curriculum(settings, [notes.get(LESSONS, {}) for notes in self.saved_notes])

    def __enter__(self) -> Self:
        free_old_programs()
        self._cleanup.callback(self._held.release)
        self._cleanup.enter_context(self.stop)
        self._console.open()
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        self.stop.patient = True
        with self._cleanup:
            try:
                self._console.close()
            finally:
                self._save_all(failure)
        if not failure:
            for behavior in self.behaviors.values():
                self._remark_on_ending(behavior)

    def after_saving(self, callback: Callable[[], object]) -> None:
        """Has `callback` run as the session closes, once all that was learnt is safe."""
        self._cleanup.callback(callback)

    @property
    def folder(self) -> RunFolder:
        return self._held.folder

    @property
    def finished(self) -> bool:
        """Whether behaviors have appeared, and none of them has any training left. Inference never finishes."""
        trains = any(behavior.training for behavior in self.behaviors.values())
        return bool(self.behaviors) and not trains and not self.settings.checkpoint_settings.inference

    def running(self, *, behaviors_can_appear_late: bool = False) -> bool:
        """Returns whether to take another step."""
        if self.stop_reason:
            return False
        if self.stop.made or self._callbacks.asks_to_stop:
            logger.info(f"{'Interrupted' if self.stop.made else 'A callback is satisfied'}, so stopping here.")
            self.stop_reason = self.stop.reason if self.stop.made else "callback"
        elif self.finished and behaviors_can_appear_late and self._awaited.missing(self.behaviors):
            self.stop_reason = None if self._awaited.worth_waiting(self.behaviors) else "missing_behavior"
        elif self.finished:
            all_on_target = all(behavior.steps.on_target for behavior in self.behaviors.values())
            self.stop_reason = "target_return" if all_on_target else "max_steps"
        return not self.stop_reason

    def contestants(self) -> Contestants:
        """Returns what the league sees of the behaviors with `self_play`."""
        return {
            name: Contestant(behavior.learner.state.policy, behavior.step, behavior.training)
            for name, behavior in self.behaviors.items()
            if behavior.pool
        }

    def save_if_due(self) -> None:
        """Lets each behavior save if it is time. Before that, and now and then, it sees that the folder is there."""
        savers = [behavior.saver for behavior in self.behaviors.values()]
        if time.monotonic() >= self._next_folder_check or any(saver.is_due for saver in savers):
            self._restore_folder()
        for saver in savers:
            if saver.needs_attention:
                with self.timers("checkpoint"):
                    saver.attend()
        self.diagnosis.attend(self.folder)

    def name_missing_behaviors(self) -> None:
        """Warns of those that should have been trained and never appeared."""
        missing = self._awaited.missing(self.behaviors)
        if missing and self.behaviors and not self.settings.checkpoint_settings.inference:
            logger.warning(
                f"Never seen in the scene, and so not trained: {quoted(missing)}. The scene has: "
                f"{quoted(self.behaviors)}. Check each Behavior Name in Unity, and that its Behavior Type is Default. "
                "If one is gone for good, leave it out of the config, and move its folder out of the run's."
            )

    def admit(
        self,
        specs: dict[str, BehaviorSpec],
        populations: Mapping[str, Population],
        *,
        on_device: bool = False,
        unity_package: str | None = None,
    ) -> list[Behavior]:
        """Adds behaviors that appear together, with their populations if they have any. A refusal writes nothing."""
        scene = [*self.behaviors, *specs]
        opens_folder = self.cluster.leads and not self.behaviors
        self._awaited.wait_anew()
        with self.timers("setup"):
            if opens_folder:
                earlier_run.require_some_behavior(self.settings, scene)
            run = RunContext(self.settings, self.timers, self.curriculum, self.cluster, self._saved, unity_package)
            choices = {name: self._choose(name, spec, populations, scene) for name, spec in specs.items()}
            new = [
                Behavior(name, spec, choices[name].settings, run, population=populations.get(name))
                for name, spec in specs.items()
            ]
            for behavior in new:
                if behavior.training and behavior.name in populations:
                    self._demands.append(behavior.buffer_demand(populations[behavior.name].agents))
            require_room(self._demands, on_device)
            self._held.note_choices({name: choice.settings for name, choice in choices.items() if choice.reason})
            if opens_folder:
                self._open_folder()
            for behavior in new:
                self._cleanup.callback(behavior.metrics.close)
                if self.cluster.leads:
                    behavior.open(self.folder, self._callbacks)
                self.behaviors[behavior.name] = behavior
                self.diagnosis.follow(behavior)
        for behavior in new:
            self._remark_on_start(behavior, on_device=on_device, has_agents=behavior.name in populations)
            choices[behavior.name].announce(behavior.name)
        return new

    def advise(self, *, in_process: bool) -> None:
        """Recalls the run's warnings. Only if it has none, it says where the time has gone and what would help."""
        if warnings_among(self.diagnosis.findings):
            return self.diagnosis.remind(self.folder)
        # Until its first update is over, a run is compiling.
        trained = {
            behavior: behavior.first_update.seconds
            for behavior in self.behaviors.values()
            if behavior.first_update and behavior.learner.gradient_steps > behavior.first_update.gradient_steps
        }
        if not trained:
            return
        after_compiling = max(trained.values(), key=lambda seconds: sum(seconds.values()))
        if shares := shares_between(after_compiling, self.timers.seconds):
            env = self.settings.env_settings
            device = next(iter(trained)).learner.state.key.devices().pop()
            remedy = advice(
                shares,
                could_thread=self.cluster.size == 1 and not all(behavior.threaded for behavior in trained),
                editor=not env.env_path and env.num_envs == 1,
                in_process=in_process,
                on_cpu=device.platform == "cpu",
            )
            logger.info(f"Time: {shares}. {remedy}")

    def _choose(self, name: str, spec: BehaviorSpec, populations: Mapping[str, Population], scene: list[str]) -> Choice:
        population = populations.get(name, Population())
        return choose(name, entry_for(name, scene, self.settings), spec, population, self.settings, self.cluster)

    def _open_folder(self) -> None:
        self._held.open(seed_was_drawn=self._seed_was_drawn)
        self._writes_timers = not (self.settings.checkpoint_settings.inference and self.folder.timers.exists())
        if self.settings.checkpoint_settings.resume:
            self.diagnosis.resume(self.folder)
        self._point_log_at_folder()

    def _progress_rows(self) -> list[ProgressRow]:
        """The console's thread calls this, so it only reads."""
        inference = self.settings.checkpoint_settings.inference
        return [
            ProgressRow(each.name, each.step, None if inference else each.settings.max_steps, each.metrics.trend)
            for each in list(self.behaviors.values())
        ]

    def _awaited_now(self) -> str | None:
        part, seconds = self.timers.current
        if not self.behaviors and part != "setup":
            return FIRST_AGENTS
        if part == "environment":  # Each poll is short, however long the players are silent.
            seconds = time.monotonic() - self.last_report_time
        return _SLOW_PARTS.get(part) if seconds > NOTICEABLE_SECONDS else None

    def _restore_folder(self) -> None:
        self._next_folder_check = time.monotonic() + _FOLDER_CHECK_SECONDS
        self._held.restore_if_deleted(self.behaviors.values())
        flags = self.settings.checkpoint_settings
        if self._held.run_id != flags.run_id:
            moved = flags.model_copy(update={"run_id": self._held.run_id})
            self.settings = self.settings.model_copy(update={"checkpoint_settings": moved})
        if self.behaviors:
            self._point_log_at_folder()

    def _point_log_at_folder(self) -> None:
        if self._log and self.cluster.leads and not self.settings.checkpoint_settings.inference:
            self._log.write_to(self.folder.log)

    def _save_all(self, failure: BaseException | None) -> None:
        """One behavior's failure to save spares the others. Of all that goes wrong, the first is the error."""
        errors = [failure] if isinstance(failure, Exception) else []
        saves: list[Callable[[], None]] = [
            functools.partial(self._save, behavior) for behavior in self.behaviors.values()
        ]
        saves.append(functools.partial(self._conclude, failure))
        for write in [self._restore_folder, *saves, self._write_timers]:
            try:
                write()
            except Exception as error:
                errors.append(error)
        if not errors:
            return
        if isinstance(errors[0], WriteError):
            raise WriteError(self._with_what_survives(errors[0])) from None
        if errors[0] is not failure:
            raise errors[0]
        if len(errors) > 1:
            known = isinstance(errors[1], JaxAgentsError)
            logger.warning(self._with_what_survives(errors[1] if known else repr(errors[1])))

    def _save(self, behavior: Behavior) -> None:
        with self.timers("checkpoint"):
            behavior.saver.save()

    def _conclude(self, failure: BaseException | None) -> None:
        self.diagnosis.conclude(self.folder, over=not failure and self.stop_reason == "max_steps")

    def _with_what_survives(self, error: object) -> str:
        saving_behaviors = [behavior for behavior in self.behaviors.values() if behavior.saver.writes]
        accounts = [saving.what_survives(self.folder, each.name, each.step) for each in saving_behaviors]
        return " ".join([str(error), *accounts])

    def _write_timers(self) -> None:
        if self._writes_timers:
            write_atomically(self.folder.timers, json.dumps(self.timers.tree(self.stop_reason), indent=4).encode())

    def _remark_on_start(self, behavior: Behavior, *, on_device: bool, has_agents: bool) -> None:
        name = behavior.name
        sensors = ", ".join(str(sensor.shape) for sensor in behavior.spec.observation_specs)
        logger.info(f"Behavior {name}. Observations: {sensors}. Actions: {behavior.spec.action_spec}.")
        if not behavior.training and not self.settings.checkpoint_settings.inference:
            if behavior.step > behavior.settings.max_steps:
                logger.warning(f"{name} is already past max_steps. Raise it to train on.")
            else:
                logger.warning(f"{name} has already reached target_return. Raise it to train on.")
        steps_left = behavior.settings.max_steps - behavior.step
        buffer_size = behavior.settings.hyperparameters.buffer_size
        if behavior.training and behavior.algorithm.on_policy and has_agents and buffer_size > steps_left:
            logger.warning(
                f"{name} has {steps_left:,} steps left until max_steps, but first learns after a buffer_size of "
                f"{buffer_size:,}. Raise max_steps to many times that, or it will learn nothing."
            )
        if behavior.settings.threaded and (on_device or not behavior.threaded):
            where = "a task that compiles with its updates" if on_device else "a run of several processes"
            logger.warning(f"No effect on {where}: 'threaded: true' of {name}.")

    def _remark_on_ending(self, behavior: Behavior) -> None:
        name = behavior.name
        if behavior.ended_before_first_update:
            since = " since it resumed" if behavior.steps.first_step else ""
            logger.warning(
                f"{name} ended at step {behavior.step}, before its first update, so it learnt nothing{since}."
            )
        elif behavior.steps.missed_target:
            window = behavior.settings.return_window
            logger.info(f"{name} has not reached target_return over a whole return_window of {window} episodes.")
        behavior.saver.mention_earlier_best()
        if self.cluster.size > 1:
            fingerprint = checksum(to_arrays(behavior.learner.state))
            logger.info(f"{name} ends with state {fingerprint:08x}, which should be the same in every process.")
