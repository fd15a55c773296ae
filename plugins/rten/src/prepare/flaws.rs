//! What rten accepts but answers wrongly, and has no way round.

use super::byte_products::{has_known_types, may_saturate};
use super::rewrites::{lower_pads, pads_at_the_start};
use infermux_onnx::guard::{Grade, Need, Scope, is_noisy, may_skip_a_reductions_steps, skips_at_the_start};
use infermux_onnx::proto::Node;
use infermux_sdk::DType;

pub(super) fn flaw(node: &Node, scope: &Scope) -> Option<&'static str> {
    let has_input = |index| node.input(index).is_some();
    let quantizes_widely = || !matches!(scope.output_type(node), Some(DType::I8 | DType::U8));
    Some(match node.standard_kind() {
        "Resize" if node.text("mode") == Some("cubic") => "rten would interpolate linearly, not cubically",
        "NonMaxSuppression" => "rten is wrong for more than one class or batch",
        "GRU" | "LSTM" | "RNN" if has_input(4) => "rten would ignore sequence_lens",
        "GRU" if node.int("linear_before_reset").unwrap_or(0) == 0 => "rten needs linear_before_reset=1",
        "ScatterElements" | "ScatterND"
            if scope.input(node, 0).dtype == Some(DType::Bool) && node.text("reduction") == Some("add") =>
        {
            "rten would add booleans as numbers"
        }
        "Celu" if node.float("alpha").is_some_and(|alpha| alpha < 0.0) => "rten does not support a negative alpha",
        "Erf" if scope.input(node, 0).grade != Grade::Noisy && scope.is_decisive(node) => {
            "rten rounds tiny results to 0, and a later node would magnify the error"
        }
        "MaxPool" | "AveragePool" if skips_at_the_start(node) => "rten would not centre windows that leave gaps",
        "Pad" if has_input(3) => "rten does not support the input axes",
        "Squeeze" if scope.input(node, 1).constant.as_ref().is_some_and(Vec::is_empty) => {
            "rten would skip it when its list of axes is empty"
        }
        "QuantizeLinear" if quantizes_widely() => "rten quantises only to 8 bits",
        "ReduceL2" if may_skip_a_reductions_steps(node, scope) => "rten would skip it when it has no axes",
        "SequenceInsert" if has_input(2) && scope.input(node, 2).range.low < 0.0 => {
            "rten is off by one for a negative position"
        }
        "Dropout" if has_input(2) && scope.input(node, 2).scalar() != Some(0.0) => {
            "rten does not support training_mode"
        }
        _ if may_saturate(node, scope) && !has_known_types(node, scope) => {
            "rten's sums of 8-bit products saturate on this CPU"
        }
        _ if pads_at_the_start(node) && lower_pads(node, scope).is_none() => {
            "rten would take SAME_LOWER for SAME_UPPER"
        }
        _ => return None,
    })
}

pub(super) fn need(node: &Node, input: usize, scope: &Scope) -> Need {
    let is_network = scope.input(node, input).grade == Grade::Noisy;
    match node.standard_kind() {
        _ if is_noisy(node) && !is_network && input < 2 => Need::NoLarger(Need::MODERATE),
        // It gives 0 for the smallest results, of which a later division or logarithm would make much.
        "Softmax" if !is_network && scope.is_decisive(node) => Need::NoLarger(40.0),
        // It reaches 1 sooner than others do, which a later rounding would show.
        "Tanh" if !is_network && scope.is_decisive(node) => Need::NoLarger(7.9),
        // One probe costs a network less than keeping NaN in each layer would.
        "Clip" if is_network => Need::Numbers,
        "ArgMax" | "ArgMin" | "TopK" | "MaxPool" | "GlobalMaxPool" | "ReduceMax" | "ReduceMin" => Need::Numbers,
        "QuantizeLinear" | "DynamicQuantizeLinear" => Need::FINITE,
        "GridSample" if !is_network => Need::FINITE,
        "LRN" if !is_network => Need::NoLarger(Need::MODERATE),
        "Asinh" | "Acosh" => Need::Within(-1e38, 1e38),
        _ => Need::Anything,
    }
}

/// Its elementary functions are exact where their results are whole, which is where a rounding could show it.
pub(super) fn is_approximate(node: &Node) -> bool {
    matches!(
        node.standard_kind(),
        "Celu"
            | "LRN"
            | "LpNormalization"
            | "Selu"
            | "InstanceNormalization"
            | "LayerNormalization"
            | "BatchNormalization"
    )
}
