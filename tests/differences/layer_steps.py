"""Whole layers of networks, ONNX Runtime's own operators among them. Each is a graph by itself."""

import numpy as np

from tests.differences.graphs import MICROSOFT
from tests.differences.rare_steps import floats, some
from tests.helpers.models import element_type

LAYER_STEPS = {}


def step(weight):
    return lambda function: LAYER_STEPS.setdefault(function, weight) and function


def noise(b, *shape):
    return np.random.default_rng(b.random.getrandbits(32)).standard_normal(shape).astype(b.real)


def data(b, *shape):
    return b.given(noise(b, *shape))


def maybe(b, name):
    return name if b.chance(0.5) else ""


def trimmed(*operands):
    return operands if operands[-1] else trimmed(*operands[:-1])


def window(b, rank, dilates):
    """A kernel's shape, and the other attributes of a convolution or a pool."""
    draw = b.random
    kernel = [draw.randint(1, 3) for _ in range(rank)]
    how = some(b, strides=[[draw.randint(1, 3) for _ in kernel]])
    how |= {"dilations": [draw.randint(1, 2) for _ in kernel]} if dilates and b.chance(0.3) else {}
    if b.chance(0.3):
        return kernel, how | {"auto_pad": draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return kernel, how | some(b, pads=[[draw.randrange(size) for size in kernel * 2]])


@step(8)
def pool(b):
    draw, kind = b.random, b.random.choice(["MaxPool", "AveragePool", "AveragePool", "Global"])
    rank = draw.choice([1, 2, 2, 3])
    shape = [draw.randint(1, 2), draw.choice([1, 3, 16]), *[draw.randint(5, 8) for _ in range(rank)]]
    is_of_bytes = kind == "MaxPool" and b.chance(0.3)
    x = b.given(b.array(draw.choice(["int8", "uint8"]), shape)) if is_of_bytes else data(b, *shape)
    if kind == "Global":
        return b.node(draw.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)
    kernel, how = window(b, rank, b.opset >= (10 if kind == "MaxPool" else 19))
    # ONNX Runtime pads such a pool as if it had no dilations, which ONNX does not.
    how = {name: value for name, value in how.items() if name != "dilations" or "auto_pad" not in how}
    how |= some(b, ceil_mode=[1] * (b.opset >= 10), count_include_pad=[1] * (kind == "AveragePool"))
    b.node(kind, x, kernel_shape=kernel, **how)


@step(8)
def convolution(b):
    draw, kind = b.random, b.random.choice(["Conv", "ConvTranspose"])
    rank, groups = draw.choice([1, 2, 2, 3]), draw.choice([1, 1, 2, 4])
    kernel, how = window(b, rank, True)
    # The channels of each group.
    taken, made = draw.randint(1, 4), draw.randint(1, 4)
    channels = (groups * made, taken) if kind == "Conv" else (groups * taken, made)
    x = data(b, draw.randint(1, 2), groups * taken, *[draw.randint(5, 7) for _ in range(rank)])
    how |= some(b, kernel_shape=[kernel])
    if kind == "ConvTranspose" and "strides" in how and "auto_pad" not in how:
        how |= some(b, output_padding=[[draw.randrange(stride) for stride in how["strides"]]])
    if kind == "ConvTranspose" and how.keys().isdisjoint(["pads", "auto_pad", "dilations"]) and b.chance(0.3):
        sides = zip(b.values[x].shape[2:], how.get("strides", [1] * rank), kernel, strict=True)
        how["output_shape"] = [(size - 1) * stride + draw.randint(1, taps) for size, stride, taps in sides]
    weights = draw.choice([b.constant, b.constant, b.given])(noise(b, *channels, *kernel))
    b.node(kind, *trimmed(x, weights, maybe(b, floats(b, groups * made))), group=groups, **how)


@step(4)
def long_axis(b):
    """float16 holds no odd number past 2,048, so it can neither count these elements nor add them up."""
    draw, length = b.random, b.random.randint(2100, 4200)
    b.real = draw.choice(["float16", "float16", "float32"])
    x, sizes = data(b, 1, 1, 1, length), b.given(np.abs(noise(b, 1, 2, length)) + 1)
    match draw.choice(["Conv", "ConvTranspose", "Resize", "Pool", "Reduce", "Rank", "Normalise", "MatMul", "Grid"]):
        case "Conv" | "ConvTranspose" as kind:
            b.node(kind, x, floats(b, 1, 1, 1, 4), strides=[1, 2], pads=[0, 1, 0, 1])
        case "Resize":
            b.since(13)
            b.node("Resize", x, "", b.constant([1, 1, 1, 2], np.float32), mode=draw.choice(["nearest", "linear"]))
        case "Pool" if b.chance(0.5):
            b.node("AveragePool", sizes, kernel_shape=[length])
        case "Pool":
            b.node("GlobalAveragePool", sizes)
        case "Reduce" if b.chance(0.8):
            b.node("Reduce" + draw.choice(["Sum", "Mean", "L1", "L2", "SumSquare", "LogSumExp"]), sizes)
        case "Reduce":
            b.node("CumSum", sizes, b.constant(2, np.int64))
        case "Rank":
            b.node(draw.choice(["ArgMax", "ArgMin", "LogSoftmax"]), x, axis=3)
        case "Normalise" if b.chance(0.5):
            b.node("LayerNormalization", sizes, b.constant(noise(b, length)))
        case "Normalise":
            b.node("InstanceNormalization", sizes, floats(b, 2), floats(b, 2))
        case "MatMul":
            b.node("MatMul", sizes, b.constant(np.abs(noise(b, length, 2))))
        case _:
            b.node("GridSample", x, b.given(np.array([[[[0.75, 0], [0.875, 0]]]], b.real)))


@step(7)
def normalisation(b):
    draw = b.random
    x, how = data(b, 2, 3, 8), some(b, epsilon=[0.1, 1e-12])
    match (
        draw.choice(["Batch", "Layer", "RMS", "SimplifiedLayer", "SkipLayer", "SkipSimplifiedLayer"]) + "Normalization"
    ):
        case "BatchNormalization" as kind:
            how |= some(b, momentum=[0.99, 0.0], epsilon=[0.0], spatial=[1] * (b.opset < 9))
            b.node(kind, x, *[floats(b, 3) for _ in range(3)], b.constant([0.5, 1, 3], b.real), **how)
        case "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" as kind:
            shifts = [maybe(b, floats(b, 8)) for _ in range(1 if "Simplified" in kind else 2)]
            operands = trimmed(x, data(b, *draw.choice([[2, 3, 8], [2, 3, 8], [1, 3, 8]])), floats(b, 8), *shifts)
            b.node(kind, *operands, outputs=draw.choice([[1], [1, 0, 0, 1]]), domain=MICROSOFT, **how)
        case kind:
            axis = draw.choice([-1, -1, 2, 1])
            shape = b.values[x].shape[axis:]
            shift = maybe(b, floats(b, *shape)) if kind == "LayerNormalization" else ""
            b.node(kind, *trimmed(x, floats(b, *shape), shift), axis=axis, **how, **some(b, stash_type=[1]))


@step(3)
def fused_activation(b):
    x, kind = data(b, 2, 3, 4), b.random.choice(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"])
    bias = [floats(b, 4)] * (kind == "BiasGelu" or kind == "FastGelu" and b.chance(0.5))
    b.node(kind, x, *bias, domain=MICROSOFT, **some(b, alpha=[1.0, 1.702] * (kind == "QuickGelu")))


@step(5)
def fused_product(b):
    draw = b.random
    if b.chance(0.5):
        how = some(b, alpha=[0.5], transA=[0, 1], transB=[0, 1], transBatchA=[0], transBatchB=[0])
        return b.node("FusedMatMul", data(b, 2, 3, 3), data(b, 2, 3, 3), domain=MICROSOFT, **how)
    block, blocks, columns = draw.choice([16, 32, 64, 128]), draw.choice([1, 2, 3]), draw.choice([2, 8])
    bits, accuracy = draw.choice([4, 4, 8]), some(b, accuracy_level=[0, 1, 4])
    x = noise(b, draw.randint(1, 2), draw.randint(1, 3), block * blocks)
    if accuracy.get("accuracy_level") == 4:
        # An engine may then quantise each block of the input, which must lose nothing here.
        x = np.clip(np.round(x * 32), -127, 127) / 64
        x[..., ::16] = 127 / 64
    operands = b.given(x), levels(b, "uint8", columns, blocks, block * bits // 8)
    scales = b.constant(np.abs(noise(b, columns * blocks)) / 16)
    zeros = maybe(b, levels(b, "uint8", columns * ((blocks * bits + 7) // 8)))
    how = {"K": block * blocks, "N": columns, "bits": bits, "block_size": block} | accuracy
    b.node("MatMulNBits", *operands, *trimmed(scales, zeros), domain=MICROSOFT, **how)


def angles(b, *shape):
    turns = noise(b, *shape)
    return b.constant(np.cos(turns)), b.constant(np.sin(turns))


@step(3)
def rotation(b):
    draw = b.random
    how = some(b, interleaved=[0, 1], rotary_embedding_dim=[0, 8])
    x = data(b, *draw.choice([[2, 3, 32], [2, 2, 3, 16]]))
    places = b.given(np.int64([draw.sample(range(6), 3) for _ in range(2)]))
    tables = angles(b, 6, (how.get("rotary_embedding_dim") or 16) // 2)
    if b.opset >= 23 and b.chance(0.3):
        return b.node("RotaryEmbedding", x, *angles(b, 2, 3, b.values[tables[0]].shape[1]), num_heads=2, **how)
    if b.opset >= 23:
        return b.node("RotaryEmbedding", x, *tables, places, num_heads=2, **how)
    places = places if b.chance(0.7) else b.given(np.int64([2]))
    b.node("RotaryEmbedding", x, places, *tables, num_heads=draw.choice([0, 2]), domain=MICROSOFT, **how)


@step(10)
def attention(b):
    draw = b.random
    heads, new, past = draw.choice([1, 2, 4]), draw.choice([1, 3]), draw.choice([0, 0, 2, 5])
    kind = draw.choice(["Attention", "Attention", "MultiHeadAttention", "GroupQueryAttention"])
    shared = heads if kind == "MultiHeadAttention" or kind == "Attention" and b.opset < 23 else draw.choice([1, heads])
    q, k, v = (data(b, 1, new, 16 * count) for count in (heads, shared, shared))
    old = [data(b, 1, shared, past, 16) for _ in "kv"] if past else ["", ""]
    bias, how = maybe(b, data(b, 1, draw.choice([1, heads]), new, past + new)), some(b, scale=[0.1])
    mask = b.given(np.int32([[1] + [draw.randint(0, 1) for _ in range(past + new - 1)]]))
    # A mask may also be each sentence's length, or have a row for each token.
    masks = [mask, mask, b.given(np.int32([draw.randint(1, new)])), b.given(np.tile(b.values[mask], (1, new, 1)))]
    match kind:
        case "Attention" if b.opset >= 23:
            how |= some(b, is_causal=[1], softcap=[1.0])
            if b.chance(0.5):
                how |= {"q_num_heads": heads, "kv_num_heads": shared}
            else:
                q, k, v = (data(b, 1, count, new, 16) for count in (heads, shared, shared))
            if b.chance(0.3):
                bias = b.given(np.tile(b.values[mask] > 0, (new, 1)))
            b.node(kind, *trimmed(q, k, v, bias, *old), outputs=3 if past else 1, **how)
        case "Attention":
            size = 16 * heads
            weights = b.constant(noise(b, size, 3 * size) / 8), b.constant(noise(b, 3 * size))
            how |= some(b, unidirectional=[0, 1], mask_filter_value=[-1e4], qkv_hidden_sizes=[[size] * 3])
            b.node(kind, *trimmed(q, *weights, maybe(b, draw.choice(masks))), num_heads=heads, domain=MICROSOFT, **how)
        case "MultiHeadAttention":
            how |= some(b, unidirectional=[0, 1], mask_filter_value=[-1e4]) | {"num_heads": heads}
            if past and b.chance(0.3):
                return b.node(kind, q, *old, num_heads=heads, domain=MICROSOFT)
            operands = trimmed(
                q, k, v, "" if past else maybe(b, floats(b, 48 * heads)), maybe(b, draw.choice(masks)), bias, *old
            )
            b.node(kind, *operands, outputs=3 if past else 1, domain=MICROSOFT, **how)
        case _:
            how |= some(b, softcap=[0.0, 1.0], local_window_size=[-1, 2], do_rotary=[0, 1], rotary_interleaved=[0, 1])
            how |= some(b, smooth_softmax=[0, -1]) | {"num_heads": heads, "kv_num_heads": shared}
            if b.chance(0.3):
                q, k, v = data(b, 1, new, 16 * (heads + 2 * shared)), "", ""
            lengths = b.given(np.int32([past + new - 1])), b.given(np.array(past + new, np.int32))
            tables = angles(b, 8, 8) if how.get("do_rotary") else ["", ""]
            places = tables[0] and maybe(b, b.given(np.arange(past, past + new)[None]))
            b.node(kind, *trimmed(q, k, v, *old, *lengths, *tables, places, bias), outputs=3, domain=MICROSOFT, **how)


def levels(b, dtype, *shape, most=255, make=None):
    limits, draw = np.iinfo(dtype), np.random.default_rng(b.random.getrandbits(32))
    values = draw.integers(max(limits.min, -most), min(limits.max, most), shape, endpoint=True)
    return (make or b.constant)(np.asarray(values, dtype))


@step(8)
def quantised_layer(b):
    """What ONNX Runtime's quantiser writes in its QOperator format. The weights have 7 bits, so no sum saturates."""
    draw = b.random
    dtype, of_weights = draw.choice([("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])

    def steps(size, *shape):
        scales = np.float32([size * draw.uniform(1, 2) for _ in range(int(np.prod(shape)))]).reshape(shape)
        return b.constant(scales), b.constant(np.zeros(shape, of_weights)) if shape else levels(b, dtype)

    def operand(*shape):
        return levels(b, dtype, *shape, make=b.given), *steps(0.01)

    def weights(*shape):
        scale, zero = steps(0.01, 4) if b.chance(0.5) else (steps(0.01)[0], b.constant(0, of_weights))
        return levels(b, of_weights, *shape, most=63), scale, zero

    bias, theirs = maybe(b, levels(b, "int32", 4, most=5000)), {"domain": MICROSOFT}
    kinds = ["Conv", "Conv", "MatMul", "Gemm", "Add", "Mul", "GlobalAveragePool", "AveragePool", "Sigmoid", "LeakyRelu"]
    match "QLinear" + draw.choice([*kinds, "Concat"]):
        case "QLinearConv" as kind:
            (kernel, how), groups = window(b, 2, True), draw.choice([1, 2, 4])
            operands = trimmed(*operand(1, 4, 5, 6), *weights(4, 4 // groups, *kernel), *steps(0.1), bias)
            b.node(kind, *operands, group=groups, **how, **some(b, kernel_shape=[kernel]))
        case "QLinearMatMul" as kind:
            b.node(kind, *operand(2, 3, 5), *weights(5, 4), *steps(0.05))
        case "QLinearGemm":
            how = some(b, transA=[0, 1], transB=[0, 1], alpha=[1.0, 0.5])
            result = steps(0.05) if b.chance(0.7) else ()
            b.node("QGemm", *trimmed(*operand(4, 4), *weights(4, 4), bias, *result), **how, **theirs)
        case "QLinearAdd" | "QLinearMul" as kind:
            b.node(kind, *operand(2, 3, 4), *operand(*draw.choice([[2, 3, 4], [3, 1]])), *steps(0.02), **theirs)
        case "QLinearGlobalAveragePool" as kind:
            b.node(kind, *operand(1, 3, 4, 5), *steps(0.01), **some(b, channels_last=[0]), **theirs)
        case "QLinearAveragePool" as kind:
            kernel, how = window(b, 2, False)
            how |= some(b, count_include_pad=[0, 1], ceil_mode=[0], auto_pad=["NOTSET"] * ("auto_pad" not in how))
            b.node(kind, *operand(1, 3, 5, 6), *steps(0.01), kernel_shape=kernel, **how, **theirs)
        case "QLinearConcat" as kind:
            b.node(kind, *steps(0.01), *operand(2, 3, 2), *operand(2, 3, 2), axis=draw.randint(-1, 2), **theirs)
        case kind:
            b.node(kind, *operand(3, 4), *steps(0.005), **some(b, alpha=[0.1] * ("Relu" in kind)), **theirs)


@step(1)
def quantised_recurrence(b):
    """The input and the state are quantised as they come. With one step, of whole levels from 0, that loses nothing."""
    x = b.values[levels(b, "uint8", 1, 1, 4)].astype(np.float32)
    x[..., :2] = 0, 255
    b.real, ways = "float32", b.random.randint(1, 2)
    weights = levels(b, "int8", ways, 4, 8, most=63), levels(b, "int8", ways, 2, 8, most=63)
    state = b.given(np.zeros((ways, 1, 2), np.float32))
    rest = floats(b, ways, 16), "", *[maybe(b, state)] * 2, ""
    steps = [b.constant([0.01] * ways, np.float32), b.constant([0] * ways, np.int8)] * 2
    how = {"hidden_size": 2, "direction": ["forward", "bidirectional"][ways - 1], "domain": MICROSOFT}
    b.node("DynamicQuantizeLSTM", b.given(x / 128), *weights, *rest, *steps, outputs=3, **how)


@step(2)
def random_numbers(b):
    """No two engines draw the same numbers, so the answers are their mean and their spread, rounded."""
    kind = "Random" + b.random.choice(["Normal", "Uniform"])
    if kind == "RandomNormal":
        how = some(b, mean=[3.0, -2.0], scale=[2.0])
        mean, spread = how.get("mean", 0), how.get("scale", 1)
    else:
        how = some(b, low=[-3.0, 0.5], high=[5.0])
        low, high = how.get("low", 0), how.get("high", 1)
        mean, spread = (low + high) / 2, (high - low) / 12**0.5
    how |= some(b, seed=[7.0], dtype=[element_type("float32")])
    b.real = "float32"
    x = data(b, 4000)
    drawn = b.node(f"{kind}Like", x, **how) if b.chance(0.7) else b.node(kind, shape=[1, 4000], **how)
    scores = b.node("Div", b.node("Sub", drawn, b.constant(mean, b.real)), b.constant(spread, b.real))
    for moment in scores, b.node("Mul", scores, scores):
        b.node("Round", b.node("Add", b.node("ReduceMean", moment), b.given(np.float32([4]))))


@step(1)
def spectrum(b):
    draw = b.random
    b.real, length = "float32", draw.choice([4, 6, 8])
    shape = maybe(b, floats(b, length))
    hop, size = b.constant(draw.randint(1, 3), np.int64), b.constant(length, np.int64)
    b.node("STFT", data(b, 2, 16, 1), hop, shape, size, **some(b, onesided=[0, 1]))


@step(1)
def dropout(b):
    operands = [b.constant(0.5, np.float32), b.constant(False)][: b.random.randint(0, 2) * (b.opset >= 12)]
    how = some(b, seed=[0, 1, 7]) if b.opset >= 12 else some(b, ratio=[0.0, 0.2])
    b.node("Dropout", data(b, 2, 3), *operands, outputs=b.random.randint(1, 1 + (b.opset >= 12)), **how)
