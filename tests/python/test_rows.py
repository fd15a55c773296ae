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

INDEPENDENT = [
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


def is_independent(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = (
        1,
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    x = np.random.default_rng(0).normal(size=(ROWS, 4, 8)).astype("f4")
    try:
        [whole], parts = session.run(None, {"x": x}), [session.run(None, {"x": it})[0] for it in np.split(x, [1, 3])]
        apart = np.concatenate(parts)
    except Exception:
        return False
    return whole.shape == apart.shape and np.allclose(whole, apart, rtol=1e-3, atol=1e-4, equal_nan=True)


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
