//! Where a request would finish first. Every device here has a known speed.

use super::super::{Backlog, Offer, Pick, Sizes};
use super::plan::Plan;
use crate::candidate::Candidate;
use crate::{CandidateId, CandidateSet, MAX_CANDIDATES, MILLISECOND, Nanos};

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
    candidates: &[Candidate],
    among: impl Iterator<Item = CandidateId>,
    time: impl Fn(CandidateId) -> f64,
) -> Option<(CandidateId, f64)> {
    among.map(|candidate| (candidate, time(candidate))).reduce(|best, next| {
        let next_wins = if candidates[next.0].rank < candidates[best.0].rank {
            next.1 < best.1 * TIE
        } else {
            next.1 * TIE < best.1
        };
        if next_wins { next } else { best }
    })
}

/// A free device takes the first request that the others could not finish sooner, so that slow devices get the
/// requests whose results are needed last. If there is none it stays idle, unless it is `eager`.
pub(super) fn pick(
    now: Nanos,
    candidates: &[Candidate],
    Offer { choices, free, busy, .. }: Offer,
    length: usize,
    Plan { eager, defers, fills_slots, .. }: Plan,
) -> Option<Pick> {
    let free = choices & free;
    let idle = if eager {
        free.iter().filter(|&candidate| candidates[candidate].has_idle_unit()).collect()
    } else {
        CandidateSet::EMPTY
    };
    let among = if defers { free } else { free.prefer(idle) };
    let (candidate, finish) =
        soonest(candidates, among.iter(), |candidate| candidates[candidate].finishes_next_in(now))?;
    let finish = if fills_slots { finish / FILLS_UP_TO } else { finish };
    // Another free device has just lost to this one, perhaps by a tie, and must not now keep it waiting.
    let others = choices - CandidateSet::only(candidate);
    let ahead = |other: CandidateId| {
        candidates[other].finishes_within(now, if free.has(other) { finish / TIE / TIE } else { finish })
    };
    let position = others.iter().map(ahead).fold(0, usize::saturating_add);
    (position < length || idle.has(candidate) || (choices & busy).is_empty())
        .then_some(Pick::one(candidate, position.min(length - 1)))
}

/// The same where sizes vary: each request in turn is promised to the device that would finish it first, until one of
/// those is free.
pub(super) fn pick_by_size(
    now: Nanos,
    candidates: &[Candidate],
    Offer { choices, free, .. }: Offer,
    length: usize,
    sizes: Sizes,
    Plan { eager, .. }: Plan,
) -> Option<Pick> {
    let mut ready_in = [0.0; MAX_CANDIDATES];
    choices.iter().for_each(|candidate| ready_in[candidate.index()] = candidates[candidate].ready_in(now));
    let time = |candidate: CandidateId, position| candidates[candidate].pace_for(now, sizes(position));
    let looked_at = length.min(LOOKED_AT);
    let total_rate: f64 = choices.iter().map(|candidate| candidates[candidate].rate()).sum();
    let budget = TRYING_BUDGET * choices.iter().map(|it| candidates[it].busy_time(now)).max().unwrap_or(0) as f64;
    let mut times = [0.0; MAX_CANDIDATES];
    for position in 0..looked_at {
        choices.iter().for_each(|it| times[it.index()] = time(it, position));
        let best = choices.iter().map(|it| times[it.index()]).fold(f64::INFINITY, f64::min);
        for it in choices.iter() {
            if times[it.index()] - best < (WORTH_TRYING_A_SIZE * best).max(budget) {
                times[it.index()] = candidates[it].hope_for(now, sizes(position));
            }
        }
        let delay = |it: CandidateId| {
            // A device that is comparatively bad at this size holds up all those behind it.
            let to_others = (length - position - 1) as f64 * times[it.index()] / candidates[it].usual() / total_rate;
            // Between equals, the free one wins.
            (ready_in[it.index()] + times[it.index()] + to_others) / if free.has(it) { TIE * TIE } else { 1.0 }
        };
        let (candidate, _) = soonest(candidates, choices.iter(), delay)?;
        if free.has(candidate) {
            return Some(Pick::one(candidate, position));
        }
        ready_in[candidate.index()] += times[candidate.index()] / candidates[candidate].units as f64;
    }
    let smallest = (0..looked_at).rev().min_by(|&a, &b| sizes(a).total_cmp(&sizes(b)))?;
    let position = if length > looked_at { length - 1 } else { smallest };
    let (candidate, finish) =
        soonest(candidates, (choices & free).iter(), |it| ready_in[it.index()] + time(it, position))?;
    let rate: f64 = (choices - free).iter().map(|other| candidates[other].rate()).sum();
    let horizon = (choices - free).iter().map(|other| ready_in[other.index()]).fold(f64::INFINITY, f64::min);
    let is_sooner = length > looked_at && finish < horizon + (length - looked_at) as f64 / rate;
    // A short trial of eagerness may never have met a large request, which would stall a caller for far longer.
    let is_small = time(candidate, position)
        <= LARGEST_FOR_EAGER * candidates[candidate].pace(now) / candidates[candidate].economy;
    (is_sooner || eager && is_small && candidates[candidate].has_idle_unit()).then_some(Pick::one(candidate, position))
}

