"""The engines that come from pip: how they are found, named and set, and what a broken one costs."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from tests.helpers.command import command, evaluate, infermux, json_lines, refusal
from tests.helpers.engines import ENGINES, FOLDER, devices, lavapipe, vulkan
from tests.helpers.models import from_text, one_node, save_model, tensor
from tests.helpers.nvidia import Machine
from tests.helpers.paths import MODELS, PROFILES, ROOT
from tests.helpers.plugins import HEADER, build_plugin
from tests.helpers.reference import reference

IR = """<net name="n" version="11"><layers>
<layer id="0" name="x" type="Parameter" version="opset1"><data shape="?,8" element_type="f32"/>
  <output><port id="0" precision="FP32" names="x"><dim>-1</dim><dim>8</dim></port></output></layer>
<layer id="1" name="w" type="Const" version="opset1"><data shape="8" element_type="f32" offset="0" size="32"/>
  <output><port id="0" precision="FP32"><dim>8</dim></port></output></layer>
<layer id="2" name="add" type="Add" version="opset1">
  <input><port id="0"><dim>-1</dim><dim>8</dim></port><port id="1"><dim>8</dim></port></input>
  <output><port id="2" precision="FP32" names="y"><dim>-1</dim><dim>8</dim></port></output></layer>
<layer id="3" name="r" type="Result" version="opset1">
  <input><port id="0"><dim>-1</dim><dim>8</dim></port></input></layer>
