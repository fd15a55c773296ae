"""Inputs as people save them, bad ones, and results."""

import json
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.helpers.command import command, evaluate, infermux, json_lines, refusal
from tests.helpers.models import from_text, one_node
from tests.helpers.paths import PHOTOS


def through(tmp_path, model, path, *options):
    infermux("run", "-m", model, "-i", path, "-o", tmp_path / "out", *options)
    return np.load(tmp_path / "out" / f"{path.stem}.npz")["y"]


def error_for(model, path, *options):
    (line,) = json_lines("run", "-m", model, "-i", path, *options, status=1)
    return line["error"]


@pytest.mark.parametrize("dtype,wider", [("float32", "float64"), ("int32", "int64")])
def test_arrays_as_numpy_saves_them_give_the_same_result(tmp_path, dtype, wider):
    model, value = (
        one_node(tmp_path / "m.onnx", dtype=dtype, shape=[1, 2, 3, 4]),
        np.arange(-5, 19).reshape(1, 2, 3, 4).astype(dtype),
    )
    awkward = np.asfortranarray(value[0].astype(np.dtype(wider).newbyteorder(">")))
    for saved in [
        value,
        np.asfortranarray(value),
        value.astype(value.dtype.newbyteorder(">")),
        value.astype(wider),
        value[0],
        awkward,
    ]:
        np.save(tmp_path / "a.npy", saved)
        np.savez_compressed(tmp_path / "b.npz", x=saved)
        for name in ["a.npy", "b.npz"]:
            np.testing.assert_array_equal(through(tmp_path, model, tmp_path / name), value, strict=True)


@pytest.mark.parametrize(
    "dtype,saved,expected",
    [
        ("f4", np.zeros((8, 1), "f4"), 'input "x" has shape [8, 1], but m.onnx takes [1, 8]'),
        ("i4", np.full((1, 8), 0.5), 'input "x" has type float64, but m.onnx takes int32'),
        ("f4", np.zeros((1, 8), "u1"), "has type uint8, but m.onnx takes float32"),
        ("i4", np.full((1, 8), 1 << 31), "the value 2147483648 does not fit"),
        ("u1", np.full((1, 8), -1), "the value -1 does not fit"),
        ("f4", np.full((1, 8), 1e300), "the value 1e300 does not fit"),
        ("f4", np.zeros((1, 8), complex), "complex"),
        ("f4", np.array([{}] * 8), "pickled"),
    ],
)
def test_what_would_change_a_value_is_refused(tmp_path, dtype, saved, expected):
    np.save(tmp_path / "a.npy", saved)
    assert expected in error_for(one_node(tmp_path / "m.onnx", dtype=dtype), tmp_path / "a.npy")


def test_a_wrong_key_is_refused_with_the_right_one(tmp_path, identity):
    np.savez(tmp_path / "a.npz", image=np.zeros((1, 8)))
    assert error_for(identity, tmp_path / "a.npz") == 'it has the keys ["image"], but identity.onnx takes "x"'


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    model = one_node(tmp_path / "m.onnx", shape=[1, 3, None, None])
    for side, expected in [(10**6, "limit of 4 GiB"), (2**40, "limit of 4 GiB"), (10**4, "not a whole .npy file")]:
        with open(tmp_path / "a.npy", "wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (1, 3, side, side)}
            )
        assert expected in error_for(model, tmp_path / "a.npy")
    png = bytearray((PHOTOS / "chelsea.png").read_bytes())
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    assert "128 megapixels" in error_for(model, tmp_path / "a.png", "--preprocess", "unit")


