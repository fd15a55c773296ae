//! Tells the dispatcher when a model's members come and go, and when the model does.

use super::effects::Effects;
use super::faults::announce;
use super::records::Stage;
use super::requests::Queue;
use crate::report::Change;
use crate::workers::Worker;
use infermux_runtime as runtime;
use infermux_sched::{DomainId, Event, Joining, MemberId, MemberSet, State};
use infermux_types::{Error, TensorSpec};
use std::sync::Arc;

/// A model that has compiled for one member, with one worker for each of the scheduler's slots.
pub(crate) struct Slots {
    pub(crate) model: Option<Arc<runtime::Model>>,
    pub(crate) workers: Vec<Arc<Worker>>,
}

/// What a rebuild has to go on.
pub(crate) struct Rebuilding {
    /// How many there have been in this outage, with this one.
    pub(crate) count: u32,
    pub(crate) old_model: Option<Arc<runtime::Model>>,
    pub(crate) slots: usize,
    pub(crate) last_error: Option<Error>,
}

impl Queue {
    pub(crate) fn members_in(&self, wanted: State) -> MemberSet {
        let state = self.dispatcher.lock();
        self.model().member_ids().filter(|&member| state.scheduler[self.id].state(member) == wanted).collect()
    }

    /// Whether a request that any member may take would start.
    pub(crate) fn can_serve(&self) -> bool {
        !self.dispatcher.lock().scheduler[self.id].fielded().is_empty()
    }

    /// Has each standby compiled that never has been.
    pub(crate) fn compile_all(&self) {
        self.step(self.dispatcher.lock(), Event::CompileAll);
    }

    pub(crate) fn set_paused(&self, member: MemberId, paused: bool) {
        self.step(self.dispatcher.lock(), if paused { Event::Pause { member } } else { Event::Resume { member } });
    }

    pub(crate) fn reorder(&self, first: &[MemberId]) {
        self.dispatcher.lock().scheduler[self.id].reorder(first);
    }

    /// One that can say what a blob of this member's memory domain is for.
    pub(crate) fn worker_near(&self, home: MemberId) -> Option<Arc<Worker>> {
        let members = &self.model().members;
        let mut mates =
            self.model().member_ids().filter(|&id| members[id].config.memory == members[home].config.memory);
        let state = self.dispatcher.lock();
        mates.find_map(|mate| state.models[self.id].members[mate].workers.first().cloned())
    }

    pub(crate) fn places_apart_from(&self, member: MemberId) -> usize {
        let state = self.dispatcher.lock();
        let others = self.model().member_ids().filter(|&other| other != member);
        others.map(|other| &state.models[self.id].members[other]).map(|it| it.workers.len() * it.batch).sum()
    }

    /// Whether a compile is still of any use.
    pub(crate) fn is_wanted(&self) -> bool {
        let state = self.dispatcher.lock();
        state.models[self.id].stage < Stage::Closing || state.scheduler[self.id].in_flight() > 0
    }

    /// Puts a member into service, or to its probe. The workers come back if the model has no more use for them.
    pub(crate) fn activate(
        &self,
        id: MemberId,
        model: Arc<runtime::Model>,
        workers: Vec<Arc<Worker>>,
    ) -> Result<(), Vec<Arc<Worker>>> {
        let mut guard = self.dispatcher.lock();
        let state = &mut *guard;
        let record = &mut state.models[self.id];
        if record.stage >= Stage::Closing && record.entries.is_empty() {
            return Err(workers);
        }
        let member = &mut record.members[id];
        member.batch = model.info.batch;
        member.slots = workers.len();
        member.units = model.info.units.min(member.slots);
        let interface = self.model().interface();
        let takes_rows =
            |spec: &TensorSpec| spec.dims().is_none_or(|dims| dims.first().is_some_and(|it| it.size().is_none()));
        let joining = match member.batch {
            places @ 2.. => Joining::Places(places),
            _ if interface.has_rows && model.info.signature.inputs.iter().all(takes_rows) => Joining::Rows,
            _ => Joining::Never,
        };
        member.notes = model.info.notes.clone();
        member.workers = workers;
        let replaced = member.model.replace(model);
        let event = Event::Ready { member: id, slots: member.slots, units: member.units, joining };
        let mut effects = Effects::default();
        // Under the lock, so that news of its first fault cannot come before this.
        if state.scheduler[self.id].state(id) == State::Compiling && self.model().engine_of(id) == id {
            effects.more().rare.extend(announce(record, id, Change::Ready));
        }
        state.step(self.model().clock.now(), self.id, event, None, &mut effects);
        drop(guard);
        effects.carry_out();
        self.outlets.changed.raise();
        drop(replaced);
        Ok(())
    }

