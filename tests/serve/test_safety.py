"""Who may ask, and what a bad request gets."""

import gzip
import json
import urllib.parse

import grpc
import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from tests.helpers.command import refusal
from tests.helpers.models import one_node
from tests.helpers.server import FREE_PORTS, Server, body_for, tagged

INFER = "/v2/models/any/infer"
GOOD = body_for(tagged(1))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("safety")
    (folder / "models").mkdir()
    one_node(folder / "secret.onnx")
    one_node(folder / "models/any.onnx", "Neg", shape=[None, None])
    one_node(folder / 'models/a"}\\\n1.onnx')
    with Server(folder / "models", "-d", "RTEN", "--max-request-mb", 1) as server:
        server.folder = folder
        yield server
        assert server.infer("any", 1) == -1


@pytest.mark.parametrize("flag,other", [("--http", "--grpc"), ("--grpc", "--http")])
@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_an_address_that_others_can_reach_needs_a_choice(negate, flag, other, address):
    assert "--token-file FILE, or --no-auth" in refusal("serve", negate, flag, address, other, "127.0.0.1:0")


@pytest.mark.parametrize("contents", [b"", b"\n", b"two tokens", "é".encode()])
def test_a_file_with_no_usable_token_is_refused(negate, tmp_path, contents):
    (tmp_path / "token").write_bytes(contents)
    assert "must hold one token" in refusal("serve", negate, *FREE_PORTS, "--token-file", tmp_path / "token")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_token_covers_both_protocols_however_its_file_was_saved(serve, negate, tmp_path, encoding):
    (tmp_path / "token").write_bytes("s3cret\r\n".encode(encoding))
    server = serve(negate, "-d", "RTEN", "--token-file", tmp_path / "token")
    routes = [("/v2/models/negate/infer", GOOD), ("/metrics", None), ("/v2/repository/index", ""), ("/v2", None)]
    inputs = [grpcclient.InferInput("x", [1, 8], "FP32").set_data_from_numpy(tagged(1))]
    right = {"authorization": "bearer s3cret"}
    with grpcclient.InferenceServerClient(server.grpc) as client:
        for wrong in [None, "Bearer s3cre", "Bearer s3crets", "Bearer S3CRET", "Bearer", "s3cret", "Digest s3cret"]:
            headers = {"authorization": wrong} if wrong else {}
            assert {server.call(path, body, headers)[0] for path, body in routes} == {401}
            assert server.call("/v2/health/ready", None, headers)[0] == (401 if wrong else 200)
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                client.infer("negate", inputs, headers=headers)
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                client.unload_model("negate", headers=headers)
        assert client.is_server_ready() and client.infer("negate", inputs, headers=right).as_numpy("y")[0, 0] == -1
    assert {server.call(path, body, right | {"Host": "models.test"})[0] for path, body in routes} == {200}
    assert "s3cret" not in server.log


def test_web_pages_of_another_origin_are_refused(server, serve, negate):
    rebound = {"Host": "evil.test:8000", "Origin": "http://evil.test:8000"}
    foreign = [{"Origin": origin} for origin in ("http://evil.test", "null", "http://127.0.0.1:1")]
    foreign += [{"Sec-Fetch-Site": "cross-site"}, rebound]
    for headers in [*foreign, {"Host": "evil.test"}, {"Host": "localhost.evil.test"}]:
        assert server.call(INFER, GOOD, headers)[0] == server.call("/v2", None, headers)[0] == 403, headers
    for headers in [{"Origin": f"http://{server.http}"}, {"Host": "localhost:1"}, {"Host": "[::1]:1"}]:
        assert server.call(INFER, GOOD, headers)[0] == 200, headers
    opened = serve(negate, "-d", "RTEN", "--no-auth")
    assert {opened.call("/v2", None, headers)[0] for headers in foreign} == {403}
    assert opened.call("/v2", None, {"Host": "models.test"})[0] == 200


def test_no_route_reaches_a_file_outside_the_models(server):
    secret = str(server.folder / "secret")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        for name in ["../secret", "../secret.onnx", secret, f"{secret}.onnx", "..", "any/../../secret", "any\0"]:
            assert server.call(f"/v2/repository/models/{urllib.parse.quote(name, '')}/load", "")[0] == 404
            with pytest.raises(InferenceServerException, match="NOT_FOUND"):
                client.load_model(name)
        with pytest.raises(InferenceServerException, match="only from the server's own files"):
            client.load_model("any", config="{}", files={"file:1/model.onnx": b"x"})
    assert server.call("/v2/repository/models/any/load", {"parameters": {"config": "{}"}})[0] == 400
    assert server.call("/v2/models/any/versions/..%2F..")[0] == 404 and len(server.states()) == 2


def test_a_models_name_stays_text_on_the_page_of_metrics(server):
    page = server.call("/metrics")[1].decode()
    assert 'infermux_model_ready{model="a\\"}\\\\\\n1"} 1\n' in page
    assert all(line.startswith(("infermux_", "# ")) for line in page.splitlines())


def with_input(**changes):
    return json.dumps({"inputs": [{key: it for key, it in (GOOD["inputs"][0] | changes).items() if it is not None}]})


def with_binary(size, after):
    head = with_input(data=None, parameters={"binary_data_size": size})
    return head.encode() + bytes(after), {"Inference-Header-Content-Length": str(len(head))}


