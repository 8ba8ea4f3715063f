"""Transitions on the host. Raggedness stops here: what comes out has whatever shape the row numbers had."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Batch, BatchNeeds, Decision, Outcomes
from jaxagents.data.groups import NOBODY
from jaxagents.data.table import Table
from jaxagents.nets.group_critic import Mates
from jaxagents.specs import ActionTuple, BehaviorSpec

_OUTCOMES = {"reward": np.float32, "group_reward": np.float32, "terminated": bool, "truncated": bool}


class Sequences(NamedTuple):
    """Trajectories cut into S sequences of L rows. A short sequence repeats its last row as padding."""

    rows: np.ndarray  # [S, L]
    valid: np.ndarray  # [S, L]

    @property
    def size(self) -> int:
        """S, the number of sequences."""
        return len(self.rows)


class Store:
    """A row is one observation, held once. It gains an action, then an outcome and the row of the next observation.

    If the store `holds_mates`, a row also lists the rows that were its mates' newest when it arrived. The names of
    the columns are part of the replay's file format.
    """

    def __init__(
        self, spec: BehaviorSpec, memory_size: int = 0, critic_memory_size: int = 0, needs: BatchNeeds | None = None
    ) -> None:
        self._needs = needs or BatchNeeds()
        self.memory_size = memory_size
        self.critic_memory_size = critic_memory_size
        self.holds_mates = self._needs.mates
        # Once an update has been compiled for one size of group, a larger group at least doubles the room.
        self.groups_double = False
        self._outcomes = _OUTCOMES | ({"mate_reward": np.float32} if self.holds_mates else {})
        sensors = {f"obs_{i}": (sensor.stored_dtype, *sensor.shape) for i, sensor in enumerate(spec.observation_specs)}
        self._sensors = list(sensors)
        actions = spec.action_spec
        self.rows = Table(
            {
                **sensors,
                "action_mask": (bool, sum(actions.discrete_branches)),
                "continuous": (np.float32, actions.continuous_size),
                "discrete": (np.int32, actions.discrete_size),
                "log_prob": (np.float32, actions.continuous_size + actions.discrete_size),
                "memory": (np.float32, memory_size),  # Both memories are from before the row.
                "critic_memory": (np.float32, critic_memory_size),
                "next": (np.int64,),
                **{name: (dtype,) for name, dtype in self._outcomes.items()},
                **({"mates": (np.int64, 0)} if self.holds_mates else {}),
            }
        )

    @classmethod
    def serving(cls, algorithm: Algorithm) -> Self:
        """Makes a store with all that the algorithm's batches need."""
        actor = algorithm.actor
        return cls(actor.spec, actor.architecture.memory_size, algorithm.critic_memory_size, algorithm.batch_needs)

    @property
    def most_mates(self) -> int:
        return self.rows["mates"].shape[1] if self.holds_mates else 0

    @property
    def gathered_bytes(self) -> int:
        """About what one row takes in a batch, with its mates and its successors."""
        steps = self._needs.n_step if self._needs.inner_obs else 1
        return self.rows.row_bytes * (1 + self.most_mates) * steps

    def view(self) -> Self:
        """Makes a view in which another thread can read the complete rows, and fill in their critic's memories."""
        view = copy.copy(self)
        view.rows = self.rows.view()
        return view

    def adopt_memories(self, view: Self, scored: Sequences) -> None:
        """Copies what scoring has left in a view, whose arrays are no longer the store's if that has grown."""
        following = self.rows["next"][scored.rows[:, -1]]
        self.rows["critic_memory"][following] = view.rows["critic_memory"][following]

    def add(self, obs: Sequence[np.ndarray]) -> np.ndarray:
        """Takes an array [N, ...] for each sensor, and returns the N new rows."""
        rows = self.rows.allocate(len(obs[0]))
        for name, values in zip(self._sensors, obs, strict=True):
            self.rows[name][rows] = values
        return rows

    def add_last(self, obs: Sequence[np.ndarray]) -> np.ndarray:
        """Adds the last observations of episodes, which get no action and forbid none."""
        rows = self.add(obs)
        self.rows["action_mask"][rows] = False
        return rows

    def set_action(self, rows: np.ndarray, action_mask: np.ndarray, decision: Decision) -> None:
        self.rows["action_mask"][rows] = action_mask
        self.rows["log_prob"][rows] = decision.log_prob
        self.rows["continuous"][rows] = decision.action.continuous
        self.rows["discrete"][rows] = decision.action.discrete

    def set_outcome(self, rows: np.ndarray, next_rows: np.ndarray, **outcome: np.ndarray | bool) -> None:
        self.rows["next"][rows] = next_rows
        for name in self._outcomes:
            self.rows[name][rows] = outcome[name]

    def set_mates(self, rows: np.ndarray, mates: np.ndarray) -> None:
        width = mates.shape[1]
        if width > self.most_mates:
            self.widen_mates(max(width, 2 * self.most_mates + 1) if self.groups_double else width)
        self.rows["mates"][rows] = NOBODY
        self.rows["mates"][rows, :width] = mates

    def widen_mates(self, width: int) -> None:
        """Makes room for at least so many mates in each row."""
        if width > self.most_mates:
            self.rows.widen("mates", width, NOBODY)

    def largest_group(self, rows: np.ndarray) -> int:
        """Returns the most members of one group at `rows`, and at the observations after them."""
        mates = self.rows["mates"][np.append(rows, self.rows["next"][rows])]
        return 1 + int((mates != NOBODY).sum(axis=1).max(initial=0))

    def with_mates(self, rows: np.ndarray) -> np.ndarray:
        """Returns `rows` and the rows of their mates, with repeats."""
        if not self.holds_mates:
            return rows
        mates = self.rows["mates"][rows]
        return np.append(rows, mates[mates != NOBODY])

    def keep_only(self, rows: np.ndarray) -> None:
        """Frees all but `rows` and their mates."""
        self.rows.keep_only(self.with_mates(rows))

    def cut(self, heads: np.ndarray, lengths: np.ndarray, sequence_length: int = 1) -> Sequences:
        """Returns the first `lengths[i]` rows from each of the `heads`, one trajectory after another."""
        padded_lengths = -(-lengths // sequence_length) * sequence_length
        rows = np.full(padded_lengths.sum(), -1, np.int64)
        starts = np.cumsum(padded_lengths) - padded_lengths
        for step in range(lengths.max(initial=0)):
            going = lengths > step
            heads = heads[going]
            starts = starts[going]
            lengths = lengths[going]
            rows[starts + step] = heads
            heads = self.rows["next"][heads]
        valid = rows >= 0
        latest_valid = np.maximum.accumulate(np.arange(len(rows)) * valid)
        return Sequences(rows[latest_valid].reshape(-1, sequence_length), valid.reshape(-1, sequence_length))

    def gather(
        self, sequences: Sequences, chosen: np.ndarray, real: np.ndarray | bool = True, *, outcomes: bool
    ) -> Batch:
        """Copies the `chosen` [..., B] sequences into a batch [..., L, B]. Those that are not `real` are padding."""
        rows, valid = (part[chosen].swapaxes(-1, -2) for part in sequences)
        batch = self._transition(rows, valid & real, 0, outcomes=outcomes)
        if self.memory_size:  # No sequence spans two episodes, so none needs its memory cleared.
            batch = batch.replace(first=np.zeros(rows.shape, bool), memory=self._take("memory", rows[..., 0, :]))
        if self.critic_memory_size:
            batch = batch.replace(critic_memory=self._take("critic_memory", rows[..., 0, :]))
        return batch.replace(successors=self._successors(rows, batch)) if outcomes else batch

    def _successors(self, rows: np.ndarray, batch: Batch) -> tuple[Batch, ...]:
        successors = []
        for step in range(1, self._needs.n_step):
            goes_on = batch.continues
            rows = np.where(goes_on, self._take("next", rows), rows)
            batch = self._transition(rows, goes_on, step, outcomes=True)
            successors.append(batch)
        return tuple(successors)

    def _transition(self, rows: np.ndarray, valid: np.ndarray, step: int, *, outcomes: bool) -> Batch:
        """Returns the batch of `rows`, which lie `step` steps after those that were chosen."""
        needs = self._needs
        return Batch(
            obs=self._obs(rows) if needs.inner_obs or step == 0 else (),
            action_mask=self._take("action_mask", rows),
            action=self._action(rows),
            log_prob=self._take("log_prob", rows),
            valid=valid,
            outcomes=self._outcomes_of(rows, needs.inner_obs or step == needs.n_step - 1) if outcomes else None,
            mates=self._mates(rows, with_actions=True),
        )

    def _outcomes_of(self, rows: np.ndarray, with_obs: bool) -> Outcomes:
        next_rows = self._take("next", rows)
        return Outcomes(
            next_obs=self._obs(next_rows) if with_obs else (),
            next_mates=self._mates(next_rows, with_actions=False),
            next_action_mask=self._take("action_mask", next_rows) if self._needs.next_action_mask else None,
            **{name: self._take(name, rows) for name in self._outcomes},
        )

    def _mates(self, rows: np.ndarray, *, with_actions: bool) -> Mates | None:
        if not self.holds_mates:
            return None
        mates = self._take("mates", rows)
        present = mates != NOBODY
        mates = np.where(present, mates, rows[..., None])  # An absent mate is padded with the agent's own row.
        return Mates(self._obs(mates), present, self._action(mates) if with_actions else None)

    def _obs(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(self._take(name, rows) for name in self._sensors)

    def _action(self, rows: np.ndarray) -> ActionTuple:
        return ActionTuple(self._take("continuous", rows), self._take("discrete", rows))

    def _take(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Returns a copy, which JAX may keep."""
        return self.rows[name].take(rows, axis=0)
