//! Goes through a graph's nodes in order, and learns the facts of each tensor.

use super::checks::{Demand, InputCheck};
use super::facts::{Doubt, fits_float32};
use super::known::Known;
use super::operators::{
    emptied_by, ignores_values, is_elementary, is_exact_in_any_precision, is_noisy, jump, moved_inputs,
};
use super::ranges::output_range;
use super::types::output_type;
use super::{Checks, Editor, Engine, Facts, Grade, PROBES, Range, allowed, quantized};
use crate::proto::{Graph, Node, Tensor, Value};
use crate::tensor::dtype_of;
use infermux_sdk::{DType, Result, bail};
use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;

/// What is known at a node.
pub struct Scope {
    /// The version of ONNX's own operators.
    pub opset: i64,
    /// The largest integer that the engine holds.
    pub(super) integer_limit: f64,
    pub(super) facts: Known,
    decisive: HashSet<String>,
    /// The tensors that a long sum reads, as they are or as the reals that they stand for.
    pub(super) summed: HashSet<String>,
}

impl Scope {
    /// Those of a tensor that has been made by now.
    pub fn of(&self, name: &str) -> &Facts {
        self.facts.get(name).unwrap_or(&Facts::UNKNOWN)
    }

    /// Those of one of a node's inputs.
    pub fn input(&self, node: &Node, index: usize) -> &Facts {
        self.of(node.input(index).unwrap_or_default())
    }

    /// The type of a node's first output.
    pub fn output_type(&self, node: &Node) -> Option<DType> {
        self.type_of(node, 0)
    }

    /// The type of any of a node's outputs.
    pub fn type_of(&self, node: &Node, output: usize) -> Option<DType> {
        output_type(node, output, self)
    }

    /// Whether the last bit of a node's result can later decide a rounding or a comparison.
    pub fn is_decisive(&self, node: &Node) -> bool {
        node.outputs.iter().any(|output| self.decisive.contains(output))
    }

    /// The integers of a type that the engine holds.
    pub(super) fn held(&self, dtype: DType) -> Range {
        // The least `int32` is held too, but not its negative.
        let least = -self.integer_limit - f64::from(u8::from(dtype == DType::I32));
        Range::of_type(dtype).and(Range::new(least, self.integer_limit))
    }
}

/// Goes backwards from each operator that jumps, or makes much of a small error, as far as a long sum.
fn find_decisive(graph: &Graph, decisive: &mut HashSet<String>) {
    for node in graph.nodes.iter().rev() {
        let is_float = node.int("to").and_then(dtype_of).is_some_and(DType::is_float);
        let jumps = jump(node, !is_float, false).is_some() && !matches!(&*node.kind, "Resize" | "Upsample");
        let magnifies = matches!(node.standard_kind(), "Log" | "Reciprocal" | "Sqrt" | "Sin" | "Cos" | "Tan");
        let is_control = node.subgraphs().next().is_some();
        if jumps
            || magnifies
            || is_control
            || !is_noisy(node) && node.outputs.iter().any(|output| decisive.contains(output))
        {
            let read = node.inputs.iter().enumerate().filter(|(index, _)| !ignores_values(node, *index));
            decisive.extend(read.map(|(_, input)| input.clone()));
        }
        if matches!(&*node.kind, "Div" | "Resize" | "Upsample") {
            decisive.extend(node.inputs.iter().skip(1).cloned());
        }
        for subgraph in node.subgraphs() {
            decisive.extend(subgraph.outputs.iter().map(|output| output.name.clone()));
            find_decisive(subgraph, decisive);
        }
    }
}

fn find_summed(graph: &Graph, summed: &mut HashSet<String>) {
    for node in graph.nodes.iter().rev() {
        let passes_on = node.kind == "DequantizeLinear" || !moved_inputs(node).is_empty();
        if is_noisy(node)
            || quantized::plain_kind(node).is_some()
            || passes_on && node.outputs.iter().any(|output| summed.contains(output))
        {
            summed.extend(node.inputs.iter().cloned());
        }
        node.subgraphs().for_each(|subgraph| find_summed(subgraph, summed));
    }
}

pub(super) struct Walk<E> {
    pub(super) scope: Scope,
    pub(super) checks: Checks,
    /// The places of the model's own inputs, whose checks need no probe.
    pub(super) inputs: HashMap<String, usize>,
    /// How many graphs have been entered, and how many of those not yet left.
    graphs: usize,
    pub(super) depth: usize,
    engine: PhantomData<E>,
}

