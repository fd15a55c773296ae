"""Models of every kind, and bad ones."""

import random

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

from tests.helpers.command import evaluate, infermux, json_lines, refusal
from tests.helpers.models import one_node, save_model, tensor
from tests.helpers.reference import reference

DEVICES = ["RTEN", "ORT"]
TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool"]


@pytest.mark.parametrize("device", [*DEVICES, "MULTI:RTEN,ORT"])
def test_a_file_that_is_no_whole_model_is_refused_with_the_cause(tmp_path, identity, device):
    path = tmp_path / "bad.onnx"
    assert "No such file" in refusal("inspect", "-m", path, "-d", device)
    assert "is a folder" in refusal("inspect", "-m", tmp_path, "-d", device)
    for contents, cause in [
        (b"", "is empty"),
        (b"\x08", "is not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is not an ONNX model"),
        (identity.read_bytes()[:40], "cut off after 40 bytes"),
        (identity.read_bytes()[:-6], "cut off"),
        (b"\x08\x08\x3a\xff\xff\xff\xff\xff\xff\xff\x7f", "cut off"),
    ]:
        path.write_bytes(contents)
        message = refusal("inspect", "-m", path, "-d", device)
        assert message.count("bad.onnx") == 1 and cause in message


@pytest.mark.parametrize("device", DEVICES)
def test_a_damaged_model_never_kills_the_command(tmp_path, array, device):
    nodes = [
        make_node("MatMul", ["x", "w"], ["m"]),
        make_node("Reshape", ["m", "s"], ["r"]),
        make_node("Softmax", ["r"], ["y"], axis=1),
    ]
    weights = {"w": np.ones((8, 2), np.float32), "s": [2, 1]}
    whole = save_model(
        tmp_path / "m.onnx", nodes, [tensor("x", "f4", [1, 8])], [tensor("y", "f4", [2, 1])], weights
    ).read_bytes()
    chance, statuses = random.Random(1), set()
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.choice([0, 1, 0x7F, 0xFF, chance.randrange(256)])
        (tmp_path / "m.onnx").write_bytes(damaged)
        statuses.add(infermux("run", "-m", tmp_path / "m.onnx", "-d", device, "-i", array, status=None).returncode)
    assert statuses >= {0, 2}


def test_an_unsupported_operator_is_named_and_the_other_devices_carry_on(tmp_path, array):
    for device in DEVICES:
        assert "Frobnicate" in refusal("inspect", "-m", one_node(tmp_path / "m.onnx", "Frobnicate"), "-d", device)
    node, ends = make_node("Unique", ["x"], ["y"]), ([tensor("x", "f4", [1, 8])], [tensor("y", "f4", ["n"])])
    arguments = ["run", "-m", save_model(tmp_path / "m.onnx", [node], *ends), "-d", "MULTI:RTEN,ORT", "-i", array]
    assert "ORT" in infermux(*arguments).stdout
    message = refusal(*arguments, "--strict")
    assert "RTEN cannot run m.onnx" in message and "Unique" in message


@pytest.mark.parametrize("device,dtype", [*((device, dtype) for device in DEVICES for dtype in TYPES), ("ORT", str)])
def test_each_type_comes_back_as_itself(tmp_path, device, dtype):
    value = np.array([["naïve", ""]]) if dtype is str else np.array([[0, 1, 7, 100]]).astype(dtype)
    model = one_node(tmp_path / "m.onnx", dtype=dtype, shape=["n", None])
    np.testing.assert_array_equal(evaluate(tmp_path, model, {"x": value}, device)["y"], value, strict=True)


@pytest.mark.parametrize("device", DEVICES)
def test_outputs_may_be_empty_constant_or_other_than_declared(tmp_path, device):
    nodes = [make_node("NonZero", ["x"], ["where"]), make_node("Relu", ["x"], ["misdeclared"])]
    outputs = [
        tensor("where", "i8", [1, None]),
        tensor("misdeclared", "f4", [1]),
        tensor("w", "f4", []),
        tensor("x", "f4", [None]),
    ]
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", "f4", [None])], outputs, {"w": np.float32(7)})
    got = evaluate(tmp_path, model, {"x": np.zeros(3, "f4")}, device)
    assert {name: value.tolist() for name, value in got.items()} == {
        "where": [[]],
        "misdeclared": [0] * 3,
        "w": 7,
        "x": [0] * 3,
    }


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("location", ["m.onnx.data", "weights.bin", "parts/0"])
def test_weights_may_be_in_other_files(tmp_path, device, location):
    (tmp_path / "parts").mkdir()
    weights, ends = np.arange(8, dtype="f4"), ([tensor("x", "f4", [8])], [tensor("y", "f4", [8])])
    external = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    model = save_model(
        tmp_path / "m.ONNX", [make_node("Add", ["x", "w"], ["y"])], *ends, {"w": weights}, format="protobuf", **external
    )
    assert evaluate(tmp_path, model, {"x": weights}, device)["y"].tolist() == (2 * weights).tolist()
    (tmp_path / location).unlink()
    assert location in refusal("inspect", "-m", model, "-d", device)


