"""`tune`, lower precisions, other files of a model, and the budget. No test depends on a close race."""

import logging
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

import infermux
from tests.helpers.models import from_text, save_model, scaling, tensor
from tests.helpers.paths import ROOT
from tests.helpers.waiting import PATIENCE

SAMPLES = [np.linspace(-1, 1, 8, dtype=np.float32).reshape(1, 8) + shift for shift in range(6)]
PHOTOS = list(np.random.default_rng(0).random((8, 1, 3, 16, 16), np.float32))


@pytest.fixture
def slow(tmp_path):
    return scaling(tmp_path / "slow.onnx", 2, burden=8)


@pytest.fixture
def compile_with(slow, tmp_path):
    def compile_with(*factors, model=slow, **options):
        files = [scaling(tmp_path / f"by-{factor}.onnx", factor) for factor in factors]
        return infermux.compile_model(model, "ORT", alternatives=files, cache_dir=tmp_path, **options)

    return compile_with


@pytest.fixture
def detector(tmp_path):
    """Its output holds boxes of hundreds of pixels beside scores below 1, as YOLO's does."""
    random = np.random.default_rng(1)
    nodes = [
        helper.make_node("Conv", ["x", "first"], ["features"]),
        helper.make_node("Conv", ["features", "second"], ["raw"]),
        helper.make_node("Sigmoid", ["raw"], ["scores"]),
        helper.make_node("Mul", ["scores", "pixels"], ["boxes"]),
        helper.make_node("Concat", ["boxes", "scores"], ["y"], axis=1),
    ]
    weights = {
        name: random.normal(0, 0.2, shape).astype("f4")
        for name, shape in [("first", (8, 3, 3, 3)), ("second", (4, 8, 1, 1))]
    }
    ports = [tensor("x", np.float32, [1, 3, 16, 16])], [tensor("y", np.float32, [1, 8, 14, 14])]
    return save_model(tmp_path / "detector.onnx", nodes, *ports, weights | {"pixels": np.float32(640)})


def factor_of(model):
    return round(float(model(SAMPLES[3])["y"][0, 0] / SAMPLES[3][0, 0]), 3)


def test_tuning_again_does_not_wait_for_a_file_that_cannot_be_reopened(tmp_path):
    """Its weights are in more files than a model holds open."""
    steps = " ".join(f"x{step + 1} = Add(x{step}, w{step})" for step in range(20))
    weights = {f"w{step}": np.ones(8, "f4") for step in range(20)}
    path = from_text(tmp_path, f"(float[1, 8] x0) => (float[1, 8] x20) {{ {steps} }}", weights=weights)
    apart = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(onnx.load(path), tmp_path / "apart.onnx", **apart)
    model = infermux.compile_model(path, "ORT(1)", alternatives=[tmp_path / "apart.onnx"], cache_dir=tmp_path / "cache")
    with ThreadPoolExecutor(1) as thread, model:
        for _ in range(2):
            assert thread.submit(model.tune, np.random.default_rng(0).random((12, 1, 8), "f4")).result(PATIENCE)


def test_the_fastest_file_within_the_tolerance_is_chosen_and_the_table_says_why_not_the_others(compile_with, capsys):
    with compile_with(2.2, 2.02) as model:
        assert factor_of(model) == 2
        own, wrong, near = table = model.tune(iter(SAMPLES), progress=True)
        assert factor_of(model) == 2.02 and "by-2.02.onnx" in model.stats().devices[0].notes
    assert [own.outcome, wrong.outcome, near.outcome] == ["slower", "beyond the tolerance of 0.02", "chosen"]
    # The wrong file is dropped at once, perhaps on a sample that is smaller than the outputs usually are.
    assert 0.02 < wrong.difference < 0.101 and near.difference == pytest.approx(0.01, rel=0.01)
    assert near.rate > 2 * own.rate and (near.precision, near.source) == ("fp32", "by-2.02.onnx")
    assert str(table).splitlines()[2].split()[:3] == ["ORT", "by-2.2.onnx", "fp32"] and "\r" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("hint", "batching", "is_flat"),
    [("throughput", False, False), ("throughput", True, False), ("latency", False, True)],
)
def test_a_file_that_is_wrong_on_one_row_of_one_sample_is_not_chosen(hint, batching, is_flat, tmp_path, monkeypatch):
    """The convolution has every second sample calibrate. On the odd one, the right answer may be all zeroes."""
    ports = [tensor("x", np.float32, ["n", 1, 8, 8])], [tensor("y", np.float32, ["n", 1, 8, 8])]
    nodes = [helper.make_node("Conv", ["x", "one"], ["same"]), helper.make_node("Relu", ["same"], ["y"])]
    right = save_model(tmp_path / "right.onnx", nodes, *ports, {"one": np.ones((1, 1, 1, 1), np.float32)})
    wrong = save_model(tmp_path / "wrong.onnx", [helper.make_node("Abs", ["x"], ["y"])], *ports)
    samples = np.random.default_rng(2).random((12, 3, 1, 8, 8), np.float32)
    samples[5, 0 if is_flat else 2 :] *= -1
    monkeypatch.setenv("INFERMUX_PYTHON", "/no/python")
    options = {"precision": "auto", "hint": hint, "batching": batching, "cache_dir": tmp_path}
    with infermux.compile_model(right, "ORT", alternatives=[wrong], **options) as model:
        alternative = model.tune(samples)[1]
    assert (alternative.outcome, alternative.rate) == ("beyond the tolerance of 0.02", None)


