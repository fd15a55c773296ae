import pytest

from tests.helpers.node_cases import Case, tensor_cases


@pytest.fixture(scope="module")
def cases():
    return list(map(Case, tensor_cases()))
