//! Ends a model, and leaves the others as they are.

use super::LoadedModel;
use crate::background::{MustNotWait, Niceness, Work};
use crate::dispatch::Stage;
use crate::workers::Worker;
use infermux_runtime::lock;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long to wait for a thread that may be hung.
const PATIENCE: Duration = Duration::from_millis(250);

impl LoadedModel {
    /// Takes no more requests, and returns whether those that have started ended within `time`.
    pub(crate) fn drain(&self, time: Duration) -> bool {
        self.dispatch.close(Stage::Closing);
        self.dispatch.outlets.changed.wait_until(Instant::now().checked_add(time), || self.dispatch.in_flight() == 0);
        self.dispatch.in_flight() == 0
    }

    /// Lets started requests finish, for at most `grace` if there is one, cancels the rest, and releases the slots.
    /// If `thorough`, it waits as long as it takes for callbacks, and for runs that have been told to stop.
    pub(crate) fn shut_down(self: &Arc<Self>, grace: Option<Duration>, thorough: bool) {
        if MustNotWait::applies() {
            // A waker dropped the last handle on a device's thread, which the wait below would be waiting for.
            let this = self.clone();
            return self.callbacks.call(move || this.shut_down(grace, thorough));
        }
        let is_first = self.dispatch.close(Stage::ShuttingDown);
        let deadline = grace.and_then(|grace| Instant::now().checked_add(grace));
        self.dispatch.outlets.changed.wait_until(deadline, || self.dispatch.in_flight() == 0);
        self.dispatch.cancel_all();

        let mut slots = self.dispatch.retire();
        self.lender.permits.wake_tasks();
        for (slots, candidate) in slots.iter_mut().zip(&self.described().candidates) {
            slots.workers.iter().for_each(Worker::retire);
            slots.model.take_if(|_| !candidate.watched);
        }
        let machine = lock(&self.machine).take();
        for supervisor in machine.iter().flat_map(|machine| machine.leave(&self.dispatch)) {
            // A child that is stuck in a driver does not die at once.
            self.release_aside(move || supervisor.isolator.close());
        }
        // A process that exits while an engine is computing can crash in that engine's destructors.
        let thorough = thorough && is_first;
        let none_hangs = self.context().outstanding.wait(if is_first { PATIENCE } else { Duration::ZERO }, thorough);
        self.await_callbacks(if thorough { Duration::MAX } else { PATIENCE });
        let lender = self.lender.clone();
        let release = move || {
            drop(slots);
            lender.clear();
        };
        if none_hangs { release() } else { self.release_aside(release) }
    }

    /// Unless the caller is one of them.
    fn await_callbacks(&self, patience: Duration) {
        let all = [&self.callbacks, &self.dispatch.outlets.events.in_order];
        if !all.iter().any(|callbacks| callbacks.is_current_thread()) {
            all.iter().for_each(|callbacks| callbacks.wait(patience));
        }
    }

    fn release_aside(&self, release: impl FnOnce() + Send + 'static) {
        // With no thread to be had, dropping the closure still lets go of what it owns.
        self.spawn("infermux-release".into(), Niceness::default(), Work::Aside, release, drop);
    }
}
