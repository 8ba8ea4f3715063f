"""Choosing a device, by JAX's name for it or by torch's."""

import re
from typing import Any

import jax

from jaxagents.config.settings import RunSettings
from jaxagents.errors import ConfigError
from jaxagents.log import logger

_PLATFORMS = {"cuda": "gpu", "hip": "gpu", "xla": "tpu", "mps": "METAL"}  # torch calls AMD's GPUs `cuda` too.


def find_device(name: str | None) -> Any:
    """The device called `name`, such as `cpu` or `cuda:1`; without a name, JAX's default."""
    if name is None:
        return jax.devices()[0]
    if match := re.fullmatch(r"([a-z]+)(?::(\d+))?", name.strip().lower()):
        try:
            return jax.devices(_PLATFORMS.get(match[1], match[1]))[int(match[2] or 0)]
        except (RuntimeError, IndexError):
            pass
    available = ", ".join(dict.fromkeys(map(describe, [*jax.devices(), *jax.devices("cpu")])))
    raise ConfigError(
        f"The device {name!r} is not available; JAX has {available}. For a GPU or TPU, install JAX's build for it."
    )


def choose_device(settings: RunSettings, *, typed: bool) -> Any:
    """A missing device is an error only if it was `typed`, since configs travel between machines."""
    try:
        return find_device(settings.torch_settings.device)
    except ConfigError as error:
        if typed:
            raise
        logger.warning(f"torch_settings.device: {error} Using the CPU.")
        return find_device("cpu")


def describe(device: Any) -> str:
    kind = "" if device.device_kind == device.platform else f" ({device.device_kind})"
    return f"{device.platform}:{device.id}{kind}"
