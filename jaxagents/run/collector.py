"""From the reports of one behavior, in any rhythm, to trajectories in a store."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from jaxagents.algos.batch import Decision
from jaxagents.env.base_env import DecisionSteps, TerminalSteps
from jaxagents.run.store import Pieces, Store
from jaxagents.run.table import Table
from jaxagents.specs import Array, BehaviorSpec


class Episodes(NamedTuple):
    """Totals, one for each episode that ended."""

    reward: Array
    group_reward: Array
    length: Array


class Collector:
    """Follows every agent from decision to decision.

    A trajectory closes after `time_horizon` transitions or with its episode, and only then counts. Agents are told
    apart by player, team and id together, since each player numbers its own.
    """

    def __init__(self, spec: BehaviorSpec, time_horizon: int, memory_size: int = 0, piece_length: int = 1) -> None:
        self.store, self._time_horizon, self._piece_length = Store(spec, memory_size), time_horizon, piece_length
        self.steps = 0  # In all trajectories that have ever closed.
        self.closed_rows = 0  # In those that have not been taken, with the padding of their pieces.
        self._closed: list[tuple[np.ndarray, np.ndarray]] = []
        self._known: dict[tuple[int, Hashable], dict[int, int]] = {}  # Agent ids to rows of `_agents`.
        self._agents = Table(
            {
                "head": (np.int64,),  # The open trajectory's first row.
                "steps": (np.int64,),  # Its transitions so far.
                "waiting": (np.int64,),  # The row whose outcome has not arrived.
                "memory": (np.float32, memory_size),  # The actor's, for the next decision.
                **dict.fromkeys(Episodes._fields, (np.float64,)),
            }
        )

    @property
    def most_closed_at_once(self) -> int:
        """The rows that would close if every agent now in play finished a full trajectory."""
        return len(self._agents) * (self._time_horizon + self._piece_length)

    def memories(self, player: int, team: Hashable, decisions: DecisionSteps, terminals: TerminalSteps) -> np.ndarray:
        """The actor's memory for each deciding agent of a report that has not been recorded yet."""
        known, ended = self._known.get((player, team), {}), terminals.agent_id_to_index
        return self._memories(np.array([-1 if i in ended else known.get(i, -1) for i in decisions], np.int64))

    def _memories(self, agents: np.ndarray) -> np.ndarray:
        memories = np.zeros((len(agents), self.store.memory_size), np.float32)
        memories[agents >= 0] = self._agents["memory"][agents[agents >= 0]]
        return memories

    def end(self, player: int, team: Hashable, terminals: TerminalSteps) -> Episodes:
        """Ends episodes. Call it before `decide`: an id in both has ended one episode and begun the next."""
        known = self._known.setdefault((player, team), {})
        agents = np.array([known.pop(agent, -1) for agent in terminals], np.int64)
        acted = agents >= 0  # An agent can end without ever having asked for a decision.
        agents, interrupted = agents[acted], np.asarray(terminals.interrupted, bool)[acted]
        self._arrive(agents, self.store.add([obs[acted] for obs in terminals.obs]), terminals, acted, interrupted, True)
        self._close(agents)
        self._agents.release(agents)
        return Episodes(*(self._agents[name][agents] for name in Episodes._fields))

    def decide(
        self, player: int, team: Hashable, decisions: DecisionSteps, action_mask: np.ndarray, decision: Decision
    ) -> None:
        """Records new decisions, whose observations and rewards also complete the agents' previous ones."""
        known = self._known.setdefault((player, team), {})
        agents = np.array([known.get(agent, -1) for agent in decisions], np.int64)
        rows = self.store.add(decisions.obs)
        self.store.set_action(rows, action_mask, decision)
        if self.store.memory_size:  # Scoring fills in the critic's memory, except where an episode begins.
            self.store.rows["memory"][rows], self.store.rows["critic_memory"][rows] = self._memories(agents), 0
        acted = agents >= 0
        going = agents[acted]
        full = self._agents["steps"][going] + 1 >= self._time_horizon
        self._arrive(going, rows[acted], decisions, acted, full, False)
        if full.any():
            self._close(going[full])
        if len(going) < len(agents):  # A reward that comes with an episode's first decision has no action to pay.
            agents[~acted] = new = self._agents.allocate(len(agents) - len(going))
            known.update(zip(decisions.agent_id[~acted].tolist(), new.tolist(), strict=True))
            self._agents["head"][new] = self._agents["waiting"][new] = rows[~acted]
            for name in ("steps", *Episodes._fields):
                self._agents[name][new] = 0
        if self.store.memory_size:
            self._agents["memory"][agents] = decision.memory

    def drop(self, player: int) -> None:
        """Forgets a player's agents, with their open trajectories and unfinished episodes."""
        for key in [key for key in self._known if key[0] == player]:
            self._agents.release(np.array(list(self._known.pop(key).values()), np.int64))

    def take_closed(self) -> Pieces:
        """The trajectories that have closed since the last call. Their rows last until a sweep."""
        heads, lengths = (np.concatenate(part) for part in zip(*self._closed, strict=True))
        self._closed, self.closed_rows = [], 0
        return self.store.cut(heads, lengths, self._piece_length)

    def sweep(self, *kept: np.ndarray) -> None:
        """Frees every row but those `kept` and those of open trajectories. Take the closed ones first."""
        agents = np.array([agent for known in self._known.values() for agent in known.values()], np.int64)
        rows, _ = self.store.cut(self._agents["head"][agents], self._agents["steps"][agents] + 1)
        self.store.rows.keep_only(np.concatenate([rows[:, 0], *kept]))

    def _arrive(
        self,
        agents: np.ndarray,
        next_rows: np.ndarray,
        steps: DecisionSteps | TerminalSteps,
        acted: np.ndarray,
        truncated: np.ndarray,
        ended: bool,
    ) -> None:
        """Completes the waiting transitions of `agents`, which are the `acted` entries of `steps`."""
        table, reward, group_reward = self._agents, steps.reward[acted], steps.group_reward[acted]
        self.store.set_outcome(
            table["waiting"][agents],
            next_rows,
            reward=reward,
            group_reward=group_reward,
            terminated=ended and ~truncated,
            truncated=truncated,
        )
        table["waiting"][agents] = next_rows
        table["steps"][agents] += 1
        table["length"][agents] += 1
        table["reward"][agents] += reward
        table["group_reward"][agents] += group_reward

    def _close(self, agents: np.ndarray) -> None:
        table, lengths = self._agents, self._agents["steps"][agents]
        self._closed.append((table["head"][agents], lengths))
        self.steps += int(lengths.sum())
        self.closed_rows += int((lengths + -lengths % self._piece_length).sum())
        table["head"][agents], table["steps"][agents] = table["waiting"][agents], 0
