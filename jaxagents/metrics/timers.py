"""Where the time goes, and the last value of each statistic, for `timers.json`."""

import collections
import sys
import time
from typing import Any, Self

from jaxagents.version import __version__


class Timers:
    """Adds up the seconds that the stepping thread spends in each part of a run."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._start_time = time.time()
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._counts = collections.Counter[str]()
        self._open = list[str]()
        self._since = 0.0
        self._gauges: dict[str, dict[str, float]] = {}

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    @property
    def seconds(self) -> dict[str, float]:
        """The seconds of each part until now."""
        self._charge()
        return dict(self._seconds)

    @property
    def current(self) -> tuple[str, float]:
        """The part that is being timed, or "", and for how long it has run without a break. Any thread may ask."""
        return "".join(self._open[-1:]), time.perf_counter() - self._since

    def __call__(self, part: str) -> Self:
        """Times the `with` block that follows. A part inside another takes its time away from that."""
        self._charge()
        self._open.append(part)
        self._counts[part] += 1
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._charge()
        self._open.pop()

    def _charge(self) -> None:
        before = self._since
        self._since = time.perf_counter()
        if self._open:
            self._seconds[self._open[-1]] += self._since - before

    def gauge(self, name: str, value: float) -> None:
        first = {"value": value, "min": value, "max": value, "count": 0}
        gauge = self._gauges.setdefault(name.replace("/", ".").replace(" ", ""), first)
        gauge.update(value=value, min=min(gauge["min"], value), max=max(gauge["max"], value), count=gauge["count"] + 1)

    def tree(self, stop_reason: str | None = None) -> dict[str, Any]:
        seconds = self.seconds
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
                "stop_reason": stop_reason,
            },
            "total": elapsed,
            "count": 1,
            "self": elapsed - sum(seconds.values()),
            "children": {part: {"total": t, "count": self._counts[part], "self": t} for part, t in seconds.items()},
        }
