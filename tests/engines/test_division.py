"""No integer division ends the process."""

SCRIPT = """
import pathlib, tempfile
import numpy as np
import pytest
from tests.helpers.models import from_text
import infermux

for dtype in "int32", "int64":
    graph = f'''({dtype}[n] a, {dtype}[n] b) => ({dtype}[n] q, {dtype}[n] r, {dtype}[n] c) <{dtype} k = {{-1}}> {{
        t = Identity(b) q = Div(a, t) r = Mod(a, b) c = Div(a, k)
    }}'''
    with tempfile.TemporaryDirectory() as folder:
        model = infermux.compile_model(from_text(pathlib.Path(folder), graph), "ORT")
    least = np.iinfo(dtype).min
    a, b = np.array([least, 7, -7, least], dtype), np.array([-1, -1, 2, least], dtype)
    result = model({"a": a, "b": b})
    assert [result[name].tolist() for name in "qrc"] == [[least, -7, -3, 1], [0, 0, 1, 0], [least, -7, 7, least]]
    with pytest.raises(Exception, match="by zero"):
        model({"a": a, "b": 0 * b})
print("alive")
"""


def test_the_smallest_integer_over_minus_one_wraps_and_zero_is_refused(python):
    assert python(SCRIPT).stdout.strip() == "alive"
