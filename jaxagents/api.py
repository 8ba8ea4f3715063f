"""`learn`, which the command line calls too."""

import contextlib
import os
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from jaxagents.config.flags import FLAGS
from jaxagents.config.load import Config, builtin_config, load_settings
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.env.adapters.base_env_source import BaseEnvSource
from jaxagents.env.base_env import BaseEnv
from jaxagents.env.builtin import find_task
from jaxagents.env.builtin.environment import BuiltinEnvironment
from jaxagents.env.builtin.task import Scene
from jaxagents.env.stepped import SteppedEnv
from jaxagents.env.unity.protocol import EDITOR_PORT
from jaxagents.env.unity.source import UnitySource
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.run import devices, players, start
from jaxagents.run.assemble import refuse_early
from jaxagents.run.device_driver import drive_on_device, fits_device
from jaxagents.run.host_driver import HostDriver
from jaxagents.run.session import Session

_LAUNCH_FLAGS = {"env_args", "no_graphics", "no_graphics_monitor"} | {key for key in FLAGS if "restarts" in key}
_UNITY_FLAGS = (
    _LAUNCH_FLAGS | {"base_port", "timeout_wait", "float_image_order"} | set(RunSettings().engine_settings.model_dump())
)


@dataclass(frozen=True, kw_only=True)
class Run:
    """What a call to `learn` left behind.

    Attributes:
        folder: The run's results.
        steps: How many steps each behavior has taken, earlier sittings included.
        models: Each behavior's ONNX file. Inference writes none.
    """

    folder: Path
    steps: dict[str, int]
    models: dict[str, Path]


def learn(config: Config = None, env: str | os.PathLike[str] | BaseEnv | None = None, **flags: Any) -> Run:
    """Trains until every behavior is past its `max_steps`, Unity stops, or Ctrl-C is pressed; then saves and exports.

    Args:
        config: An ML-Agents config, as a path or a mapping. Without one, a built-in task uses its tuned config and
            anything else PPO's defaults.
        env: A Unity build, `builtin:TASK`, `player:TASK`, or a `BaseEnv`, which is left open. Without one, the config's
            `env_path`, or else the Editor.
        **flags: The command line's flags by their YAML keys, such as `run_id="first"` or `resume=True`.

    Raises:
        JaxAgentsError: With a message for the user. Whatever was learnt until then has been saved.
    """
    if isinstance(env, str | os.PathLike):
        flags["env_path"], env = os.fspath(env), None
    elif not isinstance(env, BaseEnv | None):
        raise ConfigError(f"env should be a path, 'builtin:TASK' or a BaseEnv, but is a {type(env).__name__}.")
    flags = {key: value for key, value in flags.items() if value is not None}
    if config is None and (task := players.task_name(str(flags.get("env_path", "")))):
        config = builtin_config(task)
    settings = _with_seed(load_settings(config, flags))
    refuse_early(settings)
    _check_parameters(settings, env)
    start.require_earlier_run(settings.checkpoint_settings)
    start.require_free_folder(settings)
    device = _device(settings, typed="device" in flags)
    if settings.debug:
        logger.info(f"Resolved settings:\n{dump_yaml(settings.model_dump())}")
    logger.info(f"Running on {devices.describe(device)}, with seed {settings.env_settings.seed}.")

    # The players close last, so that a slow one cannot hold up the saving.
    with jax.default_device(device), contextlib.ExitStack() as players_open, Session(settings) as session:
        _drive(session, env, set(flags), players_open)
    trained = () if settings.checkpoint_settings.inference else session.learners
    return Run(
        folder=session.folder.path,
        steps={name: learner.step for name, learner in session.learners.items()},
        models={name: session.folder.model(name) for name in trained},
    )


def _drive(session: Session, env: BaseEnv | None, typed: set[str], players_open: contextlib.ExitStack) -> None:
    settings = session.settings.env_settings
    if env is not None:
        _mention_unused(typed & (_UNITY_FLAGS | {"env_path", "num_envs", "num_areas"}), "an environment object")
        HostDriver(session, BaseEnvSource(env)).run()
    elif settings.env_path and settings.env_path.startswith(players.BUILTIN):
        _mention_unused(typed & _UNITY_FLAGS, "a built-in task")
        task = find_task(settings.env_path.removeprefix(players.BUILTIN))
        scene = Scene(task, settings.num_areas * settings.num_envs)
        if fits_device(scene, session.settings):
            drive_on_device(session, scene)
        else:
            logger.info("Only PPO for lone agents compiles together with its task, so this run steps it from Python.")
            HostDriver(session, BaseEnvSource(BuiltinEnvironment(task, settings.seed, scene.num_areas))).run()
    else:
        _mention_unused(set() if settings.env_path else typed & _LAUNCH_FLAGS, "the Editor")
        # Configs that a run wrote all hold base_port 5005, on which the Editor would never call.
        editor_port = settings.base_port if "base_port" in typed else EDITOR_PORT
        source = UnitySource(
            players.launches(session.settings, session.folder.logs, editor_port), settings.timeout_wait
        )
        players_open.callback(source.close)
        HostDriver(session, source, settings.num_envs).run()


def _check_parameters(settings: RunSettings, env: BaseEnv | None) -> None:
    names = settings.environment_parameters or {}
    if names and not isinstance(env, SteppedEnv | None):
        raise ConfigError(
            f"A {type(env).__name__} cannot be sent environment_parameters. Remove them from the config, or pass a "
            "build's path, a UnityEnvironment or a built-in task."
        )
    if env is None and (task := players.task_name(settings.env_settings.env_path)):
        known = find_task(task).parameters
        if unknown := [name for name in names if name not in known]:
            logger.warning(f"No effect on {task}: {', '.join(unknown)}. Its parameters: {', '.join(known) or 'none'}.")


def _mention_unused(keys: set[str], where: str) -> None:
    if keys:
        logger.warning(f"No effect on {where}: {', '.join(FLAGS[key].spellings[0] for key in sorted(keys))}.")


def _with_seed(settings: RunSettings) -> RunSettings:
    if settings.env_settings.seed != -1:
        return settings
    drawn = settings.env_settings.model_copy(update={"seed": random.SystemRandom().randrange(10_000)})
    return settings.model_copy(update={"env_settings": drawn})


def _device(settings: RunSettings, *, typed: bool) -> Any:
    try:
        return devices.find_device(settings.torch_settings.device)
    except ConfigError as error:
        if typed:
            raise
        logger.warning(f"torch_settings.device: {error} Using the CPU.")  # Configs travel between machines.
        return devices.find_device("cpu")
