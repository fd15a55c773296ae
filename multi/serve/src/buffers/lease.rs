//! One model's leases, and how a request that holds one ends.

use super::allocation::Allocation;
use super::outputs::Outputs;
use super::pool::BufferPool;
use super::shelf::{Buffers, Shelf};
use crate::setup::Description;
use crate::sync::{Completion, Permits};
use infermux_frames::Placement;
use infermux_runtime::{Conversion, Domain, Output, Tensor};
use infermux_sched::{CandidateId, Nanos};
use infermux_types::{Error, TensorSpec};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Unless the application says otherwise, there are as many leases as have this many bytes of inputs, within limits.
const DEFAULT_BYTES: usize = 256 << 20;
const FEWEST_LEASES: usize = 64;
const MOST_LEASES: usize = 4096;
const LEASES_PER_WORKER: usize = 4;

/// How a request ends.
pub(crate) type Ending = Result<Answer, Box<Failure>>;

pub(crate) struct Answer {
    pub(crate) lease: Lease,
    /// `None` only while it is being dropped.
    pub(crate) outputs: Option<Box<Outputs>>,
}

pub(crate) struct Failure {
    pub(crate) error: Error,
    pub(crate) lease: Option<Lease>,
    pub(crate) attempts: u32,
}

/// One model's permits and idle buffers.
pub(crate) struct Lender {
    pub(crate) model: Description,
    pub(crate) permits: Permits,
    /// The bytes that front ends have copied into and out of its buffers.
    pub(crate) copied_by_callers: AtomicU64,
    /// For each candidate, those of its memory domain.
    shelves: Vec<Shelves>,
}

#[derive(Clone)]
struct Shelves {
    pool: Arc<BufferPool>,
    inputs: Arc<Shelf<Lent>>,
    outputs: Arc<Shelf<Box<Outputs>>>,
}

struct Lent {
    /// Shared with each run that reads them.
    inputs: Arc<Inputs>,
    completion: Arc<Completion<Ending>>,
    needed_at: Nanos,
}

pub(crate) struct Inputs {
    pub(crate) each: Vec<Input>,
    /// The outputs that the application wants left in the device's own memory.
    pub(crate) outputs_on_device: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Input {
    pub(crate) lent: Tensor,
    /// The device's own buffer, while `lent` is ordinary memory for want of it.
    pub(crate) coming: Option<Arc<Allocation>>,
    pub(crate) own: Option<Arc<Tensor>>,
    pub(crate) filling: Filling,
    /// Kept, once it has been made from a frame, for the frames to come.
    pub(crate) drawn: Option<Box<Drawn>>,
}

/// What a frame leaves, besides the lent input.
#[derive(Default)]
pub(crate) struct Drawn {
    /// `None` unless the input is now that frame.
    pub(crate) placement: Option<Placement>,
    /// The same input for a device that would have had to convert it. The other devices take the lent one.
    pub(crate) converted: Tensor,
    pub(crate) coming: Option<Arc<Allocation>>,
    pub(crate) conversion: Option<Conversion>,
}

impl Input {
    /// It is to be something else than the frame that it was, if it was one.
    #[inline]
    pub(crate) fn replace(&mut self, own: Option<Arc<Tensor>>) {
        self.own = own;
        if let Some(drawn) = &mut self.drawn {
            drawn.placement = None;
            drawn.conversion = None;
        }
    }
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

    fn converted(&self, index: usize, conversion: &Conversion) -> Option<&Tensor> {
        let drawn = self.each[index].drawn.as_deref()?;
        (drawn.conversion.as_ref() == Some(conversion)).then_some(&drawn.converted)
    }
}

impl Buffers for Lent {
    #[inline]
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let converted = self.inputs.each.iter().filter_map(|input| Some(&input.drawn.as_ref()?.converted));
        self.inputs.each.iter().map(|input| &input.lent).chain(converted)
    }

    fn needed_at(&mut self) -> &mut Nanos {
        &mut self.needed_at
    }
}

