"""Tensors in a GPU's own memory, such as PyTorch's and CuPy's."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _native
from ._errors import LostError, UnsupportedError

# DLPack's numbers for CUDA's memory, and for memory that the CPU can read: its own, and pinned by CUDA or ROCm.
_CUDA, _CUDA_MANAGED = 2, 13
_ON_HOST = (1, 3, 11)
_NO_STREAM, _LEGACY_STREAM = -1, 1
_STREAM_NON_BLOCKING = 1
_EVENT_DISABLE_TIMING = 2


class _UnknownDeviceError(UnsupportedError, BufferError):
    """DLPack's consumers expect the second."""


class DeviceTensor:
    """An output that was left in a device's memory. Pass it to `torch.from_dlpack`, or to another model."""

    def __init__(self, handle: _native.DeviceTensor, dtype: np.dtype[Any]) -> None:
        self._handle = handle
        self.dtype = dtype
        self.shape = tuple(handle.shape())

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        kind, index = self.__dlpack_device__()
        if dl_device == (_ON_HOST[0], 0) and kind == _CUDA and copy is not False:
            versions: dict[str, Any] = {"max_version": max_version} if max_version else {}
            return self._download(index).__dlpack__(**versions)
        if copy or dl_device not in (None, (kind, index)):
            raise BufferError("a tensor in a device's memory can only be shared on that device, or copied to the CPU")
        # The request has ended, so no stream has anything to wait for.
        if kind != _CUDA or stream == _NO_STREAM:
            return self._handle.to_capsule(0, 0)
        return self._handle.to_capsule(_primary_context(index).value or 0, stream or _LEGACY_STREAM)

    def _download(self, index: int) -> np.ndarray[Any, Any]:
        array, stream = np.empty(self.shape, self.dtype), ctypes.c_void_p()
        if array.size:
            places = ctypes.c_void_p(array.ctypes.data), ctypes.c_uint64(self._handle.address())
            with _on_device(index):
                _cuda("cuStreamCreate", ctypes.byref(stream), _STREAM_NON_BLOCKING)
                try:
                    _cuda("cuMemcpyDtoHAsync_v2", *places, ctypes.c_size_t(array.nbytes), stream)
                    _cuda("cuStreamSynchronize", stream)
                finally:
                    _cuda("cuStreamDestroy_v2", stream)
        return array

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._handle.location()

    def __repr__(self) -> str:
        return f"<DeviceTensor {self.dtype} {list(self.shape)}>"


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as why:
        raise UnsupportedError(f"a CUDA tensor needs the CUDA driver: {why}") from None


def _cuda(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        raise LostError(f"{function} failed with CUDA error {status}")


@functools.cache
def _primary_context(index: int) -> ctypes.c_void_p:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _cuda("cuInit", 0)
    _cuda("cuDeviceGet", ctypes.byref(device), index)
    _cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextlib.contextmanager
def _on_device(index: int) -> Iterator[None]:
    _cuda("cuCtxPushCurrent_v2", _primary_context(index))
    try:
        yield
    finally:
        _cuda("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


@functools.cache
def _stream(index: int) -> ctypes.c_void_p:
    """It does nothing but wait for producers. The default stream would hold up all the others."""
    stream = ctypes.c_void_p()
    with _on_device(index):
        _cuda("cuStreamCreate", ctypes.byref(stream), _STREAM_NON_BLOCKING)
    return stream


def _destroy(index: int, event: ctypes.c_void_p) -> None:
    with contextlib.suppress(LostError), _on_device(index):
        _cuda("cuEventDestroy_v2", event)


class _Event:
    """Marks what a device's `_stream` has been told to wait for so far."""

    def __init__(self, index: int) -> None:
        self.handle = ctypes.c_void_p()
        with _on_device(index):
            _cuda("cuEventCreate", ctypes.byref(self.handle), _EVENT_DISABLE_TIMING)
            weakref.finalize(self, _destroy, index, self.handle).atexit = False
            _cuda("cuEventRecord", self.handle, _stream(index))


def on_device(value: Any) -> _native.DeviceTensor | None:
    """`value` where it lies, unless the CPU can read it."""
    if isinstance(value, DeviceTensor):
        return value._handle
    kind, index = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (_ON_HOST[0], 0)
    if kind in _ON_HOST:
        return None
    if kind not in (_CUDA, _CUDA_MANAGED):
        raise _UnknownDeviceError(
            f"a tensor on a device of DLPack type {int(kind)} must be moved to the CPU or to CUDA"
        )
    # The producer makes our stream wait for its own work, and the device waits for the event after that.
    try:
        capsule = value.__dlpack__(stream=_stream(index).value, max_version=(1, 0))
    except TypeError:
        capsule = value.__dlpack__(stream=_stream(index).value)
    event = _Event(index)
    return _native.DeviceTensor(capsule, event.handle.value or 0, event)
