"""Where a run and its behaviors start from: nothing, their own checkpoints, or another run's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxagents.algos.algorithm import CLONING
from jaxagents.algos.learning import LearnerState
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.settings import CheckpointSettings, RunSettings
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.nets.actor import Actor
from jaxagents.nets.branches import split_shared_layer
from jaxagents.results.checkpoint import Checkpoint, to_arrays
from jaxagents.results.earlier_run import (
    behaviors_of,
    initial_checkpoint,
    is_new_since_earlier_run,
    mention_later_model,
    require_initial,
)
from jaxagents.results.folder import CHECKPOINT_SUFFIX, LATEST, behaviors_in, run_folder
from jaxagents.results.initializing import initialize
from jaxagents.results.newest import SavedBehaviors, find_newest
from jaxagents.results.notes import IMPORTED, POOL, SIGNALS, TRAINER
from jaxagents.runtime.cluster import Cluster

_RATE_FACTOR = "rate_factor"
_OPTIONAL = POOL, CLONING, _RATE_FACTOR  # What a checkpoint holds for settings that a resume may turn off.


class Start(NamedTuple):
    state: LearnerState
    resumed: Checkpoint | None = None
    imported: bool = False  # Whether the run began with a trained actor and untrained critics.
    initialized: bool = False  # Whether it begins now, from an earlier policy.


def starting_point(
    name: str,
    actor: Actor,
    fresh: LearnerState,
    behavior: BehaviorSettings,
    run: RunSettings,
    saved: SavedBehaviors | None,
) -> Start:
    """Returns the state that a behavior starts from. What a resumed run has `saved` comes before any `init_path`."""
    settings = run.checkpoint_settings
    folder = run_folder(settings)
    if saved and (newest := saved.take(name)):
        return _resume(newest.path, newest.require(), actor, fresh, behavior)
    if is_new_since_earlier_run(name, behavior, run):
        earlier_run = run_folder(settings, settings.initialize_from).path
        logger.warning(
            f"{earlier_run} has no behavior {name!r}, so that starts from random weights. It has: "
            f"{', '.join(behaviors_of(earlier_run))}. To start from one of those, name its file in init_path."
        )
        return Start(fresh)
    if initial := initial_checkpoint(name, behavior, settings):
        return _from_earlier_run(name, initial, actor, fresh, behavior, settings)
    if behavior.inserted_values or behavior.removed_values:
        logger.warning(f"No effect on {name} without --initialize-from or init_path: inserted_values, removed_values.")
    if settings.resume or settings.inference:
        others = f" The run holds: {', '.join(behaviors_in(folder.path))}." if settings.resume else ""
        logger.warning(f"Nothing was loaded for behavior {name!r}, so it starts from random weights.{others}")
    return Start(fresh)


def _from_earlier_run(
    name: str, path: Path, actor: Actor, fresh: LearnerState, behavior: BehaviorSettings, settings: CheckpointSettings
) -> Start:
    checkpoint = None
    if path.name == LATEST and path.exists() and (newest := find_newest(path.parent)):
        path = newest.path
        checkpoint = newest.require()
    if path.suffix.lower() != CHECKPOINT_SUFFIX:  # Reading a checkpoint will check it.
        require_initial(path)
    earlier = settings.initialize_from and run_folder(settings, settings.initialize_from).path
    if earlier and not path.resolve().is_relative_to(earlier.resolve()):
        logger.warning(f"{name} starts from {path}, and not from {earlier}. For that, remove its init_path.")
    if path.suffix.lower() != ".onnx":
        checkpoint = checkpoint or Checkpoint.read(path)
    elif not behavior.init_path or Path(behavior.init_path).suffix.lower() == ".pt":
        mention_later_model(path)
    state, actor_waits = initialize(name, path, checkpoint, actor, fresh, behavior)
    return Start(state, imported=actor_waits, initialized=True)


def shared_start(cluster: Cluster, find: Callable[[], Start], actor: Actor, fresh: LearnerState) -> Start:
    """Gives every host what process 0 can `find` in its files."""

    def packed() -> tuple[Any, ...]:
        state, resumed, *origin = find()
        return jax.tree.leaves(state), resumed and resumed._asdict() | {"actor": None}, origin

    leaves, resumed, origin = cluster.from_leader(packed)
    state = jax.tree.unflatten(jax.tree.structure(fresh), leaves)
    return Start(state, resumed and Checkpoint(**resumed | {"actor": actor}), *origin)


def _resume(path: Path, checkpoint: Checkpoint, actor: Actor, fresh: LearnerState, behavior: BehaviorSettings) -> Start:
    state, misfits = _restore(checkpoint, actor, fresh)
    spare = sorted(set(checkpoint.arrays) - set(split_shared_layer(to_arrays(fresh), actor.spec.action_spec)))
    misfits += [f"{name} is saved but not needed" for name in spare if name.partition("/")[0] not in _OPTIONAL]
    choices = {TRAINER: behavior.trainer_type, SIGNALS: sorted(behavior.reward_signals)}
    saved = _description(checkpoint.actor) | {key: checkpoint.notes.get(key, now) for key, now in choices.items()}
    now = _description(actor) | choices
    if not (checkpoint.actor.architecture.critic_widths or actor.architecture.critic_widths):
        del now["the critic's hidden_units"]  # They would only repeat the actor's.
    if saved[TRAINER] == now[TRAINER]:
        saved["scale_returns"] = any(name.startswith("reward_scale/") for name in checkpoint.arrays)
        now["scale_returns"] = fresh.reward_scale is not None
    if misfits := [f"{key} was {saved[key]} and is {now[key]}" for key in now if saved[key] != now[key]] or misfits:
        raise ConfigError(
            f"Cannot resume from {path}, because the network or the behavior has changed: {_listed(misfits)}. Undo the "
            "change, or carry the skill over with --initialize-from under a new --run-id."
        )
    unused = " Its init_path has no effect on a resume." if behavior.init_path else ""
    logger.info(f"Resuming {checkpoint.behavior} from step {checkpoint.step}.{unused}")
    return Start(state, checkpoint, IMPORTED in checkpoint.notes)


def _restore(checkpoint: Checkpoint, actor: Actor, fresh: LearnerState) -> tuple[LearnerState, list[str]]:
    """Cloning and `target_kl` can be turned on and off between runs, so their state is not missed."""
    state, misfits = checkpoint.restore(fresh, actor.spec.action_spec)
    misfits = [line for line in misfits if not line.startswith(_RATE_FACTOR)]
    others = [line for line in misfits if not line.startswith(f"{CLONING}/")]
    return state if others == misfits else state.replace(cloning=fresh.cloning), others


def _description(actor: Actor) -> dict[str, object]:
    """Returns what a resumed actor cannot change, in the user's words."""
    sensors = actor.spec.observation_specs
    architecture = actor.architecture
    return {
        "the list of sensors": [sensor.shape for sensor in sensors],
        "the action spec": f"({actor.spec.action_spec})",
        "hidden_units, layer by layer,": list(architecture.widths),
        "normalize": "exact" if architecture.normalize and architecture.exact_moments else architecture.normalize,
        "activation": architecture.activation,
        "rms_norm": architecture.rms_norm,
        "layer_norm": architecture.layer_norm,
        "residual_blocks": architecture.residual_blocks,
        "the critic's hidden_units": list(architecture.critic_widths or architecture.widths),
        "critic_only_sensors, by position,": list(architecture.critic_only_sensors),
        "memory_size": architecture.memory_size,
        "the memory's cell": architecture.memory_cell,
        "vis_encode_type": any(len(sensor.shape) == 3 for sensor in sensors) and architecture.image_encoder,
    }


def _signals_in(misfits: list[str]) -> list[str]:
    return sorted({line.split("/")[1] for line in misfits if line.startswith("signals/")})


def _listed(misfits: list[str]) -> str:
    lines = [line for line in misfits if not line.startswith(("opt_state/", "signals/"))]
    return "; ".join(lines + [f"the network of reward_signals.{name}" for name in _signals_in(misfits)] or misfits)
