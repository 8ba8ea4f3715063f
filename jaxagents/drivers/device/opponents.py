"""Self-play on the device: the league's choices for a whole rollout at a time, and its ratings afterwards."""

import collections
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxagents.data.collector import Endings
from jaxagents.drivers.device.program import DeviceProgram
from jaxagents.drivers.device.rollout import Trace
from jaxagents.env.source import split_team
from jaxagents.metrics.statistics import Episodes
from jaxagents.nets.actor import Policy
from jaxagents.selfplay.league import Contestants, League
from jaxagents.selfplay.pool import Pool

_MOST_OPPONENTS = 32  # Of one team in one rollout.
_PLAYER = 0  # All arenas step together, as those of one player do.


class DeviceLeague:
    """With no `pools`, it has no opponents and never changes the team."""

    def __init__(
        self,
        program: DeviceProgram,
        pools: Mapping[str, Pool],
        contestants: Contestants,
        saved: Iterable[Mapping[str, Any]],
        seed: int,
        *,
        inference: bool = False,
    ) -> None:
        self._length = program.length
        self._turns = collections.Counter({_PLAYER: 0})
        self._first_turn = 0  # Of the latest rollout.
        self._league = League(self._turns, saved, seed, inference=inference)
        self._teams = {team: split_team(team) for team in program.scene.task.behaviors if split_team(team)[0] in pools}
        self._league.join([(name, team_id, pools[name]) for name, team_id in self._teams.values()], contestants)
        # If `swap_steps` is less than a rollout, that has several opponents in turn.
        swaps = {name: round(program.rows[name] / pool.settings.swap_steps) for name, pool in pools.items()}
        self._opponents = {
            name: int(np.clip(count, 1, min(_MOST_OPPONENTS, self._length))) for name, count in swaps.items()
        }

    @property
    def learning_team(self) -> int | None:
        return self._league.learning_team if self._teams else None

    def draw(self, contestants: Contestants) -> dict[str, tuple[Policy, ...]]:
        """Returns the opponents of the next rollout, by team."""
        self._first_turn = self._turns[_PLAYER]
        frozen = {team: side for team, side in self._teams.items() if side[1] != self.learning_team}
        counts = {name: self._opponents[name] for name, _ in frozen.values()}
        swaps = [
            (math.ceil(index * self._length / count), name) for name, count in counts.items() for index in range(count)
        ]
        drawn = collections.defaultdict(list)
        for time, name in sorted(swaps):
            self._turns[_PLAYER] = self._first_turn + time
            if counts[name] > 1:
                self._league.swap_opponents(name, contestants)
            for team, side in frozen.items():
                if side[0] == name and (policy := self._league.opponent(*side)):
                    drawn[team].append(policy)
        self._turns[_PLAYER] = self._first_turn + self._length
        return {team: tuple(policies) for team, policies in drawn.items()}

    def rate(self, name: str, trace: Trace, rows: slice, team_id: int | None = None) -> list[float]:
        """Rates the games that ended in these rows, by default the learning team's. Returns the Elo after each."""
        team_id = self.learning_team if team_id is None else team_id
        if name not in self._opponents or team_id is None:
            return []
        elos = []
        times = np.arange(self._length)[rows]
        for time in times[np.any(trace.ended[rows], axis=1)].tolist():
            turn = self._first_turn + time + 1
            elos += self._league.record(name, _PLAYER, team_id, turn, _endings(trace, time, turn))
        return elos

    def advance(self, opponents: Mapping[str, Trace], contestants: Contestants) -> bool:
        """Takes the opponents' side of a rollout. Returns True if another team learns now, which needs a reset."""
        for name, team_id in self._teams.values():  # In a task, every team is always there.
            self._league.record(name, _PLAYER, team_id, self._first_turn, None)
        for team, trace in opponents.items():
            name, team_id = self._teams[team]
            self.rate(name, trace, slice(None), team_id)
            if self._opponents[name] == 1:
                self._league.count_opponent_steps(name, int(trace.valid.sum()))
        return self._league.advance(contestants)


def _endings(trace: Trace, time: int, turn: int) -> Endings:
    ended = np.asarray(trace.ended[time])
    totals = Episodes(*(total[time][ended] for total in trace.totals))
    return Endings(
        totals=totals,
        mate_reward=np.asarray(trace.mate_reward[time][ended]),
        final_reward=np.asarray(trace.final_reward[time][ended]),
        interrupted=np.asarray(trace.interrupted[time][ended]),
        grouped=np.ones(ended.sum(), bool),
        group_ended=np.asarray(trace.group_ended[time][ended]),
        first_turn=turn - np.asarray(totals.length, np.int64),
    )
