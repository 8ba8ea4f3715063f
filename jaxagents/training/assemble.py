"""From settings to an algorithm. Pydantic stops here: what goes further is sizes and coefficients."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.cloning import Cloning
from jaxagents.algos.coefficients import Schedule
from jaxagents.algos.learning import ADAM
from jaxagents.algos.proximal import ProximalAlgorithm, Refinements
from jaxagents.algos.rewards.signal import Signal
from jaxagents.config.behavior import (
    BehaviorSettings,
    LearnedSignal,
    NetworkSettings,
    RewardSignal,
    memory_length,
)
from jaxagents.config.block import suggestion
from jaxagents.data.store import Store
from jaxagents.errors import ConfigError
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.images import SMALLEST_SIDE
from jaxagents.specs import BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType, sensor_names
from jaxagents.training import registry
from jaxagents.training.episode_length import EpisodeLength
from jaxagents.training.plugin_checks import default_optimizer
from jaxagents.training.update_schedule import UpdateSchedule

SMALL_REPLAY_BYTES = 512 << 20  # A replay that cannot outgrow this is saved, if the config leaves that open.
_LAST_LEARNING_RATE = 1e-10  # A linear schedule ends here, as in ML-Agents.
# An imported actor stands still for so many on-policy updates, or so many gradient steps from a replay.
_STILL_UPDATES = 5
_STILL_REPLAY_STEPS = 2000
_RAMP = 5  # It takes so many times as long to reach full speed, since bootstrapped values are still far from right.


class Recipe(NamedTuple):
    """All that a behavior's settings say about how it learns."""

    algorithm: Any
    coefficient_schedule: Schedule[Any]
    update_schedule: UpdateSchedule


def assemble(name: str, spec: BehaviorSpec, settings: BehaviorSettings) -> Recipe:
    """Raises `ConfigError` if the settings cannot train a behavior with this spec."""
    algorithm = _algorithm(name, spec, settings)
    return Recipe(algorithm, _coefficient_schedule(algorithm, settings), _update_schedule(name, algorithm, settings))


def progress_at(settings: BehaviorSettings, step: int) -> float:
    """Returns how far a behavior has come, from 0 to 1 at `max_steps`."""
    return min(step / max(settings.max_steps, 1), 1.0)


def follows_episodes(settings: BehaviorSettings) -> list[bool]:
    """Returns for each reward stream whether its `gamma` follows the length of episodes."""
    return [signal.gamma_schedule == "episode" for signal in settings.reward_signals.values()]


def coefficients_at(schedule: Schedule[Any], settings: BehaviorSettings, step: int, episodes: EpisodeLength) -> Any:
    coefficients = schedule.at(progress_at(settings, step))
    if any(follows := follows_episodes(settings)):
        highest = np.where(follows, episodes.gamma, 1).astype(np.float32)
        coefficients = coefficients._replace(gamma=np.minimum(coefficients.gamma, highest))
    cloning = settings.behavioral_cloning
    if cloning and cloning.steps:
        remaining = np.float32(max(0.0, 1 - step / cloning.steps))
        return coefficients._replace(cloning_rate=coefficients.cloning_rate * remaining)
    return coefficients


def actor_share(algorithm: Algorithm, schedule: UpdateSchedule, gradient_steps: int) -> np.float32:
    """Returns how much of each step an imported actor takes. It stands still while its new critic learns."""
    steps_in_update = schedule.num_epoch * schedule.minibatches(schedule.buffer_sequences)
    still_steps = _STILL_UPDATES * steps_in_update if algorithm.on_policy else _STILL_REPLAY_STEPS
    return np.float32(np.clip((gradient_steps / still_steps - 1) / _RAMP, 0, 1))


