//! Joins waiting requests, and says into what parts to split one. A part is a request like any other here, so joining
//! is also what gives each device its share of a large request.
//!
//! Nothing waits for a batch to fill: batches form while the devices are busy.

use super::deadlines::{first_in_time, is_in_time};
use super::offer::{Offer, Pick};
use super::rule::Rule;
use super::shares::{Promises, share};
use crate::ids::CandidateId;
use crate::message::{Joining, Request};
use crate::requests::{Lane, MOST_JOINED};
use crate::set::{CandidateSet, MAX_CANDIDATES};
use crate::situation::Situation;
use crate::time::{MILLISECOND, NEVER, Nanos};
use crate::view::View;

// These were tuned on `profiles/three-gpus-bert.toml`, and on MiniLM.
/// A request is split into about this many parts, which lets the devices' shares end within 2% of one another.
const PARTS: u64 = 64;
/// It has more where devices take only small batches, but each part costs a record.
const MOST_PARTS: u64 = 4096;
/// Below this, copying the parts and waking other devices would take most of what they save.
const WORTH_SPLITTING: f64 = MILLISECOND as f64;
/// Requests wait for one batch and run in the next, and so need time for two.
const SHARE_OF_DEADLINE: f64 = 0.55;
/// One batch that runs, one that waits, and one that the caller is replacing.
const BATCHES_IN_FLIGHT: f64 = 3.0;
/// The step by which a batch shrinks until it fits a deadline.
const SHRINKS_BY: f64 = 0.8;

/// Down to one of four sizes in each doubling, for the engines that prepare anew for each shape.
fn round_down(rows: u64) -> u64 {
    let dropped_bits = rows.max(1).ilog2().saturating_sub(2);
    rows >> dropped_bits << dropped_bits
}

/// How many requests of this size it takes to keep a candidate's batches full, beyond its slots. They are never more
/// than it can answer within the time that each is `allowed`.
pub(crate) fn appetite(at: &Situation, id: CandidateId, size: f64, allowed: Nanos) -> f64 {
    let cost = at.view.cost(id);
    let batch = match at.view.devices[id].joining() {
        Joining::Places(count) => count as f64,
        Joining::Rows if at.requests.may_join_rows() => {
            let mut batch = cost.batch_limit().usual().min(f64::from(MOST_JOINED) * size);
            while batch > size && (BATCHES_IN_FLIGHT + 1.0) * cost.time_for(batch) > allowed as f64 {
                batch *= SHRINKS_BY;
            }
            (batch / size - 1.0).max(0.0)
        }
        _ => 0.0,
    };
    at.view.units(id) as f64 * BATCHES_IN_FLIGHT * batch
}

/// The candidates that can run a part of a request.
pub(crate) fn row_joiners(view: View) -> CandidateSet {
    view.availability().joining.filter(|id| view.devices[id].joining() == Joining::Rows)
}

/// How many rows each part of a request should have, if it is better split.
pub(crate) fn rows_for_each_part(at: &Situation, request: &Request, must_split: bool) -> Option<u64> {
    let (view, rows, size) = (at.view, u64::from(request.rows?.count), request.size as f64);
    let able = (request.allowed & row_joiners(view))
        .prefer(view.availability().working)
        .prefer(at.serving())
        .prefer(at.wanted);
    let costs = || able.iter().map(|id| view.cost(id));
    let is_quick = costs().any(|cost| cost.is_known() && cost.time_for(size) < WORTH_SPLITTING);
    let has_use_for_parts = able.iter().map(|id| view.units(id)).sum::<usize>() > 1 && !at.requests.are_waiting();
    let suits_all = costs().all(|cost| size <= cost.batch_limit().usual());
    if !must_split && (is_quick || suits_all && !has_use_for_parts) {
        return None;
    }
    let proven = costs().map(|cost| cost.batch_limit().usual().min(cost.batch_limit().largest_success()));
    let best = proven.map(|limit| (limit * rows as f64 / size) as u64).min()?;
    Some(best.min(rows.div_ceil(PARTS)).max(rows.div_ceil(MOST_PARTS))).filter(|&each| each < rows)
}

/// Whether any of these candidates would join a lane's requests.
pub(super) fn would_join(view: View, among: CandidateSet, lane: &Lane) -> bool {
    let joiners = among & view.availability().joining;
    joiners.iter().any(|id| view.devices[id].joining() != Joining::Rows || lane.route.shape.is_some())
}

