"""ONNX Runtime's session class, which `install` changes in place."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

# Its `__init__` from before `install`, once that has changed it.
original_init: Callable[..., None] | None = None


def class_in(onnxruntime: ModuleType) -> Any:
    """From where it is defined, since programs bind the package's name for it to wrappers of their own."""
    return onnxruntime.capi.onnxruntime_inference_collection.InferenceSession
