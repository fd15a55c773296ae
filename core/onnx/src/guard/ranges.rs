//! The values that a node's result may have, from those of its operands. What is not known here may be anything.

use super::operators::{is_noisy, moved_inputs};
use super::{Facts, Grade, Range, Scope};
use crate::proto::Node;
use infermux_sdk::DType;

/// A trained network's layers are taken to stay within this, if what goes in is finite. Bounds that are worked out from
/// the weights grow past every float within a few layers, and would have each layer probed.
const NETWORK: Range = Range::new(-1e9, 1e9);
/// A layer's sums have at most this many terms.
const MOST_TERMS: f64 = 1e6;
/// A tensor has at most this many elements.
const MOST_ELEMENTS: f64 = (1u64 << 32) as f64;

fn has_infinity(range: Range) -> bool {
    range.magnitude().is_infinite()
}

fn negated(range: Range) -> Range {
    Range { low: -range.high, high: -range.low, ..range }
}

fn absolute(range: Range) -> Range {
    let low = if range.has(0.0) { 0.0 } else { range.low.abs().min(range.high.abs()) };
    Range { low, high: range.magnitude(), ..range }
}

fn sum(a: Range, b: Range) -> Range {
    let clash = |a: Range, b: Range| a.high == f64::INFINITY && b.low == f64::NEG_INFINITY;
    if clash(a, b) || clash(b, a) {
        return Range::ANY;
    }
    Range { low: a.low + b.low, high: a.high + b.high, has_nan: a.has_nan || b.has_nan }
}

fn product(a: Range, b: Range) -> Range {
    let clash = |a: Range, b: Range| has_infinity(a) && b.has(0.0);
    if clash(a, b) || clash(b, a) {
        return Range::ANY;
    }
    let corners = [a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high];
    let hull = corners.map(|corner| Range::new(corner, corner)).into_iter().reduce(Range::or).unwrap_or(Range::ANY);
    Range { has_nan: a.has_nan || b.has_nan, ..hull }
}

fn reciprocal(range: Range) -> Range {
    if range.has(0.0) {
        return Range { has_nan: range.has_nan, ..Range::ANY };
    }
    Range { low: 1.0 / range.high, high: 1.0 / range.low, ..range }
}

/// For a function that rises, and gives NaN below `least`.
fn rising(range: Range, least: f64, function: fn(f64) -> f64) -> Range {
    let has_nan = range.has_nan || range.low < least;
    Range { low: function(range.low.max(least)), high: function(range.high.max(least)), has_nan }
}

/// That of a sum of any number of such values.
fn many(range: Range) -> Range {
    let total = Range { low: range.low.min(0.0) * MOST_ELEMENTS, high: range.high.max(0.0) * MOST_ELEMENTS, ..range };
    let total = rounded(total, DType::F32);
    Range { has_nan: range.has_nan || total.low.is_infinite() && total.high.is_infinite(), ..total }
}

/// What becomes of the bounds in a floating-point type.
fn rounded(range: Range, dtype: DType) -> Range {
    let round =
        |bound: f64| if dtype == DType::F16 { half::f16::from_f64(bound).to_f64() } else { f64::from(bound as f32) };
    Range { low: round(range.low), high: round(range.high), ..range }
}

