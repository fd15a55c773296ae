"""Runs `infermux serve` on free ports of loopback, and talks to it."""

import http.client
import json
import os
import re
import signal
import subprocess
import tempfile

import numpy as np

from tests.helpers.command import command
from tests.helpers.waiting import PATIENCE, wait_until

FREE_PORTS = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]


def tagged(tag):
    """An input that no other tag has."""
    return np.full((1, 8), tag, np.float32)


def body_for(x, **more):
    """A request in JSON, with this array as `x`."""
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": list(x.shape), "data": x.tolist()}], **more}


class Server:
    def __init__(self, *arguments, env=None, wait=True):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command("serve", *FREE_PORTS, "--json", *arguments),
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        )
        wait_until(lambda: re.search("listening.*\n", self.log) or self.process.poll() is not None)
        assert (found := re.search(r"HTTP on (\S+), and for gRPC on (\S+)", self.log)), self.log
        self.http, self.grpc = found.groups()
        if wait:
            assert (line := self.process.stdout.readline()), self.log
            self.summary = json.loads(line)

    @property
    def log(self):
        with open(self._log.name) as file:
            return file.read()

    def connect(self):
        return http.client.HTTPConnection(self.http, timeout=PATIENCE)

    def send(self, path, body=None, headers=None):
        """Returns the connection, for `receive`. With no body it is a GET."""
        connection = self.connect()
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    @staticmethod
    def receive(connection):
        """The status, and the JSON or else the bytes."""
        with connection.getresponse() as response:
            content = response.read()
        connection.close()
        return response.status, json.loads(content) if "json" in response.getheader("content-type", "") else content

    def call(self, path, body=None, headers=None):
        return self.receive(self.send(path, body, headers))

    def start(self, model, tag, **more):
        return self.send(f"/v2/models/{model}/infer", body_for(tagged(tag), **more))

    @classmethod
    def finish(cls, connection):
        """The first element of the answer, or else the status."""
        status, answer = cls.receive(connection)
        return answer["outputs"][0]["data"][0] if status == 200 else status

    def infer(self, model, tag, **more):
        return self.finish(self.start(model, tag, **more))

    def states(self):
        return {model["name"]: model["state"] for model in self.call("/v2/repository/index", "")[1]}

    def metric(self, name, **labels):
        """The sum over the series that have these labels."""
        lines = self.call("/metrics")[1].decode().splitlines()
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        own = [line for line in lines if line.startswith(f"infermux_{name}{{") and all(it in line for it in wanted)]
        assert own, f"there is no {name} with {labels}"
        return sum(float(line.split()[-1]) for line in own)

    def memory(self, field="VmRSS"):
        """In MiB."""
        with open(f"/proc/{self.process.pid}/status") as status:
            return int(re.search(rf"{field}:\s*(\d+)", status.read())[1]) / 1024

    def wait(self):
        status = self.process.wait(PATIENCE)
        assert "panicked at" not in self.log, self.log
        return status

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None and self.process.poll() is None:
                self.process.send_signal(signal.SIGTERM)
                assert self.wait() == 0, self.log
        finally:
            self.process.kill()
            self.process.communicate()
