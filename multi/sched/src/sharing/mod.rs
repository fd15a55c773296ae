//! Which model gets a piece of hardware next.
//!
//! Each free piece is offered to the waiting model with the best claim that the [`rules`] admit. That model's policy
//! may decline, since another device would be sooner, and then the next is asked.

mod hardware;
mod interference;
mod rules;
mod shortlist;

use crate::candidate::Candidate;
use crate::model::{Model, Neighbours};
use crate::*;
use hardware::{Claim, Hardware, ROUNDING};
use interference::Interference;
use rules::Standing;
use shortlist::Shortlist;
use slotmap::SecondaryMap;

/// While a model is held back, time alone can change that: it starves, or the other one goes quiet.
const LOOK_AGAIN_AFTER: Nanos = 50 * MILLISECOND;
/// Shares are evened out over at least this many of the longest runs.
const RUNS_REMEMBERED: f64 = 4.0;

type Models = SecondaryMap<ModelId, Model>;

#[derive(Debug, Default)]
pub(crate) struct Sharing {
    /// By `HardwareId`.
    hardware: Vec<Hardware>,
    /// One for each model that shares any, and is on the shortlist.
    turns: Vec<Turn>,
    shortlist: Shortlist,
    interference: Interference,
}

/// One model's part in a round of offers.
#[derive(Clone, Copy, Debug, Default)]
struct Turn {
    model: ModelId,
    /// When it got its place on the shortlist, and whether it has started a request since.
    since: Nanos,
    has_started: bool,
    waits_for: CandidateSet,
    starved_of: CandidateSet,
    /// What it has been getting, in requests a nanosecond.
    rate: f64,
    admitted: CandidateSet,
    declined: CandidateSet,
}

impl Turn {
    fn claim(&self, model: &Model, id: CandidateId) -> Claim {
        let gain = model.candidates[id].rate() / self.rate.max(f64::MIN_POSITIVE.sqrt());
        Claim { is_starved: self.starved_of.has(id), priority: model.priority, gain, model: model.id }
    }
}

fn better(best: Option<Claim>, claim: Claim) -> Option<Claim> {
    best.filter(|best| *best > claim).or(Some(claim))
}

impl Sharing {
    /// Works out who shares what, after a model has come or gone.
    pub(crate) fn regroup(&mut self, models: &mut Models, now: Nanos) {
        let places = |model: &Model| {
            let configs =
                model.candidates.iter().map(|candidate| candidate.config).filter(CandidateConfig::concerns_others);
            configs.filter(|_| !model.is_retired).map(|config| (model.id, config)).collect::<Vec<_>>()
        };
        let users: Vec<_> = models.values().flat_map(places).collect();
        let count = users.iter().map(|(_, config)| config.hardware.index() + 1).max();
        self.hardware.resize(count.unwrap_or(0), Hardware::default());
        self.turns.clear();
        self.shortlist = Shortlist::default();
        for model in models.values_mut() {
            let is_shared = |&id: &CandidateId| {
                let own = model.candidates[id].config;
                let meets = |other: &CandidateConfig| other.hardware == own.hardware || other.domain == own.domain;
                !model.is_retired
                    && own.concerns_others()
                    && users.iter().any(|(user, other)| *user != model.id && meets(other))
            };
            let shared: CandidateSet = CandidateId::first(model.candidates.len()).filter(is_shared).collect();
            model.share(shared);
        }
        self.consider_all(models, now);
    }

    /// Comes after whatever may have given a model a request or a run.
    pub(crate) fn consider(&mut self, models: &mut Models, id: ModelId, now: Nanos) {
        self.shortlist.consider(&mut self.turns, models, id, now);
    }

    pub(crate) fn consider_all(&mut self, models: &mut Models, now: Nanos) {
        Vec::from_iter(models.keys()).into_iter().for_each(|id| self.consider(models, id, now));
    }

    /// The models that a dispatch may have changed.
    pub(crate) fn shortlisted(&self) -> impl Iterator<Item = ModelId> {
        self.turns.iter().map(|turn| turn.model)
    }

