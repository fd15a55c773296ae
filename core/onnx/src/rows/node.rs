//! What one node makes of its inputs, unless it has subgraphs.

use super::axes::{crosses_rows, picks_own_rows, shape_operand};
use super::elements::{elements, split};
use super::facts::{Dependence, Facts, Form, MAX_RANK, Mixes, Step, Trail};
use super::shapes::{self, Stop, is_elementwise, keeps_first_axis};
use super::size::Size;
use crate::tensor::dtype_of;
use infermux_sdk::DType;

/// The inputs whose elements bear on the outputs' elements.
fn operands<'a>(step: &'a Step) -> impl Iterator<Item = &'a Facts> {
    let is_operand = move |index: usize, input: &Facts| match step.kind() {
        // Its output's shape shows whether its bounds depend on the batch.
        "Slice" if input.elements.is_some() => index == 0,
        "Gather" | "GatherElements" | "GatherND" | "ScatterElements" | "ScatterND" if index == 1 => {
            !picks_own_rows(step)
        }
        kind => shape_operand(kind) != Some(index),
    };
    step.inputs.iter().enumerate().filter(move |(index, input)| is_operand(*index, input)).map(|(_, input)| input)
}

/// For a node whose outputs' shapes are not known.
fn guess(step: &Step) -> Vec<Facts> {
    let trail = step.inputs.iter().map(|input| input.trail).max().unwrap_or_default();
    let with_rows = step.inputs.iter().find(|input| input.has_rows());
    let counts = step.inputs.iter().any(|input| input.dependence != Dependence::None);
    let is_standard = !step.node.standard_kind().is_empty();
    match with_rows {
        Some(_) if matches!(step.kind(), "Shape" | "Size") => vec![Facts { trail: Trail::Unsure, ..Facts::unknown() }],
        // The number of rows may decide another size.
        Some(_) if counts && !is_elementwise(step.kind()) => vec![Facts::lost()],
        // A guess has no rank, and so would hide that the last axis has the rows.
        Some(input) if is_standard && input.dims.len() == 1 => vec![Facts::lost()],
        Some(input) if trail == Trail::Clear && keeps_first_axis(step) => {
            let first = Facts::of_shape(vec![input.dims[0].clone(), Size::rest()]);
            if is_standard { vec![first] } else { vec![first, Facts::lost()] }
        }
        Some(_) => vec![Facts::lost()],
        None => vec![Facts { trail: if counts { Trail::Unsure } else { trail }, ..Facts::unknown() }],
    }
}

/// Checks that an output has each row once, and in the same places as every operand has it.
fn place_rows(step: &Step, output: &mut Facts) -> Result<(), Mixes> {
    let mut with_rows = operands(step).filter_map(|input| Some((&input.dims[input.rows_axis()?], &input.passes)));
    let sizes = Vec::from_iter(output.dims.iter().filter(|size| size.depends_on_rows()));
    let size = match sizes[..] {
        [] => return if output.trail == Trail::Clear && with_rows.next().is_some() { Err(Mixes) } else { Ok(()) },
        [size] => size,
        _ => return Err(Mixes),
    };
    if size.per_row().ok_or(Mixes)?.is(1) {
        output.passes = Some(1.into());
    } else if !matches!(step.kind(), "Reshape" | "Flatten" | "Tile") {
        for passes in with_rows.filter(|(own, _)| own.may_equal(size)).filter_map(|(_, passes)| passes.as_ref()) {
            if !output.passes.get_or_insert_with(|| passes.clone()).may_match(passes) {
                return Err(Mixes);
            }
        }
    }
    Ok(())
}

