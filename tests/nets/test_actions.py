import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from jaxagents import ActionTuple
from jaxagents.algos.ppo import PPO
from jaxagents.export.model import to_onnx
from jaxagents.nets.actions import FORBIDDEN_LOGIT, ActionDistribution
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from tests.export.test_model import random_policy
from tests.support import onnx_session, vector_spec

MEAN, STD = np.array([0.5, -2.0]), np.array([0.3, 2.0])
LOGITS = np.array([0.0, FORBIDDEN_LOGIT, 1.0]), np.array([2.0, 0.0])


def distribution(rows):
    return ActionDistribution(*jax.tree.map(lambda x: jnp.tile(x, (rows, 1)), (MEAN, np.log(STD), LOGITS)))


def test_log_probabilities_are_per_component_and_entropy_averages_the_continuous_ones():
    first, second = map(special.softmax, LOGITS)
    log_prob = distribution(1).log_prob(ActionTuple(np.array([[1.0, 4.0]]), np.array([[2, 1]])))
    np.testing.assert_allclose(
        log_prob[0], [*stats.norm(MEAN, STD).logpdf([1, 4]), *np.log([first[2], second[1]])], 1e-5
    )
    entropy = stats.norm(MEAN, STD).entropy().mean() + stats.entropy(first) + stats.entropy(second)
    np.testing.assert_allclose(distribution(1).entropy(), [entropy], rtol=1e-5)


def test_samples_follow_the_distribution_and_never_take_a_forbidden_choice():
    action = jax.jit(ActionDistribution.sample)(distribution(50_000), jax.random.key(0))
    np.testing.assert_allclose([action.continuous.mean(0), action.continuous.std(0)], [MEAN, STD], atol=0.03)
    for choices, logits in zip(action.discrete.T, LOGITS, strict=True):
        np.testing.assert_allclose(np.bincount(choices) / len(choices), special.softmax(logits), atol=0.01)
    assert not (action.discrete[:, 0] == 1).any()
    assert abs(np.corrcoef(action.discrete.T)[0, 1]) < 0.02


def test_raw_actions_are_clipped_to_three_and_scaled():
    sent = Actor(vector_spec([1], 3)).to_environment(ActionTuple(np.array([[-7.0, 1.5, 3.0]])))
    np.testing.assert_allclose(sent.continuous, [[-1, 0.5, 1]], rtol=1e-6)


def test_weights_start_as_in_ml_agents():
    actor = Actor(vector_spec([100, 300], 40, (50,)), Architecture((500,)))
    state = jax.jit(PPO(actor).init)(jax.random.key(0))
    body, head = state.policy.params["body"]["mlp"]["layers_0"], state.policy.params["head"]
    for layer, deviation in ((body, 400**-0.5), (head["mean"], 0.2 * 500**-0.5), (head["branches_0"], 0.1 * 500**-0.5)):
        np.testing.assert_allclose(layer["kernel"].std(), deviation, rtol=0.02)
        assert np.abs(layer["kernel"]).max() > 3 * deviation and not layer["bias"].any()
    assert not head["log_std"].any()
    np.testing.assert_allclose(np.abs(state.critic["extrinsic"]["kernel"]).max(), np.sqrt(6 / 501), rtol=0.02)


def test_a_branch_whose_choices_are_all_forbidden_is_uniform_in_flax_and_in_onnx():
    actor, rows = Actor(vector_spec([1], 0, (4,)), Architecture((4,))), 20_000
    policy, obs = random_policy(actor, 0), np.ones((rows, 1), np.float32)
    chosen = actor.run(policy, [obs], np.ones((rows, 4), bool)).distribution
    action = chosen.sample(jax.random.key(0))
    np.testing.assert_allclose(np.exp(chosen.log_prob(action)), 0.25, rtol=1e-5)
    feed = {"obs_0": obs, "action_masks": np.zeros((rows, 4), np.float32)}
    (in_onnx,) = onnx_session(to_onnx(actor, policy).SerializeToString()).run(["discrete_actions"], feed)
    for choices in (action.discrete, in_onnx):
        np.testing.assert_allclose(np.bincount(choices[:, 0], minlength=4) / rows, 0.25, atol=0.015)
