"""Run on the stand-in CUDA driver by test_cuda.py, with the path of a model that negates float32 [1, 8]."""

import ctypes
import gc
import sys
import weakref
from ctypes import byref, c_int32, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest

import infermux
from infermux._dlpack import _cuda, _on_device

PORTABLE_AND_MAPPED = 3

capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def made(function, kind, *arguments):
    handle = kind()
    _cuda(function, byref(handle), *arguments)
    return handle


class LateTensor:
    """As PyTorch's: its stream fills it some time after it is made. NumPy makes its capsule, which it then moves."""

    def __init__(self, array, is_old=False, kind=2):
        self.array, self.is_old, self.kind = array, is_old, kind
        size = c_size_t(array.nbytes)
        with _on_device(0):
            self.address, pinned = (
                made("cuMemAlloc_v2", c_uint64, size),
                made("cuMemHostAlloc", c_void_p, size, PORTABLE_AND_MAPPED),
            )
            ctypes.memmove(pinned, array.tobytes(), size)
            stream, self.filled = made("cuStreamCreate", c_void_p, 1), made("cuEventCreate", c_void_p, 2)
            _cuda("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, c_void_p(100_000))
            _cuda("cuMemcpyHtoDAsync_v2", self.address, pinned, size, stream)
            _cuda("cuEventRecord", self.filled, stream)

    def __dlpack_device__(self):
        return self.kind, 0

    def __dlpack__(self, *, stream, **options):
        if self.is_old and options:
            raise TypeError("no such keyword")
        with _on_device(0):
            _cuda("cuStreamWaitEvent", c_void_p(stream), self.filled, 0)
        capsule = self.array.__dlpack__(**options)
        tensor = (
            capsule_pointer(capsule, b"dltensor_versioned") + 32 if options else capsule_pointer(capsule, b"dltensor")
        )
        c_uint64.from_address(tensor).value, c_int32.from_address(tensor + 8).value = self.address.value, self.kind
        return capsule


def download(tensor):
    """Has NumPy, which knows DLPack, read the capsule, once that points to a copy."""
    capsule, size = tensor.__dlpack__(stream=None), c_size_t(32)
    description = capsule_pointer(capsule, b"dltensor")
    assert tensor.__dlpack_device__() == (c_int32.from_address(description + 8).value, 0) == (2, 0)
    with _on_device(0):
        pinned, stream = (
            made("cuMemHostAlloc", c_void_p, size, PORTABLE_AND_MAPPED),
            made("cuStreamCreate", c_void_p, 1),
        )
        _cuda("cuMemcpyDtoHAsync_v2", pinned, c_uint64.from_address(description), size, stream)
        _cuda("cuStreamSynchronize", stream)
    c_uint64.from_address(description).value, c_int32.from_address(description + 8).value = pinned.value, 1
    return np.from_dlpack(type("Copy", (), {"__dlpack__": lambda *_, **__: capsule})())


x = np.arange(8, dtype=np.float32).reshape(1, 8)
model = infermux.compile_model(sys.argv[1], "MULTI:RTEN,GPU0", strict=True)
for is_old in (False, True):
    array = x + is_old
    result, lives = model(LateTensor(array, is_old)), weakref.ref(array)
    assert (result.device, result.copied_bytes, result[0].tolist()) == ("GPU.0", 0, (-array).tolist())
    del array
    gc.collect()
    assert lives() is None, "the producer's deleter was not called"


def keep(array):
    request = model.request()
    request.set_input(0, array)
    request.keep_on_device("y")
    return request.start().wait()["y"]


# A consumer queues a late read, and lets go. The next request must not get that memory before the read.
with _on_device(0):
    stream = made("cuStreamCreate", c_void_p, 1)
    pinned = made("cuMemHostAlloc", c_void_p, c_size_t(32), PORTABLE_AND_MAPPED)
    capsule = keep(x).__dlpack__(stream=stream.value)
    address = c_uint64.from_address(capsule_pointer(capsule, b"dltensor"))
    _cuda("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, c_void_p(200_000))
    _cuda("cuMemcpyDtoHAsync_v2", pinned, address, c_size_t(32), stream)
    del capsule
    keep(x + 100)
    _cuda("cuStreamSynchronize", stream)
assert ctypes.string_at(pinned, 32) == (-x).tobytes()

kept = keep(x)
assert (kept.shape, kept.dtype) == (x.shape, x.dtype)
np.testing.assert_array_equal(model(kept)[0], x)
np.testing.assert_array_equal(download(kept), -x, strict=True)
np.testing.assert_array_equal(np.from_dlpack(kept, device="cpu"), -x, strict=True)
with pytest.raises(BufferError):
    np.from_dlpack(kept, device="cpu", copy=False)

managed = model(LateTensor(x, kind=13))
assert (managed.device, managed.copied_bytes, managed[0].tolist()) == ("GPU.0", 0, (-x).tolist())
for either in (BufferError, infermux.UnsupportedError):
    with pytest.raises(either, match="DLPack type 10"):
        model(LateTensor(x, kind=10))

for array, words in [
    (np.zeros((1, 16), "f4")[:, ::2], "contiguous"),
    (x.astype("f8"), "float64"),
    (x.astype("c8"), "type 5"),
]:
    with pytest.raises(infermux.BadRequestError, match=words):
        model(LateTensor(array))
with pytest.raises(infermux.UnsupportedError, match="CUDA device 0"):
    infermux.compile_model(sys.argv[1], "RTEN")(LateTensor(x))
