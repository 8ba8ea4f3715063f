"""From the reports of one behavior, in any rhythm, to trajectories in a store."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxagents.algos.batch import Decision
from jaxagents.data.endings import ending_flags
from jaxagents.data.groups import mates_of, mates_total
from jaxagents.data.store import Sequences, Store
from jaxagents.data.table import Table
from jaxagents.env.base_env import DecisionSteps, TerminalSteps
from jaxagents.metrics.statistics import Episodes

_SILENCE = 20_000  # An agent is silent once the others have made so many decisions since its last.
_MOST_SILENT = 500  # More silent agents than this are forgotten.


class TeamReport(NamedTuple):
    """The agents of one team of one behavior, in one player's report."""

    player: int
    team: int
    decisions: DecisionSteps
    terminals: TerminalSteps
    turn: int = 0  # How many reports the player has sent before.
    spoiled: Any = None  # If any may be: which of the decisions, and which of the terminals, are not to be learnt from.

    @property
    def side(self) -> tuple[int, int]:
        """The player and the team, within which agents' ids are unique."""
        return self.player, self.team


class Endings(NamedTuple):
    """How some episodes ended. Each array has one entry for each."""

    totals: Episodes
    mate_reward: np.ndarray  # Also a total, and zero unless the store holds mates.
    final_reward: np.ndarray  # Own plus group.
    interrupted: np.ndarray
    grouped: np.ndarray
    group_ended: np.ndarray  # No mate plays on.
    first_turn: np.ndarray


class Trajectories(NamedTuple):
    """Closed trajectories, in the order in which they closed."""

    head: np.ndarray  # The first row.
    length: np.ndarray
    agent: np.ndarray  # A small number, which goes to another agent once the episode is over.
    begins: np.ndarray  # Whether it is its episode's first.
    ends: np.ndarray  # Whether it is its episode's last.


_NONE = Trajectories(*np.zeros((3, 0), np.int64), *np.zeros((2, 0), bool))


@dataclasses.dataclass
class _Streak:
    """Reports in a row in which all agents of a team decided, and no trajectory closed. Most reports are like that.

    Their rows are stored at once. Their transitions are completed later and together, at the cost of a single report.
    """

    ids: list[int]
    agents: np.ndarray
    most_reports: int  # The next one would close a trajectory.
    rows: list[np.ndarray] = dataclasses.field(default_factory=list)
    rewards: list[np.ndarray] = dataclasses.field(default_factory=list)  # Each is [own and group, agents].

    def goes_on_with(self, report: TeamReport) -> bool:
        return len(self.rows) < self.most_reports and not report.terminals and list(report.decisions) == self.ids


