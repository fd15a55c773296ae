//! What a model's requests are like, as far as the choice of a candidate goes.

use crate::message::Request;
use std::collections::BTreeSet;

// These were tuned on the models of `make bench`.
/// How much of the way to a request's figure each average goes.
const FOLLOWS_BY: f64 = 1.0 / 16.0;
/// Inputs keep one shape while this share of them have it.
const STEADY: f64 = 0.9;
/// Another engine may be the fastest for requests that are this many times larger or smaller.
const OTHER_SIZE: f64 = 3.0;

/// What a race is run for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traffic {
    /// The division of the cores that suits the requests in flight.
    pub workers: usize,
    /// The shape that nearly all of them have, if that matters to a candidate.
    pub shape: Option<u64>,
    /// Their mean size.
    pub size: f64,
}

#[derive(Debug, Default)]
pub(super) struct Observer {
    /// The numbers of workers that there are candidates for, least first.
    divisions: Vec<usize>,
    requests: u32,
    size: f64,
    /// The commonest of late, and the share that have it.
    shape: u64,
    share: f64,
    /// The model's requests in flight when the latest came.
    in_flight: usize,
    runs: u32,
    parallel: f64,
}

/// The plain mean at first.
fn step(count: &mut u32) -> f64 {
    *count = count.saturating_add(1);
    if f64::from(*count) * FOLLOWS_BY < 1.0 { 1.0 / f64::from(*count) } else { FOLLOWS_BY }
}

impl Observer {
    pub(super) fn new(workers: impl Iterator<Item = usize>) -> Self {
        Self { divisions: BTreeSet::from_iter(workers).into_iter().collect(), ..Self::default() }
    }

    pub(super) fn submitted(&mut self, request: &Request, in_flight: usize) {
        self.in_flight = in_flight;
        if self.requests == 0 {
            self.shape = request.shape;
        }
        let step = step(&mut self.requests);
        self.size += (request.size as f64 - self.size) * step;
        self.share += (f64::from(request.shape == self.shape) - self.share) * step;
        if self.share < 0.5 {
            self.shape = request.shape;
            self.share = 0.5;
        }
    }

    /// `elsewhere` of the model's requests are on other hardware. The candidate that ran it has so many `slots`.
    pub(super) fn finished(&mut self, in_flight: usize, elsewhere: usize, slots: usize) {
        // More at once would make no difference.
        let most = self.divisions.last().copied().unwrap_or(0).max(slots);
        // The caller may not yet have replaced a request that has just ended.
        let parallel = in_flight.max(self.in_flight).saturating_sub(elsewhere).clamp(1, most);
        self.parallel += (parallel as f64 - self.parallel) * step(&mut self.runs);
    }

    /// How many requests the hardware could be running at once.
    pub(super) fn parallel(&self) -> f64 {
        self.parallel.max(1.0)
    }

    pub(super) fn traffic(&self, shapes_matter: bool) -> Traffic {
        let divisions = &self.divisions;
        // The next is nearer once the geometric mean of the two has been passed.
        let are_too_few = |pair: &&[usize]| ((pair[0] * pair[1]) as f64) < self.parallel().powi(2);
        Traffic {
            workers: divisions.get(divisions.windows(2).filter(are_too_few).count()).copied().unwrap_or(1),
            shape: (shapes_matter && self.share > STEADY).then_some(self.shape),
            size: self.size,
        }
    }
}

impl Traffic {
    /// Whatever their number in flight.
    pub(super) fn has_requests_like(self, other: Self) -> bool {
        let is_of_one_size = self.size < OTHER_SIZE * other.size && other.size < OTHER_SIZE * self.size;
        self.shape == other.shape && is_of_one_size
    }
}
