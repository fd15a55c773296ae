"""What `batching=True` reads from a graph: which models mix the rows of a batch, and which only seem to."""

import logging
import math
import os
import random
import re

import numpy as np
import onnx
import onnxruntime
import pytest

import infermux
from tests.helpers.models import parse
from tests.helpers.paths import MODELS

SIZE = "s = Shape(x) n = Gather(s, i0) ns = Unsqueeze(n, l0)"
RAMP = "ramp = Reshape(f1_2_3_4_5, l5_1_1)"
BACK = "sx = Shape(x) y = Reshape(z, sx)"
WEIGHTS = {
    "w": np.ones((8, 8), "f4"),
    "row": np.ones((1, 4, 8), "f4"),
    "table": np.ones((100, 4, 8), "f4"),
    "gates": np.ones((1, 8, 8), "f4"),
    "four": np.ones(4, "f4"),
    "zero": np.float32(0),
    "yes": np.True_,
}


def build(body, tensors="(float[n, 4, 8] x) => (float[] y)", opset=17, functions=""):
    """In `body`, i3 is the integer 3, l0_m1 is the list [0, -1], and f1_2 is the floats [1, 2]."""
    weights = {name: value for name, value in WEIGHTS.items() if re.search(rf"\b{name}\b", body)}
    for name in re.findall(r"\b[ilf]m?\d+(?:_m?\d+)*\b", body):
        numbers = [int(number.replace("m", "-")) for number in name[1:].split("_")]
        weights[name] = np.array(numbers[0] if name[0] == "i" else numbers, "f4" if name[0] == "f" else "i8")
    return parse(f"{tensors} {{ {body} }} {functions}", opset, weights)


@pytest.fixture
def verdict(tmp_path, caplog):
    """Why a model is not batched, or None."""

    def find(model):
        path = model if isinstance(model, os.PathLike) else tmp_path / "model.onnx"
        if path is not model:
            onnx.save(model, path)
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            infermux.compile_model(path, "ORT", {"ORT": {"workers": 1, "threads": 1}}, batching=True).close()
        reasons = [line.partition("without batching: ")[2] for line in caplog.messages if "without batching" in line]
        assert len(reasons) <= 1
        return reasons[0] if reasons else None

    return find


def branch(condition, then):
    otherwise = "e () => (float[] b) { b = Identity(x) }"
    return f"y = If({condition}) <then_branch = t () => (float[] a) {{ {then} }}, else_branch = {otherwise}>"


def loop(count, step):
    ends = "(int64 turn, bool on, float[] old) => (bool still, float[] new)"
    return f"y = Loop({count}, yes, x) <body = b {ends} {{ still = Identity(on) {step} }}>"


def scan(axis):
    body = "b (float[] each) => (float[] out) { out = Neg(each) }"
    return f"y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [{axis}], scan_output_axes = [{axis}], body = {body}>"


