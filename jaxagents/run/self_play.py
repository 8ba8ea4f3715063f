"""Which team learns, and whom it plays."""

import collections
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxagents.log import logger
from jaxagents.nets.actor import Policy
from jaxagents.run import statistics
from jaxagents.run.checkpoint import POOL
from jaxagents.run.collector import Endings
from jaxagents.run.elo import Lineups, ResultWatch, rate_game
from jaxagents.run.learner import Learner
from jaxagents.run.pool import Counters, Pool, Snapshot

_MOST_TURNS_ABSENT = 1000  # For each player. After these the run stops waiting for the learning team.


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
        self._lineups: dict[Learner, Lineups] = collections.defaultdict(Lineups)
        self._results, self._last_heard, self._warned_of_one_team = ResultWatch(), 0, False

    @functools.cached_property
    def _generator(self) -> np.random.Generator:
        return next(iter(self._pools)).generator("opponents")

    def join(self, entries: list[tuple[Learner, int]]) -> None:
        """Takes those with a pool from the behaviors and team ids that have appeared together."""
        pools = {learner: learner.pool for learner, _ in entries if learner.pool}
        if not pools:
            return
        self._pools |= pools
        for learner, team in sorted(entries, key=lambda entry: entry[1]):
            if learner in pools:
                self._teams.setdefault(team, []).append(learner)
        if self._learning is None or (next(iter(pools)).inference and self._learning not in self._teams):
            self._learning = next(iter(self._teams))
        self._deploy()

    def opponent(self, learner: Learner, team: int) -> Policy | None:
        """The frozen policy that plays this team, unless it is learning."""
        snapshot = self._opponents.get((learner, team))
        return snapshot.policy if snapshot else None

    def record(self, learner: Learner, player: int, team: int, turn: int, endings: Endings | None) -> None:
        """Rates a game once for each learning agent that is there at its true end."""
        learning = team == self._learning
        if learner.pool and learning:
            self._last_heard = self._turns.total()
        if not learner.pool or not endings:
            return
        decided = endings.group_ended & ~endings.interrupted
        self._results.see(team, endings.final_reward[decided], int(endings.interrupted.sum()))
        if learning:
            for first_turn, reward in zip(endings.first_turn[decided], endings.final_reward[decided], strict=True):
                opponents = self._lineups[learner].shares(player, int(first_turn), turn)
                rate_game(learner.pool.rating, opponents, reward)
                learner.statistics.add(statistics.ELO, learner.pool.rating.elo)

    def advance(self) -> bool:
        """Takes snapshots, swaps opponents and changes teams as due. True if every player must now reset."""
        if not self._pools or next(iter(self._pools)).inference:
            return False
        self._results.judge()
        for learner, pool in self._pools.items():
            pool.snapshot_if_due(learner.state.policy, learner.step)
        if self._turn_is_over() and self._change_team():
            return True
        for learner, pool in self._pools.items():
            if pool.counters.unswapped_steps > pool.settings.swap_steps:
                pool.counters.unswapped_steps = 0
                self._opponents = {key: snapshot for key, snapshot in self._opponents.items() if key[0] is not learner}
                self._deploy()
        return False

    def _turn_is_over(self) -> bool:
        if self._turns.total() - self._last_heard > _MOST_TURNS_ABSENT * len(self._turns):
            logger.warning(f"Self-play: the learning team, {self._learning}, has long had no agents, so its turn ends.")
            return True
        if self._learning not in self._teams:
            return False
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
        self._last_heard = self._turns.total()
        if team == self._learning:
            if len(teams) == 1 and not self._warned_of_one_team:
                self._warned_of_one_team = True
                logger.warning(
                    f"Self-play has met only team {team}. Its opponents need another Team Id in Unity, and their "
                    "behavior needs a self_play block."
                )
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
                    latest = Snapshot(learner.state.policy, pool.rating)
                    self._opponents[learner, team] = latest if learner.inference else pool.draw(latest, self._generator)
        for learner in self._pools:  # A behavior that is on both sides plays itself, whatever other games there are.
            own = [snapshot for (behavior, _), snapshot in self._opponents.items() if behavior is learner]
            self._lineups[learner].begin(self._turns, [each.rating for each in own or self._opponents.values()])
