"""The steps that a random graph is made of. Each adds one operator, with the operands that it needs."""

import numpy as np
from onnx import helper, numpy_helper

from tests.differences import corners
from tests.differences.graphs import Builder, Unfit, assemble, declare
from tests.differences.layer_steps import LAYER_STEPS
from tests.differences.rare_steps import RARE_STEPS, some
from tests.helpers.models import element_type

STEPS = {}
UNARY = [
    "Abs",
    "Neg",
    "Relu",
    "Floor",
    "Ceil",
    "Round",
    "Sign",
    "Sqrt",
    "Exp",
    "Log",
    "Reciprocal",
    "Sigmoid",
    "Tanh",
    "Erf",
    "Sin",
    "Cos",
    "Softplus",
    "Softsign",
]
RARE_UNARY = [
    "Tan",
    "Atan",
    "Asin",
    "Acos",
    "Sinh",
    "Cosh",
    "Asinh",
    "Acosh",
    "Atanh",
    "HardSwish",
    "Identity",
    "Dropout",
    "IsNaN",
    "IsInf",
    "Gelu",
    "Swish",
]
REDUCTIONS = ["Sum", "Sum", "Mean", "Mean", "Max", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


def step(weight):
    return lambda function: STEPS.setdefault(function, weight) and function


@step(16)
def unary(b):
    kind = b.random.choice(RARE_UNARY if b.chance(0.2) else UNARY)
    b.node(kind, b.pick("f" if kind == "Erf" else "fiu"))


@step(4)
def activation(b):
    x = b.pick("f")
    match b.random.choice(["LeakyRelu", "Elu", "HardSigmoid", "PRelu", "Softmax", "Softmax", "LogSoftmax"]):
        case "PRelu":
            b.node("PRelu", x, b.constant(b.array(b.values[x].dtype, b.values[x].shape[-1:])))
        case "Softmax" | "LogSoftmax" as kind:
            x = b.pick("f", range(1, 7))
            b.node(kind, x, **{"axis": b.axis(x)} if b.chance(0.8) else {})
        case "HardSigmoid":
            b.node("HardSigmoid", x, **some(b, alpha=[0.1, 0.25, 1.0], beta=[0.0, 0.6]))
        case kind:
            b.node(kind, x, **some(b, alpha=[0.1, 0.25, 1.0, 0.0, -0.5]))


@step(22)
def arithmetic(b):
    x, kind = (
        b.pick("fiu"),
        b.random.choice(
            ["Add", "Add", "Sub", "Sub", "Mul", "Mul", "Div", "Div", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean"]
        ),
    )
    y, is_float = b.partner(x), b.values[x].dtype.kind == "f"
    if kind == "Pow" and b.chance(0.8):
        y = b.constant(
            b.random.choice([2, 2, 3, 0, 1, *[0.5, -1] * is_float]),
            b.random.choice([b.values[x].dtype, b.values[x].dtype, "int64", "int32", "float32"]),
        )
    x, y = (x, y) if kind == "Pow" or b.chance(0.75) else (y, x)
    # ONNX Runtime's process would end.
    if kind in ("Div", "Mod") and not is_float and (np.isin(b.values[y], [0]).any() or (b.values[x] < -(2**30)).any()):
        raise Unfit
    b.node(kind, x, y, **{"fmod": int(is_float or b.chance(0.3))} if kind == "Mod" else {})


@step(7)
def comparison(b):
    x = b.pick()
    b.node(b.random.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]), x, b.partner(x))


@step(3)
def logic(b):
    x, kind = b.pick("b"), b.random.choice(["And", "Or", "Xor", "Not"])
    b.node(kind, x, *[] if kind == "Not" else [b.partner(x)])


@step(4)
def where(b):
    x = b.pick()
    b.node("Where", b.partner(x, np.dtype(bool)), x, b.partner(x))


@step(10)
def cast(b):
    b.node("Cast", b.pick(), to=element_type(b.dtype()))


@step(3)
def clip(b):
    x = b.pick("fiu")
    low, high = sorted(b.random.sample(range(7), 2))
    if b.opset < 11:
        return b.node(
            "Clip",
            x,
            **some(b, min=[float(low), -7.0], max=[float(high)]) if low else {"min": -7.0, "max": -(high % 2) * 1.0},
        )
    b.node("Clip", x, *[b.constant(bound, b.values[x].dtype) if b.chance(0.85) else "" for bound in (low, high)])


