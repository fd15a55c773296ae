//! Divides a lane's rows among the devices so that they would all end together.

use super::adaptive::forecast::TIE;
use super::offer::Offer;
use crate::ids::CandidateId;
use crate::requests::Lane;
use crate::situation::Situation;

/// Halvings in the search for that moment.
const STEPS: usize = 16;

/// For how much longer each device will be busy with the lanes that came first, and were left to it.
#[derive(Default)]
pub(super) struct Promises(Vec<f64>);

impl Promises {
    pub(super) fn is_empty(&self) -> bool {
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
/// `full` has the size of each one's largest batch.
pub(super) fn share(
    at: &Situation,
    offer: Offer,
    lane: &Lane,
    full: &[f64],
    promises: &mut Promises,
) -> Option<(CandidateId, f64)> {
    let (view, size) = (at.view, lane.requests[0].size);
    let count = (lane.size / size).round();
    promises.0.resize(view.candidates().count(), 0.0);
    let mut units = Vec::new();
    for id in offer.suited.iter() {
        let full = (full[id] / size).floor();
        let time_for_one = view.cost(id).time_for(size);
        let time_for_full = view.cost(id).time_for(full * size).max(time_for_one * (1.0 + 1e-9));
        let unit = |ready_in: f64| Unit {
            candidate: id,
            ready_in: ready_in + promises.0[id],
            full,
            time_for_one,
            time_for_full,
        };
        units.extend(view.forecast(id).units_ready_in().map(unit));
    }
    let by_itself = |unit: &Unit| unit.ready_in + (count / unit.full).ceil() * unit.time_for_full * TIE;
    let mut early = 0.0;
    let mut end = units.iter().map(by_itself).fold(f64::INFINITY, f64::min);
    for _ in 0..STEPS {
        let middle = (early + end) / 2.0;
        let is_enough = units.iter().map(|unit| unit.finishes_by(middle)).sum::<f64>() >= count;
        if is_enough { end = middle } else { early = middle }
    }
    let is_wasted = |unit: &Unit| at.is_overloaded() && view.slots(unit.candidate).has_idle_unit();
    let share = |unit: &Unit| unit.finishes_by(end).max(is_wasted(unit).into());
    let takers = units.iter().filter(|unit| offer.free.has(unit.candidate) && share(unit) > 0.0);
    // An idle unit comes before a place in a device's queue.
    let merit =
        |unit: &Unit| (view.slots(unit.candidate).has_idle_unit(), share(unit) as u64, !view.rank(unit.candidate));
    let taker = takers.max_by_key(|unit| merit(unit));
    for unit in units.iter().filter(|unit| taker.is_none() && share(unit) > 0.0) {
        promises.0[unit.candidate] += (end - unit.ready_in) / view.units(unit.candidate) as f64;
    }
    taker.map(|unit| (unit.candidate, if share(unit) >= count { lane.size } else { share(unit) * size }))
}
