"""Real Ray, with two nodes whose simulated devices differ. See `make ray-test`."""

import json
import os
import socket
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.helpers.models import from_text, one_node

os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}

import ray  # noqa: E402
from ray import serve  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy  # noqa: E402

import infermux  # noqa: E402
from infermux.ray import Predictor, deployment  # noqa: E402

DEVICES = "MULTI:-CPU"
MEMORY = 80 << 20


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """The cluster, and each node by the name of its device."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("Ray runs only on a network that has nothing but loopback: use `make ray-test`")
    cluster, by_device = Cluster(), {}
    # Ray leaves a token in the home folder, and its sockets need a short path.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        patch.setenv("HOME", folder)
        patch.setenv("RAY_TMPDIR", folder)
        for device in ["GPU.0", "DLA.0"]:
            profile = tmp_path_factory.mktemp("node") / "machine.toml"
            profile.write_text(f'[[device]]\nname = "{device}"\nservice_ms = 2.0\n')
            patch.setenv("INFERMUX_SIMULATE", str(profile))
            head = {"resources": {"dla": 1}, "labels": {"kind": "dla"}} if by_device else {"include_dashboard": False}
            by_device[device] = cluster.add_node(num_cpus=2, object_store_memory=MEMORY, **head)
        ray.init(address=cluster.address)
        yield cluster, by_device
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return one_node(tmp_path_factory.mktemp("model") / "negate.onnx", "Neg")


def frames(count, blocks):
    rows = ray.data.range(count, override_num_blocks=blocks)
    return rows.map_batches(lambda batch: batch | {"frame": np.float32(batch["id"][:, None] + np.arange(8))})


def post(body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return 200, json.load(opener.open("http://127.0.0.1:8000/", body.encode(), timeout=60))
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_serve_has_one_replica_on_each_node(nodes, model, tagged):
    serve.start(proxy_location="HeadOnly")
    handle = serve.run(deployment(model, DEVICES, serve_options={"logging_config": {"enable_access_log": False}}))
    devices = set()
    for _round in range(200):
        for tag, response in enumerate([handle.infer.remote(tagged(tag)) for tag in range(20)]):
            np.testing.assert_array_equal(response.result()["y"], -tagged(tag))
            devices.add(response.result().device)
        if len(devices) == 2:
            break
    assert devices == {"GPU.0", "DLA.0"}

    status, answer = post('{"inputs": {"x": [[0, 1, 2, 3, 4, 5, 6, NaN]]}}')
    assert (status, answer["outputs"], answer["simulated"]) == (200, {"y": [[0, -1, -2, -3, -4, -5, -6, None]]}, True)
    for body, words in [("[", "must be JSON"), ("[]", "must be JSON"), ('{"inputs": [1]}', "takes [1, 8]")]:
        status, answer = post(body)
        assert status == 400 and words in answer["error"]
    serve.shutdown()


@pytest.fixture
def slow(profile):
    """Options for a device on which requests stay long enough to be counted."""
    return {"simulate": profile({"NPU.0": 1000}), "settings": {"NPU": {"workers": 32, "hang_ms": 0}}}


@pytest.mark.parametrize("asked", [{"resources": {"dla": 1}}, {"label_selector": {"kind": "in(dla,dpu)"}}])
def test_serve_asks_only_for_the_nodes_that_suit(nodes, model, asked):
    application = deployment(model, DEVICES, serve_options={"ray_actor_options": asked})
    assert application._bound_deployment.num_replicas == 1
    with pytest.warns(UserWarning, match="no live node has"):
        deployment(model, DEVICES, serve_options={"ray_actor_options": asked | {"num_gpus": 1}})


def test_serve_keeps_many_requests_on_a_node_s_devices(nodes, model, tagged, slow):
    serve.start(proxy_location="Disabled")
    handle = serve.run(deployment(model, "NPU", serve_options={"ray_actor_options": {"resources": {"dla": 1}}}, **slow))
    responses, most = [handle.infer.remote(tagged(tag)) for tag in range(24)], 0
    while (stats := handle.stats.remote().result()).completed < len(responses):
        most = max(most, stats.in_flight)
    assert most > 8
    serve.shutdown()


def test_the_batches_of_one_node_overlap(nodes, model, tagged, slow):
    predictor, most = Predictor(model, "NPU", **slow), 0
    predictor({"x": tagged(0)})
    with ThreadPoolExecutor(4) as threads:
        batches = [threads.submit(predictor, {"x": tagged(tag)}) for tag in range(4)]
        while not all(batch.done() for batch in batches):
            most = max(most, *(stats.in_flight for stats in predictor.stats().values()))
    assert most > 1
    predictor.close()


def test_only_the_model_s_batch_dimension_is_taken_off(nodes, tmp_path):
    graph = """(float[n, 2] x) => (float[n, 2] y, float[found] kept) <int64[1] flat = {-1}, float zero = {0}> {
        y = Neg(x)  all = Reshape(x, flat)  positive = Greater(all, zero)  kept = Compress(all, positive) }"""
    predictor = Predictor(from_text(tmp_path, graph), "ORT")
    rows = np.float32([[1, -2], [3, -4]])
    made = predictor({"x": rows})
    assert (made["y"].tolist(), made["kept"].tolist()) == ((-rows).tolist(), [[1], [3]])
    assert predictor({"x": rows[:, None]})["y"].shape == (2, 1, 2)
    predictor.close()


def test_a_model_outlives_the_worker_that_first_used_it_and_has_its_environment(nodes, model, tagged, profile):
    predictor, row = Predictor(model, DEVICES), tagged(1)
    place = NodeAffinitySchedulingStrategy(nodes[1]["GPU.0"].node_id, soft=False)
    own = {"env_vars": {"INFERMUX_SIMULATE": str(profile({"NPU.0": 1}))}}
    # As for a GPU task.
    task = ray.remote(max_calls=1, scheduling_strategy=place, runtime_env=own)(lambda: predictor({"x": row}))
    for _ in range(3):
        assert ray.get(task.remote())["device"] == ["NPU.0"]
    assert [stats.completed for stats in predictor.stats().values()] == [3]
    predictor.close()


def test_a_missing_column_or_file_is_named(nodes, model):
    with pytest.raises(infermux.BadRequestError, match="no column 'x'"):
        Predictor(model, DEVICES)({"frame": np.zeros((1, 8))})
    with pytest.raises(infermux.BadModelError, match="absent.onnx"):
        Predictor("absent.onnx", DEVICES)({"x": np.zeros((1, 8))})


def test_a_model_whose_process_dies_is_started_again(nodes, model, tagged):
    predictor = Predictor(model, DEVICES)
    for _ in range(2):
        np.testing.assert_array_equal(predictor({"x": tagged(1)})["y"], -tagged(1))
        predictor.close()


def test_every_row_comes_out_once_and_right_although_a_node_is_killed(nodes, model):
    cluster, by_device = nodes
    predictor = Predictor(model, DEVICES, columns={"x": "frame"})
    # Both nodes start warm, so that neither can do most of the work before the other has begun.
    for node in by_device.values():
        pinned = ray.remote(lambda: predictor({"frame": np.zeros((1, 8), np.float32)}))
        ray.get(pinned.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.node_id, soft=False)).remote())
    ids, devices, done_before = [], set(), None
    for batch in frames(8000, 80).map_batches(predictor, batch_size=50).iter_batches(batch_size=None):
        np.testing.assert_array_equal(batch["y"], -(batch["id"][:, None] + np.arange(8)))
        assert sorted(batch) == ["device", "id", "simulated", "y"]
        ids += batch["id"].tolist()
        devices |= set(batch["device"])
        if len(devices) == 2 and done_before is None:
            stats = predictor.stats()
            assert {node: [each.name for each in own.devices] for node, own in stats.items()} == {
                node.node_id: [device] for device, node in by_device.items()
            }
            cluster.remove_node(by_device["DLA.0"], allow_graceful=False)
            done_before = {node: own.completed for node, own in stats.items()}
    assert sorted(ids) == list(range(8000))
    assert sum(done_before.values()) < 8000
    ((node, survivor),) = predictor.stats().items()
    assert node == by_device["GPU.0"].node_id and survivor.completed > done_before[node]
