"""An engine with a guard gets only what the differential tests exercise, and that covers ordinary models."""

import contextlib
import os

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

import infermux
from tests.differences import allowed, compare, corners
from tests.helpers.command import evaluate
from tests.helpers.engines import environment_for, vulkan
from tests.helpers.models import from_text, parse
from tests.helpers.reference import reference


def save(folder, graph, opset=17, **weights):
    return from_text(folder, graph, opset, weights)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.mark.filterwarnings("ignore")
def test_the_list_is_what_the_tests_exercise():
    assert allowed.is_current(), "the steps, ONNX or the list have changed: run `make allowed`"


def test_an_attribute_may_state_its_default():
    assert allowed.missing_defaults() == []


@pytest.mark.parametrize("device", ["RTEN", "OPENVINO"])
def test_relu6_is_run_in_an_old_opset(tmp_path, core, device):
    path = save(tmp_path, "(float[3] x) => (float[3] y) { y = Clip<min = 0.0, max = 6.0>(x) }", 10)
    assert core.compile_model(path, device)(np.float32([-1, 2, 7]))["y"].tolist() == [0, 2, 6]


def test_the_corners_that_an_engine_would_get_wrong_are_right_or_refused(tmp_path, core):
    kinds = {"Celu", "FusedGemm", "GroupQueryAttention", "HardSigmoid", "MultiHeadAttention", "Selu", "Upsample"}
    for case in map(corners.make, corners.seeds(kinds)):
        for device in "RTEN", "OPENVINO":
            verdict, said = compare.judge(core, device, case, compare.agreed_answers(case), tmp_path)
            assert verdict != "wrong", f"{device}: {case.model.graph.node[0]} {said}"


RARE = [
    ("(float[n] x) => (float[n] y) <float c = {2.5582616}> { t = Div(x, c)  y = Sin(t) }", [1e30, -3e38, 2]),
    ("(float[n] x) => (float[n] y) { t = Erf(x)  y = Div(x, t) }", [1e-30, 1]),
    (
        """(float[1, 1, 6] x) => (float[1, 1, 2] y) {
            y = MaxPool<auto_pad = "SAME_UPPER", ceil_mode = 1, kernel_shape = [1], strides = [3]>(x) }""",
        [[[1, 2, 3, 4, 5, 6]]],
    ),
    (
        """(float[n, k] x) => (float[n, k] y) <int64[1] axes = {1}> {
            s = Shape(x)  c = ConstantOfShape<value = float[1] {3}>(s)  t = ReduceSum(x, axes)  y = Div(c, t) }""",
        [[], []],
    ),
    (
        """(float[n] x) => (float[k] y) <int64[2] pads = {-1, 2}> { y = Pad<mode = "wrap">(x, pads) }""",
        [1, 2, 3, 4],
    ),
    (
        """(float[n] x) => (float[n] y) <bool c = {0}, bool yes = {1}> {
            b = Cast<to = 9>(x)  w = Where(c, b, yes)  y = Cast<to = 1>(w) }""",
        [1, 0, 1, 0],
    ),
]
RARE_NAMES = ["large angle", "tiny erf", "gaps in a pool", "empty and filled", "crop and wrap", "choice of truths"]


@pytest.mark.parametrize(("graph", "x"), RARE, ids=RARE_NAMES)
@pytest.mark.parametrize("device", ["RTEN", "OPENVINO", "VULKAN.0"])
def test_what_random_graphs_seldom_meet_is_right_or_refused(tmp_path, monkeypatch, device, graph, x):
    for name, value in environment_for(device).items():
        monkeypatch.setenv(name, value)
    core, path, x = infermux.Core(), save(tmp_path, graph, 19), np.float32(x)
    with contextlib.suppress(infermux.UnsupportedError):
        got = core.compile_model(path, device)(x)["y"]
        np.testing.assert_allclose(got, core.compile_model(path, "ORT")(x)["y"], atol=1e-3, strict=True)


