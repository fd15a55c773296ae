"""Operators and attributes that few models have, and that engines therefore test the least."""

import numpy as np
from onnx import TensorProto, helper

from tests.differences.graphs import declare
from tests.helpers.models import element_type

RARE_STEPS = {}


def step(weight):
    return lambda function: RARE_STEPS.setdefault(function, weight) and function


def some(b, **choices):
    """Each of these attributes, or not, with one of its values."""
    return {name: b.random.choice(values) for name, values in choices.items() if values and b.chance(0.5)}


def floats(b, *shape):
    return b.constant(b.array(b.real, shape))


def picture(b, channels=None):
    draw = b.random.randint
    return b.given(b.array(b.real, [draw(1, 2), channels or draw(1, 4), draw(1, 6), draw(2, 6)]))


@step(4)
def activation(b):
    x = b.pick("f", range(1, 7))
    kinds = {
        "Celu": some(b, alpha=[0.5, 2.0]),
        "Selu": some(b, alpha=[0.5], gamma=[2.0]),
        "Mish": {},
        "Gelu": {"approximate": "tanh"},
        "Swish": {"alpha": 0.5},
        "ThresholdedRelu": some(b, alpha=[0.5, 2.0]),
        "Shrink": some(b, bias=[1.5], lambd=[1.5]),
        "Hardmax": {"axis": b.axis(x)},
        "IsInf": some(b, detect_negative=[0], detect_positive=[0]),
        "LpNormalization": {"axis": b.axis(x), "p": b.random.randint(1, 2)},
        "MeanVarianceNormalization": {"axes": [b.axis(x)]},
    }
    b.node(kind := b.random.choice(list(kinds)), x, **kinds[kind])


