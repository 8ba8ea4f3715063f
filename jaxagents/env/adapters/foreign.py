"""Another library's agents, with their Gymnasium spaces, as the agents of a behavior."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from jaxagents.env.base_env import DecisionSteps, Steps, TerminalSteps
from jaxagents.errors import ConfigError
from jaxagents.specs import IMAGE_AXES, ActionSpec, BehaviorSpec, ObservationSpec

_MASK = "action_mask"
_NO_BOUND = np.float64(1e30)  # Many environments write the largest float for infinity.


class Sighting(NamedTuple):
    """One agent, as its environment reported it."""

    agent_id: int
    observation: Any
    info: Mapping[str, Any]
    reward: float = 0.0
    interrupted: bool = False
    group_id: int = 0


class Translator:
    """Each part of an observation is a sensor: an image if it is uint8 and shaped like one, or else a flat vector.

    Bounded continuous actions are scaled from ±1. An `action_mask` in the observation or the info allows where it is 1.
    """

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        self._observation_space, self._action_space = observation_space, action_space
        parts = [part for _, part, _ in _leaves(action_space)]
        size = sum(math.prod(part.shape) for part in parts if isinstance(part, spaces.Box))
        actions = ActionSpec(size, tuple(choices for part in parts for choices in _branches(part)))
        self.spec = BehaviorSpec([_sensor(name, part) for name, part, _ in _leaves(observation_space)], actions)
        self._branch_slices = actions.branch_slices

    def action(self, continuous: np.ndarray, discrete: np.ndarray) -> Any:
        """One agent's, in its own space."""
        return _build(self._action_space, iter(continuous), iter(discrete))

    def steps(self, deciding: Sequence[Sighting], ended: Sequence[Sighting]) -> Steps:
        if deciding:
            decisions = DecisionSteps(action_mask=self._action_mask(deciding), **self._columns(deciding))
        else:
            decisions = DecisionSteps.empty(self.spec)
        if not ended:
            return decisions, TerminalSteps.empty(self.spec)
        interrupted = np.array([each.interrupted for each in ended])
        return decisions, TerminalSteps(interrupted=interrupted, **self._columns(ended))

    def _columns(self, agents: Sequence[Sighting]) -> dict[str, Any]:
        sensed = [
            [_sense(part, value) for _, part, value in _leaves(self._observation_space, agent.observation)]
            for agent in agents
        ]
        return {
            "obs": list(map(np.array, zip(*sensed, strict=True))),
            "reward": np.array([agent.reward for agent in agents], np.float32),
            "agent_id": np.array([agent.agent_id for agent in agents], np.int32),
            "group_id": np.array([agent.group_id for agent in agents], np.int32),
            "group_reward": np.zeros(len(agents), np.float32),
        }

    def _action_mask(self, agents: Sequence[Sighting]) -> list[np.ndarray] | None:
        if not self._branch_slices:
            return None
        forbidden = np.zeros((len(agents), self._branch_slices[-1].stop), bool)
        for row, agent in enumerate(agents):
            holder = agent.observation if isinstance(agent.observation, Mapping) else {}
            if (allowed := holder.get(_MASK, agent.info.get(_MASK))) is not None:
                forbidden[row] = _joined(allowed) == 0
        return [forbidden[:, branch] for branch in self._branch_slices]


def _joined(allowed: Any) -> np.ndarray:
    if isinstance(allowed, tuple):
        return np.hstack([_joined(part) for part in allowed if part is not None])
    return np.ravel(allowed)


def _leaves(space: spaces.Space[Any], value: Any = None, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The name, the space and the value of each part."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts: Any = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            if key != _MASK:
                yield from _leaves(part, None if value is None else value[key], f"{name}/{key}".lstrip("/"))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield name, space, value
    else:
        raise ConfigError(f"A {type(space).__name__} space cannot be trained on. Wrap it as a Box or a Discrete one.")


def _channels_first(space: Any, value: Any) -> np.ndarray | None:
    """The value as an image, if the space holds one."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return None
    if len(space.shape) == 2 and (space.high == 255).all():
        return np.array(value, np.uint8)[None]
    if len(space.shape) == 3 and min(space.shape[::2]) <= 4:
        return np.moveaxis(np.array(value, np.uint8), -1 if space.shape[2] <= 4 else 0, 0)
    return None


def _sensor(name: str, space: Any) -> ObservationSpec:
    if (image := _channels_first(space, np.zeros(space.shape))) is not None:
        return ObservationSpec(image.shape, IMAGE_AXES, name=name, compressed=True)
    return ObservationSpec((spaces.flatdim(space),), name=name)


def _sense(space: Any, value: Any) -> np.ndarray:
    if isinstance(space, spaces.Box) and space.dtype != np.uint8:  # The usual case, which needs no dispatch.
        return np.asarray(value, space.dtype).astype(np.float32).ravel()
    image = _channels_first(space, value)
    return np.array(spaces.flatten(space, value), np.float32) if image is None else image


def _branches(space: Any) -> list[int]:
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    return [] if isinstance(space, spaces.Box) else np.ravel(getattr(space, "nvec", getattr(space, "n", 0))).tolist()


def _build(space: Any, continuous: Iterator[Any], discrete: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Discrete):
        return space.dtype.type(next(discrete) + space.start)
    if isinstance(space, spaces.Dict):
        return {key: _build(part, continuous, discrete) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_build(part, continuous, discrete) for part in space.spaces)
    values = np.fromiter(continuous if isinstance(space, spaces.Box) else discrete, float, math.prod(space.shape))
    values = values.reshape(space.shape)
    if not isinstance(space, spaces.Box):
        return (values + getattr(space, "start", 0)).astype(space.dtype)[()]
    bounded = (space.low > -_NO_BOUND) & (space.high < _NO_BOUND)
    low, high = np.where(bounded, space.low, -1.0), np.where(bounded, space.high, 1.0)
    scaled = np.clip(low + (values + 1) / 2 * (high - low), space.low, space.high)
    return (np.rint(scaled) if space.dtype.kind in "iu" else scaled).astype(space.dtype)
