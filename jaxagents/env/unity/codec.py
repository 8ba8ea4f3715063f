"""Protocol messages to specs and arrays, and replies to bytes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxagents.env.base_env import DecisionSteps, Steps, TerminalSteps
from jaxagents.env.source import Reply
from jaxagents.env.unity import protocol
from jaxagents.env.unity.channels import encode_parameters
from jaxagents.env.unity.images import MAX_IMAGE_VALUES, ImageLayout, decode_pngs
from jaxagents.errors import UnityCommunicationException, UnityObservationException
from jaxagents.specs import ActionSpec, BehaviorSpec, ObservationSpec
from jaxagents.version import __version__

MOST_ACTIONS, MOST_AXES = 1 << 16, 8  # Continuous actions, or choices in all branches; axes of a sensor.
MOST_DECODED_BYTES = 512 << 20  # Of one report, in which a few bytes of PNG can stand for a huge image.


def decode_spec(behavior: Any, agent: Any, layout: ImageLayout) -> BehaviorSpec:
    """The spec of a `Behavior` message. That names no sensors, so one of its `Agent` entries supplies them."""
    try:
        sensors = [_decode_sensor_spec(observation, layout) for observation in agent.observations]
        actions = _decode_action_spec(behavior)
        if max(actions.continuous_size, sum(actions.discrete_branches)) > MOST_ACTIONS:
            raise ValueError(f"It has more than {MOST_ACTIONS:,} continuous actions or discrete choices.")
        return BehaviorSpec(sensors, actions)
    except ValueError as error:
        raise UnityCommunicationException(
            f"Behavior {behavior.name!r} has a spec that cannot be used. {error} Check its Behavior Parameters."
        ) from None


def _decode_sensor_spec(observation: Any, layout: ImageLayout) -> ObservationSpec:
    shape, properties = tuple(observation.shape), tuple(observation.dimension_properties)
    if len(shape) > MOST_AXES or math.prod(max(size, 1) for size in shape) > MAX_IMAGE_VALUES:
        raise ValueError(
            f"Sensor {observation.name!r} may have at most {MOST_AXES} axes and {MAX_IMAGE_VALUES:,} values."
        )
    if observation.is_png and len(shape) != 3:
        raise ValueError(f"Sensor {observation.name!r}: a PNG needs 3 axes.")
    if len(shape) == 3 and layout.channels_last(observation):
        shape, properties = shape[2:] + shape[:2], properties[2:] + properties[:2]
    return ObservationSpec(shape, properties, observation.observation_type, observation.name, observation.is_png)


def _decode_action_spec(behavior: Any) -> ActionSpec:
    spec = behavior.action_spec
    if spec.continuous_size or spec.discrete_size:
        return ActionSpec(spec.continuous_size, tuple(spec.discrete_branches))
    if behavior.deprecated_is_continuous:
        return ActionSpec.create_continuous(sum(behavior.deprecated_sizes[:1]))
    return ActionSpec.create_discrete(behavior.deprecated_sizes)


def decoded_bytes(spec: BehaviorSpec) -> int:
    """What one agent's entry takes at most, with the copies of its mask."""
    sensed = sum(math.prod(sensor.shape) * (1 if sensor.compressed else 4) for sensor in spec.observation_specs)
    return sensed + 3 * sum(spec.action_spec.discrete_branches)


def decode_report(
    specs: Mapping[str, BehaviorSpec], agents: Mapping[str, Sequence[Any]], layout: ImageLayout
) -> dict[str, Steps]:
    if (size := sum(len(agents[name]) * decoded_bytes(spec) for name, spec in specs.items())) > MOST_DECODED_BYTES:
        raise UnityObservationException(
            f"One report of {', '.join(map(repr, specs))} would unpack to {size >> 20:,} MiB, and the limit is "
            f"{MOST_DECODED_BYTES >> 20}. Use smaller sensors, or spread the agents over more players."
        )
    return {name: decode_steps(name, spec, agents[name], layout) for name, spec in specs.items()}


def decode_steps(name: str, spec: BehaviorSpec, agents: Sequence[Any], layout: ImageLayout) -> Steps:
    """The `Agent` entries of one behavior as batches. Deciding agents keep their order, which actions must follow."""
    deciding: list[Any] = []
    ended: list[Any] = []
    for agent in agents:
        (ended if agent.done else deciding).append(agent)
    decisions = decode_decisions(name, spec, deciding, layout) if deciding else DecisionSteps.empty(spec)
    if not ended:
        return decisions, TerminalSteps.empty(spec)
    interrupted = np.array([agent.interrupted for agent in ended], bool)
    return decisions, TerminalSteps(interrupted=interrupted, **_decode_columns(name, spec, ended, layout))


