"""`learn`, which the command line calls too."""

import contextlib
import importlib
import os
from collections.abc import Iterable
from typing import Any

import jax

from jaxagents.api.evaluation import Evaluation, evaluate
from jaxagents.api.playing import REAL_TIME, evaluation_options
from jaxagents.api.results import Run
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.flags import PLAYING_FLAGS
from jaxagents.config.load import Config, load_settings, with_seed
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.drivers.device.driver import drive_on_device
from jaxagents.drivers.device.fit import obstacle_to_device
from jaxagents.drivers.host.driver import HostDriver
from jaxagents.errors import ConfigError, explain_exhausted_memory
from jaxagents.log import logger
from jaxagents.metrics.statistics import Callback
from jaxagents.results import configuration, start
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import RunFolder, run_folder
from jaxagents.results.run_log import RunLog
from jaxagents.runtime import devices
from jaxagents.runtime.cluster import Cluster, join
from jaxagents.training import sources
from jaxagents.training.entries import entry_for
from jaxagents.training.preflight import require_demonstrations
from jaxagents.training.session import Session
from jaxagents.training.sources import Given


def learn(config: Config = None, env: Any = None, *, callbacks: Iterable[Callback] = (), **flags: Any) -> Run:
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
    with RunLog() as log:
        env, flags = sources.settle_environment(env, flags)
        settings = _settings(config, env, flags)
        path = {"config": config} if isinstance(config, str | os.PathLike) else {}
        return _train(settings, env, path | flags, [callbacks] if callable(callbacks) else list(callbacks), log)


def resume_folder(env: Any, flags: dict[str, Any], behaviors: list[str], more: int | None) -> Run:
    """Resumes the run that the flags name with its own settings, for `more` steps or else up to `max_steps`."""
    with RunLog() as log:
        env, flags = sources.settle_environment(env, flags)
        settings = _settings(None, env, flags)
        start.require_earlier_run(settings.checkpoint_settings, flags)
        entries = {name: entry_for(name, behaviors, settings) for name in behaviors}
        saved = _saved_steps(run_folder(settings.checkpoint_settings), entries)
        return _train(_continued(settings, entries, saved, more), env, flags, [], log)


def _saved_steps(folder: RunFolder, behaviors: Iterable[str]) -> dict[str, int]:
    return {name: Checkpoint.read(folder.latest(name), arrays=False).step for name in behaviors}


def _settings(config: Config, env: Given, flags: dict[str, Any]) -> RunSettings:
    if config is None:
        config = configuration.saved_config(flags, env_given=env is not None) or sources.usual_config(flags)
    if config is None and configuration.resumes(flags):  # A warning about defaults would hide the real fault.
        config = {"default_settings": {}}
    return load_settings(config, flags)


@explain_exhausted_memory()
def _train(settings: RunSettings, env: Given, typed: dict[str, Any], callbacks: list[Callback], log: RunLog) -> Run:
    seed_was_drawn = settings.env_settings.seed == -1
    cluster = join(settings.scale_settings)
    with cluster.together():
        settings = _agreed(with_seed(settings), cluster)
        if cluster.leads:
            start.require_earlier_run(settings.checkpoint_settings, typed)
            start.require_free_folder(settings)
        require_demonstrations(settings)
        sources.check_parameters(settings, env)
        device = devices.choose_device(settings, typed="device" in typed)
        data_parallel = devices.data_parallel_from(device, settings.scale_settings.num_devices, cluster)
        acting = devices.acting_devices(settings, device, typed="acting_device" in typed)
        if settings.debug:
            logger.info(f"Resolved settings:\n{dump_yaml(settings.model_dump())}")
        logger.info(f"Running on {devices.describe(device)}, with seed {settings.env_settings.seed}.")
        if len(acting) == 1:
            logger.info(f"Acting on {devices.describe(acting[0])}.")
        if data_parallel.mesh:
            place = f" This is process {cluster.index} of {cluster.size}." if cluster.size > 1 else ""
            logger.info(f"Each minibatch is divided among {data_parallel.mesh.size} devices.{place}")
        # The players close last, so that a slow one cannot hold up the saving.
        with (
            jax.default_device(device),
            contextlib.ExitStack() as players_open,
            Session(
                settings, callbacks, cluster, data_parallel, acting, seed_was_drawn=seed_was_drawn, log=log
            ) as session,
        ):
            _drive(session, env, set(typed), players_open)
        session.name_missing_behaviors()
        session.advise(in_process=sources.in_process(settings, env))
        terminated = any(cluster.gather(session.stop.terminated))
    if terminated:
        raise SystemExit(0)
    return _result(session, env, typed, callbacks)


