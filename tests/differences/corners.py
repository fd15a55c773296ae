"""Single nodes with values that the random steps seldom or never draw: zero, the other sign, a size of 1, a rare type.

Their seeds are the negative ones. Every one is a witness of the guard's list.
"""

import itertools

import numpy as np
from onnx import helper, numpy_helper

from tests.differences.graphs import MICROSOFT, assemble, declare, run_onnx_runtime
from tests.helpers.models import model_of

CORNERS = []
SIGNS = [-0.5, 0.0, 1.5]
draw = np.random.default_rng(0)


def corner(kind, opset, /, *operands, given=1, outputs=1, **choices):
    """A node for each combination of the attributes' values. The first operands are given, and the rest are weights."""
    for values in itertools.product(*choices.values()):
        CORNERS.append((kind, opset, operands, given, outputs, dict(zip(choices, values, strict=True))))


def make(seed):
    kind, opset, operands, given, outputs, attributes = CORNERS[-1 - seed]
    names = ["" if operand is None else f"x{at}" for at, operand in enumerate(operands)]
    values = {name: np.asarray(operand) for name, operand in zip(names, operands, strict=True) if name}
    made = [f"y{at}" for at in range(outputs)]
    nodes = [helper.make_node(kind, names, made, **attributes)]
    if not operands:
        # A graph with no input would not count.
        values["x"], made = np.float32([0]), ["sum"]
        nodes.append(helper.make_node("Add", ["y0", "x"], made))
    weights = [numpy_helper.from_array(values[name], name) for name in names[given:] if name]
    feed = {name: value for name, value in values.items() if name not in names[given:]}
    ends = [declare(*item) for item in feed.items()], list(map(helper.make_empty_tensor_value_info, made))
    answers = run_onnx_runtime(model_of(helper.make_graph(nodes, "corner", *ends, weights), opset), feed)
    return assemble(nodes, weights, [], opset, values | dict(zip(made, answers, strict=True)), False, True)


def seeds(kinds=None):
    return [-1 - at for at, (kind, *_) in enumerate(CORNERS) if not kinds or kind in kinds]


def reals(*shape):
    return draw.standard_normal(shape).astype(np.float32)


def levels(dtype, *shape):
    return draw.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def longs(*values):
    return np.int64(values)


X, TOKENS, HEADS = reals(2, 4, 4, 4) * 3, reals(1, 3, 16), reals(1, 2, 3, 8)
WHOLE, BYTES = np.int32(X), levels("uint8", 1, 4, 4, 4)
THEIRS = {"domain": [MICROSOFT]}

# Parameters that are continuous, at zero and with either sign.
corner("Clip", 9, X, min=[0.0], max=[6.0, 0.0])
corner("Clip", 10, X, min=[0.0])
corner("Clip", 10, np.float16(X), min=[0.0], max=[6.0])
corner("HardSigmoid", 17, X, alpha=SIGNS, beta=[-0.5, 0.5])
corner("ThresholdedRelu", 17, X, alpha=SIGNS)
corner("Celu", 17, X, alpha=[-2.0])
corner("Selu", 17, X, alpha=SIGNS, gamma=SIGNS)
corner("Swish", 24, X, alpha=SIGNS)
corner("Shrink", 17, X, bias=[-0.5, 0.0], lambd=[0.0, 0.5])
corner("Gemm", 17, reals(2, 3), reals(3, 4), reals(4), alpha=[0.0])
corner("LRN", 17, X, size=[3], bias=[0.0])
corner("QuickGelu", 17, X, alpha=SIGNS, **THEIRS)
corner("FusedMatMul", 17, X, X, alpha=SIGNS, **THEIRS)
corner("Resize", 17, X, None, np.float32([1, 1, 2, 2]), mode=["nearest", "linear", "cubic"], cubic_coeff_a=[0.0, 0.5])
CROP = {"coordinate_transformation_mode": ["tf_crop_and_resize"], "mode": ["linear"], "extrapolation_value": SIGNS}
corner("Resize", 17, X, np.float32([0, 0, 0.25, 0, 1, 1, 1.5, 0.75]), None, longs(2, 4, 3, 3), **CROP)
corner("Dropout", 17, X, seed=[-1])
# These spreads are too small to tell one engine's numbers from another's.
for kind, operands, shape in ("Like", [X], {}), ("", [], {"shape": [[2, 3]]}):
    corner(f"RandomNormal{kind}", 17, *operands, mean=[3.0], scale=[1e-6], seed=[0.0, -1.0], **shape)
    corner(f"RandomUniform{kind}", 17, *operands, low=[-1e-6], high=[0.0, -1e-7], seed=[0.0, -1.0], **shape)

