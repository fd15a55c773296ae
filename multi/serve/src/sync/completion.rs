use super::{Condvar, Mutex, lock, wait};
use std::task::Waker;
use std::time::Instant;

pub(crate) type Callback<T> = Box<dyn FnOnce(T) + Send>;

/// Carries one value to whoever waits for it: a thread, a task or a callback.
///
/// No value, waker or callback is used or dropped under its lock, since each can run the application's code.
pub(crate) struct Completion<T> {
    state: Mutex<State<T>>,
    done: Condvar,
}

struct State<T> {
    value: Option<T>,
    taker: Taker<T>,
    /// Signalling a condition variable is a system call even when nobody waits.
    sleepers: u32,
}

enum Taker<T> {
    Holder(Option<Waker>),
    Callback(Callback<T>),
    Nobody,
}

impl<T> Default for Completion<T> {
    fn default() -> Self {
        Self { state: Mutex::new(State { value: None, taker: Taker::Holder(None), sleepers: 0 }), done: Condvar::new() }
    }
}

impl<T> Completion<T> {
    /// Hands the value over. If a callback wants it, both come back for the caller to run where it sees fit.
    #[must_use]
    pub(crate) fn complete(&self, value: T) -> Option<(Callback<T>, T)> {
        let mut state = lock(&self.state);
        let waker = match std::mem::replace(&mut state.taker, Taker::Holder(None)) {
            Taker::Holder(waker) => waker,
            Taker::Callback(callback) => return Some((callback, value)),
            Taker::Nobody => {
                drop(state);
                return None;
            }
        };
        state.value = Some(value);
        let has_sleepers = state.sleepers > 0;
        drop(state);
        if has_sleepers {
            self.done.notify_all();
        }
        if let Some(waker) = waker {
            waker.wake();
        }
        None
    }

    pub(crate) fn is_complete(&self) -> bool {
        lock(&self.state).value.is_some()
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<T> {
        lock(&self.state).value.take()
    }

    /// Waits until the value is there or the deadline has passed, and says whether it is there.
    pub(crate) fn wait_until(&self, deadline: Option<Instant>) -> bool {
        let mut state = lock(&self.state);
        while state.value.is_none() {
            state.sleepers += 1;
            let woken = wait(&self.done, state, deadline);
            let is_late = woken.is_err();
            state = woken.unwrap_or_else(|state| state);
            state.sleepers -= 1;
            if is_late {
                return false;
            }
        }
        true
    }

    pub(crate) fn wait(&self) -> T {
        loop {
            if let Some(value) = self.take() {
                return value;
            }
            self.wait_until(None);
        }
    }

    /// Takes the value, or has `waker` woken when it comes.
    pub(crate) fn poll(&self, waker: &Waker) -> Option<T> {
        self.take_or(Taker::Holder(Some(waker.clone()))).map(|(_, value)| value)
    }

    /// Has a waiting task look again, though the value has not come.
    pub(crate) fn wake_task(&self) {
        let waker = if let Taker::Holder(waker) = &mut lock(&self.state).taker { waker.take() } else { None };
        waker.into_iter().for_each(Waker::wake);
    }

    /// Leaves the value to a callback. If it is there already, both come back.
    #[must_use]
    pub(crate) fn call_back(&self, callback: Callback<T>) -> Option<(Callback<T>, T)> {
        match self.take_or(Taker::Callback(callback))? {
            (Taker::Callback(callback), value) => Some((callback, value)),
            _ => unreachable!("the taker comes back as it went in"),
        }
    }

    /// Drops the value, now or when it comes.
    pub(crate) fn detach(&self) {
        self.take_or(Taker::Nobody);
    }

    fn take_or(&self, taker: Taker<T>) -> Option<(Taker<T>, T)> {
        let mut state = lock(&self.state);
        if let Some(value) = state.value.take() {
            return Some((taker, value));
        }
        let earlier = std::mem::replace(&mut state.taker, taker);
        drop(state);
        drop(earlier);
        None
    }
}
