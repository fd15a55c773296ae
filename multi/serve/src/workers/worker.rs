//! One slot, and the tasks that wait for it. It has a thread only while it has tasks.
//!
//! The slots of a device that computes in batches are one worker, so that whichever is free takes all that is waiting.

use super::sample::Staged;
use super::{Crew, Foreman, Task};
use crate::background::{Counted, Job, Niceness, Pool};
use crate::buffers::{Holder, Inputs, LARGE, Outputs, Sweep};
use crate::setup::MAX_WORKERS;
use crate::sync::{Next, Seat, WorkQueue};
use infermux_runtime::{Model, Port, Row, Slot, Usage, Wiring, lock};
use infermux_sched::{MemberId, Nanos};
use infermux_types::{Error, ErrorKind, Result, error};
use std::cell::Cell;
use std::sync::{Arc, Mutex, Weak};

pub(crate) struct Worker {
    tasks: WorkQueue<Task>,
    /// One for each seat, and `None` once retired. Whoever has a task locks one for the whole run.
    slots: Vec<Mutex<Option<Station>>>,
    member: MemberId,
    first_number: usize,
    pub(crate) batch: usize,
    wiring: Arc<Wiring>,
    /// Weak, so that a lost device's model is never released on a thread that must not hang.
    model: Weak<Model>,
    crew: Arc<Crew>,
    foreman: Arc<dyn Foreman>,
}

/// A slot, with the buffers that it keeps between runs.
struct Station {
    slot: Slot,
    staged: Staged,
    /// When a run last copied enough to need large staging buffers.
    staging_needed_at: Nanos,
    _counted: Counted,
}

thread_local! {
    /// Kept from one job to the next, so that a batch allocates less.
    static TAKEN: Cell<Vec<Task>> = const { Cell::new(Vec::new()) };
}

impl Worker {
    /// One entry for each of the scheduler's slots, to which each place in a batch is a slot.
    pub(crate) fn for_each_slot(
        crew: &Arc<Crew>,
        member: MemberId,
        model: &Arc<Model>,
        wiring: Wiring,
        foreman: Arc<dyn Foreman>,
    ) -> Result<Vec<Arc<Self>>> {
        let wiring = Arc::new(wiring);
        let batch = model.info.batch;
        let count = model.info.workers.min(MAX_WORKERS);
        let slots_each = if batch > 1 { count } else { 1 };
        let station = |_| {
            Ok(Mutex::new(Some(Station {
                slot: Slot::new(model, (*wiring).clone())?,
                staged: Staged::default(),
                staging_needed_at: 0,
                _counted: crew.outstanding.begin(crew.lender.model.members[member].work(member)),
            })))
        };
        let mut workers = Vec::new();
        for first_number in (0..count).step_by(slots_each) {
            let worker = Arc::new(Self {
                tasks: WorkQueue::new(slots_each),
                slots: (0..slots_each).map(station).collect::<Result<_>>()?,
                member,
                first_number,
                batch,
                wiring: wiring.clone(),
                model: Arc::downgrade(model),
                crew: crew.clone(),
                foreman: foreman.clone(),
            });
            crew.lender.pool(member).register(Arc::<Self>::downgrade(&worker));
            workers.extend(std::iter::repeat_n(worker, slots_each * batch));
        }
        Ok(workers)
    }

    #[inline]
    pub(crate) fn is_of(&self, crew: &Arc<Crew>) -> bool {
        Arc::ptr_eq(&self.crew, crew)
    }

    #[inline]
    pub(crate) fn post(self: Arc<Self>, task: Task) {
        if self.tasks.push(task) {
            self.start_thread();
        }
    }

    /// Releases each slot once its run, if any, has returned. The scheduler has already given up on those runs.
    pub(crate) fn retire(self: &Arc<Self>) {
        if self.tasks.close() {
            self.start_thread();
        }
    }

    fn start_thread(self: &Arc<Self>) {
        self.crew.threads.run(Pool::Workers(self.crew.niceness(self.member)), self.clone());
    }

