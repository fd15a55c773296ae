import numpy as np
import pytest
from onnx import helper

import infermux
from tests.helpers.models import save_model, tensor
from tests.helpers.tflite import write_tflite

PHOTOS = np.random.default_rng(0).random((6, 1, 3, 8, 10), np.float32)


def convolution(path, batch=1):
    random = np.random.default_rng(1)
    nodes = [helper.make_node("Conv", ["x", "kernel", "bias"], ["sum"]), helper.make_node("Relu", ["sum"], ["y"])]
    weights = {"kernel": random.normal(size=(5, 3, 3, 3)).astype("f4"), "bias": random.random(5, np.float32)}
    ports = [tensor("x", np.float32, [batch, 3, 8, 10])], [tensor("y", np.float32, [batch, 5, 6, 8])]
    return save_model(path, nodes, *ports, weights)


@pytest.mark.parametrize(("sample", "precision", "limit"), [(None, "fp32", 1e-5), (PHOTOS[0], "int8", 0.05)])
def test_an_nhwc_file_serves_beside_an_nchw_one_and_is_verified(tmp_path, sample, precision, limit):
    onnx = convolution(tmp_path / "net.onnx")
    files = {"LITERT": write_tflite(onnx, tmp_path / "net.tflite", sample)}
    with infermux.compile_model(onnx, "MULTI:ORT,LITERT", files=files, policy="round-robin", strict=True) as model:
        right = model(PHOTOS[0])
        for _ in range(10_000):
            if (ours := model(PHOTOS[0])).device == "LITERT":
                break
        litert = model.stats().devices[1]
    assert (right.device, ours.device, ours.precision) == ("ORT", "LITERT", precision)
    assert litert.difference < limit and np.linalg.norm(ours[0] - right[0]) < limit * np.linalg.norm(right[0])


def test_plain_multi_takes_a_tflite_file_whose_batch_is_open(tmp_path):
    onnx = convolution(tmp_path / "net.onnx", "n")
    with (
        infermux.compile_model(write_tflite(onnx, tmp_path / "net.tflite")) as model,
        infermux.compile_model(onnx) as right,
    ):
        for rows in [2, 5, 1, 2]:
            x = PHOTOS[:rows, 0]
            assert np.allclose(model(x.transpose(0, 2, 3, 1))[0], right(x)[0].transpose(0, 2, 3, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"delegate": "/no/delegate.so"}, infermux.BadConfigError, "/no/delegate.so"),
        ({}, infermux.BadModelError, "cannot read"),
    ],
)
def test_a_missing_delegate_and_a_damaged_file_are_named(tmp_path, settings, error, message):
    (tmp_path / "net.tflite").write_text("not a model")
    with pytest.raises(error, match=message):
        infermux.compile_model(tmp_path / "net.tflite", "LITERT", {"LITERT": settings})
