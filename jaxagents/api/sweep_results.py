"""What a sweep leaves, and the tables, pictures and runs that can be made of it."""

import os
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from jaxagents.algos.learning import LearnerState
from jaxagents.api.evaluation import policy_from_state
from jaxagents.api.loading import load_run
from jaxagents.api.results import Run
from jaxagents.config.block import suggestion
from jaxagents.config.load import load_settings
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.drivers.device.sweep import of_run
from jaxagents.drivers.device.sweep_runs import RETURN, Member, SweepRun
from jaxagents.errors import JaxAgentsError
from jaxagents.inference.jax_policy import JaxPolicy
from jaxagents.log import silenced
from jaxagents.metrics import curves
from jaxagents.metrics.intervals import margin_of_mean
from jaxagents.metrics.jsonl import JsonLinesSink
from jaxagents.metrics.sinks import FullSummary
from jaxagents.metrics.statistics import Method, Statistic
from jaxagents.nets.branches import split_shared_layer
from jaxagents.results import configuration, saving
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import RunFolder, run_folder
from jaxagents.results.notes import EPISODE_LENGTH, POOL
from jaxagents.training.stored_algorithm import checkpoint_of


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """One behavior in R runs, of which each has S summaries.

    Attributes:
        behavior: Which one. It is the task's first, and `of` gives any other.
        settings: A column [R] for `seed` and for each swept key. The seed varies fastest.
        steps: [S], at the end of each rollout that passes a multiple of `summary_freq`, and of the last.
        returns: [R, S], the mean of the episodes that ended since the summary before, or NaN.
        metrics: [R, S] for each TensorBoard tag.
        states: The learners' last states, each array with a first axis of R.
    """

    behavior: str
    settings: dict[str, np.ndarray]
    steps: np.ndarray
    returns: np.ndarray
    metrics: dict[str, np.ndarray] = field(repr=False)
    states: LearnerState = field(repr=False)
    _runs: list[SweepRun] = field(repr=False)
    _all_states: dict[str, LearnerState] = field(repr=False)
    _config: RunSettings = field(repr=False)
    _env: Any = field(repr=False)

    @classmethod
    def collect(
        cls, behavior: str, runs: list[SweepRun], states: dict[str, LearnerState], config: RunSettings, env: Any
    ) -> Self:
        tables = [curves.as_table(run.members[behavior].summaries) for run in runs]
        steps = tables[0][curves.STEP]
        unknown = np.full(len(steps), np.nan)
        tags = sorted({tag for table in tables for tag in table} - {curves.STEP})
        metrics = {tag: np.array([table.get(tag, unknown) for table in tables]) for tag in tags}
        returns = metrics.pop(RETURN, np.tile(unknown, (len(runs), 1)))
        return cls(
            behavior=behavior,
            settings={key: np.array([run.choices[key] for run in runs]) for key in runs[0].choices},
            steps=steps,
            returns=returns,
            metrics=metrics,
            states=states[behavior],
            _runs=runs,
            _all_states=states,
            _config=config,
            _env=env,
        )

    def of(self, behavior: str) -> Self:
        """Returns the results of another behavior of the same runs."""
        if behavior not in self._all_states:
            raise JaxAgentsError(f"Choose a behavior of the sweep: {', '.join(self._all_states)}.")
        return self.collect(behavior, self._runs, self._all_states, self._config, self._env)

    def table(self) -> dict[str, np.ndarray]:
        """Returns columns with a row for each summary of each run. `pandas.DataFrame` takes it."""
        settings = {"run": np.arange(len(self._runs)), **self.settings}
        columns = {key: np.repeat(values, len(self.steps)) for key, values in settings.items()}
        columns[curves.STEP] = np.tile(self.steps, len(self._runs))
        return columns | {tag: values.ravel() for tag, values in {RETURN: self.returns, **self.metrics}.items()}

    def ranking(self, tag: str = RETURN) -> dict[str, np.ndarray]:
        """Returns columns with a row for each choice of the settings, the highest first.

        `mean` is that of the seeds' last values, `margin` is half its 95% interval, and `seeds` counts them.
        """
        values = self._values(tag)
        last = np.array([known[-1] if len(known := row[np.isfinite(row)]) else np.nan for row in values])
        groups = list(self._groups().values())
        finals = [last[runs][np.isfinite(last[runs])] for runs in groups]
        columns = {key: each[[runs[0] for runs in groups]] for key, each in self.settings.items() if key != "seed"}
        columns["mean"] = np.array([each.mean() if len(each) else np.nan for each in finals])
        columns["margin"] = np.array([margin_of_mean(each) if len(each) > 1 else np.nan for each in finals])
        columns["seeds"] = np.array(list(map(len, finals)))
        order = np.argsort(-columns["mean"], kind="stable")
        return {key: each[order] for key, each in columns.items()}

    def plot(self, *tags: str) -> Any:
        """Returns a Matplotlib figure with a panel for each tag: the mean over seeds and its 95% interval."""
        groups = self._groups().items()
        panels = {
            tag: [(label or "all seeds", self.steps, self._values(tag)[runs]) for label, runs in groups]
            for tag in tags or [RETURN]
        }
        return curves.plot(panels)

    def policy(self, run: int) -> JaxPolicy:
        """Returns a run's last policy, which can be evaluated, saved and exported."""
        algorithm = self._run(run).members[self.behavior].recipe.algorithm
        return policy_from_state(algorithm, of_run(self.states, run), self.behavior)

    def save(self, run: int, run_id: str, results_dir: str | os.PathLike[str] = "results") -> Run:
        """Writes a run's folder as `learn` would have left it, but with only its last checkpoint."""
        choices, members = self._run(run)
        flags = {"seed": choices["seed"], "run_id": run_id, "results_dir": os.fspath(results_dir)}
        with silenced():
            settings = load_settings(self._config, flags)
        settings = settings.model_copy(update={"behaviors": {name: each.settings for name, each in members.items()}})
        folder = run_folder(settings.checkpoint_settings)
        if folder.results():
            raise JaxAgentsError(f"{folder.path} already holds a run. Choose another run_id.")
        with folder.claimed():
            configuration.write(folder, settings)
            for name, member in members.items():
                _write_summaries(folder, name, member)
                checkpoint = _checkpoint(name, member, jax.device_get(of_run(self._all_states[name], run)))
                saving.save(folder, checkpoint, None, member.settings.keep_checkpoints)
        return load_run(folder.path, self._env)

    def _run(self, index: int) -> SweepRun:
        if not 0 <= index < len(self._runs):
            raise JaxAgentsError(f"There is no run {index}. The sweep has the runs 0 to {len(self._runs) - 1}.")
        return self._runs[index]

    def _values(self, tag: str) -> np.ndarray:
        known = {RETURN: self.returns, **self.metrics}
        if tag not in known:
            raise JaxAgentsError(f"The sweep has no values of {tag!r}.{suggestion(tag, known) or ' See its metrics.'}")
        return known[tag]

    def _groups(self) -> dict[str, list[int]]:
        """Returns the runs that differ only in their seeds, by a label."""
        groups: dict[str, list[int]] = {}
        for index, run in enumerate(self._runs):
            label = ", ".join(f"{key} {value}" for key, value in run.choices.items() if key != "seed")
            groups.setdefault(label, []).append(index)
        return groups


