//! The default policy. No fixed rule is never slower than the best device, so it has two loops.
//!
//! - For each request, [`forecast`] works out which device would finish it first.
//! - Now and then, [`tuner`] tries another set of devices, or another rule, and keeps whichever delivers more. It takes
//!   its candidates from [`contention`], which learns how the devices slow one another.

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
use crate::member::Member;
use crate::{MemberId, MemberSet, Nanos, SECOND};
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
    known: MemberSet,
    survey: Survey,
    caution: Caution,
    last_delivery: Vec<Nanos>,
}

impl Adaptive {
    pub(super) fn new(members: usize, for_latency: bool) -> Self {
        Self {
            contention: Contention::new(members),
            tuner: Tuner::new(members, for_latency),
            lone: Lone::default(),
            known: MemberSet::EMPTY,
            survey: Survey::new(members),
            caution: Caution::new(members),
            last_delivery: vec![0; members],
        }
    }

    pub(super) fn wanted(&self) -> MemberSet {
        self.known - self.tuner.plan().left_out
    }

    pub(super) fn pick(
        &mut self,
        now: Nanos,
        members: &[Member],
        offer: Offer,
        length: usize,
        sizes: Sizes,
    ) -> Option<Pick> {
        let Offer { candidates, free, busy, sizes_vary, .. } = offer;
        if candidates.len() > 1 && !(candidates & self.known).is_empty() {
            let offer = Offer { candidates: candidates & self.known, ..offer };
            let suits_its_size = |&member: &MemberId| {
                let ratio = |id: MemberId| members[id].time_for(sizes(0)) / members[member].time_for(sizes(0));
                let usual_ratio = |id: MemberId| members[id].usual() / members[member].usual();
                !sizes_vary
                    || offer.candidates.iter().all(|id| ratio(id) > SOONER_FOR_ITS_SIZE * usual_ratio(id).min(1.0))
            };
            let lone = (length == 1).then(|| self.lone.pick(members, offer.candidates & free, busy)).flatten();
            if let Some(member) = lone.filter(suits_its_size) {
                return Some(Pick::one(member, 0));
            }
            let mut plan = self.tuner.plan();
            if offer.is_overloaded {
                plan = Plan { eager: true, defers: true, ..plan };
            }
            return match sizes_vary {
                true => forecast::pick_by_size(now, members, offer, length, sizes, plan),
                false => forecast::pick(now, members, offer, length, plan),
            };
        }
        // Until a speed is known, spread out, and queue nothing behind a device that may turn out to be slow.
        let has_room = (candidates & busy).len() < self.caution.most_at_once(now);
        let fits = |&id: &MemberId| candidates.len() == 1 || members[id].has_idle_unit() && (has_room || busy.has(id));
        let member = (candidates & free).iter().filter(fits).min_by_key(|&d| (members[d].runs.len(), members[d].rank));
        member.map(|member| Pick::one(member, 0))
    }

    pub(super) fn lend(
        &self,
        now: Nanos,
        members: &[Member],
        candidates: MemberSet,
        backlog: Backlog,
        size: Option<f64>,
    ) -> Option<MemberId> {
        let domain = forecast::lend(now, members, candidates & self.known, backlog, size, self.tuner.plan().eager)?;
        priority::first(members, domain)
    }

    pub(super) fn advance(&mut self, now: Nanos, load: Load, others: MemberSet) {
        self.contention.advance(now, load.busy | others);
        self.tuner.advance(now, load);
    }

    pub(super) fn set_sharing(&mut self, is_sharing: bool) {
        self.tuner.set_sharing(is_sharing);
    }

    pub(super) fn slowdown(&self, culprit: MemberId, victim: MemberId) -> Option<Slowdown> {
        self.contention.slowdown(culprit, victim)
    }

    pub(super) fn observe(&mut self, now: Nanos, members: &[Member], healthy: MemberSet, timing: Timing) {
        self.known.set(timing.member, true);
        self.caution.observe(timing.member, timing.service / timing.weight);
        self.survey.unsettled.set(timing.member, members[timing.member].service.is_unsettled());
        let update = self.contention.observe(&members[timing.member], timing);
        let speeds = Speeds { members, usable: healthy & self.known, contention: &self.contention };
        if update.is_some() {
            self.lone.review(&speeds);
        }
        if update == Some(true) {
            self.tuner.forget_plans();
        }
        if timing.delivered > 0.0 {
            self.last_delivery[timing.member] = now;
            self.tuner.delivered(now, timing.delivered, &speeds);
        }
    }

    #[inline]
    pub(super) fn survey(&mut self, now: Nanos, members: &[Member], idle: MemberSet, load: Load) -> MemberSet {
        // A scratch request is a copy of one that succeeded, so there is none until a speed is known.
        if !self.survey.is_due(now, idle, load) || self.known.is_empty() {
            return MemberSet::EMPTY;
        }
        let room = self.caution.most_at_once(now).saturating_sub((load.busy & self.survey.unsettled).len());
        let is_saturated = self.tuner.is_saturated();
        let company = Company { members, wanted: self.wanted(), contention: &self.contention, is_saturated, room };
        self.survey.choose(now, idle, company)
    }

    pub(super) fn survey_failed(&mut self, now: Nanos, member: MemberId) {
        self.survey.failed(now, member);
    }

    pub(super) fn unused(&self, members: &[Member], healthy: MemberSet, member: MemberId) -> Option<Unused> {
        let speeds = Speeds { members, usable: healthy & self.known, contention: &self.contention };
        let latest = self.last_delivery.iter().copied().max().unwrap_or(0);
        let passed_over =
            self.last_delivery[member] + UNUSED_AFTER.max(4 * members[member].longest_expected() as Nanos) < latest;
        let is_idle = passed_over && !members[member].has_real_work();
        self.tuner.verdict(&speeds, member).or(is_idle.then_some(Unused::NotNeeded))
    }
}
