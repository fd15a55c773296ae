"""The nine models of `make bench`, and real inputs for them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from measuring import MODELS, ROOT, SCRATCH, TARGET
from PIL import Image
from tokenizers import Tokenizer

Feed = dict[str, np.ndarray[Any, Any]]
Random = np.random.Generator


def photo(random: Random) -> Feed:
    """A crop of one of the demo's photos, as ImageNet's models take it."""
    image = Image.open(random.choice(sorted(map(str, (TARGET / "photos").iterdir())))).convert("RGB")
    side = min(image.size) * random.uniform(0.6, 1)
    left, top = (random.uniform(0, size - side) for size in image.size)
    pixels = np.asarray(image.resize((224, 224), box=(left, top, left + side, top + side))) / 255
    normalised = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"input": np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], np.float32)}


@cache
def licence_tokens() -> list[int]:
    tokenizer = Tokenizer.from_file(str(MODELS / "minilm-tokenizer.json"))
    tokenizer.truncation = tokenizer.padding = None
    return list(tokenizer.compile().encode((ROOT / "LICENSE").read_text()).ids)


def sentence(length: int, random: Random) -> Feed:
    """So many tokens from the text of the Apache licence."""
    first, *words, last = licence_tokens()
    start = random.integers(len(words) - length)
    ids = np.array([[first, *words[start : start + length - 2], last]], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def noise(random: Random) -> Feed:
    return {"input_features": random.uniform(-0.5, 1, (1, 80, 3000)).astype(np.float32)}


def phonemes(random: Random) -> Feed:
    return {
        "input": random.integers(64, size=(1, 40)),
        "input_lengths": np.array([40]),
        "scales": np.full(3, 0.8, "f4"),
    }


@dataclass(frozen=True)
class Subject:
    name: str
    file: Path
    make_input: Callable[[Random], Feed]
    # How a person would quantise it: `static`, `dynamic`, or not at all.
    quantised: str = ""
    is_classifier: bool = False
    is_random: bool = False
    # The only one that is read, where it has others.
    output: str = ""

    def feeds(self, seed: int, count: int) -> list[Feed]:
        random = np.random.default_rng(seed)
        return [self.make_input(random) for _ in range(count)]

    def inputs(self) -> list[str]:
        """One request, as the contenders take it."""
        SCRATCH.mkdir(parents=True, exist_ok=True)
        described = []
        for name, array in self.feeds(0, 1)[0].items():
            array.tofile(path := SCRATCH / f"{name}.raw")
            described.append(
                f"{name}:{'f32' if array.dtype.kind == 'f' else 'i64'}:{'x'.join(map(str, array.shape))}:@{path}"
            )
        return described

    def inputs_by_formula(self) -> list[str]:
        """The same shapes, for the contender that reads no file. An input that holds one value keeps that."""
        values = (np.unique(array) for array in self.feeds(0, 1)[0].values())
        pairs = zip(self.inputs(), values, strict=True)
        return [text.partition(":@")[0] + (f":{value[0]}" if len(value) == 1 else "") for text, value in pairs]

    def options(self) -> dict[str, object]:
        return {"outputs": self.output} if self.output else {}


SUBJECTS = [
    Subject("ResNet-18", MODELS / "resnet18.onnx", photo, "static", is_classifier=True),
    Subject("ResNet-50", MODELS / "resnet50.onnx", photo, "static", is_classifier=True),
    Subject("MobileNetV3 small", MODELS / "mobilenet.onnx", photo, "static", is_classifier=True),
    Subject("DINOv2 small", MODELS / "dino.onnx", photo, "dynamic"),
    Subject("MiniLM, 128 tokens", MODELS / "minilm.onnx", partial(sentence, 128), "dynamic"),
    Subject("MiniLM, 16 tokens", MODELS / "minilm.onnx", partial(sentence, 16), "dynamic"),
    Subject("MiniLM in INT8, 16 tokens", MODELS / "minilm_int8.onnx", partial(sentence, 16)),
    Subject("Whisper tiny's encoder", MODELS / "whisper.onnx", noise, "dynamic", output="last_hidden_state"),
    Subject("Piper, 40 phonemes", MODELS / "piper.onnx", phonemes, is_random=True),
]


def named(words: list[str]) -> list[Subject]:
    """Those whose names have one of these words, or all."""
    return [subject for subject in SUBJECTS if not words or any(word in subject.name for word in words)]
