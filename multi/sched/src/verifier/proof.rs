//! An approximation is nearer on some requests than on others, so it has to match on many before it is trusted. Each
//! must be a real one, and none that calibrated it.

use super::runs::MOST_FAILED_CHECKS;
use super::{Kept, Record, Verifier};
use crate::devices::Availability;
use crate::{CandidateId, Nanos};

/// On so many different requests, unless tuning has given samples. Audits go on from there.
const REQUESTS: usize = 8;
/// The traffic has nothing more to show once it has only repeated itself for so many times that number of requests.
const REPEATS_FOR_EACH: usize = 2;
/// Its first run is cold, and the second tells the race its speed.
const LEAST_MATCHES: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Proof {
    /// The requests that it has matched on.
    matched: Vec<u64>,
    /// The answers since the latest that had anything new for it.
    repeats: usize,
}

impl Verifier {
    /// Has each approximation prove itself anew, on so many samples.
    pub(crate) fn begin_tuning(&mut self, samples: usize) {
        self.samples = Some(samples);
        self.trust.approximations().iter().for_each(|id| self.forget(id));
    }

    pub(crate) fn end_tuning(&mut self) {
        self.samples = None;
    }

    fn requests_needed(&self) -> usize {
        self.samples.unwrap_or(REQUESTS)
    }

    /// Other settings of a version that is trusted need only match that.
    fn needs_proof(&self, id: CandidateId, candidates: Availability) -> bool {
        (self.trust.approximations() & self.unverified()).has(id) && self.trust.siblings(id, candidates).is_empty()
    }

    /// Whether a candidate would get any further by matching this answer.
    pub(super) fn is_news_to(&self, id: CandidateId, kept: &Kept, candidates: Availability) -> bool {
        let Record { proof, matches, .. } = &self.records[id];
        let is_new = |request| *matches < LEAST_MATCHES || !proof.matched.contains(&request);
        !self.needs_proof(id, candidates) || kept.request.is_some_and(is_new)
    }

    /// Takes in an unverified approximation's match with a reference. Returns whether it needs no more.
    pub(super) fn is_proved_by(&mut self, id: CandidateId, request: Option<u64>) -> bool {
        let needed = self.requests_needed();
        let proof = &mut self.records[id].proof;
        let new = request.filter(|request| !proof.matched.contains(request));
        proof.matched.extend(new);
        proof.repeats = 0;
        proof.matched.len() >= needed
    }

    /// Takes in an answer that was kept for unverified candidates to match.
    pub(super) fn count_repeats(&mut self, now: Nanos, kept: Option<&Kept>, candidates: Availability) {
        let most = REPEATS_FOR_EACH * self.requests_needed().max(REQUESTS);
        for id in (candidates.working - self.being_checked()).iter() {
            if !self.needs_proof(id, candidates) || self.records[id].failures >= MOST_FAILED_CHECKS {
                continue;
            }
            (self.references_in_vain, self.reference_not_before) = (0, now);
            let is_repeat = kept.is_none_or(|kept| !self.is_news_to(id, kept, candidates));
            let record = &mut self.records[id];
            record.proof.repeats += usize::from(is_repeat);
            if record.proof.repeats > most && (record.proof.matched.is_empty() || record.doubts > 0) {
                record.failures = MOST_FAILED_CHECKS;
            } else if record.proof.repeats > most {
                self.trust.trust(id);
            }
        }
    }
}
