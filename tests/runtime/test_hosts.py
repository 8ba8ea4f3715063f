"""Two trainers on loopback, each with its own player."""

import contextlib
import ipaddress
import json
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

import jaxagents
from jaxagents.config.load import builtin_config
from jaxagents.env.builtin import find_task
from jaxagents.results.checkpoint import Checkpoint
from tests.failures.support import FOLDER, LATEST, REWARD, build, config, eventually, strays, trainer
from tests.support import in_background, mean_return, posix_only, random_recording, save_demo, scalars

pytestmark, slow = posix_only, pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def pair(settings, *flags, plans=({}, {}), second=(), other_settings=None, **options):
    """Only the first can see `results`."""
    shared = ["--coordinator", f"127.0.0.1:{free_port()}", "--num-processes", 2, "--device", "cpu"]
    with contextlib.ExitStack() as stack:
        processes = []
        for host, plan in enumerate(plans):
            own = ["--env", build(plan, f"Game{host}"), "--base-port", free_port(), "--process-id", host, *flags]
            own += ["--results-dir", "elsewhere", *second] if host else ["--seed", 10]
            given = (host and other_settings) or settings
            processes.append(stack.enter_context(trainer(*shared, *own, settings=given, **options)))
        yield processes


def finish(processes, status=0, seconds=900):
    outputs = [each.result(seconds) for each in [in_background(process.stdout.read) for process in processes]]
    assert [process.wait(60) for process in processes] == [status] * len(processes), outputs
    assert not any("Traceback" in output for output in outputs) and eventually(lambda: not strays(), 10)
    return outputs


def assert_agree(outputs):
    """On every summary but for its time, on lessons and teams, and on the final state."""
    lines = r"^.*(?:Step: |ends with state|is in lesson|learns now).*$"
    first, second = (re.findall(lines, re.sub(r"Time Elapsed: \S+|Time: .*", "", output), re.M) for output in outputs)
    assert first == second and "ends with state" in first[-1]


def steps_of(process):
    return (int(found[1]) for line in process.stdout if (found := re.search(r"Step: (\d+)", line)))


def final_return(name="Echo"):
    return list(scalars(FOLDER / name, REWARD).values())[-1]


@pytest.mark.parametrize(
    "plans",
    [
        pytest.param(({}, {}), marks=slow),
        pytest.param(({"agents": 3}, {"agents": 20}), marks=slow),
        pytest.param(({}, {"name": "Other"}), marks=slow),
    ],
    ids=["equal", "unequal", "a behavior each"],
)
def test_two_processes_learn_together(plans):
    with pair(config(max_steps=8000), plans=plans) as processes:
        assert_agree(finish(processes))
    for name in {plan.get("name", "Echo") for plan in plans}:
        saved = Checkpoint.read(FOLDER / name / LATEST.name)
        assert final_return(name) > 4.8 and (FOLDER / f"{name}.onnx").exists()
        # Each epoch has one minibatch for every 80 of the rows that the normaliser has seen, less the remainders.
        rows, mean = (saved.arrays[f"policy/normalizer/sensors/0/{key}"] for key in ("count", "mean"))
        assert 0.8 * rows < 80 * saved.gradient_steps / 3 <= rows <= saved.step and abs(mean[0] - 0.5) < 0.03
    assert Path("arguments-10").exists() and Path("arguments-11").exists()
    assert [path.name for path in Path("elsewhere").rglob("*") if path.is_file()] == ["Player-1.log"]


@slow
@pytest.mark.parametrize("trainer_type", ["sac", "poca"])
def test_a_host_without_rows_takes_part_in_any_trainers_update(trainer_type):
    sizes = {"batch_size": 20, "buffer_size": 400} | ({"steps_per_update": 20} if trainer_type == "sac" else {})
    settings = config(trainer_type=trainer_type, max_steps=1200, hyperparameters=sizes)
    with pair(settings, plans=({}, {"name": "Other"})) as processes:
        assert_agree(finish(processes))
    assert all(Checkpoint.read(FOLDER / name / LATEST.name).gradient_steps > 20 for name in ("Echo", "Other"))


@slow
def test_auto_learns_on_two_processes():
    with pair({"default_settings": {"trainer_type": "auto", "max_steps": 4000}}) as processes:
        outputs = finish(processes)
    assert_agree(outputs)
    assert all("auto chose nsac" in output for output in outputs) and final_return() > 4.8


