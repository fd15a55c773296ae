//! The first device in the list that has room, as OpenVINO's MULTI chooses.

use super::Backlog;
use crate::candidate::Candidate;
use crate::{CandidateId, CandidateSet};

pub(super) fn first(candidates: &[Candidate], among: CandidateSet) -> Option<CandidateId> {
    among.iter().min_by_key(|&candidate| candidates[candidate].rank)
}

/// The first domain with a slot to spare, or else the one that is least overbooked.
pub(super) fn lend(candidates: &[Candidate], choices: CandidateSet, backlog: Backlog) -> CandidateId {
    let rounds_ahead = |candidate: &Candidate| {
        let mates = (candidate.memory_mates & choices).iter().map(|mate| &candidates[mate]);
        let (runs, slots) = mates.fold((0, 0), |(runs, slots), mate| (runs + mate.runs.len(), slots + mate.slots()));
        (runs + backlog(candidate)) / slots.max(1)
    };
    choices
        .iter()
        .min_by_key(|&candidate| (rounds_ahead(&candidates[candidate]), candidates[candidate].rank))
        .unwrap_or_default()
}
