"""Unity's rules for loading a model, as far as they can be applied without the scene."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from jaxagents.export import entities

MAX_INPUT_VALUES = 1 << 26
OPSETS, NEWEST_OPSET = range(7, 16), 25
_EXPORTED_BY_ML_AGENTS = """Add ArgMax Cast Clip Concat Constant Conv Div Exp Gemm Identity LSTM LeakyRelu Less Log
MatMul MaxPool Mul Multinomial Pow RandomNormalLike ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax Sqrt Squeeze
Sub Tanh Transpose"""
_DOCUMENTED = """Abs And AveragePool BatchNormalization ConstantOfShape CumSum Einsum Elu Equal Erf Expand Flatten Floor
Gather GatherElements Gelu GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSwish InstanceNormalization
LayerNormalization LessOrEqual LogSoftmax Max Mean Min Mish Neg Not OneHot Or PRelu Pad RandomNormal RandomUniform
RandomUniformLike Range Reciprocal ReduceL2 ReduceLogSumExp ReduceMax ReduceMin ReduceProd ReduceSumSquare Selu Shape
Sign Softplus Split Sum Tile TopK Unsqueeze Where"""
SAFEST_OPERATORS = frozenset(_EXPORTED_BY_ML_AGENTS.split())
SUPPORTED_OPERATORS = SAFEST_OPERATORS | frozenset(_DOCUMENTED.split())
_REFUSED = re.compile(
    "GRU|RNN|If|Loop|Scan|EyeLike|Unique|LpPool|(MeanVariance|Group|Lp)Normalization"
    "|.*(Sequence|Optional|[Qq]uantize|QLinear|Integer).*"
)
_INPUT = re.compile(r"obs_\d+|action_masks|recurrent_in|epsilon")
_VERSION_2_INPUT = re.compile(r"vector_observation|visual_observation_\d+|action_masks|epsilon")


class Flaw(NamedTuple):
    """A fault that stops the model from working in Unity (`fatal`), or one that only limits it."""

    fatal: bool
    text: str


def check_model(data: bytes) -> list[Flaw]:
    """Everything that Unity would object to in the serialised model."""
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        return [Flaw(True, "This is not an ONNX model, or it is cut off. Export or copy it again.")]
    flaws = list(dict.fromkeys([*_check_graph(model), *_check_input_types(_inputs(model))]))
    if any(flaw.fatal for flaw in flaws):
        return flaws
    zeros = zero_inputs(model)
    try:
        outputs = run_session(open_session(data), zeros)
    except Exception as error:  # onnxruntime's errors share no narrower base.
        return [*flaws, Flaw(True, f"It fails on all-zero inputs, which Unity feeds it on loading: {error}")]
    return [*flaws, *_check_signature(zeros, outputs)]


def open_session(data: bytes, seed: int = 0) -> Any:
    """The model in onnxruntime, on one thread of the CPU and without its log."""
    import onnxruntime

    onnxruntime.set_seed(seed)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def zero_inputs(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    """Returns those of one agent."""
    return {tensor.name: np.zeros(_shape(tensor), np.float32) for tensor in _inputs(model)}


def _inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {weight.name for weight in model.graph.initializer}
    return [tensor for tensor in model.graph.input if tensor.name not in weights]


def _shape(tensor: onnx.ValueInfoProto) -> list[int]:
    """As Unity builds it for one agent: a symbolic axis has size 1."""
    return [dim.dim_value if dim.HasField("dim_value") else 1 for dim in tensor.type.tensor_type.shape.dim]


def _check_graph(model: onnx.ModelProto) -> Iterator[Flaw]:
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
    if opset not in OPSETS:
        later = f" (to {NEWEST_OPSET} from engine 2.6)" if opset > OPSETS[-1] else ""
        yield Flaw(False, f"Opset {opset} may not import: Unity documents {OPSETS[0]} to {OPSETS[-1]}{later}.")
    if entities.is_marked({entry.key: entry.value for entry in model.metadata_props}):
        yield Flaw(False, "Its buffer sensors are for Unity's package 2.x. For a later one, export it again.")
    if any(weight.data_location == onnx.TensorProto.EXTERNAL for weight in model.graph.initializer):
        yield Flaw(True, "Its weights lie in another file, so it cannot be checked. Save it as one file.")
    for node in model.graph.node:
        attributes = {attribute.name for attribute in node.attribute}
        if node.domain not in ("", "ai.onnx") or _REFUSED.fullmatch(node.op_type):
            yield Flaw(True, f"Unity cannot import the operator {node.op_type}.")
        elif node.op_type not in SUPPORTED_OPERATORS:
            yield Flaw(False, f"The operator {node.op_type} is not among those known to import.")
        elif node.op_type == "Constant" and "value" not in attributes:
            yield Flaw(True, "A Constant lacks the tensor attribute 'value', the only one that Unity reads.")


def _check_input_types(inputs: list[onnx.ValueInfoProto]) -> Iterator[Flaw]:
    for tensor in inputs:
        dims = tensor.type.tensor_type.shape.dim
        if tensor.type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            yield Flaw(True, f"Input {tensor.name} is not float32, the only type that Unity feeds.")
        if not dims or dims[0].HasField("dim_value"):
            yield Flaw(True, f"Input {tensor.name} needs a symbolic first axis, for the number of agents.")
        if any(not dim.HasField("dim_value") for dim in dims[1:]):
            yield Flaw(True, f"Input {tensor.name} has a symbolic axis after the first, which Unity takes as 1.")
        if not all(0 <= size <= MAX_INPUT_VALUES for size in (*_shape(tensor), math.prod(_shape(tensor)))):
            yield Flaw(True, f"Input {tensor.name} has the impossible shape {_shape(tensor)}.")


def _check_signature(inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]) -> Iterator[Flaw]:
    constants = {}
    for name in ("version_number", "memory_size", "continuous_action_output_shape", "discrete_action_output_shape"):
        if name in outputs:
            constants[name] = float(np.sum(outputs[name]))
            if outputs[name].dtype != np.float32:
                yield Flaw(True, f"The constant {name} is {outputs[name].dtype}; Unity reads it as float32.")
    version, memory = constants.get("version_number"), constants.get("memory_size", -1)
    if version is None:
        yield Flaw(True, "It has no output version_number, so it is not an ML-Agents model.")
        return
    if version not in (2, 3) or (version == 2 and memory > 0):
        yield Flaw(True, f"Unity rejects version_number {version:g}: it takes 3, or 2 without memory.")
    for name in inputs:
        if not (_VERSION_2_INPUT if version == 2 else _INPUT).fullmatch(name):
            yield Flaw(True, f"Unity cannot feed an input named {name}.")
    sensors = {name for name in inputs if name.startswith("obs_")}
    for name in sorted({f"obs_{index}" for index in range(max(len(sensors), version == 3))} - sensors):
        yield Flaw(False, f"It has no input {name}, so that sensor is ignored.")
    if memory < 0:
        yield Flaw(False, "It has no output memory_size, so no memory is kept.")
    if memory > 0:
        for name, tensors in (("recurrent_in", inputs), ("recurrent_out", outputs)):
            if name not in tensors or tensors[name].shape != (1, 1, memory):
                yield Flaw(True, f"With memory_size {memory:g} it needs {name} of shape [batch, 1, {memory:g}].")
    yield from _check_actions(inputs, outputs, constants)


def _check_actions(
    inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray], constants: Mapping[str, float]
) -> Iterator[Flaw]:
    kinds = [kind for kind in ("continuous", "discrete") if any(f"{kind}_actions" in name for name in outputs)]
    if not kinds:
        legacy = {"action", "action_output_shape", "is_continuous_control"} <= set(outputs)
        yield Flaw(not legacy, "It has neither continuous_actions nor discrete_actions among its outputs.")
    for kind in kinds:
        name, sizes = f"{kind}_actions", f"{kind}_action_output_shape"
        if name not in outputs:
            yield Flaw(True, f"It has no output {name}, which Unity reads unless Deterministic Inference is on.")
        if f"deterministic_{name}" not in outputs:
            yield Flaw(False, f"It has no output deterministic_{name}: keep Deterministic Inference off.")
        if not constants.get(sizes):
            yield Flaw(True, f"Its output {sizes} is missing or zero, so those actions would stay zero.")
            continue
        width = constants[sizes] if kind == "continuous" else outputs[sizes].size
        for found in sorted({name, f"deterministic_{name}"} & set(outputs)):
            if (outputs[found].dtype.kind == "f") != (kind == "continuous") and constants["version_number"] == 3:
                yield Flaw(True, f"Output {found} is {outputs[found].dtype}, which Unity cannot read as {kind}.")
            elif not np.isfinite(outputs[found]).all():
                yield Flaw(True, f"Output {found} is not finite, so the weights are probably damaged.")
            elif outputs[found].shape != (1, width) and constants["version_number"] == 3:
                yield Flaw(True, f"Output {found} does not have the {width:g} columns that {sizes} declares.")
        if kind == "discrete" and "action_masks" not in inputs:
            yield Flaw(False, "It has no input action_masks, so masks are ignored.")
        elif kind == "discrete" and inputs["action_masks"].shape != (1, constants[sizes]):
            yield Flaw(True, f"Input action_masks needs one column for each of the {constants[sizes]:g} choices.")
