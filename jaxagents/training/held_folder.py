"""The folder of a run in progress: locking it, clearing it for `--force`, and making it again if it is deleted."""

import contextlib
import itertools
import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.settings import RunSettings
from jaxagents.log import logger
from jaxagents.results import configuration, refusals
from jaxagents.results.folder import FolderInUse, run_folder
from jaxagents.runtime.atomic import remove, write_atomically

if TYPE_CHECKING:
    from jaxagents.training.behavior import Behavior


class HeldFolder:
    """Only process 0 holds one. Its `run_id` changes if another trainer takes the place of a deleted folder."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self.run_id = settings.checkpoint_settings.run_id
        self.folder = run_folder(settings.checkpoint_settings)
        self._lock = contextlib.ExitStack()
        self._lock_file: os.stat_result | None = None
        self._configuration: bytes | None = None

    def claim(self) -> None:
        self._lock.enter_context(self.folder.claimed())
        self._lock_file = self.folder.lock.stat()

    def guard_logs(self) -> None:
        """Claims the folder before a player can overwrite a log. Without logs, that waits for cause to write."""
        if self.folder.logs.is_dir() and not self._holds_lock():
            self.claim()

    def release(self) -> None:
        self._lock.close()

    def note_choices(self, choices: Mapping[str, BehaviorSettings]) -> None:
        """Adds the settings that auto chose to those that are recorded, at once if the folder is open."""
        self._settings = self._settings.model_copy(update={"behaviors": self._settings.behaviors | dict(choices)})
        if choices and self._configuration is not None and not self._settings.checkpoint_settings.inference:
            configuration.write(self.folder, self._settings)
            self._configuration = self.folder.configuration.read_bytes()

    def open(self, *, seed_was_drawn: bool) -> None:
        """Locks the folder, clears it if `force` asks, and records the settings. Nothing is written before this."""
        flags = self._settings.checkpoint_settings
        folder = self.folder
        if not self._holds_lock():  # Another run may have come and gone since this one started.
            self.release()
            self.claim()
            refusals.require_free_folder(self._settings)
        if flags.force and (files := folder.results()):
            logger.info(f"Deleting the {len(files)} files of the earlier run in {folder.path}, as 'force' asks.")
            for path in files:
                remove(path)
        if not (flags.inference and folder.configuration.exists()):
            configuration.record(folder, self._settings, seed_was_drawn=seed_was_drawn)
        self._configuration = folder.configuration.read_bytes()

    def restore_if_deleted(self, behaviors: Collection["Behavior"]) -> None:
        """Writes again what this process still knows, if any of the files that it depends on has gone."""
        if self._configuration is None:
            return
        deleted = self.folder.path
        if not self._holds_lock() and not self._claim_again():
            self._move_aside()
            logger.warning(
                f"{deleted} was deleted in mid-run, and another trainer has taken its place. This run goes on in "
                f"{self.folder.path}."
            )
        elif not self.folder.configuration.exists() or any(behavior.files_are_gone for behavior in behaviors):
            logger.warning(
                f"Files in {deleted} were deleted in mid-run. Its settings, the curves of this sitting, the best model "
                "and a checkpoint are written again."
            )
        else:
            return
        if not self.folder.configuration.exists():
            write_atomically(self.folder.configuration, self._configuration)
        for behavior in behaviors:
            behavior.write_again(self.folder)

    def _holds_lock(self) -> bool:
        """A lock on a file that was deleted keeps nobody out."""
        try:
            return self._lock_file is not None and os.path.samestat(self._lock_file, self.folder.lock.stat())
        except FileNotFoundError:
            return False

    def _claim_again(self) -> bool:
        """Returns False if the folder now belongs to another run, whether that is still training or has ended."""
        self.release()
        try:
            self.claim()
        except FolderInUse:
            return False
        path = self.folder.configuration
        return not path.exists() or path.read_bytes() == self._configuration

    def _move_aside(self) -> None:
        self.release()
        stem = f"{self._settings.checkpoint_settings.run_id}-recovered"
        for number in itertools.count(1):
            self.run_id = stem if number == 1 else f"{stem}-{number}"
            self.folder = run_folder(self._settings.checkpoint_settings, self.run_id)
            if not self.folder.path.exists():
                return self.claim()
