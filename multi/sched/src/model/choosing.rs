//! Which waiting request starts next, and among which members the policy may choose for it.

use super::Model;
use super::queue::{Arrival, Lane, Route};
use crate::policy::{Pick, Slowdown};
use crate::{Actions, MILLISECOND, MemberId, MemberSet, Nanos};

/// A request is starved once the model has started nothing that could have been it for this long, which leaves the
/// model a run each second, and has had nothing running there for the second time, so that long runs cannot take over.
const STARVED_AFTER_START: Nanos = 900 * MILLISECOND;
const STARVED_AFTER_WAIT: Nanos = 500 * MILLISECOND;

/// What the other models mean for this one. With none, every set is empty.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Neighbours {
    /// Some are active on its hardware.
    pub(crate) are_active: bool,
    /// They have runs there.
    pub(crate) busy: MemberSet,
    /// It will get next to nothing there, so that even a copy is worth going elsewhere.
    pub(crate) barred: MemberSet,
    /// Those of them that are left out because they slow the rest.
    pub(crate) left_out: MemberSet,
    /// They come first there, so its forecasts must not count on these.
    pub(crate) contested: MemberSet,
    /// They have runs in the fault domain, or are on their way back to it.
    pub(crate) in_domain: MemberSet,
    /// A scratch request would be in their way.
    pub(crate) not_to_time: MemberSet,
}

impl Model {
    pub(crate) fn meet(&mut self, neighbours: Neighbours) {
        self.neighbours = neighbours;
        self.policy.set_sharing(neighbours.are_active);
    }

    /// The members that a lane would use, if the other models let it.
    #[inline]
    fn suited(&self, route: Route) -> MemberSet {
        let usable = (route.allowed & self.open).prefer(self.healthy()).prefer(route.untried);
        usable.prefer(usable - self.neighbours.barred).prefer(route.preferred).prefer(self.policy.wanted())
    }

    /// The best of the members that a lane may use.
    #[inline]
    pub(super) fn candidates(&self, route: Route) -> MemberSet {
        let suited = self.suited(route);
        suited.prefer(suited - self.neighbours.contested)
    }

    /// With nobody to overtake, a request need not pass through the queue.
    #[inline]
    pub(super) fn pick_at_once(&mut self, route: Route, deadline: Nanos) -> Option<MemberId> {
        if !self.queue.lanes.is_empty() || deadline <= self.now {
            return None;
        }
        let candidates = self.candidates(route);
        let free = self.free - self.reserved;
        if (candidates & free).is_empty() {
            return None;
        }
        self.policy.pick(self.now, &self.members, candidates, free, self.load.busy, 1).map(|pick| pick.member)
    }

    #[inline]
    pub(crate) fn has_waiting(&self) -> bool {
        !self.queue.lanes.is_empty()
    }

    /// The members that could take a request now, as far as this model goes.
    #[inline]
    pub(crate) fn able(&self) -> MemberSet {
        (self.free & self.open) - self.reserved
    }

    /// The members that its waiting requests would use.
    pub(crate) fn waits_for(&self) -> MemberSet {
        self.queue.lanes.iter().fold(MemberSet::EMPTY, |all, lane| all | self.suited(lane.route))
    }

    /// How much one member slows another, if the policy has been watching.
    pub(crate) fn slowdown(&self, culprit: MemberId, victim: MemberId) -> Option<Slowdown> {
        self.policy.slowdown(culprit, victim)
    }

    pub(crate) fn is_adaptive(&self) -> bool {
        self.policy.is_adaptive()
    }

    /// The members for which a request has waited too long.
    pub(crate) fn starved_of(&self, now: Nanos) -> MemberSet {
        let is_neglected = |id: MemberId| {
            let member = &self.members[id];
            member.runs.is_empty()
                && member.last_started + STARVED_AFTER_START <= now
                && member.last_finished + STARVED_AFTER_WAIT <= now
        };
        let has_waited = |lane: &&Lane| self.requests[lane.requests[0].1].submitted_at + STARVED_AFTER_WAIT <= now;
        let waited_for = self.queue.lanes.iter().filter(has_waited).map(|lane| self.suited(lane.route));
        waited_for.filter(|members| members.iter().all(is_neglected)).fold(MemberSet::EMPTY, |all, some| all | some)
    }

    /// When its oldest waiting request came.
    pub(crate) fn first_arrival(&self) -> Option<Arrival> {
        self.queue.lanes.first().map(|lane| lane.requests[0].0)
    }

    /// The members whose fault domains it needs to itself, each with the arrival of the request that does. One that is
    /// running comes before all.
    pub(crate) fn wants_alone(&self) -> impl Iterator<Item = (MemberId, Arrival)> {
        let waiting = self.queue.lanes.iter().filter(|lane| lane.route.alone);
        let waiting = waiting.filter_map(|lane| Some((self.place_to_be_alone(lane.route)?, lane.requests[0].0)));
        self.reserved.iter().map(|member| (member, 0)).chain(waiting)
    }

    fn place_to_be_alone(&self, route: Route) -> Option<MemberId> {
        (self.suited(route) - self.reserved).iter().next()
    }

    /// Starts a waiting request on one of `offered`, if the policy wants to.
    pub(crate) fn start_next(&mut self, offered: MemberSet, actions: &mut Actions) -> Option<MemberId> {
        let (lane, pick) = self.next_pick(offered)?;
        if self.queue.lanes[lane].route.alone {
            self.reserved = self.reserved | self.members[pick.member].fault_mates;
        }
        let id = self.queue.take(lane, pick.position);
        self.start(id, pick.member, actions);
        Some(pick.member)
    }

    fn next_pick(&mut self, offered: MemberSet) -> Option<(usize, Pick)> {
        let mut free = (self.free & offered) - self.reserved;
        let busy = self.load.busy | self.neighbours.busy;
        let in_company = (self.load.busy - self.overdue) | self.neighbours.in_domain;
        for (index, lane) in self.queue.lanes.iter().enumerate() {
            if lane.route.alone {
                let Some(member) = self.place_to_be_alone(lane.route) else { continue };
                let mates = self.members[member].fault_mates;
                if (mates & in_company).is_empty() && (self.free & offered).has(member) {
                    return Some((index, Pick { member, position: 0 }));
                }
                free = free - mates;
                continue;
            }
            let candidates = self.suited(lane.route) - (self.neighbours.contested - free);
            if !(candidates & free).is_empty()
                && let Some(pick) =
                    self.policy.pick(self.now, &self.members, candidates, free, busy, lane.requests.len())
            {
                return Some((index, pick));
            }
        }
        let spare = free & self.healthy() & self.policy.wanted();
        self.queue.lanes.iter().enumerate().find_map(|(index, lane)| {
            let home = self.suited(lane.route);
            let others = (lane.route.allowed & spare) - lane.route.preferred - home;
            if others.is_empty() || lane.route.alone {
                return None;
            }
            let length = lane.requests.len();
            let member = self.policy.rescue(self.now, &self.members, home, others, length)?;
            Some((index, Pick { member, position: length - 1 }))
        })
    }
}
