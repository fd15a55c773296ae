"""NumPy arrays over infermux's memory, and the application's arrays fitted to a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import BadRequestError
from ._spec import TensorSpec

Array = NDArray[Any]


class _Memory:
    """An array's base. It offers no buffer, so NumPy lets nobody make a read-only array over it writable again."""

    __slots__ = ("__array_interface__", "output", "owner")
    __array_interface__: dict[str, object]
    owner: Any
    # Its place among the outputs, if the owner is an answer.
    output: int | None


def view(owner: object, address: int, shape: Sequence[int], dtype: np.dtype[Any], output: int | None = None) -> Array:
    """An array over memory that is valid while `owner` lives."""
    memory = _Memory()
    memory.owner, memory.output = owner, output
    memory.__array_interface__ = {"version": 3, "data": (address, False), "shape": tuple(shape), "typestr": dtype.str}
    array = np.asarray(memory)
    # bfloat16 has no type string. A second view would leave the first one writable.
    if dtype.kind == "V":
        array.dtype = dtype  # type: ignore[misc]
    return array


def output_under(array: Array) -> tuple[Any, int] | None:
    """The answer and the place of the output that an array is, if it is one as the result gave it."""
    memory: Any = array.base
    if type(memory) is not _Memory or memory.output is None or not array.flags.c_contiguous:
        return None
    return (memory.owner, memory.output) if array.dtype.str == memory.__array_interface__["typestr"] else None


def _kind(dtype: np.dtype[Any]) -> str:
    return "f" if dtype.name == "bfloat16" else {"u": "i", "U": "O", "S": "O", "T": "O"}.get(dtype.kind, dtype.kind)


def _is_typed(value: Any) -> bool:
    """Python's own numbers have no type to keep, but a list of arrays has."""
    if isinstance(value, (list, tuple)):
        return bool(value) and _is_typed(value[0])
    return not isinstance(value, (int, float))


def fit(value: Any, spec: TensorSpec, model: str) -> Array:
    """`value` as an array of the input's type, as far as that changes no element's meaning."""
    is_typed = _is_typed(value)
    try:
        needs_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        # Left to itself, NumPy would make text of a number among strings.
        dtype = object if spec.dtype.hasobject and isinstance(value, (list, tuple)) else None
        array = np.from_dlpack(value) if needs_dlpack else np.asarray(value, dtype)
    except (ValueError, TypeError, BufferError, RuntimeError) as why:
        raise BadRequestError(f'input "{spec.name}" is not an array: {why}') from None
    if array.dtype == spec.dtype:
        return array
    given, wanted = _kind(array.dtype), _kind(spec.dtype)
    mismatch = (
        f'input "{spec.name}" has type {array.dtype}, but {model} takes {"strings" if wanted == "O" else spec.dtype}'
    )
    if given != wanted and (is_typed or array.size > 0 and (given, wanted) != ("i", "f")):
        raise BadRequestError(mismatch)
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype)
    if wanted != "O" and not np.can_cast(array.dtype, spec.dtype):
        changed = np.isfinite(array) != np.isfinite(converted) if wanted == "f" else array != converted
        if changed.any():
            raise BadRequestError(f"{mismatch}, and the value {array[changed].flat[0]} does not fit")
    return converted


def batched(shape: tuple[int, ...], spec: TensorSpec) -> tuple[int, ...]:
    """Adds a batch dimension of 1, if only that is missing."""
    wanted = spec.shape
    if wanted is None or len(wanted) != len(shape) + 1:
        return shape
    fits = all(isinstance(dim, str) or dim == size for dim, size in zip(wanted, (1, *shape), strict=True))
    return (1, *shape) if fits else shape


def strings(array: Array, spec: TensorSpec) -> list[str]:
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
        for text in texts:
            str.encode(text)
    except (TypeError, UnicodeError):
        raise BadRequestError(f'input "{spec.name}" holds something that is not Unicode text') from None
    return texts
