//! A request that has the machine to itself. What counts then is a device's time alone, which scratch requests cannot
//! show, since they always run beside real ones.

use super::plan::Speeds;
use crate::candidate::Candidate;
use crate::{CandidateId, CandidateSet};

/// A device is given a real request to show its time alone only if it might be fastest, is at worst this much slower,
/// and this many lone requests have passed since the last such try.
const WORST_CASE: f64 = 3.0;
const REQUESTS_BETWEEN_TRIES: u32 = 20;
/// After this many tries in a row, they thin out to stay clear of the 99th percentile.
const PROMPT_TRIES: u32 = 8;
const REQUESTS_BETWEEN_LATE_TRIES: u32 = 500;

#[derive(Debug, Default)]
pub(super) struct Lone {
    /// The devices that it last compared.
    compared: CandidateSet,
    fastest: Option<CandidateId>,
    challenger: Option<CandidateId>,
    since_try: u32,
    tries: u32,
}

impl Lone {
    pub(super) fn review(&mut self, speeds: &Speeds) {
        let alone = |candidate: CandidateId| {
            let mut time = speeds.contention.predict(speeds.candidates, candidate, CandidateSet::EMPTY);
            time.service /= speeds.candidates[candidate].economy;
            (candidate, time)
        };
        // The holder keeps its place against a rival that is faster only by noise.
        let handicap = |candidate| if Some(candidate) == self.fastest { 1.0 } else { 1.01 };
        let times =
            speeds.usable.iter().map(alone).map(|(candidate, time)| (candidate, time.service * handicap(candidate)));
        let Some((fastest, best)) = times.min_by(|a, b| a.1.total_cmp(&b.1)) else { return };
        let rivals = (speeds.usable - CandidateSet::only(fastest)).iter().map(alone);
        let hopes = rivals.filter(|(_, time)| time.service < WORST_CASE * best);
        let hopes = hopes.map(|(candidate, time)| (candidate, time.service / (1.0 + 2.5 * time.doubt)));
        let challenger = hopes.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, hope)| *hope < 0.97 * best);
        self.compared = speeds.usable;
        self.fastest = Some(fastest);
        self.challenger = challenger.map(|(candidate, _)| candidate);
    }

    /// One of `free`, if nothing else is running.
    pub(super) fn pick(
        &mut self,
        candidates: &[Candidate],
        free: CandidateSet,
        busy: CandidateSet,
    ) -> Option<CandidateId> {
        let fastest = self.fastest.filter(|&candidate| (free - busy).has(candidate))?;
        if !(free - self.compared).is_empty() || busy.iter().any(|candidate| candidates[candidate].has_real_work()) {
            return None;
        }
        self.since_try = self.since_try.saturating_add(1);
        let gap = if self.tries < PROMPT_TRIES { REQUESTS_BETWEEN_TRIES } else { REQUESTS_BETWEEN_LATE_TRIES };
        let is_due = self.since_try > gap && busy.is_empty();
        let Some(challenger) = self.challenger.filter(|&candidate| is_due && free.has(candidate)) else {
            return Some(fastest);
        };
        self.since_try = 0;
        self.tries = self.tries.saturating_add(1);
        Some(challenger)
    }
}
