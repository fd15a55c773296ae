import asyncio
import gc

import numpy as np
import pytest

import infermux
from tests.helpers.models import one_node


def test_a_lent_buffer_is_filled_in_place_and_read_only_once_started(negate, tagged):
    request = infermux.compile_model(negate, "RTEN").request()
    lent = request.input("x")
    np.from_dlpack(lent)[...] = tagged(3)
    pending = request.start()
    with pytest.raises(ValueError, match="read-only"):
        lent[0, 0] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        lent.flags.writeable = True
    for again in [request.start, request.input]:
        with pytest.raises(infermux.BadRequestError, match="has been started"):
            again()
    result = pending.wait()
    assert result is pending.wait() and result.copied_bytes == 0
    np.testing.assert_array_equal(np.from_dlpack(result["y"]), -tagged(3))


@pytest.mark.parametrize("ending", ["waited", "dropped", "cancelled", "streamed", "never started"])
@pytest.mark.parametrize("isolate", [False, True])
def test_a_view_kept_too_long_shows_and_reaches_only_its_own_request(negate, tagged, ending, isolate):
    model = infermux.compile_model(negate, "RTEN", {"RTEN": {"isolate": isolate}})
    request = model.request()
    row = request.input()[0]
    row[:] = 7
    if ending == "waited":
        request.start().wait()
    elif ending == "cancelled":
        request.start().cancel()
    elif ending == "dropped":
        request.start()
    elif ending == "streamed":
        model.stream("keep-newest").send(request)
    del request
    for tag in range(50):
        other = model.request()
        other.input()[...] = tagged(tag)
        assert row.tolist() == [7] * 8
        row[:] = 7
        np.testing.assert_array_equal(other.start().wait()[0], -tagged(tag))
    del model, other
    gc.collect()
    assert row.tolist() == [7] * 8


def test_results_can_be_collected_past_the_limit_and_outlive_their_model(negate, tagged):
    with infermux.compile_model(negate, "RTEN", max_requests=2) as model:
        outputs = [model(tagged(tag))[0] for tag in range(300)]
    with pytest.raises(infermux.CancelledError):
        model(tagged(0))
    del model
    assert all(np.array_equal(output, -tagged(tag)) for tag, output in enumerate(outputs))


def test_views_that_hold_every_lease_give_an_error_and_no_deadlock(negate, tagged):
    model = infermux.compile_model(negate, "RTEN", max_requests=2)
    views = [model.request().input() for _ in range(2)]
    with pytest.raises(infermux.ExhaustedError, match="max_requests"):
        model(tagged(0))
    views.pop()
    np.testing.assert_array_equal(model(tagged(0))[0], -tagged(0))


def test_a_dynamic_input_is_lent_in_one_shape(tmp_path):
    request = infermux.compile_model(one_node(tmp_path / "m.onnx", "Neg", shape=["n"])).request()
    for shape, message in [(None, "give its shape"), ([-1], "cannot have"), ([1 << 40], "4 GiB")]:
        with pytest.raises(infermux.BadRequestError, match=message):
            request.input("x", shape)
    request.input("x", [2])[:] = [1, 2]
    with pytest.raises(infermux.BadRequestError, match=r"already lent with shape \[2\]"):
        request.set_input("x", np.zeros(1 << 20, np.float32))
    assert request.start().wait()[0].tolist() == [-1, -2]


def test_a_pending_request_can_time_out_expire_or_be_cancelled(paused, tagged):
    def start(deadline=60.0):
        request = paused.request()
        request.set_input(0, tagged(1))
        request.set_deadline(deadline)
        return request.start()

    slow, late, unwanted = start(), start(deadline=0.01), start()
    with pytest.raises(TimeoutError, match="has not ended"):
        slow.wait(0.01)
    unwanted.cancel()
    for pending, error in [(late, infermux.ExpiredError), (unwanted, infermux.CancelledError)] * 2:
        with pytest.raises(error):
            pending.wait()
    assert not slow.done()
    paused.resume("RTEN")
    np.testing.assert_array_equal(slow.wait()[0], -tagged(1))
    stats = paused.stats()
    assert (stats.completed, stats.expired, stats.cancelled, stats.in_flight) == (1, 1, 1, 0)


@pytest.mark.parametrize("isolate", [False, True])
def test_a_lent_buffer_shows_nothing_of_an_earlier_request(tmp_path, isolate):
    path = one_node(tmp_path / "m.onnx", "Neg", shape=["n"])
    model = infermux.compile_model(path, "RTEN", {"RTEN": {"isolate": isolate}})
    for size in (8, 3, 5000):
        model(np.full(8, 77, np.float32))
        request = model.request()
        request.input("x", [size])[0] = 1
        request.input("x", [size])[1] = 2
        assert request.start().wait()[0].tolist() == [-1, -2] + [0] * (size - 2)


def test_a_call_may_have_a_deadline_of_its_own(negate, tagged):
    with infermux.compile_model(negate, max_requests=1, deadline=0) as model:

        async def together(deadline):
            calls = (model.infer_async(tagged(1), deadline=deadline) for _ in range(2))
            return [type(outcome) for outcome in await asyncio.gather(*calls, return_exceptions=True)]

        np.testing.assert_array_equal(model(tagged(1), deadline=60)[0], -tagged(1))
        assert asyncio.run(together(60)) == [infermux.Result] * 2
        pytest.raises(infermux.BadRequestError, model, tagged(1), deadline=-1)
        model.pause("CPU")
        pytest.raises(infermux.ExpiredError, model, tagged(1), deadline=0.001)
        assert asyncio.run(together(0.001)) == [infermux.ExpiredError] * 2
