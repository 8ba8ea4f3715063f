"""A user's network from training to Unity's file, the critic's own sensors, and policies in JAX."""

import functools
import runpy
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxagents
from jaxagents import ActionSpec, BehaviorSpec, ObservationSpec
from jaxagents.__main__ import main
from jaxagents.algos import NSAC, POCA, PPO, SAC
from jaxagents.config.load import load_settings
from jaxagents.env import BuiltinEnvironment, Outcome, Task, View
from jaxagents.export.verify import largest_error
from jaxagents.nets import Actor, Architecture
from jaxagents.results import own_code
from jaxagents.training.assemble import assemble
from tests.support import ROOT, deciding, onnx_session, vector_spec
from tests.test_commands import failure

EXAMPLES = ROOT / "examples" / "networks.py"
SMALL = {"hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 3e-3}, "time_horizon": 8}


@dataclass(frozen=True)
class Lottery(Task):
    """It pays for matching the target, and twice a ticket that only the second sensor shows."""

    behaviors = {  # noqa: RUF012
        "A": BehaviorSpec(
            [ObservationSpec((1,), name="Target"), ObservationSpec((1,), name="Ticket")], ActionSpec(1, ())
        )
    }

    def reset(self, key, parameters):
        return jax.random.uniform(key, (2, 1, 1), minval=-1, maxval=1)

    def observe(self, state):
        return {"A": View(tuple(state), jnp.zeros((1, 0), bool))}

    def step(self, state, actions):
        reward = 2 * state[1].sum() - jnp.abs(actions["A"].continuous - state[0]).sum()
        return state, {"A": Outcome.alone(reward, terminated=True, out_of_time=False)}


class HiddenLottery(Lottery):
    def observe(self, state):
        return super().observe(state.at[1].set(0))


def test_a_privileged_critic_explains_more_and_the_model_ignores_its_sensor():
    entry = SMALL | {"max_steps": 6000, "summary_freq": 1000}
    network = {"hidden_units": 8, "critic": {"hidden_units": 16}, "critic_only_sensors": ["Ticket"], "normalize": True}
    config = {"default_settings": entry | {"network_settings": network}}
    run = jaxagents.learn(config, Lottery(), seed=0)
    without = jaxagents.learn(config, HiddenLottery(), seed=0, run_id="without")
    explained = [each.metrics()["Policy/Extrinsic Explained Variance"][-1] for each in (run, without)]
    assert explained[0] > 0.8 and explained[1] < 0.2
    assert run.state().critic["body"]["mlp"]["layers_0"]["kernel"].shape == (2, 16)

    session, target = onnx_session(run.models["A"]), np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
    first, second = (
        session.run(["deterministic_continuous_actions"], {"obs_0": target, "obs_1": np.full_like(target, ticket)})[0]
        for ticket in (0, np.inf)
    )
    assert (first == second).all() and first[-1] - first[0] > 0.5

    policy = jaxagents.load_policy(run)
    values = jax.jit(jax.vmap(lambda ticket: policy.values([jnp.zeros(1), ticket])["extrinsic"]))(target)
    assert np.polyfit(target[:, 0], values, 1)[0] == pytest.approx(2, abs=0.3)
    np.testing.assert_allclose(policy.distribution([target, target]).mean.clip(-3, 3) / 3, first, atol=1e-5)
    assert np.allclose(policy.values({"Ticket": target, "Target": 0 * target})["extrinsic"], values, atol=1e-5)
    again = jaxagents.load_run(run)
    assert again.algorithm() == run.algorithm() and jax.tree.all(
        jax.tree.map(np.array_equal, again.state(), run.state())
    )


@pytest.mark.parametrize(
    ("network", "hyperparameters", "words"),
    [
        ({"critic_only_sensors": "Tiket"}, {}, "no sensor 'Tiket'.*Did you mean 'Ticket'"),
        ({"critic_only_sensors": ["Ticket", "Target"]}, {}, "nothing to observe"),
        ({"critic": {"num_layers": 3}}, {"shared_critic": True}, "Turn shared_critic off"),
    ],
)
def test_a_critic_that_cannot_be_made_is_refused(network, hyperparameters, words):
    entry = load_settings({"default_settings": {"network_settings": network, "hyperparameters": hyperparameters}})
    with pytest.raises(jaxagents.ConfigError, match=words):
        assemble("A", Lottery.behaviors["A"], entry.default_settings)


@pytest.mark.parametrize("kind", [PPO, SAC, POCA, NSAC])
def test_every_trainer_takes_own_modules_and_gives_values(kind):
    def body(sensors, architecture):
        return nn.Sequential([nn.Dense(architecture.widths[0]), nn.tanh])

    memory = {} if kind is NSAC else {"memory_size": 4, "own_cell": nn.GRUCell}
    architecture = Architecture((4,), actor_body=body, critic_body=body, critic_widths=(8,), **memory)
    algorithm = kind(kind.make_actor(vector_spec([2], 1, (3,)), architecture))
    state = jax.jit(algorithm.init)(jax.random.key(0))
    given = jaxagents.policy_from_state(algorithm, state)
    loaded = jaxagents.load_policy(given.save("a.safetensors"))
    obs, first = np.random.default_rng(0).normal(size=(5, 3, 2)), np.arange(15).reshape(5, 3) % 4 == 0
    first[0] = True
    values = [jax.jit(policy.values)(obs, first=first)["extrinsic"] for policy in (given, loaded)]
    assert values[0].shape == (5, 3) and (values[0] == values[1]).all()

    means = jax.jit(loaded.distribution)(obs, first=first).mean
    model = jaxagents.load_policy(given.export("a.onnx"), deterministic=True)
    for time in range(5):
        model.forget(np.flatnonzero(first[time]).tolist())
        expected = jnp.tanh(means[time]) if algorithm.actor.squashed else means[time] / 3
        np.testing.assert_allclose(model.act(deciding(range(3), obs[time])).continuous, expected, atol=1e-5)


def test_a_checkpoint_names_its_plugin_and_imports_nothing(monkeypatch, capsys):
    runpy.run_path(str(EXAMPLES), run_name="networks")
    entry = SMALL | {"trainer_type": "residual", "max_steps": 300, "network_settings": {"hidden_units": 8}}
    run = jaxagents.learn({"default_settings": entry}, Lottery())
    monkeypatch.setattr(own_code, "_KNOWN", {})
    assert "ResidualPPO.make_actor_body, which is not loaded. Give --plugin networks.py" in failure(
        capsys, "export", "results/ppo"
    )
    assert len(jaxagents.evaluate(run.folder, Lottery(), 3).returns) == 3 and "Playing" in capsys.readouterr().out
    main(["export", "results/ppo", "-o", "a.onnx", "--plugin", str(EXAMPLES)])
    assert Path("a.onnx").read_bytes() == run.models["A"].read_bytes()


def test_plain_arrays_of_the_wrong_shape_get_a_message():
    algorithm = PPO(Actor(vector_spec([2], 1), Architecture((4,), memory_size=2)))
    policy = jaxagents.policy_from_state(algorithm, algorithm.init(jax.random.PRNGKey(0)))
    with pytest.raises(jaxagents.JaxAgentsError, match="needs whole episodes"):
        policy.values(np.zeros(2))
    with pytest.raises(jaxagents.JaxAgentsError, match=r"shapes end in \[\(2,\)\], but got \[\(1, 1, 3\)\]"):
        policy.distribution(np.zeros((1, 1, 3)), first=np.ones((1, 1)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trainer", "task", "network"),
    [
        ("residual", "3DBall", {}),
        ("recurrent", "Hallway", {"memory": {"sequence_length": 8}}),
        ("transformer", "Sorter", {}),
    ],
)
def test_the_examples_train_over_grpc_resume_evaluate_and_export(trainer, task, network):
    runpy.run_path(str(EXAMPLES), run_name="networks")
    entry = SMALL | {"trainer_type": trainer, "max_steps": 3000, "network_settings": network | {"hidden_units": 32}}
    run = jaxagents.learn({"default_settings": entry}, f"player:{task}", seed=0).resume(1000)
    assert run.steps[task] > 4000 and len(run.evaluate(5).returns) == 5
    policy, model = (jaxagents.load_policy(path, deterministic=True) for path in (run, run.models[task]))
    assert largest_error(policy.actor, policy.weights, np.random.default_rng(0)) < 1e-5
    with BuiltinEnvironment(task) as env:
        env.reset()
        agents, _ = env.get_steps(next(iter(env.behavior_specs)))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), policy.act(agents), model.act(agents))


def test_a_run_keeps_its_own_network_when_the_name_is_registered_anew(monkeypatch):
    def register(activation):
        bodies = [
            lambda *_, last=last: nn.Sequential([lambda vector: vector, nn.Dense(4), last])
            for last in (activation, nn.elu)
        ]
        hooks = dict(zip(("make_actor_body", "make_critic_body"), map(staticmethod, bodies), strict=True))
        jaxagents.register("mine")(type("Mine", (PPO,), hooks))

    def mean(policy):
        return policy.distribution([np.ones(1), np.ones(1)]).mean

    register(nn.tanh)
    run = jaxagents.learn({"default_settings": SMALL | {"trainer_type": "mine", "max_steps": 0}}, Lottery())
    expected = mean(run.policy())
    assert mean(jaxagents.load_policy(run.folder)) == expected
    register(nn.relu)
    assert (
        mean(jaxagents.load_policy(run)) == expected
        and run.export("a.onnx").read_bytes() == run.models["A"].read_bytes()
    )
    monkeypatch.setattr(own_code, "_KNOWN", {})
    assert mean(jaxagents.load_policy(run.folder, algorithm=run.algorithm())) == expected
