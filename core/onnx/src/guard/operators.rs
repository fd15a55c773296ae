//! The kinds of operator that the guard tells apart.

use super::facts::EMPTIED_WITHIN;
use super::{Grade, Scope};
use crate::proto::Node;
use infermux_sdk::DType;
use std::ops::Range;

/// The inputs whose elements an operator only moves, or picks among.
pub(super) fn moved_inputs(node: &Node) -> Range<usize> {
    match node.standard_kind() {
        "Concat" | "SequenceConstruct" => 0..node.inputs.len(),
        "Where" => 1..3,
        "SequenceInsert" => 0..2,
        "OneHot" => 2..3,
        "CenterCropPad" | "Compress" | "ConcatFromSequence" | "DepthToSpace" | "Dropout" | "Expand" | "Flatten"
        | "Gather" | "GatherElements" | "GatherND" | "Identity" | "Reshape" | "ReverseSequence" | "SequenceAt"
        | "SequenceErase" | "Slice" | "SpaceToDepth" | "Split" | "SplitToSequence" | "Squeeze" | "Tile"
        | "Transpose" | "Unsqueeze" => 0..1,
        _ => 0..0,
    }
}

/// Whether it reads only the shape or the type of this input.
pub(super) fn ignores_values(node: &Node, input: usize) -> bool {
    matches!(
        (node.standard_kind(), input),
        ("Shape" | "Size" | "EyeLike" | "SequenceLength" | "RandomNormalLike" | "RandomUniformLike", 0)
            | ("CastLike", 1)
    )
}

/// Whether each element of its result is one of its operands', a whole number near one, or that with another sign.
pub(super) fn is_exact_in_any_precision(node: &Node) -> bool {
    let is_scatter = node.standard_kind().starts_with("Scatter")
        && matches!(node.text("reduction"), None | Some("none" | "min" | "max"));
    is_scatter
        || !moved_inputs(node).is_empty()
        || node.subgraphs().next().is_some()
        || matches!(
            node.standard_kind(),
            "Abs"
                | "Cast"
                | "CastLike"
                | "Ceil"
                | "Clip"
                | "ConstantOfShape"
                | "EyeLike"
                | "Floor"
                | "GlobalMaxPool"
                | "Max"
                | "MaxPool"
                | "Min"
                | "Neg"
                | "Pad"
                | "ReduceMax"
                | "ReduceMin"
                | "Relu"
                | "Round"
                | "Sign"
                | "TopK"
                | "Trilu"
        )
}

/// Whether it is one step that IEEE 754 rounds, and that no optimiser can join with the step before it.
pub fn is_ieee_arithmetic(node: &Node, scope: &Scope) -> bool {
    let is_power_of_two =
        |index| scope.input(node, index).scalar().is_some_and(|value| value.abs().log2().fract() == 0.0);
    let follows_arithmetic = (0..node.inputs.len()).any(|index| scope.input(node, index).is_rounded);
    match node.standard_kind() {
        "Mul" | "Div" if is_power_of_two(1) => true,
        "Add" | "Sub" | "Mul" => !follows_arithmetic,
        _ => is_exact_in_any_precision(node),
    }
}

/// What could leave its result with no elements. A network's own layers are taken to have some.
pub(super) fn emptied_by(node: &Node, scope: &Scope) -> u64 {
    let of = |index| Some(scope.input(node, index)).filter(|it| it.grade != Grade::Noisy).map_or(0, |it| it.emptied_by);
    match node.standard_kind() {
        "Compress" | "NonZero" | "Range" | "Slice" if scope.input(node, 0).grade != Grade::Noisy => EMPTIED_WITHIN,
        // A table of positions is sliced to the length of an input.
        "Gather" => of(0) | of(1) & !EMPTIED_WITHIN,
        "Resize" | "Reshape" | "Expand" | "Shape" => of(0),
        _ => (0..node.inputs.len()).map(of).fold(0, |all, bits| all | bits),
    }
}

/// Whether engines work it out by a series.
pub(super) fn is_elementary(node: &Node) -> bool {
    const KINDS: &str = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Elu Erf Exp Gelu Log LogSoftmax ReduceLogSum \
        ReduceLogSumExp Sigmoid Sin Sinh Softmax Softplus Tan Tanh";
    KINDS.split(' ').any(|kind| kind == node.standard_kind())
}

