"""`LITERT`: runs `.tflite` files on the CPU, or through a delegate."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

import infermux
from infermux import plugin
from infermux.devices._threads import given_threads

CORES = len(os.sched_getaffinity(0))


class LiteRt(plugin.Plugin):
    """LiteRT, for .tflite files."""

    family = "LITERT"
    formats = ["tflite"]
    settings = ["threads", "delegate", "delegate_options"]
    requires = "ai-edge-litert"
    numbered = False

    def devices(self) -> list[plugin.Device]:
        description = f"LiteRT {ai_edge_litert.__version__}, {CORES} cores"
        return [plugin.Device(description, engine="LiteRT", kind="cpu", hardware="cpu")]

    def compile(self, index: int, path: str, settings: plugin.Settings) -> plugin.Model:
        given = given_threads(settings)
        usual = 1 if settings.hint == "latency" or "delegate" in settings else CORES // (given or 1)
        workers = settings.workers or max(1, usual)
        threads = given or max(1, CORES // workers)
        content = Path(path).read_bytes()

        def load() -> Any:
            delegates = [open_delegate(settings)] if "delegate" in settings else []
            try:
                interpreter = Interpreter(model_content=content, num_threads=threads, experimental_delegates=delegates)
            except ValueError as why:
                raise infermux.BadModelError(f"LiteRT cannot read {Path(path).name}: {why}") from why
            interpreter.allocate_tensors()
            return interpreter

        spare = [first := load()]
        inputs, outputs = ports(first)
        return plugin.Model(
            inputs=[tensor(*each) for each in inputs.items()],
            outputs=[tensor(*each) for each in outputs.items()],
            create_worker=lambda: worker(spare.pop() if spare else load()),
            workers=workers,
            precision=precision(first, settings),
        )


def open_delegate(settings: plugin.Settings) -> Any:
    entries = (entry.partition("=") for entry in settings.get("delegate_options", "").split(",") if entry)
    try:
        return load_delegate(settings["delegate"], {key: value for key, _, value in entries})
    except OSError as why:
        raise infermux.BadConfigError(f"the delegate cannot be loaded: {why}") from why
    except ValueError as why:
        raise infermux.LostError(f"the delegate found no device: {why}") from why


def ports(interpreter: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The details of its inputs and outputs. A signature's names are those that people know."""
    names: list[dict[int, str]] = [{}, {}]
    if len(interpreter.get_signature_list()) == 1:
        runner = interpreter.get_signature_runner()
        sides = runner.get_input_details(), runner.get_output_details()
        names = [{details["index"]: name for name, details in side.items()} for side in sides]
    named = zip(names, (interpreter.get_input_details(), interpreter.get_output_details()), strict=True)
    inputs, outputs = ({known.get(it["index"], it["name"]): it for it in side} for known, side in named)
    return inputs, outputs


def tensor(name: str, details: dict[str, Any]) -> plugin.Tensor:
    shape = [None if size < 0 else size for size in details["shape_signature"]]
    scale, zero_point = details["quantization"]
    is_quantised = scale > 0 and np.dtype(details["dtype"]).itemsize == 1
    # Models that come from PyTorch may keep their channels first.
    is_nhwc = len(shape) == 4 and not (shape[1] == 3 and shape[3] not in (1, 3, 4))
    return plugin.Tensor(
        name,
        details["dtype"],
        shape,
        scale=scale if is_quantised else None,
        zero_point=zero_point,
        layout="nhwc" if is_nhwc else None,
    )


def precision(interpreter: Any, settings: plugin.Settings) -> Any:
    """A delegate may compute floats in 16 bits, and does not say."""
    tensors = interpreter.get_tensor_details()
    if any(len(each["quantization_parameters"]["scales"]) for each in tensors):
        return "int8"
    return "fp16" if "delegate" in settings or any(each["dtype"] == np.float16 for each in tensors) else "fp32"


def worker(interpreter: Any) -> Callable[..., list[Any]]:
    inputs, outputs = ([each["index"] for each in side.values()] for side in ports(interpreter))
    shapes: object = [tuple(each["shape"]) for each in interpreter.get_input_details()]

    def run(*arrays: Any) -> list[Any]:
        nonlocal shapes
        if (wanted := [array.shape for array in arrays]) != shapes:
            shapes = None
            try:
                for index, shape in zip(inputs, wanted, strict=True):
                    interpreter.resize_tensor_input(index, shape)
                interpreter.allocate_tensors()
            except (RuntimeError, ValueError) as why:
                raise infermux.UnsupportedError(f"LiteRT cannot take the shapes {wanted}: {why}") from why
            shapes = wanted
        # A recurrent layer would start from another request's state.
        interpreter.reset_all_variables()
        for index, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run
