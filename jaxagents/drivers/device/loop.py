"""The loop of the device driver: one compiled call for each rollout, for one run or for the R runs of a sweep."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.drivers.device.program import Iteration, RolloutState, RoundInputs
from jaxagents.env.source import explain_non_finite, split_team
from jaxagents.env.task import Samplers
from jaxagents.log import logger, worth_repeating
from jaxagents.metrics.timers import Timers
from jaxagents.runtime.compiled import call_donating
from jaxagents.specs import BehaviorSpec

_MOST_SPOILED_IN_A_ROW = 10


class Changes(NamedTuple):
    """What the curriculum and the league want before the next rollout."""

    samplers: Samplers | None
    reset: bool


class Runs(Protocol):
    """The host's side of one run or of many. The booleans and counts here are arrays [R], also when R is 1."""

    specs: dict[str, BehaviorSpec]
    demonstrations: Mapping[str, Demonstrations]

    @property
    def program(self) -> Any:
        """The `DeviceProgram` of the next rollout, or a `SweepProgram` of many."""

    def steps_left(self, name: str) -> np.ndarray:
        """Returns a behavior's steps until `max_steps`."""

    def running(self, rollout: RolloutState) -> np.ndarray:
        """Returns which runs want another rollout after this one."""

    def inputs(self) -> RoundInputs:
        """Returns those of the next rollout."""

    def record(self, iteration: Iteration, sound: np.ndarray, keep_update: Mapping[str, np.ndarray]) -> None:
        """Counts the rollouts that are `sound`, and takes a behavior's new state where `keep_update` says so."""

    def give_up(self, run: int, message: str) -> None:
        """Ends a run whose task keeps giving NaN."""

    def advance(self, iteration: Iteration) -> Changes:
        """Moves the curriculum and the league on."""


def run_rollouts(runs: Runs, rollout: RolloutState, timers: Timers) -> None:
    """Plays for as long as any run wants it."""
    spoiled_rollouts = _SpoiledRollouts(runs)
    while (running := runs.running(rollout)).any():
        program = runs.program
        with timers("device"):
            iteration = _fetched(call_donating(program.iterate, runs.inputs(), rollout, runs.demonstrations))
        rollout = iteration.rollout
        traces = iteration.traces
        sides = [*traces.items(), *iteration.opponents.items()]
        finite = [(side, trace.finite.reshape(len(running), *trace.finite.shape[-2:])) for side, trace in sides]
        spoiled = running & ~np.all([each.all(axis=(1, 2)) for _, each in finite], axis=0)
        spoiled_rollouts.record(spoiled, finite)
        sound = running & ~spoiled
        # As on the host, a behavior that has passed `max_steps` takes no further update.
        steps = {name: traces[name].valid.reshape(len(running), -1).sum(axis=1) for name in iteration.states}
        runs.record(iteration, sound, {name: sound & (new <= runs.steps_left(name)) for name, new in steps.items()})
        samplers, reset = runs.advance(iteration)
        if samplers is not None:
            play = rollout.play
            rollout = rollout._replace(play=play._replace(scene=play.scene._replace(samplers=samplers)))
        if (restart := spoiled | reset).any():
            runs_shape = sides[0][1].finite.shape[:-2]
            rollout = call_donating(program.restart, restart.reshape(runs_shape), rollout)


def _fetched(iteration: Iteration) -> Iteration:
    """Brings the traces and the metrics to NumPy, and leaves the glimpses and the rest on the device."""
    without_glimpses = {name: trace._replace(glimpse=None) for name, trace in iteration.traces.items()}
    traces, metrics, opponents = jax.device_get((without_glimpses, iteration.metrics, iteration.opponents))
    traces = {name: trace._replace(glimpse=iteration.traces[name].glimpse) for name, trace in traces.items()}
    return iteration._replace(traces=traces, metrics=metrics, opponents=opponents)


class _SpoiledRollouts:
    """Warns of rollouts that hold NaN or infinity, and gives up on a run that has nothing else."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._total = 0
        self._in_a_row: Any = 0

    def record(self, spoiled: np.ndarray, finite: list[tuple[str, np.ndarray]]) -> None:
        """`spoiled` is [R], and `finite` has [R, sensors + 2, B] for each behavior or team."""
        runs = self._runs
        self._in_a_row = np.where(spoiled, self._in_a_row + 1, 0)
        for run in np.flatnonzero(spoiled).tolist():
            side, values = next((side, values) for side, values in finite if not values[run].all())
            index, agent = np.argwhere(~values[run])[0]
            name = split_team(side)[0]
            fault = explain_non_finite(name, runs.specs[name], agent, index)
            self._total += 1
            if self._in_a_row[run] == _MOST_SPOILED_IN_A_ROW:
                runs.give_up(run, f"{fault} This has spoiled {_MOST_SPOILED_IN_A_ROW} rollouts, so the run stops.")
            elif worth_repeating(self._total):
                logger.warning(f"{fault} The rollout is dropped ({self._total} so far), and the task is reset.")
