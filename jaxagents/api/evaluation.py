"""Loading a trained policy, and measuring it."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.learning import LearnerState
from jaxagents.api.playing import algorithms_of, contender, stage_for
from jaxagents.config.settings import RunSettings
from jaxagents.env.adapters.base_env_source import BaseEnvSource
from jaxagents.env.builtin import pictures
from jaxagents.env.builtin.environment import BuiltinEnvironment
from jaxagents.env.task import Task
from jaxagents.errors import ConfigError, JaxAgentsError
from jaxagents.inference.episode_runner import EpisodeRunner
from jaxagents.inference.jax_policy import JaxPolicy
from jaxagents.inference.policy_files import PolicyFiles
from jaxagents.inference.trained_policy import TrainedPolicy
from jaxagents.log import logger
from jaxagents.metrics.intervals import margin_of_mean
from jaxagents.runtime.atomic import write_atomically
from jaxagents.training import sources
from jaxagents.training.stored_algorithm import checkpoint_of

_MOST_FRAMES = 300


@dataclass(frozen=True)
class Evaluation:
    """The `returns` of whole episodes: an agent's own rewards plus its group's."""

    behavior: str
    returns: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval of the mean, as if the episodes were independent. With one episode it is NaN."""
        margin = margin_of_mean(self.returns) if len(self.returns) > 1 else math.nan
        return self.mean - float(margin), self.mean + float(margin)

    def as_json(self) -> dict[str, Any]:
        interval = self.interval if len(self.returns) > 1 else None
        return {"behavior": self.behavior, "episodes": len(self.returns), "mean": self.mean, "interval": interval}

    def __repr__(self) -> str:
        low, high = self.interval
        interval = f" (95% interval: {low:.3f} to {high:.3f})" if len(self.returns) > 1 else ""
        return f"{self.behavior}. Episodes: {len(self.returns)}. Mean return: {self.mean:.3f}{interval}."


def load_policy(
    path: str | os.PathLike[str],
    behavior: str | None = None,
    *,
    deterministic: bool = False,
    seed: int = 0,
    algorithm: Algorithm | None = None,
) -> TrainedPolicy:
    """Loads a run's folder, a checkpoint, or an ONNX file, ours or ML-Agents'. `behavior` chooses in a folder.

    A checkpoint with modules of your own needs its trainer to be registered, or else its `algorithm`.
    """
    if algorithm and Path(path).suffix.lower() == ".onnx":
        raise ConfigError(f"{path} is a model, which needs no algorithm. Leave that out, or load a checkpoint.")
    algorithm_of = (lambda _: algorithm) if algorithm else algorithms_of(path)
    return PolicyFiles(Path(path), deterministic=deterministic, seed=seed, algorithm_of=algorithm_of).only(behavior)


def policy_from_state(algorithm: Algorithm, state: LearnerState, behavior: str = "Agent") -> JaxPolicy:
    """Returns the policy of a state from your own loop, which can be evaluated, saved and exported."""
    shapes = jax.eval_shape(algorithm.init, jax.random.PRNGKey(0)).policy
    parts: object = jax.tree.structure(state.policy)
    same_shapes = jax.tree.map(np.shape, state.policy.params) == jax.tree.map(lambda leaf: leaf.shape, shapes.params)
    if parts != jax.tree.structure(shapes) or not same_shapes:
        raise ConfigError("The state is not one of this algorithm's. From states under vmap, pick one run first.")
    if jnp.issubdtype(state.key.dtype, jax.dtypes.prng_key):
        state = state.replace(key=jax.random.key_data(state.key))
    return JaxPolicy(checkpoint_of(behavior, algorithm, state), "The policy", algorithm)


def evaluate(
    policy: str | os.PathLike[str] | TrainedPolicy,
    env: Any = None,
    episodes: int = 100,
    *,
    behavior: str | None = None,
    deterministic: bool = False,
    realtime: bool = False,
    gif: str | os.PathLike[str] | None = None,
    environment_parameters: Mapping[str, Any] | None = None,
    same_env: bool = False,
    **flags: Any,
) -> Evaluation:
    """Plays the first `episodes` that begin. If it is stopped, the result is of those that have ended.

    Args:
        policy: What `load_policy` takes or gives. In a run's folder, each behavior plays its own.
        env: As for `learn`.
        episodes: How many.
        behavior: Which to measure, if there are several. `Name?team=1` measures one team.
        deterministic: Acts without sampling.
        realtime: Runs Unity at its normal speed.
        gif: For a built-in task, where to write a film of one more episode.
        environment_parameters: Constants and samplers, as in a config.
        same_env: Starts the build that the policy's run trained on, in the lessons in which it ended.
        **flags: Those of `learn` that concern the environment, such as `seed` or `no_graphics`.
    """
    load = contender(policy, deterministic=deterministic).load
    stage = stage_for(
        policy, env, same_env=same_env, realtime=realtime, environment_parameters=environment_parameters, **flags
    )
    settings = stage.settings
    filmed = gif and _task_to_film(settings, stage.env, Path(gif))
    runner = EpisodeRunner(load(settings.env_settings.seed), behavior, episodes, keep_observations=False)
    with stage.open() as source:
        runner.play(source, settings)
    if runner.plays_itself:
        logger.info(
            f"All teams of {runner.behavior} play this one model, so its return says little of its skill. To learn "
            "whether it beats another, add --against."
        )
    recording = runner.recording()
    evaluation = Evaluation(runner.behavior or "", recording.returns) if recording and len(recording.returns) else None
    if evaluation and gif and filmed and not runner.stop.terminated:
        runner = EpisodeRunner(load(settings.env_settings.seed), behavior, 1, keep_observations=False)
        _film(filmed, runner, settings, Path(gif))
    if runner.stop.terminated:
        logger.info(evaluation or "It was stopped before any episode had ended.")
        raise SystemExit(0)
    if not evaluation:
        fix = "Let it play for longer, or set a Max Step." if runner.has_played else "No agent had connected."
        raise JaxAgentsError(f"No episode ended, so there is no return. {fix}")
    return evaluation


def _task_to_film(settings: RunSettings, env: Any, path: Path) -> Task:
    scene = sources.builtin_scene(settings, env)
    if not scene or not pictures.can_draw(scene.task):
        raise ConfigError("Only a built-in task can be filmed, with --env builtin:TASK. Watch Unity with --realtime.")
    if path.suffix.lower() != ".gif":
        raise ConfigError(f"The film is a GIF, so its name must end in .gif, unlike {path}.")
    return scene.task


def _film(task: Task, runner: EpisodeRunner, settings: RunSettings, path: Path) -> None:
    env = BuiltinEnvironment(task, settings.env_settings.seed)
    frames = []

    def add_frame() -> bool:
        frames.append(pictures.picture(task, env.first_arena()))
        return len(frames) > _MOST_FRAMES

    runner.play(BaseEnvSource(env), settings, add_frame)
    write_atomically(path, pictures.gif(frames[:-1]))  # By the last, the arena has begun again.
