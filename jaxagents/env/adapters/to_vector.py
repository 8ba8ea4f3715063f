"""All agents of any number of players as one Gymnasium vector environment."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, utils

from jaxagents.env.adapters.exposed import Actions, Observations, only_behavior
from jaxagents.env.adapters.relaunch import EnvOrMaker, Relaunchable
from jaxagents.env.base_env import DecisionStep, TerminalStep
from jaxagents.errors import UnityEnvironmentException
from jaxagents.specs import ActionTuple
from jaxagents.threads import in_thread


class _Player:
    """Gives each agent a slot. One that comes back under a new id takes the slot of one that has left."""

    def __init__(self, held: Relaunchable) -> None:
        self.held = held
        self.name = only_behavior(self.held.env)
        self.slots = list(self.held.env.get_steps(self.name)[0])

    def reset(self, seed: int | None) -> list[DecisionStep]:
        self.held.seed(seed)
        return self._deciding(only_behavior(self.held.env))

    def step(self, actions: list[ActionTuple]) -> list[tuple[DecisionStep, TerminalStep | None]]:
        env, acted, ended = self.held.env, self.slots, dict[int, TerminalStep]()
        for agent, action in zip(acted, actions, strict=True):
            env.set_action_for_agent(self.name, agent, action)
        while True:  # Unity reports an episode's end at once, also between two decisions.
            env.step()
            decisions, terminals = env.get_steps(self.name)
            ended = dict(terminals) | ended
            if decisions:
                return list(zip(self._deciding(self.name), map(ended.get, acted), strict=True))

    def _deciding(self, name: str) -> list[DecisionStep]:
        decisions, _ = self.held.env.get_steps(name)
        if len(decisions) != len(self.slots):
            raise UnityEnvironmentException(
                f"{len(decisions)} of {name}'s agents decide, and {len(self.slots)} did at first. A vector environment "
                "needs all to decide together. Use UnityParallelEnv."
            )
        new = iter(sorted(set(decisions) - set(self.slots)))
        self.slots = [agent if agent in decisions else next(new) for agent in self.slots]
        return [decisions[agent] for agent in self.slots]


class UnityVectorEnv(VectorEnv[Any, Any, Any]):
    """An episode begins in the step that ends the one before, whose last observation is in the info's `final_obs`.

    `unity_envs` is one, or a list, of what `UnityToGymWrapper` takes, as are the options. Players step side by side.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self,
        unity_envs: EnvOrMaker | Sequence[EnvOrMaker],
        uint8_visual: bool = False,
        flatten_branched: bool = False,
        allow_multiple_obs: bool = False,
    ) -> None:
        self._players: list[_Player] = []
        with contextlib.ExitStack() as guards:
            for seed, given in enumerate(unity_envs if isinstance(unity_envs, Sequence) else [unity_envs]):
                guards.enter_context((held := Relaunchable(given, seed)).closed_on_failure())
                self._players.append(_Player(held))
            if len(specs := {player.held.env.behavior_specs[player.name] for player in self._players}) != 1:
                raise UnityEnvironmentException("Give one or more players, all with the same sensors and actions.")
        (spec,), self.num_envs = specs, sum(len(player.slots) for player in self._players)
        self._observe = Observations(self._players[0].name, spec, uint8_visual, allow_multiple_obs)
        self._act = Actions(spec.action_spec, flatten_branched)
        self.single_observation_space, self.single_action_space = self._observe.space, self._act.space
        self.observation_space = utils.batch_space(self.single_observation_space, self.num_envs)
        self.action_space = utils.batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seeds = [None if seed is None else seed + index for index in range(len(self._players))]
        return self._gather([(agent, None) for each in map(_Player.reset, self._players, seeds) for agent in each])

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        singles = map(self._act, utils.iterate(self.action_space, actions))
        shares = [[action for _, action in zip(player.slots, singles, strict=False)] for player in self._players]
        steps = [in_thread("player", player.step, share) for player, share in zip(self._players, shares, strict=True)]
        agents = [pair for step in steps for pair in step.result()]
        (observations, infos), ends = self._gather(agents), [end for _, end in agents]
        rewards = np.array([(end or agent).reward for agent, end in agents], np.float64)
        truncated = np.array([bool(end and end.interrupted) for end in ends])
        return observations, rewards, np.array(list(map(bool, ends))) & ~truncated, truncated, infos

    def close_extras(self, **_: Any) -> None:
        for player in self._players:
            player.held.close()

    def _gather(self, agents: Sequence[tuple[DecisionStep, TerminalStep | None]]) -> tuple[Any, dict[str, Any]]:
        infos: dict[str, Any] = {}
        for index, (agent, end) in enumerate(agents):
            final = {"final_obs": self._observe(end), "final_info": self._act.info(end)} if end else {}
            infos = self._add_info(infos, self._act.info(agent) | final, index)
        batch: Any = utils.create_empty_array(self.single_observation_space, self.num_envs)
        return utils.concatenate(self.single_observation_space, [self._observe(a) for a, _ in agents], batch), infos
