"""From a model that ML-Agents exported back to a policy."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import flax.traverse_util
import jax
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from jaxagents.errors import ConfigError
from jaxagents.export.model import MODEL_VERSION
from jaxagents.nets.actor import Actor, Policy, init_policy
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.branches import join_shared_layer, split_shared_layer
from jaxagents.nets.memory import GATES
from jaxagents.nets.normalizer import Moments
from jaxagents.specs import ActionSpec, BehaviorSpec, ObservationSpec

# A model does not say how many steps its normaliser has seen. Were it few, the first buffer would move every input.
NORMALIZER_COUNT = 1e6
_BODY = r"_body_endoder|linear_encoder"  # The names of the hidden layers, in ML-Agents' spelling.
_ONNX_GATES = ("input", "output", "forget", "cell")
_SAME_SETTINGS = "Use the network_settings of the run that made it, from its configuration.yaml."

SensorPairing: TypeAlias = Callable[[Sequence[ObservationSpec], Sequence[ObservationSpec]], dict[int, int]]


class _Layer(NamedTuple):
    name: str
    weights: dict[str, np.ndarray]  # In our layout.


class _Model:
    def __init__(self, data: bytes) -> None:
        try:
            self.proto = onnx.load_model_from_string(data)
        except DecodeError:
            self.proto = onnx.ModelProto()
        self.nodes, stored = self.proto.graph.node, self.proto.graph.initializer
        if not self.nodes or any(each.data_location == onnx.TensorProto.EXTERNAL for each in stored):
            raise ConfigError("it is not a whole ONNX model. Copy it again.")
        self.weights = {each.name: numpy_helper.to_array(each) for each in stored}
        for node in self.nodes:  # Equal weights are stored once, and small ones may be constants.
            if node.op_type == "Identity" and node.input[0] in self.weights:
                self.weights[node.output[0]] = self.weights[node.input[0]]
            elif node.op_type == "Constant":
                self.weights[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)

    def named(self, pattern: str) -> list[np.ndarray]:
        return [values for name, values in self.weights.items() if re.search(pattern, name)]

    def layers(self, pattern: str) -> list[_Layer]:
        """Dense layers and convolutions whose names hold the pattern, in the order in which they are applied."""
        layers = []
        for node in self.nodes:
            if node.op_type in ("Gemm", "Conv") and re.search(pattern, node.input[1]):
                kernel, bias = self.weights[node.input[1]], self.weights[node.input[2]]
                kernel = kernel.T if kernel.ndim == 2 else kernel.transpose(2, 3, 1, 0)
                layers.append(_Layer(node.input[1].removesuffix(".weight"), {"kernel": kernel, "bias": bias}))
        return layers

    def sensor_shapes(self) -> list[tuple[int, ...]]:
        inputs = {each.name: each.type.tensor_type.shape.dim[1:] for each in self.proto.graph.input}
        return [tuple(dim.dim_value for dim in inputs[f"obs_{i}"]) for i in range(len(inputs)) if f"obs_{i}" in inputs]

    def actions(self) -> ActionSpec:
        size = sum(len(layer.weights["bias"]) for layer in self.layers(r"_distribution\.mu\."))
        return ActionSpec(size, tuple(len(layer.weights["bias"]) for layer in self.layers(r"\.branches\.")))

    def moments(self, sensor: int) -> Moments | None:
        """The graph computes (obs - mean) / deviation."""
        for centering in (node for node in self.nodes if node.op_type == "Sub" and node.input[0] == f"obs_{sensor}"):
            (scaling,) = (node for node in self.nodes if centering.output[0] in node.input)
            mean, deviation = self.weights[centering.input[1]], self.weights[scaling.input[1]]
            variance = np.maximum(np.square(deviation), np.finfo(np.float32).tiny)
            return Moments(*jax.device_put((np.float32(NORMALIZER_COUNT), mean, variance)))
        return None

    def lstm(self) -> list[_Layer]:
        def ours(values: np.ndarray) -> np.ndarray:
            by_gate = dict(zip(_ONNX_GATES, np.split(values, len(GATES)), strict=True))
            return np.concatenate([by_gate[gate] for gate in GATES]).T

        layers = []
        for node in (node for node in self.nodes if node.op_type == "LSTM"):
            kernel, recurrent, biases = (self.weights[name][0] for name in node.input[1:4])
            weights = {"kernel": kernel, "recurrent_kernel": recurrent, "bias": np.add(*np.split(biases, 2))}
            layers.append(_Layer("lstm", {name: ours(values) for name, values in weights.items()}))
        return layers


def from_onnx(data: bytes, like: Actor, pair: SensorPairing) -> tuple[Actor, Policy]:
    """Returns the actor and the policy that compute what the model does. Raises `ConfigError`, with a clause.

    A model does not name its image encoder or its goals. Those are taken from `like`, for whose sensors `pair` finds
    the model's.
    """
    try:
        model = _Model(data)
        for fault in _faults(model):
            raise ConfigError(fault)
        actor = _actor(model, like, pair)
        shapes = jax.eval_shape(lambda: init_policy(actor, jax.random.PRNGKey(0)))
        params = _params(model, actor, shapes.params)
        sensors = tuple(map(model.moments, range(len(actor.spec.observation_specs))))
    except (KeyError, IndexError, TypeError, ValueError, ZeroDivisionError) as error:
        raise ConfigError(f"its graph is not laid out as ML-Agents exports it ({error!r}).") from None
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((params, sensors))):
        raise ConfigError("its weights hold NaN or infinity. Use an earlier model of that run.")
    return actor, Policy(params, shapes.normalizer.replace(sensors=sensors))


def _actor(model: _Model, like: Actor, pair: SensorPairing) -> Actor:
    present = like.spec.observation_specs
    pictures = {sensor.shape[1:] for sensor in present}
    # Before ML-Agents 1.0, an image's channels came last.
    shapes = [
        (shape[2], *shape[:2]) if len(shape) == 3 and shape[1:] not in pictures and shape[:2] in pictures else shape
        for shape in model.sensor_shapes()
    ]
    sensors = [ObservationSpec(shape) for shape in shapes]
    for new, old in pair(sensors, present).items():
        sensors[old] = ObservationSpec(shapes[old], observation_type=present[new].observation_type)
    widths = [len(layer.weights["bias"]) for layer in model.layers(_BODY)]
    has_hypernetwork = bool(model.layers(r"\.hypernet\."))
    architecture = Architecture(
        widths=tuple(widths[:-2] if has_hypernetwork else widths),  # That is three layers in the place of one.
        normalize=any(map(model.moments, range(len(sensors)))),
        image_encoder=like.architecture.image_encoder,
        goal_hypernetwork=has_hypernetwork,
        memory_size=int(model.weights["memory_size"].sum()),
    )
    return Actor(BehaviorSpec(sensors, model.actions()), architecture, bool(model.layers(r"\.log_sigma\.")))


def _faults(model: _Model) -> Iterator[str]:
    if model.proto.producer_name == "jaxagents":
        yield "jaxagents exported it. Use the .safetensors checkpoint that its run wrote with it."
    if np.ravel(model.weights.get("version_number", [])).tolist() != [MODEL_VERSION]:
        yield f"its version_number is not {MODEL_VERSION}. Older exports, some from 2021, have 2 and cannot be read."
    if model.named(r"\.rsa\."):
        yield "it has attention over a buffer sensor, which cannot be imported."


def _params(model: _Model, actor: Actor, shapes: Any) -> Any:
    """Returns the model's weights as our actor holds them. The model has a layer for each branch."""
    actions = actor.spec.action_spec
    blank = {path: np.zeros(leaf.shape, leaf.dtype) for path, leaf in _flat(shapes).items()}
    needed = split_shared_layer(blank, actions)
    fitted = _fitted(dict(_arrays(model, actor, needed)), needed)
    return flax.traverse_util.unflatten_dict(join_shared_layer(fitted, blank, actions), sep="/")


