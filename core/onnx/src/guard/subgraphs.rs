//! Guards the subgraphs of `If`, `Loop` and `Scan`, and brings their probes out as one more result.

use super::editor::Probe;
use super::walk::Walk;
use super::{Editor, Engine, Facts, Grade};
use crate::proto::{Graph, Node, Value};
use infermux_sdk::{DType, Result, bail};

const MAX_REASONS: usize = 3;

/// Where a value that is carried from turn to turn goes in each list.
struct Places {
    input: usize,
    body_output: usize,
    output: usize,
}

impl Places {
    /// After those that the node has.
    fn of_next_carried(node: &Node) -> Option<Self> {
        let count = node.inputs.len();
        match node.standard_kind() {
            "Loop" => Some(Self { input: count, body_output: count.checked_sub(1)?, output: count.checked_sub(2)? }),
            "Scan" => {
                let states = count.checked_sub(node.int("num_scan_inputs")? as usize)?;
                Some(Self { input: states, body_output: states, output: states })
            }
            _ => None,
        }
    }
}

fn insert<T>(list: &mut Vec<T>, at: usize, item: T) {
    list.insert(at.min(list.len()), item);
}

impl<E: Engine> Walk<E> {
    /// A value that a loop carries may become anything that the engine holds, and as rough as any in the body.
    fn learn_body_inputs(&mut self, node: &Node, body: &Graph) {
        let is_rough =
            body.nodes.iter().any(|inner| inner.subgraphs().next().is_some() || E::is_approximate(inner, &self.scope));
        for (index, input) in body.inputs.iter().enumerate() {
            let given = self.scope.input(node, index);
            let mut facts = Facts::of_type(input.dtype().or(given.dtype));
            facts.grade = given.grade.max(if is_rough && facts.is_float() { Grade::Approximate } else { Grade::Exact });
            if let Some(dtype) = facts.dtype.filter(|&dtype| facts.is_integer() && !E::wraps(dtype)) {
                facts.range = self.scope.held(dtype).or(given.range.and(facts.range));
            }
            facts.emptied_by = given.emptied_by;
            self.scope.facts.insert(input.name.clone(), facts);
        }
    }

    /// Returns the facts of its outputs too. What it has made sure of does not hold outside, since it may not run.
    fn visit_subgraph(&mut self, node: &Node, subgraph: &mut Graph) -> Result<(Editor, Vec<Facts>)> {
        self.scope.facts.enter_subgraph();
        self.learn_body_inputs(node, subgraph);
        let editor = self.enter(subgraph)?;
        let facts = subgraph.outputs.iter().map(|output| self.scope.of(&output.name).clone()).collect();
        self.scope.facts.leave_subgraph();
        Ok((editor, facts))
    }

    pub(super) fn visit_control(&mut self, mut node: Node, editor: &mut Editor) -> Result<()> {
        let mut attributes = std::mem::take(&mut node.attributes);
        let mut graphs: Vec<_> = attributes.iter_mut().filter_map(|attribute| attribute.graph.as_deref_mut()).collect();
        let visited = graphs.iter_mut().map(|graph| self.visit_subgraph(&node, graph)).collect::<Result<Vec<_>>>()?;
        node.attributes = attributes;

        // A loop's first output is its condition, and with no turn it gives its inputs back.
        let is_loop = node.standard_kind() == "Loop";
        for (index, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let given = node.input(index + 2 * usize::from(is_loop)).filter(|_| node.standard_kind() != "If");
            let inner = visited.iter().filter_map(|(_, results)| results.get(index + usize::from(is_loop)));
            let join = |a: Facts, b: &Facts| Facts {
                dtype: a.dtype.or(b.dtype),
                range: a.range.or(b.range),
                grade: a.grade.max(b.grade),
                is_rounded: a.is_rounded || b.is_rounded,
                emptied_by: a.emptied_by | b.emptied_by,
                ..a
            };
            let mut each = inner.chain(given.map(|given| self.scope.of(given)));
            let first = each.next().map_or(Facts::UNKNOWN, |first| Facts {
                dims: None,
                constant: None,
                least_rank: 0,
                shows_nan_of: None,
                is_data: true,
                ..first.clone()
            });
            self.scope.facts.insert(name.clone(), each.fold(first, join));
        }

        let mut editors: Vec<_> = visited.into_iter().map(|(editor, _)| editor).collect();
        let mut reasons: Vec<_> = editors.iter().flat_map(|it| &it.probes).map(|probe| probe.reason.clone()).collect();
        reasons.dedup();
        if !reasons.is_empty() {
            let others = if reasons.len() > MAX_REASONS { ", or another such check fails" } else { "" };
            reasons.truncate(MAX_REASONS);
            let reason = format!("in {}, {}{others}", node.label(), reasons.join(", or "));
            let name = bring_out(&mut node, &mut editors, editor, self.scope.opset, &reason)?;
            editor.probes.push(Probe { name, reason });
        }
        node.subgraphs_mut().zip(editors).for_each(|(graph, editor)| Self::leave(graph, editor));
        E::rewrite(node, &self.scope, editor);
        Ok(())
    }
}

/// Gives the node one more output, the sum of its subgraphs' probes, and returns its name.
fn bring_out(node: &mut Node, inner: &mut [Editor], outer: &mut Editor, opset: i64, reason: &str) -> Result<String> {
    let (name, scalar) = (outer.name(), |name: &str| Value::new(name, DType::F32, Some(&[])));
    match Places::of_next_carried(node).filter(|_| node.kind == "Loop" || opset >= 9) {
        Some(places) => {
            let so_far = inner[0].name();
            let sum = inner[0].sum_of_probes(&so_far);
            for body in node.subgraphs_mut() {
                insert(&mut body.inputs, places.input, scalar(&so_far));
                insert(&mut body.outputs, places.body_output, scalar(&sum));
            }
            insert(&mut node.inputs, places.input, outer.float(0.0));
            insert(&mut node.outputs, places.output, name.clone());
        }
        None if node.standard_kind() == "If" => {
            for (branch, editor) in node.subgraphs_mut().zip(inner) {
                let zero = editor.float(0.0);
                branch.outputs.push(scalar(&editor.sum_of_probes(&zero)));
            }
            node.outputs.push(name.clone());
        }
        None => bail!(Unsupported, "a Scan before opset 9 cannot be checked for this: {reason}"),
    }
    Ok(name)
}
