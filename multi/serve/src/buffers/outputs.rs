//! What a run gives back.

use super::shelf::Buffers;
use infermux_runtime::{Domain, Output, Tensor};
use infermux_sched::{CandidateSet, Nanos, Report, RequestId, RunId};
use infermux_types::{Error, Phases, Result};
use std::sync::Arc;

/// The application's own output buffers, by index.
pub(crate) type OwnOutputs = Vec<(usize, Tensor)>;

/// The answers of a split request's parts, in order.
pub(crate) type PartAnswers = Box<[Box<Outputs>]>;

/// One run's output buffers, and how it went. It is boxed and reused, since moving it about took a third of a request's time.
#[derive(Default)]
pub(crate) struct Outputs {
    pub(crate) run: RunId,
    pub(crate) worker: usize,
    pub(crate) error: Option<Error>,
    pub(crate) began: Nanos,
    pub(crate) ended: Nanos,
    pub(crate) phases: Option<Phases>,
    /// Once it is delivered, these three cover the request's other runs too.
    pub(crate) copied_bytes: u64,
    pub(crate) started: Nanos,
    pub(crate) attempts: u32,
    pub(crate) each: Vec<Output>,
    /// The rows, or the requests of a hardware batch, that the run had.
    pub(crate) batch: usize,
    /// The candidates that made parts of it, if it was split.
    pub(crate) made_by: CandidateSet,
    /// For a batch, each request's own, in the place of `each`.
    pub(crate) parts: Vec<(RequestId, Box<Outputs>)>,
    /// What the scheduler cannot know: the size of a scratch request, and the time that went on checking.
    pub(crate) scratch_size: Option<u64>,
    pub(crate) excused: Nanos,
    pub(crate) report: Option<Report>,
    /// The outputs that the application has moved out.
    pub(crate) taken: Vec<usize>,
    /// Those that it has shared, which are here and not in `each`.
    pub(crate) shared: Vec<(usize, Arc<Tensor>)>,
    /// Each holds its answer, unless the plugin gave its own memory.
    pub(crate) offered: OwnOutputs,
    /// Those that the device was not offered.
    pub(crate) withheld: OwnOutputs,
    needed_at: Nanos,
}

impl Buffers for Box<Outputs> {
    #[inline]
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.each.iter().map(|output| &output.buffer)
    }

    fn needed_at(&mut self) -> &mut Nanos {
        &mut self.needed_at
    }
}

impl Outputs {
    /// Puts the application's buffers in the place of ours, or back.
    #[inline]
    pub(crate) fn swap_offered(&mut self) {
        self.offered.iter_mut().for_each(|(index, own)| std::mem::swap(own, &mut self.each[*index].buffer));
    }

    #[inline]
    pub(crate) fn has_own(&self) -> bool {
        !self.offered.is_empty() || !self.withheld.is_empty()
    }

    /// What [`Self::place_own`] will copy.
    pub(crate) fn bytes_to_place(&self) -> u64 {
        let missed = self.offered.iter().filter(|(index, _)| self.each[*index].given.is_some());
        missed.chain(&self.withheld).map(|(index, _)| self.each[*index].tensor().bytes().len() as u64).sum()
    }

    /// Makes the application's buffers the answers, with a copy where the device did not write to them.
    pub(crate) fn place_own(&mut self) -> Result<()> {
        let offered = self.offered.drain(..).map(|own| (own, true));
        for ((index, mut own), was_offered) in offered.chain(self.withheld.drain(..).map(|own| (own, false))) {
            let output = &mut self.each[index];
            if !was_offered || output.given.is_some() {
                Domain::HOST.copy(output.tensor(), &mut own)?;
            }
            output.given = Some(own);
        }
        Ok(())
    }

    /// Lets go of all but its own buffers.
    #[inline]
    pub(crate) fn reset(&mut self) {
        while let Some((index, shared)) = self.shared.pop() {
            Arc::into_inner(shared).into_iter().for_each(|unused| *self.each[index].tensor_mut() = unused);
        }
        for output in &mut self.each {
            output.stays_on_device = false;
            if output.given.is_some() {
                output.given = None;
            }
        }
        self.taken.clear();
        self.offered.clear();
        self.error = None;
        self.copied_bytes = 0;
        self.phases = None;
        self.made_by = CandidateSet::EMPTY;
        self.scratch_size = None;
        self.excused = 0;
        self.report = None;
    }
}
