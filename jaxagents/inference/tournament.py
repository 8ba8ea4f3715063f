"""Playing several policies, one after another or against each other, in one launch of a scene."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxagents.config.block import suggestion
from jaxagents.config.settings import RunSettings
from jaxagents.env.base_env import DecisionSteps
from jaxagents.env.source import Report, Source, split_team
from jaxagents.errors import JaxAgentsError
from jaxagents.inference.episode_runner import EpisodeRunner, only_behavior
from jaxagents.inference.games import GameCounter, Record
from jaxagents.inference.lineup import Lineup
from jaxagents.inference.policy_files import PolicyFiles
from jaxagents.inference.stepping import Stepper
from jaxagents.inference.trained_policy import TrainedPolicy
from jaxagents.log import logger
from jaxagents.metrics.progress import ProgressRow
from jaxagents.runtime.stop_request import StopRequest
from jaxagents.specs import ActionSpec, ActionTuple

_REPORTS_TO_LOOK = 20  # Where the teams take turns, the first report holds only one.
_VERY_LONG_WAIT = 10_000  # In reports.


class Contender(NamedTuple):
    label: str
    load: Callable[[int], PolicyFiles]  # It takes a seed.


class Side(NamedTuple):
    """How the games went in which the first contender was on one team."""

    team: int
    record: Record
    has_winners: bool  # Whether the other team lost about as often as this one won, and the other way round.
    same_policy: bool


class Tournament:
    """Making one looks at the scene. Every round then begins with a reset."""

    def __init__(self, source: Source, settings: RunSettings, behavior: str | None) -> None:
        self._source = source
        self._settings = settings
        self._seeds = itertools.count(settings.env_settings.seed)
        self._behavior = behavior
        self._teams = self._look()
        known = sorted({*self._teams, *(split_team(team)[0] for team in self._teams)})
        if behavior and behavior not in known:
            raise JaxAgentsError(
                f"There is no behavior {behavior!r}. The scene has: {', '.join(known)}.{suggestion(behavior, known)}"
            )

    @property
    def behavior(self) -> str:
        """The one that is followed. It raises if there are several and none was named."""
        return self._behavior or only_behavior(self._teams)

    def sides(self, contenders: list[Contender]) -> list[int]:
        """Returns the teams that all contenders can play for. With a team in the behavior's name, there is one."""
        if "?team=" in (self._behavior or ""):
            return [split_team(self.behavior)[1]]
        by_file = any(each.load(0).is_one_policy for each in contenders)
        teams = map(split_team, self._teams)
        return sorted({team for name, team in teams if not by_file or name == self.behavior})

    def returns(self, contender: Contender, episodes: int) -> np.ndarray:
        runner = EpisodeRunner(contender.load(next(self._seeds)), self.behavior, episodes, keep_observations=False)
        runner.play(self._source, self._settings)
        _require_finished(runner.is_complete, runner.stop)
        recording = runner.recording()
        assert recording
        return recording.returns

    def match(self, first: Contender, second: Contender, games: int) -> list[Side]:
        """Plays half of the games from each side."""
        teams = self.sides([first, second])
        if len(teams) != 2:
            raise JaxAgentsError(
                f"A match needs two teams that both policies can play for, and this scene has: {', '.join(self._teams)}"
                ". If the teams have different behaviors, give runs' folders and no team in --behavior. Without "
                "teams, list the policies to rank them by their returns."
            )
        return [self._side(first, second, own, other, -(-games // 2)) for own, other in (teams, teams[::-1])]

    def _side(self, first: Contender, second: Contender, own: int, other: int, games: int) -> Side:
        files = {own: first.load(next(self._seeds)), other: second.load(next(self._seeds))}
        counters = GameCounter(own, games), GameCounter(other, games)
        reports = itertools.count(1)

        def policy_for(team: str) -> TrainedPolicy | None:
            name, number = split_team(team)
            policies = files.get(number, files[other])
            return policies.player(name, recorded=policies.is_one_policy and name == self.behavior)

        def act(report: Report) -> dict[str, ActionTuple]:
            for counter in counters:
                counter.follow(report)
            if next(reports) == _VERY_LONG_WAIT and not counters[0].record.games:
                logger.warning(f"No game has ended in {_VERY_LONG_WAIT:,} decisions. Set Max Step on the Agent.")
            actions = lineup.act(self._source, report)
            for team in (team for team in report.steps if not lineup.policies[team]):
                contender = first if split_team(team)[1] == own else second
                if not files.get(split_team(team)[1], files[other]).is_one_policy:
                    raise JaxAgentsError(f"{contender.label} has no policy for {team}, so it cannot play this scene.")
            return actions

        def is_over() -> bool:
            return all(counter.full for counter in counters)

        lineup = Lineup(policy_for)
        title = f"{first.label} against {second.label}"
        stepper = Stepper(lambda: [ProgressRow(title, counters[0].record.games, games)], "games")
        stepper.run(self._source, self._settings, act, is_over)
        _require_finished(is_over(), stepper.stop)
        record, other_record = (counter.record for counter in counters)
        has_winners = record.mirrors(other_record)
        if has_winners:
            record = record.agreed_with(other_record)
        return Side(own, record, has_winners, self._are_the_same(files[own], files[other]))

    def _are_the_same(self, first: PolicyFiles, second: PolicyFiles) -> bool:
        by_file = first.is_one_policy or second.is_one_policy
        names = {self.behavior} if by_file else {split_team(team)[0] for team in self._teams}
        return all(first.only(name).fingerprint == second.only(name).fingerprint for name in names)

    def _look(self) -> list[str]:
        teams: set[str] = set()
        reports = 0

        def act(report: Report) -> dict[str, ActionTuple]:
            nonlocal reports
            reports += bool(report.steps)
            teams.update(report.steps)
            specs = self._source.behavior_specs
            deciding = {team: agents for team, (agents, _) in report.steps.items() if agents}
            return {team: _idle(specs[team].action_spec, agents) for team, agents in deciding.items()}

        stepper = Stepper(list, "steps")
        stepper.run(self._source, self._settings, act, lambda: reports >= _REPORTS_TO_LOOK)
        _require_finished(reports >= _REPORTS_TO_LOOK, stepper.stop)
        return sorted(teams)


def _idle(spec: ActionSpec, agents: DecisionSteps) -> ActionTuple:
    """Returns zeros, or the first choice that the masks allow."""
    action = spec.empty_action(len(agents))
    for branch, forbidden in enumerate(agents.action_mask or ()):
        action.discrete[:, branch] = np.argmin(forbidden, axis=1)
    return action


def _require_finished(finished: bool, stop: StopRequest) -> None:
    if stop.terminated:
        raise SystemExit(0)
    if not finished:
        raise JaxAgentsError(
            "It was stopped before all had played, so there is no result. Fewer --episodes are quicker."
        )
