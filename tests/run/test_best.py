"""Keeping the best policy, and stopping at a target."""

import json

from jaxagents.run.best import Best
from jaxagents.run.checkpoint import Checkpoint
from jaxagents.run.saving import model_of
from tests.failures.rogue import Player
from tests.failures.support import FOLDER, LATEST, train_with

BEST = LATEST.with_stem("best")


def paying(reward):
    """Each episode pays only at its end, by the turn."""

    def pay(player, entries):
        for entry in entries:
            entry.reward = reward(player.turn) * entry.done

    return pay


def test_the_best_is_kept_beside_the_latest_and_through_a_resume(port):
    def train(turns, reward, **flags):
        entry = {"return_window": 8, "checkpoint_interval": 200, "keep_checkpoints": 1}
        train_with(port, lambda: Player(port).greet().play(turns, paying(reward)), entry, **flags)
        return Checkpoint.read(BEST)

    best = train(151, lambda turn: -abs(turn - 60))
    assert (best.reward, best.step, best.gradient_steps, Checkpoint.read(LATEST).step) == (0, 440, 12, 1200)
    assert BEST.with_suffix(".onnx").read_bytes() == model_of(best) != (FOLDER / "Echo.onnx").read_bytes()
    status = json.loads((FOLDER / "run_logs/training_status.json").read_text())
    assert status["Echo"]["best_checkpoint"]["steps"] == 440
    assert train(11, lambda turn: -1, resume=True).step == 440
    assert train(11, lambda turn: 1, resume=True).reward == 1


def test_a_behavior_stops_once_a_whole_window_reaches_the_target(port, capsys):
    entry, pay = {"target_return": 31, "return_window": 16}, paying(lambda turn: 50 if turn == 5 else turn)
    run, _ = train_with(port, lambda: Player(port).greet().play(mischief=pay), entry)
    assert run.steps == {"Echo": 8 * 35} and "with a mean of 32.500" in capsys.readouterr().out
    for target, steps in ((32, 8 * 35), (33, 8 * 45)):
        again = entry | {"target_return": target}
        assert train_with(port, lambda: Player(port).greet().play(11), again, resume=True)[0].steps == {"Echo": steps}


def test_a_new_lesson_begins_anew_and_elo_decides_in_self_play():
    best = Best(2, None)
    assert [best.see(returns, "easy", {"wall": 0}, None) for returns in ([9], [7], [1])] == [None, 8, 4]
    assert best.unsaved[:2] == ("easy", 8)
    best.see([2, 2], "hard", {"wall": 1}, None)
    assert best.unsaved[:2] == ("hard", 2)
    for moment, reward, elo in (("a", 1, 1200), ("b", -1, 1300), ("c", 1, 1250)):
        best.see([reward] * 2, moment, {}, elo)
    assert best.unsaved[0] == "b"
