"""A mapping of settings that remembers where each of its keys was written."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from jaxagents.errors import ConfigError
from jaxagents.log import logger


class SettingError(ConfigError):
    """A fault in one setting. `place` is its file and line, and `block_place` those of the block that holds it."""

    key = place = block_place = ""


class Block(dict[str, Any]):
    """`path` is the block's dotted key, `place` its file and line, and `places` those of its keys."""

    def __init__(self, items: Mapping[str, Any] | None = None, path: str = "", place: str = "") -> None:
        super().__init__(items or {})
        self.path, self.place = path, place
        self.places: dict[str, str] = {}

    @classmethod
    def of(cls, value: Any, path: str = "", place: str = "") -> Any:
        """Plain data, with a block for each of its mappings."""
        if isinstance(value, Mapping) and not isinstance(value, Block):
            block = cls(path=path, place=place)
            block.update((str(key), cls.of(item, block.path_to(key), place)) for key, item in value.items())
            return block
        if isinstance(value, list | tuple):
            return [cls.of(item, f"{path}[{index}]", place) for index, item in enumerate(value)]
        return value

    def path_to(self, key: str) -> str:
        return ".".join(filter(None, (self.path, str(key))))

    def holding(self, items: Mapping[str, Any]) -> Self:
        """A block at the same place with other contents."""
        block = type(self)(items, self.path, self.place)
        block.places = dict(self.places)
        return block

    def child(self, key: str) -> "Block":
        """The block under `key`, or an empty one if the key is absent."""
        value = self.get(key, Block(path=self.path_to(key), place=self.place))
        if value is None:
            raise self.error(key, "has nothing under it. Indent its settings below it, or write {} for the defaults.")
        if not isinstance(value, Block):
            raise self.error(key, f"needs 'key: value' lines indented below it, but holds {shorten(value)}.")
        return value

    def choice(self, key: str, choices: Collection[str], default: str | None = None, advice: str = "") -> str:
        """The value of `key`, which must be one of the `choices`. The `advice` is for one that resembles none."""
        name = self.get(key, default)
        if not isinstance(name, str) or name not in choices:
            found = "is missing" if name is None else f"is {shorten(name)}"
            fix = suggestion(str(name), choices) or advice
            raise self.error(key, f"{found}, but should be one of {', '.join(choices)}.{fix}")
        return name

    def over(self, base: Mapping[str, Any]) -> Self:
        """This block laid over `base`, mapping by mapping at every depth."""
        merged = self.holding(Block.of(dict(base), self.path, self.place))
        merged.places = {**getattr(base, "places", {}), **self.places}
        for key, value in self.items():
            both = isinstance(value, Block) and isinstance(base.get(key), Mapping)
            merged[key] = value.over(base[key]) if both else value
        return merged

    def error(self, key: str, text: str) -> ConfigError:
        error = SettingError(self._message(key, text))
        error.key = key
        error.place = self.places.get(key, self.place)
        error.block_place = self.place
        return error

    def warn(self, key: str, text: str) -> None:
        logger.warning(self._message(key, text))

    def _message(self, key: str, text: str) -> str:
        place = self.places.get(key, self.place)
        return f"{place}{': ' if place else ''}{self.path_to(key) or 'The configuration'} {text}"


def shorten(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` could be a misspelling of."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[close[0]] if close else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = closest(word, choices)
    return f" Did you mean {close!r}?" if close else ""
