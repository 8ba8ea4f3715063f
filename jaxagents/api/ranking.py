"""Putting policies in order of skill."""

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from jaxagents.api.evaluation import Evaluation
from jaxagents.api.matches import NO_WINNERS, Match, require_episodes
from jaxagents.api.playing import Playable, contender, stage_for
from jaxagents.env.source import split_team
from jaxagents.errors import JaxAgentsError
from jaxagents.inference.games import Record
from jaxagents.inference.tournament import Contender, Tournament
from jaxagents.inference.trained_policy import TrainedPolicy
from jaxagents.log import logger
from jaxagents.metrics.intervals import is_clearly_higher
from jaxagents.results.checkpoint import Checkpoint, DamagedCheckpoint
from jaxagents.results.folder import LATEST, RunFolder, behaviors_in, numbered_checkpoints

MOST_POLICIES = 100


class Place(NamedTuple):
    policy: str
    score: float  # The mean return, or in a round robin the share of its games that it won, with a draw as half.
    interval: tuple[float, float]
    beats_next: bool  # Whether it is clearly better than the next in the ranking.


@dataclass(frozen=True)
class Ranking:
    """The best of the `places` comes first. There are `matches` if it was a round robin."""

    places: list[Place]
    matches: list[Match]

    @property
    def measure(self) -> str:
        return "Score in a round robin" if self.matches else "Mean return"

    def as_json(self) -> dict[str, Any]:
        return {
            "measure": "round_robin" if self.matches else "return",
            "ranking": [place._asdict() for place in self.places],
            "matches": [match.as_json() for match in self.matches],
        }

    def describe(self, place: Place) -> str:
        style = ".1%" if self.matches else ".3f"
        return f"{place.score:{style}} ({place.interval[0]:{style}} to {place.interval[1]:{style}})"

    def __repr__(self) -> str:
        width = max(len(place.policy) for place in self.places)
        rows = [f"{i:>3}. {each.policy:<{width}}  {self.describe(each)}" for i, each in enumerate(self.places, start=1)]
        first, second = self.places[:2]
        if not all(match.has_winners for match in self.matches):
            verdict = f"{NO_WINNERS} To rank by returns instead, name one team in --behavior, as Name?team=0."
        elif first.beats_next:
            verdict = f"{first.policy} is clearly the best."
        else:
            verdict = f"{first.policy} is not clearly better than {second.policy}. More --episodes may tell."
        return "\n".join([f"{self.measure}, with its 95% interval:", *rows, verdict])


def rank(
    policies: Playable | Iterable[Playable],
    env: Any = None,
    episodes: int = 100,
    *,
    behavior: str | None = None,
    deterministic: bool = False,
    **options: Any,
) -> Ranking:
    """Ranks several policies, or the checkpoints of one run, in one launch of the scene.

    With two teams, each pair plays `episodes` games. Otherwise each policy plays so many episodes. The other arguments
    are those of `evaluate`, without `gif`.
    """
    require_episodes(episodes)
    run = None
    if isinstance(policies, str | os.PathLike):
        run = Path(policies)
        behavior, paths = checkpoints_of(run, behavior)
        listed: list[Playable] = list(paths)
    else:
        listed = [policies] if isinstance(policies, TrainedPolicy) else list(policies)
    if not 2 <= len(listed) <= MOST_POLICIES:
        raise JaxAgentsError(f"A ranking takes from 2 to {MOST_POLICIES} policies, and these are {len(listed)}.")
    contenders = [
        contender(each, deterministic=deterministic, run=run, label=f"Policy {index}")
        for index, each in enumerate(listed)
    ]
    stage = stage_for(listed[0], env, **options)
    with stage.open() as source:
        return rank_in(Tournament(source, stage.settings, behavior), contenders, episodes)


def checkpoints_of(run: Path, behavior: str | None) -> tuple[str, list[Path]]:
    """Returns the behavior, and one file for each of its policies that the run has kept, oldest first."""
    folder = RunFolder(run)
    if (run / LATEST).exists():
        raise JaxAgentsError(f"{run} is one behavior's folder. Give the run's, {run.parent}, and use --behavior.")
    names = list(map(unquote, behaviors_in(run)))
    names = names or [unquote(each.name) for each in sorted(run.glob("*")) if numbered_checkpoints(each, ".onnx")]
    if not names:
        raise JaxAgentsError(f"{run} holds no checkpoints. Give a run's folder, such as results/first.")
    behavior = behavior or (names[0] if len(names) == 1 else "")
    if (name := split_team(behavior)[0]) not in names:
        raise JaxAgentsError(f"Choose a behavior of the run with --behavior: {', '.join(names)}.")
    files = [*folder.ladder_checkpoints(name), *folder.checkpoints(name), folder.best(name), folder.latest(name)]
    by_updates: dict[int, Path] = {}
    for path in filter(Path.is_file, reversed(files)):  # Of equal ones, the better known name stands.
        try:
            by_updates.setdefault(Checkpoint.read(path).gradient_steps, path)
        except DamagedCheckpoint as error:
            logger.warning(f"{error} It is left out.")
    paths = [by_updates[updates] for updates in sorted(by_updates)]
    return behavior, paths or numbered_checkpoints(folder.behavior(name), ".onnx")


def rank_in(tournament: Tournament, contenders: list[Contender], episodes: int) -> Ranking:
    if len(tournament.sides(contenders)) > 1:
        return _round_robin(tournament, contenders, episodes)
    played = [(each.label, Evaluation("", tournament.returns(each, episodes))) for each in contenders]
    played.sort(key=lambda pair: -pair[1].mean)
    leads = [is_clearly_higher(upper.returns, lower.returns) for (_, upper), (_, lower) in itertools.pairwise(played)]
    rows = zip(played, [*leads, False], strict=True)
    return Ranking([Place(label, each.mean, each.interval, lead) for (label, each), lead in rows], [])


def _round_robin(tournament: Tournament, contenders: list[Contender], games: int) -> Ranking:
    matches = {}
    records: list[list[Record]] = [[] for _ in contenders]
    for (i, first), (j, second) in itertools.combinations(enumerate(contenders), 2):
        matches[i, j] = Match(first.label, second.label, tournament.match(first, second, games))
        records[i].append(matches[i, j].record)
        records[j].append(matches[i, j].record.reversed)
    totals = list(map(Record.total, records))
    order = sorted(range(len(contenders)), key=lambda index: -totals[index].score)
    leads = [
        matches[upper, lower].verdict == "better" if upper < lower else matches[lower, upper].verdict == "worse"
        for upper, lower in itertools.pairwise(order)
    ]
    rows = zip(order, [*leads, False], strict=True)
    places = [Place(contenders[i].label, totals[i].score, totals[i].interval, lead) for i, lead in rows]
    return Ranking(places, list(matches.values()))
