"""The live lines at the bottom of a terminal: progress, speed, the return's trend, and what is being waited for."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.monitoring
from rich import progress
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

NOTICEABLE_SECONDS = 1.0  # A shorter wait is not shown.
FIRST_AGENTS = "Waiting for a scene to connect and send its agents"
PLAYER = "Waiting for a player"
_POINTS = 12
_BLOCKS = "▁▂▃▄▅▆▇█"
_PLAIN_BLOCKS = "_.-=*#"  # For a console that cannot show the others.
_COMPILING = "/jax/core/compile/"  # The names of JAX's events for tracing, lowering and compiling begin so.


class Trend:
    """The mean returns of up to `_POINTS` equal groups of episodes, which cover all so far."""

    def __init__(self) -> None:
        self.means: list[float] = []
        self._group_size = 4
        self._count = 0
        self._total = 0.0

    def add(self, returns: list[float]) -> None:
        self._count += len(returns)
        self._total += sum(returns)
        if self._count < self._group_size:
            return
        means = [*self.means, self._total / self._count]
        self._count = 0
        self._total = 0.0
        if len(means) == 2 * _POINTS:
            means = [(first + second) / 2 for first, second in zip(means[::2], means[1::2], strict=True)]
            self._group_size *= 2
        self.means = means  # The console's thread may be reading the old list.

    def describe(self, blocks: str = _BLOCKS) -> str:
        means = [mean for mean in self.means if math.isfinite(mean)]
        if not means:
            return ""
        shown = means[:: -1 - len(means) // (_POINTS + 1)][::-1]
        lowest = min(shown)
        height = max(shown) - lowest or 1
        line = "".join(blocks[round((mean - lowest) / height * (len(blocks) - 1))] for mean in shown)
        return f"return {line} {means[-1]:,.4g}"


class ProgressRow(NamedTuple):
    name: str
    done: int
    total: int | None
    trend: Trend | None = None


class _RateColumn(progress.ProgressColumn):
    def __init__(self, unit: str) -> None:
        super().__init__()
        self._unit = unit

    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.speed:,.0f} {self._unit}/s" if task.speed else "")


class LiveConsole:
    """Shows nothing unless standard output is a terminal. Log lines appear above it.

    It asks for its `rows`, and for what is `awaited`, from a thread of its own. So it costs the stepping nothing, and
    stays alive while that is held up.
    """

    def __init__(
        self, rows: Callable[[], list[ProgressRow]], awaited: Callable[[], str | None], unit: str = "steps"
    ) -> None:
        self._rows = rows
        self._awaited = awaited
        self._console = Console(soft_wrap=True)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            _RateColumn(unit),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[trend]}", markup=False),
            console=self._console,
            speed_estimate_period=120,
        )
        self._tasks: dict[str, progress.TaskID] = {}
        self._compilations = 0  # Those in progress.
        self._waiting_for: str | None = None
        self._waiting_since = 0.0
        self._closing = contextlib.ExitStack()

    def open(self) -> None:
        if not (self._console.is_terminal and self._console.file.isatty()):  # FORCE_COLOR sets only the first.
            return
        jax.monitoring.register_scalar_listener(self._note_beginning)
        self._closing.callback(jax.monitoring.unregister_scalar_listener, self._note_beginning)
        jax.monitoring.register_event_duration_secs_listener(self._note_end)
        self._closing.callback(jax.monitoring.unregister_event_duration_listener, self._note_end)
        live = Live(
            console=self._console,
            get_renderable=self.render,
            refresh_per_second=2,
            transient=True,
            redirect_stderr=Console(stderr=True).is_terminal,
        )
        live.start(refresh=True)
        self._closing.callback(live.stop)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The terminal may be gone.
            self._closing.close()

    def render(self) -> RenderableType:
        plain = self._console.legacy_windows or self._console.options.ascii_only
        for name, done, total, trend in self._rows():
            if name not in self._tasks:
                self._tasks[name] = self._bars.add_task(name, total=total, completed=done, trend="")
            words = trend.describe(_PLAIN_BLOCKS if plain else _BLOCKS) if trend else ""
            self._bars.update(self._tasks[name], completed=done if total is None else min(done, total), trend=words)
        return Group(self._bars.get_renderable(), *self._status())

    def _status(self) -> list[Text]:
        waiting_for = "Compiling" if self._compilations > 0 else self._awaited()
        if waiting_for != self._waiting_for:
            self._waiting_for = waiting_for
            self._waiting_since = time.monotonic()
        if not waiting_for:
            return []
        return [Text(f"{waiting_for}... {time.monotonic() - self._waiting_since:.0f} s", style="dim")]

    def _note_beginning(self, event: str, value: float, **_: Any) -> None:
        self._compilations += event.startswith(_COMPILING)

    def _note_end(self, event: str, duration_secs: float, **_: Any) -> None:
        self._compilations = max(0, self._compilations - event.startswith(_COMPILING))
