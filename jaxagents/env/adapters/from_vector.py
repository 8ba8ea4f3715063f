"""A Gymnasium `VectorEnv` as the agents of one behavior."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from jaxagents.env.adapters.foreign import Sighting, Translator
from jaxagents.env.base_env import BehaviorMapping, BehaviorName, Steps
from jaxagents.env.stepped import SteppedEnv
from jaxagents.specs import ActionTuple


class VectorEnvironment(SteppedEnv):
    """It follows each of Gymnasium's three ways to reset. A copy that resets in the next step sits that step out."""

    def __init__(self, env: gymnasium.vector.VectorEnv[Any, Any, Any]) -> None:
        super().__init__()
        self._env = env
        first = getattr(env.unwrapped, "envs", [env])[0]
        spec = env.spec or first.spec
        self._name = spec.id if spec else type(first.unwrapped).__name__
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._translator = Translator(env.single_observation_space, env.single_action_space)
        self._seed: int | None = None
        self._deciding: list[int] = []

    @property
    def behavior_specs(self) -> BehaviorMapping:
        return BehaviorMapping({self._name: self._translator.spec})

    def offer_seed(self, seed: int) -> None:
        self._seed = seed

    def close(self) -> None:
        super().close()
        self._env.close()

    def _advance(self, actions: Mapping[BehaviorName, ActionTuple] | None) -> Mapping[BehaviorName, Steps]:
        env = self._env
        ended = []
        over = np.zeros(env.num_envs, bool)
        if actions is None:
            observations, info = env.reset(seed=None if self._seed is None else self._seed * env.num_envs)
            rewards = np.zeros(env.num_envs)
            self._seed = None
        else:
            observations, rewards, terminated, truncated, info = env.step(self._batched(actions.get(self._name)))
            over = np.logical_or(terminated, truncated)
            if over.any():
                resets_at_once = self._mode is AutoresetMode.SAME_STEP
                last = info["final_obs"] if resets_at_once else list(iterate(env.observation_space, observations))
                for index in np.flatnonzero(over).tolist():
                    reward = float(rewards[index])
                    ended.append(Sighting(index, copy.deepcopy(last[index]), {}, reward, not terminated[index]))
            if over.any() and self._mode is AutoresetMode.DISABLED:
                observations, first_info = env.reset(options={"reset_mask": over})
                if "action_mask" in first_info:
                    info["action_mask"][over] = first_info["action_mask"][over]
        sits_out = over & (self._mode is AutoresetMode.NEXT_STEP)
        self._deciding = np.flatnonzero(~sits_out).tolist()
        seen = list(iterate(env.observation_space, observations))
        deciding = [
            Sighting(index, seen[index], _info_of(info, index), 0.0 if over[index] else float(rewards[index]))
            for index in self._deciding
        ]
        return {self._name: self._translator.steps(deciding, ended)}

    def _batched(self, action: ActionTuple | None) -> Any:
        env = self._env
        whole = self._translator.spec.action_spec.empty_action(env.num_envs)
        if action is not None:
            whole.continuous[self._deciding] = action.continuous
            whole.discrete[self._deciding] = action.discrete
        each = list(map(self._translator.action, whole.continuous, whole.discrete))
        batch: Any = create_empty_array(env.single_action_space, env.num_envs)
        return concatenate(env.single_action_space, each, batch)


def _info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    return {"action_mask": info["action_mask"][index]} if "action_mask" in info else {}
