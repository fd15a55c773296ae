//! An input's buffer that another thread is getting from a device, which may hang meanwhile.

use super::pool::BufferPool;
use crate::sync::Completion;
use infermux_runtime::Tensor;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub(crate) struct Allocation {
    /// `None` if the device had no memory to give.
    pub(crate) buffer: Completion<Option<Tensor>>,
    /// Set by whichever comes first: its end, or the end of the wait for it.
    is_settled: AtomicBool,
    pool: Arc<BufferPool>,
}

/// The allocating thread's side. Dropping it ends the allocation, with the buffer if there is one.
pub(crate) struct Allocator {
    allocation: Arc<Allocation>,
    pub(crate) buffer: Option<Tensor>,
}

/// The caller's side. Once it is dropped, an allocation that has not ended counts as late in its pool.
pub(crate) struct Waiter(pub(crate) Arc<Allocation>);

impl Allocation {
    pub(crate) fn begin(pool: &Arc<BufferPool>) -> (Allocator, Waiter) {
        let allocation = Arc::new(Self { buffer: Completion::default(), is_settled: false.into(), pool: pool.clone() });
        (Allocator { allocation: allocation.clone(), buffer: None }, Waiter(allocation))
    }

    fn settle(&self) {
        if self.is_settled.swap(true, SeqCst) {
            self.pool.late_allocations.fetch_sub(1, SeqCst);
        }
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        self.allocation.settle();
        let _no_callback = self.allocation.buffer.complete(self.buffer.take());
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if !self.0.is_settled.load(SeqCst) {
            // Before the other thread can count it off.
            self.0.pool.late_allocations.fetch_add(1, SeqCst);
            self.0.settle();
        }
    }
}
