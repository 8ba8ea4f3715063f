"""`tune`, which the command line calls too."""

import dataclasses
import importlib.util
import math
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxagents.api.evaluation import load_policy
from jaxagents.config.flags import OF_BEHAVIORS, TUNING_FLAGS
from jaxagents.config.load import Config, load_settings, read_config, with_seed
from jaxagents.config.overrides import as_mapping
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.drivers.host.inspection import inspect_scene
from jaxagents.errors import ConfigError, JaxAgentsError
from jaxagents.log import logger
from jaxagents.results import refusals
from jaxagents.results.folder import RunFolder, run_folder
from jaxagents.results.study import Study
from jaxagents.runtime.atomic import write_atomically
from jaxagents.threads import CORES
from jaxagents.training import sources
from jaxagents.training.preflight import require_demonstrations
from jaxagents.tuning.plan import Plan, behavior_to_tune
from jaxagents.tuning.workers import Workers

_USUAL_TRIALS = 20
_MOST_AT_ONCE = 4
_HEADER = "# Written by jaxagents tune."
_OPPONENT_SEED = 200_000


def tune(
    config: Config = None,
    env: str | os.PathLike[str] | None = None,
    *,
    trials: int | None = None,
    hours: float | None = None,
    output: str | os.PathLike[str] | None = None,
    behavior: str | None = None,
    parallel: int | None = None,
    reruns: int = 3,
    episodes: int = 100,
    against: Iterable[str | os.PathLike[str]] = (),
    storage: str | None = None,
    plugins: Iterable[str] = (),
    **flags: Any,
) -> Study:
    """Searches for a behavior's settings, and writes the best config. Called again, it resumes.

    `docs/tuning.md` explains the arguments. Each trial is a process of its own, so `env` must be a path or a name, and
    your own code must come from `plugins`. The `flags` are those of `learn`.
    """
    deadline = time.monotonic() + 3600 * (math.inf if hours is None else hours)
    if not importlib.util.find_spec("optuna"):
        raise JaxAgentsError('tune needs Optuna. Install it with: pip install "optuna>=4"')
    from jaxagents.tuning.search import Search, agree, open_study

    _require_counts(trials=trials, parallel=parallel, reruns=reruns, episodes=episodes)
    opponents = tuple(str(Path(each)) for each in ([against] if isinstance(against, str | os.PathLike) else against))
    plugin_names = [plugins] if isinstance(plugins, str) else list(map(str, plugins))
    plan = _plan(config, env, flags, behavior, episodes, plugin_names, opponents, output)
    settings = plan.settings({})
    workers = Workers(parallel or _usual_workers(settings))
    with open_study(plan, storage, with_seed(settings).env_settings.seed) as study:
        logger.info(f"Tuning {plan.behavior} in {plan.folder}, {workers.count} at a time: {', '.join(plan.space)}.")
        if plan.needs_opponents:
            plan = _with_own_opponent(plan, workers, study.user_attrs["seed"] + _OPPONENT_SEED)
        fingerprints = [load_policy(each, plan.behavior).fingerprint for each in plan.opponents]
        agree(
            study,
            "opponents",
            fingerprints,
            "was scored against other opponents. Give every machine the same --against",
        )
        search = Search(plan, study, workers, reruns)
        try:
            search.run_trials(_USUAL_TRIALS if trials is None and hours is None else trials, deadline)
            if search.others_are_running:
                logger.info("Trials are still running elsewhere. The last process to finish will rerun the leaders.")
                return search.summary()
            search.rerun_leaders()
        except KeyboardInterrupt:
            logger.info("Interrupted. The finished trials are kept, and the same command goes on from them.")
            raise
        result = search.summary(is_over=True)
    if not result.best:
        raise JaxAgentsError(f"No rerun finished, so no settings are named. The trials' logs are in {plan.folder}.")
    for path in (plan.folder / "best.yaml", *([Path(output)] if output else [])):
        write_atomically(path, _best_config(plan, result).encode())
        logger.info(f"Wrote {path}.")
    return result


