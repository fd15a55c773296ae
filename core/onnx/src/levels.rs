//! What the integers of a quantised output stand for. An ONNX file says that only in the node that makes them.

use crate::proto::{Graph, Model, Node, Tensor};
use infermux_sdk::Quantization;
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

/// `None` if the file is not ONNX, or does not give this output one scale and one zero point.
pub fn quantization_of(path: &Path, output: &str) -> Option<Quantization> {
    let graph = Model::read(path).ok()?.graph?;
    let mut name = output;
    for _ in &graph.nodes {
        let node = producer(&graph, name)?;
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
        let zero_point = node.input(scale + 1).map_or(Some(0.0), |name| number(&graph, name))? as i32;
        return Some(Quantization { scale: number(&graph, node.input(scale)?)? as f32, zero_point });
    }
    None
}
