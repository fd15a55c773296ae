"""What the benchmarks share: running a program for its figures, small models, and tables."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# The benchmarks run as scripts, so only their own folder is on the path.
sys.path.append(str(ROOT))
from tests.helpers.models import one_node  # noqa: E402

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


def one_operator(kind: str, dtype: str, shape: Sequence[int | str]) -> Path:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    return one_node(SCRATCH / f"{kind.lower()}_{dtype}_{'x'.join(map(str, shape))}.onnx", kind, dtype, shape)


def relu(*shape: int) -> Path:
    return one_operator("Relu", "float32", shape)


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
