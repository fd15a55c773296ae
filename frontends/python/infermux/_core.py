import functools
import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _events, _log, _native, _options
from ._engines import interpreter, module_folders, package_folders, show_tensorrt
from ._errors import BadConfigError
from ._events import DeviceEvent
from ._frames import Preprocess
from ._model import Model
from ._stats import CoreStats, read_stats

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._keywords import Keywords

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
        python = (program, module_folders()) if (program := interpreter()) else None
        self._handle = _native.Core(plugins, simulate, packages, python, is_shared)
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

    @_options.with_help
    def compile_model(
        self,
        model: FilePath | None | bytes,
        devices: str = "MULTI",
        settings: Mapping[str, Mapping[str, object]] | None = None,
        *,
        files: Mapping[str, FilePath] | None = None,
        on_event: Callable[[DeviceEvent], object] | None = None,
        **options: "Unpack[Keywords]",
    ) -> Model:
        """Compiles a model for a device, such as `CPU`, or for many, such as `MULTI:GPU,DLA0,DLA1`.

        It returns when the first device is ready, and the others join as they can.

        Args:
            model: The path of a file, or the bytes of an ONNX model.
            files: The devices that need a file of their own, as in `{"DPU": "net.xmodel"}`. If each has one,
                `model` may be None.
            on_event: Is called whenever a device's state changes: in order, on a thread of its own.
        """
        return self._compile_model(model, devices, settings=settings, files=files, on_event=on_event, **options)

    def _compile_model(
        self,
        model: FilePath | None | bytes,
        devices: str,
        drop_in: tuple[list[tuple[str, str, str]], bool] | None = None,
        /,
        *,
        files: Mapping[str, FilePath] | None = None,
        on_event: Callable[[DeviceEvent], object] | None = None,
        **keywords: object,
    ) -> Model:
        """`drop_in` has the arguments of Rust's `CompileOptions::drop_in`."""
        if not isinstance(model, (str, os.PathLike, bytes, bytearray, memoryview)) and not (model is None and files):
            raise BadConfigError(f"the model must be the path of a file, or bytes, not {type(model).__name__}")
        if on_event is not None and (not callable(on_event) or inspect.iscoroutinefunction(on_event)):
            raise BadConfigError(f"on_event must be a plain function, not {on_event!r}")
        framed = _by_input(keywords.get("preprocess"))
        options = {
            "device_files": list((files or {}).items()),
            "hold_files": drop_in is not None,
            "python": interpreter(),
            "drop_in": drop_in,
            "entries": _options.entries(keywords | {"preprocess": framed}),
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
                path.touch(0o600)
                path.write_bytes(model)
                options |= {"common_file": path, "hold_files": True}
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


@_options.with_help
def compile_model(
    model: FilePath | None | bytes,
    devices: str = "MULTI",
    settings: Mapping[str, Mapping[str, object]] | None = None,
    *,
    files: Mapping[str, FilePath] | None = None,
    on_event: Callable[[DeviceEvent], object] | None = None,
    simulate: FilePath | None = None,
    plugin_paths: Iterable[FilePath] = (),
    **options: "Unpack[Keywords]",
) -> Model:
    """Compiles a model, as `Core.compile_model` does, on `Core.shared(simulate=…, plugin_paths=…)`."""
    core = Core.shared(simulate=simulate, plugin_paths=plugin_paths)
    return core.compile_model(model, devices, settings, files=files, on_event=on_event, **options)
