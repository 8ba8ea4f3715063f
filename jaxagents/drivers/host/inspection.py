"""Playing a scene at random for a moment, to see what it is like."""

from typing import NamedTuple

import numpy as np

from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.settings import RunSettings
from jaxagents.drivers.host.arrivals import Arrival, population_of, specs_by_behavior
from jaxagents.env.base_env import DecisionSteps, TerminalSteps
from jaxagents.env.source import Report, Source, require_finite, split_team
from jaxagents.errors import JaxAgentsError
from jaxagents.findings.finding import Finding
from jaxagents.findings.portrait import Portrait
from jaxagents.findings.transitions import ReportLog
from jaxagents.findings.watch import LONGEST_STRETCH, Watch
from jaxagents.inference.stepping import Stepper
from jaxagents.metrics.progress import ProgressRow
from jaxagents.metrics.statistics import Episodes
from jaxagents.specs import ActionSpec, ActionTuple, BehaviorSpec
from jaxagents.training import sources
from jaxagents.training.assemble import assemble
from jaxagents.training.auto.choice import choose
from jaxagents.training.auto.rules import Population
from jaxagents.training.entries import entry_for
from jaxagents.training.sources import Given

USUAL_STEPS = 6000
USUAL_SECONDS = 20.0
_FEWEST_DECISIONS = 50  # Of each agent, however many there are.


class Inspected(NamedTuple):
    """What has been seen of one behavior."""

    spec: BehaviorSpec
    population: Population
    settings: BehaviorSettings  # With what auto would choose.
    steps: int
    portrait: Portrait | None
    findings: list[Finding]


def inspect_scene(
    settings: RunSettings, typed: set[str], steps: int | None = None, env: Given = None
) -> dict[str, Inspected]:
    """Plays so many steps of each behavior. By default it plays a few thousand, or stops early if that takes long."""
    sources.check_parameters(settings, env)
    sources.mention_unused(settings, env, typed)
    players = 1 if sources.in_process(settings, env) else settings.env_settings.num_envs
    inspection = _Inspection(settings, steps, players)
    with sources.open_source(settings, env, typed, logs=None) as source:
        inspection.play(source)
    if inspection.stepper.stop.terminated:
        raise SystemExit(0)
    if not inspection.behaviors:
        raise JaxAgentsError("It was stopped before any agent had asked for a decision, so nothing was seen.")
    return {name: behavior.result() for name, behavior in inspection.behaviors.items()}


def random_actions(spec: ActionSpec, decisions: DecisionSteps, generator: np.random.Generator) -> ActionTuple:
    """Draws uniformly from what the masks allow."""
    count = len(decisions)
    choices = np.zeros((count, spec.discrete_size), np.int32)
    for branch, size in enumerate(spec.discrete_branches):
        forbidden = decisions.action_mask[branch] if decisions.action_mask else False
        choices[:, branch] = np.argmax(generator.random((count, size)) - forbidden, axis=1)
    return ActionTuple(generator.uniform(-1, 1, (count, spec.continuous_size)), choices)


