"""Recorded play of one behavior, episode after episode."""

from typing import NamedTuple

import numpy as np

from jaxagents.specs import ActionTuple, BehaviorSpec


class Recording(NamedTuple):
    """R records. As Unity writes them, each holds an observation with the action and the reward that led to it.

    So an episode of n transitions takes n + 1 records. The last episode may be unfinished.
    """

    behavior: str
    spec: BehaviorSpec
    obs: tuple[np.ndarray, ...]  # [R, *shape] for each sensor, in its `stored_dtype`.
    action_mask: np.ndarray  # [R, all choices]
    action: ActionTuple  # In the environment's units. A Heuristic method can have put anything there.
    reward: np.ndarray
    group_reward: np.ndarray
    ended: np.ndarray
    interrupted: np.ndarray
    branches_known: bool = True  # Otherwise the spec has the smallest that hold the recorded choices.

    @property
    def origins(self) -> np.ndarray:
        """The records that begin a transition. Its action and its outcome are in the record after."""
        return np.flatnonzero(~self.ended[:-1])

    @property
    def episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The first record and the number of transitions of each episode that has any."""
        heads = np.flatnonzero(np.append(True, self.ended[:-1]))
        lengths = np.diff(heads, append=len(self.ended)) - 1
        return heads[lengths > 0], lengths[lengths > 0]

    @property
    def returns(self) -> np.ndarray:
        """Of the finished episodes: the agent's rewards plus its group's."""
        (heads, lengths), running = self.episodes, np.cumsum(self.reward + self.group_reward, dtype=np.float64)
        return (running[heads + lengths] - running[heads])[self.ended[heads + lengths]]

    def impossible(self, branches: tuple[int, ...]) -> np.ndarray:
        """[R] bool: the records with a choice that its branch does not have."""
        return ((self.action.discrete < 0) | (self.action.discrete >= branches)).any(axis=1)

    def describe(self) -> str:
        lines = [f"Behavior: {self.behavior}"]
        for index, sensor in enumerate(self.spec.observation_specs):
            lines.append(f"Sensor {index}: {sensor.name or 'unnamed'}, {sensor.shape}{', PNG' * sensor.compressed}")
        lines.append(f"Actions: {self.spec.action_spec}{'' if self.branches_known else ' or more choices'}")
        if beyond := np.count_nonzero(np.abs(self.action.continuous) > 1):
            lines.append(f"Continuous actions beyond ±1, which training clips: {beyond}")
        if impossible := self.impossible(self.spec.action_spec.discrete_branches).sum():
            lines.append(f"Steps with a choice beyond its branch, which training leaves out: {impossible}")
        returns, episodes = self.returns, len(self.episodes[0])
        lines.append(f"Steps: {len(self.origins)}. Episodes: {len(returns)} finished, {episodes - len(returns)} not")
        if len(returns):
            lines.append(f"Returns: mean {returns.mean():.3f}, from {returns.min():.3f} to {returns.max():.3f}")
        return "\n".join(f"  {line}" for line in lines)
