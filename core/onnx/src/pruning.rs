//! Cuts a model down to some of its outputs.

use crate::order::reads;
use crate::proto::Model;
use infermux_sdk::{Result, bail, text};
use std::collections::{HashMap, HashSet};

impl Model {
    /// Keeps these outputs, in this order, and the nodes and weights that they need. The inputs stay as they are.
    pub fn keep_outputs(&mut self, names: &[String]) -> Result<()> {
        let graph = self.graph.get_or_insert_default();
        let find = |name: &String| match graph.outputs.iter().find(|output| output.name == *name) {
            Some(output) => Ok(output.clone()),
            None => {
                let known = text::list(graph.outputs.iter().map(|output| format!("{:?}", output.name)));
                bail!(BadConfig, "it has no output {name:?}; it has {known}")
            }
        };
        graph.outputs = names.iter().map(find).collect::<Result<_>>()?;

        let writers = graph.nodes.iter().flat_map(|node| node.outputs.iter().map(move |name| (name.as_str(), node)));
        let writers: HashMap<_, _> = writers.collect();
        let (mut needed, mut open) = (HashSet::new(), Vec::from_iter(names.iter().map(String::as_str)));
        while let Some(name) = open.pop() {
            if !name.is_empty() && needed.insert(name.to_owned()) {
                open.extend(writers.get(name).into_iter().flat_map(|node| reads(node)));
            }
        }
        // A weight that is an input too would otherwise become one that a request must give.
        needed.extend(graph.inputs.iter().map(|input| input.name.clone()));
        graph.nodes.retain(|node| node.outputs.iter().any(|name| needed.contains(name)));
        graph.weights.retain(|weight| needed.contains(&weight.name));
        graph.values.retain(|value| needed.contains(&value.name));
        Ok(())
    }
}
