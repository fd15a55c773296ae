"""The NVIDIA plugin with other TensorRT versions, and the stand-ins' strictness."""

import os
import subprocess

import pytest

from tests.helpers.models import one_node, quantised
from tests.helpers.nvidia import BUILT, JETSON, SHARED_OUT, Machine, feeds, settings

pytestmark = pytest.mark.skipif("INFERMUX_TEST_MORE" not in os.environ, reason="`make check-more` runs it")


@pytest.mark.parametrize("version", [8, 11])
def test_every_device_serves_a_dynamic_model(tmp_path, version):
    machine, model = Machine(tmp_path, version), one_node(tmp_path / "m.onnx", "Sigmoid", shape=("batch", 8))
    assert f"TensorRT {version}." in machine.devices()["GPU.0"]["description"]
    results = machine.run(model, JETSON, feeds(12), *SHARED_OUT)
    assert {result["device"] for result in results} == {"GPU.0", "DLA.0", "DLA.1"}
    machine.run(model, "GPU(4)", feeds(12, (3, 8)))


def test_the_workers_of_version_8_6_share_one_profile(tmp_path):
    machine, model = Machine(tmp_path, 8), one_node(tmp_path / "m.onnx", "Sigmoid", shape=("batch", 8))
    machine.notes(model, "GPU(1)")
    machine.run(model, "GPU(4)", feeds(12, (3, 8)))
    assert not machine.calls("build")


def test_one_command_fits_the_plugin_to_another_version(machine, model):
    machine.env |= {"LD_LIBRARY_PATH": f"{BUILT / 'cuda'}:{BUILT / 'tensorrt-8'}", "PATH": "/usr/bin:/bin"}
    assert "run `infermux shim tensorrt`" in machine.devices()["GPU"]["reason"]
    machine.command("shim", "tensorrt", "--include", BUILT / "include-8")
    results = machine.run(model, JETSON, feeds(6), *SHARED_OUT)
    assert {result["device"] for result in results} == {"GPU.0", "DLA.0", "DLA.1"}

    (shim,) = (machine.cache.parent / "shims").iterdir()
    shim.write_bytes(shim.read_bytes()[:5000])
    machine.env["LD_LIBRARY_PATH"] = f"{BUILT / 'cuda'}:{machine.libraries}"
    assert machine.devices()["GPU.0"]["available"] and "is truncated" in machine.stderr
    for env, words in [({"CXXFLAGS": "-nostdinc"}, "Install libnvinfer-dev"), ({"CXX": "absent++"}, "Install g++")]:
        machine.env |= env
        machine.command("shim", "tensorrt", status=2)
        assert words in machine.stderr


def test_the_shim_compiles_against_the_newest_headers(tmp_path):
    machine = Machine(tmp_path, 11)
    machine.env["INFERMUX_PLUGIN_PATH"] = str(BUILT / "plugin-10")
    machine.command("shim", "tensorrt", "--include", BUILT / "include-11")
    machine.run(one_node(tmp_path / "m.onnx", "Sigmoid"), "GPU", feeds(1))
    assert machine.calls("types") == ["types tf32=0 bf16=0 strong=1"]


def test_version_8_has_as_many_workers_as_a_ready_made_engine_has_profiles(tmp_path):
    machine, model = Machine(tmp_path, 8), one_node(tmp_path / "m.onnx", "Sigmoid", shape=("batch", 8))
    engine = machine.engine(model, "GPU", "--hint", "latency")
    assert "with 1 worker;" in machine.command("inspect", "-m", engine, "-d", "GPU")
    assert "profile for each worker, and the engine has 1" in machine.refusal(engine, "GPU(2)")


def test_version_11_takes_precision_only_from_the_model(tmp_path, model):
    machine = Machine(tmp_path, 11)
    assert "only from the model" in machine.refusal(model, "GPU", *settings("GPU", precision="fp16"))
    machine.run(quantised(tmp_path / "q.onnx"), "GPU", feeds(1), *settings("GPU", precision="int8"))


def test_another_major_version_is_found_and_not_used(machine):
    machine.env["LD_LIBRARY_PATH"] = f"{BUILT / 'cuda'}:{BUILT / 'tensorrt-11'}"
    assert "TensorRT 11.4 is installed, but the plugin was built for 10.16" in machine.devices()["GPU"]["reason"]


@pytest.mark.parametrize(
    ("mistake", "outcome"),
    [
        ("none", "right"),
        ("early", "wrong"),
        ("shared", "two streams share a context"),
        ("misaligned", "not aligned to 256 bytes"),
        ("freed", "a buffer is freed"),
        ("host-pointer", "not a device's memory"),
        ("in-flight", "freed before the work that uses it"),
        ("no-core", "no DLA core set"),
        ("registered", "registered with a DLA"),
    ],
)
def test_the_stand_ins_catch_each_mistake(machine, tmp_path, mistake, outcome):
    arguments = [BUILT / "misuse", machine.engine(one_node(tmp_path / "m.onnx", "Neg"), "DLA1"), mistake]
    result = subprocess.run(arguments, env=machine.env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert outcome in result.stdout + result.stderr
