"""The trainers, reward signals and callbacks that a run can use by name, the user's own among them."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax.numpy as jnp
import optax
import pydantic

from jaxagents.algos.algorithm import Algorithm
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
from jaxagents.run.statistics import Callback

Registered = TypeVar("Registered")
_OUR_TRAINERS: dict[str, type[Algorithm]] = {"ppo": PPO, "sac": SAC, "poca": POCA}
_OUR_SIGNALS: dict[str, type[Signal]] = {kind.name: kind for kind in (Extrinsic, Curiosity, GAIL, RND)}
_SETTING_TYPES = {"float": Number, "int": Integer, "bool": bool, "str": Text}
_NOT_HYPERPARAMETERS = {
    "gamma",
    "strength",
    "signal_rates",
    "cloning_rate",
    "actor_share",
    "time_horizon",
    "sequence_length",
}

TRAINERS, SIGNALS = dict(_OUR_TRAINERS), dict(_OUR_SIGNALS)
CALLBACKS: dict[str, Callback] = {}


def register(name: str) -> Callable[[Registered], Registered]:
    """A decorator. It makes a subclass of a trainer a `trainer_type`, and a `Signal` a key of `reward_signals`.

    The fields that such a dataclass adds, if they are floats, whole numbers, booleans or text, become its settings.
    A function becomes a callback of every run. Registering a name again replaces what it stood for.
    """
    if not isinstance(name, str) or not name.isidentifier() or name in (*_OUR_TRAINERS, *_OUR_SIGNALS, "cloning"):
        raise ConfigError(f"Cannot register under {name!r}. Write @register('a_name'), with a name of your own.")

    def add(kind: Any) -> Any:
        if not hasattr(kind, "__mro__"):
            CALLBACKS[name] = kind
        elif issubclass(kind, Signal):
            base = behavior.LearnedSignal if issubclass(kind, LearnedSignal) else behavior.RewardSignal
            behavior.SIGNALS[name], SIGNALS[name] = (
                _settings(kind, behavior.GAILSignal if issubclass(kind, GAIL) else base),
                kind,
            )
            kind.name = name
        elif parents := [key for key, ours in _OUR_TRAINERS.items() if issubclass(kind, ours)]:
            behavior.TRAINERS[name], TRAINERS[name] = _settings(kind, behavior.TRAINERS[parents[0]]), kind
        else:
            raise ConfigError(f"Cannot register {kind.__name__}: it must be a subclass of PPO, SAC, POCA or Signal.")
        return kind

    return add


def given_fields(kind: Any, settings: Section) -> Mapping[str, Any]:
    """The settings that a dataclass has fields for."""
    return {
        field.name: getattr(settings, field.name)
        for field in dataclasses.fields(kind)
        if field.name in type(settings).model_fields
    }


def _settings(kind: Any, base: Any) -> Any:
    _require_sound(kind)
    ours, added = {field.name for field in dataclasses.fields(Algorithm)}, dict[str, Any]()
    for field in dataclasses.fields(kind):
        known, annotation = base.model_fields.get(field.name), getattr(field.type, "__name__", str(field.type))
        if field.name not in ours and annotation in _SETTING_TYPES:
            default = ... if field.default is dataclasses.MISSING else field.default
            added[field.name] = known.rebuild_annotation() if known else _SETTING_TYPES[annotation], default
    return pydantic.create_model(f"Own{kind.__name__}Settings", __base__=base, **added)


def _require_sound(kind: Any) -> None:
    """Refuses what would otherwise be ignored, or would train the wrong way."""
    fields, declared = {field.name: field for field in dataclasses.fields(kind)}, inspect.get_annotations(kind)
    if "__dataclass_fields__" not in vars(kind) and declared:
        raise ConfigError(f"{kind.__name__} declares fields, so put @dataclass(frozen=True) right above the class.")
    for name in sorted(set(vars(kind)) & set(fields) - set(declared)):
        raise ConfigError(f"{kind.__name__}.{name} is a field, so it needs a type, and the class needs @dataclass.")
    if issubclass(kind, SAC) and kind.loss is SAC.loss and kind.update is SAC.update:
        for name in sorted({"actor_loss", "targets"} & set(dir(kind))):
            raise ConfigError(f"{kind.__name__}.{name} would never be called: SAC has no such hook. Override loss.")
    if issubclass(kind, Algorithm):
        for name in sorted(_NOT_HYPERPARAMETERS & set(fields)):
            raise ConfigError(f"{kind.__name__}.{name} has the name of another setting. Rename the field.")
        if isinstance(optimizer := fields["optimizer"].default, optax.GradientTransformation):
            ones = {"actor": jnp.ones(1), "critic": jnp.ones(1)}
            if optimizer.update(ones, optimizer.init(ones), ones)[0]["actor"] < 0:
                raise ConfigError(
                    f"{kind.__name__}.optimizer has a learning rate and a sign of its own, so it would climb the "
                    "loss. Give only the direction, such as optax.scale_by_adam() for optax.adam(...)."
                )
