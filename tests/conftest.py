"""The fixtures that several folders use."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from tests.helpers.models import one_node
from tests.helpers.nvidia import Machine
from tests.helpers.paths import ROOT


@pytest.fixture
def identity(tmp_path):
    return one_node(tmp_path / "identity.onnx")


@pytest.fixture
def array(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(8, dtype=np.float32).reshape(1, 8))
    return tmp_path / "x.npy"


@pytest.fixture
def negate(tmp_path):
    return one_node(tmp_path / "negate.onnx", "Neg")


@pytest.fixture
def machine(tmp_path):
    """A Jetson, on the mock CUDA and TensorRT libraries."""
    return Machine(tmp_path)


@pytest.fixture
def python(negate):
    """Runs a script in a process of its own, with `path` and `x` at hand."""

    def run(script, status=0, **environment):
        start = f"import infermux, numpy as np\npath, x = {str(negate)!r}, np.ones((1, 8), np.float32)\n"
        command = [sys.executable, "-X", "faulthandler", "-c", start + textwrap.dedent(script)]
        environment = {"PYTHONPATH": f"{ROOT}/frontends/python:{ROOT}"} | environment
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
