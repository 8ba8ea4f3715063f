"""Writing checkpoints with their models, keeping the newest, and listing them in `training_status.json`."""

import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jaxagents.errors import ExportError, JaxAgentsError
from jaxagents.export.model import to_onnx
from jaxagents.log import logger
from jaxagents.run.checkpoint import LESSONS, POOL, UNEXPORTABLE, Checkpoint
from jaxagents.run.folder import LATEST, RunFolder, behaviors_in, remove, write_atomically
from jaxagents.version import __version__

_ONE_AT_A_TIME = threading.Lock()  # Each behavior saves in its own thread, and the status reads the files of all.


def model_of(checkpoint: Checkpoint) -> bytes:
    if UNEXPORTABLE in checkpoint.notes:
        raise ExportError(checkpoint.notes[UNEXPORTABLE])
    return to_onnx(checkpoint.actor, checkpoint.policy()).SerializeToString()


def export(checkpoint: Checkpoint, *paths: Path) -> None:
    if paths[-1].suffix.lower() != ".onnx":
        raise JaxAgentsError(f"Unity only imports a file whose name ends in .onnx, unlike {paths[-1]}.")
    model = model_of(checkpoint)
    for path in paths:
        write_atomically(path, model)
    logger.info(f"Exported {paths[-1]} at step {checkpoint.step}.")


def save(folder: RunFolder, checkpoint: Checkpoint, best: Checkpoint | None, keep: int) -> None:
    """The checkpoints go first, so that a failed export loses nothing. `keep` of 0 or less keeps all."""
    with _ONE_AT_A_TIME:
        _save(folder, checkpoint, best, keep)
        write_atomically(folder.status, json.dumps(_status(folder), indent=4).encode())


def _save(folder: RunFolder, checkpoint: Checkpoint, best: Checkpoint | None, keep: int) -> None:
    name, data = checkpoint.behavior, checkpoint.to_bytes()
    numbered = folder.checkpoint(name, checkpoint.step)
    write_atomically(folder.latest(name), data)  # First, so that it is never older than another.
    write_atomically(numbered, data)
    if UNEXPORTABLE not in checkpoint.notes:
        export(checkpoint, numbered.with_suffix(".onnx"), folder.model(name))
        if best:
            write_atomically(folder.best(name).with_suffix(".onnx"), model_of(best))
    if best:  # After its model, since a resumed run trusts this file's score.
        write_atomically(folder.best(name), best.to_bytes())
        logger.info(f"The best of {name} is from step {best.step}, with a mean return of {best.reward:.3f}.")
    paths = folder.checkpoints(name)
    for path in paths[: paths.index(numbered) + 1][: -keep if keep > 0 else 0]:
        remove(path.with_suffix(".onnx"))
        remove(path)


def saved_notes(folder: RunFolder) -> list[Mapping[str, Any]]:
    """Those of each behavior's newest whole checkpoint."""
    notes = []
    for paths in behaviors_in(folder.path).values():
        if newest := next(filter(None, (Checkpoint.if_whole(path, arrays=True) for path in paths)), None):
            notes.append(newest.notes)
    return notes


def _status(folder: RunFolder) -> dict[str, Any]:
    """Derived from the files each time, so it cannot disagree with them. Nothing reads it back."""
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
