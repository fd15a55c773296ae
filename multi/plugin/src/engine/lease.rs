//! Lending. A lease is a permit and a set of input blobs in one memory domain. It holds no slot, and outputs are
//! taken only when a run starts, in the domain of the device that runs it.

use super::{Engine, Run};
use crate::setup::Member;
use crate::sync::{Completion, Permits};
use crate::{Completed, Failed};
use infermux_runtime::{Output, Tensor, lock};
use infermux_sched::DeviceSet;
use infermux_types::Signature;
use std::sync::{Arc, Mutex};

const DEFAULT_BYTES: usize = 256 << 20;
const DEFAULT_LIMITS: (usize, usize) = (64, 4096);
const LEASES_PER_WORKER: usize = 4;

pub(crate) struct Pool {
    pub(crate) permits: Permits,
    /// By memory domain. What came back last is lent first, since it is warm.
    shelves: Mutex<Vec<Shelf>>,
    has_choice: bool,
}

#[derive(Default)]
struct Shelf {
    inputs: Vec<Buffers>,
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    runs: Vec<Box<Run>>,
}

struct Buffers {
    /// Shared with each run that reads them.
    inputs: Arc<Inputs>,
    completion: Arc<Completion<Result<Completed, Failed>>>,
}

pub(crate) struct Inputs {
    pub(crate) each: Vec<Input>,
    /// The outputs that the application wants left in the device's own memory.
    pub(crate) outputs_on_device: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Input {
    pub(crate) lent: Tensor,
    pub(crate) own: Option<Arc<Tensor>>,
    pub(crate) filling: Filling,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Filling {
    #[default]
    Never,
    /// The lent blob holds an earlier request's input.
    Earlier,
    Now,
}

impl infermux_runtime::Inputs for Inputs {
    #[inline]
    fn tensor(&self, index: usize) -> &Tensor {
        self.each[index].own.as_deref().unwrap_or(&self.each[index].lent)
    }
}

impl Pool {
    pub(super) fn new(members: &[Member]) -> Self {
        Self {
            permits: Permits::new(0),
            shelves: Mutex::new(members.iter().map(|_| Shelf::default()).collect()),
            has_choice: members.iter().any(|member| member.config.memory_domain != 0),
        }
    }

    pub(super) fn default_limit(signature: &Signature, workers: usize) -> usize {
        let sizes =
            signature.inputs.iter().map(|spec| Some(spec.shape()?.iter().product::<usize>() * spec.dtype().size()));
        // A dynamic input may be of any size, so take it to be a megabyte.
        let bytes: usize = sizes.map(|size| size.unwrap_or(1 << 20)).sum();
        (DEFAULT_BYTES / bytes.max(1)).clamp(DEFAULT_LIMITS.0, DEFAULT_LIMITS.1).max(LEASES_PER_WORKER * workers)
    }

    #[inline]
    pub(super) fn take_run(&self, member: &Member, outputs: usize) -> Box<Run> {
        let shelved = lock(&self.shelves)[member.config.memory_domain].runs.pop();
        shelved.unwrap_or_else(|| {
            let mut run = Box::<Run>::default();
            run.outputs.resize_with(outputs, Output::default);
            run
        })
    }

    #[inline]
    pub(crate) fn shelve_run(&self, members: &[Member], mut run: Box<Run>) {
        run.reset();
        let mut shelves = lock(&self.shelves);
        let shelf = &mut shelves[members[run.attempt.device].config.memory_domain].runs;
        if shelf.len() < DEFAULT_LIMITS.1 {
            shelf.push(run);
        }
    }

    pub(super) fn clear(&self) {
        let emptied: Vec<_> = lock(&self.shelves).iter_mut().map(std::mem::take).collect();
        drop(emptied);
    }
}

pub(crate) struct Lease {
    pub(crate) engine: Arc<Engine>,
    /// `None` once it has been released.
    buffers: Option<Buffers>,
    domain: usize,
    /// The scheduler is counting it as on its way.
    booked: bool,
    has_permit: bool,
}

impl Lease {
    /// Takes over a permit that the caller has acquired.
    pub(crate) fn new(engine: &Arc<Engine>, allowed: DeviceSet) -> Self {
        let booked = engine.pool.has_choice;
        let domain = if booked { engine.books().scheduler.lend(engine.now(), allowed) } else { 0 };
        let shelved = lock(&engine.pool.shelves)[domain].inputs.pop();
        let buffers = shelved.unwrap_or_else(|| {
            let inputs = engine.interface().signature.inputs.iter().map(|_| Input::default()).collect();
            Buffers {
                inputs: Arc::new(Inputs { each: inputs, outputs_on_device: Vec::new() }),
                completion: Arc::default(),
            }
        });
        Self { engine: engine.clone(), buffers: Some(buffers), domain, booked, has_permit: true }
    }

    fn buffers(&self) -> &Buffers {
        self.buffers.as_ref().expect("the lease has not been released")
    }

    #[inline]
    pub(crate) fn inputs(&self) -> &Arc<Inputs> {
        &self.buffers().inputs
    }

    /// Only before the request has started. The number is that of its memory domain.
    #[inline]
    pub(crate) fn inputs_mut(&mut self) -> (&mut Inputs, usize, &Arc<Engine>) {
        let inputs = self.buffers.as_mut().and_then(|buffers| Arc::get_mut(&mut buffers.inputs));
        (inputs.expect("no run shares a lease that has not started"), self.domain, &self.engine)
    }

    #[inline]
    pub(crate) fn completion(&self) -> &Arc<Completion<Result<Completed, Failed>>> {
        &self.buffers().completion
    }

    /// The domain that the request should run in, unless all its inputs are the application's own.
    pub(super) fn home(&self) -> Option<usize> {
        self.inputs().each.iter().any(|input| input.own.is_none()).then_some(self.domain)
    }

    pub(super) fn take_booking(&mut self) -> Option<usize> {
        std::mem::take(&mut self.booked).then_some(self.domain)
    }

    /// Stops it counting towards the limit on requests.
    pub(crate) fn release_permit(&mut self) {
        if std::mem::take(&mut self.has_permit) {
            self.engine.pool.permits.release();
        }
    }

    fn shelve(&self, mut buffers: Buffers) {
        // A hung run may still be reading the inputs. They are then its to free.
        let Some(inputs) = Arc::get_mut(&mut buffers.inputs) else { return };
        inputs.outputs_on_device.clear();
        for input in &mut inputs.each {
            input.own = None;
            if input.filling == Filling::Now {
                input.filling = Filling::Earlier;
            }
        }
        if Arc::get_mut(&mut buffers.completion).is_none() {
            buffers.completion = Arc::default();
        }
        let mut shelves = lock(&self.engine.pool.shelves);
        if self.has_permit || shelves[self.domain].inputs.len() < DEFAULT_LIMITS.0 {
            shelves[self.domain].inputs.push(buffers);
        }
    }

    pub(crate) fn is_released(&self) -> bool {
        self.buffers.is_none()
    }

    #[inline]
    pub(crate) fn release(&mut self) {
        let Some(buffers) = self.buffers.take() else { return };
        if self.engine.process.forked() {
            return std::mem::forget((buffers, self.engine.clone()));
        }
        if let Some(domain) = self.take_booking() {
            self.engine.books().scheduler.unlend(domain);
        }
        self.shelve(buffers);
        self.release_permit();
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}
