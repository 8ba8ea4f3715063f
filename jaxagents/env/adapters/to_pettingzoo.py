"""Every agent of a `BaseEnv` in a PettingZoo environment."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pettingzoo
from gymnasium import spaces
from pettingzoo.utils.conversions import parallel_to_aec

from jaxagents.env.adapters.exposed import Actions, sensor_space
from jaxagents.env.adapters.relaunch import EnvOrMaker, Relaunchable
from jaxagents.env.base_env import BehaviorName, DecisionStep, TerminalStep
from jaxagents.errors import UnityActionException


class _Agent(NamedTuple):
    behavior: BehaviorName
    observation_space: spaces.Space[Any]
    act: Actions


class UnityParallelEnv(pettingzoo.ParallelEnv):
    """Agents are named `<behavior>?team=N?agent_id=K`. `unity_env` is what `UnityToGymWrapper` takes.

    One whose episode has ended is gone until `reset`, and idles in Unity meanwhile. One that Unity has not asked for a
    decision repeats its observation, with no reward and with `deciding` False in its info, and its action is ignored.
    """

    metadata = {"name": "unity", "render_modes": []}  # noqa: RUF012
    render_mode = None

    def __init__(self, unity_env: EnvOrMaker) -> None:
        self._held = Relaunchable(unity_env)
        self._known: dict[str, _Agent] = {}
        self.possible_agents: list[str] = []  # Grows as Unity shows new ones.
        with self._held.closed_on_failure():
            self.reset()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """A Box, or with several sensors a Dict of `obs_0`, `obs_1` and so on."""
        return self._known[agent].observation_space

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._known[agent].act.space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._held.seed(seed)
        self._held.env.reset()
        self._latest: dict[str, DecisionStep] = {}
        self._gone: set[str] = set()
        observations, *_, infos = self._hear()
        return observations, infos

    def step(self, actions: dict[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        if not self.agents:
            return {}, {}, {}, {}, {}
        for name in sorted(map(repr, actions.keys() - self._known.keys())):
            raise UnityActionException(f"There is no agent {name}. Names are like {self.agents[0]!r}.")
        for name in self._asked & set(actions):
            agent = self._known[name]
            self._held.env.set_action_for_agent(agent.behavior, self._latest[name].agent_id, agent.act(actions[name]))
        self._held.env.step()
        return self._hear()

    def close(self) -> None:
        self._held.close()

    def _hear(self) -> tuple[Any, Any, Any, Any, Any]:
        while not (news := dict(self._news())):
            self._held.env.step()
        steps = {**self._latest, **news}
        self._latest = {name: step for name, step in steps.items() if isinstance(step, DecisionStep)}
        self._gone |= set(steps) - set(self._latest)
        self._asked, self.agents = set(news) & set(self._latest), list(self._latest)
        truncated = {name: isinstance(step, TerminalStep) and bool(step.interrupted) for name, step in steps.items()}
        return (
            {name: _observation(step) for name, step in steps.items()},
            {name: float(step.reward) * (name in news) for name, step in steps.items()},
            {name: name not in self._latest and not truncated[name] for name in steps},
            truncated,
            {name: self._info(name, step, name in news) for name, step in steps.items()},
        )

    def _news(self) -> Iterator[tuple[str, DecisionStep | TerminalStep]]:
        """An agent's end comes after its decision, and so replaces it."""
        for behavior, spec in self._held.env.behavior_specs.items():
            decisions, terminals = self._held.env.get_steps(behavior)
            steps: list[DecisionStep | TerminalStep] = [*decisions.values(), *terminals.values()]
            for step in steps:
                name = f"{behavior}?agent_id={step.agent_id}"
                if name in self._gone or (isinstance(step, TerminalStep) and name not in self._latest):
                    continue
                if name not in self._known:
                    boxes = {f"obs_{i}": sensor_space(sensor.shape) for i, sensor in enumerate(spec.observation_specs)}
                    space = spaces.Dict(boxes) if len(boxes) > 1 else boxes["obs_0"]
                    self._known[name] = _Agent(behavior, space, Actions(spec.action_spec))
                    self.possible_agents.append(name)
                yield name, step

    def _info(self, name: str, step: DecisionStep | TerminalStep, new: bool) -> dict[str, Any]:
        agent = self._known[name]
        own = {"behavior_name": agent.behavior, "deciding": name in self._asked}
        return agent.act.info(step) | own | ({} if new else {"group_reward": 0.0})


def UnityAECEnv(unity_env: EnvOrMaker) -> Any:
    """The same in turns, through PettingZoo's converter."""
    return parallel_to_aec(UnityParallelEnv(unity_env))


def _observation(step: DecisionStep | TerminalStep) -> Any:
    obs = {f"obs_{index}": np.array(values, np.float32) for index, values in enumerate(step.obs)}
    return obs if len(obs) > 1 else obs["obs_0"]
