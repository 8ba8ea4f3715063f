"""Matches, rankings and tiers, on games whose winners are known."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxagents
from jaxagents.__main__ import main
from jaxagents.algos import PPO
from jaxagents.api.ranking import Place
from jaxagents.api.tiers import spaced
from jaxagents.env import Outcome, Task, View
from jaxagents.env.source import Report
from jaxagents.inference.games import GameCounter, Record
from jaxagents.metrics.intervals import interval_of_share, margin_of_difference
from jaxagents.nets import Actor, Architecture
from jaxagents.results.best import LearnerAtStep
from jaxagents.results.ladder import Ladder
from tests.driving import steps
from tests.growth.test_exactness import random_state
from tests.support import deciding, ending, vector_spec
from tests.test_commands import failure

SPEC = vector_spec([1], 1)


@dataclass(frozen=True)
class Duel(Task):
    """The higher action wins, and team 0 has a `lead`. Each team's last reward is less a `toll`."""

    lead: float = 0
    toll: float = 0
    behaviors = {"A?team=0": SPEC, "A?team=1": SPEC}  # noqa: RUF012

    def reset(self, key, parameters):
        return jnp.ones((1, 1))

    def observe(self, state):
        return dict.fromkeys(self.behaviors, View((state,), jnp.zeros((1, 0), bool)))

    def step(self, state, actions):
        first, second = (actions[team].continuous.sum() for team in self.behaviors)
        won = jnp.sign(first + self.lead - second)
        results = zip(self.behaviors, (won, -won), strict=True)
        return state, {
            team: Outcome.alone(each - self.toll, terminated=True, out_of_time=False) for team, each in results
        }


class Solo(Duel):
    behaviors = {"A": SPEC}  # noqa: RUF012

    def step(self, state, actions):
        return state, {"A": Outcome.alone(actions["A"].continuous.sum(), terminated=True, out_of_time=False)}


def test_a_game_that_both_lose_is_a_draw():
    assert Record(42, 0, 58).agreed_with(Record(43, 0, 57)) == (42, 15, 43)


def bidding(mean):
    """Returns a policy whose raw action has this mean, and a deviation of 0.5."""
    algorithm = PPO(Actor(SPEC, Architecture((1,))))
    state = jax.tree.map(np.zeros_like, random_state(algorithm, 0))
    state.policy.params["head"]["mean"]["bias"][:] = mean
    state.policy.params["head"]["log_std"][:] = np.log(0.5)
    return jaxagents.policy_from_state(algorithm, state, "A")


def test_a_match_wins_as_often_as_the_closed_form_says_from_each_side():
    match = jaxagents.compare(bidding(0.4), bidding(0), Duel(lead=0.1), 2000, seed=0)
    expected = stats.norm.cdf((0.4 + np.array([0.3, -0.3])) / 0.5**0.5)
    np.testing.assert_allclose([side.record.score for side in match.sides], expected, atol=0.045)
    assert match.wins + match.losses == 2000 and match.verdict == "better" and "first policy is better" in repr(match)


def test_no_verdict_comes_from_a_side_s_lead_or_from_rewards_that_name_no_winner():
    assert jaxagents.compare(bidding(0), bidding(1e-6), Duel(lead=9), seed=0).verdict == "unclear"
    assert jaxagents.compare(bidding(0), bidding(0), Duel(), seed=0).verdict == "same"
    all_lose = jaxagents.compare(bidding(0), bidding(1e-6), Duel(toll=2), seed=0)
    assert all_lose.losses == 100 and all_lose.verdict == "unclear" and "last reward" in repr(all_lose)
    with pytest.raises(jaxagents.JaxAgentsError, match="needs two teams"):
        jaxagents.compare(bidding(0), bidding(1), Solo())


@pytest.mark.parametrize(("task", "matches"), [(Duel(), 3), (Solo(), 0)])
def test_a_ranking_is_by_round_robin_where_there_are_teams(task, matches):
    ranking = jaxagents.rank([bidding(0), bidding(1), bidding(-1)], task, seed=0)
    assert [place.policy for place in ranking.places] == ["Policy 1", "Policy 0", "Policy 2"]
    assert len(ranking.matches) == matches and "Policy 1 is clearly the best" in repr(ranking)
    assert json.loads(json.dumps(ranking.as_json()))["ranking"][1]["beats_next"]
    assert ranking.places[0].score == pytest.approx(0.96 if matches else 1 / 3, abs=0.05)


