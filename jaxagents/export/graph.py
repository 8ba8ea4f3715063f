"""A small builder of ONNX graphs. A tensor is known by its name."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from jaxagents.errors import ExportError
from jaxagents.version import __version__

OPSET, IR_VERSION = 9, 4  # ML-Agents' own, and so the only ones that every Unity package is known to load.
BATCH = "batch"


def require_finite(name: str, values: Any) -> None:
    if not np.isfinite(values).all():
        raise ExportError(f"The weights {name} hold NaN or infinity, so there is no model. Use an earlier checkpoint.")


class Graph:
    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="policy")
        self.has_translated_part = False  # Whether any nodes come from tracing, and not from an emitter.

    def input(self, name: str, *shape: int) -> str:
        """A float input [batch, *shape]."""
        self._graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [BATCH, *shape]))
        return name

    def weight(self, name: str, values: Any) -> str:
        require_finite(name, values)
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def unnamed_weight(self, values: Any) -> str:
        return self.weight(f"weight_{len(self._graph.initializer)}", values)

    def scalar(self, value: float) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def gemm(self, features: str, transposed_kernel: str, bias: str) -> str:
        return self.node("Gemm", features, transposed_kernel, bias, alpha=1.0, beta=1.0, transB=1)

    def join(self, tensors: list[str]) -> str:
        """Along the axis after the batch."""
        return self.node("Concat", *tensors, axis=1)

    def reshape(self, tensor: str, *shape: int) -> str:
        """To [batch, *shape]."""
        return self.reshape_to(tensor, [-1, *shape])

    def reshape_to(self, tensor: str, shape: list[int]) -> str:
        target = self.node("Constant", value=numpy_helper.from_array(np.array(shape, np.int64)))
        return self.node("Reshape", tensor, target)

    def output(self, name: str, tensor: str, *shape: int | str, dtype: int = onnx.TensorProto.FLOAT) -> None:
        """Renames a node's result, which no other node may read, and makes it an output."""
        (node,) = (node for node in self._graph.node if node.output[0] == tensor)
        node.output[0] = name
        self._graph.output.append(helper.make_tensor_value_info(name, dtype, shape))

    def constant_output(self, name: str, values: Any) -> None:
        """An Identity over an initializer: older engines may prune any other form of constant output."""
        self.output(name, self.node("Identity", self.weight(f"{name}.value", values)), *np.shape(values))

    def model(self) -> onnx.ModelProto:
        return helper.make_model(
            self._graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="jaxagents",
            producer_version=__version__,
        )
