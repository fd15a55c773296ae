"""A blocking Python call beside OpenVINO's and ONNX Runtime's, and memory over a million requests.

`make python-bench` runs it. The contenders take turns, so that a change in the machine's load reaches them all.
"""

import importlib
import os
import statistics
import time
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from measuring import heading, relu, row, spread, verdict

import infermux

ROUNDS, CALLS = 15, 4000
X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(1, 8)


def contenders(path: Path) -> dict[str, Callable[[], Any]]:
    openvino, onnxruntime = map(importlib.import_module, ("openvino", "onnxruntime"))
    calls: dict[str, Callable[[], Any]] = {}

    def add(name: str, call: Callable[..., Any], *arguments: object, **keywords: object) -> None:
        calls[name] = lambda: call(*arguments, **keywords)[0]

    for devices in ["MULTI:RTEN", "MULTI:ORT,RTEN"]:
        add(f"infermux {devices}", infermux.compile_model(path, devices, strict=True), X)
    for devices, hint in [("MULTI:CPU", "LATENCY"), ("MULTI:CPU", "THROUGHPUT"), ("CPU", "LATENCY")]:
        compiled = openvino.Core().compile_model(path, devices, {"PERFORMANCE_HINT": hint})
        add(f"OpenVINO {devices}, {hint.lower()}", compiled.create_infer_request().infer, X, share_inputs=True)
    session = infermux.InferenceSession(path, providers=["CPUExecutionProvider"])
    add("InferenceSession", session.run, None, {"x": X})
    add("ONNX Runtime", onnxruntime.InferenceSession(str(path)).run, None, {"x": X})
    return calls


def microseconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - began) / CALLS * 1e6


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def main() -> None:
    calls = contenders(relu(1, 8))
    for call in calls.values():
        np.testing.assert_allclose(call(), np.maximum(X, 0), atol=1e-2)
    rounds = [{name: microseconds(call) for name, call in calls.items()} for _ in range(ROUNDS + 1)][1:]
    medians = {name: statistics.median(each[name] for each in rounds) for name in calls}
    peer = min(median for name, median in medians.items() if name.startswith("OpenVINO MULTI"))
    heading("a blocking Relu [1, 8]", "µs", "of OpenVINO's best MULTI", "at most 0.5")
    for name, median in medians.items():
        met = verdict(median / peer <= 0.5) if name.startswith("infermux") else ""
        row(name, spread([each[name] for each in rounds]), f"{median / peer:.2f}", met)
    ratios = [each["InferenceSession"] / each["ONNX Runtime"] for each in rounds]
    heading("the same through `run`", "of ONNX Runtime's", "at most 1.25")
    row("InferenceSession", spread(ratios), verdict(statistics.median(ratios) <= 1.25))

    model = infermux.compile_model(relu(1, 8), "MULTI:ORT,RTEN")
    heading("a million requests", "resident MiB after 100,000", "at the end")
    for name, results in [("blocking", map(model, repeat(X, 10**6))), ("map", model.map(repeat(X, 10**6)))]:
        sizes = [resident_mib() for done, _ in enumerate(results, 1) if done % 100_000 == 0]
        row(name, f"{sizes[0]:.1f}", f"{sizes[-1]:.1f}")


if __name__ == "__main__":
    main()
