"""Device strings, settings and plugins."""

import os
import shutil
import subprocess

import pytest

from tests.helpers.command import command, infermux, json_lines, refusal
from tests.helpers.paths import BUILD, PROFILES

JETSON = ["--simulate", PROFILES / "unequal.toml"]


def lineup(model, devices, *options, **more):
    return {
        d["name"]: d.get("workers")
        for d in json_lines("inspect", "-m", model, "-d", devices, *options, **more)[0]["devices"]
    }


def test_devices_says_what_is_missing_and_why():
    devices = {
        device["name"]: device for device in json_lines("devices", env={"ORT_DYLIB_PATH": "/none.so"})[0]["devices"]
    }
    assert devices["RTEN"]["available"] and "rten" in devices["RTEN"]["description"]
    assert not devices["ORT"]["available"] and "/none.so" in devices["ORT"]["reason"]
    assert "`make nvidia`" in devices["GPU"]["reason"]


@pytest.mark.parametrize(
    "devices,expected",
    [
        ("dla", ["DLA.0"]),
        ("MULTI: dla1 , gpu", ["DLA.1", "GPU.0"]),
        ("AUTO:DLA", ["DLA.0", "DLA.1"]),
        ("MULTI:DLA,-DLA0", ["DLA.1"]),
        ("MULTI", ["GPU.0", "DLA.0", "DLA.1", "ORT", "RTEN"]),
        ("MULTI:-RTEN,-DLA", ["GPU.0", "ORT"]),
    ],
)
def test_a_device_string_names_these_devices(identity, devices, expected):
    assert list(lineup(identity, devices, *JETSON)) == expected


def test_a_missing_device_is_a_warning_and_a_typo_is_an_error(identity, array):
    run = ["run", "-m", identity, "-i", array, "-d"]
    result = infermux(*run, "MULTI:GPU,RTEN")
    assert "warning: GPU is not available: no plugin" in result.stderr and ": RTEN," in result.stdout
    assert "GPU is not available" in refusal(*run, "MULTI:GPU,RTEN", "--strict")
    assert "GPU is not available" in refusal(*run, "GPU")
    assert "did you mean GPU?" in refusal(*run, "MULTI:RTEN,GUP")
    assert "only DLA.0, DLA.1" in refusal(*run, "DLA2", *JETSON)
    assert "\n  -RTEN\n  ^^^^" in refusal(*run, "-RTEN")


def test_settings_reach_a_family_or_one_device(identity):
    settings = ["--set", "DLA.1:workers=5", "--set", "DLA:workers=4"]
    assert lineup(identity, "MULTI:GPU(3),DLA", *settings, *JETSON) == {"GPU.0": 3, "DLA.0": 4, "DLA.1": 5}
    inspect = ["inspect", "-m", identity, "-d", "MULTI:RTEN,ORT", "--strict", "--set"]
    assert "it has threads, workers, isolate, hang_ms, timeout_ms" in refusal(*inspect, "RTEN:thread=1")
    assert "ORT: threads=many is wrong" in refusal(*inspect, "ORT:threads=many")


def test_workers_follow_the_cores_that_the_process_may_use(identity):
    one_core = {min(os.sched_getaffinity(0))}
    inspect = command("inspect", "-m", identity, "-d", "RTEN")
    result = subprocess.run(
        inspect, capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, one_core)
    )
    assert result.stdout.endswith("1 worker\n")
    assert lineup(identity, "RTEN", "--hint", "latency") == {"RTEN": 1}


def test_a_bad_profile_is_refused_with_its_line(tmp_path, identity, array):
    (tmp_path / "p.toml").write_text('[[device]]\r\nname = "GPU.0"\r\nservice_ms = 5\r\n', encoding="utf-16")
    devices = json_lines("devices", env={"INFERMUX_SIMULATE": str(tmp_path / "p.toml")})[0]["devices"]
    assert [device["name"] for device in devices if device["simulated"]] == ["GPU.0"]
    (tmp_path / "p.toml").write_text('[[device]]\nname = "GPU.0"\nservice_ms = -5\n')
    assert "p.toml: line 3, `service_ms = -5`" in refusal("devices", "--simulate", tmp_path / "p.toml")
    timing_only = ["--simulate", PROFILES / "separate-memory.toml"]
    assert "compute = false" in refusal("run", "-m", identity, "-i", array, "-d", "GPU", *timing_only)


