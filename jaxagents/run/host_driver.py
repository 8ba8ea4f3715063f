"""Training on any `Source`: answer whichever players are waiting, and learn when a buffer is full."""

import collections
import itertools
from typing import NamedTuple

import numpy as np

from jaxagents.algos.batch import Decision
from jaxagents.env.base_env import DecisionSteps, TerminalSteps
from jaxagents.env.source import Lost, Reply, Report, Source, split_team
from jaxagents.env.unity.channels import (
    EngineConfig,
    EngineConfigurationChannel,
    StatsAggregationMethod,
    StatsSideChannel,
)
from jaxagents.env.unity.side_channel import SideChannels
from jaxagents.errors import ConfigError, UnityCommunicatorStoppedException
from jaxagents.log import logger
from jaxagents.run import statistics
from jaxagents.run.budget import buffer_rows
from jaxagents.run.cameras import CameraWatch
from jaxagents.run.collector import Collector
from jaxagents.run.host_acting import HostActor
from jaxagents.run.learner import Learner
from jaxagents.run.off_policy import ReplayLearning
from jaxagents.run.on_policy import OnPolicyLearning
from jaxagents.run.players import Restarts
from jaxagents.run.session import Session
from jaxagents.specs import ActionTuple, BehaviorSpec

_POLL_SECONDS = 0.2  # How long Ctrl-C can go unnoticed while no player answers.


class _Group(NamedTuple):
    """The agents of one team of one behavior, in one player's report."""

    player: int
    team: str  # The behavior's name as the player spells it.
    decisions: DecisionSteps
    terminals: TerminalSteps


class _Behavior:
    """One policy for all teams and players."""

    def __init__(self, learner: Learner, agents: int, no_graphics: bool) -> None:
        algorithm, pace, self.learner = learner.algorithm, learner.pace, learner
        self._memory_size = algorithm.actor.architecture.memory_size
        self.collector = Collector(learner.spec, pace.time_horizon, self._memory_size, pace.sequence_length)
        if learner.training:
            self.collector.store.rows.reserve(min(buffer_rows(learner, agents), 2 * pace.buffer_size))
        self.learning = (OnPolicyLearning if algorithm.on_policy else ReplayLearning)(learner, self.collector)
        self._actor = HostActor(algorithm, learner.key("act"))
        self._no_graphics = no_graphics
        self._cameras: dict[int, CameraWatch] = collections.defaultdict(lambda: CameraWatch(learner.name, learner.spec))
        self._warned_of_groups = False

    def act(self, groups: list[_Group]) -> list[tuple[_Group, np.ndarray, Decision]]:
        """Each group that is deciding, with its joined action mask and its decision."""
        if not (deciding := [group for group in groups if group.decisions]):
            return []
        memories = [self.collector.memories(*group) for group in deciding if self._memory_size]
        results = self._actor.act(self.learner.state.policy, [group.decisions for group in deciding], memories)
        return [(group, *result) for group, result in zip(deciding, results, strict=True)]

    def collect(self, groups: list[_Group], chosen: list[tuple[_Group, np.ndarray, Decision]]) -> None:
        before = self.collector.steps
        for player, team, _, terminals in groups:
            if terminals:
                episodes = self.collector.end(player, team, terminals)
                self.learner.record_episodes(episodes)
                if episodes.group_reward.any() and not self._warned_of_groups:
                    self._warned_of_groups = True
                    logger.warning(f"{self.learner.name} gets group rewards, which are added to each member's own.")
        for group, action_mask, decision in chosen:
            self.collector.decide(group.player, group.team, group.decisions, action_mask, decision)
            self.learner.statistics.add(statistics.ENTROPY, decision.entropy.copy())
            if self._no_graphics and group.player < 2:  # Under --no-graphics-monitor, player 0 renders.
                self._cameras[group.player].see(group.decisions)
        self.learner.advance(self.collector.steps - before)


