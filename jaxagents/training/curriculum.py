"""Which lesson each environment parameter is in, and when it moves on."""

import collections
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxagents.config.block import suggestion
from jaxagents.config.parameters import CompletionCriteria, Parameter, Sampler
from jaxagents.config.settings import RunSettings
from jaxagents.env.parameters import Distribution, Parameters
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.metrics import statistics
from jaxagents.metrics.statistics import Window

_SMOOTHING = 0.25  # The weight of the past.
_TAGS = {"reward": statistics.REWARD, "group_reward": statistics.GROUP_REWARD}


class Standing(NamedTuple):
    """How far a behavior has come."""

    progress: float
    elo: float | None


class Change(NamedTuple):
    reset: bool


class Curriculum:
    """Holds each parameter's lesson. `saved` are the `notes` of each checkpoint that the run resumes from."""

    def __init__(self, settings: RunSettings, saved: Iterable[Mapping[str, Any]], *, announce: bool = True) -> None:
        self._parameters = settings.environment_parameters or {}
        self._seed = settings.env_settings.seed
        self.lessons = dict.fromkeys(self._parameters, 0)
        self._dormant: dict[str, Any] = {}  # The lessons of parameters that the config lacks for now.
        missing = []
        for name, (index, title) in (item for notes in saved for item in notes.items()):
            if name not in self._parameters:
                self._dormant |= {name: [index, title]} if index else {}
            elif (place := self._find(name, index, title)) is not None:
                self.lessons[name] = max(self.lessons[name], place)  # Behaviors save at different times.
            elif index:
                missing.append(f"lesson {index} of {name!r}, {title!r}")
        if missing:
            raise ConfigError(
                f"Cannot resume: the run had reached {' and '.join(dict.fromkeys(missing))}, and the config has no "
                "such lesson. Put it back, or use --initialize-from under a new --run-id."
            )
        for name, (_, title) in self._dormant.items():
            logger.warning(f"Parameter {name!r} was in lesson {title!r}, but the config lacks it, so it is not sent.")
        self._windows = _windows(self._parameters)
        self._standings: dict[str, Callable[[], Standing]] = {}
        self._smoothed: dict[str, tuple[float, int]] = {}  # And how many values its window had seen by then.
        self._descriptions = 0
        self._warned: set[str] = set()
        if announce:
            self.announce()

    def announce(self) -> None:
        """Says which lesson each parameter is in, and its value."""
        for name in self._parameters:
            self._announce(name)

    def notes(self) -> dict[str, Any]:
        """Returns the number and the name of each parameter's lesson."""
        return self._dormant | {
            name: [i, self._parameters[name].curriculum[i].name] for name, i in self.lessons.items()
        }

    def enrol(self, behavior: str, standing: Callable[[], Standing]) -> dict[str, Window]:
        """Gives the windows, by tag, that the behavior's statistics should fill with evidence."""
        self._standings[behavior] = standing
        return self._windows.get(behavior, {})

    @property
    def samplers(self) -> dict[str, Sampler]:
        """The samplers of the current lessons."""
        return {name: self._parameters[name].curriculum[index].value for name, index in self.lessons.items()}

    def describe(self, host: int = 0) -> Parameters:
        """Returns the parameters for one player. Each call gives other seeds, so that no two draw the same values."""
        unseeded = itertools.count(self._seed)
        described = {}
        for name, parameter in self._parameters.items():
            given = [lesson.value.sampler_parameters.seed for lesson in parameter.curriculum]
            seed = [next(unseeded) if seed == -1 else seed for seed in given][self.lessons[name]] % (1 << 31)
            if self._descriptions or host:
                seed = int(np.random.default_rng([seed, self._descriptions, host]).integers(1 << 31))
            sampler = self.samplers[name]
            described[name] = Distribution(sampler.sampler_type, sampler.sampler_parameters.numbers, seed)
        self._descriptions += 1
        return described

    def advance(self) -> Change | None:
        """Moves each parameter whose criteria are met by one lesson. Any move empties the evidence for all."""
        passed = {
            name: criteria
            for name, criteria in self._pending().items()
            if (measure := self._measure(name, criteria)) is not None and measure > criteria.threshold
        }
        if not passed:
            return None
        for name in passed:
            self.lessons[name] += 1
            self._announce(name)
        self._smoothed.clear()
        for windows in self._windows.values():
            for window in windows.values():
                window.values.clear()
        return Change(any(criteria.require_reset for criteria in passed.values()))

    def report(self, behavior: str, tags: Iterable[str]) -> None:
        """Says what the lessons that this behavior decides are waiting for, given its summary's tags."""
        for name, criteria in self._pending().items():
            if criteria.behavior not in self._standings:
                logger.warning(f"{self._place(name)} waits for behavior {criteria.behavior!r}, which has not appeared.")
            elif criteria.behavior == behavior:
                measure = self._measure(name, criteria)
                now = self._lacking(criteria) if measure is None else f"now {measure:.3f}"
                wanted = f"{criteria.statistic or criteria.measure} above {criteria.threshold:g}"
                logger.info(f"{self._place(name)} waits for {behavior}'s {wanted}: {now}.")
                self._warn_of_futility(name, criteria, tags)

    def _find(self, name: str, index: int, title: str) -> int | None:
        """Finds a saved lesson by its name, since others may have been added or removed."""
        places = [place for place, lesson in enumerate(self._parameters[name].curriculum) if lesson.name == title]
        return min(places, key=lambda place: abs(place - index), default=None)

    @property
    def finished(self) -> bool:
        """Whether every parameter is in its last lesson."""
        return not self._pending()

    def _pending(self) -> dict[str, CompletionCriteria]:
        remaining = {name: each.criteria[self.lessons[name] :] for name, each in self._parameters.items()}
        return {name: criteria[0] for name, criteria in remaining.items() if criteria}

    def _lacking(self, criteria: CompletionCriteria) -> str | None:
        """Returns the evidence that is still missing, in words."""
        windows = self._windows[criteria.behavior]
        needed = criteria.min_lesson_length
        if (episodes := len(windows[statistics.REWARD].values)) < needed:
            return f"{episodes} of {needed} episodes so far"
        if (tag := _tag(criteria)) and (count := len(windows[tag].values)) < max(needed, 1):
            return f"{count} of {max(needed, 1)} values of {tag!r} so far"
        return None

    def _measure(self, name: str, criteria: CompletionCriteria) -> float | None:
        if criteria.behavior not in self._standings or self._lacking(criteria):
            return None
        if not (tag := _tag(criteria)):
            return getattr(self._standings[criteria.behavior](), criteria.measure)
        window = self._windows[criteria.behavior][tag]
        smoothed, seen = self._smoothed.get(name, (None, 0))
        if window.seen > seen:  # Smooth once for each new piece of evidence, starting from the lesson's first mean.
            mean = sum(window.values) / len(window.values)
            if criteria.signal_smoothing and smoothed is not None:
                mean += _SMOOTHING ** (window.seen - seen) * (smoothed - mean)
            self._smoothed[name] = mean, window.seen
        return self._smoothed[name][0]

    def _warn_of_futility(self, name: str, criteria: CompletionCriteria, tags: Iterable[str]) -> None:
        windows = self._windows[criteria.behavior]
        tag = _tag(criteria)
        text = None
        own = windows[statistics.REWARD]
        group = windows[statistics.GROUP_REWARD]
        if criteria.measure == "reward" and any(group.values) and not any(own.values):
            text = "earns only group rewards, which 'measure: reward' does not see. "
            text += f"Use 'measure: group_reward' for {name!r}."
        elif tag and own.seen and not windows[tag].seen:
            text = f"has ended episodes but given no {tag!r}, which {name!r} waits for."
            text += suggestion(tag, tags) if criteria.statistic else " Its agents are in no group."
        if text and name not in self._warned:
            self._warned.add(name)
            logger.warning(f"{criteria.behavior} {text}")

    def _place(self, name: str) -> str:
        lessons = self._parameters[name].curriculum
        index = self.lessons[name]
        return f"Parameter {name!r}, in lesson {index} ({lessons[index].name}),"

    def _announce(self, name: str) -> None:
        lessons = self._parameters[name].curriculum
        lesson = lessons[self.lessons[name]]
        kind = lesson.value.sampler_type
        given = lesson.value.sampler_parameters
        numbers = ", ".join(f"{key}: {value}" for key, value in given.model_dump(exclude={"seed"}).items())
        value = f"{given.numbers[0]:g}" if kind == "constant" else f"{kind}({numbers})"
        place = f"is in lesson {lesson.name!r} and " if len(lessons) > 1 else ""
        logger.info(f"Parameter {name!r} {place}has value {value}.")


def _tag(criteria: CompletionCriteria) -> str | None:
    """Returns the statistic whose mean is measured, if the measure is a mean."""
    return criteria.statistic or _TAGS.get(criteria.measure)


def _windows(parameters: Mapping[str, Parameter]) -> dict[str, dict[str, Window]]:
    """As in ML-Agents, a behavior's windows all have the largest `min_lesson_length` that names it."""
    by_behavior = collections.defaultdict(list)
    for parameter in parameters.values():
        for lesson in parameter.curriculum:
            if lesson.completion_criteria:
                by_behavior[lesson.completion_criteria.behavior].append(lesson.completion_criteria)
    windows = {}
    for behavior, criteria in by_behavior.items():
        size = max(1, *(each.min_lesson_length for each in criteria))
        windows[behavior] = {tag: Window(size) for tag in {*_TAGS.values(), *filter(None, map(_tag, criteria))}}
    return windows
