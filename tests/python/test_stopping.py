"""Runs that would never end, and limits that are no limit."""

import sys

import numpy as np
import pytest

import infermux
from tests.helpers.models import from_text

# It counts to n, so one request takes microseconds and another for ever.
COUNTER = """(int64 n) => (float y) <bool go = {1}, float zero = {0}> {
    y = Loop(n, go, zero) <body = step (int64 i, bool on, float before) => (bool still, float after) {
        still = Identity(on)
        one = Constant<value = float {1}>()
        after = Add(before, one)
    }>
}"""
START = """
        def start(n):
            request = model.request()
            request.set_input(0, np.array(n))
            return request.start()

        def start_endless():
            busy = model.stats().devices[0].busy
            pending = start(10**15)
            while model.stats().devices[0].busy == busy:
                pass
            return pending
"""


@pytest.mark.parametrize("isolate", [False, True])
def test_cancel_and_close_stop_an_endless_run_and_its_only_worker_goes_on(python, tmp_path, isolate):
    python(f"""{START}
        settings = {{"ORT": {{"workers": 1, "isolate": {isolate}}}}}
        model = infermux.compile_model({str(from_text(tmp_path, COUNTER))!r}, "ORT", settings)
        for _ in range(10):
            assert start(3).wait()[0] == 3
            start_endless().cancel()
        assert model.stats().devices[0].errors == 0
        start_endless()
        model.close()
    """)


def test_a_deadline_stops_an_endless_run(tmp_path):
    with infermux.compile_model(from_text(tmp_path, COUNTER), "ORT", {"ORT": {"workers": 1}}, deadline=0.05) as model:
        pytest.raises(infermux.ExpiredError, model, np.array(10**15))
        # On a busy machine, some of these may expire too.
        results = (next(model.map([np.array(3)], return_exceptions=True)) for _ in range(200))
        assert any(not isinstance(result, infermux.Error) for result in results)


def test_ctrl_c_ends_a_call_that_follows_quick_ones(python, tmp_path):
    python(f"""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = infermux.compile_model({str(from_text(tmp_path, COUNTER))!r}, "ORT")
        for _ in range(50):
            model(np.array(3))
        try:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            model(np.array(10**15))
        except KeyboardInterrupt:
            pass
    """)


def test_max_requests_may_be_huge(negate, tagged):
    with infermux.compile_model(negate, max_requests=sys.maxsize) as model:
        assert len(list(model.map([tagged(1)] * 3))) == 3


def test_a_model_that_is_compiled_during_an_outage_gets_the_device_when_it_returns(profile, negate, tagged):
    event = '[[event]]\ndevice = "GPU.1"\nkind = "lost"\nuntil_s = 0.5\n'
    machine = profile({"GPU.0": 1, "GPU.1": 1})
    machine.write_text(machine.read_text() + event)
    core = infermux.Core(simulate=machine)
    with core.compile_model(negate, "MULTI:GPU", strict=True) as first:
        first(tagged(0))
        with core.compile_model(negate, "MULTI:GPU", policy="round-robin") as second:
            assert any(second(tagged(tag)).device == "GPU.1" for tag in range(20_000))
