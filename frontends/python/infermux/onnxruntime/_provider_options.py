"""What the options of ONNX Runtime's providers mean for infermux's devices."""

import math
import re
from dataclasses import dataclass, field

from .._errors import UnsupportedError
from ._options import Suggestion
from ._providers import CPU, CUDA, OPENVINO, TENSORRT

# Each ties the session to the program's own streams, memory or files.
_REFUSED = (
    *("user_compute_stream", "enable_cuda_graph", "gpu_external_alloc"),
    *("trt_cuda_graph_enable", "trt_int8_enable", "trt_dla_enable", "trt_extra_plugin_lib_paths"),
)
# `GPU` always keeps its engines and its timings.
_ALWAYS_ON = ("trt_engine_cache_enable", "trt_timing_cache_enable")


@dataclass
class Meaning:
    """What one provider's options ask for, and the keys of those that infermux has nothing for."""

    settings: list[Suggestion] = field(default_factory=list)
    cache_dir: str | None = None
    ignored: list[str] = field(default_factory=list)


def translate(provider: str, options: dict[str, str]) -> Meaning:
    if key := next((key for key in _REFUSED if _is_on(options.get(key))), None):
        raise UnsupportedError(f"infermux does not support the option {key} of {provider}")
    if provider == CPU:
        return Meaning()
    known = ("device_type" if provider == OPENVINO else "device_id", *_REFUSED, *_ALWAYS_ON)
    # Each translation takes out the options that it follows.
    rest = {key: value for key, value in options.items() if key not in known}
    if provider == CUDA:
        return _of_cuda(rest)
    if provider == TENSORRT:
        meaning = _of_tensorrt(rest)
    elif provider == OPENVINO:
        meaning = _of_openvino(rest, options.get("device_type", ""))
    else:
        meaning = Meaning()
    meaning.ignored = [key for key, value in rest.items() if _is_on(value)]
    return meaning


def _is_on(value: str | None) -> bool:
    return value is not None and value.lower() not in ("", "0", "false")


def _of_cuda(rest: dict[str, str]) -> Meaning:
    # That provider computes in TF32 unless it is told not to.
    precision = "tf32" if _is_on(rest.pop("use_tf32", "1")) else "fp32"
    return Meaning([("CUDA", "precision", precision), *(("CUDA", key, value) for key, value in rest.items())])


def _of_openvino(rest: dict[str, str], device_type: str) -> Meaning:
    # Older programs write GPU_FP32. Given neither, that provider computes in FP16 on a GPU and on an NPU.
    precision = rest.pop("precision", "") or device_type.partition("_")[2] or "FP16"
    families = ("INTEL_GPU", "INTEL_NPU") if precision == "FP16" else ()
    return Meaning([(family, "precision", "fp16") for family in families], rest.pop("cache_dir", None))


def _of_tensorrt(rest: dict[str, str]) -> Meaning:
    settings = [("GPU", "precision", "fp16")] if _is_on(rest.pop("trt_fp16_enable", None)) else []
    if re.fullmatch("[1-9][0-9]*", rest.get("trt_max_workspace_size", "")):
        settings.append(("GPU", "workspace_mb", str(math.ceil(int(rest.pop("trt_max_workspace_size")) / 2**20))))
    for end in ("min", "opt", "max"):
        if shapes := _shapes_at(end, rest.get(f"trt_profile_{end}_shapes", "")):
            settings.append(("GPU", f"{end}_shapes", shapes))
            del rest[f"trt_profile_{end}_shapes"]
    return Meaning(settings, rest.pop("trt_engine_cache_path", None))


def _shapes_at(end: str, text: str) -> str | None:
    """Turns `ids:8x128,mask:8x128` into `ids[8,128],mask[8,128]`. None if the text is not of that form.

    An input that is named again is in another profile. `GPU` builds one, whose range then covers them all.
    """
    shapes: dict[str, list[int]] = {}
    for item in text.rstrip(",").split(","):
        if not (match := re.fullmatch(r"\s*(.+):([0-9]+(?:x[0-9]+)*)\s*", item)):
            return None
        name, sizes = match[1], [int(size) for size in match[2].split("x")]
        earlier = shapes.setdefault(name, sizes)
        if len(earlier) != len(sizes):
            return None
        if end != "opt":
            shapes[name] = list(map(min if end == "min" else max, earlier, sizes))
    return ",".join(f"{name}[{','.join(map(str, sizes))}]" for name, sizes in shapes.items())
