//! What a model's requests are like, as far as the choice of an engine goes.

use crate::{Request, Traffic};

/// How much of the way to a request's figure each average goes.
const FOLLOWS_BY: f64 = 1.0 / 16.0;
/// Inputs keep one shape while this share of them have it.
const STEADY: f64 = 0.9;
/// Another engine may be the fastest for requests that are this many times larger or smaller.
const OTHER_SIZE: f64 = 3.0;

#[derive(Debug, Default)]
pub(super) struct Observer {
    requests: u32,
    size: f64,
    /// The commonest of late, and the share that have it.
    shape: u64,
    share: f64,
    /// The model's requests in flight when the latest came.
    in_flight: usize,
    runs: u32,
    /// How many requests the hardware could be running at once.
    pub(super) parallel: f64,
}

/// The plain mean at first.
fn step(count: &mut u32) -> f64 {
    *count = count.saturating_add(1);
    if f64::from(*count) * FOLLOWS_BY < 1.0 { 1.0 / f64::from(*count) } else { FOLLOWS_BY }
}

impl Observer {
    #[inline]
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

    /// `elsewhere` of the model's requests are on other hardware. More than `most` at once would make no difference.
    #[inline]
    pub(super) fn finished(&mut self, in_flight: usize, elsewhere: usize, most: usize) {
        // The caller may not yet have replaced a request that has just ended.
        let parallel = in_flight.max(self.in_flight).saturating_sub(elsewhere).clamp(1, most);
        self.parallel += (parallel as f64 - self.parallel) * step(&mut self.runs);
    }

    pub(super) fn traffic(&self, cores: usize, shapes_matter: bool) -> Traffic {
        let threads = (cores as f64 / self.parallel.max(1.0)).round().max(1.0) as usize;
        Traffic {
            workers: (cores / threads).max(1),
            shape: (shapes_matter && self.share > STEADY).then_some(self.shape),
            size: self.size,
        }
    }
}

impl Traffic {
    pub(super) fn is_like(self, other: Self) -> bool {
        let is_of_one_size = self.size < OTHER_SIZE * other.size && other.size < OTHER_SIZE * self.size;
        self.workers == other.workers && self.shape == other.shape && is_of_one_size
    }
}