@slow
def test_a_run_continues_from_python_without_a_shared_disk_and_with_unequal_devices():
    code = f"""import sys, time, jax, jaxagents
host = int(sys.argv[1])
jax.config.update("jax_num_cpu_devices", 1 + host)
cluster = dict(coordinator="127.0.0.1:{free_port()}", num_processes=2, process_id=host, num_devices=1, device="cpu")
run = jaxagents.learn({config(max_steps=400)}, "builtin:Basic", results_dir=f"disk{{host}}", **cluster)
assert run.resume(400).steps["Basic"] > 800
time.sleep(40 * (host == 0))  # Longer than JAX waits for a heartbeat."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    assert_agree(finish([subprocess.Popen([sys.executable, "-c", code, host], **options) for host in "01"]))
    assert not Path("disk1").exists()


@slow
def test_sac_learns_on_two_processes_with_two_devices_each(monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    sizes = {"batch_size": 50, "buffer_size": 2000, "learning_rate": 0.01, "steps_per_update": 8, "init_entcoef": 0.1}
    settings = config(trainer_type="sac", max_steps=8000, hyperparameters=sizes | {"save_replay_buffer": True})
    plans = {"agents": 2, "pause": 0.004}, {"pause": 0.004}  # What a sitting's last meeting counts is not learnt from.
    for sitting in (1, 2):
        settings["default_settings"]["max_steps"] = 4000 * sitting
        with pair(settings, *["--resume"] * (sitting - 1), plans=plans) as processes:
            assert_agree(outputs := finish(processes))
    saved = Checkpoint.read(LATEST)
    assert "among 4 devices" in outputs[1] and final_return() > 4.5
    assert saved.gradient_steps == pytest.approx(saved.step / 8, rel=0.2)


@slow
@pytest.mark.parametrize(
    ("task", "max_steps"), [("SoccerTwos", 150_000), ("WallJump", 200_000), ("gail/Pyramids", 5000)]
)
def test_ratings_lessons_and_cloning_are_the_same_everywhere(task, max_steps):
    settings, name = yaml.safe_load(builtin_config(task).read_text()), task.rpartition("/")[2]
    entry = settings["behaviors"][name]
    entry |= {"max_steps": max_steps, "summary_freq": max_steps // 20}
    if "gail" in task:
        (spec,) = find_task(name).behaviors.values()
        path = str(save_demo(random_recording(spec, [50])))
        entry["reward_signals"]["gail"]["demo_path"], entry["behavioral_cloning"] = path, {"demo_path": path}
    with pair(settings, "--env", f"builtin:{name}") as processes:
        assert_agree(outputs := finish(processes))
    status = json.loads((FOLDER / "run_logs/training_status.json").read_text())
    if task == "SoccerTwos":
        assert "team 1 learns now" in outputs[1] and status[name]["elo"] > 1250
    if task == "WallJump":
        assert status["wall_height"]["lesson_num"] > 0 and mean_return(name, FOLDER / f"{name}.onnx") > 0


@slow
@pytest.mark.parametrize(("victim", "name"), [(1, "SIGKILL"), (0, "SIGKILL"), (1, "SIGSTOP")])
def test_when_one_is_lost_the_other_exits_and_the_run_resumes_alone(victim, name, port):
    with pair(config(checkpoint_interval=1000)) as processes:
        survivor = processes[1 - victim]
        assert any(step > 4000 for step in steps_of(survivor))
        listening = [c for p in processes for c in psutil.Process(p.pid).net_connections() if c.status == "LISTEN"]
        addresses = [ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:")) for each in listening]
        assert len(addresses) >= 3 and all(address.is_loopback for address in addresses)
        processes[victim].send_signal(getattr(signal, name))
        started, output = time.monotonic(), survivor.communicate(timeout=60)[0]
        print(f"The other exited with {survivor.returncode} after {time.monotonic() - started:.1f} s.")
        assert survivor.returncode != 0 and "Traceback" not in output
    assert eventually(lambda: not strays(), 10)
    saved = Checkpoint.read(LATEST).step
    run = jaxagents.learn(config(max_steps=saved + 800), build(), resume=True, base_port=port)
    assert saved >= 3000 and run.steps["Echo"] > saved + 800 and final_return() > 4.5


@slow
def test_stopping_one_stops_both_and_a_lone_run_resumes_on_two(port):
    jaxagents.learn(config(max_steps=1000), build(), base_port=port)
    with pair(config(), "--resume") as processes:
        assert next(steps_of(processes[1])) >= 1200
        processes[1].terminate()
        outputs = finish(processes)
    assert "Process 1 is stopping" in outputs[0] and Checkpoint.read(LATEST).step >= 1200
    assert len(set(re.findall("ends with state .*", "".join(outputs)))) == 1


@slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"other_settings": config(time_horizon=3)}, "differ in default_settings"),
        ({"second": ["--env", "Absent"]}, "no Unity build"),
        ({"plans": ({}, {"11": (200, "crash")}), "second": ["--max-lifetime-restarts", 0]}, "Player 1 exited"),
    ],
)
def test_a_failure_on_one_is_told_to_both(options, words):
    with pair(config(), **options) as processes:
        assert all(words in output.rpartition("[ERROR]")[2] for output in finish(processes, status=1))


@slow
def test_a_cluster_that_cannot_form_gets_a_message(port):
    with socket.create_server(("127.0.0.1", port)):
        for flags, words in (
            (["--distributed"], "finds no cluster"),
            (["--coordinator", f"127.0.0.1:{port}", "--num-processes", 2, "--process-id", 0], "Give a free port"),
        ):
            with trainer("--env", "builtin:Basic", *flags) as process:
                assert words in finish([process], status=1)[0]
    with trainer("--coordinator", f"127.0.0.1:{port}", "--num-processes", 2, "--process-id", 0) as lonely:
        assert any("Waiting up to" in line for line in lonely.stdout)
        time.sleep(1)
        lonely.send_signal(signal.SIGINT)
        assert lonely.wait(10) == -signal.SIGINT