BAD = [
    ("", {}, 400, "no body"),
    ("{", {}, 400, "JSON cannot be read"),
    (b'{"id": "\xff"}', {}, 400, "JSON cannot be read"),
    ("{}", {}, 400, "missing field `inputs`"),
    ('{"x":' + "[" * 100_000 + "]" * 100_000 + "}", {}, 400, "nested more than 32 deep"),
    (json.dumps({"inputs": GOOD["inputs"] * 2}), {}, 400, "given twice"),
    (json.dumps({"inputs": GOOD["inputs"] * 5000}), {}, 400, "more than 4096 items"),
    (json.dumps(GOOD | {"parameters": {"timeout": -1}}), {}, 400, "integer `-1`"),
    (with_input(name="é" * 100_000), {}, 400, "may have at most 4096 bytes"),
    (with_input(datatype="F" * 100_000), {}, 400, "the datatypes are BOOL"),
    (with_input(shape=[-1, 8]), {}, 400, "is not a valid shape"),
    (with_input(shape=[2**62, 2**62]), {}, 400, "is not a valid shape"),
    (with_input(shape=[2**15, 2**15]), {}, 400, "its data has fewer"),
    (with_input(shape=[1] * 9), {}, 400, "more than 8 items"),
    (with_input(data=[1] * 7), {}, 400, "has 8 elements, but its data has 7"),
    (with_input(data=[1] * 9), {}, 400, "has 8 elements, but its data has more"),
    (with_input(data=["1"] * 8), {}, 400, 'cannot hold "1"'),
    (with_input(data=[None] * 8), {}, 400, "cannot hold null"),
    (with_input(data=[1e39] * 8), {}, 400, "cannot hold 1e+39"),
    (with_input(data=None), {}, 400, "binary_data_size"),
    (with_input(parameters={"shared_memory_region": "r"}), {}, 400, "no shared memory"),
    (*with_binary(31, 31), 400, "take 32 bytes, but its data has 31"),
    (*with_binary(32, 31), 400, "only 31 bytes are left"),
    (*with_binary(32, 33), 400, "1 bytes after the JSON"),
    (with_input(), {"Inference-Header-Content-Length": "9999"}, 400, "must be from 1"),
    (with_input(), {"Content-Encoding": "gzip"}, 400, "cannot be decompressed"),
    (with_input(), {"Content-Encoding": "br"}, 400, "gzip or deflate"),
    (bytes(20 << 20), {}, 413, "limit of 1 MiB"),
    ([bytes(1 << 16)] * 320, {}, 413, "limit of 1 MiB"),
    ("", {"Content-Length": str(10**15)}, 413, "limit of 1 MiB"),
    (gzip.compress(bytes(20 << 20)), {"Content-Encoding": "gzip"}, 413, "limit of 1 MiB"),
    (with_input(shape=[1, 300_000], data=[0] * 300_000), {}, 413, "with its tensors decoded"),
]


@pytest.mark.parametrize("body,headers,status,message", BAD, ids=[case[-1] for case in BAD])
def test_a_bad_request_gets_an_error_in_the_protocols_form(server, body, headers, status, message):
    told, answer = server.call(INFER, body, headers)
    assert (told, list(answer)) == (status, ["error"]) and message in answer["error"] and len(answer["error"]) < 2100


def test_a_classification_is_limited_in_all_its_rows(serve, tmp_path):
    server = serve(one_node(tmp_path / "any.onnx", "Neg", shape=[None, None]), "-d", "RTEN")
    x = np.zeros((2, 2**17 + 1), np.float32)
    x[0, [9, 70_000]], x[1, -1] = [-1, -2], -3
    tensor = [grpcclient.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]
    with grpcclient.InferenceServerClient(server.grpc) as client:

        def classify(count):
            return client.infer("any", tensor, outputs=[grpcclient.InferRequestedOutput("y", count)]).as_numpy("y")

        assert classify(2).tolist() == [[b"2.000000:70000", b"1.000000:9"], [b"3.000000:131072", b"-0.000000:0"]]
        with pytest.raises(InferenceServerException, match="the limit is 262144"):
            classify(10**9)


def test_a_body_from_a_windows_editor_or_in_chunks_is_read(server):
    text = json.dumps(GOOD, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    for body in text, [text[:9], text[9:]]:
        assert server.call(INFER, body)[1]["outputs"][0]["data"] == [-1] * 8


def test_an_unknown_route_or_method_gets_an_error_in_the_same_form(server):
    assert server.call("/v2/logging") == (404, {"error": "this server has no route /v2/logging"})
    assert server.call(INFER) == (405, {"error": f"{INFER} does not take GET"})
    assert server.call("/v2/models/%ff")[0] == 400


@pytest.mark.parametrize(
    "method,message,compression,code",
    [
        ("ModelInfer", b"\x0a\x7f", None, "INVALID_ARGUMENT"),
        ("ModelInfer", b"\x2a\x00" * 400_000, None, "INVALID_ARGUMENT"),
        ("ModelInfer", b"\x7b" * 400_000, None, "INVALID_ARGUMENT"),
        ("ModelReady", b"\x7b" * 400_000, None, "INVALID_ARGUMENT"),
        ("ModelInfer", b"\x0a\xa0\x1f" + "é".encode() * 2000, None, "NOT_FOUND"),
        ("ModelInfer", bytes(20 << 20), None, "RESOURCE_EXHAUSTED"),
        ("ModelInfer", bytes(20 << 20), grpc.Compression.Gzip, "RESOURCE_EXHAUSTED"),
        ("ServerLive", bytes(1025), None, "RESOURCE_EXHAUSTED"),
        ("TraceSetting", b"", None, "UNIMPLEMENTED"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_bad_message_gets_a_status(server, method, message, compression, code):
    with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(f"/inference.GRPCInferenceService/{method}")(message, compression=compression)
    assert caught.value.code().name == code, caught.value.details()
