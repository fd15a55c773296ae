"""Each engine is right, or refuses by name. Left alone, one of them gets each of these graphs wrong."""

import itertools

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import infermux
from tests.differences import steps
from tests.differences.compare import compare
from tests.helpers.models import from_text, save_model, tensor
from tests.helpers.reference import reference

NAN, INF = np.nan, np.inf
# A graph, its input, and the devices that must answer. The others may refuse.
CASES = {
    "float64 inside": (
        """(float[2] x) => (float[2] y) <double big = {4e9}>
        { a = Cast<to = 11>(x) b = Sub(a, big) c = Add(b, big) y = Cast<to = 1>(c) }""",
        [0.25, 3],
        "",
    ),
    "a shape that outgrows 32 bits": (
        """(float[n] x) => (int64[1] y) <int64 k = {900000000}>
        { n = Shape(x) product = Mul(n, k) y = Div(product, k) }""",
        [0] * 5,
        "",
    ),
    "the same while it fits": (
        "(float[n] x) => (int64[1] y) <int64 k = {900}> { n = Shape(x) product = Mul(n, k) y = Div(product, k) }",
        [0] * 5,
        "RTEN OPENVINO",
    ),
    "an integer that grows in a loop": (
        """(float[1] x) => (int64[1] y) <int64 turns = {3}> { start = Cast<to = 7>(x)
        y = Loop(turns, , start) <body = b (int64 i, bool on, int64[1] s) => (bool still, int64[1] t)
        { still = Identity(on) t = Mul(s, s) }> }""",
        [40],
        "",
    ),
    "a quotient that is rounded later": (
        "(float[3] x) => (float[3] y) <float d = {47}> { q = Div(x, d) a = Abs(q) b = Transpose(a) y = Floor(b) }",
        [47, 94, 141],
        "RTEN",
    ),
    "ties in a nearest Resize": (
        "(float[1, 1, 1, 2] x) => (float[1, 1, 1, 41] y) <int64[4] to = {1, 1, 1, 41}> { y = Resize(x, , , to) }",
        [[[[1, 2]]]],
        "RTEN",
    ),
    "ties in quantising": (
        "(float[4] x) => (uint8[4] y) <float s = {0.33333334}, uint8 z = {30}> { y = QuantizeLinear(x, s, z) }",
        [2.5, -0.5, 3.5, 1000],
        "RTEN OPENVINO",
    ),
    "rounding to float16": (
        "(float[4] x) => (float[4] y) { h = Cast<to = 10>(x) y = Cast<to = 1>(h) }",
        [2049, 1.0007, -4099, 0],
        "RTEN OPENVINO",
    ),
    "NaN in Relu and Clip": (
        "(float[3] x) => (float[3] y) <float top = {6}> { r = Relu(x) y = Clip(r, , top) }",
        [NAN, -1, INF],
        "RTEN",
    ),
    "a Clip of what an engine cannot make": (
        "(float[1, 2, 2] x) => (float[1] y) <float low = {2}> { d = Det(x) y = Clip(d, low) }",
        [[[4, 1], [1, 1]]],
        "",
    ),
    "a sum over zero": (
        "(float[2] x) => (float[2] y) <float c = {-1}, float[2] z = {0, 2}> { s = Add(x, c) y = Div(s, z) }",
        [3, 3],
        "RTEN",
    ),
    "NaN in ArgMax": ("(float[3] x) => (int64[1] y) { y = ArgMax(x) }", [1, NAN, 2], ""),
    "the largest of none": ("(float[n] x) => (float[1] y) { y = ReduceMax(x) }", [], ""),
    "an Abs beside another reader": (
        "(float[2] x) => (float[4] y) { c = Concat<axis = 0>(x, x) a = Abs(c) y = Sub(a, c) }",
        [-1, 2],
        "RTEN OPENVINO",
    ),
    "an Abs of what comes from a shape": (
        "(float[n] x) => (int64[1] y) <int64 k = {9}> { n = Shape(x) d = Sub(n, k) y = Abs(d) }",
        [0, 0],
        "RTEN OPENVINO",
    ),
    "a ReduceL1 beside another reader": (
        "(float[2] x) => (float[4] y) { c = Concat<axis = 0>(x, x) a = ReduceL1(c) y = Sub(a, c) }",
        [-1, 2],
        "RTEN OPENVINO",
    ),
    "tiles of one channel": (
        """(float[n, c, h, w] x) => (int64[a, b, d, e] y) <int64[4] times = {1, 2, 1, 2}>
        { best = ArgMax<axis = 1>(x) y = Tile(best, times) }""",
        np.random.default_rng(0).normal(size=(4, 3, 5, 2)),
        "RTEN OPENVINO",
    ),
    "the least of infinities": (
        "(float[2, 2] x) => (float[1, 2] y) { y = ReduceMin<axes = [0]>(x) }",
        [[1, INF]] * 2,
        "RTEN",
    ),
    "matrices times a vector": (
        "(float[2, 2, 2] x) => (float[2, 2] y) <float[2] v = {1, 3}> { y = MatMul(x, v) }",
        np.arange(8).reshape(2, 2, 2),
        "RTEN OPENVINO",
    ),
    "a convolution of computed weights": (
        """(float[1, 1, 3] x) => (float[1, 1, 2] y) <int8[1, 1, 2] q = {2, -6}, float s = {0.5}>
        { w = DequantizeLinear(q, s) y = Conv(x, w) }""",
        [[[1, 2, 4]]],
        "RTEN OPENVINO",
    ),
    "a range that ends before it starts": (
        "(float[n] x) => (int64[m] y) <int64 from = {4}, int64 by = {1}> { n = Size(x) y = Range(from, n, by) }",
        [0],
        "RTEN OPENVINO",
    ),
    "a range of tenths": (
        "(float x) => (float[m] y) <float a = {0}, float by = {0.1}> { y = Range(a, x, by) }",
        0.3,
        "",
    ),
    "a quotient of a reduction": (
        "(float[2] x) => (int64[1] y) <int64 k = {7}> { n = Cast<to = 7>(x) top = ReduceMax(n) y = Div(top, k) }",
        [6, 2],
        "RTEN OPENVINO",
    ),
    "fractions that are cut off": (
        "(float[3] x) => (int64[1, n] y) { whole = Cast<to = 7>(x) y = NonZero(whole) }",
        [0.5, 1, -0.25],
        "RTEN OPENVINO",
    ),
    "a quantised network that starts with a normalisation": (
        """(float[1, 3] x) => (int32[1, 1] y) <float[3] s = {1, 2, 3}, int8[3, 1] w = {1, -2, 3}>
        { n = LayerNormalization(x, s) q, step, zero = DynamicQuantizeLinear(n) y = MatMulInteger(q, w, zero) }""",
        [[1, 5, 2.5]],
        "RTEN",
    ),
    "truths that are added": (
        """(float[2] x) => (float[2] y) <int64[2] at = {0, 0}> { b = Cast<to = 9>(x)
        sum = ScatterElements<reduction = "add">(b, at, b) y = Cast<to = 1>(sum) }""",
        [1, 1],
        "",
    ),
    "terms that cancel": (
        "(float[3] x) => (int64[1] y) { whole = Cast<to = 7>(x) y = ReduceSum(whole) }",
        [2**24 - 1, 2**24 - 2, 1 - 2**24],
        "RTEN",
    ),
    "a branch beside other work": (
        """(float[n] x) => (float[n] y, float[m] z)
        { a = Floor(x) top = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(top)
        b = If(c) <then_branch = t () => (float[n] p) { p = Neg(a) }, else_branch = e () => (float[n] q) { q = Sin(a) }>
        y = Floor(b) more = Concat<axis = 0>(x, x, x) u = Sin(more) z = Cos(u) }""",
        [7] * 12,
        "RTEN",
    ),
    "a window of only padding": (
        """(float[1, 1, 2, 2] x) => (float[1, 1, h, w] y)
        { y = MaxPool<ceil_mode = 1, kernel_shape = [1, 1], strides = [2, 2]>(x) }""",
        [[[[1, 2], [3, 4]]]],
        "",
    ),
    "a mean whose last window overhangs its padding": (
        """(float[1, 1, 4] x) => (float[1, 1, 3] y) { y =
        AveragePool<ceil_mode = 1, count_include_pad = 1, kernel_shape = [3], strides = [2], pads = [1, 1]>(x) }""",
        [[[1, 2, 3, 4]]],
        "",
    ),
    "the same with no padding": (
        """(float[1, 1, 3] x) => (float[1, 1, 2] y)
        { y = AveragePool<ceil_mode = 1, count_include_pad = 1, kernel_shape = [2], strides = [2]>(x) }""",
        [[[1, 2, 3]]],
        "OPENVINO",
    ),
    "integers that are expanded to five dimensions": (
        """(float[a, b, c, d] x) => (int32[e, f, g, h, i] y, int32[j, k, l, m] z) <int64[5] to = {2, 2, 2, 1, 1}>
        { n = Cast<to = 6>(x) z = Neg(n) twice = Add(z, n) more = Sub(twice, z) y = Expand(more, to) }""",
        np.arange(60).reshape(2, 2, 5, 3),
        "RTEN OPENVINO",
    ),
    "a negative divisor that comes from a shape": (
        """(float[n] x) => (int64[1] y) <int64[1] less = {-5}, int64 k = {9}>
        { n = Size(x) d = Add(n, less) y = Div(k, d) }""",
        [0] * 4,
        "RTEN",
    ),
    "an integer to the power of a float": (
        """(float[1] x) => (int32[1] y) <int32 odd = {1}, int32 big = {33554433}, float one = {1}>
        { n = Cast<to = 6>(x) m = Add(n, odd) p = Pow(m, one) y = Sub(p, big) }""",
        [2**25],
        "",
    ),
    "steps backwards on five dimensions": (
        """(float[1, 2, 1, 2, 3] x) => (float[1, 2, 1, 2, 2] y)
        <int64[1] from = {-1}, int64[1] to = {-9}, int64[1] step = {-2}> { y = Slice(x, from, to, from, step) }""",
        np.arange(12).reshape(1, 2, 1, 2, 3),
        "OPENVINO",
    ),
    "Dropout, Sign and an integer exponent": (
        "(float[3] x) => (float[3] y) <int64 k = {3}> { d = Dropout(x) s = Sign(d) p = Pow(x, k) y = Add(s, p) }",
        [-2, 0, 4],
        "RTEN",
    ),
}