# The node that is to be named, and the graph.
MIXING = [
    ('ReduceMax "m"', "m = ReduceMax(x) y = Div(x, m)"),
    ('ReduceMean "m"', "m = ReduceMean<axes = [-3]>(x) y = Sub(x, m)"),
    ('ReduceSum "m"', "t = Transpose<perm = [1, 2, 0]>(x) m = ReduceSum(t, lm1) u = Transpose(m) "
     "v = Transpose<perm = [0, 2, 1]>(u) y = Add(x, v)"),
    ('Softmax "z"', f"f = Reshape(x, lm1) z = Softmax(f) {BACK}"),
    ('LayerNormalization "z"', "f = Reshape(x, l1_m1) g = Shape(f) o = ConstantOfShape(g) "
     f"z = LayerNormalization(f, o) {BACK}"),
    ('MeanVarianceNormalization "z"', f"f = Unsqueeze(x, l3) z = MeanVarianceNormalization(f) {BACK}"),
    ('BatchNormalization "y"', "y, a, b = BatchNormalization<training_mode = 1>(x, four, four, four, four)"),
    ('LpNormalization "y"', "y = LpNormalization<axis = 0>(x)"),
    ('CumSum "y"', "y = CumSum(x, i0)"),
    ('CumSum "y"', "a = ReduceMin<keepdims = 0>(l0_1) y = CumSum(x, a)"),
    ('TopK "y"', f"{SIZE} y, at = TopK<axis = 0>(x, ns)"),
    ('Slice "y"', "y = Slice(x, l0, l64, l0)"),
    ('Slice "y"', "y = Slice(x, lm1, lm99999999999, l0, lm1)"),
    ('Gather "a"', "a = Gather(x, i0) y = Sub(x, a)"),
    ('Concat "c"', "c = Concat<axis = 0>(row, x) y = Slice(c, l0, lm1, l0)"),
    ('Pad "p"', "p = Pad(x, l1_0_0_0_0_0) y = Slice(p, l0, lm1, l0)"),
    ('Resize "y"', "y = Resize(x, , f2_1_1)"),
    ('Resize "y"', 'y = Resize<coordinate_transformation_mode = "tf_crop_and_resize">'
     "(x, f1_0_0_0_1_1, f1_1_2)"),
    ('Trilu "z"', f"f = Flatten(x) z = Trilu(f) {BACK}"),
    ('Compress "y"', "f = Reshape(x, lm1) k = Greater(f, zero) y = Compress(f, k)"),
    ('NonZero "k"', "k = NonZero(x) y = Cast<to = 1>(k)"),
    ('MatMul "g"', "f = Flatten(x) t = Transpose(f) g = MatMul(f, t) y = MatMul(g, f)"),
    ('Gemm "g"', "f = Flatten(x) g = Gemm<transA = 1>(f, f) y = MatMul(f, g)"),
    ('Einsum "y"', 'y = Einsum<equation = "aij,bij->ai">(x, x)'),
    ('Add "p"', "a = ReduceSum<keepdims = 0>(x, l1_2) b = Unsqueeze(a, l1) p = Add(a, b) y = ReduceMax<axes = [1]>(p)"),
    ('Reshape "r"', "r = Reshape(x, l4_m1_8) y = Transpose<perm = [1, 0, 2]>(r)"),
    ('Reshape "r"', f"r = Reshape(x, lm1_64) z = Softmax(r) {BACK}"),
    ('Reshape "y"', "t = Tile(x, l2_1_1) y = Reshape(t, lm1_64)"),
    ('RNN "z"', f"z = RNN<hidden_size = 8>(x, gates, gates) {BACK}"),
    ('Conv "z"', "t = Transpose<perm = [2, 1, 0]>(x) k = Reshape(four, l1_4_1) z = Conv(t, k) y = Transpose(z)"),
    ('Scan "y"', scan(0)),
    ('ReduceMin "m"', loop("i3", "m = ReduceMin(old) new = Add(old, m)")),
    ('Softmax "a"', "k = RandomUniform<shape = [1]>() c = Greater(k, zero) " + branch("c", "a = Softmax<axis = 0>(x)")),
    ('ReduceMax "m"', "m = ReduceMax(x) c = Greater(m, zero) " + branch("c", "a = Neg(x)")),
    ('DynamicQuantizeLinear "q"', "q, a, b = DynamicQuantizeLinear(x) y = Cast<to = 1>(q)"),
    ('Div "y"', f"{SIZE} f = Cast<to = 1>(n) y = Div(x, f)"),
    ('Mul "y"', "c = Size(x) f = Cast<to = 1>(c) y = Mul(x, f)"),
    ('If "y"', f"{SIZE} c = Equal(n, i8) " + branch("c", "a = Neg(x)")),
    ('Loop "y"', f"{SIZE} " + loop("n", "new = Add(old, old)")),
    ('Gather "p"', f"{SIZE} r = Range(i0, n, i1) p = Gather(table, r) y = Add(x, p)"),
    ('Slice "p"', f"{SIZE} p = Slice(table, l0, ns, l0) y = Add(x, p)"),
    ('Gather "y"', f"{SIZE} r = Range(i0, n, i1) b = Sub(r, i1) y = Gather(x, b)"),
    ('Gather "y"', f"{SIZE} r = Range(i0, n, i1) a = Mul(r, i4) b = Add(a, im1) f = Flatten<axis = 2>(x) "
     "y = Gather(f, b)"),
    ('MaxPool "p"', "p, at = MaxPool<kernel_shape = [2]>(x) y = Cast<to = 1>(at)"),
    ('output "y"', "y = Transpose(x)"),
    ('ReduceMax "m"', "y = Div(x, m) m = ReduceMax(a) a = Abs(x)"),
]  # fmt: skip

