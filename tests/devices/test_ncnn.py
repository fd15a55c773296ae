"""The sample package in samples/plugin-python, installed as a user would install it."""

import shutil
import subprocess
import sys

import numpy as np
from onnx import helper

import infermux
from tests.helpers.models import save_model, tensor
from tests.helpers.paths import ROOT

PARAM = """\
7767517
2 2
Input input 0 1 x
Convolution conv 1 1 x y 0=5 1=3 5=1 6=135
"""


def write_convolution(folder):
    """Writes one model as net.param with net.bin, and as net.onnx."""
    random = np.random.default_rng(1)
    kernel, bias = random.normal(size=(5, 3, 3, 3)).astype("f4"), random.random(5, np.float32)
    (folder / "net.param").write_text(PARAM)
    # Four zero bytes mark the kernel as FP32. A bias has no such mark.
    (folder / "net.bin").write_bytes(bytes(4) + kernel.tobytes() + bias.tobytes())
    nodes = [helper.make_node("Conv", ["x", "kernel", "bias"], ["y"])]
    ports = [tensor("x", np.float32, [1, 3, 7, 9])], [tensor("y", np.float32, [1, 5, 5, 7])]
    return folder / "net.param", save_model(folder / "net.onnx", nodes, *ports, {"kernel": kernel, "bias": bias})


def test_the_installed_sample_serves_beside_ort_and_is_verified(tmp_path, monkeypatch):
    sample = shutil.copytree(ROOT / "samples/plugin-python", tmp_path / "sample")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", sample], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")

    param, onnx = write_convolution(tmp_path)
    x = np.random.default_rng(0).random((1, 3, 7, 9), np.float32)
    files = {"NCNN": param}
    with infermux.compile_model(onnx, "MULTI:ORT,NCNN", files=files, policy="round-robin", strict=True) as model:
        right = model(x)
        for _ in range(10_000):
            if (ours := model(x)).device == "NCNN":
                break
        ncnn = model.stats().devices[1]
    assert (right.device, ours.device) == ("ORT", "NCNN")
    assert ncnn.difference < 1e-5
    np.testing.assert_allclose(ours[0], right[0], atol=1e-5)
