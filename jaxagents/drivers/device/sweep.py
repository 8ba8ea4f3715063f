"""Many runs of one task at once: the device driver's program under `vmap`, and the books of its runs."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.learning import SKIPPED, LearnerState
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.drivers.device.loop import RoundInputs
from jaxagents.drivers.device.rollout import DeviceProgram, Iteration, RolloutState
from jaxagents.env.task import Samplers
from jaxagents.log import logger
from jaxagents.runtime.stop_request import StopRequest
from jaxagents.specs import Array, BehaviorSpec
from jaxagents.training.assemble import Recipe, coefficients_at, progress_at
from jaxagents.training.episode_length import EpisodeLength


def stack_runs(trees: Sequence[Any]) -> Any:
    """Joins a pytree of each run into one whose arrays have a first axis of R."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@dataclass(frozen=True)
class SweepProgram:
    """Has the methods of a `DeviceProgram` that the loop calls. All arrays but the demonstrations begin with R."""

    program: DeviceProgram
    swept_fields: tuple[tuple[str, tuple[float, ...]], ...]  # Fields of the algorithm, with a value for each run.

    @property
    def rows(self) -> int:
        return self.program.rows

    def start(self, init_keys: Any, play_keys: Any, samplers: Any) -> tuple[LearnerState, RolloutState]:
        def one(program: DeviceProgram, init_key: jax.Array, play_key: jax.Array, samplers: Samplers) -> Any:
            return program.algorithm.init(init_key), program.start(play_key, samplers)

        return self._map(one, init_keys, play_keys, samplers)

    def iterate(
        self, state: LearnerState, rollout: RolloutState, coefficients: Any, demonstrations: Any, progress: Any
    ) -> Iteration:
        def one(program: DeviceProgram, state: Any, rollout: Any, coefficients: Any, progress: Any) -> Iteration:
            iteration = program.iterate(state, rollout, coefficients, demonstrations, progress)
            return iteration._replace(trace=iteration.trace._replace(glimpse=None))

        return self._map(one, state, rollout, coefficients, progress)

    def restart(self, wanted: Array, rollout: RolloutState) -> RolloutState:
        return self._map(lambda program, *inputs: program.restart(*inputs), wanted, rollout)

    def _map(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Calls `function` for each run, with a program whose algorithm has that run's fields."""

        def one(fields: dict[str, jax.Array], *inputs: Any) -> Any:
            algorithm = dataclasses.replace(self.program.algorithm, **fields)
            return function(dataclasses.replace(self.program, algorithm=algorithm), *inputs)

        return jax.vmap(one)({name: jnp.float32(values) for name, values in self.swept_fields}, *inputs)


class SweepRun(NamedTuple):
    """One run of a sweep."""

    choices: dict[str, Any]  # Its seed, and its value of each swept key.
    settings: BehaviorSettings
    recipe: Recipe


class SweepRuns:
    """The `Runs` of a sweep. They keep their states and their returns, and write nothing."""

    learning = True

    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        runs: list[SweepRun],
        states: LearnerState,
        demonstrations: Demonstrations,
        stop: StopRequest,
    ) -> None:
        self.name = name
        self.spec = spec
        self.states = states
        self.skipped_steps = np.zeros(len(runs))
        self._runs = runs
        self._demonstrations = demonstrations
        self._stop = stop
        self._steps = np.zeros(len(runs), np.int64)
        self._episode_lengths = [EpisodeLength()] * len(runs)
        self._finished = np.zeros(len(runs), bool)
        # For each rollout, the step of the run that was furthest after it, and [2, R]: returns and episodes.
        self._totals: dict[int, np.ndarray] = {}

    @property
    def steps_left(self) -> np.ndarray:
        return self._runs[0].settings.max_steps - self._steps

    def running(self, rollout: RolloutState) -> np.ndarray:
        return ~self._finished & (self.steps_left > 0) & (not self._stop.made)

    def inputs(self, rows: int) -> RoundInputs:
        coefficients = []
        progress = []
        for run, step, length in zip(self._runs, self._steps.tolist(), self._episode_lengths, strict=True):
            coefficients.append(coefficients_at(run.recipe.coefficient_schedule, run.settings, step + rows, length))
            progress.append(progress_at(run.settings, step))
        return RoundInputs(self.states, stack_runs(coefficients), self._demonstrations, np.array(progress, np.float32))

    def record(self, iteration: Iteration, sound: np.ndarray, keep_update: np.ndarray) -> None:
        self._finished |= sound & ~keep_update
        if not keep_update.any():
            return
        self.states = iteration.state if keep_update.all() else _choose(keep_update, iteration.state, self.states)
        trace = iteration.trace
        new_steps = keep_update * np.sum(trace.valid, axis=(1, 2))
        self._steps += new_steps
        self.skipped_steps += np.where(keep_update, iteration.metrics[SKIPPED], 0)
        ended = np.asarray(trace.ended) & keep_update[:, None, None]
        totals = np.stack([np.sum(trace.totals.reward, axis=(1, 2), where=ended), ended.sum(axis=(1, 2))])
        counts = zip(self._episode_lengths, new_steps, totals[1], strict=True)
        self._episode_lengths = [length.faded().added(steps, episodes) for length, steps, episodes in counts]
        furthest = int(self._steps.max())
        self._totals[furthest] = self._totals.get(furthest, 0) + totals

    def give_up(self, run: int, message: str) -> None:
        self._finished[run] = True
        logger.warning(f"The run with {self._runs[run].choices}: {message}")

    def change_of_lesson(self) -> None:
        return None

    def summaries(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the steps [S] of the summaries so far, and the mean returns [R, S]."""
        if not self._totals:
            return np.zeros(0, np.int64), np.zeros((len(self._runs), 0))
        ends = np.array(list(self._totals))
        starts = np.append(0, ends[:-1])
        _, firsts = np.unique(starts // self._runs[0].settings.summary_freq, return_index=True)
        sums, episodes = np.add.reduceat(list(self._totals.values()), firsts).transpose(1, 2, 0)
        return np.append(starts[firsts[1:]], ends[-1]), sums / np.where(episodes, episodes, np.nan)


@jax.jit
def _choose(take_new: jax.Array, new: LearnerState, old: LearnerState) -> LearnerState:
    def one(take_new: jax.Array, new: LearnerState, old: LearnerState) -> LearnerState:
        return jax.tree.map(lambda a, b: jnp.where(take_new, a, b), new, old)

    return jax.vmap(one)(take_new, new, old)
