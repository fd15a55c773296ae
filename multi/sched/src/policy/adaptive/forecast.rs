//! Where a request would finish first. Every device here has a known speed.

use super::super::{Backlog, Pick};
use super::plan::Plan;
use crate::member::Member;
use crate::{MILLISECOND, MemberId, MemberSet, Nanos};

/// A request leaves its memory domain only to save this much, and most of its time: a copy is what lending avoids.
const WORTH_A_MOVE: f64 = 250.0 * MILLISECOND as f64;

/// Times this close count as equal, and the order of the list decides, so that noise does not move work between equal devices.
const TIE: f64 = 1.02;

fn soonest(
    members: &[Member],
    among: impl Iterator<Item = MemberId>,
    time: impl Fn(MemberId) -> f64,
) -> Option<(MemberId, f64)> {
    among.map(|member| (member, time(member))).reduce(|best, next| {
        let next_wins =
            if members[next.0].rank < members[best.0].rank { next.1 < best.1 * TIE } else { next.1 * TIE < best.1 };
        if next_wins { next } else { best }
    })
}

/// A free device takes the first request that the others could not finish sooner, so that slow devices get the
/// requests whose results are needed last. If there is none it stays idle, unless it is `eager`.
pub(super) fn pick(
    now: Nanos,
    members: &[Member],
    candidates: MemberSet,
    free: MemberSet,
    busy: MemberSet,
    length: usize,
    Plan { eager, defers, .. }: Plan,
) -> Option<Pick> {
    let free = candidates & free;
    let idle =
        if eager { free.iter().filter(|&member| members[member].has_idle_unit()).collect() } else { MemberSet::EMPTY };
    let among = if defers { free } else { free.prefer(idle) };
    let (member, finish) = soonest(members, among.iter(), |member| members[member].finishes_next_in(now))?;
    // Another free device has just lost to this one, perhaps by a tie, and must not now keep it waiting.
    let others = candidates - MemberSet::only(member);
    let ahead = |other: MemberId| {
        members[other].finishes_within(now, if free.has(other) { finish / TIE / TIE } else { finish })
    };
    let position = others.iter().map(ahead).fold(0, usize::saturating_add);
    (position < length || idle.has(member) || (candidates & busy).is_empty())
        .then_some(Pick { member, position: position.min(length - 1) })
}

/// How long until these devices would finish one more request, after `backlog` others.
fn finish_after(now: Nanos, members: &[Member], group: MemberSet, backlog: usize) -> f64 {
    let members = || group.iter().map(|member| &members[member]);
    let mut early = members().map(|member| member.finishes_next_in(now)).fold(f64::INFINITY, f64::min);
    if backlog == 0 {
        return early;
    }
    let by_itself =
        |member: &Member| member.finishes_next_in(now) + backlog.div_ceil(member.units) as f64 * member.pace(now);
    let mut late = members().map(by_itself).fold(f64::INFINITY, f64::min);
    while late > early * 1.01 {
        let middle = (early + late) / 2.0;
        let finished = members().map(|member| member.finishes_within(now, middle)).fold(0, usize::saturating_add);
        if finished > backlog { late = middle } else { early = middle }
    }
    late
}

/// The devices of the memory domain that is expected to finish a new request first.
pub(super) fn lend(
    now: Nanos,
    members: &[Member],
    candidates: MemberSet,
    backlog: Backlog,
    eager: bool,
) -> Option<MemberSet> {
    let group = |member: MemberId| members[member].memory_mates & candidates;
    let leaders: MemberSet = candidates.iter().filter_map(|member| group(member).iter().next()).collect();
    let has_idle_unit = |&leader: &MemberId| {
        let idle_units =
            group(leader).iter().map(|member| members[member].units.saturating_sub(members[member].runs.len()));
        eager && idle_units.sum::<usize>() > backlog(&members[leader])
    };
    let among = leaders.prefer(leaders.iter().filter(has_idle_unit).collect());
    let finish = |leader: MemberId| finish_after(now, members, group(leader), backlog(&members[leader]));
    soonest(members, among.iter(), finish).map(|(leader, _)| group(leader))
}

pub(in crate::policy) fn rescue(
    now: Nanos,
    members: &[Member],
    home: MemberSet,
    others: MemberSet,
    length: usize,
) -> Option<MemberId> {
    let idle = others.iter().filter(|&member| members[member].has_idle_unit());
    let (member, elsewhere) = soonest(members, idle, |member| members[member].pace(now))?;
    let is_known = !home.is_empty() && home.iter().all(|member| members[member].service.is_known());
    (is_known && finish_after(now, members, home, length - 1) > 4.0 * elsewhere + WORTH_A_MOVE).then_some(member)
}