@pytest.mark.parametrize("device", ["RTEN", "OPENVINO"])
@pytest.mark.parametrize("case", CASES)
def test_the_answer_is_right_or_comes_from_the_next_device(tmp_path, core, case, device):
    graph, x, able = CASES[case]
    path, x = from_text(tmp_path, graph), np.asarray(x, np.float32)
    with core.compile_model(path, f"MULTI:{device},ORT", policy="priority", hint="latency") as model:
        model.wait_for_devices()
        result = model(x)
        np.testing.assert_allclose(result["y"], reference(path, {"x": x})["y"], rtol=1e-6, strict=True)
        assert result.device == device or device not in able
        assert "panic" not in (model.stats().devices[0].last_error or "")


@pytest.mark.parametrize("device", ["RTEN", "ORT", "OPENVINO"])
def test_an_index_out_of_range_gets_no_answer(tmp_path, core, device):
    path = from_text(tmp_path, "(int64[1] x) => (float[1] y) <float[2] w = {5, 6}> { y = Gather(w, x) }")
    model = core.compile_model(path, device)
    with pytest.raises((infermux.BadRequestError, infermux.UnsupportedError), match="Gather"):
        model(np.int64([2]))
    assert model(np.int64([-2]))[0] == 5


def test_sums_that_cancel_are_not_divided_into_nan(tmp_path, core):
    graph = "(float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1, -1}> { m = MatMul(x, w) y = Div(m, m) }"
    model = core.compile_model(from_text(tmp_path, graph), "RTEN")
    assert model([[3.0, 1.0]])[0] == 1
    with pytest.raises(infermux.UnsupportedError, match="0 / 0"):
        model([[3.0, 3.0]])


