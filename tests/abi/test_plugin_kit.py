"""The header, the samples, the guide, and the host's side of the ABI, with plugins in C."""

import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.paths import BUILD, PHOTOS, ROOT
from tests.helpers.plugins import HEADER, SAMPLES, build_plugin, conform, rules_that

FROZEN = ROOT / "tests/frozen/v1"


def declarations(header):
    code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    found = re.findall(r"^#define .*?$|^typedef struct .*?^\} \w+;|^(?:typedef|Infermux).*?;", code, re.M | re.DOTALL)
    return {" ".join(declaration.split()) for declaration in found}


def test_the_header_keeps_every_declaration_of_the_first_release():
    released = declarations(FROZEN / HEADER.name)
    assert len(released) > 60 and released - declarations(HEADER) == set()


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_a_plugin_of_the_first_release_runs(tmp_path, isolate):
    library = build_plugin(FROZEN / "plugin.c", tmp_path)
    arrays = [np.arange(length, dtype=np.uint8) for length in range(12)]
    (tmp_path / "in").mkdir()
    for array in arrays:
        np.save(tmp_path / f"in/{len(array):02}.npy", array)
    settings = ["--set", "FROZEN:times=3", "--set", f"FROZEN:isolate={isolate}"]
    run = ["run", "-m", library, "-d", "FROZEN", "-i", tmp_path / "in", "-o", tmp_path / "out", *settings]
    result = infermux(*run, env={"INFERMUX_PLUGIN_PATH": str(library)}, status=1)
    assert "a word from the first release" in result.stderr and "there is nothing to repeat" in result.stderr
    for array in arrays[1:]:
        assert np.array_equal(np.load(tmp_path / f"out/{len(array):02}.npz")["y"], array.repeat(3))


def test_a_plugin_of_the_first_release_conforms(tmp_path):
    assert rules_that("passed", conform(build_plugin(FROZEN / "plugin.c", tmp_path))) >= {
        "batch",
        "completion",
        "lending",
    }


@pytest.fixture(scope="module")
def unruly(tmp_path_factory):
    """Runs 16 requests on these devices. The sixth input starts with a NaN, which UNRULY refuses."""
    folder = tmp_path_factory.mktemp("unruly")
    library = build_plugin(ROOT / "tests/plugins/unruly.c", folder, "-pthread", f"-I{HEADER.parent}")
    infermux("conform", "--write-model", folder / "relu.onnx")
    inputs = np.random.default_rng(1).normal(size=(16, 1, 4, 8, 8)).astype(np.float32)
    inputs[5].flat[0] = np.nan
    (folder / "in").mkdir()
    for number, array in enumerate(inputs):
        np.save(folder / f"in/{number:02}.npy", array)

    def run(words, devices, *options, status):
        shutil.rmtree(folder / "out", ignore_errors=True)
        arguments = ["run", "-m", folder / "relu.onnx", "-i", folder / "in", "-o", folder / "out", "-d", devices]
        env = {"UNRULY": words, "INFERMUX_PLUGIN_PATH": str(library)}
        result = infermux(*arguments, "--json", *options, env=env, status=status)
        lines = [json.loads(line) for line in result.stdout.splitlines()]
        for number, line in enumerate(lines):
            if "error" not in line and number != 5:
                (answer,) = np.load(folder / f"out/{number:02}.npz").values()
                assert np.array_equal(answer, np.maximum(inputs[number], 0))
        return [line.get("error") for line in lines], result.stdout + result.stderr

    return run


@pytest.mark.parametrize("isolate", ["false", "true"])
@pytest.mark.parametrize("words", ["submit", "submit give memory", "batch slow", "batch slow submit give memory"])
def test_the_host_drives_each_extension(unruly, words, isolate):
    errors, log = unruly(words, "UNRULY", "-v", "--set", f"UNRULY:isolate={isolate}", status=1)
    assert [number for number, error in enumerate(errors) if error] == [5] and "NaN" in errors[5]
    assert "wrong size" not in log and "already ended" not in log
    assert "batch" not in words or isolate == "true" or "a batch" in log


@pytest.mark.parametrize(
    "fault,reason",
    [
        ("null-table", "its entry point returned no function table"),
        ("null-compile", "its table lacks the function compile"),
        ("null-run", "its table lacks the function run"),
        ("null-families", "it names no family"),
        ("hollow-extension", "its table lacks the function batch.run_batch"),
        ("wrong-size", "its table has 104 bytes"),
        ("taken-name", "the name CPU is taken by infermux itself"),
        ("reserved-name", "the name MULTI is taken by infermux itself"),
        ("latin1-family", "cannot name a family"),
        ("listed-twice", "lists UNRULY twice"),
        ("domain-only", "names a memory domain but lacks"),
        ("null-inputs", "counts 1 tensors but describes none"),
        ("bad-type", "unknown element type 99"),
        ("bad-rank", "has 9 dimensions"),
        ("batch-only", "declares a batch but lacks"),
    ],
)
def test_a_misbehaving_plugin_is_refused_by_the_name_of_its_file(unruly, fault, reason):
    assert re.search(rf"libunruly\.so.*{reason}", unruly(fault, "UNRULY", status=2)[1])
    assert unruly(fault, "MULTI", status=0)[0] == [None] * 16


