"""Each engine on ONNX's own test cases for each operator."""

from tests.helpers.node_cases import agree, answers, judge


def test_cpu_answers_rightly_or_refuses_by_name(cases, tmp_path):
    right, wrong, nameless = judge(cases, tmp_path, "RTEN")
    assert (wrong, nameless) == ([], [])
    assert right >= 600


def test_ort_is_right_wherever_onnxruntime_itself_is(cases, tmp_path):
    right = {case.name for case, got in answers(cases, tmp_path, "ORT") if agree(got, case.expected)}
    theirs = {case.name for case in cases if agree(case.by_onnxruntime, case.expected)}
    print(len(right), "right, against", len(theirs))
    assert theirs - right == set()
    assert len(theirs) > 700
