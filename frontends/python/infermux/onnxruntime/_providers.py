"""Providers name hardware, and this finds the devices on it."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from .._core import Core
from .._errors import UnsupportedError
from .._log import logger
from . import _original
from ._options import ON_ONNX_RUNTIME, Options

Providers = dict[str, dict[str, str]]

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
OPENVINO = "OpenVINOExecutionProvider"
_CPU_ENGINES = ("ORT", "OPENVINO", "RTEN")
_NVIDIA = ("GPU", "CUDA", "VULKAN")
_FAMILIES = {
    **dict.fromkeys([CPU, "DnnlExecutionProvider", "XnnpackExecutionProvider"], _CPU_ENGINES),
    **dict.fromkeys([CUDA, TENSORRT, "NvTensorRTRTXExecutionProvider"], _NVIDIA),
    **dict.fromkeys(["WebGpuExecutionProvider"], ("VULKAN",)),
    OPENVINO: ("INTEL_GPU", "INTEL_NPU", *_CPU_ENGINES),
}
WITH_OWN_MEMORY = {name for name, families in _FAMILIES.items() if "VULKAN" in families}
# It runs nothing but its own operators, and is in every list of the available ones.
_IGNORED = "AzureExecutionProvider"


def read(providers: Sequence[Any] | None, options: Sequence[dict[Any, Any]] | None) -> Providers:
    """Each provider's options, from either of the ways to give them."""
    if providers is None:
        return {}
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError(f"providers must be a list, not {providers!r}")
    if options is not None and len(options) != len(providers):
        raise ValueError(f"there are {len(providers)} providers, but {len(options)} provider_options")
    pairs = zip(providers, options, strict=True) if options is not None else providers
    found: Providers = {}
    for pair in pairs:
        match (pair, {}) if isinstance(pair, str) else pair:
            case (str(name), dict(own)):
                found.setdefault(name, {str(key): str(value) for key, value in own.items()})
            case _:
                raise ValueError(f"a provider is a name, or a name and a dict of options, not {pair!r}")
    return found


def _nvidia_gpus(core: Core, number: str | None) -> list[str]:
    gpus = [device.name for device in core._available("GPU", "CUDA")]
    if gpus:
        return [name for name in gpus if number is None or name.partition(".")[2] == number]
    # Vulkan would not respect that variable.
    others = [] if "CUDA_VISIBLE_DEVICES" in os.environ else core._available("VULKAN")
    gpus = [device.name for device in others if "NVIDIA" in device.description]
    return [name for index, name in enumerate(gpus) if number in (None, str(index))]


def devices_of(core: Core, provider: str, options: dict[str, str]) -> list[str]:
    families = _FAMILIES.get(provider, ())
    if families == _NVIDIA:
        return _nvidia_gpus(core, options.get("device_id"))
    if provider != OPENVINO:
        return list(families) if families == _CPU_ENGINES else [device.name for device in core._available(*families)]
    # Such as CPU, GPU.1, GPU_FP16 or AUTO:GPU,NPU.
    kinds = [kind.partition("_")[0] for kind in options.get("device_type", "CPU").rpartition(":")[2].split(",")]
    here = [device.name for device in core._available("INTEL_GPU", "INTEL_NPU")] if kinds != ["CPU"] else []
    found = [name for name in here if any(f"{name}.".startswith(f"INTEL_{kind}.") for kind in kinds)]
    return found + list(_CPU_ENGINES) * ("CPU" in kinds)


def follows_options(device: str) -> bool:
    return device.partition(".")[0] in ON_ONNX_RUNTIME


def _following(options: Options, provider: str, devices: list[str]) -> list[str]:
    """Those of a provider's devices whose results are as the options ask."""
    if not options.needs_onnx_runtime:
        return devices
    if devices and not any(map(follows_options, devices)):
        raise UnsupportedError(
            f"infermux has no device for {provider} that supports the session option {options.needs_onnx_runtime}"
        )
    return list(filter(follows_options, devices))


def device_string(core: Core, providers: Providers, options: Options, *, can_hand_over: bool) -> str:
    if not providers:
        return "MULTI:ORT" if options.needs_onnx_runtime else "MULTI"
    installed = _original.package.get_available_providers() if _original.package else []
    names: list[str] = []
    for provider in (name for name in providers if name != _IGNORED):
        names += (found := _following(options, provider, devices_of(core, provider, providers[provider])))
        if not found and can_hand_over and provider in installed:
            raise UnsupportedError(f"infermux has no device for {provider} on this machine")
        if not found:
            logger.warning("infermux has no device for %s on this machine, so that provider is ignored", provider)
    names = list(dict.fromkeys(names or _following(options, CPU, list(_CPU_ENGINES))))
    # Two devices differ in their last digits.
    return "MULTI:" + ",".join(names[:1] if options.is_deterministic else names)


def in_use(providers: Providers, devices: Iterable[str]) -> Providers:
    """Those that were asked for and have one of these devices. As on ONNX Runtime, the CPU's is always there."""
    families = {name.partition(".")[0] for name in devices}
    used = {name: options for name, options in providers.items() if families & set(_FAMILIES.get(name, ()))}
    for name in (name for name in used if _FAMILIES[name] == _NVIDIA):
        # ONNX Runtime always reports it, and libraries put their tensors there. Calls that go to it run there too.
        used[name] = {"device_id": "0"} | used[name]
    return used | {CPU: providers.get(CPU, {})}
