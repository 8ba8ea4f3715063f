"""From `--env` and its flags to whatever is played. A build is launched without importing JAX."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from jaxagents.config.flags import FLAGS
from jaxagents.config.load import builtin_config
from jaxagents.config.settings import BUILTIN, GYM, JAX_LIBRARIES, RunSettings
from jaxagents.env.adapters.base_env_source import BaseEnvSource
from jaxagents.env.base_env import BaseEnv
from jaxagents.env.source import Source
from jaxagents.env.unity.source import UnitySource
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.metrics.timers import Timers
from jaxagents.runtime.cluster import Cluster
from jaxagents.training import players

if TYPE_CHECKING:
    from jaxagents.env.adapters.adapting import Maker
    from jaxagents.env.task import Scene, Task

_RESTART_FLAGS = {key for key in FLAGS if "restarts" in key}
_LAUNCH_FLAGS = {"env_args", "no_graphics", "no_graphics_monitor"} | _RESTART_FLAGS
_UNITY_FLAGS = _LAUNCH_FLAGS | {"base_port", "timeout_wait", "float_image_order"}
_UNITY_FLAGS |= set(RunSettings().engine_settings.model_dump())


Given: TypeAlias = "BaseEnv | Task | Maker | None"  # Otherwise, `env_path` says what to play.


def settle_environment(env: Any, flags: Mapping[str, Any]) -> tuple[Given, dict[str, Any]]:
    """Sorts what a caller gives as `env` into an object or a flag, and drops the flags that are None."""
    flags = {key: value for key, value in flags.items() if value is not None}
    if isinstance(env, str | os.PathLike):
        return None, flags | {"env_path": os.fspath(env)}
    if env is None:
        return None, flags
    from jaxagents.env.adapters.adapting import adapt
    from jaxagents.env.task import Scene, Task

    given = adapt(env)
    if isinstance(given, Task):
        Scene(given).require_consistent()
    return given, flags


def usual_config(flags: Mapping[str, Any]) -> Path | None:
    """Returns our config for the environment, if we have one and auto is not to choose."""
    if flags.get("auto"):
        return None
    env_path = str(flags.get("env_path", ""))
    if task := players.task_name(env_path):
        return builtin_config(task)
    folders = {prefix: builtin_config(f"{prefix.rstrip(':')}/any").parent for prefix in (GYM, *JAX_LIBRARIES)}
    tuned = {f"{prefix}{path.stem}": path for prefix, folder in folders.items() for path in folder.glob("*.yaml")}
    return tuned.get(env_path)


def builtin_scene(settings: RunSettings, env: Given) -> "Scene | None":
    """Returns the scene of a `Task`, or of the name of one, or None for anything else."""
    if not in_process(settings, env):
        return None
    from jaxagents.env.adapters.compiled import make_task
    from jaxagents.env.builtin import find_task
    from jaxagents.env.task import Scene, Task

    asked = settings.env_settings
    if env is None and (asked.env_path or "").startswith(BUILTIN):
        env = find_task(str(players.task_name(asked.env_path)))
    elif env is None and (name := asked.env_path or "").startswith(JAX_LIBRARIES):
        env = make_task(*name.split(":", 1))
    return Scene(env, asked.num_areas * asked.num_envs) if isinstance(env, Task) else None


def in_process(settings: RunSettings, env: Given) -> bool:
    return env is not None or (settings.env_settings.env_path or "").startswith((BUILTIN, GYM, *JAX_LIBRARIES))


def mention_unused(settings: RunSettings, env: Given, typed: set[str]) -> None:
    """Warns of the `typed` flags that mean nothing to this kind of environment."""
    if any(entry.demo_paths for entry in settings.entries.values()):
        typed = typed - {"float_image_order"}
    if isinstance(env, BaseEnv):
        unused = _UNITY_FLAGS | {"env_path", "num_envs", "num_areas"}
        where = "an environment object"
        if getattr(env, "behaviors_can_appear_late", True):
            unused = unused - {"timeout_wait"}
    elif in_process(settings, env):
        unused = _UNITY_FLAGS
        where = "a built-in task" if builtin_scene(settings, env) else "a Gymnasium environment"
        from jaxagents.env.adapters.adapting import Maker

        if isinstance(env, Maker) or (settings.env_settings.env_path or "").startswith(JAX_LIBRARIES):
            where = "an environment in this process"
    elif settings.env_settings.num_envs > 1 and not settings.env_settings.env_path:
        unused = _LAUNCH_FLAGS - _RESTART_FLAGS
        where = "players that you start"
    else:
        unused = set() if settings.env_settings.env_path else _LAUNCH_FLAGS
        where = "the Editor"
    if keys := sorted(typed & unused):
        logger.warning(f"No effect on {where}: {', '.join(FLAGS[key].spellings[0] for key in keys)}.")


@contextlib.contextmanager
def open_source(
    settings: RunSettings,
    env: Given,
    typed: set[str],
    logs: Path | None,
    cluster: Cluster | None = None,
    timers: Timers | None = None,
) -> Iterator[Source]:
    cluster = cluster or Cluster()
    with contextlib.ExitStack() as opened:
        if in_process(settings, env):
            seed = settings.env_settings.seed + cluster.index
            yield BaseEnvSource(_make_in_process(settings, env, seed, opened), seed)
        else:
            launches = players.launches(settings, logs, cluster, port_typed="base_port" in typed)
            source = UnitySource(launches, settings.env_settings.timeout_wait, timers or contextlib.nullcontext)
            yield opened.enter_context(contextlib.closing(source))


def _make_in_process(settings: RunSettings, env: Given, seed: int, opened: contextlib.ExitStack) -> BaseEnv:
    from jaxagents.env.adapters.adapting import Maker, gymnasium_maker
    from jaxagents.env.builtin.environment import BuiltinEnvironment

    asked = settings.env_settings
    if scene := builtin_scene(settings, env):
        return BuiltinEnvironment(scene.task, seed, scene.num_areas)
    if isinstance(env, BaseEnv):
        return env
    maker = env if isinstance(env, Maker) else gymnasium_maker(str(asked.env_path).removeprefix(GYM))
    return opened.enter_context(maker.make(asked.num_envs * asked.num_areas))


def check_parameters(settings: RunSettings, env: Given) -> None:
    """Raises if the environment cannot be sent parameters, and warns of those that a task does not read."""
    names = settings.environment_parameters or {}
    scene = builtin_scene(settings, env)
    if names and in_process(settings, env) and not (scene or getattr(env, "takes_parameters", False)):
        raise ConfigError(
            "This environment cannot be sent environment_parameters. Remove them from the config, or pass a build's "
            "path, a UnityEnvironment or a task."
        )
    task = env is None and players.task_name(settings.env_settings.env_path)
    if not (scene or task):
        return
    from jaxagents.env.builtin import find_task

    played = scene.task if scene else find_task(str(task))
    if unknown := ", ".join(name for name in names if name not in played.parameters):
        known = ", ".join(played.parameters) or "none"
        logger.warning(f"No effect on {task or type(played).__name__}: {unknown}. Its parameters: {known}.")