SPREAD = "u = Unsqueeze(z, l1_2) y = Add(x, u)"
PLACES = f"{SIZE} r = Range(i0, n, i1)"
SCALED = "e = Shape(z) d = Gather(e, i1) f = Cast<to = 1>(d) y = Mul(x, f)"
# A size that depends on the number of rows, by a step that has no formula.
OPAQUE = f"{SIZE} h = Concat<axis = 0>(ns, l1) g = ReduceMax(h) k = Min(g, l4)"
# The sizes of a pool's output are not worked out.
POOLED = f"{SIZE} p = MaxPool<kernel_shape = [1]>(x) e = Shape(p) d = Slice(e, l2, l3)"


def torch_pad(pads):
    """`torch.nn.functional.pad`, as it is exported."""
    return f"""a = Reshape({pads}, lm1_2) b = Slice(a, lm1, lm99999999999, l0, lm1) c = Transpose(b)
        d = Reshape(c, lm1) y = Pad(x, d)"""


# Each of these runs, and mixes rows in a way that is easy to overlook.
HIDDEN = [
    # The rows cannot be traced.
    ('Reshape "r"', "s = Shape(x) t = CumSum(s, i0) u = Sub(t, t) v = Add(s, u) r = Reshape(x, v) "
     "y = Softmax<axis = 0>(r)"),
    ('ConstantOfShape "o"', f"{OPAQUE} o = ConstantOfShape(k) c = Size(o) f = Cast<to = 1>(c) y = Mul(x, f)"),
    ('If "z"', "k = RandomUniform<shape = [1]>() c = Less(k, f2) z = If(c) <then_branch = t () => (float[] a) "
     "{ a = Transpose(x) }, else_branch = e () => (float[] b) { b = Identity(x) }> p = Softmax(z) y = Transpose(p)"),
    # The last axis has the rows.
    ('Softmax "z"', "m = ReduceSum<keepdims = 0>(x, l2) q = SplitToSequence<axis = 1, keepdims = 0>(m) "
     f"a = SequenceAt(q, i0) z = Softmax(a) {SPREAD}"),
    ('Softmax "z"', f"a = Slice(x, l0, l4, l2) d = Det(a) z = Softmax(d) {SPREAD}"),
    # Pads that are computed.
    ('Pad "y"', torch_pad("l0_0_0_0_1_m1")),
    ('Pad "y"', "p = CumSum(l1_m1_0_m1_1_0, i0) y = Pad(x, p)"),
    # Indices that reach the first row only, or another row.
    ('ScatterElements "y"', "a = Reshape(l0, l1_1_1) u = Reshape(f9, l1_1_1) y = ScatterElements<axis = 2>(x, a, u)"),
    ('GatherElements "g"', f"{SIZE} t = Concat<axis = 0>(l1, l1, ns) a = Expand(l0, t) "
     "g = GatherElements<axis = 2>(x, a) y = Transpose(g)"),
    ('Gather "y"', f"{PLACES} a = Unsqueeze(r, l1) t = Shape(a) o = Expand(l0, t) c = Concat<axis = 1>(a, o) "
     "y = Gather(x, c)"),
    ('GatherND "y"', f"{PLACES} a = Unsqueeze(r, l1) c = Expand(a, l1_2) f = Flatten(x) y = GatherND(f, c)"),
    ('Gather "y"', f"{PLACES} b = Cast<to = 9>(r) c = Cast<to = 7>(b) y = Gather(x, c)"),
    # A constant is fitted to the number of rows.
    ('Resize "z"', f"{RAMP} s = Shape(x) z = Resize(ramp, , , s) y = Add(x, z)"),
    ('Resize "z"', f"{RAMP} {SIZE} z = Resize<axes = [0]>(ramp, , , ns) y = Add(x, z)"),
    ('CenterCropPad "z"', f"{RAMP} s = Shape(x) z = CenterCropPad(ramp, s) y = Add(x, z)"),
    # The number of rows decides another size.
    ('TopK "z"', f"{OPAQUE} z, at = TopK<axis = 1>(x, k) {SCALED}"),
    ('Compress "z"', f"{SIZE} c = Less(l0_1_2_3, n) z = Compress<axis = 1>(x, c) {SCALED}"),
    ('Resize "z"', f"{SIZE} z = Resize<axes = [1]>(x, , , ns) y = ReduceSum(z, l1)"),
    ('Slice "z"', f"{SIZE} q = Optional(x) a = OptionalGetElement(q) z = Slice(a, l0, ns, l1) y = ReduceSum(z, l1)"),
    ('Mul "y"', f"{SIZE} a = Add(n, i1) b = Mod(n, i2) c = Sub(a, b) f = Cast<to = 1>(c) y = Mul(x, f)"),
    ('Loop "z"', f"{SIZE} z = Loop(n, yes) <body = b (int64 turn, bool on) => (bool still, int64 each) "
     "{ still = Identity(on) each = Identity(turn) }> c = Size(z) f = Cast<to = 1>(c) y = Mul(x, f)"),
    # `view` where `permute` was meant.
    ('Reshape "r"', f"{POOLED} t = Concat<axis = 0>(d, ns, l4) r = Reshape(p, t) y = Transpose<perm = [1, 0, 2]>(r)"),
    ('Reshape "r"', f"{POOLED} u = Transpose<perm = [2, 0, 1]>(p) t = Concat<axis = 0>(ns, d, l4) r = Reshape(u, t) "
     "y = Relu(r)"),
    ('Reshape "r"', f"{SIZE} a = Tile(f0_1_2_3, ns) r = Reshape(a, l4_m1_1) t = Transpose<perm = [1, 0, 2]>(r) "
     "y = Add(x, t)"),
    # Every row meets every other.
    ('ConvTranspose "z"', "k = Transpose<perm = [1, 0, 2]>(x) z = ConvTranspose(x, k) y = ReduceSum(z, l1)"),
    ('CDist "z"', 'f = Flatten(x) z = com.microsoft.CDist<metric = "sqeuclidean">(f, f) y = ReduceSum(z, l1)'),
]  # fmt: skip

