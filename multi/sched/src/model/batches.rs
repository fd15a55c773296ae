//! Joins waiting requests, and says into what parts to split one. A part is a request like any other here, so joining
//! is also what gives each device its share of a large request.
//!
//! Nothing waits for a batch to fill: batches form while the devices are busy.

use super::{Lane, Model};
use crate::policy::{Offer, Pick, Promises};
use crate::*;

pub(super) const MOST_JOINED: u16 = 1024;
/// A request is split into about this many parts, which lets the devices' shares end within 2% of one another.
const PARTS: u64 = 64;
const MOST_PARTS: u64 = 4096;
/// Below this, copying the parts and waking other devices would take most of what they save.
const WORTH_SPLITTING: f64 = MILLISECOND as f64;
/// Requests wait for one batch and run in the next, and so need time for two.
const SHARE_OF_DEADLINE: f64 = 0.55;
/// One batch that runs, one that waits, and one that the caller is replacing.
const BATCHES_IN_FLIGHT: f64 = 3.0;

/// Down to one of four sizes in each doubling, for the engines that prepare anew for each shape.
fn round_down(rows: u64) -> u64 {
    let dropped_bits = rows.max(1).ilog2().saturating_sub(2);
    rows >> dropped_bits << dropped_bits
}

impl Model {
    /// From now on no rows are gathered, even of the requests that are waiting.
    pub fn stop_gathering(&mut self) {
        self.may_gather = false;
    }

    /// How many requests of this size it takes to keep a candidate's batches full, beyond its slots. They are never more
    /// than it can answer within the time that each is `allowed`.
    pub fn appetite(&self, candidate: CandidateId, size: u64, allowed: Nanos) -> f64 {
        let candidate = &self.candidates[candidate];
        let size = size.max(1) as f64;
        let batch = match candidate.joining {
            Joining::Places(count) => count as f64,
            Joining::Rows if self.may_gather => {
                let mut batch = candidate.growth.usual_limit().min(f64::from(MOST_JOINED) * size);
                while batch > size && (BATCHES_IN_FLIGHT + 1.0) * candidate.time_for(batch) > allowed as f64 {
                    batch *= 0.8;
                }
                (batch / size - 1.0).max(0.0)
            }
            _ => 0.0,
        };
        candidate.units as f64 * BATCHES_IN_FLIGHT * batch
    }

    /// The candidates that can run a part of a request.
    pub fn gatherers(&self) -> CandidateSet {
        self.joiners.iter().filter(|&candidate| self.candidates[candidate].joining == Joining::Rows).collect()
    }

    /// How many rows each part of a request should have, if it is better split.
    pub fn rows_for_each_part(&self, request: &Request, must_split: bool) -> Option<u64> {
        let rows = u64::from(request.rows?.count);
        let size = request.size as f64;
        let allowed = request.allowed & self.gatherers();
        let candidates = || {
            allowed
                .prefer(self.healthy())
                .prefer(self.fielded())
                .prefer(self.policy.wanted())
                .iter()
                .map(|id| &self.candidates[id])
        };
        let is_quick = candidates().any(|it| it.service.is_known() && it.time_for(size) < WORTH_SPLITTING);
        let has_use_for_parts = candidates().map(|candidate| candidate.units).sum::<usize>() > 1 && !self.has_waiting();
        let suits_all = candidates().all(|candidate| size <= candidate.growth.usual_limit());
        if !must_split && (is_quick || suits_all && !has_use_for_parts) {
            return None;
        }
        let best = candidates()
            .map(|it| (it.growth.usual_limit().min(it.growth.largest_success) * rows as f64 / size) as u64)
            .min()?;
        let each = best.min(rows.div_ceil(PARTS)).max(rows.div_ceil(MOST_PARTS));
        Some(each).filter(|&each| each < rows)
    }

    /// Whether any of these candidates would join requests of this shape.
    #[inline]
    pub(super) fn would_join(&self, candidates: CandidateSet, shape: Option<u64>) -> bool {
        (candidates & self.joiners).iter().any(|candidate| match self.candidates[candidate].joining {
            Joining::Rows => shape.is_some() && self.may_gather,
            _ => true,
        })
    }

    fn row_size(&self, lane: &Lane) -> f64 {
        let Request { size, rows, .. } = self.requests[lane.requests[0].id].request;
        size as f64 / f64::from(rows.map_or(1, |rows| rows.count))
    }

