"""Runs random graphs on devices, and compares their answers with ONNX Runtime's.

usage: python -m tests.differences.compare DEVICE[,DEVICE...] COUNT [FIRST_SEED]
       python -m tests.differences.compare DEVICE[,DEVICE...] witnesses      the graphs that give the guard's list

A graph of several steps counts only if ONNX Runtime and ONNX's reference evaluator agree on it. For a single step, ONNX
Runtime decides, or the evaluator where ONNX Runtime has no kernel. Each graph that is answered wrongly is shrunk and
printed. The status is 1 if there was one, or if a process crashed.
"""

import json
import logging
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx

import infermux
from tests.differences import corners, steps
from tests.differences.graphs import assemble, run_onnx_runtime
from tests.helpers.engines import environment_for

BATCH = 1000
WITNESSES = Path(__file__).with_name("witnesses.txt")
# For each size of float: how near the two references must be, and how near a device must come to them.
TOLERANCES = {2: (2e-3, 2e-2), 4: (1e-5, 1e-3), 8: (1e-12, 1e-9)}


def is_close(got, wanted, narrowest, is_device):
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if got.dtype.kind != "f":
        return np.array_equal(got, wanted)
    tolerance = TOLERANCES[narrowest][is_device]
    return np.allclose(got.astype(float), wanted.astype(float), rtol=tolerance, atol=tolerance / 10, equal_nan=True)


def narrowest_float(case):
    return min((value.itemsize for value in case.values.values() if value.dtype.kind == "f"), default=8)


def is_disputed(node):
    """ONNX Runtime is itself wrong for some of these, so the evaluator must agree even on a single step."""
    if node.op_type.endswith("Pool"):
        return {"auto_pad", "dilations"} <= {attribute.name for attribute in node.attribute}
    return node.op_type in ("ConvInteger", "MatMulInteger", "MeanVarianceNormalization", "Slice")


def agreed_answers(case):
    """The right answers, or None if it cannot be told which those are."""
    evaluated = [case.values[output.name] for output in case.model.graph.output]
    if not case.feed or not evaluated:
        return None
    try:
        answers = run_onnx_runtime(case.model, case.feed)
    except Exception as error:
        lacks_kernel = "Could not find an implementation" in str(error) or "Dilation not supported" in str(error)
        return evaluated if case.is_single and lacks_kernel else None
    if case.is_single and not any(map(is_disputed, case.model.graph.node)):
        return answers
    pairs = zip(answers, evaluated, strict=True)
    return answers if all(is_close(*pair, narrowest_float(case), False) for pair in pairs) else None


def judge(core, device, case, answers, folder):
    """right, refused or wrong, and what is to be said of it."""
    onnx.save(case.model, path := Path(folder, "random.onnx"))
    try:
        with core.compile_model(path, f"{device}(1)", hint="latency") as model:
            got = [value.copy() for value in model(case.feed).values()]
    except infermux.UnsupportedError as error:
        return "refused", str(error)
    except infermux.Error as error:
        return "wrong", f"{type(error).__name__}: {error}"
    for value, wanted in zip(got, answers, strict=True):
        if not is_close(value, wanted, narrowest_float(case), True):
            places = slice(None)
            if value.shape == wanted.shape:
                share = TOLERANCES[narrowest_float(case)][True] * (value.dtype.kind == "f")
                places = ~np.isclose(value.astype(float), wanted.astype(float), share, share / 10, True).ravel()
            return (
                "wrong",
                f"it gave {value.shape} {value.ravel()[places][:6]}, not {wanted.shape} {wanted.ravel()[places][:6]}",
            )
    return "right", ""


