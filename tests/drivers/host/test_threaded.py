"""Learning and saving beside the stepping. Events, and no clock, decide what overlaps."""

import os
import queue
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxagents
from jaxagents import JaxAgentsError
from jaxagents.algos import PPO, SAC, clipped_policy_loss
from jaxagents.drivers.host.learning import HostLearning
from jaxagents.drivers.host.on_policy import HostBuffer
from jaxagents.env.source import Report
from jaxagents.metrics.statistics import LAG
from jaxagents.metrics.time_shares import Shares, advice, shares_between
from jaxagents.metrics.timers import Timers
from jaxagents.results import saving
from jaxagents.results.checkpoint import Checkpoint, to_arrays
from jaxagents.runtime.background import Background
from tests.drivers.test_memory import FROZEN
from tests.driving import TINY, drive, steps
from tests.failures.rogue import Player
from tests.failures.support import build, config, train_with, trainer
from tests.spying import register_spy, valid_rows
from tests.support import deciding, ending, events, posix_only, random_recording, save_demo, scalars, vector_spec

REPLAY = {"trainer_type": "sac", "hyperparameters": {"batch_size": 16, "steps_per_update": 1, "buffer_size": 100}}
TRAINERS = {"ppo": {}, "poca": {"trainer_type": "poca"}, "sac": REPLAY}


def polls(count, agents=4):
    return ([Report(0, {"A?team=0": steps(list(range(agents)), 1.0)})] for _ in range(count))


@pytest.fixture
def no_rehearsal(monkeypatch):
    """For a test that watches `HostBuffer`, which a rehearsal calls too."""
    monkeypatch.setattr(HostLearning, "_rehearsal_is_due", False)


@pytest.fixture
def slowest_learner(monkeypatch):
    """Each job starts only once the stepping has to wait for it."""
    start, finish, gates = Background.start, Background.finish, {}

    def gated(self, job, then):
        gates[self] = gate = threading.Event()
        start(self, lambda: gate.wait(60) and job(), then)

    def opening(self):
        gates.get(self, threading.Event()).set()
        finish(self)

    monkeypatch.setattr(Background, "start", gated)
    monkeypatch.setattr(Background, "finish", opening)


@pytest.mark.parametrize(("kind", "lag"), [("ppo", 80), ("poca", 80), ("sac", 144)])
def test_players_step_during_an_update_until_the_lag_reaches_its_bound(kind, lag, slowest_learner):
    """Trajectories close 16 steps at a time: 80 is the first count above the buffer, and 144 above 128 owed steps."""
    entry = TINY | TRAINERS[kind] | {"max_steps": 1200}
    plain = drive(polls(301), config={"default_settings": entry}, run_id="plain")[0].behaviors["A"]
    threaded = drive(polls(301), config={"default_settings": entry | {"threaded": True}})[0].behaviors["A"]
    assert set(scalars(Path("results/ppo/A"), LAG).values()) == {lag}
    assert LAG not in events(Path("results/plain/A")).Tags()["scalars"]
    assert (
        plain.learner.gradient_steps - (lag if kind == "sac" else 0)
        <= threaded.learner.gradient_steps
        <= plain.learner.gradient_steps
    )
    assert (
        Checkpoint.read(Path("results/ppo/A/checkpoint.safetensors")).gradient_steps == threaded.learner.gradient_steps
    )


def test_the_clip_is_centered_on_the_policy_that_an_update_starts_from():
    """Against the decoupled objective as it is published: a weight, times PPO's surrogate about the start."""
    random = np.random.default_rng(0)
    (now, start, acted), advantage = random.normal(0, 0.3, (3, 5, 7, 2)), random.normal(size=(5, 7, 1))
    ratio, weight, valid = np.exp(now - start), np.exp(start - acted), random.random((5, 7)) < 0.7
    gain = weight * np.minimum(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage)
    start[~valid] = 1e4
    loss = clipped_policy_loss(now, acted, advantage[..., 0], valid, 0.2, start)
    np.testing.assert_allclose(loss, -gain[valid].mean(), rtol=1e-4)
    np.testing.assert_allclose(clipped_policy_loss(now, now - 50, np.ones((5, 7)), valid, 0.2, now), -100, rtol=1e-4)


