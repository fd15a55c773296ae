//! Connects the [`Verifier`](crate::verifier::Verifier) to a model's candidates: it gives the verifier's checks slots,
//! and keeps requests away from the candidates that are not cleared.

use super::{InFlight, Model};
use crate::candidate::{Cargo, Duty, Run, Status};
use crate::verifier::{Availability, Moment, Notice};
use crate::*;

/// A caller that has not paused for this long is taken to make no pauses.
const BUSY_FOR: Nanos = 100 * MILLISECOND;
/// One that has paused for this long is not about to go on.
const RESTED_FOR: Nanos = SECOND;

impl Model {
    /// The answers whose request a check is to run, and which its own is to be compared with.
    pub fn answers_for(&self, check: CheckId) -> Vec<Answer> {
        self.verifier.answers_for(check)
    }

    /// Hands over what came of an [`Action::Keep`], [`Action::Check`] or [`Action::Consult`], just before its event.
    pub fn attach(&mut self, report: Report) {
        self.report = Some(report);
    }

    /// Whether it has been found to give other answers from run to run.
    pub fn is_random(&self) -> bool {
        self.verifier.is_random()
    }

    /// Whether a candidate has yet to match a trusted one.
    pub fn is_unverified(&self, candidate: CandidateId) -> bool {
        self.verifier.unverified().has(candidate)
    }

    /// The candidates that may run a request, without those that are barred, unless the application asked for just those.
    #[inline]
    pub(super) fn permitted(&self, in_flight: &InFlight) -> CandidateSet {
        let Request { allowed, is_pinned, .. } = in_flight.request;
        let others = allowed - self.barred;
        if others.is_empty() && is_pinned && in_flight.failed_on.is_empty() { allowed } else { others }
    }

    fn availability(&self) -> Availability {
        let able = self.everyone.iter().filter(|&id| self.candidates[id].status != Status::Unavailable).collect();
        Availability {
            working: self.healthy(),
            overdue: self.open & self.overdue,
            coming: self.coming,
            compiling: self.coming - self.asleep,
            able,
        }
    }

    /// Has the real run that was just issued keep its answer, if the verifier wants that. `id` is its first request.
    #[inline]
    pub(super) fn offer_to_verifier(&mut self, id: RequestId, candidate: CandidateId, actions: &mut Actions) {
        let shape = self.requests[id].request.shape;
        if self.verifier.may_want(self.now, candidate, shape) {
            self.keep_if_wanted(candidate, shape, actions);
        }
    }

    #[inline(never)]
    fn keep_if_wanted(&mut self, id: CandidateId, shape: u64, actions: &mut Actions) {
        let time = self.candidates[id].usual() / self.candidates[id].units as f64;
        if let Some(why) = self.verifier.wants(self.now, id, shape, time, self.availability()) {
            self.candidates[id].runs.last_mut().expect("it was just issued").duty = Some(Duty::Keep { shape, why });
            actions.push((self.id, Action::Keep { why }));
            self.hold_unverified();
        }
    }

    /// Whether some candidate that is ready to serve cannot be verified until this run has ended.
    pub(super) fn is_awaited_reference(&self, run: &Run) -> bool {
        run.is_reference() && !run.overdue && !(self.verifier.unverified() & self.healthy()).is_empty()
    }

    fn is_awaiting_reference(&self) -> bool {
        let candidates = self.healthy().iter().map(|id| &self.candidates[id]);
        let mut runs =
            candidates.filter(|candidate| candidate.errors_in_a_row == 0).flat_map(|candidate| &candidate.runs);
        runs.any(|run| self.is_awaited_reference(run))
    }

    /// A request that only an unverified candidate can take waits for that candidate's check, if one is on its way.
    fn hold_unverified(&mut self) {
        let soon = if self.is_awaiting_reference() { CandidateSet::ALL } else { self.verifier.being_checked() };
        self.held = self.verifier.unverified() & self.healthy() & soon;
    }

    #[cold]
    pub(super) fn finish_duty(&mut self, id: CandidateId, run: &Run, outcome: Outcome, report: Option<Report>) {
        let time = (self.now.saturating_sub(run.began) + run.excused) as f64 / self.candidates[id].units as f64;
        match run.duty {
            Some(Duty::Check(check)) => self.verifier.checked(self.now, check, report, time),
            Some(Duty::Keep { shape, why }) if outcome == Outcome::Done => {
                self.verifier.kept(self.now, (id, shape, why), report, self.availability());
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn has_to_verify(&self) -> bool {
        self.verifier.has_work(self.healthy()) || !self.held.is_empty() || self.barred != self.verifier.barred()
    }

    /// Comes before waiting requests start, so that a check gets a slot.
    #[inline(never)]
    pub(super) fn verify(&mut self, actions: &mut Actions) {
        self.verifier.plan(self.now, self.availability(), self.is_awaiting_reference());
        while let Some(notice) = self.verifier.next_notice() {
            let action = match notice {
                Notice::LeftOut { candidate, reference } => Action::LeaveOut { candidate, reference },
                Notice::Readmitted { candidate } => Action::TakeBack { candidate },
            };
            actions.push((self.id, action));
        }
        if std::mem::replace(&mut self.barred, self.verifier.barred()) != self.barred {
            self.reroute(CandidateSet::EMPTY);
        }
        // A model that is closing still has to verify a candidate that its last requests are waiting for.
        if !self.is_retired && (!self.is_closing || self.has_waiting()) {
            self.start_checks(actions);
        }
        // Otherwise it is the requests that keep the probes going, so an idle model does nothing.
        if self.has_waiting() {
            self.wake_at = self.wake_at.min(self.verifier.next_probe(self.now, self.healthy()).unwrap_or(NEVER));
        }
        self.hold_unverified();
    }

    /// For a caller that pauses, as a camera does, one check starts as each pause begins.
    fn start_checks(&mut self, actions: &mut Actions) {
        let mut is_pause = self.load.requests == 0 && self.load_changed_at == self.now;
        let moment = match self.load.requests {
            0 if self.load_changed_at + RESTED_FOR <= self.now => Moment::Convenient,
            1.. if self.load_changed_at + BUSY_FOR <= self.now => Moment::Convenient,
            requests if requests > 1 || self.has_waiting() => Moment::Crowded,
            _ => Moment::Awkward,
        };
        for id in self.verifier.awaited(Moment::Convenient).iter() {
            if (self.asleep & self.coming).has(id) {
                self.wake(id, Tuning::default(), None, actions);
            }
            let has_slot = self.healthy().has(id) && !self.candidates[id].free_slots.is_empty();
            let may_start = has_slot && !(self.reserved | self.neighbours.not_to_check).has(id);
            if may_start && (self.verifier.awaited(moment).has(id) || std::mem::take(&mut is_pause)) {
                let check = self.verifier.start(self.now, Some(id)).expect("it is awaited");
                let run = self.issue(id, None, Cargo { size: self.mix.mean(|size| size), requests: 0 });
                self.candidates[id].runs.last_mut().expect("it was just issued").duty = Some(Duty::Check(check));
                actions.push((self.id, Action::Check { run, check }));
            }
        }
        actions.extend(self.verifier.start(self.now, None).map(|check| (self.id, Action::Consult { check })));
    }
}
