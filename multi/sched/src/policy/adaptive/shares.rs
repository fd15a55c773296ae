//! Divides a lane's rows among the devices so that they would all end together.

use super::super::Offer;
use super::forecast::TIE;
use crate::candidate::Candidate;
use crate::model::Lane;
use crate::{CandidateId, Nanos};

/// Halvings in the search for that moment.
const STEPS: usize = 16;

/// For how much longer each device will be busy with the lanes that came first, and were left to it.
#[derive(Default)]
pub(crate) struct Promises(Vec<f64>);

impl Promises {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// One unit, with its batches' times taken as a straight line.
struct Unit {
    candidate: CandidateId,
    ready_in: f64,
    /// In requests like the lane's first.
    full: f64,
    time_for_one: f64,
    time_for_full: f64,
}

impl Unit {
    /// How many requests it could finish by then.
    fn finishes_by(&self, end: f64) -> f64 {
        let time = (end - self.ready_in).max(0.0);
        let batches = (time / self.time_for_full).floor();
        let spare = time - batches * self.time_for_full - self.time_for_one;
        let more = spare * (self.full - 1.0) / (self.time_for_full - self.time_for_one);
        batches * self.full + if spare >= 0.0 { 1.0 + more.floor() } else { 0.0 }
    }
}

/// A free device and the size of its share, unless the busy ones would be through with all of it sooner.
pub(in crate::policy) fn share(
    now: Nanos,
    candidates: &[Candidate],
    offer: Offer,
    lane: &Lane,
    full: &[f64],
    promises: &mut Promises,
) -> Option<(CandidateId, f64)> {
    let size = lane.requests[0].size;
    let count = (lane.size / size).round();
    promises.0.resize(candidates.len(), 0.0);
    let mut units = Vec::new();
    for id in offer.choices.iter() {
        let candidate = &candidates[id];
        let full = (full[id] / size).floor();
        let time_for_one = candidate.pace_for(now, size);
        let time_for_full = candidate.pace_for(now, full * size).max(time_for_one * (1.0 + 1e-9));
        let unit = |ready_in: f64| Unit {
            candidate: id,
            ready_in: ready_in + promises.0[id],
            full,
            time_for_one,
            time_for_full,
        };
        units.extend(candidate.units_ready_in(now).map(unit));
    }
    let by_itself = |unit: &Unit| unit.ready_in + (count / unit.full).ceil() * unit.time_for_full * TIE;
    let mut early = 0.0;
    let mut end = units.iter().map(by_itself).fold(f64::INFINITY, f64::min);
    for _ in 0..STEPS {
        let middle = (early + end) / 2.0;
        let is_enough = units.iter().map(|unit| unit.finishes_by(middle)).sum::<f64>() >= count;
        if is_enough { end = middle } else { early = middle }
    }
    let is_wasted = |unit: &Unit| offer.is_overloaded && candidates[unit.candidate].has_idle_unit();
    let share = |unit: &Unit| unit.finishes_by(end).max(is_wasted(unit).into());
    let takers = units.iter().filter(|unit| offer.free.has(unit.candidate) && share(unit) > 0.0);
    // An idle unit comes before a place in a device's queue.
    let merit = |unit: &Unit| {
        (candidates[unit.candidate].has_idle_unit(), share(unit) as u64, !candidates[unit.candidate].rank)
    };
    let taker = takers.max_by_key(|unit| merit(unit));
    for unit in units.iter().filter(|unit| taker.is_none() && share(unit) > 0.0) {
        promises.0[unit.candidate] += (end - unit.ready_in) / candidates[unit.candidate].units as f64;
    }
    taker.map(|unit| (unit.candidate, if share(unit) >= count { lane.size } else { share(unit) * size }))
}
