"""Which behavior and team each agent of another library's multi-agent environment belongs to."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxagents.errors import ConfigError


@dataclass(frozen=True)
class Roster:
    """Agents `cat_0` and `cat_1` are of the behavior `cat`. Without `teams`, all play for team 0."""

    grouped: bool = False  # Whether the agents of one behavior on one team are a group.
    teams: tuple[tuple[str, ...], ...] = ()  # For each team, its agents' names, or their behaviors'.
    behavior: str | None = None  # One name for all, so that they share a policy.

    def side_of(self, agent: Any) -> str:
        """Returns the agent's behavior, with the suffix of its team if there are teams."""
        kind = re.sub(r"(_|\?agent_id=)?\d+$", "", str(agent)) or "agent"
        name = self.behavior or kind
        if not self.teams:
            return name
        numbers = [number for number, members in enumerate(self.teams) if {str(agent), kind} & set(members)]
        if len(numbers) != 1:
            raise ConfigError(f"Agent {agent!r} is on {len(numbers)} of the teams {self.teams}, but must be on one.")
        return f"{name.partition('?team=')[0]}?team={numbers[0]}"

    def require_known(self, agents: Iterable[Any]) -> None:
        agents = list(map(str, agents))
        known = {*agents, *map(Roster().side_of, agents)}
        for name in (name for members in self.teams for name in members if name not in known):
            raise ConfigError(f"The environment has no agent {name!r} to put on a team. It has: {', '.join(agents)}.")


class Declared(NamedTuple):
    """An environment, or a function that makes one, with what the user has said of its agents."""

    env: Any
    roster: Roster


def as_group(env: Any, *, behavior: str | None = None) -> Declared:
    """Declares that the agents of a PettingZoo or JaxMARL environment cooperate, so that POCA can train them."""
    return Declared(env, Roster(grouped=True, behavior=behavior))


def as_teams(env: Any, *teams: str | Sequence[str], behavior: str | None = None) -> Declared:
    """Declares that they compete, for self-play. A team is a list of agents, or a name without its number."""
    if len(teams) < 2:
        raise ConfigError("as_teams needs at least two teams, such as as_teams(env, 'adversary', 'agent').")
    members = tuple((team,) if isinstance(team, str) else tuple(map(str, team)) for team in teams)
    return Declared(env, Roster(grouped=True, teams=members, behavior=behavior))
