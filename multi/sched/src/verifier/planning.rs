//! Which answers to keep, and which checks to make.

use super::budget::{self, Account, Urgency};
use super::dispute::Question;
use super::{Check, FIRST_BACK_OFF, Kept, Purpose, Record, Verifier};
use crate::answer::Duty;
use crate::devices::{Availability, Devices};
use crate::time::Clock;
use crate::view::View;
use crate::{Action, CandidateId, CandidateSet, CheckId, Keep, Nanos, Report, SECOND};

/// A standby is not compiled for an audit until the model has been at work for this long, so a short program never is.
const WAKES_AFTER: Nanos = 2 * SECOND;
/// Enough for each length of a sentence. A shape that is forgotten costs only one more audit.
const SHAPES_REMEMBERED: usize = 256;
/// The wait for another answer to match stops doubling at about ten minutes.
const MOST_DOUBLINGS: u32 = 16;

/// Which checks may start, since some should keep out of the way of real requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Moment {
    /// Only those that may stop wrong answers.
    Awkward,
    /// More candidates would be of use, so their admissions too.
    Crowded,
    Convenient,
}

impl Check {
    fn needs(&self) -> Moment {
        match self.purpose {
            Purpose::Audit { is_routine: false } | Purpose::Evidence(..) => Moment::Awkward,
            Purpose::Admission | Purpose::Probe => Moment::Crowded,
            Purpose::Audit { is_routine: true } | Purpose::Replay => Moment::Convenient,
        }
    }
}

impl Record {
    fn knows(&self, shape: u64) -> bool {
        self.shapes.get(shape as usize % SHAPES_REMEMBERED) == Some(&Some(shape))
    }

    pub(super) fn note_shape(&mut self, shape: u64) {
        self.shapes.resize(SHAPES_REMEMBERED, None);
        self.shapes[shape as usize % SHAPES_REMEMBERED] = Some(shape);
    }
}

impl Verifier {
    /// What a real run that is starting should do for the verifier, if anything. `shape` is its first request's.
    pub(crate) fn duty_for(&mut self, view: View, candidate: CandidateId, shape: u64) -> Option<Duty> {
        let is_compared = self.trust.compared.has(candidate);
        let why = is_compared.then(|| {
            self.reason_to_keep(view.now, candidate, shape, 1.0 / view.rate(candidate), *view.availability())
        })??;
        Some(Duty::Keep { shape, why })
    }

    /// `time` is how long a request keeps the candidate busy.
    fn reason_to_keep(
        &mut self,
        now: Nanos,
        candidate: CandidateId,
        shape: u64,
        time: f64,
        candidates: Availability,
    ) -> Option<Keep> {
        self.began.get_or_insert(now);
        if self.reference_due.is_some_and(|time| time <= now) && self.cleared().has(candidate) {
            let is_proof = candidates.working.iter().any(|id| self.is_being_proved(id, candidates));
            return Some(if is_proof { Keep::ForProof } else { Keep::AsReference });
        }
        let next = now + budget::rest_after(time);
        let is_due = *self.records[candidate].audit_at.get_or_insert(next) <= now;
        if is_due {
            self.records[candidate].audit_at = Some(next);
        } else if self.records[candidate].knows(shape) {
            return None;
        }
        let has_auditor = self.auditor(now, candidate, self.is_routine(candidate, shape), candidates).is_some();
        // A candidate that is left out is probed with recent answers, and judged by their usual size.
        (has_auditor || is_due && (self.may_replay(candidate) || !(self.left_out() & candidates.working).is_empty()))
            .then_some(Keep::ForAudit)
    }

    /// Takes in a real run that has succeeded, and was to keep its answer. There is no report if it could not.
    pub(super) fn kept(
        &mut self,
        now: Nanos,
        (candidate, shape, why): (CandidateId, u64, Keep),
        report: Option<Report>,
        candidates: Availability,
    ) {
        let kept = report.map(|Report { answer, is_blank, request, .. }| Kept {
            by: candidate,
            shape,
            answer,
            is_blank,
            request,
        });
        if self.left_out().has(candidate) {
            return;
        }
        let is_of_use = |kept: &&Kept| (!kept.is_blank || why == Keep::ForProof) && self.cleared().has(candidate);
        if let Some(kept) = kept.as_ref().filter(is_of_use) {
            self.records[candidate].latest = Some(kept.clone());
        }
        match why {
            Keep::ForAudit => self.audit(now, candidate, self.is_routine(candidate, shape), kept, candidates),
            _ if self.reference_due.take().is_some() => self.took_reference(now, kept, candidates),
            _ => {}
        }
    }

