//! Decides whose answers may be delivered.
//!
//! ```text
//!               it matches a trusted candidate
//! unverified ─────────────────────────────────▶ trusted ◀─┐ audits: now and then, another candidate
//!     │                                          │  ▲  └──┘ runs one of its real requests too
//!     │ it differs, and loses the dispute        │  │
//!     └─────────────────▶ left out ◀─────────────┘  │
//!                             └─────────────────────┘ it passes its probes
//! ```
//!
//! All of that is made of one step. A real run *keeps* a copy of its request and its answer. In a *check*, a candidate
//! runs a kept request, and its answer is compared with the kept one. The verifier never sees a tensor: it holds each
//! [`Answer`] as a handle, and is told how two of them compare.
//!
//! | module | its job |
//! |---|---|
//! | `trust` | who is trusted, and whose word counts for whom |
//! | `planning` | which answers to keep, and which checks to make |
//! | `runs` | which runs work for the verifier, and when a check may start |
//! | `judging` | what follows from the result of a check |
//! | `proof` | on which requests an approximation has to match |
//! | `dispute` | which of two candidates that differ is wrong |
//! | `budget` | how much time audits may take |

mod budget;
mod dispute;
mod judging;
mod planning;
mod proof;
mod runs;
mod trust;

use crate::candidates::Candidates;
use crate::{Action, Answer, CandidateId, CandidateSet, CheckId, MILLISECOND, Nanos, SECOND, Showing, Verdict};
use budget::{Account, Budget};
use dispute::{Dispute, Question};
use proof::Proof;
use trust::Trust;

/// What could not be done is tried again after this long, and after twice as long each time.
const FIRST_BACK_OFF: Nanos = 10 * MILLISECOND;

/// A request, and one candidate's answer to it.
#[derive(Clone, Debug)]
struct Kept {
    by: CandidateId,
    shape: u64,
    answer: Answer,
    /// It says too little for an unverified candidate to be admitted on.
    is_blank: bool,
    /// As in [`Report`](crate::Report).
    request: Option<crate::RealRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Purpose {
    /// An unverified candidate runs a trusted one's request.
    Admission,
    /// A trusted candidate, or the processor, runs another's request. A routine audit is in no hurry.
    Audit { is_routine: bool },
    /// A candidate runs its precedent, since no other has time for an audit.
    Replay,
    /// A candidate that is left out tries again.
    Probe,
    /// For the dispute in which this candidate is the junior party.
    Evidence(CandidateId, Question),
}

#[derive(Debug)]
struct Check {
    id: CheckId,
    /// `None` for the processor, which need not be a candidate.
    candidate: Option<CandidateId>,
    purpose: Purpose,
    /// It runs their request, and is compared with each.
    against: Vec<Kept>,
    /// Since when it has been waiting for its candidate to be compiled.
    compiling_since: Option<Nanos>,
    has_started: bool,
    /// It started as a pause between two requests began.
    is_in_pause: bool,
}

/// A candidate's way back, after it has been left out.
#[derive(Debug)]
struct Probation {
    /// The right answer to the request that it got wrong. Without one, it is probed with recent requests.
    failed: Option<Kept>,
    lost_to: Option<CandidateId>,
    passes: u32,
    probe_at: Nanos,
}

/// What is known of one candidate.
#[derive(Debug, Default)]
struct Record {
    /// Its newest answer that is worth matching.
    latest: Option<Kept>,
    /// Its first answer that another candidate agreed with. An engine on the processor does not wear out, and has none.
    precedent: Option<Kept>,
    /// While it is unverified: its matches, the checks that it could not make, and the last answer that settled nothing.
    matches: u32,
    failures: u32,
    failed_with: Option<Answer>,
    proof: Proof,
    /// When to keep one of its answers for an audit. It is `None` until it has had a request.
    audit_at: Option<Nanos>,
    /// Some of the shapes that it has been checked on, each in the place that its hash picks.
    shapes: Vec<Option<u64>>,
    /// By how many its doubtful comparisons have outnumbered its matches, of late.
    doubts: u32,
    /// How often it has been left out.
    strikes: u32,
    probation: Option<Probation>,
    difference: Option<f64>,
}

#[derive(Debug)]
pub(crate) struct Verifier {
    trust: Trust,
    records: Vec<Record>,
    checks: Vec<Check>,
    checks_made: u64,
    disputes: Vec<Dispute>,
    budget: Budget,
    /// When a real run should next keep its answer for unverified candidates to match, if any has use for one.
    reference_due: Option<Nanos>,
    /// That is put off for longer each time that such an answer has admitted nobody.
    reference_not_before: Nanos,
    references_in_vain: u32,
    /// When the model first ran a request.
    began: Option<Nanos>,
    /// Whether any two candidates have given the same answer.
    has_agreed: bool,
    /// For a random model, by how much two runs have been seen to differ.
    noise: f64,
    /// How many different requests the application is sending, while it is tuning.
    samples: Option<usize>,
    /// What the application is to be told.
    notices: Vec<Action>,
}

impl Verifier {
    pub(crate) fn new(candidates: &Candidates) -> Self {
        let trust = Trust::new(candidates);
        Self {
            reference_due: (!trust.compared.is_empty()).then_some(0),
            trust,
            records: candidates.all().iter().map(|_| Record::default()).collect(),
            checks: Vec::new(),
            checks_made: 0,
            disputes: Vec::new(),
            budget: Budget::default(),
            reference_not_before: 0,
            references_in_vain: 0,
            began: None,
            has_agreed: false,
            noise: 0.0,
            samples: None,
            notices: Vec::new(),
        }
    }

