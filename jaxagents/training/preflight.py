"""What a valid config needs from this machine. Each check imports only what the config gives it cause to."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from jaxagents.config.settings import GYM, JAX_LIBRARIES, RunSettings
from jaxagents.errors import DemonstrationError, JaxAgentsError
from jaxagents.results import earlier_run, refusals


def obstacles(settings: RunSettings) -> Iterator[str]:
    """Yields the reasons why the config might not train here. None of them makes the config invalid."""
    yield from _failure("torch_settings.device", _require_device, settings.torch_settings.device)
    yield from _failure("scale_settings.acting_device", _require_device, settings.scale_settings.acting_device)
    if settings.scale_settings.coordinator or settings.scale_settings.distributed:
        from jaxagents.runtime.cluster import require_supported_system

        yield from _failure("scale_settings", require_supported_system, settings.scale_settings)
    if settings.env_settings.env_path and not settings.env_settings.env_path.startswith((GYM, *JAX_LIBRARIES)):
        from jaxagents.training.players import player_command

        yield from _failure("env_settings.env_path", player_command, settings.env_settings.env_path)
    yield from _failure("checkpoint_settings", refusals.require_earlier_run, settings.checkpoint_settings)
    for key, entry in settings.entries.items():
        if entry.init_path and key != "default_settings":
            path = earlier_run.initial_checkpoint(key.partition(".")[2], entry, settings.checkpoint_settings)
            yield from _failure(f"{key}.init_path", earlier_run.require_initial, path)
        for path in set(entry.demo_paths.values()):
            from jaxagents.env.unity.demo_reader import read_recordings

            yield from _failure(key, read_recordings, path, settings.env_settings.float_image_order)


def require_typed_devices(settings: RunSettings, typed: Collection[str]) -> None:
    """Raises before any player starts, and so before one replaces the log of an earlier run's."""
    names = {"device": settings.torch_settings.device, "acting_device": settings.scale_settings.acting_device}
    for flag in names.keys() & set(typed):
        _require_device(names[flag])


def require_demonstrations(settings: RunSettings) -> None:
    """Raises, before any player starts, if a recording is missing or foreign, whichever behaviors the scene has."""
    faults = [
        [fault for path in entry.demo_paths.values() for fault in _failure(key, _skim, path)]
        for key, entry in settings.entries.items()
    ]
    if faults and all(faults) and not settings.checkpoint_settings.inference:
        raise DemonstrationError(faults[0][0])


def _require_device(name: str | None) -> None:
    """Only an accelerator is worth importing JAX for."""
    if name not in (None, "cpu"):
        from jaxagents.runtime.devices import find_device

        find_device(name)


def _skim(path: Path) -> None:
    from jaxagents.env.unity.demo_reader import demo_files, read_summary

    for file in demo_files(path):
        read_summary(file)


def _failure(key: str, attempt: Callable[..., object], *arguments: object) -> Iterator[str]:
    try:
        attempt(*arguments)
    except JaxAgentsError as error:
        yield f"{key}: {error}"
