"""The non-blocking interface that the trainer collects from: players report, and each report gets one reply."""

import itertools
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np

from jaxagents.env.base_env import AgentId, BehaviorName, DecisionSteps, Steps, TerminalSteps
from jaxagents.env.parameters import Parameters
from jaxagents.errors import UnityException, UnityObservationException
from jaxagents.specs import ActionTuple, BehaviorSpec, ObservationSpec


class Report(NamedTuple):
    """What one player has to say. It stands still until it gets a `Reply`.

    A player's first report is `fresh`: it holds no agents, and its reply starts the scene.
    Observations have their sensors' `stored_dtype`, and may be NaN.
    """

    player: int
    steps: Mapping[BehaviorName, Steps]
    side_channel: bytes = b""
    fresh: bool = False


class Lost(NamedTuple):
    """A player that will report no more, and why."""

    player: int
    error: UnityException


class Reply(NamedTuple):
    """Actions for the deciding agents of a report, or the order to reset."""

    actions: Mapping[BehaviorName, ActionTuple]
    side_channel: bytes = b""
    reset: bool = False
    parameters: Parameters = MappingProxyType({})  # They reach the scene before it resets or steps, and then hold.


class Source(Protocol):
    """Any number of players, none of which waits for another."""

    @property
    def behavior_specs(self) -> Mapping[BehaviorName, BehaviorSpec]:
        """The behaviors that any player has reported so far."""

    @property
    def behaviors_can_appear_late(self) -> bool:
        """Whether a behavior that was not in the first reports could still come."""

    @property
    def unity_package(self) -> str | None:
        """The version of Unity's package, once a Unity player has connected."""

    def poll(self, timeout: float) -> list[Report | Lost]:
        """Everything that is waiting, after at most `timeout` seconds."""

    def send(self, player: int, reply: Reply) -> None:
        """Answers a player's report and returns at once."""

    def replace(self, player: int) -> bool:
        """Starts a lost player anew, if that can be done and could help."""

    def close(self) -> None:
        """Ends every player that this source started."""


def split_team(name: BehaviorName) -> tuple[str, int]:
    """`Striker?team=1` as `("Striker", 1)`. Without the suffix, the team is 0."""
    behavior, suffix, team = name.rpartition("?team=")
    return (behavior, int(team)) if suffix and team.removeprefix("-").isdecimal() else (name, 0)


def to_stored(sensor: ObservationSpec, values: np.ndarray) -> np.ndarray:
    """From a `BaseEnv`'s floats to what a report holds. NaN has no byte, so such an image stays as it is."""
    packs = sensor.compressed and np.isfinite(values).all()
    return np.rint(255 * np.clip(values, 0, 1)).astype(np.uint8) if packs else values


def non_finite(name: BehaviorName, spec: BehaviorSpec, agents: DecisionSteps | TerminalSteps) -> dict[AgentId, str]:
    """The agents with an observation or reward that is NaN or infinite, and a message for each."""
    faults: dict[AgentId, str] = {}
    for index, values in enumerate((*agents.obs, agents.reward, agents.group_reward) if len(agents) else ()):
        if values.dtype != np.uint8 and np.count_nonzero(finite := np.isfinite(values)) < values.size:
            for agent in np.asarray(agents.agent_id)[~finite.reshape(len(values), -1).all(axis=1)].tolist():
                faults.setdefault(agent, explain_non_finite(name, spec, agent, index))
    return faults


def explain_non_finite(name: BehaviorName, spec: BehaviorSpec, agent: AgentId, index: int) -> str:
    """`index` counts through the sensors, the reward and the group reward."""
    sensors = [f"sensor {i} ({sensor.name or 'unnamed'})" for i, sensor in enumerate(spec.observation_specs)]
    return (
        f"Behavior {name!r}, agent {agent}: {[*sensors, 'the reward', 'the group reward'][index]} holds NaN "
        "or infinity. Look for a division by zero, or for physics that has blown up."
    )


def require_finite(name: BehaviorName, spec: BehaviorSpec, *batches: DecisionSteps | TerminalSteps) -> None:
    for agents in batches:
        if faults := non_finite(name, spec, agents):
            raise UnityObservationException(next(iter(faults.values())))


def difference(first: BehaviorSpec, second: BehaviorSpec, places: tuple[str, str]) -> str | None:
    """The first way in which two specs cannot share a network, if there is one."""
    for index, pair in enumerate(itertools.zip_longest(first.observation_specs, second.observation_specs)):
        if len({each and (each.shape, each.compressed) for each in pair}) > 1:
            old, new = (f"{s.name or 'unnamed'} {s.shape}{' as PNG' * s.compressed}" if s else "missing" for s in pair)
            return f"sensor {index} is {old} in {places[0]}, and {new} in {places[1]}"
    if first.action_spec != second.action_spec:
        return f"the actions are ({first.action_spec}) in {places[0]}, and ({second.action_spec}) in {places[1]}"
    return None
