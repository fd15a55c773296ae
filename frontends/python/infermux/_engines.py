"""Finds the engines that pip installed. None is imported: OpenVINO's Python package sends telemetry."""

import importlib.util
from pathlib import Path

# Each package, and a file that tells it from any other folder of that name.
PACKAGES = {
    "onnxruntime": "capi/libonnxruntime.so*",
    "onnxruntime_ep_webgpu": "libonnxruntime_providers_webgpu.so",
    "openvino": "libs/libopenvino_c.so*",
    "nvidia": "*/lib/libcu*.so*",
}


def package_folders() -> list[Path]:
    """The folders that hold those packages, such as site-packages."""
    folders: list[Path] = []
    for name, library in PACKAGES.items():
        try:
            package = importlib.util.find_spec(name)
        except ValueError:
            continue
        paths = map(Path, (package and package.submodule_search_locations) or [])
        folders += (path.parent for path in paths if any(path.glob(library)))
    return list(dict.fromkeys(folders))
