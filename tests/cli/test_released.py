"""What users rely on from one release to the next."""

import runpy
import shutil

from tests.helpers.command import json_lines
from tests.helpers.models import chain, one_node
from tests.helpers.nvidia import feeds, settings
from tests.helpers.paths import ROOT

FROZEN = ROOT / "tests/frozen/v1"


def test_the_flags_and_json_fields_are_the_ones_that_were_accepted():
    surface = runpy.run_path(str(ROOT / "tests/surface/command.py"))["surface"]()
    assert surface == (ROOT / "tests/surface/command.txt").read_text(), "if it is meant: make command-snapshot"


def test_an_engine_that_the_first_release_cached_is_found_and_runs(machine):
    shutil.copytree(FROZEN / "cache", machine.cache)
    model = one_node(machine.folder / "sigmoid.onnx", "Sigmoid")
    results = machine.run(model, "DLA1", feeds(2))
    assert [result["device"] for result in results] == ["DLA.1"] * 2
    assert machine.calls("build") == []


def test_a_gpu_engine_of_the_first_release_runs_only_where_tf32_is_allowed(machine):
    shutil.copytree(FROZEN.parent / "gpu-engine-1", machine.cache)
    model = one_node(machine.folder / "sigmoid.onnx", "Sigmoid")
    machine.run(model, "GPU", feeds(1), *settings("GPU", precision="tf32"))
    assert machine.calls("build") == [] and machine.stderr == ""
    assert machine.notes(model, "GPU") == "FP32, built now"
    assert machine.notes(model, "GPU", *settings("GPU", precision="fp32")) == "FP32, from the cache"
    assert machine.notes(model, "GPU", *settings("GPU", precision="tf32")) == "TF32, from the cache"


def test_timings_of_the_first_format_are_used(machine):
    shutil.copytree(FROZEN.parent / "timing-1", machine.cache.parent / "tensorrt-timing")
    machine.notes(chain(machine.folder / "m.onnx", "Sigmoid", "Abs"), "GPU")
    assert machine.calls("timed") == ["timed Abs"]


def test_a_profile_of_the_first_release_gives_its_devices(identity):
    arguments = ["bench", "-niter", "5", "-m", identity, "-d", "MULTI:GPU,DLA", "--simulate", FROZEN / "profile.toml"]
    devices = json_lines(*arguments)[0]["devices"]
    assert {device["name"]: device["workers"] for device in devices} == {"GPU.0": 4, "DLA.0": 2, "DLA.1": 2}
