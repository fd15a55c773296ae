//! What the integers of a quantised output stand for. An ONNX file says that only in the node that makes them.

use crate::proto::{Graph, Model, Node, Tensor};
use infermux_sdk::{DType, Quantization, TensorSpec};
use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::Path;

fn producer<'a>(graph: &'a Graph, name: &str) -> Option<&'a Node> {
    graph.nodes.iter().find(|node| node.output(0) == Some(name))
}

fn constant<'a>(graph: &'a Graph, name: &str) -> Option<&'a Tensor> {
    let of_node = || producer(graph, name).filter(|node| node.kind == "Constant");
    let weight = graph.weights.iter().find(|weight| weight.name == name);
    weight.or_else(|| of_node()?.attributes.first()?.tensor.as_deref())
}

/// `None` unless the constant is one number.
fn number(graph: &Graph, name: &str) -> Option<f64> {
    constant(graph, name).filter(|tensor| tensor.dims.iter().all(|&size| size == 1))?.numbers().first().copied()
}

/// Of those of these outputs to which the file gives one scale and one zero point. It is read only if one has integers.
pub fn quantizations_of(path: &Path, outputs: &[TensorSpec]) -> HashMap<String, Quantization> {
    let has_levels = |spec: &&TensorSpec| matches!(spec.dtype(), DType::I8 | DType::U8 | DType::I16 | DType::U16);
    let graph = LazyCell::new(|| Model::read(path).ok()?.graph);
    let find = |spec: &TensorSpec| Some((spec.name().into(), quantization_of(graph.as_ref()?, spec.name())?));
    outputs.iter().filter(has_levels).filter_map(find).collect()
}

fn quantization_of(graph: &Graph, output: &str) -> Option<Quantization> {
    let mut name = output;
    for _ in &graph.nodes {
        let node = producer(graph, name)?;
        // The zero point is the input after the scale.
        let scale = match &*node.kind {
            "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Transpose" => {
                name = node.input(0)?;
                continue;
            }
            "QuantizeLinear" => 1,
            "QLinearSoftmax" | "QLinearSigmoid" | "QLinearGlobalAveragePool" | "QLinearAveragePool" => 3,
            "QLinearMatMul" | "QLinearConv" | "QLinearAdd" | "QLinearMul" => 6,
            "QGemm" => 7,
            _ => return None,
        };
        let zero_point = node.input(scale + 1).map_or(Some(0.0), |name| number(graph, name))? as i32;
        return Some(Quantization { scale: number(graph, node.input(scale)?)? as f32, zero_point });
    }
    None
}
