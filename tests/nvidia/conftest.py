import pytest

from tests.helpers.models import one_node


@pytest.fixture
def model(tmp_path):
    return one_node(tmp_path / "m.onnx", "Sigmoid")
