"""One emitter for each layer class. Each takes a layer that is bound to its weights, and adds its nodes to a graph.

They use only the operators of ML-Agents' own exports, in the same forms.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
import onnx

from jaxagents.errors import JaxAgentsError
from jaxagents.export.graph import Graph
from jaxagents.nets.actions import ACTION_RANGE, FORBIDDEN_LOGIT, ActionHead
from jaxagents.nets.actor import Actor
from jaxagents.nets.body import MLP, Body
from jaxagents.nets.normalizer import LIMIT, Moments


class Choice(NamedTuple):
    """The two tensors that Unity can read for one kind of action."""

    sampled: str
    deterministic: str


@functools.singledispatch
def emit(layer: Any, graph: Graph, *inputs: Any) -> Any:
    raise JaxAgentsError(f"A layer of class {type(layer).__name__} cannot be exported to ONNX.")


def _weight(graph: Graph, layer: nn.Module, name: str, arrange: Any = np.asarray) -> str:
    return graph.weight(".".join([*layer.path, name]), arrange(layer.variables["params"][name]))


@emit.register
def _moments(layer: Moments, graph: Graph, obs: str) -> str:
    centered = graph.node("Sub", obs, graph.weight(f"{obs}.mean", layer.mean))
    scaled = graph.node("Div", centered, graph.weight(f"{obs}.deviation", np.sqrt(layer.variance)))
    return graph.node("Clip", scaled, min=-LIMIT, max=LIMIT)


@emit.register
def _dense(layer: nn.Dense, graph: Graph, features: str) -> str:
    kernel, bias = _weight(graph, layer, "kernel", np.transpose), _weight(graph, layer, "bias")
    return graph.node("Gemm", features, kernel, bias, alpha=1.0, beta=1.0, transB=1)


@emit.register
def _mlp(layer: MLP, graph: Graph, features: str) -> str:
    for dense in layer.layers:
        features = emit(dense, graph, features)
        features = graph.node("Mul", features, graph.node("Sigmoid", features))
    return features


@emit.register
def _body(layer: Body, graph: Graph, obs: list[str]) -> str:
    return emit(layer.mlp, graph, graph.node("Concat", *obs, axis=1))


@emit.register
def _head(layer: ActionHead, graph: Graph, features: str, allowed: str) -> tuple[Choice | None, Choice | None]:
    return (
        _continuous(layer, graph, features) if layer.spec.continuous_size else None,
        _discrete(layer, graph, features, allowed) if layer.spec.discrete_branches else None,
    )


def _continuous(layer: ActionHead, graph: Graph, features: str) -> Choice:
    mean = emit(layer.mean, graph, features)
    # Adding to zeros spreads the deviation over the batch without Expand, on which old engines are said to fail.
    zeros = graph.node("Mul", mean, graph.scalar(0))
    deviation = graph.node("Exp", graph.node("Add", zeros, _weight(graph, layer, "log_std", np.atleast_2d)))
    noise = graph.node("RandomNormalLike", mean, dtype=onnx.TensorProto.FLOAT)
    sample = graph.node("Add", mean, graph.node("Mul", noise, deviation))
    clipped = [graph.node("Clip", raw, min=-ACTION_RANGE, max=ACTION_RANGE) for raw in (sample, mean)]
    return Choice(*(graph.node("Div", raw, graph.scalar(ACTION_RANGE)) for raw in clipped))


def _discrete(layer: ActionHead, graph: Graph, features: str, all_allowed: str) -> Choice:
    sampled, best = [], []
    for dense, choices in zip(layer.branches, layer.spec.branch_slices, strict=True):
        allowed = graph.node("Slice", all_allowed, axes=[1], starts=[choices.start], ends=[choices.stop])
        forbidden = graph.node("Add", graph.node("Mul", allowed, graph.scalar(-1)), graph.scalar(1))
        kept = graph.node("Mul", emit(dense, graph, features), allowed)
        logits = graph.node("Sub", kept, graph.node("Mul", forbidden, graph.scalar(-FORBIDDEN_LOGIT)))
        probabilities = graph.node("Softmax", logits, axis=1)
        log_probabilities = graph.node("Log", probabilities)  # Multinomial applies a softmax of its own.
        sampled.append(graph.node("Multinomial", log_probabilities, dtype=onnx.TensorProto.INT64, sample_size=1))
        best.append(graph.node("ArgMax", probabilities, axis=1, keepdims=1))
    return Choice(graph.node("Concat", *sampled, axis=1), graph.node("Concat", *best, axis=1))


@emit.register
def _actor(layer: Actor, graph: Graph, obs: list[str], allowed: str) -> tuple[Choice | None, Choice | None]:
    return emit(layer.head, graph, emit(layer.body, graph, obs), allowed)
