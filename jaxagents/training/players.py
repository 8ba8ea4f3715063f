"""The Unity players that a run's settings ask for, and how often they may be restarted."""

import collections
import re
import sys
import time
from pathlib import Path

from jaxagents.config.load import builtin_config
from jaxagents.config.settings import BUILTIN, GYM, JAX_LIBRARIES, PLAYER, EnvSettings, RunSettings
from jaxagents.env.unity.channels import EngineConfig, EngineConfigurationChannel
from jaxagents.env.unity.launcher import Launch, find_executable
from jaxagents.env.unity.protocol import BASE_PORT, EDITOR_PORT
from jaxagents.env.unity.side_channel import SideChannels
from jaxagents.errors import UnityEnvironmentException
from jaxagents.runtime.cluster import Cluster

POLL_SECONDS = 0.2  # How long Ctrl-C can go unnoticed while no player answers.


def task_name(env_path: str | None) -> str | None:
    """Returns the built-in task that `builtin:TASK` or `player:TASK` names. Raises if there is no such task."""
    if not env_path or not env_path.startswith((BUILTIN, PLAYER)):
        return None
    from jaxagents.env.builtin import find_task  # It imports JAX.

    name = env_path.partition(":")[2]
    find_task(name)
    return name


def player_command(env_path: str) -> tuple[str, ...]:
    if task := task_name(env_path):
        return sys.executable, "-m", "jaxagents", "player", task
    try:
        return (str(find_executable(env_path)),)
    except UnityEnvironmentException as error:
        tasks = {path.stem for path in builtin_config("any").parent.glob("*.yaml")}
        hint = f" For the built-in task, use {BUILTIN}{env_path}." if env_path in tasks else ""
        if re.match(r"\w{2,}:|[\w/-]+-v\d+$", env_path):  # One letter before a colon is a drive.
            hint = f" Other environments begin with one of: {' '.join((BUILTIN, PLAYER, GYM, *JAX_LIBRARIES))}"
        raise UnityEnvironmentException(f"{error}{hint}") from None


def launches(settings: RunSettings, log_folder: Path | None, cluster: Cluster, *, port_typed: bool) -> list[Launch]:
    """Describes each player. Saved configs all hold the default `base_port`, so the Editor's must be typed."""
    env = settings.env_settings
    engine = settings.engine_settings
    command = player_command(env.env_path) if env.env_path else None
    editor = not command and env.num_envs == 1
    return [
        Launch(
            command,
            port=EDITOR_PORT if editor and not port_typed else env.base_port + worker,
            worker_id=cluster.number(worker),
            seed=env.seed + cluster.number(worker),
            seed_step=cluster.size * env.num_envs,
            num_areas=env.num_areas,
            no_graphics=engine.no_graphics or (engine.no_graphics_monitor and worker > 0),
            arguments=tuple(env.env_args or ()),
            log_folder=log_folder,
            show_output=settings.debug,
            float_image_order=env.float_image_order,
            any_port=bool(command) and env.base_port == BASE_PORT and not port_typed,
            editor=editor,
        )
        for worker in range(env.num_envs)
    ]


def engine_message(settings: RunSettings) -> bytes:
    """Returns the engine's settings, for a player's first reply."""
    channel = EngineConfigurationChannel()
    channel.set_configuration(EngineConfig(*(getattr(settings.engine_settings, key) for key in EngineConfig._fields)))
    return SideChannels([channel]).pack()


class Restarts:
    """Counts each player's restarts against the limits."""

    def __init__(self, settings: EnvSettings) -> None:
        self._settings = settings
        self._times: dict[int, list[float]] = collections.defaultdict(list)

    def claim(self, player: int) -> str | None:
        """Counts one more restart, or gives the limit that forbids it."""
        limits = self._settings
        times = self._times[player]
        now = time.monotonic()
        period = limits.restarts_rate_limit_period_s
        if 0 <= limits.max_lifetime_restarts <= len(times):
            return f"--max-lifetime-restarts is {limits.max_lifetime_restarts}"
        if 0 <= limits.restarts_rate_limit_n <= sum(now - then < period for then in times):
            return f"--restarts-rate-limit-n is {limits.restarts_rate_limit_n} in {period:g} s"
        times.append(now)
        return None
