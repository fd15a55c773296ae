#!/usr/bin/env python3
"""Measure infermux beside OpenVINO and ONNX Runtime, and print a Markdown table.

usage: peers.py [WORD...]     only the rows whose work has one of these words

Each round runs every contender once, in an order that is reversed every other round. A peer with several settings
first tries each, and then runs with its best. A ratio is the median of the rounds' own ratios.
"""

import os
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import chart
from measuring import (
    CORES,
    MODELS,
    PROBE,
    SCRATCH,
    TARGET,
    Figures,
    bench,
    figures,
    heading,
    relu,
    row,
    spread,
    verdict,
)

ROUNDS = int(os.environ.get("ROUNDS", "5"))
BOTH = "MULTI:ORT,CPU"
# OpenVINO's MULTI passes straight through when it has one device. This is two devices on one processor.
THEIR_MULTI = "MULTI:CPU,HETERO"
IMAGE = ["input:f32:1x3x224x224"]
SENTENCE = ["input_ids", "attention_mask", "token_type_ids"]

# Runs for this many seconds.
Contender = Callable[[float], Figures]


@dataclass
class Work:
    name: str
    seconds: float
    # Each contender's settings to choose from.
    contenders: dict[str, Sequence[Contender]]
    # Ours, theirs and the limit of their ratio: the least for throughput, the most for latency.
    targets: list[tuple[str, str, float]]
    by_latency: bool = False
    rounds: int = ROUNDS

    def score(self, result: Figures) -> float:
        assert not result.get("failed")
        return float(1e3 * result["latency_ms"]["median"] if self.by_latency else result["throughput_fps"])


def ours(model: Path, devices: str, *options: object) -> list[Contender]:
    return [lambda seconds: bench(model, devices, "-t", seconds, *options)]


def openvino(model: Path, devices: str, api: str, depths: Sequence[int]) -> list[Contender]:
    return [partial(figures, TARGET / "peer" / "openvino_bench", model, devices, api, depth) for depth in depths]


def onnxruntime(model: Path, inputs: Sequence[str], setups: Sequence[tuple[int, int, int]]) -> list[Contender]:
    library = next((TARGET / "lib" / "infermux").glob("libonnxruntime.so*"))

    def run(setup: tuple[int, int, int], seconds: float) -> Figures:
        return figures(PROBE, "onnxruntime", library, model, *setup, seconds, *inputs)

    return [partial(run, setup) for setup in setups]


def real_model(name: str, file: str, inputs: Sequence[str], *options: object) -> list[Work]:
    model, side_by_side = MODELS / file, [(1, CORES, 1), (CORES, CORES, 1), (1, 1, CORES)]
    alone, bare = ours(model, "ORT", *options), onnxruntime(model, inputs, side_by_side)
    # Two percent shows only over many short rounds. A list needs long ones, since it starts by learning its devices.
    one_device = Work(name, 2, {"ORT": alone, "ONNX Runtime": bare}, [("ORT", "ONNX Runtime", 0.98)], rounds=4 * ROUNDS)
    contenders = {"ONNX Runtime": bare, BOTH: ours(model, BOTH, *options)}
    targets = [(BOTH, "ONNX Runtime", 0.95)]
    if inputs == IMAGE:
        contenders["OpenVINO CPU"] = openvino(model, "CPU", "async", [CORES, 2 * CORES])
        targets.append((BOTH, "OpenVINO CPU", 0.95))
    if file == "resnet18.onnx":
        contenders |= {"MULTI:CPU,ORT": ours(model, "MULTI:CPU,ORT"), "ORT": alone}
        targets.append(("MULTI:CPU,ORT", "ORT", 0.95))
    return [one_device, Work(name, 10, dict(contenders), targets)]


