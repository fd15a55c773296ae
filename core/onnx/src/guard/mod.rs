//! Keeps an engine from answering wrongly: it follows every value through the whole graph, and refuses by name what the
//! engine would get wrong.
//!
//! An engine gets only the operators, types and attributes that the differential tests exercise, which `allowed.txt`
//! lists. Even then, engines hold integers and `float64` in fewer bits, lose NaN, and do not round as ONNX says. Each
//! describes itself as an [`Engine`]. From each tensor's type and the range that it can have, the guard does the least
//! that is enough. A *probe* is a few added nodes that test a tensor's values in each request.
//!
//! | where | it does |
//! |---|---|
//! | the range shows that nothing can go wrong | nothing, as for most of a real model |
//! | the engine has a way round | rewrites the node |
//! | only the values can tell | adds a probe, or checks an input; either refuses the request |
//! | it is always wrong | refuses the model |

mod allowed;
mod checks;
mod editor;
mod facts;
mod known;
mod operators;
mod quantized;
mod ranges;
pub mod resize;
mod rules;
mod subgraphs;
mod types;
mod walk;

pub use checks::Checks;
pub use editor::Editor;
pub use facts::{Facts, Grade, Range};
pub use operators::{
    is_ieee_arithmetic, is_noisy, may_skip_a_reductions_steps, rounds_sums_of_float16, skips_at_the_start,
};
pub use walk::Scope;

use crate::proto::{Model, Node};
use infermux_sdk::{DType, Result};

/// The name of the output that a guarded model gains after its own, if it has probes.
pub const PROBES: &str = "#probes";

/// What an operator needs of its floating-point operands, if the engine is to be right.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Nothing.
    Anything,
    /// No NaN.
    Numbers,
    /// Numbers from the first to the second.
    Within(f32, f32),
    /// NaN, or numbers no further from 0 than this.
    NoLarger(f32),
}

impl Need {
    /// No NaN, and no infinity.
    pub const FINITE: Self = Self::Within(f32::MIN, f32::MAX);
    /// A size at which a sum of products cannot overflow. Where one does, its order decides what comes of that.
    pub const MODERATE: f32 = 1e15;
}

/// How an engine differs from ONNX.
pub trait Engine {
    /// For messages.
    const NAME: &str;
    /// It holds every integer up to 2 to this power exactly, whatever the type.
    const INTEGER_BITS: u32;
    /// Whether an integer beyond those becomes the nearest that it holds, and does not lose its high bits.
    const CLAMPS_INTEGERS: bool;
    /// Whether it computes `float64` in `float32`.
    const NARROWS_FLOAT64: bool;
    /// Whether it takes the floats that are nearest to 0 for 0.
    const FLUSHES_SUBNORMALS: bool;
    /// Whether it fails for an index that is out of range, or an integer divisor of 0, and makes up no answer.
    const CHECKS_OPERANDS: bool;

    /// Why it is wrong for this node, whatever the values.
    fn flaw(node: &Node, scope: &Scope) -> Option<&'static str>;

    /// What it needs of one of a node's floating-point inputs.
    fn need(node: &Node, input: usize, scope: &Scope) -> Need;

    /// Whether its result may differ in the last bits from the one that other engines agree on.
    fn is_approximate(node: &Node, scope: &Scope) -> bool;

    /// Whether this node ends the process for an operand that has no elements.
    fn crashes_on_empty(_node: &Node) -> bool {
        false
    }

    /// Whether its sums, differences and products of this type wrap, as ONNX Runtime's do.
    fn wraps(dtype: DType) -> bool;

    /// Adds the node to the graph, or others that it gets right in its place. It may add probes of its own.
    fn rewrite(node: Node, scope: &Scope, editor: &mut Editor);
}

/// Guards a model from [`Model::load`], or refuses it. Each request must then pass the checks.
pub fn guard<E: Engine>(model: &mut Model) -> Result<Checks> {
    let opset = model.opset();
    walk::Walk::<E>::guard(model.graph.get_or_insert_default(), opset)
}
