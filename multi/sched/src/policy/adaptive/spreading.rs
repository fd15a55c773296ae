//! For a caller at its own pace that needs the slower devices anyway: they start as soon as the faster are full.
//!
//! Otherwise each request would first queue for as long as a slow device takes. A caller that waits for its results in
//! order would be stalled by this, so it ends if throughput falls.

use super::meter::{MOST_REACTIONS_BY_CHANCE, Period};
use crate::trial::Periods;
use crate::{MILLISECOND, Nanos};

// These were tuned on the callers near capacity of `tests/virtual_clock/traffic.rs`.
/// It begins above this share of the fastest device's capacity, and ends below the second.
const BEGINS_ABOVE: f64 = 0.85;
const ENDS_BELOW: f64 = 0.6;
/// A caller that gets this close to just what the fastest device can do is waiting for it.
const CLOSE: f64 = 0.03;
/// With quicker runs, waking a caller takes too long for its requests to be seen as reactions.
const SHORTEST_RUN: f64 = MILLISECOND as f64;
const LEAST_ARRIVALS: f64 = 24.0;
const LEAST_PERIODS: usize = 5;
/// It is judged on this many at most, and so follows a change of pace.
const MOST_ARRIVALS: f64 = 2000.0;
/// By how many standard errors throughput must fall, and how many times as long it then rests.
const FALLS_BY: f64 = 3.0;
const RESTS_FOR: f64 = 8.0;

#[derive(Debug, Default)]
pub(super) struct Spreading {
    /// While it is on, how requests came before.
    before: Option<Periods>,
    not_before: Nanos,
    /// Since it last began, ended or was judged.
    record: Periods,
    time: f64,
    arrivals: f64,
    reactions: f64,
    fastest_busy: f64,
}

impl Spreading {
    pub(super) fn is_on(&self) -> bool {
        self.before.is_some()
    }

    /// `capacity` and `time` are the fastest device's.
    pub(super) fn review(&mut self, now: Nanos, period: Period, capacity: f64, time: f64) {
        self.record.add(f64::from(period.arrivals) / period.length, period.length);
        self.time += period.length;
        self.arrivals += f64::from(period.arrivals);
        self.reactions += period.reactions * f64::from(period.arrivals);
        self.fastest_busy += period.fastest_busy * period.length;
        if self.arrivals < LEAST_ARRIVALS || self.record.count() < LEAST_PERIODS {
            return;
        }
        let rate = self.arrivals / self.time;
        let load = rate / capacity;
        let is_paced = self.reactions < MOST_REACTIONS_BY_CHANCE * self.arrivals && time >= SHORTEST_RUN;
        let mut not_before = self.not_before;
        let has_fallen = |before: Periods| {
            let error = (before.noise() / before.time() + before.noise().max(self.record.noise()) / self.time).sqrt();
            rate + FALLS_BY * error < (1.0 - CLOSE) * before.mean()
        };
        let before = match self.before {
            None => {
                let is_waiting = load < 1.0 + CLOSE && self.fastest_busy > (1.0 - CLOSE) * self.time;
                (is_paced && load > BEGINS_ABOVE && !is_waiting && now >= not_before).then_some(self.record)
            }
            Some(before) if has_fallen(before) => {
                not_before = now + (RESTS_FOR * self.time) as Nanos;
                None
            }
            Some(_) if !is_paced || load < ENDS_BELOW => None,
            Some(_) if self.arrivals > MOST_ARRIVALS => Some(self.record),
            Some(_) => return,
        };
        *self = Self { before, not_before, ..Self::default() };
    }
}