def test_a_bad_file_costs_only_itself(tmp_path):
    model, folder = one_node(tmp_path / "m.onnx", shape=[1, 3, 8, 8]), tmp_path / "in"
    folder.mkdir()
    (folder / "a.png").write_bytes((PHOTOS / "chelsea.png").read_bytes()[:20_000])
    (folder / "b.png").write_bytes((PHOTOS / "chelsea.png").read_bytes())
    (folder / "c.jpg").write_bytes((PHOTOS / "rocket.jpg").read_bytes()[:50_000])
    (folder / "d.npy").touch()
    np.savez(folder / "e.npz", x=np.ones((3, 8, 8), "f4"))
    (folder / "e.npz").write_bytes((folder / "e.npz").read_bytes().replace(b"\x80\x3f", b"\x80\x40", 1))
    lines = json_lines(
        "run", "-m", model, "-i", folder, "gone.png", "--preprocess", "unit", "-o", tmp_path / "out", status=1
    )
    expected = ["not a whole PNG", "", "not a whole JPEG", "empty", "damaged", "No such file"]
    assert [part in line.get("error", "") for part, line in zip(expected, lines, strict=True)] == [True] * 6
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.npz"]


def test_images_are_fitted_to_the_size_and_layout(tmp_path):
    Image.new("RGB", (40, 20), (255, 51, 0)).save(tmp_path / "a.png")

    def fitted(shape, *options, dtype="f4"):
        return through(tmp_path, one_node(tmp_path / "m.onnx", dtype=dtype, shape=shape), tmp_path / "a.png", *options)

    assert fitted([1, 4, 6, 3], dtype="u1").tolist() == [[[[255, 51, 0]] * 6] * 4]
    assert fitted(["n", 3, "h", "w"], "--preprocess", "raw").shape == (1, 3, 20, 40)
    np.testing.assert_allclose(fitted([3, 4, 6], "--preprocess", "unit")[:, 0, 0], [1, 0.2, 0])
    np.testing.assert_allclose(
        fitted([1, 3, 8, 8], "--preprocess", "letterbox")[0, 1, :, 0] * 255, [114] * 2 + [51] * 4 + [114] * 2, 1e-6
    )
    assert "imagenet, letterbox, unit or raw" in refusal("run", "-m", tmp_path / "m.onnx", "-i", tmp_path / "a.png")