def test_an_alternative_that_is_another_model_is_warned_of(negate, detector, tmp_path, caplog):
    with infermux.compile_model(negate, "ORT(1)", alternatives=[detector], cache_dir=tmp_path) as model:
        model.tune(SAMPLES)
    assert "an alternative model file is skipped" in caplog.text and "detector.onnx" in caplog.text


def test_a_service_starts_on_the_winner_though_the_model_has_moved_or_comes_as_bytes(
    compile_with, slow, tmp_path, caplog
):
    with compile_with(2.02, tune=False) as model:
        assert {factor_of(model) for _ in range(100)} == {2}
        model.tune(SAMPLES)
    moved = shutil.move(slow, tmp_path / "moved.onnx")
    caplog.clear()
    for source in [moved, moved.read_bytes()]:
        with compile_with(2.02, model=source, tune=False) as model:
            assert (factor_of(model), model.stats().devices[0].race) == (2.02, "won")
    assert "no choice is remembered" not in caplog.text
    for changed in [{"tolerance": 0.005}, {"model": scaling(moved, 2.001, burden=8)}]:
        with compile_with(2.02, **{"model": moved, "tune": False} | changed) as model:
            assert factor_of(model) < 2.01
    assert caplog.text.count("no choice is remembered") == 2


def test_models_that_differ_in_one_weight_of_a_large_file_each_keep_their_own_choice(compile_with, tmp_path):
    def padded(factor):
        return scaling(tmp_path / "large.onnx", factor, burden=8, padding=1 << 20)

    for factor in [2, 3]:
        with compile_with(2.02, 3.03, model=padded(factor)) as model:
            model.tune(SAMPLES)
    for factor, served in [(2, 2.02), (3, 3.03), (4, 4)]:
        with compile_with(2.02, 3.03, model=padded(factor), tune=False) as model:
            assert factor_of(model) == served


def test_a_short_program_compiles_nothing_else_and_leaves_what_it_earned(slow, tmp_path):
    events = []
    with infermux.compile_model(slow, "MULTI:ORT,RTEN", cache_dir=tmp_path, on_event=events.append) as model:
        while model.stats().devices[0].busy < 0.15:
            model(SAMPLES[0])
    (record,) = (tmp_path / "choices").iterdir()
    assert {event.device for event in events} == {"ORT"} and '"savings_ms":0,' not in record.read_text()


def test_the_built_in_engine_competes_only_if_it_is_named(negate, tmp_path):
    for devices, is_timed in [("MULTI", False), ("MULTI:CPU", False), ("MULTI:CPU,RTEN", True)]:
        with infermux.compile_model(negate, devices, cache_dir=tmp_path) as model:
            (rten,) = (trial for trial in model.tune(SAMPLES) if trial.device == "RTEN")
            assert (rten.rate is not None) == is_timed


def test_int8_is_calibrated_on_the_samples(detector, tmp_path):
    options = {"precision": "auto", "tolerance": 0.05, "cache_dir": tmp_path}
    with infermux.compile_model(detector, "ORT", **options) as model:
        right = model(PHOTOS[0])
        own, quantised = model.tune(PHOTOS)
    assert (right.precision, own.precision, quantised.precision) == ("fp32", "fp32", "int8")
    assert 0 < quantised.difference < 0.05 and quantised.rate > 0


def test_the_quantiser_keeps_small_scores_beside_large_boxes(detector, tmp_path):
    samples = b"".join(b"float32 1 3 16 16\n" + photo.tobytes() for photo in PHOTOS)
    arguments = ["int8-static", "reduce-range", detector, tmp_path / "int8.onnx"]
    subprocess.run(
        [sys.executable, ROOT / "frontends/rust/src/convert.py", *arguments],
        input=samples,
        check=True,
        capture_output=True,
    )
    right, ours = (infermux.compile_model(path, "ORT")(PHOTOS[0]) for path in (detector, tmp_path / "int8.onnx"))
    assert ours.precision == "int8" and np.abs(ours[0] - right[0])[0, 4:].max() < 0.03


