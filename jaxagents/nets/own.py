"""Calling a module of the user's, and refusing what cannot be trained."""

from typing import Any

import flax.linen as nn
import jax

from jaxagents.errors import ConfigError


def call_own(module: Any, *inputs: Any) -> Any:
    with nn.intercept_methods(_refuse_training_modes):
        return module(*inputs)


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
    if isinstance(layer, nn.BatchNorm):
        raise ConfigError(
            "BatchNorm cannot be trained here, since one agent's action would depend on the others in its batch, so "
            "use LayerNorm or RMSNorm instead."
        )
    if isinstance(layer, nn.Dropout) and not (layer.deterministic or kwargs.get("deterministic")):
        raise ConfigError(
            "Dropout cannot be trained here, since an update must see the same policy that acted, so remove it or "
            "give it deterministic=True."
        )
    return method(*args, **kwargs)
