"""Finding, configuring, loading and replacing models."""

import itertools
import os
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from onnx.helper import make_node

from tests.helpers.command import refusal
from tests.helpers.models import one_node, save_model, tensor
from tests.helpers.server import FREE_PORTS, body_for, tagged
from tests.helpers.waiting import wait_until

CONFIG = """# As for Triton
name: "net"
platform: "onnxruntime_onnx"
max_batch_size: 4
input [ { name: "x" data_type: TYPE_FP32 dims: [ 2, 4 ] reshape { shape: [ 8 ] } } ]
output [ { name: "y", data_type: TYPE_FP32, dims: [ 8 ], label_filename: "labels.txt" } ]
dynamic_batching { max_queue_delay_microseconds: 100 }
instance_group [ { count: 2 kind: KIND_CPU } ]
parameters { key: "metadata" value { string_value: "{'task': 'café'}" } }
model_warmup [ { name: "zeros" } ]
"""


def times(path, factor, shape=(None, 8)):
    """A model that multiplies. It takes the place of any earlier file in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    ends = [tensor("x", "f4", shape)], [tensor("y", "f4", shape)]
    hidden = path.with_name(".new.onnx")
    save_model(hidden, [make_node("Mul", ["x", "w"], ["y"])], *ends, {"w": np.float32(factor)})
    return hidden.replace(path)


def in_repository(folder, name, config=None, versions=(1,)):
    """Each version multiplies by its number."""
    for version in versions:
        times(folder / name / str(version) / "model.onnx", version)
    if config is not None:
        (folder / name / "config.pbtxt").write_bytes(config if isinstance(config, bytes) else config.encode())
    return folder / name


def test_files_folders_and_repositories_give_their_names(serve, tmp_path):
    times(tmp_path / "mixed/plain.v2.onnx", 3)
    times(tmp_path / "mixed/exported/model.onnx", 4)
    times(tmp_path / "mixed/.hidden/model.onnx", 0)
    times(tmp_path / "mixed/weighty/6/model.onnx/model.onnx", 6)
    (tmp_path / "mixed/README.md").write_text("no model")
    in_repository(tmp_path / "mixed", "latest", versions=(2, 10, 9))
    one = in_repository(tmp_path, "one", versions=[5])
    server = serve(tmp_path / "mixed", one, "-m", times(tmp_path / "flag.onnx", 7), "-d", "RTEN")
    factors = {"exported": 4, "flag": 7, "latest": 10, "one": 5, "plain.v2": 3, "weighty": 6}
    assert {name: server.infer(name, 1) for name in server.states()} == factors
    assert [model["name"] for model in server.summary["models"]] == list(factors)
    assert (server.infer("latest/versions/10", 1), server.infer("latest/versions/9", 1)) == (10, 404)


def test_a_numbered_folder_does_not_hide_the_models_beside_it(serve, tmp_path):
    times(tmp_path / "loose/a.onnx", 2)
    times(tmp_path / "loose/2024/old.onnx", 3)
    in_repository(tmp_path / "nested", "b", versions=[4])
    in_repository(tmp_path / "nested", "2025", versions=[5])
    server = serve(tmp_path / "loose", tmp_path / "nested", "-d", "RTEN")
    assert {name: server.infer(name, 1) for name in server.states()} == {"a": 2, "2024": 3, "b": 4, "2025": 5}


def test_a_device_may_have_its_own_file(serve, tmp_path):
    own = ["-m", times(tmp_path / "net.onnx", 2), "-m", f"RTEN={times(tmp_path / 'other.onnx', 3)}"]
    assert serve(*own, "-d", "RTEN").infer("net", 1) == 3


def test_a_version_policy_chooses_the_versions(serve, tmp_path):
    policies = {"all": "all {}", "two": "latest { num_versions: 2 }", "named": "specific { versions: [1, 3] }"}
    for name, policy in policies.items():
        in_repository(tmp_path, name, f"version_policy {{ {policy} }}", (1, 2, 3))
    server = serve(tmp_path, "-d", "RTEN")
    answers = {name: [server.infer(f"{name}/versions/{version}", 1) for version in (1, 2, 3)] for name in policies}
    assert answers == {"all": [1, 2, 3], "two": [404, 2, 3], "named": [1, 404, 3]} and server.infer("all", 1) == 3
    assert [server.metric("requests_total", model=name) for name in ("all", "all/2")] == [2, 1]


def test_a_configuration_is_honoured_however_it_was_saved_and_the_rest_is_named(serve, tmp_path):
    forms = {"net": CONFIG.encode(), "bom": CONFIG.replace("\n", "\r\n").encode("utf-8-sig")}
    forms |= {"wide": CONFIG.encode("utf-16"), "latin": CONFIG.rstrip().encode("latin-1")}
    for name, config in forms.items():
        (in_repository(tmp_path, name, config) / "labels.txt").write_bytes(b"\xef\xbb\xbfa\r\nb\r\nc\r\n")
    (tmp_path / "gpu.toml").write_text('[[device]]\nname = "GPU.0"\nservice_ms = 0')
    server = serve(tmp_path, "--simulate", tmp_path / "gpu.toml")
    config = server.call("/v2/models/net/config")[1]
    assert (config["max_batch_size"], config["input"][0]["dims"], config["dynamic_batching"]) == (4, [2, 4], {})
    assert config["parameters"] == {"metadata": {"string_value": "{'task': 'café'}"}}
    x, wanted = np.zeros((4, 2, 4), np.float32), [{"name": "y", "parameters": {"classification": 1}}]
    x[1, 0, 2] = x[2, 1, 3] = 5
    for name in forms:
        assert server.call(f"/v2/models/{name}/config")[1] == config | {"name": name}
        (output,) = server.call(f"/v2/models/{name}/infer", body_for(x, outputs=wanted))[1]["outputs"]
        assert output["data"] == ["0.000000:0:a", "5.000000:2:c", "5.000000:7", "0.000000:0:a"]
    assert "max_batch_size is 4" in server.call("/v2/models/net/infer", body_for(np.ones((5, 2, 4))))[1]["error"]
    assert "takes [-1, 2, 4]" in server.call("/v2/models/net/infer", body_for(tagged(1)))[1]["error"]
    assert server.metric("batch_size_sum", model="net") == 4 and b"GPU.0" not in server.call("/metrics")[1]
    ignored = "dynamic_batching.max_queue_delay_microseconds, instance_group.count, model_warmup\n"
    assert f'"net": config.pbtxt has fields that are ignored: {ignored}' in server.log


def test_a_scalar_is_answered_in_the_shape_that_is_declared(serve, tmp_path):
    times(tmp_path / "net/1/model.onnx", 2, shape=())
    (tmp_path / "net/config.pbtxt").write_text('input { name: "x" dims: 1 } output { name: "y" dims: 1 }')
    server = serve(tmp_path, "-d", "RTEN")
    (output,) = server.call("/v2/models/net/infer", body_for(np.float32([3])))[1]["outputs"]
    assert (output["shape"], output["data"]) == ([1], [6])


def test_a_fixed_batch_lowers_the_max_batch_size_that_clients_are_told(serve, tmp_path):
    times(tmp_path / "net/1/model.onnx", 2, shape=(1, 8))
    (tmp_path / "net/config.pbtxt").write_text("max_batch_size: 8")
    server = serve(tmp_path, "-d", "RTEN")
    assert server.call("/v2/models/net/config")[1]["max_batch_size"] == 1 and server.infer("net", 1) == 2


def test_one_bad_model_does_not_stop_the_others(serve, tmp_path):
    reasons = {
        "max_batch_size: [": "line 1",
        "max_batch_size: -1": 'max_batch_size cannot be "-1"',
        'backend: "python"': 'its backend is "python"',
        "sequence_batching {}": "needs sequence_batching",
        'input { name: "z" }': 'input "z": config.pbtxt names this tensor, but the model has only "x"',
        'input { name: "x" data_type: TYPE_INT8 }': "TYPE_INT8 in config.pbtxt, but TYPE_FP32 in the model",
        'max_batch_size: 2 input { name: "x" dims: 9 }': "[-1, 9] in config.pbtxt, but [-1, 8] in the model",
        'input { name: "x" dims: 7 reshape { shape: [1, 8] } }': "cannot be reshaped",
        'default_model_filename: "../../good.onnx"': "with no folder",
        'output { name: "y" label_filename: "../secret" }': "with no folder",
        "version_policy { specific { versions: 2 } }": "none of the versions",
    }
    for index, config in enumerate(reasons):
        in_repository(tmp_path, f"bad{index:02}", config)
    times(tmp_path / "good.onnx", 2)
    times(tmp_path / "twin.onnx", 2)
    in_repository(tmp_path, "twin")
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "good.onnx").read_bytes()[:30])
    server = serve(tmp_path, "-d", "RTEN")
    assert server.infer("good", 1) == 2 and server.call("/v2/health/ready") == (200, {"ready": True})
    told = {model["name"]: model["reason"] for model in server.summary["models"] if model["state"] == "UNAVAILABLE"}
    for reason, (name, why) in zip([*reasons.values(), "cut.onnx", "the same name"], told.items(), strict=True):
        assert reason in why and why in server.log
        status, answer = server.call(f"/v2/models/{name}/infer", body_for(tagged(1)))
        assert status == 503 and why in answer["error"] and server.call(f"/v2/models/{name}/ready")[0] == 503


def test_with_nothing_to_serve_it_does_not_start(tmp_path, serve, negate):
    (tmp_path / "empty").mkdir()
    assert "no models were found" in refusal("serve", tmp_path / "empty", *FREE_PORTS)
    assert "absent.onnx" in refusal("serve", negate, tmp_path / "absent.onnx", *FREE_PORTS)
    assert "no model could be loaded" in refusal("serve", negate, "-d", "GUP", *FREE_PORTS)
    taken = serve(negate, "-d", "RTEN").grpc
    assert f"cannot listen on --grpc {taken}" in refusal("serve", negate, *FREE_PORTS[:3], taken)


def test_replacing_a_model_under_traffic_costs_no_request(serve, tmp_path):
    server, is_over = serve(times(tmp_path / "net.onnx", 1), "-d", "RTEN"), threading.Event()

    def client(tag):
        return [
            server.infer("net", tag) / tag for _ in itertools.takewhile(lambda _: not is_over.is_set(), range(10**9))
        ]

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client, tag) for tag in (7, 11, 13, 17)]
        try:
            for factor in range(2, 10):
                times(tmp_path / "net.onnx", factor)
                assert server.call("/v2/repository/models/net/load", "")[0] == 200
                assert server.infer("net", 1) == factor
            (tmp_path / "net.onnx").unlink()
            (tmp_path / "net.onnx").write_text("broken")
            assert server.call("/v2/repository/models/net/load", "")[0] == 400 and server.infer("net", 1) == 9
        finally:
            is_over.set()
    for factors in (client.result() for client in clients):
        assert factors == sorted(factors) and set(factors) <= set(range(1, 10))


@pytest.mark.parametrize("action", ["load", "unload"])
def test_requests_that_a_model_holds_outlive_it(serve_moody, tmp_path, action):
    server = serve_moody()
    (tmp_path / "stuck").touch()
    held = [server.start("negate", tag) for tag in range(1, 9)]
    wait_until(lambda: server.metric("requests_in_flight") == 8)
    assert server.call(f"/v2/repository/models/negate/{action}", "")[0] == 200
    (tmp_path / "stuck").unlink()
    assert [server.finish(each) for each in held] == [-tag for tag in range(1, 9)]
    assert server.infer("negate", 9) == (-9 if action == "load" else 503)


def test_the_repository_over_grpc_finds_what_is_new_on_the_disk(serve, tmp_path):
    in_repository(tmp_path, "old")
    server = serve(tmp_path, "-d", "RTEN")
    in_repository(tmp_path, "new", versions=[3])
    in_repository(tmp_path, "old", versions=[2])
    with grpcclient.InferenceServerClient(server.grpc) as client:

        def index():
            return [(it.name, it.version, it.state) for it in client.get_model_repository_index().models]

        assert index() == [("new", "", "UNAVAILABLE"), ("old", "1", "READY")] and server.infer("new", 1) == 503
        client.load_model("new")
        client.load_model("old")
        assert (server.infer("new", 1), server.infer("old", 1)) == (3, 2)
        client.unload_model("old")
        assert index() == [("new", "3", "READY"), ("old", "", "UNAVAILABLE")] and client.is_server_ready()
    assert [it["name"] for it in server.call("/v2/repository/index", {"ready": True})[1]] == ["new"]


def test_a_request_waits_for_a_model_that_is_loading(serve_moody, tmp_path):
    (tmp_path / "compile-waits").touch()
    server = serve_moody(wait=False)
    wait_until((tmp_path / "compiling-0").exists)
    waiting = server.start("negate", 1)
    assert server.call("/v2/health/live") == (200, {"live": True}) and server.states() == {"negate": "LOADING"}
    assert server.call("/v2/health/ready") == (503, {"ready": False})
    assert server.infer("negate", 2, parameters={"timeout": 1000}) == 504
    (tmp_path / "compile-waits").unlink()
    assert server.finish(waiting) == -1 and server.call("/v2/health/ready")[0] == 200


def test_a_models_deadline_starts_once_it_is_loaded(serve_moody, tmp_path):
    server = serve_moody("--load-on-demand", "--deadline-ms", 400)
    (tmp_path / "compile-waits").touch()
    first = server.start("negate", 1)
    wait_until((tmp_path / "compiling-0").exists)
    time.sleep(0.4)
    (tmp_path / "compile-waits").unlink()
    assert server.finish(first) == -1


def test_on_demand_the_least_used_model_makes_room(serve, tmp_path):
    for name in "abc":
        one_node(tmp_path / f"{name}.onnx", "Neg")
    # A model is thought to need twice its files, so this one needs 4 GiB, and takes none of it.
    (tmp_path / "c.data").touch()
    os.truncate(tmp_path / "c.data", 2 << 30)
    server = serve(tmp_path, "-d", "RTEN", "--load-on-demand", "--keep-free-mb", 0, "-v")
    assert server.call("/v2/health/ready")[0] == 200 and "READY" not in server.states().values()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(server.infer, "bbbb", range(4))) == [0, -1, -2, -3]
    assert (server.infer("a", 1), server.infer("b", 1), server.metric("requests_total", model="b")) == (-1, -1, 5)
    assert server.states() == {"a": "READY", "b": "READY", "c": "UNAVAILABLE"}

    limit = int(server.memory("VmData") + 2048) << 20
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))
    assert server.infer("c", 1) == -1
    assert server.states() == {"a": "UNAVAILABLE", "b": "UNAVAILABLE", "c": "READY"} and server.infer("a", 2) == -2
    assert server.log.index('unloaded model "a"') < server.log.index('unloaded model "b"')


def test_a_model_that_holds_a_request_is_not_unloaded_for_room(serve_moody, tmp_path):
    server = serve_moody(one_node(tmp_path / "other.onnx", "Neg"), "--load-on-demand", "--keep-free-mb", 10**9)
    (tmp_path / "stuck").touch()
    held = server.start("negate", 1)
    wait_until((tmp_path / "ran-1").exists)
    assert server.call("/v2/models/other")[0] == 200 and server.states()["negate"] == "READY"
    (tmp_path / "stuck").unlink()
    assert server.finish(held) == -1


@pytest.mark.parametrize("has_room", [True, False])
def test_on_demand_loads_overlap_only_if_there_is_room_for_both(serve_moody, tmp_path, has_room):
    other, compiling = one_node(tmp_path / "other.onnx", "Neg"), tmp_path / "compiling-0"
    server = serve_moody(other, "--load-on-demand", "--keep-free-mb", 0 if has_room else 10**9)
    (tmp_path / "compile-waits").touch()
    first = server.start("negate", 1)
    wait_until(compiling.exists)
    compiling.unlink()
    second = server.start("other", 2)
    wait_until(lambda: server.states()["other"] == "LOADING")
    if has_room:
        wait_until(compiling.exists)
    else:
        time.sleep(0.2)
        assert not compiling.exists()
    (tmp_path / "compile-waits").unlink()
    assert (server.finish(first), server.finish(second)) == (-1, -2)
