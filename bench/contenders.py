"""Programs that hold a model ready, and run it for as long as they are told, so that they can take short turns."""

import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from measuring import PROBE, TARGET, Figures

# An engine's threads spin for a while after its turn.
BETWEEN_TURNS = 0.05


class CannotRunError(Exception):
    """The contender ended before it gave an answer."""


class Contender:
    def __init__(self, *command: object) -> None:
        words = [str(word) for word in command]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True)
        self.first = self.read()

    def read(self) -> Figures:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise CannotRunError(self.process.args)
        figures: Figures = json.loads(line)
        assert not figures.get("failed")
        return figures

    def run(self, seconds: float, *, after_a_pause: bool = True) -> Figures:
        time.sleep(BETWEEN_TURNS * after_a_pause)
        print(seconds, file=self.process.stdin, flush=True)
        return self.read()

    def __enter__(self) -> "Contender":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()


def infermux(
    model: Path, inputs: Sequence[str], caller: str, options: Mapping[str, object], devices: str = "MULTI"
) -> Contender:
    """With an empty cache, unless the options name one."""
    listed = ";".join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in options.items()
    )
    return Contender(PROBE, "infermux", model, devices, caller, listed, *inputs)


def onnxruntime(model: Path, inputs: Sequence[str], sessions: int, callers: int, threads: int) -> Contender:
    library = next((TARGET / "lib" / "infermux").glob("libonnxruntime.so*"))
    return Contender(PROBE, "onnxruntime", library, model, sessions, callers, threads, *inputs)


def openvino(
    model: Path, inputs: Sequence[str], devices: str, api: str, depth: int, streams: int = 0, shapes: str = "fixed"
) -> Contender:
    return Contender(TARGET / "peer" / "openvino_bench", model, devices, api, depth, streams, shapes, *inputs)
