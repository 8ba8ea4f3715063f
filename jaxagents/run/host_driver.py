"""Training on any `Source`: answer whichever players are waiting, and learn when a buffer is full."""

import collections
from collections.abc import Iterable

from jaxagents.env.source import Lost, Reply, Report, Source, difference, split_team
from jaxagents.env.unity.channels import StatsAggregationMethod, StatsSideChannel
from jaxagents.env.unity.side_channel import SideChannels
from jaxagents.errors import ConfigError, UnityCommunicatorStoppedException, UnitySideChannelException
from jaxagents.log import logger, worth_repeating
from jaxagents.run.collector import TeamReport
from jaxagents.run.host_behavior import Chosen, HostBehavior
from jaxagents.run.players import POLL_SECONDS, Restarts, engine_message
from jaxagents.run.self_play import League
from jaxagents.run.session import Session
from jaxagents.specs import BehaviorSpec

STALL_REPORTS = 5000  # Of each player.


class HostDriver:
    def __init__(self, session: Session, source: Source, players: int = 1) -> None:
        self._players = players
        self._session, self._source, self._timers = session, source, session.timers
        self._behaviors: dict[str, HostBehavior] = {}
        self._teams: dict[str, tuple[HostBehavior, int]] = {}  # By the name as the players spell it.
        self._turns = collections.Counter[int]()
        self._league = League(self._turns, session.saved_notes)
        # These players' next replies carry the environment parameters; and the order to reset.
        self._uninformed: set[int] = set()
        self._resetting: set[int] = set()
        self._restarts, self._stopped = Restarts(session.settings.env_settings), False
        self._heard: dict[HostBehavior, int] = {}  # After how many reports, unless it has stalled.
        self._stalled: set[HostBehavior] = set()
        self._stats, self._garbled = StatsSideChannel(), 0
        self._channels = SideChannels([self._stats])

    def run(self) -> None:
        while not self._stopped and self._session.running():
            with self._timers("environment"):
                events = self._source.poll(POLL_SECONDS)
            reports = [event for event in events if isinstance(event, Report)]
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
        for behavior in teams:
            if behavior.learning.due:
                with self._timers("learn"):
                    behavior.learning.learn()
        self._move_on()
        for behavior in teams:
            behavior.learner.save_if_due()

    def _sort(self, reports: list[Report]) -> dict[HostBehavior, list[TeamReport]]:
        if new := {
            team: steps for report in reports for team, steps in report.steps.items() if team not in self._teams
        }:
            self._meet({team: max(len(new[team][0]), len(new[team][1])) for team in sorted(new)})
        teams = collections.defaultdict(list)
        for report in reports:
            for name, steps in report.steps.items():
                behavior, team = self._teams[name]
                turn = self._turns[report.player]
                teams[behavior].append(behavior.quarantine.screen(TeamReport(report.player, team, *steps, turn)))
        return teams

    def _meet(self, teams: dict[str, int]) -> None:
        """`teams` gives the number of agents that one player reported of each."""
        settings, agents = self._session.settings, collections.Counter[str]()
        specs: dict[str, BehaviorSpec] = {name: behavior.learner.spec for name, behavior in self._behaviors.items()}
        for team in teams:
            name, spec = split_team(team)[0], self._source.behavior_specs[team]
            if name in specs:
                if change := difference(specs[name], spec, ("one team", "another")):
                    raise ConfigError(
                        f"The teams of behavior {name!r} cannot share a policy: {change}. "
                        "Give them different Behavior Names."
                    )
                if not (entry := settings.behaviors.get(name, settings.default_settings)) or not entry.self_play:
                    logger.warning(
                        f"Behavior {name!r} has several teams but no self_play, so all train one policy. "
                        "'self_play: {}' turns it on."
                    )
            specs.setdefault(name, spec)
            agents[name] += teams[team] * self._players
        if new := {name: spec for name, spec in specs.items() if name not in self._behaviors}:
            no_graphics = settings.engine_settings.no_graphics or settings.engine_settings.no_graphics_monitor
            for learner in self._session.admit(new, agents):
                self._behaviors[learner.name] = HostBehavior(learner, self._league, agents[learner.name], no_graphics)
        self._teams |= {team: (self._behaviors[split_team(team)[0]], split_team(team)[1]) for team in teams}
        self._league.join([(self._teams[team][0].learner, self._teams[team][1]) for team in teams])

    def _reply(self, report: Report, chosen: dict[HostBehavior, Chosen]) -> Reply:
        player = report.player
        reset = report.fresh or player in self._resetting
        parameters = self._session.curriculum.describe() if reset or player in self._uninformed else {}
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
                        behavior.learner.statistics.add(tag, value, method, stale=stale)

    def _recover(self, lost: Lost) -> None:
        self._drop(lost.player)
        if self._stopped or isinstance(lost.error, UnityCommunicatorStoppedException):
            logger.info(f"{lost.error} Ending the run.")
            self._stopped = True
        elif limit := self._restarts.claim(lost.player):
            refusal = f"Player {lost.player} may not be restarted again: {limit}. -1 lifts that, and --resume goes on."
            raise type(lost.error)(f"{lost.error}\n{refusal}")
        elif self._source.replace(lost.player):
            logger.warning(f"{lost.error}\nPlayer {lost.player} is being replaced, and its open episodes are dropped.")
        else:
            raise lost.error
