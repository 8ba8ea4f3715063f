"""Signals, kills, full disks and rivals."""

import errno
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import jaxagents
from jaxagents import JaxAgentsError
from jaxagents.__main__ import main
from jaxagents.results.checkpoint import Checkpoint
from tests.failures.rogue import Player
from tests.failures.support import FOLDER, LATEST, REWARD, build, config, eventually, strays, train_with, trainer
from tests.support import posix_only


def shown_steps():
    """As TensorBoard's own server reads them."""
    events = EventAccumulator(str(FOLDER / "Echo"), tensor_size_guidance={"scalars": 0})
    events.Reload()
    return [event.step for event in events.Tensors(REWARD)]


@posix_only
@pytest.mark.parametrize(
    "name", ["SIGHUP", *(pytest.param(name, marks=pytest.mark.slow) for name in ("SIGINT", "SIGTERM", None))]
)
def test_a_signal_or_a_closed_pipe_saves_and_exports(name, port):
    hangups = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # In case the tests run under nohup.
    with trainer("--env", build(), "--base-port", port, start_new_session=True) as running:
        signal.signal(signal.SIGHUP, hangups)
        assert any("Step: " in line for line in running.stdout)
        if name:
            os.killpg(running.pid, getattr(signal, name))  # To the whole group, as a terminal sends it.
        if name in ("SIGHUP", None):
            running.stdout.close()
        assert running.wait(60) == 0
    assert Checkpoint.read(LATEST).step >= 400 and (FOLDER / "Echo.onnx").exists() and not strays()


@posix_only
@pytest.mark.slow
def test_a_killed_run_keeps_rivals_out_until_then_and_resumes_without_doubled_steps(port):
    with trainer(
        "--env", build({"pause": 0.003}), "--base-port", port, settings=config(checkpoint_interval=2000)
    ) as first:
        assert any("Step: 2800" in line for line in first.stdout)
        first.send_signal(signal.SIGSTOP)
        for flags in ({"resume": True}, {"force": True}):
            with pytest.raises(JaxAgentsError, match="Another trainer is writing"):
                jaxagents.learn(config(), "Game", base_port=port + 1, **flags)
    assert eventually(lambda: not strays(), 10)
    scrap, saved = FOLDER / "Echo" / "Echo-9.onnx.jaxagents-partial", Checkpoint.read(LATEST).step
    scrap.touch()
    run, _ = train_with(port, lambda: Player(port).greet().play(201), resume=True)
    assert saved % 2000 == 0 and run.steps == {"Echo": saved + 1600} and not scrap.exists()
    assert shown_steps() == list(range(400, saved + 1601, 400)) == run.metrics()["step"].tolist()


@pytest.mark.parametrize("writes", range(6, 13))
def test_a_disk_that_fills_during_any_write_leaves_a_run_that_resumes(writes, port, monkeypatch):
    room = iter(range(writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched, pytest.raises(JaxAgentsError, match="No space left"):
        patched.setattr(os, "fsync", fsync)
        train_with(port, lambda: Player(port).greet().play(), {"checkpoint_interval": 120})
    saved = Checkpoint.read(LATEST).step
    assert saved in (120, 240) and not list(FOLDER.rglob("*partial"))
    assert train_with(port, lambda: Player(port).greet().play(6), resume=True)[0].steps == {"Echo": saved + 40}


@posix_only
def test_a_file_size_limit_gets_one_message():
    with trainer("--env", "builtin:Basic", settings=config(summary_freq=10), ulimit="-f 12") as running:
        output = running.communicate(timeout=120)[0]
    assert running.returncode == 1 and output.count("[ERROR]") == 1 and "Traceback" not in output, output
    assert "results" in output.rpartition("[ERROR]")[2]


def test_a_flipped_bit_is_found_and_the_checkpoint_before_is_used(port, capsys):
    train_with(port, lambda: Player(port).greet().play(31), {"checkpoint_interval": 120})
    for path in (LATEST, LATEST.with_stem("Echo-240")):
        data = bytearray(path.read_bytes())
        data[-1] ^= 1
        path.write_bytes(data)
    assert train_with(port, lambda: Player(port).greet().play(6), resume=True)[0].steps == {"Echo": 160}
    assert f"{LATEST.with_stem('Echo-240')} is damaged" in capsys.readouterr().err


def test_numbered_checkpoints_stand_in_for_a_latest_that_is_damaged_or_deleted(port):
    def steps(**flags):
        return train_with(port, lambda: Player(port).greet().play(6), {"return_window": 8}, **flags)[0].steps["Echo"]

    steps()
    for path in (LATEST, LATEST.with_stem("best")):
        path.write_bytes(b"")
    assert steps(initialize_from="ppo", run_id="next") == 40
    LATEST.unlink()
    main(["export", str(FOLDER), "-o", "a.onnx"])
    best = LATEST.with_name("best.onnx").read_bytes()
    assert steps(resume=True) == 80 and LATEST.with_name("best-previous.onnx").read_bytes() == best


@pytest.mark.parametrize("run_id", ["../out", "a/../../out", "/out", "C:\\out", "..\\out"])
def test_a_run_id_stays_inside_the_results_folder(run_id):
    with pytest.raises(JaxAgentsError, match=r"run.id"):
        jaxagents.learn(config(), "builtin:Basic", run_id=run_id)
    assert not list(Path().iterdir())


@posix_only
@pytest.mark.slow
def test_a_second_ctrl_c_in_a_compilation_saves_and_exits_without_a_crash(monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    monkeypatch.setenv("JAX_LOG_COMPILES", "true")
    command = [sys.executable, "-m", "jaxagents.train", "--env", "builtin:DungeonEscape"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as running:
        lowered = (line for line in running.stderr if "MLIR module conversion jit(_run)" in line)
        assert len(list(itertools.islice(lowered, 2))) == 2  # The task's start, and then its rollout with the update.
        for _ in range(2):
            time.sleep(0.5)
            running.send_signal(signal.SIGINT)
        running.communicate(timeout=120)
    assert running.returncode == 130 and Path("results/ppo/DungeonEscape.onnx").exists()
