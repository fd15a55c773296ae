"""ONNX's own test cases for each operator, from Debian's libonnx-testdata."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.helpers.command import evaluate
from tests.helpers.engines import environment_for
from tests.helpers.reference import reference

CASES = Path("/usr/share/libonnx-testdata/data/node")


def read(path, declared):
    stored = onnx.load_tensor(path)
    value = numpy_helper.to_array(stored)
    if declared.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16:
        # The files hold bfloat16 as its bits, and the command reads and writes it as float32.
        return (value.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return value


def agree(got, expected):
    def close(a, b):
        if a.dtype.kind in "OU" or b.dtype.kind in "OU":
            return a.shape == b.shape and (a.astype(str) == b.astype(str)).all()
        # A long sum, as in a DFT, is rounded in proportion to its largest result.
        noise = 1e-5 + 1e-6 * np.abs(b[np.isfinite(b)]).max(initial=0) if a.dtype.kind == "f" else 0
        tolerance = {"rtol": 1e-3, "atol": noise} if a.dtype.kind == "f" else {"rtol": 0, "atol": 0}
        return a.shape == b.shape and a.dtype == b.dtype and np.allclose(a, b, equal_nan=True, **tolerance)

    return isinstance(got, dict) and isinstance(expected, dict) and all(close(got[k], expected[k]) for k in expected)


class Case:
    def __init__(self, folder):
        self.name, self.model = folder.name, folder / "model.onnx"
        graph, data = onnx.load(self.model).graph, folder / "test_data_set_0"
        self.feed = {v.name: read(data / f"input_{i}.pb", v) for i, v in enumerate(graph.input)}
        self.expected = {v.name: read(data / f"output_{i}.pb", v) for i, v in enumerate(graph.output)}
        try:
            self.by_onnxruntime = reference(self.model, self.feed)
        except Exception:
            self.by_onnxruntime = None

    def run(self, folder, device):
        (folder / self.name).mkdir()
        feed = {name: value.astype(str) if value.dtype == object else value for name, value in self.feed.items()}
        return evaluate(folder / self.name, self.model, feed, device, environment_for(device))


def is_of_tensors(folder):
    graph = onnx.load(folder / "model.onnx").graph
    return all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output])


def tensor_cases():
    if not CASES.is_dir():
        assert not os.environ.get("CI"), "CI must have libonnx-testdata"
        pytest.skip("ONNX's node tests were NOT run: install libonnx-testdata")
    # A random operator is right only by chance. The file of the cast truncates, where ONNX now says to round.
    fair = [it for it in CASES.iterdir() if "bernoulli" not in it.name and it.name != "test_cast_FLOAT_to_BFLOAT16"]
    return sorted(filter(is_of_tensors, fair))


def answers(cases, folder, device):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return zip(cases, pool.map(lambda case: case.run(folder, device), cases), strict=True)


def judge(cases, folder, device):
    """How many cases are right, which are wrong, and the refusals that name nothing of the model."""
    counts, wrong, nameless = Counter(), [], []
    for case, got in answers(cases, folder, device):
        if isinstance(got, str):
            counts["refused"] += 1
            graph = onnx.load(case.model).graph
            names = [node.op_type for node in graph.node] + [f'"{v.name}"' for v in [*graph.input, *graph.output]]
            if not any(name in got for name in names):
                nameless.append((case.name, got))
        elif agree(got, case.expected) or agree(got, case.by_onnxruntime):
            counts["right"] += 1
        else:
            wrong.append(case.name)
    print(device, dict(counts))
    return counts["right"], wrong, nameless