    /// A compile or a rebuild has failed. Returns whether the model is serving.
    pub(crate) fn give_up(&self, member: MemberId, error: Error) -> bool {
        let mut state = self.dispatcher.lock();
        let record = &mut state.models[self.id];
        record.members[member].last_error = Some(error);
        let is_serving = record.stage == Stage::Serving;
        self.step(state, Event::NotReady { member });
        is_serving
    }

    /// Has a member probed that could not compile because its device was lost.
    pub(crate) fn await_return(&self, member: MemberId) {
        let mut state = self.dispatcher.lock();
        state.models[self.id].members[member].outage.get_or_insert_default();
        self.step(state, Event::Await { member });
    }

    /// Returns the members that have failed to compile so far. Any later one must say so itself.
    pub(crate) fn start_serving(&self) -> Vec<(MemberId, Error)> {
        let mut guard = self.dispatcher.lock();
        let state = &mut *guard;
        let record = &mut state.models[self.id];
        record.stage = record.stage.max(Stage::Serving);
        let failed = self.model().listed().filter(|&id| state.scheduler[self.id].state(id) == State::Unavailable);
        failed.filter_map(|id| Some((id, record.members[id].last_error.clone()?))).collect()
    }

    /// Whether any model has slots in a fault domain.
    pub(crate) fn is_in_use(&self, domain: DomainId) -> bool {
        self.dispatcher.lock().models.values().any(|record| {
            let mut members = record.outlets.model().members.iter().zip(&record.members);
            members.any(|(described, member)| described.config.domain == domain && !member.workers.is_empty())
        })
    }

    pub(crate) fn begin_rebuild(&self, member: MemberId) -> Rebuilding {
        let mut state = self.dispatcher.lock();
        let member = &mut state.models[self.id].members[member];
        let outage = member.outage.get_or_insert_default();
        outage.rebuilds += 1;
        Rebuilding {
            count: outage.rebuilds,
            old_model: member.model.clone(),
            slots: member.slots,
            last_error: member.last_error.clone(),
        }
    }

    /// Notes that a member's file has changed. Returns whether that is news.
    pub(crate) fn keep_out(&self, member: MemberId) -> bool {
        let mut state = self.dispatcher.lock();
        let outage = state.models[self.id].members[member].outage.get_or_insert_default();
        !std::mem::replace(&mut outage.is_kept_out, true)
    }

    /// Takes no more requests. Returns whether this is the first call to reach `stage`.
    pub(crate) fn close(&self, stage: Stage) -> bool {
        let mut state = self.dispatcher.lock();
        let record = &mut state.models[self.id];
        let is_first = record.stage < stage;
        record.stage = record.stage.max(stage);
        self.step(state, Event::Close);
        is_first
    }

    /// Once every request has ended, gives up what each member holds.
    pub(crate) fn retire(&self) -> Vec<Slots> {
        let mut state = self.dispatcher.lock();
        let record = &mut state.models[self.id];
        record.stage = Stage::Retired;
        let members = record.members.iter_mut();
        let slots =
            members.map(|it| Slots { model: it.model.take(), workers: std::mem::take(&mut it.workers) }).collect();
        self.step(state, Event::Retire);
        slots
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.dispatcher.lock().models[self.id].stage == Stage::Retired
    }
}