def c_library(path, source):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)


def test_a_library_that_is_no_good_costs_only_itself(tmp_path, identity, array):
    entry = "int infermux_plugin_entry(void *host, void **table, void *error) { *table = words; return 0; }"
    c_library(tmp_path / "future.so", "static unsigned words[2] = {99, 8};" + entry)
    c_library(tmp_path / "short.so", "static unsigned words[2] = {1, 8};" + entry)
    c_library(tmp_path / "hollow.so", "static unsigned words[24] = {1, 96};" + entry)
    c_library(tmp_path / "other.so", "int something_else;")
    (tmp_path / "text.so").write_text("not a library " * 10)
    (tmp_path / "torn.so").write_bytes((BUILD / "libtest_plugin_faulty.so").read_bytes()[:100_000])
    for name in ["stale", "renamed"]:
        (tmp_path / f"{name}.so").symlink_to(BUILD / f"libtest_plugin_{name}.so")
    result = infermux("run", "-m", identity, "-i", array, "-d", "ALT", env={"INFERMUX_PLUGIN_PATH": str(tmp_path)})
    for expected in [
        "future.so: it was built for ABI version 99",
        "short.so: its table has 8 bytes",
        "hollow.so: its table lacks the function list_devices",
        "other.so: it is not an infermux plugin",
        "invalid ELF header",
        "torn.so: the file is truncated",
        "stale.so: its type layouts differ",
    ]:
        assert expected in result.stderr


def faulty(fault):
    return {"INFERMUX_PLUGIN_PATH": str(BUILD / "libtest_plugin_faulty.so"), "TEST_PLUGIN_FAULT": fault}


@pytest.mark.parametrize("step", ["entry", "devices", "compile", "slot", "run"])
def test_a_plugin_that_panics_gives_an_error_and_the_others_carry_on(identity, array, step):
    run = ["run", "-m", identity, "-i", array, "--policy", "priority", "-d"]
    alone = infermux(*run, "FAULTY", env=faulty(step), status=1 if step == "run" else 2)
    assert f"the plugin panicked: asked to panic in {step}" in alone.stderr
    assert json_lines(*run, "RTEN" if step == "entry" else "MULTI:FAULTY,RTEN", env=faulty(step))[0]["device"] == "RTEN"


def test_a_plugin_cannot_take_a_name_that_is_in_use():
    assert "the name RTEN is taken by the built-in RTEN plugin" in infermux("devices", env=faulty("name")).stderr


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_a_plugins_log_reaches_the_host(identity, array, isolate):
    run = ["run", "-m", identity, "-i", array, "-d", "FAULTY", "--set", f"FAULTY:isolate={isolate}"]
    quiet = infermux(*run, env=faulty("")).stderr
    assert "warning: a word from the plugin answer=42" in quiet and "quiet word" not in quiet
    assert isolate == "true" or "info: a quiet word" in infermux(*run, "-v", env=faulty("")).stderr


def test_plugins_are_found_beside_the_command_and_never_in_the_current_folder(tmp_path):
    def names(program, **options):
        return subprocess.run([program, "devices"], capture_output=True, text=True, **options).stdout

    for folder in ["bin", "lib/infermux"]:
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(BUILD / "infermux", tmp_path / "bin")
    (tmp_path / "bin/libinfermux_plugin_alt.so").symlink_to(BUILD / "libtest_plugin_renamed.so")
    (tmp_path / "lib/infermux/libfaulty.so").symlink_to(BUILD / "libtest_plugin_faulty.so")
    assert "ALT" in names(tmp_path / "bin/infermux") and "FAULTY" in names(tmp_path / "bin/infermux")
    assert "ALT" not in names(BUILD / "infermux", cwd=tmp_path / "bin", env={"INFERMUX_PLUGIN_PATH": ":"})
