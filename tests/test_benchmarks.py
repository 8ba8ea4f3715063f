import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.player import Witness
from benchmarks.quiz import BEHAVIOR
from benchmarks.workloads import SPEED
from jaxagents import ActionTuple
from tests.support import posix_only


@pytest.mark.parametrize("name", ["limbs-ppo", "recall-lstm", "grid-cnn", "squad-poca"])
def test_the_witness_records_the_best_return_for_the_right_answers(name):
    rules, quiz = SPEED[name].rules, SPEED[name].scene(0)
    with Witness(quiz, 0, Path("record")) as witness:
        witness.reset()
        for _ in range(2 * rules.length):
            discrete = quiz._cues[:, None][:, : rules.spec.action_spec.discrete_size]
            witness.set_actions(BEHAVIOR, ActionTuple(quiz._answers[quiz._cues], discrete))
            witness.step()
        legal = rules.spec.action_spec.empty_action(rules.agents)
        witness.set_actions(BEHAVIOR, ActionTuple(legal.continuous + 2, legal.discrete + 9))
    record = json.loads(Path("record").read_text())
    assert record["illegal_actions"] == legal.continuous.size + legal.discrete.size
    np.testing.assert_allclose([total for _, total in record["returns"]], [10] * 2 * rules.agents, rtol=1e-5)


@posix_only
@pytest.mark.slow
def test_the_command_writes_its_tables():
    sections, output = ["speed", "players", "threaded", "device", "parts", "findings"], Path("out").absolute()
    sections += ["gymnasium", "commands"]
    flags = ["--only", *sections, "--seeds", "1", "--scale", "0.1", "--output", output]
    subprocess.run([sys.executable, "-m", "benchmarks", *flags], cwd=Path(__file__).parents[1], check=True)
    assert {path.stem for path in output.glob("*.md")} == set(sections)
    assert all(f"`{name}`" in (output / "speed.md").read_text() for name in SPEED)
    assert all(json.loads(path.read_text())["steps_per_s"] > 0 for path in output.glob("runs/*"))
