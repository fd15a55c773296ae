import logging
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import infermux
from tests.helpers.models import one_node, save_model, tensor
from tests.helpers.paths import BUILD, MODELS, PHOTOS, ROOT
from tests.helpers.reference import reference


@pytest.fixture
def two_by_two(tmp_path):
    nodes = [helper.make_node("Add", ["a", "b"], ["sum"]), helper.make_node("Sub", ["a", "b"], ["difference"])]
    a, b, total, difference = (tensor(name, np.float32, ["batch", 2]) for name in ("a", "b", "sum", "difference"))
    return infermux.compile_model(save_model(tmp_path / "two.onnx", nodes, [a, b], [total, difference]), "RTEN")


@pytest.mark.parametrize("devices", ["RTEN", "ORT", "MULTI:ORT,RTEN"])
def test_resnet_agrees_with_onnx_runtime(devices):
    x = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
    model = infermux.compile_model(MODELS / "resnet18.onnx", devices, strict=True)
    feed = {model.inputs[0].name: x}
    (expected,) = reference(MODELS / "resnet18.onnx", feed).values()
    np.testing.assert_allclose(model.run(None, feed)[0], expected, atol=1e-3)


def test_inputs_and_outputs_go_by_name_index_or_spec(two_by_two):
    model, a, b = two_by_two, np.float32([[5, 7]]), np.float32([[1, 2]])
    assert [(spec.name, spec.dtype, spec.shape) for spec in model.inputs] == [(n, "f4", ("batch", 2)) for n in "ab"]
    for inputs in [{"b": b, "a": a}, {1: b, model.inputs[0]: a}, [a, b], (a, b)]:
        result = model(inputs)
        assert list(result) == ["sum", "difference"]
        assert result["difference"].tolist() == result[1].tolist() == result[model.outputs[1]].tolist() == [[4, 5]]
    assert (result.device, result.simulated, result.attempts, result.copied_bytes) == ("RTEN", False, 1, 16)
    assert [each.tolist() for each in model.run(["difference", "sum"], {"a": a, "b": b})] == [[[4, 5]], [[6, 9]]]
    assert model.stats().copied_bytes == 16 * model.stats().completed == 80
    assert model([np.zeros((0, 2), np.float32)] * 2)[0].shape == (0, 2)
    with pytest.raises(KeyError, match='has no output "total"; it has "sum", "difference"'):
        result["total"]
    copy = pickle.loads(pickle.dumps(result))
    assert (copy["sum"].tolist(), copy.device) == ([[6, 9]], "RTEN")


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_form_of_the_same_values_gives_the_same_answer(tmp_path):
    model = infermux.compile_model(one_node(tmp_path / "m.onnx", "Neg", shape=(1, 2, 3)))
    x = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    strided, misaligned = np.repeat(x, 2, axis=2)[..., ::2], np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1)
    forms = [x, [x], x[0], x.tolist(), x.astype(int).tolist(), x.astype(">f4"), x.astype("f8"), x.astype("f2")]
    for form in [*forms, np.asfortranarray(x), strided, misaligned.reshape(x.shape), OnlyDLPack(x), memoryview(x)]:
        np.testing.assert_array_equal(model(form)[0], -x, strict=True)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "bfloat16"])
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_every_type_goes_through(tmp_path, dtype, shape):
    dtype = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    x = (np.arange(np.prod(shape)) + 1).reshape(shape).astype(dtype)
    model = infermux.compile_model(one_node(tmp_path / "m.onnx", dtype=dtype, shape=shape), "ORT")
    np.testing.assert_array_equal(model(x)[0], x, strict=True)


def test_strings_go_through(tmp_path):
    model = infermux.compile_model(one_node(tmp_path / "m.onnx", dtype=str, shape=[2]), "ORT")
    assert model(["süß", ""])[0].tolist() == model(np.array(["süß".encode(), b""]))[0].tolist() == ["süß", ""]
    for bad in [np.array(["a", None]), ["a", "\ud800"], np.array(["a\0b", "c"]), [1, 2]]:
        with pytest.raises(infermux.BadRequestError):
            model(bad)


