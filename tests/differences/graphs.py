"""Makes a small random graph from a seed. Each node is evaluated as it is added, so that the next one fits."""

import random
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.helpers.models import model_of, tensor

TYPES = {"float32": 44, "int64": 16, "int32": 12, "bool": 6, "uint8": 5, "float16": 5, "int8": 3, "float64": 3}
TYPES |= {"int16": 2, "uint16": 1, "uint32": 2, "uint64": 1}
EVEN_TYPES = dict.fromkeys(TYPES, 1) | {"float32": 4, "float16": 2}
OPSETS = [9, 10, 11, 12, 13, 13, 14, 16, 17, 17, 18, 19, 20, 21, 23]
ALL_OPSETS = range(7, 28)
MICROSOFT = "com.microsoft"
FLOAT_EDGES = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, 41, 255, 1e-7, 1e-30, 100, -100, 65504, 2**24, 1e9, 1e30, -3e38]
FLOAT_EDGES += [np.nan, np.inf, -np.inf]
INTEGER_EDGES = [0, -1, 41, 127, 255, 46341, 100_000, 2**24 + 1, 2**31 - 1, -(2**31), 2**31, 2**40 + 1]


def declare(name, value, shape=None):
    return tensor(name, value.dtype, value.shape if shape is None else shape)


@dataclass
class Case:
    model: onnx.ModelProto
    feed: dict
    # Every tensor of the main graph, as ONNX's reference evaluator has it.
    values: dict
    # It is one step, on values that are no edge cases.
    is_single: bool = False


class Unfit(Exception):
    """The operator that was drawn has no operand here, or does not exist in this opset."""


class Builder:
    def __init__(self, seed, is_single=False, parent=None):
        self.parent, self.root = parent, parent.root if parent else self
        self.random = parent.random if parent else random.Random(seed)
        self.is_single = parent.is_single if parent else is_single
        self.opset = parent.opset if parent else self.random.choice(ALL_OPSETS if is_single else OPSETS)
        self.values = dict(parent.values) if parent else {}
        self.live = list(parent.live) if parent else []
        self.nodes, self.weights, self.feed, self.functions, self.count = [], [], {}, [], 0
        self.has_edges = parent.has_edges if parent else self.chance(0.35) and not is_single
        # The type of the floats that a step makes for itself.
        self.real = "float16" if self.chance(0.3 if is_single else 0.1) else "float32"

    def name(self, stem):
        self.root.count += 1
        return f"{stem}{self.root.count}"

    def chance(self, share):
        return self.random.random() < share

    def dtype(self):
        types = EVEN_TYPES if self.is_single else TYPES
        return self.random.choices(list(types), list(types.values()))[0]

    def shape(self):
        rank = self.random.choices(range(6), [1, 4, 6, 4, 4, 1])[0]
        empty = 0 if self.is_single else 0.01
        return [0 if self.chance(empty) else self.random.choice([1, 2, 2, 3, 3, 4, 5]) for _ in range(rank)]

    def array(self, dtype, shape):
        dtype, draw = np.dtype(dtype), self.random
        if dtype.kind == "f":
            plain = draw.choice(
                [lambda: draw.gauss(0, 2), lambda: draw.randint(-8, 8) / 2, lambda: draw.uniform(0.1, 9)]
            )
            edges = FLOAT_EDGES
        elif dtype.kind == "b":
            plain, edges = lambda: draw.random() < 0.5, [True]
        else:
            least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
            edges = [edge for edge in [*INTEGER_EDGES, least, most] if least <= edge <= most]
            plain = lambda: draw.randint(max(least, -6), 9)  # noqa: E731
        edges = draw.sample(edges, min(3, len(edges)))
        items = [
            draw.choice(edges) if self.has_edges and self.chance(0.2) else plain() for _ in range(int(np.prod(shape)))
        ]
        return np.array(items, dtype).reshape(shape)

    def constant(self, value, dtype=None):
        name, value = self.name("c"), np.asarray(value, dtype)
        self.values[name] = value
        if self.chance(0.3):
            self.nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value)))
        else:
            self.weights.append(numpy_helper.from_array(value, name))
        return name

    def integers(self, *values):
        return self.constant(values, np.int64)

    def index_type(self):
        return np.int32 if self.chance(0.25) else np.int64

    def given(self, value):
        """An input of the model, or now and then a weight."""
        if self.parent or self.feed and self.chance(0.25 if self.is_single else 0.5):
            return self.constant(value)
        name = self.name("x")
        self.feed[name] = self.values[name] = value
        self.live.append(name)
        return name

    def pick(self, kinds="fiub", ranks=range(9)):
        """A recent tensor, so that the nodes form chains."""
        fitting = [
            name for name in self.live if self.values[name].dtype.kind in kinds and self.values[name].ndim in ranks
        ]
        if not fitting:
            raise Unfit
        return fitting[-1] if self.chance(0.75) else self.random.choice(fitting)

    def partner(self, name, dtype=None):
        """A tensor that broadcasts with another."""
        value = self.values[name]
        dtype = dtype or value.dtype
        twins = [
            other for other in self.live if (self.values[other].dtype, self.values[other].shape) == (dtype, value.shape)
        ]
        if twins and self.chance(0.25):
            return self.random.choice(twins)
        shape = [1 if self.chance(0.25) else size for size in value.shape][self.random.randint(0, value.ndim) :]
        return self.given(self.array(dtype, [1, *value.shape] if value.ndim < 5 and self.chance(0.08) else shape))

    def axis(self, name):
        rank = self.values[name].ndim
        return self.random.randrange(-rank if self.opset >= 11 else 0, rank)

    def since(self, opset):
        if self.opset < opset:
            raise Unfit

    def node(self, kind, *inputs, outputs=1, **attributes):
        """`outputs` is their number, or says of each whether it is wanted."""
        names = [self.name("t") if it else "" for it in ([1] * outputs if isinstance(outputs, int) else outputs)]
        return self.add(helper.make_node(kind, inputs, names, **attributes))

    def add(self, *nodes, **options):
        """Only the last node's results are kept, so the others may make what is no tensor."""
        read, last = set().union(*map(names_read, nodes)), nodes[-1]
        feed = {name: value for name, value in self.values.items() if name in read}
        made = [name for name in last.output if name]
        ends = [declare(*item) for item in feed.items()], list(map(helper.make_empty_tensor_value_info, made))
        try:
            for node in nodes:
                check_types(node, self.opset, self.values)
            results = list(map(np.asarray, self.evaluate(helper.make_graph(nodes, "step", *ends), feed, options)))
        except Exception as error:
            raise Unfit from error
        most = 50_000 if self.is_single else 2000
        if any(result.size > most or result.ndim > 6 or result.dtype.kind not in "fiub" for result in results):
            raise Unfit
        self.nodes += nodes
        self.values |= zip(made, results, strict=True)
        self.live += made
        return made[0]

    def evaluate(self, graph, feed, options):
        if is_onnx_runtimes_own(graph.node[0]):
            return run_onnx_runtime(model_of(graph, self.opset), feed)
        try:
            return ReferenceEvaluator(graph, opsets={"": self.opset, "local": 1}, **options).run(None, feed)
        except Exception:
            # The evaluator lacks many old versions, and some attributes.
            if not self.is_single:
                raise
            return run_onnx_runtime(model_of(graph, self.opset), feed)

    def grow(self, steps, count):
        """Adds this many steps, each drawn by its weight."""
        for _ in range(20 * count):
            before = len(self.nodes), len(self.weights), len(self.live), dict(self.feed)
            try:
                self.random.choices(list(steps), list(steps.values()))[0](self)
                count -= 1
            except Unfit:
                del self.nodes[before[0] :], self.weights[before[1] :], self.live[before[2] :]
                self.feed = before[3]
            if not count:
                break


