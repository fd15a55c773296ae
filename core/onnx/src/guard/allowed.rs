//! Refuses a node that the differential tests do not exercise. They write the list, `allowed.txt`, which says how to read it.

use super::Scope;
use crate::proto::{Attribute, Node};
use infermux_sdk::{DType, Result, bail};
use std::collections::HashMap;
use std::sync::LazyLock;

/// One operator's lines, each with a key and the words that it allows.
#[derive(Default)]
struct Operator(HashMap<&'static str, &'static str>);

static OPERATORS: LazyLock<HashMap<&str, Operator>> = LazyLock::new(|| {
    let (mut operators, mut name) = (HashMap::<_, Operator>::new(), "");
    for line in include_str!("allowed.txt").lines().filter(|line| !line.starts_with('#')) {
        match line.trim_start().split_once(": ") {
            Some((key, words)) => drop(operators.entry(name).or_default().0.insert(key, words)),
            None => name = line,
        }
    }
    operators
});

pub(super) fn check(node: &Node, scope: &Scope, engine: &str) -> Result<()> {
    let name =
        if node.standard_kind().is_empty() { format!("{}.{}", node.domain, node.kind) } else { node.kind.clone() };
    let untested = match OPERATORS.get(&*name) {
        Some(operator) => operator.untested(node, scope),
        None => Some(name),
    };
    match untested {
        Some(what) => {
            bail!(Unsupported, "the operator {} is not supported: {engine} is not tested with {what}", node.label())
        }
        None => Ok(()),
    }
}

impl Operator {
    fn allows(&self, key: &str, matches: impl Fn(&str) -> bool) -> bool {
        self.0.get(key).is_some_and(|words| words.split(' ').any(matches))
    }

    /// The first thing about the node that is not listed.
    fn untested(&self, node: &Node, scope: &Scope) -> Option<String> {
        let has_opset = |run: &str| {
            let ends = run.split_once("..").and_then(|(first, last)| first.parse().ok().zip(last.parse().ok()));
            ends.is_some_and(|(first, last)| (first..=last).contains(&scope.opset))
        };
        if !node.standard_kind().is_empty() && !self.allows("opsets", has_opset) {
            return Some(format!("this operator in opset {}", scope.opset));
        }
        // OpenVINO crashes on some nodes that lack one.
        let mut needed = self.0.get("needs").into_iter().flat_map(|places| places.split(' ').flat_map(str::parse));
        if let Some(index) = needed.find(|&index| node.input(index).is_none()) {
            return Some(format!("its input {index} left out"));
        }
        let mut inputs = (0..node.inputs.len()).filter(|&index| node.input(index).is_some());
        // What a subgraph gives is checked where it is made.
        let mut outputs =
            (0..node.outputs.len()).filter(|&index| node.output(index).is_some() && node.subgraphs().next().is_none());
        (node.attributes.iter().find_map(|attribute| self.untested_attribute(node, attribute)))
            .or_else(|| inputs.find_map(|index| self.untested_type("input", index, scope.input(node, index).dtype)))
            .or_else(|| outputs.find_map(|index| self.untested_type("output", index, scope.type_of(node, index))))
    }

    fn untested_type(&self, side: &str, index: usize, dtype: Option<DType>) -> Option<String> {
        let dtype = dtype.map_or("an unknown type".into(), |dtype| dtype.to_string());
        let is_for_it = |key: &str| match key.strip_prefix(side).map(str::trim_start) {
            Some(place) if place.ends_with('+') => {
                place.trim_end_matches('+').parse().is_ok_and(|at: usize| at <= index)
            }
            Some(place) => place.parse() == Ok(index),
            None => false,
        };
        let is_listed = self.0.keys().any(|key| is_for_it(key) && self.allows(key, |word| word == dtype));
        (!is_listed).then(|| format!("{dtype} as its {side} {index}"))
    }

    fn untested_attribute(&self, node: &Node, attribute: &Attribute) -> Option<String> {
        let name = &*attribute.name;
        if !self.0.contains_key(name) {
            return Some(format!("its attribute {name}"));
        }
        // Engines differ on whether an empty list means none, or the default. They agree in reductions and shapes.
        if attribute.is_empty_list() && name != "shape" && !node.kind.starts_with("Reduce") {
            return Some(format!("{name}=[]"));
        }
        let lacks = |number: f64| {
            !self.allows(name, |word| match word {
                "<0" => number < 0.0,
                ">0" => number > 0.0,
                ">1" => number > 1.0,
                _ => word.parse() == Ok(number),
            })
        };
        let value = (attribute.numbers().find(|&number| lacks(number)).map(|number| (number as f32).to_string()))
            .or_else(|| {
                let texts = attribute.text.iter().chain(&attribute.texts).map(|text| String::from_utf8_lossy(text));
                let is_listed = |text: &str| self.allows(name, |word| word == "*" || word.trim_matches('"') == text);
                texts.map(String::from).find(|text| !is_listed(text))
            });
        value.map(|value| format!("{name}={value}"))
    }
}