    fn took_reference(&mut self, now: Nanos, kept: Option<Kept>, candidates: Availability) {
        self.reference_not_before = now + (FIRST_BACK_OFF << self.references_in_vain.min(MOST_DOUBLINGS));
        self.references_in_vain += 1;
        self.count_repeats(now, kept.as_ref(), candidates);
        let Some(kept) = kept else { return self.reference_due = Some(self.reference_not_before) };
        // The candidate that an unverified one must match may get no real requests. Its audit then gives it an answer.
        for candidate in (self.unverified() & candidates.working).iter() {
            let references = self.trust.references(candidate, candidates);
            let idle = (references & (candidates.working | candidates.coming)) - self.being_checked();
            let is_needed = !references.has(kept.by) && self.is_news_to(candidate, &kept, candidates);
            if let Some(reference) = idle.first().filter(|_| is_needed) {
                self.order(Some(reference), Purpose::Audit { is_routine: false }, vec![kept.clone()]);
            }
        }
    }

    fn is_routine(&self, candidate: CandidateId, shape: u64) -> bool {
        let record = &self.records[candidate];
        // One that is remembered from an earlier process, or that has nobody to match yet, has seen no shape.
        (record.knows(shape) || record.shapes.is_empty() && self.cleared().has(candidate)) && record.doubts == 0
    }

    fn audit(
        &mut self,
        now: Nanos,
        candidate: CandidateId,
        is_routine: bool,
        kept: Option<Kept>,
        candidates: Availability,
    ) {
        let own_account = Account::Hardware(self.trust.hardware(candidate));
        if let Some((auditor, kept)) = self.auditor(now, candidate, is_routine, candidates).zip(kept) {
            self.records[candidate].note_shape(kept.shape);
            self.order(Some(auditor), Purpose::Audit { is_routine }, vec![kept]);
            self.checks.last_mut().expect("it was just ordered").compiling_since =
                (!candidates.working.has(auditor)).then_some(now);
        } else if self.may_replay(candidate) && self.budget.allows(now, own_account, Urgency::Low) {
            self.order(Some(candidate), Purpose::Replay, Vec::from_iter(self.records[candidate].precedent.clone()));
        }
    }

    /// A trusted candidate of another version that has time to run one of this one's requests.
    fn auditor(
        &self,
        now: Nanos,
        candidate: CandidateId,
        is_routine: bool,
        candidates: Availability,
    ) -> Option<CandidateId> {
        let others = (self.cleared() & self.trust.compared) - self.trust.same_version(candidate);
        // Only the engine that allows it the least difference is worth compiling again.
        let references = self.trust.references(candidate, candidates) & self.trust.earlier(candidate);
        let mates = references.iter().filter(|&other| self.trust.hardware(other) == self.trust.hardware(candidate));
        let strictest = if self.trust.has_tolerance { references } else { mates.collect() };
        let may_wake = self.began.is_some_and(|began| began + WAKES_AFTER <= now)
            && self.budget.allows(now, Account::Compiling, if is_routine { Urgency::Low } else { Urgency::NewShape });
        let asleep = if may_wake { (strictest & candidates.coming).only_first() } else { CandidateSet::EMPTY };
        let awake = if self.trust.has_tolerance && !strictest.is_empty() { strictest } else { others };
        let auditors = ((awake & candidates.working) | asleep).prefer(strictest).prefer(candidates.working);
        let urgency = if is_routine { Urgency::Routine } else { Urgency::NewShape };
        let has_time =
            |&other: &CandidateId| self.budget.allows(now, self.account(now, Some(other), is_routine), urgency);
        // Each begins its search after itself, so that they do not all ask the first.
        let in_turn = |other: &CandidateId| (*other < candidate, *other);
        let auditor = (auditors - self.being_checked()).iter().filter(has_time).min_by_key(in_turn);
        auditor.filter(|_| !self.in_dispute().has(candidate))
    }

    fn may_replay(&self, candidate: CandidateId) -> bool {
        !self.is_random() && self.records[candidate].precedent.is_some() && !self.being_checked().has(candidate)
    }

    /// Orders the checks that are due, and sees to it that some candidate is cleared. Returns who has been left out, and
    /// who has been taken back.
    pub(crate) fn plan(&mut self, now: Nanos, devices: &Devices) -> Vec<Action> {
        let untrusted = devices.availability().working - self.trust.trusted();
        if !untrusted.is_empty() || !self.checks.is_empty() || !self.disputes.is_empty() {
            self.plan_checks(now, devices);
        }
        std::mem::take(&mut self.notices)
    }

    fn plan_checks(&mut self, now: Nanos, devices: &Devices) {
        let candidates = *devices.availability();
        let is_awaiting_reference = self.is_awaiting_reference(devices);
        let is_stuck = |check: &&Check| {
            // A dispute cannot wait for a run that may never end.
            let is_patient = !matches!(check.purpose, Purpose::Evidence(..));
            let later = if !check.has_started {
                candidates.coming
            } else if is_patient {
                candidates.open
            } else {
                CandidateSet::EMPTY
            };
            check.candidate.is_some_and(|candidate| !(candidates.working | later).has(candidate))
        };
        while let Some(check) = self.checks.iter().find(is_stuck) {
            self.checked(now, check.id, None, 0.0);
        }
        self.settle_disputes(now, candidates);
        self.trust.fill_vacancy(candidates, CandidateSet::ALL);
        self.plan_admissions(candidates);
        self.plan_probes(now, candidates);
        let soon = if is_awaiting_reference { CandidateSet::ALL } else { self.being_checked() };
        self.trust.fill_vacancy(candidates, soon & self.unverified() & candidates.working);
    }

