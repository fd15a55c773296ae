import functools
import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import _events, _log, _native
from ._engines import package_folders, show_tensorrt
from ._errors import BadConfigError
from ._events import DeviceEvent
from ._frames import Preprocess
from ._model import Model
from ._stats import CoreStats, read_stats

FilePath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """A device that is here, or a family that is not. `description` says what it is, or why it is not available.

    Devices with the same `hardware` are engines on one piece of it: `cpu`, a PCI address, or else the device's name.
    """

    name: str
    available: bool
    simulated: bool
    description: str
    settings: list[str]
    engine: str | None = None
    kind: Literal["cpu", "gpu", "npu", "dla", "fpga"] | None = None
    hardware: str | None = None


class Core:
    """The devices of this machine, which its models share. Making one opens no vendor's library.

    `simulate` adds a profile's simulated devices, as `INFERMUX_SIMULATE` does. `plugin_paths` are more plugins, or
    folders of them, as in `INFERMUX_PLUGIN_PATH`. Models may outlive it.
    """

    # What only `InferenceSession` changes.
    _private_options: Mapping[str, object] = {
        "suggestions": [],
        "is_drop_in": False,
        "is_list_tentative": False,
        "holds_files": False,
    }

    def __init__(self, *, simulate: FilePath | None = None, plugin_paths: Iterable[FilePath] = ()) -> None:
        self._open(simulate, plugin_paths, is_shared=False)

    @classmethod
    def shared(cls, *, simulate: FilePath | None = None, plugin_paths: Iterable[FilePath] = ()) -> "Core":
        """The one that `infermux.compile_model` uses for these arguments."""
        core = cls.__new__(cls)
        core._open(simulate, plugin_paths, is_shared=True)
        return core

    def _open(self, simulate: FilePath | None, plugin_paths: Iterable[FilePath], *, is_shared: bool) -> None:
        _log.listen()
        # ONNX Runtime reads this before its API can be told anything.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        plugins = [plugin_paths] if isinstance(plugin_paths, (str, os.PathLike)) else list(plugin_paths)
        packages = package_folders()
        show_tensorrt(packages)
        self._handle = _native.Core(plugins, simulate, packages, is_shared)
        _log.flush()

    @property
    def available_devices(self) -> list[str]:
        """The names of the devices that can be used."""
        return [device.name for device in self.devices() if device.available]

    def devices(self) -> list[DeviceInfo]:
        """What is here, what is not, and why."""
        return [DeviceInfo(**device) for device in self._handle.devices(None)]

    def _available(self, *families: str) -> list[DeviceInfo]:
        return [DeviceInfo(**device) for device in self._handle.devices(families)]

    def stats(self) -> CoreStats:
        """The counts and health of each of its models that is open."""
        models, page = self._handle.stats()
        return CoreStats(models=tuple(map(read_stats, models)), _page=page)

    def refused_plugins(self) -> list[str]:
        """Why each library that was found, but did not load as a plugin, was refused."""
        return self._handle.refused_plugins()

    def compile_model(
        self,
        model: FilePath | None | bytes,
        devices: str = "MULTI",
        settings: Mapping[str, Mapping[str, object]] | None = None,
        *,
        files: Mapping[str, FilePath] | None = None,
        cache_dir: FilePath | None = None,
        policy: Literal["adaptive", "priority", "round-robin"] = "adaptive",
        priority: Literal["high", "medium", "low"] = "medium",
        hint: Literal["throughput", "latency"] = "throughput",
        strict: bool = False,
        deadline: float | None = None,
        max_requests: int | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        bind: Mapping[str, str] | None = None,
        dequantize: bool = False,
        batching: bool = False,
        tolerance: float | None = None,
        on_event: Callable[[DeviceEvent], object] | None = None,
        preprocess: Mapping[str, str | Preprocess] | str | Preprocess | None = None,
    ) -> Model:
        """Compiles a model for a device, such as `CPU`, or for many, such as `MULTI:GPU,DLA0,DLA1`.

        It returns when the first device is ready, and the others join as they can.

        Args:
            model: The path of a file, or the bytes of an ONNX model.
            settings: Each device's or family's own, as in `{"DLA": {"isolate": True}}`.
            files: The devices that need a file of their own, as in `{"DPU": "net.xmodel"}`. If each has one,
                `model` may be None.
            cache_dir: Where devices may keep what they build, and where the choice among engines is remembered.
            policy: How requests are shared among devices.
            priority: Who comes first, where other models of this `Core` want the same hardware.
            hint: What to tune for.
            strict: Waits for every named device, and fails if one cannot be used. Otherwise that is a warning.
            deadline: The seconds that each request may take from its start.
            max_requests: How many requests may be being filled, in flight or not yet waited for.
            shapes: Fixes the shapes of dynamic inputs.
            bind: Pairs a tensor of one file with one of another, where names and shapes do not settle it.
            dequantize: Shows float32 where the model's file has quantised integers.
            batching: Says that rows of the first dimension are independent, so requests may be joined and split.
            tolerance: Leaves out a device whose outputs differ from the first's by more than this share of their norm.
            on_event: Is called whenever a device's state changes: in order, on a thread of its own.
            preprocess: The inputs that take frames, as in `{"images": "letterbox"}`. With no name, the first.
        """
        if not isinstance(model, (str, os.PathLike, bytes, bytearray, memoryview)) and not (model is None and files):
            raise BadConfigError(f"the model must be the path of a file, or bytes, not {type(model).__name__}")
        if on_event is not None and (not callable(on_event) or inspect.iscoroutinefunction(on_event)):
            raise BadConfigError(f"on_event must be a plain function, not {on_event!r}")
        if max_requests is not None and max_requests < 1:
            raise BadConfigError(f"max_requests must be 1 or more, not {max_requests}")
        for name, shape in (shapes or {}).items():
            if any(size < 0 for size in shape):
                raise BadConfigError(f'input "{name}" cannot be fixed to the shape {list(shape)}')
        framed = _by_input(preprocess)
        options = {
            "device_files": list((files or {}).items()),
            "settings": _flatten(settings or {}),
            "cache_dir": cache_dir,
            "policy": policy,
            "priority": str(priority),
            "hint": hint,
            "strict": bool(strict),
            "deadline": deadline,
            "max_requests": max_requests,
            "shapes": list((shapes or {}).items()),
            "bind": list((bind or {}).items()),
            "preprocess": [(name, how._text()) for name, how in framed.items()],
            "dequantize": bool(dequantize),
            "batching": bool(batching),
            "tolerance": tolerance,
            **self._private_options,
        }
        listen = None if on_event is None else functools.partial(_events.listen, on_event)
        compiled = self._compile(model, devices, options, listen)
        compiled._inputs.colors = {compiled._inputs.find(name or 0): how.color for name, how in framed.items()}
        return compiled

    def _compile(
        self, model: Any, devices: str, options: dict[str, Any], listen: Callable[[int], None] | None
    ) -> Model:
        _log.listen()
        try:
            if not isinstance(model, (bytes, bytearray, memoryview)):
                return Model(self._handle.compile(devices, options | {"common_file": model}, listen))
            # Plugins read files. The model holds this one open, so nothing is left behind however the process ends.
            with tempfile.TemporaryDirectory(prefix="infermux-") as folder:
                path = Path(folder, "model.ort" if model[4:8] == b"ORTM" else "model.onnx")
                path.write_bytes(model)
                options |= {"common_file": path, "holds_files": True}
                return Model(self._handle.compile(devices, options, listen))
        finally:
            _log.flush()


