"""From the options that `evaluate`, `compare`, `rank` and `export_tiers` share, to a scene and its policies."""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from jaxagents.algos.algorithm import Algorithm
from jaxagents.config.flags import PLAYING_FLAGS
from jaxagents.config.load import load_settings, with_seed
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import read_yaml
from jaxagents.env.source import Source
from jaxagents.errors import ConfigError
from jaxagents.inference.policy_files import PolicyFiles
from jaxagents.inference.tournament import Contender
from jaxagents.inference.trained_policy import TrainedPolicy
from jaxagents.log import logger, silenced
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import LATEST, RunFolder
from jaxagents.results.notes import LESSONS
from jaxagents.training import sources
from jaxagents.training.curriculum import Curriculum

REAL_TIME = {"time_scale": 1, "capture_frame_rate": 0, "target_frame_rate": 60}
_A_SAMPLER = "{sampler_type: uniform, sampler_parameters: {min_value: 1, max_value: 4}}"
_DEEPEST_POLICY = 3  # A tier's model lies so many folders below its run.

Playable: TypeAlias = str | os.PathLike[str] | TrainedPolicy


class Stage(NamedTuple):
    """Where policies are played."""

    settings: RunSettings
    env: sources.Given
    typed: set[str]

    def open(self) -> contextlib.AbstractContextManager[Source]:
        return sources.open_source(self.settings, self.env, self.typed, logs=None)


def stage_for(
    policy: Playable,
    env: Any,
    *,
    same_env: bool = False,
    realtime: bool = False,
    environment_parameters: Mapping[str, Any] | None = None,
    **flags: Any,
) -> Stage:
    """With `same_env`, what is not given is as in the run that the policy belongs to."""
    if unknown := sorted(set(flags) - set(PLAYING_FLAGS)):
        raise ConfigError(f"evaluate has no option {unknown[0]!r}. Its flags are: {', '.join(PLAYING_FLAGS)}.")
    env, flags = sources.settle_environment(env, flags)
    if same_env and (env is not None or "env_path" in flags):
        raise ConfigError("--same-env takes the run's own build, so leave out either that or --env.")
    config = _scene_of_run(policy) if same_env else {}
    parameters = {**config.get("environment_parameters", {}), **(environment_parameters or {})}
    for name, value in parameters.items():
        if isinstance(value, Mapping) and not value.keys() & {"sampler_type", "sampler_parameters", "curriculum"}:
            raise ConfigError(f"The parameter {name} needs a number, or a sampler such as {_A_SAMPLER}.")
    config["environment_parameters"] = parameters or None
    settings = with_seed(load_settings(config, (REAL_TIME if realtime else {}) | flags))
    if same_env:
        words = [settings.env_settings.env_path or "the Editor", *(settings.env_settings.env_args or ())]
        logger.info(f"Playing where the run trained: {' '.join(words)}")
        Curriculum(settings, [], announce=False).announce()
    sources.check_parameters(settings, env)
    if realtime and sources.in_process(settings, env):
        logger.warning("realtime has no effect: only a build or the Editor is told its speed.")
    sources.mention_unused(settings, env, set(flags))
    return Stage(settings, env, set(flags))


def contender(
    policy: Playable, *, deterministic: bool, run: Path | None = None, label: str = "The policy"
) -> Contender:
    """Beside a checkpoint, its `run` plays the other behaviors. A path is its own `label`."""
    if not isinstance(policy, str | os.PathLike | TrainedPolicy):
        raise ConfigError(f"evaluate takes a path, a Run or a loaded policy, not a {type(policy).__name__}.")
    named = policy if isinstance(policy, TrainedPolicy) else Path(policy)

    def load(seed: int) -> PolicyFiles:
        algorithms = algorithms_of(policy)
        return PolicyFiles(named, deterministic=deterministic, seed=seed, algorithm_of=algorithms, others=run)

    load(0)  # A wrong path is reported before any build is started.
    return Contender(str(named) if isinstance(named, Path) else label, load)


def algorithms_of(policy: Any) -> Callable[[str], Algorithm | None]:
    """A `Run` from `learn` knows its own, even if their names have been registered anew."""
    return getattr(policy, "_trained_with", {}).get


def evaluation_options(settings: RunSettings, curriculum: Curriculum) -> dict[str, Any]:
    """Returns what makes `evaluate` play the present lessons, in other episodes than training began with."""
    samplers = {name: sampler.model_dump() for name, sampler in curriculum.samplers.items()}
    return {"environment_parameters": samplers, "seed": (settings.env_settings.seed + 1000) % (1 << 31)}


def as_it_ended(run: Path, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the same for a run and its `saved` settings. Without a checkpoint of ours, it plays the first lessons."""
    lessons = [Checkpoint.read(path, arrays=False).notes.get(LESSONS, {}) for path in sorted(run.glob(f"*/{LATEST}"))]
    config = {key: saved[key] for key in ("environment_parameters", "env_settings") if key in saved}
    with silenced():
        # The behaviors' own entries may name a plugin's trainer. These defaults allow any lesson's criteria.
        settings = load_settings(config | {"default_settings": {"self_play": {}}})
        return evaluation_options(settings, Curriculum(settings, lessons, announce=False))


def _scene_of_run(policy: Playable) -> dict[str, Any]:
    path = None if isinstance(policy, TrainedPolicy) else Path(policy).resolve()
    folders = [RunFolder(each) for each in (path, *path.parents[:_DEEPEST_POLICY])] if path else []
    if not (folder := next((each for each in folders if each.configuration.is_file()), None)):
        raise ConfigError("--same-env needs a policy in a run's folder, with its configuration.yaml. Give --env.")
    saved = read_yaml(folder.configuration)
    options = as_it_ended(folder.path, saved)
    env = saved.child("env_settings")
    env.pop("base_port", None)  # The run may still be using it.
    env["seed"] = options.pop("seed")
    return {"env_settings": env, "engine_settings": saved.child("engine_settings"), **options}
