"""Triton's own clients, unchanged, over both protocols."""

import ast
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import ml_dtypes
import numpy as np
import onnx
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from onnx.helper import make_node
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.helpers.models import one_node, parse, save_model, tensor
from tests.helpers.server import Server, body_for, tagged
from tests.helpers.waiting import PATIENCE

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
EXTREMES = {name: np.array([np.iinfo(name).min, 1, np.iinfo(name).max], name) for name in INTEGERS}
EXTREMES |= {name: np.array([np.finfo(name).smallest_subnormal, -0.1, np.finfo(name).max], name) for name in "efd"}
EXTREMES |= {"bool": np.array([True, False, True]), "str": np.array([b"", 'é"],[\\\n'.encode(), b"c"], object)}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    types = {name: str if name == "str" else name for name in EXTREMES}
    nodes = [make_node("Identity", [name], [f"{name}_out"]) for name in types]
    ends = [[tensor(name + end, dtype, [None]) for name, dtype in types.items()] for end in ("", "_out")]
    save_model(folder / "types.onnx", nodes, *ends)
    one_node(folder / "brain.onnx", dtype=ml_dtypes.bfloat16)
    one_node(folder / "négate me.onnx", "Neg")
    one_node(folder / "any.onnx", "Neg", shape=[None, None])
    text = "(float[n,4] a, float[n,4] b) => (float[n,4] sum, float[n,4] ratio) { sum = Add(a, b) ratio = Div(a, b) }"
    model = parse(text)
    onnx.helper.set_model_props(model, {"names": "{0: 'cat \"é\"'}"})
    onnx.save(model, folder / "pair.onnx")
    with Server(folder, "-d", "ORT") as server:
        yield server


class Client:
    """Hides the few places where Triton's two clients differ."""

    def __init__(self, server, protocol):
        self.module = grpcclient if protocol == "grpc" else httpclient
        self.own = self.module.InferenceServerClient(server.grpc if protocol == "grpc" else server.http)
        self.plain = {"as_json": True} if protocol == "grpc" else {}
        self.form = {"binary_data": False} if protocol == "json" else {}

    def inputs(self, **arrays):
        inputs = [self.module.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in arrays.items()]
        return [input.set_data_from_numpy(x, **self.form) for input, x in zip(inputs, arrays.values(), strict=True)]

    def outputs(self, *names):
        return [self.module.InferRequestedOutput(name, **self.form) for name in names]


@pytest.fixture(params=["json", "binary", "grpc"])
def client(server, request):
    client = Client(server, request.param)
    yield client
    client.own.close()


A, B = np.float32([[1, 9, 3, 0], [8, 2, -7, 4]]), np.float32([[2, 2, 2, 0], [0, 4, 0, 1]])


def test_every_datatype_comes_back_exactly(client):
    # The client refuses to write FP16 as JSON.
    half = httpclient.InferInput("e", [3], "FP16").set_data_from_numpy(EXTREMES["e"])
    others = {name: x for name, x in EXTREMES.items() if name != "e" or not client.form}
    inputs = client.inputs(**others) + ([half] if client.form else [])
    result = client.own.infer("types", inputs, outputs=client.outputs(*(f"{name}_out" for name in EXTREMES)))
    for name, x in EXTREMES.items():
        wanted = [string.decode() for string in x] if name == "str" and client.form else x.tolist()
        assert result.as_numpy(f"{name}_out").tolist() == wanted, name


def test_bfloat16_is_read_and_written_as_json(server):
    body = {"inputs": [{"name": "x", "datatype": "BF16", "shape": [1, 8], "data": [1.5, -256, 1.001] + [0] * 5}]}
    assert server.call("/v2/models/brain/infer", body)[1]["outputs"][0]["data"][:3] == [1.5, -256, 1]