@step(8)
def reduction(b):
    x, kind = b.pick(ranks=range(1, 7)), "Reduce" + b.random.choice(REDUCTIONS)
    keepdims, axes = b.random.randint(0, 1), [b.axis(x)]
    if b.chance(0.2):
        b.node(kind, x, keepdims=keepdims)
    elif b.opset >= (13 if kind == "ReduceSum" else 18):
        b.node(kind, x, b.integers(*axes), keepdims=keepdims)
    else:
        b.node(kind, x, axes=axes, keepdims=keepdims)


@step(5)
def ranking(b):
    x = b.pick("fiu", range(1, 7))
    axis = b.axis(x)
    match b.random.choice(["ArgMax", "ArgMin", "TopK", "CumSum"]):
        case "TopK":
            k = b.random.randint(1, max(1, b.values[x].shape[axis]))
            if b.opset < 10:
                return b.node("TopK", x, k=k, axis=axis, outputs=2)
            # Several that are not sorted may come in any order.
            how = some(b, largest=[0, 1], sorted=[int(k > 1)]) if b.opset >= 11 else {}
            b.node("TopK", x, b.integers(k), axis=axis, outputs=2, **how)
        case "CumSum":
            along = b.constant(axis, b.index_type())
            b.node("CumSum", x, along, exclusive=int(b.chance(0.3)), reverse=int(b.chance(0.3)))
        case kind:
            b.node(
                kind,
                x,
                axis=axis,
                keepdims=b.random.randint(0, 1),
                **{"select_last_index": 1} if b.chance(0.15) else {},
            )


@step(9)
def reshaping(b):
    x = b.pick(ranks=range(1, 7))
    value, axis = b.values[x], b.axis(x)
    match b.random.choice(
        ["Reshape", "Transpose", "Flatten", "Unsqueeze", "Squeeze", "Expand", "Tile", "Concat", "Split"]
    ):
        case "Reshape":
            b.node(
                "Reshape",
                x,
                b.integers(*b.random.choice([[-1], [0, -1], value.shape[::-1], [1, 1, -1, value.shape[-1]]])),
                **{"allowzero": 1} if b.chance(0.15) else {},
            )
        case "Transpose":
            b.node("Transpose", x, **{"perm": b.random.sample(range(value.ndim), value.ndim)} if b.chance(0.9) else {})
        case "Squeeze" if b.chance(0.2):
            b.node("Squeeze", x)
        case "Unsqueeze" | "Squeeze" as kind:
            b.node(kind, x, b.integers(axis)) if b.opset >= 13 else b.node(kind, x, axes=[axis])
        case "Expand":
            b.node(
                "Expand", x, b.integers(2, *[b.random.choice([1, 3 if size == 1 else size]) for size in value.shape])
            )
        case "Tile":
            b.node("Tile", x, b.integers(*[b.random.randint(1, 2) for _ in value.shape]))
        case "Concat":
            b.node("Concat", x, x if b.chance(0.3) else b.given(b.array(value.dtype, value.shape)), axis=axis)
        case "Split" if value.shape[axis] > 1:
            sizes = b.random.choice([[1, value.shape[axis] - 1]] * 9 + [[0, value.shape[axis]]])
            b.node(
                "Split",
                x,
                *[b.integers(*sizes)] * (b.opset >= 13),
                axis=axis,
                outputs=2,
                **{"split": sizes} if b.opset < 13 else {},
            )
        case _:
            b.node("Flatten", x, axis=axis)


@step(8)
def indexing(b):
    x = b.pick(ranks=range(1, 7))
    value, axis = b.values[x], b.axis(x)
    size, index_type = value.shape[axis] or 1, b.index_type()

    def indices(shape):
        places = [b.random.randrange(-size * (b.opset >= 11), size) for _ in range(int(np.prod(shape)))]
        return b.constant(np.reshape(places, shape), index_type)

    match b.random.choice(
        ["Slice", "Slice", "Gather", "Gather", "GatherElements", "ScatterElements", "Pad", "Trilu", "NonZero"]
    ):
        case "Slice" if b.opset >= 10:
            ends = [-size - 1, -1, 0, 1, 2, size, 2**63 - 1, -(2**63), 2**31 - 1]
            stride = b.random.choice([1, 1, 2, -1, -2])
            start, end = b.random.choice([0, 1, -2] if stride > 0 else [-1, size, 2]), b.random.choice(ends)
            limits = np.iinfo(index_type)
            numbers = start, min(max(end, limits.min), limits.max), axis, stride
            b.node("Slice", x, *[b.constant([number], index_type) for number in numbers])
        case "Slice":
            start, end = b.random.randint(-2, 2), b.random.choice([-1, 0, 1, 2**63 - 1])
            b.node("Slice", x, starts=[start], ends=[end], axes=[axis - value.ndim * b.chance(0.2)])
        case "Gather":
            b.node("Gather", x, indices(b.random.choice([[], [2], [2, 2]])), axis=axis)
        case "GatherElements":
            b.node("GatherElements", x, indices(value.shape), axis=axis)
        case "ScatterElements":
            shape = [1 if at == axis % value.ndim else each for at, each in enumerate(value.shape)]
            how = {"reduction": b.random.choice(["add", "mul", "max", "min"][: 2 if b.opset < 18 else 4])}
            kind, how = "Scatter" if b.opset < 11 else "ScatterElements", how if b.chance(0.4) else {}
            b.node(kind, x, indices(shape), b.given(b.array(value.dtype, shape)), axis=axis, **how)
        case "Pad":
            pads, mode = (
                [b.random.randint(0, 1) for _ in 2 * value.shape],
                b.random.choice(["constant", "edge", "reflect"]),
            )
            if b.opset >= 11:
                return b.node("Pad", x, b.integers(*pads), mode=mode)
            pads[-1] += b.random.randint(-2, 2)
            b.node("Pad", x, pads=pads, mode=mode, **some(b, value=[1.5, -2.0]))
        case "Trilu":
            b.node(
                "Trilu",
                b.pick(ranks=range(2, 7)),
                b.constant(b.random.randint(-1, 1), np.int64),
                upper=b.random.randint(0, 1),
            )
        case _:
            b.node("NonZero", x)


