"""Transitions on the host. Raggedness stops here: what comes out has whatever shape the row numbers had."""

from collections.abc import Sequence

import numpy as np

from jaxagents.algos.batch import Batch, Decision, Outcomes
from jaxagents.run.table import Table
from jaxagents.specs import ActionTuple, BehaviorSpec

_OUTCOMES = {"reward": np.float32, "group_reward": np.float32, "terminated": bool, "truncated": bool}


class Store:
    """A row is one observation, held once. It gains an action, then an outcome and the row of the next observation."""

    def __init__(self, spec: BehaviorSpec) -> None:
        actions = spec.action_spec
        sensors = {f"obs_{index}": (np.float32, *sensor.shape) for index, sensor in enumerate(spec.observation_specs)}
        self._sensors = list(sensors)
        self.rows = Table(
            {
                **sensors,
                "action_mask": (bool, sum(actions.discrete_branches)),
                "continuous": (np.float32, actions.continuous_size),
                "discrete": (np.int32, actions.discrete_size),
                "log_prob": (np.float32, actions.continuous_size + actions.discrete_size),
                "next": (np.int64,),
                **{name: (dtype,) for name, dtype in _OUTCOMES.items()},
            }
        )

    def add(self, obs: Sequence[np.ndarray]) -> np.ndarray:
        rows = self.rows.allocate(len(obs[0]))
        for name, values in zip(self._sensors, obs, strict=True):
            self.rows[name][rows] = values
        return rows

    def set_action(self, rows: np.ndarray, action_mask: np.ndarray, decision: Decision) -> None:
        self.rows["action_mask"][rows], self.rows["log_prob"][rows] = action_mask, decision.log_prob
        self.rows["continuous"][rows] = decision.action.continuous
        self.rows["discrete"][rows] = decision.action.discrete

    def set_outcome(self, rows: np.ndarray, next_rows: np.ndarray, **outcome: np.ndarray | bool) -> None:
        self.rows["next"][rows] = next_rows
        for name in _OUTCOMES:
            self.rows[name][rows] = outcome[name]

    def follow(self, heads: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The first `lengths[i]` rows from each of the `heads`, one trajectory after another."""
        rows, places = np.empty(lengths.sum(), np.int64), np.cumsum(lengths) - lengths
        for step in range(lengths.max(initial=0)):
            going = lengths > step
            heads, places, lengths = heads[going], places[going], lengths[going]
            rows[places + step] = heads
            heads = self.rows["next"][heads]
        return rows

    def gather(self, rows: np.ndarray, valid: np.ndarray, *, outcomes: bool = False) -> Batch:
        """Copies of the rows, which JAX may keep."""

        def take(name: str, rows: np.ndarray = rows) -> np.ndarray:
            return self.rows[name].take(rows, axis=0)

        action = ActionTuple(take("continuous"), take("discrete"))
        batch = Batch(tuple(map(take, self._sensors)), take("action_mask"), action, take("log_prob"), valid)
        if not outcomes:
            return batch
        next_obs = tuple(take(name, take("next")) for name in self._sensors)
        return batch.replace(outcomes=Outcomes(next_obs, **{name: take(name) for name in _OUTCOMES}))
