//! Follows the arithmetic that a graph does on shapes, element by element.

use super::facts::{Cut, Facts, MAX_RANK, Step, Trail, from_front};
use super::size::Size;

/// The elements of a node's first output, which has `count` of them if that is known.
pub(super) fn elements(step: &Step, count: Option<usize>) -> Option<Vec<Size>> {
    let first = step.input(0)?;
    let of = |index: usize| step.input(index)?.elements.as_deref();
    let is_list = first.dims.len() == 1;
    let mut elements = match step.kind() {
        "Shape" | "Size" if first.trail != Trail::Clear => return None,
        "Size" => vec![Size::product(&first.dims)],
        "Shape" => {
            let (start, end) = (step.int("start", 0).into(), step.int("end", i64::MAX).into());
            part(&first.dims, &Cut { axis: 0, start, end, step: 1.into() })?
        }
        "Identity" | "Cast" | "CastLike" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => of(0)?.to_vec(),
        "ConstantOfShape" => {
            let value = step.node.attribute("value").and_then(|value| value.tensor.as_deref());
            vec![value.map_or(Some(0.into()), |it| Facts::of_weight(it).scalar().cloned())?; count?]
        }
        "Expand" => vec![first.scalar()?.clone(); count?],
        "Range" => {
            let (start, delta) = (first.scalar()?, step.input(2)?.scalar()?);
            (0..count? as i64).map(|index| start.plus(&delta.times(&index.into()))).collect()
        }
        "Concat" if is_list => (0..step.inputs.len()).map(of).collect::<Option<Vec<_>>>()?.concat(),
        "Slice" if is_list => part(of(0)?, step.cuts()?.first()?)?,
        // PyTorch exports a `Pad` with these two steps on a table of its pads.
        "Slice" => {
            let mut axes = offsets(first)?;
            for cut in step.cuts()? {
                let along = axes.get_mut(first.axis(cut.axis)?)?;
                let ((start, count), step) = (cut.span(along.len() as i64)?, cut.step.number()?);
                *along = (0..count).map(|index| along[(start + index * step) as usize]).collect();
            }
            pick(of(0)?, &axes)?
        }
        "Transpose" if count == Some(of(0)?.len()) => {
            let axes = offsets(first)?;
            let turned = match step.node.ints("perm") {
                [] => axes.into_iter().rev().collect(),
                order => order.iter().map(|&axis| axes.get(axis as usize).cloned()).collect::<Option<Vec<_>>>()?,
            };
            pick(of(0)?, &turned)?
        }
        "Gather" if is_list => {
            let list = written_out(of(0)?);
            let pick = |index: &Size| Some(list[from_front(index.number()?, list.len())?].clone());
            of(1)?.iter().map(pick).collect::<Option<_>>()?
        }
        "ReduceProd" if count == Some(1) => vec![Size::product(of(0)?)],
        kind => {
            let operands = (0..step.inputs.len()).map(of).collect::<Option<Vec<_>>>()?;
            let count = count.filter(|&count| operands.iter().all(|it| it.len() == count || it.len() == 1))?;
            let at = |index: usize| Vec::from_iter(operands.iter().map(|operand| &operand[index % operand.len()]));
            (0..count).map(|index| compute(kind, &at(index))).collect::<Option<_>>()?
        }
    };
    // Nothing is known of what follows a part of unknown length.
    if let Some(rest) = elements.iter().position(Size::is_rest) {
        if elements[rest..].iter().any(Size::depends_on_rows) {
            return None;
        }
        elements.truncate(rest + 1);
    }
    Some(elements).filter(|elements| elements.len() <= count.unwrap_or(MAX_RANK))
}

/// The parts of a shape that `Split` gives.
pub(super) fn split(step: &Step, before: usize, count: usize) -> Option<Vec<Size>> {
    let whole = step.input(0).filter(|whole| whole.dims.len() == 1)?;
    Some(written_out(whole.elements.as_ref()?).get(before..before + count)?.to_vec())
}

