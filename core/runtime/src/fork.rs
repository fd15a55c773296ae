//! What `fork()` means for handles, and for the locks of engines.
//!
//! A forked child has only the thread that forked. A lock that another thread held stays held for ever, and so does a
//! library that it had half loaded. Engines take such locks while they load, list, compile and release, often on a
//! thread of ours that the application knows nothing of. So a fork waits for those steps to end. If they take too long
//! it goes ahead, and the child refuses by name to enter any engine.

use infermux_types::{Result, bail, room};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

/// Enough for an engine on the processor to compile a usual model. TensorRT may take minutes.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_micros(200);

static FORKS: AtomicU32 = AtomicU32::new(0);
/// The low half counts the steps under way, and the high half the forks. A lock here could itself be inherited.
static UNDER_WAY: AtomicU64 = AtomicU64::new(0);
const ONE_FORK: u64 = 1 << 32;
/// Forks that are waiting. No new step may overtake them.
static WAITING: AtomicU32 = AtomicU32::new(0);
/// A fork has given up on the steps that are under way, so that the next need not wait for them too.
static IS_SLOW: AtomicBool = AtomicBool::new(false);
static IS_SPOILT: AtomicBool = AtomicBool::new(false);

thread_local!(static OWN_STEPS: Cell<u32> = const { Cell::new(0) });

/// While one lives, its thread may hold locks of the whole process, and a fork waits.
pub struct NoFork(());

impl NoFork {
    /// It must be dropped on the same thread.
    pub fn begin() -> Self {
        watch();
        while UNDER_WAY.fetch_update(SeqCst, SeqCst, |count| (count < ONE_FORK).then_some(count + 1)).is_err() {
            std::thread::sleep(POLL);
        }
        OWN_STEPS.set(OWN_STEPS.get() + 1);
        Self(())
    }

    /// The same for a step into an engine, which fails where that could hang.
    pub(crate) fn enter_engine() -> Result<Self> {
        if was_forked_while_compiling() {
            bail!(
                Forked,
                "this process was forked while its parent was compiling a model: call wait_for_devices() before \
                 fork(), or spawn the child"
            );
        }
        while OWN_STEPS.get() == 0 && WAITING.load(SeqCst) > 0 {
            std::thread::sleep(POLL);
        }
        Ok(Self::begin())
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        OWN_STEPS.set(OWN_STEPS.get() - 1);
        if UNDER_WAY.fetch_sub(1, SeqCst) % ONE_FORK == 1 {
            IS_SLOW.store(false, SeqCst);
        }
    }
}

extern "C" fn before_fork() {
    let began = Instant::now();
    // An engine that forks within a step would be waiting for itself.
    let may_wait = || OWN_STEPS.get() == 0 && !IS_SLOW.load(SeqCst);
    let close = |count: u64| (count.is_multiple_of(ONE_FORK) || !may_wait()).then_some(count + ONE_FORK);
    WAITING.fetch_add(1, SeqCst);
    while UNDER_WAY.fetch_update(SeqCst, SeqCst, close).is_err() {
        std::thread::sleep(POLL);
        IS_SLOW.fetch_or(began.elapsed() > PATIENCE, SeqCst);
    }
    WAITING.fetch_sub(1, SeqCst);
}

extern "C" fn in_parent() {
    UNDER_WAY.fetch_sub(ONE_FORK, SeqCst);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    let steps = UNDER_WAY.swap(OWN_STEPS.get().into(), SeqCst) % ONE_FORK;
    WAITING.store(0, SeqCst);
    IS_SLOW.store(false, SeqCst);
    IS_SPOILT.fetch_or(steps > 0, SeqCst);
    room::forget_reservations();
    crate::spin::forget_other_threads();
}

fn watch() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(Relaxed) && !IS_WATCHING.swap(true, SeqCst) {
        // SAFETY: the child's handler only touches atomics, which is safe there.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
}

/// Whether this process was forked during a compile, and so may have an engine's locks held for ever. Compiling
/// then fails with `Forked`.
pub fn was_forked_while_compiling() -> bool {
    IS_SPOILT.load(Relaxed)
}

/// Remembers which process made a handle. A forked child has the handle but not its threads, and may have inherited
/// its locks held. Checking costs one load, where `getpid` is a system call.
#[derive(Clone, Copy, Debug)]
pub struct Process(u32);

impl Process {
    /// This process.
    pub fn current() -> Self {
        watch();
        Self(FORKS.load(Relaxed))
    }

    /// Whether the caller is a forked child of it.
    #[inline]
    pub fn forked(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }

    /// Fails in a forked child.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.forked() {
            bail!(
                Forked,
                "this handle was made before fork(), and works only in the parent: make a new Core in the child"
            );
        }
        Ok(())
    }
}