@pytest.mark.usefixtures("forget_registrations")
@pytest.mark.slow
def test_a_store_that_grows_and_is_swept_meanwhile_gives_the_same_batches(slowest_learner):
    """Without a learning rate the policy's lag changes nothing, so every batch and memory must be the same."""

    def growing():
        random, agents = np.random.default_rng(0), []
        for turn in range(70):
            ended = [agent for agent in agents if random.random() < 0.05]
            agents = list(range(2 + turn // 5))
            sensed = (random.normal(size=(len(each), 1)) for each in (agents, ended))
            yield [Report(0, {"A?team=0": (deciding(agents, next(sensed), 1.0), ending(ended, next(sensed)))})]

    batches, seen = register_spy(PPO, reads_outcomes=True), []
    for threaded in (False, True):
        entry = FROZEN | {"trainer_type": "spy", "threaded": threaded}
        drive(growing(), config={"default_settings": entry}, run_id=str(threaded))
        seen.append([batch.replace(start_log_prob=None) for batch in batches])
        rows = valid_rows(batches)
        batches.clear()
    assert len(seen[0]) > 50
    np.testing.assert_allclose(rows.start_log_prob, rows.log_prob, 1e-5)
    jax.tree.map(lambda plain, threaded: np.testing.assert_allclose(plain, threaded, atol=1e-6), *seen)


@pytest.mark.usefixtures("forget_registrations")
@pytest.mark.parametrize(("kind", "base"), [("ppo", PPO), ("sac", SAC)])
def test_an_error_in_the_learner_ends_the_run_and_saves(kind, base):
    @jaxagents.register("failing")
    class Failing(base):
        def update(self, state, batch, coefficients):
            assert threading.current_thread() is not threading.main_thread()
            raise JaxAgentsError("No update today.")

    entry = TINY | TRAINERS[kind] | {"trainer_type": "failing", "threaded": True}
    with pytest.raises(JaxAgentsError, match="No update today"):
        drive(polls(10_000), config={"default_settings": entry})
    assert 0 < Checkpoint.read(Path("results/ppo/A/checkpoint.safetensors")).step < 400


def test_an_update_in_progress_outlasts_an_error_in_the_stepping(slowest_learner):
    def failing():
        yield from polls(30)
        raise JaxAgentsError("No player today.")

    with pytest.raises(JaxAgentsError, match="No player today"):
        drive(failing(), config={"default_settings": TINY | {"threaded": True}})
    assert Checkpoint.read(Path("results/ppo/A/checkpoint.safetensors")).gradient_steps == 3 * 80 // 16


@pytest.mark.parametrize("stage", ["evaluate", "train"])
def test_a_second_ctrl_c_ends_the_update_in_progress(stage, monkeypatch, no_rehearsal):
    interrupted, reached, outcome = threading.Event(), threading.Event(), queue.SimpleQueue()
    work = getattr(HostBuffer, stage)

    def held_up(*args, **fields):
        reached.set()
        interrupted.wait(60)
        try:
            outcome.put(work(*args, **fields))
        except KeyboardInterrupt:
            outcome.put("abandoned")
            raise

    def script():
        yield from polls(30)
        assert reached.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(HostBuffer, stage, held_up)
    with pytest.raises(KeyboardInterrupt):
        drive(script(), config={"default_settings": TINY | {"threaded": True}})
    interrupted.set()
    assert outcome.get(timeout=60) == "abandoned"


def test_the_policy_that_reaches_the_target_is_not_replaced_by_a_late_update(slowest_learner):
    script = [*polls(30), [Report(0, {"A?team=0": steps([], 1.0, ended=[0, 1, 2, 3])})]]
    entry = TINY | {"threaded": True, "target_return": 20, "return_window": 4}
    behavior = drive(script, config={"default_settings": entry})[0].behaviors["A"]
    assert behavior.steps.on_target and behavior.learner.gradient_steps == behavior.learner.state.opt_state.count == 0


def test_a_threaded_run_learns_over_grpc_and_says_where_its_time_went(port, capsys):
    run = train_with(port, lambda: Player(port).greet().play(), {"threaded": True, "max_steps": 6000})[0]
    metrics, lines = run.metrics(), capsys.readouterr().out.splitlines()
    assert metrics["Environment/Cumulative Reward"][-1] > 4.5
    total = sum(metrics[f"Performance/{part} Share"] for part in ("Environment", "Acting", "Learning"))
    np.testing.assert_allclose(total, 1, atol=1e-5)
    assert all("Training. Time: environment " in line for line in lines if "Step: " in line)
    assert len([line for line in lines if "] Time: environment " in line and "'threaded" not in line]) == 1


def test_the_closing_line_leaves_out_the_first_update_with_its_compilation(monkeypatch, capsys, no_rehearsal):
    now, costs, update = [0.0], iter([1000, 10, 10]), HostBuffer.train

    def slow(*args, **fields):
        now[0] += next(costs)
        return update(*args, **fields)

    def script():
        for poll in polls(61):
            now[0] += 2
            yield poll

    monkeypatch.setattr(HostBuffer, "train", slow)
    monkeypatch.setattr("jaxagents.metrics.timers.time", SimpleNamespace(perf_counter=lambda: now[0], time=lambda: 0))
    drive(script())[0].advise(in_process=False)
    assert "Time: environment 80%, acting 0%, learning 20%. More players" in capsys.readouterr().out


@pytest.mark.slow
@posix_only
def test_a_second_run_compiles_nothing_and_a_damaged_cache_is_mentioned_once(port):
    def output():
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache"}
        flags = "--env", build(), "--base-port", port, "--force", "--seed", 1
        with trainer(*flags, settings=config(max_steps=800), env=variables) as process:
            text = process.communicate(timeout=200)[0]
        assert process.returncode == 0
        return text

    first, entries = output(), sorted(Path("cache").iterdir())
    assert "cache" not in first + output() and entries and entries == sorted(Path("cache").iterdir())
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert output().count("compilation cache") == 1


@pytest.mark.slow
def test_other_commands_keep_their_compilations_too():
    demo = save_demo(random_recording(vector_spec([2], 1), [20] * 4))
    variables = {key: value for key, value in os.environ.items() if "PERSISTENT_CACHE" not in key}
    variables["JAX_COMPILATION_CACHE_DIR"] = "cache"
    subprocess.run([sys.executable, "-m", "jaxagents", "clone", demo, "--epochs", "1"], env=variables, check=True)
    assert len(list(Path("cache").iterdir())) > 3  # JAX alone would keep only those that took a second.


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one_learns_and_saves():
    program = f"""
import threading
from jaxagents import learn
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.adapters import UnityVectorEnv

def work():
    threading.main_thread().join()
    env = UnityVectorEnv(BuiltinEnvironment("Basic"))
    env.reset()
    env.step(env.action_space.sample())
    learn({{"default_settings": {TINY | {"threaded": True, "max_steps": 400}}}}, BuiltinEnvironment("Basic"))

threading.Thread(target=work).start()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Checkpoint.read(Path("results/ppo/Basic/checkpoint.safetensors")).gradient_steps
    assert Path("results/ppo/Basic.onnx").is_file()


def test_threaded_is_not_ignored_in_silence_on_the_device(capsys):
    jaxagents.learn({"default_settings": TINY | {"threaded": True, "max_steps": 0}}, "builtin:Basic")
    assert "No effect on a task that compiles with its updates: 'threaded: true'" in capsys.readouterr().err
    with pytest.raises(JaxAgentsError, match="Nothing was learnt"):
        jaxagents.sweep({"default_settings": TINY | {"threaded": True, "max_steps": 0}}, "builtin:Basic")
    assert "No effect on a sweep: 'threaded: true'" in capsys.readouterr().err


def test_players_step_while_a_checkpoint_is_written_which_holds_its_own_moment(monkeypatch):
    stepped_on, save, held = threading.Event(), saving.save, queue.SimpleQueue()

    def held_up(*args):
        held.put(None)
        assert stepped_on.wait(60)
        save(*args)

    def script():
        yield from polls(95)
        held.get(timeout=60)
        assert not Path("results/ppo/A/A-208.safetensors").exists()
        stepped_on.set()

    config = {"default_settings": TINY | {"checkpoint_interval": 200}}
    runs = [drive(polls(count), config=config, run_id=str(count))[0].behaviors["A"] for count in (53, 95)]
    monkeypatch.setattr(saving, "save", held_up)
    drive(script(), config=config)
    assert [behavior.step for behavior in runs] == [208, 368]
    for behavior in runs:
        saved = Checkpoint.read(Path(f"results/ppo/A/A-{behavior.step}.safetensors"))
        np.testing.assert_equal(saved.arrays, to_arrays(behavior.learner.state))


def test_a_part_inside_another_is_counted_once(monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter([0, 1, 3, 7, 15, 31]).__next__)
    timers = Timers()
    with timers("environment"), timers("decode"):
        pass
    seconds = timers.seconds
    monkeypatch.undo()
    assert seconds == {"environment": 10, "decode": 4}
    assert shares_between({"environment": 4, "setup": 9}, seconds | {"learn": 10}) == (0.3, 0.2, 0.5)
    assert shares_between({}, {"device": 5}) is None


@pytest.mark.parametrize(
    ("shares", "given", "words"),
    [
        ((0.45, 0.05, 0.5), {}, "'threaded: true' could be up to 2.0 times"),
        ((0.45, 0.05, 0.5), {"could_thread": False}, "A GPU"),
        ((0.05, 0.05, 0.9), {}, "A GPU"),
        ((0.05, 0.05, 0.9), {"on_cpu": False}, "A smaller network"),
        ((0.3, 0.6, 0.1), {}, "More areas"),
        ((0.3, 0.6, 0.1), {"in_process": True}, "More copies"),
        ((0.8, 0.1, 0.1), {}, "More players would help most (a larger --num-envs)"),
        ((0.8, 0.1, 0.1), {"editor": True}, "(a build, and a larger --num-envs)"),
        ((0.8, 0.1, 0.1), {"in_process": True}, "faster environment"),
    ],
)
def test_the_advice_follows_the_shares(shares, given, words):
    assert words in advice(
        Shares(*shares), **{"could_thread": True, "editor": False, "in_process": False, "on_cpu": True} | given
    )
