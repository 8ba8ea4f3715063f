"""Starting from the models that ML-Agents exported."""

import dataclasses
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

import jaxagents
from jaxagents import ActionSpec, BehaviorSpec, ConfigError, ObservationSpec
from jaxagents.__main__ import main
from jaxagents.config.load import load_settings
from jaxagents.env.builtin import find_task
from jaxagents.export import importing
from jaxagents.growth.sensors import pair_sensors
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from jaxagents.results.checkpoint import Checkpoint
from jaxagents.training.assemble import assemble
from tests.export.test_model import PLAIN_MODELS, exported
from tests.results.test_results import files
from tests.support import mean_return, onnx_session, posix_only, scalars, script
from tests.test_commands import failure, write

USUAL = Architecture((128, 128))
MODELS = {
    "continuous": ([(8,)], (2, ()), Architecture((128, 128), normalize=True)),
    "discrete": ([(20,)], (0, (3,)), Architecture((20,))),
    "discrete_multibranch": ([(21,), (120,)], (0, (7, 5)), Architecture((256, 256), normalize=True)),
    "hybrid": ([(165,)], (2, (3, 3, 2)), Architecture((512, 512))),
    "lstm_discrete": ([(2,)], (0, (4,)), Architecture((128, 128), memory_size=256)),
    "lstm_hybrid_2021": ([(8,)], (2, (2, 3)), Architecture((128, 128), normalize=True, memory_size=128)),
    "visual": ([(12, 84, 84)], (2, ()), USUAL),
    "attention": ([(20, 23), (10,), (8,)], (0, (3, 3, 3)), USUAL),
}
BALL = {"network_settings": {"normalize": True}, "time_horizon": 64}


def actor_of(name, **changes):
    shapes, actions, architecture = MODELS[name]
    spec = BehaviorSpec(list(map(ObservationSpec, shapes)), ActionSpec(*actions))
    return Actor(spec, dataclasses.replace(architecture, **changes))


def from_onnx(model, actor):
    found, policy = importing.from_onnx(model, actor, pair_sensors)
    assert found.architecture.widths == actor.architecture.widths and found.spec.action_spec == actor.spec.action_spec
    return policy


def assert_same_play(model, actor):
    """Over five steps of 32 agents, against onnxruntime on the original."""
    rng, session, actions = np.random.default_rng(0), onnx_session(model), actor.spec.action_spec
    obs = [rng.random((5, 32, *sensor.shape), np.float32) for sensor in actor.spec.observation_specs]
    forbidden = rng.random((5, 32, sum(actions.discrete_branches))) < 0.2
    forbidden[..., [branch.start for branch in actions.branch_slices]] = False
    memory = np.zeros((32, actor.architecture.memory_size), np.float32)

    @jax.jit
    def play(policy):
        given = policy.normalizer(obs), forbidden, memory, np.zeros((5, 32), bool)
        distribution, _, memories = actor.apply({"params": policy.params}, *given)
        return actor.to_environment(distribution.mode()), memories

    (action, memories), outputs = play(from_onnx(model, actor)), {"recurrent_out": memory}
    ours = {"deterministic_continuous_actions": action.continuous, "deterministic_discrete_actions": action.discrete}
    names = [each.name for each in session.get_outputs() if each.name in (*ours, "recurrent_out")]
    finish = {"deterministic_continuous_actions": np.tanh} if actor.squashed else {}  # ML-Agents' SAC leaves it out.
    assert names
    for t in range(5):
        feed = {f"obs_{i}": x[t] for i, x in enumerate(obs)} | {"action_masks": np.float32(~forbidden[t])}
        feed["recurrent_in"] = outputs.get("recurrent_out", memory).reshape(32, 1, memory.shape[1])
        outputs = dict(
            zip(names, session.run(names, {i.name: feed[i.name] for i in session.get_inputs()}), strict=True)
        )
        for name, theirs in outputs.items():
            theirs = finish.get(name, np.asarray)(theirs).reshape(32, -1)
            np.testing.assert_allclose(ours.get(name, memories)[t], theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "attention"])
def test_an_imported_policy_plays_as_the_original_does(corpus, name):
    assert_same_play((corpus / "onnx" / f"{name}.onnx").read_bytes(), actor_of(name))


