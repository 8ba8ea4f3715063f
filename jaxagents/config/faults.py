"""Finding all the faults of a config, where reading it stops at the first."""

import contextlib
import copy
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxagents.config.block import Block, SettingError
from jaxagents.config.load import load_settings
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import read_yaml
from jaxagents.errors import ConfigError
from jaxagents.log import filtered

_MOST_FAULTS = 50


def load_or_list_faults(path: Path, flags: Mapping[str, Any]) -> RunSettings:
    """Does what `load_settings` does, but its error names every fault, in the order of their lines."""
    with _each_line_once():
        try:
            return load_settings(path, flags)
        except SettingError as first:
            errors = {str(error): error for error in (first, *_faults(read_yaml(path), flags))}
    faults = sorted(errors, key=lambda text: _line_of(errors[text]))
    if len(faults) == 1:
        raise ConfigError(faults[0])
    count = f"at least {len(faults)}" if len(faults) >= _MOST_FAULTS else len(faults)
    raise ConfigError("\n    ".join([f"{path} has {count} errors:", *faults]))


def _each_line_once() -> contextlib.AbstractContextManager[None]:
    """Each reading repeats the warnings of the last, and may add some that lay behind an error."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_known = record.getMessage() in said
        said.add(record.getMessage())
        return not is_known

    return filtered(is_new)


def _line_of(error: SettingError) -> int:
    line = error.place.rpartition(":")[2]
    return int(line) if line.isdecimal() else 0


def _faults(root: Block, flags: Mapping[str, Any]) -> Iterator[SettingError]:
    """Takes out each faulty setting and reads the rest again. What fails only for lack of that is passed over."""
    removed: set[tuple[str, str]] = set()  # The place of a block, and the key that it has lost.
    for _ in range(_MOST_FAULTS):
        try:
            load_settings(copy.deepcopy(root), flags)
            return
        except SettingError as error:
            if not _is_consequence(error, removed):
                yield error
            if not _remove(root, error, removed):
                return
        except ConfigError:
            return


def _is_consequence(error: SettingError, removed: set[tuple[str, str]]) -> bool:
    """Whether it is about a key that was taken out, or about a block that has lost some."""
    return (error.block_place, error.key) in removed or (
        error.place != error.block_place and any(place == error.place for place, _ in removed)
    )


def _remove(root: Block, error: SettingError, removed: set[tuple[str, str]]) -> bool:
    """Removes the setting or, if that is missing, the block that lacks it. Returns whether there was one."""
    written = [(block, key) for block in _blocks(root) for key in block if block.places.get(key) == error.place]
    named = [(block, key) for block, key in written if key == error.key]
    for block, key in named or written:
        block.pop(key, None)
        block.places.pop(key, None)
        removed.add((block.place, key))
        if key == "trainer_type":  # Without it, nobody knows which hyperparameters are right.
            block.pop("hyperparameters", None)
    return bool(written)


def _blocks(value: Any) -> Iterator[Block]:
    if isinstance(value, Block):
        yield value
    if isinstance(value, Block | list):
        for item in value.values() if isinstance(value, Block) else value:
            yield from _blocks(item)
