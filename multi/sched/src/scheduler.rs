//! The models of one machine, behind one `step`.

use crate::model::{Arrival, Findings, Model};
use crate::sharing::Sharing;
use crate::*;
use slotmap::SecondaryMap;
use std::ops::{Index, IndexMut};

/// Decides for models that may share devices. Indexing it gives one model's part.
#[derive(Debug)]
pub struct Scheduler {
    models: SecondaryMap<ModelId, Model>,
    sharing: Sharing,
    /// Counts events, and so orders the requests of all models.
    arrivals: Arrival,
    now: Nanos,
    wake_at: Nanos,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { models: SecondaryMap::new(), sharing: Sharing::default(), arrivals: 0, now: 0, wake_at: NEVER }
    }
}

impl Scheduler {
    /// Adds a model of at most [`MAX_CANDIDATES`] candidates, all still compiling.
    pub fn add(&mut self, id: ModelId, policy: Policy, priority: Priority, candidates: &[CandidateConfig]) {
        self.models.insert(id, Model::new(id, policy, priority, candidates));
        self.sharing.regroup(&mut self.models, self.now);
    }

    /// Forgets a model that has retired.
    pub fn remove(&mut self, id: ModelId) {
        self.models.remove(id);
    }

    /// Takes over the models of another scheduler, with which it has had no hardware in common.
    pub fn absorb(&mut self, other: Self) {
        self.models.extend(other.models);
        self.sharing.regroup(&mut self.models, self.now);
        self.arrivals = self.arrivals.max(other.arrivals);
        self.now = self.now.max(other.now);
        self.wake_at = self.wake_at.min(other.wake_at);
    }

    /// Takes in an event of one model, and appends what to do about it. Time that goes backwards stands still.
    pub fn step(&mut self, now: Nanos, id: ModelId, event: Event, actions: &mut Actions) {
        self.now = self.now.max(now);
        self.arrivals += 1;
        if let Event::Ready { candidate, .. } = event {
            health::before_probe(&mut self.models, id, candidate);
        }
        let model = &mut self.models[id];
        model.advance(self.now);
        model.take(event, self.arrivals, actions);
        if matches!(event, Event::Submit { request: Request { has_more_parts: true, .. }, .. }) {
            return;
        }
        if !model.shared.is_empty() || model.findings != Findings::default() {
            return self.involve_others(id, matches!(event, Event::Retire), actions);
        }
        start_all(model, actions);
        model.follow_up(actions);
        self.wake_at = self.wake_at.min(model.wake_at);
    }

    fn involve_others(&mut self, id: ModelId, has_retired: bool, actions: &mut Actions) {
        if has_retired {
            self.sharing.regroup(&mut self.models, self.now);
        }
        if has_retired || self.models[id].findings != Findings::default() {
            return self.tick(self.now, actions);
        }
        self.sharing.consider(&mut self.models, id, self.now);
        let look_again_at = self.sharing.dispatch(&mut self.models, self.now, actions);
        self.models[id].follow_up(actions);
        let wake_times = self.sharing.shortlisted().chain([id]).map(|id| self.models[id].wake_at);
        self.wake_at = wake_times.fold(self.wake_at.min(look_again_at), Nanos::min);
    }

    /// Does whatever is due. Call it when [`Self::wake_at`] has come.
    pub fn tick(&mut self, now: Nanos, actions: &mut Actions) {
        self.now = self.now.max(now);
        for model in self.models.values_mut() {
            model.advance(self.now);
            model.tick(actions);
        }
        while let Some(id) = self.models.values().find(|it| it.findings != Findings::default()).map(|it| it.id) {
            health::spread(&mut self.models, id, self.now, actions);
        }
        let next_rebuild = health::start_rebuilds(&mut self.models, self.now, actions);
        self.sharing.consider_all(&mut self.models, self.now);
        let look_again_at = self.sharing.dispatch(&mut self.models, self.now, actions);
        self.wake_at = next_rebuild.min(look_again_at);
        for model in self.models.values_mut() {
            if model.shared.is_empty() {
                start_all(model, actions);
            }
            model.follow_up(actions);
            self.wake_at = self.wake_at.min(model.wake_at);
        }
    }

    /// The whole process has stood still for about this long, which is not to be held against any device.
    pub fn discount(&mut self, now: Nanos, time: Nanos) {
        self.now = self.now.max(now);
        for model in self.models.values_mut() {
            model.advance(self.now);
            model.discount(time);
        }
    }

    /// When it next needs a [`tick`](Self::tick).
    #[inline]
    pub fn wake_at(&self) -> Nanos {
        self.wake_at
    }
}

#[inline]
fn start_all(model: &mut Model, actions: &mut Actions) {
    while model.has_waiting() && !model.able().is_empty() && model.start_next(CandidateSet::ALL, actions).is_some() {}
}

impl Index<ModelId> for Scheduler {
    type Output = Model;

    #[inline]
    fn index(&self, id: ModelId) -> &Model {
        &self.models[id]
    }
}

impl IndexMut<ModelId> for Scheduler {
    #[inline]
    fn index_mut(&mut self, id: ModelId) -> &mut Model {
        &mut self.models[id]
    }
}
