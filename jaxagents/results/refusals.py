"""Whether the folders that a run names allow it to begin."""

from collections.abc import Mapping
from typing import Any

from jaxagents.config.flags import command_line
from jaxagents.config.settings import CheckpointSettings, RunSettings
from jaxagents.errors import ConfigError
from jaxagents.results.earlier_run import initial_checkpoint
from jaxagents.results.folder import behaviors_in, run_folder


def require_free_folder(run: RunSettings, *, resumable: bool = True) -> None:
    """Raises if a fresh run would mix with an earlier one, or if `force` would delete what is still wanted."""
    settings = run.checkpoint_settings
    folder = run_folder(run.checkpoint_settings)
    if settings.resume or not folder.results():
        return
    if settings.inference and any(folder.path.glob("*/checkpoint.*")):
        raise ConfigError(f"{folder.path} holds a trained run. Watch it with --resume, or choose another --run-id.")
    if not settings.force:
        onward = "--resume" if behaviors_in(folder.path) else "--initialize-from, under another id,"
        raise ConfigError(
            f"{folder.path} already holds a run. Choose another --run-id, or replace it with --force."
            + (f" {onward} continues it." if resumable else "")
        )
    for key, entry in run.entries.items():
        path = initial_checkpoint(key.partition(".")[2], entry, settings)
        if path and path.resolve().is_relative_to(folder.path.resolve()):
            raise ConfigError(f"--force would delete {path}, which {key} starts from. Choose another --run-id.")


def require_earlier_run(settings: CheckpointSettings, typed: Mapping[str, Any] | None = None) -> None:
    """Raises unless the run to resume or to initialise from has a checkpoint. `typed` are the config and flags."""
    if not (settings.resume or settings.initialize_from):
        return
    folder = run_folder(settings, settings.initialize_from)
    purpose = "resume" if settings.resume else "initialize from"
    if not settings.resume and folder.path.resolve() == run_folder(settings).path.resolve():
        raise ConfigError("A run cannot be initialized from itself. Use --resume, or choose another --run-id.")
    if behaviors_in(folder.path):
        return
    if not any(any(folder.path.glob(pattern)) for pattern in ("*.onnx", "*/*.onnx", "*/*.pt")):
        raise ConfigError(f"Cannot {purpose} {folder.path}: it holds no checkpoint. Check the id and --results-dir.")
    if settings.resume:
        flags = {key: value for key, value in (typed or {}).items() if key not in ("resume", "load_model", "force")}
        command = command_line(flags | {"initialize_from": settings.run_id, "run_id": f"{settings.run_id}-continued"})
        raise ConfigError(
            f"{folder.path} holds no checkpoint of ours, as when ML-Agents wrote it, and is left untouched. "
            f"To train on from its models under a new id, remove any init_path and run:\n    {command}"
        )