@pytest.mark.parametrize(
    "node,weights,x,right",
    [
        (make_node("Identity", ["x"], ["y"]), {}, 1 << 40, 1 << 40),
        (make_node("Add", ["x", "w"], ["y"]), {"w": [1 << 40]}, 1, (1 << 40) + 1),
        (make_node("Mul", ["x", "x"], ["y"]), {}, 100_000, 10**10),
        (make_node("Sub", ["x", "w"], ["y"]), {"w": [2 * 10**9]}, -2 * 10**9, -4 * 10**9),
    ],
)
def test_int64_beyond_32_bits_is_refused_on_cpu_and_so_goes_elsewhere(tmp_path, node, weights, x, right):
    model = save_model(tmp_path / "m.onnx", [node], [tensor("x", "i8", [1])], [tensor("y", "i8", [1])], weights)
    assert "bits that rten keeps" in evaluate(tmp_path, model, {"x": [x]}, "RTEN")
    assert evaluate(tmp_path, model, {"x": [x]}, "MULTI:RTEN,ORT")["y"].tolist() == [right]


def test_slicing_to_the_end_needs_no_64_bits(tmp_path):
    node, weights = make_node("Slice", ["x", "from", "to"], ["y"]), {"from": [1], "to": [2**63 - 1]}
    model = save_model(tmp_path / "m.onnx", [node], [tensor("x", "i8", [3])], [tensor("y", "i8", [2])], weights)
    assert evaluate(tmp_path, model, {"x": [4, 5, 6]}, "RTEN")["y"].tolist() == [5, 6]


