"""What is imported and compiled, and when."""

import contextlib
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxagents
from jaxagents import threads
from jaxagents.drivers.host.learning import HostLearning
from jaxagents.drivers.host.on_policy import OnPolicyLearning
from jaxagents.env import TerminalSteps
from jaxagents.env.source import Report
from jaxagents.env.unity.inbox import Inbox
from jaxagents.runtime import compiled
from jaxagents.runtime.stop_request import ctrl_c_waits
from tests.driving import SPEC, TINY, drive, steps
from tests.failures.support import eventually
from tests.support import deciding, posix_only
from tests.test_commands import write

WITHOUT_JAX = """
import runpy, sys
class Refusal:
    def find_spec(self, name, *_):
        if name == "jax":
            {when_asked}
sys.meta_path.insert(0, Refusal())
runpy.run_module("jaxagents", run_name="__main__")
"""


def without_jax(*words, when_asked="sys.exit('JAX was imported')"):
    code = WITHOUT_JAX.format(when_asked=when_asked)
    return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)


@pytest.fixture
def programs():
    """Lists the names of the programs that are lowered, which JAX's cache on disk cannot hide."""
    names = []

    def listener(event, _, fun_name=None, **__):
        if "jaxpr_to_mlir" in event and fun_name in ("jit(_run)", "jit(act)"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield names
    jax.monitoring.unregister_event_duration_listener(listener)


def test_help_check_and_report_need_no_jax():
    drive([[Report(0, {"A?team=0": steps([1], 1.0, [1])})]] * 120)
    config = write({"default_settings": {}})
    for words in (["train", "--help"], ["check", config], ["check", "results/ppo"], ["report", "results/ppo"]):
        result = without_jax(*words)
        assert result.stdout and not result.stderr, words


@posix_only
def test_a_build_is_launched_before_jax_is_imported():
    Path("Game.x86_64").write_text("#!/bin/sh\nexec sleep 60\n")
    Path("Game.x86_64").chmod(0o755)
    count = "import psutil; sys.exit(f'{len(psutil.Process().children())} children')"
    assert "4 children" in without_jax("train", "--env=Game", "--num-envs=2", when_asked=count).stderr  # With guards.


@pytest.mark.parametrize(("first", "asynchronous"), [("jaxagents", "False"), ("jax, jaxagents", "True")])
def test_learn_runs_calls_inline_unless_the_program_has_imported_jax(first, asynchronous):
    code = f"import contextlib, {first}\nwith contextlib.suppress(jaxagents.ConfigError): jaxagents.learn('no.yaml')\n"
    code += "import jax; print(jax.config.read('jax_cpu_enable_async_dispatch'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == asynchronous


@pytest.mark.parametrize("reason", [None, "no spare core", "a job at work", "a slow player"])
def test_the_trainer_stays_awake_for_a_player_unless_there_is_a_reason_to_sleep(reason, monkeypatch):
    monkeypatch.setattr(threads, "CORES", 1 if reason == "no spare core" else 2)
    monkeypatch.setattr(threads, "_unfinished", set())  # Other tests may have left jobs.
    timeouts, over = [], threading.Event()
    ours, players = socket.socketpair()
    with ours, players, contextlib.closing(Inbox()) as inbox:
        inbox.adopt(ours, lambda: inbox.put(ours.recv(9)))
        inbox.catch_up()
        if reason == "a slow player":
            inbox.take(0.05)
        if reason == "a job at work":
            threads.in_thread("test", over.wait, daemon=True)
        read = inbox._read
        monkeypatch.setattr(inbox, "_read", lambda timeout: timeouts.append(timeout) or read(timeout))
        threading.Timer(0.2, players.send, [b"a report"]).start()
        requests = inbox.take(30)
    over.set()
    assert requests == [b"a report"] and timeouts[0] == (30 if reason else 0)
    assert timeouts[-1] > 0  # In the end it sleeps all the same.


def test_specs_are_pytrees_whichever_is_imported_first():
    code = "import jaxagents; spec = jaxagents.ActionSpec(1, ()); import jax\n"
    code += "assert len(jax.tree.leaves((spec, spec.empty_action(1)))) == 2"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("trainer", "devices", "needed"), [("ppo", 1, 5), ("sac", 2, 5), ("nsac", 1, 3)])
