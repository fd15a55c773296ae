//! One runner, and a job of one to a whole batch of requests on it.

#![allow(unsafe_code, reason = "tensors are read and written in the vendor's memory")]

use crate::facts::OwnBuffer;
use crate::layout::{Port, Use};
use crate::memory::{Lent, Taken};
use crate::model::Compiled;
use crate::tail;
use crate::vart::{Buffer, Runner};
use infermux_sdk::{Input, Phases, Request, Result, Slot, bail};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::time::Instant;

pub(crate) struct DpuSlot {
    /// `None` after a failure: a runner that has thrown aborts at its next job.
    runner: Option<Runner>,
    /// As [`Runner::execute`] takes them.
    addresses: Vec<u64>,
    tail_buffers: tail::Buffers,
    model: Arc<Compiled>,
}

/// Where one register of one request is.
enum Place<'a> {
    /// In the runner's own buffer.
    Own,
    /// In the blob that the application filled.
    Lent(&'a Buffer),
    /// In a buffer that the application will get its outputs in.
    Taken(Arc<Taken>),
}

struct Job<'a> {
    model: &'a Compiled,
    runner: &'a mut Runner,
    addresses: &'a mut [u64],
    /// For each request, each of the layout's regions.
    places: Vec<Place<'a>>,
}

impl DpuSlot {
    pub(crate) fn new(model: &Arc<Compiled>) -> Result<Self> {
        let layout = &model.layout;
        let addresses = vec![0; (layout.inputs.len() + layout.outputs.len()) * layout.batch];
        Ok(Self { runner: Some(model.runner()?), addresses, tail_buffers: model.tail.buffers(), model: model.clone() })
    }
}

impl Slot for DpuSlot {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        self.run_batch(slice::from_mut(request))
    }

    fn run_batch(&mut self, requests: &mut [Request]) -> Result<()> {
        let (model, start) = (&*self.model, Instant::now());
        let mut runner = self.runner.take().map_or_else(|| model.runner(), Ok)?;
        let places = requests.iter().flat_map(|request| places(model, request.inputs)).collect();
        let mut job = Job { model, runner: &mut runner, addresses: &mut self.addresses, places };
        job.upload(requests)?;
        let uploaded = Instant::now();
        job.execute()?;
        let computed = Instant::now();
        if model.trusted_time.is_some_and(|limit| computed - uploaded >= limit) {
            bail!(
                Transient,
                "the job took {:.0?}, so rt-engine timed out, and the outputs may be those of an earlier job",
                computed - uploaded
            );
        }
        job.download(requests)?;
        for (row, request) in requests.iter_mut().enumerate() {
            model.tail.run(&mut self.tail_buffers, |output| job.answer(row, output), request)?;
        }
        let phases = Phases::new(uploaded - start, computed - uploaded, computed.elapsed());
        requests.iter_mut().for_each(|request| request.phases = Some(phases));
        self.runner = Some(runner);
        Ok(())
    }
}

fn places<'a>(model: &'a Compiled, inputs: &'a [Input]) -> impl Iterator<Item = Place<'a>> {
    model.layout.regions.iter().zip(&model.shelves).map(|(region, shelf)| {
        let place = model.allocator.as_ref().and_then(|allocator| match region.usage {
            Use::Input(index) => {
                // The blob may have been made for another input, or another model.
                let Lent { memory, offset } = inputs[index].blob()?;
                let fits = *offset == model.layout.inputs[index].offset && memory.buffer.bytes >= region.bytes;
                (fits && memory.is_from(allocator)).then_some(Place::Lent(&memory.buffer))
            }
            Use::Outputs => shelf.take(allocator, region.bytes).map(Place::Taken),
            Use::Own => None,
        });
        place.unwrap_or(Place::Own)
    })
}

fn own_row(buffers: &[OwnBuffer], port: &Port, row: usize) -> NonNull<[u8]> {
    let start = NonNull::new(ptr::with_exposed_provenance_mut(buffers[port.own].rows[row]));
    NonNull::slice_from_raw_parts(start.expect("the layout has checked it"), port.bytes)
}

