"""Each engine on ONNX's own test cases for each operator."""

import numpy as np

import infermux
from tests.helpers.node_cases import agree, judge


def test_cpu_answers_rightly_or_refuses_by_name(cases, tmp_path):
    right, wrong, nameless = judge(cases, tmp_path, "RTEN")
    assert (wrong, nameless) == ([], [])
    assert right >= 600


def test_ort_is_right_wherever_onnxruntime_itself_is(cases):
    core = infermux.Core()

    def answer(case):
        """In this process, since loading ONNX Runtime takes far longer than a case does."""
        try:
            with core.compile_model(case.model, "ORT") as model:
                result = model(case.feed)
                return {name: np.array(result[name]) for name in case.expected}
        except infermux.Error as refusal:
            return str(refusal)

    right = {case.name for case in cases if agree(answer(case), case.expected)}
    theirs = {case.name for case in cases if agree(case.by_onnxruntime, case.expected)}
    print(len(right), "right, against", len(theirs))
    assert theirs - right == set()
    assert len(theirs) > 700
