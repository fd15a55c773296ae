use super::{Mutex, lock};
use std::collections::VecDeque;

/// Work that has a thread only while there is some, and never more threads than it has seats.
///
/// Whoever is told to start a thread must do so. That thread calls [`enter`](Self::enter), and then
/// [`next`](Self::next) until it is sent away.
pub(crate) struct WorkQueue<T> {
    state: Mutex<State<T>>,
}

struct State<T> {
    items: VecDeque<T>,
    free_seats: usize,
    seated: usize,
    /// A thread is on its way. One is enough: if it finds more than it can take, it starts the next.
    is_expecting: bool,
    is_closed: bool,
}

/// A thread's right to take work.
pub(crate) struct Seat(());

pub(crate) enum Next {
    Work {
        seat: Seat,
        start_thread: bool,
    },
    /// There is none, and the seat has been given up.
    Rest,
    /// The seat is gone for good. With one seat, this comes exactly once, so that what belongs to it can be released.
    Closed,
}

impl<T> State<T> {
    fn calls_for_thread(&mut self) -> bool {
        let is_needed = self.is_closed || !self.items.is_empty();
        let calls = is_needed && !self.is_expecting && self.free_seats > 0;
        self.is_expecting |= calls;
        calls
    }

    fn give_up(&mut self, _: Seat) {
        self.free_seats += 1;
        self.seated -= 1;
    }
}

impl<T> WorkQueue<T> {
    pub(crate) fn new(seats: usize) -> Self {
        let state =
            State { items: VecDeque::new(), free_seats: seats, seated: 0, is_expecting: false, is_closed: false };
        Self { state: Mutex::new(state) }
    }

    /// Returns whether to start a thread. Once it is closed, it drops the item.
    #[inline]
    #[must_use]
    pub(crate) fn push(&self, item: T) -> bool {
        let mut state = lock(&self.state);
        if state.is_closed {
            drop(state);
            return false;
        }
        state.items.push_back(item);
        state.calls_for_thread()
    }

    /// Drops what is waiting. Returns whether to start a thread.
    #[must_use]
    pub(crate) fn close(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let dropped_outside_the_lock = std::mem::take(&mut state.items);
        let start_thread = state.calls_for_thread();
        drop(state);
        drop(dropped_outside_the_lock);
        start_thread
    }

    pub(crate) fn enter(&self) -> Seat {
        let mut state = lock(&self.state);
        state.is_expecting = false;
        state.seated += 1;
        state.free_seats = state.free_seats.checked_sub(1).expect("a thread is started only for a free seat");
        Seat(())
    }

    /// `take` is given the items, if there are any, and removes at least one.
    #[inline]
    pub(crate) fn next(&self, seat: Seat, take: impl FnOnce(&mut VecDeque<T>)) -> Next {
        let mut state = lock(&self.state);
        if state.is_closed {
            state.seated -= 1;
            return Next::Closed;
        }
        if state.items.is_empty() {
            state.give_up(seat);
            return Next::Rest;
        }
        take(&mut state.items);
        Next::Work { seat, start_thread: state.calls_for_thread() }
    }

    /// Leaves the work to another thread. Returns whether to start one.
    #[must_use]
    pub(crate) fn leave(&self, seat: Seat) -> bool {
        let mut state = lock(&self.state);
        state.give_up(seat);
        state.calls_for_thread()
    }

    /// For when no thread could be started. The caller gets the seat, unless another thread will come to the work.
    pub(crate) fn stand_in(&self) -> Option<Seat> {
        let mut state = lock(&self.state);
        if state.seated > 0 {
            state.is_expecting = false;
            return None;
        }
        drop(state);
        Some(self.enter())
    }

    /// Whether nothing is waiting and no thread is at work.
    pub(crate) fn is_at_rest(&self) -> bool {
        let state = lock(&self.state);
        state.items.is_empty() && state.seated == 0
    }
}
