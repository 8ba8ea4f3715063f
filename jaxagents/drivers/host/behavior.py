"""One behavior on the host: acting for its teams, and collecting and learning from those that learn."""

import collections
from typing import Any, NamedTuple

import numpy as np

from jaxagents.algos.batch import Decision
from jaxagents.data.collector import Collector, Endings, TeamReport
from jaxagents.data.store import Store
from jaxagents.drivers.host.acting import HostActor
from jaxagents.drivers.host.cameras import CameraWatch
from jaxagents.drivers.host.learning import HostLearning
from jaxagents.drivers.host.off_policy import ReplayLearning
from jaxagents.drivers.host.on_policy import OnPolicyLearning
from jaxagents.drivers.host.peers import Peers
from jaxagents.drivers.host.quarantine import Quarantine, sound_part
from jaxagents.findings.transitions import ReportLog
from jaxagents.log import logger
from jaxagents.metrics import statistics
from jaxagents.metrics.statistics import Episodes
from jaxagents.metrics.timers import Timers
from jaxagents.nets.actor import Policy
from jaxagents.selfplay.league import League
from jaxagents.training.behavior import Behavior
from jaxagents.training.session import Session

Chosen = dict[tuple[int, int], tuple[np.ndarray, Decision]]  # By player and team: the joined action mask and decision.
_MOST_OPPONENT_ROWS = 256


class Visit(NamedTuple):
    """A report of one team that matters to the episode statistics or to self-play."""

    player: int  # Its number among the players of all hosts.
    team: int
    turn: int
    endings: Endings | None


class Tally(NamedTuple):
    """What one host has seen of a behavior since the hosts last met."""

    steps: int
    opponent_steps: int
    closed_rows: int
    visits: list[Visit]
    statistics: list[Any]