def against_their_multi(
    name: str, model: Path, api: str, depths: Sequence[int], limit: float, seconds: float = 2
) -> Work:
    depth = ["-nireq", depths[0]] if len(depths) == 1 else []
    contenders = {
        BOTH: ours(model, BOTH, "-api", api, *depth),
        "OpenVINO MULTI": openvino(model, THEIR_MULTI, api, depths),
    }
    return Work(name, seconds, dict(contenders), [(BOTH, "OpenVINO MULTI", limit)], by_latency=api == "sync")


def every_work() -> list[Work]:
    resnet, shapes = MODELS / "resnet18.onnx", ",".join(f"{name}[1,128]" for name in SENTENCE)
    one_at_a_time = {
        BOTH: ours(resnet, BOTH, "-api", "sync"),
        "ONNX Runtime": onnxruntime(resnet, IMAGE, [(1, 1, CORES)]),
    }
    on_openvino = {
        "OPENVINO": ours(resnet, "OPENVINO"),
        "OpenVINO CPU": openvino(resnet, "CPU", "async", [CORES, 2 * CORES]),
    }
    return [
        against_their_multi("Relu [1,8], blocking", relu(1, 8), "sync", [1], 0.1),
        against_their_multi("Relu [1,8], 16 in flight", relu(1, 8), "async", [16], 5),
        against_their_multi("Relu on a 1080p frame", relu(1, 3, 1080, 1920), "async", [1, 2, 4], 1.1, 10),
        *real_model("ResNet-18", "resnet18.onnx", IMAGE),
        Work("ResNet-18 on OpenVINO", 3, dict(on_openvino), [("OPENVINO", "OpenVINO CPU", 0.97)], rounds=3 * ROUNDS),
        *real_model("ResNet-50", "resnet50.onnx", IMAGE),
        *real_model(
            "MiniLM, 128 tokens", "minilm.onnx", [f"{name}:i64:1x128" for name in SENTENCE], "-data_shape", shapes
        ),
        Work("ResNet-18, one at a time", 4, dict(one_at_a_time), [(BOTH, "ONNX Runtime", 1.05)], by_latency=True),
    ]


def measure(work: Work) -> dict[str, list[float]]:
    def best(settings: Sequence[Contender]) -> Contender:
        # The better of two tries, so that one bad moment does not rule a setting out.
        return (
            settings[0]
            if len(settings) == 1
            else max(settings, key=lambda run: max(work.score(run(1)), work.score(run(1))))
        )

    chosen = {name: best(settings) for name, settings in work.contenders.items()}
    scores: dict[str, list[float]] = {name: [] for name in chosen}
    for number in range(work.rounds):
        for name in list(chosen)[:: -1 if number % 2 else 1]:
            result = chosen[name](work.seconds)
            assert not result.get("copied_bytes") or "MiniLM" in work.name, f"{name} copied: {result}"
            scores[name].append(work.score(result))
    return scores


def main(words: Sequence[str]) -> None:
    heading("work", "infermux", "figure", "against", "figure", "ratio", "target")
    bars = []
    for work in every_work():
        if words and not any(word in work.name for word in words):
            continue
        scores, unit = measure(work), "µs" if work.by_latency else "/s"
        for our_name, their_name, limit in work.targets:
            mine, theirs = scores[our_name], scores[their_name]
            ratios = [a / b for a, b in zip(mine, theirs, strict=True)]
            ratio = statistics.median(ratios)
            sign, met = ("≤", ratio <= limit) if work.by_latency else ("≥", ratio >= limit)
            target = f"{sign} {limit}, {verdict(met)}"
            row(
                f"{work.name}, {unit}",
                f"`{our_name}`",
                spread(mine),
                their_name,
                spread(theirs),
                spread(ratios),
                target,
            )
            if our_name == BOTH:
                bars.append((f"{work.name}, against {their_name}", 1 / ratio if work.by_latency else ratio))
    (SCRATCH / "performance.svg").write_text(chart.speed_ups(f"Speed of {BOTH} over each peer", bars))


if __name__ == "__main__":
    main(sys.argv[1:])
