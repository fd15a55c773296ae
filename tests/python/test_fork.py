"""A program forks while a model is being compiled in the background."""

FORK = """
import os, threading
is_compiling = threading.Event()
def listen(event):
    if event.device == "GPU.0" and event.done:
        is_compiling.set()
model = infermux.compile_model(path, {devices!r}, on_event=listen)
{before}
children = []
for _ in range(3):
    if not (child := os.fork()):
        try:
            said = infermux.compile_model(path, "ORT")(x)[0].sum()
        except infermux.ForkedError as error:
            said = "its parent was compiling" in str(error)
        os.write(1, f"{{said}}\\n".encode())
        os._exit(0)
    children.append(child)
print([os.waitpid(child, 0)[1] for child in children], model(x)[0].sum(), flush=True)
os._exit(0)
"""


def test_a_fork_waits_for_an_engine_that_is_joining(python, profile):
    script = FORK.format(devices="MULTI:GPU,ORT", before="")
    assert python(script, INFERMUX_SIMULATE=profile({"GPU.0": 1})).stdout == "-8.0\n" * 3 + "[0, 0, 0] -8.0\n"


def test_the_children_of_a_long_compile_are_refused_by_name(python, profile):
    script = FORK.format(devices="MULTI:RTEN,GPU", before="is_compiling.wait()")
    result = python(script, INFERMUX_SIMULATE=profile({"GPU.0": 1}, extra="compile_s = 600"))
    assert result.stdout == "True\n" * 3 + "[0, 0, 0] -8.0\n"