impl Lender {
    /// With one pool for each candidate.
    pub(crate) fn new(model: Description, pools: &[Arc<BufferPool>]) -> Arc<Self> {
        let mut shelves = Vec::<Shelves>::new();
        for pool in pools {
            let mate = shelves.iter().find(|mate| Arc::ptr_eq(&mate.pool, pool)).cloned();
            let new = || Shelves { pool: pool.clone(), inputs: Shelf::new(pool), outputs: Shelf::new(pool) };
            shelves.push(mate.unwrap_or_else(new));
        }
        Arc::new(Self { model, permits: Permits::new(0), copied_by_callers: 0.into(), shelves })
    }

    pub(crate) fn default_limit(inputs: &[TensorSpec], workers: usize) -> usize {
        let sizes = inputs.iter().map(|spec| Some(spec.shape()?.iter().product::<usize>() * spec.dtype().size()));
        // A dynamic input may be of any size, so take it to be a megabyte.
        let bytes: usize = sizes.map(|size| size.unwrap_or(1 << 20)).sum();
        (DEFAULT_BYTES / bytes.max(1)).clamp(FEWEST_LEASES, MOST_LEASES).max(LEASES_PER_WORKER * workers)
    }

    pub(crate) fn pool(&self, candidate: CandidateId) -> &Arc<BufferPool> {
        &self.shelves[candidate].pool
    }

    #[inline]
    pub(crate) fn take_outputs(&self, candidate: CandidateId, count: usize) -> Box<Outputs> {
        self.shelves[candidate].outputs.take().unwrap_or_else(|| {
            let mut outputs = Box::<Outputs>::default();
            outputs.each.resize_with(count, Output::default);
            outputs
        })
    }

    #[inline]
    pub(crate) fn put_outputs(&self, mut outputs: Box<Outputs>) {
        while let Some((_, unwanted)) = outputs.parts.pop() {
            self.put_outputs(unwanted);
        }
        outputs.reset();
        self.shelves[outputs.run.candidate].outputs.put(outputs, MOST_LEASES);
    }

    pub(crate) fn clear(&self) {
        for shelves in &self.shelves {
            shelves.inputs.clear();
            shelves.outputs.clear();
        }
    }
}

pub(crate) struct Lease {
    pub(crate) lender: Arc<Lender>,
    /// `None` once it has been released.
    lent: Option<Lent>,
    /// A candidate of the memory domain that it was lent from.
    pub(crate) home: CandidateId,
    has_permit: bool,
    pub(crate) copied_by_caller: u64,
    /// Takes over the buffers and the permit when this lease is released, and keeps them until it is dropped itself.
    pub(crate) guard: Option<Arc<OnceLock<Lease>>>,
}

impl Lease {
    /// Takes over a permit that the caller has acquired.
    #[inline]
    pub(crate) fn new(lender: &Arc<Lender>, home: CandidateId) -> Self {
        let lent = lender.shelves[home].inputs.take().unwrap_or_else(|| {
            let each = lender.model.interface().signature.inputs.iter().map(|_| Input::default()).collect();
            let inputs = Arc::new(Inputs { each, outputs_on_device: Vec::new() });
            Lent { inputs, completion: Arc::default(), needed_at: 0 }
        });
        Self { lender: lender.clone(), lent: Some(lent), home, has_permit: true, copied_by_caller: 0, guard: None }
    }

    /// Exchanges buffers that have not been touched for those of another memory domain.
    pub(crate) fn move_to(&mut self, home: CandidateId) {
        let mut other = Self::new(&self.lender, home);
        other.has_permit = false;
        std::mem::swap(&mut self.lent, &mut other.lent);
        std::mem::swap(&mut self.home, &mut other.home);
    }

    #[inline]
    pub(crate) fn count_copied(&mut self, bytes: usize) {
        self.copied_by_caller += bytes as u64;
        self.lender.copied_by_callers.fetch_add(bytes as u64, Relaxed);
    }

    #[inline]
    pub(crate) fn model(&self) -> &Description {
        &self.lender.model
    }

    fn lent(&self) -> &Lent {
        self.lent.as_ref().expect("the lease has not been released")
    }

    #[inline]
    pub(crate) fn inputs(&self) -> &Arc<Inputs> {
        &self.lent().inputs
    }

