"""Each format of detector, against its makers' arithmetic in NumPy and OpenCV's NMS."""

import pickle

import numpy as np
import pytest

import infermux
from infermux import detections
from tests.helpers.detectors import by_opencv, constant_detector, edges_of, scene
from tests.helpers.models import from_text, one_node

SIZE, SIDES, CELLS = (384, 640), np.float32([640, 384] * 2), 48 * 80 + 24 * 40 + 12 * 20


def as_yolo(centres, scores):
    return [np.hstack([centres, scores]).T[None]], by_opencv(centres, scores)


def as_yolov5(centres, scores):
    is_object = np.sqrt(scores.max(axis=1, keepdims=True))
    return [np.hstack([centres, is_object, scores / is_object])[None]], by_opencv(centres, scores)


def as_yolox(centres, scores):
    [raw], wanted = as_yolov5(centres, scores)
    cells = np.array([(x, y, step) for step in (8, 16, 32) for y in range(384 // step) for x in range(640 // step)])
    # A real box lies near its cell.
    centres = np.hstack([(cells[:, :2] + centres[:, :2] / 100 - 2) * cells[:, 2:], centres[:, 2:]]).astype("f4")
    raw[0, :, :2], raw[0, :, 2:4] = centres[:, :2] / cells[:, 2:] - cells[:, :2], np.log(centres[:, 2:] / cells[:, 2:])
    return [raw], by_opencv(centres, scores)


def as_end2end(centres, scores):
    rows = np.column_stack([edges_of(centres), scores.max(axis=1), scores.argmax(axis=1)]).astype("f4")
    rows = rows[np.argsort(-rows[:, 4])[:290]]
    return [np.vstack([np.zeros((10, 6), "f4"), rows[::-1]])[None]], rows[rows[:, 4] > 0.25]


def as_detr(centres, scores):
    shares = np.hstack([scores / 8, 1 - scores.max(axis=1, keepdims=True)])[np.argsort(-scores.max(axis=1))[:200]]
    shares[:, :-1] *= np.where(shares[:, :-1] > 0.01, 8, 0.01)
    centres, chances = centres[:200], (shares / shares.sum(axis=1, keepdims=True))[:, :-1]
    rows = np.column_stack([edges_of(centres), chances.max(axis=1), chances.argmax(axis=1)])
    rows = rows[np.argsort(-rows[:, 4])]
    return [np.log(shares)[None] + 7, (centres / SIDES)[None]], rows[rows[:, 4] > 0.25]


def as_rtdetr(centres, scores):
    best = np.argsort(-scores.max(axis=1))[:300]
    centres, scores = centres[best], scores[best]
    rows = np.column_stack([edges_of(centres), scores.max(axis=1), scores.argmax(axis=1)])
    return [np.log(scores / (1 - scores))[None], (centres / SIDES)[None]], rows[rows[:, 4] > 0.25]


FORMATS = {it.__name__[3:]: it for it in (as_yolo, as_yolov5, as_yolox, as_end2end, as_detr, as_rtdetr)}


def assert_same(found, wanted, atol=2e-3):
    assert found.dtype == np.float32 and len(wanted) > 5
    np.testing.assert_allclose(found, wanted, atol=atol)


@pytest.mark.parametrize("classes", [1, 2, 80])
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_gives_its_reference_boxes_alone_and_in_a_batch(format, classes):
    each = [FORMATS[format](*scene(seed, CELLS, classes)) for seed in range(3)]
    batch = [np.concatenate(parts) for parts in zip(*(outputs for outputs, _ in each), strict=True)]
    for index, ((outputs, wanted), found) in enumerate(zip(each, detections(batch, format, size=SIZE), strict=True)):
        assert_same(found, wanted)
        assert_same(detections(outputs[::-1], format, size=SIZE), wanted)
        assert_same(detections(batch, format, size=SIZE, index=index), wanted)


@pytest.mark.parametrize("classes", [1, 2, 80])
@pytest.mark.parametrize("format", FORMATS)
def test_another_format_is_refused_with_the_shape_and_the_right_name(format, classes):
    outputs, _ = FORMATS[format](*scene(0, CELLS, classes))
    for wrong in FORMATS.keys() - {format}:
        with pytest.raises(infermux.BadRequestError, match=f"as {wrong}: .* fits the format {format}$") as refusal:
            detections(outputs, wrong, size=SIZE)
        assert str(list(outputs[0].shape)) in str(refusal.value)


@pytest.mark.parametrize("score,iou", [(0, 0.3), (0.04, 0.7), (0.5, 0), (0.25, 1)])
def test_nms_keeps_what_opencv_keeps(score, iou):
    for seed in range(10):
        centres, scores = scene(seed, 600, 3)
        assert_same(detections(as_yolo(centres, scores)[0], "yolo", score, iou), by_opencv(centres, scores, score, iou))


@pytest.mark.parametrize("format", ["yolo", "yolov5", "end2end"])
def test_shares_of_the_picture_become_pixels(format):
    centres, scores = scene(0, 3 * CELLS, 5)
    outputs, _ = FORMATS[format](centres / SIDES, scores)
    assert_same(detections(outputs, format, size=SIZE), FORMATS[format](centres, scores)[1])
    with pytest.raises(infermux.BadRequestError, match="give the size$"):
        detections(outputs, format)


@pytest.mark.parametrize("classes", [1, 2, 80])
def test_ultralytics_joins_the_outputs_of_rtdetr(classes):
    (logits, boxes), wanted = as_rtdetr(*scene(0, CELLS, classes))
    scores = 1 / (1 + np.exp(-logits))
    for rest in ([scores], [scores.max(axis=2, keepdims=True), scores.argmax(axis=2)[..., None]]):
        assert_same(detections(joined := np.concatenate([boxes, *rest], axis=2), "rtdetr", size=SIZE), wanted)
        with pytest.raises(infermux.BadRequestError, match="fits the format rtdetr"):
            detections(joined, "end2end", size=SIZE)
    with pytest.raises(infermux.BadRequestError, match="probabilities"):
        detections([scores, boxes], "rtdetr", size=SIZE)


@pytest.mark.parametrize(
    "format,shape,values",
    [
        ("yolo", (84, 100), {0: 100, 1: 120, 2: 20, 3: 40, 4: 0.9}),
        ("yolo", (84, 3), {0: 100, 1: 120, 2: 20, 3: 40, 4: 0.9}),
        ("yolov5", (100, 85), {0: 100, 1: 120, 2: 20, 3: 40, 4: 0.9, 5: 1}),
        ("yolov5", (1, 6), {0: 100, 1: 120, 2: 200, 3: 200, 4: 0.9, 5: 0.995}),
        ("yolov5", (CELLS, 85), {0: 20, 1: 20, 2: 10, 3: 10, 4: 0.9, 5: 1}),
        ("end2end", (20, 6), {0: 90, 1: 100, 2: 110, 3: 140, 4: 0.9}),
    ],
)
def test_one_box_among_zeros_is_found_or_else_refused(format, shape, values):
    output = np.zeros((1, *shape), "f4")
    (output[0].T if format == "yolo" else output[0])[0, list(values)] = list(values.values())
    np.testing.assert_allclose(detections(output, format, size=SIZE)[:, 4:], [[0.9, 0]], atol=0.005)
    for wrong in {"yolo", "yolov5", "end2end"} - {format}:
        with pytest.raises(infermux.BadRequestError):
            detections(output, wrong, size=SIZE)


def test_a_format_that_finds_nothing_is_not_recommended():
    centres, scores = scene(0, CELLS, 5)
    with pytest.raises(infermux.BadRequestError, match="suits yolov5, but no objects are found that way"):
        detections(np.hstack([centres, np.zeros((CELLS, 1)), scores])[None])


def test_any_type_and_strides_give_the_same():
    [output], _ = as_yolo(*scene(0, 900, 7))
    output = output.astype("f2").astype("f4")
    unaligned = np.frombuffer(b"x" + output.tobytes(), "f4", offset=1).reshape(output.shape)
    for other in (output.astype("f2"), output.astype(">f8"), np.asfortranarray(output), output[0], unaligned):
        assert_same(detections(other), detections(output), atol=0)
    assert_same(detections(np.where(output < 0.01, -1e-7, output)), detections(output), atol=0.01)
    assert detections(output * 0).shape == detections(np.zeros((1, 0, 6), "f4"), "end2end").shape == (0, 6)


@pytest.mark.parametrize("zero", [np.int8(-128), np.uint8(3)])
def test_a_quantised_output_is_read_at_its_scale(tmp_path, zero):
    text = f"(float[1, 9, 900] x) => ({zero.dtype}[1, 9, 900] y) {{ y = QuantizeLinear(x, scale, zero) }}"
    model = infermux.compile_model(from_text(tmp_path, text, weights={"scale": np.float32(0.004), "zero": zero}), "ORT")
    centres, scores = scene(0, 900, 5)
    result = model(as_yolo(centres / SIDES, scores)[0][0])
    assert_same(detections(result, size=SIZE), detections((result[0] - np.float32(zero)) * 0.004, size=SIZE))
    with pytest.raises(infermux.BadRequestError, match="scale is not known"):
        detections(result[0], size=SIZE)


def test_steps_that_round_every_score_to_nothing_are_refused(tmp_path):
    text = "(float[1, 9, 900] x) => (uint8[1, 9, 900] y) { y = QuantizeLinear(x, scale) }"
    model = infermux.compile_model(from_text(tmp_path, text, weights={"scale": np.float32(2.5)}), "ORT")
    with pytest.raises(infermux.BadRequestError, match="steps of 2.5, too coarse"):
        detections(model(as_yolo(*scene(0, 900, 5))[0][0]))


def test_boxes_are_in_the_frames_pixels_or_else_the_inputs(tmp_path):
    [output], wanted = as_yolox(*scene(0, CELLS, 3))
    path = constant_detector(tmp_path / "yolox.onnx", output)
    assert_same(detections(infermux.compile_model(path, "ORT")(np.zeros((1, 3, *SIZE), "f4")), "yolox"), wanted)
    result = infermux.compile_model(path, "ORT", preprocess="letterbox")(np.zeros((1080, 1920, 3), "u1"))
    wanted[:, :4] = np.clip((wanted[:, :4] - [0, 12, 0, 12]) * 3, 0, [1920, 1080] * 2)
    assert_same(detections(pickle.loads(pickle.dumps(result)), "yolox"), wanted, atol=0.01)


@pytest.mark.parametrize(
    "change,options,words",
    [
        (np.s_[0, 6, 500], {}, "a score would be NaN"),
        (np.s_[0, 2], {}, "a box has an edge at NaN"),
        (np.s_[:0], {"format": "yolov8"}, "choose yolo"),
        (np.s_[:0], {"score": 25}, "from 0 to 1"),
        (np.s_[:0], {"iou": float("nan")}, "from 0 to 1"),
        (np.s_[:0], {"size": 640}, "a height and a width"),
        (np.s_[:0], {"index": 1}, "no picture 1"),
    ],
)
def test_what_cannot_be_decoded_is_refused_by_name(change, options, words):
    [output], _ = as_yolo(*scene(0, 900, 5))
    output[change] = np.nan
    with pytest.raises(ValueError, match=words):
        detections(output, **options)


def test_a_classifier_is_no_detector(tmp_path):
    result = infermux.compile_model(one_node(tmp_path / "m.onnx", shape=(1, 1000)), "ORT")(np.ones((1, 1000), "f4"))
    for format in FORMATS:
        with pytest.raises(infermux.BadRequestError, match=r"float32 \[1, 1000\].*No other format"):
            detections(result, format)
