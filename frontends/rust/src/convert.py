"""Writes an ONNX model in a lower precision, with ONNX Runtime's own tools. infermux runs it in a child process.

usage: python -c THIS fp16|int8-dynamic|int8-static full-range|reduce-range SOURCE TARGET

TARGET is in a folder of its own, which is deleted if the reader of standard output goes away.
For int8-static, standard input has each input of each sample: a line with its type and its sizes, and then its bytes.
"""

import os
import select
import shutil
import sys
import threading
from collections.abc import Iterator
from typing import Any

MISSING_PACKAGE = 3
# Quantising what comes after the last of these gains nothing, and gives boxes and their scores one scale.
HEAVY = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# The first with a scale for each channel.
LEAST_OPSET = 13

try:
    import numpy as np
    import onnx
    from onnxruntime import quantization
except ImportError as why:
    print(f"{sys.executable} cannot import {why.name or why}", file=sys.stderr)
    sys.exit(MISSING_PACKAGE)


def samples(names: list[str]) -> Iterator[dict[str, Any]]:
    def read() -> Any:
        dtype, *sizes = sys.stdin.buffer.readline().decode().split()
        array = np.empty([int(size) for size in sizes], dtype)
        return np.frombuffer(sys.stdin.buffer.read(array.nbytes), dtype).reshape(array.shape)

    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        yield {name: read() for name in names}


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, graph: onnx.GraphProto) -> None:
        weights = {weight.name for weight in graph.initializer}
        self.samples = samples([each.name for each in graph.input if each.name not in weights])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.samples, None)


def tail(graph: onnx.GraphProto) -> list[str]:
    """The nodes that lead to no heavy one. It gives every node a name of its own."""
    feeds_heavy: set[str] = set()
    found = []
    for index, node in reversed(list(enumerate(graph.node))):
        node.name = f"{node.op_type}_{index}"
        if node.op_type in HEAVY or feeds_heavy.intersection(node.output):
            feeds_heavy.update(node.input)
        else:
            found.append(node.name)
    return found


def end_with_the_application(folder: str) -> None:
    """The folder holds the user's weights. Standard output is a pipe, which closes however the application ends."""
    pipe = select.poll()
    pipe.register(os.dup(1), 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    def watch() -> None:
        pipe.poll()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def main(method: str, ranges: str, source: str, target: str) -> None:
    end_with_the_application(os.path.dirname(target))
    model = onnx.load(source)
    if method == "fp16":
        from onnxruntime.transformers import float16, onnx_model

        converted = onnx_model.OnnxModel(float16.convert_float_to_float16(model, keep_io_types=True))
        converted.topological_sort()
        return onnx.save(converted.model, target)
    if any(each.version < LEAST_OPSET for each in model.opset_import if each.domain in ("", "ai.onnx")):
        model = onnx.version_converter.convert_version(model, LEAST_OPSET)
    options: dict[str, Any] = {"per_channel": True, "reduce_range": ranges == "reduce-range"}
    if method == "int8-dynamic":
        # Its convolutions of bytes are slower than those of floats.
        quantization.quantize_dynamic(model, target, op_types_to_quantize=["MatMul", "Attention", "LSTM"], **options)
    else:
        options |= {"activation_type": quantization.QuantType.QUInt8, "nodes_to_exclude": tail(model.graph)}
        quantization.quantize_static(model, target, Calibration(model.graph), **options)


if __name__ == "__main__":
    main(*sys.argv[1:])