@pytest.mark.parametrize(
    ("dtype", "inputs", "message"),
    [
        ("f4", np.zeros((1, 32), "f4"), r"has shape \[1, 32\], but m.onnx takes \[1, 2\]"),
        ("f4", np.zeros((1, 2), "u1"), "has type uint8, but m.onnx takes float32"),
        ("f4", np.zeros((1, 2), "c8"), "has type complex64"),
        ("f4", np.array([[0, 1e300]]), "the value 1e.300 does not fit"),
        ("i4", np.array([[0, 2**31]]), "the value 2147483648 does not fit"),
        ("u1", [[0, -1]], "the value -1 does not fit"),
        ("i4", [[0.5, 1]], "has type float64"),
        ("f4", [[1], [1, 2]], "is not an array"),
        ("f4", None, "has type object"),
        ("f4", {"z": [[1, 2]]}, 'has no input "z"; it has "x"'),
        ("f4", {}, 'input "x" was not set'),
    ],
)
def test_a_bad_input_is_named_and_costs_nothing_else(tmp_path, dtype, inputs, message):
    model = infermux.compile_model(one_node(tmp_path / "m.onnx", dtype=dtype, shape=(1, 2)), "ORT", max_requests=1)
    with pytest.raises(infermux.BadRequestError, match=message) as kept:
        model(inputs)
    assert model([[1, 2]])[0].tolist() == [[1, 2]], kept


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": "MULTI:RTEN,GUP"}, "GPU"),
        ({"settings": {"RTEN": {"wrokers": 1}}}, "wrokers"),
        ({"settings": {"PERFORMANCE_HINT": "LATENCY"}}, 'but "PERFORMANCE_HINT" has'),
        ({"policy": "best"}, "no policy"),
        ({"hint": "fast"}, "no hint"),
        ({"max_requests": 0}, "max_requests: .* above 0"),
        ({"shapes": {"x": [-1]}}, "cannot be fixed"),
        ({"deadline": float("nan")}, "deadline: it takes a time"),
    ],
)
def test_a_bad_option_is_named(negate, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        infermux.compile_model(negate, **options)
    assert isinstance(caught.value, infermux.Error)


def test_a_missing_file_is_a_bad_model(tmp_path):
    with pytest.raises(infermux.BadModelError, match="absent.onnx"):
        infermux.compile_model(tmp_path / "absent.onnx")


def test_each_device_may_have_its_own_file_and_settings(tmp_path, negate, tagged):
    files, settings = {"ORT": one_node(tmp_path / "abs.onnx", "Abs")}, {"ORT": {"workers": 3}}
    model = infermux.compile_model(negate, "MULTI:RTEN,ORT", settings, files=files, cache_dir=tmp_path)
    for device, sign in [("RTEN", -1), ("ORT", 1)]:
        request = model.request(device)
        request.set_input("x", tagged(1))
        np.testing.assert_array_equal(request.start().wait()[0], sign * tagged(1))
    assert [(device.name, device.completed) for device in model.stats().devices] == [("RTEN", 1), ("ORT", 1)]
    assert model.stats().devices[1].workers == 3


def test_the_core_lists_what_is_here_and_why_not(profile):
    core = infermux.Core(simulate=profile({"DLA.0": 1}), plugin_paths=[BUILD / "libtest_plugin_stale.so"])
    assert {"RTEN", "ORT", "DLA.0"} <= set(core.available_devices)
    assert [device.name for device in core.devices() if device.simulated] == ["DLA.0"]
    assert all(device.description for device in core.devices())
    assert "libtest_plugin_stale.so" in core.refused_plugins()[0]


def test_threads_each_get_their_own_answers(unequal, tagged):
    with ThreadPoolExecutor(24) as pool:
        results = list(pool.map(unequal, map(tagged, range(500))))
    assert all(np.array_equal(result[0], -tagged(tag)) for tag, result in enumerate(results))
    assert {(result.device, result.simulated) for result in results} == {("GPU.0", True), ("DLA.0", True)}


def test_a_device_that_is_left_out_is_a_warning_in_logging(profile, negate, caplog):
    core = infermux.Core(simulate=profile({"DLA.0": 1}))
    core.compile_model(negate, "MULTI:DLA0,DLA1")
    (record,) = caplog.records
    assert (record.name, record.levelno) == ("infermux", logging.WARNING)
    assert "DLA.1 is not available" in record.message


def test_the_sample_classifies_photos():
    script, photos = ROOT / "samples/python/classify.py", [PHOTOS / "chelsea.png", PHOTOS / "coffee.png"]
    command = [sys.executable, script, "MULTI:ORT,RTEN", MODELS / "resnet18.onnx", MODELS / "labels.txt", *photos]
    cat, coffee = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert " cat" in cat and "espresso" in coffee


def test_mistakes_that_would_pass_in_silence_are_refused(negate, tmp_path):
    model, texts = (
        infermux.compile_model(negate, "RTEN"),
        infermux.compile_model(one_node(tmp_path / "s.onnx", dtype=str, shape=[2]), "ORT"),
    )
    with pytest.raises(TypeError, match="result\\[0\\]"):
        np.argmax(model(np.ones((1, 8), np.float32)))
    with pytest.raises(infermux.BadRequestError, match="uint8"):
        model({"x": [np.ones(8, np.uint8)]})
    with pytest.raises(infermux.BadRequestError, match="not Unicode text"):
        texts(["a", 3])

    async def callback(result, userdata): ...

    with pytest.raises(infermux.BadConfigError, match="infer_async"):
        infermux.AsyncInferQueue(model).set_callback(callback)


def test_a_model_needs_no_common_file_and_no_core(negate, profile, tagged):
    model = infermux.compile_model(None, "GPU", files={"GPU": negate}, simulate=profile({"GPU.0": 0.1}))
    np.testing.assert_array_equal(model(tagged(1))[0], -tagged(1))


def test_with_no_device_a_model_is_on_multi_and_cpu_covers_its_engines(negate, tagged, profile):
    with infermux.compile_model(negate, policy="priority", strict=True, simulate=profile({"GPU.0": 0.1})) as model:
        assert [device.name for device in model.stats().devices] == ["GPU.0", "ORT", "RTEN"]
        request = model.request("CPU")
        request.set_input("x", tagged(1))
        assert request.start().wait().device in ("ORT", "RTEN")
        model.pause("CPU")
        assert [device.state == "paused" for device in model.stats().devices] == [False, True, True]
        model.resume("CPU")
        assert all(device.state != "paused" for device in model.stats().devices)
