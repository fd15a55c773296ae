//! The models of one machine, behind one `step`.

mod outages;

use crate::candidates::CandidateConfig;
use crate::ids::ModelId;
use crate::message::{Actions, Event, PolicyKind, Priority, Request};
use crate::model::Model;
use crate::requests::Arrival;
use crate::set::CandidateSet;
use crate::sharing::Sharing;
use crate::time::{Clock, Nanos};
use slotmap::SecondaryMap;
use std::ops::{Index, IndexMut};

/// Decides for models that may share devices. Indexing it gives one model's part.
#[derive(Debug)]
pub struct Scheduler {
    models: SecondaryMap<ModelId, Model>,
    sharing: Sharing,
    /// Counts events, and so orders the requests of all models.
    arrivals: Arrival,
    clock: Clock,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { models: SecondaryMap::new(), sharing: Sharing::default(), arrivals: 0, clock: Clock::at(0) }
    }
}

impl Scheduler {
    /// Adds a model of at most [`MAX_CANDIDATES`](crate::MAX_CANDIDATES) candidates, none of them compiled yet.
    pub fn add(&mut self, id: ModelId, policy: PolicyKind, priority: Priority, candidates: &[CandidateConfig]) {
        self.models.insert(id, Model::new(id, policy, priority, candidates));
        self.regroup();
    }

    /// Forgets a model.
    pub fn remove(&mut self, id: ModelId) {
        self.models.remove(id);
        if self.sharing.covers(id) {
            self.regroup();
        }
    }

    /// Takes over the models of another scheduler, with which it has had no hardware in common.
    pub fn absorb(&mut self, other: Self) {
        self.models.extend(other.models);
        self.arrivals = self.arrivals.max(other.arrivals);
        self.clock.advance(other.clock.now());
        self.clock.wake_by(other.clock.alarm());
        self.regroup();
    }

    /// Takes in an event of one model, and appends what to do about it. Time that goes backwards stands still.
    pub fn step(&mut self, now: Nanos, id: ModelId, event: Event, actions: &mut Actions) {
        self.clock.advance(now);
        self.arrivals += 1;
        let (now, has_retired) = (self.clock.now(), matches!(event, Event::Retire));
        let has_more_parts = matches!(event, Event::Submit { request: Request { has_more_parts: true, .. }, .. });
        if let Event::Ready { candidate, .. } = event {
            outages::before_probe(&mut self.models, id, candidate);
        }
        self.models[id].advance(now);
        self.models[id].take(event, self.arrivals);
        self.flush(id, actions);
        let is_shared = self.sharing.covers(id);
        if has_retired && is_shared {
            self.regroup();
        }
        if has_retired && is_shared || self.models[id].devices().has_news() {
            self.tick(now, actions);
        } else if !has_more_parts {
            if is_shared {
                self.sharing.consider(&self.models, id, now);
                self.hold_round(actions);
            }
            self.follow_up(id, actions);
        }
    }

    /// Does whatever is due. Call it when [`Self::wake_at`] has come.
    pub fn tick(&mut self, now: Nanos, actions: &mut Actions) {
        let now = now.max(self.clock.now());
        self.clock = Clock::at(now);
        let all = Vec::from_iter(self.models.keys());
        for &id in &all {
            self.models[id].advance(now);
            self.models[id].tick();
            self.flush(id, actions);
        }
        all.iter().for_each(|&id| outages::spread_news(&mut self.models, id));
        self.clock.wake_by(outages::start_rebuilds(&mut self.models, now));
        for &id in &all {
            self.flush(id, actions);
            self.sharing.consider(&self.models, id, now);
        }
        self.hold_round(actions);
        all.iter().for_each(|&id| self.follow_up(id, actions));
    }

    /// The whole process has stood still for about this long, which is not to be held against any device.
    pub fn discount(&mut self, now: Nanos, time: Nanos) {
        self.clock.advance(now);
        for model in self.models.values_mut() {
            model.advance(self.clock.now());
            model.discount(time);
        }
    }

    /// When it next needs a [`tick`](Self::tick).
    pub fn wake_at(&self) -> Nanos {
        self.clock.alarm()
    }

    fn flush(&mut self, id: ModelId, actions: &mut Actions) {
        self.clock.wake_by(self.models[id].flush(actions));
    }

    fn regroup(&mut self) {
        let now = self.clock.now();
        self.sharing.regroup(&self.models, now);
        self.pass_on_notices();
        self.models.keys().for_each(|id| self.sharing.consider(&self.models, id, now));
        self.pass_on_notices();
    }

    fn pass_on_notices(&mut self) {
        self.sharing.notices().for_each(|(id, notice)| self.models[id].hear(self.clock.now(), notice));
    }

    /// Offers the shared hardware to the models, until none takes any more.
    fn hold_round(&mut self, actions: &mut Actions) {
        let now = self.clock.now();
        self.sharing.begin_round(&self.models, now);
        self.pass_on_notices();
        while let Some((id, offered)) = self.sharing.next_offer(&self.models, now) {
            self.models[id].advance(now);
            match self.models[id].start_next(offered) {
                Some(candidate) => self.sharing.accepted(&self.models, id, candidate, now),
                None => self.sharing.declined(id, offered),
            }
            self.pass_on_notices();
            self.flush(id, actions);
        }
        self.clock.wake_by(self.sharing.next_round(now));
    }

    /// A model that shares nothing needs no offer to start its requests.
    fn follow_up(&mut self, id: ModelId, actions: &mut Actions) {
        let model = &mut self.models[id];
        while !self.sharing.covers(id) && model.start_next(CandidateSet::ALL).is_some() {}
        model.follow_up();
        self.flush(id, actions);
    }
}

impl Index<ModelId> for Scheduler {
    type Output = Model;

    fn index(&self, id: ModelId) -> &Model {
        &self.models[id]
    }
}

impl IndexMut<ModelId> for Scheduler {
    fn index_mut(&mut self, id: ModelId) -> &mut Model {
        &mut self.models[id]
    }
}
