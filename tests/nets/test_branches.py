"""Padded branches, against a loop over the branches."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxagents
from jaxagents import ActionTuple
from jaxagents.algos.ppo import PPO
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.env import Outcome, Task, View
from jaxagents.nets.actions import FORBIDDEN_LOGIT, ActionDistribution
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from jaxagents.results.checkpoint import Checkpoint, named_leaves
from jaxagents.training.assemble import assemble
from tests.drivers.solo import Solo
from tests.driving import TINY
from tests.export.test_model import random_policy
from tests.support import onnx_session, vector_spec

MANY = (3, 2, 1, 4, 2, 2, 5, 3, 2, 2)


@pytest.mark.parametrize("branches", [(4,), (3, 3), (3, 1, 5, 2), MANY])
def test_log_probabilities_entropies_and_gradients_match_a_loop_over_the_branches(branches):
    actor, rng = Actor(vector_spec([2], 0, branches), Architecture((4,))), np.random.default_rng(len(branches))
    policy, obs = random_policy(actor, 0), rng.normal(size=(30, 2)).astype(np.float32)
    forbidden, chosen = rng.random((30, sum(branches))) < 0.4, rng.integers(branches, size=(30, len(branches)))
    weights = rng.normal(size=chosen.shape)

    def padded(params):
        distribution = actor.run(policy.replace(params=params), [obs], forbidden).distribution
        return distribution.log_prob(ActionTuple(None, chosen)), distribution.entropy(), distribution.logits

    def looped(params):
        features = actor.run(policy.replace(params=params), [obs], forbidden).features
        layers = [layer for name, layer in params["head"].items() if "branches" in name]
        joined = jnp.hstack([features @ layer["kernel"] + layer["bias"] for layer in layers])
        logits = jnp.split(jnp.where(forbidden, -1e8, joined), np.cumsum(branches)[:-1], axis=1)
        logs = [jax.nn.log_softmax(each) for each in logits]
        log_prob = [jnp.log(jnp.exp(each[np.arange(30), chosen[:, b]]) + 1e-7) for b, each in enumerate(logs)]
        return jnp.stack(log_prob, 1), -sum(jnp.sum(jnp.exp(each) * each, 1) for each in logs), tuple(logits)

    def with_gradient(function):
        def loss(params):
            results = log_prob, entropy, _ = function(params)
            return jnp.sum(weights * log_prob) + jnp.sum(entropy), results

        return jax.jit(jax.grad(loss, has_aux=True))(policy.params)

    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4), *map(with_gradient, (padded, looped)))


def test_padding_is_never_chosen_and_logits_can_be_given_as_a_tuple():
    none = jnp.zeros((5000, 0))
    logits = jnp.full((5000, 2), FORBIDDEN_LOGIT), jnp.tile(jnp.array([5.0, FORBIDDEN_LOGIT, 0.0]), (5000, 1))
    distribution = ActionDistribution(none, none, logits[:1]).replace(logits=logits)
    assert isinstance(distribution.logits, tuple) and jax.tree.all(
        jax.tree.map(np.array_equal, distribution.logits, logits)
    )
    first, second = distribution.uniform().sample(jax.random.key(0)).discrete.T
    np.testing.assert_allclose(np.bincount(first) / 5000, [0.5, 0.5], atol=0.03)
    np.testing.assert_allclose(np.bincount(second) / 5000, [0.5, 0, 0.5], atol=0.03)


@pytest.mark.parametrize("trainer_type", ["ppo", "sac"])
def test_a_program_is_as_long_for_a_hundred_branches_as_for_ten(trainer_type):
    def length(branches):
        settings = BehaviorSettings(trainer_type=trainer_type, reward_signals={"curiosity": {}})
        algorithm, schedule, updates = assemble("A", vector_spec([1], 0, branches), settings)
        program, key = Solo.of(Keys(branches), algorithm, updates, 100), jax.random.PRNGKey(0)
        inputs = jax.eval_shape(algorithm.init, key), jax.eval_shape(program.start, key), schedule.start
        return len(jax.jit(program.iterate).lower(*inputs).as_text().splitlines())

    assert length(10 * MANY) < 1.05 * length(MANY)


@dataclasses.dataclass(frozen=True)
class Keys(Task):
    branches: tuple[int, ...]

    @property
    def behaviors(self):
        return {"A": vector_spec([1], 0, self.branches)}

    def reset(self, key, parameters):
        return jnp.ones((1, 1))

    def observe(self, state):
        return {"A": View((state,), jnp.zeros((1, sum(self.branches)), bool))}

    def step(self, state, actions):
        return state, {"A": Outcome.alone(actions["A"].discrete[0, -1], True, False)}


def test_a_shared_layer_is_stored_and_exported_as_a_layer_for_each_branch(capsys):
    entry = TINY | {"max_steps": 400, "hyperparameters": TINY["hyperparameters"] | {"learning_rate": 0.03}}
    run = jaxagents.learn({"default_settings": entry}, Keys(MANY), seed=0).resume(64)
    checkpoint = Checkpoint.read(run.folder / "A" / "checkpoint.safetensors")
    for prefix in ("policy/params", "opt_state/mu/actor"):
        shapes = [checkpoint.arrays[f"{prefix}/head/branches_{index}/kernel"].shape for index in range(10)]
        assert shapes == [(4, choices) for choices in MANY]
    assert not any("all_branches" in name for name in checkpoint.arrays)
    feed = {"obs_0": np.ones((1, 1), np.float32), "action_masks": np.ones((1, sum(MANY)), np.float32)}
    (chosen,) = onnx_session(run.models["A"]).run(["deterministic_discrete_actions"], feed)
    acted = checkpoint.actor.run(checkpoint.policy(), [feed["obs_0"]], feed["action_masks"] == 0)
    assert chosen.tolist() == acted.distribution.mode().discrete.tolist() and chosen[0, -1] == 1

    config = {"default_settings": entry | {"max_steps": 0}}
    grown = jaxagents.learn(config, Keys((*MANY, 2)), initialize_from="ppo", run_id="grown")
    arrays, name = (
        Checkpoint.read(grown.folder / "A" / "checkpoint.safetensors").arrays,
        "policy/params/head/branches_9/bias",
    )
    assert (arrays[name] == checkpoint.arrays[name]).all() and "It has gained branch 10" in capsys.readouterr().out


@pytest.mark.usefixtures("forget_registrations")
def test_an_optimizer_with_one_number_for_each_layer_keeps_it_for_each_branch():
    fields = [("optimizer", optax.GradientTransformation, optax.scale_by_novograd())]
    jaxagents.register("own")(dataclasses.make_dataclass("Own", fields, bases=(PPO,), frozen=True))
    algorithm = assemble("A", vector_spec([1], 0, MANY), BehaviorSettings(trainer_type="own")).algorithm
    names = named_leaves(jax.eval_shape(algorithm.init, jax.random.PRNGKey(0)))
    assert "opt_state/nu/actor/head/branches_9/bias" in names
