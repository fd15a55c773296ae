//! Where each tensor of a run lies for the engine, and the transfers that take it there and back.

use crate::cuda::{Address, Current, DeviceBuffer, Pinned, Stream};
use crate::memory::{Pooled, with_headroom};
use crate::model::Shared;
use crate::narrowed::Narrowed;
use crate::tensorrt::{Context, Port};
use infermux_sdk::{Input, Output, Request, Result, Shape, error};
use std::ptr::NonNull;
use std::sync::Arc;

/// What TensorRT requires of an address.
const ALIGNMENT: u64 = 256;

/// The binding set of one slot. Its vectors are in the engine's order of tensors.
pub(crate) struct Bindings {
    addresses: Vec<Address>,
    /// The slot's own device memory, for tensors that the engine cannot use where they are.
    staging: Vec<Option<DeviceBuffer>>,
    /// What is left to do for each output once the engine has been started.
    pending: Vec<Pending>,
    narrowed: Vec<Narrowed>,
    model: Arc<Shared>,
}

enum Pending {
    Nothing,
    Download(NonNull<[u8]>),
    /// Its shape depends on the data, so TensorRT asks for its memory during the run.
    Unshaped(Option<Pooled<DeviceBuffer>>),
}

// SAFETY: the pointer is used only during the run that set it.
unsafe impl Send for Pending {}

fn size(port: &Port, shape: &[usize]) -> Result<usize> {
    Shape::new(shape)?.bytes(port.spec.dtype())
}

impl Bindings {
    pub(crate) fn new(model: Arc<Shared>) -> Self {
        let tensors = || 0..model.engine.inputs.len() + model.engine.outputs.len();
        Self {
            addresses: tensors().map(|_| Address::default()).collect(),
            staging: tensors().map(|_| None).collect(),
            pending: tensors().map(|_| Pending::Nothing).collect(),
            narrowed: tensors().map(|_| Narrowed::default()).collect(),
            model,
        }
    }

    /// Binds the inputs, and returns whether any had to be transferred.
    ///
    /// # Safety
    /// The request and the bindings are kept until the stream has been waited for.
    pub(crate) unsafe fn bring_inputs(
        &mut self,
        current: &Current,
        stream: &Stream,
        request: &mut Request,
    ) -> Result<bool> {
        let mut has_transfers = false;
        for (port, input) in self.model.engine.inputs.iter().zip(request.inputs) {
            let bytes = size(port, &input.shape())?;
            let about = |why: infermux_sdk::Error| why.about(format_args!("input {:?}", port.spec.name()));
            if port.is_narrowed {
                let narrow = self.narrowed[port.index].narrow(input).map_err(about)?;
                self.addresses[port.index] = stage(current, &mut self.staging[port.index], bytes)?;
                if bytes > 0 {
                    (has_transfers, request.copied_bytes) = (true, request.copied_bytes + bytes as u64);
                    // SAFETY: the caller's promise, and both sides hold this many bytes.
                    unsafe { stream.upload(current, narrow, self.addresses[port.index])? };
                }
                continue;
            }
            let reachable = reach(current, &self.model, input, bytes).map_err(about)?;
            if let Some(address) = reachable.filter(|address| address.start.is_multiple_of(ALIGNMENT)) {
                self.addresses[port.index] = address;
                continue;
            }
            let staged = stage(current, &mut self.staging[port.index], bytes)?;
            self.addresses[port.index] = staged;
            if bytes == 0 {
                continue;
            }
            has_transfers = true;
            // Only a card's transfer from page-locked memory is no copy.
            if reachable.is_some() || current.is_integrated || input.blob::<Pinned>().is_none() {
                request.copied_bytes += bytes as u64;
            }
            // SAFETY: the caller's promise, and both sides hold this many bytes.
            unsafe {
                match reachable {
                    Some(misaligned) => stream.copy(current, misaligned, staged, bytes)?,
                    None => stream.upload(current, &input.bytes()[..bytes], staged)?,
                }
            }
        }
        Ok(has_transfers)
    }

