"""A model's inputs, outputs and metadata, as ONNX Runtime describes them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

Shape = list[int | str | None]

_ELEMENTS = {"float32": "float", "float64": "double"}


def name_of(path: str | None) -> str:
    return Path(path).name if path else "a model from bytes"


class NodeArg:
    """An input or an output. `infer` gives ONNX Runtime's own, which is asked only for what the file leaves open."""

    def __init__(
        self, name: str, dtype: str, shape: list[int | str] | None, infer: Callable[[str], Any] = lambda name: None
    ) -> None:
        self.name, self._dtype, self._infer = name, dtype, infer
        self._stated: Shape | None = None if shape is None else [None if size == "" else size for size in shape]

    @cached_property
    def type(self) -> str:
        if self._dtype == "nested" and (inferred := self._infer(self.name)):
            return str(inferred.type)
        return f"tensor({_ELEMENTS.get(self._dtype, self._dtype)})"

    @property
    def shape(self) -> Shape:
        is_open = self._stated is None or not all(isinstance(size, int) for size in self._stated)
        inferred = self._infer(self.name) if is_open else None
        return list(inferred.shape if inferred else self._stated or [])

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)
