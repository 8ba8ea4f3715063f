"""Calling a module of the user's, and refusing what cannot be trained."""

from typing import Any

import flax.linen as nn
import jax
from flax import errors

from jaxagents.errors import ConfigError


def call_own(module: Any, *inputs: Any) -> Any:
    name = type(module).__name__
    try:
        with nn.intercept_methods(_refuse_training_modes):
            return module(*inputs)
    except (TypeError, ZeroDivisionError) as error:  # The latter is a layer on an input without values.
        shapes = ", ".join(str(list(each.shape)) for each in jax.tree.leaves(inputs))
        raise ConfigError(f"{name} is called with arrays of the shapes {shapes}, and fails on them: {error}") from error
    except (errors.InvalidRngError, errors.ModifyScopeVariableError, errors.ScopeCollectionNotFound) as error:
        raise ConfigError(
            f"{name} cannot be trained here, since it draws random numbers or keeps variables other than its weights."
        ) from error


def require_features(features: Any, rows: int, module: nn.Module) -> jax.Array:
    """Returns the result of a module if that is an array [rows, features]."""
    if not isinstance(features, jax.Array) or features.ndim != 2 or len(features) != rows:
        given = f"the shape {features.shape}" if isinstance(features, jax.Array) else f"a {type(features).__name__}"
        raise ConfigError(
            f"{type(module).__name__} must return one array [B, features], but for a B of {rows} it gave {given}."
        )
    return features


def _refuse_training_modes(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    layer = context.module
    if context.method_name != "__call__":
        return method(*args, **kwargs)
    if isinstance(layer, nn.BatchNorm):
        raise ConfigError(
            "BatchNorm cannot be trained here, since one agent's action would depend on the others in its batch, so "
            "use LayerNorm or RMSNorm instead."
        )
    is_dropout = isinstance(layer, nn.Dropout)
    rate = layer.rate if is_dropout else isinstance(layer, nn.MultiHeadDotProductAttention) and layer.dropout_rate
    if rate and not (layer.deterministic or kwargs.get("deterministic") or (is_dropout and any(args[1:2]))):
        raise ConfigError(
            "Dropout cannot be trained here, since an update must see the same policy that acted, so remove it or "
            "give it deterministic=True."
        )
    return method(*args, **kwargs)
