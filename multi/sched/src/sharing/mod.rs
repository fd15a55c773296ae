//! Decides which model gets a piece of hardware next.
//!
//! In a *round*, each free piece is offered to the waiting model with the best claim that the rules admit. That model's
//! policy may decline, since another device would be sooner, and then the next is asked.
//!
//! | module | its job |
//! |---|---|
//! | `hardware` | adds up what all the models have on each piece |
//! | `rules` | whether one model may start a run there |
//! | `interference` | leaves out hardware that slows the rest |
//! | `domains` | keeps a fault domain free for a request that must run alone |
//! | `shortlist` | limits a round to a few models, where there are hundreds |

mod domains;
mod hardware;
mod interference;
mod rules;
mod shortlist;
mod tenant;
mod user;

use crate::candidates::CandidateConfig;
use crate::decisions::{HardwareQueue, Neighbours};
use crate::ids::{CandidateId, ModelId};
use crate::rate::Rate;
use crate::set::CandidateSet;
use crate::time::{NEVER, Nanos};
use domains::Domains;
use hardware::{Claim, Hardware, ROUNDING};
use interference::Interference;
use rules::Standing;
use shortlist::{Everyone, LOOK_AGAIN_AFTER, Shortlist};
use slotmap::SecondaryMap;
pub(crate) use tenant::{Notice, Tenant};
use user::User;

/// Shares are evened out over at least this many of the longest runs.
const RUNS_REMEMBERED: f64 = 4.0;

type Models<T> = SecondaryMap<ModelId, T>;

#[derive(Debug, Default)]
pub(crate) struct Sharing {
    /// The models that share anything.
    users: SecondaryMap<ModelId, User>,
    /// By `HardwareId`.
    hardware: Vec<Hardware>,
    shortlist: Shortlist,
    /// One for each model in the round.
    turns: Vec<Turn>,
    interference: Interference,
    notices: Vec<(ModelId, Notice)>,
}

/// One model's part in a round.
#[derive(Clone, Copy, Debug, Default)]
struct Turn {
    model: ModelId,
    waits_for: CandidateSet,
    starved_of: CandidateSet,
    free: CandidateSet,
    /// What it has been getting, in requests a nanosecond.
    rate: f64,
    admitted: CandidateSet,
    declined: CandidateSet,
}

impl Turn {
    fn claim(&self, model: &impl Tenant, id: CandidateId, now: Nanos) -> Claim {
        let gain = model.view(now).rate(id) / self.rate.max(f64::MIN_POSITIVE.sqrt());
        Claim { is_starved: self.starved_of.has(id), priority: model.priority(), gain, model: self.model }
    }
}

fn better(best: Option<Claim>, claim: Claim) -> Option<Claim> {
    best.filter(|best| *best > claim).or(Some(claim))
}

impl Sharing {
    /// Whether a model's requests may start only when it is offered hardware.
    pub(crate) fn covers(&self, id: ModelId) -> bool {
        self.users.contains_key(id)
    }

    /// What the models must be told before anything else is asked.
    pub(crate) fn notices(&mut self) -> impl Iterator<Item = (ModelId, Notice)> {
        self.notices.drain(..)
    }

    /// Works out who shares what, after a model has come or gone.
    pub(crate) fn regroup(&mut self, models: &Models<impl Tenant>, now: Nanos) {
        let mut places = Vec::new();
        for (id, model) in models.iter().filter(|(_, model)| !model.is_retired()) {
            let candidates = model.view(now).candidates();
            places
                .extend(candidates.all().iter().map(|it| (id, candidates[it])).filter(|(_, it)| it.concerns_others()));
        }
        let count = places.iter().map(|(_, config)| config.hardware.index() + 1).max();
        self.hardware.resize(count.unwrap_or(0), Hardware::default());
        let mut earlier = std::mem::take(&mut self.users);
        (self.shortlist, self.turns) = Default::default();
        for (id, model) in models {
            let view = model.view(now);
            let shared = view.candidates().all().filter(|own| {
                let own = view.candidates()[own];
                let meets = |other: &CandidateConfig| other.hardware == own.hardware || other.domain == own.domain;
                !model.is_retired() && own.concerns_others() && places.iter().any(|(user, it)| *user != id && meets(it))
            });
            self.notices.push((id, Notice::Neighbours(Neighbours::default())));
            let freed =
                view.devices.runs(view.candidates().all() - shared).filter(|(_, run)| run.work.is_behind_others);
            self.notices.extend(freed.map(|(run, _)| (id, Notice::MovedUp(run.candidate))));
            if !shared.is_empty() {
                let given =
                    earlier.remove(id).map_or_else(|| vec![Rate::default(); view.candidates().count()], |it| it.given);
                self.users.insert(id, User { shared, given });
            }
        }
    }

