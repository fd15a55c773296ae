"""Operators and attributes that few models have, and that engines therefore test the least."""

import numpy as np
from graphs import code, declare
from onnx import helper

RARE_STEPS = {}


def step(weight):
    return lambda function: RARE_STEPS.setdefault(function, weight) and function


def some(b, **choices):
    """Each of these attributes, or not, with one of its values."""
    return {name: b.random.choice(values) for name, values in choices.items() if b.chance(0.5)}


def floats(b, *shape):
    return b.constant(b.array("float32", shape))


def picture(b, channels=None):
    draw = b.random.randint
    return b.given(b.array("float32", [draw(1, 2), channels or draw(1, 4), draw(1, 6), draw(2, 6)]))


@step(4)
def activation(b):
    x = b.pick("f", range(1, 7))
    kinds = {
        "Celu": some(b, alpha=[0.5, 2.0]),
        "Selu": some(b, alpha=[0.5], gamma=[2.0]),
        "Mish": {},
        "Gelu": {"approximate": "tanh"},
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
            indices, values = b.given(b.array(draw.choice(["int64", "float32"]), [3])), b.array(b.dtype(), [2])
            b.node("OneHot", indices, b.constant(4, np.int64), b.constant(values), axis=draw.choice([-1, 0]))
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
            b.node("EyeLike", b.pick(ranks=[2]), **some(b, k=[-1, 1], dtype=[code(b.dtype())]))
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
            b.node("Shape", x, **some(b, start=[1, -1, 9], end=[-1, 1, 9]))
        case _:
            b.node("Split", x, axis=axis, outputs=2, **{"num_outputs": 2} if b.opset >= 18 else {})


@step(3)
def many_operands(b):
    x, draw = b.pick("fiu", range(2, 7)), b.random
    kind = draw.choice(
        ["Sum", "Mean", "Max", "Min", "CastLike", "ReduceSum", "ReduceMax", "ReduceMean", "ReduceProd", "ReduceL2"]
    )
    if kind == "CastLike":
        return b.node(kind, x, b.pick())
    if not kind.startswith("Reduce"):
        return b.node(kind, x, *[b.partner(x) for _ in range(draw.choice([0, 2]))])
    b.since(18)
    axes = draw.sample(range(b.values[x].ndim), draw.choice([0, 2]))
    b.node(kind, x, b.integers(*axes), **some(b, keepdims=[0], noop_with_empty_axes=[1]))


@step(4)
def algebra(b):
    dtype, draw = b.random.choice(["float32", "float32", "int64", "int32"]), b.random
    operands = lambda *shapes: [b.given(b.array(dtype, shape)) for shape in shapes]  # noqa: E731
    match draw.choice(["Einsum", "Einsum", "MatMul", "Gemm", "Det", "DFT"]):
        case "Einsum":
            equation = draw.choice(["ij,jk->ik", "bij,bjk->bki", "ii->i", "ij->", "...i,...i->...", "i,j", "ij,ij->j"])
            terms = equation.split("->")[0].replace("...", "b").split(",")
            b.node("Einsum", *operands(*[[3] * len(term) for term in terms]), equation=equation)
        case "MatMul":
            b.node("MatMul", *operands(draw.choice([[3], [2, 1, 2, 3]]), draw.choice([[3], [2, 3, 2], [1, 1, 3, 1]])))
        case "Gemm":
            attributes = some(b, transA=[1], transB=[1], alpha=[-2.0], beta=[0.0, 0.5])
            b.node("Gemm", *operands([3, 3], [3, 3], draw.choice([[], [3], [3, 1], [3, 3]])), **attributes)
        case "Det":
            b.node("Det", *operands([2, 2, 2]))
        case _:
            b.node("DFT", *operands([2, draw.randint(2, 8), draw.randint(1, 2)]), **some(b, onesided=[1], inverse=[1]))


@step(4)
def quantised(b):
    draw = b.random
    kinds = draw.choice([("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])

    def levels(which, *shape):
        limits, count = np.iinfo(kinds[which]), int(np.prod(shape))
        values = [draw.choice([limits.max, draw.randint(limits.min, limits.max)]) for _ in range(count)]
        return (b.constant if which or not shape else b.given)(np.array(values, kinds[which]).reshape(shape))

    match draw.choice(["MatMulInteger", "ConvInteger", "DequantizeLinear", "QuantizeLinear", "Conv"]):
        case "MatMulInteger":
            terms, zeros = draw.choice([3, 3, 700]), [levels(0), levels(1)] if b.chance(0.5) else []
            b.node("MatMulInteger", levels(0, 2, terms), levels(1, terms, 2), *zeros)
        case "ConvInteger":
            zeros = [levels(0), levels(1)][: draw.randint(0, 2)]
            b.node("ConvInteger", levels(0, 1, 2, 3, 3), levels(1, 2, 2, 2, 2), *zeros, **some(b, pads=[[1, 0, 0, 1]]))
        case "Conv":
            weights = b.node("DequantizeLinear", levels(1, 2, 2, 1, 2), b.constant(0.1, np.float32))
            b.node("Conv", picture(b, 2), weights)
        case kind:
            x = levels(0, 3, 3) if kind == "DequantizeLinear" else b.given(b.array("float32", [3, 3]))
            scales, zeros = b.constant([0.1, 0.5, 1 / 3], np.float32), b.constant([0, 3, 100], kinds[0])
            b.node(kind, x, scales, zeros, **some(b, axis=[0, -1]))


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
        scales = b.constant([1, 1, *draw.choices([1, 2, 3, 1.5], k=2)], np.float32)
        return b.node("Upsample" if b.opset < 10 else "Resize", x, scales, **some(b, mode=["linear"]))
    b.since(13)
    places = ["asymmetric", "align_corners", "half_pixel_symmetric", "tf_crop_and_resize"]
    modes = some(b, mode=["linear", "cubic"], coordinate_transformation_mode=places)
    modes |= some(b, cubic_coeff_a=[-0.5], exclude_outside=[1]) if modes.get("mode") == "cubic" else {}
    modes |= some(b, antialias=[1], axes=[[2, 3], [3, 2]]) if b.opset >= 18 else {}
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
            modes = some(b, mode=["nearest"], padding_mode=["border", "reflection"], align_corners=[1])
            grid = b.array("float32", [len(b.values[x]), 2, 2, 2]) / np.float32(4)
            b.node("GridSample", x, b.given(grid), **modes)
        case "Roi":
            modes = some(b, mode=["max"], sampling_ratio=[2], spatial_scale=[0.5], output_width=[2])
            modes |= some(b, coordinate_transformation_mode=["output_half_pixel"]) if b.opset >= 16 else {}
            boxes = b.given(np.float32([[0, 0.5, draw.uniform(0, 6), draw.uniform(0.5, 6)]]))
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
            b.node("DepthToSpace", x, blocksize=2, **some(b, mode=["CRD"]))
        case "Space":
            b.node("SpaceToDepth", x, blocksize=2)
        case "Group":
            b.since(21)
            b.node("GroupNormalization", x, floats(b, 4), floats(b, 4), num_groups=2)
        case "GlobalLp":
            b.node("GlobalLpPool", x, **some(b, p=[1, 3]))
        case "Layer":
            scales = floats(b, *b.values[x].shape[2:])
            b.node("LayerNormalization", x, scales, axis=2, outputs=draw.choice([1, 3]), **some(b, epsilon=[0.1]))
        case _:
            b.node("Col2Im", b.given(b.array("float32", [1, 4, 4])), b.integers(3, 3), b.integers(2, 2))


@step(4)
def recurrence(b):
    kind, gates = b.random.choice([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    options = some(b, direction=["reverse", "bidirectional"], clip=[0.5]) if b.chance(0.4) else {}
    options |= some(b, **{"LSTM": {"input_forget": [1]}, "GRU": {"linear_before_reset": [1]}, "RNN": {}}[kind])
    ways = 2 if options.get("direction") == "bidirectional" else 1
    operands = [b.given(b.array("float32", [3, 2, 2])), floats(b, ways, 2 * gates, 2), floats(b, ways, 2 * gates, 2)]
    operands += [floats(b, ways, 4 * gates), "", floats(b, ways, 2, 2)][: b.random.choice([0, 1, 3])]
    b.node(kind, *operands, hidden_size=2, outputs=2, **options)


@step(2)
def scan(b):
    x = b.pick("fi", range(2, 5))
    row = b.values[x][:1].sum(0, b.values[x].dtype)
    state, item, after, copy = (b.name(stem) for stem in ("state", "item", "after", "copy"))
    nodes = [helper.make_node(b.random.choice(["Add", "Mul", "Max"]), [state, item], [after])]
    nodes.append(helper.make_node("Identity", [after], [copy]))
    ends = [[declare(name, row) for name in names] for names in ([state, item], [after, copy])]
    start = b.given(b.array(row.dtype, row.shape))
    b.node("Scan", start, x, body=helper.make_graph(nodes, "body", *ends), num_scan_inputs=1, outputs=2)
