"""`infermux.InferenceSession`, beside ONNX Runtime's own."""

import mmap
import os
import pickle
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import infermux
from infermux import InferenceSession
from tests.helpers.models import from_text, one_node
from tests.helpers.paths import BUILD
from tests.helpers.waiting import wait_until

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
X = np.float32([[1, -2, 3]])
MIXED = """(float[n, 3] x, int64[?] w, float k) => (float[a, b] y, int64[] z, seq(map(int64, float)) m, string[1] s)
    <float k = {2}> {
    y = Mul(x, k) z = Neg(w) m = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8, 9]>(x)
    s = Constant<value = string[1] {"oak"}>() }"""
FEED = {"x": X, "w": np.int64([4, 5])}


@pytest.fixture
def mixed(tmp_path):
    model = onnx.load(path := from_text(tmp_path, MIXED))
    model.producer_name, model.doc_string, model.graph.doc_string, model.domain = "maker", "naïve", "inner", "org.test"
    onnx.helper.set_model_props(model, {"labels": "a\nb", "": "nameless"})
    onnx.save(model, path)
    return path


def same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, list):
        for pair in zip(got, wanted, strict=True):
            same(*pair)
    elif isinstance(wanted, np.ndarray):
        np.testing.assert_array_equal(got, wanted, strict=True)
        assert got.flags.writeable and got.flags.c_contiguous
    else:
        assert got == wanted


def devices_of(session):
    return [device.name for device in session.model.stats().devices]


def described(session):
    ports = [session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()]
    meta = session.get_modelmeta()
    fields = {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")}
    return [list(map(str, each)) for each in ports], fields, session.get_providers(), session.get_provider_options()


@pytest.mark.parametrize("given", [str, Path, Path.read_bytes])
def test_it_describes_and_answers_as_onnx_runtime_does(mixed, given):
    ours, theirs = (kind(given(mixed), providers=[CPU]) for kind in (InferenceSession, ort.InferenceSession))
    mixed.unlink()
    assert isinstance(ours, ort.InferenceSession) and not isinstance(theirs, InferenceSession)
    assert described(ours) == described(theirs)
    odd_arrays = [X.tolist(), [X[0]], np.repeat(X, 2, 1)[:, ::2], X[:0], ort.OrtValue.ortvalue_from_numpy(X)]
    feeds = [FEED, FEED | {"k": np.array(5, "f4")}, FEED | {"k": None, "absent": None}]
    feeds += [FEED | {"x": x} for x in odd_arrays]
    for names in [None, [], ["s", "y"], ("z", "z")]:
        for feed in feeds:
            same(ours.run(names, feed), theirs.run(names, feed))


def test_strings_go_in(tmp_path):
    path = one_node(tmp_path / "m.onnx", dtype=str, shape=["n"])
    for x in [["é", ""], np.array(["é", "b"]), np.array(["a", 3], object)]:
        same(InferenceSession(path).run(None, {"x": x}), ort.InferenceSession(path).run(None, {"x": x}))


def raised(call):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        call()
    return caught.value


@pytest.mark.parametrize(
    "names,feed,words",
    [
        (None, {"x": X}, "missing"),
        (None, FEED | {"x": X.astype("f8")}, "float64"),
        (None, FEED | {"x": X[0]}, "shape [3]"),
        (None, FEED | {"x": X[:, :2]}, "shape [1, 2]"),
        (None, FEED | {"q": X}, '"q"'),
        (None, FEED | {"x": 1.0}, "must be an array"),
        (None, FEED | {"x": [["a"]]}, '"x"'),
        (["q"], FEED, '"q"'),
        ("y", FEED, "must be a list"),
    ],
)
def test_a_bad_call_raises_what_handlers_catch(mixed, names, feed, words):
    session = InferenceSession(mixed, providers=[CPU])
    ours, theirs = (raised(lambda it=it: it.run(names, feed)) for it in (session, ort.InferenceSession(mixed)))
    for error in (ours, pickle.loads(pickle.dumps(ours))):
        assert isinstance(error, type(theirs)) and words in str(error)
    assert len(session.run(None, FEED)) == 4


def test_so_do_a_node_that_fails_and_a_bad_model(tmp_path):
    path = from_text(tmp_path, "(float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    feed, unknown = (
        {"x": X[0], "i": np.int64([9])},
        from_text(tmp_path.parent, "(float x) => (float y) { y = test.No(x) }"),
    )
    calls = [lambda kind: kind(path).run(None, feed)]
    calls += [lambda kind, model=model: kind(model) for model in [tmp_path / "no", b"junk", b"", tmp_path, unknown]]
    for call in calls:
        ours, theirs = (
            raised(lambda call=call: call(InferenceSession)),
            raised(lambda call=call: call(ort.InferenceSession)),
        )
        assert isinstance(ours, type(theirs)) and isinstance(ours, infermux.Error)


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("outputs", ["float[{0}] y", "float[n] y", "float[{0}] y, float[n] z, float[{0}] x"])
@pytest.mark.parametrize("size", [4, 20_000])
def test_each_array_is_the_callers_own(tmp_path, size, outputs, isolate):
    path = from_text(tmp_path, f"(float[{size}] x) => ({outputs.format(size)}) {{ y = Neg(x) z = Neg(x) }}")
    session = InferenceSession(path, devices="ORT", settings={"ORT": {"isolate": isolate}}, max_requests=2)
    names, x, kept = [each.name for each in session.get_outputs()] + ["y"], np.empty(size, "f4"), []
    for tag in range(40):
        x[:] = tag
        kept.append(session.run(names, {"x": x}))
        kept[-1][-1] += 1000
    del session
    for tag, arrays in enumerate(kept):
        wanted = [tag if name == "x" else -tag for name in names[:-1]] + [1000 - tag]
        assert [set(array) for array in arrays] == [{value} for value in wanted]


def test_free_dimensions(tmp_path):
    model = onnx.load(path := one_node(tmp_path / "m.onnx", "Neg", shape=["batch", "width", "other"]))
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    onnx.save(model, path)
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    for shape in ([2, "width", "other"], [2, 3, "other"]):
        ours = InferenceSession(path, options, devices="RTEN")
        assert described(ours)[0] == described(ort.InferenceSession(path, options))[0]
        assert ours.get_inputs()[0].shape == shape and ours.run(None, {"x": np.ones((2, 3, 1), "f4")})[0].sum() == -6
        with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
            ours.run(None, {"x": np.ones((1, 3, 1), "f4")})
        options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 3)


