//! Counts what is under way for one model, so that closing can wait for it without ever waiting for what hangs.

use crate::sync::Signal;
use infermux_runtime::lock;
use infermux_sched::CandidateId;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    /// It ends when it is told to.
    Sure,
    /// A slot of this candidate, or a call to its plugin, which may never return.
    MayHang(CandidateId),
    /// Anything else that may not return, such as releasing what such a candidate holds.
    Aside,
}

#[derive(Default)]
pub(crate) struct Outstanding {
    work: Mutex<Vec<Work>>,
    ended: Signal,
}

/// The work counts until this is dropped.
pub(crate) struct Counted(Arc<Outstanding>, Work);

impl Drop for Counted {
    fn drop(&mut self) {
        let mut all = lock(&self.0.work);
        if let Some(index) = all.iter().rposition(|work| *work == self.1) {
            all.swap_remove(index);
        }
        drop(all);
        self.0.ended.raise();
    }
}

impl Outstanding {
    pub(crate) fn begin(self: &Arc<Self>, work: Work) -> Counted {
        lock(&self.work).push(work);
        Counted(self.clone(), work)
    }

    pub(crate) fn count(&self, work: Work) -> usize {
        lock(&self.work).iter().filter(|other| **other == work).count()
    }

    /// Waits `patience` for all of it, and then, if `for_sure`, as long as it takes for what cannot hang. Returns
    /// whether all has ended.
    pub(crate) fn wait(&self, patience: Duration, for_sure: bool) -> bool {
        self.ended.wait_until(Instant::now().checked_add(patience), || lock(&self.work).is_empty());
        self.ended.wait_until(None, || !for_sure || self.count(Work::Sure) == 0);
        lock(&self.work).is_empty()
    }
}
