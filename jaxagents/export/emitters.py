"""One emitter for each layer class. Each takes a layer that is bound to its weights, and adds its nodes to a graph.

They use only the operators of ML-Agents' own exports, in the same forms. Any other layer is traced.
"""

import functools
import math
from typing import Any, NamedTuple

import flax.linen as nn
import flax.traverse_util
import jax
import numpy as np
import onnx

from jaxagents.errors import ExportError
from jaxagents.export.graph import Graph, require_finite
from jaxagents.export.traced.interpreter import translate
from jaxagents.export.traced.values import Shape
from jaxagents.nets import attention
from jaxagents.nets.actions import ACTION_RANGE, FORBIDDEN_LOGIT, LOG_STD_RANGE, ActionHead
from jaxagents.nets.actor import Actor
from jaxagents.nets.body import Body
from jaxagents.nets.branches import split_shared_layer
from jaxagents.nets.images import POOL_SIZE, POOL_STRIDE, Convolution, ImageEncoder, ResidualStage
from jaxagents.nets.layers import ACTIVATIONS, LEAK, MLP, NORM_EPSILON, HyperLayer
from jaxagents.nets.memory import GATES, LSTM, CellMemory
from jaxagents.nets.normalizer import LIMIT, ImageMoments, Moments


class Choice(NamedTuple):
    """The two tensors that Unity can read for one kind of action."""

    sampled: str
    deterministic: str


_EMITTERS: dict[type, Any] = {}


def emit(layer: Any, graph: Graph, *inputs: Any) -> Any:
    """By the layer's exact class, since a subclass may compute anything."""
    if type(layer) not in _EMITTERS:
        raise ExportError(f"A layer of class {type(layer).__name__} cannot be exported to ONNX.")
    return _EMITTERS[type(layer)](layer, graph, *inputs)


def _traced(
    layer: nn.Module, graph: Graph, *inputs: tuple[str, Shape], method: Any = "__call__", owner: Any = None
) -> Any:
    """Returns the names of the results of a bound layer's method. A refusal names the `owner`'s class, or its own."""
    module, variables = layer.unbind()
    for path, values in flax.traverse_util.flatten_dict(variables.get("params", {}), sep=".").items():
        require_finite(".".join([*layer.path, path]), values)
    function = functools.partial(module.apply, variables, method=method)
    return translate(graph, function, inputs, type(layer if owner is None else owner).__name__)


def _emitter(function: Any) -> Any:
    _EMITTERS[function.__annotations__["layer"]] = function
    return function


def _weight(graph: Graph, layer: nn.Module, name: str, arrange: Any = np.asarray) -> str:
    return graph.weight(".".join([*layer.path, name]), arrange(np.asarray(layer.variables["params"][name])))


def _activate(graph: Graph, activation: str | None, x: str) -> str:
    match activation:
        case None:
            return x
        case "swish":
            return graph.node("Mul", x, graph.node("Sigmoid", x))
        case "leaky_relu":
            return graph.node("LeakyRelu", x, alpha=LEAK)
        case "gelu" | "elu":  # Their nodes do not depend on the shape.
            return translate(graph, ACTIVATIONS[activation], [(x, (1,))], activation)[0]
    return graph.node({"relu": "Relu", "tanh": "Tanh"}[activation], x)


def _layer_norm(graph: Graph, x: str) -> str:
    return _rms_norm(graph, graph.node("Sub", x, graph.node("ReduceMean", x, axes=[-1], keepdims=1)))


def _rms_norm(graph: Graph, x: str) -> str:
    mean_square = graph.node("ReduceMean", graph.node("Mul", x, x), axes=[-1], keepdims=1)
    return graph.node("Div", x, graph.node("Sqrt", graph.node("Add", mean_square, graph.scalar(NORM_EPSILON))))


def _one_minus(graph: Graph, x: str) -> str:
    """Old engines are said to fail on a constant minus a tensor."""
    return graph.node("Add", graph.node("Mul", x, graph.scalar(-1)), graph.scalar(1))


def _columns(graph: Graph, x: str, start: int, stop: int) -> str:
    return graph.node("Slice", x, axes=[1], starts=[start], ends=[stop])


@_emitter
def _moments(layer: Moments, graph: Graph, obs: str) -> str:
    return _standardized(graph, obs, layer.mean, layer.deviation)