def test_a_cast_to_bool_is_true_for_all_but_zero(tmp_path):
    nodes = [
        make_node("Cast", ["x"], ["b"], to=TensorProto.BOOL),
        make_node("Cast", ["b"], ["y"], to=TensorProto.FLOAT),
    ]
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", "f4", [4])], [tensor("y", "f4", [4])])
    assert evaluate(tmp_path, model, {"x": [0, 0.5, -5, np.nan]}, "RTEN")["y"].tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("kind", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("attributes", [{}, {"axis": 1}, {"axis": 2}, {"axis": -1}])
def test_softmax_before_opset_13_covers_all_later_axes(tmp_path, kind, attributes):
    ends = [tensor("x", "f4", [2, 3, 4])], [tensor("y", "f4", [2, 3, 4])]
    model = save_model(tmp_path / "m.onnx", [make_node(kind, ["x"], ["y"], **attributes)], *ends, opset=11)
    assert json_lines("compare", "-m", model, "-d", "ORT,RTEN")[0]["agree"]


def test_each_device_can_have_its_own_file(tmp_path, identity, array):
    renamed = one_node(tmp_path / "other.onnx", "Neg", shape=[8, 1, 1], names=["x_fix", "y_fix"])
    arguments = ["-m", identity, "-m", f"ort={renamed}", "-d", "MULTI:ORT,RTEN"]
    (line,) = json_lines("run", *arguments, "-i", array, "-o", tmp_path / "out")
    assert line["device"] == "ORT"
    assert np.load(tmp_path / "out" / "x.npz")["y"].tolist() == (-np.load(array)).tolist()

    (report,) = json_lines("compare", *arguments, "-i", array, status=1)
    assert report["devices"][0]["outputs"][0] == {
        "name": "y",
        "max_abs_diff": 14,
        "max_rel_diff": 2,
        "difference": 2,
        "top1_agreement": 0,
        "within_limits": False,
    }
    infermux("compare", *arguments, "-i", array, "--rtol", "2")

    one_node(renamed, shape=[1, 9])
    message = refusal("run", *arguments, "-i", array)
    assert "[1, 9]" in message and "[1, 8]" in message


@pytest.mark.parametrize("device", ["RTEN", "ORT"])
def test_an_output_that_is_an_input_has_its_values(tmp_path, device):
    x, y = (tensor(name, np.float32, (1, 8)) for name in "xy")
    model = save_model(tmp_path / "m.onnx", [make_node("Neg", ["x"], ["y"])], [x], [y, x])
    values = np.arange(1, 9, dtype=np.float32).reshape(1, 8)
    outputs = evaluate(tmp_path, model, {"x": values}, device)
    np.testing.assert_array_equal([outputs["x"], outputs["y"]], [values, -values])


@pytest.mark.parametrize("shape", [[], [1], [2, 3]])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_a_quotient_that_is_rounded_is_exact(tmp_path, shape, dtype):
    nodes = [make_node("Div", ["x", "d"], ["q"]), make_node("Cast", ["q"], ["y"], to=TensorProto.INT64)]
    ends = [tensor("x", dtype, shape)], [tensor("y", "i8", shape)]
    model = save_model(tmp_path / "m.onnx", nodes, *ends, {"d": np.array(41, dtype)})
    answer = evaluate(tmp_path, model, {"x": np.full(shape, 41, dtype)}, "RTEN")["y"]
    np.testing.assert_array_equal(answer, np.ones(shape, "i8"), strict=True)


@pytest.mark.parametrize("stride", [1, 2])
def test_padding_at_the_start_is_right_or_refused(tmp_path, stride):
    node = make_node("Conv", ["x", "w"], ["y"], strides=[stride] * 2, auto_pad="SAME_LOWER")
    ends = [tensor("x", "f4", [1, 1, 5, 5])], [tensor("y", "f4", [1, 1, "h", "w"])]
    model = save_model(tmp_path / "m.onnx", [node], *ends, {"w": np.arange(8, dtype="f4").reshape(1, 1, 2, 4)})
    if stride == 1:
        assert json_lines("compare", "-m", model, "-d", "ORT,RTEN")[0]["agree"]
    else:
        assert "SAME_LOWER" in refusal("inspect", "-m", model, "-d", "RTEN")


def test_compares_random_inputs_have_both_signs(tmp_path, identity):
    relu = one_node(tmp_path / "relu.onnx", "Relu")
    assert not json_lines("compare", "-m", identity, "-m", f"ORT={relu}", "-d", "RTEN,ORT", status=1)[0]["agree"]


def ints(*values):
    return np.array(values, np.int64)


TIES = np.array([[0, 1, 1], [1, 0, 0]], "f4")
TRAPS = {
    "a quotient of constants": ([("Div", "a b", "k"), ("Mul", "x k", "y")], {"a": np.float32(1), "b": np.float32(255)}),
    "a tile": (
        [("Unsqueeze", "x axes", "u"), ("Expand", "u wide", "e"), ("Reshape", "e flat", "y")],
        {"axes": ints(0), "wide": ints(2, 2, 3), "flat": ints(4, 3)},
    ),
    "a sum that raises the rank": ([("Add", "x zero", "y")], {"zero": np.zeros((1, 1, 1), "f4")}),
    "a bias of one element": ([("MatMul", "x w", "m"), ("Add", "m b", "y")], {"w": TIES.T, "b": np.ones(1, "f4")}),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_what_rtens_optimiser_gets_wrong_is_right(tmp_path, trap):
    nodes = [make_node(kind, inputs.split(), [output]) for kind, inputs, output in TRAPS[trap][0]]
    model = save_model(
        tmp_path / "m.onnx", nodes, [tensor("x", "f4", [2, 3])], [tensor("y", "f4", None)], TRAPS[trap][1]
    )
    answer = evaluate(tmp_path, model, {"x": TIES}, "RTEN")["y"]
    np.testing.assert_allclose(answer, reference(model, {"x": TIES})["y"], rtol=1e-6, strict=True)


@pytest.mark.parametrize("kind,expected", [("ArgMax", [1, 0]), ("ArgMin", [0, 1])])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_the_first_of_equal_values_wins(tmp_path, kind, expected, keepdims):
    node = make_node(kind, ["x"], ["y"], axis=-1, keepdims=keepdims)
    model = save_model(
        tmp_path / "m.onnx", [node], [tensor("x", "f4", [2, 3])], [tensor("y", "i8", [2, 1][: keepdims + 1])]
    )
    assert evaluate(tmp_path, model, {"x": TIES}, "RTEN")["y"].ravel().tolist() == expected


def test_sequence_lengths_are_not_ignored(tmp_path):
    node = make_node("LSTM", ["x", "w", "w", "", "lengths"], ["y"], hidden_size=1)
    ends = [tensor("x", "f4", [4, 2, 1]), tensor("lengths", "i4", [2])], [tensor("y", "f4", None)]
    model = save_model(tmp_path / "m.onnx", [node], *ends, {"w": np.ones((1, 4, 1), "f4")})
    assert "sequence_lens" in refusal("inspect", "-m", model, "-d", "RTEN")
