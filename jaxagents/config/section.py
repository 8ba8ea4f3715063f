"""The base of every group of settings: the types of values, unknown keys, and errors that say where and why."""

import math
import os
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import BeforeValidator, Field

from jaxagents.config.block import Block, shorten, suggestion


def _number(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        separated = isinstance(value, str) and re.fullmatch(r"-?\d+([,.'\s]\d+)+", value)
        raise ValueError("should be a number" + (", with a decimal point and no other separator" if separated else ""))
    return number


def _whole_number(value: Any) -> int:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value):
        raise ValueError("should be a whole number without a point, which here could also separate thousands")
    if not (number := _number(value)).is_integer():
        raise ValueError("should be a whole number")
    return int(number)


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, os.PathLike) or type(value) in (int, float) else value


Number = Annotated[float, BeforeValidator(_number)]
Integer = Annotated[int, BeforeValidator(_whole_number)]
Text = Annotated[str, BeforeValidator(_text), Field(pattern=r"^[^\x00]*$")]
Count = Annotated[Integer, Field(ge=1)]
CountOrZero = Annotated[Integer, Field(ge=0)]
Rate = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]


class Section(pydantic.BaseModel):
    """A block of settings. Every fault in one raises a `ConfigError` with its file, line and key."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)
    lenient: ClassVar[bool] = False  # ML-Agents drops unknown keys here, so working files hold some: only warn.

    @classmethod
    def prepare(cls, block: Block) -> None:
        """Fills in derived defaults, and settles keys that are deprecated or whose type depends on another."""

    def review(self, block: Block) -> None:
        """Checks the values against each other."""

    @classmethod
    def explain_unknown(cls, key: str, block: Block) -> str:
        """The likely fix for a key that this section does not have."""
        homes = list(dict.fromkeys(_homes(key)))
        if homes:
            return f" It belongs under {' or '.join(homes)}; check the indentation."
        return suggestion(key, cls.model_fields) or f" The settings here are: {', '.join(cls.model_fields)}."

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _read(cls, data: Any, validate: Any) -> Self:
        if not isinstance(data, Mapping):
            return validate(data)
        block = Block.of(data)
        block = block.holding(block)
        cls.prepare(block)
        for key in [key for key in block if key not in cls.model_fields]:
            shown = "" if key.isprintable() and key == key.strip() else f"({key!r}, with invisible characters) "
            if not cls.lenient:
                raise block.error(key, f"{shown}is not a setting here.{cls.explain_unknown(key, block)}")
            block.warn(key, f"{shown}is not a setting here, and has no effect.{cls.explain_unknown(key, block)}")
        try:
            section = validate(dict(block))
        except pydantic.ValidationError as error:
            faults = error.errors()  # A list that is wrong also fails as a number; its own fault lies deepest.
            fault = max(
                (each for each in faults if each["loc"][0] == faults[0]["loc"][0]), key=lambda each: len(each["loc"])
            )
            raise block.error(str(fault["loc"][0]), _explain(fault)) from None
        section.review(block)
        return section


def _explain(fault: Mapping[str, Any]) -> str:
    value = fault["input"]
    if fault["type"] == "missing":
        return "is required."
    found = "is empty" if value is None else f"is {shorten(value)}"
    if value in ("none", "None") and fault["type"] != "literal_error":
        return f"{found}, which YAML reads as text. For no value, write null."
    match fault["type"]:
        case "model_type" | "dict_type":
            return f"{found}, but needs 'key: value' lines indented below it, or {{}} for the defaults."
        case "bool_parsing" | "bool_type":
            return f"{found}, but should be true or false."
        case "literal_error":
            choices = re.findall(r"'([^']*)'", fault["ctx"]["expected"])
            return f"{found}, but should be {fault['ctx']['expected']}.{suggestion(str(value), choices)}"
    return f"{found}, but {fault['msg'].removeprefix('Value error, ').removeprefix('Input ')}."


def _sections(base: type[Section]) -> Iterator[type[Section]]:
    for section in base.__subclasses__():
        yield section
        yield from _sections(section)


def _holds(annotation: Any, key: str) -> bool:
    """Whether a field of this type takes `key` directly below it."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return any(key in section.model_fields for section in (annotation, *_sections(annotation)))
    return any(_holds(argument, key) for argument in typing.get_args(annotation))


def _homes(key: str) -> Iterator[str]:
    """The blocks in which `key` is a setting."""
    for section in _sections(Section):
        for name, field in section.model_fields.items():
            if name != "default_settings" and _holds(field.annotation, key):
                yield f"an entry of {name}" if typing.get_origin(field.annotation) in (dict, list) else name
