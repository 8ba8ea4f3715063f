"""The layout of a run's results, and the lock that keeps a second trainer out of them."""

import contextlib
import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from jaxagents.config.settings import CheckpointSettings
from jaxagents.errors import JaxAgentsError
from jaxagents.runtime.atomic import PARTIAL_SUFFIX, remove

CHECKPOINT_SUFFIX = ".safetensors"
LATEST = "checkpoint" + CHECKPOINT_SUFFIX
BEST = "best" + CHECKPOINT_SUFFIX
PREVIOUS_BEST = "best-previous"
LADDER = "ladder"
_TIERS = "tiers"
_INFERENCE = "inference"
_LOCK_SECONDS = 0.2  # A report tries the lock for a moment, which must not turn a trainer away.
_UNSAFE_IN_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|[. ]$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$)).')


class FolderInUse(JaxAgentsError):
    """Another trainer holds the lock of a run's folder."""


def file_name(behavior: str) -> str:
    """Turns a behavior's name into one file name that every system accepts: `a/b` becomes `a%2Fb`."""
    return _UNSAFE_IN_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", behavior) or "%"


def matching_paths(path: Path) -> list[Path]:
    """Expands a pattern such as `results/kart-*`, which Windows' shells leave as it is. Any other path stays."""
    matches = [] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    return matches or [path]


def numbered_checkpoints(folder: Path, suffix: str = CHECKPOINT_SUFFIX) -> list[Path]:
    """Returns those in a behavior's folder, oldest first."""
    pattern = re.compile(rf"{re.escape(folder.name)}-(\d+){re.escape(suffix)}")
    found = [(int(match[1]), path) for path in folder.glob("*") if (match := pattern.fullmatch(path.name))]
    return [path for _, path in sorted(found)]


def saved_checkpoints(folder: Path) -> list[Path]:
    """Returns all that a behavior's folder could resume from, newest first."""
    return [*folder.glob(LATEST), *reversed(numbered_checkpoints(folder))]


def behaviors_in(run: Path) -> dict[str, list[Path]]:
    """Returns the `saved_checkpoints` of each folder that has some."""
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

    @property
    def findings(self) -> Path:
        return self.logs / "findings.json"

    @property
    def scene(self) -> Path:
        return self.logs / "scene.json"

    @property
    def log(self) -> Path:
        return self.logs / "trainer.log"

    @property
    def lock(self) -> Path:
        return self.logs / ".lock"

    def earlier_configurations(self) -> dict[int, Path]:
        """Returns those that a resume with other settings has replaced, by their numbers, which count from 1."""
        matches = (re.fullmatch(r"configuration-(\d{1,9})\.yaml", path.name) for path in self.logs.glob("*"))
        return {int(match[1]): self.logs / match[0] for match in matches if match}

    def behavior(self, name: str) -> Path:
        return self.path / file_name(name)

    def summaries(self, name: str, *, watching: bool = False) -> Path:
        """Returns the folder of the metrics. Those of `--resume --inference` lie apart, as a curve of their own."""
        return self.behavior(name) / _INFERENCE if watching else self.behavior(name)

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

    def rung(self, name: str, step: int) -> Path:
        """Returns the file of one of the policies that are kept for their different skill."""
        return self.behavior(name) / LADDER / f"{LADDER}-{step}{CHECKPOINT_SUFFIX}"

    def ladder_checkpoints(self, name: str) -> list[Path]:
        return numbered_checkpoints(self.behavior(name) / LADDER)

    def tiers(self, name: str) -> Path:
        return self.behavior(name) / _TIERS

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other trainers out. The system lifts the lock of one that was killed, whose scraps are cleared."""
        self.logs.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.lock).acquire(timeout=_LOCK_SECONDS)
        except filelock.Timeout:
            raise FolderInUse(
                f"Another trainer is writing to {self.path}. Stop it, or choose another --run-id. "
                "To watch its policy meanwhile, use 'python -m jaxagents evaluate'."
            ) from None
        with lock:
            for place in ("", "*/", f"*/{LADDER}/"):
                for path in self.path.glob(f"{place}*{PARTIAL_SUFFIX}"):
                    remove(path)
            yield

    @property
    def is_in_use(self) -> bool:
        """Whether a trainer holds the lock. Where it cannot even be tried, as on a read-only disk, none does."""
        if not self.lock.exists():
            return False
        try:
            with filelock.FileLock(self.lock).acquire(timeout=0):
                return False
        except filelock.Timeout:
            return True
        except OSError:
            return False

    def results(self) -> list[Path]:
        """Returns every file here that a run of ours or of ML-Agents wrote, apart from the players' logs."""
        from jaxagents.metrics import jsonl  # Checking a config does without all that this imports.

        files = [self.configuration, self.status, self.timers, self.findings, self.scene, self.log]
        files += self.earlier_configurations().values()
        for folder in filter(Path.is_dir, self.path.glob("*")):
            pattern = rf"({re.escape(folder.name)}-\d+|checkpoint|last_replay_buffer)\.(onnx|pt|safetensors|hdf5)"
            pattern += r"|events\.out\.tfevents\..*"
            if written := [path for path in folder.glob("*") if re.fullmatch(pattern, path.name)]:
                files += [*written, self.path / f"{folder.name}.onnx", folder / BEST, folder / "best.onnx"]
                files += [*folder.glob(f"{PREVIOUS_BEST}.*"), *numbered_checkpoints(folder / LADDER)]
                files += [folder / jsonl.FILE_NAME, folder / _INFERENCE / jsonl.FILE_NAME]
                files += folder.glob(f"{_INFERENCE}/events.out.tfevents.*")
        return [path for path in files if path.is_file()]


def run_folder(settings: CheckpointSettings, run_id: str | None = None) -> RunFolder:
    """Returns the folder of this run, or of another beside it."""
    return RunFolder(Path(settings.results_dir).expanduser() / (run_id or settings.run_id))
