"""The layout of a run's results, and writing to it safely."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from jaxagents.errors import JaxAgentsError

CHECKPOINT_SUFFIX = ".safetensors"
LATEST, BEST = "checkpoint" + CHECKPOINT_SUFFIX, "best" + CHECKPOINT_SUFFIX
_PARTIAL = ".jaxagents-partial"
_UNSAFE_IN_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|[. ]$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$)).')


def write_atomically(path: Path, data: bytes) -> None:
    with atomically(path) as partial:
        partial.write_bytes(data)


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Gives a path to write to. After a crash, `path` holds either what it held before or all that was written."""
    partial = path.with_name(path.name + _PARTIAL)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            _patiently(lambda: partial.replace(path))
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        fix = "Check the path, the free space, and that no other program holds the file."
        raise JaxAgentsError(f"Cannot write {path}: {error.strerror}. {fix}") from None


def remove(path: Path) -> None:
    _patiently(lambda: path.unlink(missing_ok=True))


def _patiently(change: Callable[[], object]) -> object:
    """Windows refuses to touch a file while Unity or a virus scanner reads it, which rarely lasts."""
    for pause in (0.1, 0.4, 1.5, 3.0):
        try:
            return change()
        except PermissionError:
            time.sleep(pause)
    return change()


def file_name(behavior: str) -> str:
    """A behavior's name as one file name that every system accepts: `a/b` becomes `a%2Fb`."""
    return _UNSAFE_IN_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", behavior) or "%"


def numbered_checkpoints(folder: Path, suffix: str = CHECKPOINT_SUFFIX) -> list[Path]:
    """Those in a behavior's folder, oldest first."""
    pattern = re.compile(rf"{re.escape(folder.name)}-(\d+){re.escape(suffix)}")
    found = [(int(match[1]), path) for path in folder.glob("*") if (match := pattern.fullmatch(path.name))]
    return [path for _, path in sorted(found)]


def saved_checkpoints(folder: Path) -> list[Path]:
    """All that a behavior's folder could resume from, newest first."""
    return [*folder.glob(LATEST), *reversed(numbered_checkpoints(folder))]


def behaviors_in(run: Path) -> dict[str, list[Path]]:
    """The `saved_checkpoints` of each folder that has some."""
    return {each.name: paths for each in sorted(run.glob("*")) if each.is_dir() and (paths := saved_checkpoints(each))}


@dataclass(frozen=True)
class RunFolder:
    """Where each file of a run lies, as ML-Agents lays them out."""

    path: Path

    @property
    def configuration(self) -> Path:
        return self.path / "configuration.yaml"

    @property
    def logs(self) -> Path:
        return self.path / "run_logs"

    @property
    def status(self) -> Path:
        return self.logs / "training_status.json"

    @property
    def timers(self) -> Path:
        return self.logs / "timers.json"

    def behavior(self, name: str) -> Path:
        return self.path / file_name(name)

    def model(self, name: str) -> Path:
        return self.path / f"{file_name(name)}.onnx"

    def latest(self, name: str) -> Path:
        return self.behavior(name) / LATEST

    def best(self, name: str) -> Path:
        return self.behavior(name) / BEST

    def replay(self, name: str) -> Path:
        return self.behavior(name) / f"last_replay_buffer{CHECKPOINT_SUFFIX}"

    def checkpoint(self, name: str, step: int) -> Path:
        return self.behavior(name) / f"{file_name(name)}-{step}{CHECKPOINT_SUFFIX}"

    def checkpoints(self, name: str) -> list[Path]:
        return numbered_checkpoints(self.behavior(name))

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other trainers out. The system lifts the lock of one that was killed, whose scraps are cleared."""
        self.logs.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.logs / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise JaxAgentsError(
                f"Another trainer is writing to {self.path}. Stop it, or choose another --run-id. "
                "To watch its policy meanwhile, use 'python -m jaxagents evaluate'."
            ) from None
        with lock:
            for path in [*self.path.glob(f"*{_PARTIAL}"), *self.path.glob(f"*/*{_PARTIAL}")]:
                remove(path)
            yield

    def results(self) -> list[Path]:
        """Every file here that a run of ours or of ML-Agents wrote, apart from the players' logs."""
        files = [self.configuration, self.status, self.timers]
        for folder in filter(Path.is_dir, self.path.glob("*")):
            pattern = rf"({re.escape(folder.name)}-\d+|checkpoint|last_replay_buffer)\.(onnx|pt|safetensors|hdf5)"
            pattern += r"|events\.out\.tfevents\..*"
            if written := [path for path in folder.glob("*") if re.fullmatch(pattern, path.name)]:
                files += [*written, self.path / f"{folder.name}.onnx", folder / BEST, folder / "best.onnx"]
        return [path for path in files if path.is_file()]
