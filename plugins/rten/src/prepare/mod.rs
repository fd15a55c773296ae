//! Turns an ONNX file into one that rten answers rightly, or refuses it by name.

mod byte_products;
mod flaws;
mod missing;
mod rewrites;
mod widening;

use infermux_onnx::guard::{Checks, Editor, Engine, Need, Scope, guard};
use infermux_onnx::proto::{Model, Node};
use infermux_sdk::{DType, Result, Signature, bail};
use std::path::Path;

struct Rten;

impl Engine for Rten {
    const NAME: &str = "rten";
    const INTEGER_BITS: u32 = 31;
    const CLAMPS_INTEGERS: bool = true;
    const NARROWS_FLOAT64: bool = true;
    const FLUSHES_SUBNORMALS: bool = false;
    const CHECKS_OPERANDS: bool = true;

    fn flaw(node: &Node, scope: &Scope) -> Option<&'static str> {
        flaws::flaw(node, scope)
    }

    fn need(node: &Node, input: usize, scope: &Scope) -> Need {
        flaws::need(node, input, scope)
    }

    fn is_approximate(node: &Node, _scope: &Scope) -> bool {
        flaws::is_approximate(node)
    }

    fn wraps(dtype: DType) -> bool {
        dtype == DType::I32
    }

    fn rewrite(node: Node, scope: &Scope, editor: &mut Editor) {
        rewrites::rewrite(node, scope, editor);
    }
}

/// The model for rten, and what each request must pass.
pub(crate) fn prepare(path: &Path, signature: &Signature) -> Result<(Model, Checks)> {
    if let Some(spec) = signature.inputs.iter().chain(&signature.outputs).find(|spec| spec.dtype() == DType::String) {
        bail!(Unsupported, "{:?} is {}, which rten does not support", spec.name(), spec.dtype());
    }
    let mut model = Model::load(path)?;
    let checks = guard::<Rten>(&mut model)?;
    widening::widen_types(&mut model)?;
    // rten's errors give only a node's name, which is often empty, so the operator goes into it.
    model.graph.get_or_insert_default().each_graph(&mut |graph| {
        graph.nodes.iter_mut().for_each(|node| node.name = node.label().replace('"', "'"));
    });
    Ok((model, checks))
}