</layers><edges>
<edge from-layer="0" from-port="0" to-layer="2" to-port="0"/>
<edge from-layer="1" from-port="0" to-layer="2" to-port="1"/>
<edge from-layer="2" from-port="2" to-layer="3" to-port="0"/></edges></net>"""


@pytest.fixture
def negate(tmp_path):
    return one_node(tmp_path / "negate.onnx", "Neg")


@pytest.fixture(scope="module")
def unruly(tmp_path_factory):
    plugin = build_plugin(
        ROOT / "tests/plugins/unruly.c", tmp_path_factory.mktemp("c"), "-pthread", f"-I{HEADER.parent}"
    )
    return lambda words: {"INFERMUX_PLUGIN_PATH": str(plugin), "UNRULY": words}


def made_of(device):
    return device["engine"], device["kind"], device["hardware"]


def lineup(model, names, *options, env):
    return [
        device["name"] for device in json_lines("inspect", "-m", model, "-d", names, *options, env=env)[0]["devices"]
    ]


def test_each_device_says_what_it_is_made_of(tmp_path, unruly):
    machine = Machine(tmp_path)
    machine.set(machine="cards")
    found = devices(machine.env | ENGINES)
    assert [made_of(found[name]) for name in ("RTEN", "ORT", "OPENVINO", "GPU.1")] == [
        ("rten", "cpu", "cpu"),
        ("ONNX Runtime", "cpu", "cpu"),
        ("OpenVINO", "cpu", "cpu"),
        ("TensorRT", "gpu", "0000:1b:00.0"),
    ]
    machine.set(machine="jetson")
    assert made_of(devices(machine.env)["DLA.1"]) == ("TensorRT", "dla", "DLA.1")
    assert made_of(devices(unruly(""))["UNRULY"]) == (None, None, "UNRULY")


def test_a_missing_engine_says_what_to_install():
    found = devices({})
    for family, package in [("VULKAN", "onnxruntime-ep-webgpu"), ("CUDA", "onnxruntime-gpu[cuda,cudnn]")]:
        assert all(words in found[family]["reason"] for words in ("pip install", package, "Python 3.11"))
    assert "driver" in devices(ENGINES)["VULKAN"]["reason"]
    assert all("pip install openvino" in found[family]["reason"] for family in ("OPENVINO", "INTEL_NPU"))


def test_gpu_and_npu_mean_other_families_unless_a_plugin_has_them(tmp_path, unruly):
    model = tmp_path / "relu.onnx"
    infermux("conform", "--write-model", model)
    gpu, npu = unruly("hardware"), unruly("hardware npu")
    assert lineup(model, "MULTI:GPU,NPU,RTEN", env=gpu) == ["UNRULY", "RTEN", "NPU"]
    assert lineup(model, "MULTI:GPU,NPU,RTEN", env=npu) == ["UNRULY", "RTEN", "GPU"]
    assert lineup(model, "MULTI:GPU.0,UNRULY", env=gpu) == ["UNRULY"]
    assert lineup(model, "MULTI:-GPU", env=gpu) == ["ORT", "RTEN"]
    assert lineup(model, "MULTI:GPU", "--simulate", PROFILES / "unequal.toml", env=gpu) == ["GPU.0"]
    assert lineup(model, "MULTI:-GPU,-DLA", "--simulate", PROFILES / "unequal.toml", env=gpu) == ["ORT", "RTEN"]
    assert "only UNRULY" in refusal("inspect", "-m", model, "-d", "GPU.1", env=gpu)
    assert "it means UNRULY here" in devices(gpu)["GPU"]["reason"]
    inspect = ["inspect", "-m", model, "-d", "GPU", "--set"]
    assert "no such mood" in refusal(*inspect, "GPU:mood=bad", env=gpu)
    assert (
        'UNRULY here, which has no setting "cuda_graphs"' in infermux(*inspect, "GPU:cuda_graphs=false", env=gpu).stderr
    )


def test_a_plugins_family_wins_over_an_engines(unruly):
    assert devices(ENGINES | unruly("engine-name"))["VULKAN"]["description"] == "a test plugin"


def c_library(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)
    return path


ABORTS = (
    '#include <stdio.h>\n#include <stdlib.h>\n__attribute__((constructor)) void f() { fputs("ouch", stderr); abort(); }'
)


def test_a_broken_engine_costs_only_itself_and_is_not_loaded_unless_named(tmp_path, negate, array):
    provider = c_library(tmp_path / "libmine.so", ABORTS)
    c_library(tmp_path / "drivers/libvulkan.so.1", ABORTS)
    c_library(tmp_path / "drivers/libcuda.so.1", ABORTS)
    for name in ("webgpu", "cuda"):
        c_library(tmp_path / f"libonnxruntime_providers_{name}.so", ABORTS)
    (tmp_path / "libonnxruntime.so").symlink_to(next(ROOT.glob("target/lib/infermux/libonnxruntime.so*")))
    whole = next(FOLDER.glob("openvino/libs/libopenvino_c.so*"))
    (tmp_path / whole.name).write_bytes(whole.read_bytes()[:50_000])
    other = c_library(tmp_path / "libother.so", "int nothing;")
    env = {"INFERMUX_ENGINE_PATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path / "drivers")}
    env["INFERMUX_ORT_PROVIDERS"] = f"{provider}::{other}:{tmp_path}/libabsent.so"
    found = devices(env)
    assert all(
        "crashed" in found[name]["reason"] and "ouch" in found[name]["reason"] for name in ("VULKAN", "CUDA", "MINE")
    )
    assert "is cut off" in found["OPENVINO"]["reason"] and "libabsent.so" in found["ABSENT"]["reason"]
    assert "libother.so" in found["OTHER"]["reason"]
    assert json_lines("run", "-m", negate, "-i", array, "-d", "MULTI", env=env)[0]["device"] in ("RTEN", "ORT")
    loaded = infermux("run", "-m", negate, "-i", array, "-d", "MULTI:RTEN,ORT", env=env | {"LD_DEBUG": "files"}).stderr
    assert "libonnxruntime.so" in loaded and not any(
        word in loaded for word in ("libmine", "openvino", "vulkan", "libcuda")
    )


def test_engines_that_are_too_old_say_so(tmp_path):
    old = """static const char *version(void) { return "1.16.3"; }
    static const void *base[] = {0, version}; const void *OrtGetApiBase(void) { return base; }"""
    c_library(tmp_path / "libonnxruntime.so", old)
    c_library(tmp_path / "libopenvino_c.so", "int nothing;")
    found = devices({"INFERMUX_ENGINE_PATH": str(tmp_path)})
    assert "1.16.3 is too old" in found["ORT"]["reason"] and "2025.1 or later" in found["OPENVINO"]["reason"]


def test_the_library_of_the_gpu_wheel_is_taken_and_otherwise_the_newest(tmp_path):
    def install(packages, wheel, version):
        (tmp_path / packages / f"{wheel}-{version}.dist-info").mkdir(parents=True)
        (folder := tmp_path / packages / "onnxruntime/capi").mkdir(parents=True, exist_ok=True)
        (folder / f"libonnxruntime.so.{version}").touch()

    def taken(**env):
        """None of them is a library, so the error names the one that was tried."""
        env["INFERMUX_ENGINE_PATH"] = f"{tmp_path}/first:{tmp_path}/second"
        said = refusal("inspect", "-m", tmp_path / "m.onnx", "-d", "ORT", env=env)
        return re.search(r"(first|second)/onnxruntime/capi/libonnxruntime.so.([\d.]+)", said).groups()

    one_node(tmp_path / "m.onnx")
    for version in "1.19.0", "1.100.0", "1.30.0":
        install("first", "onnxruntime", version)
    install("first", "onnxruntime_gpu", "1.20.0")
    (tmp_path / "first/onnxruntime/capi/libonnxruntime.so.1.100.0.debug").touch()
    assert taken() == ("first", "1.100.0")
    install("second", "onnxruntime_gpu", "1.25.0")
    assert taken() == ("second", "1.25.0")
    install("first", "onnxruntime_gpu", "1.26.0")
    assert taken() == taken(ORT_DYLIB_PATH=f"{tmp_path}/first/onnxruntime/capi") == ("first", "1.26.0")


def test_the_cuda_provider_is_not_given_another_onnx_runtime(tmp_path):
    (tmp_path / "libonnxruntime_providers_cuda.so").touch()
    assert (
        "only with the ONNX Runtime that it came with"
        in devices({"INFERMUX_ENGINE_PATH": str(tmp_path)})["CUDA"]["reason"]
    )


def test_software_vulkan_is_offered_only_when_asked_for():
    env = lavapipe()
    device = devices(env)["VULKAN.0"]
    assert made_of(device) == ("ONNX Runtime WebGpu", "gpu", "cpu") and "not a GPU" in device["description"]
    reason = devices(env | {"INFERMUX_SOFTWARE_GPU": ""})["VULKAN"]["reason"]
    assert "INFERMUX_SOFTWARE_GPU=1 offers that" in reason
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics" in reason


def test_two_vulkan_gpus_of_one_model_each_get_their_own_work(tmp_path, negate, array):
    env = lavapipe()
    manifest = json.loads(Path(env["VK_DRIVER_FILES"]).read_text())
    manifest["ICD"]["library_path"] = str(shutil.copy(manifest["ICD"]["library_path"], tmp_path / "libtwin.so"))
    (tmp_path / "twin.json").write_text(json.dumps(manifest))
    env |= {"VK_DRIVER_FILES": f"{env['VK_DRIVER_FILES']}:{tmp_path}/twin.json", "VK_LOADER_DEBUG": "driver"}
    (tmp_path / "tmp").mkdir()
    both = ["-d", "MULTI:GPU", "--strict", "--policy", "round-robin", "-vv", "--json"]
    result = infermux("run", "-m", negate, "-i", array, array, *both, env=env | {"TMPDIR": str(tmp_path / "tmp")})
    assert {json.loads(line)["device"] for line in result.stdout.splitlines()} == {"VULKAN.0", "VULKAN.1"}
    drivers = {Path(line.split('"')[-2]).name for line in result.stderr.splitlines() if "with driver" in line}
    assert drivers == {"libtwin.so", "libvulkan_lvp.so"}
    assert os.listdir(tmp_path / "tmp") == []


def test_vulkan_counts_its_copies_and_prints_nothing(tmp_path, negate, array):
    result = infermux("run", "-m", negate, "-i", array, "-d", "VULKAN", "-o", tmp_path / "out", "--json", env=vulkan())
    assert (json.loads(result.stdout)["copied_bytes"], result.stderr) == (64, "")
    assert (np.load(tmp_path / "out/x.npz")["y"] == -np.load(array)).all()


def test_nodes_that_stay_on_the_processor_are_counted_and_may_be_forbidden(tmp_path):
    def model(*kinds):
        names = ["x", *(f"t{index}" for index in range(len(kinds) - 1)), "y"]
        nodes = [helper.make_node(kind, [names[at]], [names[at + 1]], kind.lower()) for at, kind in enumerate(kinds)]
        ends = [tensor("x", np.float32, [2, 2])], [tensor("y", np.float32, [])]
        return ["inspect", "-d", "VULKAN", "-m", save_model(tmp_path / "m.onnx", nodes, *ends)]

    notes = json_lines(*model("Neg", "Det"), "--set", "VULKAN:preferredLayout=NCHW", env=vulkan())[0]["devices"][0][
        "notes"
    ]
    assert notes == '1 of 2 nodes stay on the CPU: Det "det"'
    forbidden = refusal(*model("Neg", "Det"), "--set", "VULKAN:cpu_fallback=false", env=vulkan())
    assert 'cpu_fallback=false, but 1 of 2 nodes need the CPU, the first being Det "det"' in forbidden
    assert "supports none of the model's nodes" in refusal(*model("Det"), env=vulkan())
    wrong = refusal(*model("Neg", "Det"), "--set", "VULKAN:preferredLayout=up", env=vulkan())
    assert "the provider refuses preferredLayout=up" in wrong


def test_openvino_keeps_the_models_precision_unless_told(tmp_path):
    feed = {"input": np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)}
    np.savez(tmp_path / "x.npz", **feed)
    model = ["-m", MODELS / "resnet18.onnx", "-d", "OPENVINO"]
    (line,) = json_lines("run", *model, "-i", tmp_path / "x.npz", "-o", tmp_path / "out", env=ENGINES)
    assert line["copied_bytes"] == 0
    np.testing.assert_allclose(
        np.load(tmp_path / "out/x.npz")["logits"], reference(model[1], feed)["logits"], atol=1e-4
    )
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        assert (
            "float32 in bfloat16" in infermux("inspect", *model, "--set", "OPENVINO:precision=bf16", env=ENGINES).stdout
        )


def test_openvino_takes_ir_with_a_dynamic_shape(tmp_path):
    (tmp_path / "net.XML").write_text(IR)
    run = ["run", "-m", tmp_path / "net.XML", "-d", "MULTI", "-i", tmp_path / "x.npy", "-o", tmp_path / "out"]
    np.save(tmp_path / "x.npy", np.ones((3, 8), np.float32))
    assert "net.XML" in refusal(*run, env=ENGINES)
    np.arange(8, dtype=np.float32).tofile(tmp_path / "net.bin")
    (line,) = json_lines(*run, env=ENGINES)
    assert (line["device"], line["copied_bytes"]) == ("OPENVINO", 96)
    assert (np.load(tmp_path / "out/x.npz")["y"] == np.ones((3, 1)) + np.arange(8)).all()
    bench = ["bench", "-m", tmp_path / "net.XML", "-d", "OPENVINO", "-niter", "4", "-shape", "x[3,8]"]
    assert json_lines(*bench, env=ENGINES)[0]["copied_bytes"] == 0


def test_openvino_keeps_a_cache_and_survives_a_damaged_one(tmp_path, negate, array):
    run = ["run", "-m", negate, "-i", array, "-d", "OPENVINO", "--cache_dir", tmp_path / "cache", "-o"]
    infermux(*run, tmp_path / "first", env=ENGINES)
    (blob,) = (tmp_path / "cache/openvino").iterdir()
    blob.chmod(0o644)
    blob.write_bytes(blob.read_bytes()[:-100])
    infermux(*run, tmp_path / "second", env=ENGINES)
    assert (np.load(tmp_path / "second/x.npz")["y"] == -np.load(array)).all()


def test_openvino_follows_the_hint_and_the_cores_that_it_may_use(negate):
    inspect = command("inspect", "-m", negate, "-d", "OPENVINO", "--hint", "latency")
    assert subprocess.run(inspect, capture_output=True, text=True, env=os.environ | ENGINES).stdout.endswith(
        "1 worker\n"
    )


def test_openvino_refuses_an_ir_that_keeps_state_and_xml_that_is_no_ir(tmp_path):
    for text, cause in [(IR.replace('"Add"', '"ReadValue"'), "earlier requests"), ("<html/>", "is not OpenVINO's IR")]:
        (tmp_path / "net.xml").write_text(text)
        assert cause in refusal("inspect", "-m", tmp_path / "net.xml", "-d", "OPENVINO", env=ENGINES)


@pytest.mark.parametrize("outer", [None, "c", "yes"])
def test_a_branch_on_vulkan_reads_what_was_computed_outside_it(tmp_path, outer):
    def choose(condition, first, second):
        branches = f"then_branch = a () => (float[4] {first[0]}) {{ {first} }}"
        return f"If({condition}) <{branches}, else_branch = b () => (float[4] {second[0]}) {{ {second} }}>"

    # The provider has Neg and Abs, but no Sign.
    body = choose("c", "p = Sign(t)", "q = Abs(t)")
    body = choose(outer, f"r = {body}", "s = Abs(t)") if outer else body
    model = from_text(tmp_path, f"(float[4] x, bool c) => (float[4] y) <bool yes = {{1}}> {{ t = Neg(x) y = {body} }}")
    got = evaluate(tmp_path, model, {"x": np.float32([1, -2, 3, 4]), "c": np.array(True)}, "VULKAN.0", vulkan())
    if not (outer == "yes" and "whose condition is constant" in got):
        assert got["y"].tolist() == [-1, 1, -1, -1]
