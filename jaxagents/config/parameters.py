"""The settings under `environment_parameters`. Constants and samplers resolve to a curriculum of one lesson."""

from typing import Any, Literal

from pydantic import Field, SerializeAsAny

from jaxagents.config.behavior import choose
from jaxagents.config.block import Block
from jaxagents.config.section import CountOrZero, Integer, Number, Rate, Section, Text


class SamplerParameters(Section):
    seed: Integer = -1


class Constant(SamplerParameters):
    value: Number = 0.0


class Uniform(SamplerParameters):
    min_value: Number = 0.0
    max_value: Number = 1.0

    def review(self, block: Block) -> None:
        if self.min_value > self.max_value:
            raise block.error("min_value", f"is {self.min_value:g}, which exceeds max_value ({self.max_value:g}).")


class Gaussian(SamplerParameters):
    mean: Number = 1.0
    st_dev: Rate = 1.0


class MultiRangeUniform(SamplerParameters):
    intervals: list[list[Number]] = Field(default_factory=lambda: [[0.0, 1.0]])

    def review(self, block: Block) -> None:
        if not self.intervals or any(len(pair) != 2 or pair[0] > pair[1] for pair in self.intervals):
            raise block.error("intervals", "should be a list of [low, high] pairs, such as [[1, 2], [5, 8]].")


SAMPLERS = {"constant": Constant, "uniform": Uniform, "gaussian": Gaussian, "multirangeuniform": MultiRangeUniform}


class Sampler(Section):
    sampler_type: str
    sampler_parameters: SerializeAsAny[SamplerParameters]

    @classmethod
    def prepare(cls, block: Block) -> None:
        if "sampler_parameters" in block:
            kind = choose(block, "sampler_type", SAMPLERS)
            block["sampler_parameters"] = kind.model_validate(block.child("sampler_parameters"))


class _BareNumber(Section):
    value: Number


def _sampler(block: Block, key: str) -> Sampler:
    """The sampler under `key`, where a bare number stands for a constant."""
    if isinstance(block[key], Block):
        return Sampler.model_validate(block[key])
    bare = Block({"value": block[key]}, block.path_to(key).removesuffix(".value"), block.places.get(key, block.place))
    value = _BareNumber.model_validate(bare).value
    return Sampler.model_validate({"sampler_type": "constant", "sampler_parameters": {"value": value}})


class CompletionCriteria(Section):
    lenient = True
    behavior: Text
    measure: Literal["reward", "progress"] = "reward"
    min_lesson_length: CountOrZero = 0
    signal_smoothing: bool = True
    threshold: Number = 0.0
    require_reset: bool = False

    def review(self, block: Block) -> None:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise block.error("threshold", f"is {self.threshold:g}, but progress runs from 0 to 1.")


class Lesson(Section):
    name: Text
    value: Sampler
    completion_criteria: CompletionCriteria | None = None

    @classmethod
    def prepare(cls, block: Block) -> None:
        if "value" in block:
            block["value"] = _sampler(block, "value")


class Parameter(Section):
    curriculum: list[Lesson] = Field(min_length=1)

    def review(self, block: Block) -> None:
        *earlier, (last, last_block) = zip(self.curriculum, block["curriculum"], strict=True)
        for lesson, lesson_block in earlier:
            if lesson.completion_criteria is None:
                raise lesson_block.error("completion_criteria", "is required on every lesson but the last.")
        if last.completion_criteria is not None:
            last_block.warn("completion_criteria", "has no effect on the last lesson.")


def read_parameter(parameters: Block, name: str) -> Parameter:
    entry: Any = parameters[name]
    if isinstance(entry, Block) and not {"sampler_type", "sampler_parameters"} & (set(entry) - {"curriculum"}):
        return Parameter.model_validate(entry)
    return Parameter.model_validate({"curriculum": [{"name": name, "value": _sampler(parameters, name).model_dump()}]})