def is_onnx_runtimes_own(node):
    return node.domain == MICROSOFT or node.op_type == "SimplifiedLayerNormalization"


def run_onnx_runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0).run(None, feed)


def check_types(node, opset, values):
    if node.domain or is_onnx_runtimes_own(node):
        return
    schema = onnx.defs.get_schema(node.op_type, opset)
    spelling, bound = {"float32": "float", "float64": "double"}, {}
    for index, name in enumerate(node.input):
        if name in values:
            formal, dtype = schema.inputs[min(index, len(schema.inputs) - 1)], values[name].dtype.name
            is_other = formal.is_homogeneous and bound.setdefault(formal.type_str, dtype) != dtype
            if is_other or f"tensor({spelling.get(dtype, dtype)})" not in formal.types:
                raise Unfit
    if schema.deprecated or {attribute.name for attribute in node.attribute} - set(schema.attributes):
        raise Unfit


def names_read(node):
    inner = (name for a in node.attribute for each in a.g.node for name in names_read(each))
    return {*node.input, *inner}


def assemble(nodes, weights, functions, opset, values, is_dynamic, is_single):
    """A model of these nodes. What none makes is an input, and what none reads is an output."""
    read = set().union(*map(names_read, nodes))
    made = [name for node in nodes for name in node.output]
    weights = [weight for weight in weights if weight.name in read]
    feed = {name: values[name] for name in values if name in read - {*made, *(weight.name for weight in weights)}}
    is_constant = {node.output[0] for node in nodes if node.op_type == "Constant"}
    named = lambda name: [f"{name}_{axis}" for axis in range(values[name].ndim)] if is_dynamic else None  # noqa: E731
    inputs = [declare(name, value, named(name)) for name, value in feed.items()]
    outputs = [declare(name, values[name], named(name)) for name in made if name in values.keys() - read - is_constant]
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    return Case(model_of(graph, opset, functions), feed, values, is_single)
