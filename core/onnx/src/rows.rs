//! Finds what makes one row's answer depend on its neighbours, where comparing a few batches might miss it.

use crate::proto::{Model, Node};
use std::path::Path;

fn find(nodes: &[Node]) -> Option<String> {
    nodes.iter().find_map(|node| {
        let mut subgraphs = node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref());
        let own = node.kind.starts_with("DynamicQuantize").then(|| node.kind.clone());
        own.or_else(|| subgraphs.find_map(|graph| find(&graph.nodes)))
    })
}

/// An operator that takes its scale from a whole batch. Rows with the same range hide that.
pub fn find_dynamic_quantization(path: &Path) -> Option<String> {
    let model = Model::read(path).ok()?;
    let functions = model.functions.iter().map(|function| &function.nodes);
    model.graph.iter().map(|graph| &graph.nodes).chain(functions).find_map(|nodes| find(nodes))
}
