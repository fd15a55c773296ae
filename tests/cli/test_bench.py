"""What `bench` counts and says. How fast things are is for `make speed-check`."""

import functools
import json
import shutil
from html.parser import HTMLParser

import pytest

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.models import one_node
from tests.helpers.paths import PROFILES
from tests.helpers.waiting import wait_until


def bench(model, profile, *options, devices="MULTI:GPU,DLA", **more):
    simulate = ["--simulate", PROFILES / f"{profile}.toml"]
    return json_lines("bench", "-m", model, "-d", devices, *simulate, *options, **more)[0]


@pytest.mark.parametrize("options", [[], ["--ordered"], ["-api", "sync"], ["--nireq=3"], ["-max_irate", "500"]])
def test_the_counts_add_up(identity, options):
    figures = bench(identity, "unequal", "-niter", "40", "-latency_percentile", "75", *options)
    assert (figures["completed"], figures["failed"], figures["copied_bytes"], figures["simulated"]) == (40, 0, 0, True)
    assert sum(device["completed"] for device in figures["devices"]) == 40
    assert figures["throughput_fps"] == pytest.approx(40 / figures["duration_s"], rel=1e-3)
    latencies = [figures["latency_ms"][key] for key in ["min", "median", "p75", "p90", "p99", "max"]]
    assert latencies == sorted(latencies) and latencies[0] >= 4.9


def test_a_flag_of_benchmark_app_that_it_lacks_is_refused_by_name(identity):
    assert "has no flag -nstreams: use DEVICE(N)" in refusal("bench", "-m", identity, "-nstreams", "2")
    assert "has no flag -ip" in refusal("bench", "-m", identity, "-ip", "u8")
    assert "--pin" in refusal("bench", "-m", identity, "--pin", "YES")


def test_shapes_are_taken_for_dynamic_inputs_and_checked_for_others(tmp_path, identity):
    dynamic = ["bench", "-m", one_node(tmp_path / "m.onnx", shape=["n", "m"], dtype="i8"), "-d", "RTEN", "--niter", "1"]
    for flag in ["-shape", "-data_shape"]:
        for shape in ["x[2,5]", "[2,5]"]:
            assert json_lines(*dynamic, flag, shape)[0]["copied_bytes"] == 2 * 80, "RTEN converts int64 each way"
            assert "takes [1, 8]" in refusal("bench", "-m", identity, flag, shape)


def test_own_memory_is_copied_and_lent_memory_is_not(identity):
    # Neither the policy nor the watchdog moves a request, however busy this machine is.
    steady = ["--policy", "round-robin", "--set", "GPU:hang_ms=0", "--set", "DPU:hang_ms=0"]
    lent, own = (
        bench(identity, "separate-memory", "-niter", "50", "--memory", m, *steady, devices="MULTI:GPU,DPU")
        for m in ["lent", "own"]
    )
    assert (lent["copied_bytes"], own["copied_bytes"]) == (0, 50 * 32)
    assert any("--memory lent" in advice for advice in own["advice"])


@pytest.mark.parametrize(
    ("devices", "options", "advice"),
    [
        ("MULTI:GPU,DLA", ["-nireq", "1"], "too few requests in flight (1)"),
        ("GPU(8)", [], "8 workers only add latency"),
        ("MULTI:GPU,DLA", ["--policy", "round-robin", "--solo", "--set", "DLA:hang_ms=0"], "GPU.0 alone gives"),
        ("MULTI:GPU,DPU", [], "DPU is unavailable"),
    ],
)
def test_advice_names_what_holds_throughput_back(identity, devices, options, advice):
    # Advice comes from measured times, so a run that the machine disturbs may rightly lack it.
    run = functools.partial(bench, identity, "unequal", "-niter", 40, *options, devices=devices)
    wait_until(lambda: advice in "\n".join(run()["advice"]))


def test_expired_requests_are_not_failed_ones(identity):
    figures = bench(identity, "unequal", "-niter", "9", "--deadline-ms", "1", devices="DLA0", status=1)
    assert (figures["completed"], figures["failed"], figures["expired"]) == (0, 0, 9)


def test_the_trace_has_a_track_for_each_worker_and_the_report_keeps_names_as_text(tmp_path):
    model = one_node(tmp_path / "<img src=x onerror=alert(1)>.onnx")
    files = ["--trace", tmp_path / "trace.json", "--report", tmp_path / "report.html"]
    figures = bench(model, "unequal", "-niter", "20", "--solo", *files)
    assert all(device["solo_fps"] > 0 for device in figures["devices"])

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"] for event in events if event["name"] == "thread_name"}
    runs = [event["tid"] for event in events if event["ph"] == "X"]
    assert (len(tracks), len(runs)) == (6, 20) and set(runs) <= tracks

    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed((tmp_path / "report.html").read_text())
    assert not tags & {"img", "script", "link"} and model.name in text and "Simulated" in "".join(text)


def test_the_terminal_shows_each_share_as_a_bar(identity):
    assert (
        "RTEN    active  ████████████████████ 100%  5"
        in infermux("bench", "-m", identity, "-d", "RTEN", "-niter", "5").stdout
    )


def test_files_that_were_not_used_are_counted(tmp_path, identity, array):
    files = [shutil.copy(array, tmp_path / f"{index}.npy") for index in range(70)]
    run = ["bench", "-m", identity, "-niter", "100", "--memory", "own", "-i"]
    assert "only the first 64 of the 70 files" in infermux(*run, *files).stderr
    assert "files" not in infermux(*run, *files[:5]).stderr


@pytest.mark.parametrize("flag", ["--report", "--trace"])
def test_a_file_that_cannot_be_written_is_refused_before_the_run(tmp_path, identity, flag):
    (tmp_path / "link").symlink_to("absent/file")
    assert "cannot write" in refusal("bench", "-m", identity, "-t", "1000", flag, tmp_path / "link")
