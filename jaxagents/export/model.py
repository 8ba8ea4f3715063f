"""The inputs and outputs that Unity expects of a model (its model version 3)."""

from typing import NamedTuple

import onnx

from jaxagents.export import entities
from jaxagents.export.emitters import emit
from jaxagents.export.graph import BATCH, Graph
from jaxagents.nets.actor import Actor, Policy
from jaxagents.unity_package import transposes_entities

MODEL_VERSION = 3


class BuiltModel(NamedTuple):
    model: onnx.ModelProto
    features: str  # The tensor that the action head reads.
    has_translated_part: bool


def to_onnx(actor: Actor, policy: Policy, unity_package: str | None = None) -> onnx.ModelProto:
    """The actor with these weights and this normaliser. It takes raw observations and gives scaled actions.

    Only a model with a buffer sensor depends on the `unity_package`, which by default is 3.0 or later.
    """
    return build_model(actor, policy, unity_package).model


def build_model(actor: Actor, policy: Policy, unity_package: str | None = None) -> BuiltModel:
    graph, actions = Graph(), actor.spec.action_spec
    obs = [graph.input(f"obs_{index}", *sensor.shape) for index, sensor in enumerate(actor.spec.observation_specs)]
    scrambled = entities.buffer_sensors(actor.spec) if transposes_entities(unity_package) else []
    for index in scrambled:
        obs[index] = entities.unscramble(graph, obs[index], actor.spec.observation_specs[index].shape)
    # Here 1 allows a choice, the reverse of the wire.
    allowed = graph.input("action_masks", sum(actions.discrete_branches)) if actions.discrete_branches else ""
    memory_size = actor.architecture.memory_size
    memory = graph.input("recurrent_in", 1, memory_size) if memory_size else ""
    for index, moments in enumerate(policy.normalizer.sensors):
        if moments and index not in actor.architecture.critic_only_sensors:
            obs[index] = emit(moments, graph, obs[index])
    (continuous, discrete), features, memory = emit(actor.bind({"params": policy.params}), graph, obs, allowed, memory)

    graph.constant_output("version_number", [MODEL_VERSION])
    graph.constant_output("memory_size", [memory_size])
    for kind, choice, width, sizes, dtype in (
        ("continuous", continuous, actions.continuous_size, actions.continuous_size, onnx.TensorProto.FLOAT),
        ("discrete", discrete, actions.discrete_size, actions.discrete_branches, onnx.TensorProto.INT64),
    ):
        if choice:
            graph.output(f"{kind}_actions", choice.sampled, BATCH, width, dtype=dtype)
            graph.constant_output(f"{kind}_action_output_shape", [sizes])
            graph.output(f"deterministic_{kind}_actions", choice.deterministic, BATCH, width, dtype=dtype)
    if memory:
        graph.output("recurrent_out", memory, BATCH, 1, memory_size)
    model = graph.model()
    if scrambled:
        entities.mark(model)
    onnx.checker.check_model(model, full_check=True)
    return BuiltModel(model, features, graph.has_translated_part)