# Normalisations. An epsilon that was taken for the default would show on such small values.
SMALL, FOUR = X / 1000, reals(4)
corner("LayerNormalization", 17, SMALL, FOUR, epsilon=[0.0])
corner("InstanceNormalization", 17, SMALL, FOUR, FOUR, epsilon=[0.0])
corner("GroupNormalization", 21, SMALL, FOUR, FOUR, num_groups=[2], epsilon=[0.0])
corner("GroupNormalization", 18, X, reals(2), reals(2), num_groups=[2])
corner("GroupNormalization", 18, X, FOUR, FOUR, num_groups=[4])
for kind, opset in ("RMSNormalization", 23), ("SimplifiedLayerNormalization", 17):
    corner(kind, opset, SMALL, FOUR, epsilon=[0.0])
    corner(kind, opset, reals(4), FOUR, axis=[0])
    corner(kind, opset, reals(3, 4), reals(3, 4), axis=[0])
for kind in "SkipLayerNormalization", "SkipSimplifiedLayerNormalization":
    corner(kind, 17, TOKENS / 1000, TOKENS / 500, reals(16), given=2, epsilon=[0.0], **THEIRS)

# Axes, sizes and counts.
corner("OneHot", 17, longs([0, 1, 2], [2, 1, 0]), np.int64(4), np.float32([0, 1]), axis=[2])
corner("OneHot", 17, abs(np.int64(X)) % 3, np.int64(3), np.float32([0, 1]), axis=[2, 3])
corner("Split", 18, X, num_outputs=[1], axis=[0, -1])
corner("GatherND", 17, X, draw.integers(0, 4, (2, 4, 1)), batch_dims=[2])
corner("GatherND", 17, X, draw.integers(0, 4, (2, 4, 3, 2)), batch_dims=[2])
corner("Scatter", 9, reals(2, 3), longs([0], [2]), reals(2, 1), axis=[-1])
corner("EyeLike", 17, reals(4, 5), k=[2, 7])
corner("Resize", 18, X, None, None, longs(2, 4, 8, 8), axes=[[0, 1, 2, 3]], mode=["nearest", "linear"])
corner("Resize", 18, X, None, np.float32([2, 1]), axes=[[3, 1]], mode=["nearest", "linear"])
corner("ConvTranspose", 17, reals(1, 2, 1, 4), reals(2, 2, 1, 2), output_shape=[[1, 8]], strides=[[1, 2]])
corner("LpPool", 18, X, kernel_shape=[[1, 3]], pads=[[0, 0, 0, 0], [0, 2, 0, 2]])
corner("Col2Im", 18, reals(1, 4, 9), longs(4, 4), longs(2, 2), strides=[[1, 1]])
corner("Col2Im", 18, reals(1, 4, 36), longs(4, 4), longs(2, 2), dilations=[[2, 2]], pads=[[2, 2, 2, 2]])
for kind, gates, how in ("LSTM", 4, {}), ("GRU", 3, {"linear_before_reset": [0, 1]}), ("RNN", 1, {}):
    corner(kind, 17, reals(3, 2, 2), reals(1, gates, 2), reals(1, gates, 1), hidden_size=[1], **how)
