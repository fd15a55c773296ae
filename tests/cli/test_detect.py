"""`run --detect`."""

import numpy as np
import pytest
from PIL import Image

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.detectors import constant_detector


@pytest.fixture
def detect(tmp_path):
    """A detector that sees a dog's bowl twice and a cat, in a letterbox of 64 by 64."""
    output = np.zeros((1, 7, 336), "f4")
    output[0, :, :3] = np.transpose(
        [[16, 32, 16, 16, 0, 0, 0.9], [17, 32, 16, 16, 0, 0, 0.8], [48, 32, 8, 24, 0.5, 0, 0]]
    )
    names = str({0: "cat", 1: "a, b", 2: "dog's bowl"})
    path = constant_detector(tmp_path / "yolo.onnx", output, "1, 3, 64, 64", names=names)
    Image.new("RGB", (640, 320)).save(tmp_path / "small.png")
    return ["run", "-d", "ORT", "-m", path, "--detect", "yolo", "-i", tmp_path / "small.png"]


def test_objects_are_named_placed_and_drawn_on_a_photo_of_any_size(detect, tmp_path):
    Image.new("RGB", (2560, 1280)).save(tmp_path / "large.jpg")
    for line, zoom in zip(json_lines(*detect, tmp_path / "large.jpg", "-o", tmp_path / "out"), (1, 4), strict=True):
        found = [(it["label"], it["score"], [edge / zoom for edge in it["box"]]) for it in line["objects"]]
        assert found == [("dog's bowl", 0.9, [80, 80, 240, 240]), ("cat", 0.5, [440, 40, 520, 280])]
        is_drawn = np.asarray(Image.open(line["drawn"])).any(axis=2)[::zoom, ::zoom]
        assert is_drawn.shape == (320, 640) and is_drawn[80:240, 80].all() and is_drawn[279, 440:520].all()
        assert 0.5 < is_drawn[68:78, 85:190].mean() < 0.9 and not is_drawn[85:235, 85:235].any()


def test_labels_and_thresholds_can_be_given(detect, tmp_path):
    (tmp_path / "labels.txt").write_bytes("Käse\r\nb\r\nc\r\n".encode("utf-8-sig"))
    printed = infermux(*detect, "--labels", tmp_path / "labels.txt", "--iou", "0.9").stdout.splitlines()
    assert printed[1:] == [
        "   90.0%  c  (80, 80) to (240, 240)",
        "   80.0%  c  (90, 80) to (250, 240)",
        "   50.0%  Käse  (440, 40) to (520, 280)",
    ]
    assert "no objects" in infermux(*detect, "--score", "0.95").stdout
    (tmp_path / "labels.txt").write_text("path: data\ntrain: a\nval: b\nnames: [c]")
    assert (
        "4 labels, but the model has 3 classes"
        in infermux(*detect, "--labels", tmp_path / "labels.txt", status=1).stderr
    )


def test_a_detector_of_open_size_runs_at_the_size_of_its_training(detect, tmp_path):
    output = np.zeros((1, 5, 336), "f4")
    output[0, :, 0] = 32, 32, 16, 16, 0.9
    for metadata, box in [({"imgsz": "[64, 64]"}, [240, 80, 400, 240]), ({}, [24, 0, 40, 0])]:
        constant_detector(tmp_path / "yolo.onnx", output, "n, 3, h, w", **metadata)
        assert json_lines(*detect)[0]["objects"][0]["box"] == box


def test_a_drawing_never_replaces_a_photo_and_a_misfit_names_its_format(detect, tmp_path):
    assert "would replace the input" in refusal(*detect, "-o", tmp_path)
    detect[detect.index("yolo")] = "yolov5"
    assert "fits the format yolo" in infermux(*detect, status=1).stderr