@step(4)
def shapes(b):
    shape = b.node("Shape", b.pick(ranks=range(1, 7)))
    match b.random.choice(["Mul", "ConstantOfShape", "Range", "Size"]):
        case "Mul":
            product = b.node("Mul", shape, b.integers(b.random.choice([2, 16000, 16000, 10**9 if b.has_edges else 3])))
            b.node("Div", product, b.integers(b.random.choice([3, 441])))
        case "ConstantOfShape":
            b.node("ConstantOfShape", shape, value=numpy_helper.from_array(b.array(b.dtype(), [1])))
        case "Range":
            b.node("Range", b.constant(0, np.int64), b.node("ReduceProd", shape, keepdims=0), b.constant(2, np.int64))
        case _:
            b.node("Size", b.pick())


@step(4)
def product(b):
    x = b.pick("fi", range(1, 5))
    value = b.values[x]
    weights = b.given(b.array(value.dtype, [value.shape[-1], b.random.randint(1, 4)]))
    if value.ndim == 2 and value.dtype.kind == "f" and b.chance(0.5):
        return b.node("Gemm", x, weights, b.constant(b.array(value.dtype, [1])), alpha=b.random.choice([1.0, 0.5]))
    b.node("MatMul", x, weights)


@step(9)
def image(b):
    x = b.pick("f", [4])
    value, draw = b.values[x], b.random
    channels, kernel = value.shape[1], [draw.randint(1, max(1, min(3, size))) for size in value.shape[2:]]
    window = {"kernel_shape": kernel, "strides": [draw.randint(1, 2)] * 2}
    window |= draw.choice(
        [
            {},
            {"pads": [draw.randrange(size) for size in kernel * 2]},
            {"auto_pad": draw.choice(["SAME_UPPER", "SAME_LOWER"])},
        ]
    )
    positive = lambda size: b.constant([draw.uniform(0.5, 2) for _ in range(size)], value.dtype)  # noqa: E731
    match draw.choice(
        [
            "Conv",
            "Conv",
            "ConvTranspose",
            "MaxPool",
            "AveragePool",
            "Global",
            "Resize",
            "Resize",
            "Resize",
            "Batch",
            "Instance",
            "Layer",
        ]
    ):
        case "Conv":
            b.node("Conv", x, b.constant(b.array(value.dtype, [2, channels, *kernel])), positive(2), **window)
        case "ConvTranspose":
            b.node(
                "ConvTranspose", x, b.constant(b.array(value.dtype, [channels, 2, *kernel])), strides=window["strides"]
            )
        case "MaxPool":
            b.node("MaxPool", x, **window, **{"ceil_mode": 1} if b.chance(0.25) else {})
        case "AveragePool":
            b.node(
                "AveragePool",
                x,
                count_include_pad=draw.randint(0, 1),
                **window,
                **{"ceil_mode": 1} if b.chance(0.25) else {},
            )
        case "Global":
            b.node(draw.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)
        case "Resize":
            b.since(11)
            # Before opset 13, what is left out is an empty tensor.
            nothing = "" if b.opset >= 13 else b.constant([], np.float32)
            modes = {"mode": draw.choice(["nearest", "nearest", "linear"])}
            modes["coordinate_transformation_mode"] = draw.choice(
                ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
                + ["tf_half_pixel_for_nn"] * (b.opset < 13)
            )
            modes["nearest_mode"] = draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
            if b.chance(0.5):
                b.node(
                    "Resize",
                    x,
                    nothing,
                    b.constant([1, 1, *draw.choices([1, 2, 3, 1.5, 0.5, 0.6], k=2)], np.float32),
                    **modes,
                )
            else:
                b.node(
                    "Resize",
                    x,
                    nothing,
                    nothing,
                    b.integers(*value.shape[:2], draw.randint(1, 7), draw.randint(1, 15)),
                    **modes,
                )
        case "Batch":
            b.since(14)
            b.node("BatchNormalization", x, *[positive(channels) for _ in range(4)])
        case "Instance":
            b.node("InstanceNormalization", x, positive(channels), positive(channels), **some(b, epsilon=[0.1]))
        case _:
            b.node("LayerNormalization", x, positive(value.shape[-1]), positive(value.shape[-1]))


