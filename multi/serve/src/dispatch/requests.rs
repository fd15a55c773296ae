//! One model's way in to its dispatcher: where a request starts, and where its runs are reported.

use super::dispatcher::{Dispatcher, State};
use super::effects::{self, Effects};
use super::records::{Entry, ModelRecord, Outlets, RequestRecord, Split, Stage, Submission};
use super::runs;
use crate::background::Niceness;
use crate::batching;
use crate::buffers::{Lease, Outputs};
use crate::setup::{Description, Policy};
use crate::sync::Guard;
use crate::workers::{Load, RunListener, Task};
use infermux_runtime::lock;
use infermux_sched::{self as sched, CandidateId, CandidateSet, Details, Event, ModelId, Outcome, RequestId, RunId};
use infermux_types::{Error, ErrorKind, Hint, error};
use slotmap::SlotMap;
use std::sync::{Arc, Mutex};

/// Gives out the ids of a machine's models. One is free again only when no dispatcher knows it.
#[derive(Default)]
pub(crate) struct ModelIds(Mutex<SlotMap<ModelId, ()>>);

pub(crate) struct Dispatch {
    pub(super) id: ModelId,
    pub(super) dispatcher: Dispatcher,
    pub(crate) outlets: Arc<Outlets>,
    model_ids: Arc<ModelIds>,
}

impl Dispatch {
    pub(crate) fn new(model_ids: &Arc<ModelIds>, dispatcher: Dispatcher, outlets: Outlets) -> Arc<Self> {
        let id = lock(&model_ids.0).insert(());
        let outlets = Arc::new(outlets);
        let Description { candidates, options, recalled, .. } = outlets.model();
        let policy = match options.policy {
            Policy::Adaptive => sched::PolicyKind::Adaptive { for_latency: options.hint == Hint::Latency },
            Policy::Priority => sched::PolicyKind::Priority,
            Policy::RoundRobin => sched::PolicyKind::RoundRobin,
        };
        let configs: Vec<_> = candidates.iter().map(|candidate| candidate.config).collect();
        let mut state = dispatcher.lock();
        state.scheduler.add(id, policy, options.priority.rank(), &configs);
        state.scheduler[id].set_pace(options.pace());
        recalled.iter().for_each(|race| state.scheduler[id].recall(race.progress, &race.showings));
        state.models.insert(id, ModelRecord::new(outlets.clone()));
        drop(state);
        Arc::new(Self { id, dispatcher, outlets, model_ids: model_ids.clone() })
    }

    pub(crate) fn model(&self) -> &Description {
        self.outlets.model()
    }

    pub(super) fn step(&self, mut state: Guard<State>, event: Event) {
        let mut effects = Effects::default();
        state.step(self.model().clock.now(), self.id, event, None, &mut effects);
        drop(state);
        effects.carry_out();
    }

    /// Chooses where the next lease comes from, and counts it as on its way until it is submitted or given back.
    pub(crate) fn lend(&self, allowed: CandidateSet) -> CandidateId {
        self.dispatcher.lock().scheduler[self.id].lend(self.model().clock.now(), allowed, None)
    }

    /// Chooses again, now that the request's size is known.
    pub(crate) fn lend_instead(&self, home: CandidateId, allowed: CandidateSet, size: u64) -> CandidateId {
        let schedule = &mut self.dispatcher.lock().scheduler[self.id];
        schedule.unlend(home);
        schedule.lend(self.model().clock.now(), allowed, Some(size))
    }

    pub(crate) fn unlend(&self, home: CandidateId) {
        self.dispatcher.lock().scheduler[self.id].unlend(home);
    }

    /// Starts a request, which may run here and now. Also returns whether it took the place of `replaces`.
    pub(crate) fn submit(
        &self,
        submission: Submission,
        was_lent: bool,
        replaces: Option<RequestId>,
        blocking: bool,
    ) -> (Option<RequestId>, bool) {
        // Before the lock, since it reads the inputs.
        let variety = batching::variety_of(self.model().interface(), submission.lease.inputs());
        let now = self.model().clock.now();
        let mut guard = self.dispatcher.lock();
        let state = &mut *guard;
        let record = &mut state.models[self.id];
        if was_lent {
            state.scheduler[self.id].unlend(submission.lease.home);
        }
        if record.stage >= Stage::Closing {
            drop(guard);
            self.refuse(submission.lease, error!(Cancelled, "the model has been shut down"));
            return (None, false);
        }
        let may_run_here = blocking && submission.may_run_here && submission.deadline.is_none();
        let mut entry = RequestRecord::new(submission, variety, now);
        let mut request = entry.describe(&self.outlets.context);
        let id = record.entries.insert(Entry::Request(entry));
        record.in_flight += 1;
        record.latest_size = request.size;
        record.latest_allowed = request.deadline.saturating_sub(now);
        let mut effects = Effects::default();
        let has_replaced = replaces.is_some_and(|old| self.replace(state, old, &mut request, &mut effects));
        // One that replaces another stays whole, and so keeps its place in the queue.
        if request.rows.is_some()
            && !has_replaced
            && state.splitter(self.id, &mut effects.deferred).split(id, request, false)
        {
            state.follow_up(now, &mut effects);
        } else {
            state.step(now, self.id, Event::Submit { id, request }, None, &mut effects);
        }
        drop(guard);

        let ours = effects.posts.iter().position(|(worker, Task { run, load, .. })| {
            let is_ours = worker.is_of(&self.outlets.context) && matches!(load, Load::Whole(part) if part.id == id);
            is_ours && may_run_here && self.suits_callers_thread(run)
        });
        let ours = ours.map(|position| effects.posts.remove(position));
        effects.carry_out();
        if let Some((worker, task)) = ours {
            worker.run_here(task, now);
        }
        (Some(id), has_replaced)
    }

