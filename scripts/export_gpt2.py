"""Write DistilGPT2 as an ONNX decoder with a cache of keys and values, without PyTorch.

It takes `input_ids`, and `past.N` for each cache. It gives the last token's `logits`, and each `present.N`.
"""

import numpy as np
import onnx
from export_resnet import Graph, download
from onnx import TensorProto, helper
from safetensors.numpy import load_file

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH = 6, 12, 768


def gpt2() -> onnx.ModelProto:
    w = {
        name.removeprefix("transformer."): it
        for name, it in load_file(download(REPOSITORY, "model.safetensors")).items()
    }
    g = Graph(w)

    def integers(*values: int) -> np.ndarray:
        return np.array(values, np.int64)

    def number(value: float) -> np.ndarray:
        return np.array(value, np.float32)

    def size(x: str, axis: int) -> str:
        return g.op("Gather", g.op("Shape", x), np.array(axis, np.int64))

    def linear(x: str, name: str, columns: slice = slice(None)) -> str:
        return g.op("Add", g.op("MatMul", x, w[f"{name}.weight"][:, columns].copy()), w[f"{name}.bias"][columns])

    def normalise(x: str, name: str) -> str:
        return g.op("LayerNormalization", x, w[f"{name}.weight"], w[f"{name}.bias"], epsilon=1e-5)

    def gelu(x: str) -> str:
        cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, number(3)), number(0.044715)))
        gate = g.op("Add", g.op("Tanh", g.op("Mul", cubic, number((2 / np.pi) ** 0.5))), number(1))
        return g.op("Mul", g.op("Mul", x, number(0.5)), gate)

    def attend(x: str, layer: int, mask: str) -> str:
        def heads(part: int) -> str:
            y = linear(x, f"h.{layer}.attn.c_attn", slice(part * WIDTH, (part + 1) * WIDTH))
            return g.op("Transpose", g.op("Reshape", y, integers(1, -1, HEADS, WIDTH // HEADS)), perm=[0, 2, 1, 3])

        keys, values = (
            g.op("Concat", f"past.{cache}", heads(part), axis=2, output=f"present.{cache}")
            for part, cache in [(1, 2 * layer), (2, 2 * layer + 1)]
        )
        scores = g.op("MatMul", heads(0), g.op("Transpose", keys, perm=[0, 1, 3, 2]))
        weights = g.op("Softmax", g.op("Add", g.op("Div", scores, number((WIDTH // HEADS) ** 0.5)), mask), axis=-1)
        mixed = g.op("Transpose", g.op("MatMul", weights, values), perm=[0, 2, 1, 3])
        return linear(g.op("Reshape", mixed, integers(1, -1, WIDTH)), f"h.{layer}.attn.c_proj")

    zero, one, before = np.array(0, np.int64), np.array(1, np.int64), size("past.0", 2)
    total = g.op("Add", before, size("input_ids", 1))
    positions = g.op("Range", before, total, one)
    is_ahead = g.op("Greater", g.op("Range", zero, total, one), g.op("Unsqueeze", positions, integers(1)))
    mask = g.op("Where", is_ahead, number(-1e9), number(0))
    words = g.name_of(w["wte.weight"])
    x = g.op("Add", g.op("Gather", words, "input_ids"), g.op("Gather", w["wpe.weight"], positions))
    for layer in range(LAYERS):
        x = g.op("Add", x, attend(normalise(x, f"h.{layer}.ln_1"), layer, mask))
        y = gelu(linear(normalise(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"))
        x = g.op("Add", x, linear(y, f"h.{layer}.mlp.c_proj"))
    g.op("Gemm", g.op("Gather", normalise(x, "ln_f"), np.array(-1, np.int64), axis=1), words, transB=1, output="logits")

    def caches(name: str) -> list[onnx.ValueInfoProto]:
        shape: list[int | str] = [1, HEADS, name, WIDTH // HEADS]
        return [helper.make_tensor_value_info(f"{name}.{n}", TensorProto.FLOAT, shape) for n in range(2 * LAYERS)]

    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, len(w["wte.weight"])])
    graph = helper.make_graph(g.nodes, "distilgpt2", [ids, *caches("past")], [logits, *caches("present")], g.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
