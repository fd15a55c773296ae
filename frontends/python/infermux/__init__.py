"""Run one model on every accelerator in a machine at once.

    model = infermux.compile_model("resnet18.onnx", "MULTI:GPU,DLA0,DLA1")
    for result in model.map(frames):
        print(result["logits"].argmax(), "from", result.device)

More devices help only while several requests are in flight: `Model.map`, `Model.infer_async` and `AsyncInferQueue`
see to that.
"""

from . import _native
from ._core import Core, DeviceInfo, compile_model
from ._dlpack import DeviceTensor
from ._errors import (
    BadConfigError,
    BadModelError,
    BadRequestError,
    CancelledError,
    Error,
    ExhaustedError,
    ExpiredError,
    ForkedError,
    LostError,
    TransientError,
    UnsupportedError,
)
from ._model import Model
from ._queue import AsyncInferQueue
from ._request import Pending, Request
from ._result import Result
from ._spec import TensorSpec
from ._stats import CoreStats, DeviceStats, Stats

__version__: str = _native.VERSION

__all__ = [
    "AsyncInferQueue",
    "BadConfigError",
    "BadModelError",
    "BadRequestError",
    "CancelledError",
    "Core",
    "CoreStats",
    "DeviceInfo",
    "DeviceStats",
    "DeviceTensor",
    "Error",
    "ExhaustedError",
    "ExpiredError",
    "ForkedError",
    "LostError",
    "Model",
    "Pending",
    "Request",
    "Result",
    "Stats",
    "TensorSpec",
    "TransientError",
    "UnsupportedError",
    "compile_model",
]

# Tracebacks and pickles then give the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