    /// Has a new request cancel an old one, if none of that has started.
    fn replace(&self, state: &mut State, old: RequestId, new: &mut sched::Request, effects: &mut Effects) -> bool {
        let Some(Entry::Request(request)) = state.models[self.id].entries.get(old) else { return false };
        let schedule = &state.scheduler[self.id];
        let Split::Now(parts) = &request.split else {
            new.replaces = Some(old).filter(|&old| schedule.is_waiting(old));
            return new.replaces.is_some();
        };
        let is_waiting = parts.ids.iter().all(|&part| schedule.is_waiting(part));
        if is_waiting {
            state.cancel(self.model().clock.now(), self.id, old, effects);
        }
        is_waiting
    }

    fn suits_callers_thread(&self, run: &RunId) -> bool {
        !self.model().candidates[run.candidate].watched
            && self.outlets.context.niceness(run.candidate) == Niceness::default()
    }

    /// Fails a request that never reached the scheduler.
    pub(crate) fn refuse(&self, lease: Lease, error: Error) {
        self.dispatcher.lock().models[self.id].totals.count_failure(&error);
        lease.fail(error, 0);
    }

    pub(crate) fn cancel(&self, id: RequestId) {
        let mut effects = Effects::default();
        self.dispatcher.lock().cancel(self.model().clock.now(), self.id, id, &mut effects);
        effects.carry_out();
    }

    pub(crate) fn cancel_all(&self) {
        let ids: Vec<_> = self.dispatcher.lock().models[self.id].entries.keys().collect();
        ids.into_iter().for_each(|id| self.cancel(id));
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.dispatcher.lock().scheduler[self.id].in_flight()
    }
}

impl RunListener for Dispatch {
    fn finished(&self, mut outputs: Box<Outputs>) {
        let run = outputs.run;
        let mut effects = Effects::default();
        let mut state = self.dispatcher.lock();
        let was_stopped = runs::resume(&mut state.models[self.id], run);
        let outcome = match outputs.error.as_ref().map(Error::kind) {
            None => Outcome::Done,
            Some(ErrorKind::Cancelled) if was_stopped => Outcome::Stopped,
            Some(ErrorKind::BadRequest) => Outcome::BadRequest,
            Some(ErrorKind::Unsupported) => Outcome::Unsupported,
            Some(ErrorKind::Lost) => Outcome::Lost,
            Some(_) => Outcome::Transient,
        };
        if matches!(outcome, Outcome::Transient | Outcome::Lost) {
            let candidate = &mut state.models[self.id].candidates[run.candidate];
            candidate.errors += u64::from(candidate.outage.is_none());
            candidate.last_error = outputs.error.clone();
        }
        if self.outlets.context.independence.is_refuted() {
            state.scheduler[self.id].stop_joining_rows();
        }
        let details = Details { size: outputs.scratch_size, excused: outputs.excused, report: outputs.report.take() };
        state.step(outputs.ended, self.id, Event::Finished { run, outcome, details }, Some(&mut outputs), &mut effects);
        let (is_timing, now) = (state.scheduler[self.id].is_timing_processor(), outputs.ended);
        drop(state);

        effects.post_tasks();
        match effects.answered.take() {
            Some(lease) => effects::answer(lease, outputs),
            None => self.outlets.context.lender.put_outputs(outputs),
        }
        effects.carry_out();
        // An engine in a child process would pass for another program.
        let is_timing = is_timing
            && self
                .model()
                .candidates
                .iter()
                .all(|it| !it.config.is_processor || !it.is_isolated || it.config.only_stands_by);
        if let Some(is_busy) = self.outlets.load.follow(now, is_timing) {
            self.dispatcher.lock().scheduler[self.id].note_load(is_busy);
        }
    }
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        let mut state = self.dispatcher.lock();
        state.scheduler.remove(self.id);
        let record = state.models.remove(self.id);
        drop(state);
        drop(record);
        lock(&self.model_ids.0).remove(self.id);
    }
}
