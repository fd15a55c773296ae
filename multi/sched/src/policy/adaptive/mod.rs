//! The default policy. No fixed rule is never slower than the best device, so it has two loops.
//!
//! - For each request, [`forecast`] works out which device would finish it first.
//! - Now and then, [`tuner`] tries another set of devices, or another rule, and keeps whichever delivers more. It takes
//!   its choices from [`contention`], which learns how the devices slow one another.

mod caution;
mod contention;
mod forecast;
mod lone;
mod meter;
mod plan;
mod shares;
mod spreading;
mod survey;
mod tuner;

use super::{Backlog, Load, Offer, Pick, Sizes, Slowdown, Timing, Unused, priority};
use crate::candidate::Candidate;
use crate::{CandidateId, CandidateSet, Nanos, SECOND};
use caution::Caution;
use contention::Contention;
pub(crate) use forecast::WORTH_A_MOVE;
pub(super) use forecast::rescue;
use lone::Lone;
use plan::{Plan, Speeds};
pub(crate) use shares::Promises;
pub(super) use shares::share;
use survey::{Company, Survey};
use tuner::Tuner;

/// A lone request leaves the device that is fastest for typical ones if its size makes another this much sooner.
const SOONER_FOR_ITS_SIZE: f64 = 0.8;
/// An idle device counts as left out once the application has had none of its answers for this long.
const UNUSED_AFTER: Nanos = SECOND;

#[derive(Debug)]
pub(crate) struct Adaptive {
    contention: Contention,
    tuner: Tuner,
    lone: Lone,
    /// Devices whose speed has been measured.
    known: CandidateSet,
    survey: Survey,
    caution: Caution,
    last_delivery: Vec<Nanos>,
}

impl Adaptive {
    pub(super) fn new(candidates: usize, for_latency: bool) -> Self {
        Self {
            contention: Contention::new(candidates),
            tuner: Tuner::new(candidates, for_latency),
            lone: Lone::default(),
            known: CandidateSet::EMPTY,
            survey: Survey::new(candidates),
            caution: Caution::new(candidates),
            last_delivery: vec![0; candidates],
        }
    }

    pub(super) fn wanted(&self) -> CandidateSet {
        self.known - self.tuner.plan().left_out
    }

    pub(super) fn pick(
        &mut self,
        now: Nanos,
        candidates: &[Candidate],
        offer: Offer,
        length: usize,
        sizes: Sizes,
    ) -> Option<Pick> {
        let Offer { choices, free, busy, sizes_vary, .. } = offer;
        if choices.len() > 1 && !(choices & self.known).is_empty() {
            let offer = Offer { choices: choices & self.known, ..offer };
            let suits_its_size = |&candidate: &CandidateId| {
                let ratio =
                    |id: CandidateId| candidates[id].time_for(sizes(0)) / candidates[candidate].time_for(sizes(0));
                let usual_ratio = |id: CandidateId| candidates[id].usual() / candidates[candidate].usual();
                !sizes_vary || offer.choices.iter().all(|id| ratio(id) > SOONER_FOR_ITS_SIZE * usual_ratio(id).min(1.0))
            };
            let lone = (length == 1).then(|| self.lone.pick(candidates, offer.choices & free, busy)).flatten();
            if let Some(candidate) = lone.filter(suits_its_size) {
                return Some(Pick::one(candidate, 0));
            }
            let mut plan = self.tuner.plan();
            if offer.is_overloaded {
                plan = Plan { eager: true, defers: true, ..plan };
            }
            return match sizes_vary {
                true => forecast::pick_by_size(now, candidates, offer, length, sizes, plan),
                false => forecast::pick(now, candidates, offer, length, plan),
            };
        }
        // Until a speed is known, spread out, and queue nothing behind a device that may turn out to be slow.
        let has_room = (choices & busy).len() < self.caution.most_at_once(now);
        let fits =
            |&id: &CandidateId| choices.len() == 1 || candidates[id].has_idle_unit() && (has_room || busy.has(id));
        let candidate =
            (choices & free).iter().filter(fits).min_by_key(|&d| (candidates[d].runs.len(), candidates[d].rank));
        candidate.map(|candidate| Pick::one(candidate, 0))
    }

    pub(super) fn lend(
        &self,
        now: Nanos,
        candidates: &[Candidate],
        choices: CandidateSet,
        backlog: Backlog,
        size: Option<f64>,
    ) -> Option<CandidateId> {
        let domain = forecast::lend(now, candidates, choices & self.known, backlog, size, self.tuner.plan().eager)?;
        priority::first(candidates, domain)
    }

    pub(super) fn advance(&mut self, now: Nanos, load: Load, others: CandidateSet) {
        self.contention.advance(now, load.busy | others);
        self.tuner.advance(now, load);
    }

    pub(super) fn set_sharing(&mut self, is_sharing: bool) {
        self.tuner.set_sharing(is_sharing);
    }

    pub(super) fn slowdown(&self, culprit: CandidateId, victim: CandidateId) -> Option<Slowdown> {
        self.contention.slowdown(culprit, victim)
    }

    pub(super) fn observe(&mut self, now: Nanos, candidates: &[Candidate], healthy: CandidateSet, timing: Timing) {
        self.known.set(timing.candidate, true);
        self.caution.observe(timing.candidate, timing.service / timing.weight);
        self.survey.unsettled.set(timing.candidate, candidates[timing.candidate].service.is_unsettled());
        let update = self.contention.observe(&candidates[timing.candidate], timing);
        let speeds = Speeds { candidates, usable: healthy & self.known, contention: &self.contention };
        if update.is_some() {
            self.lone.review(&speeds);
        }
        if update == Some(true) {
            self.tuner.forget_plans();
        }
        if timing.delivered > 0.0 {
            self.last_delivery[timing.candidate] = now;
            self.tuner.delivered(now, timing.delivered, &speeds);
        }
    }

    #[inline]
    pub(super) fn survey(
        &mut self,
        now: Nanos,
        candidates: &[Candidate],
        idle: CandidateSet,
        load: Load,
    ) -> CandidateSet {
        // A scratch request is a copy of one that succeeded, so there is none until a speed is known.
        if !self.survey.is_due(now, idle, load) || self.known.is_empty() {
            return CandidateSet::EMPTY;
        }
        let room = self.caution.most_at_once(now).saturating_sub((load.busy & self.survey.unsettled).len());
        let is_saturated = self.tuner.is_saturated();
        let company = Company { candidates, wanted: self.wanted(), contention: &self.contention, is_saturated, room };
        self.survey.choose(now, idle, company)
    }

    pub(super) fn survey_failed(&mut self, now: Nanos, candidate: CandidateId) {
        self.survey.failed(now, candidate);
    }

    pub(super) fn unused(
        &self,
        candidates: &[Candidate],
        healthy: CandidateSet,
        candidate: CandidateId,
    ) -> Option<Unused> {
        let speeds = Speeds { candidates, usable: healthy & self.known, contention: &self.contention };
        let latest = self.last_delivery.iter().copied().max().unwrap_or(0);
        let passed_over = self.last_delivery[candidate]
            + UNUSED_AFTER.max(4 * candidates[candidate].longest_expected() as Nanos)
            < latest;
        let is_idle = passed_over && !candidates[candidate].has_real_work();
        self.tuner.verdict(&speeds, candidate).or(is_idle.then_some(Unused::NotNeeded))
    }
}
