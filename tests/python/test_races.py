"""The choice among engines on the processor. No test depends on which of two close engines wins."""

import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import infermux
from tests.helpers.engines import ENGINES
from tests.helpers.models import scaling

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(1, 8)


def standings(model):
    return {device.name: device for device in model.stats().devices}


def until_decided(model, x=X, check=lambda result: None):
    """Requests keep coming while it tunes, and each is checked."""
    with ThreadPoolExecutor() as threads:
        tuning = threads.submit(model.tune, [x])
        while not tuning.done():
            check(model(x))
    tuning.result()
    return standings(model)


def times(factor, x=X):
    return lambda result: np.testing.assert_allclose(result["y"], factor * x, rtol=1e-6)


@pytest.fixture
def rivals(tmp_path):
    """`RTEN` has far less to do than `ORT`, and a factor of its own."""

    def compile_with(factor, **options):
        files = {"ORT": scaling(tmp_path / "slow.onnx", 2, burden=8), "RTEN": scaling(tmp_path / "fast.onnx", factor)}
        return infermux.compile_model(None, "MULTI:ORT,RTEN", files=files, cache_dir=tmp_path, **options)

    return compile_with


@pytest.mark.parametrize("x", [X, 0 * X], ids=["data", "a warm-up on zeroes"])
def test_a_faster_engine_that_differs_answers_nobody(rivals, caplog, x):
    with caplog.at_level(logging.WARNING), rivals(2.02) as model:
        devices = until_decided(model, x, times(2, x))
        assert {result.device for result in model.map([X] * 20)} == {"ORT"}
    assert (devices["RTEN"].race, devices["RTEN"].state, devices["RTEN"].completed) == ("differs", "idle", 0)
    assert devices["RTEN"].difference == pytest.approx(0.01, rel=1e-3)
    assert "ORT" in devices["RTEN"].idle_reason
    assert caplog.text.count("RTEN is excluded") == 1


@pytest.mark.parametrize("factor,options", [(2, {}), (2.02, {"tolerance": 0.02})])
def test_one_that_matches_wins(rivals, factor, options):
    with rivals(factor, **options) as model:
        devices = until_decided(model)
        assert (devices["RTEN"].race, devices["ORT"].race, model(X).device) == ("won", "lost", "RTEN")
        assert devices["RTEN"].race_rate > devices["ORT"].race_rate


@pytest.mark.parametrize("tolerance", [None, 0.1])
def test_a_fixed_policy_leaves_out_an_engine_that_differs_too(rivals, tolerance):
    with rivals(3, policy="round-robin", tolerance=tolerance) as model:
        while standings(model)["RTEN"].race != "differs":
            times(2)(model(X))


@pytest.mark.parametrize("tolerance", [-0.1, float("nan")])
def test_a_tolerance_is_a_share(negate, tolerance):
    with pytest.raises(infermux.BadConfigError, match="tolerance"):
        infermux.compile_model(negate, tolerance=tolerance)


def test_the_choice_is_remembered_until_anything_changes(tmp_path):
    path = scaling(tmp_path / "model.onnx", 2)

    def is_recalled(finish=False, **options):
        with infermux.compile_model(path, "MULTI:ORT,RTEN", cache_dir=tmp_path, **options) as model:
            was_decided = any(device.race == "won" for device in model.stats().devices)
            if finish:
                until_decided(model)
            return was_decided

    assert [is_recalled(finish=True), is_recalled(finish=True)] == [False, True]
    (record,) = (tmp_path / "choices").iterdir()
    whole = record.read_bytes()
    for damaged in [b"", whole[:-9], whole.replace(b'"size":8', b'"size":9'), b"\xff" * 99]:
        record.write_bytes(damaged)
        assert not is_recalled()
    assert [is_recalled(finish=True), is_recalled()] == [False, True]
    assert not is_recalled(hint="latency")
    scaling(path, 3)
    assert not is_recalled()


def test_a_standby_gets_the_same_weights_though_the_file_is_replaced(tmp_path):
    path = scaling(tmp_path / "model.onnx", 2)
    with infermux.compile_model(path, "MULTI:ORT,RTEN", cache_dir=tmp_path) as model:
        # Retrained weights are of the same length, and a reproducible build gives every file one date.
        new, old = scaling(tmp_path / "new.onnx", 3), path.stat()
        os.utime(new, ns=(old.st_atime_ns, old.st_mtime_ns))
        new.replace(path)
        model.pause("ORT")
        result = model(X)
        assert result.device == "RTEN"
        times(2)(result)


def test_a_rare_shape_is_answered_while_engines_are_tried_for_the_usual_one(python, tmp_path):
    script = f"""
        import json, threading
        model = infermux.compile_model({str(scaling(tmp_path / "model.onnx", 2, burden=1))!r}, "MULTI")
        tuner = threading.Thread(target=model.tune, args=([x],))
        tuner.start()
        while tuner.is_alive():
            inputs = [np.random.rand(3 if tag == 7 else 1, 8).astype(np.float32) for tag in range(50)]
            assert all(np.array_equal(result["y"], 2 * x) for x, result in zip(inputs, model.map(inputs), strict=True))
        print(json.dumps([(device.name, device.difference) for device in model.stats().devices]))
    """
    differences = json.loads(python(script, XDG_CACHE_HOME=tmp_path, **ENGINES).stdout)
    assert differences == [["ORT", None], ["OPENVINO", 0], ["RTEN", None]]


def test_a_match_with_other_hardware_holds_only_for_the_same_file_there(tmp_path, profile):
    path = scaling(tmp_path / "model.onnx", 2)
    options = {"simulate": profile({"GPU.0": 5}), "tolerance": 0.01, "cache_dir": tmp_path}
    for factor, races in [(2, {"won", "lost"}), (3, {"differs"})]:
        files = {"GPU": scaling(tmp_path / "gpu.onnx", factor)}
        with infermux.compile_model(path, "MULTI:GPU,ORT,RTEN", files=files, **options) as model:
            assert until_decided(model, X, times(factor))["ORT"].race in races
