//! For how long a candidate that does not serve stays compiled.

use crate::time::{NEVER, Nanos, SECOND};

/// A standby is released after this long without a request, and ten times as long for each time that one has woken it.
pub(super) const KEPT_FOR: Nanos = 3 * SECOND;
const MOST_TENFOLDS: u32 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Standby {
    /// `None` while a race may need it.
    pub(super) free_from: Option<Nanos>,
    /// When a request last needed it.
    pub(super) needed_at: Option<Nanos>,
    pub(super) wakings: u32,
    /// `None` until it has compiled.
    pub(super) compile_time: Option<Nanos>,
}

impl Standby {
    pub(super) fn release_now(&mut self) {
        (self.free_from, self.needed_at) = (Some(0), None);
    }

    pub(super) fn release_at(self) -> Nanos {
        let kept_for = KEPT_FOR * 10u64.pow(self.wakings.saturating_sub(1).min(MOST_TENFOLDS));
        self.free_from.map_or(NEVER, |time| time.max(self.needed_at.map_or(0, |time| time + kept_for)))
    }
}
