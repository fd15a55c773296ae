"""What exact INT8 costs on ORT, beside bare ONNX Runtime on the same files. `make int8-bench` runs it.

Each runs on one thread, and is timed by the processor's clock, so that other work on the machine changes little.
"""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from measuring import MODELS, SCRATCH, TARGET, heading, in_turns, row, spread
from onnxruntime import quantization
from PIL import Image

import infermux

ROUNDS, CALLS, TOKENS = 15, 10, 128

Feed = dict[str, Any]


class Calibration:
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def bare(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def photos(name: str) -> list[Feed]:
    pixels = (
        np.asarray(Image.open(path).convert("RGB").resize((224, 224))) for path in sorted(TARGET.glob("photos/*"))
    )
    levels = ((each / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225] for each in pixels)
    return [{name: each.transpose(2, 0, 1)[None].astype(np.float32, order="C")} for each in levels]


def milliseconds(call: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        call()
        began = time.process_time()
        for _ in range(CALLS):
            call()
        return (time.process_time() - began) / CALLS * 1e3

    return measure


def compare(name: str, original: Any, path: Path, feed: Feed) -> None:
    peer, wanted = bare(path), original.run(None, feed)[0]
    with infermux.compile_model(path, "ORT", {"ORT": {"workers": 1, "threads": 1}}) as model:
        calls: list[Callable[[], Any]] = [
            lambda: model(feed),
            lambda: peer.run(None, feed),
            lambda: original.run(None, feed),
        ]
        ours, *others = in_turns(ROUNDS, *map(milliseconds, calls))
        errors = [np.linalg.norm(call()[0] - wanted) / np.linalg.norm(wanted) for call in calls[:2]]
    ratios = [spread([b / a for a, b in zip(ours, theirs, strict=True)]) for theirs in others]
    row(name, *ratios, *(f"{error:.2f}" for error in errors))


def main() -> None:
    logging.disable(logging.WARNING)
    SCRATCH.mkdir(parents=True, exist_ok=True)
    path = SCRATCH / "quantised.onnx"
    heading("weights", "speed over bare", "speed over FP32", "difference from FP32", "the same, bare")
    resnet, minilm = bare(MODELS / "resnet18.onnx"), bare(MODELS / "minilm.onnx")
    images = photos(resnet.get_inputs()[0].name)
    ids = np.random.default_rng(0).integers(1000, 20000, (1, TOKENS))
    sentence = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    for weights, is_reduced in ("8 bits", False), ("`reduce_range`", True):
        options = {"per_channel": True, "reduce_range": is_reduced}
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            MODELS / "resnet18.onnx", path, Calibration(images), activation_type=unsigned, **options
        )
        compare(f"ResNet-18, {weights}", resnet, path, images[0])
        quantization.quantize_dynamic(MODELS / "minilm.onnx", path, **options)
        compare(f"MiniLM, {weights}", minilm, path, sentence)


if __name__ == "__main__":
    main()
