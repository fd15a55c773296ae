"""The options of ONNX Runtime's providers, in `infermux.InferenceSession`."""

import json

import numpy as np
import onnxruntime
import pytest

from infermux import InferenceSession
from infermux.onnxruntime import _provider_options
from tests.helpers.models import one_node
from tests.helpers.paths import ROOT

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
OPENVINO = "OpenVINOExecutionProvider"


def test_nvidias_providers_always_report_their_device(negate, profile):
    machine = profile({"GPU.0": 1, "GPU.1": 1})
    for providers, reported in [
        ([TENSORRT, CUDA], {TENSORRT: {"device_id": "0"}, CUDA: {"device_id": "0"}, CPU: {}}),
        ([(CUDA, {"device_id": 1, "use_tf32": 0})], {CUDA: {"device_id": "1", "use_tf32": "0"}, CPU: {}}),
    ]:
        assert InferenceSession(negate, providers=providers, simulate=machine).get_provider_options() == reported


@pytest.mark.parametrize(("provider", "read"), [(CUDA, 1), (CPU, 2)])
def test_a_bound_input_is_read_when_its_provider_would_read_it(negate, profile, provider, read):
    """On a simulated GPU."""
    session = InferenceSession(negate, providers=[provider], simulate=profile({"GPU.0": 1}))
    binding, x = session.io_binding(), np.ones((1, 8), np.float32)
    binding.bind_output("y")
    for bind in [
        lambda: binding.bind_cpu_input("x", x),
        lambda: binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data),
        lambda: binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(x)),
    ]:
        x[:] = 1
        bind()
        x[:] = 2
        session.run_with_iobinding(binding)
        assert (binding.copy_outputs_to_cpu()[0] == -read).all()


def test_tensorrts_profiles_and_cache_reach_the_gpu(machine, python, tmp_path):
    """On the mock TensorRT. One engine has to cover both profiles."""
    options = {
        "trt_profile_min_shapes": "x:1x2,x:2x16",
        "trt_profile_opt_shapes": "x:1x8,x:2x32",
        "trt_profile_max_shapes": "x:1x100,x:4x64",
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(tmp_path / "engines"),
        "trt_sparsity_enable": True,
        "trt_dump_subgraphs": False,
    }
    script = f"""
        import json, os
        providers = [("{TENSORRT}", json.loads(os.environ["OPTIONS"]))]
        session = infermux.InferenceSession(os.environ["MODEL"], providers=providers)
        print([float(session.run(None, dict(x=np.ones(shape, "f4")))[0].sum()) for shape in [(1, 100), (4, 16)]])
        try:
            session.run(None, dict(x=np.ones((1, 101), "f4")))
        except infermux.Error as error:
            print(error)
    """
    model = one_node(tmp_path / "open.onnx", "Neg", shape=("batch", "length"))
    result = python(script, MODEL=model, OPTIONS=json.dumps(options), **machine.env)
    assert result.stdout.startswith("[-100.0, -64.0]\n") and "[1, 2] to [4, 100]" in result.stdout
    assert len(list((tmp_path / "engines").glob("tensorrt/*.engine"))) == 1 and not machine.cache.exists()
    assert f"ignores these options of {TENSORRT}: trt_sparsity_enable\n" in result.stderr


@pytest.mark.parametrize("shapes", ["x:1xlong", "1x8", "x:1x8,x:1"])
def test_a_profile_that_cannot_be_read_is_named_in_a_warning(negate, profile, caplog, shapes):
    providers = [(TENSORRT, {"trt_profile_max_shapes": shapes})]
    InferenceSession(negate, providers=providers, simulate=profile({"GPU.0": 1}))
    assert f"ignores these options of {TENSORRT}: trt_profile_max_shapes" in caplog.text


@pytest.mark.parametrize(
    "provider,options,settings",
    [
        (OPENVINO, {"device_type": "GPU"}, {"INTEL_GPU:precision": "fp16", "INTEL_NPU:precision": "fp16"}),
        (OPENVINO, {"device_type": "GPU", "precision": "FP32"}, {}),
        (OPENVINO, {"device_type": "GPU.1_FP32"}, {}),
        (OPENVINO, {"device_type": "AUTO:GPU,CPU", "precision": "ACCURACY"}, {}),
        (TENSORRT, {"trt_fp16_enable": "True"}, {"GPU:precision": "fp16"}),
        (TENSORRT, {"trt_max_workspace_size": str(3 << 30)}, {"GPU:workspace_mb": "3072"}),
    ],
)
def test_options_become_the_devices_settings(provider, options, settings):
    """There is no Intel GPU here, nor a mock of one, so this stops at the settings."""
    meaning = _provider_options.translate(provider, options)
    assert {f"{family}:{key}": value for family, key, value in meaning.settings} == settings
    assert not meaning.ignored


def test_openvinos_cache_is_used_and_its_other_options_are_named(python, tmp_path):
    script = f"""
        options = dict(device_type="CPU", precision="FP32", cache_dir="{tmp_path}/blobs", num_streams=2)
        session = infermux.InferenceSession(path, providers=[("{OPENVINO}", options)], devices="OPENVINO")
        print(session.run(None, dict(x=x))[0].sum())
    """
    result = python(script, PYTHONPATH=f"{ROOT}/frontends/python:{ROOT}/target/engines")
    assert result.stdout == "-8.0\n" and list((tmp_path / "blobs" / "openvino").iterdir())
    assert f"ignores these options of {OPENVINO}: num_streams\n" in result.stderr


def test_the_options_of_a_provider_with_no_device_do_nothing(negate, tmp_path, caplog):
    options = {"trt_engine_cache_path": tmp_path / "engines", "trt_sparsity_enable": True}
    session = InferenceSession(negate, providers=[(TENSORRT, options), CPU])
    assert session.get_providers() == [CPU] and "trt_sparsity_enable" not in caplog.text
