"""One behavior on the host: acting for its teams, and collecting and learning from those that learn."""

import collections
from typing import Any, NamedTuple

import numpy as np

from jaxagents.algos.batch import Decision
from jaxagents.log import logger
from jaxagents.nets.actor import Policy
from jaxagents.run import statistics
from jaxagents.run.cameras import CameraWatch
from jaxagents.run.collector import Collector, Endings, Episodes, TeamReport
from jaxagents.run.host_acting import HostActor
from jaxagents.run.learner import Learner
from jaxagents.run.off_policy import ReplayLearning
from jaxagents.run.on_policy import OnPolicyLearning
from jaxagents.run.quarantine import Quarantine, sound_part
from jaxagents.run.self_play import League
from jaxagents.run.store import Store
from jaxagents.run.timers import Timers

Chosen = dict[tuple[int, int], tuple[np.ndarray, Decision]]  # By player and team: the joined action mask and decision.
_MOST_OPPONENT_ROWS = 256


class Tally(NamedTuple):
    """What one host has seen of a behavior since the hosts last met."""

    steps: int
    opponent_steps: int
    closed_rows: int
    visits: list[tuple[int, int, int, Endings | None]]  # The player's number among all, its team and its turn.
    statistics: list[Any]


class HostBehavior:
    """All players and teams share its policy, except for the teams that the `league` gives an opponent."""

    def __init__(self, learner: Learner, league: League, agents: int, no_graphics: bool, devices: list[Any]) -> None:
        algorithm, pace, self.learner, self._league = learner.algorithm, learner.pace, learner, league
        store = Store.serving(algorithm)
        if learner.training:
            store.rows.reserve(max(1, min(learner.demand(agents).host_rows, 3 * pace.buffer_size)))
        self._collector = Collector(store, pace.time_horizon, pace.sequence_length)
        # Opponents are followed for their memories and results. Their rows are never read.
        self._opponents = Collector(Store(learner.spec, store.memory_size), time_horizon=1)
        self.learning = (OnPolicyLearning if algorithm.on_policy else ReplayLearning)(learner, self._collector)
        self._actor = HostActor(algorithm, learner.key(learner.own("act")), devices, learner.name)
        self._no_graphics = no_graphics
        self._cameras: dict[int, CameraWatch] = collections.defaultdict(lambda: CameraWatch(learner.name, learner.spec))
        self._warned_of_groups, self._warned_of_vanishing = algorithm.sees_mates, False
        self.quarantine = Quarantine(learner.name, learner.spec)
        self._visits: list[tuple[int, int, int, Endings | None]] = []
        self._rows_elsewhere = 0

    @property
    def full(self) -> bool:
        """Whether an on-policy update is due, by what this host knows."""
        return self.learner.algorithm.on_policy and self.learning.due(self._closed_rows)

    def act(self, reports: list[TeamReport]) -> Chosen:
        """One call for each set of weights."""
        by_policy: dict[int, list[TeamReport]] = collections.defaultdict(list)
        for report in reports:
            if report.decisions:
                by_policy[id(self._opponent(report))].append(report)
        chosen: Chosen = {}
        for alike in by_policy.values():
            opponent, remembers = self._opponent(alike[0]), self._collector.store.memory_size
            collector = self._opponents if opponent else self._collector
            memories = [collector.memories(report) for report in alike if remembers]
            decisions = [report.decisions for report in alike]
            results = self._actor.act(opponent or self.learner.state.policy, decisions, memories)
            chosen |= {report[:2]: result for report, result in zip(alike, results, strict=True)}
        return chosen

    def collect(self, reports: list[TeamReport], chosen: Chosen) -> None:
        learner = self.learner
        for report in reports:
            learns, choice = not self._opponent(report), chosen.get(report[:2])
            collector = self._collector if learns else self._opponents
            if report.spoiled:
                report, choice = self._set_aside(collector, report, choice)
            endings = collector.record(report, choice)
            if endings or learner.pool:
                self._visits.append((learner.cluster.number(report.player), report.team, report.turn, endings))
            if choice and learns:
                learner.statistics.observe(statistics.ENTROPY, choice[1].entropy[np.isfinite(choice[1].entropy)])
                if self._no_graphics and report.player < 2:  # Under --no-graphics-monitor, player 0 renders.
                    self._cameras[report.player].see(report.decisions)
        if self._opponents.closed_rows > _MOST_OPPONENT_ROWS:
            self._opponents.take_closed()
            self._opponents.sweep()
        if self._collector.abandoned and not self._warned_of_vanishing:
            self._warned_of_vanishing = True
            logger.warning(
                f"{self._collector.abandoned} agents of {learner.name} have long been silent without ending their "
                "episodes, so their last steps are dropped. Call EndEpisode before an agent stops deciding."
            )

    def tally(self) -> Tally:
        counts = self._collector.steps, self._opponents.steps, self._collector.closed_rows
        self._collector.steps = self._opponents.steps = 0
        visits, self._visits = self._visits, []
        return Tally(*counts, visits, self.learner.statistics.unshared())

    def hear(self, tallies: list[Tally]) -> None:
        """Every host hears all tallies in the same order, so all keep the same counts, lessons and ratings."""
        learner = self.learner
        for tally in tallies:
            learner.statistics.hear(tally.statistics)
            for player, team, turn, sent in tally.visits:
                endings = sent and Endings(Episodes(*sent[0]), *sent[1:])
                self._league.record(learner, player, team, turn, endings)
                if endings and not self._league.opponent(learner, team):
                    self._record_episodes(endings)
            if learner.pool:
                learner.pool.counters.unswapped_steps += tally.opponent_steps
        self._rows_elsewhere = sum(tally.closed_rows for tally in tallies) - self._collector.closed_rows
        learner.advance(sum(tally.steps for tally in tallies))

    def learn_if_due(self, timers: Timers) -> None:
        if self.learning.needs_attention(self._closed_rows):
            with timers("learn"):
                self.learning.attend(self._closed_rows)
            self._rows_elsewhere = 0

    def drop(self, player: int) -> None:
        self.quarantine.drop(player)
        self._collector.drop(player)
        self._opponents.drop(player)

    @property
    def _closed_rows(self) -> int:
        """On all hosts."""
        return self._collector.closed_rows + self._rows_elsewhere

    def _set_aside(self, collector: Collector, report: TeamReport, choice: Any) -> tuple[TeamReport, Any]:
        """An agent whose new episode is spoiled may have ended a sound one, which recording will close."""
        (deciding, ending), decisions, terminals = report.spoiled, report.decisions, report.terminals
        midway = np.setdiff1d(decisions.agent_id[deciding], terminals.agent_id)
        collector.forget(report, [*midway.tolist(), *terminals.agent_id[ending].tolist()])
        return sound_part(report, choice)

    def _opponent(self, report: TeamReport) -> Policy | None:
        return self._league.opponent(self.learner, report.team)

    def _record_episodes(self, endings: Endings) -> None:
        self.learner.record_episodes(endings.totals, endings.mate_reward)
        group_rewards = endings.totals.group_reward
        if len(ended := group_rewards[endings.group_ended & endings.grouped]):
            self.learner.statistics.add(statistics.GROUP_REWARD, ended, statistics.Method.HISTOGRAM)
        if not self._warned_of_groups and group_rewards.any():
            self._warned_of_groups = True
            logger.warning(
                f"{self.learner.name} gets group rewards, which are added to each member's own. "
                "'trainer_type: poca' is made for groups."
            )
