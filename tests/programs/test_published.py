"""Published programs give the same results on infermux as on ONNX Runtime, with no change."""

import json
import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

from tests.programs import jobs

THROUGH_INFERMUX = ["-m", "infermux.onnxruntime"]
SESSIONS = {"magika": 1, "piper": 1, "rapidocr": 3, "fastembed": 1}


def python(*arguments, sessions=0, input="", **environment):
    paths = {
        "PYTHONPATH": str(jobs.ROOT / "frontends/python"),
        "INFERMUX_ENGINE_PATH": str(jobs.ROOT / "target/engines"),
    }
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        input=input,
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | paths | {"ORT_DISABLE_TELEMETRY": "1"} | environment,
    )
    assert done.returncode == 0, done.stderr
    assert "ONNX Runtime itself" not in done.stderr
    assert done.stderr.count(".onnx runs on ") == sessions, done.stderr
    return done


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


def answers(name, *wrapper, **options):
    done = python(*wrapper, jobs.__file__, name, input="1\n", **options)
    return leaves(json.loads(done.stdout.splitlines()[-1])["answers"])


@pytest.mark.parametrize("name", jobs.JOBS)
def test_a_library_gives_the_same_answers(name):
    theirs = answers(name)
    assert len(theirs) > 20
    assert answers(name, *THROUGH_INFERMUX, sessions=SESSIONS[name]) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize("name", ["magika", "fastembed"])
def test_another_engine_serves_it_when_told_to(name):
    ours = answers(name, *THROUGH_INFERMUX, sessions=1, INFERMUX_DEVICES="OPENVINO")
    assert ours == pytest.approx(answers(name), abs=1e-4)


def test_pipers_command_writes_the_same_sound(tmp_path):
    def sound(*wrapper, **options):
        quiet = ["--noise-scale", 0, "--noise-w-scale", 0]
        python(*wrapper, "-m", "piper", "-m", jobs.voice_file(), "-f", tmp_path / "a.wav", *quiet, "Hello.", **options)
        with wave.open(str(tmp_path / "a.wav")) as file:
            return np.frombuffer(file.readframes(-1), np.int16)

    theirs = sound()
    assert theirs.std() > 1000
    np.testing.assert_allclose(sound(*THROUGH_INFERMUX, sessions=1), theirs, atol=2)


def test_a_command_that_pip_installed_reads_a_picture(tmp_path):
    (tmp_path / "sign.png").write_bytes(jobs.picture_of(jobs.SENTENCES[:1]))
    command = Path(sys.executable).with_name("rapidocr")
    assert jobs.SENTENCES[0] in python(*THROUGH_INFERMUX, command, "-img", tmp_path / "sign.png", sessions=3).stdout
