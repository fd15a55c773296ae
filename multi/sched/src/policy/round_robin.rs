//! Each device in turn, however slow it is.

use super::offer::Offer;
use crate::ids::CandidateId;
use crate::set::CandidateSet;
use crate::view::View;

#[derive(Debug)]
pub(super) struct RoundRobin {
    runs: Turns,
    leases: Turns,
}

/// When each candidate last had its turn.
#[derive(Clone, Debug)]
struct Turns {
    last: Vec<u64>,
    count: u64,
}

impl Turns {
    fn take(&mut self, view: View, among: CandidateSet, free: CandidateSet) -> Option<CandidateId> {
        let next = among.iter().min_by_key(|&id| (self.last[id], view.rank(id))).filter(|&id| free.has(id))?;
        self.count += 1;
        self.last[next] = self.count;
        Some(next)
    }
}

impl RoundRobin {
    pub(super) fn new(candidates: usize) -> Self {
        let turns = Turns { last: vec![0; candidates], count: 0 };
        Self { runs: turns.clone(), leases: turns }
    }

    pub(super) fn pick(&mut self, view: View, offer: Offer) -> Option<CandidateId> {
        self.runs.take(view, offer.suited, offer.free)
    }

    pub(super) fn lend(&mut self, view: View, among: CandidateSet) -> Option<CandidateId> {
        self.leases.take(view, among, among)
    }
}
