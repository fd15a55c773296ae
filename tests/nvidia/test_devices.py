"""The NVIDIA plugin's devices, buffers and faults, on the stand-ins."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from onnx import helper

from tests.helpers.command import CLASSIFY
from tests.helpers.models import chain, one_node, save_model, tensor
from tests.helpers.nvidia import BUILT, JETSON, SHARED_OUT, feeds, patient, settings
from tests.helpers.paths import BUILD, MODELS, PHOTOS

PHOTO_PAIR = [PHOTOS / "chelsea.png", PHOTOS / "coffee.png"]


def served(results):
    return {result["device"] for result in results}


def copied(results):
    return sum(result["copied_bytes"] for result in results)


def test_a_jetson_classifies_on_all_three_devices_with_no_copy_and_builds_once(machine):
    run = ["run", *CLASSIFY, "-d", JETSON, *SHARED_OUT, *patient("GPU", "DLA"), "--json", "-i", *PHOTO_PAIR]
    lines = machine.command(*run, PHOTOS / "rocket.jpg").splitlines()
    results = [json.loads(line) for line in lines]
    assert [result["top"][0]["label"] for result in results[:2]] == ["Egyptian cat", "espresso"]
    assert served(results) == {"GPU.0", "DLA.0", "DLA.1"} and all(result["simulated"] for result in results)
    assert copied(results) == 0 and not machine.calls(("upload", "download", "pageable", "allocate device"))
    assert set(machine.calls("enqueue")) == {"enqueue dla=-1", "enqueue dla=0", "enqueue dla=1"}
    assert len(machine.calls("build")) == 2

    machine.log.write_text("")
    sample = f'. {BUILT}.env && exec {BUILD}/classify {JETSON} {MODELS}/resnet18.onnx {MODELS}/labels.txt "$@"'
    env = {key: machine.env[key] for key in ("XDG_CACHE_HOME", "STAND_IN_LOG")}
    result = subprocess.run(["/bin/sh", "-c", sample, "sh", *PHOTO_PAIR], env=env, capture_output=True, text=True)
    cat, coffee = result.stdout.splitlines()
    assert "Egyptian cat" in cat and "espresso" in coffee and cat.endswith("(simulated), 0 bytes copied")
    assert not machine.calls("build")


def test_devices_are_labelled_and_listing_cards_takes_none_of_their_memory(machine):
    devices = machine.devices()
    assert all("stand-in" in devices[name]["description"] for name in ("GPU.0", "DLA.0", "DLA.1"))
    machine.set(machine="cards")
    devices = machine.devices()
    assert devices["GPU.1"]["simulated"] and "has no DLA" in devices["DLA"]["reason"]
    assert not machine.calls("context")


@pytest.mark.parametrize(
    ("env", "family", "reason"),
    [
        ({"LD_LIBRARY_PATH": ""}, "GPU", "libcuda.so.1 was not found"),
        ({"STAND_IN_MACHINE": "none"}, "GPU", "offers no GPU: cuInit failed with CUDA_ERROR_NO_DEVICE"),
        ({"LD_LIBRARY_PATH": str(BUILT / "cuda")}, "GPU", "TensorRT is not installed"),
        ({"STAND_IN_TENSORRT_VERSION": "8502"}, "DLA", "8.5 is installed, but the plugin was built for 10.16"),
        ({"STAND_IN_TENSORRT_VERSION": "100300"}, "GPU", "built for 10.16: run `infermux shim tensorrt`"),
        ({"STAND_IN_DLAS": "0"}, "DLA", "finds no DLA on Jetson stand-in"),
    ],
)
def test_what_is_missing_is_named_and_multi_carries_on(machine, model, env, family, reason):
    machine.env |= env
    devices = machine.devices()
    if "LD_LIBRARY_PATH" in env and "GPU.0" in devices:
        pytest.skip("this machine has NVIDIA's real software")
    assert reason in devices[family]["reason"]
    assert served(machine.run(model, f"MULTI:{family},RTEN", feeds(1))) == {"RTEN"} and reason in machine.stderr


def test_pip_s_tensorrt_must_suit_the_driver(machine):
    (packages := machine.folder / "packages").mkdir()
    machine.env |= {"LD_LIBRARY_PATH": str(BUILT / "cuda"), "INFERMUX_ENGINE_PATH": str(packages)}
    if "GPU.0" in machine.devices():
        pytest.skip("this machine has NVIDIA's real software")

    def reason(cuda_version):
        machine.set(cuda_version=cuda_version)
        return machine.devices().get("GPU", {}).get("reason")

    assert "pip install 'tensorrt-cu12" in reason(12080) and reason(13000).endswith("'tensorrt>=10.16,<12'")
    shutil.copytree(machine.libraries, packages / "tensorrt_libs")
    (wheel := packages / "tensorrt_cu13_libs-10.16.1.11.dist-info").mkdir()
    assert re.search("supports CUDA 12.8, .* is for CUDA 13: .* 580 or later, .*'tensorrt-cu12", reason(12080))
    assert reason(13000) is None
    wheel.rename(packages / "tensorrt_cu12_libs-10.16.1.11.dist-info")
    assert reason(12080) is None and reason(11040).endswith("is for CUDA 12: upgrade the driver to 525 or later")


def test_cards_transfer_from_lent_memory_and_report_each_phase(machine, model):
    machine.set(machine="cards")
    results = machine.run(model, "MULTI:GPU", feeds(24), *SHARED_OUT)
    assert served(results) == {"GPU.0", "GPU.1"} and copied(results) == 0
    assert machine.calls("upload 32") and machine.calls("download 32") and not machine.calls("pageable")
    assert len(machine.calls("build")) == 1

    large = one_node(machine.folder / "large.onnx", "Neg", shape=(1, 1 << 16))
    figures = json.loads(machine.command("bench", "-m", large, "-d", "GPU.1", "-niter", 20, "--json"))
    assert all(figures["devices"][0]["phases_ms"][phase] > 0 for phase in ("upload", "compute", "download"))
    assert machine.calls("context") == ["context 1"]


@pytest.mark.parametrize("kind", ["jetson", "cards"])
def test_graphs_replay_with_each_request_s_own_buffers(machine, model, kind):
    machine.set(machine=kind)
    machine.run(model, "GPU(1)", feeds(100))
    assert len(machine.calls("graph launch")) > len(machine.calls("graph capture")) > 0
    machine.run(model, "GPU(1)", feeds(20), *settings("GPU", cuda_graphs="false"))
    assert not machine.calls("graph")


@pytest.mark.parametrize(("spoilt", "captures"), [("1", 1), ("1+", 0)])
def test_a_spoilt_capture_costs_only_the_graphs_and_is_tried_again(machine, model, spoilt, captures):
    machine.set(machine="cards", fault=f"synchronizeInCapture:{spoilt}:1")
    assert {result["attempts"] for result in machine.run(model, "GPU(1)", feeds(60), *patient("GPU"))} == {1}
    assert len(machine.calls("graph capture")) == captures and len(machine.calls("enqueue")) <= 60 + 3


@pytest.mark.parametrize("device", ["GPU", "DLA"])
def test_a_jetson_can_stage_its_tensors_and_counts_that(machine, model, device):
    results = machine.run(model, device, feeds(2), *settings(device, stage_tensors="true"), *patient(device))
    assert copied(results) == 2 * 64 and machine.calls("upload 32") and machine.calls("download 32")


@pytest.mark.parametrize("rows", [1, "batch"])
def test_output_shapes_that_a_file_states_wrongly_do_no_harm(machine, rows):
    x, y = [tensor("x", np.float32, (rows, 8))], [tensor("y", np.float32, (1, 5))]
    model = save_model(machine.folder / "m.onnx", [helper.make_node("Sigmoid", ["x"], ["y"])], x, y)
    inputs = feeds(4, (1 if rows == 1 else 3, 8))
    assert served(machine.run(model, "GPU", inputs)) == {"GPU.0"}
    for devices in ("MULTI:GPU,ORT", "MULTI:ORT,GPU"):
        assert served(machine.run(model, devices, inputs, *SHARED_OUT, *patient("GPU", "ORT"))) == {"GPU.0", "ORT"}


def test_tensorrt_s_warnings_show_but_do_not_flood(machine):
    nodes, weights = [helper.make_node("Reshape", ["x", "to"], ["y"])], {"to": np.array([1, 4, -1])}
    x, y = [tensor("x", np.float32, (1, "width"))], [tensor("y", np.float32, (1, 4, "rest"))]
    model = save_model(machine.folder / "m.onnx", nodes, x, y, weights)
    machine.notes(model, "GPU", *settings("GPU", max_shapes="[1,8]"))
    assert "warning: TensorRT: Profile kMIN" in machine.stderr and "set min_shapes" in machine.stderr
    machine.set(fault="warning:1+:1")
    machine.run(model, "GPU", feeds(30), *settings("GPU", min_shapes="[1,4]", max_shapes="[1,8]", cuda_graphs="false"))
    assert machine.stderr.count("warning:") == 9 and "more warnings" in machine.stderr and "kMIN" not in machine.stderr


def test_a_dla_core_takes_no_more_parts_than_it_holds(machine):
    machine.set(not_on_dla="Softplus")
    chain(machine.folder / "m.onnx", *["Relu", "Softplus"] * 9)

    def bench(second, status):
        entries = (f'[[model]]\npath = "m.onnx"\ndevices = "{device}"\n' for device in ("DLA0", second))
        (machine.folder / "both.toml").write_text("".join(entries))
        machine.command("bench", "--workload", machine.folder / "both.toml", "-niter", 2, status=status)

    bench("DLA1", 0)
    bench("DLA0", 2)
    assert "holds 16 parts of models (loadables); 9 are in use, and this model needs 9" in machine.stderr
    machine.set(fault="loadLoadable:1+:1")
    assert "holds 16 parts" in machine.refusal(machine.folder / "m.onnx", "DLA0") and not machine.calls("build")


@pytest.mark.parametrize("kind", ["jetson", "cards"])
def test_shapes_may_change_from_request_to_request(machine, kind):
    machine.set(machine=kind)
    model = one_node(machine.folder / "m.onnx", "Sigmoid", shape=("batch", "width"))
    shapes = [(1, 8)] * 4 + [(4, 500)] * 4 + [(1, 8), (2, 1), (4, 512), (1, 8)]
    inputs = [feeds(seed + 1, shape)[-1] for seed, shape in enumerate(shapes)]
    assert copied(machine.run(model, "GPU(1)", inputs, *settings("GPU", max_shapes="x[4,512]"))) == 0
    assert not machine.calls("pageable")


def test_a_shape_beyond_an_engine_goes_to_a_device_that_takes_it(machine):
    model = one_node(machine.folder / "m.onnx", "Sigmoid", shape=("batch", 8))
    inputs = feeds(2, (3, 8)) + feeds(1, (9, 8))
    results = machine.run(model, "MULTI:DLA0,GPU,RTEN", inputs, "--strict", "--policy", "priority")
    assert "DLA.0" not in served(results) and results[2]["device"] == "RTEN"
    (refused,) = machine.run(model, "GPU", inputs[2:], status=1)
    assert "has shape [9, 8], but its engine takes [1, 8] to [8, 8]" in refused["error"]
    assert served(machine.run(model, "DLA0", inputs[:2], "--shape", "[3,8]")) == {"DLA.0"}


@pytest.mark.parametrize("kind", ["jetson", "cards"])
def test_tensors_keep_their_order_and_type_and_a_shape_may_depend_on_data(machine, kind):
    machine.set(machine=kind)
    nodes = [
        helper.make_node("NonZero", ["mask"], ["where"]),
        helper.make_node("Neg", ["ids"], ["negative"]),
        helper.make_node("Abs", ["half"], ["size"]),
    ]
    inputs = [tensor("mask", bool, [6]), tensor("ids", np.int64, [3]), tensor("half", np.float16, [])]
    outputs = [tensor("size", np.float16, []), tensor("where", np.int64, [1, "n"]), tensor("negative", np.int64, [3])]
    model = save_model(machine.folder / "m.onnx", nodes, inputs, outputs)
    inputs = [
        {"mask": np.arange(6) < n, "ids": np.arange(3) + n, "half": np.array(-n, np.float16)} for n in (2, 0, 6, 1)
    ]
    assert copied(machine.run(model, "GPU(1)", inputs)) == 0


@pytest.mark.parametrize("kind", ["jetson", "cards"])
def test_memory_that_cannot_be_locked_is_copied_and_counted(machine, model, kind):
    machine.set(machine=kind, fault="cuMemHostAlloc:1+:2")
    assert [result["copied_bytes"] for result in machine.run(model, "GPU", feeds(2), *patient("GPU"))] == [64, 64]


@pytest.mark.parametrize("code", [700, 719, 226, 911])
def test_a_sticky_error_loses_no_request_with_the_cpu_in_the_list(machine, model, code):
    machine.set(fault=f"kernel:9:{code}")
    results = machine.run(model, JETSON + ",RTEN", feeds(80), *SHARED_OUT)
    assert max(result["attempts"] for result in results) > 1 and served(results[-10:]) == {"RTEN"}
    assert f"({code})" in machine.stderr and "isolate=true" in machine.stderr


def test_a_sticky_error_loses_no_request_of_an_isolated_jetson(machine, model):
    machine.set(fault="kernel:60:700")
    results = machine.run(model, JETSON, feeds(80), *SHARED_OUT, *settings("GPU", isolate="true"))
    assert served(results) == {"GPU.0", "DLA.0", "DLA.1"} and max(result["attempts"] for result in results) > 1
    assert copied(results) == 0 and machine.calls("register") and not machine.calls(("upload", "pageable"))
    assert len(machine.calls("context")) > 2 and len(machine.calls("build")) == 2


def test_one_card_s_death_spares_the_other(machine, model):
    machine.set(machine="cards", fault="kernel:9:700")
    results = machine.run(model, "MULTI:GPU", feeds(60), *SHARED_OUT)
    assert len(served(results[-10:])) == 1 and copied(results) == 0


def test_a_card_found_dead_while_lending_leaves_that_to_the_other(machine, model):
    machine.set(machine="cards", fault="cuMemHostAlloc:1:700")
    results = machine.run(model, "MULTI:GPU", feeds(4), *SHARED_OUT, *patient("GPU"))
    assert served(results) == {"GPU.1"} and copied(results) == 0


@pytest.mark.parametrize(
    "fault", ["enqueueV3:1:1", "cuMemAlloc:1:2", "cuMemcpyDtoHAsync:2:1", "cuGraphLaunch:1:2", "cuEventSynchronize:2:1"]
)
def test_a_passing_error_is_tried_again_on_the_same_card(machine, model, fault):
    machine.set(machine="cards", fault=fault)
    results = machine.run(model, "GPU(1)", feeds(6), *patient("GPU"))
    assert sorted(result["attempts"] for result in results) == [1] * 5 + [2]


def test_a_kernel_that_never_ends_loses_no_request(machine, model):
    machine.set(fault="kernel:3:0")
    results = machine.run(model, "MULTI:GPU,RTEN", feeds(12), *SHARED_OUT, *settings("GPU", hang_ms=200))
    assert max(result["attempts"] for result in results) > 1


def test_the_dla_says_which_layers_it_runs(machine):
    model = chain(machine.folder / "m.onnx", "Relu", "Tanh", "Softplus", "Abs", "Softplus")
    machine.set(not_on_dla="Softplus")
    said = '3 of 5 layers run on the DLA, in 2 parts; 2 layers fall back to the GPU: "softplus2", "softplus4"'
    for origin in ("built now", "from the cache"):
        assert machine.notes(model, "DLA1") == f"FP16, {origin}; {said}" and f"DLA.1: {said}" in machine.stderr
        assert machine.calls("load") == ["load dla=1"]
    refusal = machine.refusal(model, "DLA1", *settings("DLA", gpu_fallback="false"))
    assert 'gpu_fallback=false, but 2 of 5 layers need the GPU, the first being "softplus2"' in refusal

    whole = chain(machine.folder / "whole.onnx", "Relu", "Tanh")
    assert machine.notes(whole, "DLA0", *settings("DLA", gpu_fallback="false")).endswith("on the DLA, in 1 part")
    assert machine.stderr == ""
    assert "no layer runs on the DLA" in machine.refusal(chain(machine.folder / "none.onnx", "Softplus"), "DLA0")
