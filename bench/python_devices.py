#!/usr/bin/env python3
"""Measure devices in Python: what a request costs, a real model beside its SDK, and two devices beside one."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from measuring import CORES, MODELS, ROOT, SCRATCH, bench, heading, in_turns, relu, row, spread

from tests.helpers.tflite import write_tflite

ROUNDS, SECONDS = 5, 1.5
os.environ["INFERMUX_PYTHON"] = sys.executable
os.environ["PYTHONPATH"] = str(ROOT / "frontends/python")
os.environ["INFERMUX_PLUGIN_PATH"] += os.pathsep + str(Path(__file__).with_name("python_plugin.py"))


def rate(model: Path, devices: str, *options: object) -> float:
    return float(bench(model, devices, "-t", SECONDS, *options)["throughput_fps"])


def litert_rate(model: Path) -> float:
    """An interpreter for each core, each on a thread of its own."""

    def own_rate(interpreter: Any) -> float:
        (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
        photo, count = np.random.default_rng(0).random(x["shape"], np.float32), 0
        while time.perf_counter() - start < SECONDS:
            interpreter.set_tensor(x["index"], photo)
            interpreter.invoke()
            interpreter.get_tensor(y["index"])
            count += 1
        return count / (time.perf_counter() - start)

    interpreters = [Interpreter(str(model), num_threads=1) for _ in range(CORES)]
    for interpreter in interpreters:
        interpreter.allocate_tensors()
        interpreter.invoke()
    with ThreadPoolExecutor(CORES) as threads:
        start = time.perf_counter()
        return sum(threads.map(own_rate, interpreters))


def compare(work: str, ours: Any, theirs: Any) -> None:
    own, other = in_turns(ROUNDS, ours, theirs)
    row(work, spread(own), spread(other), spread([a / b for a, b in zip(own, other, strict=True)]))


def main() -> None:
    small, resnet = relu(1, 8), write_tflite(MODELS / "resnet18.onnx", SCRATCH / "resnet18.tflite")
    heading("work", "in Python", "its peer", "ratio")
    compare(
        "µs for a request that does nothing, beside an isolated plugin in C",
        lambda: 1e6 / rate(small, "IDLE.0", "-api", "sync"),
        lambda: 1e6 / rate(small, "NULL.0", "-api", "sync", "--set", "NULL:isolate=true"),
    )
    compare(
        "ResNet-18 a second on `LITERT`, beside LiteRT itself",
        partial(rate, resnet, "LITERT"),
        partial(litert_rate, resnet),
    )
    busy = "--set", "IDLE:loops=50000"
    compare(
        "two devices of pure Python, beside one",
        partial(rate, small, "MULTI:IDLE", *busy),
        partial(rate, small, "IDLE.0", *busy),
    )


if __name__ == "__main__":
    main()
