"""Refusing a user's class if part of it would be ignored, or if it would train the wrong way."""

import dataclasses
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.coefficients import SHARED_COEFFICIENTS
from jaxagents.algos.learning import ADAM
from jaxagents.algos.on_policy import OnPolicyAlgorithm
from jaxagents.algos.sac import SAC
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.nets.architecture import OWN_PARTS
from jaxagents.training.update_schedule import UpdateSchedule

# A field can give `max_grad_norm` another default, since that is a hyperparameter. These are not.
_RESERVED_NAMES = {
    "gamma",
    "strength",
    "signal_rates",
    "cloning_rate",
    "actor_share",
    "time_horizon",
    "sequence_length",
}
# Programs were free to use these names before they were settings of ours. A class that declares one has it to itself.
LATER_SETTINGS = {"scale_returns", "target_kl", "refresh_advantages", "gamma_schedule", "full_pace_steps", "recency"}
# The settings of the update schedule that no coefficient may be named after.
_SCHEDULE_NAMES = set(UpdateSchedule._fields) - LATER_SETTINGS
_MOST_PROBING_STEPS = 100_000


def require_sound_class(kind: Any) -> None:
    """Raises if a class has attributes that look like fields, but that its dataclass would not see."""
    fields = {field.name for field in dataclasses.fields(kind)}
    declared = inspect.get_annotations(kind)
    if "__dataclass_fields__" not in vars(kind) and declared:
        raise ConfigError(f"{kind.__name__} declares fields, so put @dataclass(frozen=True) right above the class.")
    if untyped := sorted(set(vars(kind)) & fields - set(declared)):
        raise ConfigError(
            f"{kind.__name__}.{untyped[0]} is a field, so it needs a type, and the class needs @dataclass."
        )


def require_sound_algorithm(kind: type[Algorithm]) -> None:
    require_sound_class(kind)
    name = kind.__name__
    if missing := sorted(kind.__abstractmethods__):
        raise ConfigError(f"{name} lacks what every algorithm of its kind needs. Define {' and '.join(missing)}.")
    if kind.on_policy != issubclass(kind, OnPolicyAlgorithm):
        raise ConfigError(f"{name} sets on_policy. Remove that, and extend OnPolicyAlgorithm or Algorithm instead.")
    keeps_sacs_loss = issubclass(kind, SAC) and kind.loss is SAC.loss and kind.update is SAC.update
    if keeps_sacs_loss and (hooks := sorted({"actor_loss", "targets"} & set(dir(kind)))):
        raise ConfigError(f"{name}.{hooks[0]} would never be called: SAC has no such hook. Override loss.")
    if inspect.isfunction(kind.batch_needs):
        raise ConfigError(f"{name}.batch_needs is a method. Put @property right above it.")
    for method in OWN_PARTS.values():
        if inspect.isfunction(inspect.getattr_static(kind, method)) and method != "encoder":
            raise ConfigError(f"{name}.{method} is called without an instance. Put @staticmethod right above it.")
    _require_sound_coefficients(kind)
    for field in dataclasses.fields(kind):
        if field.name in _RESERVED_NAMES:
            raise ConfigError(f"{name}.{field.name} has the name of another setting. Rename the field.")
        if field.name in ("deterministic", "signals", "cloning") and field.name in inspect.get_annotations(kind):
            logger.warning(f"{name}.{field.name} has no effect on a run, which takes it from the config.")
        if (optimizer := default_optimizer(field)) and optimizer is not ADAM and _climbs(optimizer):
            fault = f"{name}.{field.name} has a learning rate and a sign of its own, so"
            fix = "Give only the direction, such as optax.scale_by_adam() for optax.adam(...)."
            if field.name == "optimizer":
                raise ConfigError(f"{fault} it would climb the loss. {fix}")
            # The user's own code may apply any other in the way that optax does.
            logger.warning(f"{fault} descend and gradient_step would climb the loss with it. {fix}")


def _require_sound_coefficients(kind: type[Algorithm]) -> None:
    name = kind.__name__
    fields = set(getattr(kind.Coefficients, "_fields", ()))
    if not fields > SHARED_COEFFICIENTS.keys():
        raise ConfigError(f"{name}.Coefficients must be made by coefficients_with(...).")
    own = fields - SHARED_COEFFICIENTS.keys()
    if taken := sorted(own & _SCHEDULE_NAMES):
        raise ConfigError(f"The coefficient {taken[0]} of {name} has the name of another setting. Rename it.")
    for parent in (each for each in kind.__mro__[1:] if issubclass(each, Algorithm)):
        for attribute, lacking in (
            ("Coefficients", set(parent.Coefficients._fields) - fields),
            ("schedule_ends", set(parent.schedule_ends) - set(kind.schedule_ends)),
        ):
            if lacking:
                raise ConfigError(
                    f"{name}.{attribute} replaces that of {parent.__name__}, so it must list "
                    f"{' and '.join(sorted(lacking))} too."
                )
    if unknown := sorted(set(kind.schedule_ends) - own):
        raise ConfigError(f"{name}.schedule_ends names {unknown[0]}, which is not in its coefficients_with(...).")


def default_optimizer(field: dataclasses.Field[Any]) -> Any:
    """Returns the field's default if that is an optax transformation, and else None."""
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return default if hasattr(default, "init") and hasattr(default, "update") else None


def _climbs(optimizer: optax.GradientTransformation) -> bool:
    """Tells whether its first real step opposes the gradient. A warm-up begins with steps of zero."""
    ones = {"actor": jnp.ones(1), "critic": jnp.ones(1)}

    def undecided(carry: Any) -> jax.Array:
        steps, _, first_directions = carry
        return (steps < _MOST_PROBING_STEPS) & jnp.any(first_directions == 0)

    def step(carry: Any) -> Any:
        steps, opt_state, first_directions = carry
        direction, opt_state = optimizer.update(ones, opt_state, ones)
        directions = jnp.concatenate([direction["actor"], direction["critic"]])
        return steps + 1, opt_state, jnp.where(first_directions == 0, directions, first_directions)

    try:
        *_, first_directions = jax.lax.while_loop(undecided, step, (0, optimizer.init(ones), jnp.zeros(2)))
    except (KeyError, TypeError, ValueError):
        return False  # It is made for weights of another structure, so it cannot be tried on these.
    return bool(jnp.any(first_directions < 0))
