//! Operators that OpenVINO accepts but answers wrongly.

use infermux_onnx::proto::{Model, Node};
use infermux_sdk::{Result, bail};
use std::collections::HashSet;

fn flaw(node: &Node, inputs: &HashSet<&str>, quotients: &HashSet<&str>) -> Option<&'static str> {
    Some(match &*node.kind {
        "Tile" if node.input(1).is_some_and(|repeats| inputs.contains(repeats)) => {
            "OpenVINO keeps the first repeats that it is given"
        }
        "LSTM" if node.input(7).is_some() => "OpenVINO would ignore the peepholes",
        "Resize" if node.text("mode") == Some("cubic") && node.int("exclude_outside") == Some(1) => {
            "OpenVINO would ignore exclude_outside"
        }
        "QuantizeLinear" if node.input(1).is_some_and(|scale| quotients.contains(scale)) => {
            "OpenVINO rounds wrongly with a computed scale"
        }
        "DynamicQuantizeLinear" => "OpenVINO rounds otherwise than ONNX",
        _ => return None,
    })
}

pub(crate) fn refuse(model: &Model) -> Result<()> {
    let Some(graph) = &model.graph else { return Ok(()) };
    let inputs = graph.inputs.iter().map(|input| &*input.name).collect();
    let quotients = graph.nodes.iter().filter(|node| node.kind == "Div").flat_map(|node| &node.outputs);
    let quotients = quotients.map(String::as_str).collect();
    let mut nodes: Vec<_> =
        graph.nodes.iter().chain(model.functions.iter().flat_map(|function| &function.nodes)).collect();
    while let Some(node) = nodes.pop() {
        if let Some(flaw) = flaw(node, &inputs, &quotients) {
            bail!(Unsupported, "the operator {} is not supported: {flaw}", node.label());
        }
        nodes.extend(node.attributes.iter().flat_map(|attribute| &attribute.graph).flat_map(|graph| &graph.nodes));
    }
    Ok(())
}
