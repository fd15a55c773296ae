//! When it is time for a race: once the incumbent has had some requests, and again when the traffic has changed.

use super::traffic::Traffic;
use crate::time::{MILLISECOND, Nanos, SECOND};

// These were tuned on the programs of `make programs-bench`.
/// The first race begins after this many of the incumbent's runs, or after the fewer if those took this long.
const RUNS_BEFORE: u32 = 16;
const LONG_RUNS_BEFORE: u32 = 3;
const TIME_BEFORE: Nanos = 20 * MILLISECOND;
/// Traffic has changed once it has been different for this long, and for so many runs.
const CHANGED_AFTER: Nanos = 300 * MILLISECOND;
const RUNS_TO_CHANGE: u32 = 8;
/// A choice stands for this long, and four times as long after each race, unless it has become a poor one.
const FIRST_REST: Nanos = 2 * SECOND;
const MOST_QUADRUPLINGS: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// The runs on the hardware, and their time since the latest race ended.
    runs: u32,
    time: Nanos,
    /// How much of that time must pass before each race.
    patience: Nanos,
    /// Since when, and since which run, the traffic has been different.
    change: Option<(Nanos, u32)>,
    races: u32,
    rests_until: Nanos,
}

impl Schedule {
    pub(super) fn set_patience(&mut self, patience: Nanos) {
        self.patience = patience;
    }

    pub(super) fn ran(&mut self, time: Nanos) {
        self.runs = self.runs.wrapping_add(1);
        self.time = self.time.saturating_add(time);
    }

    pub(super) fn decided(&mut self, now: Nanos) {
        self.rests_until = now + (FIRST_REST << (2 * self.races.min(MOST_QUADRUPLINGS)));
        self.races += 1;
        self.time = 0;
    }

    pub(super) fn is_first_race_due(&self) -> bool {
        let has_run = self.runs >= RUNS_BEFORE || self.runs >= LONG_RUNS_BEFORE && self.time >= TIME_BEFORE;
        has_run && self.time >= self.patience
    }

    /// Whether to race again, for other traffic than `before`. If that `is_urgent`, the choice gets no rest.
    pub(super) fn is_due_again(&mut self, now: Nanos, before: Traffic, traffic: Traffic, is_urgent: bool) -> bool {
        if traffic.is_like(before) {
            self.change = None;
            return false;
        }
        let (since, first_run) = *self.change.get_or_insert((now, self.runs));
        let has_changed = now >= since + CHANGED_AFTER && self.runs.wrapping_sub(first_run) >= RUNS_TO_CHANGE;
        let has_rested = now >= self.rests_until && self.time >= self.patience;
        self.change.take_if(|_| has_changed && (is_urgent || has_rested)).is_some()
    }
}
