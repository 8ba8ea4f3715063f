"""The report's page, and reopening a run."""

import html.parser
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from tensorboardX import SummaryWriter

import jaxagents
from jaxagents.__main__ import main
from jaxagents.config.yaml_file import dump_yaml
from jaxagents.metrics.statistics import REWARD
from jaxagents.report.charts import curve_of
from jaxagents.report.comparison import differing_keys, ranked_groups
from jaxagents.report.stored_run import RETURN, read_run, read_runs
from jaxagents.report.verdict import verdict_on
from jaxagents.results.folder import RunFolder, file_name
from tests.findings import scenes
from tests.test_commands import failure

RISE = np.linspace(0, 1, 40)


def stored(name, returns, behavior="A", seed=0, tags=(), **entry):
    folder = Path("results", name, file_name(behavior))
    folder.mkdir(parents=True)
    summaries = [{REWARD: value, **dict.fromkeys(tags, 1)} for value in np.float64(returns)]
    lines = [{"format_version": 1, "step": 1000 * (i + 1), "values": values} for i, values in enumerate(summaries)]
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    config = {"behaviors": {behavior: entry}, "env_settings": {"seed": seed}, "checkpoint_settings": {"run_id": name}}
    (folder.parent / "configuration.yaml").write_text(dump_yaml(config), encoding="utf-8")
    return folder.parent


class Page(html.parser.HTMLParser):
    def __init__(self, *runs):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        main(["report", *map(str, runs)])
        self.feed(Path("report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for key, value in attrs if key.endswith(("href", "src")) and not value.startswith("#")]

    def handle_data(self, data):
        self.text += data


def test_seeds_are_averaged_with_students_interval_and_ranked():
    for seed, height in enumerate([4, 5, 9]):
        stored(f"fast-{seed}", np.full(40, height), seed=seed, hyperparameters={"learning_rate": 0.001})
    stored("slow", np.full(20, 7), hyperparameters={"learning_rate": 1e-4}, time_horizon=64)
    groups = slow, fast = ranked_groups(read_runs([Path("results")]), "A")
    low, high = stats.t.interval(0.95, 2, loc=6, scale=stats.sem([4, 5, 9]))
    assert (slow.label, slow.final_return, slow.margin) == ("slow", 7, None)
    assert (fast.label, fast.final_return, fast.margin) == ("fast-* (3 runs)", 6, pytest.approx((high - low) / 2))
    assert differing_keys(groups) == ["hyperparameters.learning_rate"]
    curve = curve_of([run.curves["A"] for run in fast.runs], RETURN)
    assert curve.mean == pytest.approx(6) and curve.margin == pytest.approx(fast.margin)
    assert "hyperparameters.learning_rate" in Page("results/fast-*", "results/slow").text


@pytest.mark.parametrize(
    ("returns", "words"),
    [
        (10 * RISE, "more steps should help"),
        (np.minimum(40 * RISE, 10), "levelled off"),
        (10 * np.sin(np.pi * RISE), "got worse"),
        (0 * RISE, "No progress"),
        ([1, 2], "Too few"),
    ],
)
def test_the_verdict_follows_the_curve(returns, words):
    noise = np.random.default_rng(0).normal(0, 0.2, len(returns))
    assert words in verdict_on(read_run(stored("a", returns + noise)), "A").headline


def test_names_stay_text_and_the_page_needs_no_network():
    name = "<script>alert(1)</script> $x^$ {{ 7*7 }}"
    first = stored("a&b", RISE, name, tags=["<img src=x>"], init_path="</td><iframe>")
    for runs in ([first], [first, stored("c", RISE, name)]):
        page = Page(*runs)
        assert all(text in page.text for text in (name, "<img src=x>", "</td><iframe>", "a&b"))
        assert "svg" in page.tags and not page.tags & {"script", "img", "iframe", "link"} and not page.links


def test_a_folder_of_event_files_is_read_as_ml_agents_leaves_it():
    with SummaryWriter("old/A") as writer:
        for step in range(1, 9):
            writer.add_scalar("Policy/Entropy", 1 / step, step * 100)
    Path("old/A/A-400.onnx").touch()
    Path("old/run_logs").mkdir()
    records = [{"steps": 400, "reward": 2.5}, {"steps": 600, "reward": 9}, {"steps": 800, "reward": None}]
    Path("old/run_logs/training_status.json").write_text(json.dumps({"A": {"checkpoints": records}, "metadata": {}}))
    waiting = {"total": 6, "children": {"workers": {"total": 9, "is_parallel": True}}}
    timers = {"total": 10, "children": {"env_step": waiting, "trainer_advance": {"total": 3}}}
    Path("old/run_logs/timers.json").write_text(json.dumps(timers))
    run = read_run(Path("old"))
    assert run.best["A"] == ("A/A-400.onnx", 400, 2.5) and list(run.time_spent.values()) == [0.6, 0.3, 0.1]
    assert "Trained with ML-Agents" in Page("old").text and jaxagents.load_run("old").steps == {"A": 800}


def test_a_run_that_is_still_going_is_read_and_left_alone():
    folder = stored("a", RISE)
    with (folder / "A" / "metrics.jsonl").open("a") as file:
        file.write('{"format_version": 1, "st')
    with RunFolder(folder).claimed():
        assert "It is still going" in Page(folder).text
    assert not read_run(folder).running


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("A/metrics.jsonl", "", "holds no statistics"),
        ("A/metrics.jsonl", "a\nb\n", "none of its lines"),
        ("run_logs/findings.json", '{"format_version": 1, "findings": [{}]}', "findings.json is damaged"),
        ("run_logs/findings.json", '{"format_version": 2}', "newer jaxagents"),
        ("run_logs/timers.json", "[" * 10_000, "timers.json is damaged"),
        ("configuration.yaml", "a: [", "not valid YAML"),
    ],
    ids=range(6),
)
def test_a_damaged_folder_gets_one_message(file, content, words, capsys):
    folder = stored("a", RISE)
    (folder / "run_logs").mkdir()
    (folder / file).write_text(content)
    assert words in failure(capsys, "report", str(folder)) and not Path("report.html").exists()
    assert "no folder absent" in failure(capsys, "report", "absent")


