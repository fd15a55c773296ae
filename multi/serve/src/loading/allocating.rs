//! Gets an input's buffer from a device, without ever holding the application behind one that hangs.

use super::LoadedModel;
use crate::buffers::{Allocation, Waiter};
use crate::workers::Reading;
use infermux_runtime::{Domain, Tensor};
use infermux_sched::CandidateId;
use infermux_types::{DType, Result, Shape};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// Allocating takes milliseconds. This is for a device whose `hang_ms` was not set.
const PATIENCE: Duration = Duration::from_secs(1);

/// The buffer that an input needs, in the memory of `home`.
#[derive(Clone, Copy)]
pub(crate) struct Need<'a> {
    pub(crate) home: CandidateId,
    pub(crate) input: Reading,
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
}

/// Takes the buffer of an allocation, if that has ended.
fn collect(coming: &mut Option<Arc<Allocation>>, buffer: &mut Tensor) {
    if let Some(ended) = coming.take_if(|allocation| allocation.buffer.is_complete())
        && let Some(Some(fresh)) = ended.buffer.take()
    {
        *buffer = fresh;
    }
}

impl LoadedModel {
    /// Makes `buffer` fit an input, in the device's memory if that can be had, or else in ordinary memory: a device
    /// that cannot lend must not stop the request, which may yet be copied or go to another.
    ///
    /// An allocation that is not waited for goes on in `coming`, for the next request that has this lease.
    #[inline]
    pub(crate) fn lend_buffer(
        self: &Arc<Self>,
        need: Need,
        buffer: &mut Tensor,
        coming: &mut Option<Arc<Allocation>>,
        may_wait: bool,
    ) -> Result<()> {
        let is_lent = (!self.may_hang(need, buffer) || self.fit_aside(need, buffer, coming, may_wait)?)
            && self.fit(need, buffer).is_ok();
        if is_lent { Ok(()) } else { Domain::HOST.fit(buffer, need.dtype, need.shape) }
    }

    /// Whether making `buffer` fit would call a plugin that can hang.
    #[inline]
    pub(crate) fn may_hang(&self, need: Need, buffer: &Tensor) -> bool {
        let candidate = &self.described().candidates[need.home];
        candidate.watched && candidate.domain.must_ask_plugin(buffer, need.dtype, need.shape)
    }

    #[inline]
    fn fit(&self, Need { home, input, dtype, shape }: Need, buffer: &mut Tensor) -> Result<()> {
        let usage = || self.dispatch.worker_near(home)?.usage_for(input);
        self.described().candidates[home].domain.fit_for(buffer, dtype, shape, &usage)
    }

    /// Returns whether `buffer` is now the device's, and large enough.
    #[cold]
    fn fit_aside(
        self: &Arc<Self>,
        need: Need,
        buffer: &mut Tensor,
        coming: &mut Option<Arc<Allocation>>,
        may_wait: bool,
    ) -> Result<bool> {
        collect(coming, buffer);
        if coming.is_none() && self.may_hang(need, buffer) {
            let is_outgrown = self.described().candidates[need.home].domain.holds(buffer);
            let waiter = self.allocate_aside(need, is_outgrown.then(|| std::mem::take(buffer)))?;
            *coming = Some(waiter.0.clone());
            if may_wait {
                if !waiter.0.buffer.wait_until(Instant::now().checked_add(self.patience(need.home))) {
                    self.warn_of_slow_allocation(need.home);
                }
                collect(coming, buffer);
            }
        }
        Ok(!self.may_hang(need, buffer))
    }

    /// Freeing may hang too, so the device's `outgrown` buffer goes to the same thread. While an earlier allocation is
    /// late, it starts none, and gives that buffer back.
    pub(crate) fn allocate_aside(self: &Arc<Self>, need: Need, outgrown: Option<Tensor>) -> Result<Waiter> {
        let (Need { home, input, dtype, .. }, shape) = (need, Shape::new(need.shape)?);
        let pool = self.lender.pool(home);
        let (mut allocator, waiter) = Allocation::begin(pool);
        if pool.late_allocations.load(SeqCst) > 0 {
            allocator.buffer = outgrown;
            drop(allocator);
            return Ok(waiter);
        }
        let this = self.clone();
        let allocate = move || {
            drop(outgrown);
            let mut buffer = Tensor::default();
            allocator.buffer = this.fit(Need { home, input, dtype, shape: &shape }, &mut buffer).ok().map(|()| buffer);
            drop(allocator);
        };
        self.spawn_for(home, "lend", allocate, drop);
        Ok(waiter)
    }

    /// How long to wait for an allocation.
    pub(crate) fn patience(&self, home: CandidateId) -> Duration {
        let config = &self.described().candidates[home].config;
        let patience = config.hang_after.map_or(PATIENCE, |time| Duration::from_nanos(time.min(config.timeout)));
        patience.min(self.described().options.deadline.unwrap_or(patience))
    }

    pub(crate) fn warn_of_slow_allocation(&self, home: CandidateId) {
        let label = &self.described().candidates[home].label;
        tracing::warn!(
            "{label} is slow to allocate buffers, so requests use ordinary memory until the buffers are ready"
        );
    }
}
