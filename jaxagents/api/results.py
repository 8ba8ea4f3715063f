"""What training leaves behind, and what can be done with it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.learning import LearnerState
from jaxagents.api.evaluation import Evaluation
from jaxagents.config.block import suggestion
from jaxagents.errors import JaxAgentsError
from jaxagents.findings.finding import Finding
from jaxagents.inference.jax_policy import JaxPolicy
from jaxagents.metrics import curves, statistics
from jaxagents.metrics.jsonl import read_summaries
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.results.folder import RunFolder
from jaxagents.results.saving import export
from jaxagents.runtime.stop_request import StopReason


@dataclass(frozen=True, kw_only=True)
class Run:
    """What `learn` left behind, or `load_run` found. Where a method takes a `behavior`, a run with only one needs none.

    Attributes:
        folder: The run's results.
        steps: How many steps each behavior has taken, earlier sittings included.
        models: Each behavior's ONNX file. Inference writes none.
        stop_reason: Why it ended: `max_steps`, `target_return`, `missing_behavior`, `callback`, `interrupt`,
            `closed_pipe` or `environment_stopped`. From `load_run` it is None if the folder does not say.
        findings: The likely mistakes that training came upon, with the warnings first.
    """

    folder: Path
    steps: dict[str, int]
    models: dict[str, Path]
    stop_reason: StopReason | None
    findings: list[Finding] = field(repr=False, compare=False)
    _algorithm: Callable[[str], Algorithm] = field(repr=False, compare=False)
    _trained_with: dict[str, Algorithm] = field(repr=False, compare=False)  # Empty for a run that was loaded.
    _watching: bool = field(repr=False, compare=False)
    _resume: Callable[[int | None], "Run"] = field(repr=False, compare=False)
    _evaluate: Callable[..., Evaluation] = field(repr=False, compare=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str | None:
        """A notebook shows this, or the plain text if the folder can no longer be read."""
        from jaxagents.report.page import render_summary  # Matplotlib is slow to import.
        from jaxagents.report.stored_run import read_run

        try:
            return render_summary(read_run(self.folder))
        except JaxAgentsError:
            return None

    def metrics(self, behavior: str | None = None) -> dict[str, np.ndarray]:
        """Returns every summary so far, as columns: `step`, and each TensorBoard tag. `pandas.DataFrame` takes it."""
        summaries = RunFolder(self.folder).summaries(self._one(behavior), watching=self._watching)
        return curves.as_table(read_summaries(summaries))

    def plot(self, *tags: str) -> Any:
        """Returns a Matplotlib figure with a panel for each tag, by default the reward, and a curve per behavior."""
        tables = {name: self.metrics(name) for name in self.steps}
        known = {tag for table in tables.values() for tag in table} - {curves.STEP}
        panels = {}
        for tag in tags or [statistics.GROUP_REWARD if statistics.GROUP_REWARD in known else statistics.REWARD]:
            if tag not in known:
                fix = suggestion(tag, known) or " See metrics() for the tags, or lower summary_freq if it has none."
                raise JaxAgentsError(f"The run has no values of {tag!r}.{fix}")
            panels[tag] = [(name, each[curves.STEP], each[tag][None]) for name, each in tables.items() if tag in each]
        return curves.plot(panels)

    def evaluate(self, episodes: int = 100, **options: Any) -> Evaluation:
        """Plays the run's models where it trained. The `options` are those of `jaxagents.evaluate`."""
        return self._evaluate(self, episodes=episodes, **options)

    def export(
        self, path: str | os.PathLike[str], behavior: str | None = None, *, unity_package: str | None = None
    ) -> Path:
        """Writes the latest checkpoint's model, for the version of Unity's package that it trained on or the given."""
        export(self._checkpoint(behavior), Path(path), None if unity_package is None else str(unity_package))
        return Path(path)

    def policy(self, behavior: str | None = None, *, deterministic: bool = False, seed: int = 0) -> JaxPolicy:
        """Loads the latest checkpoint, as `load_policy` does."""
        algorithm = self._trained_with.get(self._one(behavior))
        return JaxPolicy(
            self._checkpoint(behavior), str(self.folder), algorithm, deterministic=deterministic, seed=seed
        )

    def algorithm(self, behavior: str | None = None) -> Algorithm:
        """Returns the algorithm that it trained with, whose pure functions take its `state`."""
        return self._algorithm(self._one(behavior))

    def state(self, behavior: str | None = None) -> LearnerState:
        """Returns the whole state of the latest checkpoint."""
        shapes = jax.eval_shape(self.algorithm(behavior).init, jax.random.PRNGKey(0))
        return jax.device_put(self._checkpoint(behavior).restore_whole(shapes))

    def resume(self, steps: int | None = None) -> "Run":
        """Trains on in the same folder: for so many more steps of each behavior, or else up to `max_steps`."""
        return self._resume(steps)

    def _checkpoint(self, behavior: str | None) -> Checkpoint:
        name = self._one(behavior)
        checkpoint = Checkpoint.read(RunFolder(self.folder).latest(name))
        return checkpoint._replace(actor=self._trained_with[name].actor) if name in self._trained_with else checkpoint

    def _one(self, behavior: str | None) -> str:
        if behavior is None and len(self.steps) == 1:
            return next(iter(self.steps))
        if behavior not in self.steps:
            raise JaxAgentsError(f"Choose a behavior of the run: {', '.join(self.steps) or 'it has none'}.")
        return behavior
