//! What a model has lately asked for. Models that share hardware are ranked by it.

use crate::rate::Rate;
use crate::time::{MILLISECOND, NEVER, Nanos, SECOND};

/// A model counts as active, and its deadline as in force, for this long after its last request. That covers a camera
/// of one frame a second.
const ACTIVE_FOR: Nanos = 2 * SECOND;
/// A model that has had requests in flight for this long without a break has a backlog. Cameras at two thirds of a
/// device's capacity catch up on a run of four times their own in about a third of it.
const BACKLOG_AFTER: Nanos = 250 * MILLISECOND;
/// Trying again whether lower priorities fit within a deadline may cost a burst of requests, so it is done this rarely.
const MISS_REMEMBERED_FOR: Nanos = 10 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct Demand {
    asked: Rate,
    active_until: Nanos,
    busy_since: Option<Nanos>,
    /// The least time that a recent request was given, and until when that counts.
    time_allowed: Nanos,
    time_allowed_until: Nanos,
    missed_until: Nanos,
}

impl Demand {
    pub(super) fn submitted(&mut self, now: Nanos, deadline: Nanos) {
        self.asked.count(now, 1.0, 0.0);
        // A caller that starts each request as the last one ends has no break.
        if self.busy_since.is_none() || self.active_until.saturating_add(MILLISECOND) < now + ACTIVE_FOR {
            self.busy_since = Some(now);
        }
        self.active_until = NEVER;
        let time_allowed = deadline.saturating_sub(now);
        if deadline != NEVER && self.time_allowed(now).is_none_or(|earlier| time_allowed <= earlier) {
            self.time_allowed = time_allowed;
            self.time_allowed_until = now + ACTIVE_FOR;
        }
    }

    /// Its last request has ended.
    pub(super) fn rested(&mut self, now: Nanos) {
        self.active_until = now + ACTIVE_FOR;
    }

    pub(super) fn missed_deadline(&mut self, now: Nanos) {
        self.missed_until = now + MISS_REMEMBERED_FOR;
    }

    /// Requests a nanosecond.
    pub(crate) fn rate(&self, now: Nanos) -> f64 {
        self.asked.at(now)
    }

    pub(crate) fn is_active(&self, now: Nanos) -> bool {
        now < self.active_until
    }

    pub(crate) fn has_backlog(&self, now: Nanos) -> bool {
        self.active_until == NEVER && self.busy_since.is_some_and(|since| since + BACKLOG_AFTER <= now)
    }

    pub(crate) fn time_allowed(&self, now: Nanos) -> Option<Nanos> {
        (now < self.time_allowed_until).then_some(self.time_allowed)
    }

    pub(crate) fn has_missed_deadline(&self, now: Nanos) -> bool {
        now < self.missed_until
    }
}
