"""Generates text with a decoder. Each step's cache of keys and values is the next step's input, and is never copied.

usage: generate.py MODEL TOKENIZER PROMPT

`make decoder` writes target/models/gpt2.onnx and gpt2-tokenizer.json. It needs `tokenizers` 1.0 or later.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from tokenizers import Tokenizer

import infermux

TOKENS = 30


def generate(model: infermux.Model, prompt: Sequence[int]) -> Iterator[int]:
    """Yields the likeliest next token, for as long as it is asked."""
    # Before the first step, each cache holds no tokens.
    shapes = ([size if isinstance(size, int) else 0 for size in spec.shape or ()] for spec in model.inputs[1:])
    caches = [np.zeros(shape, np.float32) for shape in shapes]
    tokens = list(prompt)
    while True:
        logits, *caches = model([np.array([tokens]), *caches]).values()
        tokens = [int(logits.argmax())]
        yield tokens[0]


def main(path: str, tokenizer_path: str, prompt: str) -> None:
    tokenizer = Tokenizer.from_file(tokenizer_path).compile()
    with infermux.compile_model(path) as model:
        print(prompt, end="")
        for token in islice(generate(model, tokenizer.encode(prompt).ids), TOKENS):
            print(tokenizer.decode([token]), end="", flush=True)
        print(f"\n\n{model.stats().copied_bytes} bytes were copied: only the tokens")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
