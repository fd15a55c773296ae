//! rten computes on pools of its own. A run borrows one, so that threads follow the runs and not the models.

use crate::breakdown;
use infermux_sdk::Result;
use rten::ThreadPool;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

const IDLE_LIFE: Duration = Duration::from_secs(1);

/// The pools that one plugin's models have in common.
#[derive(Clone, Default)]
pub struct Threads(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Oldest first.
    idle: Vec<Idle>,
    /// While a thread is watching over them. Dropping it ends that thread.
    watcher: Option<mpsc::Sender<()>>,
}

struct Idle {
    pool: Arc<ThreadPool>,
    kind: Kind,
    since: Instant,
}

#[derive(Clone, Copy, PartialEq)]
struct Kind {
    size: usize,
    /// Its threads have that of the thread that started them, which the host has set by the model's priority.
    nice: Option<i32>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Threads {
    pub(crate) fn lend<T>(&self, size: usize, work: impl FnOnce(Arc<ThreadPool>) -> Result<T>) -> Result<T> {
        let kind = Kind { size, nice: rustix::process::getpriority_process(None).ok() };
        let mut state = lock(&self.0);
        let found = state.idle.iter().rposition(|idle| idle.kind == kind).map(|index| state.idle.remove(index).pool);
        drop(state);
        let pool = found.map_or_else(|| breakdown::start_threads(size).map(Arc::new), Ok)?;
        let result = work(pool.clone());

        let mut state = lock(&self.0);
        state.idle.push(Idle { pool, kind, since: Instant::now() });
        if state.watcher.is_none() {
            let (sender, receiver) = mpsc::channel();
            let watched = Arc::downgrade(&self.0);
            let thread = std::thread::Builder::new().name("infermux-rten".into());
            state.watcher = thread.spawn(move || end_idle_pools(&watched, &receiver)).ok().map(|_| sender);
        }
        result
    }
}

fn end_idle_pools(state: &Weak<Mutex<State>>, is_wanted: &mpsc::Receiver<()>) {
    while is_wanted.recv_timeout(IDLE_LIFE / 2) == Err(RecvTimeoutError::Timeout)
        && let Some(state) = state.upgrade()
    {
        let mut state = lock(&state);
        state.idle.retain(|idle| idle.since.elapsed() < IDLE_LIFE);
        if state.idle.is_empty() {
            state.watcher = None;
        }
    }
}