def test_custom_operators_and_the_level_of_optimisation(tmp_path):
    options = ort.SessionOptions()
    options.register_custom_ops_library(str(BUILD / "libtest_operators.so"))
    session = InferenceSession(from_text(tmp_path, "(float[1] x) => (float[1] y) { y = test.Double(x) }"), options)
    assert session.run(None, {"x": np.float32([4])})[0] == 8

    # Folding the two constants into one changes the last bit.
    graph = """(float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y) <float[1, 1, 1, 1] w = {0.1}, float k = {0.7}> {
        c = Conv(x, w) y = Mul(c, k) }"""
    path, answers = from_text(tmp_path, graph), set()
    for level in (ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
        options.graph_optimization_level = level
        ours, theirs = (
            tuple(session.run(None, {"x": np.full((1, 1, 1, 1), x, "f4")})[0].item() for x in range(30))
            for session in (InferenceSession(path, options), ort.InferenceSession(path, options))
        )
        assert ours == theirs
        answers.add(ours)
    assert len(answers) == 2


def test_an_option_that_would_be_left_out_is_refused_by_name(negate):
    profiled, overridden = ort.SessionOptions(), ort.SessionOptions()
    profiled.enable_profiling = True
    overridden.add_initializer("k", ort.OrtValue.ortvalue_from_numpy(X))
    (elsewhere := ort.SessionOptions()).add_session_config_entry(WEIGHTS_FOLDER, "tuned")
    for options, providers, name in [
        (profiled, None, "enable_profiling"),
        (overridden, None, "add_initializer"),
        (elsewhere, None, WEIGHTS_FOLDER),
        (None, [(CUDA, {"user_compute_stream": "7"})], "user_compute_stream"),
    ]:
        with pytest.raises(infermux.UnsupportedError, match=name):
            InferenceSession(negate, options, providers)


@pytest.mark.parametrize(
    "key,value,devices",
    [
        ("session.set_denormal_as_zero", "1", ["ORT"]),
        ("optimization.enable_gelu_approximation", "1", ["ORT"]),
        ("use_deterministic_compute", True, ["ORT"]),
        ("graph_optimization_level", ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ["ORT"]),
        ("session.intra_op.allow_spinning", "0", ["ORT", "RTEN"]),
    ],
)
def test_an_option_that_changes_results_keeps_the_session_on_engines_that_follow_it(negate, key, value, devices):
    options = ort.SessionOptions()
    if "." in key:
        options.add_session_config_entry(key, value)
    else:
        setattr(options, key, value)
    assert [devices_of(InferenceSession(negate, options, providers)) for providers in (None, [CPU])] == [devices] * 2


def test_the_programs_own_spinning_is_followed_in_silence(python):
    script = """
        import onnxruntime
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
        options.add_session_config_entry("session.force_spinning_stop", "0")
        print(infermux.InferenceSession(path, options, devices="ORT").run(None, {"x": x})[0].sum())
    """
    result = python(script)
    assert (result.stdout, result.stderr) == ("-8.0\n", "")


def test_the_thread_limit_is_kept(python):
    script = """
        import onnxruntime, os
        from tests.helpers.waiting import wait_until
        sessions, threads = [], lambda: set(os.listdir("/proc/self/task"))
        def started_for(count):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = count
            before = threads()
            sessions.append(infermux.InferenceSession(path, options, ["CPUExecutionProvider"]))
            return threads() - before
        _, one, six = map(started_for, [1, 1, 6])
        # The threads that compiled them end soon. The caller is the first thread of each session.
        wait_until(lambda: (len(one & threads()), len(six & threads())) == (0, 5))
    """
    python(script)


def test_providers_name_hardware(negate, profile, monkeypatch, caplog):
    assert devices_of(InferenceSession(negate, providers=[CUDA])) == ["ORT", "RTEN"] and CUDA in caplog.text
    monkeypatch.setenv("INFERMUX_SIMULATE", str(profile({"GPU.0": 1, "GPU.1": 1, "DLA.0": 1})))
    for arguments, devices, providers in [
        ([None], ["GPU.0", "GPU.1", "DLA.0", "ORT", "RTEN"], [CPU]),
        ([[CPU]], ["ORT", "RTEN"], [CPU]),
        ([[CUDA]], ["GPU.0", "GPU.1"], [CUDA, CPU]),
        ([[(CUDA, {"device_id": 1})]], ["GPU.1"], [CUDA, CPU]),
        ([[CUDA, CPU], [{"device_id": "0"}, {}]], ["GPU.0", "ORT", "RTEN"], [CUDA, CPU]),
    ]:
        session = InferenceSession(negate, None, *arguments)
        assert (devices_of(session), session.get_providers()) == (devices, providers)
    session.set_providers([CPU])
    assert (devices_of(session), session.get_providers()) == (["ORT", "RTEN"], [CPU])
    monkeypatch.setenv("INFERMUX_DEVICES", "MULTI:DLA")
    assert devices_of(InferenceSession(negate, providers=[CUDA])) == ["DLA.0"]
    assert devices_of(InferenceSession(negate, providers=[CUDA], devices="RTEN")) == ["RTEN"]


@pytest.mark.parametrize("faults", [{}, {"GPU.1": "lost"}])
def test_threads_get_every_gpu_and_lose_no_call_with_one_of_them(negate, profile, tagged, faults):
    machine = profile({"GPU.0": 2, "GPU.1": 2}, faults)
    session = InferenceSession(negate, providers=[CUDA], simulate=machine, strict=True)

    def call_from_threads():
        with ThreadPoolExecutor(8) as threads:
            answers = list(threads.map(lambda tag: session.run(None, {"x": tagged(tag)})[0], range(100)))
        same(answers, [-tagged(tag) for tag in range(100)])

    def has_used_both():
        first, second = session.model.stats().devices
        return first.completed and (second.state == "quarantined" if faults else second.completed)

    wait_until(has_used_both, call_from_threads)


def test_run_async(negate, tagged):
    session, calls = InferenceSession(negate), queue.Queue()
    for tag in range(100):
        session.run_async(["y"], {"x": tagged(tag) if tag else X}, lambda *arguments: calls.put(arguments), tag)
    ended = {tag: (outputs, error) for outputs, tag, error in (calls.get(timeout=30) for _ in range(100))}
    assert ended[0][0] == [] and "shape" in ended.pop(0)[1]
    for tag, outcome in ended.items():
        same(list(outcome), [[-tagged(tag)], ""])


def test_run_async_takes_at_once_the_values_that_onnx_runtime_copies(tmp_path):
    graph = """(float[n] a, float[n] b, string[n] c) => (float[n] y, string[n] z) { y = Add(a, b) z = Identity(c) }"""
    session, calls = InferenceSession(from_text(tmp_path, graph), devices="ORT"), queue.Queue()
    feed = {"a": [0, 0], "b": np.zeros(4, "f4")[::2], "c": np.array(["", ""], "U3")}
    session.model.pause("ORT")
    # More calls than there are threads, so that the last ones start only after the feed has changed.
    for tag in range(100):
        feed["a"][0] = feed["b"][0] = feed["c"][0] = tag
        session.run_async(None, feed, lambda *arguments: calls.put(arguments), tag)
    session.model.resume("ORT")
    for (y, z), tag, _ in (calls.get(timeout=30) for _ in range(100)):
        assert (y[0], z[0]) == (2 * tag, str(tag))


def test_run_async_calls_back_once_when_no_thread_can_start(negate, tagged, monkeypatch):
    session, tags = InferenceSession(negate), []

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        session.run_async(None, {"x": tagged(1)}, lambda _, tag, error: tags.append(tag), 1)
    session.run_async(None, {"x": tagged(2)}, lambda _, tag, error: tags.append(tag), 2)
    session._threads.shutdown()
    assert tags == [1, 2]


def test_terminate_ends_a_run_that_is_waiting(negate, tagged):
    session, options = InferenceSession(negate, devices="RTEN"), ort.RunOptions()
    same(session.run(None, {"x": tagged(1)}, options), [-tagged(1)])
    session.model.pause("RTEN")

    def terminate():
        wait_until(lambda: session.model.stats().in_flight)
        options.terminate = True

    threading.Thread(target=terminate).start()
    for _ in range(2):
        with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
            session.run(None, {"x": tagged(1)}, options)
    assert session.model.stats().cancelled == 1


def test_terminate_ends_an_endless_run_after_quick_ones(tmp_path, python):
    counter = """(int64 n, float zero) => (float y) <bool go = {1}, float zero = {0}> {
        y = Loop(n, go, zero) <body = step (int64 i, bool on, float before) => (bool still, float after) {
            still = Identity(on) after = Neg(before) }> }"""
    # An optional input takes another path through the session.
    script = """
        import onnxruntime, os, threading
        sessions = [infermux.InferenceSession(os.environ["COUNTER"], devices="ORT") for _ in range(2)]
        for session, more in zip(sessions, [{}, {"zero": np.array(0, "f4")}]):
            options = onnxruntime.RunOptions()
            for _ in range(20):
                session.run(None, {"n": np.array(1)} | more, options)
            threading.Timer(0.02, setattr, (options, "terminate", True)).start()
            try:
                session.run(None, {"n": np.array(10**15)} | more, options)
            except onnxruntime.capi.onnxruntime_pybind11_state.Fail as error:
                print("terminate" in str(error), flush=True)
        os._exit(0)
    """
    assert python(script, COUNTER=from_text(tmp_path, counter)).stdout == "True\nTrue\n"


def bound(session, bind):
    x, y, seen = X.copy(), np.zeros_like(X), []
    value, binding = ort.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32), bind(session)
    for step in [
        lambda: (binding.bind_cpu_input("x", x), binding.bind_output("y")),
        lambda: binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data),
        lambda: binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data),
        lambda: binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x)),
        lambda: binding.bind_ortvalue_output("y", value),
    ]:
        step()
        x[...] += 1
        session.run_with_iobinding(binding)
        seen += [binding.copy_outputs_to_cpu(), binding.get_outputs()[0].numpy().copy(), y.copy()]
        vectors = [binding.get_outputs_as_ortvaluevector(), binding._iobinding.get_outputs()]
        for output in [binding.get_outputs()[0], *(vector[0] for vector in vectors)]:
            seen += [output.numpy().copy(), output.data_ptr() == y.ctypes.data]
    assert isinstance(binding, ort.IOBinding)
    binding.bind_output("y", "cpu", 0, np.float32, (3, 1), y.ctypes.data)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    return [*seen, value.numpy().copy(), session.run_with_ort_values(None, {"x": value})[0].numpy().copy()]


