"""Weights in other files: which links may lead to them, wherever in a model they are named."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper

import infermux
from tests.helpers.engines import ENGINES
from tests.helpers.models import parse

X, WEIGHTS = np.ones(2, "f4"), np.float32([3, 4])
DEVICES = ["RTEN", "ORT", "OPENVINO"]


def model_with_weights(place="initializer", location="w"):
    """Multiplies x by the weights."""
    w = onnx.TensorProto(name="w", dims=[2], data_type=onnx.TensorProto.FLOAT, data_location=onnx.TensorProto.EXTERNAL)
    w.external_data.add(key="location", value=location)
    sparse = helper.make_sparse_tensor(w, onnx.numpy_helper.from_array(np.arange(2)), [2])
    branches = (
        "then_branch = a () => (float[2] t) { t = Identity(v) }, else_branch = b () => (float[2] e) { e = Neg(x) }"
    )
    start = {
        "constant": "w = Constant()",
        "sparse constant": "w = Constant()",
        "subgraph": f"on = Constant<value = bool {{1}}>() w = If(on) <{branches}>",
        "function": "w = own.Gain()",
    }.get(place, "")
    model = parse(
        f"""(float[2] x) => (float[2] y) {{ {start} y = Mul(x, w) }}
        <domain: "own", opset_import: ["": 17]> Gain () => (g) {{ g = Constant<value_float = 1.0>() }}""",
        ir_version=9,
    )
    first = model.graph.node[0]
    match place:
        case "initializer":
            model.graph.initializer.append(w)
        case "sparse":
            model.graph.sparse_initializer.append(sparse)
        case "constant":
            first.attribute.append(helper.make_attribute("value", w))
        case "sparse constant":
            first.attribute.append(helper.make_attribute("sparse_value", sparse))
        case "subgraph":
            w.name = "v"
            model.graph.node[1].attribute[0].g.initializer.append(w)
        case "function":
            model.functions[0].node[0].attribute[0].CopyFrom(helper.make_attribute("value", w))
    return model.SerializeToString()


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    monkeypatch.setenv("INFERMUX_ENGINE_PATH", ENGINES["INFERMUX_ENGINE_PATH"])


def answer(model, device):
    with infermux.Core().compile_model(model, device) as compiled:
        return compiled(X)[0].tolist()


@pytest.fixture
def folder(tmp_path):
    """For the model. The weights are outside it."""
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs/weights").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


@pytest.mark.parametrize("place", ["initializer", "sparse", "constant", "sparse constant", "subgraph", "function"])
def test_a_link_must_stay_in_the_models_folder(folder, place):
    (path := folder / "m.onnx").write_bytes(model_with_weights(place))
    (folder / "w").symlink_to("../blobs/weights")
    for device in *DEVICES, "MULTI":
        with pytest.raises(infermux.Error, match="outside its folder"):
            answer(path, device)
    pytest.raises(infermux.BadModelError, infermux.InferenceSession, path)
    (folder / "w").unlink()
    (folder / "w").symlink_to("inside")
    (folder / "inside").write_bytes(WEIGHTS.tobytes())
    assert answer(path, "RTEN") == answer(path, "ORT") == [3, 4]


@pytest.mark.parametrize("device", DEVICES)
def test_hugging_faces_cache_links_both_files_into_one_store(folder, device):
    (folder / "../blobs/graph").write_bytes(model_with_weights())
    (folder / "m.onnx").symlink_to("../blobs/graph")
    (folder / "w").symlink_to("../blobs/weights")
    assert answer(folder / "m.onnx", device) == [3, 4]


def test_no_other_way_leads_out_of_the_folder(folder):
    (folder / "linked").symlink_to("../blobs")
    for location in "linked/weights", "../blobs/weights", "../missing", str(folder.parent / "blobs/weights"):
        (folder / "m.onnx").write_bytes(contents := model_with_weights(location=location))
        with pytest.raises(infermux.BadModelError, match="outside its folder"):
            answer(folder / "m.onnx", "ORT")
        with pytest.raises(infermux.BadModelError, match="weights"):
            answer(contents, "ORT")
    (folder / "m.onnx").write_bytes(model_with_weights(location="."))
    with pytest.raises(infermux.BadModelError, match="not a regular file"):
        answer(folder / "m.onnx", "ORT")


def test_the_weights_of_openvinos_own_format_follow_the_same_rule(folder):
    port = '<port id="{}" precision="FP32"><dim>2</dim></port>'.format
    (folder / "m.xml").write_text(f"""<net name="m" version="11"><layers>
        <layer id="0" name="x" type="Parameter" version="opset1"><data shape="2" element_type="f32"/>
            <output>{port(0)}</output></layer>
        <layer id="1" name="w" type="Const" version="opset1"><data shape="2" element_type="f32" offset="0" size="8"/>
            <output>{port(0)}</output></layer>
        <layer id="2" name="y" type="Multiply" version="opset1"><input>{port(0)}{port(1)}</input>
            <output>{port(2)}</output></layer>
        <layer id="3" name="end" type="Result" version="opset1"><input>{port(0)}</input></layer></layers><edges>
        <edge from-layer="0" from-port="0" to-layer="2" to-port="0"/>
        <edge from-layer="1" from-port="0" to-layer="2" to-port="1"/>
        <edge from-layer="2" from-port="2" to-layer="3" to-port="0"/></edges></net>""")
    (folder / "m.bin").symlink_to("../blobs/weights")
    with pytest.raises(infermux.BadModelError, match="outside its folder"):
        answer(folder / "m.xml", "OPENVINO")
    (folder / "m.xml").rename(folder / "../blobs/graph")
    (folder / "m.xml").symlink_to("../blobs/graph")
    assert answer(folder / "m.xml", "OPENVINO") == [3, 4]


@pytest.mark.skipif("LARGE_WEIGHTS" not in os.environ, reason="it copies 2 GiB: run `make large-weights`")
def test_weights_of_over_2_gib_may_be_cut_short_after_compiling(python, folder):
    model = parse("(int64[1] x) => (uint8[1] y) { y = Gather(w, x) }")
    w = model.graph.initializer.add(name="w", dims=[2**31 + 1], data_type=onnx.TensorProto.UINT8)
    w.data_location = onnx.TensorProto.EXTERNAL
    w.external_data.add(key="location", value="w")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with (folder / "w").open("wb") as file:
        file.seek(2**31)
        file.write(b"\7")
    script = f"""
        model = infermux.compile_model("{folder}/m.onnx", "ORT")
        open("{folder}/w", "wb").close()
        print(model(np.int64([2**31]))[0])
    """
    assert python(script, TMPDIR=folder.parent).stdout == "[7]\n"
    assert not list(folder.parent.glob("infermux-*"))