    /// What to tell the plugin of a blob for one of the application's inputs, if the device reads that as it is.
    pub(crate) fn usage(&self, input: usize) -> Option<Usage> {
        let port = self.wiring.inputs.iter().position(|wire| wire.index == input && !wire.converts())?;
        self.model.upgrade()?.usage(Port::Input(port))
    }

    /// Runs a task on the caller's thread.
    #[inline]
    pub(crate) fn run_here(&self, task: Task, began: Nanos) {
        self.run_one(0, task, began);
    }

    /// With an error, it fails the tasks and runs none.
    fn serve(self: &Arc<Self>, mut seat: Seat, error: Option<Error>) {
        let niceness = self.crew.niceness(self.member);
        let mut tasks = TAKEN.take();
        loop {
            let next = self.tasks.next(seat, |waiting| {
                let requests = waiting.iter().take(self.batch).take_while(|task| task.request.is_some()).count();
                tasks.extend(waiting.drain(..requests.max(1)));
            });
            if let Next::Work { start_thread: true, .. } | Next::Closed { start_thread: true, .. } = next {
                self.start_thread();
            }
            seat = match next {
                Next::Work { seat, .. } => seat,
                Next::Rest => break,
                Next::Closed { seat, .. } => {
                    // Here, because releasing a lost device's slot may hang too.
                    let station = lock(&self.slots[seat.0]).take();
                    break drop(station);
                }
            };
            match &error {
                Some(error) => tasks.drain(..).for_each(|task| self.fail(seat.0, task, error.clone())),
                None => self.run_all(seat.0, &mut tasks),
            }
            // A higher priority has been loaded or closed, and a thread's nice value cannot follow that.
            let wanted = self.crew.niceness(self.member);
            if error.is_none() && wanted != Niceness::of_this_thread() && wanted != niceness {
                if self.tasks.leave(seat) {
                    self.start_thread();
                }
                break;
            }
        }
        TAKEN.set(tasks);
    }

    fn now(&self) -> Nanos {
        self.crew.lender.model.clock.now()
    }

    fn run_all(&self, seat: usize, tasks: &mut Vec<Task>) {
        if self.batch > 1 {
            // A request may have been cancelled, or have expired, while it waited behind a batch.
            for task in tasks.extract_if(.., |task| !self.foreman.wants(task.run)) {
                // This kind is never held against a device.
                self.fail(seat, task, error!(BadRequest, "the request has ended"));
            }
        }
        match tasks.len() {
            0 | 1 => tasks.drain(..).for_each(|task| self.run_one(seat, task, self.now())),
            _ => self.run_batch(seat, tasks),
        }
    }

    fn fail(&self, seat: usize, task: Task, error: Error) {
        let (inputs, mut outputs) = self.begin(seat, task, self.now());
        outputs.error = Some(error);
        self.end(seat, inputs, outputs);
    }

    #[inline]
    fn run_one(&self, seat: usize, task: Task, began: Nanos) {
        let (inputs, mut outputs) = self.begin(seat, task, began);
        self.run_alone(seat, inputs.as_deref(), &mut outputs);
        self.end(seat, inputs, outputs);
    }

    fn run_batch(&self, seat: usize, tasks: &mut Vec<Task>) {
        let began = self.now();
        let mut batch: Vec<_> = tasks.drain(..).map(|task| self.begin(seat, task, began)).collect();
        let rows =
            batch.iter_mut().filter_map(|(inputs, outputs)| Some(Row::new(inputs.as_deref()?, &mut outputs.each)));
        let mut rows: Vec<_> = rows.collect();
        let error = self.with_station(seat, |station| station.slot.run(&mut rows)).err();
        let costs: Vec<_> = rows.iter().map(|row| (row.copied_bytes, row.phases)).collect();
        // Tried again together, they would fail together until their attempts ran out.
        let one_is_at_fault = error.as_ref().is_some_and(|why| why.kind() != ErrorKind::Lost);
        for ((inputs, outputs), (copied_bytes, phases)) in batch.iter_mut().zip(costs) {
            outputs.copied_bytes = copied_bytes;
            outputs.phases = phases;
            outputs.error = error.clone();
            if one_is_at_fault {
                self.run_alone(seat, inputs.as_deref(), outputs);
            }
        }
        batch.into_iter().for_each(|(inputs, outputs)| self.end(seat, inputs, outputs));
    }

