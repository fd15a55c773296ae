"""What a plugin says of its devices and models. Each class checks itself, so a mistake is raised on its own line."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ._places import caller

# NumPy's names, and the host's.
DTYPES = {f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
DTYPES |= {"float16": "F16", "float32": "F32", "float64": "F64", "bool": "Bool"}
KINDS = ("cpu", "gpu", "npu", "dla", "fpga")
PRECISIONS = ("fp32", "tf32", "bf16", "fp16", "int8")
MOST_DIMENSIONS = 8
MOST_WORKERS = 1024

Run = Callable[..., Sequence[Any]]


def expect_among(what: str, value: str | None, known: Iterable[str]) -> None:
    if value is not None and value not in known:
        raise ValueError(f"{what} cannot be {value!r}: it must be one of {', '.join(known)}")


@dataclass
class Device:
    """One device, with a line that describes it.

    `hardware` is `cpu` or a PCI address. Of the devices with the same `hardware`, infermux uses only the fastest. A
    device with no `hardware` runs alongside all the others. `precisions` are the values that the device's setting
    `precision` accepts.
    """

    description: str
    _: KW_ONLY
    kind: Literal["cpu", "gpu", "npu", "dla", "fpga"] | None = None
    hardware: str | None = None
    engine: str | None = None
    precisions: Sequence[str] = ()

    def __post_init__(self) -> None:
        expect_among("kind", self.kind, KINDS)
        for precision in self.precisions:
            expect_among("a precision", precision, PRECISIONS)
        if self.hardware is not None and not re.fullmatch(r"cpu|[\da-f]{4,}(:[\da-f]{2}){2}\.[\da-f]", self.hardware):
            raise ValueError(
                f"hardware cannot be {self.hardware!r}: it must be cpu, or a PCI address such as 0000:01:00.0"
            )


@dataclass
class Tensor:
    """An input or an output of a model.

    Write a dynamic size as `None` or as a name. A `shape` of `None` allows any shape. With a `scale`, each 8-bit
    integer stands for `(element - zero_point) * scale`. infermux converts quantised tensors, and tensors whose `layout`
    is `nhwc`, to and from the tensors of the model's other files.
    """

    name: str
    dtype: Any
    shape: Sequence[int | str | None] | None
    _: KW_ONLY
    scale: float | None = None
    zero_point: int = 0
    layout: Literal["nchw", "nhwc"] | None = None

    def __post_init__(self) -> None:
        self.dtype = np.dtype(self.dtype).newbyteorder("=")
        expect_among(f"the type of {self.name!r}", self.dtype.name, DTYPES)
        expect_among("layout", self.layout, ("nchw", "nhwc"))
        if self.shape is not None:
            self.shape = [
                size if size is None or isinstance(size, str) else operator.index(size) for size in self.shape
            ]
            if len(self.shape) > MOST_DIMENSIONS or any(isinstance(size, int) and size < 0 for size in self.shape):
                raise ValueError(
                    f"{self.name!r} cannot have the shape {self.shape}: give up to 8 sizes, using None if dynamic"
                )
        if self.scale is not None and not (0 < self.scale < math.inf and self.dtype.name in ("int8", "uint8")):
            raise ValueError(
                f"{self.name!r} is {self.dtype} with a scale of {self.scale}: "
                "a scale is only for int8 and uint8, and must be above 0"
            )


@dataclass(kw_only=True)
class Model:
    """A loaded model. `run` gets a read-only array for each input, and returns a list with an array for each output.

    The input arrays are the application's own buffers, so do not keep them. `workers` threads call `run` concurrently.
    If each worker needs its own state, give `create_worker` instead of `run`. It is called on each worker's thread, and
    returns that worker's `run`.

    `precision` is the narrowest type that the model computes in. infermux allows for that type's rounding when it
    compares answers.
    """

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    run: Run | None = None
    create_worker: Callable[[], Run] | None = None
    workers: int = 1
    precision: Literal["fp32", "tf32", "bf16", "fp16", "int8"] | None = None
    notes: str = ""
    _place: str = field(default_factory=caller, init=False, repr=False)

    def __post_init__(self) -> None:
        self.inputs, self.outputs, self.workers = list(self.inputs), list(self.outputs), operator.index(self.workers)
        for tensors in (self.inputs, self.outputs):
            if not all(isinstance(tensor, Tensor) for tensor in tensors):
                raise TypeError("inputs and outputs must be lists of plugin.Tensor")
            if len({tensor.name for tensor in tensors}) < len(tensors):
                raise ValueError(f"two of {[tensor.name for tensor in tensors]} have the same name")
        if callable(self.run) == callable(self.create_worker):
            raise TypeError("a Model needs one function: run, or create_worker")
        if not 1 <= self.workers <= MOST_WORKERS:
            raise ValueError(f"workers cannot be {self.workers}: it must be from 1 to {MOST_WORKERS}")
        expect_among("precision", self.precision, PRECISIONS)


class Settings(dict[str, str]):
    """The user's settings for this device, as a dict of strings. The attributes hold the model's options."""

    hint: Literal["throughput", "latency"] = "throughput"
    workers: int | None = None
    """The number of workers, if the user has set it. It overrides the number that the model declares."""
    cache_dir: Path | None = None
    shapes: Mapping[str, Sequence[int]] = {}
    """The shapes that the user has fixed for dynamic inputs, by name. An empty name means every dynamic input."""
