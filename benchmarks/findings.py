"""What the findings cost a run, in time and in memory, and what its report costs."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
from unittest import mock

import psutil

import jaxagents
from benchmarks.bench import Bench, table
from jaxagents.config.load import builtin_config, load_settings
from jaxagents.drivers.device.driver import _SingleRun
from jaxagents.drivers.host.behavior import HostBehavior
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.builtin import TASKS
from jaxagents.findings.watch import Watch
from jaxagents.training.diagnosis import Diagnosis

# The calls by which a run feeds and reads its findings. None of them calls another.
_ENTRIES = [
    (HostBehavior, "_watch"),
    (_SingleRun, "_watch"),
    (Watch, "add_episodes"),
    (Diagnosis, "attend"),
    (Diagnosis, "conclude"),
]
_SHORT_RUNS = [("gRPC", "3DBall"), ("gRPC", "GridWorld"), ("host", "Basic"), ("host", "3DBall"), ("device", "3DBall")]
_LONG_RUN = 10_000_000


class _Stopwatch(contextlib.ExitStack):
    """Adds up the time that a run spends in its findings, while it is entered.

    Two runs differ by far more than the findings cost, so a run with them cannot be compared with one without.
    """

    def __enter__(self) -> Self:
        self._seconds = 0.0
        self._first_call = 0.0
        self._last_return = 0.0
        for owner, name in _ENTRIES:
            self.enter_context(mock.patch.object(owner, name, self._timed(getattr(owner, name))))
        return self

    @property
    def share(self) -> float:
        return self._seconds / (self._last_return - self._first_call)

    def _timed(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            self._first_call = self._first_call or started
            result = method(*args, **kwargs)
            self._last_return = time.perf_counter()
            self._seconds += self._last_return - started
            return result

        return timed


def _config(task: str, **changes: Any) -> dict[str, Any]:
    config = load_settings(builtin_config(task)).model_dump()
    config["behaviors"][task] |= changes
    return config


def _share_of_findings(driver: str, task: str, scale: float) -> list[str]:
    steps = round(scale * _config(task)["behaviors"][task]["max_steps"])
    envs = {"gRPC": f"player:{task}", "device": f"builtin:{task}"}
    env = envs.get(driver) or BuiltinEnvironment(TASKS[task])
    with tempfile.TemporaryDirectory() as folder, _Stopwatch() as stopwatch:
        jaxagents.learn(_config(task, max_steps=steps), env, results_dir=folder, seed=1)
    return [f"`{task}`", driver, f"{steps:,}", f"{stopwatch.share:.1%}"]


def _long_run(steps: int) -> list[str]:
    """Trains CartPole with a thousand summaries, and then times the command that reports it."""
    megabytes = []

    def note_memory(summary: jaxagents.Summary) -> None:
        megabytes.append(psutil.Process().memory_info().rss / 1e6)

    config = _config("CartPole", max_steps=steps, summary_freq=steps // 1000)
    with tempfile.TemporaryDirectory() as folder:
        with _Stopwatch() as stopwatch:
            run = jaxagents.learn(config, "builtin:CartPole", callbacks=[note_memory], results_dir=folder, seed=1)
        page = Path(folder, "report.html")
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "jaxagents", "report", run.folder, "-o", page], check=True)
        seconds = time.perf_counter() - started
        memory = f"{megabytes[len(megabytes) // 10]:.0f}; {megabytes[-1]:.0f}"
        return [f"{steps:,}", f"{stopwatch.share:.1%}", memory, f"{seconds:.1f}", f"{page.stat().st_size / 1e6:.2f}"]


def findings(bench: Bench) -> str:
    long_run = _long_run(round(bench.scale * _LONG_RUN))  # It comes first, so that its memory holds no other run's.
    shares = [_share_of_findings(driver, task, bench.scale) for driver, task in _SHORT_RUNS]
    heads = "Steps", "Findings' share", "MB after a tenth; at the end", "The report's seconds", "Its MB"
    tables = (
        table(["Task", "Driver", "Steps", "Findings' share"], shares),
        table(heads, [long_run]),
    )
    return "\n\n".join(tables)
