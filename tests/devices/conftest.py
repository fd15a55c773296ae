import sys
import textwrap

import pytest

from tests.helpers.paths import ROOT

PLUGIN = """\
import os, signal, time
import numpy as np
import infermux
from infermux import plugin
{top}

class Mine(plugin.Plugin):
    family = "MINE"
    formats = ["mine"]

    def devices(self):
        return [plugin.Device("negates")] * {count}

    def compile(self, index, path, settings):
        x, y = (plugin.Tensor(name, "float32", {shape}) for name in "xy")

        def run(x):
{body}

        return plugin.Model(inputs=[x], outputs=[y], run=run)
"""


@pytest.fixture
def write_plugin(tmp_path):
    """`run` is defined on line 17, and its body begins on the next."""

    def write(body="return [-x]", top="", count=1, shape="[1, 8]", name="mine.py"):
        body = textwrap.indent(textwrap.dedent(body).strip(), " " * 12)
        (tmp_path / name).write_text(PLUGIN.format(body=body, top=top, count=count, shape=shape))
        return tmp_path / name

    return write


@pytest.fixture
def with_python():
    """The variables of a command whose devices run in this interpreter."""
    return {"INFERMUX_PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "frontends/python")}