class _RandomBehavior:
    """Answers one behavior's agents, and shows all their steps and episodes to a `Watch`."""

    def __init__(
        self, name: str, spec: BehaviorSpec, population: Population, entry: BehaviorSettings, run: RunSettings
    ):
        self.spec = spec
        self.population = population
        self.steps = 0
        self._settings = choose(name, entry, spec, population, run).settings
        assemble(name, spec, self._settings)  # It refuses what training would.
        self._watch = Watch(
            name,
            spec,
            self._settings,
            agents=population.agents,
            training=False,
            untrained=True,
            has_parameters=bool(run.environment_parameters),
            competes=population.competes,
        )
        self._generator = np.random.default_rng(run.env_settings.seed)
        self._log = ReportLog()
        self._open_episodes: dict[tuple[int, int, int], list[float]] = {}  # The return and the length of each.

    def answer(self, side: tuple[int, int], decisions: DecisionSteps, terminals: TerminalSteps) -> ActionTuple:
        action = random_actions(self.spec.action_spec, decisions, self._generator)
        self._log.record(side, decisions, terminals, action, np.zeros(len(decisions)))
        self.steps += len(decisions)
        self._follow_episodes(side, decisions, terminals)
        if self._log.rows >= LONGEST_STRETCH:
            self._hand_over()
        return action

    def result(self) -> Inspected:
        self._hand_over()
        portrait = Portrait.of(self._watch.evidence)
        return Inspected(
            self.spec, self.population, self._settings, self.steps, portrait, self._watch.findings(self.steps)
        )

    def _hand_over(self) -> None:
        is_a_scrap = self._watch.evidence.first_stretch and self._log.rows < LONGEST_STRETCH // 8
        if not is_a_scrap and (steps := self._log.take()):
            self._watch.add_steps(self.steps, steps)

    def _follow_episodes(self, side: tuple[int, int], decisions: DecisionSteps, terminals: TerminalSteps) -> None:
        ended = []
        for agent, reward in zip(terminals, (terminals.reward + terminals.group_reward).tolist(), strict=True):
            if totals := self._open_episodes.pop((*side, agent), None):
                ended.append((totals[0] + reward, totals[1]))
        for agent, reward in zip(decisions, (decisions.reward + decisions.group_reward).tolist(), strict=True):
            totals = self._open_episodes.setdefault((*side, agent), [0.0, 0])
            totals[0] += reward if totals[1] else 0  # A reward that comes with the first decision pays no action.
            totals[1] += 1
        if ended:
            returns, lengths = np.transpose(ended)
            self._watch.add_episodes(self.steps, Episodes(returns, np.zeros_like(returns), lengths), lessons={})


class _Inspection:
    def __init__(self, settings: RunSettings, steps: int | None, players: int) -> None:
        self.behaviors: dict[str, _RandomBehavior] = {}
        self.stepper = Stepper(self._progress, "steps")
        self._settings = settings
        self._steps = steps
        self._players = players
        self._teams: set[str] = set()

    def play(self, source: Source) -> None:
        self.stepper.run(source, self._settings, lambda report: self._act(source, report), self._has_seen_enough)

    def _wanted(self, behavior: _RandomBehavior) -> int:
        return self._steps or max(USUAL_STEPS, _FEWEST_DECISIONS * behavior.population.agents)

    def _has_seen_enough(self) -> bool:
        """A behavior that has fallen silent is not waited for beyond the usual time, even if steps were asked for."""
        done = [behavior.steps >= self._wanted(behavior) for behavior in self.behaviors.values()]
        out_of_time = self.stepper.seconds_played > USUAL_SECONDS and (not self._steps or any(done))
        return bool(done) and (all(done) or out_of_time)

    def _progress(self) -> list[ProgressRow]:
        return [ProgressRow(name, each.steps, self._wanted(each)) for name, each in list(self.behaviors.items())]

    def _act(self, source: Source, report: Report) -> dict[str, ActionTuple]:
        if report.steps.keys() - self._teams:
            self._admit(source, report)
        actions = {}
        for team, (decisions, terminals) in report.steps.items():
            require_finite(team, source.behavior_specs[team], decisions, terminals)
            name, team_id = split_team(team)
            action = self.behaviors[name].answer((report.player, team_id), decisions, terminals)
            if decisions:
                actions[team] = action
        return actions

    def _admit(self, source: Source, report: Report) -> None:
        new_teams = sorted(report.steps.keys() - self._teams)
        arrivals = [
            Arrival.of(team, source.behavior_specs[team], report.steps[team], self._players) for team in new_teams
        ]
        specs = specs_by_behavior(arrivals, {name: behavior.spec for name, behavior in self.behaviors.items()})
        for name in [name for name in specs if name not in self.behaviors]:
            entry = entry_for(name, list(specs), self._settings)
            population = population_of(name, arrivals, self._teams)
            self.behaviors[name] = _RandomBehavior(name, specs[name], population, entry, self._settings)
        self._teams.update(new_teams)