def _require_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        least = 1 if name == "parallel" else 2
        if count is not None and not (isinstance(count, int) and count >= least):
            raise ConfigError(f"{name} is {count!r}, but must be a whole number of at least {least}.")


def _plan(
    config: Config,
    env: Any,
    flags: dict[str, Any],
    behavior: str | None,
    episodes: int,
    plugins: list[str],
    opponents: tuple[str, ...],
    output: str | os.PathLike[str] | None,
) -> Plan:
    """Checks all that can be checked before a trial, and looks at the scene to learn who plays it."""
    if not isinstance(env, str | os.PathLike | None):
        raise ConfigError("tune starts a process for each trial, so env must be a build's path or a task's name.")
    if unknown := sorted(flags.keys() - {*TUNING_FLAGS, *OF_BEHAVIORS} | flags.keys() & {"deterministic"}):
        raise ConfigError(
            f"tune has no option {unknown[0]!r}. Its flags are: auto, max_steps, set, {', '.join(TUNING_FLAGS)}."
        )
    _require_replaceable(output)
    _, flags = sources.settle_environment(env, flags)
    run_id = as_mapping(flags.get("set")).get("checkpoint_settings.run_id", "tune")
    flags = {"run_id": run_id, **flags, "resume": False, "load_model": False, "force": False, "inference": False}
    block = read_config(config or sources.usual_config(flags) or {"default_settings": {}})
    settings = load_settings(block, flags)
    if not settings.env_settings.env_path:
        raise ConfigError("tune starts the game for each trial, so it needs a build. Give one with --env.")
    if (folder := run_folder(settings.checkpoint_settings)).configuration.exists():
        raise ConfigError(f"{folder.path} holds a run, and not a study. Choose another --run-id.")
    refusals.require_earlier_run(settings.checkpoint_settings)
    require_demonstrations(settings)
    scene = inspect_scene(with_seed(settings), set(flags), steps=1)
    name = behavior_to_tune(scene, behavior)
    if not scene[name].settings.max_steps:
        raise ConfigError(f"max_steps of {name} is 0, so there is nothing to compare.")
    plan = Plan(block, flags, name, scene[name].settings, episodes, plugins, opponents)
    plan.require_valid_space()
    return plan


def _require_replaceable(output: str | os.PathLike[str] | None) -> None:
    if output is None or not (path := Path(output)).exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_HEADER)) == _HEADER.encode():
                return
    raise ConfigError(f"{path} exists, and tune did not write it. Choose another --output.")


def _usual_workers(settings: RunSettings) -> int:
    """A trial keeps about one core busy, and each of its players another."""
    return max(1, min(_MOST_AT_ONCE, CORES // (1 + settings.env_settings.num_envs)))


def _with_own_opponent(plan: Plan, workers: Workers, seed: int) -> Plan:
    """Trains the config as it stands once more, since a policy's Elo says nothing of its skill against others."""
    folder = RunFolder(plan.folder / "opponent")
    finished = folder.logs / "finished"
    if not finished.exists():
        logger.info(
            "Training an opponent with the config as it stands. To use a model of yours instead, give --against."
        )
        job = plan.job(folder.path.name, {}, seed, 0)._replace(episodes=0)

        def train(slot: int) -> None:
            if slot == 0 and (error := workers.run(job).error):
                raise JaxAgentsError(f"The opponent could not be trained. {error}")

        workers.in_each_slot(train)
        finished.touch()
    return dataclasses.replace(plan, opponents=(str(folder.path),))


def _best_config(plan: Plan, study: Study) -> str:
    """Returns the user's config with the best settings. Of the flags, it holds those that change behaviors."""
    assert study.best
    flags = {key: value for key, value in plan.flags.items() if key in OF_BEHAVIORS}
    values = plan.settings(study.best.settings, flags).model_dump()
    usual = RunSettings().model_dump()
    comments = [_HEADER, *(f"# {line}" for line in repr(study).splitlines())]
    return "\n".join([*comments, dump_yaml({key: value for key, value in values.items() if value != usual[key]})])
