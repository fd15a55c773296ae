//! How many devices may be tried at once from cold. Some slow one another so badly that all together do next to nothing.

use crate::{CandidateId, MILLISECOND, Nanos};

// These were tuned on the cameras of `tests/virtual_clock`, on random machines with contention.
/// So many at first, and one more after each such time in which no run has been slowed.
const AT_FIRST: usize = 3;
const ONE_MORE_EVERY: Nanos = 20 * MILLISECOND;
/// A run that takes this many times its device's best has been slowed.
const SLOWED: f64 = 1.4;

#[derive(Debug)]
pub(super) struct Caution {
    best_times: Vec<f64>,
    is_slowed: bool,
    /// When it was last asked, and for how long no run had been slowed until then.
    asked_at: Option<Nanos>,
    calm: Nanos,
}

impl Caution {
    pub(super) fn new(candidates: usize) -> Self {
        Self { best_times: vec![f64::INFINITY; candidates], is_slowed: false, asked_at: None, calm: 0 }
    }

    /// `time` is over the run's weight.
    pub(super) fn observe(&mut self, candidate: CandidateId, time: f64) {
        let best = &mut self.best_times[candidate];
        if best.is_finite() {
            self.is_slowed = time > SLOWED * *best;
        }
        *best = best.min(time);
    }

    pub(super) fn most_at_once(&mut self, now: Nanos) -> usize {
        let since = self.asked_at.replace(now).unwrap_or(now);
        if self.is_slowed {
            return 1;
        }
        self.calm += now - since;
        AT_FIRST + (self.calm / ONE_MORE_EVERY) as usize
    }
}
