"""Builds C and C++ programs against an installed library, and runs them under AddressSanitizer."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from onnx import TensorProto
from PIL import Image

from tests.c.declarations import HEADER, declarations
from tests.helpers.models import one_node
from tests.helpers.paths import MODELS, PHOTOS, ROOT

HERE = Path(__file__).parent
CASES = re.findall(r"^    CASE\((\w+)\)", (HERE / "api.c").read_text(), re.MULTILINE)
MACHINE = """
device = [
    { name = "DLA.0", service_ms = 0.1 },
    { name = "GPU.0", service_ms = 1.0 },
    { name = "DPU.0", service_ms = 1.0 },
]
event = [{ device = "GPU.0", kind = "hang" }, { device = "DPU.0", kind = "lost" }]
"""


def run(*command, **environment):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | environment
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("make", "-C", ROOT, "install-library", "PROFILE=dev", f"PREFIX={prefix}")
    return prefix


def build(prefix, compiler, standard, source):
    flags = run("pkg-config", "--cflags", "--libs", "infermux", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig")).stdout
    checks = ["-g", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    program = prefix.parent / source.stem
    run(compiler, f"-std={standard}", *checks, source, *shlex.split(flags), f"-Wl,-rpath,{prefix}/lib", "-o", program)
    return program


@pytest.fixture(scope="module")
def api(prefix):
    program, machine = build(prefix, "cc", "c11", HERE / "api.c"), prefix.parent / "machine.toml"
    machine.write_text(MACHINE)
    models = [one_node(prefix.parent / f"{kind}.onnx", kind, shape=["n", 8]) for kind in ("Neg", "Abs")]
    picture = one_node(prefix.parent / "picture.onnx", shape=[1, 3, 2, 2])
    return lambda case: run(program, case, *models, machine, picture)


@pytest.mark.parametrize("case", [case for case in CASES if case != "log_twice"])
def test_in_c(api, case):
    api(case)


def test_warnings_go_to_standard_error_or_to_the_callback(api):
    result = api("log_twice")
    assert re.fullmatch("infermux: warning: DLA.1 is not available.*\n", result.stderr)
    assert re.fullmatch("2 DLA.2 is not available.*\n", result.stdout)


def test_the_sample_classifies_photos(prefix, tmp_path):
    photos = [tmp_path / f"{name}.ppm" for name in ("chelsea", "coffee")]
    for photo in photos:
        Image.open(PHOTOS / f"{photo.stem}.png").convert("RGB").save(photo)
    program = build(prefix, "c++", "c++17", ROOT / "samples/cpp/classify.cpp")
    lines = run(program, "RTEN", MODELS / "resnet18.onnx", MODELS / "labels.txt", *photos * 3).stdout.splitlines()
    assert len(lines) == 6 and all(line.endswith("on RTEN, 0 bytes copied") for line in lines)
    assert all(" cat" in line for line in lines[::2]) and all("espresso" in line for line in lines[1::2])


def test_the_header_is_the_one_that_was_accepted():
    assert declarations() == (HERE / "declarations.txt").read_text(), "if it is meant: make c-snapshot"


def test_the_library_exports_what_the_header_declares(prefix):
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "lib/libinfermux.so").stdout
    assert sorted(symbols.split()) == sorted(re.findall(r"\b(infermux_\w+)\(", declarations()))


def test_types_are_numbered_as_in_onnx():
    types = re.findall(r"INFERMUX_(\w+) = (\d+)", declarations().split("enum")[2])
    spelling = {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE"}
    assert len(types) == 14
    assert all(getattr(TensorProto, spelling.get(name, name)) == int(number) for name, number in types)


def test_both_headers_fit_in_one_c99_file(prefix):
    run("cc", "-std=c99", "-pedantic-errors", "-fsyntax-only", "-include", HEADER, prefix / "include/infermux_plugin.h")
