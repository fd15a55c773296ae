//! What the integers of a quantised output stand for. An ONNX file says that only in the node that makes them.

use infermux::Quantization;
use rten_onnx::onnx::{DataType, GraphProto, ModelProto, NodeProto, TensorProto};
use std::fs::File;
use std::path::Path;

fn producer<'a>(graph: &'a GraphProto, name: &str) -> Option<&'a NodeProto> {
    graph.node.iter().find(|node| node.output.first().is_some_and(|output| output == name))
}

fn constant<'a>(graph: &'a GraphProto, name: &str) -> Option<&'a TensorProto> {
    let of_node = || producer(graph, name).filter(|node| node.op_type.as_deref() == Some("Constant"));
    let initializer = graph.initializer.iter().find(|tensor| tensor.name.as_deref() == Some(name));
    initializer.or_else(|| of_node()?.attribute.first()?.t.as_ref())
}

/// `None` unless the constant is one number.
fn number(graph: &GraphProto, name: &str) -> Option<f32> {
    let tensor = constant(graph, name).filter(|tensor| tensor.dims.iter().all(|&size| size == 1))?;
    let raw = tensor.raw_data.as_ref().map(|raw| raw.borrow().clone()).unwrap_or_default();
    match (tensor.data_type?, &raw[..]) {
        (DataType::FLOAT, []) => tensor.float_data.first().copied(),
        (DataType::FLOAT, &[a, b, c, d]) => Some(f32::from_le_bytes([a, b, c, d])),
        (DataType::FLOAT16, []) => Some(infermux::f16::from_bits(*tensor.int32_data.first()? as u16).into()),
        (DataType::FLOAT16, &[a, b]) => Some(infermux::f16::from_le_bytes([a, b]).into()),
        (DataType::INT8 | DataType::UINT8 | DataType::INT16 | DataType::UINT16, []) => {
            tensor.int32_data.first().map(|&level| level as f32)
        }
        (DataType::INT8, &[byte]) => Some((byte as i8).into()),
        (DataType::UINT8, &[byte]) => Some(byte.into()),
        (DataType::INT16, &[a, b]) => Some(i16::from_le_bytes([a, b]).into()),
        (DataType::UINT16, &[a, b]) => Some(u16::from_le_bytes([a, b]).into()),
        _ => None,
    }
}

/// `None` if the file is not ONNX, or does not give this output one scale and one zero point.
pub fn quantization_of(path: &Path, output: &str) -> Option<Quantization> {
    let graph = ModelProto::parse_file(File::open(path).ok()?).ok()?.graph?;
    let mut name = output;
    for _ in &graph.node {
        let node = producer(&graph, name)?;
        // The zero point is the input after the scale.
        let scale = match node.op_type.as_deref()? {
            "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Transpose" => {
                name = node.input.first()?;
                continue;
            }
            "QuantizeLinear" => 1,
            "QLinearSoftmax" | "QLinearSigmoid" | "QLinearGlobalAveragePool" | "QLinearAveragePool" => 3,
            "QLinearMatMul" | "QLinearConv" | "QLinearAdd" | "QLinearMul" => 6,
            "QGemm" => 7,
            _ => return None,
        };
        let zero_point = node.input.get(scale + 1).filter(|name| !name.is_empty());
        let zero_point = zero_point.map_or(Some(0.0), |name| number(&graph, name))? as i32;
        return Some(Quantization { scale: number(&graph, node.input.get(scale)?)?, zero_point });
    }
    None
}
