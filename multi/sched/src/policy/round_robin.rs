//! Each device in turn, however slow it is.

use crate::member::Member;
use crate::{MemberId, MemberSet};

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
    fn take(&mut self, members: &[Member], candidates: MemberSet, able: MemberSet) -> Option<MemberId> {
        let next = candidates.iter().min_by_key(|&member| (self.last[member], members[member].rank));
        let member = next.filter(|&member| able.has(member))?;
        self.count += 1;
        self.last[member] = self.count;
        Some(member)
    }
}

impl RoundRobin {
    pub(super) fn new(members: usize) -> Self {
        let turns = Turns { last: vec![0; members], count: 0 };
        Self { runs: turns.clone(), leases: turns }
    }

    pub(super) fn pick(&mut self, members: &[Member], candidates: MemberSet, free: MemberSet) -> Option<MemberId> {
        self.runs.take(members, candidates, free)
    }

    pub(super) fn lend(&mut self, members: &[Member], candidates: MemberSet) -> Option<MemberId> {
        self.leases.take(members, candidates, candidates)
    }
}
