"""Writes the guard's list of what is allowed, from what the differential tests and ONNX's node tests exercise.

usage: python -m tests.differences.allowed

It goes through the single-step graphs of the first seeds, and keeps those that were the first to exercise something.
They and the corners are the list's witnesses: they give the same list again in seconds, and
`python -m tests.differences.compare DEVICES witnesses` runs them.
"""

import functools
import itertools
import textwrap
import warnings
from collections import defaultdict
from pathlib import Path

import onnx
from onnx import helper

from tests.differences import steps
from tests.differences.compare import WITNESSES, agreed_answers, witnesses
from tests.differences.graphs import ALL_OPSETS, MICROSOFT, is_onnx_runtimes_own
from tests.helpers.node_cases import tensor_cases

LIST = Path(__file__).resolve().parents[2] / "core/onnx/src/guard/allowed.txt"
SEEDS = range(1, 400_000, 5)
HEAD = """\
# What the differential tests and ONNX's node tests exercise. An engine that has a guard gets nothing else.
# `make allowed` writes this file from those tests. Do not edit it: add a step in tests/differences.
#
# Under each operator are its opsets, the element types of its inputs and outputs, and the values of its attributes.
# `input 2+` is that input and all later ones. Each item of a list must be among the values, and `*` is any value.
# `needs` lists the inputs that cannot be left out.
"""
# Of the integers that give a size or a place, one that is negative or above 1 stands for all such. Any other is a
# choice among behaviours, and stands only for itself.
SIZES = """K N axes axis batch_dims blocksize dilations end ends group hidden_size k kernel_shape kv_num_heads
    local_window_size num_groups num_heads num_outputs num_scan_inputs opset output_height output_padding
    output_shape output_width pads perm q_num_heads qkv_hidden_sizes rotary_embedding_dim sampling_ratio seed shape size
    split start starts strides""".split()  # noqa: SIM905


def attribute_words(attribute):
    def word(value):
        if isinstance(value, bytes) and attribute.name != "equation":
            return value.decode() or '""'
        if isinstance(value, float):
            return "<0" if value < 0 else ">0" if value > 0 else "0"
        if isinstance(value, int):
            return str(value) if attribute.name not in SIZES or value in (0, 1) else "<0" if value < 0 else ">1"
        return "*"

    value = helper.get_attribute_value(attribute)
    return {(attribute.name, word(item)) for item in (value if isinstance(value, list) else [value])}


@functools.cache
def version(kind, opset):
    """An operator's schema, and the opsets in which it has that one."""
    since = lambda at: onnx.defs.has(kind, at) and onnx.defs.get_schema(kind, at).since_version  # noqa: E731
    return onnx.defs.get_schema(kind, opset), [at for at in range(1, ALL_OPSETS.stop) if since(at) == since(opset)]


def node_words(node, opset, types):
    """Pairs of a line's key and one of its values."""
    words = set().union(*map(attribute_words, node.attribute))
    schema, opsets = (None, range(1, ALL_OPSETS.stop)) if is_onnx_runtimes_own(node) else version(node.op_type, opset)
    words |= {("opsets", str(at)) for at in opsets}
    for side, names in ("input", node.input), ("output", node.output):
        formal = getattr(schema, f"{side}s", [])
        is_variadic = formal and formal[-1].option == onnx.defs.OpSchema.FormalParameterOption.Variadic
        first_of_many = len(formal) - 1 if is_variadic else len(names)
        if (node.op_type, side) == ("QLinearConcat", "input"):
            first_of_many = 2
        for index, name in enumerate(names):
            if name in types:
                words.add((f"{side} {index}" if index < first_of_many else f"{side} {first_of_many}+", types[name]))
    # To leave an attribute out is to exercise its default.
    for name, declared in schema.attributes.items() if schema else []:
        if declared.default_value.name and all(attribute.name != name for attribute in node.attribute):
            words |= attribute_words(declared.default_value)
    return words


