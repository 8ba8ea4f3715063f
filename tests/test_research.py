"""A user's own trainer, signal, encoder and callback."""

import dataclasses
import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxagents
from jaxagents import ConfigError, JaxAgentsError
from jaxagents.__main__ import main
from jaxagents.algos import PPO, SAC, Signal
from jaxagents.algos.rewards.rnd import RND
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.source import Report
from jaxagents.nets import MLP, Actor
from jaxagents.results.checkpoint import Checkpoint
from tests.driving import TINY, drive, steps
from tests.support import deciding, onnx_session, random_recording, save_demo, scalars, vector_spec
from tests.test_commands import failure, write

pytestmark = pytest.mark.usefixtures("forget_registrations")
PLAIN_DESCENT = optax.scale(1.0)
PLUGIN = """
import json
from dataclasses import dataclass

import jax.numpy as jnp
import optax

import jaxagents
from jaxagents.algos import PPO, Signal

@jaxagents.register("steady")
@dataclass(frozen=True)
class Steady(PPO):
    optimizer: optax.GradientTransformation = optax.scale_by_rms()
    weight: float = 0.1

    def actor_loss(self, policy, batch, coefficients):
        loss, metrics = super().actor_loss(policy, batch, coefficients)
        return loss + self.weight * jnp.mean(policy.log_prob(batch.action)), metrics | {"Mine/Weight": self.weight}

@jaxagents.register("alive")
@dataclass(frozen=True)
class Alive(Signal):
    bonus: float

    def reward(self, state, batch, strength):
        return strength * self.bonus * batch.valid

@jaxagents.register("lines")
def write_line(summary):
    with open("lines.json", "a") as file:
        print(json.dumps(summary._asdict()), file=file)
"""


@pytest.mark.slow
def test_a_plugin_trains_over_grpc_from_the_command_line_logs_resumes_and_exports(port, capsys):
    Path("mine.py").write_text(PLUGIN)
    entry = {
        **TINY,
        "trainer_type": "steady",
        "max_steps": 250,
        "reward_signals": {"alive": {"bonus": 2, "strength": 3}},
    }
    entry["hyperparameters"] = TINY["hyperparameters"] | {"weight": "5e-1"}
    assert "should be one of ppo, sac, poca" in failure(capsys, "check", write({"behaviors": {"Basic": entry}}))
    command = [
        "train",
        "c.yaml",
        "--plugin",
        "mine.py",
        "--env",
        "player:Basic",
        "--base-port",
        str(port),
        "--seed",
        "0",
    ]
    main(command)
    write({"behaviors": {"Basic": entry | {"max_steps": 450}}})
    main([*command, "--resume"])
    assert scalars("results/ppo/Basic", "Mine/Weight") == dict.fromkeys((100, 200, 400), 0.5)
    paid = list(scalars("results/ppo/Basic", "Policy/Alive Reward").values())
    assert min(paid) >= 3 * 6 and [
        json.loads(line)["step"] for line in Path("lines.json").read_text().splitlines()
    ] == [100, 200, 300, 400]
    arrays = Checkpoint.read(Path("results/ppo/Basic/checkpoint.safetensors")).arrays
    assert any(name.startswith("opt_state/nu") for name in arrays) and "opt_state/count" not in arrays
    main(["check", "results/ppo/Basic.onnx"])
    entry["hyperparameters"]["weight"] = "heavy"
    assert "weight is 'heavy', but should be a number" in failure(
        capsys, "check", write({"behaviors": {"A": entry}}), "--plugin", "mine"
    )
    assert "neither a file nor a module" in failure(capsys, "check", "c.yaml", "--plugin", "mien.py")


class Fourier(nn.Module):
    features: int

    @nn.compact
    def __call__(self, values):
        return jnp.sin(nn.Dense(self.features)(values))


def train(entry=(), **flags):
    entry = {**TINY, "trainer_type": "own", **dict(entry)}
    polls = [[Report(0, {"A?team=0": steps([0, 1, 2, 3], 1.0)})]] * 21
    return drive(polls, config={"default_settings": entry}, **flags)[0].behaviors["A"]


