# Written by `make options`, from the declarations in multi/serve/src/setup/options/mod.rs.

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from ._frames import Preprocess

class Keywords(TypedDict, total=False):
    policy: Literal["adaptive", "priority", "round-robin"]
    """How requests are shared among devices."""
    priority: Literal["high", "medium", "low"]
    """Which model goes first when several want the same hardware."""
    hint: Literal["throughput", "latency"]
    """Whether to tune for the most requests a second, or for the quickest answer to each."""
    batching: bool
    """Join waiting requests into batches, and split large ones. The model's rows must be independent."""
    precision: Literal["full", "auto"]
    """With `auto`, also try BF16, FP16 and INT8, and serve with the fastest that stays within the tolerance."""
    tolerance: float | None
    """How far a device's outputs may be from the first device's, as a share of their size."""
    tune: bool
    """Try other engines, precisions and files while the model serves."""
    strict: bool
    """Wait for every named device, and fail if one cannot be used."""
    deadline: float | None
    """How long each request may take from its start, unless it has a deadline of its own. In seconds."""
    max_requests: int | None
    """How many requests may exist at once."""
    dequantize: bool
    """Take and give `float32` where the model's inputs and outputs are quantised integers."""
    cache_dir: str | os.PathLike[str] | None
    """Where devices may keep what they build, and where the choice among engines is remembered."""
    alternatives: Sequence[str | os.PathLike[str]] | None
    """Another file of the same model, such as a quantised one, to try within the tolerance."""
    outputs: Sequence[str] | None
    """Keep only these outputs of the model, and compute nothing for the others."""
    bind: Mapping[str, str] | None
    """Pair a tensor of one file with a tensor of another, where names and shapes do not settle it."""
    shapes: Mapping[str, Sequence[int]] | None
    """Fix the shapes of dynamic inputs, as in `ids[1,128],mask[1,128]`."""
    preprocess: Mapping[str, str | Preprocess] | str | Preprocess | None
    """Let an input take a camera's frames."""
