"""Every plugin that ships passes `infermux conform`, and each of its rules can fail."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from tests.helpers.command import command, infermux, refusal
from tests.helpers.dpu import TINY, Card, needs_card
from tests.helpers.models import save_model, tensor
from tests.helpers.nvidia import Machine
from tests.helpers.paths import BUILD, PROFILES, ROOT
from tests.helpers.plugins import ALWAYS, HEADER, SAMPLES, build_plugin, conform, rules_that
from tests.helpers.waiting import wait_until


@pytest.fixture(scope="module")
def unruly(tmp_path_factory):
    return build_plugin(ROOT / "tests/plugins/unruly.c", tmp_path_factory.mktemp("c"), "-pthread", f"-I{HEADER.parent}")


@pytest.mark.parametrize(
    "subject,more",
    [
        ("RTEN", {"answer", "bad-model", "bad-setting", "alignment", "stop", "capabilities"}),
        ("ORT", {"answer", "bad-model", "bad-setting", "alignment", "stop", "capabilities"}),
        (SAMPLES / "libinfermux_plugin_relu.so", {"bad-setting", "alignment", "capabilities"}),
        (SAMPLES / "libinfermux_plugin_jpeg.so", {"bad-setting", "lending"}),
    ],
)
def test_a_shipped_plugin_passes(subject, more):
    assert rules_that("passed", conform(subject)) == ALWAYS | more


@pytest.mark.parametrize("kind,device", [("jetson", "GPU"), ("jetson", "DLA1"), ("cards", "GPU1")])
def test_the_nvidia_plugin_passes_on_its_stand_ins(tmp_path, kind, device):
    machine = Machine(tmp_path)
    machine.set(machine=kind)
    assert rules_that("passed", conform(device, env=machine.env)) >= ALWAYS | {
        "answer",
        "bad-model",
        "lending",
        "import",
        "device-memory",
        "capabilities",
    }


@needs_card
@pytest.mark.parametrize("batch,more", [(1, set()), (3, {"batch"})])
def test_the_dpu_plugin_passes_on_its_software_card(tmp_path, batch, more):
    results = conform("DPU1", "-m", TINY, env=Card(tmp_path, batch=batch).env)
    assert rules_that("passed", results) >= ALWAYS | {"lending", "capabilities"} | more


def test_simulated_devices_pass_and_are_labelled(tmp_path):
    device = "[[device]]\nname = '{}'\nservice_ms = 0.2\nmemory = 'card'\ncompile_s = 0.001\n"
    (tmp_path / "p.toml").write_text(device.format("GPU.0") + device.format("DLA.0") + device.format("DLA.1"))
    results = conform("dla1", "--simulate", tmp_path / "p.toml")
    assert rules_that("passed", results) >= ALWAYS | {"answer", "lending", "import", "stop"}
    assert {(entry["device"], entry["simulated"]) for entry in results.values()} == {
        (None, False),
        ("DLA", True),
        ("DLA.1", True),
    }
    text = infermux("conform", "GPU", "--simulate", PROFILES / "separate-memory.toml", "--rule", "answer").stdout
    assert re.search(r"skipped +GPU.0 \(simulated\) +answer +it is simulated, and computes no outputs", text)


@pytest.mark.parametrize("device", ["RTEN", "ORT"])
def test_outputs_whose_size_depends_on_the_data(tmp_path, device):
    inputs, outputs = [tensor("x", np.float32, ["n", 5])], [tensor("y", np.int64, [2, "found"])]
    model = save_model(tmp_path / "m.onnx", [helper.make_node("NonZero", ["x"], ["y"])], inputs, outputs)
    assert rules_that("passed", conform(device, "-m", model, "--set", f"{device}:threads=2")) >= ALWAYS


def test_with_no_fault_the_unruly_plugin_passes_every_rule_that_the_suite_can_try(unruly):
    results = conform(unruly, env={"UNRULY": "memory batch submit give location hardware stop capabilities"})
    assert rules_that("skipped", results) == {"alignment"}
    assert {rule for rule, _ in results} == {rule for _, rule, _ in FAULTS}
    assert "alignment" in rules_that("passed", conform(unruly))


FAULTS = [
    ("location ignores-location", "device-memory", "but `release` was not set"),
    ("location gives-scratch", "device-memory", "with inputs that an earlier request left on the device"),
    ("null-run", "entry", "its table lacks the function run"),
    ("wrong-size", "entry", "its table has 104 bytes"),
    ("taken-name", "entry", "the name CPU is taken"),
    ("crash-at-entry", "entry", "it crashed with SIGABRT in or after the entry point"),
    ("any-version", "extensions", 'gave a table for "memory"'),
    ("latin1-description", "devices", "the description of UNRULY is not UTF-8"),
    ("listed-twice", "devices", "UNRULY is listed twice"),
    ("domain-only", "devices", 'lacks "memory.v1"'),
    ("hardware unknown-kind", "hardware", "UNRULY has the unknown kind 99"),
    ("hardware short-address", "hardware", '"0A:00.0", which is neither cpu nor an address'),
    ("hardware endless-engine", "hardware", "is not UTF-8 that ends in NUL"),
    ("keeps-arguments", "compile", "points into the arguments of compile"),
    ("latin1-name", "compile", "a name in output 0 is not UTF-8"),
    ("bad-type", "compile", "unknown element type 99"),
    ("batch-only", "compile", 'lacks "batch.v1"'),
    ("capabilities unknown-offer", "capabilities", "offers unknown precisions, in 0x401"),
    ("capabilities unlisted-key", "capabilities", '"temper", which is not among its settings'),
    ("capabilities endless-key", "capabilities", "is not UTF-8 that ends in NUL"),
    ("capabilities no-choice", "capabilities", "no setting to choose one"),
    ("capabilities unknown-precision", "capabilities", "the unknown precision 3"),
    ("capabilities unoffered", "capabilities", "in int8, which UNRULY does not offer"),
    ("cancel-sticks", "cancel", "after a cancelled compile, compile failed with TRANSIENT"),
    ("model-is-lost", "bad-model", "failed with LOST: not a model; the status for that is BAD_REQUEST or UNSUPPORTED"),
    ("mute", "bad-model", "gave no reason"),
    ("setting-is-transient", "bad-setting", "the status for that is BAD_SETTING"),
    ("crash", "run", "it crashed with SIGABRT in or after run: the last words"),
    ("exit", "run", "it ended the process"),
    ("unknown-status", "run", "unknown status 77"),
    ("latin1-error", "run", "a message that is not UTF-8"),
    ("endless-error", "run", "does not end in NUL"),
    ("wrong-shape", "run", "the shape is [1, 4, 8, 800]"),
    ("give no-release", "run", "`data` was set but `release` was not"),
    ("memory misaligned", "run", "a blob starts at a multiple of 256"),
    ("identity", "answer", "and should have 0.0"),
    ("skips-zeroes", "outputs", "has NaN at element"),
    ("writes-input", "inputs", 'of input "x" was written'),
    ("overrun", "bounds", 'byte 1024 of output "y" was written, and it has 1024 bytes'),
    ("underrun", "bounds", 'byte -4 of output "y"'),
    ("memory overrun", "bounds", 'byte 1024 of output "y"'),
    ("needs-alignment", "alignment", "crashed"),
    ("remembers", "reuse", "on a slot that had run"),
    ("give gives-scratch", "reuse", "changed before it was released"),
    ("late-write", "ending", "was written after the request had ended"),
    ("submit completes-twice", "completion", "completed twice"),
    ("submit completes-refused", "completion", "after `submit` had failed"),
    ("input-is-lost", "bad-input", "run failed with LOST"),
    ("input-spoils", "bad-input", "after a request with every bit of the inputs set"),
    ("batch mixes-rows", "batch", "in request 1 of a batch of 4"),
    ("stop ignores-stop", "stop", "a run succeeded on a slot that was stopped"),
    ("stop stop-is-lost", "stop", "run failed with LOST"),
    ("stop stop-sticks", "stop", "after a stop was withdrawn"),
    ("shared-scratch", "threads", "with 3 slots running"),
    ("memory one-blob", "lending", "two blobs overlap"),
    ("memory no-import", "import", "not a blob of ours"),
    ("give slot-owns-answer", "lifetimes", "after the release of the first slot, the memory that the plugin gave"),
    ("global-end", "instances", "after the release of another instance"),
    ("leak-heap", "leaks", "bytes of heap leak: at least 32 with each request"),
    ("leak-pages", "leaks", "mapped pages leak: at least 1 with each request"),
    ("memory leak-blob", "leaks", "with each set of buffers"),
    ("leak-thread", "leaks", "threads leak: at least 1 with each slot"),
    ("leak-file", "leaks", "open files leak: at least 1 with each model"),
]


@pytest.mark.parametrize("fault,rule,reason", FAULTS, ids=[fault for fault, _, _ in FAULTS])
def test_a_fault_fails_its_rule(unruly, fault, rule, reason):
    results = conform(unruly, "--rule", rule, env={"UNRULY": fault}, status=1)
    (failure,) = [entry for entry in results.values() if entry["result"] == "failed"]
    assert failure["rule"] == rule and reason in failure["reason"]


@pytest.mark.parametrize("fault,call", [("hang", "run"), ("submit never-completes", "the wait for a completion")])
def test_a_hang_fails_its_rule(unruly, fault, call):
    results = conform(unruly, "--rule", "bounds", "--timeout-ms", 2000, env={"UNRULY": fault}, status=1)
    assert results["run", "UNRULY"]["reason"] == f"it hung in {call}, for 2s"
    assert results["bounds", "UNRULY"]["reason"] == "it needs the rule `run` to pass"


def test_a_child_that_hangs_ends_with_its_parent(unruly, monkeypatch):
    def stat(process):
        return Path(f"/proc/{process}/stat").read_text().split() if Path(f"/proc/{process}").exists() else []

    def hung_child():
        """Its other children come and go at once."""
        seen.append(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().strip())
        return seen[-1] and seen[-50:] == [seen[-1]] * 50

    monkeypatch.setenv("UNRULY", "hang")
    with subprocess.Popen(command("conform", unruly, "--rule", "run", "--timeout-ms", 600_000)) as parent:
        seen = []
        wait_until(hung_child)
        parent.kill()
    wait_until(lambda: stat(seen[-1])[2:3] in ([], ["Z"]))


def test_after_a_crash_the_other_rules_still_run(unruly):
    results = conform(
        "UNRULY", env={"UNRULY": "needs-alignment hardware", "INFERMUX_PLUGIN_PATH": str(unruly)}, status=1
    )
    assert rules_that("failed", results) == {"alignment"} and rules_that("passed", results) >= ALWAYS


def test_a_device_that_was_never_run_does_not_pass(unruly, tmp_path):
    def complaint(*arguments, words=""):
        return infermux("conform", unruly, *arguments, env={"UNRULY": words}, status=2).stderr

    assert "no card was found" in complaint(words="absent")
    assert "it does not accept ONNX: give it a model (unruly) with -m" in complaint(words="other-format")
    assert "does not accept this model" in complaint("-m", HEADER)
    assert "no such mood" in complaint("--set", "UNRULY:mood=bad")
    assert 'no setting "mod" that reaches its plugin; it has mood, workers' in complaint("--set", "UNRULY:mod=good")
    infermux("conform", "--write-model", tmp_path / "m.unruly")
    own = ["-m", HEADER, "-m", f"UNRULY={tmp_path / 'm.unruly'}", "--set", "UNRULY:mood=good", "--rule", "run"]
    assert "run" in rules_that("passed", conform(unruly, *own, env={"UNRULY": "other-format"}))


def test_what_cannot_be_tested_is_refused(unruly, tmp_path):
    assert "did you mean CPU?" in refusal("conform", "CUP")
    assert "is a list of devices" in refusal("conform", "MULTI:RTEN,ORT")
    assert "cannot read the plugin none.so" in refusal("conform", "none.so")
    assert "cannot read the model none.onnx" in refusal("conform", "RTEN", "-m", "none.onnx")
    assert 'there is no rule "bound"; there are entry, ' in refusal("conform", "RTEN", "--rule", "bound")
    assert "exists" in refusal("conform", "--write-model", unruly)
    assert "RTEN.3 is not here" in infermux("conform", "RTEN.3", status=2).stderr
    crashing = {"UNRULY": "crash-at-entry", "INFERMUX_PLUGIN_PATH": str(unruly)}
    assert "an installed plugin cannot be loaded" in refusal("conform", "UNRULY", env=crashing)
    stale = conform(BUILD / "libtest_plugin_stale.so", status=1)
    assert "its type layouts differ" in stale["entry", None]["reason"]


def test_the_manual_lists_every_rule():
    listed = re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/reference/plugins.md").read_text(), re.MULTILINE)
    assert set(listed) >= {rule for _, rule, _ in FAULTS}
