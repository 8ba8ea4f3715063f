"""From settings to an algorithm. Pydantic stops here: what goes further is sizes and coefficients."""

from typing import Any, NamedTuple

import numpy as np

from jaxagents.algos import poca, ppo, proximal, sac
from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.learning import Schedule
from jaxagents.config.behavior import BehaviorSettings, NetworkSettings
from jaxagents.config.settings import RunSettings
from jaxagents.errors import ConfigError
from jaxagents.nets.actor import Actor
from jaxagents.nets.body import Architecture
from jaxagents.nets.images import SMALLEST_SIDE
from jaxagents.specs import BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType

_SCHEDULE_ENDS = {"learning_rate": 1e-10, "epsilon": 0.1, "beta": 1e-5}  # ML-Agents' values at max_steps.


class Pace(NamedTuple):
    """When and how much an algorithm learns. Sizes count rows, padding included."""

    buffer_size: int
    batch_size: int
    time_horizon: int
    sequence_length: int = 1
    num_epoch: int = 1  # On-policy only.
    steps_per_update: float = 1  # This and the rest are for replay.
    buffer_init_steps: int = 0
    save_replay_buffer: bool = False

    @property
    def pieces(self) -> int:
        """The sequences in one minibatch."""
        return self.batch_size // self.sequence_length

    def minibatches(self, pieces: int) -> int:
        """In one epoch. The remainder is skipped, unless it is all there is."""
        return max(1, pieces // self.pieces)


class Recipe(NamedTuple):
    algorithm: Any
    schedule: Schedule[Any]
    pace: Pace


def missing_features(settings: BehaviorSettings) -> list[str]:
    """The settings that are valid, but that this version cannot train with."""
    signals = [f"reward_signals.{name}" for name in settings.reward_signals if name != "extrinsic"]
    return [*signals, "behavioral_cloning"] if settings.behavioral_cloning else signals


def refusal(who: str, features: list[str]) -> str:
    return f"{who} uses {', '.join(features)}, which this version of jaxagents cannot train with yet."


def refusals(settings: RunSettings) -> dict[str, str]:
    """Why each part of a config that cannot train cannot, by its dotted key."""
    features = {key: missing_features(entry) for key, entry in settings.entries.items()}
    return {key: refusal(key, missing) for key, missing in features.items() if missing}


def refuse_early(settings: RunSettings) -> None:
    """Raises, before any player starts, if the run would be refused whichever behaviors the scene has."""
    reasons = refusals(settings)
    if reasons and set(reasons) == set(settings.entries):
        raise ConfigError(" ".join(reasons.values()))


def assemble(name: str, spec: BehaviorSpec, settings: BehaviorSettings) -> Recipe:
    network, signals, hyper = settings.network_settings, settings.reward_signals, settings.hyperparameters.model_dump()
    if missing := missing_features(settings):
        raise ConfigError(refusal(f"Behavior {name!r}", missing))
    _require_trainable(name, spec, network)
    architecture = Architecture(
        widths=network.widths,
        normalize=network.normalize,
        activation=network.activation,
        image_encoder=network.vis_encode_type,
        goal_hypernetwork=network.goal_conditioning_type == "hyper",
        memory_size=network.memory.memory_size if network.memory else 0,
    )
    shared: dict[str, Any] = {"streams": tuple(signals), "deterministic": network.deterministic}
    algorithm: Algorithm
    match settings.trainer_type:
        case "sac":
            actor = Actor(spec, architecture, squashed=True)
            algorithm = sac.SAC(actor, initial_temperature=hyper["init_entcoef"], **shared)
        case "poca":
            algorithm = poca.POCA(Actor(spec, architecture), **shared)
        case _:
            algorithm = ppo.PPO(Actor(spec, architecture), shared_critic=hyper["shared_critic"], **shared)

    coefficients: Any = proximal.Coefficients if algorithm.on_policy else sac.Coefficients
    start = coefficients(
        **{key: np.float32(hyper[key]) for key in coefficients._fields if hyper.get(key) is not None},
        gamma=np.array([signal.gamma for signal in signals.values()], np.float32),
        strength=np.array([signal.strength for signal in signals.values()], np.float32),
    )
    ends = {key: np.float32(end) for key, end in _SCHEDULE_ENDS.items() if hyper.get(f"{key}_schedule") == "linear"}
    pace = Pace(
        time_horizon=settings.time_horizon,
        sequence_length=network.memory.sequence_length if network.memory else 1,
        **{key: hyper[key] for key in Pace._fields if key in hyper},
    )
    return Recipe(algorithm, Schedule(start, start._replace(**ends)), pace)


def _require_trainable(name: str, spec: BehaviorSpec, network: NetworkSettings) -> None:
    if not any(all(sensor.shape) for sensor in spec.observation_specs):
        raise ConfigError(f"Behavior {name!r} observes nothing. Give it a sensor, or a vector observation size.")
    if not spec.action_spec.continuous_size + spec.action_spec.discrete_size:
        raise ConfigError(f"Behavior {name!r} has no actions. Give it some in its Behavior Parameters.")
    for index, sensor in enumerate(spec.observation_specs):
        if fault := _sensor_fault(sensor, network):
            raise ConfigError(f"Behavior {name!r}: sensor {sensor.name or index!r} of shape {sensor.shape} {fault}")


def _sensor_fault(sensor: ObservationSpec, network: NetworkSettings) -> str | None:
    rank, encoder = len(sensor.shape), network.vis_encode_type
    entities = rank == 2 and sensor.dimension_property[0] == DimensionProperty.VARIABLE_SIZE
    if rank != 1 and not (all(sensor.shape) and (entities or rank == 3)):
        return "is not a vector, an image or a list of entities. Send it as one of these."
    if (
        entities
        and sensor.observation_type is ObservationType.GOAL_SIGNAL
        and network.goal_conditioning_type == "hyper"
    ):
        return "is a list of entities, which cannot steer the hypernetwork. Set goal_conditioning_type: none."
    if rank == 3 and (side := min(sensor.shape[1:])) < SMALLEST_SIDE[encoder]:
        fitting = next(kind for kind, smallest in SMALLEST_SIDE.items() if smallest <= side and kind != "nature_cnn")
        needed = SMALLEST_SIDE[encoder]
        return f"is too small for {encoder}, which needs sides of {needed}. Set vis_encode_type: {fitting}."
    return None
