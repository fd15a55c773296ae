//! Deadlines, the watchdog, probes and sweeps. One thread sleeps until something is due.

use crate::sync::Signal;
use infermux_runtime::lock;
use infermux_sched::{MILLISECOND, NEVER, Nanos};
use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// While anything is due, it sleeps no longer than this, and so knows to within this when the process was stopped.
const LONGEST_SLEEP: Nanos = 500 * MILLISECOND;
/// Waking this late means that the whole process stood still: it was stopped, or its machine was.
const SUSPENSION: Nanos = 250 * MILLISECOND;

/// Turns instants into the scheduler's numbers, and back.
#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    #[inline]
    pub(crate) fn now(self) -> Nanos {
        self.0.elapsed().as_nanos().try_into().unwrap_or(NEVER)
    }

    pub(crate) fn instant(self, time: Nanos) -> Instant {
        self.0 + Duration::from_nanos(time)
    }
}

/// Names one that has been set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Alarm {
    pub(crate) time: Nanos,
    number: u64,
}

/// It is told for how long the process has just stood still, or 0. It may be rung early, and must not block.
type Ring = Box<dyn FnOnce(Nanos) + Send>;

pub(crate) struct Timer {
    pub(crate) clock: Clock,
    state: Mutex<State>,
    changed: Signal,
}

#[derive(Default)]
struct State {
    alarms: BTreeMap<Alarm, Ring>,
    count: u64,
    is_stopped: bool,
    /// From when the process was last known to run, until when the thread should next look. `None` while nothing is due.
    away: Option<Range<Nanos>>,
}

fn ring(alarms: BTreeMap<Alarm, Ring>, stood_still: Nanos) {
    // A waker is the application's code.
    alarms.into_values().for_each(|ring| drop(catch_unwind(AssertUnwindSafe(|| ring(stood_still)))));
}

impl Timer {
    /// Someone must then give it a thread, for [`keep_time`](Self::keep_time).
    pub(crate) fn new() -> Self {
        Self { clock: Clock(Instant::now()), state: Mutex::default(), changed: Signal::default() }
    }

    /// `None` once the timer has stopped.
    pub(crate) fn set(&self, time: Nanos, ring: impl FnOnce(Nanos) + Send + 'static) -> Option<Alarm> {
        let state = lock(&self.state);
        if state.is_stopped {
            drop(state);
            return None;
        }
        Some(self.insert(state, time, Box::new(ring)))
    }

    fn insert(&self, mut state: MutexGuard<State>, time: Nanos, ring: Ring) -> Alarm {
        state.count += 1;
        let alarm = Alarm { time, number: state.count };
        state.alarms.insert(alarm, ring);
        let is_news = state.away.as_ref().is_none_or(|away| time < away.end);
        state.away.get_or_insert_with(|| self.clock.now()..self.clock.now());
        drop(state);
        if is_news {
            self.changed.raise();
        }
        alarm
    }

    pub(crate) fn cancel(&self, alarm: Alarm) {
        let _dropped_outside_the_lock = lock(&self.state).alarms.remove(&alarm);
    }

    /// Has its thread do some brief work, which comes back if that has stopped.
    pub(super) fn run_soon<W: FnOnce() + Send + 'static>(&self, work: W) -> Result<(), W> {
        let state = lock(&self.state);
        if state.is_stopped {
            return Err(work);
        }
        self.insert(state, 0, Box::new(|_| work()));
        Ok(())
    }

    /// Its thread rings what is left, and ends.
    pub(crate) fn stop(&self) {
        lock(&self.state).is_stopped = true;
        self.changed.raise();
    }

    pub(crate) fn keep_time(&self) {
        loop {
            let now = self.clock.now();
            let mut state = lock(&self.state);
            let away = state.away.replace(now..now).filter(|away| now > away.end + SUSPENSION);
            let later = match state.is_stopped || away.is_some() {
                true => BTreeMap::new(),
                false => state.alarms.split_off(&Alarm { time: now, number: u64::MAX }),
            };
            let due = std::mem::replace(&mut state.alarms, later);
            if !due.is_empty() {
                drop(state);
                ring(due, away.map_or(0, |away| now - away.start));
                continue;
            }
            if state.is_stopped {
                return;
            }
            let until = state.alarms.keys().next().map(|next| next.time.min(now + LONGEST_SLEEP));
            state.away = until.map(|until| now..until);
            drop(state);
            self.changed.wait_until(until.map(|until| self.clock.instant(until)), || {
                let state = lock(&self.state);
                let is_sooner = match until {
                    Some(until) => state.alarms.keys().next().is_some_and(|next| next.time < until),
                    // Even if that alarm has been cancelled since: no later one would be news.
                    None => state.away.is_some(),
                };
                state.is_stopped || is_sooner
            });
        }
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;
    use std::sync::{Arc, mpsc};

    #[test]
    fn an_alarm_that_is_cancelled_before_the_thread_wakes_does_not_silence_the_next() {
        let timer = Arc::new(Timer::new());
        let kept = timer.clone();
        std::thread::spawn(move || kept.keep_time());
        for _ in 0..20 {
            std::thread::sleep(Duration::from_millis(1));
            timer.cancel(timer.set(NEVER, drop).unwrap());
            std::thread::sleep(Duration::from_millis(1));
            let (sender, rung) = mpsc::channel();
            timer.set(timer.clock.now(), move |_| _ = sender.send(()));
            rung.recv_timeout(Duration::from_secs(20)).unwrap();
        }
        timer.stop();
    }
}
