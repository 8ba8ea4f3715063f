"""Training with Unity's own compiled C# package on the other end, under mono and without the engine.

Each decision of the scene pays for naming a cue that one sensor shows, and for matching a number. The player's log
ends with how it did over its last 2,000 decisions, as Unity's side saw it. By chance, `right` is 0.33.
"""

import contextlib
import re
import subprocess
import uuid
from pathlib import Path

import numpy as np
import pytest

import jaxagents
from jaxagents.__main__ import main
from jaxagents.env import IncomingMessage, OutgoingMessage, SideChannel, UnityEnvironment, UnityEnvironmentException
from jaxagents.results.checkpoint import Checkpoint
from tests.support import in_background, scalars
from tests.test_commands import write

pytestmark = pytest.mark.slow
LOG, FOLDER = Path("results/ppo/run_logs/Player-0.log"), Path("results/ppo/Rig")
NETWORK = {"normalize": True, "hidden_units": 32, "num_layers": 2}
ON_POLICY = {"batch_size": 128, "buffer_size": 1024, "learning_rate": 1e-3, "beta": 1e-3}


def config(max_steps=30_000, **entry):
    usual = {"hyperparameters": ON_POLICY, "network_settings": NETWORK, "time_horizon": 16, "summary_freq": 2000}
    usual |= {"reward_signals": {"extrinsic": {"gamma": 0.8}}, "max_steps": max_steps}
    return {"behaviors": {"Rig": usual | entry}}


def train(game, words, settings, **flags):
    return jaxagents.learn(settings, game, env_args=["agents=48", *words.split()], **flags)


def results(log=LOG):
    """The figures of each time that the scene was played. Unity's side must have had nothing to complain of."""
    lines = re.findall(r"RESULT (.*)", log.read_text(encoding="utf-8"))
    played = [{key: float(value) for key, value in re.findall(r"(\w+)=(\S+)", line)} for line in lines]
    assert played and not any(each["masked"] or each["outOfRange"] or each["errors"] for each in played), played
    return played


@contextlib.contextmanager
def started_by_hand(game, port, words):
    """As the Editor is: the trainer did not launch it."""
    command = [game, "--mlagents-port", str(port), "-logFile", "editor.log", *words.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield Path("editor.log")
            process.wait(60)
        finally:
            process.kill()


def test_ppo_learns_behind_a_proxy_and_records_the_package(unity_game, port, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
    train(unity_game, "", config())
    (result,) = results()
    assert result["right"] > 0.95 and result["aim"] > 0.7
    assert Checkpoint.read(FOLDER / "checkpoint.safetensors").notes["unity_package"][0] == unity_game.parent.name


def test_sac_learns(unity_game):
    hyperparameters = {"batch_size": 128, "learning_rate": 3e-3, "steps_per_update": 5, "init_entcoef": 0.05}
    train(unity_game, "", config(20_000, trainer_type="sac", hyperparameters=hyperparameters))
    (result,) = results()
    assert result["right"] > 0.85 and result["aim"] > 0.7


def test_auto_learns_in_as_many_steps_as_ppo_is_given(unity_game):
    train(unity_game, "", {"default_settings": {"max_steps": 30_000}}, auto=True)
    (result,) = results()
    assert result["right"] > 0.95 and result["aim"] > 0.7


def test_poca_learns_in_self_play_with_members_that_die(unity_game):
    self_play = {"save_steps": 2000, "swap_steps": 1000, "team_change": 10_000, "window": 2}
    train(unity_game, "group=3 teams=2", config(40_000, trainer_type="poca", self_play=self_play))
    assert results()[0]["right"] > 0.85 and scalars(FOLDER, "Self-play/ELO")


@pytest.mark.parametrize(
    ("words", "network"),
    [
        ("cue=png", {}),
        ("cue=png gray=1 frames=2", {}),
        ("cue=float", {}),
        ("cue=buffer", {}),
        ("cue=goal", {}),
        ("cue=memory", {"memory": {"sequence_length": 4, "memory_size": 32}}),
        ("cue=memory stack=4", {}),
        ("period=3 stagger=1 churn=7 maxstep=10", {}),
    ],
)
def test_each_kind_of_sensor_carries_the_cue(unity_game, words, network):
    train(unity_game, f"act=discrete {words}", config(network_settings=NETWORK | network))
    assert results()[0]["right"] > 0.9


def test_parameters_lessons_and_statistics_cross_the_side_channels(unity_game):
    criteria = {"measure": "progress", "behavior": "Rig", "threshold": 0.4, "require_reset": True}
    lessons = [{"name": "easy", "value": 1, "completion_criteria": criteria}, {"name": "hard", "value": 2}]
    noise = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 2, "max_value": 3}}
    settings = config(8000) | {"environment_parameters": {"level": {"curriculum": lessons}, "noise": noise}}
    train(unity_game, "chat=100", settings)
    resets = np.array(re.findall(r"reset, level (\S+), noise (\S+) (\S+)", LOG.read_text(encoding="utf-8")), float)
    assert resets[[0, -1], 0].tolist() == [1, 2] and len(set(resets[0, 1:])) == 2
    assert ((resets[:, 1:] >= 2) & (resets[:, 1:] <= 3)).all()
    assert list(scalars(FOLDER, "Rig/Level ?").values())[::3] == [1, 2]  # Unity sends its é as ASCII.
    assert sum(scalars(FOLDER, "Rig/Episodes").values()) == pytest.approx(8000 / 4, abs=2 * 48) and results()


