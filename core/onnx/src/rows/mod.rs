//! Finds what makes one row's answer depend on the other rows of a batch, which comparing a few batches might miss.
//!
//! It works out every tensor's shape as a formula in the number of rows, and so follows the rows when a graph moves
//! them to another axis, or folds them into one with attention's heads. Only what reaches an output counts. If it loses
//! the rows in one of ONNX's own operators, the model is not batched. If it loses them in a custom operator, it then
//! reports only what takes a whole tensor at once: the host's checks of real batches cover the rest.

mod axes;
mod elements;
mod facts;
mod node;
mod shapes;
mod size;

use crate::proto::{Graph, Model, Node};
use facts::{Dependence, Facts, Mixes, Step, Trail};
use size::Size;
use std::collections::HashMap;
use std::path::Path;

/// A loop's body is walked again until nothing changes, so nested loops multiply the work. This many nodes are the limit.
const MAX_STEPS: usize = 2_000_000;

/// Why an ONNX model's requests cannot be joined or split, if its graph shows a reason.
pub fn find_mixing_of_rows(path: &Path) -> Option<String> {
    let model = match Model::load(path) {
        Ok(model) => model,
        Err(why) => return Some(format!("its graph cannot be checked: {why}")),
    };
    let graph = model.graph.as_ref()?;
    let inputs = Vec::from_iter(graph.inputs.iter().map(Facts::of_input));
    if !inputs.iter().all(Facts::has_rows) {
        return None;
    }
    let mut walk = Walk { scopes: Vec::new(), opset: model.opset(), steps: 0 };
    let outputs = walk.graph(graph, inputs);
    if walk.steps > MAX_STEPS {
        return Some("its loops nest too deeply to be checked".into());
    }
    let by_value = outputs.iter().find_map(|output| match &output.dependence {
        Dependence::None => None,
        Dependence::Mixed(why) => Some(why.to_string()),
        Dependence::Count(node) | Dependence::Place { node, .. } => {
            Some(format!("its {node} uses the number of rows, or a row's place among them, as a value"))
        }
    });
    let is_misplaced = |output: &Facts| {
        let each = output.dims.first().and_then(Size::per_row);
        output.trail == Trail::Clear && !each.is_some_and(|each| each.may_equal(&1.into()) || each.is_unknown())
    };
    let misplaced = graph.outputs.iter().zip(&outputs).find(|(_, output)| is_misplaced(output));
    by_value
        .or(misplaced.map(|(it, _)| format!("output {:?} does not have one row for each row of the inputs", it.name)))
}

struct Walk<'a> {
    /// One for the graph that is being walked, and one for each around it.
    scopes: Vec<HashMap<&'a str, Facts>>,
    opset: i64,
    steps: usize,
}

impl<'a> Walk<'a> {
    fn find(&self, name: &str) -> Facts {
        let found = self.scopes.iter().rev().find_map(|scope| scope.get(name)).filter(|_| !name.is_empty());
        found.cloned().unwrap_or_else(|| if name.is_empty() { Facts::of_shape(Vec::new()) } else { Facts::unknown() })
    }

    fn graph(&mut self, graph: &'a Graph, inputs: Vec<Facts>) -> Vec<Facts> {
        let weights = graph.weights.iter().map(|weight| (&*weight.name, Facts::of_weight(weight)));
        self.scopes.push(weights.chain(graph.inputs.iter().map(|input| &*input.name).zip(inputs)).collect());
        for node in &graph.nodes {
            let outputs = self.node(node);
            self.scopes.last_mut().expect("it was pushed").extend(node.outputs.iter().map(String::as_str).zip(outputs));
        }
        let outputs = graph.outputs.iter().map(|output| self.find(&output.name)).collect();
        self.scopes.pop();
        outputs
    }

    fn node(&mut self, node: &'a Node) -> Vec<Facts> {
        self.steps += 1;
        let step = Step { node, inputs: node.inputs.iter().map(|name| self.find(name)).collect(), opset: self.opset };
        let body = |name| node.attribute(name)?.graph.as_deref();
        let mixed = step.inputs.iter().find(|input| input.is_mixed());
        let outputs = match (node.standard_kind(), mixed, body("body"), body("then_branch").zip(body("else_branch"))) {
            _ if self.steps > MAX_STEPS => Ok(Vec::new()),
            (_, Some(mixed), ..) => {
                Ok(vec![Facts { dependence: mixed.dependence.clone(), ..Facts::lost() }; node.outputs.len()])
            }
            ("If", .., Some((then, otherwise))) => self.branches(&step, then, otherwise),
            ("Loop", _, Some(body), _) => self.repeat(&step, body),
            ("Scan", _, Some(body), _) if self.opset >= 9 => self.scan(&step, body),
            ("SequenceMap", _, Some(body), _) => Ok(self.graph(body, step.inputs.clone())),
            ("Scan", ..) => Ok(vec![Facts::lost(); node.outputs.len()]),
            _ => node::outputs(&step),
        };
        let mut outputs = outputs.unwrap_or_else(|Mixes| vec![Facts::mixed_by(node); node.outputs.len()]);
        if !node.standard_kind().is_empty() && step.inputs.iter().all(|input| input.trail == Trail::Clear) {
            let lost = outputs.iter_mut().filter(|output| output.trail != Trail::Clear && !output.is_mixed());
            lost.for_each(|output| *output = Facts::lost_in(node));
        }
        outputs
    }

