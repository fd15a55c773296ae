"""Signals, exit, fork and memory, each in a process of its own."""

import subprocess

import pytest

from tests.helpers.engines import ENGINES
from tests.helpers.models import from_text
from tests.helpers.paths import MODELS

INTERRUPT = """
import asyncio, os, signal, threading

def interrupt_once(condition):
    def watch():
        # This thread runs only if the waiting one has released the GIL.
        while not condition():
            pass
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    threading.Thread(target=watch).start()

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.mark.parametrize(
    "wait",
    [
        "model(x)",
        "list(model.map([x]))",
        "asyncio.run(model.infer_async(x))",
        "queue.start_async(x); queue.wait_all()",
        "queue.start_async(x); model.request()",
        "queue.start_async(x); queue.start_async(x)",
        "stream.send(x); list(stream)",
        "stream.send(x); stream.send(x)",
    ],
)
def test_ctrl_c_ends_any_wait(python, wait):
    script = f"""
model = infermux.compile_model(path, "RTEN", max_requests=1)
queue, stream = infermux.AsyncInferQueue(model), model.stream()
model(x)
model.pause("RTEN")
interrupt_once(lambda: model.stats().in_flight)
try:
    {wait}
except KeyboardInterrupt:
    model.resume("RTEN")
    stream.close()
    assert len(list(stream)) == {"stream" in wait}
    print(model(x)[0][0, 0])
"""
    assert python(INTERRUPT + script).stdout == "-1.0\n"


@pytest.mark.parametrize(("frame", "outcome"), [("x", "Result"), ("model.request()", "BadRequestError")])
def test_a_frame_that_ends_just_after_ctrl_c_still_comes_out(python, frame, outcome):
    script = f"""
model = infermux.compile_model(path, "RTEN")
model(x)
stream = model.stream()

def camera():
    signal.raise_signal(signal.SIGINT)
    with stream:
        stream.send({frame})

try:
    threading.Timer(0.12, camera).start()
    list(stream)
except KeyboardInterrupt:
    print([(number, type(outcome).__name__) for number, outcome in stream])
"""
    assert python(INTERRUPT + script).stdout == f"[(0, '{outcome}')]\n"


def test_ctrl_c_in_a_full_queue_loses_none_of_its_places(python):
    script = """
model = infermux.compile_model(path, "RTEN")
queue, done = infermux.AsyncInferQueue(model, 2), []
queue.set_callback(lambda result, tag: done.append((tag, float(result[0][0, 0]))))
model.pause("RTEN")
interrupt_once(lambda: model.stats().in_flight == 2)
try:
    for tag in range(3):
        queue.start_async(x * tag, tag)
except KeyboardInterrupt:
    model.resume("RTEN")
    queue.wait_all()
model.pause("RTEN")
for tag in (5, 6):
    queue.start_async(x * tag, tag)
model.resume("RTEN")
queue.wait_all()
print(sorted(done))
"""
    assert python(INTERRUPT + script).stdout == "[(0, -0.0), (1, -1.0), (5, -5.0), (6, -6.0)]\n"


FEW_THREADS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
_Atomic int threads_left = 1 << 30, refused;
int pthread_create(void *a, void *b, void *c, void *d) {
    if (threads_left-- <= 0) return refused++, EAGAIN;
    return ((int (*)(void *, void *, void *, void *))dlsym(RTLD_NEXT, "pthread_create"))(a, b, c, d);
}
"""


def test_a_thread_that_cannot_start_gives_an_error_and_does_no_lasting_harm(python, profile, tmp_path):
    library = tmp_path / "few_threads.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=FEW_THREADS, text=True, check=True)
    script = f"""
        import ctypes
        left, refused = (ctypes.c_int.in_dll(ctypes.CDLL("{library}"), name) for name in ("threads_left", "refused"))
        def work():
            with infermux.Core().compile_model(path, "MULTI:GPU,DLA", strict=True) as model:
                assert [result[0][0, 0] for result in model.map(x * n for n in range(20))] == list(range(0, -20, -1))
        work()
        for allowed in range(100):
            left.value, refused.value = allowed, 0
            try:
                work()
            except infermux.Error as why:
                assert "thread" in str(why), why
                print("refused")
            left.value = 1 << 30
            if not refused.value:
                break
        work()
    """
    assert "refused" in python(script, LD_PRELOAD=library, INFERMUX_SIMULATE=profile({"GPU.0": 1, "DLA.0": 1})).stdout


def test_ctrl_c_ends_a_compile(python, profile):
    script = """
interrupt_once(lambda: threading.active_count() > 2)
try:
    infermux.compile_model(path, "GPU")
except KeyboardInterrupt:
    print("stopped")
"""
    machine = profile({"GPU.0": 1}, extra="compile_s = 3600")
    assert python(INTERRUPT + script, INFERMUX_SIMULATE=machine).stdout == "stopped\n"


