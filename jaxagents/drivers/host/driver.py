"""Training on any `Source`: answer whichever players are waiting, and learn when a buffer is full."""

import collections
import contextlib
import time
from collections.abc import Iterable
from typing import NamedTuple

from jaxagents.data.collector import TeamReport
from jaxagents.drivers.host.arrivals import Arrival, population_of, specs_by_behavior
from jaxagents.drivers.host.behavior import Chosen, HostBehavior, Tally
from jaxagents.env.source import Lost, Reply, Report, Source, split_team
from jaxagents.env.unity.channels import StatsAggregationMethod, StatsSideChannel
from jaxagents.env.unity.side_channel import SideChannels
from jaxagents.errors import UnityCommunicatorStoppedException, UnitySideChannelException
from jaxagents.log import logger, worth_repeating
from jaxagents.runtime.stop_request import StopReason
from jaxagents.selfplay.league import League, warn_of_shared_policy
from jaxagents.training.players import POLL_SECONDS, Restarts, engine_message
from jaxagents.training.session import Session

STALL_REPORTS = 5000  # A behavior has stalled once each player has sent so many reports without it.
_MEETING_SECONDS = 0.1


class HostNews(NamedTuple):
    """What one host brings to a meeting."""

    stop_reason: StopReason | None
    unity_package: str | None
    arrivals: list[Arrival]
    turns: dict[int, int]  # Each player's reports so far, by its number among all.
    tallies: dict[str, Tally]


