"""Many runs of one JAX task at once, under `vmap`."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxagents.algos.learning import SKIPPED, LearnerState
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import Block
from jaxagents.config.load import Config, load_settings
from jaxagents.config.settings import ScaleSettings
from jaxagents.env.builtin.task import Scene
from jaxagents.env.source import split_team
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.run import curves, devices, sources, statistics
from jaxagents.run.assemble import Recipe, assemble, coefficients_at
from jaxagents.run.budget import Demand, require_room
from jaxagents.run.compiled import jit
from jaxagents.run.curriculum import Curriculum
from jaxagents.run.demonstrations import load_demonstrations
from jaxagents.run.device_driver import obstacle_to_device, warn_of_short_rollouts
from jaxagents.run.device_programs import program_for
from jaxagents.run.device_rollout import DeviceProgram
from jaxagents.run.seeds import key_for
from jaxagents.run.stop_request import StopRequest


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """R runs, of which each has S summaries.

    Attributes:
        settings: A column [R] for `seed` and for each swept key. The seed varies fastest.
        steps: [S], at the end of each rollout that passes a multiple of `summary_freq`, and of the last.
        returns: [R, S], the mean of the episodes that ended since the summary before, or NaN.
        states: The learners' last states, each array with a first axis of R.
    """

    settings: dict[str, np.ndarray]
    steps: np.ndarray
    returns: np.ndarray
    states: LearnerState = dataclasses.field(repr=False)

    def plot(self) -> Any:
        """A Matplotlib figure with the mean and the range over seeds, for each choice of the other settings."""
        columns = {key: values for key, values in self.settings.items() if key != "seed"}
        labels = np.array([", ".join(f"{k} {v[run]}" for k, v in columns.items()) for run in range(len(self.returns))])
        lines = [(label or "all seeds", self.steps, self.returns[labels == label]) for label in dict.fromkeys(labels)]
        return curves.plot({statistics.REWARD: lines})


def sweep(
    config: Config,
    env: Any,
    grid: Mapping[str, Sequence[float]] | None = None,
    *,
    seeds: Sequence[int] | None = None,
    num_areas: int | None = None,
    device: str | None = None,
) -> Sweep:
    """Trains every combination of the `grid` with every seed, in one compiled program. It writes no files.

    Args:
        config: As for `learn`.
        env: `builtin:TASK`, or a `Task`.
        grid: Values for continuous settings. A key is a hyperparameter, such as `learning_rate`, or a dotted path in
            the behavior's settings, such as `reward_signals.extrinsic.gamma`.
        seeds: Each gives the run that `learn` would, up to rounding. By default, the config's, or else 0.
        num_areas: Multiplies each run's agents.
        device: As for `learn`.
    """
    env, flags = sources.settle_environment(env, {"num_areas": num_areas, "device": device})
    settings = load_settings(sources.usual_config(flags) if config is None else config, flags)
    if not (scene := sources.builtin_scene(settings, env)):
        raise ConfigError("A sweep compiles its environment too, so that must be 'builtin:TASK' or a Task.")
    if settings.scale_settings != ScaleSettings():
        raise ConfigError("A sweep runs on one device. Remove scale_settings.")
    lessons = any(len(each.curriculum) > 1 for each in (settings.environment_parameters or {}).values())
    if obstacle := "a curriculum" if lessons else obstacle_to_device(scene, settings):
        raise ConfigError(f"A sweep cannot compile {obstacle}. Call learn once for each run instead.")
    ((name, spec),) = ((split_team(team)[0], spec) for team, spec in scene.task.behaviors.items())
    if not (entry := settings.behaviors.get(name, settings.default_settings)):
        raise ConfigError(f"The config has no entry for behavior {name!r}. Add one under 'behaviors:'.")
    if entry.init_path or settings.checkpoint_settings.initialize_from or settings.checkpoint_settings.resume:
        raise ConfigError("A sweep starts from random weights. Remove init_path, initialize_from and resume.")
    if entry.threaded:
        logger.warning(f"No effect on a sweep: 'threaded: true' of {name}.")
    seeds = [max(settings.env_settings.seed, 0)] if seeds is None else seeds
    listed = np.ndim(seeds) == 1 and all(isinstance(seed, int | np.integer) and seed >= 0 for seed in seeds)
    if "seed" in (grid or {}) or not listed:
        raise ConfigError("Give the seeds as seeds=[...], in whole numbers from 0.")
    sources.check_parameters(settings, env)

    grid = {key: np.ravel(values).tolist() for key, values in {**(grid or {}), "seed": seeds}.items()}
    runs = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    if not runs:
        raise ConfigError(f"There is nothing to sweep: {next(key for key in grid if not grid[key])} has no values.")
    entries = [_changed(entry, run) for run in runs]
    recipes = [assemble(name, spec, each) for each in entries]
    seeded = [load_settings(settings, {"seed": run["seed"]}) for run in runs]
    with jax.default_device(devices.choose_device(settings, typed="device" in flags)):
        start, iterate, program = _compile(scene, recipes, entries)
        demand, rows = Demand(name, program.algorithm, program.pace, entry.max_steps, program.agents), program.rows
        require_room([demand] * len(runs), on_device=True)
        warn_of_short_rollouts(name, program)
        keys = [[key_for(run["seed"], name, purpose, 0) for run in runs] for purpose in ("init", "play")]
        samplers = [scene.samplers(Curriculum(each, [], announce=False).describe()) for each in seeded]
        states, plays = start(*map(_stack, keys), _stack(samplers))
        demonstrations = load_demonstrations(name, spec, entry, settings.env_settings.float_image_order)
        steps, totals = range(rows, entry.max_steps + 1, rows), []
        with StopRequest() as stop:
            for step in itertools.takewhile(lambda _: not stop.made, steps):
                given = [coefficients_at(r.schedule, each, step) for r, each in zip(recipes, entries, strict=True)]
                states, plays, total = iterate(states, plays, _stack(given), demonstrations)
                totals.append(np.asarray(total))
    if not totals:
        cause = "it was interrupted" if steps else f"one rollout takes {rows} steps, and max_steps is {entry.max_steps}"
        raise ConfigError(f"Nothing was learnt: {cause}.")
    firsts = np.unique(rows * np.arange(len(totals)) // entry.summary_freq, return_index=True)[1]
    sums, counts, skipped = np.moveaxis(np.add.reduceat(totals, firsts), -1, 0)
    for run in np.flatnonzero(skipped.any(axis=0)):
        logger.warning(f"The run with {runs[run]} skipped {skipped[:, run].sum():.0f} gradient steps, not finite.")
    return Sweep(
        settings={key: np.array([run[key] for run in runs]) for key in grid},
        steps=rows * np.append(firsts[1:], len(totals)),
        returns=(sums / np.where(counts, counts, np.nan)).T,
        states=states,
    )


def _changed(entry: BehaviorSettings, changes: Mapping[str, Any]) -> BehaviorSettings:
    values = entry.model_dump()
    for key, value in changes.items():
        if key != "seed":
            *path, last = (key if "." in key or key in values else f"hyperparameters.{key}").split(".")
            block: Any = values
            for part in path:
                block = isinstance(block, dict) and block.get(part)
            if not isinstance(block, dict):
                raise ConfigError(f"Cannot sweep {key}: the behavior's settings have no {'.'.join(path)}.")
            block[last] = value
    return BehaviorSettings.model_validate(Block.of(values))


def _compile(scene: Scene, recipes: list[Recipe], entries: list[BehaviorSettings]) -> tuple[Any, Any, DeviceProgram]:
    """The two functions of all runs, and the first run's program. An algorithm's own floats are swept too."""
    algorithm, _, pace = recipes[0]
    floats = [field.name for field in dataclasses.fields(algorithm) if type(getattr(algorithm, field.name)) is float]
    own = _stack([{key: np.float32(getattr(recipe.algorithm, key)) for key in floats} for recipe in recipes])
    own = {key: values for key, values in own.items() if np.ptp(values)}
    common = {key: getattr(algorithm, key) for key in own}
    shapes = {
        (dataclasses.replace(recipe.algorithm, **common), recipe.pace, entry.max_steps, entry.summary_freq)
        for recipe, entry in zip(recipes, entries, strict=True)
    }
    if len(shapes) > 1:
        raise ConfigError(
            "The grid changes the program itself, as sizes, paces and a reward signal's own fields do. Sweep once for "
            "each of those."
        )

    def program(own: Any) -> DeviceProgram:
        return program_for(scene, dataclasses.replace(algorithm, **own), pace, entries[0].max_steps)

    def start(own: Any, init_key: jax.Array, play_key: jax.Array, samplers: Any) -> Any:
        return program(own).algorithm.init(init_key), program(own).start(play_key, samplers)

    def iterate(own: Any, state: LearnerState, play: Any, *given: Any) -> Any:
        state, play, trace, metrics = program(own).iterate(state, play, *given)
        totals = trace.totals.reward.sum(where=trace.ended), trace.ended.sum(), metrics[SKIPPED]
        return state, play, jax.numpy.stack(totals)

    compiled = jit(jax.vmap(start)), jit(jax.vmap(iterate, (0, 0, 0, 0, None)), donate_argnums=2)
    return functools.partial(compiled[0], own), functools.partial(compiled[1], own), program({})


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
