"""Signals, exit, fork and memory, each in a process of its own."""

import pytest
from engines import ENGINES
from support import MODELS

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
    ],
)
def test_ctrl_c_ends_any_wait(python, wait):
    script = f"""
model = infermux.compile_model(path, max_requests=1)
queue = infermux.AsyncInferQueue(model)
model(x)
model.pause("CPU")
interrupt_once(lambda: model.stats().in_flight)
try:
    {wait}
except KeyboardInterrupt:
    model.resume("CPU")
    print(model(x)[0][0, 0])
"""
    assert python(INTERRUPT + script).stdout == "-1.0\n"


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


@pytest.mark.parametrize("devices", ["'GPU'", "'MULTI:ORT,CPU'", "'ORT', {'ORT': {'isolate': True}}"])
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
        queue, called = infermux.AsyncInferQueue(infermux.compile_model(path)), threading.Event()
        queue.set_callback(lambda *_: called.set() or 1 / 0)
        queue.start_async(x)
        called.wait()
    """
    assert python(script).stderr.count("ZeroDivisionError") == 1


def test_an_isolated_abort_costs_no_request_and_is_logged(python, profile):
    script = """
        settings = {"GPU": {"isolate": True}}
        model = infermux.compile_model(path, "MULTI:GPU,CPU", settings, policy="priority", strict=True)
        result = model(x)
        print(result.device, result.attempts, result[0][0, 0], model.stats().devices[0].isolated)
    """
    result = python(script, INFERMUX_SIMULATE=profile({"GPU.0": 1}, {"GPU.0": "abort"}))
    assert result.stdout == "CPU 2 -1.0 True\n"
    assert "GPU.0 is out of service" in result.stderr


def test_a_forked_child_is_refused_the_old_model_and_can_make_its_own(python, profile):
    script = """
        import os, sys
        model = infermux.compile_model(path)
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
        model = infermux.compile_model(path)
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
            infermux.compile_model(path)(x)
            gc.collect()
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * os.sysconf("SC_PAGESIZE"), len(os.listdir("/dev/fd"))
        (memory, files), (later_memory, later_files) = [work() for _ in range(7)][1::5]
        print((later_memory - memory) // 20_000, later_files - files)
    """
    bytes_per_request, files = map(int, python(script, MALLOC_ARENA_MAX=1).stdout.split())
    assert bytes_per_request < 48 and files == 0


def test_a_forked_child_keeps_the_answers_of_an_isolated_device(python):
    script = """
        import multiprocessing
        model = infermux.compile_model(path, "CPU", {"CPU": {"isolate": True}})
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
                print(core.compile_model(path, "CPU")(x)[0].sum())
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