    /// Gives each output whose shape is known its memory, and binds it.
    pub(crate) fn place_outputs(
        &mut self,
        current: &Current,
        request: &mut Request,
        shapes: &[Option<Vec<usize>>],
    ) -> Result<()> {
        for ((port, output), shape) in self.model.engine.outputs.iter().zip(&mut *request.outputs).zip(shapes) {
            (self.addresses[port.index], self.pending[port.index]) = match shape {
                None => (Address::default(), Pending::Unshaped(None)),
                Some(shape) if port.is_narrowed => {
                    let room = self.narrowed[port.index].room(output, shape)?;
                    (stage(current, &mut self.staging[port.index], room.len())?, Pending::Download(room))
                }
                Some(shape) if output.stays_on_device() => {
                    let buffer = self.model.device_outputs.take(current, size(port, shape)?)?;
                    (give_device(output, shape, buffer)?, Pending::Nothing)
                }
                Some(shape) => {
                    let home = Home::find(current, &self.model, output, shape, &mut request.copied_bytes)?;
                    match home.mapped.filter(|address| address.start.is_multiple_of(ALIGNMENT)) {
                        Some(address) => (address, Pending::Nothing),
                        None => {
                            let staged = stage(current, &mut self.staging[port.index], home.memory.len())?;
                            (staged, Pending::Download(home.memory))
                        }
                    }
                }
            };
        }
        Ok(())
    }

    /// The addresses, and what gives memory to the outputs that have none.
    pub(crate) fn for_launch<'a>(
        &'a mut self,
        current: &'a Current,
    ) -> (&'a [Address], impl FnMut(usize, usize) -> Option<Address>) {
        let (pending, pool) = (&mut self.pending, &self.model.device_outputs);
        let allocator = move |tensor: usize, bytes| {
            let buffer = pool.take(current, bytes).inspect_err(|why| tracing::warn!("{why}")).ok()?;
            let address = buffer.address;
            *pending.get_mut(tensor)? = Pending::Unshaped(Some(buffer));
            Some(address)
        };
        (&self.addresses, allocator)
    }

    /// Follows the launch with the outputs' transfers, and returns whether there are any.
    ///
    /// # Safety
    /// As for [`bring_inputs`](Self::bring_inputs).
    pub(crate) unsafe fn fetch_outputs(
        &mut self,
        current: &Current,
        stream: &Stream,
        context: &Context,
        request: &mut Request,
    ) -> Result<bool> {
        let mut has_transfers = false;
        for (port, output) in self.model.engine.outputs.iter().zip(&mut *request.outputs) {
            let (from, to) = match &mut self.pending[port.index] {
                Pending::Nothing => continue,
                Pending::Download(to) => (self.addresses[port.index], *to),
                Pending::Unshaped(buffer) => {
                    let unsound = || {
                        error!(
                            Transient,
                            "TensorRT did not report the shape or memory of output {:?}",
                            port.spec.name()
                        )
                    };
                    let shape = context.found_shape(port).ok_or_else(unsound)?;
                    if size(port, &shape)? > buffer.as_ref().map_or(0, |buffer| buffer.bytes) {
                        return Err(unsound());
                    }
                    if output.stays_on_device() && !port.is_narrowed {
                        give_device(
                            output,
                            &shape,
                            buffer.take().map_or_else(|| self.model.device_outputs.take(current, 0), Ok)?,
                        )?;
                        continue;
                    }
                    let home = match port.is_narrowed {
                        true => self.narrowed[port.index].room(output, &shape)?,
                        false => Home::find(current, &self.model, output, &shape, &mut request.copied_bytes)?.memory,
                    };
                    (buffer.as_ref().map(|buffer| buffer.address).unwrap_or_default(), home)
                }
            };
            if !to.is_empty() {
                has_transfers = true;
                // SAFETY: the caller's promise, and both sides hold this many bytes.
                unsafe { stream.download(current, from, to)? };
            }
        }
        Ok(has_transfers)
    }

    /// Call it once the outputs have been downloaded.
    pub(crate) fn widen_outputs(&self, request: &mut Request) -> Result<()> {
        for (port, output) in self.model.engine.outputs.iter().zip(&mut *request.outputs) {
            if port.is_narrowed {
                request.copied_bytes += self.narrowed[port.index].widen(output)?;
            }
        }
        Ok(())
    }

    /// Call it once the stream has been waited for.
    pub(crate) fn end_run(&mut self, context: &mut Context) -> Result<()> {
        let mut result = Ok(());
        // A tensor stays registered with a DLA while it is bound, and the application may free its own at any time.
        if self.model.engine.target.dla_core.is_some() {
            for (tensor, (address, staging)) in self.addresses.iter().zip(&self.staging).enumerate() {
                if staging.as_ref().is_none_or(|own| own.address != *address) {
                    result = result.and(context.unbind(tensor));
                }
            }
        }
        self.pending.fill_with(|| Pending::Nothing);
        result
    }
}

