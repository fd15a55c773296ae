//! Engines on one piece of hardware, whose rates do not add. One is *on track* and serves. The others stand by for what
//! it refuses or fails, and most of them *asleep*, with nothing compiled.
//!
//! The one on track is the *holder*, but for an entrant's heats in a [`race`]. A *variant* is a spare candidate, in which
//! an engine is compiled with other settings.

mod heats;
mod race;
mod traffic;

use super::Model;
use super::queue::Route;
use crate::candidate::Status;
use crate::*;
pub(super) use race::Race;

/// A standby is let go after this long without a request, and ten times as long for each time that one has woken it.
const KEPT_FOR: Nanos = 3 * SECOND;
const MOST_TENFOLDS: u32 = 3;
/// Shares of a device's units add up to 1 only nearly.
const ROUNDING: f64 = 1e-6;

/// When a candidate that is not on track may be let go.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standby {
    /// `None` while a race may need it.
    free_from: Option<Nanos>,
    needed_at: Option<Nanos>,
    wakings: u32,
    has_compiled: bool,
}

impl Standby {
    fn release_at(self) -> Nanos {
        let kept_for = KEPT_FOR * 10u64.pow(self.wakings.saturating_sub(1).min(MOST_TENFOLDS));
        self.free_from.map_or(NEVER, |time| time.max(self.needed_at.map_or(0, |time| time + kept_for)))
    }
}

impl Model {
    /// The healthy candidates, without standbys and those that have not matched.
    #[inline]
    pub fn fielded(&self) -> CandidateSet {
        (self.healthy() & self.verifier.cleared()) - (self.rivals - self.on_track)
    }

    /// The candidate that an engine is, or that a variant is of.
    #[inline]
    pub(super) fn engine_of(&self, candidate: CandidateId) -> CandidateId {
        self.candidates[candidate].config.variant_of.unwrap_or(candidate)
    }

    pub(super) fn variants_of(&self, engine: CandidateId) -> CandidateSet {
        self.variants.iter().filter(|&variant| self.engine_of(variant) == engine).collect()
    }

    /// The first of these engines that can run the model and is not left out. One that has matched comes before any
    /// that has not, and so does the engine of a variant that has won.
    fn first_of(&self, candidates: CandidateSet) -> Option<CandidateId> {
        let is_able = |&id: &CandidateId| self.candidates[id].status != Status::Unavailable;
        let able: CandidateSet =
            (candidates - self.verifier.left_out() - self.variants).iter().filter(is_able).collect();
        let winners = (self.holders & self.verifier.cleared()).iter().map(|id| self.engine_of(id)).collect();
        able.prefer(self.verifier.cleared() | winners).iter().next()
    }

    /// Those of a lane's candidates that it may use: verified ones, and one on each piece of hardware. It may be asleep.
    #[inline]
    pub(super) fn eligible(&self, route: Route) -> CandidateSet {
        if (self.rivals | self.verifier.unverified()).is_empty() { route.allowed } else { self.choose_among(route) }
    }

    fn choose_among(&self, route: Route) -> CandidateSet {
        let viable = route.allowed.prefer(self.healthy() | self.coming);
        let proven = viable & self.verifier.cleared();
        let mut chosen = if (proven & route.untried).is_empty() { viable } else { proven };
        for holder in self.holders.iter() {
            let rivals = chosen & self.candidates[holder].config.rivals;
            let best = rivals.prefer(route.untried).prefer(proven).prefer(self.on_track).prefer(self.holders);
            chosen = (chosen - rivals) | best.prefer(self.open).first();
        }
        // Only the next of the list stands in unverified, so that any after it can still be checked against it.
        let unverified = chosen - proven;
        let chosen = (chosen - unverified) | unverified.prefer(route.untried).prefer(self.open).first();
        if self.held.is_empty() { chosen } else { self.with_expected(chosen, route) }
    }

    /// A request waits for a candidate's admission if it was lent that candidate's memory, or if the policy would wait.
    #[cold]
    fn with_expected(&self, chosen: CandidateSet, route: Route) -> CandidateSet {
        let expected = (route.untried & self.held) - self.verifier.in_dispute() - (self.rivals - self.on_track);
        let at_home =
            if (chosen & route.preferred).is_empty() { expected & route.preferred } else { CandidateSet::EMPTY };
        self.policy.with_expected(&self.candidates, chosen, expected) | at_home
    }

    /// The candidates that may run a request, of those that the application allows it.
    #[inline]
    pub(super) fn admitted(&self, request: &Request) -> CandidateSet {
        let mut allowed = (request.allowed & self.everyone) - self.variants;
        for variant in (self.variants - self.asleep).iter() {
            let is_allowed = request.allowed.has(variant) || request.allowed.has(self.engine_of(variant));
            allowed.set(variant, is_allowed && self.candidates[variant].tuning.takes(request));
        }
        allowed
    }