def _algorithm(name: str, spec: BehaviorSpec, settings: BehaviorSettings) -> Algorithm:
    _require_trainable(name, spec)
    trainer = registry.TRAINERS[settings.trainer_type]
    architecture = _architecture(name, spec, settings.network_settings, "network_settings")
    architecture = dataclasses.replace(architecture, **trainer.own_parts())
    if architecture.own_cell and not architecture.memory_size:
        raise ConfigError(
            f"Behavior {name!r}: trainer_type {settings.trainer_type} has a memory cell of its own. Add 'memory: {{}}' "
            "to network_settings."
        )
    if architecture.own_cell and architecture.memory_cell != "lstm":
        raise ConfigError(f"Behavior {name!r}: trainer_type {settings.trainer_type} has its own cell. Remove 'cell'.")
    try:
        actor = trainer.make_actor(spec, architecture)
    except ConfigError as error:
        raise ConfigError(f"Behavior {name!r}: {error}") from None
    # Another optimizer than ours may keep one number for a whole layer, which could not be split for a checkpoint.
    if any(default_optimizer(field) not in (None, ADAM) for field in dataclasses.fields(trainer)):
        actor = actor.clone(layer_per_branch=True)
    return trainer(
        actor,
        signals=tuple(_signal(name, actor, stream, signal) for stream, signal in settings.reward_signals.items()),
        cloning=_cloning(actor, settings),
        deterministic=settings.network_settings.deterministic,
        **registry.given_fields(trainer, settings.hyperparameters),
        **_refinements(trainer, settings),
    )


def _refinements(trainer: type[Algorithm], settings: BehaviorSettings) -> dict[str, Any]:
    """Returns the argument that gives PPO or POCA its refinements, if the settings ask for any."""
    if not issubclass(trainer, ProximalAlgorithm):
        return {}
    values = registry.settings_for_us(trainer, settings.hyperparameters)
    asked = {key: values[key] for key in Refinements._fields if values.get(key)}
    return {"refinements": Refinements(**asked)} if asked else {}


def _coefficient_schedule(algorithm: Algorithm, settings: BehaviorSettings) -> Schedule[Any]:
    values = settings.hyperparameters.model_dump()
    signals = settings.reward_signals
    cloning = settings.behavioral_cloning
    start = algorithm.Coefficients(
        **{key: np.float32(values[key]) for key in algorithm.Coefficients._fields if values.get(key) is not None},
        gamma=np.array([signal.gamma for signal in signals.values()], np.float32),
        strength=np.array([signal.strength for signal in signals.values()], np.float32),
        signal_rates={
            stream: np.float32(signal.learning_rate)
            for stream, signal in signals.items()
            if isinstance(signal, LearnedSignal)
        },
        cloning_rate=np.float32(cloning.strength * values["learning_rate"]) if cloning else None,
    )
    ends = {"learning_rate": _LAST_LEARNING_RATE, **algorithm.schedule_ends}
    moving = {key: np.float32(end) for key, end in ends.items() if values.get(f"{key}_schedule") == "linear"}
    return Schedule(start, start._replace(**moving))


def _update_schedule(name: str, algorithm: Algorithm, settings: BehaviorSettings) -> UpdateSchedule:
    values = registry.settings_for_us(type(algorithm), settings.hyperparameters)
    if fault := _fault_in_needs(algorithm, settings):
        raise ConfigError(f"Behavior {name!r}: trainer_type {settings.trainer_type} {fault}")
    if values.get("save_replay_buffer", False) is None:
        rows = min(values["buffer_size"], settings.max_steps)
        values["save_replay_buffer"] = rows * Store.serving(algorithm).rows.row_bytes <= SMALL_REPLAY_BYTES
    return UpdateSchedule(
        time_horizon=settings.time_horizon,
        sequence_length=max(algorithm.batch_needs.sequence_length, memory_length(settings)),
        **{key: values[key] for key in UpdateSchedule._fields if key in values},
    )


def _fault_in_needs(algorithm: Algorithm, settings: BehaviorSettings) -> str | None:
    length = algorithm.batch_needs.sequence_length
    n_step = algorithm.batch_needs.n_step
    if n_step < 1 or length < 1:
        return f"asks for an n_step of {n_step} and a sequence_length of {length}, but both must be 1 or more."
    if n_step > 1 and algorithm.on_policy:
        return "asks for n_step successors, which only a replay has. Its targets can read the whole buffer instead."
    if n_step > settings.time_horizon:
        return f"asks for returns over {n_step} steps, but time_horizon cuts them at {settings.time_horizon}. Raise it."
    if length > settings.hyperparameters.batch_size:
        return f"learns from sequences of {length} steps. Raise batch_size so that it holds at least one."
    if length > 1 and settings.network_settings.memory and length != memory_length(settings):
        return f"learns from sequences of {length} steps. Set the sequence_length of its memory to that."
    if algorithm.critic_memory_size and not settings.network_settings.memory:
        return "has a critic with memory, which needs one in the actor too. Add 'memory: {}' to network_settings."
    return None


