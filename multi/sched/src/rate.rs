//! A running count of events over time.

use crate::time::{MILLISECOND, Nanos};

/// A rate is averaged over at least this long, which is also how long a newcomer may have more than its share.
const LEAST_RATE_MEMORY: f64 = 500.0 * MILLISECOND as f64;

/// Events a nanosecond, of late.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    value: f64,
    as_of: Nanos,
    memory: f64,
}

impl Default for Rate {
    fn default() -> Self {
        Self { value: 0.0, as_of: 0, memory: LEAST_RATE_MEMORY }
    }
}

impl Rate {
    pub(crate) fn at(self, now: Nanos) -> f64 {
        self.value * (-(now.saturating_sub(self.as_of) as f64) / self.memory).exp()
    }

    /// Counts events, and from now on averages over at least `memory`.
    pub(crate) fn count(&mut self, now: Nanos, events: f64, memory: f64) {
        let memory = memory.max(LEAST_RATE_MEMORY);
        *self = Self { value: self.at(now) + events / memory, as_of: now, memory };
    }
}
