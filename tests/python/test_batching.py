"""`batching=True`, and the models on which it must not change an answer."""

import pickle

import numpy as np
import pytest

import infermux
from tests.helpers.models import from_text
from tests.helpers.paths import MODELS
from tests.helpers.reference import reference

ROWS = "(float[n, 8] x) => (float[n, 8] y)"
# It gives x again as h. The rows are lost in an operator that is not ONNX's own, so only real batches can tell.
HIDDEN = """q = SequenceConstruct(x) t = ConcatFromSequence<axis = 0, new_axis = 1>(q) g = com.microsoft.Gelu(t)
    s = Shape<start = 1>(g) h = Reshape(x, s)"""


def all_at_once(model, inputs, device="ORT"):
    """Starts them while the device is paused, so that they wait together."""
    model.pause(device)
    requests = [model.request() for _ in inputs]
    for request, feed in zip(requests, inputs, strict=True):
        for name, value in (feed if isinstance(feed, dict) else {0: feed}).items():
            request.set_input(name, value)
    started = [request.start() for request in requests]
    model.resume(device)
    return started


def random_rows(count, rows=1):
    return list(np.random.default_rng(0).normal(size=(count, rows, 8)).astype(np.float32))


def test_sentences_of_several_lengths_get_the_answers_that_they_get_alone():
    random = np.random.default_rng(0)
    sentences = [random.integers(1000, 20000, (1, length)) for length in [5, 9] * 12]
    feeds = [{"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids} for ids in sentences]
    with infermux.compile_model(MODELS / "minilm.onnx", "ORT", batching=True) as model:
        results = [pending.wait() for pending in all_at_once(model, feeds)]
    with infermux.compile_model(MODELS / "minilm.onnx", "ORT") as model:
        for result, alone in zip(results, model.map(feeds), strict=True):
            np.testing.assert_allclose(result[0], alone[0], atol=1e-4, rtol=0, strict=True)
    largest = pickle.loads(pickle.dumps(max(results, key=lambda result: result.batch_size)))
    assert largest.batch_size > 1 and largest.devices == ("ORT",)


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(float[1, 8] x) => (float[1, 8] y) { y = Neg(x) }", "its first dimension is fixed"),
        ("(float[n, 8] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }", "a scalar has no batch dimension"),
        ("(float[n, 8] x) => (uint8[n, 8] y) { y, s, z = DynamicQuantizeLinear(x) }", "its DynamicQuantizeLinear"),
        (f"(float[n, 8] x) => (float[m, k] y) {{ {HIDDEN} y = Transpose(h) }}", "has shape [8, "),
        (f"{ROWS} {{ {HIDDEN} y = Softmax<axis = 0>(h) }}", "changes by"),
        (f"{ROWS} {{ {HIDDEN} m = ReduceMax<axes = [0, 1]>(h) y = Div(x, m) }}", "changes by"),
    ],
)
@pytest.mark.parametrize("rows", [1, 3])
def test_a_model_that_cannot_be_batched_says_why_and_gives_its_own_answers(
    tmp_path, profile, caplog, graph, reason, rows
):
    path, machine = from_text(tmp_path, graph), profile({"GPU.0": 1, "GPU.1": 1}, extra="element_us = 1")
    rows = 1 if "fixed" in reason else rows
    # Equal rows come first, and hide some dependences.
    inputs = [np.ones((rows, 8), np.float32)] * 20 + random_rows(30, rows)
    with infermux.compile_model(path, "MULTI:GPU", simulate=machine, batching=True, strict=True) as model:
        results = [pending.wait() for pending in all_at_once(model, inputs, "GPU")]
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_allclose(result["y"], reference(path, {"x": x})["y"], atol=1e-5, strict=True)
    assert caplog.text.count("runs without batching") == 1 and reason in caplog.text


def test_one_bad_request_in_a_batch_costs_only_itself(tmp_path):
    graph = "(int64[n] x) => (float[n] y) { t = Constant<value = float[3] {10, 11, 12}>() y = Gather(t, x) }"
    indices = [99 if place in (20, 41) else place % 3 for place in range(60)]
    with infermux.compile_model(from_text(tmp_path, graph), "ORT", batching=True) as model:
        for index, pending in zip(indices, all_at_once(model, [np.array([it]) for it in indices]), strict=True):
            if index == 99:
                pytest.raises(infermux.BadRequestError, pending.wait)
            else:
                assert (pending.wait()[0].tolist(), pending.wait().attempts) == ([10 + index], 1)


def test_an_input_that_varies_does_not_vouch_for_one_that_has_not(tmp_path):
    tensors = "(float[n, 8] x, int64[n] id) => (float[n, 8] y, int64[n] o)"
    graph = f"{tensors} {{ {HIDDEN} m = ReduceMax<axes = [0]>(h) y = Sub(x, m) o = Neg(id) }}"
    with infermux.compile_model(from_text(tmp_path, graph), "ORT", batching=True) as model:
        for rows in [[np.zeros((1, 8), np.float32)] * 20, random_rows(8)]:
            feeds = [{"x": x, "id": np.array([place])} for place, x in enumerate(rows)]
            assert not any(pending.wait()["y"].any() for pending in all_at_once(model, feeds))