def element_types(model):
    """By the tensor's name. A sequence has its elements' type."""
    graph, codes = onnx.shape_inference.infer_shapes(model).graph, {}
    for value in [*graph.input, *graph.value_info, *graph.output]:
        declared = value.type
        while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
            declared = getattr(declared, kind).elem_type
        codes[value.name] = declared.tensor_type.elem_type
    codes |= {weight.name: weight.data_type for weight in graph.initializer}
    names = {name: helper.tensor_dtype_to_np_dtype(code).name for name, code in codes.items() if code}
    return {name: dtype.replace("object", "string") for name, dtype in names.items()}


def exercised(model):
    """Triples of an operator, a key and a value. What is within subgraphs and functions is not counted."""
    opset = next((it.version for it in model.opset_import if not it.domain), 0)
    types = element_types(model)
    return {
        (f"{node.domain}.{node.op_type}".lstrip("."), *word)
        for node in model.graph.node
        if node.domain in ("", MICROSOFT) and node.op_type != "Constant"
        for word in node_words(node, opset, types)
    }


def needed_inputs(models):
    """By operator. ONNX has no schemas for ONNX Runtime's own, so those need the first two if every test gives them."""
    needed, single = {}, onnx.defs.OpSchema.FormalParameterOption.Single
    for model in models:
        opset = next((it.version for it in model.opset_import if not it.domain), 0)
        for node in filter(lambda node: node.domain in ("", MICROSOFT), model.graph.node):
            formal = None if is_onnx_runtimes_own(node) else version(node.op_type, opset)[0].inputs
            places = range(2) if formal is None else (at for at, it in enumerate(formal) if it.option == single)
            given = {at for at in places if any(node.input[at : at + 1])}
            operator = f"{node.domain}.{node.op_type}".lstrip(".")
            needed[operator] = needed.get(operator, given) & given
    return needed


def text_of(seeds):
    models = [steps.make(seed).model for seed in seeds] + [onnx.load(case / "model.onnx") for case in tensor_cases()]
    operators = defaultdict(lambda: defaultdict(list))
    for operator, key, value in sorted(set().union(*map(exercised, models))):
        operators[operator][key].append(value)
    text, needed = HEAD, needed_inputs(models)
    for operator, lines in operators.items():
        opsets = enumerate(sorted(map(int, lines.pop("opsets"))))
        runs = [[at for _, at in run] for _, run in itertools.groupby(opsets, lambda pair: pair[1] - pair[0])]
        text += f"\n{operator}\n  opsets: {' '.join(f'{run[0]}..{run[-1]}' for run in runs)}\n"
        if needed[operator]:
            text += f"  needs: {' '.join(map(str, sorted(needed[operator])))}\n"
        for key in sorted(lines, key=lambda key: (" " not in key, key)):
            text += f"  {key}: {' '.join(lines[key])}\n"
    return text


def missing_defaults():
    """The defaults of ONNX's schemas that a model would be refused for stating."""
    missing = set()
    for section in LIST.read_text().split("\n\n")[1:]:
        operator, *lines = section.splitlines()
        listed = {key.strip(): words.split() for key, words in (line.split(": ") for line in lines)}
        for first, last in (map(int, run.split("..")) for run in listed["opsets"]):
            for opset in filter(functools.partial(onnx.defs.has, operator), range(first, last + 1)):
                defaults = [it.default_value for it in onnx.defs.get_schema(operator, opset).attributes.values()]
                words = set().union(*(attribute_words(default) for default in defaults if default.name))
                missing |= {f"{operator} {name}={word}" for name, word in words if word not in listed.get(name, [])}
    return sorted(missing)


def is_current():
    return text_of(witnesses()) == LIST.read_text()


def main():
    warnings.simplefilter("ignore")
    known, seeds = set(), []
    for seed in SEEDS:
        case = steps.make(seed)
        if not (words := exercised(case.model)) <= known and agreed_answers(case):
            known |= words
            seeds.append(seed)
    head = "# The seeds of the graphs that give the guard's list. `make allowed` writes this file.\n"
    WITNESSES.write_text(head + textwrap.fill(" ".join(map(str, seeds)), 120) + "\n")
    LIST.write_text(text_of(witnesses()))


if __name__ == "__main__":
    main()