fn unrounded(node: &Node, scope: &Scope) -> Range {
    let input = |index| scope.input(node, index).range;
    let given = || (0..node.inputs.len()).filter(|&index| node.input(index).is_some());
    let all = |join: fn(Range, Range) -> Range| given().map(input).reduce(join).unwrap_or(Range::ANY);
    let (x, zero, any) = (input(0), Range::new(0.0, 0.0), f64::NEG_INFINITY);
    let bounded = |low, high, is_defined: bool| Range { low, high, has_nan: x.has_nan || !is_defined };
    let in_network = || if has_infinity(all(Range::or)) { Range::ANY } else { NETWORK.or(x) };
    match node.standard_kind() {
        _ if !moved_inputs(node).is_empty() => {
            moved_inputs(node).map(input).fold(input(moved_inputs(node).start), Range::or)
        }
        _ if is_noisy(node) && scope.input(node, 0).is_float() => {
            let operands = || given().map(|index| scope.input(node, index)).filter(|operand| operand.is_float());
            let (has_nan, sizes) =
                (all(Range::or).has_nan, operands().map(|operand| operand.range.magnitude().max(1.0)));
            let most = sizes.product::<f64>() * MOST_TERMS;
            match operands().any(|operand| operand.grade == Grade::Noisy) {
                true if most.is_finite() => Range { has_nan, ..NETWORK },
                _ if most < f32::MAX.into() => Range { low: -most, high: most, has_nan },
                _ => Range::ANY,
            }
        }
        "Shape" | "Size" | "NonZero" | "ArgMax" | "ArgMin" | "SequenceLength" => Range::new(0.0, scope.integer_limit),
        "ConstantOfShape" => node
            .attribute("value")
            .and_then(|value| value.tensor.as_deref())
            .map_or(zero, |value| Facts::of_weight(value).range),
        "Cast" | "CastLike" | "MaxPool" | "GlobalMaxPool" | "TopK" => x,
        "ReduceMax" | "ReduceMin" => x,
        "Trilu" => x.or(zero),
        "Pad" if node.input(2).is_some() => x.or(input(2)),
        "Pad" => x.or(node.float("value").map_or(zero, |value| Range::new(value.into(), value.into()))),
        "Scatter" | "ScatterElements" | "ScatterND" if matches!(node.text("reduction"), None | Some("none")) => {
            x.or(input(2))
        }
        "Range" => x.or(input(1)),
        "Add" | "Sum" => all(sum),
        "Sub" => sum(x, negated(input(1))),
        "Mul" if node.input(0) == node.input(1) => product(absolute(x), absolute(x)),
        "Mul" => product(x, input(1)),
        "Div" if scope.input(node, 0).is_integer() && input(1).low >= 0.0 => x.or(zero),
        "Div" if scope.input(node, 0).is_integer() => x.or(negated(x)),
        "Div" => product(x, reciprocal(input(1))),
        "Reciprocal" => reciprocal(x),
        "Pow" if scope.input(node, 1).scalar() == Some(2.0) => product(absolute(x), absolute(x)),
        "Pow" if scope.input(node, 1).scalar() == Some(3.0) => rising(x, any, |x| x.powi(3)),
        "Neg" => negated(x),
        "Abs" => absolute(x),
        "Max" => all(|a, b| Range { low: a.low.max(b.low), ..a.or(b) }),
        "Min" => all(|a, b| Range { high: a.high.min(b.high), ..a.or(b) }),
        "Clip" => {
            let bound = |index, name, default: f64| match node.float(name) {
                _ if node.input(index).is_some() => input(index),
                value => Range::new(value.map_or(default, f64::from), value.map_or(default, f64::from)),
            };
            let (least, most) = (bound(1, "min", any), bound(2, "max", f64::INFINITY));
            Range {
                low: x.low.max(least.low).min(most.low),
                high: x.high.max(least.high).min(most.high),
                has_nan: all(Range::or).has_nan,
            }
        }
        "Relu" => rising(x, any, |x| x.max(0.0)),
        "Floor" => rising(x, any, f64::floor),
        "Ceil" => rising(x, any, f64::ceil),
        "Round" => rising(x, any, f64::round_ties_even),
        "Sqrt" => rising(x, 0.0, f64::sqrt),
        "Log" => rising(x, 0.0, f64::ln),
        "Exp" => rising(x, any, f64::exp),
        "Sigmoid" | "HardSigmoid" => bounded(0.0, 1.0, true),
        "Tanh" | "Erf" | "Sign" => bounded(-1.0, 1.0, true),
        "Sin" | "Cos" | "Softsign" => bounded(-1.0, 1.0, x.is_finite()),
        // A mask may be infinite, and is taken to leave something of each row.
        "Softmax" => bounded(0.0, 1.0, x.is_finite() || scope.input(node, 0).grade == Grade::Noisy),
        "ReduceMean" | "AveragePool" | "GlobalAveragePool" if !has_infinity(many(x)) => x.or(zero),
        "ReduceSum" | "CumSum" | "ReduceMean" => many(x),
        "ReduceL1" | "ReduceL2" => many(absolute(x)),
        "Mod" if scope.input(node, 0).is_integer() => input(1).or(negated(input(1))),
        "Resize" | "Upsample" if node.text("mode") != Some("cubic") && !has_infinity(x) => x.or(zero),
        "DequantizeLinear" => product(sum(x, negated(if node.input(2).is_some() { input(2) } else { zero })), input(1)),
        "BatchNormalization"
        | "Celu"
        | "Elu"
        | "Gelu"
        | "GroupNormalization"
        | "HardSwish"
        | "InstanceNormalization"
        | "LRN"
        | "LayerNormalization"
        | "LeakyRelu"
        | "LogSoftmax"
        | "Mish"
        | "PRelu"
        | "RMSNormalization"
        | "Selu"
        | "Softplus"
        | "Swish"
        | "" if scope.input(node, 0).grade == Grade::Noisy => in_network(),
        _ => Range::ANY,
    }
}

/// That of the first output, before any integer has wrapped.
pub(super) fn output_range(node: &Node, dtype: Option<DType>, scope: &Scope) -> Range {
    let range = unrounded(node, scope);
    let operands = || (0..node.inputs.len()).map(|index| scope.input(node, index));
    let is_of_network =
        |it: &Facts| !has_infinity(it.range) && (it.grade == Grade::Noisy || it.range.magnitude() <= NETWORK.high);
    let is_layer = matches!(node.standard_kind(), "Add" | "Mul" | "Sub")
        && operands().any(|operand| operand.grade == Grade::Noisy)
        && operands().all(is_of_network);
    match dtype {
        Some(DType::F32) if is_layer => range.and(Range { has_nan: true, ..NETWORK }),
        _ if range.low.is_nan() || range.high.is_nan() => Range::ANY,
        Some(dtype) if dtype.is_float() => rounded(range, dtype),
        Some(DType::Bool) => Range::of_type(DType::Bool),
        _ => Range { has_nan: false, ..range },
    }
}
