//! Starts only what can still finish. Under overload, serving the oldest request first would make every one late.

use super::{Lane, Model, Waiting};
use crate::member::Member;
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

    /// Whether a request would meet its deadline in a run of this size, given to this member now.
    pub(super) fn is_in_time(&self, request: &Waiting, member: MemberId, size: f64, with_margin: bool) -> bool {
        let member = &self.members[member];
        if request.deadline == NEVER || !member.service.is_known() || self.must_time_again(member) {
            return true;
        }
        let forecast = member.ready_in(self.now) + member.pace_for(self.now, size);
        let jitter = SPARE_DEVIATIONS * forecast * member.service.spread / member.service.mean;
        let allowed = request.deadline - self.requests[request.id].submitted_at;
        let margin = if with_margin { jitter.max(SPARE_SHARE * allowed as f64) } else { 0.0 };
        self.now as f64 + forecast + margin <= request.deadline as f64
    }

    /// Only the adaptive policy has scratch requests. Under the others, one slow run would bar a device for good.
    fn must_time_again(&self, member: &Member) -> bool {
        let is_in_doubt = member.service.is_unsettled() || member.last_finished + TRUSTED_FOR <= self.now;
        is_in_doubt && member.runs.is_empty() && !self.policy.is_adaptive()
    }

    /// The first request of a lane, from `position` on, that would be in time there: in a run of `size`, or alone.
    pub(super) fn first_in_time(
        &self,
        lane: &Lane,
        position: usize,
        member: MemberId,
        size: Option<f64>,
    ) -> Option<usize> {
        let fits = |it: &Waiting| self.is_in_time(it, member, size.unwrap_or(it.size), self.is_overloaded());
        let near = lane.requests.range(position..).take(LOOKED_AT).position(fits).map(|offset| position + offset);
        let far = || lane.requests.partition_point(|it| !fits(it)).max(position);
        near.or_else(|| Some(far()).filter(|&far| lane.requests.get(far).is_some_and(fits)))
    }

    /// Moves to a late lane each request at the front that none of its devices would finish in time.
    pub(super) fn pass_over_late(&mut self) {
        let late_in = |this: &Self, lane: &Lane| {
            let first = &lane.requests[0];
            let usable = this.suited(lane.route) & this.healthy();
            let fits = |member| this.is_in_time(first, member, first.size, this.is_overloaded());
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
    pub(super) fn is_worth_a_try(&self, request: &Waiting, member: MemberId, usable: MemberSet) -> bool {
        // If none could ever be in time, it may be the forecast that is wrong, and only a run can correct that.
        let allowed = (request.deadline - self.requests[request.id].submitted_at) as f64;
        let never_fits = |other: MemberId| self.members[other].time_for(request.size) * (1.0 + SPARE_SHARE) > allowed;
        // In a device's own queue, it would be in the way of the next request that is not late.
        // One run that is late, on another unit, may only have a hard input.
        let usual = self.members[member].ready_in(self.now) + self.members[member].time_for(request.size);
        let usually_fits = self.now as f64 + usual <= request.deadline as f64;
        self.members[member].has_idle_unit()
            && (usually_fits || self.is_in_time(request, member, request.size, false) || usable.iter().all(never_fits))
    }
}
