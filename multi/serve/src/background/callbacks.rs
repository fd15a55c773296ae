//! Runs one model's callbacks. They may be slow, or wait for other requests, so each gets a thread, up to a limit.

use super::threads::{Job, Pool, Threads};
use crate::sync::{Next, Seat, Signal, WorkQueue};
use infermux_types::Error;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// For each model, so that one whose callbacks all block holds up no other.
const MOST_AT_ONCE: usize = 64;
/// Those that have had to wait for a lease count apart, since the callbacks behind them may hold every one.
const MOST_ASIDE: usize = 960;

type Call = Box<dyn FnOnce() + Send>;

thread_local! {
    /// Whose callback this thread is in.
    static CURRENT: Cell<*const Callbacks> = const { Cell::new(std::ptr::null()) };
    static SEAT: Cell<Option<Seat>> = const { Cell::new(None) };
}

pub(crate) struct Callbacks {
    queue: WorkQueue<Call>,
    threads: Arc<Threads>,
    /// How many are running without a seat.
    aside: AtomicUsize,
    rested: Signal,
}

impl Callbacks {
    pub(crate) fn new(threads: &Arc<Threads>) -> Arc<Self> {
        Self::with_limit(threads, MOST_AT_ONCE)
    }

    /// With a limit of 1, they run in order.
    pub(super) fn with_limit(threads: &Arc<Threads>, limit: usize) -> Arc<Self> {
        let queue = WorkQueue::new(limit);
        Arc::new(Self { queue, threads: threads.clone(), aside: 0.into(), rested: Signal::default() })
    }

    pub(crate) fn call(self: &Arc<Self>, call: impl FnOnce() + Send + 'static) {
        if self.push(call) {
            self.start_thread();
        }
    }

    /// The half of [`call`](Self::call) that is safe under any lock. Returns whether the other half is due.
    #[must_use]
    pub(super) fn push(&self, call: impl FnOnce() + Send + 'static) -> bool {
        self.queue.push(Box::new(call))
    }

    pub(super) fn start_thread(self: &Arc<Self>) {
        self.threads.run(Pool::Callbacks, self.clone());
    }

    pub(crate) fn are_running(&self) -> bool {
        // In this order, since a callback is counted aside before it leaves its seat.
        !self.queue.is_at_rest() || self.aside.load(SeqCst) > 0
    }

    /// If the caller is one of them, lets the next one start.
    pub(crate) fn step_aside(self: &Arc<Self>) {
        let Some(seat) = self.is_current_thread().then(|| SEAT.take()).flatten() else { return };
        if self.aside.fetch_update(SeqCst, SeqCst, |count| (count < MOST_ASIDE).then_some(count + 1)).is_err() {
            SEAT.set(Some(seat));
        } else if self.queue.leave(seat) {
            self.start_thread();
        }
    }

    pub(crate) fn is_current_thread(&self) -> bool {
        std::ptr::eq(CURRENT.get(), self)
    }

    /// Waits for those that are due.
    pub(crate) fn wait(&self, patience: Duration) {
        self.rested.wait_until(Instant::now().checked_add(patience), || !self.are_running());
    }

    fn serve(self: &Arc<Self>, mut seat: Seat) {
        let outer = CURRENT.replace(Arc::as_ptr(self));
        let outer_seat = SEAT.take();
        let mut call = None;
        while let Next::Work { seat: kept, start_thread } = self.queue.next(seat, |calls| call = calls.pop_front()) {
            if start_thread {
                self.start_thread();
            }
            SEAT.set(Some(kept));
            if let Some(Err(panic)) = call.take().map(|call| catch_unwind(AssertUnwindSafe(call))) {
                tracing::error!("a callback panicked: {}", infermux_types::text::panic_message(&*panic));
            }
            let Some(kept) = SEAT.take() else {
                self.aside.fetch_sub(1, SeqCst);
                break;
            };
            seat = kept;
        }
        SEAT.set(outer_seat);
        CURRENT.set(outer);
        self.rested.raise();
    }
}

impl Job for Callbacks {
    fn run(self: Arc<Self>) {
        self.serve(self.queue.enter());
    }

    /// Late, and on a device's thread, is better than never.
    fn do_without_thread(self: Arc<Self>, _why: Error) {
        if let Some(seat) = self.queue.stand_in() {
            self.serve(seat);
        }
    }
}
