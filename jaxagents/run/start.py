"""Where a run and its behaviors start from: nothing, their own checkpoints, or another run's."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxagents.algos.algorithm import CLONING
from jaxagents.algos.learning import LearnerState
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.flags import command_line
from jaxagents.config.settings import CheckpointSettings, RunSettings
from jaxagents.errors import ConfigError
from jaxagents.export.importing import from_onnx
from jaxagents.log import logger
from jaxagents.nets.actor import Actor
from jaxagents.run.checkpoint import IMPORTED, POOL, SIGNALS, TRAINER, Checkpoint, DamagedCheckpoint, to_arrays
from jaxagents.run.cluster import Cluster
from jaxagents.run.folder import (
    CHECKPOINT_SUFFIX,
    LATEST,
    RunFolder,
    behaviors_in,
    numbered_checkpoints,
    saved_checkpoints,
)


class Start(NamedTuple):
    state: LearnerState
    resumed: Checkpoint | None = None
    imported: bool = False  # Whether the run began with an actor alone, from a model.


def run_folder(settings: CheckpointSettings, run_id: str | None = None) -> RunFolder:
    return RunFolder(Path(settings.results_dir).expanduser() / (run_id or settings.run_id))


def require_free_folder(run: RunSettings, *, resumable: bool = True) -> None:
    """Raises if a fresh run would mix with an earlier one, or if `force` would delete what is still wanted."""
    settings, folder = run.checkpoint_settings, run_folder(run.checkpoint_settings)
    if settings.resume or not folder.results():
        return
    if settings.inference and any(folder.path.glob("*/checkpoint.*")):
        raise ConfigError(f"{folder.path} holds a trained run. Watch it with --resume, or choose another --run-id.")
    if not settings.force:
        onward = "--resume" if behaviors_in(folder.path) else "--initialize-from, under another id,"
        raise ConfigError(
            f"{folder.path} already holds a run. Choose another --run-id, or replace it with --force."
            + f" {onward} continues it." * resumable
        )
    for key, entry in run.entries.items():
        path = initial_checkpoint(key.partition(".")[2], entry, settings)
        if path and path.resolve().is_relative_to(folder.path.resolve()):
            raise ConfigError(f"--force would delete {path}, which {key} starts from. Choose another --run-id.")


def require_earlier_run(settings: CheckpointSettings, typed: Mapping[str, Any] | None = None) -> None:
    """Raises unless the run to resume or to initialise from has a checkpoint. `typed` are the config and flags."""
    if not (settings.resume or settings.initialize_from):
        return
    folder = run_folder(settings, settings.initialize_from)
    purpose = "resume" if settings.resume else "initialize from"
    if not settings.resume and folder.path.resolve() == run_folder(settings).path.resolve():
        raise ConfigError("A run cannot be initialized from itself. Use --resume, or choose another --run-id.")
    if behaviors_in(folder.path):
        return
    if not any(any(folder.path.glob(pattern)) for pattern in ("*.onnx", "*/*.onnx", "*/*.pt")):
        raise ConfigError(f"Cannot {purpose} {folder.path}: it holds no checkpoint. Check the id and --results-dir.")
    if settings.resume:
        flags = {key: value for key, value in (typed or {}).items() if key not in ("resume", "load_model", "force")}
        command = command_line(flags | {"initialize_from": settings.run_id, "run_id": f"{settings.run_id}-continued"})
        raise ConfigError(
            f"{folder.path} holds no checkpoint of ours, as when ML-Agents wrote it, and is left untouched. "
            f"To train on from its models under a new id, remove any init_path and run:\n    {command}"
        )


def initial_checkpoint(name: str, behavior: BehaviorSettings, settings: CheckpointSettings) -> Path | None:
    """The file that `init_path` and `initialize_from` name for a behavior, if they name one."""
    earlier = run_folder(settings, settings.initialize_from) if settings.initialize_from else None
    if not behavior.init_path:
        return _stand_in(earlier.latest(name)) if earlier else None
    path = Path(behavior.init_path.replace("\\", "/")).expanduser()  # Configs travel from Windows.
    if earlier and len(path.parts) == 1:
        path = earlier.behavior(name) / path
    return _stand_in(path) if path.suffix.lower() == ".pt" else path


def _stand_in(path: Path) -> Path:
    """Our checkpoint of that name, or else the model of that step. A .pt file is a pickle, and is never opened."""
    folder, candidates = path.parent, [path.with_suffix(CHECKPOINT_SUFFIX), path.with_suffix(".onnx")]
    if path.stem == "checkpoint":
        candidates += [
            *saved_checkpoints(folder),
            *reversed(numbered_checkpoints(folder, ".onnx")),
            folder.parent / f"{folder.name}.onnx",
        ]
    return next(filter(Path.is_file, candidates), path)


def require_initial(path: Path) -> None:
    """Raises unless there is a model or a checkpoint to start from."""
    if path.suffix.lower() == ".pt":
        raise ConfigError(
            f"{path} is a pickle, which is never opened, and no .onnx model of that step lies beside it. "
            "Name the model in init_path."
        )
    if path.suffix.lower() != ".onnx":
        Checkpoint.read(path)
    elif not path.is_file():
        raise ConfigError(f"There is no model at {path}. Check the path.")


def starting_point(
    name: str, actor: Actor, fresh: LearnerState, behavior: BehaviorSettings, settings: CheckpointSettings
) -> Start:
    """Resuming beats `init_path`."""
    folder = run_folder(settings)
    if settings.resume and (paths := saved_checkpoints(folder.behavior(name))):
        return _resume(*_newest_whole(paths), actor, fresh, behavior)
    if initial := initial_checkpoint(name, behavior, settings):
        if not (initial.exists() or behavior.init_path):
            run = initial.parents[1]
            held = set(behaviors_in(run)) | {path.stem for path in run.glob("*.onnx")}
            raise ConfigError(
                f"{run} has no checkpoint or model of behavior {name!r}. It has: {', '.join(sorted(held)) or 'none'}. "
                "Name its file in init_path."
            )
        if initial.name == LATEST and initial.exists():
            initial = _newest_whole(saved_checkpoints(initial.parent))[0]
        if initial.suffix.lower() != CHECKPOINT_SUFFIX:  # Loading that will check it.
            require_initial(initial)
        earlier = settings.initialize_from and run_folder(settings, settings.initialize_from).path
        if earlier and not initial.resolve().is_relative_to(earlier.resolve()):
            logger.warning(f"{name} starts from {initial}, and not from {earlier}. For that, remove its init_path.")
        if initial.suffix.lower() == ".onnx":
            return Start(_import(initial, actor, fresh), imported=True)
        return Start(_initialize(initial, actor, fresh))
    if settings.resume or settings.inference:
        others = f" The run holds: {', '.join(behaviors_in(folder.path))}." * settings.resume
        logger.warning(f"Nothing was loaded for behavior {name!r}, so it starts from random weights.{others}")
    return Start(fresh)


def shared_start(cluster: Cluster, find: Callable[[], Start], actor: Actor, fresh: LearnerState) -> Start:
    """What the leader can `find` in its files, on every host."""

    def packed() -> tuple[Any, ...]:
        state, resumed, imported = find()
        return jax.tree.leaves(state), resumed and resumed._asdict() | {"actor": None}, imported

    leaves, resumed, imported = cluster.from_leader(packed)
    state = jax.tree.unflatten(jax.tree.structure(fresh), leaves)
    return Start(state, resumed and Checkpoint(**resumed | {"actor": actor}), imported)


def _newest_whole(paths: list[Path]) -> tuple[Path, Checkpoint]:
    for path in paths[:-1]:
        try:
            return path, Checkpoint.read(path)
        except DamagedCheckpoint as error:
            logger.warning(f"{error} Trying the one before it.")
    try:
        return paths[-1], Checkpoint.read(paths[-1])
    except DamagedCheckpoint as error:
        fix = "Restore one from a backup, or start a new run with best.safetensors as its init_path."
        raise DamagedCheckpoint(f"{error} There is none before it. {fix}") from None


def _resume(path: Path, checkpoint: Checkpoint, actor: Actor, fresh: LearnerState, behavior: BehaviorSettings) -> Start:
    state, misfits = _restore(checkpoint, fresh)
    spare = sorted(set(checkpoint.arrays) - set(to_arrays(fresh)))
    misfits += [f"{name} is saved but not needed" for name in spare if name.partition("/")[0] not in (POOL, CLONING)]
    choices = {TRAINER: behavior.trainer_type, SIGNALS: sorted(behavior.reward_signals)}
    saved = _description(checkpoint.actor) | {key: checkpoint.notes.get(key, now) for key, now in choices.items()}
    now = _description(actor) | choices
    if misfits := [f"{key} was {saved[key]} and is {now[key]}" for key in now if saved[key] != now[key]] or misfits:
        raise ConfigError(
            f"Cannot resume from {path}, because the network or the behavior has changed: {_listed(misfits)}. Undo the "
            "change, or keep what fits with --initialize-from under a new --run-id."
        )
    logger.info(f"Resuming {checkpoint.behavior} from step {checkpoint.step}.")
    return Start(state, checkpoint, IMPORTED in checkpoint.notes)


def _restore(checkpoint: Checkpoint, fresh: LearnerState) -> tuple[LearnerState, list[str]]:
    """Cloning can be turned on and off between runs, so its optimizer is not missed."""
    state, misfits = checkpoint.restore(fresh)
    others = [line for line in misfits if not line.startswith(f"{CLONING}/")]
    return state if others == misfits else state.replace(cloning=fresh.cloning), others


def _description(actor: Actor) -> dict[str, object]:
    """What a resumed actor cannot change, in the user's words."""
    sensors, architecture = actor.spec.observation_specs, actor.architecture
    return {
        "the list of sensors": [sensor.shape for sensor in sensors],
        "the action spec": f"({actor.spec.action_spec})",
        "hidden_units, layer by layer,": list(architecture.widths),
        "normalize": architecture.normalize,
        "activation": architecture.activation,
        "memory_size": architecture.memory_size,
        "vis_encode_type": any(len(sensor.shape) == 3 for sensor in sensors) and architecture.image_encoder,
    }


