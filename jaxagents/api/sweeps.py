"""Many runs of one JAX task at once, under `vmap`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxagents.algos.learning import LearnerState
from jaxagents.api.sweep_results import Sweep
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import Block
from jaxagents.config.load import Config, load_settings
from jaxagents.config.settings import RunSettings, ScaleSettings
from jaxagents.data.demonstrations import load_demonstrations
from jaxagents.drivers.device.fit import obstacle_to_device, remark_on_rollouts, scene_populations, scene_specs
from jaxagents.drivers.device.loop import run_rollouts
from jaxagents.drivers.device.program import DeviceProgram, RolloutState, learning_for
from jaxagents.drivers.device.sweep import SweepProgram, stack_runs
from jaxagents.drivers.device.sweep_runs import Member, SweepRun, SweepRuns, SweepSummary
from jaxagents.env.task import Scene
from jaxagents.errors import ConfigError, explain_exhausted_memory
from jaxagents.log import logger
from jaxagents.metrics.timers import Timers
from jaxagents.runtime import devices
from jaxagents.runtime.compiled import call, free_old_programs
from jaxagents.runtime.seeds import key_for
from jaxagents.runtime.stop_request import StopRequest
from jaxagents.specs import BehaviorSpec
from jaxagents.training import sources
from jaxagents.training.assemble import assemble
from jaxagents.training.auto.choice import choose
from jaxagents.training.budget import BufferDemand, require_room
from jaxagents.training.curriculum import Curriculum

_GAMMA = "reward_signals.extrinsic.gamma"


def sweep(
    config: Config,
    env: Any,
    grid: Mapping[str, Sequence[float]] | None = None,
    *,
    seeds: Sequence[int] | None = None,
    num_areas: int | None = None,
    device: str | None = None,
    callbacks: Iterable[Callable[[SweepSummary], object]] = (),
) -> Sweep:
    """Trains every combination of the `grid` with every seed, in one compiled program. It writes no files.

    Args:
        config: As for `learn`.
        env: As for `learn`, but it must be written in JAX.
        grid: Values for continuous settings. A key is a hyperparameter, such as `learning_rate`, or a dotted path in
            the behavior's settings, such as `reward_signals.extrinsic.gamma`. It is set in every behavior.
        seeds: Each gives the run that `learn` would, up to rounding. By default, the config's, or else 0.
        num_areas: Multiplies each run's agents.
        device: As for `learn`.
        callbacks: Each is called with every summary of every run. One that returns True stops that run.
    """
    env, flags = sources.settle_environment(env, {"num_areas": num_areas, "device": device})
    settings = load_settings(sources.usual_config(flags) if config is None else config, flags)
    free_old_programs()
    scene = _sweepable_scene(settings, env)
    specs = scene_specs(scene)
    entries = {
        name: _completed(name, _sweepable_entry(settings, name, grid or {}), scene, settings, grid or {})
        for name in specs
    }
    choices = _combinations(grid or {}, [max(settings.env_settings.seed, 0)] if seeds is None else seeds)
    sources.check_parameters(settings, env)
    runs = [
        SweepRun(each, {name: _member(name, specs[name], entries[name], each) for name in specs}) for each in choices
    ]
    listeners = [callbacks] if callable(callbacks) else list(callbacks)

    with explain_exhausted_memory(), jax.default_device(devices.choose_device(settings, typed="device" in flags)):
        program = _program(scene, runs)
        states, rollout = _start(program, settings, runs)
        order = settings.env_settings.float_image_order
        demonstrations = {name: load_demonstrations(name, specs[name], entries[name], order) for name in specs}
        with StopRequest() as stop:
            books = SweepRuns(program, runs, states, demonstrations, listeners, stop)
            run_rollouts(books, rollout, Timers())
            books.conclude()

    result = Sweep.collect(next(iter(specs)), runs, books.states, settings, env)
    if stop.terminated:
        for each, returns in zip(choices, result.returns, strict=True) if len(result.steps) else ():
            logger.info(f"The run with {each} was stopped at step {result.steps[-1]}. Its returns: {returns.round(3)}.")
        raise SystemExit(0)
    if not len(result.steps):
        reason = _why_nothing(stop, program.program.rows[result.behavior], entries[result.behavior].max_steps)
        raise ConfigError(f"Nothing was learnt: {reason}.")
    for run in runs:
        if skipped := sum(member.skipped_steps for member in run.members.values()):
            logger.warning(f"The run with {run.choices} skipped {skipped:.0f} gradient steps, not finite.")
    return result


def _member(name: str, spec: BehaviorSpec, entry: BehaviorSettings, choices: Mapping[str, Any]) -> Member:
    settings = _changed(entry, choices)
    return Member(name, settings, assemble(name, spec, settings))


def _sweepable_scene(settings: RunSettings, env: Any) -> Scene:
    if not (scene := sources.builtin_scene(settings, env)):
        raise ConfigError(
            "A sweep compiles its environment too, so that must be 'builtin:TASK', a Task, or one of gymnax, "
            "Brax or JaxMARL."
        )
    if settings.scale_settings != ScaleSettings():
        raise ConfigError("A sweep runs on one device. Remove scale_settings.")
    has_lessons = any(len(each.curriculum) > 1 for each in (settings.environment_parameters or {}).values())
    if obstacle := "a curriculum" if has_lessons else obstacle_to_device(scene, settings):
        raise ConfigError(f"A sweep cannot compile {obstacle}. Call learn once for each run instead.")
    return scene


def _sweepable_entry(settings: RunSettings, name: str, swept: Mapping[str, Any]) -> BehaviorSettings:
    if not (entry := settings.behaviors.get(name, settings.default_settings)):
        raise ConfigError(f"The config has no entry for behavior {name!r}. Add one under 'behaviors:'.")
    if entry.init_path or settings.checkpoint_settings.initialize_from or settings.checkpoint_settings.resume:
        raise ConfigError("A sweep starts from random weights. Remove init_path, initialize_from and resume.")
    if settings.checkpoint_settings.inference:
        raise ConfigError("A sweep always trains. Remove inference from checkpoint_settings.")
    if entry.threaded:
        logger.warning(f"No effect on a sweep: 'threaded: true' of {name}.")
    if entry.target_return is not None or "target_return" in swept:
        logger.warning(f"No effect on a sweep: 'target_return' of {name}. A callback can stop a run.")
    if entry.model_dump().get("hyperparameters", {}).get("save_replay_buffer"):
        logger.warning(f"No effect on a sweep: 'save_replay_buffer: true' of {name}.")
    return entry


def _completed(
    name: str, entry: BehaviorSettings, scene: Scene, settings: RunSettings, swept: Mapping[str, Any]
) -> BehaviorSettings:
    """Lets auto fill in what is open. A gamma that is swept counts as one that the user has set."""
    chosen = choose(name, entry, scene_specs(scene)[name], scene_populations(scene)[name], settings)
    chosen.announce(name)
    if _GAMMA in swept and "extrinsic" in entry.reward_signals:
        return _changed(chosen.settings, {f"{_GAMMA}_schedule": entry.reward_signals["extrinsic"].gamma_schedule})
    return chosen.settings


def _combinations(grid: Mapping[str, Sequence[float]], seeds: Sequence[int]) -> list[dict[str, Any]]:
    """Returns the values of each run by key. The seed varies fastest."""
    whole_numbers = np.ndim(seeds) == 1 and all(isinstance(seed, int | np.integer) and seed >= 0 for seed in seeds)
    if "seed" in grid or not whole_numbers:
        raise ConfigError("Give the seeds as seeds=[...], in whole numbers from 0.")
    axes = {key: np.ravel(values).tolist() for key, values in {**grid, "seed": seeds}.items()}
    for key, values in axes.items():
        if not values:
            raise ConfigError(f"There is nothing to sweep: {key} has no values.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _changed(entry: BehaviorSettings, changes: Mapping[str, Any]) -> BehaviorSettings:
    values = entry.model_dump()
    for key, value in changes.items():
        if key in ("gamma", "strength"):
            raise ConfigError(f"Each reward signal has its own {key}. Sweep reward_signals.extrinsic.{key}.")
        if key in values["network_settings"]:
            raise ConfigError(f"Cannot sweep {key}: all runs of a sweep share one network. Make a sweep for each.")
        if key != "seed":
            *path, last = (key if "." in key or key in values else f"hyperparameters.{key}").split(".")
            block: Any = values
            for part in path:
                block = isinstance(block, dict) and block.get(part)
            if not isinstance(block, dict):
                raise ConfigError(f"Cannot sweep {key}: the behavior's settings have no {'.'.join(path)}.")
            block[last] = value
    return BehaviorSettings.model_validate(Block.of(values))


def _program(scene: Scene, runs: list[SweepRun]) -> SweepProgram:
    behaviors = []
    swept = []
    for name, first in runs[0].members.items():
        swept += [(name, *field) for field in _swept_fields([run.members[name] for run in runs]).items()]
        algorithm, _, schedule = first.recipe
        settings = first.settings
        behaviors.append(
            learning_for(scene, name, algorithm, schedule, settings.max_steps, self_play=bool(settings.self_play))
        )
    return SweepProgram(DeviceProgram(scene, tuple(behaviors)), tuple(swept))


def _swept_fields(members: list[Member]) -> dict[str, tuple[float, ...]]:
    """Raises unless the runs differ only in coefficients and in the algorithm's own float fields."""
    swept = {}
    for field in dataclasses.fields(members[0].recipe.algorithm):
        values = tuple(getattr(member.recipe.algorithm, field.name) for member in members)
        if type(values[0]) is float and len(set(values)) > 1:
            swept[field.name] = values
    first_values = {name: values[0] for name, values in swept.items()}

    def static_part(member: Member) -> object:
        algorithm, _, schedule = member.recipe
        settings = member.settings
        turns = settings.self_play and (settings.self_play.team_change, settings.self_play.swap_steps)
        return (
            dataclasses.replace(algorithm, **first_values),
            schedule,
            settings.max_steps,
            settings.summary_freq,
            turns,
        )

    if len(set(map(static_part, members))) > 1:
        raise ConfigError(
            "The grid changes the program itself, as whole numbers, steps_per_update and a reward signal's own fields "
            "do. Sweep once for each value of those."
        )
    return swept


def _start(
    sweep: SweepProgram, settings: RunSettings, runs: list[SweepRun]
) -> tuple[dict[str, LearnerState], RolloutState]:
    """Starts each run as `learn` would with its seed."""
    program = sweep.program
    demands = [
        BufferDemand(
            each.name, each.algorithm, each.schedule, runs[0].members[each.name].settings.max_steps, each.agents
        )
        for each in program.behaviors
    ]
    require_room(demands * len(runs), on_device=True)
    remark_on_rollouts(program)
    names = [each.name for each in program.behaviors]
    inputs = []
    for run in runs:
        seed = run.choices["seed"]
        curriculum = Curriculum(load_settings(settings, {"seed": seed}), [], announce=False)
        samplers = program.scene.samplers(curriculum.describe())
        init_keys = {name: key_for(seed, name, "init", 0) for name in names}
        inputs.append((init_keys, key_for(seed, names[0], "play", 0), samplers))
    return call(sweep.start, *stack_runs(inputs))


def _why_nothing(stop: StopRequest, rows: int, max_steps: int) -> str:
    if stop.made:
        return "it was interrupted"
    if rows > max_steps:
        return f"one rollout takes {rows} steps, and max_steps is {max_steps}"
    return "every rollout held NaN or infinity"
