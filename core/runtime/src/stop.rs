//! Ends a slot's run from another thread.

use crate::lock;
use infermux_types::{Error, ErrorKind, Result, bail, error};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

/// Tells an engine whether its slot is stopped. It must not wait for a run.
pub(crate) type Signal = Box<dyn FnMut(bool) + Send>;

/// Stops the runs of one slot. It does nothing once that slot has been dropped.
#[derive(Clone)]
pub struct Stopper(Arc<Shared>);

struct Shared {
    /// Changed only under the lock, so that the engine hears of changes in their order.
    is_stopped: AtomicBool,
    signal: Mutex<Option<Signal>>,
}

impl Stopper {
    pub(crate) fn new(signal: Signal) -> Self {
        Self(Arc::new(Shared { is_stopped: false.into(), signal: Mutex::new(Some(signal)) }))
    }

    /// Makes the current run fail soon as `Cancelled`, unless it succeeds first, and every later run until
    /// [`reset`](Self::reset). It does not wait.
    pub fn stop(&self) {
        self.set(true);
    }

    /// Withdraws a stop. Call it between runs.
    pub fn reset(&self) {
        self.set(false);
    }

    fn set(&self, is_stopped: bool) {
        let mut signal = lock(&self.0.signal);
        if self.0.is_stopped.swap(is_stopped, SeqCst) != is_stopped
            && let Some(signal) = &mut *signal
        {
            signal(is_stopped);
        }
    }

    /// Fails if the slot is stopped.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.0.is_stopped.load(SeqCst) {
            bail!(Cancelled, "the run was stopped");
        }
        Ok(())
    }

    /// As [`check`](Self::check), and calls `begin` before any stop can come after it.
    pub(crate) fn check_and(&self, begin: impl FnOnce()) -> Result<()> {
        let _no_stop_meanwhile = lock(&self.0.signal);
        self.check().map(|()| begin())
    }

    /// An engine reports a stop as some failure of its own.
    pub(crate) fn explain(&self, why: Error) -> Error {
        if self.check().is_err() && why.kind() != ErrorKind::Lost {
            error!(Cancelled, "the run was stopped")
        } else {
            why
        }
    }

    /// Lets go of the engine, before its slot is released.
    pub(crate) fn disconnect(&self) {
        let _dropped_outside_the_lock = lock(&self.0.signal).take();
    }
}
