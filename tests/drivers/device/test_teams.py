"""Several behaviors and self-play in one compiled program, and sweeps of them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxagents
from jaxagents.env import Outcome, Task, View
from jaxagents.metrics.statistics import ELO
from jaxagents.results.checkpoint import Checkpoint
from tests.support import vector_spec

SPEC = vector_spec([1], 0, (2,))
ENTRY = {
    "hyperparameters": {"batch_size": 32, "buffer_size": 128, "learning_rate": 0.02},
    "network_settings": {"hidden_units": 4, "num_layers": 1},
    "max_steps": 2560,
    "summary_freq": 512,
}
SELF_PLAY = {"save_steps": 500, "team_change": 700, "swap_steps": 64, "play_against_latest_model_ratio": 0}


@dataclasses.dataclass(frozen=True)
class Duel(Task):
    """Each side picks 0 or 1, and the higher wins."""

    sides: tuple = ("A?team=0", "A?team=1")

    @property
    def behaviors(self):
        return dict.fromkeys(self.sides, SPEC)

    def reset(self, key, parameters):
        return jnp.ones((1, 1))

    def observe(self, state):
        return dict.fromkeys(self.sides, View((state,), jnp.zeros((1, 2), bool)))

    def step(self, state, actions):
        first, second = (actions[side].discrete[0, 0] for side in self.sides)
        results = zip(self.sides, (first - second, second - first), strict=True)
        return state, {side: Outcome.alone(jnp.float32(result), True, False) for side, result in results}


def chance_of_winning_choice(policy):
    return jax.nn.softmax(policy.distribution(np.ones(1)).logits[0])[1]


def test_self_play_changes_teams_rates_games_and_resumes(capsys):
    run = jaxagents.learn({"default_settings": ENTRY | {"self_play": SELF_PLAY}}, Duel(), seed=0)
    output = capsys.readouterr().out
    assert "from Python" not in output and output.count("learns now") == 3
    assert chance_of_winning_choice(run.policy()) > 0.9 and run.metrics()[ELO][-1] > 1210
    notes = Checkpoint.read(run.folder / "A" / "checkpoint.safetensors").notes["self_play"]
    assert (
        len(notes["snapshot_elos"]) == 6
        and notes["snapshot_elos"][0] < 1190
        and notes["counters"]["learning_team"] == 1
    )
    assert run.resume(128).steps["A"] == run.steps["A"] + 256


@pytest.mark.slow
def test_two_behaviors_learn_in_their_own_ways_and_for_their_own_time():
    replay = {
        "trainer_type": "nsac",
        "hyperparameters": {"buffer_init_steps": 0, "batch_size": 16, "learning_rate": 0.02},
        "max_steps": 600,
    }
    run = jaxagents.learn({"behaviors": {"A": ENTRY, "B": ENTRY | replay}}, Duel(("A?team=0", "B?team=1")), seed=0)
    assert all(chance_of_winning_choice(run.policy(name)) > 0.9 for name in "AB")
    assert Checkpoint.read(run.folder / "B" / "checkpoint.safetensors").gradient_steps == 512 // 2 - 1


@pytest.mark.slow
def test_a_sweep_of_self_play_gives_every_metric_a_ranking_and_runs(capsys):
    seen = []

    def stop_the_first(summary):
        seen.append(summary)
        return summary.run == 0

    config = {"default_settings": ENTRY | {"self_play": SELF_PLAY, "target_return": 1}}
    result = jaxagents.sweep(config, Duel(), {"learning_rate": [0, 0.02]}, seeds=[0, 1, 2], callbacks=[stop_the_first])
    assert "No effect on a sweep: 'target_return'" in capsys.readouterr().err
    assert result.steps.tolist() == [512, 1024, 1536, 2048, 2560] and np.isnan(result.returns[0, 1:]).all()
    assert len(seen) == 1 + 5 * 5 and seen[-1].values[ELO] == result.metrics[ELO][5, -1]
    assert {"Policy/Entropy", "Policy/KL", "Losses/Value Loss"} < set(result.table())

    ranking, finals = result.ranking(ELO), result.metrics[ELO][3:, -1]
    low, high = stats.t.interval(0.95, 2, finals.mean(), stats.sem(finals))
    assert ranking["learning_rate"].tolist() == [0.02, 0] and ranking["margin"][0] == pytest.approx((high - low) / 2)
    assert len(result.plot(ELO, "Return").axes) == 2

    run = result.save(4, "chosen")
    assert run.metrics()[ELO].tolist() == result.metrics[ELO][4].tolist() and run.models["A"].is_file()
    assert chance_of_winning_choice(run.policy()) == chance_of_winning_choice(result.policy(4)) > 0.9
    assert len(jaxagents.evaluate(result.policy(4), Duel(), 5).returns) == 5
