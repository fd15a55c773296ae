"""The slow checks of the engines that come from pip."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.differences.compare import compare
from tests.engines.test_real_models import feeds
from tests.helpers.command import CLASSIFY, json_lines
from tests.helpers.engines import environment_for, on_intel, vulkan
from tests.helpers.models import one_node
from tests.helpers.node_cases import judge
from tests.helpers.paths import CAT_AND_COFFEE, MODELS, ROOT
from tests.helpers.plugins import ALWAYS, conform, rules_that
from tests.helpers.reference import reference

ALL_THREE = "MULTI:VULKAN,OPENVINO,ORT"
PROVIDER = "OpenVINOExecutionProvider"


def labels(lines):
    return [line["top"][0]["label"] for line in lines]


def check_minilm(folder, run, count):
    sentences = feeds("minilm")[:count]
    for index, feed in enumerate(sentences):
        np.savez(folder / f"{index}.npz", **feed)
    run("run", "-m", MODELS / "minilm.onnx", "-i", folder, "-o", folder / "out")
    for index, feed in enumerate(sentences):
        expected = reference(MODELS / "minilm.onnx", feed)["last_hidden_state"]
        got = np.load(folder / f"out/{index}.npz")["last_hidden_state"]
        np.testing.assert_allclose(got, expected, atol=1e-3, rtol=0, strict=True)


@pytest.mark.parametrize(
    "devices,names",
    [("VULKAN.0", {"VULKAN.0"}), ("OPENVINO", {"OPENVINO"}), (ALL_THREE, {"VULKAN.0", "OPENVINO", "ORT"})],
)
def test_real_models(tmp_path, devices, names):
    def run(*arguments):
        # Software Vulkan is so slow that its requests would be given to another device.
        options = ["-d", devices, "--strict", "--policy", "round-robin", "--set", "VULKAN:hang_ms=0"]
        lines = json_lines(*arguments, *options, env=environment_for(devices))
        assert {line["device"] for line in lines} == names
        return lines

    assert labels(run("run", *CLASSIFY, "-i", *CAT_AND_COFFEE * 2)) == ["Egyptian cat", "espresso"] * 2
    check_minilm(tmp_path, run, 4)


@pytest.mark.parametrize("device", ["VULKAN.0", "OPENVINO"])
def test_it_conforms(device):
    passed = rules_that("passed", conform(device, env=environment_for(device)))
    assert passed == ALWAYS | {"answer", "bad-model", "bad-setting", "alignment", "stop", "capabilities"}


@pytest.mark.parametrize("device,least", [("VULKAN.0", 450), ("OPENVINO", 740)])
def test_no_node_case_is_wrong(cases, tmp_path, device, least):
    environment_for(device)
    right, wrong, _ = judge(cases, tmp_path, device)
    assert wrong == [] and right >= least


def test_random_graphs_on_vulkan():
    verdicts = compare(["VULKAN.0"], 100)["VULKAN.0"]
    assert [said for _, verdict, said in verdicts if verdict == "wrong"] == []
    assert sum(verdict == "right" for _, verdict, _ in verdicts) >= 45


def test_a_provider_that_the_user_names(tmp_path):
    lines, _ = on_intel("run", *CLASSIFY, "-d", PROVIDER, "-i", *CAT_AND_COFFEE)
    assert labels(lines) == ["Egyptian cat", "espresso"]
    assert {(line["device"], line["copied_bytes"]) for line in lines} == {("OPENVINOEXECUTIONPROVIDER.0", 0)}
    check_minilm(tmp_path, lambda *arguments: on_intel(*arguments, "-d", PROVIDER), 1)
    _, said = on_intel(
        "inspect", "-m", one_node(tmp_path / "m.onnx", "Neg"), "-d", PROVIDER, "--set", f"{PROVIDER}:load_config=1"
    )
    assert "the provider refuses load_config=1" in said


TWO_MODELS = """
import glob, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import infermux, numpy as np

core = infermux.Core()
models = [core.compile_model(path, "VULKAN.0", {"VULKAN": {"isolate": sys.argv[3]}}) for path in sys.argv[1:3]]

def is_right(number):
    if number in (300, 600) and sys.argv[3] == "true":
        children = [pid for task in glob.glob("/proc/self/task/*/children") for pid in open(task).read().split()]
        os.kill(int(children[0]), signal.SIGKILL)
    x = np.arange(8, dtype=np.float32).reshape(1, 8) - number
    return bool((models[number % 2](x)[0] == (abs(x) if number % 2 else -x)).all())

with ThreadPoolExecutor(8) as threads:
    print(sum(threads.map(is_right, range(1000))))
"""


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_two_models_on_vulkan_from_eight_threads(tmp_path, isolate):
    models = [one_node(tmp_path / f"{kind}.onnx", kind) for kind in ("Neg", "Abs")]
    env = os.environ | vulkan() | {"PYTHONPATH": str(ROOT / "frontends/python")}
    done = subprocess.run([sys.executable, "-c", TWO_MODELS, *models, isolate], env=env, capture_output=True, text=True)
    assert done.stdout == "1000\n", done.stderr
