"""Writing checkpoints with their models, keeping the newest, and listing them in `training_status.json`."""

import errno
import json
import threading
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxagents.errors import ExportError, JaxAgentsError, WriteError
from jaxagents.export.entities import buffer_sensors
from jaxagents.export.model import to_onnx
from jaxagents.log import logger
from jaxagents.results.best import describe
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import LATEST, RunFolder
from jaxagents.results.newest import find_newest
from jaxagents.results.notes import LESSONS, POOL, UNEXPORTABLE, UNITY_PACKAGE
from jaxagents.runtime.atomic import remove, write_atomically
from jaxagents.unity_package import major_version, transposes_entities, why_models_are_refused
from jaxagents.version import __version__

_ATTEMPTS = 3
_ONE_AT_A_TIME = threading.Lock()  # Each behavior saves in its own thread, and the status reads the files of all.


class LadderUpdate(NamedTuple):
    new: list[Checkpoint]
    steps: list[int]  # Of all its rungs.


def model_of(checkpoint: Checkpoint) -> bytes:
    if UNEXPORTABLE in checkpoint.notes:
        raise ExportError(checkpoint.notes[UNEXPORTABLE])
    return to_onnx(checkpoint.actor, checkpoint.policy(), checkpoint.notes.get(UNITY_PACKAGE)).SerializeToString()


def export(checkpoint: Checkpoint, path: Path, unity_package: str | None = None) -> None:
    """Writes a model on request, for the given package or else the one that the checkpoint records."""
    if path.suffix.lower() != ".onnx":
        raise JaxAgentsError(f"Unity only imports a file whose name ends in .onnx, unlike {path}.")
    if unity_package is not None:
        if major_version(unity_package) is None:
            raise ExportError(f"--unity-package is {unity_package!r}, but should be a version, such as 2.0.1 or 4.")
        if refusal := why_models_are_refused(unity_package):
            raise ExportError(refusal)
        checkpoint = checkpoint._replace(notes={**checkpoint.notes, UNITY_PACKAGE: unity_package})
    _write_model(checkpoint, path)


def _write_model(checkpoint: Checkpoint, *paths: Path) -> None:
    model = model_of(checkpoint)
    for path in paths:
        write_atomically(path, model)
    package = checkpoint.notes.get(UNITY_PACKAGE)
    remark = ""
    if refusal := why_models_are_refused(package):
        remark = f" {refusal}"
    elif buffer_sensors(checkpoint.actor.spec):
        packages = "2.x" if transposes_entities(package) else "3.0 or later"
        remark = f" Its buffer sensors are for Unity's package {packages}. 'export --unity-package' changes that."
    logger.info(f"Exported {paths[-1]} at step {checkpoint.step}.{remark}")


def save(
    folder: RunFolder, checkpoint: Checkpoint, best: Checkpoint | None, keep: int, ladder: LadderUpdate | None = None
) -> None:
    """Writes the checkpoints and then the models, so that a failed export loses nothing. A `keep` of 0 keeps all."""
    with _ONE_AT_A_TIME:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                _save(folder, checkpoint, best, keep)
                if ladder:
                    _save_ladder(folder, checkpoint.behavior, ladder)
                write_atomically(folder.status, json.dumps(_status(folder), indent=4).encode())
                return
            except (WriteError, FileNotFoundError) as error:  # The folder may have been deleted at this very moment.
                if error.errno != errno.ENOENT or attempt == _ATTEMPTS:
                    raise


def _save(folder: RunFolder, checkpoint: Checkpoint, best: Checkpoint | None, keep: int) -> None:
    name = checkpoint.behavior
    data = checkpoint.to_bytes()
    numbered = folder.checkpoint(name, checkpoint.step)
    write_atomically(folder.latest(name), data)  # First, so that it is never older than another.
    write_atomically(numbered, data)
    if UNEXPORTABLE not in checkpoint.notes:
        _write_model(checkpoint, numbered.with_suffix(".onnx"), folder.model(name))
        if best:
            write_atomically(folder.best(name).with_suffix(".onnx"), model_of(best))
    if best:  # After its model, since a resumed run trusts this file's score.
        write_atomically(folder.best(name), best.to_bytes())
        logger.info(f"The best of {name} is from {describe(best)}.")
    paths = folder.checkpoints(name)
    if keep > 0 and numbered in paths:
        for path in paths[: paths.index(numbered) + 1][:-keep]:
            remove(path.with_suffix(".onnx"))
            remove(path)


def _save_ladder(folder: RunFolder, name: str, ladder: LadderUpdate) -> None:
    """Writes the new rungs, and then deletes those that the ladder has dropped."""
    for checkpoint in ladder.new:
        write_atomically(folder.rung(name, checkpoint.step), checkpoint.to_bytes())
    for path in set(folder.ladder_checkpoints(name)) - {folder.rung(name, step) for step in ladder.steps}:
        remove(path)


def what_survives(folder: RunFolder, name: str, step: int) -> str:
    """Returns sentences about a behavior at this step, to follow an error in writing."""
    newest = find_newest(folder.behavior(name))
    saved = newest.checkpoint if newest else None
    if saved and saved.step == step:
        return f"The checkpoint of {name} at step {step} is whole, and --resume goes on from it."
    onward = f"The one from step {saved.step} survives, and --resume goes on from it." if saved else "It has no other."
    return f"No checkpoint of {name} was written at step {step}. {onward}"


def _status(folder: RunFolder) -> dict[str, Any]:
    """Derives the status from the files each time, so it cannot disagree with them. Only reports read it."""
    status: dict[str, Any] = {}
    lessons: list[tuple[str, Any]] = []
    for latest in sorted(folder.path.glob(f"*/{LATEST}")):
        if final := Checkpoint.if_whole(latest):
            name = final.behavior
            headers = [(Checkpoint.if_whole(path), path) for path in folder.checkpoints(name)]
            status[name] = {
                "checkpoints": [_record(header, path, path.with_suffix(".onnx")) for header, path in headers if header],
                "final_checkpoint": _record(final, latest, folder.model(name)),
                "gradient_steps": final.gradient_steps,
                **({"elo": final.notes[POOL]["elo"]} if POOL in final.notes else {}),
            }
            if best := Checkpoint.if_whole(path := folder.best(name)):
                status[name]["best_checkpoint"] = _record(best, path, path.with_suffix(".onnx"))
            lessons += final.notes.get(LESSONS, {}).items()
    for parameter, (lesson, _) in sorted(lessons):
        status.setdefault(parameter, {})["lesson_num"] = lesson
    versions = {"stats_format_version": "0.3.0", "jaxagents_version": __version__, "jax_version": jax.__version__}
    return status | {"metadata": versions}


def _record(checkpoint: Checkpoint, path: Path, model: Path) -> dict[str, Any]:
    return {
        "steps": checkpoint.step,
        "file_path": str(model),
        "reward": checkpoint.reward,
        "creation_time": path.stat().st_mtime,
        "auxillary_file_paths": [str(path)],  # ML-Agents' spelling.
    }
