//! Keeps `If` off the WebGPU provider. Where the provider runs one, a node in a branch that stays on the CPU reads
//! zeroes for a tensor from outside the branch. Where the CPU runs it, such tensors are copied, and the branches'
//! nodes can still be the provider's.

use infermux_onnx::proto::Model;

const KEEP_OFF: &str = "forceCpuNodeNames";

/// Adds each `If` to the option that names nodes for the CPU, one on each line.
pub(in crate::provider) fn keep_on_cpu(model: &mut Model, options: &mut Vec<(String, String)>) {
    let mut names = Vec::new();
    model.graph.get_or_insert_default().each_graph(&mut |graph| {
        for node in graph.nodes.iter_mut().filter(|node| node.standard_kind() == "If") {
            if node.name.is_empty() || node.name.contains('\n') {
                node.name = format!("unnamed If {}", names.len());
            }
            names.push(node.name.clone());
        }
    });
    if !names.is_empty() {
        names.extend(options.extract_if(.., |(key, _)| key == KEEP_OFF).map(|(_, users)| users));
        options.push((KEEP_OFF.into(), names.join("\n")));
    }
}