    /// Only before the request has started.
    #[inline]
    pub(crate) fn inputs_mut(&mut self) -> &mut Inputs {
        let inputs = self.lent.as_mut().and_then(|lent| Arc::get_mut(&mut lent.inputs));
        inputs.expect("no run shares a lease that has not started")
    }

    #[inline]
    pub(crate) fn completion(&self) -> &Arc<Completion<Ending>> {
        &self.lent().completion
    }

    /// A candidate of the memory domain where the request had better run: the one that most of its bytes were lent from,
    /// or were computed in. Ordinary memory that the application brought is no reason to run on the processor.
    pub(crate) fn best_home(&self) -> Option<CandidateId> {
        let (inputs, model) = (&self.inputs().each, self.model());
        let lent = inputs.iter().filter(|input| input.own.is_none()).map(|input| input.lent.bytes().len());
        let lent = lent.reduce(|a, b| a + b).map(|bytes| (bytes, self.home));
        let foreign = inputs.iter().filter_map(|input| input.own.as_deref()).filter(|own| !Domain::HOST.holds(own));
        let held_by = |id: CandidateId| {
            let held = foreign.clone().filter(|own| model.candidates[id].domain.holds(own));
            Some((held.map(|own| own.bytes().len()).reduce(|a, b| a + b)?, id))
        };
        let others = foreign.clone().next().into_iter().flat_map(|_| model.listed()).filter_map(held_by);
        others.chain(lent).max_by_key(|(bytes, _)| *bytes).map(|(_, home)| home)
    }

    #[inline]
    pub(crate) fn answer(self, outputs: Box<Outputs>) {
        self.end(|lease| Ok(Answer { lease, outputs: Some(outputs) }));
    }

    #[cold]
    pub(crate) fn fail(self, error: Error, attempts: u32) {
        self.end(|lease| Err(Box::new(Failure { error, lease: Some(lease), attempts })));
    }

    #[inline]
    fn end(self, ending: impl FnOnce(Self) -> Ending) {
        let completion = self.completion().clone();
        // A waker is the application's code, and this may be a device's thread.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            if let Some((callback, ending)) = completion.complete(ending(self)) {
                callback(ending);
            }
        }));
    }

    /// Stops it counting towards the limit on requests.
    pub(crate) fn release_permit(&mut self) {
        if std::mem::take(&mut self.has_permit) {
            self.lender.permits.release();
        }
    }

    fn shelve(&self, mut lent: Lent) {
        // A hung run may still be reading the inputs. They are then its to free.
        let Some(inputs) = Arc::get_mut(&mut lent.inputs) else { return };
        inputs.outputs_on_device.clear();
        for input in &mut inputs.each {
            input.replace(None);
            if input.filling == Filling::Now {
                input.filling = Filling::Earlier;
            }
        }
        if Arc::get_mut(&mut lent.completion).is_none() {
            lent.completion = Arc::default();
        }
        self.lender.shelves[self.home].inputs.put(lent, if self.has_permit { usize::MAX } else { FEWEST_LEASES });
    }

    pub(crate) fn is_released(&self) -> bool {
        self.lent.is_none()
    }

    #[inline]
    pub(crate) fn release(&mut self) {
        let Some(lent) = self.lent.take() else { return };
        if self.model().process.forked() {
            return std::mem::forget((lent, self.lender.clone()));
        }
        if let Some(guard) = self.guard.take() {
            let (lender, has_permit) = (self.lender.clone(), std::mem::take(&mut self.has_permit));
            let rest = Self { lender, lent: Some(lent), home: self.home, has_permit, copied_by_caller: 0, guard: None };
            return drop(guard.set(rest));
        }
        self.shelve(lent);
        self.release_permit();
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

impl Drop for Answer {
    #[inline]
    fn drop(&mut self) {
        match self.outputs.take() {
            outputs if self.lease.model().process.forked() => std::mem::forget((outputs, self.lease.lender.clone())),
            Some(outputs) => self.lease.lender.put_outputs(outputs),
            None => {}
        }
    }
}
