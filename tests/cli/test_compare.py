"""What `compare` says when a device cannot take part."""

import numpy as np
from onnx.helper import make_node

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.models import one_node, save_model, tensor


def test_a_device_that_cannot_load_the_model_is_named(tmp_path):
    (tmp_path / "machine.toml").write_text('[[device]]\nname = "GPU.0"\nservice_ms = 1\n')
    (tmp_path / "bad.onnx").write_text("no model")
    arguments = ["compare", "-m", one_node(tmp_path / "m.onnx"), "-m", f"RTEN={tmp_path / 'bad.onnx'}"]
    assert "RTEN is not compared" in refusal(*arguments)

    arguments += ["--simulate", tmp_path / "machine.toml"]
    assert "RTEN is not compared" in infermux(*arguments).stderr
    ((left_out,),) = (report["left_out"] for report in json_lines(*arguments))
    assert left_out["name"] == "RTEN" and "bad.onnx" in left_out["reason"]


def test_no_other_device_is_blamed_when_the_first_fails(tmp_path):
    ends = [tensor("x", "i8", [1])], [tensor("y", "f4", [1])]
    model = save_model(tmp_path / "m.onnx", [make_node("Gather", ["w", "x"], ["y"])], *ends, {"w": np.ones(2, "f4")})
    np.save(tmp_path / "x.npy", np.array([7]))
    message = refusal("compare", "-m", model, "-d", "ORT,RTEN", "-i", tmp_path / "x.npy")
    assert "no input was both readable and run by ORT" in message and "RTEN" not in message
