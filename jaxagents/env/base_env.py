"""The blocking environment interface and the batches that it yields."""

import abc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from jaxagents.specs import ActionTuple, BehaviorSpec

AgentId: TypeAlias = int
GroupId: TypeAlias = int
BehaviorName: TypeAlias = str
Step = TypeVar("Step")


class DecisionStep(NamedTuple):
    """One row of `DecisionSteps`."""

    obs: list[np.ndarray]
    reward: float
    agent_id: AgentId
    action_mask: list[np.ndarray] | None
    group_id: GroupId
    group_reward: float


class TerminalStep(NamedTuple):
    """One row of `TerminalSteps`."""

    obs: list[np.ndarray]
    reward: float
    interrupted: bool
    agent_id: AgentId
    group_id: GroupId
    group_reward: float


class _Agents(Mapping[AgentId, Step]):
    """A batch that is also a mapping from agent id to that agent's row."""

    agent_id: np.ndarray

    @cached_property
    def agent_id_to_index(self) -> dict[AgentId, int]:
        return {agent: index for index, agent in enumerate(self)}

    def __len__(self) -> int:
        return len(self.agent_id)

    def __iter__(self) -> Iterator[AgentId]:
        return iter(np.asarray(self.agent_id).tolist())


_NO_REWARDS = np.zeros(0, np.float32)
_NO_IDS = np.zeros(0, np.int32)
_NO_FLAGS = np.zeros(0, bool)


def _no_observations(spec: BehaviorSpec) -> list[np.ndarray]:
    return [np.zeros((0, *sensor.shape), np.float32) for sensor in spec.observation_specs]


@dataclass(eq=False)
class DecisionSteps(_Agents[DecisionStep]):
    """The agents of one behavior that wait for an action.

    Attributes:
        obs: One [agents, *shape] array for each sensor.
        reward: Earned since the agent's previous report.
        agent_id: Unique within one player, and the same from episode to episode.
        action_mask: None, or one [agents, choices] array for each branch; True forbids a choice.
        group_id: 0 for an agent without a group.
        group_reward: Earned by the agent's group since its previous report.
    """

    obs: list[np.ndarray]
    reward: np.ndarray
    agent_id: np.ndarray
    action_mask: list[np.ndarray] | None
    group_id: np.ndarray
    group_reward: np.ndarray

    def __getitem__(self, agent_id: AgentId) -> DecisionStep:
        row = self.agent_id_to_index[agent_id]
        action_mask = None if self.action_mask is None else [branch[row] for branch in self.action_mask]
        obs = [sensor[row] for sensor in self.obs]
        return DecisionStep(obs, self.reward[row], agent_id, action_mask, self.group_id[row], self.group_reward[row])

    @classmethod
    def empty(cls, spec: BehaviorSpec) -> Self:
        return cls(_no_observations(spec), _NO_REWARDS, _NO_IDS, None, _NO_IDS, _NO_REWARDS)


@dataclass(eq=False)
class TerminalSteps(_Agents[TerminalStep]):
    """The agents of one behavior whose episode has ended, with their last observation.

    `interrupted` is True where a step limit ended the episode. The other fields are those of `DecisionSteps`.
    """

    obs: list[np.ndarray]
    reward: np.ndarray
    interrupted: np.ndarray
    agent_id: np.ndarray
    group_id: np.ndarray
    group_reward: np.ndarray

    def __getitem__(self, agent_id: AgentId) -> TerminalStep:
        row = self.agent_id_to_index[agent_id]
        obs = [sensor[row] for sensor in self.obs]
        return TerminalStep(
            obs, self.reward[row], self.interrupted[row], agent_id, self.group_id[row], self.group_reward[row]
        )

    @classmethod
    def empty(cls, spec: BehaviorSpec) -> Self:
        return cls(_no_observations(spec), _NO_REWARDS, _NO_FLAGS, _NO_IDS, _NO_IDS, _NO_REWARDS)


Steps: TypeAlias = tuple[DecisionSteps, TerminalSteps]


class BehaviorMapping(Mapping[BehaviorName, BehaviorSpec]):
    """A read-only view of the behaviors met so far."""

    def __init__(self, specs: Mapping[BehaviorName, BehaviorSpec]) -> None:
        self._specs = specs

    def __getitem__(self, behavior: BehaviorName) -> BehaviorSpec:
        return self._specs[behavior]

    def __iter__(self) -> Iterator[BehaviorName]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def __repr__(self) -> str:
        return f"BehaviorMapping({dict(self)!r})"


class BaseEnv(abc.ABC):
    """A simulation that runs until some agent needs a decision. As a context manager, it closes itself."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Starts a new episode for every agent."""

    @abc.abstractmethod
    def step(self) -> None:
        """Applies the actions that were set, zeros for the others, and runs until the next report."""

    @abc.abstractmethod
    def close(self) -> None:
        """Ends the simulation."""

    @property
    @abc.abstractmethod
    def behavior_specs(self) -> Mapping[BehaviorName, BehaviorSpec]:
        """The behaviors met so far. Unity's names end in `?team=N`."""

    @abc.abstractmethod
    def get_steps(self, behavior_name: BehaviorName) -> Steps:
        """The agents that need an action and those that have ended. One id can be in both."""

    @abc.abstractmethod
    def set_actions(self, behavior_name: BehaviorName, action: ActionTuple) -> None:
        """Sets the next actions of all deciding agents, in the order of their `DecisionSteps`."""

    @abc.abstractmethod
    def set_action_for_agent(self, behavior_name: BehaviorName, agent_id: AgentId, action: ActionTuple) -> None:
        """Sets the next action of one deciding agent; `action` has one row."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
