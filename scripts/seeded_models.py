"""Models of real architectures with seeded weights, for a machine that cannot fetch any."""

import numpy as np
import onnx
from export_resnet import Graph, resnet_of
from onnx import TensorProto, helper


def resnet_weights(blocks: list[int], is_bottleneck: bool, random: np.random.Generator) -> dict[str, np.ndarray]:
    weights = {}

    def add(conv: str, norm: str, outputs: int, inputs: int, size: int) -> None:
        weights[f"{conv}.weight"] = random.normal(0, (inputs * size * size) ** -0.5, (outputs, inputs, size, size))
        for part, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{norm}.{part}"] = np.full(outputs, value)

    add("conv1", "bn1", 64, 3, 7)
    channels = 64
    for layer, count in enumerate(blocks, 1):
        width = 32 << layer
        steps = [(width, 1), (width, 3), (4 * width, 1)] if is_bottleneck else [(width, 3), (width, 3)]
        for name in (f"layer{layer}.{index}" for index in range(count)):
            if channels != steps[-1][0]:
                add(f"{name}.downsample.0", f"{name}.downsample.1", steps[-1][0], channels, 1)
            for number, (outputs, size) in enumerate(steps, 1):
                add(f"{name}.conv{number}", f"{name}.bn{number}", outputs, channels, size)
                channels = outputs
    weights |= {"fc.weight": random.normal(0, channels**-0.5, (1000, channels)), "fc.bias": np.zeros(1000)}
    return {name: value.astype(np.float32) for name, value in weights.items()}


def encoder(random: np.random.Generator, tokens: int = 128, width: int = 384, heads: int = 12) -> onnx.ModelProto:
    """Six layers of MiniLM's sizes, from embeddings."""
    g, x = Graph({}), "input"

    def dense(x: str, inputs: int, outputs: int) -> str:
        return g.op("MatMul", x, random.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32))

    def by_head(x: str, order: list[int]) -> str:
        return g.op("Transpose", g.op("Reshape", dense(x, width, width), np.array([1, tokens, heads, -1])), perm=order)

    def normalise(x: str, change: str) -> str:
        return g.op("LayerNormalization", g.op("Add", x, change), np.ones(width, np.float32))

    for _ in range(6):
        scores = g.op("MatMul", by_head(x, [0, 2, 1, 3]), by_head(x, [0, 2, 3, 1]))
        attention = g.op("Softmax", g.op("Mul", scores, np.array((width / heads) ** -0.5, np.float32)))
        mixed = g.op("Transpose", g.op("MatMul", attention, by_head(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = normalise(x, dense(g.op("Reshape", mixed, np.array([1, tokens, width])), width, width))
        x = normalise(x, dense(g.op("Relu", dense(x, width, 4 * width)), 4 * width, width))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, tokens, width])] for name in ("input", x)]
    graph = helper.make_graph(g.nodes, "encoder", ends[0], ends[1], g.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def make(name: str) -> tuple[onnx.ModelProto, np.ndarray]:
    """A model, and a value for its one input."""
    random = np.random.default_rng(0)
    if name == "encoder":
        model = encoder(random)
    else:
        blocks = {"resnet18": [2, 2, 2, 2], "resnet50": [3, 4, 6, 3]}[name]
        model = resnet_of(name, resnet_weights(blocks, name == "resnet50", random))
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    return model, random.standard_normal(shape, np.float32)