    /// The most requests, and the largest size, of a candidate's next batch from a lane.
    fn limits(&self, lane: &Lane, candidate: CandidateId) -> (usize, f64) {
        let candidate = &self.candidates[candidate];
        let first = lane.requests[0].size;
        let (count, mut size) = match candidate.joining {
            Joining::Places(count) => return (count.min(lane.route.most_joined.into()), f64::INFINITY),
            Joining::Rows if lane.route.shape.is_some() && self.may_gather => {
                let is_part = self.requests[lane.requests[0].id].request.has_more_parts;
                (usize::MAX, candidate.growth.limit(is_part))
            }
            _ => (1, first),
        };
        let oldest = &self.requests[lane.requests[0].id];
        let has_deadline = oldest.request.deadline != NEVER && !oldest.request.has_more_parts;
        let for_deadline =
            has_deadline.then(|| SHARE_OF_DEADLINE * (oldest.request.deadline - oldest.submitted_at) as f64);
        let for_others = candidate.longest_batch.map(|factor| factor * candidate.time_for(first));
        let is_too_long = |size| for_deadline.into_iter().chain(for_others).any(|most| candidate.time_for(size) > most);
        while size > first && is_too_long(size) {
            size *= 0.8;
        }
        (count.min(lane.route.most_joined.into()), size)
    }

    /// Chooses a candidate, and neighbours in a lane for it to run together.
    pub(super) fn pick_batch(&mut self, lane: usize, mut offer: Offer, promises: &mut Promises) -> Option<Pick> {
        let lane = &self.queue.lanes[lane];
        let first = lane.requests[0].size;
        let mut full = [0.0; MAX_CANDIDATES];
        for candidate in offer.choices.iter() {
            let (count, size) = self.limits(lane, candidate);
            full[candidate.index()] = size.min(count as f64 * first).max(first);
            // What waits in a device's own queue can be joined by no later request, nor grow with the next batch.
            let is_growing = size.is_finite() && size > self.candidates[candidate].growth.largest_success;
            if (lane.size < full[candidate.index()] || is_growing) && !self.candidates[candidate].has_idle_unit() {
                offer.free.set(candidate, false);
            }
        }
        while !(offer.choices & offer.free).is_empty() {
            let (candidate, share) = self.policy.share(self.now, &self.candidates, offer, lane, &full, promises)?;
            match self.fill(lane, candidate, share) {
                Some(pick) => return Some(pick),
                None => offer.free.set(candidate, false),
            }
        }
        None
    }

    /// `share` is the size that the policy wants it to take.
    fn fill(&self, lane: &Lane, candidate: CandidateId, share: f64) -> Option<Pick> {
        let (most, largest) = self.limits(lane, candidate);
        let mut size = share.min(largest).min(lane.size);
        let smallest = lane.requests[0].size;
        loop {
            let position = self.first_in_time(lane, 0, candidate, (size > smallest).then_some(size));
            let pick = position.map(|position| self.neighbours_within(lane, candidate, position, most, size));
            // Under overload some are lost anyway, and small batches for the oldest would lose far more.
            let passes_none_over = position == self.first_in_time(lane, 0, candidate, None);
            let is_good = |&(_, taken): &(Pick, f64)| passes_none_over || self.is_overloaded() && 1.5 * taken > size;
            if size <= smallest || pick.as_ref().is_some_and(is_good) {
                return pick.map(|(pick, _)| pick);
            }
            size *= 0.75;
        }
    }

    /// With the size of them all.
    fn neighbours_within(
        &self,
        lane: &Lane,
        candidate: CandidateId,
        position: usize,
        most: usize,
        size: f64,
    ) -> (Pick, f64) {
        let within = |limit: f64| {
            let mut taken = 0.0;
            let fitting = lane.requests.range(position..).take(most).take_while(|request| {
                let fits =
                    taken == 0.0 || taken + request.size <= limit && self.is_in_time(request, candidate, size, false);
                taken += if fits { request.size } else { 0.0 };
                fits
            });
            (Pick { candidate, position, count: fitting.count() }, taken)
        };
        let (pick, taken) = within(size);
        // The parts of one request end together only in their exact shares, which recur anyway.
        let is_part = self.requests[lane.requests[position].id].request.has_more_parts;
        if pick.count == 1 || is_part || matches!(self.candidates[candidate].joining, Joining::Places(_)) {
            return (pick, taken);
        }
        let row = self.row_size(lane);
        within(round_down((taken / row) as u64) as f64 * row)
    }
}