def _by_input(preprocess: Any) -> dict[str, Preprocess]:
    named = preprocess if isinstance(preprocess, Mapping) else {} if preprocess is None else {"": preprocess}
    for name, how in named.items():
        if not isinstance(name, str) or not isinstance(how, (str, Preprocess)):
            raise BadConfigError(
                f"preprocess maps an input's name to a preset or a Preprocess, not {name!r} to {how!r}"
            )
    return {name: how if isinstance(how, Preprocess) else Preprocess(how) for name, how in named.items()}


def _flatten(settings: Mapping[str, Mapping[str, object]]) -> list[tuple[str, str, str]]:
    for device, own in settings.items():
        if not isinstance(own, Mapping):
            raise BadConfigError(
                f'settings go by device, as in {{"GPU": {{"workers": 2}}}}, but "{device}" has {own!r}'
            )
    return [
        (device, key, str(value).lower() if isinstance(value, bool) else str(value))
        for device, own in settings.items()
        for key, value in own.items()
    ]


def compile_model(
    model: FilePath | None | bytes,
    devices: str = "MULTI",
    settings: Mapping[str, Mapping[str, object]] | None = None,
    **options: Any,
) -> Model:
    """`Core.shared().compile_model`, with the options of both."""
    core = Core.shared(**{key: options.pop(key) for key in ("simulate", "plugin_paths") if key in options})
    return core.compile_model(model, devices, settings, **options)