/// The most requests, and the largest size, of a candidate's next batch from a lane.
fn limits(view: View, lane: &Lane, id: CandidateId) -> (usize, f64) {
    let (cost, first, most) = (view.cost(id), &lane.requests[0], usize::from(lane.route.most_joined));
    let mut size = match view.devices[id].joining() {
        Joining::Places(count) => return (count.min(most), f64::INFINITY),
        Joining::Rows if lane.route.shape.is_some() => cost.batch_limit().next(),
        _ => return (1, first.size),
    };
    let for_deadline = (first.deadline != NEVER && !first.is_part).then(|| SHARE_OF_DEADLINE * first.time_allowed());
    let for_others = view.neighbours.queue(id).longest_batch.map(|factor| factor * cost.time_for(first.size));
    while size > first.size && for_deadline.into_iter().chain(for_others).any(|most| cost.time_for(size) > most) {
        size *= SHRINKS_BY;
    }
    (most, size)
}

/// Chooses a candidate, and neighbours in a lane for it to run together.
pub(super) fn pick(
    at: &Situation,
    rule: &mut Rule,
    mut offer: Offer,
    lane: &Lane,
    promises: &mut Promises,
) -> Option<Pick> {
    let (view, first) = (at.view, lane.requests[0].size);
    let mut full = [0.0; MAX_CANDIDATES];
    for id in offer.suited.iter() {
        let (count, size) = limits(view, lane, id);
        full[id.index()] = size.min(count as f64 * first).max(first);
        // What waits in a device's own queue can be joined by no later request, nor grow with the next batch.
        let is_growing = size.is_finite() && size > view.cost(id).batch_limit().largest_success();
        if (lane.size < full[id.index()] || is_growing) && !view.slots(id).has_idle_unit() {
            offer.free.set(id, false);
        }
    }
    // A device that is alone still has its units to share among.
    let known = offer.suited & view.costs.known();
    let is_by_forecast = (at.is_adaptive() || view.candidates().count() == 1) && !known.is_empty();
    while !offer.takers().is_empty() {
        let has_nothing_to_share = lane.requests.len() == 1 && promises.is_empty();
        let by_rule = (!is_by_forecast || has_nothing_to_share).then(|| rule.pick(view, offer, lane)).flatten();
        let (id, size) = match by_rule {
            Some(pick) => (pick.candidate, f64::INFINITY),
            None if is_by_forecast => share(at, Offer { suited: known, ..offer }, lane, &full, promises)?,
            None => return None,
        };
        match fill(at, lane, id, size) {
            Some(pick) => return Some(pick),
            None => offer.free.set(id, false),
        }
    }
    None
}

/// `share` is the size that the candidate should take.
fn fill(at: &Situation, lane: &Lane, id: CandidateId, share: f64) -> Option<Pick> {
    let (most, largest) = limits(at.view, lane, id);
    let (mut size, smallest) = (share.min(largest).min(lane.size), lane.requests[0].size);
    loop {
        let position = first_in_time(at, lane, 0, id, (size > smallest).then_some(size));
        let pick =
            position.map(|position| neighbours_within(at, lane, Pick { candidate: id, position, count: most }, size));
        // Under overload some are lost anyway, and small batches for the oldest would lose far more.
        let passes_none_over = position == first_in_time(at, lane, 0, id, None);
        let is_good = |&(_, taken): &(Pick, f64)| passes_none_over || at.is_overloaded() && 1.5 * taken > size;
        if size <= smallest || pick.as_ref().is_some_and(is_good) {
            return pick.map(|(pick, _)| pick);
        }
        size *= SHRINKS_BY;
    }
}

/// As many requests of `most` as fit in `size`, and the size of them all.
fn neighbours_within(at: &Situation, lane: &Lane, most: Pick, size: f64) -> (Pick, f64) {
    let within = |limit: f64| {
        let mut taken = 0.0;
        let fitting = lane.requests.range(most.position..).take(most.count).take_while(|request| {
            let fits = taken == 0.0 || taken + request.size <= limit && is_in_time(at, request, most.candidate, size);
            taken += if fits { request.size } else { 0.0 };
            fits
        });
        (Pick { count: fitting.count(), ..most }, taken)
    };
    let ((pick, taken), first) = (within(size), &lane.requests[most.position]);
    // The parts of one request end together only in their exact shares, which recur anyway.
    if pick.count == 1 || first.is_part || at.view.devices[most.candidate].joining() != Joining::Rows {
        return (pick, taken);
    }
    within(round_down((taken / first.row_size) as u64) as f64 * first.row_size)
}
