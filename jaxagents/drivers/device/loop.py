"""The loop of the device driver: one compiled call for each rollout, for one run or for the R runs of a sweep."""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.learning import LearnerState
from jaxagents.drivers.device.rollout import Iteration, RolloutState
from jaxagents.env.source import explain_non_finite
from jaxagents.env.task import Samplers
from jaxagents.log import logger, worth_repeating
from jaxagents.metrics.timers import Timers
from jaxagents.runtime.compiled import call, call_donating
from jaxagents.specs import BehaviorSpec

_MOST_SPOILED_IN_A_ROW = 10


class RoundInputs(NamedTuple):
    """What a program's `iterate` is given, besides the state of the rollout."""

    state: LearnerState
    coefficients: Any
    demonstrations: Demonstrations
    progress: Any


class Runs(Protocol):
    """The host's side of one run or of many. The booleans and counts here are arrays [R], also when R is 1."""

    name: str
    spec: BehaviorSpec
    learning: bool  # False for inference.

    @property
    def steps_left(self) -> np.ndarray:
        """The steps until `max_steps`."""

    def running(self, rollout: RolloutState) -> np.ndarray:
        """Returns which runs want another rollout after this one."""

    def inputs(self, rows: int) -> RoundInputs:
        """Returns them for a rollout of so many rows."""

    def record(self, iteration: Iteration, sound: np.ndarray, keep_update: np.ndarray) -> None:
        """Counts the rollouts that are `sound`, and takes the new state where `keep_update` says so."""

    def give_up(self, run: int, message: str) -> None:
        """Ends a run whose task keeps giving NaN."""

    def change_of_lesson(self) -> tuple[Samplers, bool] | None:
        """Moves the curriculum on. If it has changed, it returns the new samplers and whether to reset the task."""


def run_rollouts(program: Any, runs: Runs, rollout: RolloutState, timers: Timers) -> None:
    """Runs a `DeviceProgram`, or a `SweepProgram` of many, for as long as any run wants it."""
    spoiled_rollouts = _SpoiledRollouts(runs)
    while (running := runs.running(rollout)).any():
        with timers("device"):
            iteration = _iterate(program, runs, rollout)
        rollout = iteration.rollout
        trace = iteration.trace
        finite = trace.finite.reshape(len(running), *trace.finite.shape[-2:])
        spoiled = running & ~finite.all(axis=(1, 2))
        spoiled_rollouts.record(spoiled, finite)
        sound = running & ~spoiled
        # As on the host, a run that has passed `max_steps` takes no further update.
        within_limit = trace.valid.reshape(len(running), -1).sum(axis=1) <= runs.steps_left
        runs.record(iteration, sound, keep_update=sound & within_limit & runs.learning)
        restart = spoiled
        if change := runs.change_of_lesson():
            samplers, reset = change
            rollout = rollout._replace(scene=rollout.scene._replace(samplers=samplers))
            restart = restart | reset
        if restart.any():
            rollout = call_donating(program.restart, restart.reshape(trace.finite.shape[:-2]), rollout)


def _iterate(program: Any, runs: Runs, rollout: RolloutState) -> Iteration:
    """Returns the trace and the metrics in NumPy, and leaves the glimpse and the rest on the device."""
    state, *given = runs.inputs(program.rows)
    if not runs.learning:
        rollout, trace = call(program.watch, state.policy, rollout)
        return Iteration(state, rollout, jax.device_get(trace), {})
    state, rollout, trace, metrics = call_donating(program.iterate, state, rollout, *given)
    fetched, metrics = jax.device_get((trace._replace(glimpse=None), metrics))
    return Iteration(state, rollout, fetched._replace(glimpse=trace.glimpse), metrics)


class _SpoiledRollouts:
    """Warns of rollouts that hold NaN or infinity, and gives up on a run that has nothing else."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._total = 0
        self._in_a_row = np.zeros(len(runs.steps_left), int)

    def record(self, spoiled: np.ndarray, finite: np.ndarray) -> None:
        """`spoiled` is [R], and `finite` is [R, sensors + 2, B]."""
        runs = self._runs
        self._in_a_row = np.where(spoiled, self._in_a_row + 1, 0)
        for run in np.flatnonzero(spoiled).tolist():
            index, agent = np.argwhere(~finite[run])[0]
            fault = explain_non_finite(runs.name, runs.spec, agent, index)
            self._total += 1
            if self._in_a_row[run] == _MOST_SPOILED_IN_A_ROW:
                runs.give_up(run, f"{fault} This has spoiled {_MOST_SPOILED_IN_A_ROW} rollouts, so the run stops.")
            elif worth_repeating(self._total):
                logger.warning(f"{fault} The rollout is dropped ({self._total} so far), and the task is reset.")
