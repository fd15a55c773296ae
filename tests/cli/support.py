"""Runs the command, and makes small models."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "target" / os.environ.get("INFERMUX_TEST_BUILD", "debug")
MODELS = ROOT / "target" / "models"
PHOTOS = ROOT / "target" / "photos"
PROFILES = ROOT / "profiles"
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


def tensor(name, dtype, shape):
    code = TensorProto.STRING if dtype is str else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


def save_model(path, nodes, inputs, outputs, weights=None, opset=13, **options):
    constants = [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path, **options)
    return path


def one_node(path, kind="Identity", dtype=np.float32, shape=(1, 8), names=("x", "y")):
    node = helper.make_node(kind, [names[0]], [names[1]])
    return save_model(path, [node], [tensor(names[0], dtype, shape)], [tensor(names[1], dtype, shape)])


def from_text(folder, graph):
    """Saves a graph that is written in ONNX's text syntax."""
    head = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 2, "test": 1]> test '
    onnx.save(onnx.parser.parse_model(head + graph), folder / "text.onnx")
    return folder / "text.onnx"


def reference(model, feed):
    session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def evaluate(folder, model, feed, device, env=None):
    """The outputs by name, or the message of a refusal."""
    np.savez(folder / "feed.npz", **feed)
    files = ["-m", model, "-i", folder / "feed.npz", "-o", folder / "out"]
    result = infermux("run", "-d", device, *files, status=None, env=env)
    return result.stderr if result.returncode else dict(np.load(folder / "out" / "feed.npz"))