def shrink(core, device, case, folder):
    """Takes nodes out for as long as the answer stays wrong. What each made becomes an input."""
    model, is_dynamic = (
        case.model,
        any(dim.dim_param for it in case.model.graph.input for dim in it.type.tensor_type.shape.dim),
    )

    def of_nodes(nodes):
        opset = model.opset_import[0].version
        return assemble(nodes, model.graph.initializer, model.functions, opset, case.values, is_dynamic, case.is_single)

    for node in [node for node in model.graph.node if node.op_type != "Constant" and not case.is_single][::-1]:
        rest = [other for other in case.model.graph.node if other != node]
        smaller = of_nodes(rest)
        if (answers := agreed_answers(smaller)) and judge(core, device, smaller, answers, folder)[0] == "wrong":
            case = smaller
    used = {name for node in case.model.graph.node for name in node.input}
    nodes = [
        node
        for node in case.model.graph.node
        if node.op_type != "Constant"
        or node.output[0] in used
        or any(a.g.node for other in case.model.graph.node for a in other.attribute)
    ]
    case = of_nodes(nodes)
    said = judge(core, device, case, agreed_answers(case), folder)[1]
    text = " ".join(onnx.printer.to_text(case.model.graph).split())
    feed = {name: value.ravel()[:12].tolist() for name, value in case.feed.items()}
    return f"opset {model.opset_import[0].version}: {text}\n    for {feed}\n    {said}"


def try_seeds(devices, seeds, log, environment):
    """Writes a line before each step and after each verdict, so that a crash can be placed and loses nothing."""
    os.environ.update(environment)
    warnings.simplefilter("ignore")
    logging.getLogger("infermux").setLevel(logging.CRITICAL)
    core = infermux.Core()
    with tempfile.TemporaryDirectory() as folder, open(log, "w", buffering=1) as lines:
        for seed in seeds:
            print(json.dumps([seed, "ONNX Runtime"]), file=lines)
            case = steps.make(seed)
            for device in devices if (answers := agreed_answers(case)) else []:
                print(json.dumps([seed, device]), file=lines)
                verdict, said = judge(core, device, case, answers, folder)
                said = shrink(core, device, case, folder) if verdict == "wrong" else said
                print(json.dumps([seed, device, verdict, said]), file=lines)


def try_in_a_process(devices, seeds):
    with tempfile.NamedTemporaryFile() as log:
        arguments = devices, seeds, log.name, environment_for(",".join(devices))
        process = multiprocessing.get_context("spawn").Process(target=try_seeds, args=arguments)
        process.start()
        process.join()
        lines = [json.loads(line) for line in log]
    verdicts = [line for line in lines if len(line) == 4]
    if process.exitcode == 0:
        return verdicts
    assert process.exitcode < 0, "the test itself failed"
    seed, culprit, *_ = lines[-1]
    verdicts += [[seed, culprit, "wrong", f"its process died of signal {-process.exitcode}"]] * (culprit in devices)
    return verdicts + try_in_a_process(devices, seeds[seeds.index(seed) + 1 :])


def witnesses():
    drawn = [int(seed) for line in WITNESSES.read_text().splitlines()[1:] for seed in line.split()]
    return [*corners.seeds(), *drawn]


def compare_seeds(devices, seeds):
    """Each device's verdicts, with one process for each core."""
    verdicts, workers = defaultdict(list), len(os.sched_getaffinity(0))
    size = min(BATCH, len(seeds) // workers + 1)
    batches = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    with ThreadPoolExecutor(workers) as threads:
        for found in threads.map(lambda batch: try_in_a_process(devices, batch), batches):
            for seed, device, verdict, said in found:
                verdicts[device].append((seed, verdict, said))
    return verdicts


def compare(devices, count, first_seed=0):
    """Each device's verdicts on this many graphs."""
    verdicts = {device: [] for device in devices}
    while (missing := count - len(verdicts[devices[0]])) > 0:
        # About one graph in six does not count.
        seeds = range(first_seed, first_seed := first_seed + missing * 6 // 5 + 20)
        for device, found in compare_seeds(devices, seeds).items():
            verdicts[device] += found
    return {device: found[:count] for device, found in verdicts.items()}


def main(devices, count, first_seed="0"):
    is_wrong, devices = False, devices.split(",")
    found = (
        compare_seeds(devices, witnesses()) if count == "witnesses" else compare(devices, int(count), int(first_seed))
    )
    for device, verdicts in found.items():
        for seed, verdict, said in verdicts:
            if verdict == "wrong":
                print(f"{device} is wrong for seed {seed}, {said}")
        counts = Counter(verdict for _, verdict, _ in verdicts)
        print(f"{device}: {counts['right']} right, {counts['refused']} refused and {counts['wrong']} wrong")
        is_wrong |= counts["wrong"] > 0
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else __doc__)
