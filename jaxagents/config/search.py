"""The `tune:` section of a config: the settings that `tune` varies, and their ranges."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import Block, suggestion
from jaxagents.config.section import Number, Section


class Range(Section):
    min: Number
    max: Number
    log: bool = False

    def review(self, block: Block) -> None:
        if self.min >= self.max:
            raise block.error("max", f"is {self.max:g}, but must be more than min, which is {self.min:g}.")
        if self.log and self.min <= 0:
            raise block.error("min", f"is {self.min:g}, but with 'log: true' it must be more than 0.")


Space: TypeAlias = dict[str, Range | list[Any]]  # By a behavior's dotted key.


def read_space(section: Block) -> Space:
    """Takes dotted keys, or keys that are nested as in a behavior's entry."""
    for key in section:
        if (first := key.partition(".")[0]) not in BehaviorSettings.model_fields:
            fix = suggestion(first, BehaviorSettings.model_fields) or " Write it as in hyperparameters.learning_rate."
            raise section.error(key, f"is not the dotted path of a behavior's setting.{fix}")
    return dict(_dimensions(section, ""))


def _dimensions(block: Block, prefix: str) -> Iterator[tuple[str, Range | list[Any]]]:
    for key, value in block.items():
        if isinstance(value, list) and value:
            yield prefix + key, value
        elif not (isinstance(value, Block) and value):
            raise block.error(key, "needs a list of choices, as in [64, 128], or a range, as in {min: 1, max: 8}.")
        elif value.keys() & {*Range.model_fields, "low", "high"}:
            yield prefix + key, Range.model_validate(value)
        else:
            yield from _dimensions(value, f"{prefix}{key}.")