impl<E: Engine> Walk<E> {
    pub(super) fn guard(graph: &mut Graph, opset: i64) -> Result<Checks> {
        let (mut decisive, mut summed) = (HashSet::new(), HashSet::new());
        find_summed(graph, &mut summed);
        find_decisive(graph, &mut decisive);
        let integer_limit = 2f64.powi(E::INTEGER_BITS as i32) - 1.0;
        let mut walk = Self {
            scope: Scope { opset, integer_limit, facts: Known::default(), decisive, summed },
            checks: Checks::default(),
            inputs: graph.inputs.iter().map(|input| input.name.clone()).zip(0..).collect(),
            graphs: 0,
            depth: 0,
            engine: PhantomData,
        };
        graph.inputs.iter().enumerate().for_each(|(index, input)| walk.learn_input(index, input));
        let mut editor = walk.enter(graph)?;
        if !editor.probes.is_empty() {
            let one = editor.weight(Tensor::of_integers(&[1], vec![1]));
            let probes = std::mem::take(&mut editor.probes);
            let each: Vec<_> = probes.iter().map(|probe| editor.op("Reshape", &[&probe.name, &one])).collect();
            editor.add(Node { inputs: each, ..Node::new("Concat", &[], "").with_int("axis", 0) });
            editor.finish_as(PROBES);
            graph.outputs.push(Value::new(PROBES, DType::F32, Some(&[probes.len() as i64])));
            walk.checks.reasons = probes.into_iter().map(|probe| probe.reason).collect();
        }
        Self::leave(graph, editor);
        Ok(walk.checks)
    }

    fn learn_input(&mut self, index: usize, input: &Value) {
        let (mut facts, name) = (Facts::of_type(input.dtype()), &input.name);
        if let Some(dtype) = facts.dtype.filter(|_| facts.is_integer()) {
            let held = self.scope.held(dtype);
            if !held.holds(facts.range) {
                let reason = format!("input {name:?} has an integer that needs more than {}", Self::integer_bits());
                self.checks.inputs.push(InputCheck { index, demand: Demand::Within(held), reason });
            }
            facts.range = held;
        }
        if facts.dtype == Some(DType::F32) && E::FLUSHES_SUBNORMALS && self.scope.decisive.contains(name) {
            let reason = format!("input {name:?} has values so small that {} takes them for 0", E::NAME);
            self.checks.inputs.push(InputCheck { index, demand: Demand::NoSubnormals, reason });
        }
        if facts.dtype == Some(DType::F64) && E::NARROWS_FLOAT64 {
            facts.doubt = Doubt::Rounded;
        }
        facts.emptied_by = 1 << index.min(63);
        self.scope.facts.insert(name.clone(), facts);
    }

    fn learn_weight(&mut self, name: &str, weight: &Tensor) {
        let mut facts = Facts::of_weight(weight);
        facts.doubt = self.doubt_of(weight, &facts);
        self.scope.facts.insert(name.into(), facts);
    }

    fn doubt_of(&self, constant: &Tensor, facts: &Facts) -> Doubt {
        match facts.dtype {
            Some(DType::F64) if E::NARROWS_FLOAT64 && !fits_float32(&constant.bytes()) => Doubt::Rounded,
            Some(dtype) if facts.is_integer() && !self.scope.held(dtype).holds(facts.range) => Doubt::Clamped,
            _ => Doubt::None,
        }
    }

    /// Guards a graph whose inputs are known. Its nodes are then the editor's, until [`Self::leave`].
    pub(super) fn enter(&mut self, graph: &mut Graph) -> Result<Editor> {
        let mut editor = Editor::new(self.graphs);
        self.graphs += 1;
        self.depth += 1;
        graph.weights.iter().for_each(|weight| self.learn_weight(&weight.name, weight));
        for node in std::mem::take(&mut graph.nodes) {
            editor.origin = format!(" for {}", node.label().replace('"', "'"));
            allowed::check(&node, &self.scope, E::NAME)?;
            match quantized::plain_kind(&node) {
                Some(kind) => self.visit_quantized(&node, kind, &mut editor)?,
                None => self.visit(node, &mut editor)?,
            }
        }
        editor.origin.clear();
        for output in &graph.outputs {
            self.settle_doubt(&output.name, &format!("the output {:?}", output.name), &mut editor)?;
        }
        self.depth -= 1;
        Ok(editor)
    }

