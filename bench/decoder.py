#!/usr/bin/env python3
"""Measure 30 tokens from a decoder with a cache of keys and values, beside ONNX Runtime's Python package."""

import sys
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

import onnxruntime
from measuring import CORES, MODELS, ROOT, heading, in_turns, row, spread
from tokenizers import Tokenizer

import infermux

sys.path.append(str(ROOT / "samples" / "python"))
from generate import TOKENS, generate

ROUNDS = 11


class Bare:
    """ONNX Runtime, as the sample calls a model."""

    def __init__(self, like: infermux.Model) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES
        self.session, self.inputs = onnxruntime.InferenceSession(MODELS / "gpt2.onnx", options), like.inputs

    def __call__(self, inputs: Sequence[Any]) -> dict[int, Any]:
        return dict(
            enumerate(self.session.run(None, {spec.name: it for spec, it in zip(self.inputs, inputs, strict=True)}))
        )


def main() -> None:
    prompt = Tokenizer.from_file(str(MODELS / "gpt2-tokenizer.json")).compile().encode("The capital of France is").ids
    texts = set()

    def seconds(model: Any) -> float:
        # The other's threads spin for a while.
        time.sleep(0.1)
        start = time.perf_counter()
        texts.add(tuple(islice(generate(model, prompt), TOKENS)))
        return time.perf_counter() - start

    with infermux.compile_model(MODELS / "gpt2.onnx", cache_dir="/dev/null") as model:
        bare = Bare(model)
        ours, theirs = in_turns(ROUNDS, lambda: seconds(model), lambda: seconds(bare))
        copied = model.stats().copied_bytes // ROUNDS
    assert len(texts) == 1, "the tokens differ"
    heading("30 tokens of DistilGPT2", "seconds", "ONNX Runtime", "speed over it", "bytes copied")
    row(
        "plain `MULTI`",
        spread(ours),
        spread(theirs),
        spread([b / a for a, b in zip(ours, theirs, strict=True)]),
        copied,
    )


if __name__ == "__main__":
    main()
