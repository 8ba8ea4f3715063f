"""The live lines on a terminal, and what is said while a command waits."""

import io
import re
import sys

import jax
import pytest

import jaxagents
from jaxagents.metrics.progress import LiveConsole, ProgressRow, Trend
from tests.findings import scenes

TINY = {"network_settings": {"hidden_units": 8, "num_layers": 1}, "max_steps": 200}


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True

    @property
    def words(self):
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", self.getvalue())


def shown(monkeypatch, rows, awaited=None, meanwhile=lambda console: None):
    """Returns all that a terminal is sent. The console draws itself once more as it closes."""
    monkeypatch.setattr(sys, "stdout", Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    console = LiveConsole(lambda: rows, lambda: awaited)
    console.open()
    meanwhile(console)
    console.close()
    return sys.stdout.words


def test_a_terminal_shows_progress_the_trend_and_what_is_awaited(monkeypatch):
    trend = Trend()
    for mean in (0, 7, 3.5):
        trend.add([mean] * 4)
    words = shown(monkeypatch, [ProgressRow("[bold]Kart", 300, 900, trend)], "Waiting for a player")
    assert "[bold]Kart" in words and "300/900" in words and "Waiting for a player... 0 s" in words
    assert trend.describe("abc") == "return acb 3.5"
    assert "return ▁█▅ 3.5" in words or "return _#- 3.5" in words  # An old console of Windows has no blocks.


def test_a_compilation_is_named_while_it_lasts(monkeypatch):
    statuses = []

    def compile_something(console):
        def traced(x):
            statuses.append(str(console.render().renderables[-1]))
            return x

        jax.jit(traced)(1.0)
        statuses.append(str(console.render().renderables[-1]))

    shown(monkeypatch, [], "Waiting for a player", compile_something)
    assert statuses == ["Compiling... 0 s", "Waiting for a player... 0 s"]
    assert len(LiveConsole(list, lambda: None).render().renderables) == 1


def test_a_steady_rise_uses_each_height_in_turn():
    trend = Trend()
    for level in range(100):
        trend.add([level])
    assert trend.describe("abcdefghijkl") == "return abcdefghijkl 91.5"


def test_a_pipe_gets_no_live_lines_even_where_colours_are_forced(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    console = LiveConsole(lambda: [ProgressRow("Kart", 3, 9)], lambda: "Waiting for a player")
    console.open()
    console.close()
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("episodes", [4, 50, 9000])
def test_the_trend_covers_the_whole_run_in_few_characters(episodes):
    trend = Trend()
    for index in range(episodes):
        trend.add([index / episodes])
    _, line, last = trend.describe().split()
    assert len(line) <= 12 and list(line) == sorted(line)
    assert float(last) > 0.35 and trend.means[0] < 0.4


def test_an_evaluation_says_that_an_episode_may_never_end(capsys):
    class Slow(scenes.Forever):
        agents, max_step = 1, 5100

    run = jaxagents.learn({"default_settings": TINY}, scenes.Courier())
    assert len(jaxagents.evaluate(run, Slow(), episodes=1).returns) == 1
    assert capsys.readouterr().err.count("An episode of Courier has lasted 5,001 decisions, and 0 of 1") == 1