def test_the_first_update_is_compiled_while_its_steps_gather(trainer, devices, needed, programs, monkeypatch):
    attend, counts = HostLearning.attend, []

    def attend_and_wait(learning, rows):
        attend(learning, rows)
        learning.rehearsal.wait()
        counts.append((learning._behavior.step, len(programs)))

    monkeypatch.setattr(HostLearning, "attend", attend_and_wait)
    entry = TINY | {"network_settings": {"hidden_units": 11, "num_layers": 1, "normalize": True}}
    if trainer != "ppo":
        entry |= {"trainer_type": trainer, "hyperparameters": {"batch_size": 16, "buffer_init_steps": 64}}
    if trainer == "sac":  # Its signals learn in a program of their own.
        entry |= {"reward_signals": {"extrinsic": {}, "rnd": {"network_settings": TINY["network_settings"]}}}
    polls = [[Report(0, {"A?team=0": steps([1, 2], 1.0)})]] * 80
    session, _ = drive(polls, config={"default_settings": entry}, devices=devices)
    assert session.behaviors["A"].learner.gradient_steps > 0
    assert max(count for step, count in counts if step < 64) == needed
    if devices == 1:  # A state that comes back from several is pinned to the first, for which acting compiles again.
        assert len(programs) == needed


def test_a_run_that_stops_saves_before_it_waits_for_the_compiler(monkeypatch):
    found = []

    def compile_until_saved():
        eventually(lambda: Path("results/ppo/A.onnx").exists())
        found.append("the model")

    monkeypatch.setattr(OnPolicyLearning, "_rehearsal_job", lambda _: compile_until_saved)
    drive([[Report(0, {"A?team=0": steps([1, 2], 1.0)})]] * 20)
    assert found == ["the model"]


def test_a_growing_group_compiles_once_for_each_doubling_and_says_so(programs, capsys):
    def polls():
        for size in range(2, 9):
            marks.append(len(programs))
            decisions = deciding(list(range(size)), np.ones((size, 1)), group=1)
            yield from [[Report(0, {"A?team=0": (decisions, TerminalSteps.empty(SPEC))})]] * (160 // size)

    marks = []
    drive(polls(), config={"default_settings": TINY | {"trainer_type": "poca"}})
    sizes_that_compiled = 2 + np.flatnonzero(np.diff([*marks, len(programs)]))
    assert sizes_that_compiled.tolist() == [2, 3, 5]
    assert "has grown past 4, so its update is compiled again, with room for 8" in capsys.readouterr().out


def test_behaviors_of_one_shape_and_later_runs_share_their_programs(programs):
    config = {"default_settings": TINY | {"network_settings": {"hidden_units": 13, "num_layers": 1}}}
    for names in ("A", "BCD"):
        teams = {f"{name}?team=0": SPEC for name in names}
        drive([[Report(0, dict.fromkeys(teams, steps([1, 2], 1.0)))]] * 50, teams, config, run_id=names)
        assert len(programs) == 4


@pytest.mark.slow
def test_the_programs_of_many_runs_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(compiled, "MOST_KEPT_PROGRAMS", 10)
    alive = []
    for units in range(2, 10):
        entry = TINY | {"network_settings": {"hidden_units": units}, "max_steps": 100}
        jaxagents.learn({"default_settings": entry}, jaxagents.env.BuiltinEnvironment("Basic"), force=True)
        alive.append(len(jax.devices()[0].client.live_executables()))
    assert min(alive[-3:]) < 1.5 * alive[0]


def test_ctrl_c_waits_for_the_end_of_an_import():
    reached = []
    with pytest.raises(KeyboardInterrupt), ctrl_c_waits():
        signal.raise_signal(signal.SIGINT)
        reached.append("the end")
    assert reached and signal.getsignal(signal.SIGINT) is signal.default_int_handler