@_emitter
def _image_moments(layer: ImageMoments, graph: Graph, obs: str) -> str:
    """The constants get a batch axis, so that no importer has to guess which axis holds the channels."""
    return _standardized(graph, obs, layer.mean[None], layer.deviation[None])


def _standardized(graph: Graph, obs: str, mean: Any, deviation: Any) -> str:
    centered = graph.node("Sub", obs, graph.weight(f"{obs}.mean", mean))
    scaled = graph.node("Div", centered, graph.weight(f"{obs}.deviation", deviation))
    return graph.node("Clip", scaled, min=-LIMIT, max=LIMIT)


@_emitter
def _dense(layer: nn.Dense, graph: Graph, features: str, rank: int = 2) -> str:
    if rank == 2 and layer.use_bias:
        return graph.gemm(features, _weight(graph, layer, "kernel", np.transpose), _weight(graph, layer, "bias"))
    product = graph.node("MatMul", features, _weight(graph, layer, "kernel"))
    return graph.node("Add", product, _weight(graph, layer, "bias")) if layer.use_bias else product


@_emitter
def _mlp(layer: MLP, graph: Graph, features: str) -> str:
    for index, dense in enumerate(layer.layers):
        features = emit(dense, graph, features)
        if layer.layer_norm:
            (features,) = _traced(layer.norms[index], graph, (features, (dense.features,)))
        features = _activate(graph, layer.activation, _rms_norm(graph, features) if layer.normalized else features)
    return features


@_emitter
def _hyper(layer: HyperLayer, graph: Graph, features: str, goal: str) -> str:
    generated = emit(layer.generator, graph, _layer_norm(graph, emit(layer.mlp, graph, goal)))
    matrix = graph.reshape(generated, layer.inputs, layer.features)
    product = graph.node("MatMul", graph.reshape(features, 1, layer.inputs), matrix)
    return graph.node("Add", graph.reshape(product, layer.features), _weight(graph, layer, "bias"))


@_emitter
def _convolution(layer: Convolution, graph: Graph, images: str) -> str:
    weights = _weight(graph, layer, "kernel", lambda x: x.transpose(3, 2, 0, 1)), _weight(graph, layer, "bias")
    window = {"kernel_shape": [layer.size] * 2, "strides": [layer.stride] * 2, "pads": [layer.padding] * 4}
    return graph.node("Conv", images, *weights, dilations=[1, 1], group=1, **window)


@_emitter
def _residual_stage(layer: ResidualStage, graph: Graph, images: str) -> str:
    window = {"kernel_shape": [POOL_SIZE] * 2, "strides": [POOL_STRIDE] * 2, "pads": [0] * 4}
    images = graph.node("MaxPool", emit(layer.entry, graph, images), **window)
    for block in layer.blocks:
        change = images
        for convolution in block:
            change = emit(convolution, graph, _activate(graph, "swish", change))
        images = graph.node("Add", images, change)
    return images


@_emitter
def _image_encoder(layer: ImageEncoder, graph: Graph, images: str) -> str:
    each, after_all, last = layer.activations
    for stage in layer.stages:
        images = _activate(graph, each, emit(stage, graph, images))
    flat = graph.reshape(_activate(graph, after_all, images), len(layer.output.variables["params"]["kernel"]))
    return _activate(graph, last, emit(layer.output, graph, flat))


