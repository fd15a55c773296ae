//! Which waiting request starts next, and among which candidates the policy may choose for it.

use super::Model;
use super::queue::{Arrival, Lane, Route};
use crate::policy::{Offer, Pick, Promises, Slowdown};
use crate::{Actions, CandidateId, CandidateSet, MILLISECOND, NEVER, Nanos, Request};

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
    pub(crate) busy: CandidateSet,
    /// It will get next to nothing there, so that even a copy is worth going elsewhere.
    pub(crate) barred: CandidateSet,
    /// Those of them that are left out because they slow the rest.
    pub(crate) left_out: CandidateSet,
    /// They come first there, so its forecasts must not count on these.
    pub(crate) contested: CandidateSet,
    /// They have runs in the fault domain, or are on their way back to it.
    pub(crate) in_domain: CandidateSet,
    /// A scratch request would be in their way.
    pub(crate) not_to_time: CandidateSet,
    /// Even a check, which cannot wait for the hardware to be idle, would be.
    pub(crate) not_to_check: CandidateSet,
}

impl Model {
    pub(crate) fn meet(&mut self, neighbours: Neighbours) {
        self.neighbours = neighbours;
        self.policy.set_sharing(neighbours.are_active);
    }

    /// The candidates that a lane would use, if the other models let it.
    #[inline]
    pub(super) fn suited(&self, route: Route) -> CandidateSet {
        let usable = (self.eligible(route) & self.open).prefer(self.healthy()).prefer(route.untried);
        usable.prefer(usable - self.neighbours.barred).prefer(route.preferred).prefer(self.policy.wanted())
    }

    /// The best of the candidates that a lane may use.
    #[inline]
    pub(super) fn choices(&self, route: Route) -> CandidateSet {
        let suited = self.suited(route);
        suited.prefer(suited - self.neighbours.contested)
    }

    /// With nobody to overtake, a request need not pass through the queue.
    #[inline]
    pub(super) fn pick_at_once(&mut self, route: Route, request: &Request) -> Option<CandidateId> {
        if !self.queue.lanes.is_empty() || request.deadline != NEVER || !self.joiners.is_empty() {
            return None;
        }
        let free = self.free - self.reserved - self.held;
        if self.is_coasting() && (route.preferred & self.healthy() & free).has(self.coasts_on) {
            return Some(self.coasts_on);
        }
        let choices = self.choices(route);
        if (choices & free).is_empty() {
            return None;
        }
        let offer = self.offer(choices, free);
        self.policy.pick(self.now, &self.candidates, offer, 1, &|_| request.size as f64).map(|pick| pick.candidate)
    }

    #[inline]
    fn offer(&self, choices: CandidateSet, free: CandidateSet) -> Offer {
        Offer {
            choices,
            free,
            busy: self.load.busy | self.neighbours.busy,
            sizes_vary: self.mix.is_varied() || !self.joiners.is_empty(),
            is_overloaded: self.is_overloaded(),
        }
    }

    #[inline]
    pub(crate) fn has_waiting(&self) -> bool {
        !self.queue.lanes.is_empty()
    }

    /// The candidates that could take a request now, as far as this model goes.
    #[inline]
    pub(crate) fn able(&self) -> CandidateSet {
        (self.free & self.open) - self.reserved - self.held
    }

    /// The candidates that its waiting requests would use.
    pub(crate) fn waits_for(&self) -> CandidateSet {
        self.queue.lanes.iter().fold(CandidateSet::EMPTY, |all, lane| all | self.suited(lane.route))
    }

    /// How much one candidate slows another, if the policy has been watching.
    pub(crate) fn slowdown(&self, culprit: CandidateId, victim: CandidateId) -> Option<Slowdown> {
        self.policy.slowdown(culprit, victim)
    }

    pub(crate) fn is_adaptive(&self) -> bool {
        self.policy.is_adaptive()
    }

    /// The candidates for which a request has waited too long.
    pub(crate) fn starved_of(&self, now: Nanos) -> CandidateSet {
        let is_neglected = |id: CandidateId| {
            let candidate = &self.candidates[id];
            candidate.runs.is_empty()
                && candidate.last_started + STARVED_AFTER_START <= now
                && candidate.last_finished + STARVED_AFTER_WAIT <= now
        };
        let has_waited = |lane: &&Lane| {
            !lane.route.is_late && self.requests[lane.requests[0].id].submitted_at + STARVED_AFTER_WAIT <= now
        };
        let waited_for = self.queue.lanes.iter().filter(has_waited).map(|lane| self.suited(lane.route));
        waited_for
            .filter(|candidates| candidates.iter().all(is_neglected))
            .fold(CandidateSet::EMPTY, |all, some| all | some)
    }

    /// When its oldest waiting request came.
    pub(crate) fn first_arrival(&self) -> Option<Arrival> {
        self.queue.lanes.first().map(|lane| lane.requests[0].arrival)
    }

    /// The candidates whose fault domains it needs to itself, each with the arrival of the request that does. One that is
    /// running comes before all.
    pub(crate) fn wants_alone(&self) -> impl Iterator<Item = (CandidateId, Arrival)> {
        let waiting = self.queue.lanes.iter().filter(|lane| lane.route.alone);
        let waiting = waiting.filter_map(|lane| Some((self.place_to_be_alone(lane.route)?, lane.requests[0].arrival)));
        self.reserved.iter().map(|candidate| (candidate, 0)).chain(waiting)
    }