def test_an_encoder_without_an_onnx_form_trains_and_resumes_and_is_refused_export_by_name(capsys):
    jaxagents.register("own")(
        type("Own", (SAC,), {"encoder": staticmethod(lambda sensor, features: Fourier(features))})
    )
    behavior = train()
    assert behavior.learner.gradient_steps and "encoders_0" in behavior.learner.state.critic["value"]["body"]
    assert "write no model. Fourier" in capsys.readouterr().err and not list(Path().rglob("*.onnx"))
    assert train(resume=True).step == 2 * behavior.step
    assert "Fourier cannot be exported" in failure(capsys, "export", "results/ppo")


def test_an_encoder_of_our_layers_exports_and_an_act_of_the_users_does_not(capsys):
    jaxagents.register("own")(
        type("Own", (PPO,), {"encoder": staticmethod(lambda sensor, size: MLP((5, size), "tanh"))})
    )
    behavior, obs = train(), np.linspace(-9, 9, 20, dtype=np.float32)[:, None]
    feed = {"obs_0": obs, "action_masks": np.ones((20, 3), np.float32)}
    (chosen,) = onnx_session("results/ppo/A.onnx").run(["deterministic_discrete_actions"], feed)
    acted = behavior.algorithm.actor.run(behavior.learner.state.policy, [obs], np.zeros((20, 3), bool))
    assert chosen.tolist() == acted.distribution.mode().discrete.tolist() and len(set(chosen[:, 0])) > 1

    jaxagents.register("own")(type("Own", (PPO,), {"act": lambda *given: PPO.act(*given)}))
    assert "Own has its own act" in train(force=True).unexportable
    policy = jaxagents.load_policy("results/ppo/A")
    assert policy.act(deciding([0], [[1.0]])).discrete.shape == (1, 1)
    with pytest.raises(JaxAgentsError, match="Own has its own act"):
        policy.export("a.onnx")


def test_a_field_of_the_users_is_swept():
    @jaxagents.register("own")
    @dataclasses.dataclass(frozen=True)
    class Pulled(PPO):
        optimizer: optax.GradientTransformation = PLAIN_DESCENT
        pull: float = 0.0

        def loss(self, params, state, batch, coefficients):
            return self.pull * jnp.sum(params["actor"]["head"]["log_std"]), {}

    hyperparameters = {"batch_size": 24, "buffer_size": 24, "learning_rate": 0.1, "learning_rate_schedule": "constant"}
    entry = {**TINY, "trainer_type": "own", "hyperparameters": hyperparameters, "max_steps": 48}
    result = jaxagents.sweep({"default_settings": entry}, "builtin:3DBall", {"pull": [1, -2]})
    np.testing.assert_allclose(
        jax.device_get(result.states.policy.params["head"]["log_std"]), [[-0.6] * 2, [1.2] * 2], rtol=1e-5
    )
    assert [line.get_label() for line in result.plot().axes[0].lines] == ["pull 1", "pull -2"]


def subclass(**defaults):
    fields = [(name, type(value), value) for name, value in defaults.items()]
    return dataclasses.make_dataclass("Own", fields, bases=(PPO,), frozen=True)


def test_a_field_named_like_a_hyperparameter_changes_its_default_and_keeps_its_range():
    jaxagents.register("own")(subclass(lambd=0.5))
    assert jaxagents.RunSettings(default_settings={"trainer_type": "own"}).default_settings.hyperparameters.lambd == 0.5
    with pytest.raises(ConfigError, match="less than or equal to 1"):
        jaxagents.RunSettings(default_settings={"trainer_type": "own", "hyperparameters": {"lambd": 2}})


