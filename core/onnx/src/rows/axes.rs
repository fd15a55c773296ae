//! The axes along which an operator combines, orders or picks elements.
//!
//! An operator that makes the rows' axis vanish need not be here, since its output's shape shows that.

use super::facts::{Dependence, Facts, Step};
use super::size::Size;

/// The input that states an output's shape, or is there only for its type. Its elements do not reach the output's.
pub(super) fn shape_operand(kind: &str) -> Option<usize> {
    match kind {
        "Shape" | "Size" | "ConstantOfShape" | "SequenceLength" => Some(0),
        "Reshape" | "Expand" | "Tile" | "CastLike" | "CenterCropPad" | "AffineGrid" => Some(1),
        "Resize" => Some(3),
        _ => None,
    }
}

/// Whether `indices` are each row's own, in a tensor that has its rows along `axis`.
pub(super) fn picks_own_rows(data: &Facts, axis: usize, indices: Option<&Facts>) -> bool {
    let Some(Dependence::Place { step, .. }) = indices.map(|indices| &indices.dependence) else { return false };
    let is_in_order = data.passes.as_ref().is_none_or(|passes| passes.may_equal(&1.into()));
    data.rows_axis() == Some(axis) && is_in_order && data.dims[axis].per_row().is_some_and(|each| each.may_equal(step))
}

/// The axis that an operator's indices, or the first of each tuple of them, go along.
pub(super) fn indexed_axis(step: &Step) -> Option<usize> {
    match step.kind() {
        "Gather" | "GatherElements" | "ScatterElements" | "Scatter" => step.input(0)?.axis(step.int("axis", 0)),
        "GatherND" | "ScatterND" => step.int("batch_dims", 0).try_into().ok(),
        _ => None,
    }
}

/// Whether a node works on all of an input at once, wherever its rows are.
fn takes_all(step: &Step) -> bool {
    let has_rows = |index| step.input(index).is_some_and(Facts::has_rows);
    match step.kind() {
        "NonZero" | "Unique" | "NonMaxSuppression" | "EyeLike" | "DynamicQuantizeLinear" => has_rows(0),
        "DynamicQuantizeMatMul" | "DynamicQuantizeLSTM" | "MaxUnpool" => has_rows(0),
        "RoiAlign" | "MaxRoiPool" => has_rows(0),
        "Compress" => has_rows(1) || has_rows(0) && step.node.int("axis").is_none(),
        "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss" => {
            has_rows(0) && step.node.text("reduction") != Some("none")
        }
        "BatchNormalization" => has_rows(0) && (step.int("training_mode", 0) != 0 || step.node.output(1).is_some()),
        kind if kind.starts_with("Reduce") => {
            let has_no_axes = !step.has_list("axes", 1) || step.list("axes", 1).is_some_and(|axes| axes.is_empty());
            has_rows(0) && has_no_axes && step.int("noop_with_empty_axes", 0) == 0
        }
        "Reshape" | "Expand" | "Tile" => step.input(1).is_some_and(|shape| shape.rows_axis().is_some()),
        _ => false,
    }
}

