from contextlib import ExitStack

import pytest

from tests.helpers.paths import ROOT
from tests.helpers.plugins import build_plugin
from tests.helpers.server import Server


@pytest.fixture
def serve():
    """Starts servers, and checks at the end of the test that each exits with 0."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **options))


@pytest.fixture(scope="session")
def moody_library(tmp_path_factory):
    return build_plugin(ROOT / "tests/plugins/moody.c", tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def serve_moody(serve, moody_library, tmp_path, negate):
    """Serves `negate` on a device that holds its runs while the file `stuck` is in `tmp_path`."""
    env = {"INFERMUX_PLUGIN_PATH": moody_library, "MOODS": tmp_path}
    flags = ["-d", "MOODY", "--set", "MOODY:hang_ms=0", "--policy", "priority"]
    yield lambda *arguments, **options: serve(negate, *flags, *arguments, env=env, **options)
    for mood in ("stuck", "compile-waits"):
        (tmp_path / mood).unlink(missing_ok=True)
