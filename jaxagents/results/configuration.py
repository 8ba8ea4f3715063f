"""A run's `configuration.yaml`: writing it, resuming from it, and saying what a resume has changed."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxagents.config.auto import AutoSettings
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import Block, shorten
from jaxagents.config.load import load_settings
from jaxagents.config.settings import BUILTIN, GYM, JAX_LIBRARIES, PLAYER, RunSettings
from jaxagents.config.yaml_file import dump_yaml, read_yaml
from jaxagents.errors import ConfigError
from jaxagents.log import logger, silenced
from jaxagents.results.earlier_run import initial_checkpoint
from jaxagents.results.folder import RunFolder, behaviors_in, run_folder
from jaxagents.runtime.atomic import write_atomically
from jaxagents.version import __version__

FORMAT_VERSION = 2  # Version 2 only adds settings and trainers.
_OF_ONE_SITTING = "checkpoint_settings", "scale_settings", "debug"
_LONGEST_HEADER = 200


class EarlierEntry(NamedTuple):
    """The complete settings that a behavior had in the run whose weights it goes on from."""

    folder: str
    values: dict[str, Any]
    resumed: bool


def resumes(flags: Mapping[str, Any]) -> bool:
    return bool(flags.get("resume") or flags.get("load_model"))


def saved_config(flags: Mapping[str, Any], *, env_given: bool) -> Block | None:
    """Returns the settings of the run that the flags resume or watch, or None if there is no such run of ours.

    The folder may be a download, so nothing that it names is launched, imported or joined.
    """
    watched = flags.get("initialize_from") if flags.get("inference") and not resumes(flags) else None
    if not (resumes(flags) or watched):
        return None
    place = {key: flags[key] for key in ("run_id", "results_dir") if key in flags}
    folder = run_folder(load_settings({}, place).checkpoint_settings, watched and str(watched))
    if not behaviors_in(folder.path):
        return None
    if not folder.configuration.is_file():
        logger.warning(f"{folder.configuration} is missing, so the usual settings stand in for those of the run.")
        return None
    saved = read_yaml(folder.configuration)
    _require_known_format(folder.configuration)
    logger.info(f"No config was given, so this uses the run's own: {folder.configuration}.")
    for key in _OF_ONE_SITTING:
        saved.pop(key, None)
    env = saved.child("env_settings")
    if "env_path" not in flags:
        _leave_out_build(env, env_given=env_given)
    elif env.get("env_args") and "env_args" not in flags:
        logger.info(f"The build is given the run's saved arguments, {env['env_args']}. --env-args replaces them.")
    return saved


def resumed_entries(settings: RunSettings) -> dict[str, EarlierEntry]:
    """Returns the entries of the behaviors that a resumed run holds."""
    if not settings.checkpoint_settings.resume:
        return {}
    folder = run_folder(settings.checkpoint_settings)
    names = behaviors_in(folder.path)
    return _entries_in(folder, names, resumed=True) if names else {}


def earlier_entry(name: str, entry: BehaviorSettings, settings: RunSettings) -> EarlierEntry | None:
    """Returns the entry of the run that a behavior resumes or takes its first weights from, if that has one."""
    if resumed := resumed_entries(settings).get(name):
        return resumed
    initial = initial_checkpoint(name, entry, settings.checkpoint_settings)
    if not initial or not initial.exists():
        return None
    # A run's final models lie beside its configuration, and its checkpoints in a folder for each behavior.
    for folder, saved_name in ((initial.parent, initial.stem), (initial.parent.parent, initial.parent.name)):
        if found := _entries_in(RunFolder(folder), [saved_name], resumed=False):
            return found[saved_name]
    return None


def _entries_in(folder: RunFolder, names: Iterable[str], *, resumed: bool) -> dict[str, EarlierEntry]:
    """Leaves out the behaviors for which the folder has no complete settings."""
    if not folder.configuration.is_file():
        return {}
    _require_known_format(folder.configuration)
    with silenced():  # What is odd in the earlier file no longer matters.
        earlier = load_settings(folder.configuration)
    entries = {name: earlier.behaviors.get(name, earlier.default_settings) for name in names}
    return {
        name: EarlierEntry(str(folder.path), entry.model_dump(), resumed)
        for name, entry in entries.items()
        if entry and not isinstance(entry, AutoSettings)
    }


def record(folder: RunFolder, settings: RunSettings, *, seed_was_drawn: bool) -> None:
    """Writes the file. If it holds other settings, their changes are listed and it is kept under another name."""
    if folder.configuration.exists():
        try:
            with silenced():  # What is odd in the earlier file no longer matters.
                changes = list(_changes(load_settings(folder.configuration), settings, seed_was_drawn))
        except ConfigError:
            changes = ["The earlier ones cannot be read."]
        if changes:
            _keep_earlier(folder, changes)
        elif not seed_was_drawn:
            return
    write(folder, settings)


def write(folder: RunFolder, settings: RunSettings) -> None:
    """Writes the file, whatever it held before."""
    resolved = settings.model_dump(exclude={"scale_settings"})
    # These were meant for one sitting: reusing the file must not join, replace or resume a run unasked.
    resolved["checkpoint_settings"] |= {"force": False, "resume": False, "inference": False}
    header = f"# Resolved by jaxagents {__version__}. Configuration format {FORMAT_VERSION}.\n"
    write_atomically(folder.configuration, (header + dump_yaml(resolved)).encode())


def _keep_earlier(folder: RunFolder, changes: list[str]) -> None:
    kept = folder.logs / f"configuration-{max(folder.earlier_configurations(), default=0) + 1}.yaml"
    write_atomically(kept, folder.configuration.read_bytes())
    listed = "".join(f"\n    {change}" for change in changes)
    logger.info(f"This resume changes the run's settings. The earlier ones are kept in {kept}.{listed}")


def _require_known_format(path: Path) -> None:
    with path.open("rb") as file:
        version = re.search(rb"Configuration format (\d+)", file.readline(_LONGEST_HEADER))
    if version and int(version[1]) > FORMAT_VERSION:
        raise ConfigError(f"{path} was written by a newer jaxagents. Upgrade to resume from it.")


def _leave_out_build(env: Block, *, env_given: bool) -> None:
    """Only an environment that runs no code from outside the installed packages is taken from the folder."""
    path = str(env.get("env_path") or "")
    # Gymnasium imports the module in an id such as `module:Name-v0`.
    registered = path.startswith(GYM) and ":" not in path.removeprefix(GYM)
    env.pop("env_args", None)
    if env_given:
        env.pop("env_path", None)
    elif path and not (registered or path.startswith((BUILTIN, PLAYER, *JAX_LIBRARIES))):
        del env["env_path"]
        env.pop("num_envs", None)
        logger.warning(
            f"The run trained on {path!r}, but what only its folder names is never started. To train on it again, "
            "stop and add it as --env. Without that, this waits for the Editor."
        )


def _changes(before: RunSettings, now: RunSettings, seed_was_drawn: bool) -> Iterator[str]:
    names = {**before.behaviors, **now.behaviors}

    def in_effect(settings: RunSettings) -> dict[str, Any]:
        values = settings.model_dump(mode="json", exclude=set(_OF_ONE_SITTING))
        values["behaviors"] = {name: values["behaviors"].get(name, values["default_settings"]) for name in names}
        if seed_was_drawn:
            del values["env_settings"]["seed"]
        return values

    return _differences("", in_effect(before), in_effect(now))


def _differences(key: str, before: Any, now: Any) -> Iterator[str]:
    if before == now:
        return
    if isinstance(before, dict) and isinstance(now, dict):
        for name in {**before, **now}:
            yield from _differences(f"{key}.{name}" if key else name, before.get(name), now.get(name))
    elif key.endswith(".curriculum") and isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for index, lessons in enumerate(zip(before, now, strict=True)):
            yield from _differences(f"{key}[{index}]", *lessons)
    elif isinstance(now, dict) or isinstance(before, dict):
        yield f"{key} is {'new' if before is None else 'gone'}."
    else:
        yield f"{key} was {_shown(before)}, and is {_shown(now)}."


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    return shorten(value) if isinstance(value, list) else str(value)
