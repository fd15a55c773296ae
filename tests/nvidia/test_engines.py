"""How the NVIDIA plugin builds, keeps and loads engines, on the stand-ins."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from onnx import helper

from tests.helpers.command import command, distinct_inputs
from tests.helpers.models import chain, one_node, quantised, save_model, tensor
from tests.helpers.nvidia import CALIBRATION, SHARED_OUT, feeds, patient, settings
from tests.helpers.waiting import wait_until


def start(machine, model):
    arguments = command("inspect", "-m", model, "-d", "GPU")
    return subprocess.Popen(arguments, env=os.environ | machine.env, stdout=subprocess.DEVNULL)


def test_each_precision_reaches_the_builder_and_has_its_own_entry(machine, model, tmp_path):
    def built(path, device, **values):
        machine.run(path, device, feeds(1), *settings(device, **values))
        (call,) = machine.calls("build")
        return call.removeprefix("build ").removesuffix(" workspace=0")

    assert built(model, "GPU") == "dla=-1 fp16=0 int8=0"
    assert built(model, "GPU", precision="FP16") == "dla=-1 fp16=1 int8=0"
    assert built(model, "GPU", workspace_mb=2) == "dla=-1 fp16=0 int8=0 workspace=2097152"
    assert built(model, "DLA0") == "dla=0 fp16=1 int8=0"
    assert built(quantised(tmp_path / "q.onnx"), "GPU") == "dla=-1 fp16=0 int8=1"
    for algorithm in ("EntropyCalibration2", "EntropyCalibration", "MinMaxCalibration"):
        (tmp_path / "scales").write_text(CALIBRATION.format(algorithm))
        assert built(model, "GPU", calibration=tmp_path / "scales") == "dla=-1 fp16=1 int8=1"
        if algorithm == "EntropyCalibration2":
            assert built(model, "DLA1", calibration=tmp_path / "scales") == "dla=1 fp16=1 int8=1"
        else:
            assert "Calibrator2" in machine.refusal(model, "DLA1", *settings("DLA", calibration=tmp_path / "scales"))


def test_tf32_and_bf16_are_used_only_when_asked_for(machine, model):
    for values, types, said in [
        ({"precision": "tf32"}, "tf32=1 bf16=0 strong=0", "TF32"),
        ({}, "tf32=0 bf16=0 strong=0", "FP32"),
        ({"precision": "bf16"}, "tf32=1 bf16=1 strong=0", "BF16"),
        ({"precision": "model"}, "tf32=0 bf16=0 strong=1", "the model's own precision"),
    ]:
        assert machine.notes(model, "GPU", *settings("GPU", **values)) == f"{said}, built now"
        assert machine.calls("types") == [f"types {types}"]


def test_a_build_measures_only_what_earlier_ones_did_not(machine, tmp_path):
    def timed(*kinds, **values):
        machine.notes(chain(tmp_path / "m.onnx", *kinds), "GPU", *settings("GPU", **values))
        return [call.removeprefix("timed ") for call in machine.calls("timed")]

    assert [timed("Relu"), timed("Relu", "Abs"), timed("Abs")] == [["Relu"], ["Abs"], []]
    (saved,) = (machine.cache.parent / "tensorrt-timing").iterdir()
    saved.write_bytes(saved.read_bytes().replace(b"<Abs>", b"<Neg>"))
    assert timed("Neg") == ["Neg"], "a damaged file was believed"
    assert timed("Neg", precision="fp16") == ["Neg"]
    machine.set(fault="setTimingCache:1:1")
    assert timed("Neg", "Neg") == ["Neg"]


def test_an_engine_that_holds_code_runs_it_only_when_allowed(machine, model):
    machine.set(version_compatible=1)
    machine.refusal(model, "GPU")
    (entry,) = machine.cache.glob("*.engine")
    assert "set host_code=true" in machine.refusal(entry, "GPU")
    machine.run(entry, "GPU", feeds(1), *settings("GPU", host_code="true"), like=model)


@pytest.mark.parametrize(
    ("device", "values", "message"),
    [
        ("GPU", {"precision": "fp8"}, "it takes fp32, tf32, bf16, fp16, int8 or model"),
        ("GPU", {"precision": "int8"}, "needs scales"),
        ("DLA", {"precision": "fp32"}, "a DLA has no FP32"),
        ("GPU", {"calibration": "missing"}, "cannot read the calibration missing"),
        ("GPU", {"calibration": __file__}, "is not a calibration cache"),
        ("GPU", {"calibration": __file__, "precision": "fp16"}, "only for precision=int8"),
        ("GPU", {"plugins": "missing.so"}, "cannot find the layer library missing.so"),
        ("GPU", {"plugins": __file__}, "cannot load a layer library"),
        ("GPU", {"gpu_fallback": "false"}, "has no setting"),
        ("DLA", {"gpu_fallback": "no"}, "it takes true or false"),
        ("GPU", {"max_shapes": "4x8"}, "give each input's sizes"),
        ("GPU", {"max_shapes": "z[4,8]"}, 'names "z", but the inputs are "x"'),
        ("GPU", {"max_shapes": "[4,9]"}, "but the model takes float32 [batch, 8]"),
        ("GPU", {"max_shapes": "[4000000000,8]"}, "beyond the limit"),
        ("GPU", {"min_shapes": "[5,8]", "max_shapes": "[4,8]"}, "must have min <= opt <= max"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_build(machine, tmp_path, device, values, message):
    model = one_node(tmp_path / "m.onnx", shape=("batch", 8))
    assert message in machine.refusal(model, device, *settings(device, **values))
    assert not machine.calls("build")


def test_a_model_that_tensorrt_cannot_take_is_refused_by_cause(machine, tmp_path):
    wide = one_node(tmp_path / "wide.onnx", shape=(1, "width"))
    assert "give --shape, or set max_shapes" in machine.refusal(wide, "GPU")
    assert "a DLA needs one shape" in machine.refusal(wide, "DLA")
    assert "takes no quantised ONNX" in machine.refusal(quantised(tmp_path / "q.onnx"), "DLA")
    assert "decide a shape" in machine.refusal(one_node(tmp_path / "s.onnx", names=("shape", "y")), "GPU")
    assert "Nonsense" in machine.refusal(one_node(tmp_path / "n.onnx", "Nonsense"), "GPU")
    (tmp_path / "torn.onnx").write_bytes(wide.read_bytes()[:-20])
    assert "cut off" in machine.refusal(tmp_path / "torn.onnx", "GPU")


def test_layer_plugins_load_first_and_a_missing_one_is_named(machine, tmp_path):
    model = chain(tmp_path / "m.onnx", "Abs_TRT", "Relu_User", "Neg_User")
    like = chain(tmp_path / "like.onnx", "Abs", "Relu", "Neg")
    first, second = (shutil.copy(machine.libraries / f"layers_on_{kind}.so", tmp_path) for kind in ("request", "load"))
    refusal = machine.refusal(model, "GPU", *settings("GPU", plugins=first))
    assert "operator Neg_User" in refusal and "set plugins=LIBRARY" in refusal

    both = settings("GPU", plugins=f"{first},{second}")
    engine = machine.engine(model, "GPU", *both)
    assert "Cannot find plugin: Relu_User" in machine.refusal(engine, "GPU")
    machine.run(engine, "GPU", feeds(1), *both, like=like)
    machine.run(model, "GPU", feeds(1), *both, like=like)
    with open(second, "ab") as library:
        library.write(b"rebuilt")
    assert "built now" in machine.notes(model, "GPU", *both)


def test_ready_made_engines_run_only_where_they_were_built_for(machine, model, tmp_path):
    gpu, dla = machine.engine(model, "GPU"), machine.engine(model, "DLA0")
    metadata = json.dumps({"description": "Ultralytics YOLO11n model", "imgsz": [640, 640]}).encode()
    (tmp_path / "yolo.engine").write_bytes(len(metadata).to_bytes(4, "little") + metadata + gpu.read_bytes())
    for path in (gpu, tmp_path / "yolo.engine", shutil.copy(gpu, tmp_path / "model.bin")):
        machine.run(path, "GPU", feeds(1), like=model)
        assert not machine.calls("build")

    results = machine.run(gpu, "MULTI:GPU,DLA", feeds(6), "-m", f"DLA={dla}", *SHARED_OUT, like=model)
    assert len({result["device"] for result in results}) == 3
    assert machine.calls("load") == ["load dla=-1", "load dla=0", "load dla=1"]
    assert machine.notes(dla, "DLA1") == "a ready-made engine; the DLA runs 1 part of the engine"
    assert "it was built for the GPU" in machine.refusal(gpu, "DLA0")
    assert "was built for a DLA" in machine.refusal(dla, "GPU")
    assert "is a prebuilt engine" in machine.refusal(gpu, "GPU", *settings("GPU", precision="fp16"))


def test_an_engine_without_detail_is_not_vouched_for(machine, model):
    machine.set(names_only=1)
    gpu, dla = machine.engine(model, "GPU"), machine.engine(model, "DLA0")
    assert "seems to run" in machine.notes(dla, "DLA0") and "seems to run" in machine.stderr
    assert "--profilingVerbosity=detailed" in machine.refusal(dla, "DLA0", *settings("DLA", gpu_fallback="false"))
    assert "it was built for the GPU" in machine.refusal(gpu, "DLA0")


def test_a_fixed_engine_leaves_another_shape_to_another_device(machine, tmp_path):
    model = one_node(tmp_path / "m.onnx", "Sigmoid", shape=("batch", 8))
    fixed = machine.engine(one_node(tmp_path / "fixed.onnx", "Sigmoid"), "GPU")
    for shape in ["[4,8]", "x[4,8]"]:
        machine.run(model, "MULTI:GPU,RTEN", feeds(1, (4, 8)), "-m", f"GPU={fixed}", "--shape", shape)
        assert "the engine takes [1, 8]" in machine.refusal(fixed, "GPU", "--shape", shape)


def test_a_ready_made_engine_keeps_its_range_and_a_bad_one_is_refused(machine, tmp_path):
    model = one_node(tmp_path / "m.onnx", "Sigmoid", shape=("batch", 8))
    engine = machine.engine(model, "GPU", *settings("GPU", min_shapes="[2,8]", max_shapes="[5,8]"))
    machine.run(engine, "GPU", feeds(1, (2, 8)) + feeds(1, (5, 8)), like=model)
    assert "the engine takes [2, 8] to [5, 8]" in machine.refusal(engine, "GPU", "--shape", "[6,8]")
    for name, content in [("torn", engine.read_bytes()[:-9]), ("short", b"\x01"), ("long", b"\xff\xff\xff\xff{}")]:
        (tmp_path / f"{name}.engine").write_bytes(content)
        assert "cannot load the engine" in machine.refusal(tmp_path / f"{name}.engine", "GPU")
    machine.set(padded="y")
    assert '"y" is in a padded format' in machine.refusal(engine, "GPU")
    machine.set(tensorrt_version=101700)
    assert "not compatible with this version" in machine.refusal(engine, "GPU")


def test_a_damaged_entry_is_built_again(machine, model):
    machine.notes(model, "GPU")
    (entry,) = machine.cache.glob("*.engine")
    whole = entry.read_bytes()
    newer = whole.replace(b'"infermux_cache":1', b'"infermux_cache":2')
    for damaged in (b"", whole[:-1], whole.replace(b"Sigmoid", b"Sigmoie"), newer):
        entry.write_bytes(damaged)
        assert "built now" in machine.notes(model, "GPU") and "damaged" in machine.stderr
    assert "from the cache" in machine.notes(model, "GPU")
    machine.set(fault="deserializeCudaEngine:1+:1")
    assert "not compatible" in machine.refusal(model, "GPU") and machine.calls("build")


def test_a_stale_entry_is_not_used(machine, tmp_path):
    def model_adding(number):
        (tmp_path / "weights").unlink(missing_ok=True)
        x, y = ([tensor(name, np.float32, ("batch", 8))] for name in "xy")
        outside = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        weights = {"w": np.full(8, number, np.float32)}
        return save_model(tmp_path / "m.onnx", [helper.make_node("Add", ["x", "w"], ["y"])], x, y, weights, **outside)

    def builds(number, *arguments):
        machine.run(model_adding(number), "GPU", feeds(1), *patient("GPU"), *arguments)
        return len(machine.calls("build"))

    assert [builds(1), builds(1), builds(2), builds(2, "--shape", "[1,8]"), builds(2)] == [1, 0, 1, 1, 0]
    for change in ({"tensorrt_version": 101601}, {"machine": "cards"}):
        machine.set(**change)
        assert builds(2) == 1 and machine.stderr == ""


def test_weights_behind_a_link_that_leaves_the_folder_are_refused(machine, tmp_path):
    (folder := tmp_path / "download").mkdir()
    x, y = ([tensor(name, np.float32, ("batch", 8))] for name in "xy")
    apart = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    nodes, weights = [helper.make_node("Add", ["x", "w"], ["y"])], {"w": np.ones((1, 8), np.float32)}
    model = save_model(folder / "m.onnx", nodes, x, y, weights, **apart)
    machine.notes(model, "GPU")
    (folder / "weights").rename(tmp_path / "weights")
    (folder / "weights").symlink_to("../weights")
    assert "outside its folder" in machine.refusal(model, "GPU")


def test_processes_that_start_together_build_once_and_a_killed_one_blocks_nobody(machine, model):
    machine.log.write_text("")
    machine.set(build_ms=600_000)
    killed = start(machine, model)
    wait_until(lambda: machine.calls("build"))
    machine.set(build_ms=300)
    others = [start(machine, model) for _ in range(3)]
    killed.kill()
    assert [process.wait(120) for process in [killed, *others]] == [-9, 0, 0, 0]
    assert len(machine.calls("build")) == 2
    assert sorted(path.suffix for path in machine.cache.iterdir()) == [".engine", ".lock"]


def test_a_cache_that_cannot_be_written_costs_only_time(machine, model):
    machine.run(model, "GPU", feeds(1), "--cache_dir", model)
    assert "the next start builds it again" in machine.stderr


@pytest.mark.parametrize("kind", ["jetson", "cards"])
def test_int64_keeps_its_type_on_a_tensorrt_that_has_none(machine, tmp_path, kind):
    machine.set(no_int64=1, machine=kind)
    nodes = [helper.make_node("Neg", ["x"], ["y"]), helper.make_node("NonZero", ["x"], ["where"])]
    x, y, where = tensor("x", np.int64, (4,)), tensor("y", np.int64, (4,)), tensor("where", np.int64, (1, "found"))
    for outputs, copied in [([y], 16 + 32), ([y, where], 16 + 32 + 24)]:
        model = save_model(tmp_path / "m.onnx", nodes[: len(outputs)], [x], outputs)
        given = [{"x": np.array([0, first, 2**31 - 1, -7])} for first in (1, 2, 3, 2**31)]
        *results, too_large = machine.run(model, "GPU(1)", given, status=1)
        assert [result["copied_bytes"] for result in results] == [copied] * 3
        assert "it holds 2147483648, and this TensorRT has only 32-bit integers" in too_large["error"]


def test_a_build_that_is_given_up_is_reported(machine, model, tmp_path):
    machine.log.write_text("")
    machine.set(build_ms=100_000)
    # Their lines overflow the pipe, so the command goes on until they are read.
    inputs = distinct_inputs(tmp_path / "in", 1500)
    arguments = command("run", "-m", model, "-d", "MULTI:GPU,RTEN", "-i", inputs, "--json")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, env=os.environ | machine.env, text=True, **pipes) as process:
        wait_until(lambda: machine.calls("build"))
        assert "the engine for GPU.0 was still being built" in process.communicate()[1]
    assert process.returncode == 0


def test_an_ultralytics_engine_for_a_dla_is_not_given_to_the_gpu(machine, model, tmp_path):
    machine.set(names_only=1)
    metadata, plan = b'{"dla": "0"}', machine.engine(model, "DLA0").read_bytes()
    (tmp_path / "yolo.engine").write_bytes(len(metadata).to_bytes(4, "little") + metadata + plan)
    assert "was built for a DLA" in machine.refusal(tmp_path / "yolo.engine", "GPU")
    machine.run(tmp_path / "yolo.engine", "DLA0", feeds(1), like=model)
