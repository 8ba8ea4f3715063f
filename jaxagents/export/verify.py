"""Checking that a model computes what its actor does, before any training is spent on it."""

import jax
import numpy as np
import onnx

from jaxagents.errors import ExportError, JaxAgentsError
from jaxagents.export.check import open_session, run_session
from jaxagents.export.model import BuiltModel, build_model
from jaxagents.nets.actor import Actor, Policy

_AGENTS = 3
_NOISE = 0.05  # It is added to each weight, since one that starts at 0 would hide the layers before it.
_TOLERANCE = 1e-3  # Of the largest value. Rounding stays far below, and a wrong translation lands far above.


def require_exportable(actor: Actor, policy: Policy) -> None:
    """Raises `ExportError` if there is no model, or if one with a translated part disagrees with JAX."""
    try:
        if not build_model(actor, policy).has_translated_part:
            return
        generator = np.random.default_rng(0)
        weights = jax.device_get(policy.params)
        params = jax.tree.map(lambda x: np.float32(x + generator.normal(0, _NOISE, x.shape)), weights)
        error = largest_error(actor, policy.replace(params=params), generator)
    except JaxAgentsError:
        raise
    except Exception as fault:  # The errors of onnx and onnxruntime share no narrower base, and must not stop training.
        raise ExportError(f"The network could not be translated to ONNX: {fault!r}") from fault
    if not error <= _TOLERANCE:
        raise ExportError(
            f"The network's ONNX form differs from it by {error:.2g} on random observations, so no model is written. "
            "Look for a layer that gives NaN, or that mixes the agents of a batch."
        )


def largest_error(actor: Actor, policy: Policy, generator: np.random.Generator) -> float:
    """Compares the features and the next memory, for several agents and for one. An error is relative above 1."""
    sensors = actor.spec.observation_specs
    obs = [generator.uniform(-1 if len(each.shape) < 3 else 0, 1, (_AGENTS, *each.shape)) for each in sensors]
    for values in obs:  # A network may take roots of distances, so one agent sees nothing negative.
        values[0] = np.abs(values[0])
    memory = generator.uniform(-1, 1, (_AGENTS, actor.architecture.memory_size)).astype(np.float32)
    allowed = np.ones((_AGENTS, sum(actor.spec.action_spec.discrete_branches)), np.float32)
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(actor.run)(policy, obs, allowed == 0, memory if memory.size else None)

    built = build_model(actor, policy)
    session = open_session(_showing_features(built).SerializeToString())
    inputs = {f"obs_{index}": values.astype(np.float32) for index, values in enumerate(obs)}
    inputs |= {"action_masks": allowed, "recurrent_in": memory[:, None]}
    errors = []
    for agents in (_AGENTS, 1):
        outputs = run_session(session, {each.name: inputs[each.name][:agents] for each in session.get_inputs()})
        pairs = [(outputs[built.features], expected.features)]
        pairs += [(outputs["recurrent_out"][:, 0], expected.memories)] if memory.size else []
        for got, wanted in pairs:
            wanted = np.asarray(wanted)[:agents]
            known = np.isfinite(wanted)
            known[0] = True
            errors.append(np.abs(got - wanted)[known].max() / max(np.abs(wanted[known]).max(), 1))
    return float(np.max(errors))


def _showing_features(built: BuiltModel) -> onnx.ModelProto:
    built.model.graph.output.append(onnx.helper.make_tensor_value_info(built.features, onnx.TensorProto.FLOAT, None))
    return built.model
