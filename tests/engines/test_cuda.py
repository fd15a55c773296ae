"""The device `CUDA`: ONNX Runtime's real CUDA provider, over a mock driver and stubs of CUDA's other libraries."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

from tests.helpers.engines import lacking
from tests.helpers.models import from_text
from tests.helpers.nvidia import BUILT, SHARED_OUT, feeds, patient, settings
from tests.helpers.paths import ROOT

PACKAGES = ROOT / "target/onnxruntime-gpu"
LIBRARIES = PACKAGES / "onnxruntime/capi"
PROVIDER = LIBRARIES / "libonnxruntime_providers_cuda.so"
DRIVER = BUILT / "cuda/libcuda.so.1"
STICKY = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911]


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    """Each of CUDA's libraries that the provider needs, with every function that it takes from that library."""
    if platform.machine() != "x86_64":
        pytest.skip("onnxruntime-gpu is fetched only for x86-64")
    if not PROVIDER.exists():
        lacking("CUDA was NOT tested: run `make engines-test`")
    folder = tmp_path_factory.mktemp("stubs")
    wanted = re.findall(r"U (_*cu\w+)(?:@(\S+))?", output("nm", "--dynamic", "--undefined-only", PROVIDER))
    in_driver = output("nm", "--dynamic", "--defined-only", DRIVER).split()
    for library in re.findall(r"\[(libcu(?!da\.)\S+)\]", output("readelf", "--dynamic", PROVIDER)):
        # The runtime also supplies what the mock driver lacks. Only the driver's functions have no version.
        versions = (library, "") if (is_runtime := "cudart" in library) else (library,)
        names = [name for name, version in wanted if version in versions and name not in in_driver]
        (folder / "stubs.c").write_text("".join(f"__attribute__((weak)) int {it}() {{ return 0; }}\n" for it in names))
        (folder / "versions").write_text(f"{library} {{ global: *; }};")
        link = ["-shared", "-fPIC", f"-Wl,-soname,{library},--version-script={folder}/versions", "-o", folder / library]
        runtime = [Path(__file__).with_name("cudart.cpp"), f"-DCUDART_MAJOR={library.split('.')[-1]}", DRIVER]
        runtime += ["-isystem", BUILT / "include-cuda", "-lstdc++"]
        output("cc", folder / "stubs.c", *(runtime if is_runtime else []), *link)
    return folder


@pytest.fixture
def cards(machine, stubs):
    """Two mock cards, which sysfs does not show, as under WSL2."""
    machine.env |= {"LD_LIBRARY_PATH": f"{DRIVER.parent}:{stubs}", "INFERMUX_ENGINE_PATH": str(PACKAGES)}
    machine.env["INFERMUX_PLUGIN_PATH"] = ""
    machine.set(machine="cards", cuda_version=13000)
    return machine


@pytest.fixture
def model(tmp_path):
    """The provider copies for this operator, and launches no kernel."""
    return from_text(tmp_path, "(float[1, 8] x) => (float[2, 4] y) { y = Reshape(x, to) }", 17, {"to": [2, 4]})


def served(results):
    return {result["device"] for result in results}


def test_each_gpu_of_the_driver_is_offered_and_gets_its_own_work(cards, model):
    devices = cards.devices()
    assert [devices[f"CUDA.{index}"]["hardware"] for index in (0, 1)] == ["0000:1a:00.0", "0000:1b:00.0"]
    assert devices["CUDA.1"]["simulated"] and not cards.calls("context")
    assert served(cards.run(model, "CUDA.1", feeds(2))) == {"CUDA.1"}
    assert set(cards.calls(("upload", "pageable upload", "context"))) == {"upload on 1", "context 1"}
    assert served(cards.run(model, "MULTI:GPU", feeds(8), *SHARED_OUT, *patient("CUDA"))) == {"CUDA.0", "CUDA.1"}


def test_lent_memory_is_uploaded_and_downloaded_directly(cards, model):
    results = cards.run(model, "CUDA.0", feeds(6), *patient("CUDA"))
    assert [result["copied_bytes"] for result in results] == [0] * 6 and not cards.calls("pageable")
    assert cards.calls(("download", "upload")) == ["download on 0"] * 6 + ["upload on 0"] * 6


def test_memory_that_cannot_be_locked_is_copied_and_counted(cards, model):
    cards.set(fault="cuMemHostAlloc:1+:2")
    assert [result["copied_bytes"] for result in cards.run(model, "CUDA.0", feeds(2), *patient("CUDA"))] == [64, 64]
    assert len(cards.calls("pageable")) == 4


def test_a_download_is_waited_for_before_the_processor_reads_it(cards, tmp_path):
    """ONNX Runtime takes lent memory for ordinary memory, into which a download would be done on return."""
    graph = "(float[1, 8] x) => (float[2, 2, 2] y, float[2] z) { y = Reshape(x, to) z = Det(y) }"
    model = from_text(tmp_path, graph, 17, {"to": [2, 2, 2]})
    assert "1 of 2 nodes stay on the CPU" in cards.notes(model, "CUDA.0")
    assert [result["copied_bytes"] for result in cards.run(model, "CUDA.0", feeds(3), *patient("CUDA"))] == [0] * 3


def test_the_providers_own_options_reach_it(cards, model):
    cards.notes(model, "CUDA.0", *settings("CUDA", cudnn_conv_algo_search="HEURISTIC"))
    refusal = cards.refusal(model, "CUDA.0", *settings("CUDA", cudnn_conv_algo_search="GUESS"))
    assert "the provider refuses cudnn_conv_algo_search=GUESS" in refusal


@pytest.mark.parametrize("fault", [*(f"cudaMemcpyAsync:7:{code}" for code in STICKY), "cudaGetLastError:4+:715"])
def test_after_a_sticky_error_a_new_child_takes_over(cards, model, fault):
    cards.set(fault=fault)
    results = cards.run(model, "CUDA.0(1)", feeds(4), *settings("CUDA", isolate="true", hang_ms=0))
    assert max(result["attempts"] for result in results) == 2 and "isolate=true" in cards.stderr


@pytest.mark.parametrize(
    "version,advice",
    [(12080, "580 or later, or pip install 'onnxruntime-gpu[cuda,cudnn]<1.27'"), (11040, "580 or later")],
)
def test_a_driver_that_is_too_old_is_named(cards, version, advice):
    cards.set(cuda_version=version)
    reason = cards.devices()["CUDA"]["reason"]
    assert f"supports CUDA {version // 1000}.{version % 1000 // 10}, which is too old" in reason
    assert reason.endswith(advice)


def test_missing_cuda_libraries_are_named(cards):
    cards.env["LD_LIBRARY_PATH"] = str(DRIVER.parent)
    if "CUDA.0" in (devices := cards.devices()):
        pytest.skip("this machine has NVIDIA's real software")
    assert re.search(r"libcu\S+: cannot open.*pip install 'onnxruntime-gpu", devices["CUDA"]["reason"], re.S)


def test_a_library_that_the_other_wheel_wrote_over_is_not_used_for_cuda(cards, tmp_path):
    (folder := tmp_path / "packages/onnxruntime/capi").mkdir(parents=True)
    for library in [*LIBRARIES.glob("libonnxruntime_*"), *ROOT.glob("target/lib/infermux/libonnxruntime.so*")]:
        (folder / library.name).symlink_to(library)
    cards.env["INFERMUX_ENGINE_PATH"] = str(tmp_path / "packages")
    devices = cards.devices()
    assert "--force-reinstall" in devices["CUDA"]["reason"] and "description" in devices["ORT"]
