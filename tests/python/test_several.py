"""Several models on one machine."""

import functools
import shutil
import threading
import time

import numpy as np
import pytest

import infermux
from tests.helpers.paths import ROOT
from tests.helpers.plugins import build_plugin
from tests.helpers.waiting import wait_until


def test_calls_with_the_same_profile_share_one_core_and_a_core_of_ones_own_does_not(profile, negate, tagged):
    path = profile({"GPU.0": 0.1})
    own = infermux.Core(simulate=path).compile_model(negate, "GPU")
    first, second = (infermux.compile_model(negate, "GPU", simulate=path) for _ in range(2))
    np.testing.assert_array_equal(second(tagged(1))["y"], -tagged(1))
    stats = infermux.Core.shared(simulate=path).stats()
    assert [(model.model, model.completed) for model in stats.models] == [("negate.onnx", 0), ("negate.onnx#2", 1)]
    assert 'infermux_requests_total{model="negate.onnx#2",outcome="completed"} 1\n' in stats.to_prometheus()
    first.close()
    assert [model.model for model in infermux.Core.shared(simulate=path).stats().models] == ["negate.onnx#2"]
    own.close()


def test_a_profile_that_is_written_again_gives_its_new_devices(profile, negate, tagged):
    with (
        infermux.compile_model(negate, "GPU", simulate=profile({"GPU.0": 0.1})),
        infermux.compile_model(negate, "DLA", simulate=profile({"DLA.0": 0.1})) as second,
    ):
        assert second(tagged(1)).device == "DLA.0"


def test_a_high_priority_overtakes_a_backlog(profile, negate, tagged):
    path = profile({"GPU.0": 5})
    low, high = (infermux.compile_model(negate, "GPU", simulate=path, priority=it) for it in ["low", "high"])

    def overtakes():
        """Equals would have as many runs each. A try can fail, since the count is read a little later."""
        requests = [low.request() for _ in range(200)]
        for request in requests:
            request.set_input(0, tagged(0))
        backlog, before = [request.start() for request in requests], low.stats().completed
        assert len(list(high.map(map(tagged, range(60))))) == 60
        meanwhile, is_waiting = low.stats().completed - before, not backlog[-1].done()
        for pending in backlog:
            pending.cancel()
        return meanwhile < 30 and is_waiting

    wait_until(overtakes)


def test_an_unknown_priority_is_refused(negate):
    with pytest.raises(infermux.BadConfigError, match="high, medium"):
        infermux.compile_model(negate, priority="urgent")


@pytest.fixture
def moody(tmp_path, monkeypatch):
    monkeypatch.setenv("MOODS", str(tmp_path))
    return {"plugin_paths": [build_plugin(ROOT / "tests/plugins/moody.c", tmp_path)]}


def test_a_device_that_comes_up_later_is_found_while_another_model_is_open(moody, tmp_path, negate, tagged):
    (tmp_path / "absent").touch()
    with infermux.compile_model(negate, "MULTI:MOODY,RTEN", **moody):
        (tmp_path / "absent").unlink()
        assert infermux.compile_model(negate, "MOODY", **moody)(tagged(1)).device == "MOODY"


@pytest.mark.parametrize(("compile_s", "restarts"), [(0, 1), (2.2, 0)])
def test_a_model_that_crashes_its_engine_as_it_loads_costs_another_no_request(
    moody, tmp_path, negate, tagged, compile_s, restarts
):
    """A model that took over 2 s to compile does not share its child with one that is being loaded."""

    def release():
        wait_until((tmp_path / "compiling-0").exists)
        time.sleep(compile_s)
        (tmp_path / "compile-waits").unlink()

    (tmp_path / "compile-waits").touch()
    threading.Thread(target=release).start()
    load = functools.partial(infermux.compile_model, devices="MOODY", settings={"MOODY": {"isolate": True}}, **moody)
    with load(negate) as model:
        with pytest.raises(infermux.Error, match="crashed while loading the model"):
            load(shutil.copy(negate, tmp_path / "fatal.onnx"))
        result = model(tagged(1))
        assert (result[0].tolist(), result.attempts) == ((-tagged(1)).tolist(), 1 + restarts)