@step(2)
def quantisation(b):
    x = b.pick("f")
    if b.chance(0.25):
        return b.node("DynamicQuantizeLinear", x, outputs=3)
    steps = (
        b.constant(b.random.choice([0.1, 0.5, 1 / 3]), b.values[x].dtype),
        b.constant(3, b.random.choice([np.uint8, np.int8] * 2 + [np.uint16, np.int16])),
    )
    b.node("DequantizeLinear", b.node("QuantizeLinear", x, *steps), *steps)


def inner_graph(b, start):
    """A builder whose last tensor has the type and shape of `start`'s."""
    inner = Builder(None, parent=b)
    inner.live = [start]
    inner.grow({unary: 2, arithmetic: 4, clip: 1, cast: 1}, b.random.randint(1, 2))
    last, wanted = inner.values[inner.live[-1]], b.values[start]
    if last.shape != wanted.shape:
        raise Unfit
    return inner, inner.node("Cast", inner.live[-1], to=element_type(wanted.dtype))


@step(2)
def branch(b):
    x, graphs = b.pick(), {}
    for name in ("then_branch", "else_branch"):
        inner, result = inner_graph(b, x)
        graphs[name] = helper.make_graph(inner.nodes, name, [], [declare(result, inner.values[result])], inner.weights)
    b.node("If", b.given(np.array(b.chance(0.5))), **graphs)


@step(2)
def loop(b):
    x, outer = b.pick(), Builder(None, parent=b)
    turn, going, state, still = (b.name(stem) for stem in ("turn", "going", "state", "still"))
    outer.values[state] = b.values[x]
    inner, result = inner_graph(outer, state)
    # A divisor that a later turn makes 0 would end ONNX Runtime's process.
    if any(node.op_type in ("Div", "Mod") and inner.values[node.output[0]].dtype.kind != "f" for node in inner.nodes):
        raise Unfit
    inputs = [declare(turn, np.int64(0)), declare(going, np.True_), declare(state, b.values[x])]
    outputs = [declare(still, np.True_), declare(result, b.values[x])]
    nodes = [*inner.nodes, helper.make_node("Identity", [going], [still])]
    body = helper.make_graph(nodes, "body", inputs, outputs, inner.weights)
    b.node("Loop", b.given(np.array(b.random.randint(0, 4))), b.constant(True), x, body=body)


@step(1)
def function(b):
    x = b.pick("fiu")
    inner, result = inner_graph(b, x)
    constants = [helper.make_node("Constant", [], [weight.name], value=weight) for weight in inner.weights]
    opsets = [helper.make_opsetid("", b.opset)]
    local = helper.make_function("local", b.name("Function"), [x], [result], constants + inner.nodes, opsets)
    b.add(helper.make_node(local.name, [x], [b.name("t")], domain="local"), functions=[local])
    b.functions.append(local)


def is_single(seed):
    return seed % 5 == 1


def make(seed):
    """Of five seeds, one has a rare step among others, and one a single step, of any type and opset."""
    if seed < 0:
        return corners.make(seed)
    b = Builder(seed, is_single(seed))
    b.given(b.array(b.dtype(), b.shape()))
    if b.is_single:
        b.grow(b.random.choice([STEPS, STEPS, RARE_STEPS, LAYER_STEPS]), 1)
    elif seed % 5:
        b.grow(STEPS, b.random.randint(1, 6))
    else:
        for steps, count in (STEPS, b.random.randint(0, 2)), (RARE_STEPS, 1), (STEPS, b.random.randint(0, 2)):
            b.grow(steps, count)
    return assemble(b.nodes, b.weights, b.functions, b.opset, b.values, b.chance(0.35), b.is_single)
