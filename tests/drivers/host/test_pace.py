"""How many updates NSAC takes, and when the players wait for them."""

import math

import numpy as np
import pytest

from jaxagents.data.replay import Replay
from jaxagents.env.source import Lost, Report
from jaxagents.errors import UnityEnvironmentException
from jaxagents.results.checkpoint import to_arrays
from jaxagents.runtime.background import Background
from jaxagents.training.update_schedule import UpdateSchedule
from tests.drivers.host.test_threaded import polls, slowest_learner  # noqa: F401
from tests.driving import SPEC, TINY, drive, steps
from tests.support import deciding, ending

SIZES = {"batch_size": 16, "buffer_init_steps": 0, "steps_per_update": 1, "full_pace_steps": 200}
NSAC = TINY | {"trainer_type": "nsac", "hyperparameters": SIZES}


def train(script, run_id="ppo", resume=False, **entry):
    session, source = drive(script, config={"default_settings": NSAC | entry}, run_id=run_id, resume=resume)
    return session.behaviors["A"], source


def choices(source):
    return [reply.actions["A?team=0"].discrete[:, 0] for _, reply in source.replies]


def test_the_pace_falls_with_the_step_and_a_resume_goes_on_at_that_pace_with_its_replay(capsys):
    first, _ = train(polls(201))
    assert first.learner.gradient_steps == pytest.approx(200 + 200 * math.log(800 / 200), rel=0.06)
    second, _ = train(polls(201), resume=True)
    assert second.learner.gradient_steps - first.learner.gradient_steps == pytest.approx(200 * math.log(2), rel=0.1)
    assert "steps of replay from" in capsys.readouterr().out


def test_the_pace_has_a_floor_and_recency_its_density():
    schedule = UpdateSchedule(1, 1, 1, full_pace_steps=100, recency=1)
    assert [schedule.pace_at(step) for step in (0, 100, 400, 10**9)] == [1, 1, 1 / 4, 1 / 32]
    counts, _ = np.histogram(schedule.place_in_replay(np.linspace(0, 1, 1600)), 4, (0, 1))
    np.testing.assert_allclose(counts, [100, 300, 500, 700], atol=1)


def test_rounds_stay_small_when_episodes_end_at_odd_times(monkeypatch):
    sizes, add = [], Replay.add
    monkeypatch.setattr(Replay, "add", lambda replay, new: sizes.append(new.size) or add(replay, new))
    ended = np.random.default_rng(0).random((800, 4)) < 0.1
    script = [[Report(0, {"A?team=0": steps([0, 1, 2, 3], 1.0, np.flatnonzero(each).tolist())})] for each in ended]
    train(script, hyperparameters=SIZES | {"full_pace_steps": 10**6})
    assert max(sizes) <= 16 + 4 * 4  # The shortest burst, and a trajectory of each agent.


def test_a_seed_repeats_however_long_the_updates_take(request, monkeypatch):
    start = Background.start

    def at_once(self, job, then):
        start(self, job, then)
        self._pending[0].result()

    with monkeypatch.context() as patch:
        patch.setattr(Background, "start", at_once)
        quick, quick_source = train(polls(150), "quick")
    request.getfixturevalue("slowest_learner")
    slow, slow_source = train(polls(150), "slow")
    np.testing.assert_equal(to_arrays(slow.learner.state), to_arrays(quick.learner.state))
    np.testing.assert_equal(choices(slow_source), choices(quick_source))


@pytest.mark.usefixtures("slowest_learner")
def test_threaded_players_never_wait_for_updates():
    behavior, source = train(polls(500), threaded=True)
    assert len(source.replies) == 500 and behavior.step == 1984 and behavior.learner.gradient_steps == 15


def test_no_masked_choice_is_sent_in_the_warm_up_or_after():
    allowed = np.random.default_rng(0).integers(3, size=(100, 4))
    script = [[Report(0, {"A?team=0": steps([0, 1, 2, 3], 1.0, allowed=each)})] for each in allowed]
    behavior, source = train(script, hyperparameters=SIZES | {"buffer_init_steps": 200})
    assert behavior.learner.gradient_steps > 100
    np.testing.assert_array_equal(choices(source), allowed)


@pytest.mark.slow
def test_returns_never_run_on_across_a_lost_player():
    """States 0, 1 and 2 pay 1, 2 and 4 in turn. Every other episode is lost after its first step."""

    def report(state, ended=False):
        reward = [0, 1, 2][state]
        terminals = ending([0], [[3]], 4.0) if ended else steps([])[1]
        return [Report(0, {"A?team=0": (deciding([0], [[state]], reward), terminals)})]

    lost = [Lost(0, UnityEnvironmentException("Gone."))]
    script = [report(0), report(1), report(2), report(0, ended=True), report(1), lost] * 300
    sizes = {"n_step": 3, "steps_per_update": 0.25, "learning_rate": 0.01, "learning_rate_schedule": "linear"}
    entry = NSAC | {"hyperparameters": SIZES | sizes | {"full_pace_steps": 10**6}, "max_steps": 890}
    entry |= {"network_settings": {"hidden_units": 16}, "reward_signals": {"extrinsic": {"gamma": 0.5}}}
    limits = {"max_lifetime_restarts": -1, "restarts_rate_limit_n": -1}
    behavior = drive(script, config={"default_settings": entry}, **limits)[0].behaviors["A"]
    state = behavior.learner.state
    obs = state.policy.normalizer([np.float32([[0], [1], [2]])])
    values = behavior.algorithm.action_values(state.critic["q"], obs, SPEC.action_spec.empty_action(3))
    # Advantage learning lowers the other choices on purpose, so only the best has the closed form's value.
    branches = SPEC.action_spec.discrete_branches
    best = values.expected(values.best_choices(np.zeros((3, sum(branches)), bool), branches))
    np.testing.assert_allclose(best[..., 0] * state.reward_scale.size, [[3, 4, 4]] * 2, atol=0.02)