class Collector:
    """Follows every agent from decision to decision.

    A trajectory closes after `time_horizon` transitions or with its episode, and only then counts. Agents are told
    apart by player, team and id together, since each player numbers its own.
    """

    def __init__(self, store: Store, time_horizon: int, sequence_length: int = 1) -> None:
        self.store = store
        self._time_horizon = time_horizon
        self._sequence_length = sequence_length
        self.steps = 0  # In the trajectories that have closed since `take_steps`.
        self.closed_rows = 0  # In those that have not been taken, with the padding of their sequences.
        self._closed: list[Trajectories] = []
        self._known: dict[tuple[int, int], dict[int, int]] = {}  # Agent ids to rows of `_agents`.
        self._decisions = collections.Counter[tuple[int, int]]()
        self._streaks: dict[tuple[int, int], _Streak] = {}
        self.abandoned = 0  # Agents that have vanished without ending their episode.
        self._agents = Table(
            {
                "head": (np.int64,),  # The open trajectory's first row.
                "steps": (np.int64,),  # Its transitions so far.
                "waiting": (np.int64,),  # The row whose outcome has not arrived.
                "memory": (np.float32, store.memory_size),  # The actor's, for the next decision.
                "group": (np.int64,),
                "first_turn": (np.int64,),
                "last_decision": (np.int64,),  # How many decisions its team had made in its player, after its own last.
                "owed": (np.float64,),  # What its mates have earned since the waiting row.
                **dict.fromkeys(("mate_reward", *Episodes._fields), (np.float64,)),
            }
        )

    @property
    def decisions(self) -> int:
        return self._decisions.total()

    @property
    def most_closed_at_once(self) -> int:
        """The rows that would close if every agent now in play finished a full trajectory."""
        return len(self._agents) * (self._time_horizon + self._sequence_length)

    def memories(self, report: TeamReport) -> np.ndarray:
        """Returns the actor's memory for each deciding agent of a report that has not been recorded yet."""
        known = self._known.get(report.side, {})
        ended = report.terminals.agent_id_to_index
        return self._memories(np.array([-1 if i in ended else known.get(i, -1) for i in report.decisions], np.int64))

    def record(self, report: TeamReport, chosen: tuple[np.ndarray, Decision] | None) -> Endings | None:
        """Completes the transitions of the reported agents, and opens new ones with the `chosen` masks and actions.

        An id among both the terminals and the decisions has ended one episode and begun the next.
        """
        streak = self._streaks.get(report.side)
        if streak and chosen and streak.goes_on_with(report):
            self._extend_streak(streak, report, *chosen)
            return None
        self._end_streak(report.side)
        known = self._known.setdefault(report.side, {})
        ending = np.array([known.pop(agent, -1) for agent in report.terminals], np.int64)
        deciding = np.array([known.get(agent, -1) for agent in report.decisions], np.int64)
        ended = ending[ending >= 0]  # An agent can end without ever having asked for a decision.
        groups_matter = self.store.holds_mates or np.count_nonzero(report.terminals.group_id)
        survivors = _values(known) if groups_matter else ended[:0]
        if self.store.holds_mates:
            self._share_rewards(np.concatenate([ended, survivors]), np.concatenate([ending, deciding]), report)
        endings = self._end(ended, report.terminals, ending >= 0, survivors) if len(ended) else None
        if chosen:
            self._decide(deciding, report, *chosen)
        if self.store.holds_mates:
            self._link_mates(ended, survivors)  # Not to newcomers, which may be these agents' own next episodes.
            self._link_mates(deciding, np.setdiff1d(survivors, deciding, assume_unique=True))
        self._agents.release(ended)
        self._notice_silence(report, deciding)
        if chosen and len(deciding) == len(known) and not self.store.holds_mates:
            most_reports = self._time_horizon - 1 - int(self._agents["steps"][deciding].max(initial=0))
            self._streaks[report.side] = _Streak(list(report.decisions), deciding, most_reports)
        return endings

    def forget(self, report: TeamReport, ids: Iterable[int]) -> None:
        """Forgets some agents of the report's player and team, as `drop` does."""
        self._end_streak(report.side)
        known = self._known.get(report.side, {})
        self._agents.release(np.array([known.pop(agent) for agent in ids if agent in known], np.int64))

    def drop(self, player: int) -> None:
        """Forgets a player's agents, with their open trajectories and unfinished episodes."""
        for key in [key for key in self._known if key[0] == player]:
            self._end_streak(key)
            self._agents.release(_values(self._known.pop(key)))

    @property
    def closed(self) -> Trajectories:
        """The closed trajectories that have not been taken."""
        return Trajectories(*map(np.concatenate, zip(_NONE, *self._closed, strict=True)))

    def take_steps(self) -> int:
        """Returns the transitions of the trajectories that have closed since the last call."""
        steps = self.steps
        self.steps = 0
        return steps

    def take_closed(self) -> Sequences:
        """Hands over the closed trajectories. Their rows last until a sweep."""
        closed = self.closed
        self._closed = []
        self.closed_rows = 0
        return self.store.cut(closed.head, closed.length, self._sequence_length)

    def sweep(self, *kept: np.ndarray) -> None:
        """Frees every row but those `kept` and those of the trajectories that are open or have not been taken."""
        for side in list(self._streaks):
            self._end_streak(side)
        agents = np.array([agent for known in self._known.values() for agent in known.values()], np.int64)
        heads, lengths, *_ = self.closed
        heads = np.append(heads, self._agents["head"][agents])
        rows, _ = self.store.cut(heads, np.append(lengths, self._agents["steps"][agents]) + 1)
        self.store.keep_only(np.concatenate([rows[:, 0], *kept]))

    def _extend_streak(self, streak: _Streak, report: TeamReport, action_mask: np.ndarray, decision: Decision) -> None:
        decisions = report.decisions
        streak.rows.append(self._add_decisions(streak.agents, decisions, action_mask, decision))
        streak.rewards.append(_rewards(decisions))
        self._keep_group_and_memory(streak.agents, decisions, decision)
        self._decisions[report.side] += len(streak.ids)

    def _end_streak(self, side: tuple[int, int]) -> None:
        streak = self._streaks.pop(side, None)
        if streak and streak.rows:
            self._complete(streak.agents, np.array(streak.rows), np.array(streak.rewards), np.False_, np.False_)
            self._agents["last_decision"][streak.agents] = self._decisions[side]

    def _notice_silence(self, report: TeamReport, deciding: np.ndarray) -> None:
        """Forgets the long silent once there are many. Measuring silence in decisions bounds the rows they hold."""
        known = self._known[report.side]
        before = self._decisions[report.side]
        now = before + len(deciding)
        self._decisions[report.side] = now
        self._agents["last_decision"][deciding] = now
        if len(known) > _MOST_SILENT and now // _SILENCE > before // _SILENCE:
            silent = now - self._agents["last_decision"][_values(known)] > max(_SILENCE, 50 * len(deciding))
            if silent.sum() > _MOST_SILENT:
                self.abandoned += int(silent.sum())
                self.forget(report, np.array(list(known))[silent].tolist())

    def _memories(self, agents: np.ndarray) -> np.ndarray:
        memories = np.zeros((len(agents), self.store.memory_size), np.float32)
        memories[agents >= 0] = self._agents["memory"][agents[agents >= 0]]
        return memories

    def _end(self, agents: np.ndarray, terminals: TerminalSteps, acted: np.ndarray, survivors: np.ndarray) -> Endings:
        """Closes the episodes of `agents`, which are the `acted` entries of `terminals`."""
        table = self._agents
        groups = table["group"][agents]
        interrupted = np.asarray(terminals.interrupted, bool)[acted]
        group_ended = np.ones(len(agents), bool)
        if len(survivors):
            group_ended = (groups == 0) | ~np.isin(groups, table["group"][survivors])
        return_goes_on = interrupted | ~group_ended if self.store.holds_mates else interrupted
        flags = ending_flags(ended=np.True_, interrupted=return_goes_on, at_horizon=np.False_)
        last_rows = self.store.add_last([obs[acted] for obs in terminals.obs])
        self._complete(agents, last_rows[None], _rewards(terminals)[None, :, acted], *flags)
        self._close(agents, ended=True)
        return Endings(
            totals=Episodes(*(table[name][agents] for name in Episodes._fields)),
            mate_reward=table["mate_reward"][agents],
            final_reward=(terminals.reward + terminals.group_reward)[acted],
            interrupted=interrupted,
            grouped=groups != 0,
            group_ended=group_ended,
            first_turn=table["first_turn"][agents],
        )

    def _decide(self, agents: np.ndarray, report: TeamReport, action_mask: np.ndarray, decision: Decision) -> None:
        """Opens a transition for each deciding agent. Entries of `agents` that are -1 get the number of a new one."""
        table = self._agents
        decisions = report.decisions
        rows = self._add_decisions(agents, decisions, action_mask, decision)
        acted = agents >= 0
        going = agents[acted]
        full = table["steps"][going] >= self._time_horizon - 1
        flags = ending_flags(ended=np.False_, interrupted=np.False_, at_horizon=full)
        self._complete(going, rows[None, acted], _rewards(decisions)[None, :, acted], *flags)
        if np.count_nonzero(full):
            self._close(going[full], ended=False)
        if len(going) < len(agents):  # A reward that comes with an episode's first decision has no action to pay.
            new = table.allocate(len(agents) - len(going))
            agents[~acted] = new
            self._known[report.side].update(zip(decisions.agent_id[~acted].tolist(), new.tolist(), strict=True))
            table["head"][new] = table["waiting"][new] = rows[~acted]
            table["first_turn"][new] = report.turn
            for name in ("steps", "owed", "mate_reward", *Episodes._fields):
                table[name][new] = 0
        self._keep_group_and_memory(agents, decisions, decision)

    def _add_decisions(
        self, agents: np.ndarray, decisions: DecisionSteps, action_mask: np.ndarray, decision: Decision
    ) -> np.ndarray:
        """Stores what the `agents` saw, remembered and chose, and returns the new rows."""
        rows = self.store.add(decisions.obs)
        self.store.set_action(rows, action_mask, decision)
        if self.store.memory_size:
            self.store.rows["memory"][rows] = self._memories(agents)
            self.store.rows["critic_memory"][rows] = 0  # Scoring fills it in, except where an episode begins.
        return rows

    def _keep_group_and_memory(self, agents: np.ndarray, decisions: DecisionSteps, decision: Decision) -> None:
        self._agents["group"][agents] = decisions.group_id
        if self.store.memory_size:
            self._agents["memory"][agents] = decision.memory

    def _share_rewards(self, members: np.ndarray, reported: np.ndarray, report: TeamReport) -> None:
        """Each reward goes, as it arrives, to the mates then in play, whether or not they report with it."""
        rewards = np.append(report.terminals.reward, report.decisions.reward)
        earned = np.zeros(self._agents.capacity)
        earned[reported[reported >= 0]] = rewards[reported >= 0]
        self._agents["owed"][members] += mates_total(earned[members], self._agents["group"][members])

    def _link_mates(self, agents: np.ndarray, others: np.ndarray) -> None:
        """Points the newest row of each of `agents` to the newest rows of its mates, among them and the `others`."""
        if len(agents):
            members = np.concatenate([agents, others])
            rows = self._agents["waiting"][members]
            self.store.set_mates(rows[: len(agents)], mates_of(rows, self._agents["group"][members])[: len(agents)])

    def _complete(
        self, agents: np.ndarray, next_rows: np.ndarray, rewards: np.ndarray, terminated: Any, truncated: Any
    ) -> None:
        """Completes T transitions of each of N `agents`, from its waiting row on.

        `next_rows` is [T, N], and `rewards` is [T, own and group, N]. With mates, T must be 1.
        """
        table = self._agents
        earned = {"reward": rewards[:, 0], "group_reward": rewards[:, 1]}
        if self.store.holds_mates:
            earned["mate_reward"] = table["owed"][agents][None]
            table["owed"][agents] = 0
        rows = np.concatenate([table["waiting"][agents][None], next_rows[:-1]])
        self.store.set_outcome(rows, next_rows, terminated=terminated, truncated=truncated, **earned)
        table["waiting"][agents] = next_rows[-1]
        for name in ("steps", "length"):
            table[name][agents] += len(rows)
        for name, amounts in earned.items():
            table[name][agents] += amounts.sum(axis=0, dtype=np.float64)

    def _close(self, agents: np.ndarray, *, ended: bool) -> None:
        table = self._agents
        lengths = table["steps"][agents]
        begins = table["length"][agents] == lengths
        ends = np.full(len(agents), ended)
        self._closed.append(Trajectories(table["head"][agents], lengths, agents, begins, ends))
        self.steps += int(lengths.sum())
        self.closed_rows += int((lengths + -lengths % self._sequence_length).sum())
        table["head"][agents] = table["waiting"][agents]
        table["steps"][agents] = 0


def _rewards(steps: DecisionSteps | TerminalSteps) -> np.ndarray:
    """Returns a copy, [own and group, agents]. An environment may write into its arrays again."""
    return np.array([steps.reward, steps.group_reward])


def _values(known: dict[int, int]) -> np.ndarray:
    return np.fromiter(known.values(), np.int64, len(known))
