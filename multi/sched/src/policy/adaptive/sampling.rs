//! When to time an idle device with a scratch request, so that it is in no real request's way.

use super::contention::Contention;
use super::plan::NOTICEABLE;
use crate::view::View;
use crate::{CandidateId, CandidateSet, MILLISECOND, NEVER, Nanos, SECOND};

// These were tuned on the cameras and the random machines of `tests/virtual_clock/adaptive.rs`.
/// An idle device is timed this often, while there are requests, so that a recovery is noticed within two seconds.
const EVERY: Nanos = 500 * MILLISECOND;
/// The share of throughput, or of paced requests, that timing idle devices may cost, where they slow the others.
const BUDGET: f64 = 0.003;
/// A device's first run may have been cold, so its second is put off for no longer than this.
const SECOND_RUN_WITHIN: Nanos = 10 * SECOND;
/// A time with no request in flight is a pause if it lasts this long, and this share of the work before it.
const SHORTEST_PAUSE: Nanos = MILLISECOND / 4;
const PAUSE_SHARE: Nanos = 8;
/// With no pause for this many times the last one's stretch of work, the caller has stopped making them.
const PAUSES_END_AFTER: Nanos = 4;

#[derive(Debug)]
pub(super) struct Sampling {
    /// No settled device needs timing before this.
    next: Nanos,
    not_before: Vec<Nanos>,
    is_idle: bool,
    /// When that last changed.
    since: Nanos,
    /// The latest stretch of work, and the pause after it, if there was one.
    stretch: Nanos,
    pause: Nanos,
}

/// What is known of the devices that a scratch request could disturb.
#[derive(Clone, Copy)]
pub(super) struct Company<'a> {
    pub(super) view: View<'a>,
    /// The candidates whose speed one more run may well change.
    pub(super) unsettled: CandidateSet,
    pub(super) wanted: CandidateSet,
    pub(super) contention: &'a Contention,
    pub(super) is_saturated: bool,
    /// How many more unsettled devices may start.
    pub(super) room: usize,
}

impl Sampling {
    pub(super) fn new(candidates: usize) -> Self {
        Self { next: 0, not_before: vec![0; candidates], is_idle: true, since: 0, stretch: 0, pause: 0 }
    }

    pub(super) fn failed(&mut self, now: Nanos, candidate: CandidateId) {
        self.not_before[candidate] = now + EVERY;
    }

    /// Returns whether a time with no requests has just begun.
    fn follow_pauses(&mut self, now: Nanos, is_idle: bool) -> bool {
        if is_idle == std::mem::replace(&mut self.is_idle, is_idle) {
            return false;
        }
        let length = now - std::mem::replace(&mut self.since, now);
        if is_idle {
            self.stretch = length;
        } else if self.stretch > 0 {
            self.pause = if length >= SHORTEST_PAUSE.max(self.stretch / PAUSE_SHARE) { length } else { 0 };
        }
        is_idle
    }

    /// Whether this is a moment to time an idle device, of which some are `unsettled`. For a caller that pauses, that is as a pause begins.
    pub(super) fn is_due(&mut self, now: Nanos, unsettled: CandidateSet, in_flight: usize) -> bool {
        let pause_begins = self.follow_pauses(now, in_flight == 0);
        (now >= self.next || !unsettled.is_empty()) && if self.has_pauses(now) { pause_begins } else { !self.is_idle }
    }

    fn has_pauses(&self, now: Nanos) -> bool {
        self.pause > 0 && now - self.since <= PAUSES_END_AFTER * self.stretch
    }

    pub(super) fn choose(&mut self, idle: CandidateSet, company: Company) -> CandidateSet {
        let Company { view: view @ View { now, .. }, unsettled, .. } = company;
        let has_pauses = self.has_pauses(now);
        let is_due = |&id: &CandidateId| self.due_at(id, idle.len(), company) <= now;
        let mut due: CandidateSet = (idle & unsettled).iter().filter(is_due).collect();
        let least_known = std::iter::from_fn(|| {
            due.iter().min_by_key(|&id| view.cost(id).base().samples()).inspect(|&id| due.set(id, false))
        });
        let urgent: CandidateSet =
            least_known.take(if has_pauses { company.room.min(1) } else { company.room }).collect();
        if now < self.next || has_pauses && !urgent.is_empty() {
            return urgent;
        }
        // One at a time, where there is no hurry, so that each is seen apart from the others.
        let last_seen = |id: CandidateId| view.slots(id).last_finished();
        let stale = (idle - unsettled).iter().filter(|&id| last_seen(id) + EVERY <= now).filter(is_due);
        let longest_unseen = stale.min_by_key(|&id| last_seen(id));
        self.next = now + EVERY / 16;
        urgent | longest_unseen.into_iter().collect()
    }

    fn due_at(&self, id: CandidateId, idle: usize, company: Company) -> Nanos {
        let Company { view, unsettled, contention, is_saturated, .. } = company;
        let time = view.cost(id).alone();
        let victims = (company.wanted - CandidateSet::only(id)).iter();
        let is_paced = !is_saturated && self.pause > 0;
        let harm = if is_paced && time < self.pause as f64 {
            0.0
        } else if is_paced && victims.clone().any(|victim| contention.likely_harm(id, victim) > NOTICEABLE) {
            // Where latency counts, what matters is how many requests are disturbed, not how much.
            1.0
        } else if unsettled.has(id) {
            0.0
        } else {
            let harm = victims.map(|victim| contention.proven_harm(id, victim)).fold(0.0, f64::max);
            if harm > NOTICEABLE && !is_saturated { 1.0 } else { harm }
        };
        let affordable = (harm * time * idle as f64 / BUDGET).min(NEVER as f64 / 2.0) as Nanos;
        let rest = if unsettled.has(id) { affordable.min(SECOND_RUN_WITHIN) } else { affordable.max(EVERY) };
        self.not_before[id].max(view.slots(id).last_finished() + rest)
    }
}