FUSED = "com.microsoft.FusedMatMul<transBatchA = 1>(x, x)"
BRANCH = f"g () => (float[2, 2, 2] z) {{ z = {FUSED} }}"
UNTESTED = {
    "a domain": ("y = ai.onnx.ml.Binarizer(x) }", 17, "ai.onnx.ml.Binarizer"),
    "an operator": ("y = com.microsoft.Inverse(x) }", 17, "com.microsoft.Inverse"),
    "an opset": ("y = Neg(x) }", 5, "this operator in opset 5"),
    "a type": ("n = Cast<to = 6>(x) e = Erf(n) y = Cast<to = 1>(e) }", 12, "int32 as its input 0"),
    "an input": ("y = com.microsoft.QuickGelu(x, x) }", 17, "float32 as its input 1"),
    "a missing input": ("y = Conv(x) }", 17, "its input 1 left out"),
    "an output": ("y, m = com.microsoft.SkipLayerNormalization(x, x, x) }", 17, "float32 as its output 1"),
    "an attribute": ("y = Softmax<temperature = 2.0>(x) }", 17, "its attribute temperature"),
    "a number": (f"y = {FUSED} }}", 17, "transBatchA=1"),
    "a float": ("y = Celu<alpha = 0.0>(x) }", 17, "alpha=0"),
    "a text": ('y = Gelu<approximate = "sigmoid">(x) }', 20, "approximate=sigmoid"),
    "a subgraph": (
        f"c = Constant<value = bool {{1}}>() y = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}> }}",
        17,
        "transBatchA=1",
    ),
    "a function": (
        """y = local.F<how = 1>(x) } <domain: "local", opset_import: ["com.microsoft": 1]>
        F <how> (a) => (b) { b = com.microsoft.FusedMatMul<transBatchB: int = @how>(a, a) }""",
        17,
        "transBatchB=1",
    ),
}


@pytest.mark.parametrize("case", UNTESTED)
def test_what_no_test_exercises_is_refused_by_name(tmp_path, core, case):
    nodes, opset, name = UNTESTED[case]
    path = save(tmp_path, "(float[2, 2, 2] x) => (float[2, 2, 2] y) { " + nodes, opset)
    # OpenVINO takes no subgraph at all.
    for device in ["RTEN", "OPENVINO"][: 1 if case == "a subgraph" else 2]:
        with pytest.raises(infermux.UnsupportedError, match=f"is not tested with {name}"):
            core.compile_model(path, device)


def odd_models():
    """Files that ONNX Runtime runs, and that an engine could read differently. True where the engines must run one."""
    tensors = "(float[1, 2, 3] x) => (float[] y)"
    for first, last in (11, 13), (13, 11):
        model = parse(f"{tensors} {{ y = Softmax<axis = 1>(x) }}", first)
        model.opset_import.append(helper.make_opsetid("ai.onnx", last))
        yield model, True
    for kind in "Squeeze", "ReduceMax":
        model = parse(f"{tensors} {{ y = {kind}(x) }}", 11)
        model.graph.node[0].attribute.append(helper.make_attribute("axes", [], attr_type=onnx.AttributeProto.INTS))
        yield model, kind == "ReduceMax"
    yield parse(f"{tensors} {{ y = Squeeze(x, axes) }}", 13, {"axes": np.int64([])}), False
    define = '<domain: "{}", opset_import: ["": 17]> {} (a) => (b) {{ t = {}(a) b = Add(t, t) }}'.format
    yield parse(f"{tensors} {{ y = Neg(x) }} {define('', 'Neg', 'Abs')}"), False
    # The first call of F1 and the eleventh call, of F, must not share the names of their tensors.
    calls = " ".join(f"t{at + 1} = own.F(t{at})" for at in range(9))
    functions = define("own", "F1", "Neg") + define("own", "F", "Abs")
    yield parse(f"{tensors} {{ t0 = own.F1(x) {calls} y = own.F(t9) }} {functions}"), True


