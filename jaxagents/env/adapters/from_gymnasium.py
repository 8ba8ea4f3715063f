"""Gymnasium environments as the agents of one behavior."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from jaxagents.env.adapters.foreign import Sighting, Translator
from jaxagents.env.base_env import BehaviorMapping, BehaviorName, Steps
from jaxagents.env.stepped import SteppedEnv
from jaxagents.specs import ActionTuple


class GymnasiumEnvironment(SteppedEnv):
    """The behavior is named after their id, or else their class. As in Unity, an episode's end also begins the next."""

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]]) -> None:
        super().__init__()
        self._envs, first = envs, envs[0]
        self._name = first.spec.id if first.spec else type(first.unwrapped).__name__
        self._translator = Translator(first.observation_space, first.action_space)
        self._specs = BehaviorMapping({self._name: self._translator.spec})
        self._seed: int | None = None

    @property
    def behavior_specs(self) -> BehaviorMapping:
        return self._specs

    def offer_seed(self, seed: int) -> None:
        self._seed = seed

    def close(self) -> None:
        super().close()
        for env in self._envs:
            env.close()

    def _advance(self, actions: Mapping[BehaviorName, ActionTuple] | None) -> Mapping[BehaviorName, Steps]:
        deciding, ended = [], []
        for index, env in enumerate(self._envs):
            if actions is not None:
                action = self._translator.action(
                    actions[self._name].continuous[index], actions[self._name].discrete[index]
                )
                observation, reward, terminated, truncated, info = env.step(action)
                if not (terminated or truncated):
                    deciding.append(Sighting(index, observation, info, float(reward)))
                    continue
                # Resetting may write into the same array.
                ended.append(Sighting(index, copy.deepcopy(observation), info, float(reward), not terminated))
            seed = None if self._seed is None else self._seed * len(self._envs) + index
            deciding.append(Sighting(index, *env.reset(seed=seed)))
        self._seed = None
        return {self._name: self._translator.steps(deciding, ended)}
