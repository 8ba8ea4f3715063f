"""What the findings cost a run, in time and in memory, and what its report costs."""

import gc
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import FrameType
from typing import Any, Self

import psutil

import jaxagents
from benchmarks.bench import Bench, table
from jaxagents.config.load import builtin_config, load_settings
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.builtin import TASKS

_SAMPLING_SECONDS = 0.002
_FILES = ("/jaxagents/findings/", "/training/diagnosis.py", "/device/glimpse.py")
_SHORT_RUNS = [
    ("gRPC", "3DBall"),
    ("gRPC", "GridWorld"),
    ("host", "Basic"),
    ("host", "3DBall"),
    ("device", "3DBall"),
]
_LONG_RUN = 10_000_000


class _Sampler:
    """Adds up the time that the main thread spends in the findings.

    Two runs differ by far more than the findings cost, so a run with them cannot be compared with one without.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._seconds_inside = 0.0
        self._last_sample = time.perf_counter()

    def __enter__(self) -> Self:
        signal.signal(signal.SIGALRM, self._sample)
        signal.setitimer(signal.ITIMER_REAL, _SAMPLING_SECONDS, _SAMPLING_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)

    @property
    def share(self) -> float:
        return self._seconds_inside / self._seconds

    def _sample(self, _signal: int, frame: FrameType | None) -> None:
        """A signal waits for a call into C to return, so each sample stands for all the time since the last."""
        now = time.perf_counter()
        elapsed = now - self._last_sample
        self._last_sample = now
        while frame and not any(part in frame.f_code.co_filename for part in _FILES):
            frame = frame.f_back
        if frame:
            self._seconds_inside += elapsed
        if self._seconds_inside:  # The findings begin with the first agents, so starting up is left out.
            self._seconds += elapsed


def _config(task: str, **changes: Any) -> dict[str, Any]:
    config = load_settings(builtin_config(task)).model_dump()
    config["behaviors"][task] |= changes
    return config


def _share_of_findings(driver: str, task: str, scale: float) -> list[str]:
    steps = round(scale * _config(task)["behaviors"][task]["max_steps"])
    envs = {"gRPC": f"player:{task}", "device": f"builtin:{task}"}
    env = envs.get(driver) or BuiltinEnvironment(TASKS[task])
    with tempfile.TemporaryDirectory() as folder, _Sampler() as sampler:
        jaxagents.learn(_config(task, max_steps=steps), env, results_dir=folder, seed=1)
    return [f"`{task}`", driver, f"{steps:,}", f"{sampler.share:.1%}"]


def _long_run(steps: int) -> list[str]:
    """Trains CartPole with a thousand summaries, and then times the command that reports it."""
    megabytes = []

    def note_memory(summary: jaxagents.Summary) -> None:
        megabytes.append(psutil.Process().memory_info().rss / 1e6)

    gc.collect()
    config = _config("CartPole", max_steps=steps, summary_freq=steps // 1000)
    with tempfile.TemporaryDirectory() as folder:
        with _Sampler() as sampler:
            run = jaxagents.learn(config, "builtin:CartPole", callbacks=[note_memory], results_dir=folder, seed=1)
        page = Path(folder, "report.html")
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "jaxagents", "report", run.folder, "-o", page], check=True)
        seconds = time.perf_counter() - started
        memory = f"{megabytes[len(megabytes) // 10]:.0f}; {megabytes[-1]:.0f}"
        return [f"{steps:,}", f"{sampler.share:.1%}", memory, f"{seconds:.1f}", f"{page.stat().st_size / 1e6:.2f}"]


def findings(bench: Bench) -> str:
    shares = [_share_of_findings(driver, task, bench.scale) for driver, task in _SHORT_RUNS]
    heads = "Steps", "Findings' share", "MB after a tenth; at the end", "The report's seconds", "Its MB"
    tables = (
        table(["Task", "Driver", "Steps", "Findings' share"], shares),
        table(heads, [_long_run(round(bench.scale * _LONG_RUN))]),
    )
    return "\n\n".join(tables)
