"""Writes a convolutional ONNX model as a `.tflite` file in NHWC, and in INT8 if it has an input to calibrate on."""

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

TYPES = {"float32": "FLOAT32", "int8": "INT8", "int32": "INT32"}
Scale = tuple[float, int]


def made(kind: str, **fields: object) -> Any:
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


class Writer:
    def __init__(self, scales: dict[str, Scale]) -> None:
        self.scales = scales
        self.graph = made("SubGraph", tensors=[], operators=[])
        self.model = made("Model", version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[made("Buffer")])

    def tensor(self, name: str, shape: list[int], scale: Scale | None, data: Any = None) -> int:
        dtype = data.dtype.name if data is not None else "int8" if scale else "float32"
        tensor = made("Tensor", name=name, shape=[abs(size) for size in shape], shapeSignature=shape)
        tensor.type = getattr(schema.TensorType, TYPES[dtype])
        tensor.quantization = scale and made("QuantizationParameters", scale=[scale[0]], zeroPoint=[scale[1]])
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(made("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, data: Any, scale: Scale | None = None) -> int:
        return self.tensor("", list(data.shape), scale, data)

    def weights(self, source: str, kernel: Any, bias: Any) -> list[int]:
        if not self.scales:
            return [self.constant(kernel), self.constant(bias)]
        step = float(np.abs(kernel).max()) / 127
        steps = [(kernel, step, np.int8), (bias, step * self.scales[source][0], np.int32)]
        return [self.constant(np.round(data / each).astype(dtype), (each, 0)) for data, each, dtype in steps]

    def operator(self, kind: str, inputs: list[int], output: int, options: str = "", **fields: object) -> int:
        code = getattr(schema.BuiltinOperator, kind)
        operator = made("Operator", opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=[output])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = made(options, **fields)
        self.model.operatorCodes.append(made("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code, version=1))
        self.graph.operators.append(operator)
        return output


def calibrate(model: onnx.ModelProto, sample: Any) -> dict[str, Scale]:
    source = model.graph.input[0].name
    names = [node.output[0] for node in model.graph.node]
    values = dict(zip(names, ReferenceEvaluator(model).run(names, {source: sample}), strict=True)) | {source: sample}
    scales = {}
    for name, value in values.items():
        least, most = min(0, float(value.min())), max(0, float(value.max()))
        scales[name] = (most - least) / 255, round(-128 - least * 255 / (most - least))
    return scales | {node.output[0]: scales[node.input[0]] for node in model.graph.node if node.op_type == "Flatten"}


def write_tflite(source: Path, target: Path, sample: Any = None) -> Path:
    """It knows the operators of a ResNet. `MaxPool` must follow `Relu`, and is not quantised."""
    model = onnx.shape_inference.infer_shapes(onnx.load(source))
    graph, writer = model.graph, Writer({} if sample is None else calibrate(model, sample))
    weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    shapes, indices = {}, {}
    for value in [*graph.input, *graph.value_info, *graph.output]:
        sizes = [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
        shapes[value.name] = sizes[:1] + sizes[2:] + sizes[1:2]
        indices[value.name] = writer.tensor(value.name, shapes[value.name], writer.scales.get(value.name))
    for node in graph.node:
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        name, (x, y) = node.input[0], (indices[node.input[0]], indices[node.output[0]])
        if pad := given.get("pads", [0])[0]:
            batch, height, width, channels = shapes[name]
            padded = writer.tensor("", [batch, height + 2 * pad, width + 2 * pad, channels], writer.scales.get(name))
            margins = writer.constant(np.array([[0, 0], [pad, pad], [pad, pad], [0, 0]], np.int32))
            x = writer.operator("PAD", [x, margins], padded)
        stride = given.get("strides", [1])[0]
        window = {"padding": schema.Padding.VALID, "strideH": stride, "strideW": stride}
        match node.op_type, [weights.get(each) for each in node.input[1:]]:
            case "Conv", [np.ndarray() as kernel, bias]:
                kernel = kernel.transpose(0, 2, 3, 1)
                writer.operator("CONV_2D", [x, *writer.weights(name, kernel, bias)], y, "Conv2DOptions", **window)
            case "Gemm", [np.ndarray() as matrix, bias]:
                own = writer.weights(name, matrix if given.get("transB") else matrix.T, bias)
                writer.operator("FULLY_CONNECTED", [x, *own], y, "FullyConnectedOptions")
            case "MaxPool", _:
                height, width = given["kernel_shape"]
                writer.operator(
                    "MAX_POOL_2D", [x], y, "Pool2DOptions", filterHeight=height, filterWidth=width, **window
                )
            case "GlobalAveragePool", _:
                axes = writer.constant(np.array([1, 2], np.int32))
                writer.operator("MEAN", [x, axes], y, "ReducerOptions", keepDims=True)
            case "Flatten", _:
                writer.operator("RESHAPE", [x, writer.constant(np.array(shapes[node.output[0]], np.int32))], y)
            case "Add", _:
                writer.operator("ADD", [x, indices[node.input[1]]], y, "AddOptions")
            case kind, _:
                writer.operator({"Relu": "RELU"}[kind], [x], y)
    writer.graph.inputs, writer.graph.outputs = (
        [indices[it.name] for it in side] for side in (graph.input, graph.output)
    )
    builder = flatbuffers.Builder()
    builder.Finish(writer.model.Pack(builder), b"TFL3")
    target.write_bytes(builder.Output())
    return target
