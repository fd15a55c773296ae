//! What others may ask of a model, or change in it, without an event. Each is passed on to a part.

use super::{Model, Stage};
use crate::answer::{Answer, CheckId};
use crate::ids::{CandidateId, RequestId};
use crate::message::{Priority, Request, Showing, State, Verdict};
use crate::policy::{self, Slowdown, Unused};
use crate::requests::Requests;
use crate::selector::{Pace, Progress};
use crate::set::CandidateSet;
use crate::sharing::Tenant;
use crate::situation::Situation;
use crate::time::Nanos;
use crate::view::View;

impl Model {
    /// Chooses the memory domain to lend the next request's inputs from, and counts the lease until [`Self::unlend`].
    /// It answers with that domain's first candidate. Without a `size`, it takes the request to be a typical one.
    pub fn lend(&mut self, now: Nanos, allowed: CandidateSet, size: Option<u64>) -> CandidateId {
        self.clock.advance(now);
        self.policy.lend(&situation!(self), allowed, size.map(|size| size.max(1) as f64))
    }

    /// A lease from [`Self::lend`] has been started, or given back.
    pub fn unlend(&mut self, home: CandidateId) {
        self.policy.unlend(home);
    }

    /// Moves these candidates to the front of the list.
    pub fn reorder(&mut self, first: &[CandidateId]) {
        self.devices.reorder(first);
    }

    /// Takes over an earlier process's progress, before anything has compiled. Its winner must not start asleep.
    pub fn recall(&mut self, progress: Progress, showings: &[(CandidateId, Showing)]) {
        self.devices.wake(progress.winner, progress.only_shape);
        self.verifier.recall(progress.winner, showings);
        self.selector.recall(&situation!(self), progress, showings.iter().filter_map(|(id, it)| Some((*id, it.rate?))));
    }

    /// Says when other candidates are to be tried from now on. It ends an [`Event::Tune`](crate::Event::Tune).
    pub fn set_pace(&mut self, pace: Pace) {
        self.selector.set_pace(pace);
        self.verifier.end_tuning();
    }

    /// Whether a challenger on the processor is being timed, so that it is worth calling [`Self::note_load`].
    pub fn is_timing_processor(&self) -> bool {
        self.selector.is_timing_processor(self.devices.candidates())
    }

    /// Says whether other programs have been taking the processor since that began.
    pub fn note_load(&mut self, is_busy: bool) {
        self.selector.note_load(self.devices.candidates(), is_busy);
    }

    /// Where a candidate stands.
    pub fn state(&self, id: CandidateId) -> State {
        self.devices[id].state()
    }

    /// The working candidates, without standbys and those that have not matched.
    pub fn serving(&self) -> CandidateSet {
        situation!(self).serving()
    }

    /// Why the policy leaves a serving candidate without work, if it does.
    pub fn unused(&self, id: CandidateId) -> Option<Unused> {
        self.policy.unused(&situation!(self), id)
    }

    /// How long a request holds one of the device's units, once that has been measured.
    pub fn service_time(&self, id: CandidateId) -> Option<Nanos> {
        self.costs[id].is_known().then(|| self.costs[id].usual() as Nanos)
    }

    /// For how long the model has kept the device fully busy, counting a half-busy moment as half.
    pub fn busy_time(&self, now: Nanos, id: CandidateId) -> Nanos {
        self.devices[id].slots().busy_time(now)
    }

    /// Whether a request has yet to start on any device.
    pub fn is_waiting(&self, id: RequestId) -> bool {
        self.requests.has_not_started(id)
    }

    /// How many requests have been submitted and have not ended.
    pub fn in_flight(&self) -> usize {
        self.requests.count()
    }

    /// How many requests of this size it takes to keep a candidate's batches full, beyond its slots. They are never
    /// more than it can answer within the time that each is `allowed`.
    pub fn appetite(&self, id: CandidateId, size: u64, allowed: Nanos) -> f64 {
        policy::appetite(&situation!(self), id, size.max(1) as f64, allowed)
    }

    /// The candidates that can run a part of a request.
    pub fn row_joiners(&self) -> CandidateSet {
        policy::row_joiners(view!(self))
    }

    /// How many rows each part of a request should have, if it is better split.
    pub fn rows_for_each_part(&self, request: &Request, must_split: bool) -> Option<u64> {
        policy::rows_for_each_part(&situation!(self), request, must_split)
    }

    /// The model's rows have been found to depend on one another, so none are joined from now on.
    pub fn stop_joining_rows(&mut self) {
        if self.requests.may_join_rows() {
            self.requests.stop_joining_rows(access!(self));
        }
    }

    /// The answers whose request a check is to run, and which its own is to be compared with.
    pub fn answers_for(&self, check: CheckId) -> Vec<Answer> {
        self.verifier.answers_for(check)
    }

    /// Whether it has been found to give other answers from run to run.
    pub fn is_random(&self) -> bool {
        self.verifier.is_random()
    }

    /// Whether a candidate has yet to match a trusted one.
    pub fn is_unverified(&self, id: CandidateId) -> bool {
        self.verifier.clearance(&self.devices).unverified.has(id)
    }

    /// The candidate that serves on this one's hardware, outside a challenger's turns.
    pub fn incumbent(&self, id: CandidateId) -> CandidateId {
        self.selector.incumbent(id).unwrap_or(id)
    }

    /// How far the race on a candidate's hardware has got, if there is one.
    pub fn progress(&self, id: CandidateId) -> Option<Progress> {
        self.selector.progress(id, &self.devices)
    }

    /// The candidate that is on trial there.
    pub fn challenger(&self, id: CandidateId) -> Option<CandidateId> {
        self.selector.challenger(id)
    }

    /// How a candidate's version has done, with any of its settings.
    pub fn showing(&self, id: CandidateId) -> Showing {
        let primary = self.devices.candidates().primary(id);
        let verdict = match (self.verifier.verdict(primary), self.selector.verdict(primary, &self.devices)) {
            (differs @ Some(Verdict::Differs), _) => differs,
            _ if self.state(primary) == State::Unavailable => None,
            (of_checks, of_race) => of_race.or(of_checks),
        };
        Showing { verdict, rate: self.selector.rate(primary), difference: self.verifier.difference(primary) }
    }
}

impl Tenant for Model {
    fn priority(&self) -> Priority {
        self.priority
    }

    fn is_closing(&self) -> bool {
        self.stage >= Stage::Closing
    }

    fn is_retired(&self) -> bool {
        self.stage == Stage::Retired
    }

    fn requests(&self) -> &Requests {
        &self.requests
    }

    fn view(&self, now: Nanos) -> View<'_> {
        view!(self, now)
    }

    fn situation(&self, now: Nanos) -> Situation<'_> {
        situation!(self, now)
    }

    fn slowdown(&self, culprit: CandidateId, victim: CandidateId) -> Option<Slowdown> {
        self.policy.slowdown(culprit, victim)
    }
}
