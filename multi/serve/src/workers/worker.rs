//! One slot, and the tasks that wait for it. It has a thread only while it has tasks.

use super::batch::Gathered;
use super::sample::Staged;
use super::{Load, RunListener, Task, WorkerContext};
use crate::background::{Counted, Job, Niceness, Pool, Work};
use crate::batching;
use crate::buffers::{Holder, LARGE, Outputs, Sweep};
use crate::setup::{Candidate, MAX_WORKERS};
use crate::sync::{Next, Seat, WorkQueue};
use infermux_runtime::spin::{self, Computing};
use infermux_runtime::{Adapter, Conversion, Model, Port, Row, Slot, Stopper, Tensor, Usage, Wire, Wiring, lock};
use infermux_sched::{CandidateId, Nanos};
use infermux_types::{Error, Result, error};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

pub(crate) struct Worker {
    tasks: WorkQueue<Task>,
    /// `None` once retired. Whoever has a task locks it for the whole run.
    state: Mutex<Option<SlotState>>,
    pub(super) candidate: CandidateId,
    number: usize,
    /// How many requests its hardware runs at once.
    pub(super) places: usize,
    /// Whether its latest run was.
    was_short: AtomicBool,
    wiring: Arc<Wiring>,
    /// `None` if its engine cannot stop a run.
    pub(crate) stopper: Option<Stopper>,
    /// Weak, so that a lost device's model is never released on a thread that must not hang.
    model: Weak<Model>,
    pub(super) context: Arc<WorkerContext>,
    listener: Arc<dyn RunListener>,
}

/// How a device would read a buffer that holds one of the application's inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    AsItIs(usize),
    Converted(usize),
}

/// A slot, with the buffers that it keeps between runs.
pub(super) struct SlotState {
    pub(super) slot: Slot,
    staged: Staged,
    pub(super) gathered: Gathered,
    /// When a run last copied enough to need large staging buffers.
    staging_needed_at: Nanos,
    _counted: Counted,
}

impl Worker {
    pub(crate) fn for_each_slot(
        context: &Arc<WorkerContext>,
        candidate: CandidateId,
        model: &Arc<Model>,
        wiring: Wiring,
        listener: Arc<dyn RunListener>,
    ) -> Result<Vec<Arc<Self>>> {
        let wiring = Arc::new(wiring);
        let worker = |number| {
            let slot = Slot::new(model, (*wiring).clone())?;
            let stopper = slot.stopper();
            // A run that cannot be stopped may take for ever, even on a device that cannot hang.
            let work = if stopper.is_some() {
                context.lender.model.candidates[candidate].work(candidate)
            } else {
                Work::MayHang(candidate)
            };
            let state = SlotState {
                slot,
                staged: Staged::default(),
                gathered: Gathered::default(),
                staging_needed_at: 0,
                _counted: context.outstanding.begin(work),
            };
            let worker = Arc::new(Self {
                tasks: WorkQueue::new(1),
                state: Mutex::new(Some(state)),
                candidate,
                number,
                places: model.info.batch,
                was_short: false.into(),
                wiring: wiring.clone(),
                stopper,
                model: Arc::downgrade(model),
                context: context.clone(),
                listener: listener.clone(),
            });
            context.lender.pool(candidate).register(Arc::<Self>::downgrade(&worker));
            Ok(worker)
        };
        (0..model.info.workers.min(MAX_WORKERS)).map(worker).collect()
    }

    #[inline]
    pub(crate) fn is_of(&self, context: &Arc<WorkerContext>) -> bool {
        Arc::ptr_eq(&self.context, context)
    }

    #[inline]
    pub(crate) fn post(self: Arc<Self>, task: Task) {
        if self.tasks.push(task) {
            self.start_thread();
        }
    }

    /// Stops its run, if any, and releases its slot once that has returned. The scheduler has already given up on that run.
    pub(crate) fn retire(self: &Arc<Self>) {
        self.stopper.iter().for_each(Stopper::stop);
        if self.tasks.close() {
            self.start_thread();
        }
    }

