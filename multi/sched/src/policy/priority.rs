//! The first device in the list that has room, as OpenVINO's MULTI chooses.

use super::offer::Backlog;
use crate::ids::CandidateId;
use crate::set::CandidateSet;
use crate::view::View;

pub(super) fn first(view: View, among: CandidateSet) -> Option<CandidateId> {
    among.iter().min_by_key(|&id| view.rank(id))
}

/// The first domain with a slot to spare, or else the one that is least overbooked.
pub(super) fn lend(view: View, among: CandidateSet, backlog: Backlog) -> Option<CandidateId> {
    let rounds_ahead = |id: CandidateId| {
        let mates = (view.candidates().same_memory(id) & among).iter().map(|mate| view.slots(mate));
        let (runs, slots) = mates.fold((0, 0), |(runs, slots), mate| (runs + mate.runs().len(), slots + mate.count()));
        (runs + backlog(id)) / slots.max(1)
    };
    among.iter().min_by_key(|&id| (rounds_ahead(id), view.rank(id)))
}
