"""The command on machines that go wrong."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.command import command, distinct_inputs, json_lines
from tests.helpers.models import one_node
from tests.helpers.paths import PROFILES
from tests.helpers.waiting import wait_until


def assert_right(folder, count):
    saved = sorted(folder.glob("*"))
    assert [np.load(path)["y"].tolist() for path in saved] == [[[-index] * 8] for index in range(count)]


def profile(tmp_path, event=""):
    (tmp_path / "p.toml").write_text(f'[[device]]\nname = "GPU.0"\nservice_ms = 5\nmemory = "gpu"\n{event}')
    return ["--simulate", tmp_path / "p.toml"]


def event(kind, at):
    return f'[[event]]\ndevice = "GPU.0"\nkind = "{kind}"\nat_s = {at}\n'


@pytest.fixture
def run(tmp_path):
    def arguments(count):
        files = ["-i", distinct_inputs(tmp_path / "in", count), "-o", tmp_path / "out"]
        return ["run", "-m", one_node(tmp_path / "m.onnx", "Neg"), *files]

    return arguments


def test_a_bad_day_loses_nothing_and_the_command_exits_though_a_device_is_hung(tmp_path, run):
    lines = json_lines(*run(2000), "-d", "MULTI:GPU,DLA0,DLA1", "--simulate", PROFILES / "bad-day.toml")
    assert_right(tmp_path / "out", 2000)
    # On a slow machine, DLA.0 may hang before it has answered.
    assert {line["device"] for line in lines} >= {"GPU.0", "DLA.1"}
    assert any(line["attempts"] > 1 and line["copied_bytes"] >= 32 for line in lines)


@pytest.mark.parametrize("kind", ["abort", "hang"])
def test_an_isolated_device_that_dies_or_hangs_again_and_again_loses_nothing(tmp_path, run, kind):
    settings = ["--set", "GPU:isolate=true", "--set", "GPU:timeout_ms=500"]
    lines = json_lines(*run(250), "-d", "GPU", *settings, *profile(tmp_path, event(kind, 0.4)))
    assert_right(tmp_path / "out", 250)
    assert sum(line["attempts"] > 1 for line in lines) >= 2 and not any(line["copied_bytes"] for line in lines)


def test_with_every_device_lost_requests_fail_by_name(tmp_path, run):
    lines = json_lines(*run(100), "-d", "GPU", *profile(tmp_path, event("lost", 0.1)), status=1)
    assert lines[-1]["error"] == "no device can run the request: GPU.0: the simulated device is lost"


def test_no_child_outlives_its_parent_even_when_hung(tmp_path, run):
    arguments = [*run(200), "-d", "GPU", "--set", "GPU:isolate=true", *profile(tmp_path, event("hang", 0.2))]
    with subprocess.Popen(command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as parent:
        assert "overdue" in parent.stderr.readline()

        def state_and_parent(process):
            try:
                return (process / "stat").read_text().rpartition(")")[2].split()[:2]
            except OSError:
                return ["Z", ""]

        (child,) = [p for p in Path("/proc").glob("[0-9]*") if state_and_parent(p)[1] == str(parent.pid)]
        parent.kill()
    wait_until(lambda: state_and_parent(child)[0] == "Z")


@pytest.mark.parametrize("fault", ["", event("hang", 0.1)])
def test_ctrl_c_in_run_keeps_what_is_done_and_says_so(tmp_path, run, fault):
    # One worker takes the inputs in order, so those that are done are the first ones.
    # Their lines overflow the pipe, so the command cannot finish before the signal.
    arguments = command(*run(1000), "-d", "GPU(1)", "--json", *profile(tmp_path, fault))
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        if fault:
            assert "overdue" in process.stderr.readline()
        lines = [] if fault else [process.stdout.readline()]
        process.send_signal(signal.SIGINT)
        done = len([*lines, *process.stdout])
        assert process.wait() == 1 and f"interrupted: {done} of 1000 inputs are done" in process.stderr.read()
    assert_right(tmp_path / "out", done)


def test_ctrl_c_in_bench_reports_what_was_measured(tmp_path, identity):
    # The hang shows when to interrupt. If it came during the warm-up, the next try has it later.
    for seconds in 1, 4, 16:
        machine = profile(tmp_path, event("hang", seconds))
        arguments = command("bench", "-m", identity, "-d", "GPU", "-t", "1000", "--json", *machine)
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            assert "overdue" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            figures = json.loads(process.stdout.read() or "{}")
        if figures.get("completed"):
            break
    assert figures["interrupted"] and figures["completed"] > 0 and figures["failed"] == 0


def test_a_reader_that_goes_away_is_no_crash(run):
    with subprocess.Popen(command(*run(1500)), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (1, b"")