@pytest.mark.parametrize(
    ("name", "actor", "words"),
    [
        ("attention", actor_of("attention"), "attention over a buffer sensor"),
        ("visual", actor_of("visual", image_encoder="nature_cnn"), "it has 3 layers"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(corpus, name, actor, words):
    with pytest.raises(ConfigError, match=words):
        from_onnx((corpus / "onnx" / f"{name}.onnx").read_bytes(), actor)


def test_damaged_models_get_a_message(corpus):
    rng, good = np.random.default_rng(0), (corpus / "onnx" / "discrete.onnx").read_bytes()
    for data in (b"", good[:2000], exported(PLAIN_MODELS["discrete"]).SerializeToString()):
        with pytest.raises(ConfigError):
            from_onnx(data, actor_of("discrete"))
    outcomes = set()
    for place in rng.integers(len(good), size=300):
        try:
            importing.from_onnx(good[:place] + rng.bytes(1) + good[place + 1 :], actor_of("discrete"), pair_sensors)
            outcomes.add("imported")
        except ConfigError:
            outcomes.add("refused")
    assert outcomes == {"imported", "refused"}


@pytest.fixture
def old_run(corpus):
    """As ML-Agents leaves one."""
    folder = Path("results/old/3DBall")
    folder.mkdir(parents=True)
    for path in (folder / "3DBall-500.onnx", folder.with_suffix(".onnx")):
        shutil.copy(corpus / "onnx" / "continuous.onnx", path)
    for name in ("3DBall-500.pt", "3DBall-100.pt", "checkpoint.pt"):
        (folder / name).write_text("never opened")
    return folder.parent


@pytest.mark.parametrize(
    "path",
    [
        "3DBall.onnx",
        *(pytest.param(f"3DBall/{name}.pt", marks=pytest.mark.slow) for name in ("3DBall-500", "checkpoint")),
    ],
)
def test_init_path_takes_a_model_or_the_pickle_beside_it(old_run, path):
    entry = BALL | {"init_path": str(old_run / path), "max_steps": 0, "hyperparameters": {"buffer_size": 1024}}
    run = jaxagents.learn({"behaviors": {"3DBall": entry}}, "builtin:3DBall")
    expected = from_onnx((old_run / "3DBall.onnx").read_bytes(), actor_of("continuous"))
    saved = Checkpoint.read(run.folder / "3DBall/checkpoint.safetensors").policy()
    np.testing.assert_equal(*jax.device_get([jax.tree.leaves(saved), jax.tree.leaves(expected)]))


@pytest.mark.slow
def test_an_imported_actor_stands_still_while_its_critic_learns(old_run, corpus):
    def trained(max_steps, **flags):
        jaxagents.learn({"behaviors": {"3DBall": entry | {"max_steps": max_steps}}}, "builtin:3DBall", **flags)
        return Checkpoint.read(Path("results/ppo/3DBall/checkpoint.safetensors")).policy().params["head"]["log_std"]

    cloning = {"demo_path": str(corpus / "demos/continuous_deprecated_test.demo"), "samples_per_update": 120}
    entry = BALL | {"hyperparameters": {"batch_size": 120, "buffer_size": 240}, "behavioral_cloning": cloning}
    original = from_onnx((old_run / "3DBall.onnx").read_bytes(), actor_of("continuous")).params["head"]["log_std"]
    assert (trained(5 * 240, initialize_from="old") == original).all()
    assert (trained(12 * 240, resume=True) != original).all()


@pytest.mark.slow
def test_resuming_ml_agents_run_prints_a_command_that_continues_it(old_run, capsys):
    config, before = write({"behaviors": {"3DBall": BALL | {"max_steps": 0}}}), files(old_run)
    error = failure(capsys, "train", config, "--env", "builtin:3DBall", "--run-id", "old", "--resume")
    command = shlex.split(error.splitlines()[-1])
    assert command[:3] == ["python", "-m", "jaxagents.train"]
    main(["train", *command[3:]])
    assert "Imported the actor" in capsys.readouterr().out and Path("results/old-continued/3DBall.onnx").exists()
    lonely = write({"behaviors": {"3DBall": BALL | {"init_path": "results/old/3DBall/3DBall-100.pt"}}})
    assert "no .onnx model of that step" in failure(capsys, "train", lonely, "--env", "builtin:3DBall")
    assert files(old_run) == before


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("env", ["builtin:3DBall", "player:3DBall"])
def test_an_imported_skill_survives_its_first_updates(corpus, env, seed, port):
    config = yaml.safe_load((corpus / "configs/official/ppo/3DBall.yaml").read_text())
    config["behaviors"]["3DBall"] |= {"time_horizon": 64, "init_path": str(corpus / "onnx/continuous.onnx")}
    config["behaviors"]["3DBall"] |= {"checkpoint_interval": 12_000, "keep_checkpoints": 0}
    run = jaxagents.learn(config, env, seed=seed, base_port=port, callbacks=[lambda summary: summary.step >= 252_000])
    played = scalars(run.folder / "3DBall", "Environment/Cumulative Reward").values()
    scores = [mean_return("3DBall", path) for path in run.folder.glob("3DBall/3DBall-*.onnx")]
    print(f"{env}, seed {seed}: the lowest of {len(scores)} scores {min(scores):.1f}; in training {min(played):.1f}")
    assert len(scores) >= 21 and min(scores) > 90


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("GridWorld", {"network_settings": {"vis_encode_type": "resnet", "hidden_units": 16}}),
        ("GridWorld", {"network_settings": {"vis_encode_type": "match3", "goal_conditioning_type": "none"}}),
        ("GridWorld", {"network_settings": {"vis_encode_type": "fully_connected", "num_layers": 3}}),
        ("FoodCollector", {"trainer_type": "sac", "network_settings": {"normalize": True, "memory": {}}}),
    ],
)
def test_models_that_ml_agents_has_just_trained_are_imported(peer, task, changes, port):
    build = script("Game.x86_64", f'exec {shlex.quote(sys.executable)} -m jaxagents player {task} "$@"')
    config = {"behaviors": {task: {"trainer_type": "ppo", "max_steps": 200, **changes}}}
    subprocess.run([peer / "mlagents-learn", write(config), "--env", build, "--base-port", str(port)], check=True)
    (spec,) = find_task(task).behaviors.values()
    actor = assemble(task, spec, load_settings(config, {}).behaviors[task]).algorithm.actor
    assert_same_play(Path(f"results/ppo/{task}.onnx").read_bytes(), actor)
    assert jaxagents.learn(config, f"builtin:{task}", initialize_from="ppo", run_id="ours").steps[task] > 200