    fn branches(&mut self, step: &Step, then: &'a Graph, otherwise: &'a Graph) -> Result<Vec<Facts>, Mixes> {
        let outputs = match step.input(0).and_then(|condition| condition.scalar()?.number()) {
            Some(condition) => self.graph(if condition == 0 { otherwise } else { then }, Vec::new()),
            None => {
                let (a, b) = (self.graph(then, Vec::new()), self.graph(otherwise, Vec::new()));
                a.iter().zip(&b).map(|(a, b)| a.either(b)).collect()
            }
        };
        decided_by(&step.inputs, outputs)
    }

    /// Walks a body until what it carries from one turn to the next holds for every turn. Returns all its outputs.
    fn settle(&mut self, body: &'a Graph, before: &[Facts], mut carried: Vec<Facts>, after: &[Facts]) -> Vec<Facts> {
        let summary = |it: &Facts| {
            let kinds = |sizes: &[Size]| Vec::from_iter(sizes.iter().map(|it| (it.is_unknown(), it.depends_on_rows())));
            (it.dependence.severity(), it.trail, kinds(&it.dims), it.elements.as_deref().map(kinds))
        };
        loop {
            self.steps += 1;
            let outputs = self.graph(body, [before, &carried, after].concat());
            let next = Vec::from_iter(carried.iter().zip(&outputs).map(|(old, new)| old.either(new)));
            if next.iter().map(summary).eq(carried.iter().map(summary)) || self.steps > MAX_STEPS {
                return next.into_iter().chain(outputs.into_iter().skip(carried.len())).collect();
            }
            carried = next;
        }
    }

    fn repeat(&mut self, step: &Step, body: &'a Graph) -> Result<Vec<Facts>, Mixes> {
        let turn = Facts { elements: Some(vec![Size::unknown()]), ..Facts::of_shape(Vec::new()) };
        // The condition is the first of what is carried.
        let carried = step.inputs.get(1..).unwrap_or_default();
        let outputs = self.settle(body, &[turn], carried.to_vec(), &[]);
        let deciding = Vec::from_iter(step.inputs.first().into_iter().chain(outputs.first()).cloned());
        let stack = |(index, output): (usize, Facts)| if index < carried.len() { output } else { stacked(output, 0) };
        decided_by(&deciding, outputs.into_iter().enumerate().skip(1).map(stack).collect())
    }

    fn scan(&mut self, step: &Step, body: &'a Graph) -> Result<Vec<Facts>, Mixes> {
        let states = step.inputs.len().saturating_sub(step.int("num_scan_inputs", 0) as usize);
        let axis_of = |attribute, index: usize| step.node.ints(attribute).get(index).copied().unwrap_or(0);
        let slice = |(index, whole): (usize, &Facts)| match whole.axis(axis_of("scan_input_axes", index)) {
            _ if whole.may_have_rows_along(axis_of("scan_input_axes", index)) => Err(Mixes),
            axis => {
                let mut slice = Facts { elements: None, ..whole.clone() };
                if let Some(axis) = axis.filter(|&axis| whole.dims.get(axis).is_some_and(|size| !size.is_rest())) {
                    slice.dims.remove(axis);
                }
                Ok(slice)
            }
        };
        let slices = step.inputs[states..].iter().enumerate().map(slice).collect::<Result<Vec<_>, _>>()?;
        let outputs = self.settle(body, &[], step.inputs[..states].to_vec(), &slices).into_iter().enumerate();
        let stack = |(index, output): (usize, Facts)| match index.checked_sub(states) {
            Some(index) => stacked(output, axis_of("scan_output_axes", index)),
            None => output,
        };
        Ok(outputs.map(stack).collect())
    }
}

/// What each turn of a loop gave, along a new axis.
fn stacked(each: Facts, axis: i64) -> Facts {
    match each.with_new_axis(axis) {
        Some(dims) => Facts { dims, elements: None, ..each },
        None => Facts { dependence: each.dependence, ..Facts::lost() },
    }
}

/// The outputs of a node, given the conditions and counts that decide what it runs. Those decide its shapes too.
fn decided_by(deciding: &[Facts], outputs: Vec<Facts>) -> Result<Vec<Facts>, Mixes> {
    if let Some(mixed) = deciding.iter().find(|decider| decider.is_mixed()) {
        return Ok(vec![mixed.clone(); outputs.len()]);
    }
    let is_plain = |decider: &Facts| decider.rows_axis().is_none() && decider.dependence == Dependence::None;
    if deciding.iter().all(is_plain) { Ok(outputs) } else { Err(Mixes) }
}