    /// The newest answer that a candidate could be compared with, but for one that it has already failed with.
    fn reference_for(&self, candidate: CandidateId, candidates: Availability) -> Option<Kept> {
        let failed_with = &self.records[candidate].failed_with;
        let answers =
            self.trust.references(candidate, candidates).iter().filter_map(|id| self.records[id].latest.as_ref());
        let newest = answers.max_by_key(|kept| (self.trust.trusted().has(kept.by), kept.answer.serial()));
        let is_of_use =
            |kept: &&Kept| failed_with.as_ref() != Some(&kept.answer) && self.is_news_to(candidate, kept, candidates);
        newest.filter(is_of_use).cloned()
    }

    fn plan_admissions(&mut self, candidates: Availability) {
        let mut lacks_reference = self.cleared().iter().all(|id| self.records[id].latest.is_none());
        for candidate in ((self.unverified() & candidates.working) - self.being_checked()).iter() {
            match self.reference_for(candidate, candidates) {
                Some(reference) => self.order(Some(candidate), Purpose::Admission, vec![reference]),
                None => lacks_reference |= !self.trust.references(candidate, candidates).is_empty(),
            }
        }
        self.reference_due = lacks_reference.then_some(self.reference_not_before);
    }

    fn plan_probes(&mut self, now: Nanos, candidates: Availability) {
        for candidate in ((self.left_out() & candidates.working) - self.being_checked()).iter() {
            let due = self.records[candidate].probation.as_ref().filter(|probation| probation.probe_at <= now);
            if let Some(right) =
                due.and_then(|it| it.failed.clone().or_else(|| self.reference_for(candidate, candidates)))
            {
                self.order(Some(candidate), Purpose::Probe, vec![right]);
            }
        }
    }

    /// Sets the alarm for the next probe.
    pub(crate) fn await_probes(&self, clock: &mut Clock, devices: &Devices) {
        let left_out = self.left_out() & devices.availability().working;
        for probation in left_out.iter().filter_map(|id| self.records[id].probation.as_ref()) {
            clock.has_come(probation.probe_at);
        }
    }

    /// Orders the check that answers a question of a dispute. Returns whether there is one.
    pub(super) fn ask(&mut self, index: usize, question: Question, candidates: Availability) -> bool {
        let dispute = &self.disputes[index];
        let both = || vec![dispute.senior.clone(), dispute.junior.clone()];
        let (candidate, against) = match question {
            Question::Repeat(side) => (Some(dispute.party(side).by), vec![dispute.party(side).clone()]),
            Question::Replay(side) => {
                let candidate = dispute.party(side).by;
                (
                    Some(candidate),
                    Vec::from_iter(self.records[candidate].precedent.clone().filter(|_| !self.is_random())),
                )
            }
            Question::Processor => (None, both()),
            Question::Peer => {
                let parties = self.trust.same_version(dispute.senior.by) | self.trust.same_version(dispute.junior.by);
                let peers = (self.trust.trusted() & self.trust.compared & candidates.working) - parties;
                peers.first().map_or((None, Vec::new()), |peer| (Some(peer), both()))
            }
        };
        let is_possible = !against.is_empty() && candidate.is_none_or(|candidate| candidates.working.has(candidate));
        if is_possible {
            self.order(candidate, Purpose::Evidence(dispute.junior.by, question), against);
        }
        is_possible
    }

    /// The candidates that have a check which may start at such a moment.
    pub(super) fn awaited(&self, moment: Moment) -> CandidateSet {
        let due = self.checks.iter().filter(|check| !check.has_started && check.needs() <= moment);
        due.filter_map(|check| check.candidate).collect()
    }

    /// Starts a candidate's most urgent check, or with `None` the processor's, which makes one at a time.
    pub(super) fn start(&mut self, now: Nanos, candidate: Option<CandidateId>, is_in_pause: bool) -> Option<CheckId> {
        let mut own = self.checks.iter_mut().filter(|check| check.candidate == candidate);
        let check = match candidate {
            Some(_) => own.filter(|check| !check.has_started).min_by_key(|check| check.needs()),
            None => own.next().filter(|check| !check.has_started),
        }?;
        (check.has_started, check.is_in_pause) = (true, is_in_pause);
        check.compiling_since.inspect(|since| self.budget.charge(now, Account::Compiling, (now - since) as f64));
        Some(check.id)
    }
}
