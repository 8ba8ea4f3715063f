"""Running trials in processes of their own, several at once."""

import collections
import concurrent.futures
import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

from jaxagents.env.unity.process import APART
from jaxagents.tuning.trial import Job

_MARK = "@trial "
_POLL_SECONDS = 0.2  # On Windows, Ctrl-C does not end a wait that has no limit.
_TAIL_LINES = 3


class Outcome(NamedTuple):
    """A trial that has neither a score nor an error was stopped, or was not to be scored."""

    score: float | None = None
    error: str | None = None


class Interrupted(Exception):
    """The study is ending, so the trial has no outcome."""


class Workers:
    """Each has a slot, from which the ports of its players follow."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._lock = threading.Lock()
        self._processes: set[subprocess.Popen[str]] = set()
        self._ending = False

    def in_each_slot(self, work: Callable[[int], None]) -> None:
        """Calls `work(slot)` in a thread for each. On any error, or Ctrl-C, it ends all trials and raises that."""
        with concurrent.futures.ThreadPoolExecutor(self.count, "jaxagents-trial") as threads:
            try:
                waiting = {threads.submit(work, slot) for slot in range(self.count)}
                while waiting:
                    done, waiting = concurrent.futures.wait(waiting, _POLL_SECONDS)
                    for each in done:
                        each.result()
            except BaseException:
                self._end_all()
                raise

    def run(self, job: Job, goes_on: Callable[[int, float], bool] = lambda *_: True) -> Outcome:
        """Waits for one trial, and stops it if `goes_on` says no to one of its reports."""
        process = self._start()
        assert process.stdin and process.stdout
        outcome = None
        tail: collections.deque[str] = collections.deque(maxlen=_TAIL_LINES)
        try:
            with contextlib.suppress(OSError), process.stdin:  # It may have died at once.
                json.dump({"parent": os.getpid(), "mark": _MARK, "job": job._asdict()}, process.stdin)
            for line in filter(str.strip, process.stdout):
                if not line.startswith(_MARK):
                    tail.append(line.strip())
                elif "part" not in (message := json.loads(line.removeprefix(_MARK))):
                    outcome = Outcome(**message)
                elif not goes_on(message["part"], message["value"]):
                    return Outcome()
            process.wait()
        finally:
            process.kill()
            process.wait()
            process.stdout.close()
            with self._lock:
                self._processes.remove(process)
        if self._ending and not outcome:
            raise Interrupted
        return outcome or Outcome(error=f"It exited with status {process.returncode}, after: {' '.join(tail)}")

    def _start(self) -> subprocess.Popen[str]:
        with self._lock:
            if self._ending:
                raise Interrupted
            process = subprocess.Popen(
                [sys.executable, "-m", "jaxagents.commands.trial"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
                encoding="utf-8",
                errors="replace",
                **APART,
            )
            self._processes.add(process)
            return process

    def _end_all(self) -> None:
        with self._lock:
            self._ending = True
            for process in self._processes:
                process.kill()
