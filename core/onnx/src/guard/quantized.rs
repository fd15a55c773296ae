//! Writes an operator on quantised levels, such as `QLinearConv`, as its definition: the plain operator between
//! `DequantizeLinear` and `QuantizeLinear`. Engines lack most such operators, and saturate or round in the others.

use super::{Editor, Scope};
use crate::proto::Node;
use infermux_sdk::{DType, Result, bail};

/// The operator on reals that a node stands for, if it is one on levels.
pub(super) fn plain_kind(node: &Node) -> Option<&str> {
    if node.kind == "QGemm" { Some("Gemm") } else { node.kind.strip_prefix("QLinear") }
}

/// Adds the nodes that stand for one that the list allows. They are yet to be guarded.
pub(super) fn write_out(node: &Node, kind: &str, scope: &Scope, editor: &mut Editor) -> Result<()> {
    // The places among its inputs of each operand, which its scale and zero point follow, of a bias, and of the
    // result's scale.
    let (operands, bias, result) = match kind {
        "Conv" => (vec![0, 3], node.input(8), 6),
        "Gemm" => (vec![0, 3], node.input(6), 7),
        "Add" | "MatMul" | "Mul" => (vec![0, 3], None, 6),
        "Concat" => ((2..node.inputs.len()).step_by(3).collect(), None, 0),
        "Where" => (vec![1, 4], None, 7),
        _ => (vec![0], None, 3),
    };
    let axis_of_channels = match kind {
        "Conv" => Some(0),
        "Gemm" => Some(i64::from(node.int("transB").unwrap_or(0) == 0)),
        "MatMul" => Some(scope.input(node, 3).least_rank.saturating_sub(1) as i64),
        _ => None,
    };
    let is_one = |index| scope.input(node, index).scalar().is_some();
    let is_list = |index| scope.input(node, index).dims.as_ref().is_some_and(|dims| dims.len() == 1);
    let named = |index| node.input(index).unwrap_or_default();
    let mut inputs = Vec::from_iter((kind == "Where").then(|| named(0).to_owned()));
    for at in operands {
        let levels = Vec::from_iter((at..at + 3).filter_map(|index| node.input(index)));
        let rank = scope.input(node, at).dims.as_ref().map(Vec::len);
        inputs.push(match axis_of_channels.zip(rank).filter(|_| at == 3 && is_list(4)) {
            _ if is_one(at + 1) && levels.len() > 1 => editor.op("DequantizeLinear", &levels),
            Some((axis, rank)) if levels.len() == 3 => dequantize_by_channel(&levels, axis, rank, scope, editor),
            _ => bail!(Unsupported, "the operator {} needs constant scales, by tensor or by channel", node.label()),
        });
    }
    if let Some(bias) = bias {
        let (sums, scale) = (editor.cast(bias, DType::F32), editor.op("Mul", &[named(1), named(4)]));
        inputs.push(editor.op("Mul", &[&sums, &scale]));
    }
    let mut plain = Node { inputs, attributes: node.attributes.clone(), ..Node::new(kind, &[], "") };
    if let Some(alpha) = node.float("alpha").filter(|_| kind == "Gemm") {
        // The bias is added to the sums before they are scaled.
        plain = plain.with_float("beta", alpha);
    }
    if kind == "Softmax" {
        check_softmax(node, scope)?;
        // Its axis is the last by default, in every opset.
        plain = plain.without("opset").with_int("axis", node.int("axis").unwrap_or(-1));
    }
    let reals = editor.add(plain.without("channels_last"));
    match (node.input(result), node.input(result + 1)) {
        (Some(scale), Some(zero)) => drop(editor.op("QuantizeLinear", &[&reals, scale, zero])),
        (None, None) if kind == "Gemm" => {}
        // Only a zero point tells `QuantizeLinear` whether the levels are signed.
        _ => bail!(Unsupported, "the operator {} needs a scale and a zero point for its result", node.label()),
    }
    editor.finish_as(node.output(0).unwrap_or_default());
    Ok(())
}

/// `Softmax` changed its meaning in opset 13, and ONNX Runtime rounds the number of steps in 1 down.
fn check_softmax(node: &Node, scope: &Scope) -> Result<()> {
    if node.int("opset").is_none_or(|opset| (opset < 13) != (scope.opset < 13)) {
        bail!(Unsupported, "the operator {} states an opset that differs from the model's", node.label());
    }
    if scope.input(node, 3).scalar().is_none_or(|scale| (scale as f32).recip().fract() != 0.0) {
        bail!(Unsupported, "the operator {} needs a constant output scale of 1 / n, for a whole n", node.label());
    }
    Ok(())
}

/// `DequantizeLinear` takes an axis only from opset 13.
fn dequantize_by_channel(levels: &[&str], axis: i64, rank: usize, scope: &Scope, editor: &mut Editor) -> String {
    if scope.opset >= 13 && scope.of(levels[1]).dims == scope.of(levels[2]).dims {
        return editor.add(Node::new("DequantizeLinear", levels, "").with_int("axis", axis));
    }
    // ONNX Runtime would fold a `Cast`, and then quantise the weights again with one scale.
    let one = editor.float(1.0);
    let (whole, mut scales) = (editor.op("DequantizeLinear", &[levels[0], &one]), levels[1].to_owned());
    let mut zeros = editor.cast(levels[2], DType::F32);
    let later_axes = Vec::from_iter(1..rank as i64 - axis);
    for (list, given) in [(&mut scales, levels[1]), (&mut zeros, levels[2])] {
        if !later_axes.is_empty() && scope.of(given).scalar().is_none() {
            *list = editor.with_axes("Unsqueeze", list, later_axes.clone(), scope);
        }
    }
    let centred = editor.op("Sub", &[&whole, &zeros]);
    editor.op("Mul", &[&centred, &scales])
}