/// Whether a node works along the axis on which its first input has the rows.
fn goes_along(step: &Step, data: &Facts, rows: usize) -> bool {
    let is_rows = |axis: i64| data.may_have_rows_along(axis);
    let is_from = |axis: i64| is_rows(axis) || data.axis(axis).is_some_and(|axis| axis <= rows);
    // Axes that are not known may be any.
    let any = |attribute, index| {
        step.has_list(attribute, index)
            && step.numbers(attribute, index).is_none_or(|axes| axes.into_iter().any(is_rows))
    };
    // The element for the rows' axis, in a list that has `each` for each axis, or for each of those that are named.
    let of_rows = |list: Option<Vec<Size>>, each: usize, axes_input: usize| {
        let count = list.as_ref()?.len() / each;
        let at = step.axes(axes_input, count)?.into_iter().position(is_rows)?;
        Some(Vec::from_iter(list?.into_iter().skip(at).step_by(count.max(1))))
    };
    let stated_shape = shape_operand(step.kind()).and_then(|index| step.input(index));
    match step.kind() {
        "Softmax" | "LogSoftmax" | "Hardmax" if step.opset < 13 => is_from(step.int("axis", 1)),
        "QLinearSoftmax" if step.int("opset", 13) < 13 => is_from(step.int("axis", 1)),
        "Softmax" | "LogSoftmax" | "Hardmax" | "QLinearSoftmax" | "LpNormalization" | "TopK" => {
            is_rows(step.int("axis", -1))
        }
        "LayerNormalization" | "RMSNormalization" | "SimplifiedLayerNormalization" => is_from(step.int("axis", -1)),
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" | "MatMulNBits" => is_rows(-1),
        "MeanVarianceNormalization" if step.node.attribute("axes").is_none() => rows != 1,
        "MeanVarianceNormalization" => any("axes", usize::MAX),
        kind if kind.starts_with("Reduce") || kind == "Squeeze" => any("axes", 1),
        "ArgMax" | "ArgMin" | "Split" | "SplitToSequence" | "Compress" => is_rows(step.int("axis", 0)),
        "ConcatFromSequence" => step.int("new_axis", 0) == 0 && is_rows(step.int("axis", 0)),
        "CumSum" | "CumProd" => any("axis", 1),
        "DFT" if step.input(2).is_some() => any("axis", 2),
        "DFT" => is_rows(step.int("axis", if step.opset < 20 { 1 } else { -2 })),
        "ReverseSequence" => is_rows(step.int("time_axis", 0)),
        "Trilu" | "Det" | "Inverse" => is_from(-2),
        "RNN" | "GRU" | "LSTM" => rows != usize::from(step.int("layout", 0) == 0),
        "QuantizeLinear" | "DequantizeLinear" => {
            let has_several = |scale: &Facts| !scale.has_rows() && Size::product(&scale.dims).number() > Some(1);
            step.input(1).is_some_and(has_several) && is_rows(step.int("axis", 1))
        }
        "Slice" => step.cuts().map_or_else(
            || !step.has_list("axes", 3) && rows == 0 || any("axes", 3),
            |cuts| cuts.iter().any(|cut| is_rows(cut.axis) && !cut.is_all_of(&data.dims[rows])),
        ),
        "Pad" => of_rows(step.list("pads", 1), 2, 3)
            .is_some_and(|pads| pads.iter().any(|pad| !pad.is(0) && !pad.is_unknown())),
        "Resize" | "CenterCropPad" if stated_shape.is_some() => {
            of_rows(stated_shape.and_then(|sizes| sizes.elements.clone()), 1, usize::MAX)
                .is_some_and(|size| size.iter().any(|size| *size != data.dims[rows]))
        }
        "Resize" | "Upsample" => {
            let scales = step.input(if step.inputs.len() > 2 { 2 } else { 1 }).and_then(|it| it.elements.clone());
            of_rows(scales, 1, usize::MAX).is_some_and(|scale| scale.iter().any(|scale| !scale.is(1)))
        }
        "Gather" | "GatherElements" | "ScatterElements" | "Scatter" => {
            is_rows(step.int("axis", 0)) && !picks_own_rows(data, rows, step.input(1))
        }
        "GatherND" | "ScatterND" => {
            let first = indexed_axis(step).unwrap_or(0);
            let depth = step.input(1).and_then(|indices| indices.shape()?.last()?.number()).unwrap_or(1);
            let is_indexed = rows >= first && ((rows - first) as i64) < depth;
            is_indexed && !picks_own_rows(data, first, step.input(1))
        }
        kind => rows > 0 && super::shapes::is_spatial(kind),
    }
}

pub(super) fn crosses_rows(step: &Step) -> bool {
    let joins_rows = |part: &Facts| part.may_have_rows_along(step.int("axis", 0));
    takes_all(step)
        || matches!(step.kind(), "Concat" | "QLinearConcat")
            && step.inputs.len() > 1
            && step.inputs.iter().any(joins_rows)
        || step.input(0).is_some_and(|data| data.rows_axis().is_some_and(|rows| goes_along(step, data, rows)))
}
