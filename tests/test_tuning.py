"""Searching for settings: with scripted trials, and with real ones that crash or are killed."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import jaxagents
from jaxagents.__main__ import main
from jaxagents.config.load import load_settings
from jaxagents.results.study import read_study
from jaxagents.tuning.workers import Outcome, Workers
from tests.failures.support import eventually, strays
from tests.support import posix_only
from tests.test_commands import failure, write

pytest.importorskip("optuna")
RATE = "hyperparameters.learning_rate"
ENTRY = {"hyperparameters": {"batch_size": 32, "buffer_size": 256, "learning_rate": 1e-6}, "max_steps": 6000}
ENTRY |= {"network_settings": {"hidden_units": 16, "num_layers": 1}, "time_horizon": 8}
SPACE = {RATE: {"min": 1e-4, "max": 1e-1, "log": True}, "hyperparameters.num_epoch": {"min": 2, "max": 5}}


@pytest.fixture
def jobs(monkeypatch):
    """Replaces training by a score that peaks at a rate of 0.01. Four epochs crash, and the 7th job is cut off."""
    seen = []

    def run(_, job, goes_on=lambda *_: True):
        seen.append(job)
        values = job.config["behaviors"]["Basic"]["hyperparameters"]
        if len(seen) == 7:
            raise KeyboardInterrupt
        if values["num_epoch"] == 4:
            return Outcome(error="<b>Boom</b>")
        score = -abs(np.log10(values["learning_rate"]) + 2) + np.random.default_rng(job.flags["seed"]).normal(0, 0.01)
        return Outcome(score) if all(goes_on(part, score) for part in range(1, 21)) else Outcome()

    monkeypatch.setattr(Workers, "run", run)
    return seen


def test_a_study_survives_crashes_resumes_reruns_and_is_reported(jobs, capsys):
    words = ["tune", write({"behaviors": {"Basic": ENTRY}, "tune": SPACE}), "--env", "builtin:Basic", "--seed", "1"]
    words += ["--trials", "14", "--parallel", "1", "-o", "best.yaml"]
    with pytest.raises(SystemExit, match="130"):
        main(words)
    before = read_study(Path("results/tune"))
    main(words)
    study = read_study(Path("results/tune"))
    states = [trial.state for trial in study.trials]
    assert study.trials[:6] == before.trials[:6] and not study.trials[0].settings and len(states) == 15
    assert states[6] == "interrupted" and study.trials[6].settings == study.trials[7].settings
    assert {"finished", "crashed"} < set(states)
    seeds = [job.flags["seed"] for job in jobs]
    assert len(jobs) == 15 + 9 and len(set(seeds[15:])) == 3 and not set(seeds[15:]) & set(seeds[:15])
    rate = load_settings("best.yaml").behaviors["Basic"].hyperparameters.learning_rate
    assert rate == study.best.settings[RATE] and 3e-3 < rate < 3e-2
    assert study.beats_start and "really is better" in capsys.readouterr().out

    main(["report", "results/tune"])
    page = Path("report.html").read_text(encoding="utf-8")
    assert study.verdict.replace("'", "&#39;") in page and "&lt;b&gt;Boom" in page and "<svg" in page
    assert "other settings: behaviors.Basic.max_steps" in failure(capsys, *words, "--max-steps", "7000")
    assert "tune did not write it" in failure(capsys, *words, "-o", "c.yaml")


def test_a_study_is_kept_in_its_storage_and_scored_against_the_opponent_that_it_was_given(jobs):
    jobs.extend([None] * 7)
    for run_id in ("first", "second"):
        jaxagents.learn({"default_settings": ENTRY | {"max_steps": 0}}, "builtin:Basic", run_id=run_id)
    config = {"default_settings": ENTRY, "tune": {RATE: [1e-2, 1e-3]}}
    options = {"trials": 2, "parallel": 1, "storage": "sqlite:///shared.db"}
    jaxagents.tune(config, "builtin:Basic", against="results/first", **options)
    assert {tuple(job.opponents) for job in jobs[7:]} == {(str(Path("results/first")),)}
    assert Path("shared.db").exists() and not Path("results/tune/study.db").exists()
    with pytest.raises(jaxagents.JaxAgentsError, match="other opponents"):
        jaxagents.tune(config, "builtin:Basic", against="results/second", **options)


def test_a_start_that_is_not_beaten_is_kept_and_the_hours_end_a_study(jobs):
    config = {"default_settings": ENTRY, "tune": {RATE: [1e-8, 1e-9]}}
    jobs.extend([None] * 7)
    study = jaxagents.tune(config, "builtin:Basic", hours=0, parallel=1, base_port=7000)
    assert len(study.trials) == 2 and not study.beats_start and not study.best.settings and "Keep it" in study.verdict
    assert load_settings("results/tune/best.yaml") == load_settings({"default_settings": ENTRY})


def test_a_mended_study_starts_over_prunes_what_trails_and_shuns_what_crashes_on_some_seeds(monkeypatch):
    outcomes = iter([None] * 3 + [5, 6, 1, 7] + [5, 5] + [9, None] + [6, 6])

    def run(_, job, goes_on=lambda *_: True):
        if (score := next(outcomes)) is None:
            return Outcome(error="Boom")
        return Outcome(score) if all(goes_on(part, score) for part in range(1, 21)) else Outcome()

    monkeypatch.setattr(Workers, "run", run)
    arguments = {"default_settings": ENTRY, "tune": SPACE}, "builtin:Basic"
    with pytest.raises(jaxagents.JaxAgentsError, match="Every trial so far"):
        jaxagents.tune(*arguments, trials=4, parallel=1, reruns=2)
    study = jaxagents.tune(*arguments, trials=4, parallel=1, reruns=2)
    assert [trial.state for trial in study.trials[3:]] == ["finished", "finished", "stopped early", "finished"]
    assert [each.trial for each in study.finalists] == [4, 3, 6] and study.start.trial == 3


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ({"hyperparameters.tau": [0.1, 0.2]}, "It is for trainer_type sac"),
        ({"network_settings.hiden_units": [8, 16]}, "changes no setting"),
        ({"hyperparameters.lambd": {"min": 0, "max": 2}}, "lambd is 2"),
    ],
)
def test_a_space_that_cannot_be_searched_costs_no_trial(space, words, capsys):
    with pytest.raises(jaxagents.ConfigError, match=words):
        jaxagents.tune({"default_settings": ENTRY, "tune": space}, "builtin:Basic")
    assert not Path("results").exists()
    assert words in failure(capsys, "check", write({"default_settings": ENTRY, "tune": space}))


@pytest.mark.slow
@posix_only
def test_a_killed_study_leaves_no_player_and_loses_no_trial(port):
    command = [sys.executable, "-m", "jaxagents", "tune", write({"default_settings": ENTRY, "tune": SPACE})]
    command += ["--env", "player:Basic", "--trials", "5", "--parallel", "2", "--reruns", "2", "--episodes", "10"]
    folder = Path("results/tune")

    def finished():
        study = read_study(folder)
        return [trial for trial in study.trials if trial.state == "finished"] if study else []

    def players(process):
        return [each for each in psutil.Process(process.pid).children(recursive=True) if "player" in each.cmdline()]

    with subprocess.Popen(command) as process:
        assert eventually(lambda: len(finished()) >= 2 and len(players(process)) == 2, 300)
        process.kill()
    kept = finished()
    assert eventually(lambda: not strays(), 10)
    subprocess.run(command, check=True)
    study = read_study(folder)
    assert all(trial in study.trials for trial in kept) and not strays()
    assert sum(trial.state in ("finished", "stopped early") for trial in study.trials) == 5
    assert study.best.mean > 0.8 > study.start.mean


@pytest.mark.slow
def test_self_play_is_scored_against_a_fixed_opponent_and_a_crash_costs_one_trial():
    Path("crash.py").write_text(
        "import os, pathlib, jaxagents\n"
        "@jaxagents.register('crash')\n"
        "def crash(summary):\n"
        "    if pathlib.Path('results/tune/trial-1').exists() and not pathlib.Path('results/tune/trial-2').exists():\n"
        "        os._exit(3)\n"
    )
    config = {"default_settings": ENTRY | {"self_play": {"team_change": 3000}, "max_steps": 4000}}
    options = {"trials": 3, "reruns": 2, "episodes": 16, "parallel": 1, "plugins": ["crash.py"]}
    study = jaxagents.tune(config, "player:SoccerTwos", **options)
    assert [trial.state for trial in study.trials] == ["finished", "crashed", "finished"]
    assert "status 3" in study.trials[1].error and "fixed opponents" in study.measure
    assert [step for step, _ in study.trials[0].curve] == [1400, 2600] and 0 <= study.best.mean <= 1
