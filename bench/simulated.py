#!/usr/bin/env python3
"""Measure scheduling, faults and isolation in real time, on simulated devices, and print Markdown tables."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import contenders
from measuring import (
    CORES,
    INFERMUX,
    MODELS,
    PROBE,
    ROOT,
    SCRATCH,
    TARGET,
    Figures,
    bench,
    figures,
    heading,
    in_turns,
    one_operator,
    relu,
    row,
    short,
    spread,
    verdict,
)

JETSON = "MULTI:GPU,DLA0,DLA1"
# For latencies, which one busy moment of the machine would spoil.
ROUNDS = 5


def simulate(profile: str, devices: str, *options: object, model: Path | None = None) -> Figures:
    path = ROOT / "profiles" / f"{profile}.toml"
    return bench(model or relu(1, 8), devices, "--simulate", path, "-t", 10, *options)


def report(profile: str, caller: str, result: Figures, against: str, rate: float, least: float) -> None:
    ratio = result["throughput_fps"] / rate
    row(
        profile, caller, short(result["throughput_fps"]), against, f"{ratio:.3f}", f"{least}, {verdict(ratio >= least)}"
    )


def beside_gpu(profile: str, caller: str, result: Figures, alone: Figures, least: float) -> None:
    rate = alone["throughput_fps"]
    report(profile, caller, result, f"GPU alone, {short(rate)}", rate, least)


def throughput() -> None:
    heading("profile (simulated)", "caller", "per second", "against", "ratio", "target")
    report("xavier-resnet50", "default", simulate("xavier-resnet50", JETSON), "207.5", 207.5, 0.97)
    contended = simulate("nx-yolov4", "MULTI:GPU,DLA")
    beside_gpu("nx-yolov4", "default", contended, simulate("nx-yolov4", "GPU"), 0.95)
    report("unequal", "default", simulate("unequal", JETSON), "250", 250, 0.97)
    report("unequal", "`--ordered`", simulate("unequal", JETSON, "--ordered"), "250", 250, 0.97)
    shallow = ["--ordered", "-nireq", "4"]
    alone = simulate("unequal", "GPU", *shallow)
    beside_gpu("unequal", "`--ordered -nireq 4`", simulate("unequal", JETSON, *shallow), alone, 0.95)
    by_priority = simulate("unequal", JETSON, *shallow, "--policy", "priority")
    alone, notes = simulate("unequal", "GPU", "-api", "sync"), []
    for devices in [JETSON, "MULTI:DLA0,DLA1,GPU", "MULTI:DLA0,GPU,DLA1"]:
        blocking = simulate("unequal", devices, "-api", "sync")
        beside_gpu("unequal", f"`-api sync`, `{devices}`", blocking, alone, 0.97)
        notes.append(f"{blocking['latency_ms']['median'] / alone['latency_ms']['median']:.3f}")
    frames = one_operator("Identity", "uint8", [1, 1080, 1920, 3])
    lent = simulate("separate-memory", "MULTI:GPU,DPU", model=frames)
    report("separate-memory", "6.2 MB frames, lent", lent, "450", 450, 0.95)
    own = simulate("separate-memory", "MULTI:GPU,DPU", "--memory", "own", model=frames)
    print(f"\nnx-yolov4 advice: {contended['advice']}")
    print(f"`--ordered -nireq 4` under the priority policy: {short(by_priority['throughput_fps'])} per second")
    print(f"`-api sync` median latency over the GPU's alone (target 1.05): {', '.join(notes)}")
    print(f"separate-memory: lent copies {lent['copied_bytes']} bytes; own gives {short(own['throughput_fps'])}/s")


def camera_p99(profile: str, devices: str, rate: float) -> float:
    """The median, over the four cameras, of their 99th percentiles, in milliseconds."""
    command = [str(TARGET / "release" / "four_cameras"), devices, str(relu(1, 8)), str(rate / 4), "10"]
    machine = os.environ | {"INFERMUX_SIMULATE": str(ROOT / "profiles" / f"{profile}.toml")}
    text = subprocess.run(command, env=machine, capture_output=True, text=True, check=True).stdout
    return statistics.median(float(time) for time in re.findall(r"p99 ([\d.]+)ms", text))


def cameras() -> None:
    heading("profile (simulated)", "frames a second", "p99, ms", "GPU alone", "ratio", "target")
    for profile, rate in [("xavier-resnet50", 104), ("nx-yolov4", 95), ("unequal", 125)]:
        contenders = [partial(camera_p99, profile, devices, rate) for devices in ["MULTI:GPU,DLA", "GPU"]]
        together, alone = map(statistics.median, in_turns(ROUNDS, *contenders))
        row(
            profile,
            rate,
            short(together),
            short(alone),
            f"{together / alone:.2f}",
            f"1.1, {verdict(together <= 1.1 * alone)}",
        )


def workload(*models: Figures, profile: str | None = None, seconds: int = 20) -> list[Figures]:
    """A model that is only named is a Relu in a file of that name, for the profile's `model_factor`."""
    tables = []
    for model in models:
        path = model.get("path") or shutil.copy(relu(1, 8), SCRATCH / f"{model['name']}.onnx")
        lines = (f"{key} = {json.dumps(value)}" for key, value in (model | {"path": str(path)}).items())
        tables.append("\n".join(["[[model]]", *lines]))
    SCRATCH.mkdir(parents=True, exist_ok=True)
    (SCRATCH / "workload.toml").write_text("\n".join(tables))
    machine = ["-d", JETSON, "--simulate", ROOT / "profiles" / f"{profile}.toml"] if profile else []
    command = [INFERMUX, "bench", "--workload", SCRATCH / "workload.toml", "--json", "-t", seconds, *machine]
    # A request that expires makes the status 1.
    result = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, check=False)
    reports: list[Figures] = json.loads(result.stdout)["models"]
    assert not any(report["failed"] for report in reports)
    return reports


