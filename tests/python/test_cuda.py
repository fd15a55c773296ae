import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.paths import ROOT


@pytest.mark.parametrize("machine", ["jetson", "cards"])
def test_cuda_tensors_go_in_and_out_through_dlpack_on_the_stand_in_driver(negate, machine):
    script = f'. "$0" && STAND_IN_MACHINE={machine} exec "$@"'
    program = [sys.executable, Path(__file__).with_name("cuda_tensors.py"), negate]
    subprocess.run(["sh", "-c", script, ROOT / "target/fakes/nvidia.env", *program], check=True, timeout=120)
