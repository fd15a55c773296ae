//! Rewrites a model into fewer forms, with the same answers: no functions, nodes in order, and every constant a dense weight.

use crate::graph::is_standard;
use crate::proto::{Attribute, Function, Graph, Model, Node, Tensor};
use infermux_sdk::{Result, bail};
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// A function that calls itself, or each of many that call the next twice, would never be written out.
const MAX_CALLS: usize = 100_000;
const MAX_DEPTH: usize = 32;

impl Model {
    /// Reads a file with all its weights, in the form that [`guard`](crate::guard) takes.
    pub fn load(path: &Path) -> Result<Self> {
        let mut model = Self::read(path)?;
        model.read_external_weights(path)?;
        let functions = std::mem::take(&mut model.functions);
        // ONNX Runtime would run its own operator of that name, if it has one.
        if let Some(function) = functions.iter().find(|function| is_standard(&function.domain)) {
            bail!(Unsupported, "it defines the function {} in ONNX's own domain", function.name);
        }
        // Engines differ on a domain that is imported twice. ONNX Runtime takes the model's last import.
        let imports = std::mem::take(&mut model.opsets).into_iter().rev();
        for mut opset in imports.chain(functions.iter().flat_map(|function| function.opsets.clone())) {
            if is_standard(&opset.domain) {
                opset.domain.clear();
            }
            if model.opsets.iter().all(|known| known.domain != opset.domain) {
                model.opsets.push(opset);
            }
        }
        // Before version 4, each weight must be an input too.
        model.ir_version = model.ir_version.max(4);
        let functions =
            functions.iter().rev().map(|it| ([&it.domain, &it.name, &it.overload].map(String::clone), it)).collect();
        Inliner { functions, calls: 0 }.simplify(model.graph.get_or_insert_default(), 0)?;
        Ok(model)
    }
}

struct Inliner<'a> {
    /// By domain, name and overload.
    functions: HashMap<[String; 3], &'a Function>,
    calls: usize,
}

/// The value of a `Constant`, unless it is text.
fn constant(attribute: &Attribute) -> Result<Option<Tensor>> {
    Ok(match &*attribute.name {
        "value" => attribute.tensor.as_deref().cloned(),
        "sparse_value" => attribute.sparse_tensor.as_ref().map(|sparse| sparse.to_dense()).transpose()?,
        "value_float" => Some(Tensor::of_floats(&[], vec![attribute.float.unwrap_or(0.0)])),
        "value_floats" => Some(Tensor::of_floats(&[attribute.floats.len() as i64], attribute.floats.clone())),
        "value_int" => Some(Tensor::of_integers(&[], vec![attribute.int.unwrap_or(0)])),
        "value_ints" => Some(Tensor::of_integers(&[attribute.ints.len() as i64], attribute.ints.clone())),
        _ => None,
    })
}

impl Inliner<'_> {
    fn simplify(&mut self, graph: &mut Graph, depth: usize) -> Result<()> {
        for sparse in std::mem::take(&mut graph.sparse_weights) {
            graph.weights.push(sparse.to_dense()?);
        }
        if depth == 0 {
            let weights: HashSet<_> = graph.weights.iter().map(|weight| &weight.name).collect();
            graph.inputs.retain(|input| !weights.contains(&input.name));
        }
        let outputs = graph.outputs.iter().map(|output| output.name.clone()).collect();
        std::mem::take(&mut graph.nodes).into_iter().try_for_each(|node| self.add(graph, &outputs, node, depth))?;
        crate::order::sort(&mut graph.nodes);
        Ok(())
    }

    fn add(&mut self, graph: &mut Graph, outputs: &HashSet<String>, mut node: Node, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH || self.calls > MAX_CALLS {
            bail!(
                Unsupported,
                "its functions and subgraphs nest too deeply, or are called too often, at {}",
                node.label()
            );
        }
        if is_standard(&node.domain) {
            node.domain.clear();
        }
        if let Some(&function) = self.functions.get(&[&node.domain, &node.kind, &node.overload].map(String::clone)) {
            self.calls += 1;
            let mut body = function.nodes.clone();
            Call { node: &node, function, number: self.calls }.bind(&mut body);
            return body.into_iter().try_for_each(|node| self.add(graph, outputs, node, depth + 1));
        }
        if let ("Constant", [attribute], [output]) = (node.standard_kind(), &node.attributes[..], &node.outputs[..])
            && let Some(value) = constant(attribute)?
        {
            // Not every engine lets a weight be an output.
            let is_output = outputs.contains(output);
            let name = if is_output { format!("{output}#value") } else { output.clone() };
            graph.nodes.extend(is_output.then(|| Node::new("Identity", &[&name], output)));
            graph.weights.push(Tensor { name, ..value });
            return Ok(());
        }
        node.subgraphs_mut().try_for_each(|subgraph| self.simplify(subgraph, depth + 1))?;
        graph.nodes.push(node);
        Ok(())
    }
}

struct Call<'a> {
    node: &'a Node,
    function: &'a Function,
    number: usize,
}

impl Call<'_> {
    fn rename(&self, name: &mut String) {
        let place = |formal: &[String]| formal.iter().position(|formal| formal == name);
        let output = place(&self.function.outputs).and_then(|at| self.node.outputs.get(at)).filter(|it| !it.is_empty());
        *name = match (place(&self.function.inputs), output) {
            _ if name.is_empty() => return,
            (Some(at), _) => self.node.inputs.get(at).cloned().unwrap_or_default(),
            (None, Some(output)) => output.clone(),
            (None, None) => format!("{}#{}/{name}", self.function.name, self.number),
        };
    }

    /// Gives the function's nodes the names and the attributes of this call.
    fn bind(&self, nodes: &mut [Node]) {
        for node in nodes {
            node.inputs.iter_mut().chain(&mut node.outputs).for_each(|name| self.rename(name));
            node.name.clear();
            for graph in node.subgraphs_mut() {
                let values = graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.values);
                let weights = graph.weights.iter_mut().map(|weight| &mut weight.name);
                values.map(|value| &mut value.name).chain(weights).for_each(|name| self.rename(name));
                self.bind(&mut graph.nodes);
            }
            node.attributes.retain_mut(|own| {
                let mut given = self.node.attributes.iter().chain(&self.function.defaults);
                match given.find(|given| given.name == own.reference) {
                    _ if own.reference.is_empty() => return true,
                    Some(given) => *own = Attribute { name: own.name.clone(), ..given.clone() },
                    None => return false,
                }
                true
            });
        }
    }
}
