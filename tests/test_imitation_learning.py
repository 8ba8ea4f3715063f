"""Learning from recordings and from curiosity, judged by the exported model."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import jaxagents
from jaxagents.__main__ import main
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.builtin import TASKS
from jaxagents.env.task import Outcome, Task, View
from tests.support import ROOT, mean_return, script, vector_spec

pytestmark = pytest.mark.slow
NAME, MOVES = "Chase?team=0", np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


@dataclasses.dataclass(frozen=True)
class Chase(Task):
    """Reaching the target pays 1 and moves it. Every episode lasts 40 decisions, so surviving earns nothing."""

    discrete: bool
    arenas = 32

    @property
    def behaviors(self):
        return {NAME: vector_spec([2], 0, (5,)) if self.discrete else vector_spec([2], 2)}

    def reset(self, key, parameters):
        key, target_key = jax.random.split(key)
        return jax.random.uniform(target_key, (2,), minval=-1, maxval=1), 0, key

    def observe(self, state):
        return {NAME: View((state[0][None],), jnp.zeros((1, 5 * self.discrete), bool))}

    def step(self, state, actions):
        (offset, clock, key), action = state, actions[NAME]
        offset -= 0.25 * (jnp.asarray(MOVES)[action.discrete[0, 0]] if self.discrete else action.continuous[0])
        reached, (fresh, _, key) = jnp.abs(offset).max() < 0.15, self.reset(key, {})
        state = jnp.where(reached, fresh, jnp.clip(offset, -2, 2)), clock + 1, key
        return state, {NAME: Outcome.alone(jnp.float32(reached), False, clock == 39)}


def chase(run_id, signals, steps, **entry):
    entry |= {
        "hyperparameters": {"batch_size": 256, "buffer_size": 2560, "learning_rate": 2e-3, "beta": 1e-3},
        "network_settings": {"hidden_units": 64},
        "reward_signals": signals,
        "max_steps": steps,
    }
    return jaxagents.learn({"behaviors": {"Chase": entry}}, "builtin:Chase", seed=1, run_id=run_id).models["Chase"]


def record(model, task, output, episodes):
    main(["record", str(model), "--env", f"builtin:{task}", "-o", output, "--episodes", str(episodes), "--seed", "5"])


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "discrete"])
def test_cloning_alone_and_gail_alone_follow_an_expert_and_gail_does_not_learn_from_random_play(discrete, monkeypatch):
    monkeypatch.setitem(TASKS, "Chase", Chase(discrete))
    paid = {"extrinsic": {"gamma": 0.9}}
    models = {"expert": chase("expert", paid, 400_000), "random": chase("random", paid, 0)}
    for name, model in list(models.items()):
        record(model, "Chase", f"{name}.demo", 50)
        gail = {"demo_path": f"{name}.demo", "use_actions": True, "gamma": 0.9, "learning_rate": 1e-3}
        models[f"GAIL from {name}"] = chase(f"gail-{name}", {"gail": gail}, 500_000)
    cloning = {"demo_path": "expert.demo"}
    models["cloning"] = chase("cloning", {"extrinsic": {"strength": 0}}, 100_000, behavioral_cloning=cloning)
    main(["clone", "expert.demo", "--run-id", "clone", "--seed", "1"])
    models["clone"] = "results/clone/Chase.onnx"
    returns = {name: mean_return("Chase", model) for name, model in models.items()}
    print(f"Chase, discrete={discrete}: {returns}")
    assert min(returns[name] for name in ("cloning", "clone", "GAIL from expert")) > 0.8 * returns["expert"]
    assert max(returns["random"], returns["GAIL from random"]) < 0.2 * returns["expert"]


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "discrete"])
def test_auto_follows_an_expert_by_cloning_alone_and_by_gail_alone(discrete, monkeypatch):
    monkeypatch.setitem(TASKS, "Chase", Chase(discrete))
    entry = {"trainer_type": "auto", "max_steps": 20_000}
    unpaid = {"reward_signals": {"extrinsic": {"strength": 0}}, "behavioral_cloning": {"demo_path": "expert.demo"}}
    judged = {"reward_signals": {"gail": {"demo_path": "expert.demo", "use_actions": True, "gamma": 0.9}}}
    returns = {}
    for name, given in {"expert": {}, "cloning": unpaid, "gail": judged}.items():
        run = jaxagents.learn({"behaviors": {"Chase": entry | given}}, "builtin:Chase", seed=1, run_id=name)
        returns[name] = mean_return("Chase", run.models["Chase"])
        if name == "expert":
            record(run.models["Chase"], "Chase", "expert.demo", 50)
    print(f"Chase, discrete={discrete}: random {mean_return('Chase')}, {returns}")
    assert min(returns.values()) > 0.8 * returns["expert"] > 4 * mean_return("Chase")


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_curiosity_rnd_and_gail_find_the_pyramid_and_plain_ppo_does_not(seed):
    def trained(name, config):
        return jaxagents.learn(config, "builtin:Pyramids", seed=seed, run_id=name).models["Pyramids"]

    plain = yaml.safe_load((ROOT / "configs" / "Pyramids.yaml").read_text())
    del plain["behaviors"]["Pyramids"]["reward_signals"]["curiosity"]
    models = {"plain": trained("plain", plain), "curiosity": trained("curiosity", None)}
    models["rnd"] = trained("rnd", ROOT / "configs" / "rnd" / "Pyramids.yaml")
    record(models["rnd"], "Pyramids", "Pyramids.demo", 20)
    models["gail"] = trained("gail", ROOT / "configs" / "gail" / "Pyramids.yaml")
    returns = {name: mean_return("Pyramids", model) for name, model in models.items()}
    print(f"Pyramids, seed {seed}: {returns}")
    assert returns.pop("plain") < 0.05 and min(returns.values()) > 0.8


def test_we_clone_unitys_recording_better_than_ml_agents(corpus, peer, port):
    """Both train on our player, with cloning and a reward of strength 0; ours also without any player."""
    demo = str(corpus / "demos" / "continuous_deprecated_test.demo")
    entry = {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": 64, "buffer_size": 256, "num_epoch": 1, "learning_rate": 1e-5},
        "reward_signals": {"extrinsic": {"strength": 0}},
        "behavioral_cloning": {"demo_path": demo, "strength": 100},
        "time_horizon": 16,
        "max_steps": 20_000,
    }
    Path("c.yaml").write_text(yaml.safe_dump({"behaviors": {"3DBall": entry}}))
    game = script("Game.x86_64", f'exec "{sys.executable}" -m jaxagents player 3DBall "$@"')
    flags = ["c.yaml", "--env", str(game), "--base-port", str(port), "--seed", "1"]
    subprocess.run([peer / "mlagents-learn", *flags, "--run-id", "theirs"], check=True, capture_output=True)
    main(["train", *flags, "--run-id", "ours"])
    main(["clone", demo, "--behavior", "3DBall", "--run-id", "clone", "--seed", "1"])
    returns = {name: mean_return("3DBall", f"results/{name}/3DBall.onnx") for name in ("theirs", "ours", "clone")}
    print(f"3DBall, cloned: {returns}")
    assert min(returns["ours"], returns["clone"]) >= 90 > returns["theirs"]


@pytest.mark.parametrize("on_device", [False, True])
def test_auto_learns_through_lessons_beside_curiosity_and_rnd(on_device):
    criteria = {"behavior": "FoodCollector", "measure": "progress", "threshold": 0.5}
    lessons = [{"name": "First", "value": 1, "completion_criteria": criteria}, {"name": "Last", "value": 2}]
    signals = {"extrinsic": {}, "curiosity": {"strength": 0.02}, "rnd": {"strength": 0.001}}
    config = {
        "behaviors": {"FoodCollector": {"trainer_type": "auto", "max_steps": 20_000, "reward_signals": signals}},
        "environment_parameters": {"unused": {"curriculum": lessons}},
    }
    env = "builtin:FoodCollector" if on_device else BuiltinEnvironment("FoodCollector", seed=1)
    run = jaxagents.learn(config, env, seed=1)
    metrics = run.metrics()
    assert metrics["Environment/Lesson Number/unused"][[0, -1]].tolist() == [0, 1]
    assert np.nanmin(metrics["Policy/Curiosity Reward"]) > 0 and np.nanmin(metrics["Policy/Rnd Reward"]) > 0
    assert mean_return("FoodCollector", run.models["FoodCollector"]) > 26  # Scripted play earns 32.8.
