"""Starts `infermux serve` and Triton on loopback, for the benchmark and the soak."""

import json
import os
import re
import shutil
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from measuring import INFERMUX, SCRATCH, TARGET

PEER = TARGET / "venv-triton"
PACKAGES = PEER / f"lib/python{sysconfig.get_python_version()}/site-packages"
# Triton's Python back end takes the packages of the first Python on the path.
PEER_ENVIRONMENT = os.environ | {
    "LD_LIBRARY_PATH": f"{PACKAGES}/nvidia/cuda_runtime/lib:{sysconfig.get_config_var('LIBDIR')}",
    "PATH": f"{PEER}/bin:{os.environ['PATH']}",
}


@dataclass(frozen=True)
class Server:
    process: "subprocess.Popen[bytes]"
    http: str
    grpc: str

    def connect(self) -> HTTPConnection:
        return HTTPConnection(self.http, timeout=120)

    def call(self, method: str, path: str) -> tuple[int, bytes]:
        connection = self.connect()
        try:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def status(self, field: str) -> int:
        """A number that Linux keeps of the process, such as `VmRSS` in KiB."""
        return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[0])


def binary_request(
    name: str, shape: tuple[int, ...], elements: bytes, timeout_us: int = 0
) -> tuple[bytes, dict[str, str]]:
    """The body and the headers of a request with one input of FP32."""
    tensor = {"name": name, "shape": shape, "datatype": "FP32", "parameters": {"binary_data_size": len(elements)}}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True, "timeout": timeout_us}}).encode()
    return head + elements, {"Inference-Header-Content-Length": str(len(head))}


def free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def running(command: list[object], ports: tuple[int, int], environment: dict[str, str] | None) -> Iterator[Server]:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    log = SCRATCH / f"{Path(str(command[0])).name}.log"
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, env=environment)
    server = Server(process, f"127.0.0.1:{ports[0]}", f"127.0.0.1:{ports[1]}")
    try:
        while process.poll() is None:
            with suppress(OSError):
                if server.call("GET", "/v2/health/ready")[0] == 200:
                    break
            time.sleep(0.05)
        if process.poll() is not None:
            raise SystemExit(f"the server did not start:\n{log.read_text()}")
        yield server
    finally:
        process.terminate()
        process.wait()


@contextmanager
def infermux(*arguments: object) -> Iterator[Server]:
    ports = free_ports()
    addresses = ["--http", f"127.0.0.1:{ports[0]}", "--grpc", f"127.0.0.1:{ports[1]}"]
    with running([INFERMUX, "serve", *addresses, *arguments], ports, None) as server:
        yield server


@contextmanager
def triton(repository: Path) -> Iterator[Server]:
    """The wheel has only the Python back end, which looks for its stub beside itself."""
    home, ports = PACKAGES / "pytriton/tritonserver", free_ports()
    stub = home / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    shutil.copy(stub, home / "backends/python")
    flags = [f"--model-repository={repository}", f"--backend-directory={home / 'backends'}", "--allow-metrics=false"]
    for protocol, port in zip(("http", "grpc"), ports, strict=True):
        flags += [f"--{protocol}-address=127.0.0.1", f"--{protocol}-port={port}"]
    with running([home / "bin/tritonserver", *flags], ports, PEER_ENVIRONMENT) as server:
        yield server