def test_a_run_reopens_with_all_that_it_could_do(capsys):
    entry = {"hyperparameters": {"batch_size": 64, "buffer_size": 256}, "max_steps": 3000, "summary_freq": 500}
    run = jaxagents.learn({"default_settings": entry}, "builtin:Basic", seed=1)
    again = jaxagents.load_run(run.folder)
    assert again == run and again.metrics().keys() == run.metrics().keys()
    for tag in ("Policy/KL", "Policy/Clip Fraction", "Policy/Extrinsic Explained Variance", "Losses/Gradient Norm"):
        assert np.isfinite(again.metrics()[tag]).all()
    assert "<svg" in again._repr_html_() and again.export("a.onnx").is_file() and len(again.evaluate(3).returns) == 3
    assert all(words in Page(run.folder).text for words in ("What it saw", "Where the time went", "ran to max_steps"))
    main(["check", str(run.folder)])
    output = capsys.readouterr().out
    assert "It ran to max_steps" in output and "too few for some rules" in output
    assert again.resume(600).steps["Basic"] >= run.steps["Basic"] + 600


def test_seeds_of_samplers_do_not_tell_runs_apart_and_old_settings_are_judged(capsys):
    for seed in (1, 2):
        folder = stored(f"s{seed}", RISE)
        mass = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 1, "max_value": 2, "seed": seed}}
        config = {
            "behaviors": {"A": {"hyperparameters": {"learning_rate": 0.3}}},
            "environment_parameters": {"m": mass},
        }
        (folder / "configuration.yaml").write_text(dump_yaml(config))
    assert len(ranked_groups(read_runs([Path("results")]), "A")) == 1
    with pytest.raises(SystemExit, match="1"):
        main(["check", str(folder)])
    assert "learning_rate is 0.3" in capsys.readouterr().out


def test_a_reopened_run_is_evaluated_in_the_lesson_that_it_reached():
    class Wages(scenes.Courier):
        max_step, takes_parameters = 2, True

        def receive_parameters(self, parameters):
            (self.wage,) = parameters["wage"].numbers

        def outcome(self, arrived, fell, action):
            return np.full(self.agents, self.wage), fell

    criteria = {"behavior": "Courier", "measure": "progress", "threshold": 0.1}
    lessons = [{"name": "Low", "value": 1, "completion_criteria": criteria}, {"name": "High", "value": 3}]
    rated = [lessons[0] | {"completion_criteria": criteria | {"measure": "elo", "threshold": 9000}}, lessons[1]]
    config = {
        "behaviors": {"Courier": {"max_steps": 600, "self_play": {}}},
        "environment_parameters": {"wage": {"curriculum": lessons}, "rank": {"curriculum": rated}},
    }
    run = jaxagents.learn(config, Wages())
    assert jaxagents.load_run(run.folder, Wages()).evaluate(3).returns.tolist() == [6, 6, 6]


def test_a_damaged_run_among_others_is_left_out_unless_it_was_named(capsys):
    stored("sound", RISE)
    (stored("torn", RISE, seed=1) / "configuration.yaml").write_text("a: [")
    assert "torn" not in Page("results").text and "leaves out that run" in capsys.readouterr().err
    assert "not valid YAML" in failure(capsys, "report", "results/sound", "results/torn")
    assert "Give the run's folder" in failure(capsys, "report", "results/sound/A")


def test_seeds_whose_verdicts_differ_are_named():
    for seed, returns in enumerate([10 * RISE, 0 * RISE]):
        stored(f"s{seed}", returns, seed=seed)
    text = Page("results").text
    assert "s0: It is learning" in text and "s1: No progress" in text
