//! Waits awake for what is about to happen. Waking a thread takes far longer than a short run.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// A few wake-ups on a slow virtual machine. No thread spins for longer, nor after a longer run or wait.
pub const SHORT: Duration = Duration::from_micros(150);

static SPINNING: AtomicUsize = AtomicUsize::new(0);
static COMPUTING: AtomicUsize = AtomicUsize::new(0);

/// Not a `LazyLock`, which a forked child could inherit half made.
fn cores() -> usize {
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        CORES.store(thread::available_parallelism().map_or(1, Into::into), Relaxed);
    }
    CORES.load(Relaxed)
}

/// For a forked child.
pub(crate) fn forget_other_threads() {
    SPINNING.store(0, Relaxed);
    COMPUTING.store(0, Relaxed);
}

/// While one lives, an engine needs the cores, and no thread of this process spins.
pub struct Computing(());

impl Computing {
    /// It lasts until it is dropped.
    pub fn begin() -> Self {
        COMPUTING.fetch_add(1, Relaxed);
        Self(())
    }

    /// Whether any lives.
    pub fn is_going_on() -> bool {
        COMPUTING.load(Relaxed) > 0
    }
}

impl Drop for Computing {
    fn drop(&mut self) {
        COMPUTING.fetch_sub(1, Relaxed);
    }
}

/// One kind of wait, which is spun through if the last one was short.
#[derive(Default)]
pub struct Spinner {
    was_short: AtomicBool,
}

impl Spinner {
    /// Returns what `block` does, which must not block once `is_over`.
    #[inline]
    pub fn wait<T>(&self, is_over: impl Fn() -> bool, block: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        if self.was_short.load(Relaxed) && cores() > 1 {
            let has_a_core = SPINNING.fetch_add(1, Relaxed) < cores();
            while has_a_core && COMPUTING.load(Relaxed) == 0 && !is_over() && start.elapsed() < SHORT {
                // Whoever is waited for may be on this very core.
                thread::yield_now();
            }
            SPINNING.fetch_sub(1, Relaxed);
        }
        let result = block();
        self.was_short.store(start.elapsed() < SHORT, Relaxed);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn it_spins_only_after_a_short_wait_and_never_beside_an_engine() {
        let looks = |was_short: bool| {
            let count = Cell::new(0);
            Spinner { was_short: was_short.into() }.wait(|| count.replace(count.get() + 1) > 0, || count.get())
        };
        assert_eq!((looks(false), looks(true) > 0), (0, cores() > 1));
        let _engine = Computing::begin();
        assert_eq!(looks(true), 0);
    }
}
