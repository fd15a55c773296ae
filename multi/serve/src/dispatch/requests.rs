//! One model's way in to its dispatcher: where a request starts, and where its runs are reported.

use super::brief;
use super::dispatcher::{Dispatcher, State};
use super::effects::Effects;
use super::records::{ModelRecord, Outlets, RequestRecord, Stage, Submission};
use crate::background::Niceness;
use crate::buffers::{Lease, Outputs};
use crate::setup::{Description, Policy};
use crate::sync::Guard;
use crate::workers::{Foreman, Task, Worker};
use infermux_runtime::lock;
use infermux_sched::{self as sched, Event, MemberId, MemberSet, ModelId, NEVER, Outcome, RequestId, RunId};
use infermux_types::{Error, ErrorKind, Hint, error};
use slotmap::SlotMap;
use std::sync::{Arc, Mutex};

/// Gives out the ids of a machine's models. One is free again only when no dispatcher knows it.
#[derive(Default)]
pub(crate) struct Roster(Mutex<SlotMap<ModelId, ()>>);

pub(crate) struct Queue {
    pub(super) id: ModelId,
    pub(super) dispatcher: Dispatcher,
    pub(crate) outlets: Arc<Outlets>,
    roster: Arc<Roster>,
}

impl Queue {
    pub(crate) fn new(roster: &Arc<Roster>, dispatcher: Dispatcher, outlets: Outlets) -> Arc<Self> {
        let id = lock(&roster.0).insert(());
        let outlets = Arc::new(outlets);
        let Description { members, options, .. } = outlets.model();
        let policy = match options.policy {
            Policy::Adaptive => sched::Policy::Adaptive { for_latency: options.hint == Hint::Latency },
            Policy::Priority => sched::Policy::Priority,
            Policy::RoundRobin => sched::Policy::RoundRobin,
        };
        let configs: Vec<_> = members.iter().map(|member| member.config).collect();
        let mut state = dispatcher.lock();
        state.scheduler.add(id, policy, options.priority.rank(), &configs);
        state.models.insert(id, ModelRecord::new(outlets.clone()));
        drop(state);
        Arc::new(Self { id, dispatcher, outlets, roster: roster.clone() })
    }

    #[inline]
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
    pub(crate) fn lend(&self, allowed: MemberSet) -> MemberId {
        self.dispatcher.lock().scheduler[self.id].lend(self.model().clock.now(), allowed)
    }

    pub(crate) fn unlend(&self, home: MemberId) {
        self.dispatcher.lock().scheduler[self.id].unlend(home);
    }

    /// Starts a request, which may run here and now. Also returns whether it took the place of `replaces`.
    #[inline]
    pub(crate) fn submit(
        &self,
        submission: Submission,
        was_lent: bool,
        replaces: Option<RequestId>,
        blocking: bool,
    ) -> (Option<RequestId>, bool) {
        let mut now = self.model().clock.now();
        let mut guard = self.dispatcher.lock();
        if brief::is_crowded(&guard, self.id, submission.allowed) {
            guard = brief::give_way(&self.dispatcher, guard, self.id, submission.allowed);
            now = self.model().clock.now();
        }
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
        let request = sched::Request {
            allowed: submission.allowed,
            home: submission.lease.is_used().then_some(submission.lease.home),
            deadline: submission
                .deadline
                .map_or(NEVER, |it| now.saturating_add(it.as_nanos().try_into().unwrap_or(NEVER))),
            replaces: replaces.filter(|&old| state.scheduler[self.id].is_waiting(old)),
        };
        let brief = record.brief;
        let id = record.requests.insert(RequestRecord {
            submission,
            started: now,
            attempts: 0,
            copied_bytes: 0,
            errors: Vec::new(),
        });
        let mut effects = Effects::default();
        state.step(now, self.id, Event::Submit { id, request }, None, &mut effects);
        drop(guard);

        let ours = effects.post.take_if(|(worker, Task { run, request: task, .. })| {
            let is_ours = worker.is_of(&self.outlets.crew) && task.as_ref().is_some_and(|(of, _)| *of == id);
            is_ours
                && request.deadline == NEVER
                && (brief.has(run.member) || blocking && self.may_run_here(worker, run))
        });
        effects.carry_out();
        if let Some((worker, task)) = ours {
            worker.run_here(task, now);
        }
        (Some(id), request.replaces.is_some())
    }

    #[inline]
    fn may_run_here(&self, worker: &Worker, run: &RunId) -> bool {
        !self.model().members[run.member].watched
            && worker.batch == 1
            && self.outlets.crew.niceness(run.member) == Niceness::default()
    }

    /// Fails a request that never reached the scheduler.
    #[cold]
    pub(crate) fn refuse(&self, lease: Lease, error: Error) {
        self.dispatcher.lock().models[self.id].totals.count_failure(&error);
        lease.fail(error, 0);
    }

    pub(crate) fn cancel(&self, id: RequestId) {
        let state = self.dispatcher.lock();
        if state.models[self.id].requests.contains_key(id) {
            self.step(state, Event::Cancel { id });
        }
    }

    pub(crate) fn cancel_all(&self) {
        let ids: Vec<_> = self.dispatcher.lock().models[self.id].requests.keys().collect();
        ids.into_iter().for_each(|id| self.cancel(id));
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.dispatcher.lock().scheduler[self.id].in_flight()
    }
}

impl Foreman for Queue {
    fn finished(&self, mut outputs: Box<Outputs>) {
        let outcome = match outputs.error.as_ref().map(Error::kind) {
            None => Outcome::Done,
            Some(ErrorKind::BadRequest) => Outcome::BadRequest,
            Some(ErrorKind::Unsupported) => Outcome::Unsupported,
            Some(ErrorKind::Lost) => Outcome::Lost,
            Some(_) => Outcome::Transient,
        };
        let run = outputs.run;
        let mut effects = Effects::default();
        let mut state = self.dispatcher.lock();
        if matches!(outcome, Outcome::Transient | Outcome::Lost) {
            let member = &mut state.models[self.id].members[run.member];
            member.errors += u64::from(member.outage.is_none());
            member.last_error = outputs.error.clone();
        }
        state.step(outputs.ended, self.id, Event::Finished { run, outcome }, Some(&mut outputs), &mut effects);
        brief::update(&mut state, self.id, run.member);
        drop(state);

        effects.post_tasks();
        match effects.answered.take() {
            Some(lease) => match outputs.has_own().then(|| outputs.place_own()) {
                None | Some(Ok(())) => lease.answer(outputs),
                Some(Err(error)) => lease.fail(error, outputs.attempts),
            },
            None => self.outlets.crew.lender.put_outputs(outputs),
        }
        effects.carry_out();
    }

    fn wants(&self, run: RunId) -> bool {
        self.dispatcher.lock().scheduler[self.id].wants(run)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut state = self.dispatcher.lock();
        state.scheduler.remove(self.id);
        let record = state.models.remove(self.id);
        drop(state);
        drop(record);
        lock(&self.roster.0).remove(self.id);
    }
}
