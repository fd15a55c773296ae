//! Starts only what can still finish. Under overload, serving the oldest request first would make every one late.

use super::{Lane, Model, Waiting};
use crate::candidate::Candidate;
use crate::*;

/// A model counts as overloaded for this long after a request has expired, or has been passed over.
const OVERLOADED_FOR: Nanos = SECOND;
/// It then has requests to spare, and starts only those with this share of their time, and so many deviations, in hand.
const SPARE_SHARE: f64 = 0.1;
const SPARE_DEVIATIONS: f64 = 3.0;
const TRUSTED_FOR: Nanos = SECOND;
/// So many requests are looked at one by one. Beyond them, deadlines are taken to be in the order of arrival.
const LOOKED_AT: usize = 32;

impl Model {
    #[inline]
    pub(crate) fn expire(&mut self, actions: &mut Actions) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= self.now) {
            self.demand.missed_deadline(self.now);
            self.overloaded_until = self.now + OVERLOADED_FOR;
            self.fail(id, Failure::Expired, actions);
        }
    }

    #[inline]
    pub(super) fn is_overloaded(&self) -> bool {
        self.now < self.overloaded_until
    }

    /// Whether a request would meet its deadline in a run of this size, given to this candidate now.
    pub(super) fn is_in_time(&self, request: &Waiting, candidate: CandidateId, size: f64, with_margin: bool) -> bool {
        let candidate = &self.candidates[candidate];
        if request.deadline == NEVER || !candidate.service.is_known() || self.must_time_again(candidate) {
            return true;
        }
        let forecast = candidate.ready_in(self.now) + candidate.pace_for(self.now, size);
        let jitter = SPARE_DEVIATIONS * forecast * candidate.service.spread / candidate.service.mean;
        let allowed = request.deadline - self.requests[request.id].submitted_at;
        let margin = if with_margin { jitter.max(SPARE_SHARE * allowed as f64) } else { 0.0 };
        self.now as f64 + forecast + margin <= request.deadline as f64
    }

    /// Only the adaptive policy has scratch requests. Under the others, one slow run would bar a device for good.
    fn must_time_again(&self, candidate: &Candidate) -> bool {
        let is_in_doubt = candidate.service.is_unsettled() || candidate.last_finished + TRUSTED_FOR <= self.now;
        is_in_doubt && candidate.runs.is_empty() && !self.policy.is_adaptive()
    }

    /// The first request of a lane, from `position` on, that would be in time there: in a run of `size`, or alone.
    pub(super) fn first_in_time(
        &self,
        lane: &Lane,
        position: usize,
        candidate: CandidateId,
        size: Option<f64>,
    ) -> Option<usize> {
        let fits = |it: &Waiting| self.is_in_time(it, candidate, size.unwrap_or(it.size), self.is_overloaded());
        let near = lane.requests.range(position..).take(LOOKED_AT).position(fits).map(|offset| position + offset);
        let far = || lane.requests.partition_point(|it| !fits(it)).max(position);
        near.or_else(|| Some(far()).filter(|&far| lane.requests.get(far).is_some_and(fits)))
    }

    /// Moves to a late lane each request at the front that none of its devices would finish in time.
    pub(super) fn pass_over_late(&mut self) {
        let late_in = |this: &Self, lane: &Lane| {
            let first = &lane.requests[0];
            let usable = this.suited(lane.route) & this.healthy();
            let fits = |candidate| this.is_in_time(first, candidate, first.size, this.is_overloaded());
            let is_hopeless =
                !lane.route.is_late && !lane.route.alone && !usable.is_empty() && !usable.iter().any(fits);
            is_hopeless.then_some(first.id)
        };
        while let Some(id) = self.queue.lanes.iter().find_map(|lane| late_in(self, lane)) {
            self.dequeue(id);
            self.requests[id].is_late = true;
            self.enqueue(id);
        }
    }

    /// Whether to start a late request after all, since nothing else is waiting.
    pub(super) fn is_worth_a_try(&self, request: &Waiting, candidate: CandidateId, usable: CandidateSet) -> bool {
        // If none could ever be in time, it may be the forecast that is wrong, and only a run can correct that.
        let allowed = (request.deadline - self.requests[request.id].submitted_at) as f64;
        let never_fits =
            |other: CandidateId| self.candidates[other].time_for(request.size) * (1.0 + SPARE_SHARE) > allowed;
        // In a device's own queue, it would be in the way of the next request that is not late.
        // One run that is late, on another unit, may only have a hard input.
        let usual = self.candidates[candidate].ready_in(self.now) + self.candidates[candidate].time_for(request.size);
        let usually_fits = self.now as f64 + usual <= request.deadline as f64;
        self.candidates[candidate].has_idle_unit()
            && (usually_fits
                || self.is_in_time(request, candidate, request.size, false)
                || usable.iter().all(never_fits))
    }
}