@pytest.mark.parametrize("devices", ["'GPU'", "'MULTI:ORT,RTEN'", "'ORT', {'ORT': {'isolate': True}}"])
def test_exiting_with_requests_in_flight_is_clean(python, profile, devices):
    script = f"""
        import contextlib, threading
        model = infermux.compile_model("{MODELS}/resnet18.onnx", {devices}, strict=True)
        x = np.zeros((1, 3, 224, 224), np.float32)
        queue = infermux.AsyncInferQueue(model, 20)
        queue.set_callback(lambda result, _: result[0].sum())
        for _ in range(20):
            queue.start_async(x)
        def work():
            with contextlib.suppress(infermux.CancelledError):
                while True:
                    model(x)
        threading.Thread(target=work, daemon=True).start()
        unstarted = model.request().input(0, x.shape)
        raise SystemExit(3)
    """
    machine = profile({"GPU.0": 1}, {"GPU.0": "hang"})
    assert python(script, status=3, INFERMUX_SIMULATE=machine).stderr == ""


def test_an_exception_that_nobody_collects_is_logged_at_exit(python):
    script = """
        import threading
        queue, called = infermux.AsyncInferQueue(infermux.compile_model(path, "RTEN")), threading.Event()
        queue.set_callback(lambda *_: called.set() or 1 / 0)
        queue.start_async(x)
        called.wait()
    """
    assert python(script).stderr.count("ZeroDivisionError") == 1


def test_an_isolated_abort_costs_no_request_and_is_logged(python, profile):
    script = """
        settings = {"GPU": {"isolate": True}}
        model = infermux.compile_model(path, "MULTI:GPU,RTEN", settings, policy="priority", strict=True)
        result = model(x)
        print(result.device, result.attempts, result[0][0, 0], model.stats().devices[0].isolated)
    """
    result = python(script, INFERMUX_SIMULATE=profile({"GPU.0": 1}, {"GPU.0": "abort"}))
    assert result.stdout == "RTEN 2 -1.0 True\n"
    assert "GPU.0 is out of service" in result.stderr


def test_a_warning_names_infermux_only_where_the_program_has_not_set_up_logging(python, profile):
    script = """
        import logging
        infermux.compile_model(path, "MULTI:DLA0,DLA1")
        logging.basicConfig(format="%(name)s says %(message)s")
        infermux.compile_model(path, "MULTI:DLA0,DLA2")
    """
    bare, configured = python(script, INFERMUX_SIMULATE=profile({"DLA.0": 1})).stderr.splitlines()
    assert bare.startswith("infermux: DLA.1 is not available")
    assert configured.startswith("infermux says DLA.2 is not available")


def test_a_forked_child_is_refused_the_old_model_and_can_make_its_own(python, profile):
    script = """
        import os, sys
        model = infermux.compile_model(path, "RTEN")
        queue, kept = infermux.AsyncInferQueue(model), model(x)
        if os.fork() == 0:
            for call in (model, queue.start_async):
                try:
                    call(x)
                except infermux.ForkedError as error:
                    print("fork()" in str(error))
            print(kept[0][0, 0], infermux.compile_model(path, "MULTI:DLA0,DLA1")(x).device)
            sys.exit(0)
        print(os.wait()[1], model(x)[0][0, 0])
    """
    result = python(script, INFERMUX_SIMULATE=profile({"DLA.0": 1}))
    assert result.stdout == "True\nTrue\n-1.0 DLA.0\n0 -1.0\n"
    assert result.stderr.count("DLA.1 is not available") == 1


def test_memory_and_descriptors_do_not_grow(python):
    script = """
        import asyncio, gc, os
        model = infermux.compile_model(path, "RTEN")
        queue = infermux.AsyncInferQueue(model, 2)
        async def tasks():
            for _ in range(1000):
                await model.infer_async(x)
        def work():
            for _ in range(1000):
                model(x)
                queue.start_async(x)
            queue.wait_all()
            sum(1 for _ in model.map([x] * 1000))
            asyncio.run(tasks())
            infermux.compile_model(path, "RTEN")(x)
            gc.collect()
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * os.sysconf("SC_PAGESIZE"), len(os.listdir("/dev/fd"))
        (memory, files), (later_memory, later_files) = [work() for _ in range(7)][1::5]
        print((later_memory - memory) // 20_000, later_files - files)
    """
    bytes_per_request, files = map(int, python(script, MALLOC_ARENA_MAX=1).stdout.split())
    assert bytes_per_request < 48 and files == 0


def test_a_forked_child_is_refused_a_request_that_a_thread_was_waiting_for(python):
    script = """
        import os, signal, threading, time
        model = infermux.compile_model(path, "RTEN")
        model.pause("RTEN")
        request = model.request()
        request.set_input(0, x)
        pending = request.start()
        threading.Thread(target=pending.wait).start()
        time.sleep(0.12)
        if os.fork() == 0:
            signal.alarm(20)
            pending.cancel()
            try:
                pending.wait()
            except infermux.ForkedError:
                os._exit(0)
            os._exit(1)
        print(os.wait()[1])
        model.resume("RTEN")
    """
    assert python(script).stdout == "0\n"


