//! Copies rows between requests and batches.

use super::Variety;
use crate::buffers::{Inputs, Outputs};
use crate::setup::Interface;
use infermux_runtime::{Domain, Inputs as _, Output, Tensor, Usage, device_tensor};
use infermux_sched::{RequestId, Rows};
use infermux_types::{DType, LEFT_OUT, Result, bail};
use std::ops::Range;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A request, or some of its rows.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) id: RequestId,
    pub(crate) inputs: Arc<Inputs>,
    /// Empty if it may not be joined by its rows.
    pub(crate) rows: Range<usize>,
}

impl Part {
    /// The request that it is a part of.
    pub(crate) fn whole(&self) -> Self {
        Self { rows: 0..0, ..self.clone() }
    }
}

/// As the scheduler counts it.
pub(crate) fn size_of<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> u64 {
    let size = |tensor: &Tensor| match tensor.dtype() {
        DType::String => tensor.bytes().len(),
        _ => tensor.shape().iter().product(),
    };
    tensors.map(size).max().unwrap_or(0) as u64
}

/// What the scheduler is told of a request's inputs.
pub(crate) struct Measures {
    pub(crate) size: u64,
    pub(crate) shape: u64,
    pub(crate) rows: Option<Rows>,
}

/// The same in every process, since a race's record has it.
fn hash_of<'a>(shapes: impl Iterator<Item = &'a [usize]>) -> u64 {
    let numbers = shapes.flat_map(|shape| [shape.len()].into_iter().chain(shape.iter().copied()));
    numbers.fold(0, |hash, number| xxh3_64_with_seed(&(number as u64).to_le_bytes(), hash))
}

#[inline]
pub(crate) fn measure(interface: &Interface, inputs: &Inputs) -> Measures {
    if interface.is_fixed { Measures { size: 1, shape: 0, rows: None } } else { measure_dynamic(interface, inputs) }
}

#[inline(never)]
fn measure_dynamic(interface: &Interface, inputs: &Inputs) -> Measures {
    let required = interface.required_inputs().len();
    let tensors = || (0..required).map(|index| inputs.tensor(index));
    let rows = || {
        let count = *inputs.tensor(0).shape().first().filter(|&&count| count > 0)?;
        let is_plain =
            |tensor: &Tensor| tensor.shape().first() == Some(&count) && device_tensor::location(tensor).is_none();
        let has_optional = (required..inputs.each.len()).any(|index| inputs.tensor(index).shape() != LEFT_OUT);
        if !tensors().all(is_plain) || has_optional || !inputs.outputs_on_device.is_empty() {
            return None;
        }
        Some(Rows { count: count.try_into().ok()?, shape: hash_of(tensors().map(|tensor| &tensor.shape()[1..])) })
    };
    let shape = hash_of(tensors().map(Tensor::shape));
    Measures { size: size_of(tensors()), shape, rows: interface.has_rows.then(rows).flatten() }
}

/// Of a request that could be split. For any other it says nothing.
#[inline]
pub(crate) fn variety_of(interface: &Interface, inputs: &Inputs) -> Variety {
    if interface.has_rows && measure(interface, inputs).rows.is_some_and(|rows| rows.count > 1) {
        Variety::of((0..interface.required_inputs().len()).map(|index| inputs.tensor(index)))
    } else {
        Variety::default()
    }
}

pub(crate) fn row_bytes(tensor: &Tensor, rows: Range<usize>) -> &[u8] {
    let each = tensor.bytes().len() / tensor.shape()[0];
    &tensor.bytes()[rows.start * each..rows.end * each]
}

pub(super) fn are_all_equal(tensor: &Tensor) -> bool {
    (1..tensor.shape()[0]).all(|row| row_bytes(tensor, row..row + 1) == row_bytes(tensor, 0..1))
}

/// Makes `to` these rows, one after another, and returns how many bytes that copied.
fn concatenate<'a>(
    pieces: impl Iterator<Item = (&'a Tensor, Range<usize>)> + Clone,
    to: &mut Tensor,
    domain: &Domain,
    usage: &dyn Fn() -> Option<Usage>,
) -> Result<u64> {
    let Some((first, _)) = pieces.clone().next() else { return Ok(0) };
    if pieces.clone().any(|(tensor, _)| tensor.shape()[1..] != first.shape()[1..]) {
        bail!(Unsupported, "rows of different shapes cannot be joined into one batch");
    }
    let mut shape = first.shape().to_vec();
    shape[0] = pieces.clone().map(|(_, rows)| rows.len()).sum();
    domain.fit_for(to, first.dtype(), &shape, usage).or_else(|_| Domain::HOST.fit(to, first.dtype(), &shape))?;
    let mut rest = to.bytes_mut();
    for (tensor, rows) in pieces {
        let from = row_bytes(tensor, rows);
        rest.split_off_mut(..from.len()).expect("it was made for them").copy_from_slice(from);
    }
    Ok(to.bytes().len() as u64)
}

/// A copy in ordinary memory.
pub(crate) fn first_row(tensor: &Tensor) -> Result<Tensor> {
    if tensor.shape().first().is_none_or(|&rows| rows == 0) {
        bail!(Unsupported, "the tensor has no rows");
    }
    let mut row = Tensor::default();
    concatenate([(tensor, 0..1)].into_iter(), &mut row, &Domain::HOST, &|| None).map(|_| row)
}

/// Makes `to` a batch's inputs, of which the first `required` have rows.
pub(crate) fn gather(
    parts: &[Part],
    required: usize,
    to: &mut Vec<Tensor>,
    domain: &Domain,
    usage: &dyn Fn(usize) -> Option<Usage>,
) -> Result<()> {
    to.resize_with(parts[0].inputs.each.len(), Tensor::default);
    for (index, to) in to.iter_mut().enumerate() {
        if index < required {
            let pieces = parts.iter().map(|part| (part.inputs.tensor(index), part.rows.clone()));
            concatenate(pieces, to, domain, &|| usage(index))?;
        } else {
            Domain::HOST.copy(parts[0].inputs.tensor(index), to)?;
        }
    }
    Ok(())
}

/// Copies some rows of a batch's outputs, and returns how many bytes those were.
pub(crate) fn scatter(batch: &[Output], rows: Range<usize>, to: &mut [Output], domain: &Domain) -> Result<u64> {
    let copy = |(from, to): (&Output, &mut Output)| {
        concatenate([(from.tensor(), rows.clone())].into_iter(), &mut to.buffer, domain, &|| None)
    };
    batch.iter().zip(to).map(copy).sum()
}

/// Whether the answers of a request's parts differ only in their number of rows.
pub(crate) fn can_assemble(answers: &[Box<Outputs>]) -> bool {
    let is_like = |(a, b): (&Output, &Output)| a.tensor().shape()[1..] == b.tensor().shape()[1..];
    answers.windows(2).all(|pair| pair[0].each.iter().zip(&pair[1].each).all(is_like))
}

/// Joins those answers, in their order.
pub(crate) fn assemble(answers: &[Box<Outputs>], to: &mut [Output]) -> Result<()> {
    for (index, to) in to.iter_mut().enumerate() {
        let tensors = answers.iter().map(|answer| answer.each[index].tensor());
        concatenate(tensors.map(|it| (it, 0..it.shape()[0])), &mut to.buffer, &Domain::HOST, &|| None)?;
    }
    Ok(())
}
