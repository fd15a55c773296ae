#!/usr/bin/env python3
"""Measure plain MULTI beside bare ONNX Runtime and bare OpenVINO on real models, and print Markdown tables.

usage: engines.py [WORD...]     only the models whose names have one of these words, or `lists`
"""

import os
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import chart
import contenders
import numpy as np
from contenders import CannotRunError, Contender
from measuring import CORES, MODELS, SCRATCH, Figures, heading, relu, row, short

ROUNDS = 3 * int(os.environ.get("ROUNDS", "5"))
HINTS = os.environ.get("HINTS", "throughput latency").split()
# A turn is this long, or as long as so many requests take.
TURN, REQUESTS_IN_A_TURN = 0.4, 6
# The first is let go three seconds after a race.
AFTER_THE_RACE = 4
SAME_ANSWER = 1e-4


@dataclass(frozen=True)
class Subject:
    name: str
    file: Path
    inputs: tuple[str, ...]
    is_random: bool = False


def sentence(length: int) -> tuple[str, ...]:
    return (f"input_ids:i64:1x{length}", f"attention_mask:i64:1x{length}:1", f"token_type_ids:i64:1x{length}:0")


IMAGE = ("input:f32:1x3x224x224",)
PHONEMES = ("input:i64:1x40", "input_lengths:i64:1:40", "scales:f32:3:0.8")
SUBJECTS = [
    Subject("ResNet-18", MODELS / "resnet18.onnx", IMAGE),
    Subject("ResNet-50", MODELS / "resnet50.onnx", IMAGE),
    Subject("MobileNetV3 small", MODELS / "mobilenet.onnx", IMAGE),
    Subject("DINOv2 small", MODELS / "dino.onnx", IMAGE),
    Subject("MiniLM, 128 tokens", MODELS / "minilm.onnx", sentence(128)),
    Subject("MiniLM, 16 tokens", MODELS / "minilm.onnx", sentence(16)),
    Subject("MiniLM in INT8, 16 tokens", MODELS / "minilm_int8.onnx", sentence(16)),
    Subject("Whisper tiny's encoder", MODELS / "whisper.onnx", ("input_features:f32:1x80x3000",)),
    Subject("Piper, 40 phonemes", MODELS / "piper.onnx", PHONEMES, is_random=True),
]


def speed(figures: Figures, hint: str) -> float:
    return float(figures["throughput_fps"] if hint == "throughput" else 1e3 / figures["latency_ms"]["median"])


def turns(players: Sequence[Contender], hint: str, rounds: int) -> list[list[float]]:
    """Each one's speeds. The order is reversed every other round."""
    seconds = max(TURN, REQUESTS_IN_A_TURN / max(speed(player.run(0.1), hint) for player in players))
    speeds: list[list[float]] = [[] for _ in players]
    for number in range(rounds):
        for index in range(len(players))[:: -1 if number % 2 else 1]:
            speeds[index].append(speed(players[index].run(seconds), hint))
    return speeds


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def with_best_settings(stack: ExitStack, starts: Sequence[Callable[[], Contender]], hint: str) -> Contender | None:
    players = []
    for start in starts:
        with suppress(CannotRunError):
            players.append(stack.enter_context(start()))
    speeds = turns(players, hint, 3) if players else []
    return max(players, key=lambda player: ratio(speeds[players.index(player)], speeds[0]), default=None)


def bare_engines(stack: ExitStack, subject: Subject, hint: str) -> tuple[Contender, Contender | None]:
    onnxruntime = partial(contenders.onnxruntime, subject.file, subject.inputs)
    openvino = partial(contenders.openvino, subject.file, subject.inputs, "CPU")
    if hint == "throughput":
        layouts = [(1, CORES, 1), (CORES, CORES, 1), (1, 1, CORES)]
        setups = [
            ("async", 2 * CORES, CORES, "fixed"),
            ("async", 2 * CORES, CORES, "dynamic"),
            ("async", 2, 1, "fixed"),
        ]
    else:
        layouts = [(1, 1, CORES), (1, 1, 1)]
        setups = [("sync", 1, 0, "fixed"), ("sync", 1, 0, "dynamic")]
    first = with_best_settings(stack, [partial(onnxruntime, *layout) for layout in layouts], hint)
    assert first, f"ONNX Runtime cannot run {subject.name}"
    return first, with_best_settings(stack, [partial(openvino, *setup) for setup in setups], hint)


def agree(a: Contender, b: Contender) -> bool:
    ours, theirs = np.array(a.first["answer"]), np.array(b.first["answer"])
    return ours.shape == theirs.shape and bool(np.linalg.norm(ours - theirs) <= SAME_ANSWER * np.linalg.norm(ours))


def until_decided(ours: Contender) -> Figures:
    while not ours.run(1)["winner"]:
        pass
    return ours.run(AFTER_THE_RACE)