def _signal(name: str, actor: Actor, stream: str, settings: RewardSignal) -> Signal:
    kind: Any = registry.SIGNALS[stream]
    fields = registry.given_fields(kind, settings)
    if not isinstance(settings, LearnedSignal):
        return kind(**fields)
    key = f"reward_signals.{stream}.network_settings"
    return kind(actor, _architecture(name, actor.spec, settings.network_settings, key), **fields)


def _cloning(actor: Actor, settings: BehaviorSettings) -> Cloning | None:
    if not (cloning := settings.behavioral_cloning):
        return None
    length = memory_length(settings)
    batch_size = max(1, (cloning.batch_size or settings.hyperparameters.batch_size) // length)
    return Cloning(actor, batch_size, cloning.num_epoch or 3, cloning.samples_per_update // length)


def _architecture(name: str, spec: BehaviorSpec, network: NetworkSettings, key: str) -> Architecture:
    for index, sensor in enumerate(spec.observation_specs):
        if fault := _sensor_fault(sensor, network, key):
            raise ConfigError(f"Behavior {name!r}: sensor {sensor.name or index!r} of shape {sensor.shape} {fault}")
    return Architecture(
        widths=network.widths,
        normalize=bool(network.normalize),
        exact_moments=network.normalize == "exact",
        rms_norm=network.rms_norm,
        activation=network.activation,
        image_encoder=network.vis_encode_type,
        goal_hypernetwork=network.goal_conditioning_type == "hyper",
        memory_size=network.memory.memory_size if network.memory else 0,
        memory_cell=network.memory.cell if network.memory else "lstm",
        layer_norm=network.layer_norm,
        residual_blocks=network.residual_blocks,
        critic_widths=network.critic_widths,
        critic_only_sensors=_critic_only_sensors(name, spec, network.critic_only_sensors or []),
    )


def _critic_only_sensors(name: str, spec: BehaviorSpec, wanted: list[str]) -> tuple[int, ...]:
    names = sensor_names(spec)
    for unknown in (each for each in wanted if each not in names):
        raise ConfigError(
            f"Behavior {name!r} has no sensor {unknown!r}, which critic_only_sensors names. Its sensors are "
            f"{', '.join(map(repr, names))}.{suggestion(unknown, names)}"
        )
    hidden = tuple(index for index, each in enumerate(names) if each in wanted)
    if not any(all(sensor.shape) for index, sensor in enumerate(spec.observation_specs) if index not in hidden):
        raise ConfigError(f"critic_only_sensors leaves the actor of {name!r} nothing to observe. Name fewer sensors.")
    return hidden


def _require_trainable(name: str, spec: BehaviorSpec) -> None:
    if not any(all(sensor.shape) for sensor in spec.observation_specs):
        raise ConfigError(f"Behavior {name!r} observes nothing. Give it a sensor, or a vector observation size.")
    if not spec.action_spec.continuous_size + spec.action_spec.discrete_size:
        raise ConfigError(f"Behavior {name!r} has no actions. Give it some in its Behavior Parameters.")


def _sensor_fault(sensor: ObservationSpec, network: NetworkSettings, key: str) -> str | None:
    rank = len(sensor.shape)
    is_entities = rank == 2 and sensor.dimension_property[0] == DimensionProperty.VARIABLE_SIZE
    if rank != 1 and not (all(sensor.shape) and (is_entities or rank == 3)):
        return "is not a vector, an image or a list of entities. Send it as one of these."
    is_goal = sensor.observation_type is ObservationType.GOAL_SIGNAL
    if is_entities and is_goal and network.goal_conditioning_type == "hyper":
        return f"is a list of entities, which cannot steer the hypernetwork. Set goal_conditioning_type: none in {key}."
    encoder = network.vis_encode_type
    needed = SMALLEST_SIDE[encoder]
    if rank == 3 and (side := min(sensor.shape[1:])) < needed:
        if sensor.shape[2] <= 4 and sensor.shape[0] >= needed:
            return "seems to have its channels last. An image's shape is [channels, height, width]."
        fitting = next(kind for kind, smallest in SMALLEST_SIDE.items() if smallest <= side and kind != "nature_cnn")
        return f"is too small for {encoder}, which needs sides of {needed}. Set vis_encode_type: {fitting} in {key}."
    return None
