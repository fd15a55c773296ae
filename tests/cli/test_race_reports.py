"""What `inspect` and `bench --solo` say of the engines' race."""

import json

import pytest

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.models import one_node
from tests.helpers.paths import PROFILES


@pytest.mark.parametrize("words", [["inspect"], ["bench", "--solo", "-niter", "20"]])
def test_each_engine_has_a_rate_and_one_has_won(identity, tmp_path, words):
    command = [*words, "-m", identity, "-d", "MULTI:ORT,RTEN", "--cache_dir", tmp_path]
    ort, cpu = json_lines(*command)[-1]["devices"]
    assert sorted([ort["race"], cpu["race"]]) == ["lost", "won"]
    assert min(ort["race_fps"], cpu["race_fps"]) > 0
    assert ("difference" in ort, cpu["difference"]) == (False, 0)
    assert "difference 0" in infermux(*command).stdout


def test_an_engine_that_differs_is_shown_with_its_difference(identity, tmp_path):
    files = ["-m", identity, "-m", f"RTEN={one_node(tmp_path / 'negate.onnx', 'Neg')}"]
    ort, cpu = json_lines("inspect", *files, "-d", "MULTI:ORT,RTEN", "--cache_dir", tmp_path)[0]["devices"]
    assert (ort["race"], cpu["race"], cpu["difference"]) == ("won", "differs", pytest.approx(2))
    assert "--tolerance" in refusal("inspect", *files, "--tolerance", "-1")


def test_inspect_keeps_the_first_device_at_work_for_a_tolerance(identity, tmp_path):
    files = ["-m", identity, "-m", f"GPU={one_node(tmp_path / 'negate.onnx', 'Neg')}"]
    machine = ["--simulate", PROFILES / "xavier-resnet50.toml", "-d", "MULTI:GPU,ORT,RTEN"]
    _, ort, _ = json_lines("inspect", *files, *machine, "--tolerance", "0.01")[0]["devices"]
    assert ort["race"] == "differs"


def test_bench_lets_a_new_race_finish_when_the_remembered_one_was_for_other_traffic(tmp_path):
    model = one_node(tmp_path / "rows.onnx", shape=["n", 8])
    for shape in ["[1,8]", "[64,8]"]:
        command = ["bench", "-m", model, "-d", "MULTI:ORT,RTEN", "--cache_dir", tmp_path, "--data_shape", shape]
        devices = json_lines(*command, "-niter", "20")[0]["devices"]
        assert sorted(device["race"] for device in devices) == ["lost", "won"]
    (record,) = (tmp_path / "choices").iterdir()
    assert json.loads(record.read_text().splitlines()[1])["size"] == pytest.approx(512, rel=0.1)
