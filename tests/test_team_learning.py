"""Cooperation, self-play and a curriculum, each on the built-in task that needs it, judged by the exported model."""

import collections

import numpy as np
import pytest
import yaml

import jaxagents
from jaxagents.env import BuiltinEnvironment
from tests.support import ROOT, mean_return, onnx_player, scalars

pytestmark = pytest.mark.slow


def config_of(task, **changes):
    config = yaml.safe_load((ROOT / "configs" / f"{task}.yaml").read_text())
    config["behaviors"][task] |= changes
    return config


def results(task, *models):
    """How often the first team's groups end with each reward. A team without a model plays at random."""
    counts = collections.Counter()
    with BuiltinEnvironment(task, seed=7, num_areas=16) as env:
        env.reset()
        players = {name: model and onnx_player(model) for name, model in zip(env.behavior_specs, models, strict=True)}
        for _ in range(240):
            for name, player in players.items():
                agents, spec = env.get_steps(name)[0], env.behavior_specs[name].action_spec
                env.set_actions(name, player(agents) if player else spec.random_action(len(agents)))
            env.step()
            playing, ended = env.get_steps(next(iter(players)))
            restarted = np.isin(ended.agent_id, playing.agent_id)  # Otherwise its group plays on.
            counts.update(dict(zip(ended.group_id[restarted], ended.group_reward[restarted], strict=True)).values())
    return counts


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_poca_learns_the_sacrifice_and_ppo_does_not(seed):
    escapes = {}
    for trainer in ("poca", "ppo"):
        config = config_of("DungeonEscape", trainer_type=trainer)
        run = jaxagents.learn(config, "builtin:DungeonEscape", seed=seed, run_id=trainer)
        counts = results("DungeonEscape", run.models["DungeonEscape"])
        escapes[trainer] = counts[1] / counts.total()
    print(f"DungeonEscape, seed {seed}: {escapes}")
    assert escapes["poca"] > 0.9 and escapes["ppo"] < 0.5


def test_self_play_beats_its_first_snapshot_and_random_play_with_a_rising_elo():
    np.random.seed(0)
    untrained = jaxagents.learn(config_of("SoccerTwos", max_steps=0), "builtin:SoccerTwos", seed=1, run_id="first")
    run = jaxagents.learn(config_of("SoccerTwos"), "builtin:SoccerTwos", seed=1)
    elo = list(scalars(run.folder / "SoccerTwos", "Self-play/ELO").values())
    for opponent in (untrained.models["SoccerTwos"], None):
        counts = results("SoccerTwos", run.models["SoccerTwos"], opponent)
        print(f"SoccerTwos against {opponent}: {counts[1]} won, {counts[-1]} lost, {counts[0]} drawn; Elo {elo}")
        assert counts[1] >= 9 * counts[-1] and counts[1] + counts[-1] >= counts[0]
    assert 1300 < elo[len(elo) // 2] < elo[-1]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_wall_is_cleared_with_its_lessons_and_not_without(seed):
    config = config_of("WallJump")
    runs = [
        jaxagents.learn(each, "builtin:WallJump", seed=seed, run_id=name)
        for name, each in (("lessons", config), ("none", {"behaviors": config["behaviors"]}))
    ]
    taught, untaught = (mean_return("WallJump", run.models["WallJump"]) for run in runs)
    print(f"WallJump, seed {seed}: {taught} with lessons, {untaught} without")
    assert taught > 0.95 and untaught < 0.05
