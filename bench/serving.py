#!/usr/bin/env python3
"""Measure `infermux serve` beside Triton, and print Markdown tables.

usage: serving.py [identity] [models] [overload]
"""

import csv
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from measuring import CORES, MODELS, SCRATCH, bench, heading, in_turns, one_operator, row, short, spread, verdict
from serving_servers import PEER, PEER_ENVIRONMENT, Server, binary_request, infermux, triton

ROUNDS = int(os.environ.get("ROUNDS", "3"))
PROTOCOLS = {"http": "HTTP", "grpc": "gRPC"}
# One engine everywhere, so that only the serving differs.
ENGINE = ["-d", "ORT", "--no-tune"]
TOKENS, IMAGE = 16, (1, 3, 224, 224)
DEADLINE, OVERLOAD_SECONDS = 0.25, 16

# Triton's model: each of its instances has one core, as each of infermux's workers does.
PYTHON_MODEL = """
import triton_python_backend_utils as utils

class TritonPythonModel:
    def initialize(self, _):
        if PATH:
            import onnxruntime
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            self.session = onnxruntime.InferenceSession(PATH, options)

    def execute(self, requests):
        if not PATH:
            return [utils.InferenceResponse([utils.Tensor(OUTPUT, it.inputs()[0].as_numpy())]) for it in requests]
        import numpy as np
        feeds = [{tensor.name(): tensor.as_numpy() for tensor in it.inputs()} for it in requests]
        feed = feeds[0] if len(feeds) == 1 else {name: np.concatenate([it[name] for it in feeds]) for name in feeds[0]}
        rows = np.split(self.session.run([OUTPUT], feed)[0], len(requests))
        return [utils.InferenceResponse([utils.Tensor(OUTPUT, it)]) for it in rows]
"""


@dataclass(frozen=True)
class Subject:
    title: str
    path: Path
    inputs: tuple[str, ...]
    datatype: str
    dims: tuple[int, ...]
    output: str
    output_dims: tuple[int, ...]
    clients: int = 1
    max_batch_size: int = 1

    @property
    def flags(self) -> list[str]:
        return ["--batching"] * (self.max_batch_size > 1)

    def repository(self) -> Path:
        """The same model, for Triton's Python back end."""
        folder, is_identity = SCRATCH / "triton" / self.path.stem, self.title == "identity"
        shutil.rmtree(folder.parent, ignore_errors=True)
        (folder / "1").mkdir(parents=True)
        constants = f"PATH, OUTPUT = {'' if is_identity else str(self.path)!r}, {self.output!r}"
        (folder / "1/model.py").write_text(constants + PYTHON_MODEL)
        lines = ['backend: "python"', f"max_batch_size: {self.max_batch_size}"]
        lines += [
            f'input {{ name: "{it}" data_type: TYPE_{self.datatype} dims: {list(self.dims)} }}' for it in self.inputs
        ]
        lines += [f'output {{ name: "{self.output}" data_type: TYPE_FP32 dims: {list(self.output_dims)} }}']
        lines += [f"instance_group {{ kind: KIND_CPU count: {CORES} }}"]
        # A request's own timeout counts only if it is below the model's.
        policy = "allow_timeout_override: true default_timeout_microseconds: 60000000"
        lines += [] if is_identity else [f"dynamic_batching {{ default_queue_policy {{ {policy} }} }}"]
        (folder / "config.pbtxt").write_text("\n".join(lines))
        return folder.parent


RESNET = Subject("ResNet-18", MODELS / "resnet18.onnx", ("input",), "FP32", IMAGE[1:], "logits", (1000,), 4 * CORES)
MINILM = Subject(
    f"MiniLM, {TOKENS} tokens, with batching",
    MODELS / "minilm.onnx",
    ("input_ids", "attention_mask", "token_type_ids"),
    "INT64",
    (-1,),
    "last_hidden_state",
    (-1, 384),
    clients=32 * CORES,
    max_batch_size=32,
)


def perf_analyzer(server: Server, subject: Subject, protocol: str, clients: int, window_ms: int, column: str) -> float:
    """One figure, over three windows."""
    report = SCRATCH / "perf_analyzer.csv"
    command = [PEER / "bin/perf_analyzer", "-m", subject.path.stem, "-i", protocol, "-u", getattr(server, protocol)]
    command += ["--concurrency-range", clients, "-p", window_ms, "-s", 999, "--input-data", "zero", "-f", report]
    command += [word for name in subject.inputs if -1 in subject.dims for word in ("--shape", f"{name}:{TOKENS}")]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=PEER_ENVIRONMENT)
    if result.returncode:
        raise SystemExit(f"perf_analyzer failed:\n{result.stdout}{result.stderr}")
    return float(next(csv.DictReader(report.read_text().splitlines()))[column])


