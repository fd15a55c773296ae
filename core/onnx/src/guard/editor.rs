//! Adds nodes and probes to one graph.

use super::{Range, Scope};
use crate::proto::{Node, Tensor};
use crate::tensor::code_of;
use infermux_sdk::DType;

/// A `float32` scalar of the graph, which is 0 unless the request must be refused.
pub(super) struct Probe {
    pub(super) name: String,
    pub(super) reason: String,
}

/// The nodes of a graph so far. Each name that it makes up starts with `#`.
pub struct Editor {
    pub(super) nodes: Vec<Node>,
    pub(super) weights: Vec<Tensor>,
    pub(super) probes: Vec<Probe>,
    /// Tells its names from those of the model's other graphs.
    graph: usize,
    names: usize,
    /// The model's own node that is being guarded. An engine's messages name only the nodes that stand for it.
    pub(super) origin: String,
}

impl Editor {
    pub(super) fn new(graph: usize) -> Self {
        Self { nodes: Vec::new(), weights: Vec::new(), probes: Vec::new(), graph, names: 0, origin: String::new() }
    }

    /// One that no tensor has.
    pub fn name(&mut self) -> String {
        self.names += 1;
        format!("#{}.{}", self.graph, self.names)
    }

    /// Adds a node as it is.
    pub fn push(&mut self, node: Node) {
        self.nodes.push(node);
    }

    /// Adds a node, with a new name for it and its one output, and returns that.
    pub fn add(&mut self, node: Node) -> String {
        let name = self.name();
        self.push(Node { outputs: vec![name.clone()], name: format!("{name}{}", self.origin), ..node });
        name
    }

    /// As [`add`](Self::add), for one with no attributes.
    pub fn op(&mut self, kind: &str, inputs: &[&str]) -> String {
        self.add(Node::new(kind, inputs, ""))
    }

    /// Gives the last node's output this name instead.
    pub fn finish_as(&mut self, output: &str) {
        if let Some(last) = self.nodes.last_mut() {
            last.outputs[0] = output.into();
        }
    }

    /// Adds a weight, and returns its name.
    pub fn weight(&mut self, tensor: Tensor) -> String {
        let name = self.name();
        self.weights.push(Tensor { name: name.clone(), ..tensor });
        name
    }

    /// A `float32` scalar.
    pub fn float(&mut self, value: f32) -> String {
        self.weight(Tensor::of_floats(&[], vec![value]))
    }

    /// An operator of two, of which the second is a `float32` scalar.
    pub fn with_float(&mut self, kind: &str, input: &str, value: f32) -> String {
        let value = self.float(value);
        self.op(kind, &[input, &value])
    }

    /// A `Squeeze` or an `Unsqueeze`, whose axes are an attribute in some opsets and an input in others.
    pub fn with_axes(&mut self, kind: &str, input: &str, axes: Vec<i64>, scope: &Scope) -> String {
        if scope.opset < 13 {
            return self.add(Node::new(kind, &[input], "").with_ints("axes", axes));
        }
        let axes = self.weight(Tensor::of_integers(&[axes.len() as i64], axes));
        self.op(kind, &[input, &axes])
    }

    /// The same elements in another type.
    pub fn cast(&mut self, input: &str, to: DType) -> String {
        self.add(Node::new("Cast", &[input], "").with_int("to", code_of(to).into()))
    }

    fn total(&mut self, input: &str) -> String {
        // Engines differ on reducing a scalar, so it is flattened first.
        let flat = self.weight(Tensor::of_integers(&[1], vec![-1]));
        let flat = self.op("Reshape", &[input, &flat]);
        self.add(Node::new("ReduceSum", &[&flat], "").with_int("keepdims", 0))
    }

    /// Refuses the request if any element of a `float32` tensor is above 0, or NaN.
    pub fn probe_excess(&mut self, excess: &str, reason: String) {
        // Engines lose NaN in `Relu` and `Max`, but not in a sum.
        let size = self.op("Abs", &[excess]);
        let positive = self.op("Add", &[excess, &size]);
        let name = self.total(&positive);
        self.probes.push(Probe { name, reason });
    }

    /// Refuses the request if a tensor has no elements.
    pub fn probe_empty(&mut self, input: &str, reason: String) {
        let (size, one) = (self.op("Size", &[input]), self.float(1.0));
        let size = self.cast(&size, DType::F32);
        let excess = self.op("Sub", &[&one, &size]);
        self.probe_excess(&excess, reason);
    }

    /// Refuses the request unless a `float32` tensor is within a range. That is finite, or else it only forbids NaN.
    pub fn probe_range(&mut self, input: &str, range: Range, reason: String) {
        if range.magnitude().is_infinite() {
            let (sizes, below_all) = (self.op("Abs", &[input]), self.float(-1.0));
            let total = self.total(&sizes);
            let is_number = self.op("Less", &[&below_all, &total]);
            let is_number = self.cast(&is_number, DType::F32);
            let name = self.with_float("Sub", &is_number, 1.0);
            let name = self.op("Abs", &[&name]);
            return self.probes.push(Probe { name, reason });
        }
        if range.has_nan {
            let (most, sizes) = (self.float(range.high as f32), self.op("Abs", &[input]));
            let is_larger = self.op("Less", &[&most, &sizes]);
            let is_larger = self.cast(&is_larger, DType::F32);
            let name = self.total(&is_larger);
            return self.probes.push(Probe { name, reason });
        }
        if range.low == -range.high {
            let size = self.op("Abs", &[input]);
            let excess = self.with_float("Sub", &size, range.high as f32);
            return self.probe_excess(&excess, reason);
        }
        let low = self.float(range.low as f32);
        for excess in [self.with_float("Sub", input, range.high as f32), self.op("Sub", &[&low, input])] {
            self.probe_excess(&excess, reason.clone());
        }
    }

    /// Refuses the request if any element of `a` is within `margin` of `b`'s, as a share of their size or of 1.
    pub fn probe_tie(&mut self, a: &str, b: &str, margin: f32, reason: String) {
        let (difference, size) = (self.op("Sub", &[a, b]), self.op("Abs", &[a]));
        let (distance, size) = (self.op("Abs", &[&difference]), self.with_float("Add", &size, 1.0));
        let least = self.with_float("Mul", &size, margin);
        let is_near = self.op("Less", &[&distance, &least]);
        let is_near = self.cast(&is_near, DType::F32);
        let name = self.total(&is_near);
        self.probes.push(Probe { name, reason });
    }

    /// Takes the probes away, and returns their sum with `start`.
    pub(super) fn sum_of_probes(&mut self, start: &str) -> String {
        let first = self.op("Identity", &[start]);
        std::mem::take(&mut self.probes).iter().fold(first, |sum, probe| self.op("Add", &[&sum, &probe.name]))
    }
}
