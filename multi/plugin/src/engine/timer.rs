//! Deadlines, the watchdog and probes. Its thread sleeps until something is due.

use super::Engine;
use super::threads::Kind;
use infermux_runtime::lock;
use infermux_sched::{Event, MILLISECOND, NEVER, Nanos};
use infermux_types::Result;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

/// While the watchdog is due, it sleeps no longer than this, and so knows to within this when the process was stopped.
const LONGEST_SLEEP: Nanos = 500 * MILLISECOND;
/// Waking this late means that the whole process stood still: it was stopped, or its machine was.
const SUSPENSION: Nanos = 250 * MILLISECOND;

#[derive(Default)]
pub(crate) struct Timer {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    tick_at: Option<Nanos>,
    sleepers: Vec<(Nanos, Waker)>,
    stopped: bool,
    /// From when the process was last known to run, until when the thread should next look. `None` while nothing is due.
    away: Option<Range<Nanos>>,
}

impl Timer {
    pub(super) fn stop(&self) {
        let mut state = lock(&self.state);
        state.stopped = true;
        let sleepers = std::mem::take(&mut state.sleepers);
        drop(state);
        self.changed.notify_one();
        sleepers.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

impl Engine {
    /// Not left until it is needed: a thread that could not start then would let a hang go unseen.
    pub(super) fn start_timer(self: &Arc<Self>) -> Result<()> {
        let engine = self.clone();
        self.threads.spawn("infermux-timer".into(), Kind::Sure, move || engine.keep_time())
    }

    pub(super) fn arm_timer(&self, time: Nanos) {
        self.set_timer(|state| state.tick_at = Some(time.min(state.tick_at.unwrap_or(NEVER))));
    }

    /// Wakes a task at `time`. Returns false if the timer has stopped.
    pub(crate) fn wake_at(&self, time: Instant, waker: &Waker) -> bool {
        let sleeper = (self.nanos(time), waker.clone());
        self.set_timer(|state| state.sleepers.push(sleeper))
    }

    fn set_timer(&self, change: impl FnOnce(&mut State)) -> bool {
        let mut state = lock(&self.timer.state);
        if state.stopped {
            return false;
        }
        change(&mut state);
        state.away.get_or_insert_with(|| self.now()..self.now());
        self.timer.changed.notify_one();
        true
    }

    fn keep_time(self: &Arc<Self>) {
        let mut state = lock(&self.timer.state);
        while !state.stopped {
            let now = self.now();
            if let Some(away) = state.away.replace(now..now).filter(|away| now > away.end + SUSPENSION) {
                drop(state);
                self.step(self.books(), Event::Suspended(now - away.start));
                state = lock(&self.timer.state);
                continue;
            }
            let next = state.sleepers.iter().map(|(time, _)| *time).chain(state.tick_at).min();
            state = match next {
                None => {
                    state.away = None;
                    self.timer.changed.wait(state).unwrap_or_else(PoisonError::into_inner)
                }
                Some(next) if next > now => {
                    let sleep = LONGEST_SLEEP.min(next - now);
                    state.away = Some(now..now + sleep);
                    let woken = self.timer.changed.wait_timeout(state, Duration::from_nanos(sleep));
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
                Some(_) => {
                    let tick = state.tick_at.take_if(|time| *time <= now);
                    let due: Vec<_> = state.sleepers.extract_if(.., |(time, _)| *time <= now).collect();
                    drop(state);
                    if tick.is_some() {
                        let mut books = self.books();
                        books.armed = NEVER;
                        self.step(books, Event::Tick);
                    }
                    due.into_iter().for_each(|(_, waker)| self.callbacks.run(Box::new(move || waker.wake())));
                    lock(&self.timer.state)
                }
            };
        }
    }
}
