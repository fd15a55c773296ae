"""`tune`, and the flags that use its choice."""

import numpy as np

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.models import scaling


def test_run_starts_on_what_tune_has_chosen(tmp_path, array):
    slow, fast = scaling(tmp_path / "slow.onnx", 2, burden=8), scaling(tmp_path / "fast.onnx", 2.02)
    flags = ["-m", slow, "-d", "ORT", "--alternative", fast, "--outputs", "y", "--cache-dir", tmp_path, "-i", array]
    (report,) = json_lines("tune", *flags)
    assert [(trial["source"], trial["chosen"]) for trial in report["trials"]] == [
        ("slow.onnx", False),
        ("fast.onnx", True),
    ]
    (line,) = json_lines("run", *flags, "--no-tune", "-o", tmp_path / "out")
    assert line["precision"] == "fp32"
    np.testing.assert_allclose(np.load(line["output"])["y"], 2.02 * np.load(array), rtol=1e-6)
    assert "beyond the tolerance of 0.001" in infermux("tune", *flags, "--tolerance", "0.001").stdout


def test_a_bad_sample_is_named(identity, tmp_path, array):
    (tmp_path / "empty.npy").touch()
    assert "empty.npy: the file is empty" in refusal("tune", "-m", identity, "-i", array, tmp_path / "empty.npy")
