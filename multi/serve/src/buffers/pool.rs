//! The idle buffers of one memory domain, whichever models they are of, and when they are given back.
//!
//! A blob never passes from one model to another, since its plugin was told which tensor it is for.

use crate::background::{Alarm, Job, Niceness, Pool, Threads};
use crate::sync::{Next, Seat, WorkQueue};
use infermux_runtime::{Domain, lock};
use infermux_sched::{MILLISECOND, Nanos, SECOND};
use infermux_types::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

/// How many bytes may lie idle.
const BUDGET: usize = 256 << 20;
/// Buffers that have not been needed for this long are freed.
pub(super) const UNNEEDED_AFTER: Nanos = 2 * SECOND;
/// Or this long, over the budget. Freeing at once would have a steady load of large tensors allocate for each request.
const UNNEEDED_OVER_BUDGET: Nanos = 100 * MILLISECOND;
/// A buffer of this size is worth replacing when requests have become small.
pub(crate) const LARGE: usize = 1 << 20;

/// Keeps buffers of a pool.
pub(crate) trait Holder: Send + Sync {
    /// Frees what the sweep asks for. Returns whether a later sweep may find more.
    fn give_back(&self, sweep: &Sweep) -> bool;
}

pub(crate) struct Sweep<'a> {
    pool: &'a BufferPool,
    now: Nanos,
}

impl Sweep<'_> {
    /// Whether to free a buffer that was last needed then.
    pub(crate) fn takes(&self, needed_at: Nanos) -> bool {
        needed_at + self.pool.patience() <= self.now
    }
}

pub(crate) struct BufferPool {
    pub(crate) domain: Domain,
    /// Allocations that nobody is waiting for, and that have not returned.
    pub(crate) late_allocations: AtomicUsize,
    pub(super) idle_bytes: AtomicUsize,
    state: Mutex<State>,
    /// One seat, since freeing a device's memory may hang.
    sweeps: WorkQueue<()>,
    threads: Arc<Threads>,
}

#[derive(Default)]
struct State {
    holders: Vec<Weak<dyn Holder>>,
    next_sweep: Option<Alarm>,
}

impl BufferPool {
    pub(crate) fn new(domain: Domain, threads: &Arc<Threads>) -> Arc<Self> {
        Arc::new(Self {
            domain,
            late_allocations: 0.into(),
            idle_bytes: 0.into(),
            state: Mutex::default(),
            sweeps: WorkQueue::new(1),
            threads: threads.clone(),
        })
    }

    pub(crate) fn register(&self, holder: Weak<dyn Holder>) {
        let holders = &mut lock(&self.state).holders;
        holders.retain(|holder| holder.strong_count() > 0);
        holders.push(holder);
    }

    pub(super) fn now(&self) -> Nanos {
        self.threads.timer.clock.now()
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.idle_bytes.load(Relaxed) > BUDGET
    }

    fn patience(&self) -> Nanos {
        if self.is_over_budget() { UNNEEDED_OVER_BUDGET } else { UNNEEDED_AFTER }
    }

    /// Some holder now has something that a sweep may free.
    pub(crate) fn sweep_later(self: &Arc<Self>, now: Nanos) {
        let time = now + self.patience() / 2;
        let mut state = lock(&self.state);
        if state.next_sweep.is_some_and(|alarm| alarm.time <= time) {
            return;
        }
        let pool = Arc::downgrade(self);
        let alarm = self.threads.timer.set(time, move |_| pool.upgrade().into_iter().for_each(Self::start_sweep));
        std::mem::replace(&mut state.next_sweep, alarm).inspect(|later| self.threads.timer.cancel(*later));
    }

    fn start_sweep(self: Arc<Self>) {
        lock(&self.state).next_sweep = None;
        if self.sweeps.push(()) {
            self.threads.run(Pool::Workers(Niceness::default()), self.clone());
        }
    }

    fn sweep(self: &Arc<Self>, mut seat: Seat, can_free: bool) {
        while let Next::Work { seat: kept, .. } = self.sweeps.next(seat, |asked| asked.clear()) {
            seat = kept;
            let holders = lock(&self.state).holders.clone();
            let sweep = Sweep { pool: self, now: self.now() };
            let holders = holders.iter().filter_map(Weak::upgrade);
            if !can_free || holders.filter(|holder| holder.give_back(&sweep)).count() > 0 {
                self.sweep_later(self.now());
            }
        }
    }
}

impl Job for BufferPool {
    fn run(self: Arc<Self>) {
        self.sweep(self.sweeps.enter(), true);
    }

    /// The caller is the timer, which must not hang.
    fn do_without_thread(self: Arc<Self>, _why: Error) {
        if let Some(seat) = self.sweeps.stand_in() {
            self.sweep(seat, false);
        }
    }
}
