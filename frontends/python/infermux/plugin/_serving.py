"""Calls a plugin for the native module, checks what it returns, and turns its exceptions into the host's errors."""

import contextlib
import json
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import Error, LostError, kind_of
from . import Plugin, _places, _scan
from ._description import DTYPES, Device, Model, Run, Settings, Tensor

# The host logs a line that starts like this as a warning.
WARNING = "infermux: "
MOST_TRACEBACKS = 100
_logged: set[str] = set()


class Failure(Exception):
    """Its arguments are the host's name for a kind of error, and a message."""


def failure(error: BaseException, kind: str, remedy: Callable[[ImportError], str] | None = None) -> Failure:
    """`kind` is for an exception that is not one of infermux's. Its traceback is logged, once for each line."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, Error) and kind_of(error) not in ("", "Expired", "Cancelled", "Forked"):
        return Failure(kind_of(error), str(error))
    if isinstance(error, ModuleNotFoundError) and remedy:
        return Failure("Lost", remedy(error))
    place = _places.of_error(error)
    what = f"{type(error).__name__} in {place}" if place else type(error).__name__
    if what not in _logged and len(_logged) < MOST_TRACEBACKS:
        _logged.add(what)
        lines = "".join(traceback.format_exception(error)).splitlines()
        sys.stderr.write("\n" + WARNING + "\r".join(lines) + "\n")
    return Failure("Exhausted" if isinstance(error, MemoryError) else kind, f"{what}: {error}")


class Host:
    """One plugin. It is imported at once, since some SDKs need the main thread for that."""

    def __init__(self, source: str, family: str) -> None:
        self._source, self._family = source, family
        try:
            with self._translating("Lost"):
                found = [each for each in _scan.import_plugins(source) if each.family == family]
                if not found:
                    raise LostError(f"{source} no longer offers {family}")
                self._plugin: Plugin | Failure = found[-1]()
        except Failure as why:
            self._plugin = why

    @contextlib.contextmanager
    def _translating(self, kind: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            raise failure(error, kind, self._remedy) from None

    def _remedy(self, error: ImportError) -> str:
        declared = (each.get("requires") for each in _scan.scan(self._source) if each["family"] == self._family)
        return _scan.missing(error.name or str(error), next(declared, None))

    @property
    def plugin(self) -> Plugin:
        if isinstance(self._plugin, Failure):
            raise Failure(*self._plugin.args)
        return self._plugin

    def devices(self) -> str:
        plugin = self.plugin
        with self._translating("Lost"):
            if why := _scan.lacks_device_file(plugin.device_files):
                raise LostError(why)
            devices = plugin.devices()
            if not isinstance(devices, Sequence) or not all(isinstance(device, Device) for device in devices):
                raise LostError(f"{_places.of_function(plugin.devices)}: devices must return a list of plugin.Device")
            shared = {
                "formats": _scan.extensions(plugin.formats),
                "settings": _scan.words(plugin.settings),
                "pins_memory": type(plugin).pin is not Plugin.pin,
            }
            own = (
                vars(device)
                | {"index": index if plugin.numbered else None, "kind": device.kind and device.kind.title()}
                for index, device in enumerate(devices)
            )
            return json.dumps([each | shared for each in own])

    def compile(self, index: int, path: str, entries: list[tuple[str, str]], wishes: tuple[Any, ...]) -> "Compiled":
        plugin, settings = self.plugin, Settings(entries)
        is_for_latency, settings.workers, cache_dir, shapes = wishes
        settings.hint = "latency" if is_for_latency else "throughput"
        settings.cache_dir, settings.shapes = cache_dir and Path(cache_dir), dict(shapes)
        with self._translating("Unsupported"):
            model = plugin.compile(index, path, settings)
            if not isinstance(model, Model):
                raise Failure(
                    "Unsupported", f"{_places.of_function(plugin.compile)}: compile must return a plugin.Model"
                )
            return Compiled(model)

    def pin(self, index: str, address: int, size: int) -> Callable[[], object]:
        with self._translating("Unsupported"):
            return self.plugin.pin(int(index), address, size)


def describe(tensor: Tensor) -> dict[str, object]:
    return {
        "name": str(tensor.name),
        "dtype": DTYPES[tensor.dtype.name],
        "shape": None if tensor.shape is None else ["" if size is None else size for size in tensor.shape],
        "quantization": tensor.scale and {"scale": float(tensor.scale), "zero_point": int(tensor.zero_point)},
        "channels_last": tensor.layout == "nhwc",
    }


class Compiled:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.input_dtypes = [tensor.dtype for tensor in model.inputs]
        self.description = json.dumps(
            {
                "inputs": [describe(tensor) for tensor in model.inputs],
                "outputs": [describe(tensor) for tensor in model.outputs],
                "workers": model.workers,
                "runs_alone": model.workers == 1 and not model.create_worker,
                "precision": model.precision,
                "notes": str(model.notes),
            }
        )

    def create_worker(self) -> Run:
        model = self._model
        try:
            run: Any = model.create_worker() if model.create_worker else model.run
        except BaseException as error:
            raise failure(error, "Transient") from None
        place, outputs = _places.of_function(run) or model._place, model.outputs

        def checked_run(*inputs: Any) -> list[Any]:
            try:
                answers = run(*inputs)
                if not isinstance(answers, (list, tuple)) or len(answers) != len(outputs):
                    given = f"{len(answers)} outputs" if isinstance(answers, (list, tuple)) else type(answers).__name__
                    raise Failure(
                        "Transient", f"{place}: run returned {given}, but must return a list of {len(outputs)}"
                    )
                return [fitted(answer, output, place) for answer, output in zip(answers, outputs, strict=True)]
            except BaseException as error:
                raise failure(error, "Transient") from None

        return checked_run


def fitted(answer: Any, output: Tensor, place: str) -> Any:
    """A dense array of the declared type. NumPy widens numbers readily, so another width of the same kind will do."""
    array, shape = np.asarray(answer, order="C"), output.shape
    if shape is not None and list(array.shape) != shape:
        sizes = zip(array.shape, shape, strict=False)
        if array.ndim != len(shape) or any(isinstance(own, int) and size != own for size, own in sizes):
            message = f"run returned {output.name!r} with the shape {list(array.shape)}, but the model declares {shape}"
            raise Failure("Transient", f"{place}: {message}")
    if array.dtype == output.dtype:
        return array
    kinds = {array.dtype.kind, output.dtype.kind}
    if kinds == {"f"} or kinds <= {"i", "u"} and np.array_equal(array.astype(output.dtype), array):
        return array.astype(output.dtype)
    raise Failure(
        "Transient", f"{place}: run returned {output.name!r} as {array.dtype}, but the model declares {output.dtype}"
    )