def test_the_quantiser_ends_and_leaves_no_weights_behind_when_the_application_dies(detector, tmp_path):
    (folder := tmp_path / "private").mkdir()
    script = [sys.executable, ROOT / "frontends/rust/src/convert.py", "int8-static", "reduce-range"]
    with subprocess.Popen(
        [*script, detector, folder / "int8.onnx"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.close()
        assert (child.wait(60), folder.exists()) == (1, False)


def test_a_gpu_with_no_setting_for_fp16_is_given_a_converted_file(detector, profile, tmp_path):
    options = {"precision": "auto", "cache_dir": tmp_path, "simulate": profile({"GPU.0": 0.2})}
    with infermux.compile_model(detector, "GPU", **options) as model:
        _, half = model.tune(PHOTOS)
    assert (half.source, half.precision, half.simulated) == ("detector.onnx converted to fp16", "fp16", True)
    assert half.difference < 0.01 and half.rate > 0


@pytest.mark.parametrize("source", ["file", "pruned", "bytes"])
def test_a_converted_winner_is_kept_for_the_next_start_unless_its_file_is_damaged(source, tmp_path, monkeypatch):
    """The stand-in for Python writes a file that is sure to win."""
    slow, fast = scaling(tmp_path / "slow.onnx", 2, burden=8), scaling(tmp_path / "fast.onnx", 2.02)
    (python := tmp_path / "python").write_text(f'#!/bin/sh\ncp {fast} "$6"\n')
    python.chmod(0o755)
    slow.chmod(0o600)
    monkeypatch.setenv("INFERMUX_PYTHON", str(python))
    options = {"precision": "auto", "cache_dir": tmp_path, "tune": False, "outputs": ["y"] * (source == "pruned")}
    slow = slow.read_bytes() if source == "bytes" else slow
    with infermux.compile_model(slow, "ORT", **options) as model:
        model.tune(SAMPLES)
    python.unlink()
    (kept,) = (tmp_path / "choices").glob("*.onnx")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    for factor in [2.02, 2]:
        with infermux.compile_model(slow, "ORT", **options) as model:
            assert factor_of(model) == factor
        scaling(kept, 5)


def test_without_python_it_says_so_and_tries_the_rest(compile_with, monkeypatch, caplog):
    monkeypatch.setenv("INFERMUX_PYTHON", "/no/python")
    with caplog.at_level(logging.WARNING), compile_with(2.02, precision="auto") as model:
        _, near, quantised = model.tune(SAMPLES)
    assert near.chosen and quantised.outcome.startswith("skipped: cannot run /no/python")
    assert caplog.text.count("pip install onnx onnxruntime") == 1


def test_one_sample_cannot_both_calibrate_and_verify(detector, tmp_path):
    with infermux.compile_model(detector, "ORT", precision="auto", cache_dir=tmp_path) as model:
        assert "two different requests" in model.tune([PHOTOS[0]] * 4)[1].outcome


def test_mistakes_are_named(compile_with, slow, tmp_path):
    with pytest.raises(infermux.BadModelError, match="missing.onnx"):
        infermux.compile_model(slow, alternatives=[tmp_path / "missing.onnx"])
    with pytest.raises(infermux.BadConfigError, match="full or auto"):
        infermux.compile_model(slow, precision="int8")
    with compile_with(2.02) as model:
        with pytest.raises(infermux.BadRequestError, match="at least one sample"):
            model.tune([])
        with pytest.raises(infermux.BadRequestError, match="shape"):
            model.tune([np.zeros((1, 9), np.float32)])
        model.pause("ORT")
        with pytest.raises(infermux.BadConfigError, match="paused"):
            model.tune(SAMPLES)


def test_an_unchanged_program_finds_what_was_tuned(slow, tmp_path, python):
    script = f"""
        with infermux.compile_model({str(slow)!r}, tolerance=0.5) as model:
            model.tune([x])
        import onnxruntime
        session = infermux.InferenceSession({str(slow)!r}, onnxruntime.SessionOptions())
        print(session.model.stats().devices[0].race)
    """
    variables = {"INFERMUX_TUNE": 0, "INFERMUX_TOLERANCE": 0.5, "INFERMUX_PRECISION": "full"}
    assert python(script, XDG_CACHE_HOME=tmp_path, INFERMUX_ENGINE_PATH="", **variables).stdout == "won\n"
