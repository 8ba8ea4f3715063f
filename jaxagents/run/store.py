"""Transitions on the host. Raggedness stops here: what comes out has whatever shape the row numbers had."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Batch, Decision, Outcomes
from jaxagents.nets.group_critic import Mates
from jaxagents.run.compiled import power_of_two
from jaxagents.run.groups import NOBODY
from jaxagents.run.table import Table
from jaxagents.specs import ActionTuple, BehaviorSpec

_OUTCOMES = {"reward": np.float32, "group_reward": np.float32, "terminated": bool, "truncated": bool}


class Pieces(NamedTuple):
    """Trajectories cut into P pieces of L rows. A short piece repeats its last row as padding."""

    rows: np.ndarray  # [P, L]
    valid: np.ndarray  # [P, L]


class Store:
    """A row is one observation, held once. It gains an action, then an outcome and the row of the next observation.

    If the store `holds_mates`, a row also lists the rows that were its mates' newest when it arrived.
    """

    def __init__(
        self, spec: BehaviorSpec, memory_size: int = 0, critic_memory_size: int = 0, holds_mates: bool = False
    ) -> None:
        actions, self.memory_size, self.holds_mates = spec.action_spec, memory_size, holds_mates
        self._outcomes = _OUTCOMES | ({"mate_reward": np.float32} if holds_mates else {})
        sensors = {f"obs_{i}": (sensor.stored_dtype, *sensor.shape) for i, sensor in enumerate(spec.observation_specs)}
        self._sensors = list(sensors)
        self.rows = Table(
            {
                **sensors,
                "action_mask": (bool, sum(actions.discrete_branches)),
                "continuous": (np.float32, actions.continuous_size),
                "discrete": (np.int32, actions.discrete_size),
                "log_prob": (np.float32, actions.continuous_size + actions.discrete_size),
                "memory": (np.float32, memory_size),  # Both are from before the row.
                "critic_memory": (np.float32, critic_memory_size),
                "next": (np.int64,),
                **{name: (dtype,) for name, dtype in self._outcomes.items()},
                **({"mates": (np.int64, 0)} if holds_mates else {}),
            }
        )

    @classmethod
    def serving(cls, algorithm: Algorithm) -> Self:
        actor = algorithm.actor
        return cls(actor.spec, actor.architecture.memory_size, algorithm.critic_memory_size, algorithm.sees_mates)

    @property
    def most_mates(self) -> int:
        return self.rows["mates"].shape[1] if self.holds_mates else 0

    @property
    def gathered_bytes(self) -> int:
        """About what one row takes in a batch, with its mates."""
        return self.rows.row_bytes * (1 + self.most_mates)

    def view(self) -> Self:
        """For another thread to read the rows that are complete, and to fill in their critic's memories."""
        view = copy.copy(self)
        view.rows = self.rows.view()
        return view

    def adopt_memories(self, view: Self, scored: Pieces) -> None:
        """What scoring has left in a view, whose arrays are no longer the store's if that has grown."""
        following = self.rows["next"][scored.rows[:, -1]]
        self.rows["critic_memory"][following] = view.rows["critic_memory"][following]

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
        for name in self._outcomes:
            self.rows[name][rows] = outcome[name]

    def set_mates(self, rows: np.ndarray, mates: np.ndarray) -> None:
        if (width := mates.shape[1]) > self.most_mates:  # Each width is compiled anew, so grow in leaps.
            self.rows.widen("mates", power_of_two(width) if self.most_mates > 3 else width, NOBODY)
        self.rows["mates"][rows] = NOBODY
        self.rows["mates"][rows, : mates.shape[1]] = mates

    def largest_group(self, rows: np.ndarray) -> int:
        """At `rows`, and at the observations after them."""
        mates = self.rows["mates"][np.append(rows, self.rows["next"][rows])]
        return 1 + int((mates != NOBODY).sum(axis=1).max(initial=0))

    def keep_only(self, rows: np.ndarray) -> None:
        """Frees all but `rows` and their mates."""
        mates = self.rows["mates"][rows] if self.holds_mates else rows[:0]
        self.rows.keep_only(np.append(rows, mates[mates != NOBODY]))

    def cut(self, heads: np.ndarray, lengths: np.ndarray, piece_length: int = 1) -> Pieces:
        """The first `lengths[i]` rows from each of the `heads`, one trajectory after another."""
        padded = -(-lengths // piece_length) * piece_length
        rows, places = np.full(padded.sum(), -1, np.int64), np.cumsum(padded) - padded
        for step in range(lengths.max(initial=0)):
            going = lengths > step
            heads, places, lengths = heads[going], places[going], lengths[going]
            rows[places + step] = heads
            heads = self.rows["next"][heads]
        valid = rows >= 0
        latest = np.maximum.accumulate(np.arange(len(rows)) * valid)
        return Pieces(rows[latest].reshape(-1, piece_length), valid.reshape(-1, piece_length))

    def gather(self, pieces: Pieces, chosen: np.ndarray, real: np.ndarray | bool = True, *, outcomes: bool) -> Batch:
        """Copies, which JAX may keep, of the `chosen` [..., B] pieces as [..., L, B]. Those not `real` are padding."""
        rows, valid = (part[chosen].swapaxes(-1, -2) for part in pieces)

        def take(name: str, rows: np.ndarray = rows) -> np.ndarray:
            return self.rows[name].take(rows, axis=0)

        def observed(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            return tuple(take(name, rows) for name in self._sensors)

        def action(rows: np.ndarray) -> ActionTuple:
            return ActionTuple(take("continuous", rows), take("discrete", rows))

        def mates(rows: np.ndarray, *, acting: bool) -> Mates | None:
            if not self.holds_mates:
                return None
            present = (theirs := take("mates", rows)) != NOBODY
            theirs = np.where(present, theirs, rows[..., None])
            return Mates(observed(theirs), present, action(theirs) if acting else None)

        own = observed(rows), take("action_mask"), action(rows), take("log_prob"), valid & real
        batch = Batch(*own, mates=mates(rows, acting=True))
        if self.memory_size:  # No piece spans two episodes, so none needs its memory cleared.
            memories = {name: take(name, rows[..., 0, :]) for name in ("memory", "critic_memory")}
            batch = batch.replace(first=np.zeros(rows.shape, bool), **memories)
        if not outcomes:
            return batch
        following, results = take("next"), {name: take(name) for name in self._outcomes}
        return batch.replace(
            outcomes=Outcomes(observed(following), next_mates=mates(following, acting=False), **results)
        )
