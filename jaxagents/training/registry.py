"""The trainers, reward signals and callbacks that a run can use by name, the user's own among them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import pydantic

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.coefficients import SHARED_COEFFICIENTS
from jaxagents.algos.nsac import NSAC
from jaxagents.algos.poca import POCA
from jaxagents.algos.ppo import PPO
from jaxagents.algos.rewards.curiosity import Curiosity
from jaxagents.algos.rewards.gail import GAIL
from jaxagents.algos.rewards.rnd import RND
from jaxagents.algos.rewards.signal import Extrinsic, LearnedSignal, Signal
from jaxagents.algos.sac import SAC
from jaxagents.config import behavior
from jaxagents.config.section import Integer, Number, Section, Text
from jaxagents.errors import ConfigError
from jaxagents.metrics.statistics import Callback
from jaxagents.results import own_code
from jaxagents.training.plugin_checks import LATER_SETTINGS, require_sound_algorithm, require_sound_class

Registered = TypeVar("Registered")
_OUR_TRAINERS: dict[str, type[Algorithm]] = {"ppo": PPO, "sac": SAC, "poca": POCA, "nsac": NSAC}
_OUR_SIGNALS: dict[str, type[Signal]] = {kind.name: kind for kind in (Extrinsic, Curiosity, GAIL, RND)}
# Programs were free to take "nsac" and "auto" before those were ours, so they still are.
_RESERVED_NAMES = {"ppo", "sac", "poca", *_OUR_SIGNALS, "cloning"}
_SETTING_TYPES = {"float": Number, "int": Integer, "bool": bool, "str": Text}

TRAINERS = dict(_OUR_TRAINERS)
SIGNALS = dict(_OUR_SIGNALS)
CALLBACKS: dict[str, Callback] = {}


def register(name: str) -> Callable[[Registered], Registered]:
    """Returns a decorator that makes an `Algorithm` a `trainer_type`, or a `Signal` a key of `reward_signals`.

    The fields that such a dataclass adds, if they are floats, whole numbers, booleans or text, become its settings.
    So do an algorithm's own coefficients. A function becomes a callback of every run. Registering a name again
    replaces what it stood for.
    """
    if not isinstance(name, str) or not name.isidentifier() or name in _RESERVED_NAMES:
        raise ConfigError(f"Cannot register under {name!r}. Write @register('a_name'), with a name of your own.")

    def add(kind: Any) -> Any:
        if not hasattr(kind, "__mro__"):
            CALLBACKS[name] = kind
        elif issubclass(kind, Signal):
            require_sound_class(kind)
            behavior.SIGNALS[name] = _settings_model(kind, _inherited_signal_settings(kind))
            SIGNALS[name] = _named(kind, name)
        elif issubclass(kind, Algorithm):
            require_sound_algorithm(kind)
            behavior.TRAINERS[name] = _settings_model(kind, _with_coefficients(kind, _inherited_hyperparameters(kind)))
            TRAINERS[name] = kind
            own_code.remember(name, kind.own_parts())
        else:
            raise ConfigError(f"Cannot register {kind.__name__}: it must be a subclass of Algorithm or of Signal.")
        return kind

    return add


def given_fields(kind: Any, settings: Section) -> Mapping[str, Any]:
    """Returns the settings that a dataclass has fields for."""
    return {
        field.name: getattr(settings, field.name)
        for field in dataclasses.fields(kind)
        if field.name in type(settings).model_fields
    }


def settings_for_us(kind: type[Algorithm], hyperparameters: Section) -> dict[str, Any]:
    """Returns the hyperparameters, without those whose name the algorithm has given a meaning of its own."""
    declared = {*kind.Coefficients._fields, *(field.name for field in dataclasses.fields(kind))}
    return hyperparameters.model_dump(exclude=declared & LATER_SETTINGS)


def _inherited_hyperparameters(kind: type[Algorithm]) -> type[Section]:
    """Returns those of the trainer of ours that `kind` extends, or else those of its way of learning."""
    for name, ours in _OUR_TRAINERS.items():
        if issubclass(kind, ours):
            return behavior.OUR_TRAINERS[name]
    return behavior.OnPolicyHyperparameters if kind.on_policy else behavior.ReplayHyperparameters


def _inherited_signal_settings(kind: type[Signal]) -> type[Section]:
    """Returns those of the signal of ours that `kind` extends, so that its defaults carry over."""
    for name, ours in _OUR_SIGNALS.items():
        if issubclass(ours, LearnedSignal) and issubclass(kind, ours):
            return behavior.SIGNALS[name]
    return behavior.LearnedSignal if issubclass(kind, LearnedSignal) else behavior.RewardSignal


def _named(kind: type[Signal], name: str) -> type[Signal]:
    """Returns a signal whose stream has this name. A class keeps its first name, and a subclass takes any other."""
    if "name" not in vars(kind):
        kind.name = name
    return kind if kind.name == name else type(kind.__name__, (kind,), {"name": name})


def _with_coefficients(kind: type[Algorithm], base: type[Section]) -> type[Section]:
    """Adds a setting for each of the algorithm's own coefficients, and for each schedule that it offers."""
    added: dict[str, Any] = {}
    for name, default in kind.Coefficients._field_defaults.items():
        if name not in SHARED_COEFFICIENTS:
            added[name] = _setting(base, name, Number, default)
    for name in kind.schedule_ends:
        added[f"{name}_schedule"] = behavior.ScheduleType, "linear"
    return pydantic.create_model(f"Own{kind.__name__}Coefficients", __base__=base, **added)


def _settings_model(kind: Any, base: type[Section]) -> Any:
    """Adds a setting for each field of the dataclass that has a simple type."""
    ours = {field.name for field in dataclasses.fields(Algorithm)} if issubclass(kind, Algorithm) else set()
    added: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        annotation = getattr(field.type, "__name__", str(field.type))
        if field.name not in ours and annotation in _SETTING_TYPES:
            default = ... if field.default is dataclasses.MISSING else field.default
            added[field.name] = _setting(base, field.name, _SETTING_TYPES[annotation], default)
    return pydantic.create_model(f"Own{kind.__name__}Settings", __base__=base, **added)


def _setting(base: type[Section], name: str, annotation: Any, default: Any) -> tuple[Any, Any]:
    """A setting that `base` already has keeps its range, and gets the new default."""
    known = None if name in LATER_SETTINGS else base.model_fields.get(name)
    return known.rebuild_annotation() if known else annotation, default
