"""What ONNX Runtime runs every day, beyond tensors in and tensors out."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import infermux
from tests.helpers.command import evaluate, json_lines
from tests.helpers.models import from_text
from tests.helpers.paths import BUILD
from tests.helpers.reference import reference

X = np.float32([[0.5, -1, 4], [2, 3, -6]])


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return (value.dtype, value.shape, value.tolist()) if isinstance(value, np.ndarray) else value


def compile_for(path, devices, isolate=False, **settings):
    model = infermux.compile_model(path, devices, {"ORT": {"isolate": isolate} | settings}, policy="priority")
    model.wait_for_devices()
    return model


NESTED = {
    "seq(map(int64, float))": "y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8, 9]>(x)",
    "seq(map(string, float))": 'y = ai.onnx.ml.ZipMap<classlabels_strings = ["oak", "elm", ""]>(x)',
    "seq(float[])": "y = SplitToSequence<axis = 1>(x)",
    "seq(int64[])": "y = SequenceEmpty<dtype = 7>()",
    "optional(float[2, 3])": "y = Optional(x)",
    "optional(int64[1])": "y = Optional<type: type_proto = int64[1]>()",
}


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("kind", NESTED)
def test_an_output_that_is_no_tensor_is_as_onnx_runtime_gives_it(tmp_path, kind, isolate):
    path = from_text(tmp_path, f"(float[2, 3] x) => ({kind} y, float[2, 3] z) {{ {NESTED[kind]} z = Neg(x) }}")
    model = compile_for(path, "MULTI:RTEN,ORT", isolate)
    assert plain(model.run(None, {"x": X})) == plain(list(reference(path, {"x": X}).values()))
    assert '"y"' in model.stats().devices[0].last_error


def test_the_command_saves_each_tensor_of_such_an_output(tmp_path):
    kind = "seq(map(int64, float))"
    got = evaluate(
        tmp_path, from_text(tmp_path, f"(float[2, 3] x) => ({kind} y) {{ {NESTED[kind]} }}"), {"x": X}, "ORT"
    )
    assert [got[f"y/{row}/{part}"].tolist() for row in (0, 1) for part in ("keys", "values")] == [
        [7, 8, 9],
        X[0].tolist(),
        [7, 8, 9],
        X[1].tolist(),
    ]


def test_labels_belong_to_a_classifiers_scores_and_not_to_its_label(tmp_path):
    kind, label = "seq(map(int64, float))", "best = ArgMax<axis = 1, keepdims = 0>(x)"
    path = from_text(tmp_path, f"(float[n, 3] x) => (int64[n] best, {kind} y) {{ {label} {NESTED[kind]} }}")
    np.save(tmp_path / "x.npy", np.float32([[0.25, 0.75, 0]]))
    (tmp_path / "labels").write_text("a\nb\nc\n")
    (line,) = json_lines("run", "-m", path, "-d", "ORT", "-i", tmp_path / "x.npy", "--labels", tmp_path / "labels")
    assert line["top"][0] == {"index": 1, "label": "b", "score": 0.75}


def test_an_output_may_have_only_a_name(tmp_path):
    model = onnx.load(path := from_text(tmp_path, "(float[2, 3] x) => (float[2, 3] y) { s = Shape(x) y = Abs(x) }"))
    model.graph.output.add(name="s")
    onnx.save(model, path)
    assert plain(compile_for(path, "MULTI:RTEN,ORT")(X)["s"]) == plain(np.int64([2, 3]))


DEFAULTS = """(float[2] a, float[2, 3] x, float[3] b) => (float[2] s, float[2, 3] y)
    <float[2] a = {1, 2}, float[3] b = {10, 20, 30}> { s = Neg(a) y = Add(x, b) }"""


@pytest.mark.parametrize("isolate", [False, True])
def test_an_input_with_a_default_may_be_left_out_or_given(tmp_path, isolate):
    model = compile_for(path := from_text(tmp_path, DEFAULTS), "MULTI:RTEN,ORT", isolate)
    assert [spec.name for spec in model.inputs + model.optional_inputs] == ["x", "a", "b"]
    alone, a, b = compile_for(path, "ORT", isolate), np.float32([5, 6]), X[0]
    for given, device in [({}, "RTEN"), ({"b": b}, "ORT"), ({"a": a}, "ORT"), ({"a": a, "b": b}, "ORT"), ({}, "RTEN")]:
        wanted = plain(list(reference(path, feed := {"x": X} | given).values()))
        assert (plain(model.run(None, feed)), plain(alone.run(None, feed)), model(feed).device) == (
            wanted,
            wanted,
            device,
        )
    with pytest.raises(infermux.UnsupportedError, match='input "b" was given'):
        infermux.compile_model(path, "RTEN")({"x": X, "b": b})
    assert evaluate(tmp_path, path, {"x": X, "b": b}, "ORT")["y"].tolist() == (X + b).tolist()


def test_a_file_in_onnx_runtimes_own_format(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(from_text(tmp_path, "(float[n, 3] x) => (float[n, 3] y) { y = Abs(x) }"), options)
    result = infermux.compile_model(tmp_path / "m.ort", "MULTI")(X)
    assert (result.device, result["y"].tolist()) == ("ORT", abs(X).tolist())


@pytest.mark.parametrize("device", ["RTEN", "ORT"])
def test_sparse_weights_and_a_scalar_in_one_element(tmp_path, device):
    model = onnx.load(path := from_text(tmp_path, "(float x) => (float[4] y) { y = Mul(x, w) }"))
    values, places = numpy_helper.from_array(np.float32([5, 7]), "w"), numpy_helper.from_array(np.int64([1, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [4]))
    onnx.save(model, path)
    assert infermux.compile_model(path, device)(np.float32([2]))["y"].tolist() == [0, 10, 0, 14]


@pytest.fixture
def doubling(tmp_path):
    return from_text(tmp_path, "(float[1] x) => (float[1] y) { y = test.Double(x) }")


def test_a_library_of_custom_operators(doubling, tmp_path):
    model = compile_for(doubling, "MULTI:RTEN,ORT", custom_ops=BUILD / "libtest_operators.so")
    assert model(np.float32([4]))[0] == 8 and "Double" in model.stats().devices[0].last_error
    with pytest.raises(infermux.BadConfigError, match="custom_ops: cannot load .*absent.so"):
        compile_for(doubling, "ORT", custom_ops=tmp_path / "absent.so")


def test_a_failure_of_the_engine_is_the_devices_fault_and_a_bad_value_the_requests(doubling):
    model = compile_for(doubling, "ORT", custom_ops=BUILD / "libtest_operators.so")
    with pytest.raises(infermux.BadRequestError, match="out of range"):
        model(np.float32([-2]))
    assert model.stats().devices[0].errors == 0
    result = model(np.float32([-1]))
    assert (result[0], result.attempts, model.stats().devices[0].errors) == (-2, 2, 1)
