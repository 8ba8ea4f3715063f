"""A sample of steps in the form that the rules read, whichever driver played them."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxagents.env.base_env import DecisionSteps, TerminalSteps
from jaxagents.specs import ActionTuple, ObservationSpec

MOST_VALUES = 2048  # A longer vector is treated like an image.
FINGERPRINT, PEAK = 0, 1  # The columns of the digest of an image.


class Transitions(NamedTuple):
    """N steps, of which each agent's lie together in time order."""

    obs: tuple[np.ndarray, ...]  # Each sensor's `digest`, [N, V].
    next_obs: tuple[np.ndarray, ...]
    action: ActionTuple  # In the scene's units.
    entropy: np.ndarray
    reward: np.ndarray  # The agent's own plus its group's.
    terminated: np.ndarray
    follows: np.ndarray  # Whether the row before is the previous step of the same episode.

    @property
    def size(self) -> int:
        return len(self.reward)


def joined(parts: Sequence[Transitions]) -> Transitions:
    return Transitions(*map(_concatenated, zip(*parts, strict=True)))


def _concatenated(parts: Sequence[Any]) -> Any:
    """Joins arrays, actions, or tuples of each sensor's arrays."""
    if isinstance(parts[0], ActionTuple):
        return ActionTuple(*_concatenated([(each.continuous, each.discrete) for each in parts]))
    if isinstance(parts[0], tuple):
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    return np.concatenate(parts)


def has_values(sensor: ObservationSpec) -> bool:
    """Whether the sensor's values are followed one by one."""
    return len(sensor.shape) == 1 and sensor.shape[0] <= MOST_VALUES


def digest(obs: np.ndarray) -> np.ndarray:
    """Copies vectors [N, V]. Of anything larger it keeps a fingerprint and the largest magnitude, as [N, 2]."""
    if obs.ndim == 2 and obs.shape[1] <= MOST_VALUES:
        return obs.astype(np.float32)
    rows = np.ascontiguousarray(obs).reshape(len(obs), int(np.prod(obs.shape[1:])))
    fingerprints = [zlib.crc32(row) >> 8 for row in rows]  # A float32 holds 24 bits.
    peaks = rows.max(axis=1, initial=0) / 255 if obs.dtype == np.uint8 else np.abs(rows).max(axis=1, initial=0)
    return np.column_stack([fingerprints, peaks]).astype(np.float32)


class _Sightings(NamedTuple):
    """Some agents at one instant. Those whose episodes have ended have zeros for an action."""

    scene: np.ndarray
    agent: np.ndarray
    obs: tuple[np.ndarray, ...]
    reward: np.ndarray
    ended: np.ndarray
    terminated: np.ndarray
    action: ActionTuple
    entropy: np.ndarray


class ReportLog:
    """Notes reports as they come, at little cost, and pairs each agent's sightings into transitions only on demand."""

    def __init__(self) -> None:
        self.rows = 0
        self._sightings: list[_Sightings] = []
        self._scenes: dict[tuple[int, int], int] = {}  # A number for each player and team, within which ids are unique.
        self._scenes_seen = 0
        self._no_action: ActionTuple | None = None

    def record(
        self, side: tuple[int, int], decisions: DecisionSteps, terminals: TerminalSteps, action: Any, entropy: Any
    ) -> None:
        """`side` is the player and the team. `action` and `entropy` answer the decisions, if there are any."""
        if side not in self._scenes:
            self._scenes[side] = self._scenes_seen
            self._scenes_seen += 1
        scene = self._scenes[side]
        if len(decisions) and self._no_action is None:
            self._no_action = ActionTuple(0 * action.continuous[:1], 0 * action.discrete[:1])
        if len(terminals) and self._no_action is not None:
            rows = np.zeros(len(terminals), int)
            nothing = ActionTuple(self._no_action.continuous[rows], self._no_action.discrete[rows])
            self._add(
                scene, terminals, True, ~np.asarray(terminals.interrupted, bool), nothing, np.zeros(len(terminals))
            )
        if len(decisions):
            self._add(scene, decisions, False, np.zeros(len(decisions), bool), action, entropy)

    @property
    def agents(self) -> int:
        """How many have been seen since the last `take`."""
        ids: dict[int, set[int]] = {}
        for sighting in self._sightings:
            ids.setdefault(int(sighting.scene[0]), set()).update(sighting.agent.tolist())
        return sum(map(len, ids.values()))

    def drop(self, player: int) -> None:
        """From now on, the player's ids mean new agents."""
        self._scenes = {side: scene for side, scene in self._scenes.items() if side[0] != player}

    def take(self) -> Transitions | None:
        """Returns the transitions since the last call. Decisions whose outcomes have not come yet are dropped."""
        sightings = self._sightings
        self._sightings = []
        self.rows = 0
        if not sightings:
            return None
        seen = _Sightings(*map(_concatenated, zip(*sightings, strict=True)))
        order = np.lexsort((seen.agent, seen.scene))  # It is stable, so each agent's stay in time order.
        before, after = order[:-1], order[1:]
        same_agent = (seen.scene[before] == seen.scene[after]) & (seen.agent[before] == seen.agent[after])
        is_step = same_agent & ~seen.ended[before]
        if not is_step.any():
            return None
        follows = np.append(False, is_step[:-1])[is_step]
        before = before[is_step]
        after = after[is_step]
        return Transitions(
            obs=tuple(values[before] for values in seen.obs),
            next_obs=tuple(values[after] for values in seen.obs),
            action=ActionTuple(seen.action.continuous[before], seen.action.discrete[before]),
            entropy=seen.entropy[before],
            reward=seen.reward[after],
            terminated=seen.terminated[after],
            follows=follows,
        )

    def _add(self, scene: int, agents: Any, ended: bool, terminated: np.ndarray, action: Any, entropy: Any) -> None:
        count = len(agents)
        self.rows += count
        self._sightings.append(
            _Sightings(
                scene=np.array([scene] * count),
                agent=np.array(agents.agent_id),
                obs=tuple(map(digest, agents.obs)),
                reward=agents.reward + agents.group_reward,
                ended=np.array([ended] * count),
                terminated=terminated,
                action=action,
                entropy=entropy,
            )
        )
