"""KServe's own clients. They bring many packages, so `make kserve-test` runs these in an environment of their own."""

import asyncio

import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

from tests.helpers.models import one_node
from tests.helpers.server import Server

X = np.arange(8, dtype=np.float32).reshape(1, 8)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(one_node(tmp_path_factory.mktemp("kserve") / "negate.onnx", "Neg"), "-d", "RTEN") as server:
        yield server


def request(is_binary):
    x = InferInput("x", [1, 8], "FP32")
    x.set_data_from_numpy(X, binary_data=is_binary)
    return InferRequest("negate", [x], request_id="7")


def check(response):
    np.testing.assert_array_equal(response.outputs[0].as_numpy(), -X)
    assert (response.id, response.model_name) == ("7", "negate") and "RTEN" in str(response.parameters["device"])


@pytest.mark.parametrize("is_binary", [False, True])
def test_rest(server, is_binary):
    async def main():
        client, url = InferenceRESTClient(RESTConfig(protocol="v2")), f"http://{server.http}"
        assert await client.is_server_live(url) and await client.is_server_ready(url)
        assert await client.is_model_ready(url, "negate")
        check(await client.infer(url, request(is_binary), model_name="negate"))
        await client.close()

    asyncio.run(main())


@pytest.mark.parametrize("is_binary", [False, True])
def test_grpc(server, is_binary):
    async def main():
        client = InferenceGRPCClient(server.grpc)
        assert (
            await client.is_server_live() and await client.is_server_ready() and await client.is_model_ready("negate")
        )
        check(await client.infer(request(is_binary)))
        await client.close()

    asyncio.run(main())
