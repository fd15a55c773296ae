//! The axes along which an operator combines, orders or picks elements.
//!
//! An operator that makes the rows' axis vanish need not be here, since its output's shape shows that.

use super::facts::{Dependence, Facts, Form, Step, Trail};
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

/// Whether a gather or a scatter indexes the rows' axis, and gives each row its own index.
pub(super) fn picks_own_rows(step: &Step) -> bool {
    let (Some(data), Some(indices)) = (step.input(0), step.input(1)) else { return false };
    let (Some(rows), Dependence::Place { step: stride, form, .. }) = (data.rows_axis(), &indices.dependence) else {
        return false;
    };
    let (axis, is_in_form) = match step.kind() {
        "GatherND" | "ScatterND" => (step.int("batch_dims", 0), *form == Form::Tuples || depth(step) == Some(1)),
        _ => (step.int("axis", 0), *form != Form::Tuples),
    };
    data.axis(axis) == Some(rows)
        && is_in_form
        && data.has_passes(Some(&1.into()))
        && data.dims[rows].per_row().is_some_and(|each| each.may_equal(stride))
}

/// How many axes each tuple of a `GatherND` or a `ScatterND` indexes.
fn depth(step: &Step) -> Option<i64> {
    step.input(1)?.shape()?.last()?.number()
}

/// Whether a node works on all of an input at once, wherever its rows are.
fn takes_all(step: &Step) -> bool {
    let has_rows = |index| step.input(index).is_some_and(Facts::has_rows);
    match step.kind() {
        "NonZero" | "Unique" | "NonMaxSuppression" | "EyeLike" | "DynamicQuantizeLinear" => has_rows(0),
        "DynamicQuantizeMatMul" | "DynamicQuantizeLSTM" | "MaxUnpool" => has_rows(0),
        "RoiAlign" | "MaxRoiPool" => has_rows(0),
        "CDist" => has_rows(0) && has_rows(1),
        // Weights that come from the rows are applied to every row.
        "Conv" | "ConvTranspose" | "ConvInteger" | "DeformConv" | "FusedConv" => has_rows(1),
        "QLinearConv" => has_rows(3),
        "Compress" => has_rows(1) || has_rows(0) && step.node.int("axis").is_none(),
        "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss" => {
            has_rows(0) && step.node.text("reduction") != Some("none")
        }
        "BatchNormalization" => has_rows(0) && (step.int("training_mode", 0) != 0 || step.node.output(1).is_some()),
        kind if kind.starts_with("Reduce") => {
            let has_no_axes = !step.has_list("axes", 1) || step.list("axes", 1).is_some_and(|axes| axes.is_empty());
            has_rows(0) && has_no_axes && step.int("noop_with_empty_axes", 0) == 0
        }
        // What is fitted to the number of rows gives each row a value that depends on its place.
        kind @ ("Resize" | "CenterCropPad") => {
            let sizes = shape_operand(kind).and_then(|index| step.input(index));
            !has_rows(0) && sizes.is_some_and(|sizes| sizes.dependence != Dependence::None)
        }
        "Reshape" | "Expand" | "Tile" => step.input(1).is_some_and(|shape| shape.rows_axis().is_some()),
        _ => false,
    }
}

/// Whether a node's list, such as its pads, gives the rows' axis anything but the `harmless` entries, or may do so.
///
/// The list has one part for each of those. A part has an entry for each axis, or for each that the node names.
fn changes_rows(step: &Step, data: &Facts, list: Option<Vec<Size>>, harmless: &[Size]) -> bool {
    let Some(list) = list.filter(|list| harmless.len() == 1 || !list.iter().any(Size::is_rest)) else { return true };
    let count = list.len() / harmless.len();
    let axes = if step.kind() == "Pad" { step.axes(3, count) } else { step.axes(usize::MAX, count) };
    let Some(axes) = axes else { return true };
    let differs = |at: usize| !list.iter().skip(at).step_by(count).eq(harmless);
    count > 0 && axes.into_iter().enumerate().any(|(at, axis)| data.may_have_rows_along(axis) && differs(at))
}

/// Whether a `Resize` or an `Upsample` stretches or crops the rows' axis.
fn resizes_rows(step: &Step, data: &Facts, rows: usize) -> bool {
    let changes = |index, harmless: &[Size]| {
        step.input(index).is_some_and(|list| changes_rows(step, data, list.elements.clone(), harmless))
    };
    let is_named = step.node.ints("axes").iter().any(|&axis| data.may_have_rows_along(axis));
    let keeps_ratio = step.node.text("keep_aspect_ratio_policy").is_some_and(|policy| policy != "stretch");
    let crops = step.node.text("coordinate_transformation_mode") == Some("tf_crop_and_resize");
    let old_scale = step.node.attribute("scales").and_then(|scales| scales.floats.get(rows));
    old_scale.is_some_and(|&scale| scale != 1.0)
        || changes(if step.inputs.len() > 2 { 2 } else { 1 }, &[1.into()])
        || changes(3, &data.dims[rows..=rows])
        || crops && changes(1, &[0.into(), 1.into()])
        || keeps_ratio && (is_named || step.node.attribute("axes").is_none())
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
            || !step.has_list("axes", 3) || any("axes", 3),
            |cuts| cuts.iter().any(|cut| is_rows(cut.axis) && !cut.is_all_of(&data.dims[rows])),
        ),
        "Pad" => changes_rows(step, data, step.list("pads", 1), &[0.into(), 0.into()]),
        "CenterCropPad" => changes_rows(step, data, step.list("shape", 1), &data.dims[rows..=rows]),
        "Resize" | "Upsample" => resizes_rows(step, data, rows),
        "Gather" | "GatherElements" | "ScatterElements" | "Scatter" if is_rows(step.int("axis", 0)) => {
            !picks_own_rows(step)
        }
        // Indices with fewer rows than the data reach only its first rows.
        "GatherElements" | "ScatterElements" | "Scatter" => step.input(1).is_some_and(|indices| {
            indices.trail == Trail::Clear
                && !indices.dims.get(rows).is_some_and(|it| it.may_equal(&data.dims[rows]) && it.depends_on_rows())
        }),
        "GatherND" | "ScatterND" => {
            let after_batch = (rows as i64).saturating_sub(step.int("batch_dims", 0));
            (0..depth(step).unwrap_or(i64::MAX)).contains(&after_batch) && !picks_own_rows(step)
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
