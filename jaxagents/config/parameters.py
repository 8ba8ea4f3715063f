"""The settings under `environment_parameters`. Constants and samplers resolve to a curriculum of one lesson."""

import itertools
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import Block, suggestion
from jaxagents.config.section import CountOrZero, Integer, Number, Section, Text

Float32 = Annotated[Number, Field(ge=-3e38, le=3e38)]  # What the wire carries.


class SamplerParameters(Section):
    seed: Integer = -1

    @property
    def numbers(self) -> tuple[float, ...]:
        """All but the seed, flat, in the order that Unity reads them."""
        values = list(self.model_dump(exclude={"seed"}).values())
        return tuple(itertools.chain.from_iterable(values[0]) if isinstance(values[0], list | tuple) else values)


class Constant(SamplerParameters):
    value: Float32 = 0.0


class Uniform(SamplerParameters):
    min_value: Float32 = 0.0
    max_value: Float32 = 1.0

    def review(self, block: Block) -> None:
        if self.min_value > self.max_value:
            raise block.error("min_value", f"is {self.min_value:g}, which exceeds max_value ({self.max_value:g}).")


class Gaussian(SamplerParameters):
    mean: Float32 = 1.0
    st_dev: Annotated[Float32, Field(ge=0)] = 1.0


class MultiRangeUniform(SamplerParameters):
    intervals: list[list[Float32]] = Field(default_factory=lambda: [[0.0, 1.0]])

    def review(self, block: Block) -> None:
        if not self.intervals or any(len(pair) != 2 or pair[0] > pair[1] for pair in self.intervals):
            raise block.error("intervals", "should be a list of [low, high] pairs, such as [[1, 2], [5, 8]].")


SAMPLERS: dict[str, type[Section]] = {
    "constant": Constant,
    "uniform": Uniform,
    "gaussian": Gaussian,
    "multirangeuniform": MultiRangeUniform,
}


class Sampler(Section):
    sampler_type: str
    sampler_parameters: SerializeAsAny[SamplerParameters]

    @classmethod
    def prepare(cls, block: Block) -> None:
        if "sampler_parameters" in block:
            kind = SAMPLERS[block.choice("sampler_type", SAMPLERS)]
            block["sampler_parameters"] = kind.model_validate(block.child("sampler_parameters"))


class _BareNumber(Section):
    value: Float32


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
    measure: Literal["reward", "progress", "group_reward", "elo", "statistic"] = "reward"
    statistic: Text | None = None
    min_lesson_length: CountOrZero = 0
    signal_smoothing: bool = True
    threshold: Number = 0.0
    require_reset: bool = False

    def review(self, block: Block) -> None:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise block.error("threshold", f"is {self.threshold:g}, but progress runs from 0 to 1.")
        if self.measure == "statistic" and not self.statistic:
            raise block.error("statistic", "is required by 'measure: statistic': the name that the scene records.")
        if self.measure != "statistic" and self.statistic is not None:
            raise block.error("statistic", f"needs 'measure: statistic', but the measure is {self.measure}.")

    def check_behavior(
        self, block: Block, behaviors: Mapping[str, BehaviorSettings], defaults: BehaviorSettings | None
    ) -> None:
        if self.behavior not in behaviors:
            text = f"is {self.behavior!r}, which is not under 'behaviors:'"
            fix = suggestion(self.behavior, behaviors)
            if defaults is None:
                choices = f" Name one of: {', '.join(behaviors)}." if behaviors else " Add an entry for it there."
                raise block.error("behavior", f"{text}.{fix or choices}")
            block.warn("behavior", f"{text}, so the lesson cannot end until the scene has that behavior.{fix}")
        entry = behaviors.get(self.behavior, defaults)
        if self.measure == "elo" and entry and not entry.self_play:
            raise block.error("measure", f"is elo, but behavior {self.behavior!r} has no self_play to be rated by.")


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

    @property
    def criteria(self) -> list[CompletionCriteria]:
        """Those of each lesson but the last."""
        return [lesson.completion_criteria for lesson in self.curriculum[:-1] if lesson.completion_criteria]

    def review(self, block: Block) -> None:
        *earlier, (last, last_block) = zip(self.curriculum, block["curriculum"], strict=True)
        for lesson, lesson_block in earlier:
            if lesson.completion_criteria is None:
                raise lesson_block.error("completion_criteria", "is required on every lesson but the last.")
        if last.completion_criteria is not None:
            last_block.warn("completion_criteria", "has no effect on the last lesson.")


def read_parameter(
    parameters: Block, name: str, behaviors: Mapping[str, BehaviorSettings], defaults: BehaviorSettings | None
) -> Parameter:
    entry: Any = parameters[name]
    if not name.isascii():
        raise parameters.error(name, "has a name that is not ASCII, which is all that Unity can read. Rename it.")
    if isinstance(entry, Block) and not {"sampler_type", "sampler_parameters"} & set(entry):
        parameter = Parameter.model_validate(entry)
        for criteria, lesson in zip(parameter.criteria, entry["curriculum"], strict=False):
            criteria.check_behavior(lesson["completion_criteria"], behaviors, defaults)
        return parameter
    return Parameter.model_validate({"curriculum": [{"name": name, "value": _sampler(parameters, name).model_dump()}]})