def test_an_answer_has_the_outputs_asked_for_its_id_and_its_device(client):
    result = client.own.infer("pair", client.inputs(b=B, a=A), outputs=client.outputs("ratio"), request_id='a"\n1')
    response = result.get_response(**client.plain)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(result.as_numpy("ratio"), A / B)
    assert [output["name"] for output in response["outputs"]] == ["ratio"]
    assert (response["id"], response["model_name"], response["model_version"]) == ('a"\n1', "pair", "1")
    own = {"device": {"string_param": "ORT"}, "simulated": {"bool_param": False}}
    own["precision"] = {"string_param": "fp32"}
    assert response["parameters"] == (
        own if client.plain else {"device": "ORT", "simulated": False, "precision": "fp32"}
    )
    np.testing.assert_array_equal(client.own.infer("pair", client.inputs(a=A, b=B), "1").as_numpy("sum"), A + B)


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (3, 500_000)])
def test_tensors_of_no_elements_and_of_megabytes(client, shape):
    x = np.random.default_rng(0).random(shape if not client.form else (shape[0], min(shape[1], 5000)), np.float32)
    result = client.own.infer("any", client.inputs(x=x), outputs=client.outputs("y"))
    np.testing.assert_array_equal(result.as_numpy("y"), -x, strict=True)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_request_may_be_compressed(client, algorithm):
    how = {"compression_algorithm" if client.plain else "request_compression_algorithm": algorithm}
    x = np.ones((2, 1000), np.float32)
    np.testing.assert_array_equal(client.own.infer("any", client.inputs(x=x), **how).as_numpy("y"), -x)


def test_an_output_can_be_classified(client):
    outputs = [client.module.InferRequestedOutput("sum", class_count=2)]
    classes = client.own.infer("pair", client.inputs(a=A, b=B), outputs=outputs).as_numpy("sum")
    assert classes.tolist() == [[b"11.000000:1", b"5.000000:2"], [b"8.000000:0", b"6.000000:1"]]


def test_health_metadata_and_configuration(client):
    own, plain = client.own, client.plain
    assert own.is_server_live() and own.is_server_ready() and own.is_model_ready("négate me")
    assert not own.is_model_ready("pair", "2") and not own.is_model_ready("absent")
    assert "binary_tensor_data" in own.get_server_metadata(**plain)["extensions"]
    metadata = own.get_model_metadata("pair", **plain)
    assert (metadata["versions"], metadata["platform"]) == (["1"], "onnxruntime_onnx")
    assert [(it["name"], it["datatype"], list(map(int, it["shape"]))) for it in metadata["inputs"]] == [
        ("a", "FP32", [-1, 4]),
        ("b", "FP32", [-1, 4]),
    ]
    for name, has_batches, dims in [("pair", True, [4]), ("négate me", False, [1, 8])]:
        config = own.get_model_config(name, **plain)
        config = config.get("config", config)
        assert (config.get("max_batch_size", 0) > 0) == has_batches
        for port in config["input"][0], config["output"][0]:
            assert (port["data_type"], list(map(int, port["dims"]))) == ("TYPE_FP32", dims)


def test_a_files_own_metadata_is_where_ultralytics_reads_it(server):
    text = server.call("/v2/models/pair/config")[1]["parameters"]["metadata"]["string_value"]
    assert ast.literal_eval(text) == {"names": "{0: 'cat \"é\"'}"}


def test_statistics_and_metrics_count_each_request(client, server):
    def counts():
        (stats,) = client.own.get_inference_statistics("pair", **client.plain)["model_stats"]
        times = stats["inference_stats"]
        assert {"cache_hit", "cache_miss", "queue", "compute_infer"} <= times.keys()
        own = [stats.get("inference_count", 0), stats.get("execution_count", 0)]
        own += [times[kind].get("count", 0) for kind in ("success", "fail")]
        return np.array([*map(int, own), server.metric("request_duration_seconds_count", model="pair")])

    before = counts()
    for _ in range(3):
        client.own.infer("pair", client.inputs(a=A, b=B))
    with pytest.raises(InferenceServerException, match='input "b" is missing'):
        client.own.infer("pair", client.inputs(a=A))
    assert (counts() - before).tolist() == [6, 3, 3, 1, 3]
    assert len(client.own.get_inference_statistics(**client.plain)["model_stats"]) == 5