def _result(session: Session, env: Given, typed: dict[str, Any], callbacks: list[Callback]) -> Run:
    settings = session.settings
    cluster = session.cluster
    steps = {name: behavior.step for name, behavior in session.behaviors.items()}
    exported = [
        name for name, behavior in session.behaviors.items() if behavior.saver.writes and not behavior.unexportable
    ]
    entries = {name: behavior.settings for name, behavior in session.behaviors.items()}
    folder = session.folder
    as_it_ended = evaluation_options(settings, session.curriculum)

    def resume(more: int | None) -> Run:
        with cluster.together():
            saved = {} if more is None else cluster.from_leader(lambda: _saved_steps(folder, entries))
            continued = _continued(settings, entries, saved, more)
        with RunLog() as log:
            return _train(continued, env, typed, callbacks, log)

    def play(run: Run, **options: Any) -> Evaluation:
        given = settings.env_settings.model_dump() | settings.engine_settings.model_dump()
        usual = RunSettings().env_settings.model_dump() | RunSettings().engine_settings.model_dump()
        flags = {key: given[key] for key in PLAYING_FLAGS if key in typed or given[key] != usual[key]}
        flags = {key: value for key, value in flags.items() if not (options.get("realtime") and key in REAL_TIME)}
        options.pop("same_env", None)  # It plays there in any case.
        return evaluate(run, **{"env": env, **flags, **as_it_ended, **options})

    algorithms = {name: behavior.algorithm for name, behavior in session.behaviors.items()}
    models = {name: folder.model(name) for name in exported}
    assert session.stop_reason
    return Run(
        folder=folder.path,
        steps=steps,
        models=models,
        stop_reason=session.stop_reason,
        findings=session.diagnosis.findings,
        _algorithm=algorithms.__getitem__,
        _trained_with=algorithms,
        _watching=settings.checkpoint_settings.resume and settings.checkpoint_settings.inference,
        _resume=resume,
        _evaluate=play,
    )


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


def _continued(
    settings: RunSettings, entries: dict[str, BehaviorSettings], saved: dict[str, int], more: int | None
) -> RunSettings:
    """Returns the settings of a resume. Steps count from the checkpoints, which a later `Run` may have moved."""
    if more is not None:
        entries = {
            name: entry.model_copy(update={"max_steps": saved[name] + int(more)}) for name, entry in entries.items()
        }
    flags = settings.checkpoint_settings.model_copy(update={"resume": True, "force": False, "initialize_from": None})
    return settings.model_copy(update={"behaviors": settings.behaviors | entries, "checkpoint_settings": flags})


def _drive(session: Session, env: Given, typed: set[str], players_open: contextlib.ExitStack) -> None:
    settings = session.settings
    sources.mention_unused(settings, env, typed)
    if scene := sources.builtin_scene(settings, env):
        if not (obstacle := obstacle_to_device(scene, settings)):
            if settings.scale_settings.acting_device:
                logger.warning("No effect on a task that compiles with its updates: --acting-device.")
            return drive_on_device(session, scene)
        logger.info(f"A run with {obstacle} does not compile together with its task, so this steps it from Python.")
    opening = sources.open_source(settings, env, typed, session.folder.logs, session.cluster, session.timers)
    source = players_open.enter_context(opening)
    in_process = sources.in_process(settings, env)
    importlib.import_module("jaxagents.metrics.tensorboard")  # While the players start.
    HostDriver(session, source, 1 if in_process else settings.env_settings.num_envs).run()
