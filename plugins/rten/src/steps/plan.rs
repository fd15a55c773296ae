//! Lists a model's operators as steps. The nodes of its subgraphs move into the main graph, where rten can run each alone.

use super::sizes;
use infermux_onnx::proto::{Graph, Model, Node, Value};
use infermux_sdk::{Result, bail, error};
use std::collections::{HashMap, HashSet};
use std::mem::take;

/// rten plans a whole run by recursion, one call deep for each operator in a chain, on a stack of 2 MiB.
const LONGEST_CHAIN: usize = 2000;

pub(crate) struct Plan {
    /// Every value of every graph. Steps refer to them by index.
    pub(super) places: Vec<Place>,
    pub(super) main: Block,
    /// Whether the inputs' shapes decide every size, and rten can plan it whole.
    pub(super) may_run_whole: bool,
}

pub(super) struct Place {
    pub(super) name: String,
    pub(super) constant_shape: Option<Vec<usize>>,
}

/// A graph or a subgraph.
pub(super) struct Block {
    pub(super) inputs: Vec<usize>,
    pub(super) steps: Vec<Step>,
    pub(super) outputs: Vec<usize>,
    /// The places from this one on are its own, and earlier ones belong to the graphs around it.
    pub(super) first_place: usize,
}

pub(super) struct Step {
    /// Its operator, name and plain attributes.
    pub(super) node: Node,
    pub(super) inputs: Vec<Option<usize>>,
    pub(super) outputs: Vec<Option<usize>>,
    /// The body of a `Loop`, or the branches of an `If`, with `then_branch` first.
    pub(super) bodies: Vec<Block>,
    /// The places of its block that nothing reads after it.
    pub(super) last_uses: Vec<usize>,
}

impl Plan {
    /// Leaves `model` with one graph. The plan takes and gives the values of these names.
    pub(crate) fn take_from(model: &mut Model, inputs: &[&str], outputs: &[&str]) -> Result<Self> {
        let mut graph = model.graph.take().unwrap_or_default();
        let mut planner = Planner::default();
        // rten would hold a value to its declaration whenever a step reads it.
        let plain = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| undeclared(name)));
        (graph.inputs, graph.outputs) = (plain(inputs), plain(outputs));
        let main = planner.block(graph)?;
        let Planner { places, mut flat, .. } = planner;
        // This makes rten know every place, even one that no node of its own reads or writes.
        flat.outputs = places.iter().map(|place| undeclared(&place.name)).collect();
        flat.inputs = plain(inputs);
        model.graph = Some(flat);
        Ok(Self { may_run_whole: may_run_whole(&main, places.len()), places, main })
    }
}

fn undeclared(name: &str) -> Value {
    Value { name: name.into(), declared: None }
}

#[derive(Default)]
struct Planner {
    places: Vec<Place>,
    /// The names of each graph that the planner is in, outermost first.
    scopes: Vec<HashMap<String, usize>>,
    flat: Graph,
}

impl Planner {
    /// Subgraphs may use one name for different values, so theirs are replaced.
    fn define(&mut self, name: &mut String, constant_shape: Option<Vec<usize>>) -> usize {
        let place = self.places.len();
        self.scopes.last_mut().expect("a block has begun").insert(name.clone(), place);
        if self.scopes.len() > 1 {
            *name = format!("{name}#{place}#");
        }
        self.places.push(Place { name: name.clone(), constant_shape });
        place
    }

    fn find(&self, name: &mut String) -> Result<usize> {
        let place = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        let &place = place.ok_or_else(|| error!(Unsupported, "{name:?} is used before anything computes it"))?;
        name.clone_from(&self.places[place].name);
        Ok(place)
    }