@step(3)
def bits(b):
    kind = b.random.choice(["BitShift", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"])
    x = b.given(b.array(b.random.choice(["uint8", "uint32", "uint64", "int32", "int64", "int8"]), b.shape()))
    if kind == "BitShift":
        by = b.constant(b.random.randint(0, 7), b.values[x].dtype)
        return b.node(kind, x, by, direction=b.random.choice(["LEFT", "RIGHT"]))
    b.node(kind, x, *[] if kind == "BitwiseNot" else [b.partner(x)])


@step(3)
def counting(b):
    dtype = b.random.choice(["int64", "int32", "float32"])
    unit = b.random.choice([1, 0.1, 0.2, 0.25]) if dtype == "float32" else 1
    ends = b.random.randint(-3, 4), b.random.randint(-3, 7), b.random.choice([1, 1, 2, -1, -3])
    b.node("Range", *[b.given(np.array(end * unit, dtype)) for end in ends])


@step(7)
def selection(b):
    x = b.pick(ranks=range(1, 6))
    value, axis, draw = b.values[x], b.axis(x), b.random
    depth = draw.randint(1, value.ndim)
    place = [draw.randrange(-size, size) if size else 0 for size in value.shape[:depth]]
    match draw.choice(
        [
            "OneHot",
            "GatherND",
            "ScatterND",
            "Compress",
            "Unique",
            "EyeLike",
            "Reverse",
            "Crop",
            "Pad",
            "Pad",
            "Shape",
            "Split",
        ]
    ):
        case "OneHot":
            indices, depth = b.given(b.array(draw.choice(["int64", "int32", "float32"]), [3])), draw.choice([4, [4]])
            depth, values = b.constant(depth, draw.choice(["int64", "int32", "float32"])), b.array(b.dtype(), [2])
            b.node("OneHot", indices, depth, b.constant(values), axis=draw.choice([-1, 0, 1]))
        case "GatherND" if depth > 1 and b.chance(0.5):
            b.node("GatherND", x, b.given(np.int64([place[1:]] * len(value))), batch_dims=1)
        case "GatherND":
            b.node("GatherND", x, b.given(np.int64([place, place])))
        case "ScatterND":
            how = some(b, reduction=["add", "mul", "max", "min"])
            places = [place] * (2 if how else 1)
            updates = b.given(b.array(value.dtype, [len(places), *value.shape[depth:]]))
            b.node("ScatterND", x, b.given(np.int64(places)), updates, **how)
        case "Compress":
            b.node("Compress", x, b.given(b.array(bool, [value.shape[axis]])), **some(b, axis=[axis]))
        case "Unique":
            b.node("Unique", x, outputs=draw.choice([1, 4]), **some(b, sorted=[0], axis=[axis]))
        case "EyeLike":
            b.node("EyeLike", b.pick(ranks=[2]), **some(b, k=[-1, 1], dtype=[element_type(b.dtype())]))
        case "Reverse" if value.ndim > 1:
            lengths = [draw.randint(0, value.shape[0]) for _ in range(value.shape[1])]
            b.node("ReverseSequence", x, b.given(np.int64(lengths)))
        case "Crop":
            b.node("CenterCropPad", x, b.integers(draw.randint(1, 6)), axes=[axis])
        case "Pad":
            b.since(11)
            axes = [b.integers(axis)] if b.opset >= 18 and b.chance(0.5) else []
            pads = b.integers(*[draw.randint(-1, 3) for _ in range(2 if axes else 2 * value.ndim)])
            b.node(
                "Pad", x, pads, b.given(b.array(value.dtype, [])), *axes, **some(b, mode=["wrap", "edge", "reflect"])
            )
        case "Shape":
            b.node("Shape", x, **some(b, start=[1, -1, 9], end=[-1, 0, 1, 9]))
        case _:
            b.node("Split", x, axis=axis, outputs=2, **{"num_outputs": 2} if b.opset >= 18 else {})


@step(3)
def many_operands(b):
    x, kind = b.pick(), b.random.choice(["Sum", "Mean", "Max", "Min", "CastLike", "CastLike", "Identity"])
    if kind == "CastLike":
        return b.node(kind, x, b.given(b.array(b.dtype(), [1])))
    b.node(kind, x, *[b.partner(x) for _ in range(b.random.choice([0, 2]) * (kind != "Identity"))])


@step(4)
def reduction_over_any_axes(b):
    x, draw = b.pick("fiu", range(2, 7)), b.random
    kind = "Reduce" + draw.choice(["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"])
    b.since(13 if kind == "ReduceSum" else 18)
    axes = np.int64(draw.sample(range(b.values[x].ndim), draw.choice([0, 2])))
    axes = [draw.choice([b.constant, b.constant, b.given])(axes)] if b.chance(0.8) else []
    b.node(kind, x, *axes, **some(b, keepdims=[0], noop_with_empty_axes=[1]))


@step(4)
def algebra(b):
    dtype, draw = b.random.choice([b.real, b.real, "int64", "int32"]), b.random
    operands = lambda *shapes: [b.given(b.array(dtype, shape)) for shape in shapes]  # noqa: E731
    match draw.choice(["Einsum", "Einsum", "MatMul", "Gemm", "Det", "DFT"]):
        case "Einsum":
            equation = draw.choice(["ij,jk->ik", "bij,bjk->bki", "ii->i", "ij->", "...i,...i->...", "i,j", "ij,ij->j"])
            if b.chance(0.6):
                terms = ["".join(draw.sample("hijkl", draw.randint(1, 4))) for _ in range(draw.randint(1, 3))]
                letters = sorted(set("".join(terms)))
                equation = ",".join(terms) + "->" + "".join(draw.sample(letters, draw.randint(0, len(letters))))
            terms = equation.split("->")[0].replace("...", "b").split(",")
            b.node("Einsum", *operands(*[[3] * len(term) for term in terms]), equation=equation)
        case "MatMul":
            b.node("MatMul", *operands(draw.choice([[3], [2, 1, 2, 3]]), draw.choice([[3], [2, 3, 2], [1, 1, 3, 1]])))
        case "Gemm":
            dtype = b.real
            attributes = some(b, transA=[1], transB=[1], alpha=[-2.0], beta=[0.0, 0.5, -1.0])
            b.node("Gemm", *operands([3, 3], [3, 3], draw.choice([[], [3], [3, 1], [3, 3]])), **attributes)
        case "Det":
            b.node("Det", *operands([2, 2, 2]))
        case _:
            signal, how = operands([2, draw.randint(2, 8), draw.randint(1, 2)]), some(b, onesided=[1], inverse=[1])
            length, axis = b.constant(draw.randint(2, 8), np.int64) if b.chance(0.4) else "", draw.choice([1, -2])
            if b.opset >= 20:
                return b.node("DFT", *signal, length, b.constant(axis, np.int64), **how)
            b.node("DFT", *signal, *[length] * bool(length), **how, **some(b, axis=[axis]))


@step(4)
def quantised(b):
    draw = b.random
    kinds = draw.choice([("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])

    def levels(which, *shape):
        limits, count = np.iinfo(kinds[which]), int(np.prod(shape))
        values = [draw.choice([limits.max, draw.randint(limits.min, limits.max)]) for _ in range(count)]
        return (b.constant if which or not shape else b.given)(np.array(values, kinds[which]).reshape(shape))

    match draw.choice(["MatMulInteger", "ConvInteger", "DequantizeLinear", "QuantizeLinear", "Conv", "Bias"]):
        case "Bias":
            shape = draw.choice([[], [3]])
            bias = b.constant([draw.randint(-(2**31), 2**31 - 1) >> draw.randint(0, 20) for _ in range(3)], np.int32)
            steps = b.constant(np.full(shape, 3e-7, np.float32)), b.constant(np.zeros(shape, np.int32))
            reals = b.node("DequantizeLinear", bias, *steps[: draw.randint(1, 2)], **{"axis": 0} if shape else {})
            b.node("Add", b.given(b.array("float32", [2, 3])), reals)
        case "MatMulInteger":
            terms, zeros = draw.choice([3, 3, 700]), [levels(0), levels(1)] if b.chance(0.5) else []
            b.node("MatMulInteger", levels(0, 2, terms), levels(1, terms, 2), *zeros)
        case "ConvInteger":
            zeros = [levels(0), levels(1)][: draw.randint(0, 2)]
            window = some(
                b, pads=[[1, 0, 0, 2]], strides=[[2, 1]], dilations=[[1, 2]], kernel_shape=[[1, 2]], group=[2]
            )
            window |= some(b, auto_pad=["SAME_UPPER", "VALID"] * window.keys().isdisjoint(["pads", "dilations"]))
            weights = levels(1, 2, 2 // window.get("group", 1), 1, 2)
            b.node("ConvInteger", levels(0, 1, 2, 3, 3), weights, *zeros, **window)
        case "Conv":
            weights = b.node("DequantizeLinear", levels(1, 2, 2, 1, 2), b.constant(0.1, b.real))
            b.node("Conv", picture(b, 2), weights)
        case kind:
            x = levels(0, 3, 3, 3) if kind == "DequantizeLinear" else b.given(b.array(b.real, [3, 3, 3]))
            scales, zeros = b.constant([0.1, 0.5, 1 / 3], b.real), b.constant([0, 3, 100], kinds[0])
            b.node(kind, x, scales, zeros, **some(b, axis=[0, -1, 2]))


@step(6)
def windows(b):
    x, draw = picture(b, 4), b.random
    window = some(b, strides=[[2, 1], [3, 2]], dilations=[[2, 1], [1, 2]])
    window |= draw.choice(
        [{}, {"pads": [1, 0, 1, 1]}, {"auto_pad": draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}]
    )
    match draw.choice(["Conv", "Conv1d", "ConvTranspose", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"]):
        case "Conv":
            groups = draw.choice([1, 2, 4])
            b.node("Conv", x, floats(b, 4, 4 // groups, 2, 2), group=groups, **window)
        case "Conv1d":
            row = b.node("Reshape", x, b.integers(0, 0, -1))
            b.node("Conv", row, floats(b, 2, 4, 2), **some(b, strides=[[2]], dilations=[[2]], pads=[[2, 0]]))
        case "ConvTranspose":
            window |= some(b, output_padding=[[1, 0]], group=[2])
            b.node("ConvTranspose", x, floats(b, 4, 1, 2, 3), **window)
        case "MaxPool":
            window |= some(b, ceil_mode=[1], storage_order=[1])
            b.node("MaxPool", x, kernel_shape=[2, 2], outputs=draw.randint(1, 2), **window)
        case kind:
            window |= some(b, ceil_mode=[1], **{"p": [1, 3]} if kind == "LpPool" else {"count_include_pad": [1]})
            b.node(kind, x, kernel_shape=[2, 2], **window)


@step(7)
def resampling(b):
    x, draw = picture(b), b.random
    if b.opset < 11:
        scales, modes = [1.0, 1.0, *draw.choices([1.0, 2.0, 3.0, 1.5], k=2)], some(b, mode=["linear"])
        if b.opset < 9:
            return b.node("Upsample", x, scales=scales, **modes)
        return b.node("Upsample" if b.opset < 10 else "Resize", x, b.constant(scales, np.float32), **modes)
    b.since(13)
    if b.chance(0.15):
        x = b.given(b.array(draw.choice(["uint8", "int8"]), b.values[x].shape))
        modes = some(b, coordinate_transformation_mode=["asymmetric"], nearest_mode=["floor"], mode=["linear"])
        return b.node("Resize", x, b.constant([], b.real), b.constant([1, 1, 2, 2], np.float32), **modes)
    places = ["asymmetric", "align_corners", "half_pixel_symmetric", "tf_crop_and_resize"]
    modes = some(b, mode=["linear", "cubic"], coordinate_transformation_mode=places)
    modes |= some(b, cubic_coeff_a=[-0.5], exclude_outside=[1]) if modes.get("mode") == "cubic" else {}
    modes |= some(b, antialias=[1], axes=[[2, 3], [3, 2], [-2, -1]]) if b.opset >= 18 else {}
    before = [] if "axes" in modes else b.values[x].shape[:2]
    is_cropped = "tf_crop_and_resize" in modes.values()
    roi = b.constant([0] * len(before) + [0.25, 0] + [1] * len(before) + [1.25, 0.75], np.float32) if is_cropped else ""
    if b.chance(0.5):
        scales = [1] * len(before) + draw.choices([2, 1.5, 0.5, 0.6], k=2)
        return b.node("Resize", x, roi, b.constant(scales, np.float32), **modes)
    modes |= some(b, keep_aspect_ratio_policy=["not_larger", "not_smaller"]) if "axes" in modes else {}
    b.node("Resize", x, roi, "", b.integers(*before, draw.randint(1, 7), draw.randint(1, 9)), **modes)


@step(7)
def vision(b):
    x, draw = picture(b, 4), b.random
    match draw.choice(["Grid", "Roi", "Suppress", "LRN", "Depth", "Space", "Group", "GlobalLp", "Layer", "Col2Im"]):
        case "Grid":
            kinds = ["nearest", "cubic" if b.opset >= 20 else "bicubic"]
            modes = some(b, mode=kinds, padding_mode=["border", "reflection"], align_corners=[1])
            grid = b.array(b.real, [len(b.values[x]), 2, 2, 2]) / 4
            b.node("GridSample", x, b.given(grid), **modes)
        case "Roi":
            modes = some(b, mode=["max"], sampling_ratio=[1, 2], spatial_scale=[0.5], output_width=[2])
            modes |= some(b, coordinate_transformation_mode=["output_half_pixel"]) if b.opset >= 16 else {}
            boxes = b.given(np.array([[0, 0.5, draw.uniform(0, 6), draw.uniform(0.5, 6)]], b.real))
            b.node("RoiAlign", x, boxes, b.integers(0), **modes)
        case "Suppress":
            boxes = [[[draw.randint(0, 1), draw.randint(0, 1), 2, draw.randint(2, 3)] for _ in range(4)]]
            scores = [[draw.choices([0.25, 0.5, 0.75, 0.9], k=4) for _ in range(draw.randint(1, 2))]]
            limits = b.integers(draw.randint(1, 4)), *[b.constant([0.5], np.float32)] * draw.randint(0, 2)
            operands = b.given(np.float32(boxes)), b.given(np.float32(scores)), *limits
            b.node("NonMaxSuppression", *operands, **some(b, center_point_box=[1]))
        case "LRN":
            b.node("LRN", x, size=draw.choice([1, 3]), **some(b, alpha=[0.5], beta=[0.5], bias=[2.0]))
        case "Depth":
            x = b.given(b.array("uint8", b.values[x].shape)) if b.chance(0.3) else x
            b.node("DepthToSpace", x, blocksize=2, **some(b, mode=["CRD"]))
        case "Space":
            b.node("SpaceToDepth", x, blocksize=2)
        case "Group":
            b.since(21)
            b.node("GroupNormalization", x, floats(b, 4), floats(b, 4), num_groups=draw.choice([1, 2, 4]))
        case "GlobalLp":
            b.node("GlobalLpPool", x, **some(b, p=[1, 3]))
        case "Layer":
            scales = floats(b, *b.values[x].shape[2:])
            b.node("LayerNormalization", x, scales, axis=2, outputs=draw.choice([1, 3]), **some(b, epsilon=[0.1]))
        case _:
            how = draw.choice([{}, {"strides": [2, 2], "pads": [0, 1, 1, 0], "dilations": [1, 1]}])
            b.node("Col2Im", b.given(b.array("float32", [1, 4, 4])), b.integers(3, 3), b.integers(2, 2), **how)


@step(4)
def recurrence(b):
    kind, gates = b.random.choice([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    options = some(b, direction=["reverse", "bidirectional"], clip=[0.5]) if b.chance(0.4) else {}
    options |= some(b, **{"LSTM": {"input_forget": [1]}, "GRU": {"linear_before_reset": [1]}, "RNN": {}}[kind])
    ways = 2 if options.get("direction") == "bidirectional" else 1
    operands = [b.given(b.array(b.real, [3, 2, 2])), floats(b, ways, 2 * gates, 2), floats(b, ways, 2 * gates, 2)]
    # The evaluator ignores lengths and activations.
    lengths = b.given(np.int32([3, b.random.randint(1, 3)])) if b.is_single and b.chance(0.2) else ""
    if b.is_single and b.chance(0.3):
        usual = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}[kind]
        options["activations"] = [*usual[:-1], b.random.choice(["Tanh", "Relu"])] * ways
    states = [b.given(b.array(b.real, [ways, 2, 2])) for _ in range(1 + (kind == "LSTM"))]
    operands += [floats(b, ways, 4 * gates), lengths, *states][: b.random.choice([0, 1, 3, 4])]
    b.node(kind, *operands, hidden_size=2, outputs=b.random.randint(2, 2 + (kind == "LSTM")), **options)


@step(1)
def other_bits(b):
    if b.opset >= 26:
        given, wanted = b.random.choice([("float32", "int32"), ("int8", "uint8"), ("uint8", "int8")])
        return b.node("BitCast", b.given(b.array(given, b.shape())), to=element_type(wanted))
    # Halves of whole numbers, which bfloat16 holds.
    x, narrow, moved = b.given(np.round(b.array("float32", [2, 3]) * 2) / 2), b.name("t"), b.name("t")
    moves = [("Identity", []), ("Transpose", []), ("Gather", [b.integers(1)]), ("Reshape", [b.integers(-1)])]
    kind, operands = b.random.choice(moves)
    b.add(
        helper.make_node("Cast", [x], [narrow], to=TensorProto.BFLOAT16),
        helper.make_node(kind, [narrow, *operands], [moved]),
        helper.make_node("Cast", [moved], [b.name("t")], to=TensorProto.FLOAT),
    )


@step(2)
def sequence(b):
    x, draw = b.pick(ranks=range(1, 5)), b.random
    first, second, result = (b.name("t") for _ in range(3))
    match draw.choice(["SplitToSequence", "SequenceConstruct", "SequenceEmpty"]):
        case "SplitToSequence" as kind if b.chance(0.5):
            start = helper.make_node(kind, [x, b.constant(1, np.int64)], [first], axis=b.axis(x))
        case "SplitToSequence" as kind:
            start = helper.make_node(kind, [x], [first], axis=b.axis(x), **some(b, keepdims=[0]))
        case "SequenceConstruct" as kind:
            start = helper.make_node(kind, [x, b.given(b.array(b.values[x].dtype, b.values[x].shape))], [first])
        case kind:
            start = helper.make_node(kind, [], [first], dtype=element_type(b.values[x].dtype))
    place = [b.constant(draw.choice([0, -1]), b.index_type())]
    changes = [("Identity", []), ("SequenceInsert", [x]), ("SequenceInsert", [x, *place]), ("SequenceErase", place)]
    kind, operands = draw.choice(changes)
    change = helper.make_node(kind, [first, *operands], [second])
    joined = {"axis": b.axis(x), "new_axis": draw.randint(0, 1)}
    ends = [("SequenceAt", place, {}), ("SequenceLength", [], {}), ("ConcatFromSequence", [], joined)]
    kind, operands, attributes = draw.choice(ends)
    b.add(start, change, helper.make_node(kind, [second, *operands], [result], **attributes))


@step(2)
def scan(b):
    x = b.pick("fi", range(2, 5))
    row = b.values[x][:1].sum(0, b.values[x].dtype)
    state, item, after, copy = (b.name(stem) for stem in ("state", "item", "after", "copy"))
    nodes = [helper.make_node(b.random.choice(["Add", "Mul", "Max"]), [state, item], [after])]
    nodes.append(helper.make_node("Identity", [after], [copy]))
    ends = [[declare(name, row) for name in names] for names in ([state, item], [after, copy])]
    start = b.given(b.array(row.dtype, row.shape))
    how = some(b, scan_input_directions=[[0], [1]], scan_output_directions=[[0], [1]], scan_input_axes=[[0]])
    how |= some(b, scan_output_axes=[[0]]) | {"body": helper.make_graph(nodes, "body", *ends)}
    b.node("Scan", start, x, num_scan_inputs=1, outputs=2, **how)