    /// The candidates whose answers may be delivered.
    fn cleared(&self) -> CandidateSet {
        self.trust.cleared()
    }

    /// The candidates that get only what no cleared candidate can take.
    fn unverified(&self) -> CandidateSet {
        self.trust.unverified()
    }

    fn left_out(&self) -> CandidateSet {
        self.trust.left_out()
    }

    fn in_dispute(&self) -> CandidateSet {
        self.disputes.iter().flat_map(|dispute| [dispute.senior.by, dispute.junior.by]).collect()
    }

    /// The candidates that have a check to make, or are in a dispute. Requests wait for an unverified one among them.
    fn being_checked(&self) -> CandidateSet {
        self.checks.iter().filter_map(|check| check.candidate).collect::<CandidateSet>() | self.in_dispute()
    }

    /// The largest difference that the checks of a primary's version have found. A random model's says nothing.
    pub(crate) fn difference(&self, primary: CandidateId) -> Option<f64> {
        self.records[primary].difference.filter(|_| !self.is_random() || self.left_out().has(primary))
    }

    /// Whether it differs, or has yet to show that it is within a tolerance.
    pub(crate) fn verdict(&self, id: CandidateId) -> Option<Verdict> {
        let is_undecided = self.trust.has_tolerance && self.unverified().has(id);
        if self.left_out().has(id) { Some(Verdict::Differs) } else { is_undecided.then_some(Verdict::Undecided) }
    }

    /// Whether the model has been found to give other answers from run to run.
    pub(crate) fn is_random(&self) -> bool {
        self.noise > 0.0
    }

    /// The kept answers that a check is to be compared with.
    pub(crate) fn answers_for(&self, id: CheckId) -> Vec<Answer> {
        let check = self.checks.iter().find(|check| check.id == id);
        check.iter().flat_map(|check| &check.against).map(|kept| kept.answer.clone()).collect()
    }

    /// Takes an earlier process's word on the winner of a race, and on each primary. Audits go on as for any other.
    pub(crate) fn recall(&mut self, winner: CandidateId, showings: &[(CandidateId, Showing)]) {
        // Other hardware may have gone wrong since. The processor's first engine is trusted as a third anyway.
        let config = *self.trust.config(winner);
        let matched = config.competitors.only_first() | CandidateSet::only(winner);
        // So is the first of the list, and to verify its approximation again would mean compiling it.
        let is_of_first = config.version > 0 && config.competitors.has(CandidateId::new(0));
        matched.iter().filter(|_| config.is_processor || is_of_first).for_each(|id| self.trust.trust(id));
        for &(primary, Showing { verdict, difference, .. }) in showings {
            self.records[primary].difference = difference;
            if verdict == Some(Verdict::Differs) {
                self.trust.leave_out(self.trust.same_version(primary));
                self.records[primary].probation =
                    Some(Probation { failed: None, lost_to: None, passes: 0, probe_at: 0 });
            }
        }
    }

    /// A candidate has been released to save memory, and its answer may be large too.
    pub(crate) fn release(&mut self, candidate: CandidateId) {
        let record = &mut self.records[candidate];
        (record.latest, record.failed_with, record.failures) = (None, None, 0);
    }

    /// An extra is being compiled again, for other traffic, so nothing that is known of it holds.
    pub(crate) fn forget(&mut self, candidate: CandidateId) {
        let only = CandidateSet::only(candidate) & self.trust.compared;
        self.drop_checks_of(only);
        self.trust.reset(only);
        self.records[candidate] = Record::default();
    }

    /// Drops the checks and the disputes that these candidates have a part in.
    fn drop_checks_of(&mut self, candidates: CandidateSet) {
        self.disputes.retain(|dispute| !candidates.has(dispute.senior.by) && !candidates.has(dispute.junior.by));
        self.checks.retain(|check| {
            let is_moot = matches!(check.purpose, Purpose::Evidence(junior, _)
                if self.disputes.iter().all(|dispute| dispute.junior.by != junior));
            let mut parties = check.candidate.into_iter().chain(check.against.iter().map(|kept| kept.by));
            !is_moot && !parties.any(|candidate| candidates.has(candidate))
        });
    }

    /// `None` is the processor.
    fn account(&self, now: Nanos, auditor: Option<CandidateId>, is_routine: bool) -> Account {
        match auditor {
            None => Account::Compiling,
            // Its requests keep moving the time of its next audit ahead.
            Some(id) if is_routine && self.records[id].audit_at.is_none_or(|time| time + SECOND < now) => Account::Idle,
            Some(id) => Account::Hardware(self.trust.hardware(id)),
        }
    }

    fn order(&mut self, candidate: Option<CandidateId>, purpose: Purpose, against: Vec<Kept>) {
        self.checks_made += 1;
        self.checks.push(Check {
            id: CheckId(self.checks_made),
            candidate,
            purpose,
            against,
            compiling_since: None,
            has_started: false,
            is_in_pause: false,
        });
    }
}
