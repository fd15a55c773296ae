//! Keeps a division of the smallest integer by -1 from ending the process, since x86 traps on it.
//!
//! A divisor of -1 becomes 1, and the quotient is negated, which wraps. ONNX Runtime itself refuses a divisor of 0.

use super::scope::{Scope, kind_of};
use infermux_onnx::proto::{Graph, Model, Node, Tensor};
use infermux_onnx::{Outline, code_of};
use infermux_sdk::DType;
use std::collections::HashSet;

/// The first version of ONNX's operators that has `Where`.
const OLDEST_OPSET: i64 = 9;
const MINUS_ONE: &str = "#division.minus_one";

/// Whether the model is worth reading.
pub(super) fn may_trap(outline: &Outline) -> bool {
    cfg!(target_arch = "x86_64") && ["Div", "Mod"].iter().any(|&kind| outline.operators.contains(kind))
}

/// The model is one from [`Model::load`]. Returns whether it has changed.
pub(super) fn prevent(model: &mut Model) -> bool {
    let has_where = model.opset() >= OLDEST_OPSET;
    let Some(graph) = model.graph.as_mut().filter(|_| has_where) else { return false };
    let mut rewriter = Rewriter::default();
    rewriter.graph(graph, None);
    let is_changed = rewriter.names > 0;
    graph.weights.extend(is_changed.then(|| Tensor { name: MINUS_ONE.into(), ..Tensor::of_integers(&[], vec![-1]) }));
    is_changed
}

#[derive(Default)]
struct Rewriter {
    /// What is computed from shapes and small constants alone. ONNX Runtime's optimiser must still recognise it.
    sizes: HashSet<String>,
    names: usize,
}

impl Rewriter {
    fn graph(&mut self, graph: &mut Graph, outer: Option<&Scope>) {
        let mut scope = Scope::new(&graph.weights, [&graph.inputs, &graph.values, &graph.outputs], outer);
        graph.inputs.iter().for_each(|input| _ = self.sizes.remove(&input.name));
        for mut node in std::mem::take(&mut graph.nodes) {
            node.subgraphs_mut().for_each(|subgraph| self.graph(subgraph, Some(&scope)));
            scope.pass(&node);
            let is_size = self.gives_sizes(&node, &scope);
            for name in &node.outputs {
                _ = if is_size { self.sizes.insert(name.clone()) } else { self.sizes.remove(name) };
            }
            if !is_size && is_risky(&node, &scope) {
                self.add_safely(node, &mut graph.nodes);
            } else {
                graph.nodes.push(node);
            }
        }
    }

    fn gives_sizes(&self, node: &Node, scope: &Scope) -> bool {
        let is_small = |constant: &Tensor| {
            constant.dims.len() <= 1 && constant.numbers().iter().all(|number| number.abs() < i32::MAX.into())
        };
        let is_size = |name: &String| scope.constant(name).map_or_else(|| self.sizes.contains(name), is_small);
        match kind_of(node) {
            "Shape" | "Size" => true,
            "Gather" | "Slice" | "Split" | "Squeeze" | "Unsqueeze" | "Reshape" | "ReduceProd" | "Cast" | "Identity" => {
                node.inputs.first().is_some_and(is_size)
            }
            "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Neg" | "Min" | "Max" | "Floor" | "Ceil" | "Concat" => {
                node.inputs.iter().all(is_size)
            }
            _ => false,
        }
    }

    /// The new nodes give the same answer for floats, in case the type is not known.
    fn add_safely(&mut self, mut node: Node, nodes: &mut Vec<Node>) {
        let mut add = |node: Node| {
            self.names += 1;
            let name = format!("#division.{}", self.names);
            nodes.push(Node { outputs: vec![name.clone()], ..node });
            name
        };
        let wide = add(Node::new("Cast", &[&node.inputs[1]], "").with_int("to", code_of(DType::I64).into()));
        let is_minus_one = add(Node::new("Equal", &[&wide, MINUS_ONE], ""));
        let negated = add(Node::new("Neg", &[&node.inputs[1]], ""));
        node.inputs[1] = add(Node::new("Where", &[&is_minus_one, &negated, &node.inputs[1]], ""));
        // A remainder is 0 for either sign.
        if node.kind == "Div" {
            let output = node.outputs.remove(0);
            let quotient = add(node);
            let negated = add(Node::new("Neg", &[&quotient], ""));
            node = Node::new("Where", &[&is_minus_one, &negated, &quotient], &output);
        }
        nodes.push(node);
    }
}

fn is_risky(node: &Node, scope: &Scope) -> bool {
    let may_be_minus_one = |name| scope.constant(name).is_none_or(|constant| constant.numbers().contains(&-1.0));
    let is_division = matches!(node.standard_kind(), "Div" | "Mod") && node.outputs.len() == 1;
    is_division
        && matches!(scope.type_of(node, [0, 1]), None | Some(DType::I32 | DType::I64))
        && node.input(1).is_some_and(may_be_minus_one)
}

#[cfg(test)]
mod tests {
    use super::*;
    use infermux_onnx::proto::{Opset, Value};

    #[test]
    fn floats_shapes_and_ordinary_constants_are_left_alone() {
        let changes = |dividend, divisor| {
            let nodes = vec![Node::new("Shape", &["floats"], "shape"), Node::new("Div", &[dividend, divisor], "y")];
            let inputs = vec![Value::new("floats", DType::F32, None), Value::new("integers", DType::I64, None)];
            let weights = vec![Tensor { name: "two".into(), ..Tensor::of_integers(&[], vec![2]) }];
            let graph = Some(Graph { nodes, inputs, weights, ..Graph::default() });
            prevent(&mut Model {
                graph,
                opsets: vec![Opset { domain: String::new(), version: 13 }],
                ..Model::default()
            })
        };
        assert!(!changes("floats", "floats") && !changes("shape", "shape") && !changes("integers", "two"));
        assert!(changes("integers", "integers") && changes("shape", "integers"));
    }
}
