//! The default policy. No fixed rule is never slower than the best device, so it has two loops.
//!
//! - For each request, [`forecast`] works out which device would finish it first.
//! - Now and then, [`tuner`] tries another set of devices, or another rule, and keeps whichever delivers more. It takes
//!   its candidates from [`contention`], which learns how the devices slow one another.

mod contention;
mod forecast;
mod lone;
mod meter;
mod plan;
mod tuner;

use super::{Backlog, Load, Pick, Slowdown, Timing, Unused, priority};
use crate::member::Member;
use crate::{MILLISECOND, MemberId, MemberSet, NEVER, Nanos, SECOND};
use contention::Contention;
pub(super) use forecast::rescue;
use lone::Lone;
use plan::Speeds;
use tuner::Tuner;

/// An idle device is timed this often, while there are requests, so that a recovery is noticed within two seconds.
const SURVEY_EVERY: Nanos = 500 * MILLISECOND;
/// The share of throughput that timing idle devices may cost, where they slow the others.
const SURVEY_BUDGET: f64 = 0.003;
/// An idle device counts as left out once the application has had none of its answers for this long.
const UNUSED_AFTER: Nanos = SECOND;

#[derive(Debug)]
pub(crate) struct Adaptive {
    contention: Contention,
    tuner: Tuner,
    lone: Lone,
    /// Devices whose speed has been measured.
    known: MemberSet,
    /// Devices whose speed one more run may well change.
    unsettled: MemberSet,
    /// No other device needs timing before this.
    next_survey: Nanos,
    survey_after: Vec<Nanos>,
    last_delivery: Vec<Nanos>,
}

impl Adaptive {
    pub(super) fn new(members: usize, for_latency: bool) -> Self {
        Self {
            contention: Contention::new(members),
            tuner: Tuner::new(members, for_latency),
            lone: Lone::default(),
            known: MemberSet::EMPTY,
            unsettled: MemberSet::ALL,
            next_survey: 0,
            survey_after: vec![0; members],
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
        candidates: MemberSet,
        free: MemberSet,
        busy: MemberSet,
        length: usize,
    ) -> Option<Pick> {
        if candidates.len() > 1 && !(candidates & self.known).is_empty() {
            if let Some(member) = (length == 1).then(|| self.lone.pick(members, candidates & free, busy)).flatten() {
                return Some(Pick { member, position: 0 });
            }
            return forecast::pick(now, members, candidates & self.known, free, busy, length, self.tuner.plan());
        }
        // Until a speed is known, spread out, and queue nothing behind a device that may turn out to be slow.
        let fits = |&member: &MemberId| candidates.len() == 1 || members[member].has_idle_unit();
        let member = (candidates & free).iter().filter(fits).min_by_key(|&d| (members[d].runs.len(), members[d].rank));
        member.map(|member| Pick { member, position: 0 })
    }

    pub(super) fn lend(
        &self,
        now: Nanos,
        members: &[Member],
        candidates: MemberSet,
        backlog: Backlog,
    ) -> Option<MemberId> {
        let domain = forecast::lend(now, members, candidates & self.known, backlog, self.tuner.plan().eager)?;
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
        self.unsettled.set(timing.member, members[timing.member].service.is_unsettled());
        let update = self.contention.observe(&members[timing.member], timing);
        let speeds = Speeds { members, usable: healthy & self.known, contention: &self.contention };
        if update.is_some() {
            self.lone.review(&speeds);
        }
        if update == Some(true) {
            self.tuner.forget_plans();
        }
        if timing.delivered {
            self.last_delivery[timing.member] = now;
            self.tuner.delivered(now, &speeds);
        }
    }

    pub(super) fn survey(&mut self, now: Nanos, members: &[Member], idle: MemberSet) -> MemberSet {
        // A scratch request is a copy of one that succeeded, so there is none until a speed is known.
        if self.known.is_empty() {
            return MemberSet::EMPTY;
        }
        let urgent = (idle & self.unsettled).iter().filter(|&index| self.survey_after[index] <= now).collect();
        if now < self.next_survey {
            return urgent;
        }
        self.next_survey = now + SURVEY_EVERY / 16;
        urgent | self.longest_unseen(now, members, idle).into_iter().collect()
    }

    /// One at a time, where there is no hurry, so that each is seen apart from the others.
    fn longest_unseen(&self, now: Nanos, members: &[Member], idle: MemberSet) -> Option<MemberId> {
        let due_at = |index: MemberId| {
            let member = &members[index];
            let harm = (self.wanted() - MemberSet::only(index))
                .iter()
                .map(|other| self.contention.proven_harm(index, other))
                .fold(0.0, f64::max);
            // Where latency counts, what matters is how many requests are disturbed, not how much.
            let harm = if harm > plan::NOTICEABLE && !self.tuner.is_saturated() { 1.0 } else { harm };
            let affordable = (harm * member.service.mean * idle.len() as f64 / SURVEY_BUDGET).min(NEVER as f64 / 2.0);
            self.survey_after[index].max(member.last_finished + SURVEY_EVERY.max(affordable as Nanos))
        };
        let is_due = |&index: &MemberId| members[index].last_finished + SURVEY_EVERY <= now && due_at(index) <= now;
        (idle - self.unsettled).iter().filter(is_due).min_by_key(|&index| members[index].last_finished)
    }

    pub(super) fn survey_failed(&mut self, now: Nanos, member: MemberId) {
        self.survey_after[member] = now + SURVEY_EVERY;
    }

    pub(super) fn unused(&self, members: &[Member], healthy: MemberSet, member: MemberId) -> Option<Unused> {
        let speeds = Speeds { members, usable: healthy & self.known, contention: &self.contention };
        let latest = self.last_delivery.iter().copied().max().unwrap_or(0);
        let passed_over =
            self.last_delivery[member] + UNUSED_AFTER.max(4 * members[member].service.mean as Nanos) < latest;
        let is_idle = passed_over && !members[member].has_real_work();
        self.tuner.verdict(&speeds, member).or(is_idle.then_some(Unused::NotNeeded))
    }
}
