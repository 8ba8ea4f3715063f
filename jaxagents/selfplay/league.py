"""Which team learns, and whom it plays."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxagents.data.collector import Endings
from jaxagents.log import logger
from jaxagents.nets.actor import Policy
from jaxagents.results.notes import POOL
from jaxagents.runtime.seeds import generator_for
from jaxagents.selfplay.elo import Lineups, ResultWatch, rate_game
from jaxagents.selfplay.pool import Counters, Pool, Snapshot

MOST_TURNS_ABSENT = 1000  # For each player. After these the run stops waiting for the learning team.


class Contestant(NamedTuple):
    """What the league sees of a behavior at one time."""

    policy: Policy
    step: int
    training: bool


Contestants: TypeAlias = Mapping[str, Contestant]  # By name, for every behavior that has joined.


def warn_of_shared_policy(name: str) -> None:
    logger.warning(
        f"Behavior {name!r} has several teams but no self_play, so all train one policy. 'self_play: {{}}' turns it on."
    )


class League:
    """All behaviors with `self_play`. One team id learns at a time, and the others play frozen snapshots."""

    def __init__(
        self, turns: collections.Counter[int], saved: Iterable[Mapping[str, Any]], seed: int, *, inference: bool
    ) -> None:
        """`turns` is the driver's count of each player's reports. `saved` are the notes that the run resumes from."""
        self._turns = turns
        self._seed = seed
        self._inference = inference
        self._pools: dict[str, Pool] = {}
        self._teams: dict[int, list[str]] = {}  # The behaviors of each team id, in order of appearance.
        self._opponents: dict[tuple[str, int], Snapshot] = {}  # By behavior and team id.
        counters = [Counters(**notes[POOL]["counters"]) for notes in saved if POOL in notes]
        newest = max(counters, key=lambda each: each.team_changes, default=Counters(0, 0))
        self._learning_team = newest.learning_team
        self._team_changes = newest.team_changes
        self._lineups: dict[str, Lineups] = collections.defaultdict(Lineups)
        self._results = ResultWatch()
        self._learning_team_last_seen = 0  # In turns of all players.
        self._warned_of_one_team = False
        self._generator: np.random.Generator | None = None

    def join(self, entries: list[tuple[str, int, Pool]], contestants: Contestants) -> None:
        """Adds behaviors that have appeared together, each with a team id and its pool."""
        if not entries:
            return
        self._pools |= {name: pool for name, _, pool in entries}
        for name, team, _ in sorted(entries, key=lambda entry: entry[1]):
            self._teams.setdefault(team, []).append(name)
        if self._learning_team is None or (self._inference and self._learning_team not in self._teams):
            self._learning_team = next(iter(self._teams))
        self._draw_opponents(contestants)

    @property
    def learning_team(self) -> int | None:
        return self._learning_team

    def opponent(self, name: str, team: int) -> Policy | None:
        """Returns the frozen policy that plays this team, or None if the team is learning."""
        snapshot = self._opponents.get((name, team))
        return snapshot.policy if snapshot else None

    def count_opponent_steps(self, name: str, steps: int) -> None:
        if name in self._pools:
            self._pools[name].counters.unswapped_steps += steps

    def record(self, name: str, player: int, team: int, turn: int, endings: Endings | None) -> list[float]:
        """Rates a game once for each learning agent that is there at its true end. Returns the Elo after each."""
        if name not in self._pools:
            return []
        is_learning = team == self._learning_team
        if is_learning:
            self._learning_team_last_seen = self._turns.total()
        if not endings:
            return []
        decided = endings.group_ended & ~endings.interrupted
        self._results.record(team, endings.final_reward[decided], int(endings.interrupted.sum()))
        if not is_learning:
            return []
        rating = self._pools[name].rating
        elos = []
        for first_turn, reward in zip(endings.first_turn[decided], endings.final_reward[decided], strict=True):
            rate_game(rating, self._lineups[name].shares(player, int(first_turn), turn), reward)
            elos.append(rating.elo)
        return elos

    def advance(self, contestants: Contestants) -> bool:
        """Takes snapshots, swaps opponents and changes teams as due. Returns True if every player must now reset."""
        if not self._pools or self._inference:
            return False
        self._results.judge()
        for name, pool in self._pools.items():
            pool.snapshot_if_due(contestants[name].policy, contestants[name].step)
        if self._turn_is_over(contestants) and self._change_team(contestants):
            return True
        for name, pool in self._pools.items():
            if pool.counters.unswapped_steps > pool.settings.swap_steps:
                self.swap_opponents(name, contestants)
        return False

    def swap_opponents(self, name: str, contestants: Contestants) -> None:
        """Draws new snapshots for the teams of this behavior that are not learning."""
        self._pools[name].counters.unswapped_steps = 0
        self._opponents = {key: snapshot for key, snapshot in self._opponents.items() if key[0] != name}
        self._draw_opponents(contestants)

    def _turn_is_over(self, contestants: Contestants) -> bool:
        learning = self._learning_team
        if self._turns.total() - self._learning_team_last_seen > MOST_TURNS_ABSENT * len(self._turns):
            logger.warning(f"Self-play: the learning team, {learning}, has long had no agents, so its turn ends.")
            return True
        if learning not in self._teams:
            return False
        training_teams = self._training_teams(contestants)
        if training_teams and learning not in training_teams:
            return True
        for name in self._teams[learning]:
            pool = self._pools[name]
            if contestants[name].step - pool.counters.team_change_step > pool.settings.team_change:
                return True
        return False

    def _training_teams(self, contestants: Contestants) -> list[int]:
        return [team for team, names in self._teams.items() if any(contestants[name].training for name in names)]

    def _change_team(self, contestants: Contestants) -> bool:
        """Passes the turn to the next team that still trains. Returns False if that is the same one."""
        teams = list(self._teams)
        after = teams.index(self._learning_team) + 1 if self._learning_team in teams else 0
        rotated = teams[after:] + teams[:after]
        training_teams = self._training_teams(contestants)
        team = next((team for team in rotated if team in training_teams), rotated[0])
        for name, pool in self._pools.items():
            pool.counters.team_change_step = contestants[name].step
        self._learning_team_last_seen = self._turns.total()
        if team == self._learning_team:
            if len(teams) == 1 and not self._warned_of_one_team:
                self._warned_of_one_team = True
                logger.warning(
                    f"Self-play has met only team {team}. Its opponents need another Team Id in Unity, and their "
                    "behavior needs a self_play block."
                )
            return False
        logger.info(f"Self-play: team {team} learns now.")
        self._learning_team = team
        self._team_changes += 1
        self._opponents = {}
        for pool in self._pools.values():
            pool.counters.unswapped_steps = 0
        self._draw_opponents(contestants)
        return True

    def _draw_opponents(self, contestants: Contestants) -> None:
        """Draws an opponent for each team that needs one."""
        for team, names in self._teams.items():
            for name in names:
                counters = self._pools[name].counters
                counters.learning_team = self._learning_team
                counters.team_changes = self._team_changes
                if team != self._learning_team and (name, team) not in self._opponents:
                    self._opponents[name, team] = self._draw(name, contestants)
        for name in self._pools:  # A behavior that is on both sides plays itself, whatever other games there are.
            own = [snapshot for (behavior, _), snapshot in self._opponents.items() if behavior == name]
            self._lineups[name].begin(self._turns, [each.rating for each in own or self._opponents.values()])

    def _draw(self, name: str, contestants: Contestants) -> Snapshot:
        pool = self._pools[name]
        latest = Snapshot(contestants[name].policy, pool.rating)
        if self._inference:
            return latest
        if self._generator is None:
            first = next(iter(self._pools))
            self._generator = generator_for(self._seed, first, "opponents", contestants[first].step)
        return pool.draw(latest, self._generator)