class HostDriver:
    def __init__(self, session: Session, source: Source, players: int = 1) -> None:
        self._players = players
        self._session, self._source, self._timers = session, source, session.timers
        self._behaviors: dict[str, _Behavior] = {}
        self._teams: dict[str, _Behavior] = {}
        self._restarts, self._stopped = Restarts(session.settings.env_settings), False
        self._engine, self._stats = EngineConfigurationChannel(), StatsSideChannel()
        self._channels = SideChannels([self._engine, self._stats])

    def run(self) -> None:
        while not self._stopped and self._session.running():
            with self._timers("environment"):
                events = self._source.poll(_POLL_SECONDS)
            reports = [event for event in events if isinstance(event, Report)]
            self._serve(reports)
            for lost in (event for event in events if isinstance(event, Lost)):
                self._recover(lost)

    def _serve(self, reports: list[Report]) -> None:
        groups = self._sort(reports)
        actions: dict[int, dict[str, ActionTuple]] = {report.player: {} for report in reports}
        with self._timers("act"):
            chosen = {behavior: behavior.act(groups[behavior]) for behavior in groups}
            for group, _, decision in itertools.chain(*chosen.values()):
                actions[group.player][group.team] = decision.env_action
            # Replies go out before any bookkeeping or learning, so that the players simulate meanwhile.
            for report in reports:
                self._source.send(report.player, self._opening() if report.fresh else Reply(actions[report.player]))
        with self._timers("collect"):
            for report in reports:
                self._record_scene_statistics(report)
            for behavior in groups:
                behavior.collect(groups[behavior], chosen[behavior])
        for behavior in groups:
            self._learn_if_due(behavior)

    def _sort(self, reports: list[Report]) -> dict[_Behavior, list[_Group]]:
        if new := {
            team: steps for report in reports for team, steps in report.steps.items() if team not in self._teams
        }:
            self._meet({team: max(len(new[team][0]), len(new[team][1])) for team in sorted(new)})
        groups = collections.defaultdict(list)
        for report in reports:
            for team, steps in report.steps.items():
                groups[self._teams[team]].append(_Group(report.player, team, *steps))
        return groups

    def _meet(self, teams: dict[str, int]) -> None:
        """`teams` gives the number of agents that one player reported of each."""
        settings, agents = self._session.settings, collections.Counter[str]()
        specs: dict[str, BehaviorSpec] = {name: behavior.learner.spec for name, behavior in self._behaviors.items()}
        for team in teams:
            name, spec = split_team(team)[0], self._source.behavior_specs[team]
            if name in specs:
                if _shapes(spec) != _shapes(specs[name]):
                    raise ConfigError(
                        f"The teams of behavior {name!r} differ in their sensors or actions, so they cannot share a "
                        "policy. Give them different Behavior Names."
                    )
                logger.warning(f"Behavior {name!r} has several teams but no self_play, so all train one policy.")
            specs.setdefault(name, spec)
            agents[name] += teams[team] * self._players
        if new := {name: spec for name, spec in specs.items() if name not in self._behaviors}:
            no_graphics = settings.engine_settings.no_graphics or settings.engine_settings.no_graphics_monitor
            for learner in self._session.admit(new, agents):
                self._behaviors[learner.name] = _Behavior(learner, agents[learner.name], no_graphics)
        self._teams |= {team: self._behaviors[split_team(team)[0]] for team in teams}

    def _opening(self) -> Reply:
        engine = self._session.settings.engine_settings
        self._engine.set_configuration(EngineConfig(*(getattr(engine, field) for field in EngineConfig._fields)))
        return Reply({}, self._channels.pack(), reset=True)

    def _record_scene_statistics(self, report: Report) -> None:
        self._channels.unpack(report.side_channel)
        for tag, values in self._stats.get_and_reset_stats().items():
            for value, method in values:
                if method is not StatsAggregationMethod.MOST_RECENT or report.player == 0:
                    for behavior in self._behaviors.values():
                        behavior.learner.statistics.add(tag, value, method)

    def _learn_if_due(self, behavior: _Behavior) -> None:
        if behavior.learning.due:
            with self._timers("learn"):
                behavior.learning.learn()
        behavior.learner.save_if_due()

    def _recover(self, lost: Lost) -> None:
        for behavior in self._behaviors.values():
            behavior.collector.drop(lost.player)
        if self._stopped or isinstance(lost.error, UnityCommunicatorStoppedException):
            logger.info(f"{lost.error} Ending the run.")
            self._stopped = True
        elif limit := self._restarts.claim(lost.player):
            raise type(lost.error)(f"{lost.error} It may not be restarted again ({limit}).")
        elif self._source.replace(lost.player):
            logger.warning(f"{lost.error} Restarting it.")
        else:
            raise lost.error


def _shapes(spec: BehaviorSpec) -> tuple[object, ...]:
    return spec.action_spec, *((sensor.shape, sensor.compressed) for sensor in spec.observation_specs)
