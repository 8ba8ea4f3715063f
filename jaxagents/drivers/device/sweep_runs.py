"""The books of a sweep's runs. They keep their states and their statistics, and write nothing."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.learning import SKIPPED, LearnerState
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.drivers.device.loop import Changes
from jaxagents.drivers.device.opponents import DeviceLeague
from jaxagents.drivers.device.program import Iteration, RolloutState, RoundInputs
from jaxagents.drivers.device.rollout import Trace
from jaxagents.drivers.device.statistics import episodes_in, record_steps
from jaxagents.drivers.device.sweep import SweepProgram, of_run, stack_runs
from jaxagents.log import logger, silenced
from jaxagents.metrics.behavior_metrics import BehaviorMetrics
from jaxagents.metrics.sinks import asks_to_stop
from jaxagents.metrics.statistics import Statistics
from jaxagents.metrics.timers import Timers
from jaxagents.runtime.stop_request import StopRequest
from jaxagents.selfplay.league import Contestant, Contestants
from jaxagents.selfplay.pool import Pool
from jaxagents.training.assemble import Recipe, coefficients_at, follows_episodes, progress_at
from jaxagents.training.episode_length import EpisodeLength

RETURN = "Return"  # An agent's own reward plus its group's.
_WHOLE = slice(None)


class SweepSummary(NamedTuple):
    """What a sweep's callback is told of one run. It begins as a `Summary` does."""

    behavior: str
    step: int
    values: dict[str, float]  # By TensorBoard tag.
    run: int
    settings: dict[str, Any]  # Its seed, and its value of each swept key.


class Member:
    """One behavior in one run."""

    def __init__(self, name: str, settings: BehaviorSettings, recipe: Recipe) -> None:
        self.settings = settings
        self.recipe = recipe
        self.step = 0
        self.gradient_steps = 0
        self.skipped_steps = 0.0
        self.finished = settings.max_steps <= 0
        self.episode_length = EpisodeLength()
        self.pool: Pool | None = None
        self.summaries: dict[int, dict[str, float]] = {}  # By the step of the run that was then furthest.
        extrinsic = settings.reward_signals.get("extrinsic")
        strength = extrinsic.strength if extrinsic else None
        self.metrics = BehaviorMetrics(name, Statistics({}), Timers(), recipe.algorithm.streams, strength)

    def coefficients(self, step: int) -> Any:
        return coefficients_at(self.recipe.coefficient_schedule, self.settings, step, self.episode_length)

    def record(self, trace: Trace, metrics: Mapping[str, Any], elos: list[float], *, grouped: bool) -> None:
        episodes, mate_reward = episodes_in(trace, _WHOLE)
        self.metrics.record_episodes(episodes, mate_reward)
        self.metrics.statistics.add(RETURN, episodes.reward + episodes.group_reward)
        self.metrics.record_gammas(self.coefficients(self.step).gamma, follows_episodes(self.settings))
        record_steps(self.metrics, trace, _WHOLE, elos, grouped=grouped)
        self.metrics.record_update({tag: float(value) for tag, value in metrics.items()})
        new_steps = int(trace.valid.sum())
        self.step += new_steps
        self.finished = self.step >= self.settings.max_steps
        self.gradient_steps += int(trace.gradient_steps)
        self.skipped_steps += float(metrics[SKIPPED])
        self.episode_length = self.episode_length.faded().added(new_steps, len(episodes.length))


class SweepRun(NamedTuple):
    choices: dict[str, Any]  # Its seed, and its value of each swept key.
    members: dict[str, Member]  # By behavior.