/// Whether it adds up many products, in an order of the engine's own.
pub fn is_noisy(node: &Node) -> bool {
    matches!(
        &*node.kind,
        "Attention"
            | "Conv"
            | "ConvTranspose"
            | "DFT"
            | "DynamicQuantizeLSTM"
            | "Einsum"
            | "FusedConv"
            | "FusedGemm"
            | "FusedMatMul"
            | "GRU"
            | "Gemm"
            | "GroupQueryAttention"
            | "LSTM"
            | "MatMul"
            | "MatMulNBits"
            | "MultiHeadAttention"
            | "RNN"
            | "STFT"
            | "MatMulInteger"
            | "ConvInteger"
    )
}

/// Whether it rounds long sums of `float16`, on which engines differ by far more than they do on `float32`.
pub fn rounds_sums_of_float16(node: &Node, scope: &Scope) -> bool {
    let to_integer = scope.output_type(node).is_some_and(|dtype| !dtype.is_float());
    let rounds =
        node.kind == "Mod" || matches!(jump(node, to_integer, false), Some(Jump::AtWholeNumbers | Jump::AtHalves));
    let is_such =
        |index| (scope.input(node, index).dtype, scope.input(node, index).grade) == (Some(DType::F16), Grade::Noisy);
    rounds && (is_such(0) || node.kind == "Mod" && is_such(1))
}

/// Whether it may reduce over no axes, and must then still take each element's size, square or logarithm.
pub fn may_skip_a_reductions_steps(node: &Node, scope: &Scope) -> bool {
    matches!(node.standard_kind(), "ReduceL1" | "ReduceL2" | "ReduceLogSum" | "ReduceLogSumExp" | "ReduceSumSquare")
        && node.int("noop_with_empty_axes").is_some_and(|noop| noop != 0)
        && scope.input(node, 1).constant.as_ref().is_none_or(Vec::is_empty)
}

/// For an operator whose integer result can outgrow its operands: which inputs those are.
pub(super) fn growing_operands(node: &Node) -> Option<Vec<usize>> {
    Some(match node.standard_kind() {
        "Add" | "Div" | "Einsum" | "Gemm" | "MatMul" | "Mul" | "PRelu" | "Pow" | "Sub" | "Sum" => {
            (0..node.inputs.len()).collect()
        }
        "Abs" | "CumSum" | "Neg" | "ReduceL1" | "ReduceProd" | "ReduceSum" | "ReduceSumSquare" => vec![0],
        "ScatterElements" | "ScatterND" if matches!(node.text("reduction"), Some("add" | "mul")) => vec![0, 2],
        _ => return None,
    })
}

/// Where an operator's result jumps, so that the last bit of an operand can decide it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Jump {
    AtWholeNumbers,
    AtHalves,
    AtZero,
    /// Where its two operands are equal.
    AtEquality,
    /// Somewhere that no probe looks for.
    Elsewhere,
}

/// `to_integer` and `to_bool` say what it gives.
pub(super) fn jump(node: &Node, to_integer: bool, to_bool: bool) -> Option<Jump> {
    Some(match node.standard_kind() {
        "Floor" | "Ceil" => Jump::AtWholeNumbers,
        "Cast" | "CastLike" if to_integer => Jump::AtWholeNumbers,
        "Cast" | "CastLike" if to_bool => Jump::AtZero,
        "Round" => Jump::AtHalves,
        "Sign" | "NonZero" => Jump::AtZero,
        "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" => Jump::AtEquality,
        "ArgMax"
        | "ArgMin"
        | "DynamicQuantizeLinear"
        | "Hardmax"
        | "Mod"
        | "QuantizeLinear"
        | "Range"
        | "Resize"
        | "Shrink"
        | "ThresholdedRelu"
        | "TopK"
        | "Upsample" => Jump::Elsewhere,
        _ => return None,
    })
}

/// Whether the padding that `auto_pad` works out can be so far below 0 that some of it falls before the first window.
pub fn skips_at_the_start(node: &Node) -> bool {
    let has_gaps = node.ints("kernel_shape").iter().zip(node.ints("strides")).any(|(size, step)| step - size >= 2);
    has_gaps && node.text("auto_pad").is_some_and(|how| how.starts_with("SAME"))
}
