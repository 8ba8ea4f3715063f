"""From settings to an algorithm. Pydantic stops here: what goes further is sizes and coefficients."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxagents.algos import proximal, sac
from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.cloning import Cloning
from jaxagents.algos.learning import Schedule
from jaxagents.algos.rewards.signal import Signal
from jaxagents.config.behavior import (
    BehaviorSettings,
    CloningSettings,
    LearnedSignal,
    NetworkSettings,
    RewardSignal,
)
from jaxagents.errors import ConfigError
from jaxagents.nets.actor import Actor
from jaxagents.nets.body import Architecture
from jaxagents.nets.images import SMALLEST_SIDE
from jaxagents.run import registry
from jaxagents.specs import BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType

_SCHEDULE_ENDS = {"learning_rate": 1e-10, "epsilon": 0.1, "beta": 1e-5}  # ML-Agents' values at max_steps.
_STILL_UPDATES, _STILL_REPLAY_STEPS = 5, 2000
_RAMP = 5  # Times as long. Values are bootstrapped, so the critic is far from right when the actor sets off.


class Pace(NamedTuple):
    """When and how much an algorithm learns. Sizes count rows, padding included."""

    buffer_size: int
    batch_size: int
    time_horizon: int
    sequence_length: int = 1
    num_epoch: int = 1  # On-policy only.
    steps_per_update: float = 1  # This and the rest are for replay.
    reward_signal_steps_per_update: float = 1
    buffer_init_steps: int = 0
    save_replay_buffer: bool = False

    @property
    def pieces(self) -> int:
        """The sequences in one minibatch."""
        return self.batch_size // self.sequence_length

    def paces(self, algorithm: Algorithm) -> dict[str, float]:
        """With replay, the steps for each call of each of the algorithm's methods."""
        signals = {"update_signals": self.reward_signal_steps_per_update} if algorithm.learned_signals else {}
        return {"update": self.steps_per_update, **signals}

    def minibatches(self, pieces: int) -> int:
        """In one epoch. The remainder is skipped, unless it is all there is."""
        return max(1, pieces // self.pieces)


class Recipe(NamedTuple):
    algorithm: Any
    schedule: Schedule[Any]
    pace: Pace


def assemble(name: str, spec: BehaviorSpec, settings: BehaviorSettings) -> Recipe:
    network, signals, hyper = settings.network_settings, settings.reward_signals, settings.hyperparameters.model_dump()
    _require_trainable(name, spec)
    trainer = registry.TRAINERS[settings.trainer_type]
    architecture = _architecture(name, spec, network, "network_settings")
    if trainer.encoder is not Algorithm.encoder:
        architecture = dataclasses.replace(architecture, encoder=trainer.encoder)
    actor = Actor(spec, architecture, squashed=not trainer.on_policy)
    pace = Pace(
        time_horizon=settings.time_horizon,
        sequence_length=network.memory.sequence_length if network.memory else 1,
        **{key: hyper[key] for key in Pace._fields if key in hyper},
    )
    cloning = settings.behavioral_cloning
    algorithm = trainer(
        actor,
        signals=tuple(_signal(name, actor, stream, signal) for stream, signal in signals.items()),
        cloning=_cloning(actor, cloning, pace) if cloning else None,
        deterministic=network.deterministic,
        **registry.given_fields(trainer, settings.hyperparameters),
    )
    coefficients: Any = proximal.Coefficients if algorithm.on_policy else sac.Coefficients
    start = coefficients(
        **{key: np.float32(hyper[key]) for key in coefficients._fields if hyper.get(key) is not None},
        gamma=np.array([signal.gamma for signal in signals.values()], np.float32),
        strength=np.array([signal.strength for signal in signals.values()], np.float32),
        signal_rates={k: np.float32(s.learning_rate) for k, s in signals.items() if isinstance(s, LearnedSignal)},
        cloning_rate=np.float32(cloning.strength * hyper["learning_rate"]) if cloning else None,
    )
    ends = {key: np.float32(end) for key, end in _SCHEDULE_ENDS.items() if hyper.get(f"{key}_schedule") == "linear"}
    return Recipe(algorithm, Schedule(start, start._replace(**ends)), pace)


def coefficients_at(schedule: Schedule[Any], settings: BehaviorSettings, step: int) -> Any:
    coefficients, cloning = schedule.at(min(step / max(settings.max_steps, 1), 1.0)), settings.behavioral_cloning
    if cloning and cloning.steps:
        remaining = np.float32(max(0.0, 1 - step / cloning.steps))
        return coefficients._replace(cloning_rate=coefficients.cloning_rate * remaining)
    return coefficients


def actor_share(algorithm: Algorithm, pace: Pace, gradient_steps: int) -> np.float32:
    """For an imported actor. It stands still while its new critic learns, and then slowly reaches full pace."""
    in_update = pace.num_epoch * pace.minibatches(pace.buffer_size // pace.sequence_length)
    still = _STILL_UPDATES * in_update if algorithm.on_policy else _STILL_REPLAY_STEPS
    return np.float32(np.clip((gradient_steps / still - 1) / _RAMP, 0, 1))


def _signal(name: str, actor: Actor, stream: str, settings: RewardSignal) -> Signal:
    kind, key = registry.SIGNALS[stream], f"reward_signals.{stream}.network_settings"
    learns = isinstance(settings, LearnedSignal)
    network = (actor, _architecture(name, actor.spec, settings.network_settings, key)) if learns else ()
    return kind(*network, **registry.given_fields(kind, settings))


def _cloning(actor: Actor, settings: CloningSettings, pace: Pace) -> Cloning:
    batch_size = max(1, (settings.batch_size or pace.batch_size) // pace.sequence_length)
    return Cloning(actor, batch_size, settings.num_epoch or 3, settings.samples_per_update // pace.sequence_length)


def _architecture(name: str, spec: BehaviorSpec, network: NetworkSettings, key: str) -> Architecture:
    for index, sensor in enumerate(spec.observation_specs):
        if fault := _sensor_fault(sensor, network, key):
            raise ConfigError(f"Behavior {name!r}: sensor {sensor.name or index!r} of shape {sensor.shape} {fault}")
    return Architecture(
        widths=network.widths,
        normalize=network.normalize,
        activation=network.activation,
        image_encoder=network.vis_encode_type,
        goal_hypernetwork=network.goal_conditioning_type == "hyper",
        memory_size=network.memory.memory_size if network.memory else 0,
    )


def _require_trainable(name: str, spec: BehaviorSpec) -> None:
    if not any(all(sensor.shape) for sensor in spec.observation_specs):
        raise ConfigError(f"Behavior {name!r} observes nothing. Give it a sensor, or a vector observation size.")
    if not spec.action_spec.continuous_size + spec.action_spec.discrete_size:
        raise ConfigError(f"Behavior {name!r} has no actions. Give it some in its Behavior Parameters.")


def _sensor_fault(sensor: ObservationSpec, network: NetworkSettings, key: str) -> str | None:
    rank, encoder = len(sensor.shape), network.vis_encode_type
    entities = rank == 2 and sensor.dimension_property[0] == DimensionProperty.VARIABLE_SIZE
    if rank != 1 and not (all(sensor.shape) and (entities or rank == 3)):
        return "is not a vector, an image or a list of entities. Send it as one of these."
    if (
        entities
        and sensor.observation_type is ObservationType.GOAL_SIGNAL
        and network.goal_conditioning_type == "hyper"
    ):
        return f"is a list of entities, which cannot steer the hypernetwork. Set goal_conditioning_type: none in {key}."
    if rank == 3 and (side := min(sensor.shape[1:])) < SMALLEST_SIDE[encoder]:
        if sensor.shape[2] <= 4 and sensor.shape[0] >= SMALLEST_SIDE[encoder]:
            return "seems to have its channels last. An image's shape is [channels, height, width]."
        fitting = next(kind for kind, smallest in SMALLEST_SIDE.items() if smallest <= side and kind != "nature_cnn")
        needed = SMALLEST_SIDE[encoder]
        return f"is too small for {encoder}, which needs sides of {needed}. Set vis_encode_type: {fitting} in {key}."
    return None
