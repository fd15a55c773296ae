#!/usr/bin/env python3
"""Measure what a request costs beside OpenVINO's MULTI, on models that do next to nothing, and print a Markdown table.

Each round runs both once, in an order that is reversed every other round. A ratio is the median of the rounds' own.
"""

import os
import statistics
from collections.abc import Sequence
from pathlib import Path

import contenders
from measuring import Figures, bench, heading, relu, row, spread, verdict

ROUNDS = int(os.environ.get("ROUNDS", "5"))
BOTH = "MULTI:ORT,RTEN"
DO_NOTHING = "MULTI:NULL.0,NULL.1"
# OpenVINO's MULTI passes straight through when it has one device. This is two devices on one processor.
THEIR_MULTI = "MULTI:CPU,HETERO"
SMALL, FRAME = (1, 8), (1, 3, 1080, 1920)


def compare(name: str, shape: Sequence[int], devices: str, depths: Sequence[int], limit: float, *flags: str) -> None:
    """With no depths, the caller blocks, and the limit is the most for the ratio of the latencies."""
    model: Path = relu(*shape)
    api, seconds = "async" if depths else "sync", 5 if shape == FRAME else 2

    def score(result: Figures) -> float:
        assert not result.get("failed") and not result.get("copied_bytes")
        return float(result["throughput_fps"] if depths else 1e3 * result["latency_ms"]["median"])

    def theirs(depth: int, seconds: float) -> float:
        with contenders.openvino(model, [f"x:f32:{'x'.join(map(str, shape))}"], THEIR_MULTI, api, depth) as peer:
            peer.run(0.3)
            return score(peer.run(seconds))

    depth = max(depths, key=lambda depth: theirs(depth, 1), default=1)
    in_flight = ["-nireq", depth] if len(depths) == 1 else []
    runs = [
        lambda: score(bench(model, devices, "-t", seconds, "-api", api, *in_flight, *flags)),
        lambda: theirs(depth, seconds),
    ]
    scores: list[list[float]] = [[], []]
    for number in range(ROUNDS):
        for index in [1, 0] if number % 2 else [0, 1]:
            scores[index].append(runs[index]())
    ratios = [a / b for a, b in zip(*scores, strict=True)]
    ratio = statistics.median(ratios)
    sign, met = ("≥", ratio >= limit) if depths else ("≤", ratio <= limit)
    row(f"{name}, {'/s' if depths else 'µs'}", *map(spread, [*scores, ratios]), f"{sign} {limit}, {verdict(met)}")


if __name__ == "__main__":
    heading("work", "infermux", "OpenVINO's MULTI", "ratio", "target")
    compare("blocking, a device that can hang", SMALL, DO_NOTHING, [], 0.1, "--set", "NULL:timeout_ms=60000")
    compare("the same with `isolate`", SMALL, DO_NOTHING, [], 0.3, "--set", "NULL:isolate=true")
    compare("blocking, Relu [1,8] on the processor", SMALL, BOTH, [], 0.1)
    compare("the same with 16 in flight", SMALL, BOTH, [16], 5)
    compare("Relu on a 1080p frame", FRAME, BOTH, [1, 2, 4], 1.1)
