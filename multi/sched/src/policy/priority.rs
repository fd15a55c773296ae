//! The first device in the list that has room, as OpenVINO's MULTI chooses.

use super::Backlog;
use crate::member::Member;
use crate::{MemberId, MemberSet};

pub(super) fn first(members: &[Member], among: MemberSet) -> Option<MemberId> {
    among.iter().min_by_key(|&member| members[member].rank)
}

/// The first domain with a slot to spare, or else the one that is least overbooked.
pub(super) fn lend(members: &[Member], candidates: MemberSet, backlog: Backlog) -> MemberId {
    let rounds_ahead = |member: &Member| {
        let mates = (member.memory_mates & candidates).iter().map(|mate| &members[mate]);
        let (runs, slots) = mates.fold((0, 0), |(runs, slots), mate| (runs + mate.runs.len(), slots + mate.slots()));
        (runs + backlog(member)) / slots.max(1)
    };
    candidates.iter().min_by_key(|&member| (rounds_ahead(&members[member]), members[member].rank)).unwrap_or_default()
}
