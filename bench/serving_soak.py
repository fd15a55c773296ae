#!/usr/bin/env python3
"""Serve on the simulated devices of bad-day.toml, while clients leave and the model is replaced. Check every answer.

usage: serving_soak.py [SECONDS]
"""

import itertools
import json
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient  # type: ignore[import-untyped]
from measuring import ROOT, heading, row
from onnx.helper import make_node
from serving_servers import Server, binary_request, infermux

from tests.helpers.models import save_model, tensor

# The profile's faults are over in five seconds, so those that end come again this often.
PERIOD = 7
REPLACE_EVERY, PAUSE = 3, 0.03
INFER = "/v2/models/net/infer"

# Sends one request, and returns its answer's bytes and device. One that leaves returns None.
Client = Callable[[Any], tuple[bytes, str] | None]


def repeated_profile(seconds: float) -> str:
    text = (ROOT / "profiles/bad-day.toml").read_text()
    passing = "".join(f"[[event]]{event}" for event in text.split("[[event]]")[1:] if "until_s" in event)

    def later(shift: int) -> str:
        return re.sub(r"(at_s|until_s) = ([\d.]+)", lambda it: f"{it[1]} = {float(it[2]) + shift}", passing)

    return "\n".join([text, *map(later, range(PERIOD, int(seconds), PERIOD))])


def addend(generation: int) -> Any:
    return np.array([[generation] * 4 + [0] * 4], np.float32)


class Model:
    """Adds its generation to its input, so that an answer tells which request it is for, and which file made it."""

    def __init__(self, folder: Path) -> None:
        self.path, self.written, self.loaded = folder / "net.onnx", -1, 0
        self.write()

    def write(self) -> None:
        self.written += 1
        ends = [tensor("x", "f4", (1, 8))], [tensor("y", "f4", (1, 8))]
        weights = {"w": addend(self.written)}
        save_model(self.path.with_suffix(".new"), [make_node("Add", ["x", "w"], ["y"])], *ends, weights).replace(
            self.path
        )


def over_http(server: Server) -> Client:
    connection = server.connect()

    def send(x: Any) -> tuple[bytes, str]:
        connection.request("POST", INFER, *binary_request("x", x.shape, x.tobytes()))
        response = connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise RuntimeError(f"{response.status} {body!r}")
        return body[-x.nbytes :], json.loads(body[: -x.nbytes])["parameters"]["device"]

    return send


def grpc_inputs(x: Any) -> list[Any]:
    return [grpcclient.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]


def over_grpc(server: Server) -> Client:
    client = grpcclient.InferenceServerClient(server.grpc)

    def send(x: Any) -> tuple[bytes, str]:
        result = client.infer("net", grpc_inputs(x), client_timeout=120)
        return result.as_numpy("y").tobytes(), result.get_response().parameters["device"].string_param

    return send


def leaving(server: Server) -> Client:
    """Hangs up, cancels, or sends half a request."""
    client, chance = grpcclient.InferenceServerClient(server.grpc), random.Random(0)

    def send(x: Any) -> None:
        how, connection = chance.choice(["close", "cancel", "half"]), server.connect()
        body, headers = binary_request("x", x.shape, x.tobytes())
        if how == "cancel":
            leave = client.async_infer("net", grpc_inputs(x), lambda result, error: None).cancel
        else:
            sent = body[: len(body) // 2] if how == "half" else body
            connection.request("POST", INFER, sent, headers | {"Content-Length": str(len(body))})
            leave = connection.close
        time.sleep(chance.uniform(0, 0.006))
        leave()

    return send


def drive(send: Client, model: Model, tags: Iterator[int], is_over: threading.Event) -> Counter[str]:
    counts = Counter[str]()
    while not is_over.wait(PAUSE):
        x, oldest = np.full((1, 8), next(tags), np.float32), model.loaded
        try:
            answer = send(x)
        except Exception as error:
            print(f"lost: {error}", file=sys.stderr)
            counts["lost"] += 1
            continue
        if answer is None:
            counts["left"] += 1
            continue
        allowed = [(x + addend(it)).tobytes() for it in range(oldest, model.written + 1)]
        counts.update(["right" if answer[0] in allowed else "wrong", f"by {answer[1]}"])
    return counts


def main() -> None:
    seconds = float(sys.argv[1]) if sys.argv[1:] else 600
    with tempfile.TemporaryDirectory() as folder:
        model, profile = Model(Path(folder)), Path(folder) / "bad-day.toml"
        profile.write_text(repeated_profile(seconds))
        with (
            infermux(model.path, "--simulate", profile, "-d", "MULTI:GPU,DLA") as server,
            ThreadPoolExecutor(8) as pool,
        ):
            tags, is_over, end, use = itertools.count(1), threading.Event(), time.monotonic() + seconds, []
            kinds = [over_http] * 3 + [over_grpc] * 3 + [leaving] * 2
            clients = [pool.submit(drive, kind(server), model, tags, is_over) for kind in kinds]
            try:
                while time.monotonic() < end:
                    time.sleep(REPLACE_EVERY)
                    model.write()
                    if (loaded := server.call("POST", "/v2/repository/models/net/load"))[0] != 200:
                        raise SystemExit(f"the model was not replaced: {loaded}")
                    model.loaded = model.written
                    use.append(f"{server.status('VmRSS') // 1024} MiB, {server.status('Threads')} threads")
            finally:
                is_over.set()
            counts = sum((client.result() for client in clients), Counter[str]())
    heading("simulated devices", f"in {seconds:.0f} s")
    for name in "right", "wrong", "lost", "left", *sorted(name for name in counts if name.startswith("by ")):
        row(name, f"{counts[name]:,}")
    row("replacements", model.loaded)
    row("after a tenth, at half and at the end", "; ".join(use[at] for at in (len(use) // 10, len(use) // 2, -1)))
    row("exit status after SIGTERM", server.process.returncode)
    sys.exit(bool(counts["wrong"] or counts["lost"] or not counts["right"] or server.process.returncode))


if __name__ == "__main__":
    main()
