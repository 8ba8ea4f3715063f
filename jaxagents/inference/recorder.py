"""Following agents through whole episodes, to make a `Recording` of them."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jaxagents.env.base_env import DecisionSteps, TerminalSteps
from jaxagents.env.recording import Recording
from jaxagents.specs import ActionTuple, BehaviorSpec


class Recorder:
    """Follows the first `episodes` that begin. The first that end would be the shortest ones."""

    def __init__(self, behavior: str, spec: BehaviorSpec, episodes: int, keep_observations: bool) -> None:
        self._keep_observations = keep_observations
        self._behavior = behavior
        self._spec = spec
        self._unbegun = episodes
        self._open: dict[Hashable, list[tuple[Any, ...]]] = {}
        self._chosen: dict[Hashable, ActionTuple] = {}
        self._finished: list[list[tuple[Any, ...]]] = []
        self._no_action = jax.tree.map(lambda x: x[0], spec.action_spec.empty_action(1))

    @property
    def full(self) -> bool:
        return not (self._unbegun or self._open)

    @property
    def finished(self) -> int:
        return len(self._finished)

    @property
    def longest_open(self) -> int:
        """The decisions of the episode that began first, among those that have not ended."""
        return len(next(iter(self._open.values()), ()))

    def end(self, agents: TerminalSteps, keys: Sequence[Hashable]) -> None:
        """Finishes episodes. It comes before `decide`, since an agent can end one and begin the next at once."""
        for row, key in enumerate(keys):
            if key in self._open:
                self._finished.append([*self._open.pop(key), self._record(agents, row, self._chosen.pop(key))])

    def decide(self, agents: DecisionSteps, keys: Sequence[Hashable], action: ActionTuple) -> None:
        """Records decisions. An agent is followed from its episode's start, until enough episodes have begun."""
        for row, key in enumerate(keys):
            if key not in self._open and self._unbegun:
                self._open[key] = []
                self._unbegun = self._unbegun - 1
            if key in self._open:
                self._open[key].append(self._record(agents, row, self._chosen.get(key, self._no_action)))
                self._chosen[key] = ActionTuple(action.continuous[row], action.discrete[row])

    def recording(self) -> Recording | None:
        """Returns the finished episodes and then the longest open one, since a recording can end with only one such."""
        unfinished = max(self._open.values(), key=len, default=[])
        records = [record for episode in [*self._finished, unfinished] if len(episode) > 1 for record in episode]
        if not records:
            return None
        return Recording(self._behavior, self._spec, *jax.tree.map(lambda *column: np.stack(column), *records))

    def _record(self, agents: DecisionSteps | TerminalSteps, row: int, action: ActionTuple) -> tuple[Any, ...]:
        action_mask = np.zeros(sum(self._spec.action_spec.discrete_branches), bool)
        if isinstance(agents, DecisionSteps) and agents.action_mask:
            action_mask = np.hstack([branch[row] for branch in agents.action_mask])
        ending = (True, bool(agents.interrupted[row])) if isinstance(agents, TerminalSteps) else (False, False)
        obs = tuple(values[row].copy() for values in agents.obs if self._keep_observations)
        return obs, action_mask, action, agents.reward[row], agents.group_reward[row], *ending
