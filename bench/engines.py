#!/usr/bin/env python3
"""Measure a tuned MULTI, in full precision and within two tolerances, beside bare engines and hand-quantised files.

usage: engines.py [WORD...]     only the models whose names have one of these words

It prints Markdown tables. HINT=throughput keeps many requests in flight, in the place of one blocking caller.
"""

import logging
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import chart
import contenders
import numpy as np
import onnxruntime
from contenders import CannotRunError, Contender
from measuring import CORES, SCRATCH, heading, row, short
from onnxruntime import quantization
from subjects import Feed, Subject, named

import infermux

HINT = os.environ.get("HINT", "latency")
CALLER, LAYOUT = ("blocking", (1, 1, CORES)) if HINT == "latency" else ("map", (1, CORES, 1))
OPENVINO_SETUP = ("sync", 1, 0) if HINT == "latency" else ("async", 2 * CORES, CORES)
TOLERANCES = (0.02, 0.2)
ROUNDS, TURN = int(os.environ.get("ROUNDS", "9")), 0.2
# Models are tuned on so many inputs, and their accuracy is measured on so many others. A slow one has a quarter.
SAMPLES, HELD_OUT, SLOW = 16, 40, 0.2
SAME_ANSWER = 1e-4
FLAGS = Path("/proc/cpuinfo").read_text()

Array = np.ndarray[Any, Any]


@dataclass
class Tuned:
    player: Contender
    choice: str
    accuracy: str


def answers(file: Path, feeds: Sequence[Feed]) -> list[Array]:
    session = onnxruntime.InferenceSession(file)
    return [session.run([session.get_outputs()[0].name], feed)[0] for feed in feeds]


def difference(ours: Sequence[Array], right: Sequence[Array]) -> float:
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(ours, right, strict=True))


def accuracy(subject: Subject, ours: Sequence[Array], right: Sequence[Array]) -> str:
    pairs = list(zip(ours, right, strict=True))
    cosine = min(float(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)) for a, b in pairs)
    agreed = f"top-1 {sum(a.argmax() == b.argmax() for a, b in pairs)} of {len(pairs)}"
    return f"{agreed if subject.is_classifier else f'cosine ≥ {cosine:.3f}'}; differs by {difference(ours, right):.3f}"


def quantise_by_hand(subject: Subject, samples: Sequence[Feed], target: Path) -> Path:
    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        get_next = staticmethod(partial(next, iter(samples), None))

    options = {"per_channel": True, "reduce_range": "vnni" not in FLAGS}
    if subject.quantised == "static":
        quantization.quantize_static(
            subject.file, target, Reader(), activation_type=quantization.QuantType.QUInt8, **options
        )
    else:
        quantization.quantize_dynamic(subject.file, target, op_types_to_quantize=["MatMul", "Gather"], **options)
    return target


def speeds(players: Sequence[Contender], rounds: int) -> dict[Contender, list[float]]:
    """They take turns, in an order that is reversed every other round."""
    found: dict[Contender, list[float]] = {player: [] for player in players}
    for number in range(rounds):
        for player in players[:: -1 if number % 2 else 1]:
            figures = player.run(TURN)
            found[player].append(
                1e3 / figures["latency_ms"]["median"] if HINT == "latency" else figures["throughput_fps"]
            )
    return found


