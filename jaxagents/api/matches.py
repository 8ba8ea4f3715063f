"""Playing one policy against another."""

from dataclasses import dataclass
from typing import Any, Literal

from jaxagents.api.playing import Playable, contender, stage_for
from jaxagents.errors import JaxAgentsError
from jaxagents.inference.games import Record
from jaxagents.inference.tournament import Side, Tournament

NO_WINNERS = (
    "One team's wins are not the other's losses, so there is no verdict. A game's last reward must be positive for "
    "the winner and negative for the loser."
)


@dataclass(frozen=True)
class Match:
    """All counts are from the side of the `first` policy."""

    first: str
    second: str
    sides: list[Side]

    @property
    def record(self) -> Record:
        return Record.total(side.record for side in self.sides)

    @property
    def wins(self) -> int:
        return self.record.wins

    @property
    def draws(self) -> int:
        return self.record.draws

    @property
    def losses(self) -> int:
        return self.record.losses

    @property
    def score(self) -> float:
        """The share of the games that it won, with a draw as half."""
        return self.record.score

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the score."""
        return self.record.interval

    @property
    def has_winners(self) -> bool:
        return all(side.has_winners for side in self.sides)

    @property
    def verdict(self) -> Literal["better", "worse", "same", "unclear"]:
        if all(side.same_policy for side in self.sides):
            return "same"
        low, high = self.interval
        if not self.has_winners or low <= 0.5 <= high:
            return "unclear"
        return "better" if low > 0.5 else "worse"

    def as_json(self) -> dict[str, Any]:
        return {
            "policy": self.first,
            "against": self.second,
            **self.record._asdict(),
            "score": self.score,
            "interval": self.interval,
            "verdict": self.verdict,
            "sides": [{"team": side.team, **side.record._asdict()} for side in self.sides],
        }

    def __repr__(self) -> str:
        low, high = self.interval
        verdicts = {
            "better": f"{self.first} is better.",
            "worse": f"{self.second} is better.",
            "same": "Both teams play one model, so any difference is chance.",
            "unclear": "Neither is clearly better. More --episodes may tell." if self.has_winners else NO_WINNERS,
        }
        return "\n".join(
            [
                f"{self.first} against {self.second}. {_counts(self.record)}",
                *(f"    As team {side.team}. {_counts(side.record)}" for side in self.sides),
                f"Score: {self.score:.1%} (95% interval: {low:.1%} to {high:.1%}). {verdicts[self.verdict]}",
            ]
        )


def _counts(record: Record) -> str:
    return f"Wins: {record.wins}. Draws: {record.draws}. Losses: {record.losses}."


def require_episodes(episodes: int) -> None:
    if episodes < 2:
        raise JaxAgentsError(f"episodes is {episodes}, but policies cannot be told apart by fewer than 2.")


def compare(
    policy: Playable,
    against: Playable,
    env: Any = None,
    episodes: int = 100,
    *,
    behavior: str | None = None,
    deterministic: bool = False,
    **options: Any,
) -> Match:
    """Plays so many games in a scene with two teams, half of them from each side.

    The arguments are those of `evaluate`, without `gif`.
    """
    require_episodes(episodes)
    first = contender(policy, deterministic=deterministic, label="The first policy")
    second = contender(against, deterministic=deterministic, label="The second policy")
    stage = stage_for(policy, env, **options)
    with stage.open() as source:
        sides = Tournament(source, stage.settings, behavior).match(first, second, episodes)
    return Match(first.label, second.label, sides)
