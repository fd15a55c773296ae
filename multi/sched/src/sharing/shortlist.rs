//! Which models take part in a round of offers. A round looks at each of them, so with hundreds of models on the same
//! hardware the others wait in line, in order.

use super::tenant::Tenant;
use super::user::User;
use crate::ids::ModelId;
use crate::message::Priority;
use crate::time::{MILLISECOND, Nanos};
use slotmap::SecondaryMap;
use std::collections::VecDeque;

/// For each priority, not counting the models that have runs. Up to so many, every model is in every round.
const PLACES: usize = 16;
/// While a model is held back, time alone can change that: it starves, or the other one goes quiet.
pub(super) const LOOK_AGAIN_AFTER: Nanos = 50 * MILLISECOND;

#[derive(Debug, Default)]
pub(super) struct Shortlist {
    places: Vec<Place>,
    /// By priority.
    lines: [VecDeque<ModelId>; 3],
    in_line: SecondaryMap<ModelId, ()>,
}

#[derive(Debug)]
struct Place {
    model: ModelId,
    since: Nanos,
    has_started: bool,
}

/// The models at one moment, with sharing's records of them.
pub(super) struct Everyone<'a, T> {
    pub(super) models: &'a SecondaryMap<ModelId, T>,
    pub(super) users: &'a SecondaryMap<ModelId, User>,
    pub(super) now: Nanos,
}

impl<T: Tenant> Everyone<'_, T> {
    fn has_runs(&self, id: ModelId) -> bool {
        self.users[id].shared.meets(self.models[id].view(self.now).availability().busy)
    }

    fn is_waiting(&self, id: ModelId) -> bool {
        !self.models[id].situation(self.now).waits_for().is_empty()
    }
}

impl Shortlist {
    pub(super) fn models(&self) -> impl Iterator<Item = ModelId> {
        self.places.iter().map(|place| place.model)
    }

    pub(super) fn has_line(&self) -> bool {
        !self.in_line.is_empty()
    }

    pub(super) fn started(&mut self, id: ModelId) {
        self.places.iter_mut().filter(|place| place.model == id).for_each(|place| place.has_started = true);
    }

    fn without_runs(&self, all: &Everyone<impl Tenant>, priority: Priority) -> impl Iterator<Item = &Place> {
        self.places.iter().filter(move |it| all.models[it.model].priority() == priority && !all.has_runs(it.model))
    }

    fn admit(&mut self, model: ModelId, now: Nanos) {
        if self.models().all(|other| other != model) {
            self.places.push(Place { model, since: now, has_started: false });
        }
    }

    fn put_aside(&mut self, all: &Everyone<impl Tenant>, id: ModelId) {
        if all.is_waiting(id) && self.in_line.insert(id, ()).is_none() {
            self.lines[all.models[id].priority() as usize].push_back(id);
        }
    }

    /// Gives a model a place if it has runs or there is room, and otherwise puts it in line if it is waiting. Returns
    /// whether it has a place.
    pub(super) fn consider(&mut self, all: &Everyone<impl Tenant>, id: ModelId) -> bool {
        let priority = all.models[id].priority();
        let has_room = || self.lines[priority as usize].is_empty() && self.without_runs(all, priority).count() < PLACES;
        let gets_place = self.models().any(|other| other == id) || all.has_runs(id) || has_room();
        if gets_place {
            self.admit(id, all.now)
        } else {
            self.put_aside(all, id)
        }
        gets_place
    }

    /// The models in line take the places of those that are idle, have had a run, or have had time enough for one.
    /// Returns those that have lost their places.
    pub(super) fn rotate(&mut self, all: &Everyone<impl Tenant>) -> Vec<ModelId> {
        let is_done =
            |it: &&Place| it.has_started || it.since + LOOK_AGAIN_AFTER <= all.now || !all.is_waiting(it.model);
        let mut aside = Vec::new();
        for priority in [Priority::Low, Priority::Medium, Priority::High] {
            while let Some(&next) = self.lines[priority as usize].front() {
                if self.without_runs(all, priority).count() < PLACES {
                    self.lines[priority as usize].pop_front();
                    self.in_line.remove(next);
                    self.admit(next, all.now);
                    continue;
                }
                let Some(done) = self.without_runs(all, priority).find(is_done).map(|place| place.model) else { break };
                self.places.retain(|place| place.model != done);
                self.put_aside(all, done);
                aside.push(done);
            }
        }
        aside
    }
}