def test_a_group_plays_one_game_and_an_interrupted_one_is_a_draw():
    counter, (nobody, none) = GameCounter(0, 2), steps([])
    script = [
        (deciding([1, 2], np.ones((2, 1)), group=7), none),
        (deciding([2], np.ones((1, 1)), group=7), ending([1], np.ones((1, 1)), -1.0, group=7)),
        (deciding([1, 2], np.ones((2, 1)), group=7), ending([2], np.ones((1, 1)), 0.0, 1.0, group=7)),
        (nobody, ending([1, 2], np.ones((2, 1)), -0.1, interrupted=True, group=7)),
    ]
    for each in script:
        assert not counter.full
        counter.follow(Report(0, {"A?team=0": each, "A?team=1": steps([5])}))
    assert counter.full and counter.record == (1, 1, 0)


def test_the_intervals_are_scipy_s():
    np.testing.assert_allclose(interval_of_share(0.7, 30), stats.binomtest(21, 30).proportion_ci(method="wilson"), 1e-6)
    first, second = np.array([1.0, 4, 2]), np.array([0.0, 9, 5, 3])
    low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert margin_of_difference(first, second) == pytest.approx((high - low) / 2)


def test_the_ladder_stays_spaced_through_a_plateau_and_a_new_lesson():
    ladder = Ladder(1, [], self_play=False)
    for step in range(300):
        ladder.add_returns([min(step, 100) + step / 1e4], LearnerAtStep(None, step, step), {}, None)
    rungs = [rung.unsaved.mean_return for rung in ladder.rungs]
    assert len(rungs) == 6 and rungs[0] == 0 and rungs[-1] > 100 and max(np.diff(rungs)) < 35
    for step in range(300, 400):
        ladder.add_returns([step - 1000], LearnerAtStep(None, step, step), {"wall": 1}, None)
    assert 2 <= sum(rung.step >= 300 for rung in ladder.rungs) <= 4
    places = [Place(str(score), score, (score - 0.2, score + 0.2), False) for score in (10, 9.9, 9.8, 6, 3, 0)]
    assert [place.score for place in spaced(places)] == [3, 6, 10]


@pytest.mark.slow
def test_the_commands_on_a_run_of_self_play_over_grpc(capsys):
    def printed(*words):
        capsys.readouterr()
        main([*words, "--same-env", "--json"])
        return json.loads(capsys.readouterr().out)

    flags = {"seed": 1, "set": ["keep_checkpoints=1", "checkpoint_interval=20000"]}
    run = jaxagents.learn(env="builtin:SoccerTwos", max_steps=150_000, **flags).resume(20_000)
    rungs = sorted(run.folder.glob("SoccerTwos/ladder/*"), key=lambda path: int(path.stem.partition("-")[2]))
    assert len(rungs) == 6 and len(list(run.folder.glob("SoccerTwos/SoccerTwos-*.onnx"))) == 1
    tiers = printed("tiers", "results/ppo", "-o", "out", "--episodes", "300")
    scores = [tier["score"] for tier in tiers["tiers"]]
    assert scores == sorted(scores) and json.loads(Path("out/SoccerTwos-tiers.json").read_text()) == tiers
    assert len(printed("evaluate", "results/ppo", "--checkpoints", "--episodes", "4")["ranking"]) >= 6

    main(["evaluate", "out/SoccerTwos-hard.onnx", "--against", str(rungs[0]), "--env", "player:SoccerTwos", "--json"])
    match = json.loads(capsys.readouterr().out)
    assert match["verdict"] == "better" and match["wins"] + match["draws"] + match["losses"] == 100
    main(["evaluate", "results/ppo", "--same-env", "--episodes", "2"])
    assert "play this one model" in capsys.readouterr().out
    assert "needs a policy in a run's folder" in failure(capsys, "evaluate", "out/SoccerTwos-easy.onnx", "--same-env")


@pytest.mark.slow
def test_the_run_s_last_lesson_is_played_unless_a_parameter_is_given(capsys):
    jaxagents.learn(env="builtin:WallJump", seed=1, set={"environment_parameters.wall_height": 0}, max_steps=30_000)
    means = []
    for words in ([], ["--parameter", "wall_height=100"]):
        capsys.readouterr()
        main(["evaluate", "results/ppo/WallJump.onnx", "--same-env", "--json", *words])
        means.append(json.loads(capsys.readouterr().out)["mean"])
    assert means[0] > 0.5 > means[1]
