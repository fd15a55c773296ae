"""What the benchmarks share: running a program for its figures, small models, and tables."""

import json
import os
import statistics
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

ROOT = Path(__file__).resolve().parents[1]
TARGET = ROOT / "target"
MODELS = TARGET / "models"
SCRATCH = TARGET / "bench"
INFERMUX = TARGET / "release" / "infermux"
PROBE = TARGET / "release" / "probe"
CORES = len(os.sched_getaffinity(0))

Figures = dict[str, Any]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["XDG_CACHE_HOME"] = str(SCRATCH / "cache")
os.environ["INFERMUX_ENGINE_PATH"] = str(TARGET / "engines")
os.environ["INFERMUX_PLUGIN_PATH"] = str(TARGET / "release" / "libbench_plugin_null.so")


def figures(*command: object) -> Figures:
    """The JSON that a program prints."""
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    parsed: Figures = json.loads(result.stdout)
    return parsed


def bench(model: Path, devices: str, *options: object) -> Figures:
    return figures(INFERMUX, "bench", "-m", model, "-d", devices, "--json", *options)


def in_turns(rounds: int, *contenders: Callable[[], float]) -> list[tuple[float, ...]]:
    """Each contender's figures. They take turns, so that the machine's changes of speed fall on all alike."""
    return list(zip(*([run() for run in contenders] for _ in range(rounds)), strict=True))


def one_operator(kind: str, element: int, shape: Sequence[int | str]) -> Path:
    path = SCRATCH / f"{kind.lower()}_{element}_{'x'.join(map(str, shape))}.onnx"
    x, y = (helper.make_tensor_value_info(name, element, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node(kind, ["x"], ["y"])], kind, [x], [y])
    SCRATCH.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


def relu(*shape: int) -> Path:
    return one_operator("Relu", TensorProto.FLOAT, shape)


def short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    """The median, and in brackets the least and the most."""
    return f"{short(statistics.median(values))} ({short(min(values))} to {short(max(values))})"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