@_emitter
def _set_attention(layer: attention.SetAttention, graph: Graph, members: str, absent: str, count: int) -> str:
    """`absent` is [batch, count], and 1 on padding."""

    def by_head(dense: nn.Dense) -> str:
        split = graph.reshape(emit(dense, graph, members, 3), count, attention.HEADS, layer.width // attention.HEADS)
        return graph.node("Transpose", split, perm=[0, 2, 1, 3])

    members, present = _layer_norm(graph, members), _one_minus(graph, absent)
    # Two transposes, since old engines are said to fail on the single one [0, 2, 3, 1].
    scores = graph.node("MatMul", by_head(layer.query), graph.node("Transpose", by_head(layer.key), perm=[0, 1, 3, 2]))
    scores = graph.node("Div", scores, graph.scalar(math.sqrt(layer.width)))
    penalty = graph.node("Mul", graph.reshape(absent, 1, 1, count), graph.scalar(attention.PADDING_SCORE))
    scores = graph.node("Add", graph.node("Mul", scores, graph.reshape(present, 1, 1, count)), penalty)
    attended = graph.node("MatMul", graph.node("Softmax", scores, axis=3), by_head(layer.value))
    attended = graph.reshape(graph.node("Transpose", attended, perm=[0, 2, 1, 3]), count, layer.width)
    members = _layer_norm(graph, graph.node("Add", emit(layer.output, graph, attended, 3), members))
    total = graph.node("ReduceSum", graph.node("Mul", members, graph.reshape(present, count, 1)), axes=[1], keepdims=0)
    number = graph.node("ReduceSum", present, axes=[1], keepdims=1)
    return graph.node("Div", total, graph.node("Add", number, graph.scalar(attention.COUNT_EPSILON)))


@_emitter
def _entity_encoder(layer: attention.EntityEncoder, graph: Graph, sensors: list[str], context: str, count: int) -> str:
    context = context and _activate(graph, "swish", emit(layer.context, graph, context))
    embedded, absent = [], []
    for index, entities in enumerate(sensors):
        embedded.append(emit(layer.embeddings[index], graph, entities, 3))
        if context:
            shared = graph.reshape(emit(layer.context_embeddings[index], graph, context), 1, attention.ENTITY_WIDTH)
            embedded[-1] = graph.node("Add", embedded[-1], shared)
        norm = graph.node("ReduceSum", graph.node("Mul", entities, entities), axes=[2], keepdims=0)
        small = graph.node("Less", norm, graph.scalar(attention.PADDING_BELOW))
        absent.append(graph.node("Cast", small, to=onnx.TensorProto.FLOAT))
    members = _activate(graph, "swish", graph.join(embedded))
    return emit(layer.attention, graph, members, graph.join(absent), count)


@_emitter
def _lstm(layer: LSTM, graph: Graph, features: str, memory: str) -> tuple[str, str]:
    """One step, from plain operators: unlike ONNX's LSTM, they run on every one of Unity's backends."""
    units, params = layer.units, layer.variables["params"]
    memory = graph.reshape(memory, 2 * units)
    kernel = graph.weight(
        ".".join([*layer.path, "kernels"]), np.vstack([params["kernel"], params["recurrent_kernel"]]).T
    )
    gates = graph.gemm(graph.join([features, _columns(graph, memory, 0, units)]), kernel, _weight(graph, layer, "bias"))
    write, keep, news, show = (
        graph.node("Tanh" if gate == "cell" else "Sigmoid", _columns(graph, gates, index * units, (index + 1) * units))
        for index, gate in enumerate(GATES)
    )
    kept = graph.node("Mul", keep, _columns(graph, memory, units, 2 * units))
    cell = graph.node("Add", kept, graph.node("Mul", write, news))
    hidden = graph.node("Mul", show, graph.node("Tanh", cell))
    return hidden, graph.reshape(graph.join([hidden, cell]), 1, 2 * units)


@_emitter
def _body(layer: Body, graph: Graph, obs: list[str], memory: str) -> tuple[str, str]:
    if layer.make_own:
        inputs = [(name, sensor.shape) for name, sensor in zip(obs, layer.sensors, strict=True)]
        (features,) = _traced(layer, graph, *inputs, method=lambda body, *obs: body.own_features(obs), owner=layer.own)
    else:
        features = _our_features(layer, graph, obs)
    if not memory:
        return features, ""
    if not isinstance(layer.lstm, CellMemory):
        return emit(layer.lstm, graph, features, memory)
    size = layer.lstm.size
    inputs = [(features, (_features_width(layer),)), (graph.reshape(memory, size), (size,))]
    features, memory = _traced(layer.lstm, graph, *inputs, method="step", owner=layer.lstm.cell)
    return features, graph.reshape(memory, 1, size)


def _features_width(layer: Body) -> int:
    if not layer.make_own:
        return layer.widths[-1]
    module, variables = layer.unbind()
    obs = [np.zeros((1, *sensor.shape), np.float32) for sensor in layer.sensors]
    return jax.eval_shape(lambda: module.apply(variables, obs, method="own_features")).shape[-1]


def _encoded(encoder: nn.Module, graph: Graph, obs: str, shape: Shape) -> str:
    if type(encoder) is ImageEncoder or (type(encoder) in (MLP, nn.Dense) and len(shape) == 1):
        return emit(encoder, graph, obs)
    return _traced(encoder, graph, (obs, shape), method=lambda module, x: module(x).reshape(len(x), -1))[0]


def _our_features(layer: Body, graph: Graph, obs: list[str]) -> str:
    encoders = {int(index): encoder for index, encoder in {**layer.images, **layer.encoders}.items()}
    images = {i: _encoded(encoder, graph, obs[i], layer.sensors[i].shape) for i, encoder in encoders.items()}
    encoded = {index: images.get(index, obs[index]) for index in layer.fixed_sensors}
    parts = list(encoded.values())
    if layer.entity_sensors:
        context = graph.join(parts) if layer.entities.has_context else ""
        count = sum(layer.sensors[index].shape[0] for index in layer.entity_sensors)
        parts.append(emit(layer.entities, graph, [obs[index] for index in layer.entity_sensors], context, count))
    features = emit(layer.mlp, graph, graph.join(parts))
    if layer.goal_sensors:
        goal = graph.join([encoded[index] for index in layer.goal_sensors])
        features = _activate(graph, layer.architecture.activation, emit(layer.hyper, graph, features, goal))
    if layer.architecture.residual_blocks:
        (features,) = _traced(layer.blocks, graph, (features, (layer.widths[-1],)))
    return features


@_emitter
def _head(
    layer: ActionHead, graph: Graph, features: str, allowed: str, greedy: bool
) -> tuple[Choice | None, Choice | None]:
    return (
        _continuous(layer, graph, features, greedy) if layer.spec.continuous_size else None,
        _discrete(layer, graph, features, allowed, greedy) if layer.spec.discrete_branches else None,
    )


def _continuous(layer: ActionHead, graph: Graph, features: str, greedy: bool) -> Choice:
    mean = emit(layer.mean, graph, features)
    sample = mean if greedy else _gaussian_sample(layer, graph, features, mean)
    if layer.squashed:
        return Choice(graph.node("Tanh", sample), graph.node("Tanh", mean))
    clipped = [graph.node("Clip", raw, min=-ACTION_RANGE, max=ACTION_RANGE) for raw in (sample, mean)]
    return Choice(*(graph.node("Div", raw, graph.scalar(ACTION_RANGE)) for raw in clipped))


def _gaussian_sample(layer: ActionHead, graph: Graph, features: str, mean: str) -> str:
    if layer.squashed:
        log_std = graph.node("Clip", emit(layer.spread, graph, features), min=LOG_STD_RANGE[0], max=LOG_STD_RANGE[1])
    else:  # Adding to zeros spreads the deviation over the batch without Expand, on which old engines are said to fail.
        zeros = graph.node("Mul", mean, graph.scalar(0))
        log_std = graph.node("Add", zeros, _weight(graph, layer, "log_std", np.atleast_2d))
    noise = graph.node("RandomNormalLike", mean, dtype=onnx.TensorProto.FLOAT)
    return graph.node("Add", mean, graph.node("Mul", noise, graph.node("Exp", log_std)))


def _discrete(layer: ActionHead, graph: Graph, features: str, all_allowed: str, greedy: bool) -> Choice:
    sampled = []
    best = []
    params = flax.traverse_util.flatten_dict({"head": layer.variables["params"]}, sep="/")
    params = split_shared_layer(params, layer.spec)
    for branch, choices in enumerate(layer.spec.branch_slices):
        path = f"head/branches_{branch}"
        kernel = graph.weight(f"{path}/kernel".replace("/", "."), np.transpose(params[f"{path}/kernel"]))
        bias = graph.weight(f"{path}/bias".replace("/", "."), params[f"{path}/bias"])
        allowed = _columns(graph, all_allowed, choices.start, choices.stop)
        kept = graph.node("Mul", graph.gemm(features, kernel, bias), allowed)
        logits = graph.node("Sub", kept, graph.node("Mul", _one_minus(graph, allowed), graph.scalar(-FORBIDDEN_LOGIT)))
        probabilities = graph.node("Softmax", logits, axis=1)
        if not greedy:
            log_probabilities = graph.node("Log", probabilities)  # Multinomial applies a softmax of its own.
            sampled.append(graph.node("Multinomial", log_probabilities, dtype=onnx.TensorProto.INT64, sample_size=1))
        best.append(graph.node("ArgMax", probabilities, axis=1, keepdims=1))
    return Choice(graph.join(best if greedy else sampled), graph.join(best))


@_emitter
def _actor(layer: Actor, graph: Graph, obs: list[str], allowed: str, memory: str) -> tuple[Any, str, str]:
    """The continuous and the discrete `Choice`, the features and the next memory. An absent tensor's name is empty."""
    features, memory = emit(layer.body, graph, obs, memory)
    return emit(layer.head, graph, features, allowed, layer.greedy), features, memory