    fn start_thread(self: &Arc<Self>) {
        self.context.threads.run(Pool::Workers(self.context.niceness(self.candidate)), self.clone());
    }

    /// What to tell the plugin of a blob for one of the application's inputs, if the device reads that as it is.
    pub(crate) fn usage(&self, input: usize) -> Option<Usage> {
        self.usage_for(Reading::AsItIs(input))
    }

    pub(crate) fn usage_for(&self, reading: Reading) -> Option<Usage> {
        let of =
            |wire: &Wire| if wire.converts() { Reading::Converted(wire.index) } else { Reading::AsItIs(wire.index) };
        let port = self.wiring.inputs.iter().position(|wire| of(wire) == reading)?;
        self.model.upgrade()?.usage(Port::Input(port))
    }

    /// What is done to one of the application's inputs before the device reads it.
    pub(crate) fn conversion(&self, input: usize) -> Option<&Conversion> {
        let wire = self.wiring.inputs.iter().find(|wire| wire.index == input)?;
        if let Adapter::Convert(conversion) = &wire.adapter { Some(conversion) } else { None }
    }

    /// Runs a task on the caller's thread.
    #[inline]
    pub(crate) fn run_here(&self, task: Task, began: Nanos) {
        self.run_task(task, began, None);
    }

    /// With an error, it fails the tasks and runs none.
    fn serve(self: &Arc<Self>, mut seat: Seat, error: Option<Error>) {
        let niceness = self.context.niceness(self.candidate);
        loop {
            let mut task = None;
            seat = match self.tasks.next(seat, |waiting| task = waiting.pop_front()) {
                Next::Work { seat, .. } => seat,
                Next::Rest => return,
                Next::Closed => {
                    // Here, because releasing a lost device's slot may hang too.
                    let state = lock(&self.state).take();
                    return drop(state);
                }
            };
            task.into_iter().for_each(|task| self.run_task(task, self.now(), error.as_ref()));
            // A higher priority has been loaded or closed, and a thread's nice value cannot follow that.
            let wanted = self.context.niceness(self.candidate);
            if error.is_none() && wanted != Niceness::of_this_thread() && wanted != niceness {
                if self.tasks.leave(seat) {
                    self.start_thread();
                }
                return;
            }
        }
    }

    pub(super) fn now(&self) -> Nanos {
        self.context.lender.model.clock.now()
    }

    pub(super) fn described(&self) -> &Candidate {
        &self.context.lender.model.candidates[self.candidate]
    }

    pub(super) fn output_count(&self) -> usize {
        self.wiring.outputs.len()
    }

    /// For another request of the same run.
    pub(super) fn outputs_like(&self, other: &Outputs) -> Box<Outputs> {
        let mut outputs = self.context.lender.take_outputs(self.candidate, self.output_count());
        outputs.run = other.run;
        outputs.worker = other.worker;
        outputs.began = other.began;
        outputs
    }

    #[inline]
    fn run_task(&self, Task { run, load, own_outputs, keep }: Task, began: Nanos, refusal: Option<&Error>) {
        let mut outputs = self.context.lender.take_outputs(self.candidate, self.output_count());
        outputs.run = run;
        outputs.worker = self.number;
        outputs.began = began;
        outputs.offered = own_outputs;
        outputs.swap_offered();
        let computing = (self.described().config.is_processor && !self.was_short.load(Relaxed)).then(Computing::begin);
        let first = match &load {
            Load::Scratch | Load::Check(_) => None,
            Load::Whole(part) => Some(part),
            Load::Batch(parts) => parts.first(),
        };
        let result = match (refusal, &mut *lock(&self.state)) {
            (Some(why), _) => Err(why.clone()),
            (None, Some(state)) => {
                let result = self.run_load(state, &load, &mut outputs);
                // Before its answer is kept, which says whether it calibrates.
                first
                    .filter(|_| result.is_ok())
                    .inspect(|part| self.context.calibration.offer(self.context.lender.model.interface(), part));
                keep.filter(|_| result.is_ok()).inspect(|keep| self.keep_answer(state, &load, *keep, &mut outputs));
                result
            }
            (None, None) => Err(error!(Cancelled, "the request's worker has been shut down")),
        };
        outputs.swap_offered();
        first
            .filter(|_| result.is_ok())
            .inspect(|part| self.context.sample.offer(self.context.lender.model.interface(), part));
        // So that the lease can be reused as soon as the application has its answer.
        drop(load);
        outputs.error = result.err();
        outputs.ended = self.now();
        drop(computing);
        self.was_short.store(outputs.ended.saturating_sub(began) < spin::SHORT.as_nanos() as Nanos, Relaxed);
        if outputs.copied_bytes >= (LARGE / 4) as u64 {
            self.note_staging(&outputs);
        }
        self.listener.finished(outputs);
    }

