import flax.linen as nn
import jax
import numpy as np
import onnx
import pytest

from jaxagents import JaxAgentsError
from jaxagents.export.check import SAFEST_OPERATORS, check_model
from jaxagents.export.emitters import emit
from jaxagents.export.graph import Graph
from jaxagents.export.model import to_onnx
from jaxagents.nets.actor import Actor, init_policy
from jaxagents.nets.architecture import Architecture
from tests.support import onnx_session, vector_spec

PLAIN_MODELS = {
    "continuous": vector_spec([8], 2),
    "discrete": vector_spec([20], 0, (3,)),
    "discrete_multibranch": vector_spec([21, 120], 0, (7, 5)),
    "hybrid": vector_spec([165], 2, (3, 3, 2)),
}


def random_policy(actor, seed=0):
    """Every array differs from its start, so that a forgotten one shows."""
    rng = np.random.default_rng(seed)

    def draw(path, shape):
        values = rng.normal(0, 0.4, shape.shape)
        return np.float32(np.exp(values) if "variance" in str(path) else values)

    return jax.tree.map_with_path(draw, jax.eval_shape(lambda: init_policy(actor, jax.random.key(0))))


def exported(spec):
    actor = Actor(spec, Architecture((6, 6), normalize=True))
    return to_onnx(actor, random_policy(actor))


def both_outputs(actor, policy, obs, forbidden):
    """Flax's distribution, and onnxruntime's outputs by name."""
    distribution, *_ = jax.jit(lambda: actor.apply({"params": policy.params}, policy.normalizer(obs), forbidden))()
    session = onnx_session(to_onnx(actor, policy).SerializeToString())
    feed = {f"obs_{index}": values for index, values in enumerate(obs)}
    feed |= {"action_masks": np.float32(~forbidden)} if forbidden.size else {}
    return distribution, dict(
        zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True)
    )


@pytest.mark.parametrize("seed", range(8))
def test_onnxruntime_agrees_with_flax(seed):
    rng = np.random.default_rng(seed)
    continuous, branches = [(3, ()), (0, (4,)), (1, (2, 1, 5)), (0, (3, 3))][seed % 4]
    sizes = [*rng.integers(1, 9, rng.integers(1, 4)).tolist(), *[0] * (seed == 5)]
    widths = tuple(rng.integers(2, 20, rng.integers(1, 4)).tolist())
    actor = Actor(vector_spec(sizes, continuous, branches), Architecture(widths, normalize=seed > 2))
    obs = [np.float32(rng.normal(0, 4, (50, size))) for size in sizes]
    forbidden = rng.random((50, sum(branches))) < 0.3
    distribution, outputs = both_outputs(actor, random_policy(actor, seed), obs, forbidden)
    if continuous:
        expected = np.clip(distribution.mean, -3, 3) / 3
        np.testing.assert_allclose(outputs["deterministic_continuous_actions"], expected, atol=1e-5)
    if branches:
        np.testing.assert_array_equal(outputs["deterministic_discrete_actions"], distribution.mode().discrete)


def test_onnxruntime_samples_the_same_distribution():
    actor, rows = Actor(vector_spec([2], 2, (4, 2)), Architecture((5,))), 40_000
    forbidden = np.tile([False, True, False, False, False, False], (rows, 1))
    distribution, outputs = both_outputs(actor, random_policy(actor), [np.ones((rows, 2), np.float32)], forbidden)
    ours = distribution.sample(jax.random.key(0))
    quantiles = [np.quantile(x, [0.1, 0.5, 0.9], axis=0) for x in (outputs["continuous_actions"], ours.continuous / 3)]
    np.testing.assert_allclose(quantiles[0], np.clip(quantiles[1], -1, 1), atol=0.04)
    for choices, logits in zip(outputs["discrete_actions"].T, distribution.logits, strict=True):
        np.testing.assert_allclose(np.bincount(choices) / rows, nn.softmax(logits[0]), atol=0.02)
    assert not (outputs["discrete_actions"][:, 0] == 1).any()


def signature(model):
    def described(tensor):
        kind = tensor.type.tensor_type
        return tensor.name, kind.elem_type, [dim.dim_value or None for dim in kind.shape.dim]

    weights = {weight.name: onnx.numpy_helper.to_array(weight).tolist() for weight in model.graph.initializer}
    constants = {node.output[0]: weights[node.input[0]] for node in model.graph.node if node.op_type == "Identity"}
    tensors = [described(tensor) for tensor in (*model.graph.input, *model.graph.output)]
    return model.ir_version, model.opset_import[0].version, tensors, constants


def forms(model):
    """Each operator with its attributes, and its number of inputs where that is fixed."""
    return {
        (
            node.op_type,
            node.op_type == "Concat" or len(node.input),
            *((a.name, a.type, a.i) for a in sorted(node.attribute, key=lambda a: a.name)),
        )
        for node in model.graph.node
    }


@pytest.mark.parametrize("name", PLAIN_MODELS)
def test_our_models_have_the_signatures_and_forms_of_ml_agents_own(corpus, name):
    ours, theirs = exported(PLAIN_MODELS[name]), onnx.load(corpus / "onnx" / f"{name}.onnx")
    assert signature(ours) == signature(theirs)
    assert forms(ours) <= forms(onnx.load(corpus / "onnx" / "hybrid.onnx"))


@pytest.mark.parametrize("name", PLAIN_MODELS)
def test_our_models_pass_unitys_rules_with_the_safest_operators(name):
    model = exported(PLAIN_MODELS[name])
    assert check_model(model.SerializeToString()) == []
    assert {node.op_type for node in model.graph.node} <= SAFEST_OPERATORS


def test_a_layer_without_an_emitter_is_refused_by_name():
    with pytest.raises(JaxAgentsError, match="LayerNorm"):
        emit(nn.LayerNorm(), Graph(), "x")
