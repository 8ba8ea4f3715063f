"""Choosing an easy, a medium and a hard model from a run."""

import itertools
import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jaxagents.api.matches import NO_WINNERS, require_episodes
from jaxagents.api.playing import contender, stage_for
from jaxagents.api.ranking import Place, Ranking, checkpoints_of, rank_in
from jaxagents.env.source import split_team
from jaxagents.errors import JaxAgentsError
from jaxagents.inference.tournament import Contender, Tournament
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import BEST, CHECKPOINT_SUFFIX, LADDER, LATEST, RunFolder, file_name
from jaxagents.results.notes import UNITY_PACKAGE
from jaxagents.results.saving import export, model_of
from jaxagents.runtime.atomic import write_atomically

NAMES = "easy", "medium", "hard"
FORMAT_VERSION = 1
_MOST_CANDIDATES = 12
_FEWEST_GAMES = 20


class Tier(NamedTuple):
    name: str
    model: Path
    step: int
    score: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Tiers:
    """The `tiers` run from easy to hard. Their scores are from the `ranking`, on episodes that did not choose them."""

    tiers: list[Tier]
    ranking: Ranking

    @property
    def is_clear(self) -> bool:
        """Whether each was clearly better than the one below."""
        places = self.ranking.places
        return tuple(each.policy for each in reversed(places)) == NAMES and all(each.beats_next for each in places[:-1])

    def as_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "measure": self.ranking.as_json()["measure"],
            "tiers": [tier._asdict() | {"model": tier.model.name} for tier in self.tiers],
            "is_clear": self.is_clear,
        }

    def __repr__(self) -> str:
        scores = {place.policy: self.ranking.describe(place) for place in self.ranking.places}
        rows = [f"  {tier.name:<6}  {scores[tier.name]}, from step {tier.step:,}: {tier.model}" for tier in self.tiers]
        pairs = itertools.pairwise(self.ranking.places)
        close = "; ".join(f"{upper.policy} and {lower.policy}" for upper, lower in pairs if not upper.beats_next)
        fault = f"Not clearly apart: {close}." if close else "They came out in another order."
        unclear = f"{fault} More --episodes may tell, or the run has too few different levels."
        verdict = "Each is clearly better than the one before." if self.is_clear else unclear
        return "\n".join([f"{self.ranking.measure}, on fresh episodes, with its 95% interval:", *rows, verdict])


def export_tiers(
    run: str | os.PathLike[str],
    env: Any = None,
    episodes: int = 100,
    *,
    output: str | os.PathLike[str] | None = None,
    behavior: str | None = None,
    deterministic: bool = False,
    **options: Any,
) -> Tiers:
    """Measures the policies that a run has kept, and writes three of them as models into the folder `output`.

    The other arguments are those of `evaluate`, without `gif`.
    """
    require_episodes(episodes)
    behavior, paths = checkpoints_of(Path(run), behavior)
    if len(paths) < len(NAMES) or paths[0].suffix != CHECKPOINT_SUFFIX:
        raise JaxAgentsError(f"{run} holds fewer than 3 checkpoints of ours with different weights. Train for longer.")
    name = split_team(behavior)[0]
    latest = Checkpoint.read(paths[-1])
    model_of(latest)  # A network without a model is refused before anything is played.
    folder = Path(output) if output else RunFolder(Path(run)).tiers(name)
    folder.mkdir(parents=True, exist_ok=True)
    candidates = [contender(path, deterministic=deterministic, run=Path(run)) for path in _candidates(paths)]
    stage = stage_for(run, env, **options)
    with stage.open() as source:
        tournament = Tournament(source, stage.settings, behavior)
        chosen = _choose(tournament, candidates, episodes)
        renamed = [each._replace(label=tier) for tier, each in zip(NAMES, chosen, strict=True)]
        ranking = rank_in(tournament, renamed, episodes)

    places = {place.policy: place for place in ranking.places}
    tiers = []
    for tier, each in zip(NAMES, chosen, strict=True):
        checkpoint = Checkpoint.read(Path(each.label))
        model = folder / f"{file_name(name)}-{tier}.onnx"
        export(checkpoint._replace(notes={**checkpoint.notes, UNITY_PACKAGE: latest.notes.get(UNITY_PACKAGE)}), model)
        tiers.append(Tier(tier, model, checkpoint.step, places[tier].score, places[tier].interval))
    result = Tiers(tiers, ranking)
    write_atomically(folder / f"{file_name(name)}-tiers.json", json.dumps(result.as_json(), indent=2).encode())
    return result


def _candidates(paths: list[Path]) -> list[Path]:
    """A run that keeps all its checkpoints has too many to play. Those of its ladder, and its best, stay."""
    numbered = [path for path in paths if path.parent.name != LADDER and path.name not in (BEST, LATEST)]
    room = max(_MOST_CANDIDATES - len(paths) + len(numbered), 1)
    left_out = set(numbered) - set(numbered[:: math.ceil(len(numbered) / room) or 1])
    return [path for path in paths if path not in left_out]


def _choose(tournament: Tournament, candidates: list[Contender], episodes: int) -> list[Contender]:
    if len(tournament.sides(candidates)) > 1:  # Each plays all the others, so a pair needs fewer games.
        episodes = min(episodes, max(_FEWEST_GAMES, 2 * episodes // (len(candidates) - 1)))
    ranking = rank_in(tournament, candidates, episodes)
    if not all(match.has_winners for match in ranking.matches):
        raise JaxAgentsError(f"{NO_WINNERS} To choose by returns instead, name one team in --behavior, as Name?team=0.")
    by_label = {each.label: each for each in candidates}
    return [by_label[place.policy] for place in spaced(ranking.places)]


def spaced(places: list[Place]) -> list[Place]:
    """Picks easy, medium and hard from a ranking: far apart, and with easy above the worst if that costs little."""
    hard, *others = places
    lowest = places[-1].score

    def clear_gap(upper: Place, lower: Place) -> float:
        """Among many policies that are as good as each other, some lie apart by luck."""
        return upper.interval[0] - lower.interval[1]

    def gaps(pair: tuple[Place, Place]) -> list[float]:
        medium, easy = pair
        above_the_worst = easy.score - lowest + (hard.score - lowest) / 6
        return sorted([clear_gap(hard, medium), clear_gap(medium, easy), above_the_worst])

    medium, easy = max(itertools.combinations(others, 2), key=gaps)
    return [easy, medium, hard]