@pytest.mark.parametrize("bind", [lambda session: session.io_binding(), ort.IOBinding], ids=["method", "constructor"])
def test_bindings_and_values(tmp_path, bind):
    path = one_node(tmp_path / "m.onnx", "Neg", shape=["n", 3])
    session = InferenceSession(path)
    same(bound(session, bind), bound(ort.InferenceSession(path), bind))
    assert session.model.stats().completed == 7 and session._theirs is None


def test_a_second_copy_of_the_model_is_not_loaded_in_silence(negate, caplog):
    session = InferenceSession(negate)
    assert session._sess is session._sess
    assert caplog.text.count("ONNX Runtime loads negate.onnx too, since the program uses the session's _sess") == 1


def test_a_binding_gives_values_of_every_kind(mixed):
    def outputs(session):
        binding = session.io_binding()
        for name, array in FEED.items():
            binding.bind_cpu_input(name, array)
        for name in "zmy":
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        values = binding.get_outputs()
        return [[value.data_type() for value in values], values[0].numpy().copy(), binding.copy_outputs_to_cpu()]

    same(outputs(InferenceSession(mixed)), outputs(ort.InferenceSession(mixed)))


def test_a_standby_gets_a_model_that_was_bytes(negate, tagged, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(folder := tmp_path / "temporary"))
    folder.mkdir()
    model = infermux.compile_model(negate.read_bytes(), "MULTI:ORT,RTEN")
    assert os.listdir(folder) == []
    model.pause("ORT")
    result = model(tagged(1))
    assert result.device == "RTEN" and (result[0] == -tagged(1)).all()