    #[inline]
    fn begin(&self, seat: usize, task: Task, began: Nanos) -> (Option<Arc<Inputs>>, Box<Outputs>) {
        let mut outputs = self.crew.lender.take_outputs(self.member, self.wiring.outputs.len());
        outputs.run = task.run;
        outputs.worker = self.first_number + seat;
        outputs.began = began;
        outputs.offered = task.own_outputs;
        outputs.swap_offered();
        let inputs = task.request.map(|(_, inputs)| inputs);
        if let Some(inputs) = &inputs {
            inputs.outputs_on_device.iter().for_each(|&index| outputs.each[index].stays_on_device = true);
        }
        (inputs, outputs)
    }

    #[inline]
    fn with_station(&self, seat: usize, work: impl FnOnce(&mut Station) -> Result<()>) -> Result<()> {
        lock(&self.slots[seat]).as_mut().map_or_else(|| Err(error!(Cancelled, "its worker has been retired")), work)
    }

    /// With no inputs, it is a scratch request.
    #[inline]
    fn run_alone(&self, seat: usize, inputs: Option<&Inputs>, outputs: &mut Outputs) {
        let Crew { lender, sample, .. } = &*self.crew;
        let result = self.with_station(seat, |Station { slot, staged, .. }| match inputs {
            Some(inputs) => {
                let mut rows = [Row::new(inputs, &mut outputs.each)];
                let result = slot.run(&mut rows);
                outputs.copied_bytes += rows[0].copied_bytes;
                outputs.phases = rows[0].phases;
                result
            }
            None => {
                let domain = &lender.model.members[self.member].domain;
                let inputs = sample.stage(lender.model.interface(), domain, &|input| self.usage(input), staged)?;
                slot.run(&mut [Row::new(inputs, &mut outputs.each)]).inspect_err(|_| sample.renew())
            }
        });
        outputs.error = result.err();
    }

    #[inline]
    fn end(&self, seat: usize, inputs: Option<Arc<Inputs>>, mut outputs: Box<Outputs>) {
        outputs.swap_offered();
        // The inputs are let go here, so that the lease can be reused as soon as the application has its answer.
        inputs.filter(|_| outputs.error.is_none()).inspect(|inputs| self.crew.sample.offer(inputs));
        outputs.ended = self.now();
        if outputs.copied_bytes >= (LARGE / 4) as u64 {
            self.note_staging(seat, &outputs);
        }
        self.foreman.finished(outputs);
    }

    fn note_staging(&self, seat: usize, outputs: &Outputs) {
        let mut station = lock(&self.slots[seat]);
        let Some(station) = station.as_mut() else { return };
        let held = station.staging_bytes();
        if outputs.copied_bytes >= (held / 4) as u64 {
            station.staging_needed_at = outputs.ended;
        }
        if held >= LARGE {
            self.crew.lender.pool(self.member).sweep_later(outputs.ended);
        }
    }
}

impl Station {
    fn staging_bytes(&mut self) -> usize {
        self.slot.staging().map(|tensor| tensor.capacity()).sum()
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
        let has_more = |station: &&Mutex<Option<Station>>| {
            let Ok(mut guard) = station.try_lock() else { return true };
            let Some(station) = guard.as_mut() else { return false };
            let is_large = station.staging_bytes() >= LARGE;
            if !is_large || !sweep.takes(station.staging_needed_at) {
                return is_large;
            }
            let freed: Vec<_> = station.slot.staging().map(std::mem::take).collect();
            drop(guard);
            drop(freed);
            false
        };
        self.slots.iter().filter(has_more).count() > 0
    }
}
