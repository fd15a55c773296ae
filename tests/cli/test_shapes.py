"""Shapes mean the same to every command."""

import numpy as np
import pytest
from onnx.helper import make_node

from tests.helpers.command import infermux, refusal
from tests.helpers.models import one_node, save_model, tensor

COMMANDS = [
    ["bench", "-niter", "1", "--shape"],
    ["bench", "-niter", "1", "-data_shape"],
    ["compare", "-d", "ORT,RTEN", "-data_shape"],
    ["conform", "RTEN", "--rule", "run", "--shape"],
]


@pytest.fixture(name="scaled")
def scaled_fixture(tmp_path):
    inputs = [tensor("x[0]", "f4", ["n", "m"]), tensor("scale", "f4", [1])]
    nodes = [make_node("Mul", ["x[0]", "scale"], ["y"])]
    return save_model(tmp_path / "m.onnx", nodes, inputs, [tensor("y", "f4", ["n", "m"])])


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_shapes_are_checked_against_the_inputs(scaled, command):
    for shapes in ["[2,5]", "x[0][2,5]", "x[0][2,5], scale[1]"]:
        infermux(*command, shapes, "-m", scaled)
    for shapes, cause in [
        ("z[2,5]", 'a shape was given for "z"'),
        ("x[0][2,5] scale[1]", "a comma"),
        ("[2,5,1]", "takes [n, m]"),
        ("x[0][2,5],scale[2]", "takes [1]"),
        ("x[0][2,5],x[0][3,5]", "more than once"),
        ("[4000000000,4000000000]", "limit"),
    ]:
        assert cause in infermux(*command, shapes, "-m", scaled, status=2).stderr


def test_a_shape_is_never_ignored_beside_files(tmp_path, array):
    arguments = ["-m", one_node(tmp_path / "m.onnx", shape=("n", "m")), "-data_shape", "[1,9]", "-i"]
    assert "cannot be used with" in refusal("compare", *arguments, array)
    assert "takes [1, 9]" in refusal("bench", *arguments, array)
    np.savez(tmp_path / "x.npz", x=np.load(array))
    assert "gives a different shape" in refusal("bench", *arguments, tmp_path / "x.npz")