    #[inline]
    fn run_load(&self, state: &mut SlotState, load: &Load, outputs: &mut Outputs) -> Result<()> {
        match load {
            Load::Whole(part) => {
                part.inputs.outputs_on_device.iter().for_each(|&index| outputs.each[index].stays_on_device = true);
                let mut rows = [Row::new(&*part.inputs, &mut outputs.each)];
                let result = state.slot.run(&mut rows);
                outputs.copied_bytes += rows[0].copied_bytes;
                outputs.phases = rows[0].phases;
                outputs.batch = part.rows.len().max(1);
                if part.rows.len() > 1 && result.is_ok() && !self.described().mixes_rows {
                    self.check_whole(state, part, outputs)
                } else {
                    result
                }
            }
            Load::Batch(parts) => self.run_batch(state, parts, outputs),
            Load::Scratch => {
                let inputs = self.context.sample.inputs(self.context.lender.model.interface())?;
                self.run_scratch(state, &inputs, outputs)
            }
            Load::Check(against) => self.run_check(state, against, outputs),
        }
    }

    #[cold]
    pub(super) fn run_scratch(
        &self,
        state: &mut SlotState,
        inputs: &Arc<[Tensor]>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let WorkerContext { lender, sample, .. } = &*self.context;
        let interface = lender.model.interface();
        let inputs = state.staged.stage(inputs, &self.described().domain, &|input| self.usage(input))?;
        let required = &inputs[..interface.required_inputs().len()];
        outputs.scratch_size = (!interface.is_fixed).then(|| batching::size_of(required.iter()));
        state.slot.run(&mut [Row::new(inputs, &mut outputs.each)]).inspect_err(|_| sample.renew())
    }

    fn note_staging(&self, outputs: &Outputs) {
        let mut state = lock(&self.state);
        let Some(state) = state.as_mut() else { return };
        let held = state.staging_bytes();
        if outputs.copied_bytes >= (held / 4) as u64 {
            state.staging_needed_at = outputs.ended;
        }
        if held >= LARGE {
            self.context.lender.pool(self.candidate).sweep_later(outputs.ended);
        }
    }
}

impl SlotState {
    fn staging(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.slot.staging().chain(self.gathered.tensors())
    }

    fn staging_bytes(&mut self) -> usize {
        self.staging().map(|tensor| tensor.capacity()).sum()
    }
}

impl Job for Worker {
    fn run(self: Arc<Self>) {
        self.serve(self.tasks.enter(), None);
    }

    fn do_without_thread(self: Arc<Self>, why: Error) {
        if let Some(seat) = self.tasks.stand_in() {
            self.serve(seat, Some(why));
        }
    }
}

impl Holder for Worker {
    fn give_back(&self, sweep: &Sweep) -> bool {
        let Ok(mut guard) = self.state.try_lock() else { return true };
        let Some(state) = guard.as_mut() else { return false };
        let is_large = state.staging_bytes() >= LARGE;
        if !is_large || !sweep.takes(state.staging_needed_at) {
            return is_large;
        }
        let freed: Vec<_> = state.staging().map(std::mem::take).collect();
        drop(guard);
        drop(freed);
        false
    }
}