def _write_summaries(folder: RunFolder, name: str, member: Member) -> None:
    from jaxagents.metrics.tensorboard import TensorBoardSink  # It is slow to import.

    path = folder.summaries(name, watching=False)
    sinks = JsonLinesSink(path, 0), TensorBoardSink(path, 0, dump_yaml(member.settings.model_dump()))
    for sink in sinks:
        for step, values in member.summaries.items():
            means = {
                tag: Statistic(np.array([value]), Method.AVERAGE) for tag, value in values.items() if tag != RETURN
            }
            if means:
                sink.write(FullSummary(name, min(step, member.step), True, 0.0, None, means))
        sink.file.close()


def _checkpoint(name: str, member: Member, state: LearnerState) -> Checkpoint:
    algorithm = member.recipe.algorithm
    checkpoint = checkpoint_of(name, algorithm, state, member.settings.trainer_type)
    arrays = dict(checkpoint.arrays)
    notes = {**checkpoint.notes, EPISODE_LENGTH: list(member.episode_length)}
    if member.pool:
        arrays |= split_shared_layer(member.pool.arrays(), algorithm.actor.spec.action_spec)
        notes[POOL] = member.pool.notes()
    return checkpoint._replace(step=member.step, gradient_steps=member.gradient_steps, arrays=arrays, notes=notes)