INDEPENDENT = [
    torch_pad("l1_2_0_1_0_0"),
    "q = SplitToSequence<axis = 1, keepdims = 0>(x) t = ConcatFromSequence<axis = 0, new_axis = 1>(q) p = Softmax(t) "
    "y = Transpose<perm = [1, 0, 2]>(p)",
    f"{SIZE} t = Concat<axis = 0>(ns, lm1) f = Reshape(x, t) z = Softmax(f) {BACK}",
    "f = Reshape(x, lm1_8) g = Gemm(f, w) y = Reshape(g, lm1_4_8)",
    # A class token, as torch.expand exports it.
    f"""{SIZE} t = Concat<axis = 0>(ns, lm1_m1) c = Shape(t) o = ConstantOfShape<value = int64[1] {{1}}>(c)
        m = Mul(o, im1)
        e = Equal(t, m) u = Where(e, o, t) k = Expand(row, u) y = Concat<axis = 1>(k, x)""",
    f"{SIZE} t = Concat<axis = 0>(ns, l1_1) k = Tile(row, t) y = Concat<axis = 1>(k, x)",
    # torch.nn.MultiheadAttention, with tokens first and the heads folded into the batch.
    f"""{SIZE} t = Transpose<perm = [1, 0, 2]>(x) h = Mul(ns, i2) u = Concat<axis = 0>(l4, h, l4) r = Reshape(t, u)
        q = Transpose<perm = [1, 0, 2]>(r) k = Transpose<perm = [1, 2, 0]>(r) a = MatMul(q, k) p = Softmax(a)
        v = MatMul(p, q)
        b = Transpose<perm = [1, 0, 2]>(v) c = Reshape(b, lm1_8) g = Gemm(c, w) d = Concat<axis = 0>(l4, ns, l8)
        e = Reshape(g, d) y = Transpose<perm = [1, 0, 2]>(e)""",
    f"""{SIZE} t = Transpose<perm = [1, 0, 2]>(x) u = Concat<axis = 0>(l1, ns, l8) h = ConstantOfShape(u)
        all, last = RNN<hidden_size = 8>(t, gates, gates, , , h) y = Gather(last, im1)""",
    # The scale of attention, from a size that is not the batch's.
    "s = Shape(x) d = Slice(s, lm1, l99999999999) f = Cast<to = 1>(d) r = Sqrt(f) y = Div(x, r)",
    f"{SIZE} c = Size(x) e = Div(c, n) f = Cast<to = 1>(e) y = Div(x, f)",
    "s = Shape(x) f = Cast<to = 1>(s) g = Mul(f, f1_2_2) t = Cast<to = 7>(g) y = Resize(x, , , t)",
    "s = Shape(x) a, b, c = Split(s) t = Concat<axis = 0>(a, c, b) y = Reshape(x, t)",
    f"{SIZE} e = Concat<axis = 0>(ns, l2) a = Slice(x, l0_0, e) p = Pad(a, l0_1_1_0_1_1) y = Resize(p, , f1_2_2)",
    # x[arange(n), argmax], as CLIP pools.
    f"""{SIZE} r = Range(i0, n, i1) m = ReduceSum<keepdims = 0>(x, l2) at = ArgMax<axis = 1, keepdims = 0>(m)
        f = Flatten<axis = 2>(x) a = Mul(r, i4) b = Add(at, a) y = Gather(f, b)""",
    # x[:, 1:3] = 0.
    f"""{SIZE} r = Range(i0, n, i1) a = Reshape(r, lm1_1) j = Add(a, l1_2) t = Shape(j) b = Expand(a, t)
        c = Expand(l1_2, t)
        d = Unsqueeze(b, lm1) e = Unsqueeze(c, lm1) at = Concat<axis = -1>(d, e) u = Concat<axis = 0>(t, l8)
        o = ConstantOfShape(u) y = ScatterND(x, at, o)""",
    'y = Einsum<equation = "...ij,...kj->...ik">(x, x)',
    "a, b = Split<axis = 1>(x) c = Add(a, b) d = CumSum(c, i1) y, at = TopK(d, l2)",
    "m = ReduceMax(w) unused = ReduceMax(x) y = Div(x, m)",
    "q = SplitToSequence<axis = 1>(x) a = SequenceAt(q, i0) y = Softmax(a)",
    "a = com.microsoft.FusedMatMul<transB = 1>(x, x) y = com.microsoft.FastGelu(a)",
    "r = Range(i1, i3, i1) m = ReduceSum(x, r) y = Sub(x, m)",
    scan(1),
    loop("i3", "m = ReduceMin<axes = [1]>(old) new = Concat<axis = 1>(old, m)"),
    "s = Shape(x) d = Gather(s, i1) c = Equal(d, i1) " + branch("c", "a = Softmax<axis = 0>(x)"),
]  # fmt: skip