def at_most(machine: str, what: str, value: float, limit: float) -> None:
    row(machine, what, short(value), f"≤ {limit}, {verdict(value <= limit)}")


def at_least(machine: str, what: str, value: float, limit: float) -> None:
    row(machine, what, short(value), f"≥ {limit}, {verdict(value >= limit)}")


def several_models() -> None:
    heading("machine", "figure", "measured", "target")
    paced, backlog = {"name": "cameras", "priority": "high", "rate": 90}, {"name": "background", "priority": "low"}
    xavier = "xavier-two-models"
    high, low = workload(paced, backlog, profile=xavier)
    at_most(f"{xavier} (simulated)", "the cameras' p99, ms", high["latency_ms"]["p99"], 42)
    at_least("", "the background, a second", low["throughput_fps"], 26)
    high, low = workload(paced | {"deadline_ms": 25}, backlog, profile=xavier)
    expired = 100 * high["expired"] / (high["expired"] + high["completed"])
    at_most("the same, with a deadline of 25 ms", "frames that expire, %", expired, 1)
    at_least("", "the background, a second", low["throughput_fps"], 16)
    first, second = workload({"name": "attention"}, {"name": "convolution"}, profile="affinity")
    gains = [first["throughput_fps"] / 150, second["throughput_fps"] / 125]
    at_least("affinity (simulated)", "attention over 150 a second", gains[0], 0.95)
    at_least("", "convolution over 125 a second", gains[1], 0.95)
    at_least("", "their geometric mean", statistics.geometric_mean(gains), 1.2)


def processor() -> None:
    heading("machine", "figure", "measured", "target")
    paced = {"path": MODELS / "resnet18.onnx", "devices": "ORT", "priority": "high", "rate": 5}
    backlog = {"path": MODELS / "resnet50.onnx", "devices": "ORT", "priority": "low"}
    slowed, kept = [], []
    for _ in range(ROUNDS):
        (high_alone,), (low_alone,) = workload(paced, seconds=8), workload(backlog, seconds=4)
        high, low = workload(paced, backlog, seconds=8)
        slowed.append(high["latency_ms"]["p90"] / high_alone["latency_ms"]["p90"])
        kept.append(low["throughput_fps"] / low_alone["throughput_fps"])
    at_most("this processor, on ORT", "ResNet-18's p90 over its own alone", statistics.median(slowed), 1.2)
    at_least("", "ResNet-50's rate over its own alone", statistics.median(kept), 0.7)
    print(f"\nthe rounds: p90 {spread(slowed)}, rate {spread(kept)}")


def batching() -> None:
    heading("three-gpus-bert (simulated)", "figure", "measured", "target")
    model = one_operator("Relu", "float32", ["rows", 128])

    def run(*options: object, devices: str = "MULTI:GPU", rows: int = 1) -> Figures:
        return simulate("three-gpus-bert", devices, "-data_shape", f"[{rows},128]", *options, model=model)

    alone, batched = (run("-api", "sync", *flags)["latency_ms"]["median"] for flags in [[], ["--batching"]])
    at_most("one blocking caller", "median latency over unbatched", batched / alone, 1.05)
    for depth, least in [(16, 800), (128, 1500)]:
        at_least(f"{depth} in flight", "a second", run("--batching", "-nireq", depth)["throughput_fps"], least)
    poisson = figures(PROBE, "poisson", model, ROOT / "profiles" / "three-gpus-bert.toml", 1000, 10)
    at_most("Poisson arrivals at 1,000 a second", "p99 from cold, ms", poisson["p99_ms"], 40)
    at_most("", "p99 after the first second, ms", poisson["p99_after_a_second_ms"], 40)
    whole, split = run("-api", "sync", devices="GPU.0", rows=256), run("-api", "sync", "--batching", rows=256)
    at_least("one request of 256 rows", "speed over GPU.0's", split["throughput_fps"] / whole["throughput_fps"], 1.9)


