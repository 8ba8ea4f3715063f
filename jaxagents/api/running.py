"""A run once its players are launched: its devices, its driver and its result."""

import contextlib
import importlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax

from jaxagents.api.evaluation import Evaluation, evaluate
from jaxagents.api.playing import REAL_TIME, evaluation_options
from jaxagents.api.results import Run
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.flags import PLAYING_FLAGS
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.drivers.device.driver import drive_on_device
from jaxagents.drivers.device.fit import obstacle_to_device
from jaxagents.drivers.host.driver import HostDriver
from jaxagents.env.source import Source
from jaxagents.log import logger
from jaxagents.metrics.statistics import Callback
from jaxagents.metrics.timers import Timers
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import RunFolder
from jaxagents.results.run_log import RunLog
from jaxagents.runtime import devices
from jaxagents.runtime.cluster import Cluster
from jaxagents.training import sources
from jaxagents.training.held_folder import HeldFolder
from jaxagents.training.session import Session
from jaxagents.training.sources import Given


class Launched(NamedTuple):
    """What a run has before JAX is imported."""

    settings: RunSettings
    env: Given
    typed: dict[str, Any]
    cluster: Cluster
    held: HeldFolder
    timers: Timers
    players: Source | None  # None for an environment in this process.


def run_session(launched: Launched, callbacks: list[Callback], log: RunLog, *, seed_was_drawn: bool) -> Session:
    """Trains and saves. The caller closes the players afterwards, so that a slow one cannot hold up the saving."""
    settings = launched.settings
    cluster = launched.cluster
    typed = launched.typed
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
    session = Session(
        settings,
        callbacks,
        cluster,
        data_parallel,
        acting,
        seed_was_drawn=seed_was_drawn,
        log=log,
        held=launched.held,
        timers=launched.timers,
    )
    with jax.default_device(device), contextlib.ExitStack() as opened, session:
        _drive(session, launched, opened)
    return session


def _drive(session: Session, launched: Launched, opened: contextlib.ExitStack) -> None:
    settings = session.settings
    if launched.players:
        importlib.import_module("jaxagents.metrics.tensorboard")  # While the players start.
        return HostDriver(session, launched.players, settings.env_settings.num_envs).run()
    if scene := sources.builtin_scene(settings, launched.env):
        if not (obstacle := obstacle_to_device(scene, settings)):
            if settings.scale_settings.acting_device:
                logger.warning("No effect on a task that compiles with its updates: --acting-device.")
            return drive_on_device(session, scene)
        logger.info(f"A run with {obstacle} does not compile together with its task, so this steps it from Python.")
    opening = sources.open_source(settings, launched.env, set(launched.typed), None, session.cluster)
    HostDriver(session, opened.enter_context(opening)).run()


def result_of(session: Session, launched: Launched, train_on: Callable[[RunSettings], Run]) -> Run:
    env = launched.env
    typed = launched.typed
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
            saved = {} if more is None else cluster.from_leader(lambda: saved_steps(folder, entries))
        return train_on(continued(settings, entries, saved, more))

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


def saved_steps(folder: RunFolder, behaviors: Iterable[str]) -> dict[str, int]:
    return {name: Checkpoint.read(folder.latest(name), arrays=False).step for name in behaviors}


def continued(
    settings: RunSettings, entries: dict[str, BehaviorSettings], saved: dict[str, int], more: int | None
) -> RunSettings:
    """Returns the settings of a resume. Steps count from the checkpoints, which a later `Run` may have moved."""
    if more is not None:
        entries = {
            name: entry.model_copy(update={"max_steps": saved[name] + int(more)}) for name, entry in entries.items()
        }
    flags = settings.checkpoint_settings.model_copy(update={"resume": True, "force": False, "initialize_from": None})
    return settings.model_copy(update={"behaviors": settings.behaviors | entries, "checkpoint_settings": flags})