class SweepRuns:
    """The `Runs` of a sweep. All runs have their summaries, and change teams, at the same rollouts."""

    def __init__(
        self,
        sweep: SweepProgram,
        runs: list[SweepRun],
        states: dict[str, LearnerState],
        demonstrations: Mapping[str, Demonstrations],
        callbacks: Sequence[Callable[[SweepSummary], object]],
        stop: StopRequest,
    ) -> None:
        self.specs = {each.name: each.algorithm.actor.spec for each in sweep.program.behaviors}
        self.demonstrations = demonstrations
        self.states = states
        self._sweep = sweep
        self._runs = runs
        self._callbacks = callbacks
        self._stop = stop
        self._summarized = dict.fromkeys(self.specs, 0)  # The step of each behavior's latest summary.
        for run, contestants in zip(runs, self._contestants(), strict=True):
            for name, contestant in contestants.items():
                member = run.members[name]
                assert member.settings.self_play
                member.pool = Pool(member.settings.self_play, contestant.policy, 0)
        self._leagues = [
            DeviceLeague(sweep.program, _pools(run), contestants, [], run.choices["seed"])
            for run, contestants in zip(runs, self._contestants(), strict=True)
        ]

    @property
    def program(self) -> SweepProgram:
        program = self._sweep.program.with_lineup(self._leagues[0].learning_team, frozenset())
        return dataclasses.replace(self._sweep, program=program)

    def steps_left(self, name: str) -> np.ndarray:
        return np.array([0 if each.finished else each.settings.max_steps - each.step for each in self._members(name)])

    def running(self, rollout: RolloutState) -> np.ndarray:
        unfinished = [not all(member.finished for member in run.members.values()) for run in self._runs]
        return np.array(unfinished) & (not self._stop.made)

    def inputs(self) -> RoundInputs:
        coefficients = {}
        progress = {}
        for name, rows in self._sweep.program.rows.items():
            members = self._members(name)
            coefficients[name] = stack_runs([each.coefficients(each.step + rows) for each in members])
            progress[name] = np.array([progress_at(each.settings, each.step) for each in members], np.float32)
        opponents = [league.draw(each) for league, each in zip(self._leagues, self._contestants(), strict=True)]
        return RoundInputs(self.states, coefficients, progress, stack_runs(opponents))

    def record(self, iteration: Iteration, sound: np.ndarray, keep_update: Mapping[str, np.ndarray]) -> None:
        grouped = self._sweep.program.scene.task.grouped
        for name, kept in keep_update.items():
            if kept.any():
                new = iteration.states[name]
                self.states = self.states | {name: new if kept.all() else _choose(kept, new, self.states[name])}
            for run, member in enumerate(self._members(name)):
                if kept[run]:
                    trace, metrics = of_run((iteration.traces[name], iteration.metrics[name]), run)
                    member.record(trace, metrics, self._leagues[run].rate(name, trace, _WHOLE), grouped=grouped)
                elif sound[run]:
                    member.finished = True
            every = self._members(name)[0].settings.summary_freq
            if self._furthest(name) // every > self._summarized[name] // every:
                self._summarize(name)

    def give_up(self, run: int, message: str) -> None:
        self._finish(run)
        logger.warning(f"The run with {self._runs[run].choices}: {message}")

    def advance(self, iteration: Iteration) -> Changes:
        """All leagues give the same answer, so only the first may print it."""
        changed = False
        for run, (league, contestants) in enumerate(zip(self._leagues, self._contestants(), strict=True)):
            with silenced() if run else contextlib.nullcontext():
                changed = league.advance(of_run(iteration.opponents, run), contestants)
        return Changes(None, changed)

    def conclude(self) -> None:
        """Summarises the steps since the latest summary."""
        for name in self.specs:
            if self._furthest(name) > self._summarized[name]:
                self._summarize(name)

    def _members(self, name: str) -> list[Member]:
        return [run.members[name] for run in self._runs]

    def _furthest(self, name: str) -> int:
        return max(member.step for member in self._members(name))

    def _finish(self, run: int) -> None:
        for member in self._runs[run].members.values():
            member.finished = True

    def _summarize(self, name: str) -> None:
        step = self._summarized[name] = self._furthest(name)
        for index, run in enumerate(self._runs):
            member = run.members[name]
            values = {tag: statistic.scalar for tag, statistic in member.metrics.statistics.take().items()}
            member.summaries[step] = values
            summary = SweepSummary(name, step, dict(values), index, run.choices)
            answers = [callback(summary) for callback in self._callbacks] if values else []
            if any(map(asks_to_stop, answers)):
                self._finish(index)

    def _contestants(self) -> list[Contestants]:
        """Every league is told the furthest run's step, so that all agree on which team learns."""
        names = [each.name for each in self._sweep.program.behaviors if each.self_play]
        policies = jax.device_get({name: self.states[name].policy for name in names})
        standing = {name: (self._furthest(name), bool(self.steps_left(name).any())) for name in names}
        return [
            {name: Contestant(of_run(policies[name], run), *standing[name]) for name in names}
            for run in range(len(self._runs))
        ]


def _pools(run: SweepRun) -> dict[str, Pool]:
    return {name: member.pool for name, member in run.members.items() if member.pool}


@jax.jit
def _choose(take_new: jax.Array, new: LearnerState, old: LearnerState) -> LearnerState:
    def one(take_new: jax.Array, new: LearnerState, old: LearnerState) -> LearnerState:
        return jax.tree.map(lambda a, b: jnp.where(take_new, a, b), new, old)

    return jax.vmap(one)(take_new, new, old)