@pytest.mark.parametrize(
    "fault,reason",
    [
        ("wrong-shape", r"libunruly\.so returned a bad output.*does not fit in 1024 bytes"),
        ("give no-release", r"libunruly\.so returned a bad output.*set `data` but not `release`"),
        ("memory misaligned", r"libunruly\.so allocated a blob that is null or not aligned"),
        ("unknown-status", "a new kind of trouble"),
        ("latin1-error", "caf\ufffd"),
        ("endless-error", "e{2048}"),
    ],
)
def test_a_bad_answer_is_an_error_and_never_a_result(unruly, fault, reason):
    errors, log = unruly(fault, "UNRULY", status=None)
    assert all(errors) and re.search(reason, log)


@pytest.mark.parametrize(
    "fault,report",
    [
        ("submit completes-twice", r"libunruly\.so completed a request that had already ended"),
        ("submit completes-refused", "NaN"),
        ("latin1-description", "NaN"),
        ("latin1-name", "NaN"),
    ],
)
def test_a_slip_is_contained(unruly, fault, report):
    errors, log = unruly(fault, "UNRULY", status=1)
    assert [number for number, error in enumerate(errors) if error] == [5] and re.search(report, log)


def test_jpeg_encodes_a_photo_and_refuses_what_it_cannot(tmp_path):
    photo = np.asarray(Image.open(PHOTOS / "chelsea.png").convert("RGB"))
    (tmp_path / "in").mkdir()
    for name, frame in {"photo": photo, "thin": photo[:0], "wide": np.zeros((1, 65501, 3), np.uint8)}.items():
        np.save(tmp_path / f"in/{name}.npy", frame)
    run = ["run", "-m", HEADER, "-d", "JPEG", "-i", tmp_path / "in", "-o"]
    env, errors = {"INFERMUX_PLUGIN_PATH": str(SAMPLES)}, []
    for quality in [20, 95]:
        lines = json_lines(*run, tmp_path / f"{quality}", "--set", f"JPEG:quality={quality}", env=env, status=1)
        assert all("each side of a JPEG has 1 to 65500 pixels" in line["error"] for line in lines[1:])
        file = np.load(tmp_path / f"{quality}/photo.npz")["jpeg"].tobytes()
        assert file.endswith(b"\xff\xd9")
        errors.append(np.abs(np.asarray(Image.open(io.BytesIO(file))).astype(int) - photo).mean())
    assert errors[1] < 2 < errors[0] < 8
    assert "quality=0 is wrong" in refusal(*run, tmp_path, "--set", "JPEG:quality=0", env=env)


def test_concurrent_encode_copies_only_what_is_not_lent(tmp_path):
    text = subprocess.run([BUILD / "concurrent_encode", tmp_path], capture_output=True, text=True, check=True).stdout
    copied = re.findall(r"(lent|copied) .* (\d+) bytes copied", text)
    assert copied == [("lent", "0"), ("lent", "0"), ("copied", str(24 * 1080 * 1920 * 3))]
    assert "each JPEG decodes to its frame" in text
    assert [Image.open(path).size for path in tmp_path.iterdir()] == [(1920, 1080)] * 24


@pytest.mark.parametrize("language", ["C", "Rust"])
def test_the_guide_works_outside_the_checkout(tmp_path, language):
    sections = dict(
        re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/reference/plugins.md").read_text(), re.M | re.S)
    )
    script = ""
    for kind, code in re.findall(r"^```(c|sh)\n(.*?)^```", sections[f"In {language}"], re.M | re.S):
        assert len(code.splitlines()) < 150
        script += code if kind == "sh" else f"cat > mine.c <<'END'\n{code}END\n"
    if language == "Rust":
        # The same versions and folder as `make samples`, so that little is compiled again.
        script = script.replace(
            "cargo test", f"cp {ROOT}/Cargo.lock .; ln -s {ROOT}/target/plugin-rust target; cargo test"
        )
    script += "".join(re.findall(r"^```sh\n(.*?)^```", sections["In a MULTI list"], re.M | re.S))
    env = os.environ | {"INFERMUX": str(ROOT), "PATH": f"{BUILD}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-euc", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " 0 failed, " in result.stdout and (language == "Rust" or "warning" not in result.stderr)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_commands(shell):
    assert "write-model" in infermux("completions", shell).stdout
