import numpy as np
import onnx
import pytest

from jaxagents.export.check import check_model
from jaxagents.export.cost import cost_of
from tests.export.test_model import PLAIN_MODELS, exported


def test_real_models_pass_and_only_the_old_one_warns(corpus):
    flaws = {path.stem: check_model(path.read_bytes()) for path in (corpus / "onnx").glob("*.onnx")}
    old = flaws.pop("lstm_hybrid_2021")
    assert list(flaws.values()) == [[]] * 7
    assert len(old) == 2 and all(not flaw.fatal and "Deterministic" in flaw.text for flaw in old)


def named(items, name):
    return next(item for item in items if item.name == name)


def without(name):
    return lambda graph: graph.output.remove(named(graph.output, name))


def with_weight(name, values):
    def change(graph):
        weight = named(graph.initializer, name)
        weight.CopyFrom(onnx.numpy_helper.from_array(np.asarray(values), name))
        if name.endswith(".value"):
            named(graph.output, name.removesuffix(".value")).type.tensor_type.elem_type = weight.data_type

    return change


def with_input(name):
    return lambda graph: graph.input.append(onnx.helper.make_tensor_value_info(name, 1, ["batch", 1]))


def with_dim(axis, **fields):
    return lambda graph: (
        graph.input[0].type.tensor_type.shape.dim[axis].MergeFrom(onnx.TensorShapeProto.Dimension(**fields))
    )


@pytest.mark.parametrize(
    ("change", "fatal", "words"),
    [
        (without("version_number"), True, "no output version_number"),
        (with_weight("version_number.value", np.float32([4])), True, "rejects version_number 4"),
        (with_weight("memory_size.value", np.int64([0])), True, "memory_size is int64"),
        (with_weight("memory_size.value", np.float32([16])), True, "needs recurrent_in"),
        (with_weight("continuous_action_output_shape.value", np.float32([5])), True, "the 5 columns"),
        (with_weight("head.mean.bias", np.float32([np.nan, 0])), True, "not finite"),
        (with_weight("head.mean.bias", np.float32([0, 0, 0])), True, "fails on all-zero inputs"),
        (without("continuous_actions"), True, "no output continuous_actions"),
        (without("discrete_action_output_shape"), True, "missing or zero"),
        (with_input("prev_action"), True, "cannot feed an input named prev_action"),
        (with_dim(0, dim_value=1), True, "symbolic first axis"),
        (with_dim(1, dim_param="width"), True, "symbolic axis after the first"),
        (with_dim(1, dim_value=2**40), True, "impossible shape"),
        (lambda graph: setattr(graph.node[0], "op_type", "Loop"), True, "cannot import the operator Loop"),
        (without("deterministic_discrete_actions"), False, "Deterministic Inference"),
        (without("memory_size"), False, "no memory is kept"),
        (with_input("obs_2"), False, "no input obs_1"),
    ],
)
def test_a_broken_model_gets_its_cause(change, fatal, words):
    model = exported(PLAIN_MODELS["hybrid"])
    change(model.graph)
    flaws = check_model(model.SerializeToString())
    assert any(words in flaw.text and flaw.fatal == fatal for flaw in flaws), flaws
    assert any(flaw.fatal for flaw in flaws) == fatal


def test_files_that_are_not_models():
    for data in (b"", b"behaviors: {}", exported(PLAIN_MODELS["discrete"]).SerializeToString()[:300]):
        assert [(flaw.fatal, "not an ONNX model" in flaw.text) for flaw in check_model(data)] == [(True, True)]


def test_the_cost_of_real_models_is_that_of_their_layers(corpus):
    picture = 20 * 20 * 16 * 8 * 8 * 12 + 9 * 9 * 32 * 4 * 4 * 16 + 9 * 9 * 32 * 128
    expected = {
        "continuous": 8 * 128 + 128 * 128 + 128 * 2,
        "lstm_discrete": 2 * 128 + 128 * 128 + 4 * 128 * (128 + 128) + 128 * 4,
        "visual": picture + 2 * 128 * 128 + 128 * 2,
    }
    for name, multiply_adds in expected.items():
        data = (corpus / "onnx" / f"{name}.onnx").read_bytes()
        assert cost_of(data) == (len(data), multiply_adds)
