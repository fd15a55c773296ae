"""Products of bytes are exact on ORT, also on a processor where ONNX Runtime's own saturate.

The right answers are those of ONNX's evaluator, or of integers in NumPy.
"""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import infermux
from tests.helpers.models import parse, tensor

RANDOM = np.random.default_rng(0)
BYTES = [np.uint8, np.int8]
MATRICES, IMAGES, DEPTHWISE = [(4, 16), (16, 20)], [(1, 8, 5, 5), (16, 8, 3, 3)], [(1, 19, 5, 5), (19, 1, 3, 3)]
ONE = np.float32(1)


def extremes(dtype, shape):
    return RANDOM.choice([np.iinfo(dtype).min, np.iinfo(dtype).max], shape).astype(dtype)


def build(body, feed, weights, opset=21, functions=""):
    """The output is y, as floats."""
    model = parse(f"() => (float[] y) {{ {body} }} {functions}", opset, weights, ir_version=10)
    model.graph.input.extend(tensor(name, value.dtype, value.shape) for name, value in feed.items())
    return model


def on_ort(model, feed, **settings):
    with infermux.compile_model(model.SerializeToString(), "ORT", {"ORT": {"workers": 1} | settings}) as compiled:
        return np.array(compiled(feed)[0])


def check(body, feed, weights, levels=0, **options):
    """The weights w are a constant, an input, and an input with a default, in turn."""
    w = {"w": weights.pop("w")}
    wanted = ReferenceEvaluator(constant := build(body, feed, weights | w, **options)).run(None, feed)[0]
    for model, given in [
        (constant, feed),
        (build(body, feed | w, weights, **options), feed | w),
        (build(body, feed | w, weights | {"w": 0 * w["w"]}, **options), feed | w),
    ]:
        np.testing.assert_allclose(on_ort(model, given), wanted, rtol=0, atol=levels)


@pytest.mark.parametrize("kind, shapes", [("MatMulInteger", MATRICES), ("ConvInteger", IMAGES)])
def test_integer_products(kind, shapes):
    for a, b, zeros in itertools.product(BYTES, BYTES, ["", ", za, zb"]):
        weights = {"w": extremes(b, shapes[1])} | ({"za": a(3), "zb": b(5)} if zeros else {})
        check(f"p = {kind}(x, w{zeros}) y = Cast<to = 1>(p)", {"x": extremes(a, shapes[0])}, weights)


@pytest.mark.parametrize(
    "kind, shapes", [("QLinearMatMul", MATRICES), ("QLinearConv", IMAGES), ("QLinearConv<group = 19>", DEPTHWISE)]
)
def test_quantised_operators(kind, shapes):
    for a, opset in itertools.product(BYTES, [13, 21]):
        weights = {"w": extremes(np.int8, shapes[1]), "s": ONE, "o": 4000 * ONE, "za": a(100), "zb": np.int8(0)}
        body = f"p = {kind}(x, s, za, w, s, zb, o, za) y = Cast<to = 1>(p)"
        check(body, {"x": extremes(a, shapes[0])}, weights, levels=1, opset=opset)


@pytest.mark.parametrize(
    "layer, shapes, axis",
    [
        ("p = MatMul(a, b)", MATRICES, 1),
        ("p = Gemm(a, b)", MATRICES, 1),
        ("p = Conv(a, b)", IMAGES, 0),
        ("p = Conv<group = 19>(a, b)", DEPTHWISE, 0),
        ("t = Transpose(b) p = MatMul(a, t)", [(4, 16), (20, 16)], 0),
    ],
)
def test_layers_that_onnx_runtime_fuses(layer, shapes, axis):
    data = f"q = QuantizeLinear(x, s, za) a = DequantizeLinear(q, s, za) {{}} {layer}"
    rounded = data + " r = QuantizeLinear(p, o, za) y = DequantizeLinear(r, s, za)"
    channels = shapes[1][axis]
    for a, body in (np.uint8, rounded), (np.int8, rounded), (np.uint8, data + " y = Identity(p)"):
        x, w = {"x": np.float32(extremes(a, shapes[0])) - 100}, extremes(np.int8, shapes[1])
        common = {"s": ONE, "o": 4000 * ONE, "za": a(100), "zb": np.int8(0), "each": np.ones(channels, "f4")}
        for nodes, values in [
            ("b = DequantizeLinear(w, s, zb)", w),
            (f"b = DequantizeLinear<axis = {axis}>(w, each)", w),
            ("v = QuantizeLinear(w, s, zb) b = DequantizeLinear(v, s, zb)", np.float32(w)),
            ("b = Identity(w)", np.float32(w)),
        ]:
            check(body.format(nodes), x, common | {"w": values}, levels=1)


