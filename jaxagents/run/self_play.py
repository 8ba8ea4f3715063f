"""Which team learns, and whom it plays."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

from jaxagents.log import logger
from jaxagents.nets.actor import Policy
from jaxagents.run import statistics
from jaxagents.run.checkpoint import POOL
from jaxagents.run.collector import Endings, TeamReport
from jaxagents.run.elo import Lineups, ResultWatch, rate_game
from jaxagents.run.learner import Learner
from jaxagents.run.pool import Counters, Pool, Snapshot

_MOST_TURNS_ABSENT = 1000  # After which a resumed run stops waiting for the team that was learning.


class League:
    """All behaviors with `self_play`. One team id learns at a time, and the others play frozen snapshots."""

    def __init__(self, turns: collections.Counter[int], saved: Iterable[Mapping[str, Any]]) -> None:
        """`saved` are the notes of the checkpoints that the run resumes from."""
        self._turns = turns  # The driver's count of each player's reports.
        self._pools: dict[Learner, Pool] = {}
        self._teams: dict[int, list[Learner]] = {}  # In order of appearance.
        self._opponents: dict[tuple[Learner, int], Snapshot] = {}
        counters = [Counters(**notes[POOL]["counters"]) for notes in saved if POOL in notes]
        newest = max(counters, key=lambda each: each.team_changes, default=Counters(0, 0))
        self._learning, self._changes = newest.learning_team, newest.team_changes
        self._lineups, self._results = Lineups(), ResultWatch()

    def join(self, entries: list[tuple[Learner, int]]) -> None:
        """Takes those with a pool from the behaviors and team ids that have appeared together."""
        pools = {learner: learner.pool for learner, _ in entries if learner.pool}
        if not pools:
            return
        if not self._pools:
            self._generator = next(iter(pools)).generator("opponents")
        self._pools |= pools
        for learner, team in sorted(entries, key=lambda entry: entry[1]):
            if learner in pools:
                self._teams.setdefault(team, []).append(learner)
        if self._learning is None:
            self._learning = next(iter(self._teams))
        self._deploy()

    def opponent(self, learner: Learner, team: int) -> Policy | None:
        """The frozen policy that plays this team, unless it is learning."""
        snapshot = self._opponents.get((learner, team))
        return snapshot.policy if snapshot else None

    def record(self, learner: Learner, report: TeamReport, endings: Endings) -> None:
        """Rates a game once for each learning agent that is there at its true end."""
        if not learner.pool:
            return
        decided = endings.group_ended & ~endings.interrupted
        self._results.see(report.team, endings.final_reward[decided])
        if report.team == self._learning:
            for first_turn, reward in zip(endings.first_turn[decided], endings.final_reward[decided], strict=True):
                rate_game(
                    learner.pool.rating, self._lineups.shares(report.player, int(first_turn), report.turn), reward
                )
                learner.statistics.add(statistics.ELO, learner.pool.rating.elo)

    def advance(self) -> bool:
        """Takes snapshots, swaps opponents and changes teams as due. True if every player must now reset."""
        for learner, pool in self._pools.items():
            pool.snapshot_if_due(learner.state.policy, learner.step)
        if self._pools and self._turn_is_over() and self._change_team():
            return True
        for learner, pool in self._pools.items():
            if pool.counters.unswapped_steps > pool.settings.swap_steps:
                pool.counters.unswapped_steps = 0
                self._opponents = {key: snapshot for key, snapshot in self._opponents.items() if key[0] is not learner}
                self._deploy()
        return False

    def _turn_is_over(self) -> bool:
        if self._learning not in self._teams:
            return self._turns.total() > _MOST_TURNS_ABSENT
        if not self._trains(self._learning) and any(map(self._trains, self._teams)):
            return True
        pools = ((learner, self._pools[learner]) for learner in self._teams[self._learning])
        return any(learner.step - pool.counters.team_change_step > pool.settings.team_change for learner, pool in pools)

    def _trains(self, team: int) -> bool:
        return any(learner.training for learner in self._teams[team])

    def _change_team(self) -> bool:
        """To the next that still trains. False if that is the same one."""
        teams = list(self._teams)
        after = teams.index(self._learning) + 1 if self._learning in teams else 0
        rotated = teams[after:] + teams[:after]
        team = next(filter(self._trains, rotated), rotated[0])
        for learner, pool in self._pools.items():
            pool.counters.team_change_step = learner.step
        if team == self._learning:
            if len(teams) == 1:
                logger.warning(f"Self-play has met only team {team}. Give its opponents another Team Id in Unity.")
            return False
        logger.info(f"Self-play: team {team} learns now.")
        self._learning, self._changes, self._opponents = team, self._changes + 1, {}
        for pool in self._pools.values():
            pool.counters.unswapped_steps = 0
        self._deploy()
        return True

    def _deploy(self) -> None:
        """Draws an opponent for each team that needs one."""
        for team, learners in self._teams.items():
            for learner in learners:
                pool = self._pools[learner]
                pool.counters.learning_team, pool.counters.team_changes = self._learning, self._changes
                if team != self._learning and (learner, team) not in self._opponents:
                    self._opponents[learner, team] = pool.draw(learner.state.policy, self._generator)
        self._lineups.begin(self._turns, [snapshot.rating for snapshot in self._opponents.values()])
