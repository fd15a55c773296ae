//! Puts nodes after those that they read from. ONNX asks for that order, but ONNX Runtime takes a file without it.

use crate::proto::{Graph, Node};
use std::collections::{HashMap, HashSet};

/// A node's inputs, and what its subgraphs capture.
pub(crate) fn reads(node: &Node) -> Vec<&str> {
    node.inputs.iter().map(String::as_str).chain(node.subgraphs().flat_map(captures)).collect()
}

/// What a subgraph reads from the graphs around it. Its own names may be used again out there.
fn captures(graph: &Graph) -> impl Iterator<Item = &str> {
    let given = graph.inputs.iter().map(|input| &input.name).chain(graph.weights.iter().map(|weight| &weight.name));
    let own: HashSet<_> = given.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).map(String::as_str).collect();
    let outputs = graph.outputs.iter().map(|output| &*output.name);
    graph.nodes.iter().flat_map(reads).chain(outputs).filter(move |name| !own.contains(name))
}

/// Nodes that are in order stay as they are. In a cycle, some node will read what has not been computed.
pub(crate) fn sort(nodes: &mut Vec<Node>) {
    let mut writers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        writers.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (name.as_str(), index)));
    }
    let (mut order, mut is_seen) = (Vec::new(), vec![false; nodes.len()]);
    // Each node, and whether those that it reads from have been dealt with.
    let mut stack: Vec<_> = (0..nodes.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, is_ready)) = stack.pop() {
        if is_ready {
            order.push(index);
        } else if !std::mem::replace(&mut is_seen[index], true) {
            stack.push((index, true));
            stack.extend(reads(&nodes[index]).into_iter().filter_map(|name| Some((*writers.get(name)?, false))));
        }
    }
    *nodes = order.into_iter().map(|index| std::mem::take(&mut nodes[index])).collect();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Attribute;

    #[test]
    fn what_a_subgraph_captures_comes_first_and_its_own_names_do_not_count() {
        let nodes = vec![Node::new("Neg", &["captured"], "reused"), Node::new("Neg", &["reused"], "result")];
        let body = Attribute { graph: Some(Box::new(Graph { nodes, ..Graph::default() })), ..Attribute::default() };
        let mut nodes = vec![
            Node::new("If", &["x"], "chosen").with(body),
            Node::new("Neg", &["chosen"], "reused"),
            Node::new("Neg", &["x"], "captured"),
        ];
        sort(&mut nodes);
        assert_eq!(Vec::from_iter(nodes.iter().map(|node| &*node.outputs[0])), ["captured", "chosen", "reused"]);
    }
}
