//! One model's idle buffers of one kind, in one pool.

use super::pool::{BufferPool, Holder, LARGE, Sweep, UNNEEDED_AFTER};
use infermux_runtime::{Tensor, lock};
use infermux_sched::Nanos;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// Less than this is not counted, so that small requests pay nothing. Their number is limited instead.
const COUNTED: usize = 4 << 10;
/// Large buffers count as needed only by a request that fills this part of them.
const WELL_USED: usize = 4;

pub(super) trait Buffers: Send + 'static {
    fn tensors(&self) -> impl Iterator<Item = &Tensor>;
    /// When they were last needed, which goes with them from request to request.
    fn needed_at(&mut self) -> &mut Nanos;
}

pub(super) struct Shelf<T> {
    pool: Arc<BufferPool>,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// What came back last is lent first, since it is warm.
    ready: Vec<Shelved<T>>,
    /// Too large for what they have lately held. Only a sweep frees, since freeing a device's memory may hang.
    oversized: Vec<Shelved<T>>,
}

struct Shelved<T> {
    buffers: T,
    /// As counted in the pool.
    bytes: usize,
    is_well_used: bool,
}

impl<T: Buffers> Shelf<T> {
    pub(super) fn new(pool: &Arc<BufferPool>) -> Arc<Self> {
        let state = Mutex::new(State { ready: Vec::new(), oversized: Vec::new() });
        let shelf = Arc::new(Self { pool: pool.clone(), state });
        pool.register(Arc::<Self>::downgrade(&shelf));
        shelf
    }

    #[inline]
    pub(super) fn take(&self) -> Option<T> {
        let shelved = lock(&self.state).ready.pop()?;
        if shelved.bytes > 0 {
            self.pool.idle_bytes.fetch_sub(shelved.bytes, Relaxed);
        }
        Some(shelved.buffers)
    }

    /// Small ones are dropped if it already has `most`.
    #[inline]
    pub(super) fn put(&self, buffers: T, most: usize) {
        let bytes = buffers.tensors().map(Tensor::capacity).sum();
        if bytes >= COUNTED {
            return self.put_counted(buffers, bytes);
        }
        let mut state = lock(&self.state);
        if state.ready.len() < most {
            state.ready.push(Shelved { buffers, bytes: 0, is_well_used: true });
        }
    }

    fn put_counted(&self, mut buffers: T, bytes: usize) {
        let now = self.pool.now();
        let used: usize = buffers.tensors().map(|tensor| tensor.bytes().len()).sum();
        let is_well_used = bytes < LARGE || used >= bytes / WELL_USED;
        if is_well_used {
            *buffers.needed_at() = now;
        }
        let is_oversized = *buffers.needed_at() + UNNEEDED_AFTER <= now;
        self.pool.idle_bytes.fetch_add(bytes, Relaxed);
        let mut state = lock(&self.state);
        let list = if is_oversized { &mut state.oversized } else { &mut state.ready };
        list.push(Shelved { buffers, bytes, is_well_used });
        let is_spare = list.len() > 1;
        drop(state);
        if is_spare || !is_well_used || self.pool.is_over_budget() {
            self.pool.sweep_later(now);
        }
    }

    pub(super) fn clear(&self) {
        let mut state = lock(&self.state);
        let all = [std::mem::take(&mut state.ready), std::mem::take(&mut state.oversized)];
        drop(state);
        self.pool.idle_bytes.fetch_sub(all.iter().flatten().map(|shelved| shelved.bytes).sum(), Relaxed);
    }
}

impl<T: Buffers> Holder for Shelf<T> {
    fn give_back(&self, sweep: &Sweep) -> bool {
        let uncount = |shelved: &Shelved<T>| self.pool.idle_bytes.fetch_sub(shelved.bytes, Relaxed);
        let mut state = lock(&self.state);
        let mut freed = std::mem::take(&mut state.oversized);
        freed.iter().for_each(|shelved| _ = uncount(shelved));
        // A model that is called now and then keeps what one request needs.
        let keeps_latest = state.ready.last().is_some_and(|it| it.is_well_used) && !self.pool.is_over_budget();
        let spare = state.ready.len() - usize::from(keeps_latest);
        let mut has_more = false;
        freed.extend(state.ready.extract_if(..spare, |shelved| {
            let is_freed = shelved.bytes > 0 && sweep.takes(*shelved.buffers.needed_at());
            has_more |= shelved.bytes > 0 && !is_freed;
            is_freed && uncount(shelved) > 0
        }));
        drop(state);
        drop(freed);
        has_more
    }
}

impl<T> Drop for Shelf<T> {
    fn drop(&mut self) {
        let state = lock(&self.state);
        let bytes = state.ready.iter().chain(&state.oversized).map(|shelved| shelved.bytes).sum();
        self.pool.idle_bytes.fetch_sub(bytes, Relaxed);
    }
}