def sentences() -> None:
    """MiniLM on single sentences of 16 tokens, beside ONNX Runtime at its best batch size and division of the cores."""
    heading("machine", "figure", "measured", "target")
    model = MODELS / "minilm.onnx"

    def bare(rows: int, callers: int, seconds: float) -> float:
        inputs = [f"input_ids:i64:{rows}x16", f"attention_mask:i64:{rows}x16:1", f"token_type_ids:i64:{rows}x16:0"]
        with contenders.onnxruntime(model, inputs, 1, callers, CORES // callers) as peer:
            peer.run(0.2)
            return rows * float(peer.run(seconds)["throughput_fps"])

    def ours(*options: object) -> float:
        return float(bench(model, "ORT", "-data_shape", "[1,16]", "-nireq", 64, "-t", 3, *options)["throughput_fps"])

    choices = [(rows, callers) for rows in [4, 8, 16, 32, 64] for callers in {1, CORES} if rows * callers <= 64]
    best = max(choices, key=lambda choice: sum(bare(choice[0], choice[1], 1) for _ in range(2)))
    theirs, batched, plain = in_turns(2 * ROUNDS, partial(bare, *best, 3), partial(ours, "--batching"), ours)
    ratios = [a / b for a, b in zip(batched, theirs, strict=True)]
    at_least(
        "this processor, on ORT", f"over ONNX Runtime with rows and callers {best}", statistics.median(ratios), 0.95
    )
    print(f"\nthe rounds: {spread(ratios)}; a second: {spread(batched)}, and {spread(plain)} without batching")


def verifying() -> None:
    def rate(model: Path, devices: str, *options: object) -> float:
        return float(bench(model, devices, "-t", 8, *options)["throughput_fps"])

    heading("machine", "devices", "throughput over that with `--tolerance inf`", "target")
    xavier, resnet = str(ROOT / "profiles" / "xavier-resnet50.toml"), MODELS / "resnet18.onnx"
    for machine, model, devices, options in [
        ("xavier-resnet50 (simulated)", relu(1, 8), JETSON, ["--simulate", xavier]),
        ("this processor, ResNet-18", resnet, "MULTI", []),
        ("the same, round-robin", resnet, "MULTI:ORT,OPENVINO", ["--policy", "round-robin"]),
    ]:
        verified = partial(rate, model, devices, *options)
        rounds = in_turns(ROUNDS, verified, partial(verified, "--tolerance", "inf"))
        ratios = [a / b for a, b in zip(*rounds, strict=True)]
        row(machine, devices, spread(ratios), f"0.98, {verdict(statistics.median(ratios) >= 0.98)}")


def faults() -> None:
    heading("fault (simulated)", "measured", "limit")
    times = figures(PROBE, "faults", relu(1, 8))
    for key, limit in [
        ("serving_again_s", 2),
        ("slowest_behind_a_hang_s", 2),
        ("all_failed_after_s", 6),
        ("deadline_late_ms", 20),
        ("failed", 0),
    ]:
        row(key, short(times[key]), f"{limit}, {verdict(times[key] <= limit)}")


def blocking_median_us(size: int, isolate: str) -> float:
    settings = ["--set", f"NULL:bytes={size}", "--set", f"NULL:isolate={isolate}"]
    result = bench(relu(1, 8), "NULL", "-api", "sync", "-t", "1", *settings)
    assert result["copied_bytes"] == 0
    return float(1e3 * result["latency_ms"]["median"])


def isolation() -> None:
    heading("tensor, bytes", "median µs in process", "isolated", "added", "limit")
    for size in [32, 6_220_800, 256_000_000]:
        contenders = [partial(blocking_median_us, size, isolate) for isolate in ["false", "true"]]
        inside, outside = map(statistics.median, in_turns(ROUNDS, *contenders))
        added = outside - inside
        row(f"{size:,}", short(inside), short(outside), short(added), f"100, {verdict(added <= 100)}")


if __name__ == "__main__":
    for step in [throughput, cameras, several_models, processor, batching, sentences, verifying, faults, isolation]:
        if step.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            step()