/// The step from one row's number to the next, if the output has those. Exporters write `x[arange(n), i]` with them.
fn place(step: &Step, output: &Facts) -> Option<(Size, Form)> {
    let place_of = |input: &Facts| match &input.dependence {
        Dependence::Place { step, form, .. } => Some((step.clone(), *form)),
        _ => None,
    };
    let (first, others) = step.inputs.split_first()?;
    let are_plain = |inputs: &[Facts]| inputs.iter().all(|input| input.dependence == Dependence::None);
    match (step.kind(), others) {
        ("Range", [_, delta]) if first.scalar()?.is(0) && output.dims == [Size::rows()] => {
            Some((delta.scalar()?.clone(), Form::Plain))
        }
        ("Cast", _) if matches!(dtype_of(step.int("to", 0))?, DType::I32 | DType::I64) => place_of(first),
        ("Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Expand", _) => {
            place_of(first).filter(|(_, form)| *form != Form::Tuples || first.dims.last() == output.dims.last())
        }
        ("Slice", _) => place_of(first).filter(|(_, form)| *form != Form::Tuples && first.dims == output.dims),
        ("Concat", _) if are_plain(others) && first.axis(step.int("axis", 0))? + 1 == first.shape()?.len() => {
            let (place, _) = place_of(first)?;
            (place.is(1) && first.dims.last()?.is(1)).then_some((place, Form::Tuples))
        }
        ("Mul" | "Add", [second]) => {
            let ((place, form), other) =
                place_of(first).map(|it| (it, second)).or_else(|| Some((place_of(second)?, first)))?;
            let is_within = |offset: &Size| {
                offset.number().is_none_or(|offset| offset >= 0 && place.number().is_none_or(|step| offset < step))
            };
            let stays_in_row = (other.is_arg || !other.has_rows()) && other.elements.iter().flatten().all(is_within);
            match (step.kind(), form) {
                _ if other.dependence != Dependence::None => None,
                ("Mul", Form::Plain | Form::Offset) => Some((place.times(other.scalar()?), form)),
                ("Add", Form::Plain) if stays_in_row && !place.is(1) => Some((place, Form::Offset)),
                _ => None,
            }
        }
        _ => None,
    }
}

fn dependence(step: &Step, index: usize, output: &Facts) -> Dependence {
    let here = || step.node.label().into();
    if let Some(elements) = &output.elements {
        return if elements.iter().any(Size::depends_on_rows) { Dependence::Count(here()) } else { Dependence::None };
    }
    if let Some((step, form)) = place(step, output) {
        return Dependence::Place { step, form, node: here() };
    }
    let worst = operands(step).filter(|it| it.dependence != Dependence::None).max_by_key(|it| it.has_rows());
    match worst.map(|input| (&input.dependence, input.has_rows())) {
        // The node to name is the one where the number meets the rows.
        Some((Dependence::Count(node), true)) => Dependence::Count(node.clone()),
        Some(_) => Dependence::Count(here()),
        // Its indices count through the whole batch.
        None if (step.kind(), index) == ("MaxPool", 1) && output.has_rows() => Dependence::Count(here()),
        None => Dependence::None,
    }
}

pub(super) fn outputs(step: &Step) -> Result<Vec<Facts>, Mixes> {
    if crosses_rows(step) {
        return Err(Mixes);
    }
    let is_clear = step.inputs.iter().all(|input| input.trail == Trail::Clear);
    let shaped = match if is_clear { shapes::outputs(step) } else { Err(Stop::NotKnown) } {
        Ok(shaped) if shaped.iter().all(|output| output.dims.len() <= MAX_RANK) => shaped,
        Ok(_) | Err(Stop::NotKnown) => guess(step),
        Err(Stop::Mixes) => return Err(Mixes),
    };
    let mut before = Some(0);
    let complete = |index: usize| {
        let mut output = shaped.get(index).or(shaped.last()).cloned().unwrap_or_else(Facts::unknown);
        place_rows(step, &mut output)?;
        let count = output.small_count();
        output.elements = match step.kind() {
            _ if output.has_rows() => None,
            "Split" => before.zip(count).and_then(|(before, count)| split(step, before, count)),
            _ => elements(step, count).filter(|_| index == 0),
        };
        before = before.zip(count).map(|(before, count)| before + count);
        if let (Some(elements), [size]) = (&output.elements, &mut output.dims[..])
            && size.is_unknown()
            && !size.is_rest()
            && !elements.iter().any(Size::is_rest)
        {
            *size = (elements.len() as i64).into();
        }
        output.dependence = dependence(step, index, &output);
        if output.elements.is_none() && output.dependence == Dependence::None {
            output.elements = count.map(|count| (0..count).map(|_| Size::unknown()).collect());
        }
        output.is_arg = match step.kind() {
            "ArgMax" | "ArgMin" => true,
            "Identity" | "Cast" | "Reshape" | "Squeeze" | "Unsqueeze" => step.input(0).is_some_and(|it| it.is_arg),
            _ => false,
        };
        Ok(output)
    };
    (0..step.node.outputs.len()).map(complete).collect()
}
