"""Builds the small ONNX models of the tests, the benchmarks and the scripts.

`tests/frozen` has an engine that is found by the hash of a `one_node` model, so that model's bytes must not change.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import ArrayLike, DTypeLike
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

# A string or None is a dynamic dimension. A shape that is None has no fixed rank.
Shape = Sequence[int | str | None] | None
Weights = Mapping[str, ArrayLike] | None

# The versions of the operator domains, other than ONNX's own, that a text may use.
DOMAINS = {"ai.onnx.ml": 2, "com.microsoft": 1, "local": 1, "own": 1, "test": 1}


def element_type(dtype: DTypeLike) -> int:
    return TensorProto.STRING if dtype is str else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def tensor(name: str, dtype: DTypeLike, shape: Shape) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def constants(weights: Weights) -> list[TensorProto]:
    return [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()]


def model_of(graph: GraphProto, opset: int, functions: Sequence[FunctionProto] = ()) -> ModelProto:
    domains = {"": opset} | {node.domain: 1 for node in graph.node if node.domain}
    opsets = [helper.make_opsetid(*item) for item in domains.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, functions=functions)


def parse(text: str, opset: int = 17, weights: Weights = None, ir_version: int = 8) -> ModelProto:
    """A graph in ONNX's text syntax, from its inputs on. Functions may follow it."""
    domains = {"": opset} | {domain: version for domain, version in DOMAINS.items() if f"{domain}." in text}
    opsets = ", ".join(f'"{domain}": {version}' for domain, version in domains.items())
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{opsets}]> test {text}")
    model.graph.initializer.extend(constants(weights))
    return model


def from_text(folder: Path, text: str, opset: int = 17, weights: Weights = None) -> Path:
    """Saves what `parse` gives."""
    onnx.save(parse(text, opset, weights), folder / "text.onnx")
    return folder / "text.onnx"


def save_model(
    path: Path,
    nodes: Sequence[NodeProto],
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[ValueInfoProto],
    weights: Weights = None,
    opset: int = 13,
    **options: Any,
) -> Path:
    """The options are those of `onnx.save`."""
    onnx.save(model_of(helper.make_graph(nodes, "test", inputs, outputs, constants(weights)), opset), path, **options)
    return path


def one_node(
    path: Path,
    kind: str = "Identity",
    dtype: DTypeLike = np.float32,
    shape: Shape = (1, 8),
    names: tuple[str, str] = ("x", "y"),
) -> Path:
    node = helper.make_node(kind, [names[0]], [names[1]])
    return save_model(path, [node], [tensor(names[0], dtype, shape)], [tensor(names[1], dtype, shape)])


def chain(path: Path, *kinds: str, shape: Shape = (1, 8)) -> Path:
    """These operators, one after another. Each node is named after its operator and its place, such as `relu0`."""
    names = ["x", *(f"t{index}" for index in range(1, len(kinds))), "y"]
    nodes = [
        helper.make_node(kind, [names[at]], [names[at + 1]], f"{kind}{at}".lower()) for at, kind in enumerate(kinds)
    ]
    return save_model(path, nodes, [tensor("x", np.float32, shape)], [tensor("y", np.float32, shape)])


def quantised(path: Path) -> Path:
    """Rounds its input to INT8, and back."""
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    weights: Weights = {"scale": np.float32(0.05), "zero": np.int8(0)}
    return save_model(path, nodes, [tensor("x", np.float32, (1, 8))], [tensor("y", np.float32, (1, 8))], weights)


def scaling(path: Path, factor: float, burden: int = 0, padding: int = 0) -> Path:
    """Multiplies by a factor. With a burden, it first wastes so many products of large matrices.

    It lies between unused weights of so many bytes.
    """
    nodes = [helper.make_node("ReduceSum", ["x"], ["sum"]), helper.make_node("Expand", ["sum", "size"], ["m0"])]
    for step in range(burden):
        nodes.append(helper.make_node("MatMul", [f"m{step}", f"m{step}"], [f"p{step}"]))
        nodes.append(helper.make_node("Tanh", [f"p{step}"], [f"m{step + 1}"]))
    nodes.append(helper.make_node("ReduceMax", [f"m{burden}"], ["most"]))
    nodes.append(helper.make_node("Mul", ["most", "zero"], ["nothing"]))
    nodes.append(helper.make_node("Mul", ["x", "factor"], ["product"]))
    nodes.append(helper.make_node("Add", ["product", "nothing"], ["y"]))
    size = np.full(2, 256 if burden else 1, np.int64)
    weights: dict[str, np.ndarray] = {
        "factor": np.array(factor, np.float32),
        "zero": np.zeros((), np.float32),
        "size": size,
    }
    if padding:
        weights = {"before": np.zeros(padding, np.uint8), **weights, "after": np.zeros(padding * 7 // 9, np.uint8)}
    return save_model(path, nodes, [tensor("x", np.float32, ["n", 8])], [tensor("y", np.float32, ["n", 8])], weights)
