"""Counting a team's wins, draws and losses."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple, Self

import numpy as np

from jaxagents.env.source import Report, split_team
from jaxagents.metrics.intervals import interval_of_share

_USUAL_DISAGREEMENT = 0.2


class Record(NamedTuple):
    wins: int = 0
    draws: int = 0
    losses: int = 0

    @classmethod
    def total(cls, records: Iterable["Record"]) -> Self:
        return cls(*map(sum, zip(*records, strict=True)))

    @property
    def games(self) -> int:
        return sum(self)

    @property
    def score(self) -> float:
        """The share of the games that it won, with a draw as half."""
        return (self.wins + self.draws / 2) / self.games

    @property
    def interval(self) -> tuple[float, float]:
        return interval_of_share(self.score, self.games)

    @property
    def reversed(self) -> "Record":
        return Record(self.losses, self.draws, self.wins)

    def agreed_with(self, other: "Record") -> "Record":
        """Returns it with draws for the games that both sides lost or won, as when a tie ends on a time penalty."""
        wins = min(self.wins, other.losses)
        losses = min(self.losses, other.wins)
        return Record(wins, self.games - wins - losses, losses)

    def mirrors(self, other: "Record") -> bool:
        """Returns whether about as many were won as the other side lost. The two may not follow the very same games."""
        allowed = max(_USUAL_DISAGREEMENT * self.games, 2 * self.games**0.5)
        return max(abs(self.wins - other.losses), abs(self.losses - other.wins)) <= allowed


class GameCounter:
    """Follows the first games that begin for one team. A game is the episode of a group, or of an agent without one.

    The sign of the last reward decides it, as in self-play. A game that is interrupted is a draw.
    """

    def __init__(self, team: int, games: int) -> None:
        self._team = team
        self._unbegun = games
        self._members: dict[Hashable, set[Hashable]] = {}  # Of each open game, those that still play.
        self._game_of: dict[Hashable, Hashable] = {}
        self._signs: list[float] = []

    @property
    def full(self) -> bool:
        return not (self._unbegun or self._members)

    @property
    def record(self) -> Record:
        return Record(*(self._signs.count(sign) for sign in (1, 0, -1)))

    def follow(self, report: Report) -> None:
        """Endings come first, since an agent can end one game and begin the next at once."""
        steps = {name: each for name, each in report.steps.items() if split_team(name)[1] == self._team}
        last_rewards: dict[Hashable, float] = {}
        for name, (_, terminals) in steps.items():
            rewards = np.where(terminals.interrupted, 0, terminals.reward + terminals.group_reward)
            for agent, reward in zip(terminals, rewards, strict=True):
                if (game := self._game_of.pop((report.player, name, agent), None)) is not None:
                    self._members[game].remove((report.player, name, agent))
                    last_rewards[game] = last_rewards.get(game, 0) + reward
        for game, reward in last_rewards.items():
            if not self._members[game]:
                del self._members[game]
                self._signs.append(np.sign(reward))
        for name, (decisions, _) in steps.items():
            for agent, group in zip(decisions, decisions.group_id, strict=True):
                member = report.player, name, agent
                self._join((report.player, int(group)) if group else member, member)

    def _join(self, game: Hashable, member: Hashable) -> None:
        if member in self._game_of:
            return
        if game not in self._members and self._unbegun:
            self._unbegun -= 1
            self._members[game] = set()
        if game in self._members:
            self._members[game].add(member)
            self._game_of[member] = game