def _arrays(model: _Model, actor: Actor, needed: dict[str, Any]) -> Iterator[tuple[str, tuple[str, np.ndarray]]]:
    """Yields the model's weights under our paths, each with the name of its layer in the model."""

    def paths(prefix: str, *parts: str) -> list[str]:
        """Of our layers below each of the `parts` in turn. Within one, numbers give the order of application."""
        layers = {path.rpartition("/")[0] for path in needed if path.endswith("/kernel")}
        ordered = sorted(layers, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(9), path.replace("entry", "a")))
        return [path for part in parts for path in ordered if re.match(f"{prefix}/{part}", path)]

    groups = [
        (paths(f"body/images_{i}", "stages", "output"), model.layers(rf"\.processors\.{i}\."))
        for i in range(len(actor.spec.observation_specs))
    ]
    groups += [
        (paths("body", "mlp", "hyper/mlp", "hyper/generator"), model.layers(_BODY)),
        (paths("body", "lstm"), model.lstm()),
        (paths("head", "mean", "spread"), model.layers(r"\.mu\.") + model.layers(r"\.log_sigma\.")),
        (paths("head", "branches"), model.layers(r"\.branches\.")),
    ]
    for ours, theirs in groups:
        if len(ours) != len(theirs):
            names = ", ".join(layer.name for layer in theirs) or "none"
            raise ConfigError(
                f"it has {len(theirs)} layers ({names}) where the config makes {len(ours)}. {_SAME_SETTINGS}"
            )
        for path, layer in zip(ours, theirs, strict=True):
            yield from ((f"{path}/{key}", (layer.name, values)) for key, values in layer.weights.items())
    if "body/hyper/bias" in needed:
        owner = model.layers(r"\.hypernet\.")[0].name.partition(".hypernet.")[0]
        yield "body/hyper/bias", (owner, model.weights[f"{owner}.bias"])
    if "head/log_std" in needed:
        yield "head/log_std", ("log_sigma", model.named(r"\.log_sigma$")[0][0])


def _fitted(arrays: dict[str, tuple[str, np.ndarray]], shapes: dict[str, Any]) -> dict[str, np.ndarray]:
    params = {}
    for path, needed in reversed(shapes.items()):
        name, values = arrays[path]
        if values.shape != needed.shape:
            raise ConfigError(f"its {name} has shape {values.shape}, and the config's {needed.shape}. {_SAME_SETTINGS}")
        params[path] = np.asarray(values, np.float32)
    return params


def _flat(params: Any) -> dict[str, Any]:
    return flax.traverse_util.flatten_dict(params, sep="/")
