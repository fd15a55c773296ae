//! Gets an input's buffer from a device, without ever holding the application behind one that hangs.

use super::LoadedModel;
use crate::workers::Reading;
use infermux_runtime::{Domain, Tensor};
use infermux_sched::CandidateId;
use infermux_types::{DType, Result, Shape};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// Allocating takes milliseconds. This is for a device whose `hang_ms` was not set.
const PATIENCE: Duration = Duration::from_secs(1);

impl LoadedModel {
    /// Makes `buffer` fit an input, in the memory of `home` if that can be had, or else in ordinary memory: a device
    /// that cannot lend must not stop the request, which may yet be copied or go to another.
    #[inline]
    pub(crate) fn lend_buffer(
        self: &Arc<Self>,
        home: CandidateId,
        input: Reading,
        buffer: &mut Tensor,
        dtype: DType,
        shape: &[usize],
    ) -> Result<()> {
        let candidate = &self.described().candidates[home];
        let is_lent = if candidate.watched && candidate.domain.must_ask_plugin(buffer, dtype, shape) {
            self.allocate_aside(home, input, dtype, Shape::new(shape)?).map(|fresh| *buffer = fresh).is_some()
        } else {
            self.fit(home, input, buffer, dtype, shape).is_ok()
        };
        if is_lent { Ok(()) } else { Domain::HOST.fit(buffer, dtype, shape) }
    }

    #[inline]
    fn fit(&self, home: CandidateId, input: Reading, buffer: &mut Tensor, dtype: DType, shape: &[usize]) -> Result<()> {
        let usage = || self.queue.worker_near(home)?.usage_for(input);
        self.described().candidates[home].domain.fit_for(buffer, dtype, shape, &usage)
    }

    #[cold]
    fn allocate_aside(
        self: &Arc<Self>,
        home: CandidateId,
        input: Reading,
        dtype: DType,
        shape: Shape,
    ) -> Option<Tensor> {
        let candidate = &self.described().candidates[home];
        let late = &self.lender.pool(home).late_allocations;
        if late.load(Relaxed) > 0 {
            return None;
        }
        let this = self.clone();
        let (sender, receiver) = mpsc::sync_channel(0);
        let allocate = move || {
            let mut buffer = Tensor::default();
            let fitted = this.fit(home, input, &mut buffer, dtype, &shape);
            if sender.send(fitted.map(|()| buffer)).is_err() {
                this.lender.pool(home).late_allocations.fetch_sub(1, Relaxed);
            }
        };
        self.spawn_for(home, "lend", allocate, drop);
        let patience = candidate
            .config
            .hang_after
            .map_or(PATIENCE, |time| Duration::from_nanos(time.min(candidate.config.timeout)));
        match receiver.recv_timeout(patience.min(self.described().options.deadline.unwrap_or(patience))) {
            Ok(fitted) => fitted.ok(),
            Err(mpsc::RecvTimeoutError::Disconnected) => None,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                // Before the receiver is dropped, and so before the thread can count it off.
                late.fetch_add(1, Relaxed);
                tracing::warn!(
                    "{} is slow to allocate, so requests are lent ordinary memory meanwhile",
                    candidate.label
                );
                None
            }
        }
    }
}
