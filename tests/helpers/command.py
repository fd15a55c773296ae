"""Runs the command."""

import json
import os
import subprocess

import numpy as np

from tests.helpers.paths import BUILD, MODELS

CLASSIFY = ["-m", MODELS / "resnet18.onnx", "--preprocess", "imagenet", "--labels", MODELS / "labels.txt"]


def command(*arguments):
    return [str(BUILD / "infermux"), *map(str, arguments)]


def infermux(*arguments, status=0, env=None, cwd=None):
    result = subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=120, env=os.environ | (env or {}), cwd=cwd
    )
    assert "panicked at" not in result.stderr, result.stderr
    assert result.returncode in ([0, 1, 2] if status is None else [status]), result.stdout + result.stderr
    return result


def json_lines(*arguments, **options):
    return [json.loads(line) for line in infermux(*arguments, "--json", **options).stdout.splitlines()]


def refusal(*arguments, **options):
    """The message of a command that could not start."""
    result = infermux(*arguments, status=2, **options)
    assert result.stdout == ""
    return result.stderr


def evaluate(folder, model, feed, device, env=None):
    """The outputs by name, or the message of a refusal."""
    np.savez(folder / "feed.npz", **feed)
    files = ["-m", model, "-i", folder / "feed.npz", "-o", folder / "out"]
    result = infermux("run", "-d", device, *files, status=None, env=env)
    return result.stderr if result.returncode else dict(np.load(folder / "out" / "feed.npz"))


def distinct_inputs(folder, count):
    folder.mkdir()
    for index in range(count):
        np.save(folder / f"{index:04}.npy", np.full((1, 8), index, np.float32))
    return folder