def test_what_cannot_be_registered_is_refused():
    for name, kind, words in (
        ("ppo", PPO, "a name of your own"),
        ("own", dict, "must be a subclass"),
        ("own", type("Plain", (PPO,), {"__annotations__": {"weight": float}, "weight": 1.0}), "put @dataclass"),
        ("own", type("Bare", (PPO,), {"optimizer": PLAIN_DESCENT}), "optimizer is a field, so it needs a type"),
        ("own", subclass(optimizer=optax.adam(1e-3)), "would climb the loss"),
        ("own", subclass(optimizer=optax.adamw(optax.warmup_constant_schedule(0, 1e-3, 100))), "would climb the loss"),
        ("own", subclass(optimizer=optax.chain(optax.adam(1e-3), optax.apply_every(4))), "would climb"),
        ("own", subclass(optimizer=optax.MultiSteps(optax.adam(1e-3), 2)), "would climb"),
        ("own", subclass(gamma=0.9), "name of another setting"),
    ):
        with pytest.raises(ConfigError, match=words):
            jaxagents.register(name)(kind)


def test_a_direction_with_a_warm_up_of_its_own_is_accepted():
    warm_up = optax.scale_by_schedule(optax.warmup_constant_schedule(0, 1, 100))
    kind = subclass(optimizer=optax.chain(optax.scale_by_adam(), warm_up))
    assert jaxagents.register("own")(kind) is kind


def test_one_signal_under_two_names_is_two_streams():
    class Alive(Signal):
        def reward(self, state, batch, strength):
            return strength * batch.valid

    jaxagents.register("first")(Alive)
    jaxagents.register("second")(Alive)
    behavior = train({"trainer_type": "ppo", "reward_signals": {"first": {}, "second": {"gamma": 0.5}}})
    assert sorted(behavior.algorithm.streams) == ["first", "second"] and Alive.name == "first"


def test_a_subclass_of_a_signal_keeps_its_default_rate_and_leaves_its_parents_name():
    jaxagents.register("own")(type("Own", (RND,), {}))
    signals = jaxagents.RunSettings(default_settings={"reward_signals": {"own": {}, "rnd": {}}}).default_settings
    assert [each.learning_rate for each in signals.reward_signals.values()] == [1e-4, 1e-4] and RND.name == "rnd"


def test_sac_refuses_continuous_actions_that_are_not_squashed():
    with pytest.raises(ConfigError, match="squashed=True"):
        SAC(Actor(vector_spec([1], 2)))
    assert SAC(Actor(vector_spec([1], 0, (2,)))).actor.spec.action_spec.discrete_size == 1


@pytest.mark.slow
def test_a_run_exports_the_model_of_its_own_encoder():
    jaxagents.register("own")(type("Own", (PPO,), {"encoder": staticmethod(lambda _, size: MLP((5, size), "tanh"))}))
    run = jaxagents.learn({"default_settings": TINY | {"trainer_type": "own", "max_steps": 0}}, "builtin:Basic")
    assert run.export("again.onnx").read_bytes() == run.models["Basic"].read_bytes()


@pytest.mark.parametrize("compiled", [False, True])
def test_update_is_overridden_with_its_documented_signature_and_imitation_still_works(compiled):
    @jaxagents.register("own")
    class Counting(PPO):
        def update(self, state, batch, coefficients):
            state, metrics = super().update(state, batch, coefficients)
            return state, metrics | {"Mine/Seven": 7.0}

    save_demo(random_recording(vector_spec([20], 0, (3,)), [8]))
    signals = {"gail": {"demo_path": "a.demo", "network_settings": TINY["network_settings"]}}
    entry = {"trainer_type": "own", "reward_signals": signals, "summary_freq": 10, "max_steps": 150}
    jaxagents.learn({"default_settings": TINY | entry}, "builtin:Basic" if compiled else BuiltinEnvironment("Basic"))
    folder = "results/ppo/Basic"
    assert set(scalars(folder, "Mine/Seven").values()) == {7} and scalars(folder, "Losses/GAIL Loss")


def test_a_signals_deterministic_is_said_to_have_no_effect(capsys):
    signals = {"curiosity": {"network_settings": {"deterministic": True}}}
    main(["check", write({"default_settings": {"reward_signals": signals}})])
    assert "curiosity.network_settings.deterministic has no effect" in capsys.readouterr().err
