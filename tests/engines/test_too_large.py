"""A request that needs too much memory fails by name, and does no other harm."""

import numpy as np
import pytest

import infermux
from tests.helpers.engines import environment_for
from tests.helpers.models import from_text
from tests.helpers.reference import reference

# Should a refusal be missing, the process aborts and does not fill the machine.
LIMITED = """
import pathlib, re, resource, tempfile
from tests.helpers.models import from_text

def compile(graph, device="RTEN"):
    with tempfile.TemporaryDirectory() as folder:
        return infermux.compile_model(from_text(pathlib.Path(folder), graph), device, strict=True)

def limit(megabytes):
    size = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
    resource.setrlimit(resource.RLIMIT_AS, (size + (megabytes << 20),) * 2)

def refusal(model, request):
    try:
        return model(request)[0].shape
    except infermux.UnsupportedError as error:
        return "out of memory" in str(error) or error
"""
COLUMN = "(float[n, 1] x) => (float[] y) <int64[1] first = {0}, int64[2] both = {0, 1}> { t = Transpose(x) %s }"
COUNTS = (
    "(int64[2] x) => (float[] y) <float[1, 1] w = {1}, int64 zero = {0}, int64 one = {1}> { n = Gather(x, zero) %s }"
)
# Each makes a number of elements that is the square of its input's length, or of its values.
SQUARES = [
    COLUMN % "y = Add(x, t)",
    COLUMN % "y = Max(x, t, x)",
    COLUMN % "c = IsNaN(x) y = Where(c, t, t)",
    COLUMN % "y = MatMul(x, t)",
    COLUMN % "y = Gemm<transB = 1>(x, x)",
    COLUMN % 'y = Einsum<equation = "ia,ab,ic,bd->i">(x, t, x, x)',
    COLUMN % "i = Cast<to = 6>(x) y = Gather(t, i)",
    COLUMN % "i = Cast<to = 7>(x) y = GatherND(t, i)",
    COLUMN % "r = Unsqueeze(t, first) a = Transpose<perm = [2, 0, 1]>(r) y = Conv(r, a)",
    COLUMN % "r = Unsqueeze(t, first) a = Transpose<perm = [0, 2, 1]>(r) y = ConvTranspose(r, a)",
    COUNTS % "y = Expand(w, x)",
    COUNTS % "y = Tile(w, x)",
    COUNTS % "y = ConstantOfShape(x)",
    COUNTS % "p = Concat<axis = 0>(x, x) y = Pad(w, p)",
    COUNTS % "y = Resize(w, , , x)",
    COUNTS % "r = Range(zero, n, one) v = Cast<to = 1>(x) y = OneHot(r, n, v)",
    COUNTS % "k = Constant<value_int = 999>() s = Mul(n, k) r = Range(zero, s, one) y = Cast<to = 1>(r)",
    COUNTS
    % """c = Greater(n, zero)
    y = If(c) <then_branch = a () => (float[] b) { b = Expand(w, x) },
        else_branch = c () => (float[] b) { b = Neg(w) }>""",
    COUNTS
    % """y = Loop(n, , w) <body = twice (int64 i, bool on, float[] before) => (bool still, float[] after) {
        still = Identity(on)
        after = Concat<axis = 0>(before, before)
    }>""",
]


@pytest.fixture
def limited(python):
    return lambda script, **environment: python(LIMITED + script, **environment)


def test_the_built_in_engine_refuses_whichever_operator_would_outgrow_the_memory(limited):
    script = f"""
models = [(compile(graph), graph.startswith("(float")) for graph in {SQUARES!r}]
request = lambda is_column, n: np.zeros((n, 1), np.float32) if is_column else np.int64([n, n])
first = [model(request(is_column, 3))[0].tolist() for model, is_column in models]
limit(200)
for (model, is_column), answer in zip(models, first):
    print(refusal(model, request(is_column, 100_000)), model(request(is_column, 3))[0].tolist() == answer)
"""
    assert limited(script).stdout.splitlines() == ["True True"] * len(SQUARES)