    /// Comes after whatever may have given a model a request or a run.
    pub(crate) fn consider(&mut self, models: &Models<impl Tenant>, id: ModelId, now: Nanos) {
        if self.covers(id) && !self.shortlist.consider(&Everyone { models, users: &self.users, now }, id) {
            self.put_aside(models, id, now);
        }
    }

    /// The model is no longer told how the hardware stands, and so must start nothing there by itself.
    fn put_aside(&mut self, models: &Models<impl Tenant>, id: ModelId, now: Nanos) {
        let (shared, earlier) = (self.users[id].shared, models[id].view(now).neighbours.clone());
        self.notices
            .push((id, Notice::Neighbours(Neighbours { not_to_time: shared, not_to_check: shared, ..earlier })));
    }

    pub(crate) fn begin_round(&mut self, models: &Models<impl Tenant>, now: Nanos) {
        for id in self.shortlist.rotate(&Everyone { models, users: &self.users, now }) {
            self.put_aside(models, id, now);
        }
        self.turns.clear();
        self.turns.extend(self.shortlist.models().map(|model| Turn { model, ..Turn::default() }));
        self.interference.review(&Everyone { models, users: &self.users, now }, self.hardware.len());
        self.review(models, now);
    }

    /// A model that is next at some hardware which it has not declined, and all that it is offered.
    pub(crate) fn next_offer(&mut self, models: &Models<impl Tenant>, now: Nanos) -> Option<(ModelId, CandidateSet)> {
        self.hardware.iter_mut().for_each(|hardware| hardware.next = None);
        for turn in &self.turns {
            let model = &models[turn.model];
            for id in ((turn.admitted - turn.declined) & self.users[turn.model].shared).iter() {
                let hardware = &mut self.hardware[model.view(now).candidates()[id].hardware.index()];
                hardware.next = better(hardware.next, turn.claim(model, id, now));
            }
        }
        self.turns.iter().find_map(|turn| {
            let fresh = (turn.admitted - turn.declined).filter(|id| {
                let config = models[turn.model].view(now).candidates()[id];
                let is_next = || self.hardware[config.hardware.index()].next.is_some_and(|it| it.model == turn.model);
                config.is_processor || !self.users[turn.model].shared.has(id) || is_next()
            });
            (!fresh.is_empty()).then_some((turn.model, fresh | turn.declined & turn.admitted))
        })
    }

    pub(crate) fn declined(&mut self, id: ModelId, offered: CandidateSet) {
        self.turns.iter_mut().filter(|turn| turn.model == id).for_each(|turn| turn.declined = turn.declined | offered);
    }

    /// The model has taken an offer, and has started a run on this candidate.
    pub(crate) fn accepted(&mut self, models: &Models<impl Tenant>, id: ModelId, on: CandidateId, now: Nanos) {
        let view = models[id].view(now);
        let work = view.slots(on).runs().last().map_or(1.0, |run| view.cost(on).worth(run));
        let longest = self.hardware.iter().map(|hardware| hardware.longest).fold(0.0, f64::max);
        self.users[id].given[on].count(now, work, RUNS_REMEMBERED * longest);
        self.shortlist.started(id);
        // With one request fewer, or one device fuller, its policy may think otherwise.
        self.turns.iter_mut().filter(|turn| turn.model == id).for_each(|turn| turn.declined = CandidateSet::EMPTY);
        self.review(models, now);
    }

    /// When to hold another round, if nothing happens before.
    pub(crate) fn next_round(&self, now: Nanos) -> Nanos {
        let is_held_back = |turn: &Turn| !((turn.waits_for & turn.free) - turn.admitted).is_empty();
        if self.turns.iter().any(is_held_back) || self.shortlist.has_line() { now + LOOK_AGAIN_AFTER } else { NEVER }
    }