def test_products_in_subgraphs_and_functions_and_without_the_optimiser():
    x, w = {"x": extremes(np.uint8, MATRICES[0])}, extremes(np.int8, MATRICES[1])
    branch = "b () => (int32[4, 20] {0}) {{ {0} = MatMulInteger(x, w) }}"
    body = f"p = If(on) <then_branch = {branch.format('a')}, else_branch = {branch.format('b')}> y = Cast<to = 1>(p)"
    check(body, x | {"on": np.array(True)}, {"w": w})
    function = '<domain: "own", opset_import: ["": 21]> Times (a, b) => (c) { c = MatMulInteger(a, b) }'
    check("p = own.Times(x, w) y = Cast<to = 1>(p)", x, {"w": w}, functions=function)
    model = build("t = Transpose(w) p = MatMulInteger(x, t) y = Cast<to = 1>(p)", x, {"w": w.T})
    assert (on_ort(model, x, session_options="graph_optimization_level=0") == x["x"].astype(int) @ w).all()


DEQUANTIZED = "q = QuantizeLinear(f, s, za) a = DequantizeLinear(q, s, za) b = DequantizeLinear(w, s) "
BRANCHES = "If(on) <then_branch = t () => (float[] u) {{ u = {0} }}, else_branch = e () => (float[] v) {{ v = {0} }}>"


@pytest.mark.parametrize(
    "body",
    [
        "y = Cast<to = 1>(p) p = MatMulInteger(x, t) t = Identity(w)",
        "e = SequenceEmpty<dtype = 3>() l = SequenceInsert(e, w) t = SequenceAt(l, first) p = MatMulInteger(x, t)"
        " y = Cast<to = 1>(p)",
        DEQUANTIZED + "t = Dropout(b) y = MatMul(a, t)",
        DEQUANTIZED + "t = Mul(s, b) y = MatMul(a, t)",
        DEQUANTIZED + "y = " + BRANCHES.format("MatMul(a, b)"),
        DEQUANTIZED + "t = " + BRANCHES.format("Identity(b)") + " y = MatMul(a, t)",
    ],
)
def test_whatever_lies_between_the_weights_and_the_product(body):
    x, w = extremes(np.uint8, MATRICES[0]), extremes(np.int8, MATRICES[1])
    weights = {"w": w, "s": ONE, "za": np.uint8(0), "on": np.array(True), "first": np.int64(0)}
    feed = {"x": x, "f": np.float32(x)}
    assert (on_ort(build(body, feed, weights), feed) == x.astype(int) @ w).all()


def test_an_operand_whose_type_the_graph_does_not_show():
    body = "t = " + BRANCHES.format("Identity(w)") + " p = MatMulInteger(x, t) y = Cast<to = 1>(p)"
    x = extremes(np.uint8, MATRICES[0])
    for w in extremes(np.int8, MATRICES[1]), extremes(np.uint8, MATRICES[1]), np.full(MATRICES[1], 127, np.int8):
        model = build(body, feed := {"x": x, "on": np.array(True)}, {"w": w})
        for branch in model.graph.node[0].attribute:
            branch.g.output[0].ClearField("type")
        assert (on_ort(model, feed) == x.astype(int) @ w).all()


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.DynamicQuantizeMatMul(f, w, each)",
        "y = com.microsoft.MatMulIntegerToFloat(x, w, s, each)",
        "y = com.microsoft.QGemm(x, s, za, w, s, zb)",
        "q, t, z = DynamicQuantizeLinear(f) p = MatMulInteger(q, w, z) c = Cast<to = 1>(p) y = Mul(c, t)",
    ],
)
def test_onnx_runtimes_own_products(body):
    x, w = extremes(np.uint8, MATRICES[0]), extremes(np.int8, MATRICES[1])
    weights = {"w": w, "s": ONE, "each": np.ones(20, "f4"), "za": np.uint8(0), "zb": np.int8(0)}
    feed = {"x": x, "f": np.float32(x)}
    assert (on_ort(build(body, feed, weights), feed) == x.astype(int) @ w).all()


@pytest.mark.parametrize(
    "body, x, shapes",
    [
        ("y = com.microsoft.QAttention<num_heads = 2>(x, w, bias, small, small, , za, z)", np.uint8, [(16, 48)]),
        (
            "y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 4>(x, w, r, , , , , , smalls, zs, smalls, zs)",
            np.float32,
            [(1, 16, 16), (1, 4, 16)],
        ),
    ],
)
def test_whole_layers_give_what_they_give_with_unsigned_weights(body, x, shapes):
    feed, signed = {"x": extremes(np.uint8, (2, 3, 16)).astype(x)}, [extremes(np.int8, shape) for shape in shapes]
    common = {"bias": np.zeros(48, "f4"), "small": ONE / 300, "smalls": np.float32([1e-5]), "za": np.uint8(0)}
    answers = []
    for dtype, zero in (np.int8, 0), (np.uint8, 128):
        weights = {name: (values.astype(int) + zero).astype(dtype) for name, values in zip("wr", signed, strict=False)}
        answers.append(on_ort(build(body, feed, common | weights | {"z": dtype(zero), "zs": dtype([zero])}), feed))
    np.testing.assert_array_equal(*answers)
