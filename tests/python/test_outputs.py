"""Outputs that nobody reads are not computed, and those that are fed back are not copied."""

import numpy as np
import onnx
import pytest
from onnx import parser

import infermux

X = np.arange(8, dtype=np.float32).reshape(1, 8)


@pytest.fixture
def branching(tmp_path):
    """`failing` reads out of bounds, and `chosen` reads a weight and a value only from inside a branch."""
    graph = """<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 8] x, int64[1] place) => (float[1, 8] negated, float[1, 1] failing, float[1, 8] chosen)
        <float two = {2}, bool yes = {1}> {
            negated = Neg(x)
            failing = Gather<axis = 1>(x, place)
            chosen = If(yes) <then_branch = a () => (float[1, 8] a) { a = Mul(negated, two) },
                              else_branch = b () => (float[1, 8] b) { b = Identity(x) }>
        }"""
    onnx.save(parser.parse_model(graph), tmp_path / "branching.onnx")
    return tmp_path / "branching.onnx"


@pytest.mark.parametrize("as_bytes", [False, True])
def test_only_the_named_outputs_are_computed_on_each_engine(branching, as_bytes):
    source = branching.read_bytes() if as_bytes else branching
    with infermux.compile_model(source, "MULTI:ORT,RTEN", outputs=["chosen"]) as model:
        branching.unlink()
        for device in ["ORT", "RTEN"]:
            result = model([X, [99]])
            assert (list(result), result.device, result[0].tolist()) == (["chosen"], device, (-2 * X).tolist())
            model.pause(device)


def test_outputs_come_in_the_order_given_and_a_wrong_name_lists_the_right_ones(branching):
    with infermux.compile_model(branching, "ORT", outputs=["chosen", "negated"]) as model:
        assert (model.name, [spec.name for spec in model.outputs]) == ("branching.onnx", ["chosen", "negated"])
    with pytest.raises(infermux.BadConfigError, match='branching.onnx: it has no output "y"; it has "negated"'):
        infermux.compile_model(branching, outputs=["y"])
    with pytest.raises(infermux.BadConfigError, match="twice"):
        infermux.compile_model(branching, outputs=["chosen", "chosen"])


@pytest.mark.parametrize("settings", [{}, {"ORT": {"isolate": True}}])
def test_an_output_that_is_fed_back_is_not_copied_and_stays_readable(negate, settings):
    with infermux.compile_model(negate, "ORT", settings) as model:
        results = [model(X)]
        for _ in range(5):
            results.append(model({"x": results[-1]["y"]}))
    assert [result.copied_bytes for result in results] == [X.nbytes, 0, 0, 0, 0, 0]
    assert [result[0].tolist() for result in results] == [(-X).tolist(), X.tolist()] * 3


def test_what_was_written_to_an_output_counts_and_a_view_of_it_is_copied(negate):
    with infermux.compile_model(negate, "ORT") as model:
        output = model(X)[0]
        output += 1
        assert model(output)[0].tolist() == (X - 1).tolist()
        assert model(output[:, ::-1])[0].tolist() == (X - 1)[:, ::-1].tolist()


def test_a_caller_that_does_not_wait_may_still_change_an_output_that_it_has_passed(negate):
    with infermux.compile_model(negate, "ORT") as model:
        writable, frozen = model(X)[0], model(X)[0]
        frozen.flags.writeable = False
        model.pause("ORT")
        pending = []
        for output in [writable, frozen]:
            request = model.request()
            request.set_input(0, output)
            pending.append(request.start())
        writable[:] = 0
        model.resume("ORT")
        results = [each.wait() for each in pending]
    assert [(result[0].tolist(), result.copied_bytes) for result in results] == [
        (X.tolist(), X.nbytes),
        (X.tolist(), 0),
    ]


def test_a_chain_stays_on_the_device_that_has_its_output(negate, tmp_path):
    devices = [("GPU.0", 0.5, "gpu"), ("DPU.0", 1, "dpu")]
    text = "".join(
        f'[[device]]\nname = "{name}"\nservice_ms = {ms}\nmemory = "{memory}"\n' for name, ms, memory in devices
    )
    (tmp_path / "machine.toml").write_text(text)
    options = {"simulate": tmp_path / "machine.toml", "strict": True, "policy": "priority"}
    with infermux.compile_model(negate, "MULTI:GPU,DPU", **options) as model:
        while {result.device for result in model.map([X] * 20)} != {"GPU.0", "DPU.0"}:
            pass
        request = model.request("DPU")
        request.set_input(0, X)
        result = request.start().wait()
        for _ in range(5):
            result = model(result[0])
            assert (result.device, result.copied_bytes) == ("DPU.0", 0)
