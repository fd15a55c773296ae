"""`infermux check`, on the stand-ins and on simulated devices."""

import json
import os
import shutil
import socket
import subprocess

import pytest

from tests.helpers.command import command, infermux, refusal
from tests.helpers.dpu import TINY, Card, needs_card
from tests.helpers.models import one_node
from tests.helpers.paths import ROOT
from tests.helpers.plugins import HEADER, build_plugin
from tests.helpers.waiting import wait_until

FROZEN = ROOT / "tests/frozen/check-1/infermux-check.json"


def check(machine, *arguments, status=0):
    """What it printed, and the file."""
    said = machine.command("check", "-t", 0.1, "-o", machine.folder / "report.json", *arguments, status=status)
    text = (machine.folder / "report.json").read_text()
    assert str(machine.folder) not in text and str(ROOT) not in text and f'"{socket.gethostname()}"' not in text
    return said, json.loads(text)


def test_a_jetson_is_checked_and_measured(machine):
    shutil.copy(FROZEN, machine.folder / "report.json")
    machine.env["ORT_DYLIB_PATH"] = str(machine.folder / "my secret folder" / "libonnxruntime.so")
    said, report = check(machine, "-d", "MULTI:GPU,DLA1", "--set", "DLA:hang_ms=0")
    checked = [device for device in report["devices"] if device["checked"]]
    assert [device["name"] for device in checked] == ["GPU.0", "DLA.1"] and "DLA.1 (simulated)" in said
    for device in checked:
        assert device["answers"]["agrees"] and device["answers"]["reference"] == "RTEN" and device["solo_fps"] > 0
        assert device["rules"]["passed"] > 20 and device["simulated"] and "TensorRT 10.16" in device["description"]
        assert device["probe"]["right_after_reuse"] and device["probe"]["lent_over_own"] > 0
    assert report["passed"] and report["together"]["gain"] > 0 and "secret" not in json.dumps(report)

    first = json.loads(FROZEN.read_text())
    assert first.keys() <= report.keys() and first["devices"][0].keys() <= checked[0].keys()
    assert first["together"].keys() <= report["together"].keys() and report["versions"]["kernel"]


def test_a_wrong_answer_and_a_crash_are_reported_with_nothing_of_the_user_s_model(machine, tmp_path):
    plugin = build_plugin(ROOT / "tests/plugins/unruly.c", tmp_path, "-pthread", f"-I{HEADER.parent}")
    model = ["-m", one_node(tmp_path / "secret.onnx", "Neg", shape=(1, 4, 8, 8)), "-d", "UNRULY"]
    machine.env["INFERMUX_PLUGIN_PATH"] = str(plugin)
    said, report = check(machine, *model, status=1)
    (device,) = (device for device in report["devices"] if device["checked"])
    assert "DIFFER from" in said and not device["answers"]["agrees"] and not report["passed"]

    machine.env["UNRULY"] = "crash"
    said, report = check(machine, *model, status=1)
    assert "SIGABRT" in report["errors"][0] and "FAILED run" in said and "secret" not in json.dumps(report)


@pytest.mark.parametrize(
    ("stand_in", "flags", "name", "cause"),
    [
        ({"fault": "deserializeCudaEngine:1+:1"}, [], "GPU.0", "cannot load the engine"),
        ({"tensorrt_version": 100300}, [], "GPU", "infermux shim tensorrt"),
        ({"dlas": 1}, ["-d", "MULTI:RTEN,DLA1"], "DLA.1", "DLA.0"),
        ({"fault": "enqueueV3:2+:1"}, ["-d", "GPU"], "GPU.0", "a request failed"),
        ({}, ["-d", "MULTI:RTEN,GPU", "--set", "GPU:plugins=libsecret.so"], "GPU.0", "left out"),
    ],
)
def test_an_accelerator_that_does_not_work_is_no_pass(machine, stand_in, flags, name, cause):
    machine.set(**stand_in)
    _, report = check(machine, *flags, status=1)
    (device,) = (device for device in report["devices"] if device["name"] == name)
    assert (
        cause in str(device["errors"] + report["errors"])
        and not report["passed"]
        and "secret" not in json.dumps(report)
    )


@needs_card
def test_a_dpu_is_checked_on_its_own_file_or_asks_for_one(machine, tmp_path):
    machine.env = Card(tmp_path, cores=1).env
    _, report = check(machine, "-m", TINY)
    assert [device["rules"]["passed"] > 15 for device in report["devices"] if device["checked"]] == [True]
    said, _ = check(machine, "-m", one_node(tmp_path / "m.onnx"))
    assert "DPU.0 is not checked" in said and "=FILE" in said
    check(machine, "-m", tmp_path / "m.onnx", "-m", f"DPU={TINY}", status=1)


def test_the_faults_of_drivers_are_found(machine, tmp_path, negate):
    machine.env = {"INFERMUX_PLUGIN_PATH": str(build_plugin(ROOT / "tests/plugins/quirky.c", tmp_path))}
    said, report = check(machine, "-m", negate, "-d", "QUIRKY.0", status=1)
    assert "QUIRKY.0: it answers wrongly when a freed buffer's address" in said
    probes = [device["probe"] for device in report["devices"] if device["checked"]]
    # The step alone, which saves the time of the others.
    for device in ["QUIRKY.1", "QUIRKY.2"]:
        step = ["probe", "-m", negate, "-d", device, "--time", 0.01, "--within", 0.02]
        probes.append(json.loads(machine.command(*step, status=1)))
    found = [(not it["right_after_reuse"], it["lone_is_delayed"], it["lent_is_slower"]) for it in probes]
    assert found == [(True, False, False), (False, True, False), (False, False, True)]
    assert probes[1]["lone_ms"] >= 200 and probes[2]["lent_over_own"] < 0.8


def test_a_step_that_hangs_is_reported_and_the_other_devices_are_checked(machine, tmp_path, negate):
    machine.env = {
        "INFERMUX_PLUGIN_PATH": str(build_plugin(ROOT / "tests/plugins/moody.c", tmp_path)),
        "LD_PRELOAD": str(build_plugin(ROOT / "tests/fakes/hasty_clock.c", tmp_path)),
        "MOODS": str(tmp_path),
    }
    (tmp_path / "compile-hangs").touch()
    _, report = check(machine, "-m", negate, "-d", "MULTI:MOODY,CPU(1),-ORT", "--step-timeout", 100, status=1)
    found = {device["name"]: device for device in report["devices"]}
    assert found["MOODY"]["errors"] == [
        "inspect hung, and was stopped after 100s; if it needs longer, raise --step-timeout"
    ]
    assert found["RTEN"]["answers"]["agrees"] and found["RTEN"]["together_fps"] > 0 and not found["ORT"]["checked"]
    assert report["errors"] == []


def test_a_step_that_hangs_can_be_interrupted_for_a_report(machine):
    machine.log.write_text("")
    machine.set(build_ms=600_000)
    with subprocess.Popen(command("check", "-d", "GPU"), env=os.environ | machine.env, cwd=machine.folder) as process:
        wait_until(lambda: machine.calls("build"))
        process.terminate()
    assert process.returncode == 1 and "interrupted" in (machine.folder / "infermux-check.json").read_text()


def test_it_replaces_no_other_file_and_names_a_wrong_device(identity, tmp_path):
    assert "is not a report" in refusal("check", "-o", identity)
    assert "there is no model" in refusal("check", "-m", "absent.onnx", cwd=tmp_path)
    assert "GUP" in infermux("check", "-d", "GUP", cwd=tmp_path, status=1).stderr
