"""Write timm's MobileNetV3 and DINOv2 as ONNX, without PyTorch, for the benchmark of the engines."""

import numpy as np
import onnx
from export_resnet import BATCH_NORM_EPSILON, Graph, download
from onnx import TensorProto, helper
from safetensors.numpy import load_file

# Of the first block in each of its stages.
MOBILENET_STRIDES = [2, 2, 2, 1, 2]
DINO_LAYERS, DINO_HEADS, DINO_WIDTH, DINO_PATCH = 12, 6, 384, 14


def finish(g: Graph, name: str, side: int, width: int) -> onnx.ModelProto:
    image = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, side, side])
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, width])
    graph = helper.make_graph(g.nodes, name, [image], [output], g.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def mobilenet() -> onnx.ModelProto:
    w = load_file(download("timm/mobilenetv3_small_100.lamb_in1k", "model.safetensors"))
    g = Graph(w)

    def conv(x: str, name: str, norm: str, stride: int = 1) -> str:
        scale = w[f"{norm}.weight"] / np.sqrt(w[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
        kernel = w[f"{name}.weight"] * scale[:, None, None, None]
        bias = w[f"{norm}.bias"] - w[f"{norm}.running_mean"] * scale
        group = len(kernel) if name.endswith("dw") else 1
        return g.op("Conv", x, kernel, bias, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4, group=group)

    def pointwise(x: str, name: str) -> str:
        return g.op("Conv", x, w[f"{name}.weight"], w[f"{name}.bias"])

    def excite(x: str, name: str) -> str:
        if f"{name}.conv_reduce.weight" not in w:
            return x
        squeezed = g.op("Relu", pointwise(g.op("GlobalAveragePool", x), f"{name}.conv_reduce"))
        return g.op("Mul", x, g.op("HardSigmoid", pointwise(squeezed, f"{name}.conv_expand"), alpha=1 / 6))

    x = g.op("HardSwish", conv("input", "conv_stem", "bn1", 2))
    x = excite(g.op("Relu", conv(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", 2)), "blocks.0.0.se")
    x = conv(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for stage in range(1, 5):
        activation = "Relu" if stage == 1 else "HardSwish"
        index = 0
        while f"{(name := f'blocks.{stage}.{index}')}.conv_pw.weight" in w:
            y = g.op(activation, conv(x, f"{name}.conv_pw", f"{name}.bn1"))
            y = g.op(activation, conv(y, f"{name}.conv_dw", f"{name}.bn2", 1 if index else MOBILENET_STRIDES[stage]))
            y = conv(excite(y, f"{name}.se"), f"{name}.conv_pwl", f"{name}.bn3")
            x = g.op("Add", x, y) if index else y
            index += 1
    x = g.op("GlobalAveragePool", g.op("HardSwish", conv(x, "blocks.5.0.conv", "blocks.5.0.bn1")))
    x = g.op("Flatten", g.op("HardSwish", pointwise(x, "conv_head")))
    g.op("Gemm", x, w["classifier.weight"], w["classifier.bias"], output="output", transB=1)
    return finish(g, "mobilenet", 224, 1000)


def dino() -> onnx.ModelProto:
    """For images of 224 by 224, with the nearest of its position embeddings, which are for a larger grid."""
    w = load_file(download("facebook/dinov2-small", "model.safetensors"))
    g = Graph(w)

    def reshape(x: str, *shape: int) -> str:
        return g.op("Reshape", x, np.array(shape, np.int64))

    def linear(x: str, name: str) -> str:
        return g.op("Add", g.op("MatMul", x, w[f"{name}.weight"].T.copy()), w[f"{name}.bias"])

    def normalise(x: str, name: str) -> str:
        return g.op("LayerNormalization", x, w[f"{name}.weight"], w[f"{name}.bias"], epsilon=1e-6)

    def number(value: float) -> np.ndarray:
        return np.array(value, np.float32)

    def attend(x: str, name: str) -> str:
        def heads(part: str, order: list[int]) -> str:
            split = reshape(linear(x, f"{name}.attention.{part}"), 1, -1, DINO_HEADS, DINO_WIDTH // DINO_HEADS)
            return g.op("Transpose", split, perm=order)

        scores = g.op("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
        weights = g.op("Softmax", g.op("Div", scores, number((DINO_WIDTH // DINO_HEADS) ** 0.5)), axis=-1)
        mixed = g.op("Transpose", g.op("MatMul", weights, heads("value", [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return linear(reshape(mixed, 1, -1, DINO_WIDTH), f"{name}.output.dense")

    def gelu(x: str) -> str:
        gate = g.op("Add", g.op("Erf", g.op("Div", x, number(2**0.5))), number(1))
        return g.op("Mul", g.op("Mul", x, gate), number(0.5))

    patches = "embeddings.patch_embeddings.projection"
    x = g.op("Conv", "input", w[f"{patches}.weight"], w[f"{patches}.bias"], strides=[DINO_PATCH] * 2)
    x = g.op(
        "Concat", w["embeddings.cls_token"], g.op("Transpose", reshape(x, 1, DINO_WIDTH, -1), perm=[0, 2, 1]), axis=1
    )
    positions = w["embeddings.position_embeddings"]
    grid = round((positions.shape[1] - 1) ** 0.5)
    nearest = np.linspace(0, grid - 1, 224 // DINO_PATCH).round().astype(int)
    x = g.op("Add", x, positions[:, [0, *(1 + (nearest[:, None] * grid + nearest).ravel())]])
    for name in (f"encoder.layer.{index}" for index in range(DINO_LAYERS)):
        y = attend(normalise(x, f"{name}.norm1"), f"{name}.attention")
        x = g.op("Add", x, g.op("Mul", y, w[f"{name}.layer_scale1.lambda1"]))
        y = linear(gelu(linear(normalise(x, f"{name}.norm2"), f"{name}.mlp.fc1")), f"{name}.mlp.fc2")
        x = g.op("Add", x, g.op("Mul", y, w[f"{name}.layer_scale2.lambda1"]))
    g.op("Gather", normalise(x, "layernorm"), np.array(0, np.int64), output="output", axis=1)
    return finish(g, "dino", 224, DINO_WIDTH)