/// For each axis of a small tensor, how far each index along that axis lies from the first element.
fn offsets(tensor: &Facts) -> Option<Vec<Vec<usize>>> {
    let mut stride = tensor.small_count().filter(|&count| count > 0)?;
    let along = |size: &Size| {
        let size = usize::try_from(size.number()?).ok()?;
        stride = stride.checked_div(size)?;
        Some((0..size).map(|index| index * stride).collect())
    };
    tensor.dims.iter().map(along).collect()
}

/// The element at each sum of one offset from each axis.
fn pick(elements: &[Size], axes: &[Vec<usize>]) -> Option<Vec<Size>> {
    let spread = |starts: Vec<usize>, along: &Vec<usize>| {
        starts.iter().flat_map(|start| along.iter().map(move |offset| start + offset)).collect()
    };
    axes.iter().fold(vec![0], spread).into_iter().map(|at| elements.get(at).cloned()).collect()
}

fn written_out(list: &[Size]) -> Vec<Size> {
    match list.split_last() {
        Some((last, known)) if last.is_rest() => {
            known.iter().cloned().chain(std::iter::repeat_with(Size::unknown).take(MAX_RANK)).collect()
        }
        _ => list.to_vec(),
    }
}

fn part(list: &[Size], cut: &Cut) -> Option<Vec<Size>> {
    let all = written_out(list);
    let ((start, count), step) = (cut.span(all.len() as i64)?, cut.step.number()?);
    let mut part = Vec::from_iter((0..count).map(|index| all[(start + index * step) as usize].clone()));
    let (is_from_front, is_to_front) = (cut.start.number()? >= 0, (0..MAX_RANK as i64).contains(&cut.end.number()?));
    if all.len() != list.len() && is_from_front != is_to_front {
        part.truncate((list.len() - 1).saturating_sub(start as usize));
        part.push(Size::rest());
    }
    (step > 0 || all.len() == list.len()).then_some(part)
}

fn compute(kind: &str, operands: &[&Size]) -> Option<Size> {
    let numbers = Vec::from_iter(operands.iter().map(|operand| operand.number()));
    Some(match (kind, operands, &numbers[..]) {
        ("Add", [a, b], _) => a.plus(b),
        ("Sub", [a, b], _) => a.plus(&b.times(&(-1).into())),
        ("Mul", [a, b], _) => a.times(b),
        ("Div", [a, b], _) => a.over(b),
        ("Neg", [a], _) => a.times(&(-1).into()),
        ("Abs", _, [Some(a)]) => a.saturating_abs().into(),
        ("Abs" | "Floor" | "Ceil" | "Round", [a], _) => (*a).clone(),
        ("Not", _, [Some(a)]) => i64::from(*a == 0).into(),
        ("Equal", [a, b], _) if a == b => 1.into(),
        ("Equal", _, [Some(_), Some(_)]) => 0.into(),
        // Exporters ask this of each size that they pass to `Expand`.
        ("Equal", _, [Some(-1), _] | [_, Some(-1)]) => 0.into(),
        ("Less", _, [Some(a), Some(b)]) | ("Greater", _, [Some(b), Some(a)]) => i64::from(a < b).into(),
        ("Max", _, [Some(a), Some(b)]) => (*a.max(b)).into(),
        ("Min", _, [Some(a), Some(b)]) => (*a.min(b)).into(),
        // A batch has at least one row.
        ("Max", [size, _], [None, Some(..=1)]) | ("Max", [_, size], [Some(..=1), None]) if size.per_row().is_some() => {
            (*size).clone()
        }
        ("Where", [_, a, b], [Some(condition), ..]) => (if *condition == 0 { *b } else { *a }).clone(),
        _ if super::shapes::is_elementwise(kind) => Size::function_of(operands.iter().copied()),
        _ => return None,
    })
}
