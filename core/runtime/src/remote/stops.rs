//! The child's record of which runs the host has stopped.
//!
//! A stop comes on a channel of its own, and so may overtake its run or arrive during a later one. It therefore names
//! its run by number.

use super::wire::StopOrder;
use crate::lock;
use crate::stop::Stopper;
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Stops {
    last_id: AtomicU64,
    slots: Mutex<HashMap<u64, Runs>>,
}

struct Runs {
    stopper: Stopper,
    begun: u64,
    last_stopped: u64,
}

/// One slot's place in the record, until it is dropped.
pub(crate) struct Entry<'a> {
    stops: &'a Stops,
    pub(crate) id: u64,
}

impl Stops {
    pub(crate) fn add(&self, stopper: Stopper) -> Entry<'_> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        lock(&self.slots).insert(id, Runs { stopper, begun: 0, last_stopped: 0 });
        Entry { stops: self, id }
    }

    pub(crate) fn stop(&self, order: StopOrder) {
        if let Some(runs) = lock(&self.slots).get_mut(&order.slot) {
            runs.last_stopped = runs.last_stopped.max(order.run);
            runs.apply();
        }
    }
}

impl Runs {
    fn apply(&self) {
        if self.begun == self.last_stopped { self.stopper.stop() } else { self.stopper.reset() }
    }
}

impl Entry<'_> {
    pub(crate) fn begin_run(&self) {
        if let Some(runs) = lock(&self.stops.slots).get_mut(&self.id) {
            runs.begun += 1;
            runs.apply();
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        lock(&self.stops.slots).remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_that_is_early_or_late_ends_only_its_own_run() {
        let (stops, stopper) = (Stops::default(), Stopper::new(Box::new(drop)));
        let entry = stops.add(stopper.clone());
        let stop = |run| stops.stop(StopOrder { slot: entry.id, run });
        stop(1);
        entry.begin_run();
        assert!(stopper.check().is_err());
        entry.begin_run();
        stop(1);
        assert!(stopper.check().is_ok());
        stop(2);
        assert!(stopper.check().is_err());
    }
}