class Chat(SideChannel):
    def __init__(self):
        super().__init__(uuid.UUID("621f0a70-4f87-11ea-a6bf-784f4387d1f7"))
        self.heard = []

    def on_message_received(self, message: IncomingMessage):
        self.heard.append(message.read_string())

    def say(self, text):
        message = OutgoingMessage()
        message.write_string(text)
        self.queue_message_to_send(message)


def test_a_custom_channel_echoes_until_a_reply_is_over_unitys_limit(unity_game):
    chat = Chat()
    with UnityEnvironment(str(unity_game), side_channels=[chat]) as env:
        env.reset()
        for text in ("hello", "x" * (3 << 20)):
            chat.say(text)
            env.step()
            assert chat.heard.pop() == text
        chat.say("x" * (5 << 20))
        with pytest.raises(UnityEnvironmentException, match="Unity takes at most 4 MiB"):
            env.step()


def test_an_editor_that_pauses_beyond_the_timeout_is_waited_for(unity_game, port, capsys):
    training = in_background(jaxagents.learn, config(3000), base_port=port, timeout_wait=8)
    with started_by_hand(unity_game, port, "pauseat=100 pause=12") as log:
        assert training.result(120).stop_reason == "max_steps"
    assert "it may be paused" in capsys.readouterr().err and results(log)[0]["decisions"] >= 3000


def test_play_pressed_twice_ends_one_run_and_feeds_its_resume(unity_game, port):
    training = in_background(lambda: [jaxagents.learn(config(), base_port=port, resume=again) for again in (0, 1)])
    with started_by_hand(unity_game, port, "plays=2 between=10 quit=200") as log:
        first, second = training.result(120)
    assert first.stop_reason == second.stop_reason == "environment_stopped"
    assert second.steps["Rig"] == 2 * first.steps["Rig"] == pytest.approx(2 * 200 * 12, rel=0.02)
    assert len(results(log)) == 2


def test_a_build_that_crashes_is_restarted_and_the_run_learns_on(unity_game, capsys):
    run = train(unity_game, "crash=400", config())
    assert capsys.readouterr().err.count("is being replaced") == 1
    assert run.stop_reason == "max_steps" and results()[0]["right"] > 0.95


def test_a_behavior_that_appears_after_the_first_has_finished_is_trained(unity_game):
    settings = config(1000)
    settings["behaviors"]["Late"] = settings["behaviors"]["Rig"]
    run = train(unity_game, "late=300", settings)
    assert run.steps["Late"] > 1000 and set(run.models) == {"Rig", "Late"} and results()


@pytest.mark.parametrize("cue", ["vector", "png"])
def test_a_clone_of_what_unitys_recorder_wrote_plays_the_scene(unity_game, cue, port):
    with started_by_hand(unity_game, port, f"record={Path('demos').absolute()} quit=1000 agents=1 cue={cue}"):
        pass
    main(["clone", "demos", write(config()), "--epochs", "60"])
    with started_by_hand(unity_game, port, f"cue={cue}") as log:
        jaxagents.evaluate("results/ppo", episodes=500, deterministic=True, base_port=port)
    (result,) = results(log)
    assert result["right"] > 0.95 and result["aim"] > 0.9


def test_a_skill_survives_more_values_and_stacked_frames(unity_game):
    train(unity_game, "", config())
    (trained,) = results()
    assert trained["right"] > 0.9
    for earlier, words in (("ppo", "pad=2"), ("pad=2", "pad=3 stack=3")):
        for steps in (960, 20_000):  # The first ends before any update.
            run = train(unity_game, words, config(steps), initialize_from=earlier, run_id=words, force=True)
            (grown,) = results(run.folder / "run_logs" / "Player-0.log")
            print(words, steps, trained, grown)
            assert grown["right"] > 0.9 * trained["right"] and grown["aim"] > 0.9 * trained["aim"]
