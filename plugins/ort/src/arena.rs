//! Has ONNX Runtime give back the memory that a burst of large inputs took. Left alone, its arena only grows.

use std::time::{Duration, Instant};

/// Inputs must have been this many times smaller than the largest for this long, as for the host's own buffers.
const SMALLER: usize = 4;
const UNNEEDED_AFTER: Duration = Duration::from_secs(2);

/// The sizes of one slot's inputs.
#[derive(Default)]
pub(crate) struct Sizes {
    largest: usize,
    small_since: Option<Instant>,
}

impl Sizes {
    /// Whether to shrink the arena after a run of this size.
    pub(crate) fn call_for_shrinking(&mut self, bytes: usize) -> bool {
        if bytes >= self.largest / SMALLER {
            *self = Self { largest: self.largest.max(bytes), small_since: None };
            return false;
        }
        let is_due = self.small_since.get_or_insert_with(Instant::now).elapsed() >= UNNEEDED_AFTER;
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}
