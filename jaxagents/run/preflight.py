"""What a valid config needs from this machine and this version."""

from collections.abc import Callable, Iterator
from pathlib import Path

from jaxagents.config.settings import RunSettings
from jaxagents.errors import JaxAgentsError
from jaxagents.run import start
from jaxagents.run.assemble import refusals
from jaxagents.run.checkpoint import Checkpoint
from jaxagents.run.devices import find_device
from jaxagents.run.players import player_command


def obstacles(settings: RunSettings) -> Iterator[str]:
    """Why the config might not train here. None of it makes the config invalid."""
    yield from refusals(settings).values()
    yield from _failure("torch_settings.device", find_device, settings.torch_settings.device)
    if settings.env_settings.env_path:
        yield from _failure("env_settings.env_path", player_command, settings.env_settings.env_path)
    yield from _failure("checkpoint_settings", start.require_earlier_run, settings.checkpoint_settings)
    for key, entry in settings.entries.items():
        if entry.init_path and key != "default_settings":
            path = start.initial_checkpoint(key.partition(".")[2], entry, settings.checkpoint_settings)
            yield from _failure(f"{key}.init_path", Checkpoint.read, path)
        for user in (entry.behavioral_cloning, entry.reward_signals.get("gail")):
            if (demo := getattr(user, "demo_path", None)) and not Path(demo).exists():
                yield f"{key}: there is no demonstration at {demo!r}, from the working directory."


def _failure(key: str, attempt: Callable[..., object], argument: object) -> Iterator[str]:
    try:
        attempt(argument)
    except JaxAgentsError as error:
        yield f"{key}: {error}"
