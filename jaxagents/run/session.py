"""One run, from its first behavior to its last file, whichever driver steps it."""

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import closest
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.run import registry, saving, start
from jaxagents.run.budget import Demand, require_room
from jaxagents.run.checkpoint import LESSONS, checksum, to_arrays
from jaxagents.run.cluster import Cluster
from jaxagents.run.curriculum import Curriculum
from jaxagents.run.demonstrations import load_demonstrations
from jaxagents.run.folder import remove, write_atomically
from jaxagents.run.learner import Learner
from jaxagents.run.progress import ProgressBars
from jaxagents.run.spread import Spread
from jaxagents.run.statistics import Callback, Summary
from jaxagents.run.stop_request import StopRequest
from jaxagents.run.time_shares import advice, shares_between
from jaxagents.run.timers import Timers
from jaxagents.specs import BehaviorSpec
from jaxagents.version import __version__


class Session:
    """Holds the learners. As a context manager it turns Ctrl-C into a request to stop, and saves on any exit."""

    def __init__(
        self,
        settings: RunSettings,
        callbacks: Iterable[Callback] = (),
        cluster: Cluster | None = None,
        spread: Spread | None = None,
        acting_devices: Sequence[Any] = (),
    ) -> None:
        self.acting_devices = list(acting_devices)
        self.cluster, self._spread = cluster or Cluster(), spread or Spread()
        self._callbacks, self._satisfied = [*registry.CALLBACKS.values(), *callbacks], False
        self.settings, self.folder = settings, start.run_folder(settings.checkpoint_settings)
        resumes = settings.checkpoint_settings.resume
        self.saved_notes = self.cluster.from_leader(lambda: saving.saved_notes(self.folder)) if resumes else []
        self.curriculum = Curriculum(settings, [notes.get(LESSONS, {}) for notes in self.saved_notes])
        self.learners: dict[str, Learner] = {}
        self._demands: list[Demand] = []
        self._claimed = False
        self.timers, self.stop = Timers(), StopRequest()
        self._bars, self._cleanup = ProgressBars(), contextlib.ExitStack()

    def __enter__(self) -> Self:
        # Before a player can overwrite a log. Otherwise, once there is cause to write.
        if self.cluster.leads and self.folder.logs.is_dir():
            self._claim_folder()
        self._cleanup.enter_context(self.stop)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.stop.patient = True
        with self._cleanup:  # It runs every callback, so one behavior's failure to save spares the others.
            self._bars.close()
        for name, learner in self.learners.items():
            if learner.played_in_vain and not failure:
                logger.warning(f"{name} ended at step {learner.step}, before its first update, so it learnt nothing.")
            elif learner.missed_target and not failure:
                window = learner.settings.return_window
                logger.info(f"{name} has not reached target_return over a whole return_window of {window} episodes.")
            if self.cluster.size > 1 and not failure:
                fingerprint = checksum(to_arrays(learner.state))
                logger.info(f"{name} ends with state {fingerprint:08x}, which should be the same in every process.")

    def running(self) -> bool:
        """Whether to take another step. It also brings the progress bars up to date."""
        inference = self.settings.checkpoint_settings.inference
        for name, learner in self.learners.items():
            self._bars.show(name, learner.step, None if inference else learner.settings.max_steps)
        if self.stop.made or self._satisfied:
            logger.info(f"{'Interrupted' if self.stop.made else 'A callback is satisfied'}, so stopping here.")
            return False
        return inference or not self.learners or any(learner.training for learner in self.learners.values())

    def admit(
        self, specs: dict[str, BehaviorSpec], agents: Mapping[str, int], *, on_device: bool = False
    ) -> list[Learner]:
        """Makes learners for behaviors that appear together, with so many agents, if any. A refusal writes nothing."""
        scene = [*self.learners, *specs]
        with self.timers("setup"):
            shared = self.settings, self.timers, self.curriculum, self.cluster, self._spread
            new = [Learner(name, spec, self._settings_of(name, scene), *shared) for name, spec in specs.items()]
            for learner in (learner for learner in new if learner.training and learner.name in agents):
                self._demands.append(learner.demand(agents[learner.name]))
                order = self.settings.env_settings.float_image_order
                learner.demonstrations = load_demonstrations(learner.name, learner.spec, learner.settings, order)
            require_room(self._demands, on_device)
            if self.cluster.leads and not self.learners:
                self._open_folder()
            for learner in new:
                if self.cluster.leads:
                    learner.open(self._announce)
                self._cleanup.callback(learner.reporter.close)
                self._cleanup.callback(learner.save)
                self.learners[learner.name] = learner
        for learner in new:
            sensors = ", ".join(str(sensor.shape) for sensor in learner.spec.observation_specs)
            logger.info(f"Behavior {learner.name}. Observations: {sensors}. Actions: {learner.spec.action_spec}.")
            if learner.step > learner.settings.max_steps and not self.settings.checkpoint_settings.inference:
                logger.warning(f"{learner.name} is already past max_steps. Raise it to train on.")
            elif not (learner.training or learner.inference):
                logger.warning(f"{learner.name} has already reached target_return. Raise it to train on.")
            if learner.settings.threaded and (on_device or not learner.threaded):
                where = "a task that compiles with its updates" if on_device else "a run of several processes"
                logger.warning(f"No effect on {where}: 'threaded: true' of {learner.name}.")
        return new

    def advise(self, *, in_process: bool) -> None:
        """Says where the time has gone, and what would help. Until its first update is over, a run is compiling."""
        warm = {each: each.warmed_up for each in self.learners.values() if each.warmed_up}
        trained = [learner for learner, (steps, _) in warm.items() if learner.gradient_steps > steps]
        since = max((warm[learner][1] for learner in trained), key=lambda seconds: sum(seconds.values()), default=None)
        if since and (shares := shares_between(since, self.timers.seconds)):
            env = self.settings.env_settings
            could_thread = self.cluster.size == 1 and not all(learner.threaded for learner in trained)
            editor = not env.env_path and env.num_envs == 1
            on_cpu = trained[0].state.key.devices().pop().platform == "cpu"
            remedy = advice(shares, could_thread=could_thread, editor=editor, in_process=in_process, on_cpu=on_cpu)
            logger.info(f"Time: {shares}. {remedy}")

    def _announce(self, summary: Summary) -> None:
        for callback in self._callbacks:
            answer = callback(summary)
            self._satisfied |= isinstance(answer, bool | np.bool_) and bool(answer)

    def _settings_of(self, name: str, scene: list[str]) -> BehaviorSettings:
        listed, defaults = self.settings.behaviors, self.settings.default_settings
        if name in listed:
            return listed[name]
        unmatched = [entry for entry in listed if entry not in scene]
        sides = f"The scene has: {_names(scene)}. The config has: {_names(listed)}."
        if close := closest(name, unmatched):
            sides += f" Is {close!r} meant to be {name!r}?"
        if defaults is None:
            raise ConfigError(
                f"The config has no entry for behavior {name!r}. {sides} Make the key under 'behaviors:' equal to the "
                "Behavior Name in Unity, or add 'default_settings:'."
            )
        if unmatched:
            logger.warning(f"Behavior {name!r} is not listed, so it uses default_settings. {sides}")
        return defaults

    def _claim_folder(self) -> None:
        self._cleanup.enter_context(self.folder.claimed())
        self._claimed = True

    def _open_folder(self) -> None:
        flags = self.settings.checkpoint_settings
        if not self._claimed:  # Another run may have come and gone since this one started.
            self._claim_folder()
            start.require_free_folder(self.settings)
        if flags.force and (files := self.folder.results()):
            logger.info(f"Deleting the {len(files)} files of the earlier run in {self.folder.path}, as 'force' asks.")
            for path in files:
                remove(path)
        if not (flags.inference and self.folder.configuration.exists()):
            resolved = self.settings.model_dump(exclude={"scale_settings"})
            # These were meant for one sitting: reusing the file must not join, replace or resume a run unasked.
            resolved["checkpoint_settings"] |= {"force": False, "resume": False, "inference": False}
            header = f"# Resolved by jaxagents {__version__}. Configuration format 1.\n"
            write_atomically(self.folder.configuration, (header + dump_yaml(resolved)).encode())
        if not (flags.inference and self.folder.timers.exists()):
            self._cleanup.callback(self._write_timers)

    def _write_timers(self) -> None:
        write_atomically(self.folder.timers, json.dumps(self.timers.tree(), indent=4).encode())


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
