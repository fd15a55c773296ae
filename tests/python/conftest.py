import os

import numpy as np
import pytest

import infermux
from tests.helpers.paths import ROOT

os.environ["PYTHONPATH"] = f"{ROOT}/frontends/python:{ROOT}"


@pytest.fixture
def tagged():
    """An input that no other request has."""
    return lambda tag: np.arange(8, dtype=np.float32).reshape(1, 8) + 8 * tag


@pytest.fixture
def profile(tmp_path):
    """Writes a simulated machine, from each device's milliseconds, and faults that last for ever."""

    def write(devices, faults=None, extra=""):
        text = "".join(f'[[device]]\nname = "{name}"\nservice_ms = {ms}\n{extra}\n' for name, ms in devices.items())
        text += "".join(f'[[event]]\ndevice = "{name}"\nkind = "{kind}"\n' for name, kind in (faults or {}).items())
        (tmp_path / "machine.toml").write_text(text)
        return tmp_path / "machine.toml"

    return write


@pytest.fixture
def unequal(profile, negate):
    """A model whose results end out of order."""
    core = infermux.Core(simulate=profile({"GPU.0": 0.2, "DLA.0": 2.0}))
    with core.compile_model(negate, "MULTI:GPU,DLA", policy="round-robin", strict=True, max_requests=16) as model:
        yield model


@pytest.fixture
def paused(negate):
    """A model that answers nothing until its RTEN is resumed."""
    with infermux.compile_model(negate, "RTEN") as model:
        model.pause("RTEN")
        yield model
