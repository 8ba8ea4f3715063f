"""`learn`, which the command line calls too."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from jaxagents.config.load import Config, builtin_config, load_settings, with_seed
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.env.base_env import BaseEnv
from jaxagents.env.builtin import find_task
from jaxagents.env.stepped import SteppedEnv
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.run import devices, players, sources, start
from jaxagents.run.device_driver import drive_on_device, fits_device
from jaxagents.run.host_driver import HostDriver
from jaxagents.run.preflight import require_demonstrations
from jaxagents.run.session import Session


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
    settings = with_seed(load_settings(config, flags))
    require_demonstrations(settings)
    _check_parameters(settings, env)
    start.require_earlier_run(settings.checkpoint_settings)
    start.require_free_folder(settings)
    device = devices.choose_device(settings, typed="device" in flags)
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
    settings = session.settings
    sources.mention_unused(settings, env, typed)
    if scene := sources.builtin_scene(settings, env):
        if fits_device(scene, settings):
            return drive_on_device(session, scene)
        logger.info("Only PPO for lone agents compiles together with its task, so this run steps it from Python.")
    source = players_open.enter_context(sources.open_source(settings, env, typed, session.folder.logs))
    HostDriver(session, source, 1 if scene or env is not None else settings.env_settings.num_envs).run()


def _check_parameters(settings: RunSettings, env: BaseEnv | None) -> None:
    names = settings.environment_parameters or {}
    if names and not isinstance(env, SteppedEnv | None):
        raise ConfigError(
            f"An environment of class {type(env).__name__} cannot be sent environment_parameters. Remove them from the "
            "config, or pass a build's path, a UnityEnvironment or a built-in task."
        )
    if env is None and (task := players.task_name(settings.env_settings.env_path)):
        known = find_task(task).parameters
        if unknown := [name for name in names if name not in known]:
            logger.warning(f"No effect on {task}: {', '.join(unknown)}. Its parameters: {', '.join(known) or 'none'}.")