def ratio(ours: tuple[float, ...], theirs: tuple[float, ...]) -> float:
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def identity() -> None:
    subject = Subject("identity", one_operator("Identity", "float32", (1, 8)), ("x",), "FP32", (8,), "y", (8,))
    heading("an identity model", "infermux", "Triton", "ratio", "target", "")
    with infermux(subject.path, *ENGINE) as ours, triton(subject.repository()) as theirs:
        for clients, (protocol, name) in itertools.product((1, 32), PROTOCOLS.items()):
            column = "p50 latency" if clients == 1 else "Inferences/Second"
            turns = (partial(perf_analyzer, it, subject, protocol, clients, 400, column) for it in (ours, theirs))
            own, peer = in_turns(ROUNDS, *turns)
            share = ratio(own, peer)
            if clients == 1:
                what, target, is_met = "one client, median µs", "at most 0.7", share <= 0.7
            else:
                what, target, is_met = f"{clients} clients, requests a second", "at least 1.5", share >= 1.5
            row(f"{name}, {what}", spread(own), spread(peer), f"{share:.2f}", target, verdict(is_met))


def library_rate(subject: Subject) -> float:
    shape = (1, *(TOKENS if size < 0 else size for size in subject.dims))
    zeros = np.zeros(shape, np.float32 if subject.datatype == "FP32" else np.int64)
    np.savez(SCRATCH / "zeros.npz", allow_pickle=False, **dict.fromkeys(subject.inputs, zeros))
    flags = [*ENGINE[2:], *subject.flags, "-i", SCRATCH / "zeros.npz", "--nireq", subject.clients, "-t", 2.5]
    return float(bench(subject.path, ENGINE[1], *flags)["throughput_fps"])


def models() -> None:
    heading("requests a second", "library", "server", "Triton", "of the library's (0.9)", "of Triton's (1)")
    for subject in RESNET, MINILM:
        with infermux(subject.path, *ENGINE, *subject.flags) as ours, triton(subject.repository()) as theirs:
            served = itertools.product(PROTOCOLS, (ours, theirs))
            turns = [
                partial(perf_analyzer, it, subject, how, subject.clients, 700, "Inferences/Second")
                for how, it in served
            ]
            # A server learns its size of batch, and each engine sets its memory up.
            for warm_up in turns[:2]:
                warm_up()
            library, *rates = in_turns(ROUNDS, partial(library_rate, subject), *turns)
        for name, own, peer in zip(PROTOCOLS.values(), rates[::2], rates[1::2], strict=True):
            shares = [(ratio(own, library), 0.9), (ratio(own, peer), 1)]
            judged = (f"{share:.2f}, {verdict(share >= target)}" for share, target in shares)
            row(f"{subject.title}, {name}", spread(library), spread(own), spread(peer), *judged)


def offer(server: Server, rate: float) -> tuple[float, float, list[float]]:
    """Sends pictures at a steady rate, whatever becomes of them, since perf_analyzer stops at the first error.

    Returns the answers a second, those of them that were back within the deadline, and the server's MiB each second.
    """
    body, headers = binary_request("input", IMAGE, bytes(4 * int(np.prod(IMAGE))), int(DEADLINE * 1e6))
    began, places = time.monotonic() + 0.2, iter(range(int(rate * OVERLOAD_SECONDS)))

    def client() -> list[float]:
        connection, latencies = server.connect(), []
        for place in places:
            due = began + place / rate
            time.sleep(max(0, due - time.monotonic()))
            connection.request("POST", "/v2/models/resnet18/infer", body, headers)
            response = connection.getresponse()
            response.read()
            if response.status == 200:
                latencies.append(time.monotonic() - due)
        connection.close()
        return latencies

    count, memory = int(3 * rate * DEADLINE), []
    with ThreadPoolExecutor(count) as pool:
        clients = [pool.submit(client) for _ in range(count)]
        for _ in range(OVERLOAD_SECONDS):
            time.sleep(1)
            memory.append(server.status("VmRSS") / 1024)
    latencies = [latency for client in clients for latency in client.result()]
    seconds = time.monotonic() - began
    return len(latencies) / seconds, sum(it <= DEADLINE for it in latencies) / seconds, memory


def overload() -> None:
    heading(
        "ResNet-18 at twice the capacity",
        "capacity",
        "answered (0.9)",
        "within the deadline",
        "MiB at 4 s and at the end",
    )
    for name, start in ("infermux", infermux(RESNET.path, *ENGINE)), ("Triton", triton(RESNET.repository())):
        with start as server:
            measure = partial(perf_analyzer, server, RESNET, "http", RESNET.clients, 1200, "Inferences/Second")
            capacity = measure()
            answered, in_time, memory = offer(server, 2 * capacity)
            # The machine may have been slow while it was first measured.
            capacity = max(capacity, measure())
        share = f"{answered / capacity:.2f}, {verdict(answered >= 0.9 * capacity)}"
        row(name, short(capacity), share, f"{in_time / capacity:.2f}", f"{short(memory[3])}, {short(memory[-1])}")


if __name__ == "__main__":
    for step in identity, models, overload:
        if step.__name__ in sys.argv[1:] or not sys.argv[1:]:
            step()
