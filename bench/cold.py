#!/usr/bin/env python3
"""Measure plain MULTI from a cold start beside bare ONNX Runtime, with one blocking caller, and print a Markdown table.

usage: cold.py [WORD...]     only the models whose names have one of these words

The machine's speed swings, so the two take turns. Each is frozen in the other's turn, with whatever it is compiling.
"""

import os
import signal
import statistics
import sys
from functools import partial

import contenders
from contenders import Contender
from measuring import CORES, Figures, heading, row
from subjects import Subject, named

MARKS = [mark for mark in (1, 4, 15, 60) if mark <= float(os.environ.get("LONGEST", "60"))]
STARTS = 3


def take_turn(player: Contender, seconds: float) -> Figures:
    player.process.send_signal(signal.SIGCONT)
    figures = player.run(seconds, after_a_pause=False)
    player.process.send_signal(signal.SIGSTOP)
    return figures


def measure(subject: Subject) -> None:
    inputs = subject.inputs()
    starts = [
        partial(contenders.infermux, subject.file, inputs, "blocking", subject.options()),
        partial(contenders.onnxruntime, subject.file, inputs, 1, 1, CORES),
    ]

    def seconds_to_first_result() -> list[float]:
        times = []
        for start in starts:
            with start() as player:
                times.append(player.first["first_result_ms"] / 1e3)
        return times

    our_start, their_start = map(
        statistics.median, zip(*(seconds_to_first_result() for _ in range(STARTS)), strict=True)
    )
    with starts[1]() as theirs, starts[0]() as ours:
        # When each of our turns ends, and both rates during it. Theirs is the mean of its turns before and after.
        turns: list[tuple[float, float, float]] = []
        elapsed, before, peak = our_start, take_turn(theirs, 0.25), 0.0
        while elapsed < MARKS[-1] or not turns:
            own = take_turn(ours, 0.25 if elapsed < 4 else 1 if elapsed < 15 else 3)
            after = take_turn(theirs, 0.25)
            elapsed += own["seconds"]
            turns.append((elapsed, own["throughput_fps"], (before["throughput_fps"] + after["throughput_fps"]) / 2))
            before, peak = after, own["peak_mb"] / after["peak_mb"] if elapsed < 3 else peak
        for player in (ours, theirs):
            player.process.send_signal(signal.SIGCONT)

    def done_by(mark: float, start: float, column: int) -> float:
        begins = [start, *(max(start, turn[0]) for turn in turns)]
        spans = (max(0, min(turn[0], mark) - begin) * turn[column] for turn, begin in zip(turns, begins, strict=False))
        return 1 + sum(spans)

    shares = (done_by(mark, our_start, 1) / done_by(mark, their_start, 2) for mark in MARKS)
    row(subject.name, *(f"{figure:.2f}" for figure in (*shares, our_start / their_start, peak)))


if __name__ == "__main__":
    heading("over ONNX Runtime", *(f"requests by {mark} s" for mark in MARKS), "first result", "peak memory")
    for each in named(sys.argv[1:]):
        measure(each)
