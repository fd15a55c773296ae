"""Command lines that were written for OpenVINO's benchmark_app."""

import shlex

import numpy as np
import pytest
from PIL import Image

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.engines import ENGINES
from tests.helpers.models import from_text, one_node

PORT = '<port id="0" precision="FP32" names="{}"><dim>1</dim><dim>8</dim></port>'
IR = f"""<net name="n" version="11"><layers>
<layer id="0" name="x" type="Parameter" version="opset1"><data shape="1,8" element_type="f32"/>
<output>{PORT.format("x")}</output></layer>
<layer id="1" name="y" type="ReLU" version="opset1">
<input>{PORT.format("x")}</input><output>{PORT.format("y").replace('id="0"', 'id="1"')}</output></layer>
<layer id="2" name="end" type="Result" version="opset1"><input>{PORT.format("y")}</input></layer></layers><edges>
<edge from-layer="0" from-port="0" to-layer="1" to-port="0"/>
<edge from-layer="1" from-port="1" to-layer="2" to-port="0"/>
</edges></net>"""


@pytest.fixture
def folder(tmp_path):
    one_node(tmp_path / "fixed.onnx", shape=(8, 3, 4, 4))
    one_node(tmp_path / "images.onnx", shape=("n", 3, 4, 4))
    one_node(tmp_path / "any_size.onnx", shape=("n", 3, "h", "w"))
    # It fails unless every index is below 2, and so shows whether a file was really used.
    graph = (
        "(int64[n, 4] ids, float[n, 4] b) => (float[n, 4] y) <float[2] t = {1, 2}> {g = Gather(t, ids) y = Add(g, b)}"
    )
    from_text(tmp_path, graph).rename(tmp_path / "two.onnx")
    Image.new("RGB", (9, 7)).save(tmp_path / "a.jpg")
    np.save(tmp_path / "ids.npy", np.ones((1, 4), np.int64))
    np.save(tmp_path / "three.npy", np.ones((3, 4), np.int64))
    np.save(tmp_path / "b.npy", np.ones((1, 4), np.float32))
    np.ones(4, np.int64).tofile(tmp_path / "ids.bin")
    np.full(4, 7, np.int64).tofile(tmp_path / "wrong.bin")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "rows"),
    [
        ("-m fixed.onnx -hint none -t 0 -max_irate 0 -nireq=0 -b 0", 8),
        ("--path_to_model fixed.onnx --target_device CPU --perf_hint=latency --api_type sync -cdir cache", 8),
        ("-m fixed.onnx -d GPU -d CPU -i a.jpg", 8),
        ("-m images.onnx -i a.jpg,a.jpg", 1),
        ("-m images.onnx -b 4", 4),
        ("-m images.onnx -b 4 -i a.jpg", 4),
        ("-m any_size.onnx -shape [1,3,6,6] -b 2", 2),
        ("-m any_size.onnx -shape [?,3,1..9,-1] -data_shape [1,3,4,4][3,3,8,8] -i a.jpg", 2),
        ("-m any_size.onnx -shape [?,3,32,32] -b 4", 4),
        ("-m two.onnx -i ids:ids.npy,three.npy -api sync", 2),
        ("-m two.onnx -shape ids[?,4],b[2,4] -data_shape ids[2,4]", 2),
        ("-m two.onnx -data_shape ids[1,4][2,4],b[1,4][2,4]", 1.5),
        ("-m two.onnx -i ids:ids.npy,ids.npy,b:b.npy", 1),
        ("-m two.onnx -i ids:ids.bin b:b.npy -data_shape [3,4]", 3),
    ],
)
def test_it_runs_and_counts_rows_as_benchmark_app_does(folder, line, rows):
    (figures,) = json_lines("bench", "-niter", 4, *shlex.split(line), cwd=folder)
    assert (figures["completed"], figures["rows_per_request"]) == (4, rows)
    assert figures["rows_per_second"] == pytest.approx(rows * figures["throughput_fps"], rel=1e-3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-m fixed.onnx -b 2", "-b 2 cannot change input"),
        ("-m fixed.onnx -layout [NCHW]", "no flag -layout"),
        ("-m images.onnx -shape [?,3,9,9]", "takes [n, 3, 4, 4]"),
        ("-m fixed.onnx -pcseq", "no flag -pcseq"),
        ("-m fixed.onnx -d HETERO:GPU,CPU", "HETERO"),
        ("-m fixed.onnx -m images.onnx", "write -m DEVICE="),
        ("-m two.onnx -data_shape ids[1,4][2,4][3,4],b[1,4][2,4]", 'gives "b" 2 shapes'),
        ("-m two.onnx -i idz:ids.npy", 'none of the inputs "ids", "b"'),
        ("-m two.onnx -i ids:ids.bin", "give -data_shape"),
        ("-m two.onnx -i ids:wrong.bin -b 1", "does not run on these inputs"),
        ("-m fixed.onnx -i ids.bin", "it has 32 bytes"),
    ],
)
def test_what_has_no_meaning_here_is_named(folder, line, cause):
    assert cause in refusal("bench", "-niter", 1, *shlex.split(line), cwd=folder)


def test_the_headline_counts_rows_and_zero_iterations_mean_the_time(folder):
    said = infermux("bench", "-m", "fixed.onnx", "-niter", 0, "-t", 0.05, cwd=folder).stdout
    assert "requests per second, at batch 8" in said


def test_an_ir_on_its_cpu_goes_to_openvino(tmp_path):
    (tmp_path / "model.xml").write_text(IR)
    for devices in [[], ["-d", "CPU", "--set", "CPU:threads=1"]]:
        (figures,) = json_lines("bench", "-m", tmp_path / "model.xml", *devices, "-niter", 2, env=ENGINES)
        assert [device["name"] for device in figures["devices"]] == ["OPENVINO"]
    own = ["-m", f"CPU={one_node(tmp_path / 'm.onnx', 'Relu')}", "-d", "CPU"]
    assert (
        json_lines("bench", "-m", tmp_path / "model.xml", *own, "-niter", 2, env=ENGINES)[0]["devices"][0]["name"]
        == "ORT"
    )