@pytest.mark.parametrize("device", ["RTEN", "OPENVINO"])
def test_an_odd_file_is_read_as_onnx_runtime_reads_it_or_is_refused(tmp_path, core, device):
    path, feed = tmp_path / "odd.onnx", {"x": noise(1, 2, 3)}
    for model, must_run in odd_models():
        onnx.save(model, path)
        with contextlib.suppress(*[] if must_run else [infermux.UnsupportedError]):
            got = core.compile_model(path, device)(feed)["y"]
            np.testing.assert_allclose(got, reference(path, feed)["y"], rtol=1e-5, strict=True)


@pytest.mark.parametrize("device", ["OPENVINO", "VULKAN.0"])
def test_an_index_past_the_end_of_a_request_gets_no_answer(tmp_path, monkeypatch, device):
    for name, value in environment_for(device).items():
        monkeypatch.setenv(name, value)
    graph = """(float[n, k] x, int64[1, 2] at) => (float[n] column, float[1] one) {
        column = Gather<axis = 1>(x, two)  one = GatherND(x, at) }"""
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    with infermux.Core().compile_model(save(tmp_path, graph, two=np.int64(2)), device) as model:
        for feed in {"x": x[:, :2].copy(), "at": np.int64([[0, 0]])}, {"x": x, "at": np.int64([[0, 3]])}:
            with pytest.raises(infermux.UnsupportedError, match="Gather"):
                model(feed)
        result = model({"x": x, "at": np.int64([[1, -3]])})
        assert (result["column"].tolist(), result["one"].tolist()) == ([3, 6], [4])


def test_vulkan_is_not_given_an_empty_tensor_from_either_branch(tmp_path):
    graph = """(bool c) => (float[2, n] y) { y = Softmax(t)
        t = If(c) <then_branch = a () => (float[] p) { p = Neg(full) },
                   else_branch = b () => (float[] q) { q = Neg(empty) }> }"""
    path = save(tmp_path, graph, full=noise(2, 3), empty=noise(2, 0))
    assert "empty tensor" in evaluate(tmp_path, path, {"c": np.array(False)}, "VULKAN", vulkan())


@pytest.mark.parametrize("kind", ["L1", "L2", "LogSum", "LogSumExp", "SumSquare"])
def test_a_reduction_over_no_axes_still_takes_its_other_steps(tmp_path, core, kind):
    graph = f"(float[2] x) => (float[2] y) {{ y = Reduce{kind}<noop_with_empty_axes = 1>(x, axes) }}"
    path, x = save(tmp_path, graph, 18, axes=np.int64([])), np.float32([-2, 3])
    with core.compile_model(path, "MULTI:OPENVINO,RTEN,ORT", policy="priority") as model:
        model.wait_for_devices()
        result = model(x)
        assert result.device == ("ORT" if kind == "L2" else "RTEN")
        np.testing.assert_allclose(result["y"], reference(path, {"x": x})["y"], rtol=1e-5)


