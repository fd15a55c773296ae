//! Where a waiting request may go, once the verifier, the selector and the other models have had their say.
//!
//! Nothing here has state. The policy chooses among the candidates that this leaves.

use crate::decisions::{Clearance, Standings};
use crate::ids::CandidateId;
use crate::message::PolicyKind;
use crate::requests::{Access, Arrival, Lane, Requests, Route};
use crate::set::CandidateSet;
use crate::time::{MILLISECOND, Nanos};
use crate::view::View;

/// A request is starved once the model has started nothing that could have been it for this long, which leaves the
/// model a run each second, and has had nothing running there for the second time, so that long runs cannot take over.
const STARVED_AFTER_START: Nanos = 900 * MILLISECOND;
const STARVED_AFTER_WAIT: Nanos = 500 * MILLISECOND;

/// A read-only view of all that bears on one model's next start.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub(crate) view: View<'a>,
    pub(crate) requests: &'a Requests,
    pub(crate) clearance: Clearance,
    pub(crate) standings: Standings,
    pub(crate) policy: PolicyKind,
    /// The candidates that the policy finds worth using.
    pub(crate) wanted: CandidateSet,
}

impl Situation<'_> {
    pub(crate) fn access(&self) -> Access<'_> {
        Access { devices: self.view.devices, clearance: &self.clearance }
    }

    /// Whether the policy may leave a device out. The others do as the user has said.
    pub(crate) fn is_adaptive(&self) -> bool {
        matches!(self.policy, PolicyKind::Adaptive { .. })
    }

    pub(crate) fn is_overloaded(&self) -> bool {
        self.requests.is_overloaded(self.view.now)
    }

    /// The working candidates, without standbys and those that have not matched.
    pub(crate) fn serving(&self) -> CandidateSet {
        (self.view.availability().working & self.clearance.cleared) - self.standings.standbys
    }

    /// The candidates on which a request could start now, as far as this model goes.
    pub(crate) fn free(&self) -> CandidateSet {
        let availability = self.view.availability();
        (availability.free & availability.open)
            - self.standings.crowded
            - self.view.devices.reserved()
            - self.clearance.held
    }

    /// Those of a lane's candidates that it may use: verified ones, and one on each piece of hardware. They may be asleep.
    pub(crate) fn eligible(&self, route: Route) -> CandidateSet {
        let (availability, Standings { incumbents, standbys, .. }) = (self.view.availability(), self.standings);
        if incumbents.is_empty() && self.clearance.unverified.is_empty() {
            return route.allowed;
        }
        let viable = route.allowed.prefer(availability.working | availability.coming);
        let proven = viable & self.clearance.cleared;
        let mut chosen = if proven.meets(route.untried) { proven } else { viable };
        for incumbent in incumbents.iter() {
            let competitors = chosen & self.view.candidates()[incumbent].competitors;
            let best =
                competitors.prefer(route.untried).prefer(proven).prefer(competitors - standbys).prefer(incumbents);
            chosen = (chosen - competitors) | best.prefer(availability.open).only_first();
        }
        // Only the next of the list stands in unverified, so that any after it can still be checked against it.
        let unverified = chosen - proven;
        let chosen = (chosen - unverified) | unverified.prefer(route.untried).prefer(availability.open).only_first();
        self.with_those_being_admitted(chosen, route)
    }

    /// A request waits for a candidate's first check if it was lent that one's memory, or if a fixed policy names it.
    fn with_those_being_admitted(&self, chosen: CandidateSet, route: Route) -> CandidateSet {
        let soon = (route.untried & self.clearance.held) - self.clearance.in_dispute - self.standings.standbys;
        if soon.is_empty() {
            return chosen;
        }
        let at_home = if chosen.meets(route.preferred) { CandidateSet::EMPTY } else { soon & route.preferred };
        let first = (chosen | soon).iter().min_by_key(|&id| self.view.rank(id)).filter(|&first| soon.has(first));
        at_home
            | match self.policy {
                PolicyKind::Adaptive { .. } => chosen,
                PolicyKind::RoundRobin => chosen | soon,
                PolicyKind::Priority => first.map_or(chosen, CandidateSet::only),
            }
    }

    /// The candidates that a lane would use, if the other models let it. Each step narrows the set, unless to nothing.
    pub(crate) fn suited(&self, route: Route) -> CandidateSet {
        let availability = self.view.availability();
        let usable = (self.eligible(route) & availability.open).prefer(availability.working).prefer(route.untried);
        usable.prefer(usable - self.view.neighbours.barred).prefer(route.preferred).prefer(self.wanted)
    }

    /// The candidates that waiting requests could use, though they may be asleep.
    pub(crate) fn needed(&self) -> CandidateSet {
        self.requests.lanes().iter().map(|lane| self.eligible(lane.route)).collect()
    }

    /// The candidates that waiting requests would use.
    pub(crate) fn waits_for(&self) -> CandidateSet {
        self.requests.lanes().iter().map(|lane| self.suited(lane.route)).collect()
    }

    /// The candidates for which a request has waited too long.
    pub(crate) fn starved_of(&self) -> CandidateSet {
        let now = self.view.now;
        let is_neglected = |id: CandidateId| {
            let slots = self.view.slots(id);
            slots.runs().is_empty()
                && slots.last_started() + STARVED_AFTER_START <= now
                && slots.last_finished() + STARVED_AFTER_WAIT <= now
        };
        let has_waited =
            |lane: &&Lane| !lane.route.is_late && lane.requests[0].submitted_at + STARVED_AFTER_WAIT <= now;
        let waited_for = self.requests.lanes().iter().filter(has_waited).map(|lane| self.suited(lane.route));
        waited_for.filter(|candidates| candidates.iter().all(is_neglected)).collect()
    }

    /// Where a request would run that needs a fault domain to itself.
    pub(crate) fn place_to_be_alone(&self, route: Route) -> Option<CandidateId> {
        (self.suited(route) - self.view.devices.reserved()).first()
    }

    /// The candidates whose fault domains the model needs to itself, each with the arrival of the request that does.
    /// One that is running comes before all.
    pub(crate) fn wants_alone(&self) -> impl Iterator<Item = (CandidateId, Arrival)> {
        let waiting = self.requests.lanes().iter().filter(|lane| lane.route.alone);
        let waiting = waiting.filter_map(|lane| Some((self.place_to_be_alone(lane.route)?, lane.requests[0].arrival)));
        self.view.devices.reserved().iter().map(|id| (id, 0)).chain(waiting)
    }
}
