"""Finding the file that `init_path` or `--initialize-from` means, in a run of ours or of ML-Agents."""

import filecmp
import json
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.settings import CheckpointSettings, RunSettings
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.results.folder import CHECKPOINT_SUFFIX, RunFolder, numbered_checkpoints, run_folder, saved_checkpoints

_SAVED_SUFFIXES = CHECKPOINT_SUFFIX, ".onnx", ".pt"


def initial_checkpoint(name: str, behavior: BehaviorSettings, settings: CheckpointSettings) -> Path | None:
    """Returns the file that `init_path` and `initialize_from` name for a behavior, if they name one."""
    earlier = run_folder(settings, settings.initialize_from) if settings.initialize_from else None
    if not (path := _init_path(behavior)):
        return _stand_in(earlier.behavior(name) / "checkpoint.pt") if earlier else None
    if earlier and len(path.parts) == 1:
        path = earlier.behavior(name) / path
    return _stand_in(path) if path.suffix.lower() == ".pt" else path


def require_initial(path: Path) -> None:
    """Raises unless there is a model or a checkpoint to start from."""
    if path.suffix.lower() == ".pt":
        raise ConfigError(
            f"{path} is a pickle, which is never opened, and no .onnx model of that step lies beside it. "
            "Name the model in init_path."
        )
    if path.suffix.lower() != ".onnx":
        from jaxagents.results.checkpoint import Checkpoint  # It imports JAX.

        Checkpoint.read(path)
    elif not path.is_file():
        raise ConfigError(f"There is no model at {path}. Check the path.")


def behaviors_of(run: Path) -> list[str]:
    """Returns the names of the behaviors of which the run holds any checkpoint or model."""
    names = {path.parent.name for path in run.glob("*/*") if path.suffix in _SAVED_SUFFIXES}
    return sorted(map(unquote, names | {path.stem for path in run.glob("*.onnx")}))


def is_new_since_earlier_run(name: str, behavior: BehaviorSettings, run: RunSettings) -> bool:
    """Returns whether the behavior would start from the run of `initialize_from`, which holds nothing of it.

    It would if it has no `init_path`, or only a bare file name that `default_settings` gives to every behavior.
    """
    settings = run.checkpoint_settings
    path = _init_path(behavior)
    inherited = run.default_settings and run.default_settings.init_path == behavior.init_path
    if not settings.initialize_from or (path and (len(path.parts) > 1 or not inherited)):
        return False
    initial = initial_checkpoint(name, behavior, settings)
    held = behaviors_of(run_folder(settings, settings.initialize_from).path)
    return name not in held and not (initial and initial.exists())


def require_some_behavior(settings: RunSettings, scene: Collection[str]) -> None:
    """Raises if `initialize_from` would load nothing, as when the only behavior has been renamed."""
    flags = settings.checkpoint_settings
    if not flags.initialize_from:
        return
    earlier = run_folder(flags, flags.initialize_from)
    held = behaviors_of(earlier.path)
    entries = {name: settings.behaviors.get(name, settings.default_settings) for name in scene}
    all_new = all(entry and is_new_since_earlier_run(name, entry, settings) for name, entry in entries.items())
    if held and all_new and not any(name in settings.behaviors for name in held):
        name = min(scene)
        example = _stand_in(earlier.behavior(held[0]) / "checkpoint.pt")
        raise ConfigError(
            f"{earlier.path} has no checkpoint or model of behavior {name!r}, so nothing would be loaded. It has: "
            f"{', '.join(held)}. If {held[0]} was renamed, give {name} the setting 'init_path: {example}'. If it "
            "appears later in the scene, list it under 'behaviors:'."
        )


def mention_later_model(chosen: Path) -> None:
    """Says so if a run's final model was taken although one with a higher step lies in its folder."""
    numbered = numbered_checkpoints(chosen.with_suffix(""), ".onnx")
    if numbered and not filecmp.cmp(numbered[-1], chosen, shallow=False):
        logger.warning(
            f"{chosen} is the run's final model, so {numbered[-1].name} is taken for a leftover of an earlier run. If "
            "it is from a later sitting that was cut off, name it in init_path."
        )


def _init_path(behavior: BehaviorSettings) -> Path | None:
    if not behavior.init_path:
        return None
    return Path(behavior.init_path.replace("\\", "/")).expanduser()  # Configs travel from Windows.


def _stand_in(path: Path) -> Path:
    """Returns our checkpoint of that name, or else the model of that step. A .pt file is never opened.

    ML-Agents' `--force` leaves the numbered models of the run that it replaces, so the highest is the last resort.
    """
    folder = path.parent
    candidates = [path.with_suffix(CHECKPOINT_SUFFIX), path.with_suffix(".onnx")]
    if path.stem == "checkpoint":
        candidates += [
            *saved_checkpoints(folder),
            folder.parent / f"{folder.name}.onnx",
            *_final_model_by_status(folder),
            *reversed(numbered_checkpoints(folder, ".onnx")),
        ]
    return next(filter(Path.is_file, candidates), path)


def _final_model_by_status(folder: Path) -> list[Path]:
    """Returns the numbered model of the step at which `training_status.json` says that the behavior ended."""
    try:
        status = json.loads(RunFolder(folder.parent).status.read_bytes())
        return [folder / f"{folder.name}-{int(status[folder.name]['final_checkpoint']['steps'])}.onnx"]
    except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return []
