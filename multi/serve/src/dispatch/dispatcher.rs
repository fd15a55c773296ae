//! One scheduler, with the records of its models. Models that share no hardware have a dispatcher each.

use super::effects::Effects;
use super::faults;
use super::records::ModelRecord;
use crate::background::{Alarm, Timer};
use crate::buffers::{Lease, Outputs};
use crate::sync::{Guard, Joinable};
use crate::workers::Task;
use infermux_sched::{Action, Actions, Event, ModelId, NEVER, Nanos, RequestId, RunId, Scheduler};
use slotmap::SecondaryMap;
use std::sync::{Arc, Weak};

#[derive(Clone)]
pub(crate) struct Dispatcher(Arc<Joinable<State>>);

/// Does not keep it alive.
pub(crate) struct WeakDispatcher(Weak<Joinable<State>>);

pub(super) struct State {
    pub(super) scheduler: Scheduler,
    pub(super) models: SecondaryMap<ModelId, ModelRecord>,
    actions: Actions,
    timer: Arc<Timer>,
    /// For the scheduler's next tick.
    alarm: Option<Alarm>,
    this: Weak<Joinable<State>>,
}

impl WeakDispatcher {
    pub(crate) fn upgrade(&self) -> Option<Dispatcher> {
        self.0.upgrade().map(Dispatcher)
    }
}

impl Dispatcher {
    /// One for all the models of these, and for more.
    pub(crate) fn joining(timer: &Arc<Timer>, others: impl IntoIterator<Item = Self>) -> Self {
        let mut others = others.into_iter();
        let root = others.next().map_or_else(|| Self::new(timer).0, |first| first.0.root().clone());
        for other in others {
            root.join(&other.0, |ours, mut theirs| {
                ours.scheduler.absorb(std::mem::take(&mut theirs.scheduler));
                ours.models.extend(theirs.models.drain());
                ours.set_alarm();
            });
        }
        Self(root)
    }

    fn new(timer: &Arc<Timer>) -> Self {
        let state = Joinable::new(State {
            scheduler: Scheduler::default(),
            models: SecondaryMap::new(),
            actions: Vec::new(),
            timer: timer.clone(),
            alarm: None,
            this: Weak::new(),
        });
        state.lock().this = Arc::downgrade(&state);
        Self(state)
    }

    pub(crate) fn downgrade(&self) -> WeakDispatcher {
        WeakDispatcher(Arc::downgrade(&self.0))
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, State> {
        self.0.lock()
    }

    fn tick(&self, stood_still: Nanos) {
        let mut effects = Effects::default();
        let mut guard = self.lock();
        let state = &mut *guard;
        let now = state.timer.clock.now();
        state.alarm.take().inspect(|alarm| state.timer.cancel(*alarm));
        if stood_still > 0 {
            state.scheduler.discount(now, stood_still);
        }
        state.scheduler.tick(now, &mut state.actions);
        state.act(None, &mut effects);
        drop(guard);
        effects.carry_out();
    }
}

impl State {
    /// `finished` is the run that the event is about, if it is about one.
    #[inline(always)]
    pub(super) fn step(
        &mut self,
        now: Nanos,
        model: ModelId,
        event: Event,
        finished: Option<&mut Outputs>,
        effects: &mut Effects,
    ) {
        self.scheduler.step(now, model, event, &mut self.actions);
        self.act(finished, effects);
    }

    #[inline(always)]
    fn act(&mut self, mut finished: Option<&mut Outputs>, effects: &mut Effects) {
        for &(model, action) in &self.actions {
            match (action, finished.as_deref_mut()) {
                (Action::Run { id, run }, _) => assign(&mut self.models[model], Some(id), run, effects),
                (Action::Measure { run }, _) => assign(&mut self.models[model], None, run, effects),
                (Action::Deliver { id }, Some(outputs)) if outputs.error.is_none() => {
                    effects.answered = Some(deliver(&mut self.models[model], id, outputs))
                }
                (action, finished) => {
                    faults::handle(&mut self.models, &self.scheduler[model], model, action, finished, &mut effects.rare)
                }
            }
        }
        self.actions.clear();
        self.set_alarm();
    }

    #[inline]
    fn set_alarm(&mut self) {
        let time = self.scheduler.wake_at();
        if time < self.alarm.map_or(NEVER, |alarm| alarm.time) {
            let this = WeakDispatcher(self.this.clone());
            let tick = move |stood_still| this.upgrade().into_iter().for_each(|it| it.tick(stood_still));
            std::mem::replace(&mut self.alarm, self.timer.set(time, tick)).inspect(|later| self.timer.cancel(*later));
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.alarm.inspect(|alarm| self.timer.cancel(*alarm));
    }
}

#[inline(always)]
fn assign(record: &mut ModelRecord, id: Option<RequestId>, run: RunId, effects: &mut Effects) {
    let mut task = Task { run, request: None, own_outputs: Vec::new() };
    if let Some(id) = id {
        let request = &mut record.requests[id];
        request.attempts += 1;
        let own = &mut request.submission.own_outputs;
        if !own.is_empty() {
            let member = &record.outlets.model().members[run.member];
            if !member.watched && own.iter().all(|(_, tensor)| member.domain.holds(tensor)) {
                task.own_outputs = std::mem::take(own);
            }
        }
        task.request = Some((id, request.submission.lease.inputs().clone()));
        record.totals.retried += u64::from(request.attempts == 2);
    }
    effects.push_post(record.members[run.member].workers[run.slot].clone(), task);
}

#[inline]
fn deliver(record: &mut ModelRecord, id: RequestId, outputs: &mut Outputs) -> Lease {
    let request = record.end(id);
    outputs.started = request.started;
    outputs.attempts = request.attempts;
    outputs.withheld = request.submission.own_outputs;
    outputs.copied_bytes += request.copied_bytes + if outputs.has_own() { outputs.bytes_to_place() } else { 0 };
    let member = &mut record.members[outputs.run.member];
    member.completed += 1;
    if let Some(phases) = outputs.phases {
        *member.phases.get_or_insert_default() += phases;
    }
    record.totals.completed += 1;
    record.totals.copied_bytes += outputs.copied_bytes;
    request.submission.lease
}