def measure(subject: Subject, stack: ExitStack) -> tuple[list[object], list[list[object]], list[float]]:
    """Its row in full precision, its rows within each tolerance, and its speed over ONNX Runtime's in each of those."""
    inputs, folder = subject.inputs(), Path(stack.enter_context(tempfile.TemporaryDirectory(dir=SCRATCH)))
    options = subject.options() | {"hint": HINT}

    def start(options: dict[str, object], devices: str = "MULTI") -> Contender:
        return stack.enter_context(contenders.infermux(subject.file, inputs, CALLER, options, devices))

    bare = stack.enter_context(contenders.onnxruntime(subject.file, inputs, *LAYOUT))
    share = 4 if bare.run(TURN)["latency_ms"]["median"] > 1e3 * SLOW else 1
    samples, held_out = subject.feeds(1, SAMPLES // share), subject.feeds(2, HELD_OUT // share)
    full = start(options | {"tune_now": True})
    # Each variant that a person could make, and how far it is from the right answers.
    by_hand = {bare: 0.0}
    with suppress(CannotRunError):
        formula = subject.inputs_by_formula()
        openvino = stack.enter_context(contenders.openvino(subject.file, formula, "CPU", *OPENVINO_SETUP))
        with contenders.onnxruntime(subject.file, formula, *LAYOUT) as reference:
            first = [[np.array(player.first["answer"])] for player in (openvino, reference)]
        by_hand[openvino] = 0.0 if subject.is_random or difference(*first) <= SAME_ANSWER else difference(*first)
    tuned = []
    if subject.quantised:
        right, right_held_out = answers(subject.file, samples), answers(subject.file, held_out)
        file = quantise_by_hand(subject, samples[1::2], folder / "by-hand.onnx")
        by_hand[stack.enter_context(contenders.onnxruntime(file, inputs, *LAYOUT))] = difference(
            answers(file, samples), right
        )
        if "avx512_bf16" in FLAGS:
            with infermux.compile_model(subject.file, "OPENVINO", {"OPENVINO": {"precision": "bf16"}}) as model:
                off = difference([model(feed)[0] for feed in samples], right)
            by_hand[start(options | {"set": "OPENVINO:precision=bf16"}, "OPENVINO")] = off
        for tolerance in TOLERANCES:
            given: dict[str, Any] = options | {"precision": "auto", "tolerance": tolerance, "cache_dir": folder}
            with infermux.compile_model(subject.file, **given) as model:
                table = model.tune(samples)
                print(f"\n{subject.name}, within {tolerance}:\n{table}", file=sys.stderr)
                chosen = next(trial for trial in table if trial.chosen)
                is_lower = chosen.precision != "fp32"
                checked = accuracy(subject, [model(feed)[0] for feed in held_out], right_held_out) if is_lower else ""
            # As a service would, in another process.
            tuned.append(Tuned(start(given | {"tune": False}), f"`{chosen.device}`, {chosen.precision}", checked))

    rates = speeds([full, *by_hand, *(each.player for each in tuned)], ROUNDS if share == 1 else ROUNDS // 2 + 1)

    def over(ours: Contender, theirs: Contender) -> float:
        return statistics.median(a / b for a, b in zip(rates[ours], rates[theirs], strict=True))

    def over_best(ours: Contender, tolerance: float) -> str:
        return f"{min(over(ours, theirs) for theirs, off in by_hand.items() if off <= tolerance):.2f}"

    own, theirs = full.run(0), bare.run(0)
    memory = own["resident_mb"] / theirs["resident_mb"]
    rate, ratio = statistics.median(rates[full]), over(full, bare)
    lower: list[list[object]] = [
        [
            subject.name,
            tolerance,
            it.choice,
            f"{over(it.player, bare):.2f}",
            over_best(it.player, tolerance),
            it.accuracy,
        ]
        for tolerance, it in zip(TOLERANCES, tuned, strict=False)
    ]
    ratios = [ratio, *([over(each.player, bare) for each in tuned] or [ratio] * len(TOLERANCES))]
    return (
        [subject.name, f"`{own['winner']}`", short(rate), f"{ratio:.2f}", over_best(full, 0), f"{memory:.2f}"],
        lower,
        ratios,
    )


def main(subjects: Sequence[Subject]) -> None:
    logging.getLogger().setLevel(logging.ERROR)
    heading("full precision", "winner", "per second", "over ONNX Runtime", "over the best engine", "memory")
    lower, ratios = [], []
    for subject in subjects:
        with ExitStack() as stack:
            cells, rows, figures = measure(subject, stack)
        row(*cells)
        lower += rows
        ratios.append(figures)
    heading(
        '`precision="auto"`', "tolerance", "winner", "over ONNX Runtime", "over the best by hand", "on other inputs"
    )
    for cells in lower:
        row(*cells)
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
    print(f"\nGeometric means over ONNX Runtime, in full precision and within {TOLERANCES}:", *means)
    bars = [(subject.name, figures[-1]) for subject, figures in zip(subjects, ratios, strict=True)]
    title = f"Speed over ONNX Runtime in FP32, with precision=auto and a tolerance of {TOLERANCES[-1]}"
    (SCRATCH / "performance.svg").write_text(chart.speed_ups(title, bars))


if __name__ == "__main__":
    main(named(sys.argv[1:]))
