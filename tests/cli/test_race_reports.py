"""What `inspect` and `bench --solo` say of the engines' race."""

import pytest
from support import infermux, json_lines, one_node, refusal


@pytest.mark.parametrize("words", [["inspect"], ["bench", "--solo", "-niter", "20"]])
def test_each_engine_has_a_rate_and_one_has_won(identity, tmp_path, words):
    command = [*words, "-m", identity, "-d", "MULTI:ORT,CPU", "--cache_dir", tmp_path]
    ort, cpu = json_lines(*command)[-1]["devices"]
    assert sorted([ort["race"], cpu["race"]]) == ["lost", "won"]
    assert min(ort["race_fps"], cpu["race_fps"]) > 0
    assert ("difference" in ort, cpu["difference"]) == (False, 0)
    assert "difference 0" in infermux(*command).stdout


def test_an_engine_that_differs_is_shown_with_its_difference(identity, tmp_path):
    files = ["-m", identity, "-m", f"CPU={one_node(tmp_path / 'negate.onnx', 'Neg')}"]
    ort, cpu = json_lines("inspect", *files, "-d", "MULTI:ORT,CPU", "--cache_dir", tmp_path)[0]["devices"]
    assert (ort["race"], cpu["race"], cpu["difference"]) == ("won", "differs", pytest.approx(2))
    assert "--tolerance" in refusal("inspect", *files, "--tolerance=-1")