def test_a_short_program_pays_for_no_race(negate, tagged):
    session = InferenceSession(negate, providers=[CPU], on_event=(events := []).append)
    for _ in range(200):
        session.run(None, {"x": tagged(1)})
    wait_until(lambda: any(event.change == "ready" for event in events))
    assert {event.device for event in events} == {"ORT"} and session.model.stats().devices[1].state == "idle"


def test_it_needs_no_onnx_runtime(python):
    script = """
        import sys
        sys.modules["onnxruntime"] = None
        session = infermux.InferenceSession(path, devices="RTEN")
        print(session.run(None, {"x": x})[0].sum(), session.get_outputs(), session.get_modelmeta().graph_name)
    """
    assert python(script).stdout == "-8.0 [NodeArg(name='y', type='tensor(float)', shape=[1, 8])] test\n"


def test_memory_that_may_go_before_its_array_is_not_read_in_place(tmp_path):
    session = InferenceSession(one_node(tmp_path / "m.onnx", "ReduceMax", shape=None), devices="ORT")
    own = np.ones(1 << 16, np.float32)
    session.run(None, {"x": own[5:].reshape(-1, 1)})
    before = session.model.stats().copied_bytes
    session.run(None, {"x": np.ndarray(own.shape, own.dtype, mmap.mmap(-1, own.nbytes))})
    assert before < 100 and session.model.stats().copied_bytes - before >= own.nbytes


