import pytest

import infermux
from tests.helpers.engines import FOLDER
from tests.helpers.node_cases import Case, tensor_cases


@pytest.fixture(scope="module")
def cases():
    return list(map(Case, tensor_cases()))


@pytest.fixture(scope="module")
def core():
    """One that finds the engines that come from pip."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERMUX_ENGINE_PATH", str(FOLDER))
        yield infermux.Core()