@pytest.mark.parametrize(
    "node,x,w",
    [
        ("ConvTranspose<strides = [2]>(x, w)", noise(1, 1, 1500), noise(1, 1, 4)),
        ("MatMul(x, w)", np.ones((1, 1, 5000)), np.full((5000, 1), 0.3)),
    ],
)
def test_vulkan_counts_and_adds_float16_past_2048(tmp_path, node, x, w):
    path = save(tmp_path, f"(float16[1, 1, n] x) => (float16[1, 1, m] y) {{ y = {node} }}", w=np.float16(w))
    feed = {"x": np.float16(x)}
    got = evaluate(tmp_path, path, feed, "VULKAN", vulkan())
    np.testing.assert_allclose(got["y"], reference(path, feed)["y"], rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize(
    "node,reason",
    [
        ("y = ConvTranspose<group = 2>(x, w)", "groups"),
        ("y = ReduceL1<noop_with_empty_axes = 1>(x)", "no axes"),
        ("y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, softcap = 1.0>(x, x, x)", "softcap"),
        ("y = com.microsoft.FusedConv(x, w, w, x)", "to be added"),
        ("q = Cast<to = 2>(x) h = DequantizeLinear<output_dtype = 10>(q, w) y = Cast<to = 1>(h)", "another type"),
    ],
)
def test_vulkan_refuses_what_it_would_get_wrong(tmp_path, node, reason):
    path = save(tmp_path, f"(float[1, 4, 8] x) => (float[1, c, n] y) {{ {node} }}", 23, w=noise(4, 1, 2))
    assert reason in evaluate(tmp_path, path, {"x": noise(1, 4, 8)}, "VULKAN", vulkan()).split("WebGPU")[1]


RESIDUAL = """(float[1, 3, 8, 8] x) => (float[1, 5] y) {
    first = Conv<pads = [1, 1, 1, 1]>(x, w1, b1) a = Relu(first)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
    second = Conv(pooled, w2, b2) sum = Add(second, pooled) mean = GlobalAveragePool(sum)
    flat = Flatten(mean) y = Gemm<transB = 1>(flat, w3, b3) }"""


class Pictures(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": noise(1, 3, 8, 8, seed=seed)} for seed in range(4)])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize(
    "form,per_channel,opset",
    [("QDQ", True, 17), ("QOperator", False, 17), ("QOperator", True, 17), ("QOperator", True, 12)],
)
def test_what_onnx_runtimes_quantiser_writes_is_run(tmp_path, core, form, per_channel, opset):
    weights = {"w1": noise(4, 3, 3, 3), "w2": noise(4, 4, 1, 1), "w3": noise(5, 4), "b1": noise(4), "b2": noise(4)}
    # Tiny weights have a tiny scale, in steps of which the bias is past 24 bits.
    weights["w2"] *= np.float32([[[[5e-6]]], [[[1]]], [[[1]]], [[[1]]]]) if per_channel else 5e-6
    source, path = save(tmp_path, RESIDUAL, opset, b3=noise(5), **weights), tmp_path / "quantised.onnx"
    how = {"per_channel": per_channel, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, path, Pictures(), quant_format=quantization.QuantFormat[form], **how)
    stored = {weight.name: numpy_helper.to_array(weight) for weight in onnx.load(path).graph.initializer}
    assert abs(stored["b2_quantized"]).max() > 2**24
    feed = {"x": noise(1, 3, 8, 8)}
    for device in "RTEN", "OPENVINO":
        got = core.compile_model(path, device)(feed)["y"]
        np.testing.assert_allclose(got, reference(path, feed)["y"], rtol=0, atol=1.01 * stored["y_scale"])


@pytest.mark.parametrize("stored,streams", [(np.float32, 2), (np.int8, 1)])
def test_openvino_keeps_packed_weights_in_one_stream(tmp_path, core, stored, streams):
    graph = "(float[1, 4] x) => (float[1, 4] y) { wide = Cast<to = 1>(w) y = MatMul(x, wide) }"
    path = save(tmp_path, graph, 17, w=np.eye(4, dtype=stored))
    with core.compile_model(path, "OPENVINO", {"OPENVINO": {"threads": 1}}, hint="throughput") as model:
        assert min(model.stats().devices[0].workers, 2) == min(streams, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize("opset", [12, 17])
def test_a_quantised_classifier_may_end_in_softmax(tmp_path, core, opset):
    graph = """(float[1, 3, 8, 8] x) => (float[1, 4] y) {
        maps = Conv(x, w) mean = GlobalAveragePool(maps) scores = Flatten(mean) y = Softmax(scores) }"""
    source, path = save(tmp_path, graph, opset, w=noise(4, 3, 3, 3)), tmp_path / "quantised.onnx"
    how = {"reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, path, Pictures(), quant_format=quantization.QuantFormat.QOperator, **how)
    assert "QLinearSoftmax" in [node.op_type for node in onnx.load(path).graph.node]
    feed = {"x": noise(1, 3, 8, 8)}
    for device in "RTEN", "OPENVINO":
        got = core.compile_model(path, device)(feed)["y"]
        np.testing.assert_allclose(got, reference(path, feed)["y"], rtol=0, atol=1.01 / 256)
