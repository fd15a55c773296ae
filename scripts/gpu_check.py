"""Prepare the folder that checks the NVIDIA plugin, Vulkan and CUDA on a machine with only a driver.

usage: python -m scripts.gpu_check BUILD STAND_INS FOLDER
"""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from onnx import helper

from tests.helpers.models import one_node, save_model, tensor

PLUGIN = "libinfermux_plugin_nvidia.so"
LIMIT_BYTES = 60_000_000
SMALL, LARGE = [1, 10_001], [1, 1 << 20]


def write_models(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, shape in [("small", SMALL), ("large", LARGE)]:
        one_node(folder / f"{name}.onnx", "Neg", shape=shape)
    (folder / "inputs").mkdir()
    for index in range(64):
        np.save(folder / "inputs" / f"{index:02}.npy", random.standard_normal(SMALL, np.float32))

    # Layers that a DLA has, with weights that keep the values near 1.
    channels, nodes, weights = [3, 32, 64, 128, 128, 128], [], {}
    names = ["x", *(f"stage{index}" for index in range(len(channels) - 2)), "y"]
    for before, after, source, result in zip(channels, channels[1:], names, names[1:], strict=False):
        kernel = random.standard_normal((after, before, 3, 3)) / np.sqrt(9 * before)
        weights[f"{result}.kernel"] = kernel.astype(np.float32)
        convolve = helper.make_node(
            "Conv", [source, f"{result}.kernel"], [f"{result}.sum"], kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]
        )
        nodes += [convolve, helper.make_node("Relu", [f"{result}.sum"], [result])]
    x, y = tensor("x", np.float32, [1, 3, 224, 224]), tensor("y", np.float32, [1, 128, 7, 7])
    save_model(folder / "convolutions.onnx", nodes, [x], [y], weights)


def main(build: Path, stand_ins: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    binaries = {"infermux": build / "infermux", "bus": stand_ins / "bus"}
    package = Path(__file__).parents[1] / "frontends/python/infermux"
    shutil.copytree(package, folder / "python/infermux", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    binaries["python/infermux/_native.abi3.so"] = build / "libinfermux_python.so"
    binaries[f"plugin/{PLUGIN}"] = build / "wheel" / PLUGIN
    # Laid out as pip does, so that it comes before a TensorRT of the system's.
    binaries |= {
        f"stand-in/tensorrt_libs/{library.name}": library for library in (stand_ins / "tensorrt-10").glob("lib*")
    }
    for name, source in binaries.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["strip", "-o", folder / name, source], check=True)
    # Unpacked, it would take the folder past its limit.
    shutil.make_archive(str(folder / "python"), "gztar", folder / "python")
    shutil.rmtree(folder / "python")
    shutil.copy(Path(__file__).with_suffix(".sh"), folder / "run.sh")
    (folder / "built-for").write_text(platform.machine())
    for script in ("gpu_check_providers.py", "gpu_check_torch.py", "seeded_models.py", "export_resnet.py"):
        shutil.copy(Path(__file__).with_name(script), folder)
    shutil.copy(folder.parent / "engines/onnxruntime_ep_webgpu/libonnxruntime_providers_webgpu.so", folder)
    # For a machine that has a GPU's driver but not Vulkan's loader, as containers often do.
    loaders = [folder.parent / "lavapipe/lib/libvulkan.so.1", *Path("/usr/lib").glob("*/libvulkan.so.1")]
    if loader := next(filter(Path.exists, loaders), None):
        (folder / "loader").mkdir()
        shutil.copy(loader, folder / "loader")
    write_models(folder)

    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    # The debug build is half as large again, and only the tests use it.
    if size > LIMIT_BYTES and build.name != "debug":
        sys.exit(f"{folder} has {size / 1e6:.0f} MB, and the limit is {LIMIT_BYTES / 1e6:.0f}")
    print(f"{folder} has {size / 1e6:.0f} MB. Copy it to a machine with a GPU, and run its run.sh.")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