def test_a_value_from_a_binding_follows_the_later_runs(negate, tagged):
    session, x = InferenceSession(negate), tagged(0)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    (value,) = binding.get_outputs()
    x += 7
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(value.numpy(), -x)


@pytest.mark.parametrize("other", ["z", "sequence"])
def test_a_bindings_outputs_are_never_stale(tmp_path, other):
    """With the sequence, the binding moves to ONNX Runtime after its first run."""
    graph = """(float[1, 3] x) => (float[1, 3] y, float[1, 3] z, seq(float[1, 3]) sequence) {
        y = Neg(x) z = Abs(x) sequence = SequenceConstruct(x) }"""

    def observe(session):
        x, y, binding, seen = X.copy(), np.zeros_like(X), session.io_binding(), []
        binding.bind_cpu_input("x", x)
        binding.bind_output("y")
        vector = binding.get_outputs_as_ortvaluevector()
        session.run_with_iobinding(binding)
        seen += [len(vector), vector[0].numpy().copy(), vector.element_type_at(0)]
        (value,) = binding.get_outputs()
        binding.bind_output(other)
        for _ in range(2):
            x += 1
            session.run_with_iobinding(binding)
            seen.append(value.numpy().copy())
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        seen.append(binding.get_outputs()[0].numpy().copy())
        binding.bind_cpu_input("x", X * 9)
        session.run_with_iobinding(binding)
        return [*seen, y, value.numpy().copy(), len(vector), vector[0].numpy().copy()]

    path = from_text(tmp_path, graph)
    same(observe(InferenceSession(path)), observe(ort.InferenceSession(path)))


