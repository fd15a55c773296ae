"""From a detector's outputs to a list of objects."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import BadConfigError, BadRequestError
from ._result import Result

Format = Literal["yolo", "yolov5", "yolox", "end2end", "detr", "rtdetr"]
Rows = NDArray[np.float32]
Outputs = Result | NDArray[Any] | Sequence[NDArray[Any]] | Mapping[str, NDArray[Any]]

# An array, the name of its type, and its scale and zero point if it is quantised.
Output = tuple[NDArray[Any], str, tuple[float, int] | None]


def _described(value: Any, steps: tuple[float, int] | None) -> Output:
    if not isinstance(value, np.ndarray):
        raise BadRequestError(f"detections takes a Result or NumPy arrays, not {type(value).__name__}")
    array: NDArray[Any] = np.require(value, value.dtype.newbyteorder("="), ["C", "A"])
    return array, array.dtype.name, steps


def _picture(outputs: list[Output], index: int) -> list[Output]:
    """One picture's part of each table, so that a loop over a batch decodes each picture once."""
    count = next((len(array) if array.ndim == 3 else 1 for array, *_ in outputs if array.ndim in (2, 3)), 1)
    if not -count <= index < count:
        raise BadRequestError(f"there is no picture {index} in a batch of {count}")
    first = index % count
    return [(array[first : first + 1] if array.ndim == 3 else array, name, steps) for array, name, steps in outputs]


@overload
def detections(
    result: Outputs, format: Format = ..., score: float = ..., iou: float = ..., *, size: Sequence[int] | None = ...
) -> Any: ...
@overload
def detections(
    result: Outputs,
    format: Format = ...,
    score: float = ...,
    iou: float = ...,
    *,
    index: int,
    size: Sequence[int] | None = ...,
) -> Rows: ...
def detections(
    result: Outputs,
    format: Format = "yolo",
    score: float = 0.25,
    iou: float = 0.45,
    *,
    index: int | None = None,
    size: Sequence[int] | None = None,
) -> Rows | list[Rows]:
    """The objects that a detector found: a row of left, top, right, bottom, score and class for each, best first.

    The boxes are in the frame's pixels if the input was a frame, and otherwise in the input's, as they are for bare
    arrays. A batch of several pictures gives a list, with an array for each.

    Args:
        result: A `Result`, or the model's outputs as an array, a list or a dict.
        format: How the model lays out its boxes. `yolo` is YOLOv8 and later.
        score: Only boxes with a higher score are kept.
        iou: A box is dropped if it overlaps a better one of its class by more than this, as intersection over union.
        index: Which picture of a batch to return. With it, the answer is always one array.
        size: The height and width of the model's input, where neither a frame nor the model tells it.
    """
    if size is not None and (
        np.shape(size) != (2,) or not all(isinstance(n, int | np.integer) and n > 0 for n in size)
    ):
        raise BadConfigError(f"size is a height and a width in pixels, not {size!r}")
    placement = None
    shapes: Sequence[Sequence[int]] = ()
    if isinstance(result, Result):
        placement, shapes = result.placement, result._ports.input_shapes
        steps = [None if it.scale is None else (it.scale, it.zero_point or 0) for it in result._ports.specs]
        outputs = list(map(_described, result.values(), steps))
    else:
        values: Any = result.values() if isinstance(result, Mapping) else result
        outputs = [_described(it, None) for it in (values if isinstance(result, Mapping | list | tuple) else [result])]
    if index is not None:
        outputs = _picture(outputs, index)
    size = placement.input[::-1] if placement else size
    each: list[Rows] = _native.detections(outputs, format, score, iou, size, shapes)
    if placement:
        for rows in each:
            rows[:, :4] = placement.to_frame(rows[:, :4])
    return each[0] if len(each) == 1 else each
