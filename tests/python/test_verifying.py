"""Mock devices that are wrong, and right ones that only look so. Timing is tested on the virtual clock."""

import itertools
import logging

import numpy as np
import pytest
from onnx import helper

import infermux
from tests.helpers.models import from_text, one_node, save_model, tensor
from tests.helpers.paths import ROOT
from tests.helpers.plugins import build_plugin
from tests.helpers.waiting import wait_until

random = np.random.default_rng(0)


@pytest.fixture(scope="module")
def liars(tmp_path_factory):
    """Compiles Relu for each device's settings. With `suffix`, the processor cannot read the file."""
    folder = tmp_path_factory.mktemp("liars")
    core = infermux.Core(plugin_paths=[build_plugin(ROOT / "tests/plugins/liar.c", folder)])
    one_node(folder / "relu.onnx", "Relu", shape=["n"])
    from_text(folder, "(float[n] x) => (float[n] y) <float16 w = {1}> { y = Relu(x) }").rename(folder / "relu.half")
    (folder / "relu.engine").write_text("not ONNX")

    def compile_on(settings, suffix="onnx", **options):
        devices = "MULTI:" + ",".join(settings)
        return core.compile_model(folder / f"relu.{suffix}", devices, settings, strict=True, **options)

    return compile_on


def wrong_answers(model, lengths=(16,), rtol=1e-6):
    """Of 24 requests. A named error is not a wrong answer."""
    inputs = [random.random(length, np.float32) for length in itertools.islice(itertools.cycle(lengths), 24)]
    pairs = zip(inputs, model.map(inputs, return_exceptions=True), strict=True)
    return sum(not isinstance(got, infermux.Error) and not np.allclose(got[0], x, rtol) for x, got in pairs)


def left_out(model):
    return [device.name for device in model.stats().devices if device.race == "differs"]


@pytest.mark.parametrize(("policy", "rubbish"), [("adaptive", "12345"), ("priority", "nan"), ("round-robin", "0")])
def test_devices_that_are_wrong_from_the_start_answer_nobody_though_they_agree(liars, caplog, policy, rubbish):
    events, wrong, counts = [], {"wrong_after": 0, "rubbish": rubbish}, []
    settings = {"LIAR.0": {}, "LIAR.1": wrong, "LIAR.2": wrong}
    with caplog.at_level(logging.WARNING), liars(settings, policy=policy, on_event=events.append) as model:
        wait_until(lambda: len(left_out(model)) == 2, lambda: counts.append(wrong_answers(model)))
        device = model.stats().devices[1]
        request = model.request("LIAR.1")
        request.set_input(0, np.ones(4, np.float32))
        assert request.start().wait().device == "LIAR.1"
    assert not any(counts) and (device.state, device.completed) == ("idle", 0) and "LIAR.0" in device.idle_reason
    assert caplog.text.count("LIAR.1 is excluded: on relu.onnx, its answers") == 1
    assert sorted(event.device for event in events if event.change == "quarantined") == ["LIAR.1", "LIAR.2"]


@pytest.mark.parametrize(
    ("fault", "suffix"),
    [({"wrong_after": 0}, "onnx"), ({"wrong_longer": 50}, "onnx"), ({"wrong_after": 40}, "engine")],
    ids=["from the start", "on one size", "later, with no third"],
)
def test_a_first_device_that_is_wrong_is_the_one_left_out(liars, fault, suffix):
    with liars({"LIAR.0": fault, "LIAR.1": {}}, suffix, policy="round-robin") as model:
        wait_until(lambda: left_out(model), lambda: wrong_answers(model, [16, 16, 99]))
        assert (left_out(model), wrong_answers(model, [16, 99])) == (["LIAR.0"], 0)


def test_a_device_that_recovers_is_taken_back(liars):
    with liars({"LIAR.0": {}, "LIAR.1": {"wrong_after": 0, "wrong_until": 2}}, policy="round-robin") as model:
        counts = []
        wait_until(lambda: model.stats().devices[1].completed, lambda: counts.append(wrong_answers(model)))
        assert not any(counts) and not left_out(model)


@pytest.mark.parametrize("first", [np.zeros(0, np.float32), -np.arange(16, dtype=np.float32)], ids=["empty", "flat"])
def test_an_answer_that_says_nothing_admits_nobody(liars, first):
    with liars({"LIAR.0": {}, "LIAR.1": {"wrong_after": 0, "rubbish": 0}}, policy="round-robin") as model:
        model(first)
        counts = []
        wait_until(lambda: left_out(model), lambda: counts.append(wrong_answers(model)))
        assert not any(counts)


def test_a_standby_is_checked_before_it_takes_what_the_first_refuses(liars):
    with liars({"ONE.0": {"refuse_longer": 100}, "TWO.0": {"wrong_after": 0}}) as model:
        model(np.arange(4, dtype=np.float32))
        assert wrong_answers(model, [200]) == 0


def test_a_first_device_that_varies_in_its_last_bits_excuses_only_as_much(liars):
    settings = {"LIAR.0": {"wobble": 1e-5}, "LIAR.1": {"wrong_after": 0}, "LIAR.2": {}}
    with liars(settings, tolerance=0, policy="round-robin") as model:
        counts = []
        is_settled = lambda: left_out(model) and model.stats().devices[2].completed  # noqa: E731
        wait_until(is_settled, lambda: counts.append(wrong_answers(model, rtol=1e-4)))
        assert not any(counts) and left_out(model) == ["LIAR.1"]


def test_an_infinite_tolerance_compares_nothing(liars):
    with liars({"LIAR.0": {}, "LIAR.1": {"wrong_after": 0}}, tolerance=float("inf"), policy="round-robin") as model:
        assert wrong_answers(model) == 12