corner("Conv", 17, X, reals(2, 4, 3, 3), auto_pad=[""])
corner("Conv", 17, X, reals(2, 4, 3, 3), auto_pad=[""], pads=[[1, 0, 1, 2]])
corner("ConvInteger", 17, BYTES, levels("uint8", 2, 4, 2, 3) // 2, auto_pad=["SAME_LOWER"])

# Types.
corner("ReduceSumSquare", 17, WHOLE, axes=[[1]])
corner("PRelu", 17, WHOLE, np.int32([2]))
corner("Resize", 17, WHOLE, None, np.float32([1, 1, 2, 2]), mode=["nearest", "linear"])
corner("Resize", 17, levels("int32", 1, 2, 2, 2), None, np.float32([1, 1, 2, 2]))
corner("Upsample", 9, BYTES, np.float32([1, 1, 2, 2]), mode=["nearest", "linear"])
corner("DFT", 17, reals(1, 16, 1), np.int32(12))
corner("STFT", 17, reals(1, 64, 1), np.int32(8), reals(16), np.int32(16))

# Attention.
TABLES = reals(1, 3, 4), reals(1, 3, 4)
corner("RotaryEmbedding", 23, HEADS, *TABLES, num_heads=[0])
corner("RotaryEmbedding", 23, reals(1, 3, 8), *TABLES, num_heads=[1])
corner("Attention", 23, HEADS, reals(1, 2, 3, 8), reals(1, 2, 3, 8), given=3, softmax_precision=[1])
QKV, LENGTHS = [reals(1, 3, 16) for _ in "qkv"], (np.int32([2]), np.int32(3))
corner("MultiHeadAttention", 17, *QKV, given=3, num_heads=[2], scale=[0.0, -0.5], **THEIRS)
GROUPS = {"num_heads": [2], "kv_num_heads": [2], "scale": [0.0, -0.5]}
corner("GroupQueryAttention", 17, *QKV, None, None, *LENGTHS, given=7, outputs=3, **GROUPS, **THEIRS)
corner("Attention", 17, TOKENS, reals(16, 48) / 4, reals(48), num_heads=[2], scale=[0.0], **THEIRS)

# What ONNX Runtime's optimiser writes.
ACTIVATIONS = {"activation": ["Relu", "Sigmoid", "Tanh"], **THEIRS}
KERNEL, PLACED = reals(4, 4, 3, 3) / 4, {"kernel_shape": [[3, 3]], "pads": [[1, 1, 1, 1]], "group": [1]}
corner("FusedConv", 17, X, KERNEL, FOUR, strides=[[1, 2]], dilations=[[1, 1]], **PLACED, **ACTIVATIONS)
corner("FusedConv", 17, X, KERNEL, FOUR, reals(2, 4, 4, 4), activation=["Relu"], **PLACED, **THEIRS)
WINDOW = {"kernel_shape": [[1, 2]], "pads": [[0, 2, 0, 0]], "dilations": [[1, 2]], "group": [4], "auto_pad": ["NOTSET"]}
for kind, numbers in ("Clip", [0.0, 6.0]), ("LeakyRelu", [0.1]), ("HardSigmoid", [0.25, 0.5]):
    corner("FusedConv", 17, X, reals(4, 1, 1, 2), activation=[kind], activation_params=[numbers], **WINDOW, **THEIRS)
PRODUCT = reals(4, 4), reals(4, 4), FOUR
corner("FusedGemm", 17, *PRODUCT[:2], **ACTIVATIONS)
corner("FusedGemm", 17, *PRODUCT, activation=["Relu"], alpha=[0.5], beta=[2.0], transA=[0, 1], transB=[0, 1], **THEIRS)
corner("FusedGemm", 17, *PRODUCT, activation=["LeakyRelu"], activation_alpha=[0.1], **THEIRS)
corner("FusedConv", 17, X, KERNEL, activation=["Relu"], **THEIRS)
corner("FusedConv", 17, X, KERNEL, activation=["LeakyRelu"], activation_params=[[0.0]], **THEIRS)

# Quantised tensors and layers.
TENTH = np.float32(0.1)
for dtype, stated in ("uint8", 2), ("int8", 3):
    corner("QuantizeLinear", 21, X * 4, TENTH, output_dtype=[stated])
    corner("QuantizeLinear", 21, X * 4, TENTH, np.array(3, dtype), output_dtype=[stated])
    corner("QuantizeLinear", 21, X * 4, abs(FOUR) / 8, output_dtype=[stated])
    steps, x = (TENTH, np.array(3, dtype)), levels(dtype, 2, 3, 4)
    shares = np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)
    for opset in 12, 17:
        corner("QLinearSoftmax", opset, x // 8, *steps, *shares, opset=[opset], **THEIRS)
        corner("QLinearSoftmax", opset, x // 8, *steps, *shares, opset=[opset], axis=[-1, 0, 1, 2], **THEIRS)
    others = levels(dtype, 3, 4), np.float32(0.07), np.array(9, dtype)
    corner("QLinearWhere", 17, x > 9, x, *steps, *others, np.float32(0.13), steps[1], given=2, **THEIRS)
    corner("QLinearLeakyRelu", 17, x, *steps, np.float32(0.13), steps[1], alpha=[0.0, -0.5], **THEIRS)
for scale in TENTH, np.float16(0.125):
    corner("DequantizeLinear", 23, BYTES, scale, output_dtype=[1 if scale.itemsize == 4 else 10])
for axis, scales in enumerate([(2, 4, 4), (4, 2, 4), (4, 4, 2)]):
    operands = levels("uint8", 4, 4, 4), abs(reals(*scales)), levels("uint8", *scales)
    corner("DequantizeLinear", 21, *operands, axis=[axis, axis - 3], block_size=[2])
corner("DequantizeLinear", 21, levels("int8", 4, 4), np.float16(abs(reals(4, 2))), block_size=[2])
corner("DequantizeLinear", 21, levels("int8", 4, 4), abs(reals(1, 4)), axis=[0], block_size=[4, 8])
corner("DequantizeLinear", 21, levels("int8", 4), abs(reals(2)), axis=[0], block_size=[2])
for block in 2, 4, 8, 16, 32, 64, 128, 256:
    x, zeros = levels("int8", 2 * block, 3), levels("int8", 2, 3)
    corner("DequantizeLinear", 21, x, abs(reals(2, 3)), zeros, axis=[0], block_size=[block])
corner("DequantizeLinear", 21, levels("uint8", 3, 8), abs(reals(3, 2)), axis=[1, -1], block_size=[4])
corner("DequantizeLinear", 21, levels("uint8", 3, 7), abs(reals(3, 2)), axis=[1], block_size=[4])
for block, columns, bias in (256, 2, None), (32, 1, None), (32, 2, reals(2)):
    packed = levels("uint8", columns, 2, block // 2), abs(reals(columns * 2)) / 16
    how = {"K": [2 * block], "N": [columns], "bits": [4], "block_size": [block]}
    corner(
        "MatMulNBits", 17, reals(1, 3, 2 * block), *packed, *[None, None, bias] * (bias is not None), **how, **THEIRS
    )
packed = levels("uint8", 2, 2, 16), abs(reals(4)) / 16, levels("uint8", 2), None, reals(2)
corner("MatMulNBits", 17, reals(3, 64), *packed, K=[64], N=[2], bits=[4], block_size=[32], **THEIRS)

# Rare operators, as exporters write them.
corner("SpaceToDepth", 17, BYTES, blocksize=[2])
for kind in "BlackmanWindow", "HammingWindow", "HannWindow":
    corner(kind, 17, np.int64(16), periodic=[0, 1])
POOLED, PLACES = reals(1, 1, 2, 2), longs(1, 6, 8, 15).reshape(1, 1, 2, 2)
corner("MaxUnpool", 17, POOLED, PLACES, given=2, kernel_shape=[[2, 2]], strides=[[2, 2]], pads=[[0, 0, 0, 0]])
NAMES = [["sigmoid", "tanh", "tanh"], ["tanh", "sigmoid", "sigmoid"]]
corner("LSTM", 17, reals(3, 2, 2), reals(1, 8, 2), reals(1, 8, 2), hidden_size=[2], activations=NAMES)
