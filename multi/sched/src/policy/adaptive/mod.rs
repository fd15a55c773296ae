//! The default policy. No fixed rule is never slower than the best device, so it has two loops.
//!
//! - For each request, `forecast` works out which device would finish it first.
//! - Now and then, `planner` changes the *plan*: which devices to use, and how eagerly. It goes by `contention`, which
//!   learns how the devices slow one another.
//!
//! Beside those, `lone` places a request that has the machine to itself, `sampling` times idle devices, and
//! `caution` limits how many are tried at once from cold.

mod caution;
mod contention;
pub(super) mod forecast;
mod lone;
mod meter;
mod paced;
mod plan;
mod planner;
mod sampling;
mod spreading;
mod tuner;

use super::offer::{Backlog, Offer, Pick};
use super::priority;
use crate::cost::Timing;
use crate::ids::CandidateId;
use crate::requests::Lane;
use crate::set::CandidateSet;
use crate::situation::Situation;
use crate::time::{Nanos, SECOND};
use crate::view::View;
use caution::Caution;
use contention::Contention;
pub(crate) use contention::Slowdown;
use lone::Lone;
use plan::Speeds;
pub use plan::Unused;
use planner::Planner;
use sampling::{Company, Sampling};

/// An idle device counts as left out once the application has had none of its answers for this long.
const UNUSED_AFTER: Nanos = SECOND;

#[derive(Debug)]
pub(super) struct Adaptive {
    contention: Contention,
    planner: Planner,
    lone: Lone,
    sampling: Sampling,
    caution: Caution,
    last_delivery: Vec<Nanos>,
}

fn speeds<'a>(at: &Situation<'a>, contention: &'a Contention) -> Speeds<'a> {
    Speeds { view: at.view, usable: at.serving() & at.view.costs.known(), contention }
}

impl Adaptive {
    pub(super) fn new(candidates: usize, for_latency: bool) -> Self {
        Self {
            contention: Contention::new(candidates),
            planner: Planner::new(candidates, for_latency),
            lone: Lone::default(),
            sampling: Sampling::new(candidates),
            caution: Caution::new(candidates),
            last_delivery: vec![0; candidates],
        }
    }

    pub(super) fn wanted(&self, view: View) -> CandidateSet {
        view.costs.known() - self.planner.plan(view).left_out
    }

    pub(super) fn pick(&mut self, view: View, offer: Offer, lane: &Lane) -> Option<Pick> {
        if offer.suited.len() > 1 && offer.suited.meets(view.costs.known()) {
            let (offer, plan) = (Offer { suited: offer.suited & view.costs.known(), ..offer }, self.planner.plan(view));
            let is_quiet = !view.busy().iter().any(|id| view.slots(id).has_real_work());
            if lane.requests.len() == 1 && is_quiet && !view.costs.sizes_vary() {
                let lone = self.lone.pick(view, &self.contention, offer.suited);
                if let Some(id) = lone.filter(|&id| (offer.free - view.busy()).has(id)) {
                    return Some(Pick::one(id, 0));
                }
            }
            return match view.costs.sizes_vary() || !view.availability().joining.is_empty() {
                true => forecast::pick_by_size(view, offer, lane, plan),
                false => forecast::pick(view, offer, lane.requests.len(), plan),
            };
        }
        // Until a speed is known, spread out, and queue nothing behind a device that may turn out to be slow.
        let has_room = (offer.suited & view.busy()).len() < self.caution.most_at_once(view.now);
        let fits = |id| offer.suited.len() == 1 || view.slots(id).has_idle_unit() && (has_room || view.busy().has(id));
        let emptiest =
            offer.takers().filter(fits).iter().min_by_key(|&id| (view.slots(id).runs().len(), view.rank(id)));
        emptiest.map(|id| Pick::one(id, 0))
    }

    pub(super) fn lend(
        &self,
        view: View,
        among: CandidateSet,
        backlog: Backlog,
        size: Option<f64>,
    ) -> Option<CandidateId> {
        priority::first(view, forecast::lend(view, among & view.costs.known(), backlog, size, self.planner.plan(view))?)
    }

    pub(super) fn advance(&mut self, view: View, in_flight: usize) {
        self.contention.advance(view.now, view.busy());
        self.planner.advance(view, in_flight);
    }

    pub(super) fn slowdown(&self, culprit: CandidateId, victim: CandidateId) -> Option<Slowdown> {
        self.contention.slowdown(culprit, victim)
    }

    pub(super) fn observe(&mut self, at: &Situation, timing: Timing) {
        self.caution.observe(timing.candidate, timing.service / timing.weight);
        if self.contention.observe(at.view, timing) {
            self.planner.start_afresh();
        }
        if timing.delivered > 0.0 {
            self.last_delivery[timing.candidate] = at.view.now;
            self.planner.delivered(timing.delivered, &speeds(at, &self.contention));
        }
    }

    pub(super) fn due_for_timing(&mut self, at: &Situation) -> CandidateSet {
        let view = at.view;
        // An incumbent with no other hardware beside it has nothing to be compared with.
        if !at.standings.incumbents.is_empty() && at.serving().len() <= 1 {
            return CandidateSet::EMPTY;
        }
        let idle = at.serving() - view.availability().busy - view.devices.reserved() - view.neighbours.not_to_time;
        let unsettled = (idle | view.availability().busy).filter(|id| view.cost(id).base().is_unsettled());
        // A scratch request is a copy of one that succeeded, so there is none until a speed is known.
        if !self.sampling.is_due(view.now, idle & unsettled, at.requests.count()) || view.costs.known().is_empty() {
            return CandidateSet::EMPTY;
        }
        let room = self.caution.most_at_once(view.now).saturating_sub((unsettled - idle).len());
        let (contention, is_saturated) = (&self.contention, self.planner.is_saturated());
        self.sampling.choose(idle, Company { view, wanted: at.wanted, unsettled, contention, is_saturated, room })
    }

    pub(super) fn timing_failed(&mut self, view: View, id: CandidateId) {
        self.sampling.failed(view.now, id);
    }

    pub(super) fn unused(&self, at: &Situation, id: CandidateId) -> Option<Unused> {
        let latest = self.last_delivery.iter().copied().max().unwrap_or(0);
        let is_passed_over =
            self.last_delivery[id] + UNUSED_AFTER.max(4 * at.view.longest_expected(id) as Nanos) < latest;
        let is_idle = is_passed_over && !at.view.slots(id).has_real_work();
        self.planner.why_left_out(&speeds(at, &self.contention), id).or(is_idle.then_some(Unused::NotNeeded))
    }
}