def _initialize(path: Path, actor: Actor, fresh: LearnerState) -> LearnerState:
    state, misfits = _restore(checkpoint := Checkpoint.read(path), fresh)
    logger.info(f"Initializing from {path}.")
    if (before := checkpoint.actor.architecture.activation) != (now := actor.architecture.activation):
        logger.warning(f"{path} was trained with activation {before}, so its weights will act differently under {now}.")
    if misfits:
        logger.warning(f"Not everything in {path} fits, so the optimizer and these start afresh: {_listed(misfits)}.")
        # A normaliser's count or an optimizer's moments mean nothing without the arrays that they go with.
        pairs = zip(state.policy.normalizer.sensors, fresh.policy.normalizer.sensors, strict=True)
        sensors = tuple(new if new and loaded and loaded.mean is new.mean else loaded for loaded, new in pairs)
        policy = state.policy.replace(normalizer=state.policy.normalizer.replace(sensors=sensors))
        signals = {name: (fresh if name in _signals_in(misfits) else state).signals[name] for name in fresh.signals}
        state = state.replace(policy=policy, opt_state=fresh.opt_state, signals=signals)
    return state.replace(key=fresh.key, cloning=fresh.cloning)


def _import(path: Path, actor: Actor, fresh: LearnerState) -> LearnerState:
    try:
        policy = from_onnx(path.read_bytes(), actor)
    except ConfigError as error:
        raise ConfigError(f"Cannot start from {path}: {error}") from None
    logger.info(f"Imported the actor and normaliser of {path}. It has no critic, so the actor waits while one learns.")
    return fresh.replace(policy=policy)


def _signals_in(misfits: list[str]) -> list[str]:
    return sorted({line.split("/")[1] for line in misfits if line.startswith("signals/")})


def _listed(misfits: list[str]) -> str:
    lines = [line for line in misfits if not line.startswith(("opt_state/", "signals/"))]
    return "; ".join(lines + [f"the network of reward_signals.{name}" for name in _signals_in(misfits)] or misfits)