    pub(super) fn leave(graph: &mut Graph, editor: Editor) {
        graph.nodes = editor.nodes;
        graph.weights.extend(editor.weights);
    }

    fn visit_quantized(&mut self, node: &Node, kind: &str, editor: &mut Editor) -> Result<()> {
        let (nodes, weights) = (editor.nodes.len(), editor.weights.len());
        quantized::write_out(node, kind, &self.scope, editor)?;
        editor.weights[weights..].iter().for_each(|weight| self.learn_weight(&weight.name, weight));
        editor.nodes.split_off(nodes).into_iter().try_for_each(|node| self.visit(node, editor))
    }

    fn visit(&mut self, node: Node, editor: &mut Editor) -> Result<()> {
        if let Some(flaw) = E::flaw(&node, &self.scope) {
            bail!(Unsupported, "the operator {} is not supported: {flaw}", node.label());
        }
        let doubt = self.check_operands(&node, editor)?;
        if node.subgraphs().next().is_some() {
            return self.visit_control(node, editor);
        }
        let mut results: Vec<_> = (0..node.outputs.len()).map(|output| self.result(&node, output)).collect();
        if let Some(first) = results.first_mut() {
            first.doubt = first.doubt.max(doubt);
            self.check_result(&node, first, editor)?;
        }
        let outputs = node.outputs.clone();
        E::rewrite(node, &self.scope, editor);
        for (name, facts) in outputs.into_iter().zip(results).filter(|(name, _)| !name.is_empty()) {
            self.scope.facts.insert(name, facts);
        }
        Ok(())
    }

    fn result(&self, node: &Node, output: usize) -> Facts {
        let (scope, mut facts) = (&self.scope, Facts::of_type(output_type(node, output, &self.scope)));
        let read = (0..node.inputs.len()).filter(|&index| node.input(index).is_some() && !ignores_values(node, index));
        let read: Vec<_> = read.map(|index| scope.input(node, index)).collect();
        facts.is_data = read.iter().any(|input| input.is_data);
        if output == 0 || node.standard_kind() == "Split" {
            facts.range = output_range(node, facts.dtype, scope);
        } else if node.standard_kind() == "DynamicQuantizeLinear" && facts.is_float() && read[0].range.is_finite() {
            facts.range = Range::new(0.0, read[0].range.magnitude().max(1.0));
        }
        facts.emptied_by = emptied_by(node, scope);
        facts.least_rank = match node.standard_kind() {
            "Transpose" => node.ints("perm").len(),
            "Add" | "Cast" | "Concat" | "DequantizeLinear" | "Div" | "Identity" | "Mul" | "QuantizeLinear" => {
                scope.input(node, 0).least_rank
            }
            _ => 0,
        };
        if matches!(node.standard_kind(), "Add" | "Mul" | "Sub") && scope.input(node, 1).scalar().is_some() {
            facts.shows_nan_of = node.input(0).map(String::from);
        }
        // A choice among exact values is exact, whatever made it.
        let moved = moved_inputs(node);
        let sources = if moved.is_empty() { read } else { moved.map(|index| scope.input(node, index)).collect() };
        let grade = sources.iter().map(|source| source.grade).max().unwrap_or(Grade::Exact);
        facts.grade = match grade {
            _ if is_noisy(node) && (facts.is_float() || node.kind.ends_with("Integer")) => Grade::Noisy,
            Grade::Noisy => Grade::Noisy,
            _ if !facts.is_float() || matches!(node.standard_kind(), "Ceil" | "Floor" | "Round" | "Sign") => {
                Grade::Exact
            }
            _ if !E::is_approximate(node, scope) && is_elementary(node) => grade.max(Grade::Elementary),
            _ if !E::is_approximate(node, scope) => grade,
            _ if matches!(facts.dtype, Some(DType::F16 | DType::BF16)) => Grade::Rough,
            _ => grade.max(Grade::Approximate),
        };
        facts.is_rounded =
            facts.is_float() && (!is_exact_in_any_precision(node) || sources.iter().any(|source| source.is_rounded));
        if let ("ConstantOfShape", Some(value)) = (node.standard_kind(), node.attribute("value")) {
            facts.doubt = value.tensor.as_ref().map_or(Doubt::None, |value| self.doubt_of(value, &facts));
        }
        if node.standard_kind() == "Identity" {
            facts.dims.clone_from(&scope.input(node, 0).dims);
            facts.constant.clone_from(&scope.input(node, 0).constant);
        }
        facts
    }
}