def test_imagenet_preprocessing_is_that_of_pillow(tmp_path):
    scaled = Image.open(PHOTOS / "coffee.png").resize((384, 256), Image.Resampling.BILINEAR).crop((80, 16, 304, 240))
    expected = (np.asarray(scaled) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    model = one_node(tmp_path / "m.onnx", shape=[1, 224, 224, 3])
    np.testing.assert_allclose(
        through(tmp_path, model, PHOTOS / "coffee.png", "--preprocess", "imagenet")[0], expected, atol=0.02
    )


def test_results_that_would_clash_are_refused_before_any_work(tmp_path, identity, array):
    np.savez(tmp_path / "x.npz", x=np.load(array))
    assert "would both be written" in refusal("run", "-m", identity, "-i", tmp_path, "-o", tmp_path / "out")
    for folder in [tmp_path, tmp_path / "new" / ".."]:
        assert "would replace the input" in refusal("run", "-m", identity, "-i", tmp_path / "x.npz", "-o", folder)
    assert not (tmp_path / "out").exists()


def test_labels_give_probabilities_and_must_fit(tmp_path, identity, array):
    (tmp_path / "labels.txt").write_text("".join(f"é{index}\r\n" for index in range(8)), encoding="utf-16")
    arguments = ["run", "-m", identity, "-i", array, "--labels", tmp_path / "labels.txt"]
    assert json_lines(*arguments)[0]["top"][0] == {"index": 7, "label": "é7", "score": 0.63233}
    np.save(array, np.eye(8, dtype="f4")[:1])
    assert json_lines(*arguments)[0]["top"][0]["score"] == 1, "probabilities are left as they are"
    (tmp_path / "labels.txt").write_text("one\ntwo\n")
    assert "has 2 labels" in refusal(*arguments)


@pytest.mark.parametrize(
    "scores,flags,best,warning",
    [
        ([0.98, 0.9, 0.1], [], 0.98, "treated as probabilities"),
        ([0.53, 0.2, 0], [], 0.53, "treated as probabilities"),
        ([1, 0, 0], ["--scores", "logits"], 0.57612, ""),
        ([7, 2, 1], ["--scores", "probabilities"], 7, ""),
    ],
)
def test_scores_that_may_be_probabilities_get_no_softmax_unless_told(tmp_path, scores, flags, best, warning):
    (tmp_path / "labels.txt").write_text("a\nb\nc\n")
    np.save(tmp_path / "x.npy", np.float32(scores))
    model = one_node(tmp_path / "m.onnx", shape=[1, 3])
    done = infermux("run", "-m", model, "-i", tmp_path / "x.npy", "--labels", tmp_path / "labels.txt", "--json", *flags)
    assert json.loads(done.stdout)["top"][0]["score"] == best
    assert warning in done.stderr and bool(warning) == bool(done.stderr)


@pytest.mark.parametrize(
    "kind,zero,step,first",
    [("int8", -128, 1 / 256, "Softmax"), ("uint8", 0, 1 / 256, "Softmax"), ("int8", 9, 0.125, "Identity")],
)
def test_quantised_scores_are_read_at_their_scale(tmp_path, kind, zero, step, first):
    graph = f"""(float[1, 3] x) => ({kind}[1, 3] y) <float step = {{{step}}}, {kind} zero = {{{zero}}}> {{
        scores = {first}(x) levels = QuantizeLinear(scores, step, zero) y = Flatten(levels) }}"""
    (tmp_path / "labels.txt").write_text("a\nb\nc\n")
    np.save(tmp_path / "x.npy", np.float32([2, 1, 0]))
    arguments = ["-m", from_text(tmp_path, graph), "-d", "ORT", "-i", tmp_path / "x.npy"]
    (line,) = json_lines("run", *arguments, "--labels", tmp_path / "labels.txt")
    np.testing.assert_allclose([entry["score"] for entry in line["top"]], [0.665, 0.245, 0.09], atol=0.004)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
@pytest.mark.parametrize(
    "dtype,flags,white",
    [("f4", ["--preprocess", "unit"], 1), ("f4", ["--preprocess", "levels"], 65535), ("u2", [], 65535)],
)
def test_an_image_of_16_bits_keeps_them(tmp_path, suffix, dtype, flags, white):
    levels = np.uint16([[1, 257, 300], [4095, 40000, 65535]])
    Image.fromarray(levels).save(path := tmp_path / f"deep.{suffix}")
    got = through(tmp_path, one_node(tmp_path / "m.onnx", dtype=dtype, shape=[1, 1, 2, 3]), path, *flags)
    np.testing.assert_allclose(got[0, 0], levels / 65535 * white, rtol=1e-6)


@pytest.mark.parametrize("shape,order", [(["n", "c", "h", "w"], (2, 0, 1)), (["n", "h", "w", "channels"], (0, 1, 2))])
def test_an_image_fits_an_input_whose_channels_are_open(tmp_path, shape, order):
    pixels = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    got = through(tmp_path, one_node(tmp_path / "m.onnx", dtype="u1", shape=shape), tmp_path / "a.png")
    np.testing.assert_array_equal(got, pixels.transpose(order)[None], strict=True)


def test_past_a_limit_on_file_size_one_line_is_said_and_nothing_is_left(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 100_000), "f4"))
    run = command("run", "-m", one_node(tmp_path / "m.onnx", shape=[1, "n"]), "-i", "x.npy", "-o", "out")
    done = subprocess.run(["prlimit", "--fsize=5000", *run], capture_output=True, text=True, cwd=tmp_path)
    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 1 and "cannot write out/x.npz: File too large" in line
    assert list((tmp_path / "out").iterdir()) == []


def test_a_string_may_be_longer_than_65535_characters(tmp_path):
    text = np.array(["é" * 70_000])
    model = one_node(tmp_path / "m.onnx", dtype=str, shape=(1,))
    assert evaluate(tmp_path, model, {"x": text}, "ORT")["y"].tolist() == text.tolist()
