"""A scene that costs almost nothing, can be learnt, and has whatever shapes a workload asks for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxagents.env.base_env import BehaviorMapping, DecisionSteps, Steps, TerminalSteps
from jaxagents.env.stepped import SteppedEnv
from jaxagents.specs import ActionTuple, BehaviorSpec, ObservationSpec

BEHAVIOR, _CUES, _TILE = "Quiz?team=0", 5, 8


class Rules(NamedTuple):
    spec: BehaviorSpec
    agents: int
    length: int  # Of an episode.
    group: int = 0  # So many agents share each reward.
    recall: bool = False  # Whether only an episode's first step shows a cue, and only its last answer counts.


class Quiz(SteppedEnv):
    """Each agent is shown one of a few patterns, and is paid for the matching action. The best return is 10."""

    def __init__(self, rules: Rules, seed: int) -> None:
        super().__init__()
        self._rules, self._random, fixed = rules, np.random.default_rng(seed), np.random.default_rng(0)
        self._patterns = [_patterns(sensor, fixed) for sensor in rules.spec.observation_specs]
        self._answers = fixed.uniform(-0.6, 0.6, (_CUES, rules.spec.action_spec.continuous_size))
        self._ids = np.arange(rules.agents, dtype=np.int32)
        self._groups = 1 + self._ids // rules.group if rules.group else 0 * self._ids
        self._cues, self._age = self._draw(), 0

    @property
    def behavior_specs(self) -> BehaviorMapping:
        return BehaviorMapping({BEHAVIOR: self._rules.spec})

    def _advance(self, actions: Mapping[str, ActionTuple] | None) -> Mapping[str, Steps]:
        rules, nothing, ended = self._rules, np.zeros(self._rules.agents), TerminalSteps.empty(self._rules.spec)
        self._age = 0 if actions is None else self._age + 1
        reward = nothing if actions is None else self._pay(actions[BEHAVIOR])
        if self._age == rules.length:
            ended = TerminalSteps(interrupted=nothing > 0, **self._columns(reward))
            self._age, reward = 0, nothing
        if not (rules.recall and self._age):
            self._cues = self._draw()
        return {BEHAVIOR: (DecisionSteps(action_mask=None, **self._columns(reward)), ended)}

    def _draw(self) -> np.ndarray:
        return self._random.integers(_CUES, size=self._rules.agents)

    def _pay(self, action: ActionTuple) -> np.ndarray:
        if self._answers.size:
            score = 1 - 2 * np.square(action.continuous - self._answers[self._cues]).mean(axis=1)
        else:
            score = action.discrete[:, 0] == self._cues
        return 10.0 * score * (self._age == self._rules.length if self._rules.recall else 1 / self._rules.length)

    def _columns(self, reward: np.ndarray) -> dict[str, Any]:
        size, shown = self._rules.group, self._cues * 0 + _CUES if self._rules.recall and self._age else self._cues
        shared = np.repeat(reward.reshape(-1, size).mean(axis=1), size) if size else 0 * reward
        obs, own = [patterns[shown] for patterns in self._patterns], 0 * reward if size else reward
        return {"obs": obs, "reward": own, "agent_id": self._ids, "group_id": self._groups, "group_reward": shared}


def _patterns(sensor: ObservationSpec, random: np.random.Generator) -> np.ndarray:
    """One for each cue, and one that says nothing. Images are tiles of flat colour, which compress as renders do."""
    if not sensor.compressed:
        return random.random((_CUES + 1, *sensor.shape), np.float32)
    channels, height, width = sensor.shape
    tiles = random.random((_CUES + 1, channels, height // _TILE + 1, width // _TILE + 1), np.float32)
    return tiles.repeat(_TILE, axis=2).repeat(_TILE, axis=3)[..., :height, :width]
