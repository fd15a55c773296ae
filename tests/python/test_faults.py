"""Faults at awkward moments, on a plugin whose moods the test sets."""

import asyncio
import threading

import numpy as np
import pytest
from onnx.helper import make_node

import infermux
from tests.helpers.engines import ENGINES
from tests.helpers.models import save_model, tensor
from tests.helpers.paths import ROOT
from tests.helpers.plugins import build_plugin
from tests.helpers.waiting import wait_until

POISON = -1


def start(model, number):
    request = model.request()
    request.input(0)[:] = number
    return request.start()


@pytest.fixture
def moods(tmp_path, monkeypatch):
    monkeypatch.setenv("MOODS", str(tmp_path))
    yield tmp_path
    for mood in ("stuck", "allocation-hangs"):
        (tmp_path / mood).unlink(missing_ok=True)


@pytest.fixture
def compile_moody(moods, negate):
    core = infermux.Core(plugin_paths=[build_plugin(ROOT / "tests/plugins/moody.c", moods)])
    return lambda devices="MOODY", **settings: core.compile_model(
        negate, devices, {"MOODY": {"hang_ms": 0} | settings}, strict=True, policy="priority"
    )


def block(model, moods):
    """Holds the device's one worker, until the file `stuck` goes."""
    (moods / "stuck").touch()
    pending = start(model, 100)
    wait_until((moods / "ran-100").exists)
    return pending


def test_a_request_that_always_fails_takes_none_of_its_batch_with_it(compile_moody, moods):
    model = compile_moody()
    block(model, moods)
    before, poison, after = (start(model, number) for number in (1, POISON, 2))
    (moods / "stuck").unlink()
    assert [(result[0][0, 0], result.attempts) for result in (before.wait(), after.wait())] == [(-1, 1), (-2, 1)]
    with pytest.raises(infermux.TransientError):
        poison.wait()


def test_a_request_that_ends_while_it_waits_for_a_batch_never_runs(compile_moody, moods):
    model = compile_moody()
    block(model, moods)
    cancelled, wanted = start(model, 1), start(model, 2)
    cancelled.cancel()
    (moods / "stuck").unlink()
    assert wanted.wait()[0][0, 0] == -2 and not (moods / "ran-1").exists()
    assert model.stats().devices[0].errors == 0


def test_closing_does_not_wait_for_a_hung_device_to_release_its_memory(compile_moody, moods):
    model = compile_moody()
    for pending in [start(model, number) for number in range(3)]:
        pending.wait()
    del pending
    block(model, moods)
    closing = threading.Thread(target=model.close)
    closing.start()
    wait_until(lambda: not closing.is_alive())


def test_a_device_that_cannot_lend_fails_over(compile_moody, moods, tagged):
    model = compile_moody("MULTI:MOODY,RTEN")
    (moods / "no-memory").touch()
    result = model(tagged(1))
    assert (result.device, result[0].tolist()) == ("RTEN", (-tagged(1)).tolist())


def test_a_child_that_stops_importing_leaves_earlier_results_alone(compile_moody, moods, tagged):
    model = compile_moody(isolate=True)
    first = model(tagged(1))
    (moods / "no-import").touch()
    second = model(tagged(2))
    np.testing.assert_array_equal([first[0], second[0]], [-tagged(1), -tagged(2)])
    assert first.copied_bytes < second.copied_bytes


@pytest.mark.parametrize("mood", ["compile-hangs", "slot-hangs"])
def test_a_child_that_hangs_while_it_is_restarted_is_replaced(compile_moody, moods, tagged, mood):
    model = compile_moody("MULTI:MOODY,RTEN", isolate=True, timeout_ms=500)
    for name in ("aborts", mood):
        (moods / name).touch()
    assert model(tagged(1)).device == "RTEN"
    wait_until((moods / "hung-0").exists)
    for name in ("aborts", mood):
        (moods / name).unlink()
    wait_until(lambda: model(tagged(1)).device == "MOODY")


def test_a_child_that_writes_over_its_input_spoils_it_for_no_other_device(compile_moody, moods, tagged):
    model = compile_moody("MULTI:MOODY,RTEN", isolate=True)
    (moods / "spoils").touch()
    result = model(tagged(1))
    assert (result.device, result[0].tolist()) == ("RTEN", (-tagged(1)).tolist())


