"""From `--env` and its flags to whatever is played."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from jaxagents.config.flags import FLAGS
from jaxagents.config.settings import RunSettings
from jaxagents.env.adapters.base_env_source import BaseEnvSource
from jaxagents.env.base_env import BaseEnv
from jaxagents.env.builtin import find_task
from jaxagents.env.builtin.environment import BuiltinEnvironment
from jaxagents.env.builtin.task import Scene
from jaxagents.env.source import Source
from jaxagents.env.unity.protocol import EDITOR_PORT
from jaxagents.env.unity.source import UnitySource
from jaxagents.log import logger
from jaxagents.run import players
from jaxagents.run.demonstrations import demo_paths

_LAUNCH_FLAGS = {"env_args", "no_graphics", "no_graphics_monitor"} | {key for key in FLAGS if "restarts" in key}
_UNITY_FLAGS = _LAUNCH_FLAGS | {"base_port", "timeout_wait", "float_image_order"}
_UNITY_FLAGS |= set(RunSettings().engine_settings.model_dump())


def builtin_scene(settings: RunSettings, env: BaseEnv | None) -> Scene | None:
    """The one that `builtin:TASK` asks for."""
    asked = settings.env_settings
    if env is not None or not (asked.env_path or "").startswith(players.BUILTIN):
        return None
    return Scene(find_task(str(players.task_name(asked.env_path))), asked.num_areas * asked.num_envs)


def mention_unused(settings: RunSettings, env: BaseEnv | None, typed: set[str]) -> None:
    """Warns of the `typed` flags that mean nothing to this kind of environment."""
    if any(map(demo_paths, settings.entries.values())):
        typed = typed - {"float_image_order"}
    if env is not None:
        unused, where = _UNITY_FLAGS | {"env_path", "num_envs", "num_areas"}, "an environment object"
    elif builtin_scene(settings, env):
        unused, where = _UNITY_FLAGS, "a built-in task"
    else:
        unused, where = set() if settings.env_settings.env_path else _LAUNCH_FLAGS, "the Editor"
    if keys := sorted(typed & unused):
        logger.warning(f"No effect on {where}: {', '.join(FLAGS[key].spellings[0] for key in keys)}.")


@contextlib.contextmanager
def open_source(settings: RunSettings, env: BaseEnv | None, typed: set[str], logs: Path | None) -> Iterator[Source]:
    asked = settings.env_settings
    if scene := builtin_scene(settings, env):
        env = BuiltinEnvironment(scene.task, asked.seed, scene.num_areas)
    if env is not None:
        yield BaseEnvSource(env)
        return
    # Configs that a run wrote all hold base_port 5005, on which the Editor would never call.
    launches = players.launches(settings, logs, editor_port=asked.base_port if "base_port" in typed else EDITOR_PORT)
    with contextlib.closing(UnitySource(launches, asked.timeout_wait)) as source:
        yield source
