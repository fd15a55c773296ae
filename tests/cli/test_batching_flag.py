"""`--batching`, in the command and on TensorRT's stand-in."""

import numpy as np

from tests.helpers.command import json_lines
from tests.helpers.models import one_node
from tests.helpers.paths import PROFILES


def bench(tmp_path, *options):
    model = one_node(tmp_path / "rows.onnx", shape=["n", 128])
    machine = ["-d", "MULTI:GPU", "--simulate", PROFILES / "three-gpus-bert.toml"]
    return json_lines("bench", "-m", model, *machine, "-data_shape", "[1,128]", *options)[0]


def test_bench_advises_batching_and_then_reports_the_batches(tmp_path):
    plain = bench(tmp_path, "-niter", "20")
    assert any("try --batching" in advice for advice in plain["advice"])
    assert not any("batch_size" in device for device in plain["devices"])
    assert plain["latency_ms"]["min"] >= 5.7, "element_us adds 1.1 ms to 5.3"
    batched = bench(tmp_path, "--batching", "-niter", "200", "-nireq", "32")
    assert batched["completed"] == 200 and batched["devices"][0]["batch_size"]["max"] > 1
    assert not any("--batching" in advice for advice in batched["advice"])


def test_tensorrt_is_built_for_larger_batches_and_gets_a_request_beyond_them_in_parts(machine):
    model = one_node(machine.folder / "rows.onnx", "Neg", shape=["n", 8])
    x = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
    np.save(machine.folder / "x.npy", x)
    files = ["-m", model, "-d", "GPU", "-i", machine.folder / "x.npy", "-o", machine.folder / "out"]
    assert "to [64, 8]" in machine.command("inspect", *files[:4], "--batching")
    assert '"devices":["GPU.0"]' in machine.command("run", *files, "--batching", "--json")
    np.testing.assert_array_equal(np.load(machine.folder / "out" / "x.npz")["y"], -x)
