"""`CPU` is the processor, whose engines are ORT, OPENVINO and RTEN."""

import numpy as np
import pytest
from onnx import helper

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.engines import ENGINES, devices
from tests.helpers.models import one_node, save_model, tensor
from tests.helpers.paths import PROFILES

WITHOUT_ORT = {"ORT_DYLIB_PATH": "/none.so"}
JETSON = ["--simulate", PROFILES / "unequal.toml"]


def workers(model, *flags, env=None):
    report = json_lines("inspect", "-m", model, *flags, env=env)[0]
    return [(device["name"], device.get("workers")) for device in report["devices"]]


def names(model, *flags, env=None):
    return [name for name, _ in workers(model, *flags, env=env)]


@pytest.mark.parametrize(
    "typed,env,expected",
    [
        ("CPU", ENGINES, ["ORT"]),
        ("cpu0", ENGINES | WITHOUT_ORT, ["RTEN"]),
        ("MULTI:CPU,DLA0", ENGINES, ["ORT", "OPENVINO", "RTEN", "DLA.0"]),
        ("MULTI:RTEN,CPU", {}, ["RTEN", "ORT"]),
        ("MULTI:CPU,-ORT", {}, ["RTEN"]),
        ("MULTI:-CPU,-DLA", ENGINES, ["GPU.0"]),
    ],
)
def test_cpu_is_one_engine_alone_and_all_of_them_in_a_list(identity, typed, env, expected):
    assert names(identity, "-d", typed, *JETSON, env=env) == expected


def test_no_device_means_multi(identity, array):
    assert json_lines("run", "-m", identity, "-i", array, *JETSON)[0]["device"] == "GPU.0"


def test_workers_and_settings_reach_each_engine_that_has_them(identity):
    assert workers(identity, "-d", "MULTI:CPU(3),RTEN(5)") == [("ORT", 3), ("RTEN", 5)]
    settings = ["--set", "ORT:workers=5", "--set", "CPU:workers=3", "--set", "CPU:shared_threads=1"]
    assert workers(identity, "-d", "MULTI:CPU", *settings) == [("ORT", 5), ("RTEN", 3)]
    inspect = ["inspect", "-m", identity, "-d", "MULTI:CPU", "--set"]
    assert infermux(*inspect, "CPU:shared_threads=1").stderr == ""
    assert "ORT: shared_threads=many is wrong" in refusal(*inspect, "CPU:shared_threads=many")
    assert 'has no setting "thread"' in refusal(*inspect, "CPU:thread=1")


def test_a_file_for_cpu_is_each_engines(identity, negate, array, tmp_path):
    for typed in "CPU", "RTEN":
        infermux("run", "-m", identity, "-m", f"CPU={negate}", "-d", typed, "-i", array, "-o", tmp_path / typed)
        assert (np.load(tmp_path / typed / "x.npz")["y"] == -np.load(array)).all()


def test_only_a_processor_with_no_engine_for_the_model_is_reported(tmp_path, identity, array):
    run = ["run", "-i", array, "-d", "MULTI:CPU", "--strict", "-m"]
    result = infermux(*run, identity, env=WITHOUT_ORT)
    assert ": RTEN," in result.stdout and result.stderr == ""
    ends = [tensor("x", np.float32, [1, 8])], [tensor("y", np.float32, ["n"])]
    only_for_ort = save_model(tmp_path / "unique.onnx", [helper.make_node("Unique", ["x"], ["y"])], *ends)
    result = infermux(*run, only_for_ort)
    assert ": ORT," in result.stdout and result.stderr == ""
    for_none = one_node(tmp_path / "unknown.onnx", "Unheard")
    both = ["inspect", "-m", identity, "-m", f"CPU={for_none}", "-d", "MULTI:GPU,CPU", *JETSON]
    assert "going on without ORT" in infermux(*both).stderr
    message = refusal(*both, "--strict")
    assert "ORT cannot run unknown.onnx" in message and "RTEN cannot run unknown.onnx" in message


def test_a_simulated_cpu_takes_the_name(tmp_path, identity):
    (tmp_path / "p.toml").write_text('[[device]]\nname = "CPU"\nservice_ms = 1\n')
    flags = ["--simulate", tmp_path / "p.toml", "--set", "CPU:workers=7", "--set", "RTEN:threads=1024", "-d"]
    assert workers(identity, *flags, "MULTI:CPU,RTEN") == [("CPU", 7), ("RTEN", 1)]


def test_devices_and_conform_say_which_engine_cpu_is():
    assert devices({})["CPU"]["description"] == "means ORT when named alone, and ORT, RTEN in a list"
    conform = ["conform", "CPU", "--rule", "compile"]
    assert json_lines(*conform, env=WITHOUT_ORT)[0]["rules"][-1]["device"] == "RTEN"
    assert "ORT: threads=many is wrong" in infermux(*conform, "--set", "CPU:threads=many", status=2).stderr
