//! OpenVINO ends the process, dividing by 0, when it compiles some operators for a tensor that it knows to be empty.

use crate::library::Runtime;
use crate::network::Network;
use infermux_onnx::proto::{Graph, Model, Value};
use infermux_sdk::{Dim, Result, Shape, bail};
use std::collections::HashSet;

/// Those whose result can be empty though their operands are not.
const EMPTYING: [&str; 11] =
    ["Compress", "ConstantOfShape", "Conv", "Expand", "NonZero", "Pad", "Range", "Resize", "Slice", "Split", "Tile"];
const MAX_KEPT_BYTES: usize = 1024;

fn refusal(name: &str) -> Result<()> {
    bail!(Unsupported, "{name:?} has no elements, and OpenVINO may crash on such a tensor")
}

/// An empty weight may stand for an operand that is left out.
fn check_weights(graph: &Graph) -> Result<()> {
    let empty: HashSet<_> = graph.weights.iter().filter(|weight| weight.dims.contains(&0)).map(|it| &it.name).collect();
    for node in &graph.nodes {
        let takes_lists = node.kind.starts_with("Reduce") || matches!(&*node.kind, "Resize" | "Reshape" | "Expand");
        let mut operands = node.inputs.iter().take(if takes_lists { 1 } else { usize::MAX });
        operands.find(|name| empty.contains(name)).map_or(Ok(()), |name| refusal(name))?;
        node.subgraphs().try_for_each(check_weights)?;
    }
    Ok(())
}

/// Has OpenVINO work out the shapes, on a copy whose large weights are inputs and whose doubtful tensors are outputs.
pub(crate) fn refuse(runtime: &'static Runtime, model: &Model, shapes: &[Option<Shape>]) -> Result<()> {
    let mut outline = model.clone();
    let graph = outline.graph.get_or_insert_default();
    check_weights(graph)?;
    for weight in
        graph.weights.extract_if(.., |weight| weight.raw.as_ref().is_some_and(|raw| raw.len() > MAX_KEPT_BYTES))
    {
        graph.inputs.extend(weight.dtype().map(|dtype| Value::new(&weight.name, dtype, Some(&weight.dims))));
    }
    let doubtful = graph.nodes.iter().filter(|node| EMPTYING.contains(&&*node.kind)).flat_map(|node| &node.outputs);
    graph.outputs.extend(doubtful.map(|name| Value { name: name.clone(), declared: None }));
    // Where the copy cannot be read, the model itself gives the reason.
    let read = Network::of_onnx(runtime, &outline.into_bytes())
        .and_then(|network| network.fix_shapes(shapes).and(network.signature()));
    let tensors = read.iter().flat_map(|signature| signature.inputs.iter().chain(&signature.outputs));
    let mut empty = tensors.filter(|spec| spec.dims().is_some_and(|dims| dims.contains(&Dim::Fixed(0))));
    empty.next().map_or(Ok(()), |spec| refusal(spec.name()))
}
