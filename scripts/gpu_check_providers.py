#!/usr/bin/env python3
"""Check and measure VULKAN.0 and CUDA.0, on models that are made here from seeded weights.

usage: gpu_check_providers.py SECONDS [resnet18] [resnet50] [encoder]
needs: numpy onnx onnxruntime, and the folder of `make gpu-check`
"""

import ctypes.util
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import seeded_models

HERE = Path(__file__).resolve().parent
ROUNDS = 3
TARGET = 0.97
# A share of the output's largest value.
TOLERANCE = 1e-3
AUTO_TOLERANCE = 0.02
SAMPLES = 4


def infermux(*arguments: object) -> Any:
    done = subprocess.run([HERE / "infermux", *map(str, arguments), "--json"], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr + done.stdout)
    return json.loads(done.stdout)


def open_directly(device: str, model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if device == "CUDA.0":
        onnxruntime.preload_dlls()
        session = onnxruntime.InferenceSession(model, options, providers=[("CUDAExecutionProvider", {"use_tf32": 0})])
        assert "CUDAExecutionProvider" in session.get_providers()
        return session
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    onnxruntime.register_execution_provider_library("webgpu", str(HERE / "libonnxruntime_providers_webgpu.so"))
    offered = [offer for offer in onnxruntime.get_ep_devices() if offer.ep_name == "WebGpuExecutionProvider"]
    options.add_provider_for_devices(offered[:1], {})
    return onnxruntime.InferenceSession(model, options)


def direct_rate(device: str, model: Path, x: np.ndarray, seconds: float) -> float:
    """The provider's best, from one thread or two. The WebGPU provider may have only one."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    session = open_directly(device, model)

    def rate(seconds: float) -> float:
        start, count = time.monotonic(), 0
        while time.monotonic() - start < seconds:
            session.run(None, {"input": x})
            count += 1
        return count / (time.monotonic() - start)

    rate(seconds / 3)
    with ThreadPoolExecutor() as threads:
        return max(sum(threads.map(rate, [seconds] * count)) for count in ((1, 2) if device == "CUDA.0" else (1,)))


def check(device: str, model: Path, x: np.ndarray, seconds: float) -> bool:
    def ours(devices: str) -> float:
        return float(infermux("bench", "-m", model, "-d", devices, "--strict", "-t", seconds)["throughput_fps"])

    def theirs() -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(direct_rate, device, model, x, seconds).result()

    np.save(model.with_name("x.npy"), x)
    with tempfile.TemporaryDirectory() as folder:
        infermux("run", "-m", model, "-d", device, "-i", model.with_name("x.npy"), "-o", folder)
        (got,) = np.load(Path(folder, "x.npz")).values()
    (expected,) = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"input": x})
    difference = float(np.abs(got - expected).max() / np.abs(expected).max())
    is_right = difference <= TOLERANCE
    print(f"{'ok' if is_right else 'FAILED':8}{model.stem} on {device} differs from ORT by {difference:.1e}")

    rounds = [(ours(device), theirs()) for _ in range(ROUNDS)]
    alone, ratio = statistics.median(a for a, _ in rounds), statistics.median(a / b for a, b in rounds)
    verdict = "met" if ratio >= TARGET else "MISSED"
    print(f"{'':8}{alone:.1f}/s, {ratio:.2f} of the provider called directly (target {TARGET}, {verdict})")
    processor, both = ours("ORT"), ours(f"MULTI:{device},ORT")
    print(f"{'':8}ORT {processor:.1f}/s; both in a list {both:.1f}/s, {both / max(alone, processor):.2f} of the better")
    return is_right


def check_lower_precision(device: str, model: Path, x: np.ndarray) -> bool:
    """Tunes with `precision=auto`. A second process must then start on the winner, and be right on a new input."""
    random, samples, answers = np.random.default_rng(1), model.with_name("samples"), model.with_name("answers")
    samples.mkdir()
    for number in range(SAMPLES):
        np.save(samples / f"{number}.npy", random.permutation(x.ravel()).reshape(x.shape))
    options = ["-m", model, "-d", device, "--precision", "auto", "--cache-dir", model.parent]
    trials = infermux("tune", *options, "-i", samples)["trials"]
    full, (chosen,) = trials[0], (trial for trial in trials if trial["chosen"])
    served = infermux("run", *options, "--no-tune", "-i", model.with_name("x.npy"), "-o", answers)
    (got,) = np.load(answers / "x.npz").values()
    (expected,) = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"input": x})
    difference = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    is_right = difference <= AUTO_TOLERANCE and served["precision"] == chosen["precision"]
    gain = f", {chosen['rate'] / full['rate']:.2f} times FP32's speed" if chosen["rate"] and full["rate"] else ""
    verdict = "ok" if is_right else "FAILED"
    print(f"{verdict:8}precision=auto serves in {served['precision']}{gain}, off by {difference:.1e}")
    for trial in trials:
        print(f"{'':8}{trial['source']}: {trial['outcome']}")
    return is_right


def main(seconds: float, names: list[str]) -> int:
    packages = Path(onnxruntime.__file__).parents[1]
    os.environ["INFERMUX_ENGINE_PATH"] = os.pathsep.join([str(packages), str(HERE), *filter(None, sys.path)])
    os.environ["INFERMUX_PYTHON"] = sys.executable
    if not ctypes.util.find_library("vulkan"):
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(
            filter(None, [os.getenv("LD_LIBRARY_PATH"), str(HERE / "loader")])
        )
    listed = {device["name"]: device for device in infermux("devices")["devices"]}
    failures = 0
    for family in ("VULKAN", "CUDA"):
        device = f"{family}.0"
        if device not in listed:
            print(f"skipped: {family} is not available: {listed[family]['reason']}")
            continue
        print(f"{device}: {listed[device]['description']}")
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                model, x = seeded_models.make(name)
                onnx.save(model, path := Path(folder, f"{name}.onnx"))
                try:
                    failures += not check(device, path, x, seconds)
                    failures += not check_lower_precision(device, path, x)
                except Exception as error:
                    failures += 1
                    print(f"FAILED  {name} on {device}: {error}")
    return failures


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(float(sys.argv[1]), sys.argv[2:] or ["resnet18", "resnet50", "encoder"]))