@cache
def libraries_mb(devices: str, hint: str) -> float:
    """What the process takes with a model that weighs nothing, once each engine has run it."""
    with contenders.infermux(relu(1, 8), ["x:f32:1x8"], devices, hint) as ours:
        return float((until_decided(ours) if devices == "MULTI" else ours.run(0.2))["resident_mb"])


def first_result(subject: Subject, hint: str) -> float:
    def milliseconds(player: Contender) -> float:
        with player:
            return float(player.first["first_result_ms"])

    ours = partial(contenders.infermux, subject.file, subject.inputs, "MULTI", hint)
    # It too has many workers, or one with all the cores.
    theirs = partial(contenders.onnxruntime, subject.file, subject.inputs, 1, 1, 1 if hint == "throughput" else CORES)
    return statistics.median(milliseconds(ours()) / milliseconds(theirs()) for _ in range(5))


def measure(subject: Subject, hint: str) -> tuple[float, float | None, float]:
    """Prints a row, and returns our speed over ONNX Runtime's, OpenVINO's, and that of the best that is right."""
    with ExitStack() as stack:
        onnxruntime, openvino = bare_engines(stack, subject, hint)
        right = [onnxruntime, *([openvino] if openvino and (subject.is_random or agree(onnxruntime, openvino)) else [])]
        before = [player.run(2)["throughput_fps"] for player in right]
        ours = stack.enter_context(contenders.infermux(subject.file, subject.inputs, "MULTI", hint))
        cold = ours.run(10)["throughput_fps"]
        best_nearby = max(
            (rate + player.run(2)["throughput_fps"]) / 2 for rate, player in zip(before, right, strict=True)
        )
        decided = until_decided(ours)
        mine, *others = turns([ours, onnxruntime, *([openvino] if openvino else [])], hint, ROUNDS)
        if os.environ.get("VERBOSE"):
            print(decided, onnxruntime.process.args, openvino and openvino.process.args, file=sys.stderr)
    winner = decided["winner"]
    with contenders.infermux(subject.file, subject.inputs, winner, hint) as alone:
        alone_mb = alone.run(1)["resident_mb"] - libraries_mb(winner, hint)
    memory = (decided["resident_mb"] - libraries_mb("MULTI", hint)) / alone_mb
    ratios = [ratio(mine, theirs) for theirs in others]
    over_openvino = (
        f"{ratios[1]:.2f}{'' if len(right) > 1 else ', and it is wrong'}" if openvino else "it cannot run it"
    )
    figure = statistics.median(mine)
    row(
        subject.name,
        f"`{winner}`",
        short(figure if hint == "throughput" else 1e3 / figure),
        f"{ratios[0]:.2f}",
        over_openvino,
        f"{cold / best_nearby:.2f}",
        f"{first_result(subject, hint):.2f}",
        f"{memory:.2f}",
    )
    return ratios[0], ratios[1] if openvino else None, min(ratios[: len(right)])


def table(subjects: Sequence[Subject], hint: str) -> Iterator[tuple[str, float]]:
    figure = "per second" if hint == "throughput" else "ms"
    heading(hint, "winner", figure, "speed over ONNX Runtime", "over OpenVINO", "first 10 s", "first result", "memory")
    results = [measure(subject, hint) for subject in subjects]
    means = [statistics.geometric_mean(it for it in column if it) for column in zip(*results, strict=True)]
    row("geometric mean", "", "", f"{means[0]:.2f}", f"{means[1]:.2f}", "", "", "")
    print(f"\nOver the best that is right: {means[2]:.2f}, and at least {min(result[2] for result in results):.2f}.")
    return ((subject.name, result[0]) for subject, result in zip(subjects, results, strict=True))


def lists() -> None:
    devices = ["MULTI:ORT,RTEN", "MULTI:RTEN,ORT"]
    heading("speed over `ORT`, once the choice is made", "hint", *(f"`{it}`" for it in devices))
    for subject in [SUBJECTS[0], SUBJECTS[4]]:
        for hint in HINTS:
            with ExitStack() as stack:
                start = partial(contenders.infermux, subject.file, subject.inputs, hint=hint)
                players = [stack.enter_context(start(it)) for it in ["ORT", *devices]]
                for player in players[1:]:
                    until_decided(player)
                alone, *others = turns(players, hint, ROUNDS)
            row(subject.name, hint, *(f"{ratio(speeds, alone):.2f}" for speeds in others))


def main(words: Sequence[str]) -> None:
    subjects = [it for it in SUBJECTS if not words or any(word in it.name for word in words)]
    for hint in HINTS if subjects else []:
        bars = list(table(subjects, hint))
        if hint == "throughput":
            (SCRATCH / "performance.svg").write_text(chart.speed_ups("Throughput of MULTI over ONNX Runtime", bars))
    if not words or "lists" in words:
        lists()


if __name__ == "__main__":
    main(sys.argv[1:])
