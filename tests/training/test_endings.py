"""When a run ends, and what it then says of why."""

import itertools
import signal
import time

import pytest

import jaxagents
from jaxagents import log
from jaxagents.drivers.device.sweep_runs import SweepRuns
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.source import Report
from jaxagents.results.checkpoint import Checkpoint
from tests.driving import SPEC, TINY, drive, steps
from tests.failures.rogue import Player
from tests.failures.support import train_with
from tests.results.test_results import LATEST, config, train
from tests.support import in_background

SHORT = TINY | {"max_steps": 10}  # Steps count in trajectories of four for each agent.
BOTH = {"behaviors": {"A": SHORT, "B": SHORT}}
SPECS = {"A?team=0": SPEC, "B?team=0": SPEC}


def reports(names, count):
    return [[Report(0, {f"{name}?team=0": steps([0]) for name in names})]] * count


def test_a_listed_behavior_is_waited_for_and_the_finished_one_stands_still(capsys):
    session, _ = drive([*reports("A", 50), *reports("B", 50)], SPECS, BOTH)
    assert {name: behavior.step for name, behavior in session.behaviors.items()} == {"A": 12, "B": 12}
    assert "has not shown B yet, and the other behaviors have finished. Waiting 60 s" in capsys.readouterr().out


@pytest.mark.parametrize("config", [BOTH, {"default_settings": SHORT}])
def test_a_resumed_run_waits_for_a_behavior_that_was_saved_unfinished_and_for_no_other(config, capsys):
    drive([*reports("AB", 5), *reports("A", 20)], SPECS, config)
    session, _ = drive([*reports("A", 50), *reports("B", 50)], SPECS, config, resume=True)
    assert session.behaviors["B"].step == 12
    capsys.readouterr()
    _, source = drive(reports("A", 50), SPECS, config, resume=True)
    assert len(source.replies) == 1 and "Waiting" not in capsys.readouterr().out


def test_a_behavior_that_never_comes_is_named(port, capsys):
    editor = in_background(lambda: Player(port, "A").greet().play(mischief=lambda *_: time.sleep(0.01)))
    run = jaxagents.learn(BOTH, base_port=port, timeout_wait=2)
    assert "so not trained: 'B'. The scene has: 'A'." in capsys.readouterr().err
    assert (run.steps, run.stop_reason) == ({"A": 32}, "missing_behavior") and editor.result(30).turn > 3


def test_a_task_that_cannot_gain_a_behavior_is_not_waited_on(capsys):
    with BuiltinEnvironment("Basic") as env:
        run = jaxagents.learn({"behaviors": {"Basic": SHORT, "B": SHORT}}, env)
    output = capsys.readouterr()
    assert run.stop_reason == "max_steps" and "Waiting" not in output.out and "not trained: 'B'" in output.err


@pytest.mark.parametrize(
    ("reason", "entry", "callback"),
    [
        ("max_steps", {}, lambda _: None),
        ("target_return", {"target_return": -100, "return_window": 1}, lambda _: None),
        ("callback", {}, lambda _: True),
        ("interrupt", {}, lambda _: signal.raise_signal(signal.SIGINT)),
        ("closed_pipe", {}, lambda _: log.pipe_closed.set()),
    ],
)
@pytest.mark.parametrize("compiled", [True, False])
def test_each_ending_has_its_own_reason(reason, entry, callback, compiled):
    env = "builtin:Basic" if compiled else BuiltinEnvironment("Basic")
    assert jaxagents.learn(config(400, summary_freq=150, **entry), env, callbacks=[callback]).stop_reason == reason


def test_leaving_play_mode_has_its_own_reason(port):
    assert train_with(port, lambda: Player(port).greet().play(6))[0].stop_reason == "environment_stopped"


TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]


@pytest.mark.parametrize("number", TERMINATIONS)
def test_termination_saves_and_then_ends_the_script(number, tmp_path):
    before = signal.getsignal(number)
    with pytest.raises(SystemExit) as ending:
        train(flags={"callbacks": [lambda _: signal.raise_signal(number)]})
    assert ending.value.code == 0 and signal.getsignal(number) == before
    assert (
        Checkpoint.read(tmp_path / "results/ppo" / LATEST).step == 300
        and (tmp_path / "results/ppo/Basic.onnx").exists()
    )


def test_termination_during_the_last_save_is_not_lost(monkeypatch):
    to_bytes = Checkpoint.to_bytes

    def terminating(checkpoint):
        if checkpoint.step:
            signal.raise_signal(signal.SIGTERM)
        return to_bytes(checkpoint)

    monkeypatch.setattr(Checkpoint, "to_bytes", terminating)
    with pytest.raises(SystemExit):
        train(checkpoint_interval=10**6, flags={"callbacks": [lambda _: True]})


def test_termination_ends_a_script_that_evaluates(capsys):
    run, env, calls = train(100), BuiltinEnvironment("Basic"), itertools.count()
    step = env.step
    env.step = lambda: signal.raise_signal(signal.SIGTERM) if next(calls) == 500 else step()
    with pytest.raises(SystemExit) as ending:
        jaxagents.evaluate(run, env, episodes=10**6)
    assert ending.value.code == 0 and "Mean return" in capsys.readouterr().out


def test_termination_ends_a_script_that_sweeps(monkeypatch, capsys):
    inputs = SweepRuns.inputs
    monkeypatch.setattr(SweepRuns, "inputs", lambda *given: signal.raise_signal(signal.SIGTERM) or inputs(*given))
    with pytest.raises(SystemExit):
        jaxagents.sweep(config(), "builtin:Basic")
    assert "stopped at step 100. Its returns:" in capsys.readouterr().out
