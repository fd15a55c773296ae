//! Where a request would finish first. Every device here has a known speed.

use super::super::{Backlog, Offer, Pick, Sizes};
use super::plan::Plan;
use crate::member::Member;
use crate::{MAX_MEMBERS, MILLISECOND, MemberId, MemberSet, Nanos};

/// A request leaves its memory domain only to save this much, and most of its time: a copy is what lending avoids.
pub(crate) const WORTH_A_MOVE: f64 = 250.0 * MILLISECOND as f64;

/// Times this close count as equal, and the order of the list decides, so that noise does not move work between equal devices.
pub(super) const TIE: f64 = 1.02;

/// A device gets to try a size that is new to it if that would at worst lose this many times the best device's time,
/// or this share of all the time for which the model has been at work.
const WORTH_TRYING_A_SIZE: f64 = 3.0;
const TRYING_BUDGET: f64 = 0.02;
/// In typical requests.
const LARGEST_FOR_EAGER: f64 = 2.0;
/// Under [`Plan::fills_slots`], how many times as late a request may end for taking a slot now.
const FILLS_UP_TO: f64 = 3.0;
/// Beyond so many waiting requests, all are taken to be typical, so that a decision stays cheap.
const LOOKED_AT: usize = 64;

pub(super) fn soonest(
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
    Offer { candidates, free, busy, .. }: Offer,
    length: usize,
    Plan { eager, defers, fills_slots, .. }: Plan,
) -> Option<Pick> {
    let free = candidates & free;
    let idle =
        if eager { free.iter().filter(|&member| members[member].has_idle_unit()).collect() } else { MemberSet::EMPTY };
    let among = if defers { free } else { free.prefer(idle) };
    let (member, finish) = soonest(members, among.iter(), |member| members[member].finishes_next_in(now))?;
    let finish = if fills_slots { finish / FILLS_UP_TO } else { finish };
    // Another free device has just lost to this one, perhaps by a tie, and must not now keep it waiting.
    let others = candidates - MemberSet::only(member);
    let ahead = |other: MemberId| {
        members[other].finishes_within(now, if free.has(other) { finish / TIE / TIE } else { finish })
    };
    let position = others.iter().map(ahead).fold(0, usize::saturating_add);
    (position < length || idle.has(member) || (candidates & busy).is_empty())
        .then_some(Pick::one(member, position.min(length - 1)))
}

/// The same where sizes vary: each request in turn is promised to the device that would finish it first, until one of
/// those is free.
pub(super) fn pick_by_size(
    now: Nanos,
    members: &[Member],
    Offer { candidates, free, .. }: Offer,
    length: usize,
    sizes: Sizes,
    Plan { eager, .. }: Plan,
) -> Option<Pick> {
    let mut ready_in = [0.0; MAX_MEMBERS];
    candidates.iter().for_each(|member| ready_in[member.index()] = members[member].ready_in(now));
    let time = |member: MemberId, position| members[member].pace_for(now, sizes(position));
    let looked_at = length.min(LOOKED_AT);
    let total_rate: f64 = candidates.iter().map(|member| members[member].rate()).sum();
    let budget = TRYING_BUDGET * candidates.iter().map(|it| members[it].busy_time(now)).max().unwrap_or(0) as f64;
    let mut times = [0.0; MAX_MEMBERS];
    for position in 0..looked_at {
        candidates.iter().for_each(|it| times[it.index()] = time(it, position));
        let best = candidates.iter().map(|it| times[it.index()]).fold(f64::INFINITY, f64::min);
        for it in candidates.iter() {
            if times[it.index()] - best < (WORTH_TRYING_A_SIZE * best).max(budget) {
                times[it.index()] = members[it].hope_for(now, sizes(position));
            }
        }
        let delay = |it: MemberId| {
            // A device that is comparatively bad at this size holds up all those behind it.
            let to_others = (length - position - 1) as f64 * times[it.index()] / members[it].usual() / total_rate;
            // Between equals, the free one wins.
            (ready_in[it.index()] + times[it.index()] + to_others) / if free.has(it) { TIE * TIE } else { 1.0 }
        };
        let (member, _) = soonest(members, candidates.iter(), delay)?;
        if free.has(member) {
            return Some(Pick::one(member, position));
        }
        ready_in[member.index()] += times[member.index()] / members[member].units as f64;
    }
    let smallest = (0..looked_at).rev().min_by(|&a, &b| sizes(a).total_cmp(&sizes(b)))?;
    let position = if length > looked_at { length - 1 } else { smallest };
    let (member, finish) =
        soonest(members, (candidates & free).iter(), |it| ready_in[it.index()] + time(it, position))?;
    let rate: f64 = (candidates - free).iter().map(|other| members[other].rate()).sum();
    let horizon = (candidates - free).iter().map(|other| ready_in[other.index()]).fold(f64::INFINITY, f64::min);
    let is_sooner = length > looked_at && finish < horizon + (length - looked_at) as f64 / rate;
    // A short trial of eagerness may never have met a large request, which would stall a caller for far longer.
    let is_small = time(member, position) <= LARGEST_FOR_EAGER * members[member].pace(now) / members[member].economy;
    (is_sooner || eager && is_small && members[member].has_idle_unit()).then_some(Pick::one(member, position))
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

/// The same for a request of this size.
fn finish_of(now: Nanos, members: &[Member], group: MemberSet, backlog: usize, size: f64) -> f64 {
    let extra = group.iter().map(|member| members[member].pace_for(now, size) - members[member].pace(now));
    finish_after(now, members, group, backlog) + extra.min_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
}

/// The devices of the memory domain that is expected to finish a new request first.
pub(super) fn lend(
    now: Nanos,
    members: &[Member],
    candidates: MemberSet,
    backlog: Backlog,
    size: Option<f64>,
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
    let finish = |leader: MemberId| match size {
        Some(size) => finish_of(now, members, group(leader), backlog(&members[leader]), size),
        None => finish_after(now, members, group(leader), backlog(&members[leader])),
    };
    soonest(members, among.iter(), finish).map(|(leader, _)| group(leader))
}

pub(in crate::policy) fn rescue(
    now: Nanos,
    members: &[Member],
    home: MemberSet,
    others: MemberSet,
    ahead: usize,
    size: f64,
) -> Option<MemberId> {
    let idle = others.iter().filter(|&member| members[member].has_idle_unit());
    let (member, elsewhere) = soonest(members, idle, |member| members[member].pace_for(now, size))?;
    let is_known = !home.is_empty() && home.iter().all(|member| members[member].service.is_known());
    (is_known && finish_of(now, members, home, ahead, size) > 4.0 * elsewhere + WORTH_A_MOVE).then_some(member)
}
