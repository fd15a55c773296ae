#!/usr/bin/env python3
"""Measure what infermux itself costs, and how that grows, and print Markdown tables."""

import os
import subprocess
import sys
import time
from pathlib import Path

from measuring import (
    CORES,
    INFERMUX,
    MODELS,
    PROBE,
    SCRATCH,
    TARGET,
    figures,
    heading,
    relu,
    row,
    short,
    spread,
)
from PIL import Image

RESNET = MODELS / "resnet18.onnx"


def cost() -> None:
    heading("devices", "threads", "in flight for each", "ns a request", "when watched")
    by_devices = [(count, 1, depth) for depth in [1, 100] for count in [2, 8, 64]]
    by_threads = [(2, count, 1) for count in [2, 8, 64]]
    for setup in [*by_devices, *by_threads, *((2, 1, depth) for depth in [10, 1000, 10_000])]:
        times = (
            [figures(PROBE, "null", *setup, watched, 0.4)["ns"] for _ in range(5)] for watched in ["false", "true"]
        )
        row(*setup, *map(spread, times))
    print("\nallocations:", figures(PROBE, "allocations"))


def footprint() -> None:
    heading("model", "devices", "resident MB", "idle, % of a core")
    for model, devices in [
        (relu(1, 8), "MULTI:NULL.0,NULL.1"),
        *((RESNET, f"{d}({n})") for d in ["ORT", "RTEN"] for n in [1, 4]),
    ]:
        result = figures(PROBE, "footprint", model, devices)
        row(model.stem, f"`{devices}`", short(result["resident_mb"]), f"{100 * result['idle_share']:.3f}")


def timed(*command: object) -> tuple[float, float]:
    """A program's seconds, and its peak megabytes."""
    start, process = time.perf_counter(), subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def start_up() -> None:
    print("\n`devices`, ms:", spread([1e3 * timed(INFERMUX, "devices")[0] for _ in range(15)]))


def folder_of_photos(count: int) -> Path:
    folder = SCRATCH / f"photos_{count}"
    if not (folder / f"{count - 1:04}.jpg").exists():
        folder.mkdir(parents=True, exist_ok=True)
        sources = [
            Image.open(path).convert("RGB").resize((1280, 960)) for path in sorted((TARGET / "photos").iterdir())
        ]
        for index in range(count):
            sources[index % len(sources)].save(folder / f"{index:04}.jpg", quality=90)
    return folder


def photos() -> None:
    heading("program", "photos", "seconds", "peak MB")
    run = [
        INFERMUX,
        "run",
        "-m",
        RESNET,
        "-d",
        "ORT",
        "--preprocess",
        "imagenet",
        "--labels",
        MODELS / "labels.txt",
        "-i",
    ]
    plain = [sys.executable, Path(__file__).with_name("plain_script.py"), RESNET]
    for name, command, count in [
        ("infermux run", run, 100),
        ("infermux run", run, 1000),
        ("plain script", plain, 1000),
    ]:
        row(name, count, *map(short, timed(*command, folder_of_photos(count))))


if __name__ == "__main__":
    print(f"\n{CORES} cores")
    for step in [cost, footprint, start_up, photos]:
        if step.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            step()
