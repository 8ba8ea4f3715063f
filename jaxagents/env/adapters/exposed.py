"""A behavior's observations, actions and masks in Gymnasium's spaces."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxagents.env.base_env import BaseEnv, BehaviorName, DecisionStep, TerminalStep
from jaxagents.errors import UnityActionException, UnityEnvironmentException
from jaxagents.log import logger
from jaxagents.specs import ActionSpec, ActionTuple, BehaviorSpec


def sensor_space(shape: tuple[int, ...], uint8_visual: bool = False) -> spaces.Space[Any]:
    if len(shape) == 3 and uint8_visual:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)  # A grid's values need not lie between 0 and 1.


class Observations:
    """As ML-Agents' wrapper gives them: the first image, or else all vectors joined.

    With `allow_multiple_obs`, a tuple of the images, the joined vectors, and any lists of entities.
    """

    def __init__(self, name: str, spec: BehaviorSpec, uint8_visual: bool, allow_multiple_obs: bool) -> None:
        shapes = [sensor.shape for sensor in spec.observation_specs]
        images, vectors, lists = ([i for i, s in enumerate(shapes) if len(s) == rank and all(s)] for rank in (3, 1, 2))
        parts = [*([i] for i in images), *filter(None, [vectors]), *([i] for i in lists)]
        if len(parts) > 1 and not allow_multiple_obs:
            logger.warning(f"Only the first of {name}'s kinds of observation is given. allow_multiple_obs gives all.")
        if uint8_visual and not images:
            logger.warning(f"uint8_visual has no effect: {name} has no image.")
        self._parts, self._multiple = parts if allow_multiple_obs else parts[:1], allow_multiple_obs
        joined = [(sum(shapes[i][0] for i in part), *shapes[part[0]][1:]) for part in self._parts]
        self._boxes = [sensor_space(shape, uint8_visual) for shape in joined]
        self.space: spaces.Space[Any] = spaces.Tuple(self._boxes) if allow_multiple_obs else self._boxes[0]

    def __call__(self, agent: DecisionStep | TerminalStep) -> Any:
        arrays = [np.concatenate([agent.obs[i] for i in part]) for part in self._parts]
        pairs = zip(arrays, self._boxes, strict=True)
        arrays = [to_bytes(x) if box.dtype == np.uint8 else x.astype(np.float32) for x, box in pairs]
        return tuple(arrays) if self._multiple else arrays[0]


def to_bytes(image: np.ndarray) -> np.ndarray:
    return np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)


class Actions:
    """A Box of ±1, a Discrete or a MultiDiscrete; for hybrid actions, a tuple of the first and one of the others.

    With `flatten_branched`, one Discrete holds every combination, the last branch varying fastest.
    """

    def __init__(self, spec: ActionSpec, flatten_branched: bool = False) -> None:
        self._spec, branches = spec, spec.discrete_branches
        self._flat = flatten_branched or len(branches) == 1
        parts: list[spaces.Space[Any]] = [spaces.Box(-1, 1, (spec.continuous_size,))] if spec.continuous_size else []
        if branches:
            parts.append(spaces.Discrete(math.prod(branches)) if self._flat else spaces.MultiDiscrete([*branches]))
        self._hybrid = len(parts) > 1
        self.space = spaces.Tuple(parts) if self._hybrid else parts[0]

    def __call__(self, action: Any) -> ActionTuple:
        """With one row."""
        size, branches = self._spec.continuous_size, self._spec.discrete_branches
        try:
            continuous, discrete = action if self._hybrid else (action, ()) if size else ((), action)
            if branches and self._flat:
                discrete = np.unravel_index(np.asarray(discrete).item(), branches)
            result = ActionTuple(np.reshape(continuous, (1, size)), np.reshape(discrete, (1, len(branches))))
            if ((result.discrete >= 0) & (result.discrete < branches)).all() and np.isfinite(result.continuous).all():
                return result
        except (TypeError, ValueError):
            pass
        raise UnityActionException(f"The action {action!r} is not in {self.space}.")

    def info(self, agent: DecisionStep | TerminalStep) -> dict[str, Any]:
        """Its group, and its `action_mask` as the space's `sample` takes one: 1 allows."""
        info: dict[str, Any] = {"group_id": int(agent.group_id), "group_reward": float(agent.group_reward)}
        if self._spec.discrete_branches and isinstance(agent, DecisionStep):
            forbidden = agent.action_mask or [np.zeros(choices, bool) for choices in self._spec.discrete_branches]
            allowed: Any = tuple(np.int8(~branch) for branch in forbidden)
            allowed = np.prod(np.meshgrid(*allowed, indexing="ij"), 0, np.int8).ravel() if self._flat else allowed
            info["action_mask"] = (None, allowed) if self._hybrid else allowed
        return info


def only_behavior(env: BaseEnv) -> BehaviorName:
    """Resets the environment, and steps it until some agent decides."""
    env.reset()
    while not any(env.get_steps(name)[0] for name in env.behavior_specs):
        env.step()
    if len(env.behavior_specs) > 1:
        names = ", ".join(env.behavior_specs)
        raise UnityEnvironmentException(f"Gymnasium takes one behavior, and there are {names}. Use UnityParallelEnv.")
    return next(iter(env.behavior_specs))