def test_an_allocation_that_hangs_does_not_hold_the_caller(compile_moody, moods):
    model = compile_moody("MULTI:MOODY,RTEN", hang_ms=50)
    (moods / "allocation-hangs").touch()
    assert [start(model, number).wait()[0][0, 0] for number in (1, 2)] == [-1, -2]


def test_an_allocation_that_hangs_does_not_hold_the_event_loop(compile_moody, moods, tagged):
    model = compile_moody(hang_ms=3_600_000, timeout_ms=0)
    (moods / "allocation-hangs").touch()

    async def main():
        call = asyncio.create_task(model.infer_async(tagged(1)))
        await asyncio.sleep(0.01)
        (moods / "allocation-hangs").unlink()
        return await call

    result = asyncio.run(main())
    assert (result[0].tolist(), result.copied_bytes) == ((-tagged(1)).tolist(), 32)


def test_an_input_that_is_asked_for_again_stays_where_it_is(compile_moody, moods):
    request = compile_moody().request()
    (moods / "no-memory").touch()
    first = request.input(0)
    (moods / "no-memory").unlink()
    assert np.shares_memory(first, request.input(0))


@pytest.mark.parametrize("devices", ["MULTI:MOODY,RTEN", "MULTI:RTEN,MOODY"])
def test_the_models_tensors_are_its_files_whichever_device_is_first(compile_moody, moods, devices):
    (moods / "flat").touch()
    assert compile_moody(devices).inputs[0].shape == (1, 8)


def test_a_device_that_is_kept_out_for_a_replaced_file_says_what_to_do(compile_moody, moods, negate, tagged, caplog):
    model = compile_moody("MULTI:MOODY,RTEN", isolate=True)
    negate.write_bytes(b"another model")
    (moods / "aborts").touch()
    assert model(tagged(1)).device == "RTEN"
    wait_until(lambda: "compile the model again" in model.stats().devices[0].last_error)
    wait_until(lambda: "MOODY stays out of service: " in caplog.text)


def test_a_device_is_kept_out_if_the_file_is_replaced_while_it_compiles_again(compile_moody, moods, negate, tagged):
    model = compile_moody("MULTI:MOODY,RTEN", isolate=True)
    (moods / "compiling-0").unlink()
    (moods / "compile-waits").touch()
    (moods / "aborts").touch()
    assert model(tagged(1)).device == "RTEN"
    wait_until((moods / "compiling-0").exists, lambda: model(tagged(1)))
    negate.write_bytes(b"another model")
    (moods / "aborts").unlink()
    (moods / "compile-waits").unlink()
    wait_until(lambda: model.stats().devices[0].state == "active" or "changed" in model.stats().devices[0].last_error)
    assert model(tagged(1)).device == "RTEN"


def test_a_device_is_kept_out_for_replaced_weights_too(compile_moody, moods, negate, tagged):
    ends = [tensor("x", "f4", [1, 8])], [tensor("y", "f4", [1, 8])]
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    save_model(negate, [make_node("Mul", ["x", "w"], ["y"])], *ends, {"w": np.float32([-1])}, **external)
    model = compile_moody("MULTI:MOODY,RTEN", isolate=True)
    (moods / "weights").write_bytes(bytes(8))
    (moods / "aborts").touch()
    assert model(tagged(1)).device == "RTEN"
    wait_until(lambda: "weights has changed" in model.stats().devices[0].last_error)


@pytest.mark.parametrize("device", ["RTEN", "ORT", "OPENVINO"])
def test_weights_that_change_or_vanish_after_compiling_change_no_answer(python, tmp_path, device):
    ends = [tensor("x", "f4", [1])], [tensor("y", "f4", [50_000])]
    node, external = make_node("Mul", ["x", "w"], ["y"]), {"save_as_external_data": True, "location": "weights"}
    save_model(tmp_path / "m.onnx", [node], *ends, {"w": np.full(50_000, 3, "f4")}, **external)
    script = f"""
        model = infermux.compile_model("{tmp_path}/m.onnx", "{device}")
        for contents in bytes(200_000), b"":
            open("{tmp_path}/weights", "wb").write(contents)
            print(*set(model(np.float32([2]))[0]))
    """
    assert python(script, **ENGINES).stdout == "6.0\n6.0\n"