def detector(path, precision):
    """Its best 20 boxes of 400. The head's results may be rounded to INT8."""
    weights = {"w": np.random.default_rng(1).normal(size=(16, 2000)).astype(np.float32) / 4}
    weights |= {"shape": np.int64([400, 5]), "split": np.int64([4, 1]), "k": np.int64([20]), "flat": np.int64([-1])}
    weights |= {"step": np.float32(1 / 32), "zero": np.int8(0)}
    rounding = {
        "fp32": [helper.make_node("Identity", ["exact"], ["head"])],
        "int8": [
            helper.make_node("QuantizeLinear", ["exact", "step", "zero"], ["levels"]),
            helper.make_node("DequantizeLinear", ["levels", "step", "zero"], ["head"]),
        ],
    }[precision]
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["exact"]),
        *rounding,
        helper.make_node("Reshape", ["head", "shape"], ["rows"]),
        helper.make_node("Split", ["rows", "split"], ["boxes", "column"], axis=1),
        helper.make_node("Reshape", ["column", "flat"], ["all"]),
        helper.make_node("TopK", ["all", "k"], ["scores", "indices"]),
        helper.make_node("Gather", ["boxes", "indices"], ["best"]),
    ]
    outputs = [
        tensor("scores", np.float32, [20]),
        tensor("indices", np.int64, [20]),
        tensor("best", np.float32, [20, 4]),
    ]
    return save_model(path, nodes, [tensor("x", np.float32, [1, 16])], outputs, weights)


def test_a_detector_in_lower_precision_serves_though_its_rows_change_places(tmp_path, profile):
    files = {"GPU": detector(tmp_path / "int8.onnx", "int8")}
    path, machine = detector(tmp_path / "fp32.onnx", "fp32"), profile({"GPU.0": 0.1})
    x = np.random.default_rng(4).normal(size=(1, 16)).astype(np.float32)
    with infermux.compile_model(path, "MULTI:ORT,GPU", files=files, simulate=machine, policy="round-robin") as model:
        first, results = model(x), []
        wait_until(lambda: results[-1].device == "GPU.0" or left_out(model), lambda: results.append(model(x)))
        assert not left_out(model) and (results[-1]["indices"] != first["indices"]).sum() > 5


FP32, FP16 = 1, 4


@pytest.mark.parametrize(
    ("own", "suffix", "expected"),
    [
        ({"states": FP32}, "onnx", ["TWO.0"]),
        ({"states": FP16}, "onnx", []),
        ({"states": FP16, "isolate": True}, "onnx", []),
        ({"states": FP32}, "half", []),
    ],
)
def test_the_limit_follows_the_stated_precision_but_is_no_tighter_than_the_files(liars, own, suffix, expected):
    x = np.ones(16, np.float32)
    with liars({"ONE.0": {"states": FP32}, "TWO.0": own | {"mixes": 0.005}}, suffix, policy="round-robin") as model:
        wait_until(lambda: model.stats().devices[1].completed or left_out(model), lambda: model(x))
        assert left_out(model) == expected


def test_scores_that_are_all_near_zero_leave_no_engine_out(tmp_path):
    graph = "(float[1, 8] x) => (float[1, 8] y) <float bias = {20}> { logits = Sub(x, bias)  y = Sigmoid(logits) }"
    x = np.linspace(0, 4, 8, dtype=np.float32)[None]
    with infermux.compile_model(
        from_text(tmp_path, graph), "MULTI:ORT,RTEN", policy="round-robin", strict=True
    ) as model:
        wait_until(lambda: model.stats().devices[1].completed or left_out(model), lambda: model(x))
        assert not left_out(model)


def test_a_random_model_leaves_no_engine_out(tmp_path):
    path = from_text(tmp_path, "(float[1, 8] x) => (float[1, 8] y) { y = RandomUniformLike(x) }")
    options = {"files": {"RTEN": one_node(tmp_path / "other.onnx")}, "policy": "round-robin"}
    with infermux.compile_model(path, "MULTI:ORT,RTEN", **options) as model:
        assert {model(np.ones((1, 8), np.float32)).device for _ in range(2)} == {"ORT", "RTEN"}


@pytest.mark.parametrize(("mixes", "most_rows", "is_answered"), [(0, 8, True), (1, 8, False), (1, 1, False)])
def test_a_request_that_is_too_large_is_split_only_if_its_parts_can_be_checked(liars, mixes, most_rows, is_answered):
    x = random.random(40, np.float32)
    with liars({"LIAR.0": {"refuse_longer": most_rows, "mixes": mixes}}, batching=True) as model:
        if is_answered:
            np.testing.assert_array_equal(model(x)[0], x)
        else:
            pytest.raises(infermux.UnsupportedError, model, x)


def test_a_product_with_quantised_weights_is_called_int8_and_excludes_no_engine(tmp_path):
    """ONNX Runtime then quantises the other factor too, and is 0.004 from the exact answer."""
    weights = {"w": random.integers(-127, 127, (64, 64), np.int8), "scale": np.float32(0.01)}
    text = "(float[1, 64] x) => (float[1, 64] y) { f = DequantizeLinear(w, scale) y = MatMul(x, f) }"
    path = from_text(tmp_path, text, 21, weights)
    with infermux.compile_model(path, "MULTI:ORT,RTEN", policy="round-robin") as model:
        run = lambda: model(random.random((1, 64), np.float32))  # noqa: E731
        wait_until(lambda: left_out(model) or model.stats().devices[1].completed, run)
        assert (left_out(model), run().precision) == ([], "int8")
