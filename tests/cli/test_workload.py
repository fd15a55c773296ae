"""`bench --workload`. How well the models share is for the virtual clock, and `make speed-check`."""

import pytest

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.models import one_node
from tests.helpers.paths import PROFILES, ROOT

FROZEN = (ROOT / "tests/frozen/workload-1/workload.toml").read_text()
XAVIER = ["--simulate", PROFILES / "xavier-two-models.toml"]


@pytest.fixture
def workload(tmp_path):
    one_node(tmp_path / "cameras.onnx")
    one_node(tmp_path / "background.onnx", shape=["n", 8])

    def write(text, encoding="utf-8"):
        (tmp_path / "workload.toml").write_bytes(text.encode(encoding))
        return ["bench", "--workload", tmp_path / "workload.toml"]

    return write


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_each_model_gets_its_own_devices_load_and_report(workload, encoding, newline):
    (report,) = json_lines(*workload(FROZEN.replace("\n", newline), encoding), *XAVIER, "-niter", "4")
    cameras, indexer = report["models"]
    assert [(model["name"], model["completed"]) for model in report["models"]] == [("cameras", 4), ("indexer", 4)]
    assert [device["name"] for device in indexer["devices"]] == ["DLA.0", "DLA.1"]
    assert cameras["simulated"] and cameras["duration_s"] >= 3 / 90
    assert indexer["latency_ms"]["min"] >= 80, "model_factor makes it four times 25 ms"


def test_a_model_factor_that_names_no_model_gets_a_warning(workload, tmp_path):
    assert "model_factor" not in infermux("inspect", "-m", tmp_path / "cameras.onnx", "-d", "GPU", *XAVIER).stderr
    (tmp_path / "background.onnx").unlink()
    said = infermux("inspect", "-m", tmp_path / "cameras.onnx", "-d", "MULTI:GPU,DLA", *XAVIER).stderr
    assert said.count('model_factor names "background", which is neither cameras.onnx nor') == 1


def test_flags_fill_in_what_the_file_leaves_open_and_one_file_may_be_there_twice(workload):
    text = infermux(*workload('[[model]]\npath = "cameras.onnx"\n' * 2), "-d", "ORT", "-niter", "3").stdout
    assert "== cameras ==" in text and "== cameras#2 ==" in text and text.count("ORT     active") == 2


def test_a_compile_option_in_the_file_wins_over_its_flag(workload):
    models = '[[model]]\npath = "background.onnx"\n' * 2 + 'shape = "[3,8]"\nset = "ORT:workers=3"'
    flags = ["-d", "ORT", "-niter", "3", "--shape", "[2,8]", "--set", "ORT:workers=1"]
    (report,) = json_lines(*workload(models), *flags)
    assert [(it["rows_per_request"], it["devices"][0]["workers"]) for it in report["models"]] == [(2, 1), (3, 3)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "line 1, `version = 2`: this infermux reads workloads of version 1"),
        ('"high"', '"urgent"', "line 6"),
        ("rate = 90", "rate = 0", "line 7"),
        ("rate = 90", "rate = 1e-300", "line 7"),
        ("rate = 90", "rtae = 90", "unknown field `rtae`"),
        ("nireq = 3", "tolerance = -1", "line 16, `tolerance = -1`: it takes a number"),
        ("nireq = 3", 'set = ["DLA:workers=1", "DLA:wrokers=1"]', 'has no setting "wrokers"'),
        ('path = "background.onnx"', "", "missing field `path`"),
        ("nireq = 3", "nireq = 0", "nireq must be from 1 to 65536"),
        ('"indexer"', '"cameras"', "another model has this name"),
        ("background.onnx", "absent.onnx", "indexer: "),
        (FROZEN, "", "it has 0 [[model]] tables"),
        (FROZEN, "#" * (2 << 20), "larger than the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_a_mistake_in_the_file_is_named(workload, old, new, message):
    assert message in refusal(*workload(FROZEN.replace(old, new)), *XAVIER)


def test_flags_for_one_model_are_refused(workload):
    assert "cannot be used with" in refusal(*workload(FROZEN), "--solo")