impl<'a> Job<'a> {
    fn place(&self, row: usize, port: &Port) -> &Place<'a> {
        port.region.map_or(&Place::Own, |region| &self.places[row * self.model.layout.regions.len() + region])
    }

    fn uses_own(&self, rows: usize, port: &Port) -> bool {
        (0..rows).any(|row| matches!(self.place(row, port), Place::Own))
    }

    fn upload(&mut self, requests: &mut [Request]) -> Result<()> {
        let layout = &self.model.layout;
        // Rows with no request compute in the runner's own buffers.
        self.addresses.fill(0);
        for port in &layout.outputs {
            for row in 0..requests.len() {
                let Place::Taken(taken) = self.place(row, port) else { continue };
                // The last holder may have written here, and a dirty cache line could land on the card's answer.
                taken.buffer().send(port.offset, port.bytes)?;
                let address = taken.buffer().address + port.offset as u64;
                self.addresses[(layout.inputs.len() + port.own) * layout.batch + row] = address;
            }
        }
        for (index, port) in layout.inputs.iter().enumerate() {
            for (row, request) in requests.iter_mut().enumerate() {
                let (buffer, copy_to) = match self.place(row, port) {
                    Place::Lent(buffer) => (Some(*buffer), None),
                    Place::Taken(taken) => (Some(taken.buffer()), Some(taken.buffer().memory(port.offset, port.bytes))),
                    Place::Own => (None, Some(own_row(&self.runner.own.inputs, port, row))),
                };
                if let Some(mut memory) = copy_to {
                    // SAFETY: the layout has checked the range, and only this job has the buffer.
                    unsafe { memory.as_mut() }.copy_from_slice(request.inputs[index].bytes());
                    request.copied_bytes += port.bytes as u64;
                }
                if let Some(buffer) = buffer {
                    buffer.send(port.offset, port.bytes)?;
                    self.addresses[port.own * layout.batch + row] = buffer.address + port.offset as u64;
                }
            }
            if self.uses_own(requests.len(), port) {
                self.runner.sync_own(false, port.own, port.bytes)?;
            }
        }
        Ok(())
    }

    fn execute(&mut self) -> Result<()> {
        let addresses = Some(&*self.addresses).filter(|_| !self.model.layout.regions.is_empty());
        // SAFETY: `upload` has set them from `places`, which keeps buffers that hold whole registers on this card.
        unsafe { self.runner.execute(addresses) }
    }

    fn download(&mut self, requests: &mut [Request]) -> Result<()> {
        for (index, port) in self.model.layout.outputs.iter().enumerate() {
            if self.uses_own(requests.len(), port) {
                self.runner.sync_own(true, port.own, port.bytes)?;
            }
            for (row, request) in requests.iter_mut().enumerate() {
                let taken = if let Place::Taken(taken) = self.place(row, port) { Some(taken) } else { None };
                taken.map_or(Ok(()), |taken| taken.buffer().fetch(port.offset, port.bytes))?;
                let Some(output) = self.model.tail.passes_on(index) else { continue };
                let output = &mut request.outputs[output];
                if let Some(taken) = taken {
                    let memory = taken.buffer().memory(port.offset, port.bytes);
                    // SAFETY: outputs in a region do not overlap, and the buffer is not used again while it is held.
                    unsafe { output.give_raw(&port.shape, memory, taken.clone())? };
                } else {
                    output.bytes_mut(&port.shape)?.copy_from_slice(self.answer(row, index));
                    request.copied_bytes += port.bytes as u64;
                }
            }
        }
        Ok(())
    }

    /// One request's part of an output of the DPU, once it has been fetched.
    fn answer(&self, row: usize, output: usize) -> &[u8] {
        let port = &self.model.layout.outputs[output];
        let memory = match self.place(row, port) {
            Place::Taken(taken) => taken.buffer().memory(port.offset, port.bytes),
            _ => own_row(&self.runner.own.outputs, port, row),
        };
        // SAFETY: the layout has checked the range, the runner is idle, and the application has no result yet.
        unsafe { memory.as_ref() }
    }
}
