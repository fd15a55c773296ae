"""Finds the engines that pip installed. None is imported: OpenVINO's Python package sends telemetry."""

import importlib.util
import os
import sys
from pathlib import Path

# Each package, and a file that tells it from any other folder of that name.
PACKAGES = {
    "onnxruntime": "capi/libonnxruntime.so*",
    "onnxruntime_ep_webgpu": "libonnxruntime_providers_webgpu.so",
    "openvino": "libs/libopenvino_c.so*",
    "tensorrt_libs": "libnvinfer.so*",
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


def interpreter() -> str | None:
    """This Python's own program. A frozen or embedding application has itself there, and must not be started again."""
    is_python = Path(sys.executable or "").name.startswith("python") and not getattr(sys, "frozen", False)
    return sys.executable if is_python else None


def module_folders() -> list[str]:
    """Where a device in Python finds its modules: where this program does, but for the current folder."""
    folders = (it for it in sys.path if isinstance(it, str) and os.path.isabs(it) and os.path.exists(it))
    elsewhere = [folder for folder in folders if not os.path.samefile(folder, os.curdir)]
    return list(dict.fromkeys([*elsewhere, str(Path(__file__).parents[1])]))


def show_tensorrt(folders: list[Path]) -> None:
    """The NVIDIA plugin looks only beside this package, and where this variable says."""
    named = list(filter(None, os.environ.get("INFERMUX_ENGINE_PATH", "").split(os.pathsep)))
    for folder in folders:
        if (folder / "tensorrt_libs").is_dir() and folder != Path(__file__).parents[1] and str(folder) not in named:
            os.environ["INFERMUX_ENGINE_PATH"] = os.pathsep.join([*named, str(folder)])
