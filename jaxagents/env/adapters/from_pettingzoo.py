"""Copies of a PettingZoo environment as behaviors."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import pettingzoo
from pettingzoo.utils.conversions import aec_to_parallel

from jaxagents.env.adapters.foreign import Sighting, Translator
from jaxagents.env.adapters.roster import Roster
from jaxagents.env.base_env import BehaviorMapping, BehaviorName, Steps
from jaxagents.env.stepped import SteppedEnv
from jaxagents.errors import ConfigError
from jaxagents.specs import ActionTuple

Member = tuple[int, Any]  # The number of a copy, and an agent of it.


class PettingZooEnvironment(SteppedEnv):
    """When all agents of a copy have ended, its game begins again."""

    behaviors_can_appear_late = True

    def __init__(self, envs: Sequence[Any], roster: Roster) -> None:
        super().__init__()
        self._envs = list(map(_parallel, envs))
        self._roster = roster
        if agents := getattr(self._envs[0], "possible_agents", None):
            roster.require_known(agents)
        self._seed: int | None = None
        self._translators: dict[BehaviorName, Translator] = {}
        self._ids: dict[Member, int] = {}
        self._deciding: dict[BehaviorName, list[Member]] = {}

    @property
    def behavior_specs(self) -> BehaviorMapping:
        return BehaviorMapping({name: translator.spec for name, translator in self._translators.items()})

    def offer_seed(self, seed: int) -> None:
        self._seed = seed

    def close(self) -> None:
        super().close()
        for env in self._envs:
            env.close()

    def _advance(self, actions: Mapping[BehaviorName, ActionTuple] | None) -> Mapping[BehaviorName, Steps]:
        chosen: list[dict[Any, Any]] = [{} for _ in self._envs]
        for name, action in (actions or {}).items():
            for row, (index, agent) in enumerate(self._deciding[name]):
                chosen[index][agent] = self._translators[name].action(action.continuous[row], action.discrete[row])
        deciding: dict[Member, Sighting] = {}
        ended: dict[Member, Sighting] = {}
        for index, env in enumerate(self._envs):
            if actions is not None:
                observations, rewards, terminated, truncated, infos = env.step(chosen[index])
                for agent in (agent for agent in terminated if terminated[agent] or truncated[agent]):
                    last = self._sighting(index, agent, copy.deepcopy(observations[agent]), {}, rewards[agent])
                    ended[index, agent] = last._replace(interrupted=not terminated[agent])
            if actions is None or not env.agents:
                observations, infos = env.reset(
                    seed=None if self._seed is None else self._seed * len(self._envs) + index
                )
                rewards = {}
            for agent in env.agents:
                seen = observations[agent], infos.get(agent, {}), rewards.get(agent, 0)
                deciding[index, agent] = self._sighting(index, agent, *seen)
        self._seed = None
        self._deciding = {name: self._of_side(name, deciding) for name in self._translators}
        return {
            name: translator.steps(
                [deciding[member] for member in self._deciding[name]],
                [ended[member] for member in self._of_side(name, ended)],
            )
            for name, translator in self._translators.items()
        }

    def _of_side(self, name: BehaviorName, members: Mapping[Member, Sighting]) -> list[Member]:
        return [member for member in members if self._roster.side_of(member[1]) == name]

    def _sighting(self, index: int, agent: Any, observation: Any, info: Any, reward: Any) -> Sighting:
        if (index, agent) not in self._ids:
            env = self._envs[index]
            new = Translator(env.observation_space(agent), env.action_space(agent))
            if self._translators.setdefault(name := self._roster.side_of(agent), new).spec != new.spec:
                raise ConfigError(f"Agent {agent!r} has other spaces than the rest of {name!r}. Name it differently.")
            self._ids[index, agent] = len(self._ids)
        group_id = 1 + index if self._roster.grouped else 0
        return Sighting(self._ids[index, agent], observation, info, float(reward), group_id=group_id)


def _parallel(env: Any) -> Any:
    if not isinstance(env, pettingzoo.AECEnv):
        return env
    if not env.metadata.get("is_parallelizable"):
        raise ConfigError("This PettingZoo game is played in turns. Only a parallel one can be trained on.")
    return aec_to_parallel(env)