    /// Starts what may start. Returns when to look again, if nothing happens before.
    pub(crate) fn dispatch(&mut self, models: &mut Models, now: Nanos, actions: &mut Actions) -> Nanos {
        self.shortlist.rotate(&mut self.turns, models, now);
        for turn in &mut self.turns {
            turn.declined = CandidateSet::EMPTY;
        }
        self.interference.review(models, self.hardware.len(), now);
        self.review(models, now);
        while let Some((index, offered)) = self.next_offer(models) {
            let turn = &mut self.turns[index];
            let model = &mut models[turn.model];
            model.advance(now);
            model.expire(actions);
            if let Some(candidate) = model.start_next(offered, actions) {
                let longest = self.hardware.iter().map(|hardware| hardware.longest).fold(0.0, f64::max);
                let candidate = &mut model.candidates[candidate];
                let work = candidate.runs.last().map_or(1.0, |run| candidate.work(run.cargo));
                candidate.given.count(now, work, RUNS_REMEMBERED * longest);
                turn.has_started = true;
                // With one request fewer, or one device fuller, its policy may think otherwise.
                turn.declined = CandidateSet::EMPTY;
                self.review(models, now);
            } else {
                turn.declined = turn.declined | offered;
            }
        }
        let is_held_back = |turn: &Turn| !((turn.waits_for & models[turn.model].able()) - turn.admitted).is_empty();
        if self.turns.iter().any(is_held_back) || self.shortlist.has_line() { now + LOOK_AGAIN_AFTER } else { NEVER }
    }

    /// A model that is next at some hardware which it has not declined, and all that it is offered.
    fn next_offer(&mut self, models: &Models) -> Option<(usize, CandidateSet)> {
        self.hardware.iter_mut().for_each(|hardware| hardware.next = None);
        for turn in &self.turns {
            let model = &models[turn.model];
            for id in ((turn.admitted - turn.declined) & model.shared).iter() {
                let hardware = &mut self.hardware[model.candidates[id].config.hardware.index()];
                hardware.next = better(hardware.next, turn.claim(model, id));
            }
        }
        self.turns.iter().enumerate().find_map(|(index, turn)| {
            let model = &models[turn.model];
            let is_next = |&id: &CandidateId| {
                let config = model.candidates[id].config;
                config.is_processor
                    || !model.shared.has(id)
                    || self.hardware[config.hardware.index()].next.is_some_and(|claim| claim.model == model.id)
            };
            let fresh: CandidateSet = (turn.admitted - turn.declined).iter().filter(is_next).collect();
            (!fresh.is_empty()).then_some((index, fresh | turn.declined & turn.admitted))
        })
    }

    /// Takes stock of the hardware, and tells each model how it stands.
    fn review(&mut self, models: &mut Models, now: Nanos) {
        self.hardware.fill(Hardware::default());
        for turn in &mut self.turns {
            let model = &models[turn.model];
            turn.waits_for = model.waits_for();
            turn.starved_of = model.starved_of(now);
            let rates = model.candidates.iter().map(|candidate| candidate.given.at(now));
            turn.rate = if model.has_waiting() { rates.sum() } else { 0.0 };
            hardware::count(&mut self.hardware, model, turn.waits_for, now);
            for id in (turn.waits_for & model.shared).iter() {
                let hardware = &mut self.hardware[model.candidates[id].config.hardware.index()];
                hardware.first_in_line = better(hardware.first_in_line, turn.claim(model, id));
            }
        }
        while self.move_one_up(models, now) {}
        let any_wants_alone = self.turns.iter().any(|turn| models[turn.model].wants_alone().next().is_some());
        for index in 0..self.turns.len() {
            let turn = self.turns[index];
            let domains = if any_wants_alone { Domains::of(models, turn.model, now) } else { Domains::default() };
            let admitted = self.inform(&mut models[turn.model], turn, domains, now);
            self.turns[index].admitted = admitted;
        }
    }

    /// Gives a unit that has come free to the oldest run that waits behind other models', so that its time is its own.
    fn move_one_up(&mut self, models: &mut Models, now: Nanos) -> bool {
        let waiting = self.turns.iter().flat_map(|turn| {
            let model = &models[turn.model];
            let has_room =
                |candidate: &Candidate| self.hardware[candidate.config.hardware.index()].held < 1.0 - ROUNDING;
            model.shared.iter().filter_map(move |id| {
                let candidate = &model.candidates[id];
                Some((candidate.behind_others_since().filter(|_| has_room(candidate))?, model.id, id))
            })
        });
        let Some((_, model, id)) = waiting.min() else { return false };
        let candidate = &mut models[model].candidates[id];
        candidate.move_up(now);
        self.hardware[candidate.config.hardware.index()].held += 1.0 / candidate.units as f64;
        true
    }