@pytest.mark.parametrize("hint", ["latency", "throughput"])
def test_a_run_that_fails_on_openvino_spoils_no_later_one(tmp_path, core, hint):
    graph = """(float[n] a, float[m] b) => (float[n] y, float[k, 2] z) <int64[2] pairs = {-1, 2}>
        { y = Softmax(a) all = Concat<axis = 0>(y, b) z = Reshape(all, pairs) }"""
    model, good = core.compile_model(from_text(tmp_path, graph), "OPENVINO", hint=hint), [[1.0, 1.0], [7.0, 8.0]]
    answers = model.map([good, good, [[1.0] * 4, [7.0]], good, good] * 2, return_exceptions=True)
    got = [None if isinstance(answer, infermux.Error) else answer["y"].tolist() for answer in answers]
    assert got == [[0.5, 0.5], [0.5, 0.5], None, [0.5, 0.5], [0.5, 0.5]] * 2


@pytest.mark.parametrize(
    "kind,shapes",
    [
        ("MatMulInteger", [(3, 8), (8, 5)]),
        ("MatMulInteger", [(1, 8), (8, 40)]),
        ("ConvInteger", [(1, 2, 3, 3), (3, 2, 2, 2)]),
    ],
)
def test_products_of_bytes_do_not_saturate(tmp_path, core, kind, shapes):
    """ONNX Runtime's do on some processors, so the answers are those of ONNX's own evaluator."""
    random = np.random.default_rng(0)

    def extremes(dtype, shape, width):
        middle = 128 if dtype == np.uint8 else 0
        return random.choice([middle - width, middle + width - 1, middle + 3], shape).astype(dtype)

    for *types, width, zeros in itertools.product(*[[np.uint8, np.int8]] * 2, [64, 128], [0, 1, 2]):
        x, w = extremes(types[0], shapes[0], 128), extremes(types[1], shapes[1], width)
        weights = {"w": w} | {f"zero{place}": extremes(types[place], (), 128) for place in range(zeros)}
        node = helper.make_node(kind, ["x", *weights], ["y"])
        ports = [tensor("x", x.dtype, x.shape)], [tensor("y", np.int32, ["a", "b", "c", "d"][: x.ndim])]
        path = save_model(tmp_path / "product.onnx", [node], *ports, weights)
        with core.compile_model(path, "RTEN") as model:
            np.testing.assert_array_equal(model(x)["y"], ReferenceEvaluator(str(path)).run(None, {"x": x})[0])


@pytest.mark.parametrize("device", ["RTEN", "OPENVINO"])
def test_a_quantised_layer_does_not_saturate(tmp_path, core, device):
    graph = f"""(float[8, 16] x) => (float[8, 4] y) <int8[16, 4] w = {{{", ".join(["127"] * 64)}}}, int8 none = {{0}},
        float step = {{0.5}}, uint8 zero = {{0}}> {{ q = QuantizeLinear(x, step, zero)
        a = DequantizeLinear(q, step, zero) b = DequantizeLinear(w, step, none) y = MatMul(a, b) }}"""
    model = core.compile_model(from_text(tmp_path, graph), device)
    assert (model(np.full((8, 16), 125, np.float32))["y"] == 16 * 125 * 63.5).all()


def test_random_graphs_get_the_answers_of_onnx_runtime():
    for device, verdicts in compare(["RTEN", "ORT", "OPENVINO"], 200).items():
        assert [said for _, verdict, said in verdicts if verdict == "wrong"] == []
        # The single steps include what no engine has.
        are_right = [verdict == "right" for seed, verdict, _ in verdicts if not steps.is_single(seed)]
        assert np.mean(are_right) >= {"RTEN": 0.8, "ORT": 1, "OPENVINO": 0.5}[device]
