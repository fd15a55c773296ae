"""Builds small ONNX models, and gives ONNX Runtime's answers to them."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)


def tensor(name, dtype, shape):
    code = TensorProto.STRING if dtype is str else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


def save_model(path, nodes, inputs, outputs, weights=None, opset=13, **options):
    constants = [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path, **options)
    return path


def one_node(path, kind="Identity", dtype=np.float32, shape=(1, 8), names=("x", "y")):
    node = helper.make_node(kind, [names[0]], [names[1]])
    return save_model(path, [node], [tensor(names[0], dtype, shape)], [tensor(names[1], dtype, shape)])


def from_text(folder, graph):
    """Saves a graph that is written in ONNX's text syntax."""
    head = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 2, "test": 1]> test '
    onnx.save(onnx.parser.parse_model(head + graph), folder / "text.onnx")
    return folder / "text.onnx"


def chain(path, *kinds, shape=(1, 8)):
    names = ["x", *(f"t{index}" for index in range(1, len(kinds))), "y"]
    nodes = [
        helper.make_node(kind, [names[at]], [names[at + 1]], f"{kind}{at}".lower()) for at, kind in enumerate(kinds)
    ]
    return save_model(path, nodes, [tensor("x", np.float32, shape)], [tensor("y", np.float32, shape)])


def quantised(path):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    weights = {"scale": np.float32(0.05), "zero": np.int8(0)}
    return save_model(path, nodes, [tensor("x", np.float32, (1, 8))], [tensor("y", np.float32, (1, 8))], weights)


def reference(model, feed):
    session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))
