//! Puts nodes after those that they read from. ONNX asks for that order, but other engines take a file without it.

use infermux_onnx::proto::Node;
use std::collections::HashMap;

/// Visits each name that a node reads, or that anything in its subgraphs does.
fn each_read<'a>(node: &'a Node, visit: &mut dyn FnMut(&'a str)) {
    node.inputs.iter().for_each(|name| visit(name));
    for graph in node.subgraphs() {
        graph.outputs.iter().for_each(|output| visit(&output.name));
        graph.nodes.iter().for_each(|node| each_read(node, visit));
    }
}

/// Nodes that are in order stay as they are. In a cycle, some node will read what has not been computed.
pub(super) fn in_order(nodes: Vec<Node>) -> Vec<Node> {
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
            each_read(&nodes[index], &mut |name| stack.extend(writers.get(name).map(|&writer| (writer, false))));
        }
    }
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| nodes[index].take()).collect()
}