@pytest.mark.parametrize("devices", ["ORT", "OPENVINO", "VULKAN", "MULTI:ORT,RTEN"])
def test_no_device_is_blamed_for_a_request_that_is_too_large(limited, devices):
    script = f"""
model = compile("(float[n, 1] x) => (float[n, n] y) {{ t = Transpose(x) y = Add(x, t) }}", {devices!r})
small, large = np.ones((2, 1), np.float32), np.ones((500_000, 1), np.float32)
model(small)
limit(4096)
print(refusal(model, large), model(small)[0].sum(), model.stats().devices[0].state)
"""
    result = limited(script, **environment_for(devices))
    assert result.stdout == "True 8.0 active\n"


def test_a_shape_that_has_run_is_refused_once_the_memory_is_gone(limited):
    script = """
model = compile("(float[n, 1] x) => (float[n, n] y) { t = Transpose(x) y = Add(x, t) }")
column = np.ones((4000, 1), np.float32)
print(refusal(model, column))
limit(20)
print(refusal(model, column))
"""
    assert limited(script).stdout == "(4000, 4000)\nTrue\n"


def test_a_long_chain_of_operators_does_not_overflow_the_stack(tmp_path):
    """An isolated device's threads have the smallest stacks."""
    nodes = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(15_001))
    path = from_text(tmp_path, f"(float[1] v0) => (float[1] v15001) {{ {nodes} }}")
    with infermux.compile_model(path, "RTEN", {"RTEN": {"isolate": True}}) as model:
        assert [model(np.float32([1]))[0][0] for _ in range(2)] == [-1, -1]


@pytest.mark.parametrize("body", ["y = Relu(x)", "t = Sigmoid(x) y = Add(t, x)"])
def test_an_empty_tensor_is_not_too_large(tmp_path, body):
    with infermux.compile_model(
        from_text(tmp_path, f"(float[a, b, c] x) => (float[] y) {{ {body} }}"), "RTEN"
    ) as model:
        for shape in (0, 100_000, 100_000), (100_000, 100_000, 0):
            assert model(np.zeros(shape, np.float32))[0].shape == shape


@pytest.mark.parametrize("device", ["RTEN", "OPENVINO"])
def test_nodes_may_be_in_any_order(core, tmp_path, device):
    path = from_text(tmp_path, "(float[2] x) => (float[2] y) { y = Relu(t) t = Neg(x) }")
    with core.compile_model(path, device) as model:
        assert model(np.float32([1, -2]))[0].tolist() == [0, 2]


def test_subgraphs_that_are_run_step_by_step_give_onnx_runtime_s_answers(tmp_path):
    """They share names, read the values around them, and give one value twice. The first node is out of order."""
    graph = """(int64 n, float[2] x) => (float[2] last, float[2] same, float[t, 2] all, float[2] outer) {
        same = Add(last, twin)
        outer = Neg(x)
        last, twin, all = Loop(n, , x, outer) <body = turn (int64 i, bool on, float[2] a, float[2] b)
            => (bool still, float[2] next, float[2] next, float[2] seen) <int64 two = {2}> {
            still = Identity(on)
            early = Less(i, two)
            next = If(early) <
                then_branch = yes () => (float[2] r) <float k = {3}> { s = Mul(a, k) r = Add(s, outer) },
                else_branch = no () => (float[2] r) <float k = {5}> { s = Sub(b, k) r = Mul(s, x) }>
            seen = Identity(a)
        }>
    }"""
    path, feed = from_text(tmp_path, graph), {"n": np.array(4), "x": np.float32([1, 2])}
    with infermux.compile_model(path, "RTEN") as model:
        result = model(feed)
        for name, wanted in reference(path, feed).items():
            np.testing.assert_array_equal(result[name], wanted)


def test_what_onnx_runtime_cannot_do_for_a_valid_request_goes_to_another_device(tmp_path):
    graph = """(float[1, 1, 3] x) => (float[1, 1, 3] y) <float[1, 1, 3] w = {1, 1, 1}> {
        y = Conv<auto_pad = "SAME_UPPER", dilations = [2]>(x, w)
    }"""
    with infermux.compile_model(from_text(tmp_path, graph), "MULTI:ORT,RTEN") as model:
        result = model(np.float32([[[1, 2, 4]]]))
        assert (result.device, result[0].tolist()) == ("RTEN", [[[5, 2, 5]]])