    /// Brings the requests in flight into line with the candidates that have just been woken, let go or found to differ.
    pub(super) fn reroute(&mut self, woken: CandidateSet) {
        for in_flight in self.requests.values_mut() {
            let mut allowed = in_flight.request.allowed - (self.variants & self.asleep);
            for variant in woken.iter() {
                let candidate = &self.candidates[variant];
                let has_engine = candidate.config.variant_of.is_some_and(|engine| allowed.has(engine));
                allowed.set(variant, has_engine && candidate.tuning.takes(&in_flight.request));
            }
            in_flight.request.allowed = allowed;
        }
        for lane in std::mem::take(&mut self.queue.lanes) {
            lane.requests.iter().for_each(|waiting| self.enqueue(waiting.id));
        }
        self.coasts_until = 0;
    }

    /// Whether the runs from before a hand-over have left room for one more of the candidate that is now on track.
    #[inline]
    pub(super) fn has_room_on_hardware(&self, id: CandidateId) -> bool {
        let candidate = &self.candidates[id];
        let others = (self.load.busy & candidate.config.rivals) - CandidateSet::only(id) - self.overdue;
        let share = |other: CandidateId| {
            let other = &self.candidates[other];
            let earlier =
                other.computing().iter().filter(|run| !run.is_scratch() && run.issued <= candidate.on_track_since);
            earlier.count() as f64 / other.units as f64
        };
        let taken: f64 = others.iter().map(share).sum();
        taken == 0.0 || taken + (candidate.runs.len() + 1) as f64 / candidate.units as f64 <= 1.0 + ROUNDING
    }

    fn put_on_track(&mut self, id: CandidateId) {
        if !self.on_track.has(id) {
            let rivals = self.candidates[id].config.rivals;
            self.on_track = (self.on_track - rivals) | CandidateSet::only(id);
            self.candidates[id].on_track_since = self.now;
            self.coasts_until = 0;
            rivals.iter().for_each(|rival| self.refresh(rival));
        }
    }

    /// Has a candidate compiled that is asleep. `like` is a request that has the tuning's shape.
    pub(super) fn wake(&mut self, id: CandidateId, tuning: Tuning, like: Option<RequestId>, actions: &mut Actions) {
        let candidate = &mut self.candidates[id];
        candidate.status = Status::Compiling;
        candidate.tuning = tuning;
        self.refresh(id);
        actions.push((self.id, Action::Compile { candidate: id, workers: tuning.workers, like }));
        if self.variants.has(id) {
            self.candidates[id].forget_speed();
            self.verifier.forget(id);
            self.barred.set(id, false);
            self.reroute(CandidateSet::only(id));
        }
    }

    /// Wakes each engine that has never compiled, so that it is known whether it can.
    pub(super) fn wake_untried(&mut self, actions: &mut Actions) {
        for id in (self.asleep - self.variants).iter() {
            if !self.candidates[id].standby.has_compiled && !self.is_closing {
                self.wake(id, Tuning::default(), None, actions);
            }
        }
    }

    /// Wakes the standbys that requests are waiting for.
    pub(super) fn wake_needed(&mut self, actions: &mut Actions) {
        let lanes = self.queue.lanes.iter().filter(|lane| !(lane.route.allowed & self.asleep).is_empty());
        let needed = lanes.fold(CandidateSet::EMPTY, |all, lane| all | self.eligible(lane.route));
        for id in (needed & self.asleep & self.coming).iter() {
            self.candidates[id].standby.wakings += 1;
            self.wake(id, Tuning::default(), None, actions);
        }
    }

    pub(super) fn note_compiled(&mut self, id: CandidateId) {
        let needed_at = (!self.is_entered(id)).then_some(self.now);
        let standby = &mut self.candidates[id].standby;
        standby.needed_at = needed_at;
        standby.has_compiled = true;
    }

    fn release_unneeded(&mut self, among: CandidateSet, actions: &mut Actions) {
        for id in (among - self.asleep - self.holders - self.load.busy).iter() {
            let candidate = &self.candidates[id];
            if candidate.status != Status::Ready
                || !candidate.config.may_sleep
                || self.is_entered(id)
                || self.verifier.being_checked().has(id)
            {
                continue;
            }
            let is_awaited = |this: &Self| this.queue.lanes.iter().any(|lane| this.eligible(lane.route).has(id));
            if self.has_come(candidate.standby.release_at()) && !is_awaited(self) {
                self.candidates[id].abandon(self.now);
                self.fall_asleep(id);
                actions.push((self.id, Action::Release { candidate: id }));
            }
        }
    }

    pub(super) fn fall_asleep(&mut self, id: CandidateId) {
        self.candidates[id].status = Status::Asleep;
        self.verifier.release(id);
        self.refresh(id);
        if self.variants.has(id) {
            self.reroute(CandidateSet::EMPTY);
        }
    }

    /// Moves the races on.
    #[inline(never)]
    pub(super) fn referee(&mut self, actions: &mut Actions) {
        let mut races = std::mem::take(&mut self.races);
        races.iter_mut().for_each(|race| self.follow_race(race, actions));
        self.races = races;
        if self.rivals - self.asleep != self.holders && !self.is_closing {
            self.release_unneeded(self.rivals, actions);
        }
    }
}
