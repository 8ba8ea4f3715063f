"""Finding a Unity build's executable, and what to start it with."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from jaxagents.env.unity.images import FloatOrder
from jaxagents.errors import UnityEnvironmentException

_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")


@dataclass(frozen=True)
class Launch:
    """How to start one player and what to tell it. Without a `command`, the user starts it, as with the Editor."""

    command: tuple[str, ...] | None
    port: int
    worker_id: int = 0
    seed: int = 0
    seed_step: int = 1  # To its replacement's seed, which no other player may have.
    num_areas: int = 1
    no_graphics: bool = False
    arguments: tuple[str, ...] = ()
    log_folder: Path | None = None
    show_output: bool = False
    float_image_order: FloatOrder = "auto"
    any_port: bool = False  # If `port` is taken, a later one will do.
    editor: bool = True  # Who is expected, without a `command`.

    @property
    def who(self) -> str:
        return "The Editor" if self.editor and not self.command else f"Player {self.worker_id}"

    @property
    def log_file(self) -> Path | None:
        """Where we ask the player to log, unless the user's arguments already say."""
        if self.log_folder is None or "-logfile" in map(str.lower, self.arguments):
            return None
        return self.log_folder.absolute() / f"Player-{self.worker_id}.log"

    def command_line(self) -> list[str]:
        graphics = ["-nographics", "-batchmode"] if self.no_graphics else []
        log = ["-logFile", str(self.log_file)] if self.log_file else []
        return [*(self.command or ()), *graphics, "--mlagents-port", str(self.port), *log, *self.arguments]


def find_executable(build: str | os.PathLike[str], platform: str = sys.platform) -> Path:
    """The executable of a build, named with any platform's extension or with none."""
    given = Path(build).expanduser().absolute()
    stem = given.with_suffix("") if given.suffix in _SUFFIXES else given
    if platform == "darwin":
        folder = Path(f"{stem}.app", "Contents", "MacOS")
        candidates = [folder / stem.name, *sorted(folder.glob("[!.]*")), given]
    elif platform == "win32":
        inside = [path for path in sorted(stem.glob("*.exe")) if not path.name.startswith("UnityCrashHandler")]
        candidates = [Path(f"{stem}.exe"), *inside, given]
    else:
        candidates = [Path(f"{stem}.x86_64"), Path(f"{stem}.x86"), stem]
        candidates.sort(key=lambda path: path != given or not path.suffix)
    for path in candidates:
        if path.is_file():
            return path
    tried = ", ".join(map(str, dict.fromkeys(candidates)))
    raise UnityEnvironmentException(
        f"There is no Unity build at {os.fspath(build)!r} (tried {tried}). "
        "Give the path of a build for this system, or leave it out to train in the Editor."
    )
