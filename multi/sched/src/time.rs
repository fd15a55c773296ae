//! The scheduler's time. It is told what time it is, and says when it wants to be called again.

/// Nanoseconds since any fixed moment.
pub type Nanos = u64;

/// A time that never comes.
pub const NEVER: Nanos = Nanos::MAX;
/// One millisecond.
pub const MILLISECOND: Nanos = 1_000_000;
/// One second.
pub const SECOND: Nanos = 1_000 * MILLISECOND;

/// The present time, and the earliest time that any part is waiting for.
#[derive(Debug)]
pub(crate) struct Clock {
    now: Nanos,
    alarm: Nanos,
}

impl Clock {
    pub(crate) fn at(now: Nanos) -> Self {
        Self { now, alarm: NEVER }
    }

    pub(crate) fn now(&self) -> Nanos {
        self.now
    }

    pub(crate) fn alarm(&self) -> Nanos {
        self.alarm
    }

    /// Time that goes backwards stands still.
    pub(crate) fn advance(&mut self, now: Nanos) {
        self.now = self.now.max(now);
    }

    pub(crate) fn wake_by(&mut self, time: Nanos) {
        self.alarm = self.alarm.min(time);
    }

    /// Whether `time` has come. If it has not, this sets the alarm for it.
    pub(crate) fn has_come(&mut self, time: Nanos) -> bool {
        if time > self.now {
            self.wake_by(time);
        }
        time <= self.now
    }
}
