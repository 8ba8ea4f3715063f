"""Finding a behavior's entry in the config."""

from collections.abc import Iterable

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import closest
from jaxagents.config.settings import RunSettings
from jaxagents.errors import ConfigError
from jaxagents.log import logger


def entry_for(name: str, scene: list[str], settings: RunSettings) -> BehaviorSettings:
    """`scene` names all behaviors so far, for the message if the config has none of this name."""
    listed = settings.behaviors
    if name in listed:
        return listed[name]
    unmatched = [entry for entry in listed if entry not in scene]
    sides = f"The scene has: {quoted(scene)}. The config has: {quoted(listed)}."
    if close := closest(name, unmatched):
        sides += f" Is {close!r} meant to be {name!r}?"
    if settings.default_settings is None:
        raise ConfigError(
            f"The config has no entry for behavior {name!r}. {sides} Make the key under 'behaviors:' equal to the "
            "Behavior Name in Unity, or add 'default_settings:'."
        )
    if unmatched:
        logger.warning(f"Behavior {name!r} is not listed, so it uses default_settings. {sides}")
    return settings.default_settings


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
