//! Builds small models, for trying an engine or a plugin, and for tests.

use crate::proto::{Dim, Graph, Model, Node, Opset, Shape, Value};
use infermux_sdk::DType;

/// The file of a model that has this graph.
pub fn of_graph(graph: Graph) -> Vec<u8> {
    let opsets = vec![Opset { domain: String::new(), version: 13 }];
    Model { ir_version: 8, graph: Some(graph), opsets, ..Model::default() }.into_bytes()
}

/// The file of a model with one operator, from `x` to `y`. Both hold `float32`, and have this shape.
///
/// A size of `None` is dynamic.
pub fn of_one_operator(kind: &str, shape: &[Option<i64>]) -> Vec<u8> {
    let dim = |(axis, &size): (usize, &Option<i64>)| Dim { size, name: size.is_none().then(|| format!("n{axis}")) };
    let declare = |name| {
        let mut value = Value::new(name, DType::F32, None);
        if let Some(tensor) = value.declared.as_mut().and_then(|declared| declared.tensor.as_mut()) {
            tensor.shape = Some(Shape { dims: shape.iter().enumerate().map(dim).collect() });
        }
        vec![value]
    };
    let nodes = vec![Node::new(kind, &["x"], "y")];
    of_graph(Graph { nodes, inputs: declare("x"), outputs: declare("y"), ..Graph::default() })
}