@pytest.mark.parametrize("node, body", MIXING, ids=[node.split()[0] for node, _ in MIXING])
def test_what_mixes_rows_is_named(verdict, node, body):
    assert node in verdict(build(body))


@pytest.mark.parametrize("node, body", HIDDEN, ids=[node.split()[0] for node, _ in HIDDEN])
def test_what_is_easy_to_overlook_is_named(verdict, node, body):
    assert not are_alike(*run_joined_and_apart(model := build(body, opset=18)))
    assert node in (verdict(model) or "")


@pytest.mark.parametrize("body", INDEPENDENT, ids=range(len(INDEPENDENT)))
def test_ordinary_uses_of_the_first_dimension_still_batch(verdict, body):
    assert is_independent(model := build(body))
    assert verdict(model) is None


def test_functions_old_operators_and_inputs_of_unknown_rank_are_read_too(verdict):
    function = '<domain: "own", opset_import: ["": 17]> Share <along> (a) => (b) { b = Softmax<axis: int = @along>(a) }'
    assert "Softmax" in verdict(build("y = own.Share<along = 0>(x)", functions=function))
    assert verdict(build("y = own.Share<along = 1>(x)", functions=function)) is None
    turned = "t = Transpose<perm = [1, 2, 0]>(x) z = Softmax<axis = 1>(t) y = Transpose<perm = [2, 0, 1]>(z)"
    assert "Softmax" in verdict(build(turned, opset=11))
    assert verdict(build(turned, opset=13)) is None
    for axis, is_named in (0, True), (1, False):
        body = f"a = MatMul(x, w) s = Shape(a) n = Gather(s, i{axis}) f = Cast<to = 1>(n) y = Div(a, f)"
        assert bool(verdict(build(body, "(float[] x) => (float[] y)"))) == is_named


@pytest.mark.parametrize("name", ["minilm", "resnet18"])
def test_real_models_batch(verdict, name):
    model = onnx.load(MODELS / f"{name}.onnx")
    for value in *model.graph.input, *model.graph.output:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    assert verdict(model) is None