/// An input's address, if the device can read it where it lies.
fn reach(current: &Current, model: &Shared, input: &Input, bytes: usize) -> Result<Option<Address>> {
    match (input.device_memory(), input.blob::<Pinned>()) {
        _ if bytes == 0 => Ok(None),
        (Some(memory), _) => Address::foreign(current, memory.address, bytes).map(Some),
        (None, Some(pinned)) if model.works_in_place => pinned.mapped(current).map(Some),
        (None, _) => Ok(None),
    }
}

fn stage(current: &Current, staging: &mut Option<DeviceBuffer>, bytes: usize) -> Result<Address> {
    // One that is too small is freed first, to make room.
    let kept = staging.take().filter(|buffer| buffer.bytes >= bytes);
    Ok(staging.insert(kept.map_or_else(|| DeviceBuffer::new(current, with_headroom(bytes)), Ok)?).address)
}

fn give_device(output: &mut Output, shape: &[usize], buffer: Pooled<DeviceBuffer>) -> Result<Address> {
    let address = buffer.address;
    // SAFETY: the run waits for the engine to fill it, and the pool does not lend it again until it is dropped.
    unsafe { output.give_device(shape, address.start, buffer) }.map(|()| address)
}

/// The host memory that an output ends up in.
struct Home {
    memory: NonNull<[u8]>,
    /// Where an integrated GPU can write it in place.
    mapped: Option<Address>,
}

impl Home {
    fn find(current: &Current, model: &Shared, output: &mut Output, shape: &[usize], copied: &mut u64) -> Result<Self> {
        let bytes = Shape::new(shape)?.bytes(output.dtype())?;
        let mapped = |pinned: &Pinned| model.works_in_place.then(|| pinned.mapped(current)).transpose();
        let is_staged = current.is_integrated && !model.works_in_place;
        // The host cannot size a dynamic output's buffer, and would make up for that with pageable memory.
        if output.blob::<Pinned>().is_some_and(|offered| offered.memory.len() < bytes) {
            *copied += if is_staged { bytes as u64 } else { 0 };
            let own = model.host_outputs.take(current, bytes)?;
            let home = Self { memory: NonNull::slice_from_raw_parts(own.memory.cast(), bytes), mapped: mapped(&own)? };
            // SAFETY: the pool's memory is initialised and aligned, and is not lent again until it is dropped.
            return unsafe { output.give_raw(shape, home.memory, own) }.map(|()| home);
        }
        let memory = NonNull::from(output.bytes_mut(shape)?);
        let pinned = output.blob::<Pinned>();
        // The driver passes pageable memory through a buffer of its own.
        *copied += if pinned.is_none() || is_staged { bytes as u64 } else { 0 };
        Ok(Self { memory, mapped: pinned.map(mapped).transpose()?.flatten() })
    }
}
