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
    has_run_out: bool,
}

impl Sizes {
    /// After a run that took what it could get, and then ran out.
    pub(crate) fn shrink_next(&mut self) {
        self.has_run_out = true;
    }

    /// Whether to shrink the arena after a run of this size.
    pub(crate) fn call_for_shrinking(&mut self, bytes: usize) -> bool {
        if std::mem::take(&mut self.has_run_out) {
            return true;
        }
        if bytes >= self.largest / SMALLER {
            (self.largest, self.small_since) = (self.largest.max(bytes), None);
            return false;
        }
        let is_due = self.small_since.get_or_insert_with(Instant::now).elapsed() >= UNNEEDED_AFTER;
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}
