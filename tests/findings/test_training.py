"""Findings in training: when they come, where they are kept, and those that only learning can show."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxagents
from jaxagents.config.load import builtin_config, load_settings
from jaxagents.env.builtin import TASKS
from jaxagents.errors import WriteError
from jaxagents.findings.finding import Finding, warnings_among
from jaxagents.findings.ledger import Ledger
from jaxagents.findings.progress import ReturnHistory
from jaxagents.findings.transitions import ReportLog
from jaxagents.findings.watch import Watch
from jaxagents.metrics.statistics import Episodes
from jaxagents.specs import ActionTuple
from tests.findings import scenes
from tests.support import deciding, ending, vector_spec

SMALL = {"hyperparameters": {"batch_size": 256, "buffer_size": 2048, "learning_rate": 1e-3}, "time_horizon": 32}
TINY = SMALL | {"network_settings": {"hidden_units": 8, "num_layers": 1}}


def train(scene, entry, max_steps, seed=0, **flags):
    return jaxagents.learn({"default_settings": entry | {"max_steps": max_steps}}, scene(seed), seed=seed, **flags)


def with_hyperparameters(**values):
    return SMALL | {"hyperparameters": SMALL["hyperparameters"] | values}


RECKLESS = with_hyperparameters(
    beta=0, learning_rate=0.02, learning_rate_schedule="constant", epsilon=0.9, num_epoch=15
)


def warnings(run):
    return {finding.kind for finding in warnings_among(run.findings)}


def test_a_finding_is_printed_once_kept_and_judged_anew_after_a_resume(capsys):
    run = train(scenes.Unpaid, TINY, 20_000)
    output = capsys.readouterr()
    assert output.err.count("Courier (no-reward): No reward has come") == 1
    assert "1 warning to look into: no-reward" in output.out and "help most" not in output.out
    saved = json.loads(Path("results/ppo/run_logs/findings.json").read_bytes())
    (finding,) = saved["findings"]
    assert saved["format_version"] == 1 and [Finding(**finding)] == run.findings == jaxagents.load_run(run).findings
    assert (finding["kind"], finding["level"], finding["behavior"]) == ("no-reward", "warning", "Courier")
    assert finding["step"] < 20_000 and "unreachable" in finding["message"] and "curiosity" in finding["message"]
    assert "[WARNING] Courier (no-reward)" in Path("results/ppo/run_logs/trainer.log").read_text(encoding="utf-8")

    assert warnings(train(scenes.Courier, TINY, 23_000, resume=True)) == {"no-reward"}
    assert not train(scenes.Courier, TINY, 50_000, resume=True).findings
    assert Path("results/ppo/run_logs/trainer.log").read_text(encoding="utf-8").count("Running on") == 3


def test_a_findings_file_that_cannot_be_written_costs_no_training():
    def block_the_file(summary):
        path = Path("results/ppo/run_logs/findings.json")
        if not path.is_dir():
            path.unlink(missing_ok=True)
            (path / "held").mkdir(parents=True)

    with pytest.raises(WriteError, match=r"findings\.json"):
        train(scenes.Unpaid, TINY | {"summary_freq": 2000}, 20_000, callbacks=[block_the_file])
    run = jaxagents.load_run("results/ppo")
    assert run.steps["Courier"] >= 20_000 and run.models["Courier"].is_file()


def test_agents_that_arrive_late_count_towards_the_decisions_of_each():
    log = ReportLog()
    for _ in range(2):
        log.record((0, 0), deciding([0], [[0]]), ending([], np.zeros((0, 1))), ActionTuple([[0.0]]), np.zeros(1))
    steps = log.take()
    for agents, kinds in ((8, ["episode-endless"]), (400, [])):
        watch = new_watch(agents=8)
        watch.add_steps(50_000, steps, agents)
        assert [finding.kind for finding in watch.findings(50_000)] == kinds


@pytest.mark.slow
def test_endless_episodes_are_a_note_until_the_evidence_is_in(capsys):
    assert warnings(train(scenes.Forever, TINY, 20_000)) == {"episode-endless"}
    output = capsys.readouterr()
    assert output.out.count("They may only be long") == 1 and output.err.count("No episode has ended") == 1


@pytest.mark.slow
def test_an_outlier_that_was_not_watched_shows_in_the_normaliser():
    entry = SMALL | {"network_settings": TINY["network_settings"] | {"normalize": True}}
    (finding,) = train(scenes.LateSpike, entry, 20_000).findings
    assert (finding.kind, finding.indices) == ("observation-outlier", [3])
    assert 1e10 / 22_000**0.5 < finding.evidence["deviation"] < 1e10 / 10_000**0.5


def test_the_ledger_takes_back_only_what_later_steps_can_refute(capsys):
    ledger = Ledger()
    both = [Finding(kind, "warning", "A", "Words.") for kind in ("no-reward", "reward-scale")]
    for step, found in enumerate([both, both, [], both[:1], []]):
        ledger.update("A", found, step)
    output = capsys.readouterr()
    assert output.err.count("Words.") == 2 and output.out.count("no-reward no longer holds") == 1
    assert ledger.findings == both[1:]


def test_an_obstacle_outlasts_a_resume_and_goes_once_the_return_rises():
    deaf, blind, large = (
        Finding(kind, "warning", "A", "") for kind in ("actions-no-effect", "critic-blind", "reward-scale")
    )
    ledger = Ledger([deaf, large])
    for step, found in ((1000, [blind]), (50_000, [])):
        ledger.update("A", found, step)
    assert [finding.kind for finding in ledger.findings] == [deaf.kind, blind.kind]
    ledger.update("A", [], 60_000, improved=True)
    assert not ledger.findings


@pytest.mark.parametrize("seed", range(3))
def test_the_periods_hold_the_moments_of_their_episodes(seed):
    random = np.random.default_rng(seed)
    steps = np.sort(random.integers(500, 3_000_000, 2000))
    returns, lengths = random.normal(steps / 1e6), random.integers(1, 99, 2000)
    history = ReturnHistory(first_step=500)
    for index, step in enumerate(steps):
        history.add(step, returns[index : index + 1], lengths[index : index + 1])
    periods = history.periods(10)
    assert len(periods) == 10
    for start, period in zip([0, *(each.step for each in periods)], periods, strict=False):
        own = (start <= steps) & (steps < period.step)
        assert period[:4] == pytest.approx((own.sum(), returns[own].mean(), returns[own].var(), lengths[own].mean()))


def new_watch(entry=(), **circumstances):
    settings = load_settings({"default_settings": dict(entry)}).default_settings
    circumstances = {"agents": 8, "training": True, "untrained": True, "has_parameters": False} | circumstances
    return Watch("A", vector_spec([1], 1), settings, **circumstances)


def course(level, lessons=lambda share: {}, competes=False, **entry):
    """Returns the findings for half a million steps whose mean return is `level` of the share of them that is over."""
    watch = new_watch(entry, competes=competes)
    random = np.random.default_rng(0)
    for step in range(0, 500_000, 1000):
        returns = level(step / 5e5) + random.normal(0, 1, 10)
        watch.add_episodes(step, Episodes(returns, np.zeros(10), np.full(10, 100)), lessons(step / 5e5))
        watch.evidence.add_update({})
    return {finding.kind: finding.level for finding in watch.findings(500_000)}


def test_the_course_of_the_returns_is_judged():
    def fall(share):
        return 30 * share * (share < 0.6)

    assert course(lambda share: 20 * share) == {}
    assert course(lambda share: -1) == {"plateau": "warning"}
    assert course(lambda share: min(20, 100 * share)) == {"plateau": "note"}
    assert course(fall) == {"collapse": "warning"}
    assert course(fall, lessons=lambda share: {"height": share >= 0.6}) == {}
    assert course(fall, self_play={}) == course(lambda share: 0, competes=True) == {}


def test_the_quick_episodes_that_end_first_are_not_taken_for_the_start():
    watch, random, age = new_watch(agents=64), np.random.default_rng(0), np.zeros(64, int)
    for frame in range(1, 10_000):
        age += 1
        wins = random.random(64) < 0.001 + 0.02 * (frame / 10_000) ** 3
        ends = wins | (age == 1000)
        watch.add_episodes(64 * frame, Episodes(1.0 * wins[ends], np.zeros(ends.sum()), age[ends]), {})
        watch.evidence.add_update({})
        age[ends] = 0
    assert watch.evidence.start.mean == pytest.approx(1 - np.exp(-1), abs=0.15)
    assert watch.stays_improved and not warnings_among(watch.findings(640_000))


def test_a_short_resume_does_not_make_long_episodes_endless():
    for first_step, level in ((0, "warning"), (10**6, "note")):
        (finding,) = new_watch(agents=32, first_step=first_step).findings(first_step + 25_000, over=True)
        assert (finding.kind, finding.level) == ("episode-endless", level)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(
    ("scene", "entry", "max_steps", "kind"),
    [
        (scenes.Courier, SMALL, 150_000, None),
        (scenes.Sprint, SMALL, 150_000, None),
        (scenes.Unwired, SMALL, 20_000, "actions-no-effect"),
        (scenes.Unwired, {"trainer_type": "auto"}, 20_000, "actions-no-effect"),
        (scenes.Doomed, SMALL, 20_000, "reward-constant"),
        (scenes.Hurried, SMALL, 60_000, "ending-pays"),
        (scenes.Courier, RECKLESS, 25_000, "update-too-large"),
        (scenes.HiddenParcelButtons, RECKLESS, 40_000, "entropy-collapsed"),
        (scenes.Patient, SMALL, 150_000, None),
        (scenes.HiddenParcel, SMALL, 130_000, "critic-blind"),
        (scenes.Worn, SMALL, 90_000, "collapse"),
        (scenes.Courier, with_hyperparameters(learning_rate=1e-6), 130_000, "plateau"),
    ],
)
def test_training_names_the_mistake(scene, entry, max_steps, kind, seed):
    found = warnings(train(scene, entry, max_steps, seed))
    assert kind in found if kind else not found


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_policy_that_reacts_does_not_hide_that_its_actions_are_idle(seed):
    run = train(scenes.Adrift, {"trainer_type": "auto"}, 14_000, seed)
    assert "actions-no-effect" in [finding.kind for finding in run.findings]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_no_built_in_task_gets_a_warning(task, capsys):
    for seed in (1, 2, 3):
        jaxagents.learn(builtin_config(task), f"builtin:{task}", seed=seed, force=True)
    assert "[WARNING]" not in capsys.readouterr().err
