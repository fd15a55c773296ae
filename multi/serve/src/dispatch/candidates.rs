//! Tells the dispatcher when a model's candidates come and go, and when the model does.

use super::effects::{Effects, announce};
use super::records::Stage;
use super::requests::Dispatch;
use crate::report::Change;
use crate::workers::Worker;
use infermux_runtime as runtime;
use infermux_sched::{CandidateId, CandidateSet, DomainId, Event, Joining, Nanos, State};
use infermux_types::{Error, TensorSpec};
use std::sync::Arc;

/// A model that has compiled for one candidate, with one worker for each of the scheduler's slots.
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

impl Dispatch {
    pub(crate) fn candidates_in(&self, wanted: State) -> CandidateSet {
        let state = self.dispatcher.lock();
        self.model().candidate_ids().filter(|&candidate| state.scheduler[self.id].state(candidate) == wanted).collect()
    }

    /// Whether a request that any candidate may take would start.
    pub(crate) fn can_serve(&self) -> bool {
        !self.dispatcher.lock().scheduler[self.id].serving().is_empty()
    }

    /// Has each standby compiled that never has been.
    pub(crate) fn compile_all(&self) {
        self.step(self.dispatcher.lock(), Event::CompileAll);
    }

    pub(crate) fn set_paused(&self, candidate: CandidateId, paused: bool) {
        self.step(
            self.dispatcher.lock(),
            if paused { Event::Pause { candidate } } else { Event::Resume { candidate } },
        );
    }

    pub(crate) fn reorder(&self, first: &[CandidateId]) {
        self.dispatcher.lock().scheduler[self.id].reorder(first);
    }

    /// One that can say what a blob of this candidate's memory domain is for.
    pub(crate) fn worker_near(&self, home: CandidateId) -> Option<Arc<Worker>> {
        let candidates = &self.model().candidates;
        let mut mates =
            self.model().candidate_ids().filter(|&id| candidates[id].config.memory == candidates[home].config.memory);
        let state = self.dispatcher.lock();
        mates.find_map(|mate| state.models[self.id].candidates[mate].workers.first().cloned())
    }

    pub(crate) fn places_apart_from(&self, candidate: CandidateId) -> usize {
        let state = self.dispatcher.lock();
        let others = self.model().candidate_ids().filter(|&other| other != candidate);
        others.map(|other| &state.models[self.id].candidates[other]).map(|it| it.workers.len() * it.batch).sum()
    }

    /// Whether a compile is still of any use.
    pub(crate) fn is_wanted(&self) -> bool {
        let state = self.dispatcher.lock();
        state.models[self.id].stage < Stage::Closing || state.scheduler[self.id].in_flight() > 0
    }

    /// Puts a candidate into service, or to its probe. The workers come back if the model has no more use for them.
    pub(crate) fn activate(
        &self,
        id: CandidateId,
        model: Arc<runtime::Model>,
        workers: Vec<Arc<Worker>>,
        took: Nanos,
    ) -> Result<(), Vec<Arc<Worker>>> {
        let mut guard = self.dispatcher.lock();
        let state = &mut *guard;
        let record = &mut state.models[self.id];
        if record.stage >= Stage::Closing && record.entries.is_empty() {
            return Err(workers);
        }
        let candidate = &mut record.candidates[id];
        candidate.batch = model.info.batch;
        candidate.slots = workers.len();
        candidate.units = model.info.units.min(candidate.slots);
        let interface = self.model().interface();
        let takes_rows =
            |spec: &TensorSpec| spec.dims().is_none_or(|dims| dims.first().is_some_and(|it| it.size().is_none()));
        let joining = match candidate.batch {
            places @ 2.. => Joining::Places(places),
            _ if self.model().candidates[id].mixes_rows => Joining::Never,
            _ if interface.has_rows && model.info.signature.inputs.iter().all(takes_rows) => Joining::Rows,
            _ => Joining::Never,
        };
        candidate.notes = model.info.notes.clone();
        candidate.workers = workers;
        candidate.skipped_for = None;
        let replaced = candidate.model.replace(model);
        let event = Event::Ready { candidate: id, slots: candidate.slots, units: candidate.units, joining, took };
        let mut effects = Effects::default();
        // Under the lock, so that news of its first fault cannot come before this.
        if state.scheduler[self.id].state(id) == State::Compiling && self.model().primary(id) == id {
            effects.deferred.extend(announce(record, id, Change::Ready));
        }
        state.step(self.model().clock.now(), self.id, event, None, &mut effects);
        drop(guard);
        effects.carry_out();
        self.outlets.changed.raise();
        drop(replaced);
        Ok(())
    }

    /// A compile or a rebuild has failed. Returns whether the model is serving.
    pub(crate) fn give_up(&self, candidate: CandidateId, error: Error) -> bool {
        let mut state = self.dispatcher.lock();
        let record = &mut state.models[self.id];
        record.candidates[candidate].last_error = Some(error);
        let is_serving = record.stage == Stage::Serving;
        self.step(state, Event::NotReady { candidate });
        is_serving
    }

    /// Has a candidate probed that could not compile because its device was lost.
    pub(crate) fn await_return(&self, candidate: CandidateId) {
        let mut state = self.dispatcher.lock();
        state.models[self.id].candidates[candidate].outage.get_or_insert_default();
        self.step(state, Event::Await { candidate });
    }

    /// Returns the candidates that have failed to compile so far. Any later one must say so itself.
    pub(crate) fn start_serving(&self) -> Vec<(CandidateId, Error)> {
        let mut guard = self.dispatcher.lock();
        let state = &mut *guard;
        let record = &mut state.models[self.id];
        record.stage = record.stage.max(Stage::Serving);
        let failed = self.model().listed().filter(|&id| state.scheduler[self.id].state(id) == State::Unavailable);
        failed.filter_map(|id| Some((id, record.candidates[id].last_error.clone()?))).collect()
    }

    /// Whether any model has slots in a fault domain.
    pub(crate) fn is_in_use(&self, domain: DomainId) -> bool {
        self.dispatcher.lock().models.values().any(|record| {
            let mut candidates = record.outlets.model().candidates.iter().zip(&record.candidates);
            candidates.any(|(described, candidate)| described.config.domain == domain && !candidate.workers.is_empty())
        })
    }

    pub(crate) fn begin_rebuild(&self, candidate: CandidateId) -> Rebuilding {
        let mut state = self.dispatcher.lock();
        let candidate = &mut state.models[self.id].candidates[candidate];
        let outage = candidate.outage.get_or_insert_default();
        outage.rebuilds += 1;
        Rebuilding {
            count: outage.rebuilds,
            old_model: candidate.model.clone(),
            slots: candidate.slots,
            last_error: candidate.last_error.clone(),
        }
    }

    /// Notes that a candidate's file has changed. Returns whether that is news.
    pub(crate) fn keep_out(&self, candidate: CandidateId) -> bool {
        let mut state = self.dispatcher.lock();
        let outage = state.models[self.id].candidates[candidate].outage.get_or_insert_default();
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

    /// Once every request has ended, gives up what each candidate holds.
    pub(crate) fn retire(&self) -> Vec<Slots> {
        let mut state = self.dispatcher.lock();
        let record = &mut state.models[self.id];
        record.stage = Stage::Retired;
        let candidates = record.candidates.iter_mut();
        let slots =
            candidates.map(|it| Slots { model: it.model.take(), workers: std::mem::take(&mut it.workers) }).collect();
        self.step(state, Event::Retire);
        slots
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.dispatcher.lock().models[self.id].stage == Stage::Retired
    }
}
