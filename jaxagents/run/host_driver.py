"""Training on any `Source`: answer whichever players are waiting, and learn when a buffer is full."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxagents.env.source import Lost, Reply, Report, Source, difference, split_team
from jaxagents.env.unity.channels import StatsAggregationMethod, StatsSideChannel
from jaxagents.env.unity.side_channel import SideChannels
from jaxagents.errors import ConfigError, UnityCommunicatorStoppedException, UnitySideChannelException
from jaxagents.log import logger, worth_repeating
from jaxagents.run.checkpoint import spec_from
from jaxagents.run.collector import TeamReport
from jaxagents.run.host_behavior import Chosen, HostBehavior, Tally
from jaxagents.run.players import POLL_SECONDS, Restarts, engine_message
from jaxagents.run.self_play import League
from jaxagents.run.session import Session
from jaxagents.specs import BehaviorSpec

STALL_REPORTS = 5000  # Of each player.
_MEETING_SECONDS = 0.1


class News(NamedTuple):
    """What one host brings to a meeting."""

    stop: bool
    teams: dict[str, dict[str, Any]]  # The specs of those that are new to it.
    turns: dict[int, int]  # Each player's reports so far, by its number among all.
    tallies: dict[str, Tally]


class HostDriver:
    """Whatever changes a learner happens at a meeting of all hosts. One that is alone meets after every step."""

    def __init__(self, session: Session, source: Source, players: int = 1) -> None:
        self._players, self._cluster = players, session.cluster
        self._session, self._source, self._timers = session, source, session.timers
        self._behaviors: dict[str, HostBehavior] = {}
        self._teams: dict[str, tuple[HostBehavior, int]] = {}  # By the name as the players spell it.
        self._own_teams: set[str] = set()
        self._turns, self._all_turns = collections.Counter[int](), collections.Counter[int]()
        self._league = League(self._all_turns, session.saved_notes)
        # These players' next replies carry the environment parameters; and the order to reset.
        self._uninformed: set[int] = set()
        self._resetting: set[int] = set()
        self._restarts, self._stopping, self._over = Restarts(session.settings.env_settings), False, False
        self._next_meeting = time.monotonic()
        self._heard: dict[HostBehavior, int] = {}  # After how many reports, unless it has stalled.
        self._stalled: set[HostBehavior] = set()
        self._stats, self._garbled = StatsSideChannel(), 0
        self._channels = SideChannels([self._stats])

    def run(self) -> None:
        """However it ends, an update in progress is taken in, unless a second Ctrl-C gives up on it."""
        try:
            self._play()
        except Exception:
            with contextlib.suppress(Exception):  # The first error is the one to report.
                self._finish_learning()
            raise
        else:
            self._finish_learning()
        finally:
            for behavior in self._behaviors.values():
                behavior.learning.abandon()

    def _play(self) -> None:
        alone = self._cluster.size == 1
        while not self._over:
            self._stopping = self._stopping or not self._session.running()
            if not self._stopping:
                self._step(POLL_SECONDS if alone else max(0, self._next_meeting - time.monotonic()))
            early = alone or self._stopping or any(behavior.full for behavior in self._behaviors.values())
            if not self._over and (early or time.monotonic() >= self._next_meeting):
                self._meet({})

    def _finish_learning(self) -> None:
        with self._timers("learn"):
            for behavior in self._behaviors.values():
                behavior.learning.finish()

    def _step(self, timeout: float) -> None:
        with self._timers("environment"):
            events = self._source.poll(timeout)
        reports = [event for event in events if isinstance(event, Report)]
        if new := {team: s for report in reports for team, s in report.steps.items() if team not in self._own_teams}:
            self._own_teams.update(new)
            self._meet(
                {team: self._players * max(len(deciding), len(ended)) for team, (deciding, ended) in new.items()}
            )
        self._serve(reports)
        for lost in (event for event in events if isinstance(event, Lost)):
            self._recover(lost)

    def _serve(self, reports: list[Report]) -> None:
        stale = self._resetting | self._uninformed
        teams = self._sort([report for report in reports if report.player not in self._resetting])
        with self._timers("act"):
            chosen = {behavior: behavior.act(teams[behavior]) for behavior in teams}
            # Replies go out before any bookkeeping or learning, so that the players simulate meanwhile.
            for report in reports:
                self._source.send(report.player, self._reply(report, chosen))
        with self._timers("collect"):
            self._notice_stalls(teams)
            for report in reports:
                self._record_scene_statistics(report, report.player in stale)
            for behavior in teams:
                behavior.collect(teams[behavior], chosen[behavior])
            self._turns.update(report.player for report in reports)

    def _sort(self, reports: list[Report]) -> dict[HostBehavior, list[TeamReport]]:
        teams = collections.defaultdict(list)
        for report in reports:
            for name, steps in report.steps.items():
                behavior, team = self._teams[name]
                turn = self._turns[report.player]
                teams[behavior].append(behavior.quarantine.screen(TeamReport(report.player, team, *steps, turn)))
        return teams

    def _meet(self, agents: dict[str, int]) -> None:
        """`agents` gives this host's number of them in each team that is new to it."""
        behaviors, cluster = self._behaviors, self._cluster
        teams = {team: dataclasses.asdict(self._source.behavior_specs[team]) for team in agents}
        turns = {cluster.number(player): count for player, count in self._turns.items()}
        own = News(self._stopping, teams, turns, {name: behavior.tally() for name, behavior in behaviors.items()})
        with self._timers("meet") if cluster.size > 1 else contextlib.nullcontext():
            news = [News(*each) for each in cluster.gather(own)]
        with self._timers("collect"):
            for name, behavior in behaviors.items():
                behavior.hear([Tally(*each.tallies[name]) for each in news])
            for each in news:
                dict.update(self._all_turns, each.turns)
        if arrivals := [(team, spec_from(spec)) for each in news for team, spec in each.teams.items()]:
            self._admit(sorted(arrivals, key=lambda arrival: arrival[0]), agents)
        for behavior in behaviors.values():
            behavior.learn_if_due(self._timers)
        self._move_on()
        for behavior in behaviors.values():
            behavior.learner.save_if_due()
        if stoppers := [host for host, each in enumerate(news) if each.stop]:
            self._over = True
            if not self._stopping and self._session.running():
                logger.info(f"Process {stoppers[0]} is stopping, so this one stops too.")
        self._next_meeting = time.monotonic() + _MEETING_SECONDS

    def _admit(self, arrivals: list[tuple[str, BehaviorSpec]], own_agents: dict[str, int]) -> None:
        settings, teams = self._session.settings, sorted({team for team, _ in arrivals} - set(self._teams))
        specs: dict[str, BehaviorSpec] = {name: behavior.learner.spec for name, behavior in self._behaviors.items()}
        for team, spec in arrivals:
            name = split_team(team)[0]
            if change := difference(specs.setdefault(name, spec), spec, ("one team or process", "another")):
                raise ConfigError(
                    f"The teams of behavior {name!r} cannot share a policy: {change}. "
                    "Give them different Behavior Names."
                )
        agents, met = dict.fromkeys(specs, 0), set(self._behaviors)
        for team in teams:
            name = split_team(team)[0]
            entry = settings.behaviors.get(name, settings.default_settings)
            if name in met and not (entry and entry.self_play):
                logger.warning(
                    f"Behavior {name!r} has several teams but no self_play, so all train one policy. "
                    "'self_play: {}' turns it on."
                )
            met.add(name)
            agents[name] += own_agents.get(team, 0)
        if new := {name: spec for name, spec in specs.items() if name not in self._behaviors}:
            no_graphics = settings.engine_settings.no_graphics or settings.engine_settings.no_graphics_monitor
            for learner in self._session.admit(new, agents):
                given = agents[learner.name], no_graphics, self._session.acting_devices
                self._behaviors[learner.name] = HostBehavior(learner, self._league, *given)
        self._teams |= {team: (self._behaviors[split_team(team)[0]], split_team(team)[1]) for team in teams}
        self._league.join([(self._teams[team][0].learner, self._teams[team][1]) for team in teams])

    def _reply(self, report: Report, chosen: dict[HostBehavior, Chosen]) -> Reply:
        player = report.player
        reset = report.fresh or player in self._resetting
        informed = not reset and player not in self._uninformed
        parameters = {} if informed else self._session.curriculum.describe(self._cluster.index)
        self._resetting.discard(player)
        self._uninformed.discard(player)
        if reset:
            engine = engine_message(self._session.settings) if report.fresh else b""
            return Reply({}, engine, reset=True, parameters=parameters)
        deciding = {name: self._teams[name] for name, (decisions, _) in report.steps.items() if decisions}
        actions = {name: chosen[behavior][player, team][1].env_action for name, (behavior, team) in deciding.items()}
        return Reply(actions, parameters=parameters)

    def _move_on(self) -> None:
        """To other lessons, opponents or teams, which the players hear of in their next replies."""
        change = self._session.curriculum.advance()
        if change:
            self._uninformed.update(self._turns)
        if self._league.advance() or (change and change.reset):
            self._resetting.update(self._turns)
            for player in self._turns:
                self._drop(player)

    def _drop(self, player: int) -> None:
        for behavior in self._behaviors.values():
            behavior.drop(player)

    def _notice_stalls(self, heard: Iterable[HostBehavior]) -> None:
        now = self._turns.total()
        self._heard |= dict.fromkeys(heard, now)
        for behavior in [each for each, then in self._heard.items() if now - then > STALL_REPORTS * self._players]:
            del self._heard[behavior]  # It writes no summaries, so the scene's statistics would pile up in it.
            if behavior.learner.training and behavior not in self._stalled:
                self._stalled.add(behavior)
                logger.warning(
                    f"{behavior.learner.name} has asked for no decision in {STALL_REPORTS:,} reports, and the run "
                    "cannot finish without it. Look for agents that were disabled, or lost their Decision Requester."
                )

    def _record_scene_statistics(self, report: Report, stale: bool) -> None:
        try:
            self._channels.unpack(report.side_channel)
        except UnitySideChannelException as error:
            self._garbled += 1
            if worth_repeating(self._garbled):
                logger.warning(f"Player {report.player}: {error} The rest of that report's messages are skipped.")
        for tag, values in self._stats.get_and_reset_stats().items():
            for value, method in values:
                if method is not StatsAggregationMethod.MOST_RECENT or report.player == 0:
                    for behavior in self._heard:
                        behavior.learner.statistics.observe(tag, value, method, stale=stale)

    def _recover(self, lost: Lost) -> None:
        self._drop(lost.player)
        who = f"Player {self._cluster.number(lost.player)}"
        if self._stopping or isinstance(lost.error, UnityCommunicatorStoppedException):
            logger.info(f"{lost.error} Ending the run.")
            self._stopping = True
        elif limit := self._restarts.claim(lost.player):
            refusal = f"{who} may not be restarted again: {limit}. -1 lifts that, and --resume goes on."
            raise type(lost.error)(f"{lost.error}\n{refusal}")
        elif self._source.replace(lost.player):
            logger.warning(f"{lost.error}\n{who} is being replaced, and its open episodes are dropped.")
        else:
            raise lost.error
