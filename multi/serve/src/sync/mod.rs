//! The hand-offs between threads. `make loom` checks them.

mod completion;
mod idle;
mod joinable;
mod permits;
mod signal;
mod work_queue;

pub(crate) use completion::Completion;
pub(crate) use idle::Idle;
pub(crate) use joinable::{Guard, Joinable};
pub(crate) use permits::Permits;
pub(crate) use signal::Signal;
pub(crate) use work_queue::{Next, Seat, WorkQueue};

#[cfg(all(test, feature = "loom"))]
use loom::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::sync::PoisonError;
#[cfg(not(all(test, feature = "loom")))]
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Instant;

#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for one notification, or until the deadline. The error means that it had already passed.
fn wait<'a, T>(
    condition: &Condvar,
    guard: MutexGuard<'a, T>,
    deadline: Option<Instant>,
) -> Result<MutexGuard<'a, T>, MutexGuard<'a, T>> {
    match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
        None => Ok(condition.wait(guard).unwrap_or_else(PoisonError::into_inner)),
        Some(left) if left.is_zero() => Err(guard),
        Some(left) => Ok(condition.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0),
    }
}

#[cfg(all(test, feature = "loom"))]
mod interleavings;
