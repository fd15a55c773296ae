"""ONNX Runtime's own package, where it is installed: its exceptions, its values, and sessions of its own."""

import functools
import importlib
import os
from typing import Any

import numpy as np

from .._arrays import Array, view
from .._errors import Error, UnsupportedError
from . import _their_class

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    package: Any = importlib.import_module("onnxruntime")
    native: Any = importlib.import_module("onnxruntime.capi._pybind_state")
except ImportError:
    package = native = None

# What ONNX Runtime raises for each kind of error. It gives a node's failure one of several codes.
_CAUGHT_AS = {
    "BadConfigError": ("InvalidArgument", "Fail"),
    "BadModelError": ("InvalidProtobuf", "InvalidGraph", "InvalidArgument", "Fail"),
    "BadRequestError": ("Fail", "InvalidArgument", "RuntimeException"),
    "UnsupportedError": ("NotImplemented", "InvalidGraph", "InvalidArgument", "RuntimeException", "Fail"),
    "LostError": ("EPFail", "RuntimeException", "Fail"),
    "TransientError": ("RuntimeException", "EPFail", "Fail"),
}


def catchable(error: Error, *names: str) -> Error:
    """The same error, which is also ONNX Runtime's exceptions of these names, or else those that go with its kind."""
    kind, already = getattr(error, "_made_of", (type(error), ()))
    more = names or _CAUGHT_AS.get(kind.__name__, ("Fail",))
    return _make(kind, tuple(dict.fromkeys(already + more)), str(error))


def _make(kind: Any, names: tuple[str, ...], message: str) -> Error:
    return _class_of(kind, names)(message)


@functools.cache
def _class_of(kind: type[Error], names: tuple[str, ...]) -> type[Error]:
    found = (RuntimeError if name == "RuntimeError" else getattr(native, name, None) for name in names)
    bases = [base for base in found if base and not issubclass(kind, base)]
    members = {
        "__module__": "infermux",
        "__reduce__": lambda self: (_make, (kind, names, str(self))),
        "_made_of": (kind, names),
    }
    return type(kind.__name__, (kind, *bases), members) if bases else kind


def require(purpose: str) -> Any:
    if package is None:
        raise UnsupportedError(f"{purpose} needs ONNX Runtime's package: pip install onnxruntime")
    return package


def open_session(*arguments: Any, **keywords: Any) -> Any:
    """A session that ONNX Runtime itself serves, even after `install`."""
    theirs = _their_class.class_in(require("this call"))
    session = theirs.__new__(theirs)
    (_their_class.original_init or theirs.__init__)(session, *arguments, **keywords)
    return session


def is_value(value: object) -> bool:
    return package is not None and isinstance(value, package.OrtValue)


def is_on_host(value: Any) -> bool:
    return bool(value.is_tensor() and value.device_name() == "cpu")


def to_value(array: Any) -> Any:
    """An `OrtValue` with memory of its own: one over an array does not keep it alive for its own views."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise UnsupportedError("infermux cannot return strings, a sequence or a map as an OrtValue")
    value = require("an OrtValue").OrtValue.ortvalue_from_shape_and_type(list(array.shape), array.dtype.type)
    if array.size:
        memory_of(value, array.dtype)[...] = array
    return value


def memory_of(value: Any, dtype: np.dtype[Any]) -> Array:
    return view(value, value.data_ptr(), value.shape(), dtype)
