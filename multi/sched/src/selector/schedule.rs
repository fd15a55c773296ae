//! When it is time for a race: once the incumbent has had some requests, and again when the traffic has changed.

use super::traffic::Traffic;
use crate::time::{MILLISECOND, Nanos};

// These were tuned on the programs of `make programs-bench`.
/// The traffic is known after this many of the incumbent's runs, or after the fewer if those took this long.
const RUNS_BEFORE: u32 = 16;
const LONG_RUNS_BEFORE: u32 = 3;
const TIME_BEFORE: Nanos = 20 * MILLISECOND;
/// Traffic has changed once it has been different for this long, and for so many runs.
const CHANGED_AFTER: Nanos = 300 * MILLISECOND;
const RUNS_TO_CHANGE: u32 = 8;
/// Other sizes and shapes undo all of a race's results, so they must last four times as long each time that they have.
/// A decoder's requests grow with each token, and would otherwise never be raced to the end.
const MOST_QUADRUPLINGS: u32 = 5;

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// The runs on the hardware, and their time.
    runs: u32,
    time: Nanos,
    /// Since when, and since which run, the traffic has been different.
    change: Option<(Nanos, u32)>,
    fresh_starts: u32,
    has_other_division: bool,
}

impl Schedule {
    pub(super) fn ran(&mut self, time: Nanos) {
        self.runs = self.runs.wrapping_add(1);
        self.time = self.time.saturating_add(time);
    }

    pub(super) fn knows_traffic(&self) -> bool {
        self.runs >= RUNS_BEFORE || self.runs >= LONG_RUNS_BEFORE && self.time >= TIME_BEFORE
    }

    /// Whether a trial that starts now would meet the number of requests in flight that the race is for.
    pub(super) fn is_steady(&self) -> bool {
        self.knows_traffic() && !self.has_other_division
    }

    /// Whether to race again, for other traffic than `before`. That `is_urgent` if the incumbent cannot take it.
    pub(super) fn is_due_again(&mut self, now: Nanos, before: Traffic, traffic: Traffic, is_urgent: bool) -> bool {
        self.has_other_division = traffic.workers != before.workers;
        if traffic.has_requests_like(before) && !self.has_other_division {
            self.change = None;
            return false;
        }
        let (since, first_run) = *self.change.get_or_insert((now, self.runs));
        let quadruplings = if is_urgent || self.has_other_division { 0 } else { self.fresh_starts };
        let has_lasted = now >= since + (CHANGED_AFTER << (2 * quadruplings.min(MOST_QUADRUPLINGS)));
        let is_due = has_lasted && self.runs.wrapping_sub(first_run) >= RUNS_TO_CHANGE;
        if is_due {
            self.fresh_starts += u32::from(!traffic.has_requests_like(before));
            (self.change, self.has_other_division) = (None, false);
        }
        is_due
    }
}