    fn place_to_be_alone(&self, route: Route) -> Option<CandidateId> {
        (self.suited(route) - self.reserved).iter().next()
    }

    /// Starts a waiting request on one of `offered`, if the policy wants to.
    pub(crate) fn start_next(&mut self, offered: CandidateSet, actions: &mut Actions) -> Option<CandidateId> {
        if !self.deadlines.is_empty() {
            self.pass_over_late();
        }
        let (lane, pick) = self.next_pick(offered)?;
        if self.queue.lanes[lane].route.alone {
            self.reserved = self.reserved | self.candidates[pick.candidate].fault_mates;
        }
        if self.joiners.has(pick.candidate) {
            let mut ids = Vec::with_capacity(pick.count);
            self.queue.take(lane, pick.position, pick.count, |request| ids.push(request.id));
            self.start_batch(ids, pick.candidate, actions);
        } else {
            let id = self.queue.lanes[lane].requests[pick.position].id;
            self.queue.take(lane, pick.position, 1, drop);
            self.start(id, pick.candidate, actions);
        }
        Some(pick.candidate)
    }

    fn next_pick(&mut self, offered: CandidateSet) -> Option<(usize, Pick)> {
        let offered = offered - self.held;
        let mut free = (self.free & offered) - self.reserved;
        let in_company = (self.load.busy - self.overdue) | self.neighbours.in_domain;
        let mut promises = Promises::default();
        for index in 0..self.queue.lanes.len() {
            let route = self.queue.lanes[index].route;
            if route.alone {
                let Some(candidate) = self.place_to_be_alone(route) else { continue };
                let mates = self.candidates[candidate].fault_mates;
                if (mates & in_company).is_empty() && (self.free & offered).has(candidate) {
                    return Some((index, Pick::one(candidate, 0)));
                }
                free = free - mates;
                continue;
            }
            let choices = self.suited(route) - (self.neighbours.contested - free);
            if route.is_late || (choices & free).is_empty() {
                continue;
            }
            let offer = self.offer(choices, free);
            let pick = match self.would_join(choices, route.shape) {
                true => self.pick_batch(index, offer, &mut promises),
                false => self.pick_one(index, offer),
            };
            if let Some(pick) = pick {
                return Some((index, pick));
            }
        }
        self.rescue(free).or_else(|| self.pick_late(free))
    }

    #[inline]
    fn pick_one(&mut self, lane: usize, mut offer: Offer) -> Option<Pick> {
        let lane = &self.queue.lanes[lane];
        while !(offer.choices & offer.free).is_empty() {
            let size_at = |position: usize| lane.requests[position].size;
            let pick = self.policy.pick(self.now, &self.candidates, offer, lane.requests.len(), &size_at)?;
            if self.deadlines.is_empty() {
                return Some(pick);
            }
            match self.first_in_time(lane, pick.position, pick.candidate, None) {
                Some(position) => return Some(Pick::one(pick.candidate, position)),
                None => offer.choices.set(pick.candidate, false),
            }
        }
        None
    }

    /// Moves a request to another memory domain, if it would wait far too long in its own.
    fn rescue(&self, free: CandidateSet) -> Option<(usize, Pick)> {
        let spare = free & self.fielded() & self.policy.wanted();
        self.queue.lanes.iter().enumerate().find_map(|(index, lane)| {
            let home = self.suited(lane.route);
            let spare = home.iter().fold(spare, |spare, candidate| spare - self.candidates[candidate].config.rivals);
            let others = (lane.route.allowed & spare) - lane.route.preferred - home;
            if others.is_empty() || lane.route.alone || lane.route.is_late {
                return None;
            }
            let last = lane.requests.back()?;
            let is_in_time = |&candidate: &CandidateId| self.is_in_time(last, candidate, last.size, false);
            let others = others.iter().filter(is_in_time).collect();
            let ahead = ((lane.size - last.size) / self.mix.mean(|size| size) + 0.5) as usize;
            let candidate = self.policy.rescue(self.now, &self.candidates, home, others, ahead, last.size)?;
            Some((index, Pick::one(candidate, lane.requests.len() - 1)))
        })
    }

    fn pick_late(&self, free: CandidateSet) -> Option<(usize, Pick)> {
        let mut late = self.queue.lanes.iter().enumerate().filter(|(_, lane)| lane.route.is_late);
        late.find_map(|(index, lane)| {
            let newest = lane.requests.back()?;
            let time = |candidate: &CandidateId| self.candidates[*candidate].time_for(newest.size);
            // Even in another memory domain: a copy is better than no answer.
            let usable = (self.eligible(lane.route) & self.healthy()).prefer(self.policy.wanted());
            let willing = (usable & free).iter().filter(|&candidate| self.is_worth_a_try(newest, candidate, usable));
            let candidate = willing.min_by(|a, b| time(a).total_cmp(&time(b)))?;
            Some((index, Pick::one(candidate, lane.requests.len() - 1)))
        })
    }
}
