//! Each device in turn, however slow it is.

use crate::candidate::Candidate;
use crate::{CandidateId, CandidateSet};

#[derive(Debug)]
pub(crate) struct RoundRobin {
    runs: Turns,
    leases: Turns,
}

/// When each device last had its turn.
#[derive(Clone, Debug)]
struct Turns {
    last: Vec<u64>,
    count: u64,
}

impl Turns {
    fn take(&mut self, candidates: &[Candidate], choices: CandidateSet, able: CandidateSet) -> Option<CandidateId> {
        let next = choices.iter().min_by_key(|&candidate| (self.last[candidate], candidates[candidate].rank));
        let candidate = next.filter(|&candidate| able.has(candidate))?;
        self.count += 1;
        self.last[candidate] = self.count;
        Some(candidate)
    }
}

impl RoundRobin {
    pub(super) fn new(candidates: usize) -> Self {
        let turns = Turns { last: vec![0; candidates], count: 0 };
        Self { runs: turns.clone(), leases: turns }
    }

    pub(super) fn pick(
        &mut self,
        candidates: &[Candidate],
        choices: CandidateSet,
        free: CandidateSet,
    ) -> Option<CandidateId> {
        self.runs.take(candidates, choices, free)
    }

    pub(super) fn lend(&mut self, candidates: &[Candidate], choices: CandidateSet) -> Option<CandidateId> {
        self.leases.take(candidates, choices, choices)
    }
}
