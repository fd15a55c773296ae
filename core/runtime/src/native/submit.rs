//! Waits for a plugin that ends its requests by calling back. It is given a number and not a pointer, so one that
//! completes twice, or late, harms nothing.

use crate::fork::NoFork;
use crate::plugin::Origin;
use crate::{ffi, lock};
use infermux_abi::{Completion, Status};
use infermux_types::Result;
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

/// By the upper half of a ticket. The lower half counts a slot's requests.
static SLOTS: Mutex<BTreeMap<u32, Arc<Shared>>> = Mutex::new(BTreeMap::new());

fn with_slots<T>(work: impl FnOnce(&mut BTreeMap<u32, Arc<Shared>>) -> T) -> T {
    let _no_fork = NoFork::begin();
    work(&mut lock(&SLOTS))
}

struct Shared {
    origin: Origin,
    state: Mutex<State>,
    completed: Condvar,
}

#[derive(Default)]
struct State {
    awaited: Option<u64>,
    result: Option<Result<()>>,
}

/// One slot's side of its completions.
pub(crate) struct Waiter {
    slot: u32,
    requests: u32,
    shared: Arc<Shared>,
}

unsafe extern "C" fn complete(ticket: u64, status: Status, message: *const c_char) {
    // SAFETY: a plugin passes null or a C string.
    let result = ffi::outcome(status, || unsafe { ffi::string(message) }.unwrap_or_default());
    let shared = with_slots(|slots| slots.get(&((ticket >> 32) as u32)).cloned());
    if let Some(shared) = &shared {
        let mut state = lock(&shared.state);
        if state.awaited.take_if(|awaited| *awaited == ticket).is_some() {
            state.result = Some(result);
            return shared.completed.notify_one();
        }
    }
    let culprit = shared.map_or("a plugin".into(), |shared| shared.origin.to_string());
    // The subscriber is the application's code, and its panic must not unwind into the plugin.
    let _ = std::panic::catch_unwind(|| tracing::error!("{culprit} completed a request that had already ended"));
}

impl Waiter {
    pub(crate) fn new(origin: &Origin) -> Self {
        static NEXT_SLOT: AtomicU32 = AtomicU32::new(1);
        let slot = NEXT_SLOT.fetch_add(1, Relaxed);
        let shared = Arc::new(Shared { origin: origin.clone(), state: Mutex::default(), completed: Condvar::new() });
        with_slots(|slots| slots.insert(slot, shared.clone()));
        Self { slot, requests: 0, shared }
    }

    /// Calls `submit`, and returns when the request has ended.
    pub(crate) fn run(&mut self, submit: impl FnOnce(&Completion) -> Result<()>) -> Result<()> {
        self.requests = self.requests.wrapping_add(1);
        let ticket = u64::from(self.slot) << 32 | u64::from(self.requests);
        *lock(&self.shared.state) = State { awaited: Some(ticket), result: None };
        submit(&Completion { ticket, complete }).inspect_err(|_| lock(&self.shared.state).awaited = None)?;
        let waiting = self.shared.completed.wait_while(lock(&self.shared.state), |state| state.result.is_none());
        waiting.unwrap_or_else(PoisonError::into_inner).result.take().expect("just waited for")
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        with_slots(|slots| slots.remove(&self.slot));
    }
}
