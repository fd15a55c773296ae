//! rten panics on some valid models and inputs, and for want of threads. That is one of its limits, and no message for the user.

use infermux_sdk::{Result, error};
use rten::ThreadPool;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

thread_local!(static IS_IN_ENGINE: Cell<bool> = const { Cell::new(false) });

fn is_its_thread() -> bool {
    std::thread::current().name().is_some_and(|name| name.starts_with("rten-"))
}

/// Sends rten's panics to the log, and leaves all others to the hook that the application has.
fn keep_quiet() {
    let earlier = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if is_its_thread() || IS_IN_ENGINE.get() { tracing::debug!("rten {panic}") } else { earlier(panic) }
    }));
}

/// Makes a panic a refusal, since it would come again on each retry.
pub(crate) fn catch<T>(when: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET: Once = Once::new();
    QUIET.call_once(keep_quiet);
    IS_IN_ENGINE.set(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    IS_IN_ENGINE.set(false);
    result.unwrap_or_else(|_| Err(error!(Unsupported, "rten hit an internal error {when}")))
}

/// Without threads of its own, a pool falls back on one for the whole process, whose first failure is for good.
pub(crate) fn start_threads(count: usize) -> Result<ThreadPool> {
    let pool = ThreadPool::with_num_threads(count);
    if pool.run(is_its_thread) { Ok(pool) } else { Err(error!(Transient, "cannot start {count} more threads")) }
}
