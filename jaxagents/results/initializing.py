"""Starting from an earlier policy, and telling the user what is kept of it."""

from pathlib import Path

from jaxagents.algos.learning import LearnerState
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.errors import ConfigError
from jaxagents.export.importing import from_onnx
from jaxagents.growth.change import Change
from jaxagents.growth.sensors import ValueEdits, match_sensors, pair_sensors
from jaxagents.growth.state import Grown, grow
from jaxagents.log import logger
from jaxagents.nets.actor import Actor
from jaxagents.nets.branches import split_shared_layer
from jaxagents.results.checkpoint import Checkpoint, from_arrays, to_arrays
from jaxagents.results.notes import SIGNALS


def initialize(
    name: str, path: Path, checkpoint: Checkpoint | None, actor: Actor, fresh: LearnerState, settings: BehaviorSettings
) -> tuple[LearnerState, bool]:
    """Returns the state, and whether its actor must wait for new critics. Without a checkpoint, `path` is a model."""
    actions = actor.spec.action_spec
    try:
        earlier = checkpoint or _read_model(path, actor)
        edits = ValueEdits(settings.inserted_values, settings.removed_values)
        change = Change(earlier.actor, actor, match_sensors(earlier.actor.spec, actor.spec, edits))
    except ConfigError as error:
        raise ConfigError(f"Cannot start {name} from {path}: {error}") from None
    streams = {*settings.reward_signals, *earlier.notes.get(SIGNALS, ["extrinsic"])}
    grown = grow(change, earlier.arrays, split_shared_layer(to_arrays(fresh), actions), streams)
    if checkpoint:
        logger.info(f"Initializing from {path}.")
    elif grown.losses:
        raise ConfigError(
            f"Cannot start {name} from {path}, since its skill would be lost. {' '.join(grown.losses)} Use the "
            "network_settings of the run that made it, from its configuration.yaml."
        )
    else:
        logger.info(f"Imported the actor and normaliser of {path}.")
    _tell(name, change, grown)
    return from_arrays(grown.arrays, fresh, actions), not (grown.kept_critics or grown.losses)


def _read_model(path: Path, actor: Actor) -> Checkpoint:
    earlier, policy = from_onnx(path.read_bytes(), actor, pair_sensors)
    arrays = split_shared_layer(to_arrays({"policy": policy}), earlier.spec.action_spec)
    return Checkpoint("", 0, 0, None, earlier, arrays, {})


def _tell(name: str, change: Change, grown: Grown) -> None:
    if grown.losses:
        logger.warning(
            f"{name} has lost its skill, and starts nearly from nothing. {' '.join(grown.losses)} To keep the skill, "
            "stop and undo that. Or 'record' the old policy in the old scene, and 'clone' it into the new network."
        )
        return
    additions = list(change.additions())
    if doubts := list(change.doubts()):
        logger.warning(" ".join([f"{name} may have lost some of its skill.", *doubts, *additions]))
    elif additions:
        logger.info(" ".join([f"{name} keeps its skill, and begins by acting as it did.", *additions]))
    if not grown.kept_critics:
        logger.info(f"{name} has no earlier critic that fits, so the actor waits while a new one learns.")
    for signal in grown.fresh_signals:
        logger.warning(f"For {name}, the network of reward_signals.{signal} starts afresh.")