def test_an_input_that_no_node_reads_need_not_be_bound(tmp_path):
    path = from_text(tmp_path, "(float[1, 3] x, float[1] unused) => (float[1, 3] y) { y = Neg(x) }")
    for session in (ort.InferenceSession(path), InferenceSession(path)):
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        same(binding.copy_outputs_to_cpu(), [-X])


def test_a_binding_that_forgot_an_input_stays_on_infermux(tmp_path):
    session = InferenceSession(from_text(tmp_path, "(float[1, 3] x) => (float[1, 3] y) { y = Neg(x) }"))
    binding = session.io_binding()
    binding.bind_output("y")
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_cpu_input("x", X)
    session.run_with_iobinding(binding)
    same(binding.copy_outputs_to_cpu(), [-X])
    assert session.model.stats().completed == 1


def test_an_array_that_stands_for_a_scalar_shapes_the_outputs_as_on_onnx_runtime(tmp_path):
    path = from_text(tmp_path, "(float[1, 3] x, int64 i) => (float[] y) { y = Gather<axis = 1>(x, i) }")
    ours, theirs = InferenceSession(path), ort.InferenceSession(path)
    for index in [np.int64([2]), [[2]], np.int64([2, 0]), np.array(2)]:
        same(ours.run(None, {"x": X, "i": index}), theirs.run(None, {"x": X, "i": index}))
    assert ours.model.stats().completed == 1


def test_options_that_change_later_do_not_reach_the_session(tmp_path):
    path = from_text(tmp_path, "(float x) => (float[] y) { y = Mul(x, k) }", weights={"k": np.float32([2])})
    options, other_weight = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([100]))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    sessions = ort.InferenceSession(path, options), InferenceSession(path, options)
    options.add_initializer("k", other_weight)
    options.optimized_model_filepath = str(tmp_path / "other.onnx")
    for session in sessions:
        # This call goes to ONNX Runtime, which loads the model only now.
        same(session.run(None, {"x": X}), [2 * X])
        assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert not (tmp_path / "other.onnx").exists()


def test_a_session_answers_while_python_exits(negate):
    script = f"""if True:
        import atexit, numpy as np
        atexit.register(lambda: Holder())
        import infermux
        class Holder:
            def __init__(self, session=infermux.InferenceSession({str(negate)!r}), x=np.ones((1, 8), "f4")):
                self.session, self.x = session, x
            def __del__(self):
                print(self.session.run(None, dict(x=self.x))[0].tolist()[0][0])
        holder = Holder()
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.stdout == "-1.0\n" * 2, result.stderr


@pytest.mark.parametrize(
    "x,y,last",
    [
        ("float[3]", "float[m]", "y = Compress(noise, kept)"),
        ("float[3]", "float[1]", "y = Compress(noise, kept)"),
        ("float[n]", "float[1]", "y = Neg(noise)"),
        ("float[3]", "float[1]", "y = Neg(noise)"),
    ],
    ids=["open", "sized by values", "sized by inputs", "misdeclared"],
)
def test_a_request_runs_once_whatever_size_its_output_has(tmp_path, capfd, x, y, last):
    """A second run would draw the seeded generator's next numbers."""
    graph = f"({x} x) => ({y} y) {{ noise = RandomUniformLike<seed = 1.0>(x) kept = Cast<to = 9>(x) {last} }}"
    path, feeds = from_text(tmp_path, graph), [{"x": np.float32(it)} for it in ([1, 0, 0], [1, 0, 1], [1, 1, 1])]
    theirs = ort.InferenceSession(path)
    wanted = [theirs.run(None, feed) for feed in feeds]
    capfd.readouterr()
    ours = InferenceSession(path, devices="ORT")
    same([ours.run(None, feed) for feed in feeds], wanted)
    assert capfd.readouterr().err == ""


def test_a_wrong_shape_that_only_a_run_can_show_fails_no_request(tmp_path):
    session = InferenceSession(from_text(tmp_path, "(int64[1] n) => (float[2] y) { y = ConstantOfShape(n) }"))
    assert [session.run(None, {"n": np.int64([size])})[0].size for size in (2, 5, 0, 2)] == [2, 5, 0, 2]