def decode_decisions(name: str, spec: BehaviorSpec, agents: list[Any], layout: ImageLayout) -> DecisionSteps:
    """Whether or not the `agents` are done."""
    action_mask = _decode_action_mask(spec.action_spec, agents)
    return DecisionSteps(action_mask=action_mask, **_decode_columns(name, spec, agents, layout))


def _decode_columns(name: str, spec: BehaviorSpec, agents: list[Any], layout: ImageLayout) -> dict[str, Any]:
    sensed = [agent.observations for agent in agents]
    if (counts := set(map(len, sensed))) != {len(spec.observation_specs)}:
        raise UnityObservationException(
            f"Behavior {name!r} began with {len(spec.observation_specs)} sensors, but its agents now have "
            f"{sorted(counts)}. All agents of a behavior need the same sensors."
        )
    return {
        "obs": [
            _decode_sensor(name, sensor, [observations[index] for observations in sensed], layout)
            for index, sensor in enumerate(spec.observation_specs)
        ],
        "reward": np.array([agent.reward for agent in agents], np.float32),
        "agent_id": np.array([agent.id for agent in agents], np.int32),
        "group_id": np.array([agent.group_id for agent in agents], np.int32),
        "group_reward": np.array([agent.group_reward for agent in agents], np.float32),
    }


def _decode_sensor(name: str, sensor: ObservationSpec, observations: list[Any], layout: ImageLayout) -> np.ndarray:
    if sensor.compressed:
        try:
            return decode_pngs(observations, sensor.shape)
        except ValueError as error:
            raise UnityObservationException(
                f"Behavior {name!r}: sensor {sensor.name!r} has shape {sensor.shape}, but {error}. "
                "Give all agents the same sensors, make a grid square, or set Compression to None."
            ) from None
    chunks, size = [observation.floats.data for observation in observations], math.prod(sensor.shape)
    if wrong := set(map(len, chunks)) - {4 * size}:
        raise UnityObservationException(
            f"Behavior {name!r}: sensor {sensor.name!r} has shape {sensor.shape}, but an agent sent "
            f"{min(wrong) // 4} values. All agents of a behavior need the same sensors."
        )
    values = np.frombuffer(bytearray().join(chunks), "<f4")
    if len(sensor.shape) == 3 and layout.floats_channels_last(observations[0]):
        return np.moveaxis(values.reshape(len(chunks), *sensor.shape[1:], sensor.shape[0]), -1, 1)
    return values.reshape(len(chunks), *sensor.shape)


def _decode_action_mask(spec: ActionSpec, agents: list[Any]) -> list[np.ndarray] | None:
    if not spec.discrete_branches:
        return None
    allow_all = bytes(sum(spec.discrete_branches))  # An agent sends no mask until it first forbids something.
    rows = [row if len(row := agent.action_mask) == len(allow_all) else allow_all for agent in agents]
    forbidden = np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1) != 0
    return [forbidden[:, branch] for branch in spec.branch_slices]


def encode_welcome(seed: int, num_areas: int) -> bytes:
    """The answer to a player's first call."""
    welcome = {
        "seed": seed,
        "communication_version": protocol.API_VERSION,
        "package_version": __version__,
        "capabilities": protocol.ALL_CAPABILITIES,
        "num_areas": num_areas,
    }
    return protocol.Envelope(header={"status": protocol.OK}, to_player={"welcome": welcome}).SerializeToString()


def encode_reply(reply: Reply, *, deprecated_actions: bool = False) -> bytes:
    """The answer to a report. Players from before hybrid actions read only the `deprecated_actions` field."""
    envelope = protocol.Envelope()
    envelope.header.status = protocol.OK
    message = envelope.to_player.reply
    message.SetInParent()  # Unity needs it even when it is empty.
    message.command = protocol.RESET if reply.reset else protocol.STEP
    message.side_channel = reply.side_channel + (encode_parameters(reply.parameters) if reply.parameters else b"")
    for name, action in reply.actions.items():
        add = message.actions[name].entries.add
        for continuous, discrete in zip(np.asarray(action.continuous, "<f4"), action.discrete.tolist(), strict=True):
            entry = add(continuous=continuous.tobytes(), discrete=discrete)
            if deprecated_actions:
                entry.deprecated = np.array([*continuous, *discrete], "<f4").tobytes()
    return envelope.SerializeToString()