    /// Returns the candidates on which the model may start a request.
    fn inform(&self, model: &mut Model, turn: Turn, domains: Domains, now: Nanos) -> CandidateSet {
        let Domains { in_use: in_domain, taken } = domains;
        let mut neighbours = Neighbours { in_domain, not_to_time: taken, not_to_check: taken, ..Default::default() };
        let mut admitted = if model.has_waiting() { model.able() - domains.taken } else { CandidateSet::EMPTY };
        for id in model.shared.iter() {
            let candidate = &model.candidates[id];
            if candidate.config.is_processor {
                continue;
            }
            let hardware = &self.hardware[candidate.config.hardware.index()];
            let is_ahead = |first: Claim| first.model != model.id && first > turn.claim(model, id);
            let standing = Standing {
                hardware,
                candidate,
                priority: model.priority,
                is_active: model.demand.is_active(now),
                is_waited_for: turn.waits_for.has(id),
                is_starved: turn.starved_of.has(id),
                comes_later: hardware.first_in_line.is_some_and(is_ahead),
                left_out_for: self.interference.left_out_for(candidate.config.hardware),
            };
            let is_left_out = standing.left_out_for >= Some(model.priority) && model.is_adaptive();
            neighbours.are_active |= standing.others_are_active();
            neighbours.busy.set(id, standing.others_have_runs());
            neighbours.left_out.set(id, is_left_out);
            neighbours.barred.set(id, is_left_out || standing.is_barred());
            neighbours.contested.set(id, standing.comes_later || standing.is_used_by_higher(now));
            neighbours.not_to_time.set(id, domains.taken.has(id) || !standing.may_time(now));
            neighbours.not_to_check.set(id, domains.taken.has(id) || !standing.may_check());
            admitted.set(id, admitted.has(id) && standing.may_start());
            let others_work = if standing.others_have_runs() { hardware.work - candidate.work_left(now) } else { 0.0 };
            let is_behind_others = standing.would_be_behind_others();
            model.candidates[id].longest_batch = standing.longest_batch();
            model.candidates[id].is_behind_others = is_behind_others;
            model.candidates[id].others_done_at = now + others_work as Nanos;
        }
        if neighbours.busy != model.neighbours.busy {
            model.advance(now);
        }
        model.meet(neighbours);
        admitted
    }
}

/// A request that was there at several losses runs with its fault domain to itself, whichever models share that.
#[derive(Clone, Copy, Default)]
struct Domains {
    /// Another model has runs there, or is on its way back, and would be set back by one more loss.
    in_use: CandidateSet,
    /// Another model's request needs it, and came before any of this one's.
    taken: CandidateSet,
}

impl Domains {
    fn of(models: &Models, id: ModelId, now: Nanos) -> Self {
        let model = &models[id];
        let in_domain_of = |other: &Candidate| {
            let is_mate = |&mate: &CandidateId| model.candidates[mate].config.domain == other.config.domain;
            model.shared.iter().filter(is_mate).collect::<CandidateSet>()
        };
        let mut domains = Self::default();
        for other in models.values().filter(|other| other.id != id && !other.is_retired) {
            let is_awaited = other.has_waiting() && !other.is_closing;
            for candidate in &other.candidates {
                if hardware::depth(candidate) > 0.0 || candidate.recovery.is_returning && is_awaited {
                    domains.in_use = domains.in_use | in_domain_of(candidate);
                }
            }
            for (candidate, arrival) in other.wants_alone() {
                // A lower priority may not be let in before it starves, and the domain would stand idle until then.
                let is_due = other.priority >= model.priority || arrival == 0 || other.starved_of(now).has(candidate);
                if is_due && model.first_arrival().is_none_or(|own| arrival < own) {
                    domains.taken = domains.taken | in_domain_of(&other.candidates[candidate]);
                }
            }
        }
        domains
    }
}
