"""Several runs of one behavior: which are seeds of one config, how they rank, and in what they differ."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxagents.metrics.intervals import margin_of_mean
from jaxagents.report.stored_run import StoredRun
from jaxagents.report.verdict import final_value

_OF_EVERY_BEHAVIOR = "environment_parameters", "env_settings", "engine_settings"
_INCIDENTAL = "env_settings.seed", "env_settings.base_port", "sampler_parameters.seed"  # As keys end.


class Group(NamedTuple):
    """Runs with the same settings but for their seeds."""

    label: str
    runs: list[StoredRun]
    settings: dict[str, str]  # By dotted key.
    steps: int  # Of the run that got furthest.
    final_return: float | None  # The mean of the runs'.
    margin: float | None  # Half the width of its 95% interval, if there are several.


def run_names(runs: Sequence[StoredRun]) -> dict[Any, str]:
    """Returns the shortest ends of the runs' paths that tell them apart, by path."""
    parts = [run.path.resolve().parts for run in runs]
    length = 1
    while len({each[-length:] for each in parts}) < len(set(parts)):
        length += 1
    return {run.path: "/".join(each[-length:]) for run, each in zip(runs, parts, strict=True)}


def ranked_groups(runs: Sequence[StoredRun], behavior: str) -> list[Group]:
    """The best comes first. A run whose settings are unknown stands alone."""
    names = run_names(runs)
    alike: dict[object, list[StoredRun]] = {}
    for run in runs:
        if behavior in run.curves:
            settings = settings_of(run, behavior)
            alike.setdefault((run.trainer, *sorted(settings.items())) if settings else run.path, []).append(run)
    groups = [_group(members, behavior, [names[run.path] for run in members]) for members in alike.values()]
    return sorted(groups, key=lambda group: np.inf if group.final_return is None else -group.final_return)


def differing_keys(groups: Sequence[Group]) -> list[str]:
    known = [group.settings for group in groups if group.settings]
    keys = dict.fromkeys(key for settings in known for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in known}) > 1]


def settings_of(run: StoredRun, behavior: str) -> dict[str, str]:
    """Returns what bears on one behavior's training, as text by dotted key."""
    if not run.settings:
        return {}
    listed = run.settings.get("behaviors")
    entry = (listed.get(behavior) if isinstance(listed, Mapping) else None) or run.settings.get("default_settings")
    shared = {key: run.settings.get(key) for key in _OF_EVERY_BEHAVIOR}
    flat = dict([*_flattened("", entry), *_flattened("", shared)])
    return {key: value for key, value in flat.items() if not key.endswith(_INCIDENTAL)}


def _flattened(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flattened(f"{key}.{name}" if key else name, inner)
    elif isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        for index, inner in enumerate(value):
            yield from _flattened(f"{key}[{index}]", inner)
    elif value is not None:
        yield key, value if isinstance(value, str) else json.dumps(value)


def _group(runs: list[StoredRun], behavior: str, names: list[str]) -> Group:
    finals = np.array([final for run in runs if (final := final_value(run.curves[behavior])) is not None])
    stem = _common_stem(names) if len(names) > 1 else ""
    return Group(
        label=f"{stem}* ({len(names)} runs)" if stem else ", ".join(names),
        runs=runs,
        settings=settings_of(runs[0], behavior),
        steps=max(run.steps[behavior] for run in runs),
        final_return=float(finals.mean()) if len(finals) else None,
        margin=float(margin_of_mean(finals)) if len(finals) > 1 else None,
    )


def _common_stem(names: list[str]) -> str:
    alike = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in alike)
