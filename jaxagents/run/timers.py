"""Where the time goes, and the last value of each statistic, for `timers.json`."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from jaxagents.version import __version__


class Timers:
    def __init__(self) -> None:
        self._started, self._start_time = time.perf_counter(), time.time()
        self._parts: dict[str, tuple[float, int]] = {}
        self._gauges: dict[str, dict[str, float]] = {}

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    @contextlib.contextmanager
    def __call__(self, part: str) -> Iterator[None]:
        """Times a part of the run. Parts do not nest."""
        started = time.perf_counter()
        yield
        total, count = self._parts.get(part, (0.0, 0))
        self._parts[part] = total + time.perf_counter() - started, count + 1

    def gauge(self, name: str, value: float) -> None:
        first = {"value": value, "min": value, "max": value, "count": 0}
        gauge = self._gauges.setdefault(name.replace("/", ".").replace(" ", ""), first)
        gauge.update(value=value, min=min(gauge["min"], value), max=max(gauge["max"], value), count=gauge["count"] + 1)

    def tree(self) -> dict[str, Any]:
        elapsed = self.elapsed
        return {
            "name": "root",
            "gauges": self._gauges,
            "metadata": {
                "timer_format_version": "0.1.0",
                "start_time_seconds": str(int(self._start_time)),
                "end_time_seconds": str(int(time.time())),
                "python_version": sys.version,
                "command_line_arguments": " ".join(sys.argv),
                "jaxagents_version": __version__,
            },
            "total": elapsed,
            "count": 1,
            "self": elapsed - sum(total for total, _ in self._parts.values()),
            "children": {part: {"total": t, "count": count, "self": t} for part, (t, count) in self._parts.items()},
        }
