import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.helpers.command import CLASSIFY, infermux, json_lines
from tests.helpers.paths import BUILD, CAT_AND_COFFEE, MODELS, PHOTOS, PROFILES
from tests.helpers.reference import reference


def test_the_demo_names_the_cat_and_the_espresso():
    lines = json_lines("run", *CLASSIFY, "-d", "MULTI:ORT,RTEN", "-i", *CAT_AND_COFFEE)
    assert [(line["top"][0]["index"], line["top"][0]["label"]) for line in lines] == [
        (285, "Egyptian cat"),
        (967, "espresso"),
    ]
    assert all(line["device"] in ("ORT", "RTEN") and line["copied_bytes"] == 0 for line in lines)


def test_so_does_the_engine_loaded_from_a_library_under_another_name(tmp_path):
    (tmp_path / "libanything.so").symlink_to(BUILD / "libtest_plugin_renamed.so")
    arguments = [
        "-d",
        "MULTI:ALT,RTEN",
        "--strict",
        "--policy",
        "round-robin",
        "-i",
        *CAT_AND_COFFEE,
        PHOTOS / "coffee.png",
    ]
    lines = json_lines("run", *CLASSIFY, *arguments, env={"INFERMUX_PLUGIN_PATH": str(tmp_path)})
    assert [(line["device"], line["top"][0]["index"]) for line in lines] == [("ALT", 285), ("RTEN", 967), ("ALT", 967)]


def feeds(name):
    random = np.random.default_rng(0)
    if name == "resnet18":
        return [{"input": random.normal(size=(1, 3, 224, 224)).astype(np.float32)} for _ in range(4)]
    sentences = [random.integers(1000, 20000, shape) for shape in [(1, 7), (3, 20), (1, 128), (2, 1)]]
    return [{"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids} for ids in sentences]


@pytest.mark.parametrize("devices", ["RTEN", "ORT", "MULTI:ORT,RTEN"])
@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_results_agree_with_onnxruntime(tmp_path, name, devices):
    model = MODELS / f"{name}.onnx"
    for index, feed in enumerate(feeds(name)):
        np.savez(tmp_path / f"{index}.npz", **feed)
    options = ["--strict", "--policy", "round-robin", "-o", tmp_path / "out"]
    lines = json_lines("run", "-m", model, "-d", devices, "-i", tmp_path, *options)
    assert {line["device"] for line in lines} == set(devices.removeprefix("MULTI:").split(","))
    for index, feed in enumerate(feeds(name)):
        saved = np.load(tmp_path / "out" / f"{index}.npz")
        for output, expected in reference(model, feed).items():
            np.testing.assert_allclose(saved[output], expected, atol=1e-3, rtol=0, strict=True)


def test_photos_as_cameras_and_editors_save_them(tmp_path):
    cat = Image.open(PHOTOS / "chelsea.png")
    rotated = Image.Exif()
    rotated[0x0112] = 6
    cat.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.JPG", exif=rotated, quality=95)
    cat.convert("CMYK").save(tmp_path / "cmyk.jpeg", quality=95)
    cat.save(tmp_path / "progressive.jpg", progressive=True, quality=95)
    cat.convert("RGBA").save(tmp_path / "alpha.PNG")
    cat.quantize().save(tmp_path / "palette.png")
    cat.convert("L").save(tmp_path / "grey.png")
    Image.fromarray(np.asarray(cat.convert("L")).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    cat.save(tmp_path / "really a webp.png", format="WEBP", lossless=True)
    (tmp_path / "._alpha.PNG").write_bytes(b"a resource fork")
    (tmp_path / "notes.txt").write_text("unrelated")
    lines = json_lines("run", *CLASSIFY, "-d", "ORT", "-i", tmp_path)
    assert [line["top"][0]["index"] for line in lines] == [285] * 8


def sample(name, *arguments, env=None):
    return subprocess.run([BUILD / name, *arguments], capture_output=True, text=True, check=True, env=env).stdout


def test_the_samples(identity):
    jetson, machine = "MULTI:GPU,DLA0,DLA1", {"INFERMUX_SIMULATE": PROFILES / "unequal.toml"}
    assert "DLA.1   active (simulated), 2 workers" in sample("hello_query_device", jetson, identity, env=machine)
    assert "30 frames in" in sample("async_pipeline", jetson, identity, "30", env=machine)
    cameras = sample("four_cameras", jetson, identity, "20", "0.5", env=machine)
    assert "camera 3:" in cameras and "0 bytes copied" in cameras
    both = sample("cameras_and_background", jetson, identity, identity, "20", "0.3", env=machine)
    assert "the cameras' latency" in both and f"{identity.name}#2" in both and "(simulated)" in both
    lines = sample("classify", "MULTI:GPU,ORT", MODELS / "resnet18.onnx", MODELS / "labels.txt", *CAT_AND_COFFEE)
    assert "Egyptian cat, on ORT, 0 bytes" in lines and "espresso, on ORT" in lines


def test_inspect_gives_dynamic_dimensions_by_name():
    (report,) = json_lines("inspect", "-m", MODELS / "minilm.onnx")
    assert report["inputs"][0] == {"name": "input_ids", "dtype": "int64", "shape": ["batch_size", "sequence_length"]}
    assert [(device["name"], device["usable"]) for device in report["devices"]] == [("ORT", True), ("RTEN", True)]
    assert "-data_shape" in infermux("bench", "-m", MODELS / "minilm.onnx", "-d", "ORT", status=2).stderr
