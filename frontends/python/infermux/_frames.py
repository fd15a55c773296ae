"""Inputs that take a camera's frames."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import BadConfigError, BadRequestError

_CHANNELS = {"rgb": 3, "bgr": 3, "gray": 1, "grey": 1, "nv12": 1, "i420": 1}
_DLPACK_CPU = 1


@dataclass(frozen=True)
class Preprocess:
    """How an input is made from a frame. Each value is `(pixel * scale - mean) / std`.

    Args:
        preset: `imagenet`, `letterbox`, `unit` or `raw`, which the others change.
        resize: `stretch`, which is the default, `letterbox`, or `crop` for the centre.
        size: The input's height and width, where the model leaves them open.
        mean: One number, or three for red, green and blue.
        std: Likewise.
        scale: By default 1/255, or 1 for an input of plain integers.
        color: The frame's format.
        matrix: The colours of `nv12` and `i420`. By default a frame of HD size is `bt709`, and a smaller one `bt601`.
        full_range: Whether the Y of those formats goes from 0 to 255, as in JPEG, and not from 16 to 235.
        order: The order in which the model wants its channels. The default is `rgb`.
        filter: `antialias`, the default, is Pillow's bilinear. `linear` is OpenCV's, which detectors are trained with.
    """

    preset: Literal["imagenet", "letterbox", "unit", "raw"] | None = None
    _: KW_ONLY
    resize: Literal["stretch", "letterbox", "crop"] | None = None
    size: int | Sequence[int] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    scale: float | None = None
    color: Literal["rgb", "bgr", "gray", "nv12", "i420"] = "rgb"
    matrix: Literal["bt601", "bt709"] | None = None
    full_range: bool | None = None
    order: Literal["rgb", "bgr"] | None = None
    filter: Literal["antialias", "linear"] | None = None

    def __post_init__(self) -> None:
        if self.color not in _CHANNELS:
            raise BadConfigError(f"there is no color {self.color!r}: choose rgb, bgr, gray, nv12 or i420")

    def _text(self) -> str:
        keys = ("resize", "filter", "size", "scale", "mean", "std", "matrix", "full_range", "order")
        given = {key: getattr(self, key) for key in keys}
        changes = [
            f"{key}={('x' if key == 'size' else ':').join(map(str, np.ravel(value).tolist()))}"
            for key, value in given.items()
            if value is not None
        ]
        return ",".join(["resize=stretch" if self.preset is None else str(self.preset), *changes])


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a frame lay in an input: `input = frame * scale + offset`, in pixels. Each pair is across, and then down.

    `frame` and `input` are their widths and heights.
    """

    scale: tuple[float, float]
    offset: tuple[float, float]
    frame: tuple[int, int]
    input: tuple[int, int]

    def to_frame(self, boxes: ArrayLike) -> NDArray[np.float64]:
        """Maps `left, top, right, bottom`, or `x, y`, from the input's pixels to the frame's, and within its edges."""
        given = np.asarray(boxes, np.float64)
        if given.shape[-1:] not in ((2,), (4,)):
            raise BadRequestError(
                f"the last axis must be 4 for boxes or 2 for points, but the shape is {list(given.shape)}"
            )
        points = (given.reshape(-1, 2) - self.offset) / self.scale
        return np.clip(points, 0, self.frame).reshape(given.shape)


def _bytes_of(value: Any, name: str) -> NDArray[np.uint8]:
    if type(value) is not np.ndarray:
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise BadRequestError(f'input "{name}" takes frames in CPU memory, not in device memory')
        if getattr(value, "mode", None) in ("P", "YCbCr", "HSV", "LAB"):
            raise BadRequestError(f'input "{name}" cannot take a picture in the mode {value.mode}: convert it to RGB')
        if isinstance(value, (list, tuple)):
            raise BadRequestError(f'input "{name}" takes one frame, as an array of uint8, not a {type(value).__name__}')
    array = np.asarray(value)
    if array.dtype != np.uint8:
        kind = type(value).__name__ if array.dtype.kind in "OSU" else array.dtype
        raise BadRequestError(f'input "{name}" takes frames, which are arrays of uint8, not {kind}')
    return array


def _plane(value: Any, channels: int, color: str, name: str) -> NDArray[np.uint8]:
    array = _bytes_of(value, name)
    plane = array[..., None] if array.ndim == 2 else array
    if plane.ndim != 3 or plane.shape[2] != channels:
        wanted = f"height by width by {channels} channels" if channels > 1 else "height by width, with one channel"
        raise BadRequestError(f'input "{name}" takes {color} frames, which are {wanted}, not {list(array.shape)}')
    return plane


def _split(whole: NDArray[np.uint8], color: str, name: str) -> list[NDArray[np.uint8]]:
    """The planes of a YUV frame that is one array."""
    if len(whole) % 3:
        raise BadRequestError(
            f'input "{name}" takes {color.upper()}, which has 3/2 as many rows as its even height, not {len(whole)}'
        )
    luma, chroma = whole[: len(whole) // 3 * 2, :, 0], whole[len(whole) // 3 * 2 :, :, 0]
    if color == "nv12" or luma.shape[1] % 2:
        return [luma, chroma]
    return [luma, *chroma.reshape(2, len(chroma), luma.shape[1] // 2)]


def planes(value: Any, color: str, name: str) -> list[NDArray[np.uint8]]:
    """Views of a frame that are height by width by channels. NV12 has two, and I420 three."""
    if color not in ("nv12", "i420"):
        return [_plane(value, _CHANNELS[color], color, name)]
    is_split = isinstance(value, (list, tuple)) and len(value) == (2 if color == "nv12" else 3)
    first, *others = value if is_split else _split(_plane(value, 1, color, name), color, name)
    height, width, _ = (luma := _plane(first, 1, color, name)).shape
    if height % 2 or width % 2:
        raise BadRequestError(
            f'input "{name}" is {width} x {height}, but {color.upper()} must have an even width and height'
        )
    if color == "i420":
        return [luma, *(_plane(other, 1, color, name) for other in others)]
    chroma = _bytes_of(others[0], name)
    if chroma.shape not in ((height // 2, width), (height // 2, width // 2, 2)):
        raise BadRequestError(
            f'input "{name}" is NV12 of {width} x {height}, and cannot have UV of {list(chroma.shape)}'
        )
    return [luma, chroma.reshape(height // 2, width // 2, 2)]
