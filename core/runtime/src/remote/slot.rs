//! One slot of a model in a child.

use super::process::Child;
use super::wire::{self, Channel, Contents, Order, Ran, Run, StopOrder};
use crate::memory::arena::{Arena, Region};
use crate::memory::blob::Owner;
use crate::memory::tensor::Tensor;
use crate::rows::Tensors;
use crate::spin::Spinner;
use crate::stop::Stopper;
use infermux_types::{DType, Result, Shape, bail};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) struct RemoteSlot {
    channel: Channel,
    child: Arc<Child>,
    arena: Arc<Arena>,
    spinner: Spinner,
    pub(crate) stopper: Option<Stopper>,
    /// How many runs the child has been given. It is used under the stopper's lock.
    runs: Arc<AtomicU64>,
}

fn region(tensor: &Tensor) -> Region {
    match tensor.blob().map(|blob| &blob.owner) {
        Some(Owner::Mapped(mapping)) => mapping.region,
        _ => unreachable!("a slot brings every tensor into its domain"),
    }
}

/// Each request's index with each tensor's, in the order of the wire.
fn places(rows: usize, each: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..rows).flat_map(move |row| (0..each).map(move |index| (row, index)))
}

fn output_regions(tensors: &mut Tensors) -> Vec<Region> {
    let places = places(tensors.rows.len(), tensors.info.signature.outputs.len());
    places.map(|(row, index)| region(&tensors.output(row, index).1.buffer)).collect()
}

/// Gives each output buffer the shape, and the room, that the child states.
fn fit_outputs(tensors: &mut Tensors, outputs: &[Contents]) -> Result<()> {
    let rows = tensors.rows.len();
    let each = tensors.info.signature.outputs.len();
    let domain = tensors.domain;
    if outputs.len() != rows * each {
        bail!(Transient, "its process answered with {} outputs, not {}", outputs.len(), rows * each);
    }
    for ((row, index), contents) in places(rows, each).zip(outputs) {
        let (spec, output) = tensors.output(row, index);
        let len = if spec.dtype() == DType::String { contents.len } else { contents.shape.bytes(spec.dtype())? };
        domain.fit_bytes(&mut output.buffer, spec.dtype(), contents.shape, len, &|| None)?;
    }
    Ok(())
}

impl RemoteSlot {
    pub(super) fn new(channel: Channel, child: &Arc<Child>, arena: &Arc<Arena>, stop_id: Option<u64>) -> Self {
        let runs = Arc::new(AtomicU64::new(0));
        let stopper = stop_id.map(|slot| {
            let (child, runs) = (child.clone(), runs.clone());
            // The child withdraws a stop by itself, when the next run comes.
            Stopper::new(Box::new(move |is_stopped| {
                let order = Order::Stop(StopOrder { slot, run: runs.load(Relaxed) });
                if is_stopped && let Err(why) = wire::post(&child.socket, &order) {
                    tracing::debug!("cannot stop a run in the process {}: {why}", child.id);
                }
            }))
        });
        Self { channel, child: child.clone(), arena: arena.clone(), spinner: Spinner::default(), stopper, runs }
    }

    pub(crate) fn run(&mut self, tensors: &mut Tensors) -> Result<()> {
        let input = |(row, index)| {
            let (tensor, shape) = tensors.input(row, index);
            Ok((region(tensor), Contents { dtype: tensor.dtype, shape: Shape::new(shape)?, len: tensor.bytes().len() }))
        };
        let inputs =
            places(tensors.rows.len(), tensors.info.signature.inputs.len()).map(input).collect::<Result<_>>()?;
        if let Some(stopper) = &self.stopper {
            stopper.check_and(|| _ = self.runs.fetch_add(1, Relaxed))?;
        }
        let run = Run {
            inputs,
            outputs: output_regions(tensors),
            freed: self.arena.take_freed(),
            costs: tensors.rows.iter().map(|row| (row.copied_bytes, None)).collect(),
        };
        let gone = |why| self.child.gone(why);
        self.channel.send(&run).map_err(gone)?;
        loop {
            match self.channel.receive_soon(&self.spinner).map_err(gone)? {
                Ran::Needs(outputs) => {
                    let room = fit_outputs(tensors, &outputs).map(|()| output_regions(tensors));
                    self.channel.send(&room).map_err(gone)?;
                }
                Ran::Done { outputs, costs } => {
                    tensors.rows.iter_mut().zip(costs).for_each(|(row, cost)| (row.copied_bytes, row.phases) = cost);
                    return fit_outputs(tensors, &outputs?);
                }
            }
        }
    }
}

impl Drop for RemoteSlot {
    fn drop(&mut self) {
        self.stopper.iter().for_each(Stopper::disconnect);
    }
}
