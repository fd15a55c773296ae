//! Where a request would finish first. Every candidate here has a known speed.

use super::plan::Plan;
use crate::ids::CandidateId;
use crate::policy::offer::{Backlog, Offer, Pick};
use crate::requests::Lane;
use crate::set::{CandidateSet, MAX_CANDIDATES};
use crate::time::MILLISECOND;
use crate::view::View;

/// A request leaves its memory domain only to save this much, and most of its time: a copy is what lending avoids.
pub(in crate::policy) const WORTH_A_MOVE: f64 = 250.0 * MILLISECOND as f64;
/// Times this close count as equal, and the order of the list decides, so that noise does not move work between equal devices.
pub(in crate::policy) const TIE: f64 = 1.02;

// These four were tuned on the random machines of `tests/virtual_clock/traffic.rs`.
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

fn soonest(view: View, among: CandidateSet, time: impl Fn(CandidateId) -> f64) -> Option<(CandidateId, f64)> {
    among.iter().map(|id| (id, time(id))).reduce(|best, next| {
        let next_wins =
            if view.rank(next.0) < view.rank(best.0) { next.1 < best.1 * TIE } else { next.1 * TIE < best.1 };
        if next_wins { next } else { best }
    })
}

fn least(times: impl Iterator<Item = f64>) -> f64 {
    times.fold(f64::INFINITY, f64::min)
}

/// A free device takes the first request that the others could not finish sooner, so that slow devices get the
/// requests whose results are needed last. If there is none it stays idle, unless the plan is eager.
pub(super) fn pick(view: View, offer: Offer, length: usize, plan: Plan) -> Option<Pick> {
    let free = offer.takers();
    let idle = free.filter(|id| plan.eager && view.slots(id).has_idle_unit());
    let among = if plan.defers { free } else { free.prefer(idle) };
    let (id, finish) = soonest(view, among, |id| view.forecast(id).finishes_next_in())?;
    let finish = if plan.fills_slots { finish / FILLS_UP_TO } else { finish };
    // Another free device has just lost to this one, perhaps by a tie, and must not now keep it waiting.
    let ahead = |other| view.forecast(other).finishes_within(if free.has(other) { finish / TIE / TIE } else { finish });
    let position = (offer.suited - CandidateSet::only(id)).iter().map(ahead).fold(0, usize::saturating_add);
    (position < length || idle.has(id) || !offer.suited.meets(view.busy()))
        .then_some(Pick::one(id, position.min(length - 1)))
}

/// The same where sizes vary: each request in turn is promised to the device that would finish it first, until one of
/// those is free.
pub(super) fn pick_by_size(view: View, Offer { suited, free }: Offer, lane: &Lane, plan: Plan) -> Option<Pick> {
    let (length, size) = (lane.requests.len(), |position: usize| lane.requests[position].size);
    let time = |id: CandidateId, position| view.cost(id).time_for(size(position));
    let [mut ready_in, mut times] = [[0.0; MAX_CANDIDATES]; 2];
    suited.iter().for_each(|id| ready_in[id.index()] = view.forecast(id).ready_in());
    let looked_at = length.min(LOOKED_AT);
    let total_rate: f64 = suited.iter().map(|id| view.rate(id)).sum();
    let budget = TRYING_BUDGET * suited.iter().map(|id| view.slots(id).busy_time(view.now)).max().unwrap_or(0) as f64;
    for position in 0..looked_at {
        suited.iter().for_each(|id| times[id.index()] = time(id, position));
        let best = least(suited.iter().map(|id| times[id.index()]));
        for id in suited.filter(|id| times[id.index()] - best < (WORTH_TRYING_A_SIZE * best).max(budget)).iter() {
            times[id.index()] = view.cost(id).hope_for(size(position));
        }
        let delay = |id: CandidateId| {
            // A device that is comparatively bad at this size holds up all those behind it.
            let to_others = (length - position - 1) as f64 * times[id.index()] / view.cost(id).usual() / total_rate;
            // Between equals, the free one wins.
            (ready_in[id.index()] + times[id.index()] + to_others) / if free.has(id) { TIE * TIE } else { 1.0 }
        };
        let (id, _) = soonest(view, suited, delay)?;
        if free.has(id) {
            return Some(Pick::one(id, position));
        }
        ready_in[id.index()] += times[id.index()] / view.units(id) as f64;
    }
    let smallest = (0..looked_at).rev().min_by(|&a, &b| size(a).total_cmp(&size(b)))?;
    let position = if length > looked_at { length - 1 } else { smallest };
    let (id, finish) = soonest(view, suited & free, |id| ready_in[id.index()] + time(id, position))?;
    let rate: f64 = (suited - free).iter().map(|other| view.rate(other)).sum();
    let horizon = least((suited - free).iter().map(|other| ready_in[other.index()]));
    let is_sooner = length > looked_at && finish < horizon + (length - looked_at) as f64 / rate;
    // A short trial of eagerness may never have met a large request, which would stall a caller for far longer.
    let is_small = time(id, position) <= LARGEST_FOR_EAGER * view.cost(id).alone();
    (is_sooner || plan.eager && is_small && view.slots(id).has_idle_unit()).then_some(Pick::one(id, position))
}

/// How long until these candidates would finish one more request, of this size or a typical one, after `backlog` others.
fn finish_after(view: View, group: CandidateSet, backlog: usize, size: Option<f64>) -> f64 {
    let next_in = |id: CandidateId| view.forecast(id).finishes_next_in();
    let by_itself = |id: CandidateId| next_in(id) + backlog.div_ceil(view.units(id)) as f64 * view.cost(id).usual();
    let (mut early, mut late) = (least(group.iter().map(next_in)), least(group.iter().map(by_itself)));
    while late > early * 1.01 {
        let middle = (early + late) / 2.0;
        let finished = group.iter().map(|id| view.forecast(id).finishes_within(middle)).fold(0, usize::saturating_add);
        if finished > backlog { late = middle } else { early = middle }
    }
    let extra = group.iter().filter_map(|id| Some(view.cost(id).time_for(size?) - view.cost(id).usual()));
    late + extra.min_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
}

/// The candidates of the memory domain that is expected to finish a new request first.
pub(super) fn lend(
    view: View,
    among: CandidateSet,
    backlog: Backlog,
    size: Option<f64>,
    plan: Plan,
) -> Option<CandidateSet> {
    let group = |id: CandidateId| view.candidates().same_memory(id) & among;
    let firsts: CandidateSet = among.iter().filter_map(|id| group(id).first()).collect();
    let has_idle_unit = |first: CandidateId| {
        let idle_units = group(first).iter().map(|id| view.units(id).saturating_sub(view.slots(id).runs().len()));
        plan.eager && idle_units.sum::<usize>() > backlog(first)
    };
    let finish = |first: CandidateId| finish_after(view, group(first), backlog(first), size);
    soonest(view, firsts.prefer(firsts.filter(has_idle_unit)), finish).map(|(first, _)| group(first))
}

/// One of `others` that is worth a copy, to take a request that has so many `ahead` of it at `home`.
pub(in crate::policy) fn rescue(
    view: View,
    home: CandidateSet,
    others: CandidateSet,
    ahead: usize,
    size: f64,
) -> Option<CandidateId> {
    let idle = others.filter(|id| view.slots(id).has_idle_unit());
    let (id, elsewhere) = soonest(view, idle, |id| view.cost(id).time_for(size))?;
    let is_known = !home.is_empty() && (home - view.costs.known()).is_empty();
    (is_known && finish_after(view, home, ahead, Some(size)) > 4.0 * elsewhere + WORTH_A_MOVE).then_some(id)
}
