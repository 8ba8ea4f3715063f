"""`learn`, which the command line calls too. It launches the players, and imports JAX while they start."""

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from jaxagents.config.load import Config, load_settings, with_seed
from jaxagents.config.settings import RunSettings
from jaxagents.errors import ConfigError, explain_exhausted_memory
from jaxagents.metrics.statistics import Callback
from jaxagents.metrics.timers import Timers
from jaxagents.results import configuration, refusals
from jaxagents.results.folder import run_folder
from jaxagents.results.run_log import RunLog
from jaxagents.runtime.cluster import Cluster, join
from jaxagents.runtime.process import dispatch_inline
from jaxagents.runtime.stop_request import ctrl_c_waits
from jaxagents.training import sources
from jaxagents.training.entries import entry_for
from jaxagents.training.held_folder import HeldFolder
from jaxagents.training.preflight import require_demonstrations, require_typed_devices
from jaxagents.training.sources import Given

if TYPE_CHECKING:
    from jaxagents.api.results import Run


def learn(config: Config = None, env: Any = None, *, callbacks: Iterable[Callback] = (), **flags: Any) -> "Run":
    """Trains until every behavior is past its `max_steps`, Unity stops, or Ctrl-C is pressed; then saves and exports.

    Args:
        config: An ML-Agents config, as a path, a mapping or `RunSettings`. Without one, a resumed run uses its own
            saved settings, a built-in task its tuned config, and anything else PPO's defaults.
        env: What `--env` takes; a `Task`; or a `BaseEnv`, Gymnasium or PettingZoo environment, which is left open.
            Without one, the config's `env_path`, or else the Editor.
        callbacks: Each is called with every `Summary`. One that returns True stops the run.
        **flags: The command line's flags by their YAML keys, such as `run_id="first"` or `resume=True`.

    Raises:
        JaxAgentsError: With a message for the user. Whatever was learnt until then has been saved.
        SystemExit: With status 0, after saving, if the process was asked to end, as by SIGTERM.
    """
    if "jax" not in sys.modules:  # A program that uses JAX itself keeps its own settings.
        dispatch_inline()
    with RunLog() as log:
        with ctrl_c_waits():  # For anything but a build, this imports JAX.
            env, flags = sources.settle_environment(env, flags)
            settings = _settings(config, env, flags)
        path = {"config": config} if isinstance(config, str | os.PathLike) else {}
        return _train(settings, env, path | flags, [callbacks] if callable(callbacks) else list(callbacks), log)


def resume_folder(env: Any, flags: dict[str, Any], behaviors: list[str], more: int | None) -> "Run":
    """Resumes the run that the flags name with its own settings, for `more` steps or else up to `max_steps`."""
    from jaxagents.api.running import continued, saved_steps

    with RunLog() as log:
        env, flags = sources.settle_environment(env, flags)
        settings = _settings(None, env, flags)
        refusals.require_earlier_run(settings.checkpoint_settings, flags)
        entries = {name: entry_for(name, behaviors, settings) for name in behaviors}
        saved = saved_steps(run_folder(settings.checkpoint_settings), entries)
        return _train(continued(settings, entries, saved, more), env, flags, [], log)


def _settings(config: Config, env: Given, flags: dict[str, Any]) -> RunSettings:
    if config is None:
        config = configuration.saved_config(flags, env_given=env is not None) or sources.usual_config(flags)
    if config is None and configuration.resumes(flags):  # A warning about defaults would hide the real fault.
        config = {"default_settings": {}}
    return load_settings(config, flags)


@explain_exhausted_memory()
def _train(settings: RunSettings, env: Given, typed: dict[str, Any], callbacks: list[Callback], log: RunLog) -> "Run":
    seed_was_drawn = settings.env_settings.seed == -1
    cluster = join(settings.scale_settings)
    with cluster.together():
        settings = _agreed(with_seed(settings), cluster)
        if cluster.leads:
            refusals.require_earlier_run(settings.checkpoint_settings, typed)
            refusals.require_free_folder(settings)
        require_demonstrations(settings)
        require_typed_devices(settings, typed)
        with ctrl_c_waits():
            sources.check_parameters(settings, env)
        sources.mention_unused(settings, env, set(typed))
        with contextlib.ExitStack() as opened:
            held = HeldFolder(settings)
            opened.callback(held.release)
            if cluster.leads:
                held.guard_logs()
            timers = Timers()
            players = None
            if not sources.in_process(settings, env):
                opening = sources.open_source(settings, env, set(typed), held.folder.logs, cluster, timers)
                players = opened.enter_context(opening)
                if cluster.leads:
                    held.guard_logs()  # A build has just begun one.
            with ctrl_c_waits():
                from jaxagents.api import running

            launched = running.Launched(settings, env, typed, cluster, held, timers, players)
            session = running.run_session(launched, callbacks, log, seed_was_drawn=seed_was_drawn)
        session.name_missing_behaviors()
        session.advise(in_process=sources.in_process(settings, env))
        terminated = any(cluster.gather(session.stop.terminated))
    if terminated:
        raise SystemExit(0)

    def train_on(continued: RunSettings) -> "Run":
        with RunLog() as next_log:
            return _train(continued, env, typed, callbacks, next_log)

    return running.result_of(session, launched, train_on)


def _agreed(settings: RunSettings, cluster: Cluster) -> RunSettings:
    """Returns the settings with process 0's seed. Raises unless all hosts would learn alike."""
    flags = settings.checkpoint_settings
    values = settings.model_dump()
    common = {key: values[key] for key in ("default_settings", "behaviors", "environment_parameters")}
    common |= {"--resume": flags.resume, "--inference": flags.inference}
    (seed, first), *others = cluster.gather((settings.env_settings.seed, common))
    for host, (_, other) in enumerate(others, start=1):
        if keys := [key for key in first if repr(first[key]) != repr(other[key])]:  # Order matters too.
            raise ConfigError(f"Processes 0 and {host} differ in {' and '.join(keys)}. Give all the same config.")
    return settings.model_copy(update={"env_settings": settings.env_settings.model_copy(update={"seed": seed})})