    fn block(&mut self, mut graph: Graph) -> Result<Block> {
        let first_place = self.places.len();
        self.scopes.push(HashMap::new());
        let inputs = graph.inputs.iter_mut().map(|input| self.define(&mut input.name, None)).collect();
        for mut weight in graph.weights {
            self.define(&mut weight.name, Some(weight.dims.iter().map(|&size| size as usize).collect()));
            self.flat.weights.push(weight);
        }
        let steps = graph.nodes.into_iter().map(|node| self.step(node)).collect::<Result<_>>()?;
        let outputs = graph.outputs.iter_mut().map(|output| self.find(&mut output.name)).collect::<Result<_>>()?;
        self.scopes.pop();
        let mut block = Block { inputs, steps, outputs, first_place };
        block.find_last_uses();
        Ok(block)
    }

    fn step(&mut self, mut node: Node) -> Result<Step> {
        let given = |name: &mut String| (!name.is_empty()).then(|| self.find(name)).transpose();
        let inputs = node.inputs.iter_mut().map(given).collect::<Result<_>>()?;
        let names: &[&str] = match node.standard_kind() {
            "If" => &["then_branch", "else_branch"],
            "Loop" => &["body"],
            _ => &[],
        };
        let mut bodies = Vec::new();
        for name in names {
            let attribute = node.attributes.iter_mut().find(|attribute| attribute.name == *name);
            let Some(body) = attribute.and_then(|attribute| attribute.graph.take()) else {
                bail!(Unsupported, "{} has no {name}", node.name)
            };
            bodies.push(self.block(*body)?);
        }
        let outputs = node.outputs.iter_mut().map(|name| (!name.is_empty()).then(|| self.define(name, None))).collect();
        if bodies.is_empty() {
            self.flat.nodes.push(node.clone());
        }
        // A tensor would keep the whole file in memory.
        node.attributes.retain(|attribute| attribute.tensor.is_none() && attribute.graph.is_none());
        (node.inputs, node.outputs) = Default::default();
        Ok(Step { node, inputs, outputs, bodies, last_uses: Vec::new() })
    }
}

impl Step {
    /// Visits each place that it reads, or that anything in its bodies does.
    fn each_read(&self, visit: &mut dyn FnMut(usize)) {
        self.inputs.iter().flatten().copied().for_each(&mut *visit);
        for body in &self.bodies {
            body.outputs.iter().copied().for_each(&mut *visit);
            body.steps.iter().for_each(|step| step.each_read(visit));
        }
    }
}

impl Block {
    /// It also drops the steps whose results nothing needs.
    fn find_last_uses(&mut self) {
        let mut needed: HashSet<_> = self.outputs.iter().copied().collect();
        for mut step in take(&mut self.steps).into_iter().rev() {
            if step.outputs.iter().flatten().any(|place| needed.contains(place)) {
                let mut last_uses = Vec::new();
                let mut note =
                    |place| last_uses.extend((needed.insert(place) && place >= self.first_place).then_some(place));
                step.outputs.iter().flatten().copied().for_each(&mut note);
                step.each_read(&mut note);
                step.last_uses = last_uses;
                self.steps.push(step);
            }
        }
        self.steps.reverse();
    }
}

fn may_run_whole(main: &Block, places: usize) -> bool {
    let (mut varies, mut chains) = (vec![false; places], vec![0; places]);
    main.inputs.iter().for_each(|&place| varies[place] = true);
    main.steps.iter().all(|step| {
        let varying = || (0..step.inputs.len()).filter(|&index| step.inputs[index].is_some_and(|place| varies[place]));
        let has_fixed_size = !varying().any(|index| sizes::decides_size(&step.node, index));
        let result_varies = varying().next().is_some() && !matches!(&*step.node.kind, "Shape" | "Size");
        let chain = 1 + step.inputs.iter().flatten().map(|&place| chains[place]).max().unwrap_or(0);
        step.outputs.iter().flatten().for_each(|&place| (varies[place], chains[place]) = (result_varies, chain));
        has_fixed_size && step.bodies.is_empty() && chain <= LONGEST_CHAIN
    })
}
