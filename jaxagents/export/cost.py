"""What a model costs a game."""

from typing import NamedTuple

import numpy as np
import onnx

from jaxagents.export.check import open_session, run_session, zero_inputs


class Cost(NamedTuple):
    file_bytes: int
    multiply_adds: int  # In the matrix products, convolutions and LSTMs of one agent's decision.

    def __str__(self) -> str:
        return f"It takes {self.file_bytes / 1000:,.1f} KB, and {self.multiply_adds:,} multiply-adds for each decision."


def cost_of(data: bytes) -> Cost:
    """The model must have passed `check_model`. It is run once, since ONNX cannot infer the shapes of all graphs."""
    model = onnx.load_model_from_string(data)
    nodes = [node for node in model.graph.node if node.op_type in ("Gemm", "MatMul", "Conv", "LSTM")]
    wanted = {name for node in nodes for name in (*node.input[:3], node.output[0])} - {""}
    known = zero_inputs(model) | {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    missing = wanted - known.keys() - {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(missing))
    values = known | run_session(open_session(model.SerializeToString()), zero_inputs(model))
    return Cost(len(data), sum(_multiply_adds(node, values) for node in nodes))


def _multiply_adds(node: onnx.NodeProto, values: dict[str, np.ndarray]) -> int:
    first, second = values[node.input[0]], values[node.input[1]]
    if node.op_type == "LSTM":
        return (second.size + values[node.input[2]].size) * first.size // first.shape[-1]
    outputs = values[node.output[0]]
    if node.op_type == "Conv":
        return outputs.size * second[0].size
    return outputs.size * (first.shape[-1] if node.op_type == "MatMul" else first.size // len(outputs))