@pytest.mark.parametrize(
    "model,arrays,outputs,code,message",
    [
        ("absent", {"x": A}, [], "404 NOT_FOUND", 'there is no model "absent"'),
        ("any", {"z": A}, [], "400 INVALID_ARGUMENT", 'no input "z"; it has "x"'),
        ("any", {"x": A}, ["z"], "400 INVALID_ARGUMENT", 'no output "z"; it has "y"'),
        ("any", {"x": A}, ["y", "y"], "400 INVALID_ARGUMENT", "asked for twice"),
        ("any", {"x": A.astype("i4")}, [], "400 INVALID_ARGUMENT", "has datatype INT32, but the model takes FP32"),
        ("any", {"x": A[0]}, [], "400 INVALID_ARGUMENT", "has shape [4], but the model takes [-1, -1]"),
        ("pair", {"a": A, "b": np.ones((3, 4), "f4")}, [], "400 INVALID_ARGUMENT", "ORT"),
    ],
)
def test_a_wrong_request_is_told_why(client, model, arrays, outputs, code, message):
    with pytest.raises(InferenceServerException) as caught:
        client.own.infer(model, client.inputs(**arrays), outputs=client.outputs(*outputs))
    assert caught.value.status().removeprefix("StatusCode.") in code.split() and message in caught.value.message()


def test_grpcs_typed_contents_are_read_and_checked(server):
    fields = dict.fromkeys(INTEGERS[:3], "int") | dict.fromkeys(INTEGERS[4:7], "uint")
    fields |= {"f": "fp32", "d": "fp64", "str": "bytes", "e": "fp32"}

    def infer(stub, **changed):
        request = service_pb2.ModelInferRequest(model_name="types")
        for name, x in EXTREMES.items():
            input = request.inputs.add(name=name, datatype=np_to_triton_dtype(x.dtype), shape=[3 * (name != "e")])
            values = changed.get(name, [] if name == "e" else x.tolist())
            getattr(input.contents, f"{fields.get(name, name)}_contents").extend(values)
        return grpcclient.InferResult(stub.ModelInfer(request))

    with grpc.insecure_channel(server.grpc) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        result = infer(stub)
        for name in EXTREMES.keys() - {"e"}:
            assert result.as_numpy(f"{name}_out").tolist() == EXTREMES[name].tolist(), name
        for changed, message in [
            ({"int8": [1, 128, 1]}, "cannot hold 128"),
            ({"uint16": [1, 65536, 1]}, "cannot hold 65536"),
            ({"d": [1, 2]}, "has 3 elements, but its data has 2"),
            ({"e": [1]}, "belong in raw_input_contents"),
            ({"str": [b"a", b"\xff", b"c"]}, "not UTF-8"),
            ({"str": [b"a", b"\0", b"c"]}, "NUL"),
        ]:
            with pytest.raises(grpc.RpcError, match=message):
                infer(stub, **changed)
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


def test_a_stream_answers_in_order_and_outlives_a_wrong_request(server):
    client, ended = Client(server, "grpc"), queue.Queue()
    client.own.start_stream(lambda result, error: ended.put(error.message() if error else result.as_numpy("y")[0, 0]))
    for tag in range(50):
        client.own.async_stream_infer("absent" if tag == 7 else "any", client.inputs(x=tagged(tag)))
    answers = [ended.get(timeout=PATIENCE) for _ in range(50)]
    client.own.close()
    assert "absent" in answers.pop(7) and answers == [-tag for tag in range(50) if tag != 7]


def test_clients_side_by_side_each_get_their_own_answers(server):
    shared = Client(server, "grpc")

    def one(tag):
        x = np.full((1 + tag % 3, 1 + tag % 50), tag, np.float32)
        if tag % 2:
            return shared.own.infer("any", shared.inputs(x=x)).as_numpy("y").tolist() == (-x).tolist()
        return server.call("/v2/models/any/infer", body_for(x))[1]["outputs"][0]["data"] == (-x).ravel().tolist()

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(one, range(300)))
    shared.own.close()