def run_joined_and_apart(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    x = np.random.default_rng(0).normal(size=(ROWS, 4, 8)).astype("f4")
    [whole, *parts] = [session.run(None, {"x": it})[0] for it in (x, *np.split(x, [1, 3]))]
    return whole, np.concatenate(parts)


def are_alike(whole, apart):
    return whole.shape == apart.shape and np.allclose(whole, apart, rtol=1e-3, atol=1e-4, equal_nan=True)


def is_independent(model):
    try:
        return are_alike(*run_joined_and_apart(model))
    except Exception:
        return False


# No other size is a multiple of it, so a shape shows where the rows are.
ROWS = 7


def random_graph(chance):
    """A few operators along random axes, with the rows moved about between them."""
    shape, lines, x = [ROWS, 4, 8], [SIZE], "x"

    def listed(numbers):
        return "l" + "_".join(map(str, numbers)).replace("-", "m")

    def add(node):
        lines.append(f"t{len(lines)} = {node}")
        return f"t{len(lines) - 1}"

    def sizes(new):
        pieces = [listed([size]) if size % ROWS else add(f"Mul(ns, i{size // ROWS})") for size in new]
        if chance.random() < 0.5:
            pieces[chance.randrange(len(new))] = "lm1"
        return add(f"Concat<axis = 0>({', '.join(pieces)})")

    for _ in range(chance.randint(1, 6)):
        at = chance.randrange(len(shape))
        axis = chance.choice([at, at - len(shape)])
        one, scalar = listed([axis]), "i" + listed([axis])[1:]
        match chance.randrange(17):
            case 0 | 1 | 2:
                order = chance.sample(range(len(shape)), len(shape))
                x, shape = add(f"Transpose<perm = {order}>({x})"), [shape[it] for it in order]
            case 3 | 4 if at > 0:
                shape[at - 1 : at + 1] = [shape[at - 1] * shape[at]]
                x = add(f"Reshape({x}, {sizes(shape)})")
            case 5 | 6 if shape[at] % 2 == 0 and len(shape) < 5:
                shape[at : at + 1] = chance.sample([2, shape[at] // 2], 2)
                x = add(f"Reshape({x}, {sizes(shape)})")
            case 7:
                x = add(f"{chance.choice(['Softmax', 'LpNormalization'])}<axis = {axis}>({x})")
            case 8:
                x = add(f"CumSum({x}, {scalar})")
            case 9:
                x = add(f"Sub({x}, {add(f'ReduceMax<axes = [{axis}]>({x})')})")
            case 10:
                x = add(f"Slice({x}, lm1, lm99999999999, {one}, lm1)")
            case 11:
                x = add(f"Add({x}, {add(f'Gather<axis = {axis}>({x}, l0)')})")
            case 12:
                x = add(f"Tile({x}, {listed(1 + (it == at) for it in range(len(shape)))})")
                shape[at] *= 2
            case 13:
                x = add(f"Concat<axis = {axis}>({x}, {add(f'Neg({x})')})")
                shape[at] *= 2
            case 14:
                size = add(f"Gather({add(f'Shape({x})')}, {scalar})")
                x = add(f"Div({x}, {add(f'Cast<to = 1>({size})')})")
            case 15 if len(shape) > 1:
                turned = add(f"Transpose<perm = {[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]}>({x})")
                scores = add(f"MatMul({x}, {turned})")
                x = add(f"MatMul({add(f'Softmax({scores})')}, {x})")
            case 16:
                padded = add(f"Pad({x}, {listed(int(it == at) for it in range(2 * len(shape)))})")
                x = add(f"Slice({padded}, l0, lm1, {one})")
    first = next(at for at, size in enumerate(shape) if size % ROWS == 0)
    x = add(f"Transpose<perm = {[first, *(at for at in range(len(shape)) if at != first)]}>({x})")
    return build(f"{' '.join(lines)} y = Reshape({x}, lm1_{math.prod(shape) // ROWS})")


def test_a_random_graph_that_passes_gives_the_same_rows_joined_as_apart(verdict):
    outcomes = []
    for seed in range(int(os.environ.get("ROW_GRAPHS", 150))):
        model = random_graph(random.Random(seed))
        outcomes.append((verdict(model) is None, is_independent(model)))
        assert outcomes[-1] != (True, False), onnx.printer.to_text(model.graph)
    passed, needless = outcomes.count((True, True)), outcomes.count((False, True))
    print(f"{passed} passed, {outcomes.count((False, False))} were stopped rightly, and {needless} needlessly")
    assert len(outcomes) / 4 < passed < len(outcomes) * 3 / 4 and needless < passed / 10


def test_an_axis_from_the_end_may_be_the_rows_where_the_rank_is_not_declared(verdict):
    tensors = "(float[] x) => (float[] y)"
    assert 'ReduceMax "m"' in verdict(build("m = ReduceMax<axes = [-2]>(x) y = Sub(x, m)", tensors))
    assert 'Softmax "y"' in verdict(build("y = Softmax<axis = -3>(x)", tensors))
    assert verdict(build("y = Softmax<axis = -1>(x)", tensors)) is None
