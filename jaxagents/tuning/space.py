"""The settings that are searched if the config has no `tune:` section, and drawing from any space."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from jaxagents.config.behavior import BehaviorSettings, OnPolicyHyperparameters, memory_length
from jaxagents.config.search import Range, Space
from jaxagents.errors import ConfigError

_FEWEST_UPDATES = 20
_DIGITS = 3


def usual_space(settings: BehaviorSettings) -> Space:
    """Leaves out what the trainer lacks. The network stays, so that trials can start from earlier weights."""
    values = settings.hyperparameters.model_dump()
    shortest = memory_length(settings)
    space: Space = {"learning_rate": Range(min=5e-5, max=3e-3, log=True)}
    if isinstance(settings.hyperparameters, OnPolicyHyperparameters):
        sizes = [size for size in (1024, 2048, 4096, 8192, 16384) if size * _FEWEST_UPDATES <= settings.max_steps]
        smallest_buffer = min(sizes, default=values["buffer_size"])
        space |= {
            "buffer_size": sizes,
            "batch_size": [size for size in (128, 256, 512, 1024) if shortest <= size <= smallest_buffer],
            "num_epoch": Range(min=3, max=8),
            "beta": Range(min=3e-4, max=2e-2, log=True),
            "lambd": Range(min=0.8, max=0.97),
        }
    else:
        space |= {
            "batch_size": [size for size in (64, 128, 256) if shortest <= size],
            "steps_per_update": _around(values.get("steps_per_update", 1), 2),
            "tau": _around(values.get("tau") or 0.005, 4, highest=1),
            "init_entcoef": Range(min=0.01, max=1, log=True),
            "n_step": list(range(1, min(4, settings.time_horizon) + 1)),
        }
    usual: Space = {f"hyperparameters.{key}": each for key, each in space.items() if key in values and each}
    if "extrinsic" in settings.reward_signals:
        usual["reward_signals.extrinsic.gamma"] = [0.95, 0.98, 0.99, 0.995]
    return usual


def faults_of(
    space: Space, settings: BehaviorSettings, changed: Callable[[str, Any], BehaviorSettings]
) -> Iterator[str]:
    """Tries each choice, and the ends of each range. `changed` loads the behavior's settings with one key set."""
    whole = whole_keys(space, settings)
    for key, dimension in space.items():
        values = examples(dimension, whole=key in whole)
        if key == "max_steps":
            yield "tune: max_steps cannot be searched, since trials are compared at equal steps."
        elif not isinstance(dimension, list) and values[0] > values[1]:
            yield f"tune: the range of {key} holds no whole number."
        else:
            try:
                first, *others = (changed(key, value).model_dump() for value in values)
            except ConfigError as error:
                yield f"tune: {key} gives an invalid config. {str(error).removeprefix('--set: ')}"
            else:
                if others and all(entry == first for entry in others):
                    yield f"tune: {key} changes no setting. Check its spelling, and its values."


def examples(dimension: Range | list[Any], *, whole: bool) -> list[Any]:
    """Returns the choices, or the ends of the range."""
    if isinstance(dimension, list):
        return dimension
    return [math.ceil(dimension.min), math.floor(dimension.max)] if whole else [dimension.min, dimension.max]


def whole_keys(space: Space, settings: BehaviorSettings) -> set[str]:
    """Returns the keys whose settings are whole numbers."""

    def is_whole(key: str) -> bool:
        *path, last = key.split(".")
        block: Any = settings
        for name in path:
            block = block.get(name) if isinstance(block, dict) else getattr(block, name, None)
        field = getattr(type(block), "model_fields", {}).get(last)
        return field is not None and "int" in re.findall(r"\w+", repr(field.annotation))

    return set(filter(is_whole, space))


def draw(trial: Any, space: Space, whole: set[str]) -> dict[str, Any]:
    """Asks an Optuna trial for its settings. Numbers are rounded, so that the config that is written reads well."""
    settings = {}
    for key, dimension in space.items():
        if isinstance(dimension, list):  # Optuna stores only plain choices, and ours may be lists.
            settings[key] = json.loads(trial.suggest_categorical(key, [json.dumps(each) for each in dimension]))
        elif key in whole:
            settings[key] = trial.suggest_int(key, *examples(dimension, whole=True), log=dimension.log)
        else:
            value = trial.suggest_float(key, dimension.min, dimension.max, log=dimension.log)
            digits = _DIGITS + max(0, math.floor(math.log10(abs(value) / (dimension.max - dimension.min) or 1)))
            settings[key] = min(max(float(f"{value:.{digits}g}"), dimension.min), dimension.max)
    return settings


def _around(value: float, factor: float, highest: float = math.inf) -> Range:
    return Range(min=value / factor, max=min(value * factor, highest), log=True)
