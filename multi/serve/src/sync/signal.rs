use super::{Condvar, Mutex, lock, wait};
use std::time::Instant;

/// Lets threads wait for something that another lock covers.
#[derive(Default)]
pub(crate) struct Signal {
    state: Mutex<State>,
    raised: Condvar,
}

#[derive(Default)]
struct State {
    count: u64,
    /// Signalling a condition variable is a system call even when nobody waits.
    sleepers: usize,
}

impl Signal {
    /// Call it after each change.
    pub(crate) fn raise(&self) {
        let mut state = lock(&self.state);
        state.count += 1;
        if state.sleepers > 0 {
            drop(state);
            self.raised.notify_all();
        }
    }

    /// Returns whether it came true before the deadline.
    pub(crate) fn wait_until(&self, deadline: Option<Instant>, mut is_true: impl FnMut() -> bool) -> bool {
        loop {
            let seen = lock(&self.state).count;
            if is_true() {
                return true;
            }
            let mut state = lock(&self.state);
            if state.count == seen {
                state.sleepers += 1;
                let woken = wait(&self.raised, state, deadline);
                let is_late = woken.is_err();
                woken.unwrap_or_else(|state| state).sleepers -= 1;
                if is_late {
                    return false;
                }
            }
        }
    }
}