class HostDriver:
    """Whatever changes a behavior happens at a meeting of all hosts. A host that is alone meets after every step
    that has brought news, so the clock changes nothing that it learns.
    """

    def __init__(self, session: Session, source: Source, players: int = 1) -> None:
        self._session = session
        self._source = source
        self._players = players
        self._cluster = session.cluster
        self._timers = session.timers
        self._behaviors: dict[str, HostBehavior] = {}
        self._teams: dict[str, tuple[HostBehavior, int]] = {}  # By the name as the players spell it.
        self._own_teams: set[str] = set()
        self._turns = collections.Counter[int]()  # The reports of each of this host's players.
        self._all_turns = collections.Counter[int]()  # The same for all hosts, as of the last meeting.
        settings = session.settings
        inference = settings.checkpoint_settings.inference
        self._league = League(self._all_turns, session.saved_notes, settings.env_settings.seed, inference=inference)
        self._uninformed: set[int] = set()  # These players' next replies carry the environment parameters.
        self._resetting: set[int] = set()  # These players' next replies order a reset.
        self._restarts = Restarts(settings.env_settings)
        self._over = False
        self._next_meeting = time.monotonic()
        self._last_seen: dict[HostBehavior, int] = {}  # After how many reports, unless it has stalled.
        self._stalled: set[HostBehavior] = set()
        self._stats = StatsSideChannel()
        self._channels = SideChannels([self._stats])
        self._garbled_reports = 0

    def run(self) -> None:
        """Steps until the run is over. Then it takes in any update in progress, unless a second Ctrl-C comes."""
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

    @property
    def _stopping(self) -> bool:
        return self._session.stop_reason is not None

    def _running(self) -> bool:
        return self._session.running(behaviors_can_appear_late=self._source.behaviors_can_appear_late)

    def _play(self) -> None:
        alone = self._cluster.size == 1
        while not self._over:
            if self._running():
                self._step(POLL_SECONDS if alone else max(0, self._next_meeting - time.monotonic()))
            if not self._over and (self._must_meet(alone) or time.monotonic() >= self._next_meeting):
                self._meet([])

    def _must_meet(self, alone: bool) -> bool:
        behaviors = self._behaviors.values()
        if not alone:
            return self._stopping or any(each.full for each in behaviors)
        return self._stopping or not self._session.curriculum.finished or any(each.has_news for each in behaviors)

    def _finish_learning(self) -> None:
        with self._timers("learn"):
            for behavior in self._behaviors.values():
                behavior.learning.finish()

    def _step(self, timeout: float) -> None:
        with self._timers("environment"):
            events = self._source.poll(timeout)
        reports = [event for event in events if isinstance(event, Report)]
        if reports:
            self._session.last_report_time = time.monotonic()
        new_teams = {
            team: Arrival.of(team, self._source.behavior_specs[team], steps, self._players)
            for report in reports
            for team, steps in report.steps.items()
            if team not in self._own_teams
        }
        if new_teams:
            self._own_teams.update(new_teams)
            self._meet(list(new_teams.values()))
        self._serve(reports)
        for lost in (event for event in events if isinstance(event, Lost)):
            self._recover(lost)

    def _serve(self, reports: list[Report]) -> None:
        stale = self._resetting | self._uninformed
        teams = self._by_behavior([report for report in reports if report.player not in self._resetting])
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
            for report in reports:
                self._turns[report.player] += 1

    def _by_behavior(self, reports: list[Report]) -> dict[HostBehavior, list[TeamReport]]:
        teams = collections.defaultdict(list)
        for report in reports:
            for name, steps in report.steps.items():
                behavior, team = self._teams[name]
                turn = self._turns[report.player]
                teams[behavior].append(behavior.quarantine.screen(TeamReport(report.player, team, *steps, turn)))
        return teams

    def _meet(self, own_arrivals: list[Arrival]) -> None:
        """Shares what is new with the other hosts, and acts on all of it."""
        session = self._session
        news = self._exchange_news(own_arrivals)
        with self._timers("collect"):
            # While the run only waits for a behavior that has not appeared, the others' steps do not count.
            count_steps = not session.finished
            for name, behavior in self._behaviors.items():
                behavior.merge_tallies([Tally(*each.tallies[name]) for each in news], count_steps=count_steps)
            for each in news:
                dict.update(self._all_turns, each.turns)  # A counter's own `update` would add.
        if arrivals := [Arrival(*arrival) for each in news for arrival in each.arrivals]:
            unity_package = next((each.unity_package for each in news if each.unity_package), None)
            self._admit(sorted(arrivals, key=lambda arrival: arrival.team), unity_package)
        for behavior in self._behaviors.values():
            behavior.learn_if_due(self._timers)
        self._advance_lessons_and_opponents()
        session.save_if_due()
        if stoppers := [host for host, each in enumerate(news) if each.stop_reason]:
            self._over = True
            if self._running():
                logger.info(f"Process {stoppers[0]} is stopping, so this one stops too.")
                session.stop_reason = news[stoppers[0]].stop_reason
        self._next_meeting = time.monotonic() + _MEETING_SECONDS

    def _exchange_news(self, arrivals: list[Arrival]) -> list[HostNews]:
        own = HostNews(
            stop_reason=self._session.stop_reason,
            unity_package=self._source.unity_package,
            arrivals=arrivals,
            turns={self._cluster.number(player): count for player, count in self._turns.items()},
            tallies={name: behavior.take_tally() for name, behavior in self._behaviors.items()},
        )
        with self._timers("meet") if self._cluster.size > 1 else contextlib.nullcontext():
            return [HostNews(*each) for each in self._cluster.gather(own)]

    def _admit(self, arrivals: list[Arrival], unity_package: str | None) -> None:
        """Adds teams that have appeared on any host, and their behaviors if those are new."""
        session = self._session
        met = set(self._behaviors)
        specs = specs_by_behavior(arrivals, {name: behavior.spec for name, behavior in session.behaviors.items()})
        teams = {team: split_team(team) for team in sorted({arrival.team for arrival in arrivals} - set(self._teams))}
        if new := {name: spec for name, spec in specs.items() if name not in met}:
            populations = {name: population_of(name, arrivals, self._teams) for name in new}
            for behavior in session.admit(new, populations, unity_package=unity_package):
                agents = populations[behavior.name].agents
                self._behaviors[behavior.name] = HostBehavior(behavior, session, self._league, agents)
        self._warn_of_shared_policies([name for name, _ in teams.values()], met)
        entries = []
        for team, (name, team_id) in teams.items():
            self._teams[team] = self._behaviors[name], team_id
            if pool := self._session.behaviors[name].pool:
                entries.append((name, team_id, pool))
        self._league.join(entries, self._session.contestants())

    def _warn_of_shared_policies(self, behaviors_of_new_teams: list[str], met: set[str]) -> None:
        for name in behaviors_of_new_teams:
            if name in met and not self._session.behaviors[name].pool:
                warn_of_shared_policy(name)
            met.add(name)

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
        actions = {}
        for name, (decisions, _) in report.steps.items():
            if decisions:
                behavior, team = self._teams[name]
                _, decision = chosen[behavior][player, team]
                actions[name] = decision.env_action
        return Reply(actions, parameters=parameters)

    def _advance_lessons_and_opponents(self) -> None:
        """Makes the changes that are due. The players are told in their next replies."""
        change = self._session.curriculum.advance()
        if change:
            self._uninformed.update(self._turns)
        team_changed = self._league.advance(self._session.contestants())
        if team_changed or (change and change.reset):
            self._resetting.update(self._turns)
            for player in self._turns:
                self._drop(player)

    def _drop(self, player: int) -> None:
        for behavior in self._behaviors.values():
            behavior.drop(player)

    def _notice_stalls(self, seen: Iterable[HostBehavior]) -> None:
        now = self._turns.total()
        self._last_seen |= dict.fromkeys(seen, now)
        for silent in [each for each, then in self._last_seen.items() if now - then > STALL_REPORTS * self._players]:
            del self._last_seen[silent]  # It writes no summaries, so the scene's statistics would pile up in it.
            if silent.behavior.training and silent not in self._stalled:
                self._stalled.add(silent)
                logger.warning(
                    f"{silent.behavior.name} has asked for no decision in {STALL_REPORTS:,} reports, and the run "
                    "cannot finish without it. Look for agents that were disabled, or lost their Decision Requester."
                )

    def _record_scene_statistics(self, report: Report, stale: bool) -> None:
        if not report.side_channel:
            return
        try:
            self._channels.unpack(report.side_channel)
        except UnitySideChannelException as error:
            self._garbled_reports += 1
            if worth_repeating(self._garbled_reports):
                logger.warning(f"Player {report.player}: {error} The rest of that report's messages are skipped.")
        for tag, values in self._stats.get_and_reset_stats().items():
            for value, method in values:
                if method is not StatsAggregationMethod.MOST_RECENT or report.player == 0:
                    for active in self._last_seen:
                        active.behavior.metrics.statistics.add_local(tag, value, method, stale=stale)

    def _recover(self, lost: Lost) -> None:
        self._drop(lost.player)
        who = f"Player {self._cluster.number(lost.player)}"
        if self._stopping or isinstance(lost.error, UnityCommunicatorStoppedException):
            logger.info(f"{lost.error} Ending the run.")
            self._session.stop_reason = self._session.stop_reason or "environment_stopped"
        elif limit := self._restarts.claim(lost.player):
            refusal = f"{who} may not be restarted again: {limit}. -1 lifts that, and --resume goes on."
            raise type(lost.error)(f"{lost.error}\n{refusal}")
        elif self._source.replace(lost.player):
            logger.warning(f"{lost.error}\n{who} is being replaced, and its open episodes are dropped.")
        else:
            raise lost.error
