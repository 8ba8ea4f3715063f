"""What a run's folder tells. Nothing in it is executed or changed, and the run may still be going."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pydantic

from jaxagents.config.load import load_settings
from jaxagents.config.yaml_file import read_yaml
from jaxagents.errors import ConfigError, JaxAgentsError
from jaxagents.findings.finding import Finding
from jaxagents.findings.ledger import read_findings
from jaxagents.findings.portrait import Portrait, read_portraits
from jaxagents.log import logger, silenced
from jaxagents.metrics import curves, jsonl, statistics
from jaxagents.report.time_spent import TimerNode, time_spent
from jaxagents.results.folder import RunFolder, matching_paths
from jaxagents.results.versioned import read_json

MOST_RUNS = 100
RETURN = "Return"  # A column that reports add: the agent's own reward plus its group's.
_ENDINGS = {
    "max_steps": "It ran to max_steps.",
    "target_return": "It reached target_return.",
    "missing_behavior": "It ended without a behavior that it had waited for.",
    "callback": "A callback stopped it.",
    "interrupt": "It was interrupted.",
    "closed_pipe": "It stopped when its output was closed.",
    "environment_stopped": "It ended when the scene stopped.",
}


class _Record(pydantic.BaseModel):
    steps: int
    reward: float | None = None


class _Status(pydantic.BaseModel):
    """An entry of `training_status.json`."""

    checkpoints: list[_Record] = []
    final_checkpoint: _Record | None = None
    best_checkpoint: _Record | None = None


class BestModel(NamedTuple):
    path: str  # Within the run's folder.
    step: int
    mean_return: float


@dataclass(frozen=True)
class StoredRun:
    path: Path
    curves: dict[str, dict[str, np.ndarray]]  # By behavior, and then by tag.
    steps: dict[str, int]
    settings: dict[str, Any]  # Plain data, which is empty if the folder has no configuration.
    findings: list[Finding] | None  # None if its trainer recorded none.
    portraits: dict[str, Portrait]
    best: dict[str, BestModel]
    time_spent: dict[str, float]  # Shares by activity.
    seconds: float | None
    running: bool
    stop_reason: Any
    trainer: str  # Which program wrote it.

    @property
    def state(self) -> str:
        if self.running:
            return "It is still going."
        return _ENDINGS.get(self.stop_reason, "Its folder does not say how it ended, or whether it has.")

    def findings_of(self, behavior: str) -> list[Finding]:
        return [finding for finding in self.findings or () if finding.behavior == behavior]


def read_runs(paths: Iterable[Path]) -> list[StoredRun]:
    """Also takes a folder of runs, and patterns such as `results/kart-*`, which Windows' shells leave as they are.

    A damaged run is an error if it was named, and is otherwise left out with a warning.
    """
    named = list(paths)
    folders = {folder.resolve(): folder for path in named for folder in _run_folders(path)}
    if len(folders) > MOST_RUNS:
        raise JaxAgentsError(f"These are {len(folders)} runs, and a report takes at most {MOST_RUNS}. Name fewer.")
    runs = []
    failures = []
    for folder in folders.values():
        try:
            runs.append(read_run(folder))
        except JaxAgentsError as error:
            if folder in named:
                raise
            failures.append(error)
    if not runs:
        raise failures[0]
    for failure in failures:
        logger.warning(f"{failure} The report leaves out that run.")
    return runs


def read_run(path: Path) -> StoredRun:
    if not path.is_dir():
        raise JaxAgentsError(f"There is no folder {path}. Give a run's folder, such as results/first.")
    folder = RunFolder(path)
    running = folder.is_in_use
    findings = read_findings(folder.findings)
    tables = {unquote(each.name): _table(each) for each in _behavior_folders(path)}
    has_summaries = any(len(table[curves.STEP]) for table in tables.values())
    if not tables and path in _behavior_folders(path.parent):
        raise JaxAgentsError(f"{path} is the folder of one behavior. Give the run's folder, {path.parent}.")
    if not (has_summaries or (tables and (running or findings is not None or folder.status.is_file()))):
        raise JaxAgentsError(
            f"{path} holds no statistics that can be read, so it is empty, damaged, or not a run's folder. "
            "A run has a folder for each behavior, with a metrics.jsonl or TensorBoard's event files."
        )
    status = read_json(folder.status, dict[str, _Status]) or {}
    timers = None if running else read_json(folder.timers, TimerNode)  # Otherwise it is from before this resume.
    return StoredRun(
        path=path,
        curves=tables,
        steps={name: _last_step(table, status.get(name)) for name, table in tables.items()},
        settings=_settings(folder),
        findings=findings,
        portraits=read_portraits(folder.scene),
        best={name: best for name in tables if (best := _best(folder, name, status.get(name)))},
        time_spent=time_spent(timers, tables.values()),
        seconds=timers.total if timers else None,
        running=running,
        stop_reason=timers.metadata.stop_reason if timers else None,
        trainer="jaxagents" if any(path.glob("*/checkpoint.safetensors")) or findings is not None else "ML-Agents",
    )


def _run_folders(path: Path) -> Iterator[Path]:
    for folder in matching_paths(path):
        inner = (
            [] if _behavior_folders(folder) else [each for each in sorted(folder.glob("*")) if _behavior_folders(each)]
        )
        yield from inner or [folder]


def _behavior_folders(run: Path) -> list[Path]:
    files = [*run.glob(f"*/{jsonl.FILE_NAME}"), *run.glob("*/events.out.tfevents.*")]
    return sorted({file.parent for file in files})


def _table(folder: Path) -> dict[str, np.ndarray]:
    table = curves.as_table(jsonl.read_summaries(folder))
    if statistics.REWARD in table:
        table[RETURN] = table[statistics.REWARD] + table.get(statistics.GROUP_REWARD, 0)
    return table


def _last_step(table: Mapping[str, np.ndarray], status: _Status | None) -> int:
    saved = status.final_checkpoint.steps if status and status.final_checkpoint else 0
    return max(saved, int(table[curves.STEP].max(initial=0)))


def _settings(folder: RunFolder) -> dict[str, Any]:
    """Settings that this process does not know, such as a plugin's, are given as they were written."""
    if not folder.configuration.is_file():
        return {}
    with silenced():
        written = read_yaml(folder.configuration)
        try:
            return load_settings(written).model_dump(mode="json")
        except ConfigError:
            return written


def _best(folder: RunFolder, name: str, status: _Status | None) -> BestModel | None:
    """ML-Agents keeps no best, so there it is the best of the checkpoints that are left."""
    if not status:
        return None
    if status.best_checkpoint:
        candidates = [(status.best_checkpoint, folder.best(name))]
    else:
        candidates = [(record, folder.checkpoint(name, record.steps)) for record in status.checkpoints]
    models = [
        BestModel(model.relative_to(folder.path).as_posix(), record.steps, record.reward)
        for record, checkpoint in candidates
        if record.reward is not None and (model := checkpoint.with_suffix(".onnx")).is_file()
    ]
    return max(models, key=lambda model: (model.mean_return, model.step), default=None)
