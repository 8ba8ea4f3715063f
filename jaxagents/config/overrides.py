"""`--set KEY=VALUE`: changing a config by dotted paths, before it is checked like any other."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import Block, suggestion
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import MAX_DEPTH, read_value
from jaxagents.errors import ConfigError

Overrides: TypeAlias = Mapping[str, Any] | Iterable[str]  # The latter are as typed.


def as_mapping(overrides: Overrides | None, flag: str = "--set") -> dict[str, Any]:
    """Reads what was typed as KEY=VALUE. Of a repeated key, the last value counts."""
    if overrides is None or isinstance(overrides, Mapping):
        return dict(overrides or {})
    values: dict[str, Any] = {}
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = (part.strip() for part in str(text).partition("="))
        if not (equals and key and value):
            raise ConfigError(f"{flag} is {text!r}, but needs the form KEY=VALUE, without spaces or else in quotes.")
        values.pop(key, None)
        values[key] = read_value(value, f"{flag} {key}")
    return values


def apply(config: Block, key: str, value: Any, place: str) -> None:
    """Sets the key in the block. A behavior's setting goes to every entry, unless the key begins with a behavior."""
    for path in _paths(config, key, place):
        if len(path) > MAX_DEPTH or not all(path):
            raise ConfigError(f"{place}: {key!r} is not a dotted path, such as hyperparameters.learning_rate.")
        block = config
        for name in path[:-1]:
            inner = Block(path=block.path_to(name), place=place) if block.get(name) is None else block[name]
            if not isinstance(inner, Block):
                raise ConfigError(f"{place}: {block.path_to(name)} holds no settings, so {key} cannot be set.")
            block.places.setdefault(name, place if block.get(name) is None else block.place)
            block[name] = inner = inner.holding(inner)  # Another entry may share it.
            block = inner
        block[path[-1]] = Block.of(value, block.path_to(path[-1]), place)
        block.places[path[-1]] = place


def _paths(config: Block, key: str, place: str) -> list[list[str]]:
    listed = list(config.child("behaviors"))
    has_defaults = config.get("default_settings") is not None
    first, *rest = key.split(".")
    if first in BehaviorSettings.model_fields:
        entries = [["behaviors", name] for name in listed]
        if has_defaults or not listed:
            entries.append(["default_settings"])
        return [[*entry, first, *rest] for entry in entries]
    if first in RunSettings.model_fields and first != "behaviors":
        return [[first, *rest]]

    named = key.removeprefix("behaviors.")
    if named in listed:
        raise ConfigError(f"{place}: {key} is a whole behavior. Name one of its settings, as in {key}.max_steps.")
    for name in sorted(listed, key=len, reverse=True):  # A name may hold dots.
        if named.startswith(f"{name}."):
            return [["behaviors", name, *named.removeprefix(f"{name}.").split(".")]]
    parts = named.split(".")
    start = next((index for index, part in enumerate(parts) if index and part in BehaviorSettings.model_fields), 0)
    name = ".".join(parts[:start])
    if name and has_defaults and (first == "behaviors" or not suggestion(first, BehaviorSettings.model_fields)):
        return [["behaviors", name, *parts[start:]]]
    if name or first == "behaviors":
        fix = suggestion(name, listed) or f" It has: {', '.join(listed) or 'none'}."
        raise ConfigError(f"{place}: the config has no behavior {name or parts[0]!r}.{fix}")
    raise ConfigError(f"{place}: {first} is not a setting of a behavior or of the run.{_fix(first, rest)}")


def _fix(first: str, rest: list[str]) -> str:
    fields = [*BehaviorSettings.model_fields, *RunSettings.model_fields]
    homes = "" if rest else BehaviorSettings.explain_unknown(first, Block())
    if "belongs under" in homes:
        return homes.replace("; check the indentation", ", so begin the key with that and a dot")
    return suggestion(first, fields) or " A key is a dotted path, such as hyperparameters.learning_rate."