def test_a_forked_child_keeps_the_answers_of_an_isolated_device(python):
    script = """
        import multiprocessing
        model = infermux.compile_model(path, "RTEN", {"RTEN": {"isolate": True}})
        forks = multiprocessing.get_context("fork")
        closed = forks.Event()
        def show(array, turn):
            closed.wait()
            print(array[0, 0] == -turn, flush=True)
        children = [forks.Process(target=show, args=(model(x * turn)[0], turn)).start() for turn in (1, 2, 3)]
        model.close()
        closed.set()
    """
    assert python(script).stdout.count("True") == 3


def test_a_compile_that_was_interrupted_is_not_torn_down_under_its_thread(python, profile):
    script = """
        import ctypes, pathlib, signal, sys, threading, time
        ctypes.CDLL(None).on_exit(ctypes.CDLL(None).abort, None)  # stands for a vendor's destructor
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        core = infermux.Core()
        def interrupt():
            names = pathlib.Path("/proc/self/task")
            while not any("compile" in name.read_text() for name in names.glob("*/comm")):
                time.sleep(0.01)
            signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            threading.Thread(target=interrupt, daemon=True).start()
            core.compile_model(path, "GPU")
        except KeyboardInterrupt:
            print("interrupted")
            sys.exit(3)
    """
    assert python(script, 3, INFERMUX_SIMULATE=profile({"GPU.0": 1}, extra="compile_s = 100")).stdout == "interrupted\n"


def test_a_process_that_was_stopped_finds_no_device_timed_out(python, profile):
    script = f"""
        import os, subprocess
        settings = {{"GPU": {{"timeout_ms": 1200}}}}
        model = infermux.compile_model(path, "GPU", settings, simulate="{profile({"GPU.0": 300})}")
        request = model.request()
        request.set_input(0, x)
        pending = request.start()
        subprocess.run(f"kill -STOP {{os.getpid()}}; sleep 2; kill -CONT {{os.getpid()}}", shell=True)
        print(pending.wait().attempts, model.stats().devices[0].errors)
    """
    assert python(script).stdout == "1 0\n"


def test_a_shortage_of_threads_costs_cpu_no_later_compile(python):
    script = """
        import resource
        core, (soft, hard) = infermux.Core(), resource.getrlimit(resource.RLIMIT_AS)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        for limit in used + (7 << 28), soft:
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
            try:
                print(core.compile_model(path, "RTEN")(x)[0].sum())
            except infermux.Error as error:
                print(error)
    """
    assert python(script, RUST_MIN_STACK=1 << 30).stdout.endswith("\n-8.0\n")


def test_openvino_is_refused_by_name_in_a_child_that_was_forked_after_its_use(python):
    script = """
        import os
        infermux.compile_model(path, "OPENVINO")(x)
        if os.fork():
            os.wait()
        else:
            for isolate in False, True:
                try:
                    print(infermux.Core().compile_model(path, "OPENVINO", {"OPENVINO": {"isolate": isolate}})(x).device)
                except infermux.LostError as error:
                    print(error)
    """
    refused, isolated = python(script, **ENGINES).stdout.splitlines()
    assert "before fork()" in refused and isolated == "OPENVINO"


def test_the_application_s_own_onnx_runtime_sessions_keep_their_log(python, tmp_path):
    model = from_text(tmp_path, "(float[1] x) => (float[1] y) <float[1] unused = {1}> { y = Neg(x) }")
    script = f"""
        import ctypes, sys
        from ctypes import CFUNCTYPE, POINTER, byref, c_void_p, cast
        infermux.compile_model("{model}", "ORT")
        print("now the application", file=sys.stderr, flush=True)
        library = ctypes.CDLL(next(line.split()[-1] for line in open("/proc/self/maps") if "libonnxruntime.so" in line))
        library.OrtGetApiBase.restype = POINTER(CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32))
        api, (env, options, session) = library.OrtGetApiBase()[0](17), (c_void_p() for _ in range(3))
        CREATE_ENV, CREATE_SESSION, CREATE_OPTIONS, WARNING = 3, 7, 10, 2
        def call(index, *arguments):
            assert cast(api[index], CFUNCTYPE(c_void_p, *[c_void_p] * len(arguments)))(*arguments) is None
        call(CREATE_ENV, WARNING, b"application", byref(env))
        call(CREATE_OPTIONS, byref(options))
        call(CREATE_SESSION, env, b"{model}", options, byref(session))
    """
    ours, theirs = python(script).stderr.split("now the application")
    assert "unused" in theirs and ours == ""