    /// Takes stock of the hardware, and tells each model how it stands.
    fn review(&mut self, models: &Models<impl Tenant>, now: Nanos) {
        self.hardware.fill(Hardware::default());
        let mut any_wants_alone = false;
        for turn in &mut self.turns {
            let (model, user) = (&models[turn.model], &self.users[turn.model]);
            let at = model.situation(now);
            (turn.waits_for, turn.starved_of, turn.free) = (at.waits_for(), at.starved_of(), at.free());
            turn.rate = if at.requests.are_waiting() { user.rate(now) } else { 0.0 };
            any_wants_alone |= at.wants_alone().next().is_some();
            hardware::count(&mut self.hardware, &at, model.priority(), user.shared, turn.waits_for);
            for id in (turn.waits_for & user.shared).iter() {
                let hardware = &mut self.hardware[at.view.candidates()[id].hardware.index()];
                hardware.first_in_line = better(hardware.first_in_line, turn.claim(model, id, now));
            }
        }
        self.move_up(models, now);
        for index in 0..self.turns.len() {
            let turn = self.turns[index];
            let shared = self.users[turn.model].shared;
            let domains =
                if any_wants_alone { Domains::of(models, turn.model, shared, now) } else { Domains::default() };
            let (neighbours, admitted) = self.assess(&models[turn.model], turn, domains, now);
            self.turns[index].admitted = admitted;
            self.notices.push((turn.model, Notice::Neighbours(neighbours)));
        }
    }

    /// Gives each unit that has come free to the oldest run that waits behind other models'.
    fn move_up(&mut self, models: &Models<impl Tenant>, now: Nanos) {
        let mut behind = Vec::new();
        for &Turn { model, .. } in &self.turns {
            let runs = models[model].view(now).devices.runs(self.users[model].shared);
            behind.extend(
                runs.filter(|(_, run)| run.work.is_behind_others).map(|(id, run)| (run.issued, model, id.candidate)),
            );
        }
        behind.sort_unstable();
        for (_, model, id) in behind {
            let view = models[model].view(now);
            let hardware = &mut self.hardware[view.candidates()[id].hardware.index()];
            if hardware.held < 1.0 - ROUNDING {
                hardware.held += 1.0 / view.units(id) as f64;
                self.notices.push((model, Notice::MovedUp(id)));
            }
        }
    }

    /// What the others mean for one model, and the candidates on which it may start a request.
    fn assess(&self, model: &impl Tenant, turn: Turn, domains: Domains, now: Nanos) -> (Neighbours, CandidateSet) {
        let (at, Domains { in_use: in_domain, taken }) = (model.situation(now), domains);
        let (view, queues) = (at.view, vec![HardwareQueue::default(); at.view.candidates().count()]);
        let mut neighbours =
            Neighbours { in_domain, not_to_time: taken, not_to_check: taken, queues, ..Default::default() };
        let mut admitted = if at.requests.are_waiting() { turn.free - taken } else { CandidateSet::EMPTY };
        for id in self.users[turn.model].shared.filter(|id| !view.candidates()[id].is_processor).iter() {
            let place = view.candidates()[id].hardware;
            let hardware = &self.hardware[place.index()];
            let is_ahead = |first: Claim| first.model != turn.model && first > turn.claim(model, id, now);
            let standing = Standing {
                hardware,
                slots: view.slots(id),
                cost: view.cost(id),
                priority: model.priority(),
                is_counted: at.requests.demand().is_active(now) && view.availability().open.has(id),
                is_waited_for: turn.waits_for.has(id),
                is_starved: turn.starved_of.has(id),
                comes_later: hardware.first_in_line.is_some_and(is_ahead),
                left_out_for: self.interference.left_out_for(place),
            };
            let is_left_out = standing.left_out_for >= Some(model.priority()) && at.is_adaptive();
            neighbours.are_active |= standing.others_are_active();
            neighbours.busy.set(id, standing.others_have_runs());
            neighbours.left_out.set(id, is_left_out);
            neighbours.barred.set(id, is_left_out || standing.is_barred());
            neighbours.contested.set(id, standing.comes_later || standing.is_used_by_higher(now));
            neighbours.not_to_time.set(id, taken.has(id) || !standing.may_time(now));
            neighbours.not_to_check.set(id, taken.has(id) || !standing.may_check());
            admitted.set(id, admitted.has(id) && standing.may_start());
            let others_work =
                if standing.others_have_runs() { hardware.work - view.forecast(id).work_left() } else { 0.0 };
            neighbours.queues[id] = HardwareQueue {
                others_done_at: now + others_work as Nanos,
                is_full: standing.would_be_behind_others(),
                longest_batch: standing.longest_batch(),
            };
        }
        (neighbours, admitted)
    }
}

#[cfg(test)]
mod tests;
