"""Takes a feed as strictly as ONNX Runtime does, and refuses it with the exceptions that its users catch."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays import Array
from .._errors import BadRequestError, Error, UnsupportedError
from .._model import Model
from .._spec import TensorSpec
from . import _original
from ._described import NodeArg


def invalid(message: str) -> Error:
    return _original.catchable(BadRequestError(message), "InvalidArgument")


def _to_array(value: Any, spec: TensorSpec, model: str) -> Array:
    if _original.is_value(value):
        if not _original.is_on_host(value):
            raise UnsupportedError(f'input "{spec.name}" is an OrtValue that is not a tensor in CPU memory')
        value = value.numpy()
    elif isinstance(value, list):
        try:
            value = np.array(value, spec.dtype)
        except (ValueError, TypeError, OverflowError) as why:
            raise _original.catchable(BadRequestError(f'input "{spec.name}": {why}'), "RuntimeError") from None
    if not isinstance(value, np.ndarray):
        error = UnsupportedError(f'input "{spec.name}" must be an array, a list or an OrtValue, not {type(value)}')
        raise _original.catchable(error, "RuntimeError")
    if spec.dtype.hasobject and value.dtype.kind == "O":
        return np.array([item if isinstance(item, bytes) else str(item) for item in value.flat], object).reshape(
            value.shape
        )
    if spec.dtype.hasobject and value.dtype.kind in "UST":
        return value.copy()
    if value.dtype.newbyteorder("=") != spec.dtype:
        wanted = "strings" if spec.dtype.hasobject else spec.dtype
        raise invalid(f'input "{spec.name}" has type {value.dtype}, but {model} takes {wanted}')
    return np.require(value, spec.dtype, ["C", "A", "E"])


def _specs(model: Model) -> dict[str, TensorSpec]:
    return {spec.name: spec for spec in (*model.inputs, *model.optional_inputs)}


def _is_frame(name: str, model: Model) -> bool:
    return model._inputs.find(name) in model._inputs.colors


def snapshot(feed: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """Copies the values that ONNX Runtime would copy, which the caller of `run_async` is then free to change."""
    specs, values = _specs(model), dict(feed)
    for name, value in feed.items():
        if name in specs and isinstance(value, (list, np.ndarray)) and not _is_frame(name, model):
            # The run reports a bad value.
            with contextlib.suppress(Error):
                values[name] = _to_array(value, specs[name], model.name)
    return values


def scalars_with_dimensions(arrays: Mapping[str, Array], model: Model) -> list[str]:
    """The inputs that the model declares as scalars, and that are given as arrays with dimensions."""
    return [name for name, spec in _specs(model).items() if spec.shape == () and name in arrays and arrays[name].ndim]


def check_names(feed: Mapping[str, Any], model: Model) -> None:
    if missing := [spec.name for spec in model.inputs if spec.name not in feed]:
        raise BadRequestError(f"{model.name} needs the inputs {missing}, which are missing from the feed {list(feed)}")


def check(feed: Mapping[str, Any], model: Model, described: Mapping[str, NodeArg]) -> dict[str, Array]:
    """The feed as plain arrays."""
    check_names(feed, model)
    specs, arrays = _specs(model), {}
    for name, value in feed.items():
        # ONNX Runtime skips None, even under a name that the model lacks.
        if value is None and all(spec.name != name for spec in model.inputs):
            continue
        if name not in specs:
            raise invalid(model._inputs.unknown(name))
        if _is_frame(name, model):
            arrays[name] = value
            continue
        arrays[name] = _to_array(value, specs[name], model.name)
        given, wanted = list(arrays[name].shape), described[name].shape
        fits = all(size == dim or not isinstance(dim, int) for size, dim in zip(given, wanted, strict=False))
        if wanted and (len(given) != len(wanted) or not fits):
            raise invalid(f'input "{name}" has shape {given}, but {model.name} takes {wanted}')
    return arrays