/// How long until these devices would finish one more request, after `backlog` others.
fn finish_after(now: Nanos, candidates: &[Candidate], group: CandidateSet, backlog: usize) -> f64 {
    let candidates = || group.iter().map(|candidate| &candidates[candidate]);
    let mut early = candidates().map(|candidate| candidate.finishes_next_in(now)).fold(f64::INFINITY, f64::min);
    if backlog == 0 {
        return early;
    }
    let by_itself = |candidate: &Candidate| {
        candidate.finishes_next_in(now) + backlog.div_ceil(candidate.units) as f64 * candidate.pace(now)
    };
    let mut late = candidates().map(by_itself).fold(f64::INFINITY, f64::min);
    while late > early * 1.01 {
        let middle = (early + late) / 2.0;
        let finished =
            candidates().map(|candidate| candidate.finishes_within(now, middle)).fold(0, usize::saturating_add);
        if finished > backlog { late = middle } else { early = middle }
    }
    late
}

/// The same for a request of this size.
fn finish_of(now: Nanos, candidates: &[Candidate], group: CandidateSet, backlog: usize, size: f64) -> f64 {
    let extra =
        group.iter().map(|candidate| candidates[candidate].pace_for(now, size) - candidates[candidate].pace(now));
    finish_after(now, candidates, group, backlog) + extra.min_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
}

/// The devices of the memory domain that is expected to finish a new request first.
pub(super) fn lend(
    now: Nanos,
    candidates: &[Candidate],
    choices: CandidateSet,
    backlog: Backlog,
    size: Option<f64>,
    eager: bool,
) -> Option<CandidateSet> {
    let group = |candidate: CandidateId| candidates[candidate].memory_mates & choices;
    let leaders: CandidateSet = choices.iter().filter_map(|candidate| group(candidate).iter().next()).collect();
    let has_idle_unit = |&leader: &CandidateId| {
        let idle_units = group(leader)
            .iter()
            .map(|candidate| candidates[candidate].units.saturating_sub(candidates[candidate].runs.len()));
        eager && idle_units.sum::<usize>() > backlog(&candidates[leader])
    };
    let among = leaders.prefer(leaders.iter().filter(has_idle_unit).collect());
    let finish = |leader: CandidateId| match size {
        Some(size) => finish_of(now, candidates, group(leader), backlog(&candidates[leader]), size),
        None => finish_after(now, candidates, group(leader), backlog(&candidates[leader])),
    };
    soonest(candidates, among.iter(), finish).map(|(leader, _)| group(leader))
}

pub(in crate::policy) fn rescue(
    now: Nanos,
    candidates: &[Candidate],
    home: CandidateSet,
    others: CandidateSet,
    ahead: usize,
    size: f64,
) -> Option<CandidateId> {
    let idle = others.iter().filter(|&candidate| candidates[candidate].has_idle_unit());
    let (candidate, elsewhere) = soonest(candidates, idle, |candidate| candidates[candidate].pace_for(now, size))?;
    let is_known = !home.is_empty() && home.iter().all(|candidate| candidates[candidate].service.is_known());
    (is_known && finish_of(now, candidates, home, ahead, size) > 4.0 * elsewhere + WORTH_A_MOVE).then_some(candidate)
}