class HostBehavior:
    """All players and teams share its policy, except for the teams that the `league` gives an opponent."""

    def __init__(self, behavior: Behavior, session: Session, league: League, agents: int) -> None:
        self.behavior = behavior
        self.quarantine = Quarantine(behavior.name, behavior.spec)
        self._league = league
        self._cluster = session.cluster
        schedule = behavior.learner.update_schedule
        store = Store.serving(behavior.algorithm)
        if behavior.training:
            store.rows.reserve(max(1, min(behavior.buffer_demand(agents).host_rows, 3 * schedule.buffer_size)))
        self._collector = Collector(store, schedule.time_horizon, schedule.sequence_length)
        # Opponents are followed for their memories and results. Their rows are never read.
        self._opponents = Collector(Store(behavior.spec, store.memory_size), time_horizon=1)
        peers = Peers(session.cluster, session.data_parallel)
        self.learning: HostLearning
        if behavior.algorithm.on_policy:
            self.learning = OnPolicyLearning(behavior, self._collector, peers)
        else:
            self.learning = ReplayLearning(behavior, self._collector, peers, session.folder)
        session.after_saving(self.learning.rehearsal.end)
        key = behavior.key("act", per_host=True)
        self._actor = HostActor(behavior.algorithm, key, session.acting_devices, behavior.name)
        engine = session.settings.engine_settings
        # Under --no-graphics-monitor player 0 renders, so player 1 is watched too.
        watched = (0, 1) if engine.no_graphics or engine.no_graphics_monitor else ()
        self._cameras = {player: CameraWatch(behavior.name, behavior.spec) for player in watched}
        self._watched = ReportLog()
        self._has_new_stretch = False
        self._warned_of_vanishing = False
        self._visits: list[Visit] = []
        self._rows_elsewhere = 0

    @property
    def full(self) -> bool:
        """Whether an on-policy update is due, by what this host knows."""
        return self.behavior.algorithm.on_policy and self.learning.due(self._closed_rows)

    @property
    def has_news(self) -> bool:
        """Whether a meeting would change anything but its statistics. In self-play, every report counts."""
        counted = self._collector.steps or self._visits or self._has_new_stretch or self.behavior.pool
        return bool(counted) or self.learning.needs_attention(self._closed_rows)

    def act(self, reports: list[TeamReport]) -> Chosen:
        """Makes one policy call for each set of weights."""
        by_policy: dict[int, list[TeamReport]] = collections.defaultdict(list)
        for report in reports:
            if report.decisions:
                by_policy[id(self._opponent(report))].append(report)
        chosen: Chosen = {}
        for alike in by_policy.values():
            opponent = self._opponent(alike[0])
            collector = self._opponents if opponent else self._collector
            memories = [collector.memories(report) for report in alike] if collector.store.memory_size else []
            decisions = [report.decisions for report in alike]
            policy = opponent or self.behavior.learner.state.policy
            results = self._actor.act(policy, decisions, memories, self.behavior.steps.progress)
            chosen |= {report.side: result for report, result in zip(alike, results, strict=True)}
        return chosen

    def collect(self, reports: list[TeamReport], chosen: Chosen) -> None:
        """Records the reports, and the actions that were chosen in answer."""
        for report in reports:
            self._collect_team(report, chosen.get(report.side))
        if self._opponents.closed_rows > _MOST_OPPONENT_ROWS:
            self._opponents.take_closed()
            self._opponents.sweep()
        if self._collector.abandoned and not self._warned_of_vanishing:
            self._warned_of_vanishing = True
            logger.warning(
                f"{self._collector.abandoned} agents of {self.behavior.name} have long been silent without ending "
                "their episodes, so their last steps are dropped. Call EndEpisode before an agent stops deciding."
            )

    def take_tally(self) -> Tally:
        """Returns what this host has seen since the last call."""
        tally = Tally(
            steps=self._collector.take_steps(),
            opponent_steps=self._opponents.take_steps(),
            closed_rows=self._collector.closed_rows,
            visits=self._visits,
            statistics=self.behavior.metrics.statistics.take_local(),
        )
        self._visits = []
        self._has_new_stretch = False
        return tally

    def merge_tallies(self, tallies: list[Tally], *, count_steps: bool) -> None:
        """Every host merges all tallies in the same order, so all keep the same counts, lessons and ratings."""
        for tally in tallies:
            self.behavior.metrics.statistics.merge(tally.statistics)
            for player, team, turn, sent in tally.visits:
                endings = sent and Endings(Episodes(*sent[0]), *sent[1:])  # Another host's arrive as lists.
                self._merge_visit(Visit(player, team, turn, endings))
            self._league.count_opponent_steps(self.behavior.name, tally.opponent_steps)
        self._rows_elsewhere = sum(tally.closed_rows for tally in tallies) - self._collector.closed_rows
        if count_steps:
            self.behavior.advance(sum(tally.steps for tally in tallies))

    def learn_if_due(self, timers: Timers) -> None:
        if self.learning.needs_attention(self._closed_rows):
            with timers("learn"):
                self.learning.attend(self._closed_rows)
            self._rows_elsewhere = 0

    def drop(self, player: int) -> None:
        """Forgets the open episodes of a player that has gone or is being reset."""
        self.quarantine.drop(player)
        self._collector.drop(player)
        self._opponents.drop(player)
        self._watched.drop(player)

    @property
    def _closed_rows(self) -> int:
        """Their number on all hosts together."""
        return self._collector.closed_rows + self._rows_elsewhere

    def _opponent(self, report: TeamReport) -> Policy | None:
        return self._league.opponent(self.behavior.name, report.team)

    def _collect_team(self, report: TeamReport, choice: tuple[np.ndarray, Decision] | None) -> None:
        learns = not self._opponent(report)
        collector = self._collector if learns else self._opponents
        if report.spoiled:
            report, choice = self._set_aside(collector, report, choice)
        endings = collector.record(report, choice)
        if endings or self.behavior.pool:
            self._visits.append(Visit(self._cluster.number(report.player), report.team, report.turn, endings))
        if learns and (wanted := self.behavior.steps_to_watch):
            self._watch(report, choice, wanted)
        if choice and learns:
            entropy = choice[1].entropy
            self.behavior.metrics.statistics.add_local(statistics.ENTROPY, entropy[np.isfinite(entropy)])
            if report.player in self._cameras:
                self._cameras[report.player].record(report.decisions)

    def _watch(self, report: TeamReport, choice: tuple[np.ndarray, Decision] | None, wanted: int) -> None:
        action = choice[1].env_action if choice else None
        entropy = choice[1].entropy if choice else None
        if report.spoiled and any(agents.any() for agents in report.spoiled):
            self._watched.drop(report.player)  # Some agents are missing, and their next sightings must not pair up.
        self._watched.record(report.side, report.decisions, report.terminals, action, entropy)
        if self._watched.rows >= wanted:
            agents = self._watched.agents * self._cluster.size
            if steps := self._watched.take():
                self.behavior.record_stretch(steps, agents)
                self._has_new_stretch = True

    def _set_aside(self, collector: Collector, report: TeamReport, choice: Any) -> tuple[TeamReport, Any]:
        """Forgets the spoiled agents. One whose new episode is spoiled may have ended a sound one, which is kept."""
        deciding, ending = report.spoiled
        midway = np.setdiff1d(report.decisions.agent_id[deciding], report.terminals.agent_id)
        collector.forget(report, [*midway.tolist(), *report.terminals.agent_id[ending].tolist()])
        return sound_part(report, choice)

    def _merge_visit(self, visit: Visit) -> None:
        behavior = self.behavior
        if elos := self._league.record(behavior.name, *visit):
            behavior.metrics.statistics.add(statistics.ELO, elos)
        endings = visit.endings
        if not endings or self._league.opponent(behavior.name, visit.team):
            return
        behavior.record_episodes(endings.totals, endings.mate_reward)
        group_rewards = endings.totals.group_reward[endings.group_ended & endings.grouped]
        if len(group_rewards):
            behavior.metrics.statistics.add(statistics.GROUP_REWARD, group_rewards, statistics.Method.HISTOGRAM)
